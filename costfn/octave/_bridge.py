"""Makes an .m function a Python callable."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from costfn._inputs import CostFunction, whole_number
from costfn.octave._process import call
from costfn.octave._values import objects, to_octave

type Folders = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def function(
    path: str | os.PathLike[str], *, nargout: int | None = None, folders: Folders = ()
) -> CostFunction:
    """A Python callable for the function in an .m file.

    Helpers are found in the same folder, and then in `folders`. It returns the function's first
    two outputs, or `nargout` of them. Flat vectors reach Octave as columns, integers as doubles
    and booleans as logicals. If the first argument is flat, vectors come back flat.
    """
    file, helpers = _m_file(path), _folders(folders)
    if nargout is None:
        nargout = min(declared_outputs(file, helpers) or 2, 2)
    count = whole_number(nargout, "nargout", 1)

    def run(*args: Any) -> Any:
        sent = [to_octave(a, f"Argument {k + 1}", keep_classes=False) for k, a in enumerate(args)]
        found = call(file, helpers, file.stem, objects(sent, (1, len(sent))), count)
        flat = bool(args) and _is_flat(args[0], sent[0])
        outputs = [_from_octave(value, flat) for value in found]
        return tuple(outputs) if count > 1 else outputs[0]

    run.__name__ = file.stem
    return run


def declared_outputs(path: str | os.PathLike[str], folders: Folders) -> int | None:
    """How many outputs the file declares, at least 1, or None for `varargout`."""
    file = _m_file(path)
    count = call(file, _folders(folders), "nargout", objects([file.stem], (1, 1)), 1)[0].item()
    return None if count < 0 else max(int(count), 1)


def _m_file(path: str | os.PathLike[str]) -> Path:
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise FileNotFoundError(f"There is no file {file}. Expected the path of an .m function.")
    if file.suffix != ".m" or not (file.stem.isascii() and file.stem.isidentifier()):
        raise ValueError(
            f"{file.name!r} cannot hold an Octave function. Expected a name of letters, digits "
            "and underscores, such as costFunction.m."
        )
    return file


def _folders(folders: Folders) -> list[Path]:
    listed = [folders] if isinstance(folders, str | os.PathLike) else folders
    resolved = [Path(folder).expanduser().resolve() for folder in listed]
    for folder in resolved:
        if not folder.is_dir():
            raise FileNotFoundError(f"There is no folder {folder}. Expected one with .m files.")
        if os.pathsep in str(folder):
            raise ValueError(f"Octave would split {folder} at its {os.pathsep!r}. Rename it.")
    return resolved


def _is_flat(given: Any, sent: Any) -> bool:
    return isinstance(sent, np.ndarray) and sent.dtype.kind in "bfc" and np.ndim(given) == 1


def _from_octave(value: Any, flat: bool) -> Any:
    if isinstance(value, dict):
        return {name: _from_octave(entry, False) for name, entry in value.items()}
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.kind == "O":
        value = objects([_from_octave(entry, False) for entry in value.ravel("F")], value.shape)
    elif value.size == 1:
        return value.item()
    return value.ravel() if flat and value.ndim == 2 and 1 in value.shape else value
