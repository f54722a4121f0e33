"""Holds BLAS thread pools to one thread, safely across nested and concurrent runs."""

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

_lock = threading.Lock()
_holders: Counter[Any] = Counter()
_user_limits: dict[Any, int] = {}


@cache
def _pools() -> tuple[list[Any], list[Any]]:
    """All BLAS pools, and those that SciPy's wheel brings for itself."""
    from threadpoolctl import ThreadpoolController

    pools = ThreadpoolController().select(user_api="blas").lib_controllers
    bundled = [p for p in pools if {"scipy.libs", "scipy"} & set(Path(p.filepath).parts[-3:-1])]
    return pools, bundled


@contextmanager
def one_blas_thread(*, scipy_only: bool = False) -> Iterator[None]:
    """Limit BLAS to one thread. The last holder to leave restores the user's setting."""
    pools = _pools()[scipy_only]
    with _lock:
        for pool in pools:
            if not _holders[pool]:
                _user_limits[pool] = pool.num_threads
                pool.set_num_threads(1)
            _holders[pool] += 1
    try:
        yield
    finally:
        with _lock:
            for pool in pools:
                _holders[pool] -= 1
                if not _holders[pool]:
                    pool.set_num_threads(_user_limits.pop(pool))


def allowed_threads() -> int:
    """The cores that this process may use, capped by the user's BLAS limit."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    with _lock:
        limits: list[int] = [_user_limits.get(pool) or pool.num_threads for pool in _pools()[0]]
    return min([cores, *limits])
