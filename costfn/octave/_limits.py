"""Limits that keep a damaged or hostile file from exhausting memory or the stack."""

MAX_BYTES = 2**32
MAX_DEPTH = 50
MAX_DIMENSIONS = 32
# Entries that a file describes without storing them, as ranges and sparse shapes do.
MAX_IMPLIED_ENTRIES = 2**27


def too_large() -> ValueError:
    return ValueError(
        f"the data is too large: the limit is {MAX_BYTES >> 30} GB, and 500 times the size of a "
        "gzipped file. Unzip or split it, or use numpy.memmap or Dask."
    )


def too_deep() -> ValueError:
    return ValueError(f"cells or structs nest deeper than the limit of {MAX_DEPTH}. Flatten them.")


class Allowance:
    """What is left of MAX_IMPLIED_ENTRIES in one file."""

    def __init__(self) -> None:
        self.left: float = MAX_IMPLIED_ENTRIES

    def spend(self, entries: float) -> None:
        self.left -= entries
        if not self.left >= 0:
            raise ValueError(
                f"a variable declares a size of {entries:.3g} entries, too large for the limit "
                f"of {MAX_IMPLIED_ENTRIES:,} that the file does not store. It may be damaged."
            )
