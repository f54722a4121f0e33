"""Plain tables of numbers. NumPy parses; this module finds the layout and names the faults."""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np

from costfn._inputs import Array

MAX_HEADER_LINES = 1000
_NUMBER = re.compile(
    r"[-+]?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:e[-+]?[0-9]++)?|inf|infinity|nan?)", re.I
)
# Excel's #N/A and a percentage are values, not comments.
_COMMENT = re.compile(r"#(?!N/A|DIV/0|VALUE!|NUM!|REF!|NAME\?)|(?<![0-9])%")
# What a mistyped or missing number looks like, as against a name.
_NEARLY_NUMBER = re.compile(
    r"[-+.$€£]*+[0-9][^a-z]*+[a-z]?[^a-z]*+|[a-z]?[0-9]*+[.,][0-9]\S*+|n/a|null|none|[-?]++|#.++",
    re.I,
)
_MIXED_SEPARATORS = re.compile(r"\s*+,\s*+|\s++")
_DECIMAL_COMMA = re.compile(r"[0-9],[0-9]")
_SPACE_BETWEEN = re.compile(r"[^\s,]\s++[^\s,]")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}(?:,[0-9]{3})+")
_USE_POINTS = "Save it with decimal points, and no thousands separators."

Line = tuple[int, str]


def read_table(data: bytes) -> Array:
    def stream() -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", errors="replace")

    lines = _content(stream())
    above, first = _find_start(lines)
    _refuse_split_decimals(above, [first, *islice(lines, 1000)])
    delimiter = next((mark for mark in ";|,\t" if mark in first[1]), None)
    try:
        return np.loadtxt(
            stream(), delimiter=delimiter, comments=None, skiprows=first[0] - 1, ndmin=2
        )
    except ValueError:
        return _read_carefully(line for line in _content(stream()) if line[0] >= first[0])


def _content(stream: Iterable[str]) -> Iterator[Line]:
    """Numbered lines, without comments, trailing separators, or those left empty."""
    for number, line in enumerate(stream, 1):
        if ("#" in line or "%" in line) and (comment := _COMMENT.search(line)):
            line = line[: comment.start()]
        if line := line.rstrip(" \t\r\n,;|\xa0\x1a"):
            yield number, line


def _fields(line: str) -> list[str]:
    line = line.replace('"', "").replace("\N{MINUS SIGN}", "-")
    for mark in ";|":
        if mark in line:
            return [field.strip() for field in line.split(mark)]
    return _MIXED_SEPARATORS.split(line.strip()) if "," in line else line.split() or [""]


def _is_number(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field.replace(",", ".", 1)))


def _find_start(lines: Iterator[Line]) -> tuple[list[Line], Line]:
    """The title and header lines, and the first row of numbers."""
    above: list[Line] = []
    first = None
    for line in islice(lines, MAX_HEADER_LINES):
        if all(map(_is_number, _fields(line[1]))):
            first = line
            break
        above.append(line)
    width = len(_fields(first[1])) if first else None
    # In a table with commas or tabs, spaces in a title do not separate fields.
    delimited = first is not None and bool(re.search("[,;|\t]", first[1]))
    for number, text in above:
        fields = re.split("[,;|\t]", text.replace('"', "")) if delimited else _fields(text)
        fields = [field.strip() for field in fields]
        numbers = sum(map(_is_number, fields))
        nearly = sum(_is_number(f) or not f or bool(_NEARLY_NUMBER.fullmatch(f)) for f in fields)
        words = len(fields) - nearly
        fits = len(fields) == (width or len(fields))
        if not words or (numbers and (fits or (words < nearly and _is_number(fields[0])))):
            bad = next((field for field in fields if not _is_number(field)), text)
            raise _not_a_number(number, bad, " If that line is a title, put % in front of it.")
    if first is None:
        raise ValueError(
            "no row of numbers was found. Expected a table, a MAT file or Octave text."
        )
    return above, first


def _not_a_number(number: int, field: str, advice: str = "") -> ValueError:
    if not field:
        return ValueError(f"line {number} has an empty field. Write NaN for a missing value.")
    return ValueError(
        f"line {number} has {field[:40]!r} where a number is expected. Correct it, or write NaN "
        f"for a missing value.{advice}"
    )


def _refuse_split_decimals(above: list[Line], rows: list[Line]) -> None:
    """Decimal commas in a comma-separated file look like extra columns of whole numbers."""
    if not all(re.fullmatch(r"[-+0-9,]++", text) for _, text in rows):
        return
    names = len(above[-1][1].split(",")) if above else 0
    widths = {text.count(",") + 1 for _, text in rows}
    for number, text in rows:
        padded = max(widths) == 2 and re.search(r",0[0-9]|^-0,", text)
        if "," in text and (
            padded or (names > 1 and names < max(widths) <= 2 * names and min(widths) > names)
        ):
            raise ValueError(
                f"line {number} ({text[:40]!r}) seems to use decimal commas. {_USE_POINTS}"
            )


def _read_carefully(lines: Iterator[Line]) -> Array:
    first = next(lines)
    width, tabs = len(_fields(first[1])), _empty_tab_fields(first[1])
    numbers, rows = [], []
    comma_line, point_line, surely_decimal = 0, 0, False
    for number, text in chain([first], lines):
        fields = _fields(text)
        row = " ".join(fields)
        if "," in row:  # Only a semicolon or a bar leaves commas inside fields.
            comma_line = comma_line or number
            surely_decimal |= any("," in f and not _THOUSANDS.fullmatch(f) for f in fields)
        elif "," in text and _DECIMAL_COMMA.search(text) and _commas_are_inside(text):
            raise ValueError(
                f"line {number} ({text[:40]!r}) seems to use decimal commas. {_USE_POINTS}"
            )
        point_line = point_line or ("." in row and number)
        if "" in fields or ("\t" in text and _empty_tab_fields(text) not in (tabs, ())):
            raise _not_a_number(number, "")
        if len(fields) != width:
            hint = " If these are decimal commas, use points." * (
                {len(fields), width} == {1, 2} and "," in text + first[1]
            )
            raise ValueError(
                f"line {number} has {len(fields)} values, but line {first[0]} has {width}. Every "
                f"row needs the same number: a field is empty, or the file is truncated.{hint}"
            )
        if row.count(" ") >= width:
            raise _not_a_number(number, next(field for field in fields if " " in field))
        numbers.append(number)
        rows.append(row.replace(",", ".").lower().replace("nan", "na").replace("na", "nan"))
    if comma_line and (point_line or not surely_decimal):
        raise ValueError(
            f"line {comma_line} has commas that may be decimal commas or thousands separators. "
            f"{_USE_POINTS}"
        )
    try:
        return np.loadtxt(rows, comments=None, ndmin=2)
    except ValueError:
        for number, row in zip(numbers, rows):
            for field in row.split(" "):
                if not _NUMBER.fullmatch(field):
                    raise _not_a_number(number, field) from None
        raise


def _commas_are_inside(text: str) -> bool:
    """Whether quotes or white space already separate the fields, so that a comma does not."""
    quoted = any("," in part for part in text.split('"')[1::2])
    return quoted or bool(_SPACE_BETWEEN.search(text))


def _empty_tab_fields(text: str) -> tuple[int, ...]:
    """Repeated tabs are padding if every row has the same ones, and missing values if not."""
    return tuple(k for k, field in enumerate(text.split("\t")) if not field.strip())
