"""Runs pieces of work on threads and combines them in a fixed order."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from costfn._threads import allowed_threads, one_blas_thread

Combine = Callable[[Any, Any], Any]


def add(total: tuple[Any, ...], part: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(a + b for a, b in zip(total, part))


@cache
def _executor(process: int) -> ThreadPoolExecutor:
    """One pool per process, since threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="costfn")


def fold[Piece](
    work: Callable[[Piece], Any], pieces: Sequence[Piece], combine: Combine, threads: int = 0
) -> Any:
    """Combine work(piece) from left to right, so that no thread count changes the rounding."""
    pending = iter(enumerate(pieces))
    lock = threading.Lock()
    ready: dict[int, Any] = {}
    total, folded, failed = None, 0, False

    def take() -> tuple[int, Piece] | None:
        with lock:
            return None if failed else next(pending, None)

    def drain() -> None:
        nonlocal total, folded, failed
        # Each piece fits the cache and has a core to itself, so BLAS must not split it.
        with one_blas_thread(), np.errstate(all="ignore"):
            try:
                while task := take():
                    part = work(task[1])
                    with lock:
                        ready[task[0]] = part
                        while folded in ready:
                            part = ready.pop(folded)
                            total = combine(total, part) if folded else part
                            folded += 1
            except BaseException:
                failed = True
                raise

    helpers = min(threads or allowed_threads(), len(pieces)) - 1
    futures = [_executor(os.getpid()).submit(drain) for _ in range(helpers)]
    try:
        drain()
    finally:
        errors = [future.exception() for future in futures if not future.cancel()]
    for error in filter(None, errors):
        raise error
    return total
