"""Holds BLAS thread pools to one thread, safely across nested and concurrent runs."""

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

lazy from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_this_thread = threading.local()
_holders: Counter[Any] = Counter()
_user_limits: dict[Any, int] = {}


@cache
def _pools() -> tuple[list[Any], list[Any]]:
    """All BLAS pools, and those that SciPy's wheel brings for itself."""
    pools = ThreadpoolController().select(user_api="blas").lib_controllers
    bundled = [p for p in pools if {"scipy.libs", "scipy"} & set(Path(p.filepath).parts[-3:-1])]
    return pools, bundled


def _key(pool: Any) -> tuple[Any, int]:
    """MKL and OpenMP builds keep one limit per thread; the others keep one per process."""
    per_thread = pool.internal_api == "mkl" or getattr(pool, "threading_layer", "") == "openmp"
    return pool, threading.get_ident() if per_thread else 0


def _set_threads(pool: Any, count: int) -> None:
    # For OpenBLAS, only the thread that last set a limit is obeyed. Ours may be another.
    release = getattr(pool, "clear_controlling_thread", lambda force: None)
    release(force=True)
    pool.set_num_threads(count)
    release(force=True)


def one_blas_thread(*, scipy_only: bool = False) -> AbstractContextManager[None]:
    """Limit BLAS to one thread. The last holder to leave restores the user's setting."""
    return nullcontext() if getattr(_this_thread, "holds_all", False) else _hold(scipy_only)


@contextmanager
def _hold(scipy_only: bool) -> Iterator[None]:
    keys, process = [_key(pool) for pool in _pools()[scipy_only]], os.getpid()
    with _lock:
        for key in keys:
            if key not in _user_limits:
                _user_limits[key] = key[0].num_threads
                _set_threads(key[0], 1)
            _holders[key] += 1
    _this_thread.holds_all = not scipy_only
    try:
        yield
    finally:
        _this_thread.holds_all = False
        with _lock:
            for key in keys if os.getpid() == process else ():  # A fork has let go already.
                _holders[key] -= 1
                if not _holders[key]:
                    _restore(key)


def _restore(key: tuple[Any, int]) -> None:
    limit = _user_limits.pop(key)
    # Any other count was set by someone else meanwhile, and is newer than the one saved.
    if key[0].num_threads == 1:
        _set_threads(key[0], limit)


def _let_go_in_child() -> None:
    """The runs that hold a limit stay behind in the parent, and could never lift it here."""
    for key in list(_user_limits):
        if key == _key(key[0]):
            _restore(key)
    _user_limits.clear()
    _holders.clear()
    _this_thread.holds_all = False
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_let_go_in_child
    )


def allowed_threads() -> int:
    """The cores that this process may use, capped by the user's BLAS limit."""
    with _lock:
        limits: list[int] = [_user_limits.get(_key(p)) or p.num_threads for p in _pools()[0]]
    return min([os.process_cpu_count() or 1, *limits])
