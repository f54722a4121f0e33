"""The time that a fit has left, and passes over the rows that give up when it is over."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class OutOfTime(Exception):
    """A pass was given up between two blocks."""


class Deadline(NamedTuple):
    """A reading of `time.perf_counter`."""

    at: float = math.inf

    @classmethod
    def after(cls, seconds: float) -> Deadline:
        return cls(time.perf_counter() + seconds)

    def left(self) -> float:
        return self.at - time.perf_counter()

    def check(self) -> None:
        if self.at < math.inf and self.left() <= 0:
            raise OutOfTime


NEVER = Deadline()
_current = ContextVar("deadline", default=NEVER)
current_deadline = _current.get


@contextmanager
def passes_end_by(deadline: Deadline) -> Iterator[None]:
    """Passes that start inside this block raise OutOfTime once the deadline is over."""
    token = _current.set(deadline)
    try:
        yield
    finally:
        _current.reset(token)
