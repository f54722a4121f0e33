"""A progress bar that appears only when someone is waiting for it."""

import sys
import time
from typing import Any

lazy from tqdm import tqdm  # Most runs end before they need it.

DELAY_SECONDS = 2.0


class Progress:
    """`show=None` waits two seconds, and then needs a terminal or a notebook."""

    def __init__(self, show: bool | None, label: str, unit: str, total: int | None) -> None:
        if show is None:
            notebook = type(sys.stderr).__module__.startswith("ipykernel")
            watched = notebook or (sys.stderr and sys.stderr.isatty())
            delay = DELAY_SECONDS if watched else float("inf")
        else:
            delay = 0.0 if show else float("inf")
        self._due = time.perf_counter() + delay
        self._settings = {"desc": label, "unit": unit, "total": total, "leave": False}
        self._bar: Any = None

    def update(self, done: int, J: float | None = None) -> None:
        if self._bar is None:
            if time.perf_counter() < self._due:
                return
            self._bar = tqdm(initial=done, miniters=0, **self._settings)
        if J is not None:
            self._bar.set_postfix_str(f"J={J:.8g}", refresh=False)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
