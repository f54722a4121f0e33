"""Runs .m functions in real GNU Octave, through oct2py."""

import atexit
import os
import shutil
import sys
import threading
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from costfn._inputs import CostFunction, import_extra, whole_number


class OctaveError(RuntimeError):
    """An error raised by an .m file, with Octave's own message."""


class _Session:
    """One Octave process for all functions, started at the first call."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.octave: Any = None
        self.loaded: tuple[Any, ...] = ()

    def start(self) -> None:
        names = (os.environ.get("OCTAVE_EXECUTABLE"), "octave-cli", "octave")
        if not any(shutil.which(name) for name in names if name):
            raise OctaveError(
                "GNU Octave is not installed, or not on PATH. Install it with `apt install "
                "octave` or `brew install octave`, or from octave.org, or set OCTAVE_EXECUTABLE."
            )
        # Importing oct2py starts a session. It is ours unless the user imported it first.
        ours = "oct2py" not in sys.modules
        with warnings.catch_warnings():
            # Python warns of forking beside BLAS's threads, but this child execs at once.
            warnings.filterwarnings("ignore", ".*multi-threaded.*forkpty", DeprecationWarning)
            oct2py = import_extra("oct2py", "octave")
            self.octave = oct2py.octave if ours and hasattr(oct2py, "octave") else oct2py.Oct2Py()
        atexit.register(stop)

    def call(self, path: Path, name: str, args: list[Any], outputs: int) -> Any:
        """Call `name` from the folder of `path`. Names and paths travel as data, never as code."""
        with self.lock:
            if self.octave is None:
                self.start()
            try:
                # Exercises reuse file names, and users edit files between calls.
                state = (
                    path.parent,
                    *(file.stat().st_mtime_ns for file in path.parent.glob("*.m")),
                )
                if state != self.loaded:
                    self.octave.feval("cd", str(path.parent), nout=0)
                    self.octave.eval("clear -f; rehash;", nout=0)
                    self.loaded = state
                return self.octave.feval(name, *args, nout=outputs, stream_handler=print)
            except sys.modules["oct2py"].Oct2PyError as error:
                self.loaded = ()
                raise OctaveError(f"{path.name}: {error}") from None


_session = _Session()


def stop() -> None:
    """End the Octave process now, rather than when Python exits. A later call starts another."""
    with _session.lock:
        if _session.octave is not None:
            _session.octave.exit()
            _session.octave, _session.loaded = None, ()
        atexit.unregister(stop)


def function(path: str | os.PathLike[str], *, nargout: int | None = None) -> CostFunction:
    """A Python callable for the function in an .m file. Helpers in the same folder are found.

    It returns the function's first two outputs, or `nargout` of them. Flat vectors reach Octave
    as columns, and integers as doubles. If the first argument is flat, vectors come back flat.
    """
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise FileNotFoundError(f"There is no file {file}. Expected the path of an .m function.")
    if file.suffix != ".m" or not (file.stem.isascii() and file.stem.isidentifier()):
        raise ValueError(
            f"{file.name!r} cannot hold an Octave function. Expected a name of letters, digits "
            "and underscores, such as costFunction.m."
        )
    if nargout is None:
        declared = int(_session.call(file, "nargout", [file.stem], 1))
        nargout = 2 if declared < 0 else min(max(declared, 1), 2)
    count = whole_number(nargout, "nargout", 1)

    def call(*args: Any) -> Any:
        found = _session.call(file, file.stem, [_to_octave(arg) for arg in args], count)
        flat = bool(args) and np.ndim(args[0]) == 1
        outputs = [_from_octave(value, flat) for value in (found if count > 1 else [found])]
        return tuple(outputs) if count > 1 else outputs[0]

    call.__name__ = file.stem
    return call


def _to_octave(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _to_octave(entry) for name, entry in value.items()}
    if scipy.sparse.issparse(value):
        return scipy.sparse.csc_matrix(value, dtype=float)
    if isinstance(value, str):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        return value
    array = array.astype(float)
    return array.reshape(-1, 1) if array.ndim < 2 else array


def _from_octave(value: Any, flat: bool) -> Any:
    if flat and isinstance(value, np.ndarray) and value.ndim == 2 and 1 in value.shape:
        return value.ravel()
    return value
