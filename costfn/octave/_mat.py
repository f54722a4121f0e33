"""MAT files, versions 4 to 7, through SciPy.

SciPy trusts the sizes and type codes in a file, so they are vetted first.
"""

import io
import math
import struct
import warnings
import zlib
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from costfn.octave._limits import (
    MAX_BYTES,
    MAX_DEPTH,
    MAX_DIMENSIONS,
    Allowance,
    too_deep,
    too_large,
)

_MATRIX, _COMPRESSED = 14, 15
_PLAIN_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CELL, _STRUCT, _SPARSE, _LAST_NUMERIC = 1, 2, 5, 15
_COMPLEX = 0x800


def is_mat5(data: bytes) -> bool:
    return data[124:128] in (b"\x00\x01IM", b"\x01\x00MI") or data.startswith(b"MATLAB 5.0 MAT")


def is_mat4(data: bytes) -> bool:
    return _mat4_length(data, 0) is not None


def _mat4_length(data: bytes, start: int) -> int | None:
    for order, base in (("<", 0), (">", 1000)) if len(data) >= start + 20 else ():
        kind, rows, columns, imaginary, name = struct.unpack_from(f"{order}5i", data, start)
        precision, form = divmod(kind - base, 10)
        if 0 <= precision <= 5 and form <= 2 and imaginary in (0, 1) and 0 < name < 1000:
            size = (8, 4, 4, 2, 2, 1)[precision] * (1 + imaginary)
            return 20 + name + rows * columns * size if min(rows, columns) >= 0 else None
    return None


def _damaged(detail: object) -> ValueError:
    return ValueError(f"the MAT file is damaged or truncated ({detail}). Save or copy it again.")


def read_mat(data: bytes) -> dict[str, Any]:
    version4, allowance = not is_mat5(data), Allowance()
    try:
        data = _vetted4(data) if version4 else _vetted5(data, allowance)
    except (struct.error, zlib.error, IndexError) as error:
        raise _damaged(error) from None
    # With mat_dtype, doubles stored as bytes come back as doubles, but imaginary parts are lost.
    typed, lost_imaginary = _loadmat(data, mat_dtype=True)
    raw = _loadmat(data, mat_dtype=False)[0] if lost_imaginary else typed
    return {
        name: _convert(value, raw[name], version4, allowance)
        for name, value in typed.items()
        if not name.startswith("__")
    }


def _loadmat(data: bytes, *, mat_dtype: bool) -> tuple[dict[str, Any], bool]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            found = scipy.io.loadmat(io.BytesIO(data), mat_dtype=mat_dtype)
        except Exception as error:  # SciPy raises a dozen kinds for bad bytes.
            raise _damaged(error) from None
    return found, any(entry.category is np.exceptions.ComplexWarning for entry in caught)


def _vetted4(data: bytes) -> bytes:
    position = 0
    while position < len(data):
        length = _mat4_length(data, position)
        if length is None or position + length > len(data):
            raise _damaged(f"the variable at byte {position} declares a size that is not there")
        position += length
    return data


def _vetted5(data: bytes, allowance: Allowance) -> bytes:
    """The same file, uncompressed, with every variable's structure checked."""
    if len(data) < 128:
        raise _damaged("the header is incomplete")
    order = "<" if data[126:128] == b"IM" else ">"
    pieces: list[Any] = [data[:128]]
    view, position, total = memoryview(data), 128, 0
    while position < len(data):
        kind, size = struct.unpack_from(f"{order}2I", data, position)
        if position + 8 + size > len(data) + 64:
            raise _damaged(f"the variable at byte {position} declares a size that is not there")
        variable, compressed = view[position:], kind == _COMPRESSED
        if compressed:
            variable = _inflated(variable[8 : 8 + size], order, MAX_BYTES - total)
            kind = struct.unpack_from(f"{order}I", variable)[0]
        if kind != _MATRIX:
            raise _damaged(f"an element of type {kind} stands where a variable should")
        # Octave miscounts the bytes of some variables, so go by what is really there.
        used = _vet_matrix(variable[8:], order, 0, allowance)
        body = variable[8 : 8 + used]
        pieces += [struct.pack(f"{order}2I", kind, used), body, bytes(used - len(body))]
        position, total = position + 8 + (size if compressed else used), total + used
    return b"".join(pieces)


def _inflated(packed: memoryview, order: str, limit: int) -> memoryview:
    declared = struct.unpack(f"{order}2I", zlib.decompressobj().decompress(packed[:4096], 8))[1]
    if declared > limit:
        raise too_large()
    stream = zlib.decompressobj()
    variable = stream.decompress(packed, declared + 64)
    if not stream.eof:
        raise _damaged("compressed data ends early")
    return memoryview(variable)


def _element(body: memoryview, position: int, order: str) -> tuple[int, memoryview, int]:
    """The type and content of the element at `position`, and where the next one starts."""
    kind, size = struct.unpack_from(f"{order}2I", body, position)
    start, end = position + 8, position + 8 + size + -size % 8
    if kind >> 16:  # Up to four bytes share the tag.
        kind, size, start, end = kind & 0xFFFF, kind >> 16, position + 4, position + 8
    if kind not in _PLAIN_TYPES or start + size > min(len(body), end):
        raise _damaged("an element has an unknown type, or declares a size that is not there")
    return kind, body[start : start + size], end


def _vet_matrix(body: memoryview, order: str, depth: int, allowance: Allowance) -> int:
    """Walk one variable as SciPy will, and return the bytes that it takes."""
    if depth > MAX_DEPTH:
        raise too_deep()
    _, content, position = _element(body, 0, order)
    flags = struct.unpack(f"{order}2I", content)[0]
    form = flags & 0xFF
    if form == 3 or not 0 < form <= _LAST_NUMERIC:
        raise ValueError(
            "a variable is a function handle or an object (such as a table or a string), which "
            "only its program can read. Save just the data: save('-v7', 'data.mat', 'X', 'y')."
        )
    _, content, position = _element(body, position, order)
    dims = struct.unpack(f"{order}{len(content) // 4}i", content)
    position = _element(body, position, order)[2]
    if not 2 <= len(dims) <= MAX_DIMENSIONS or min(dims) < 0:
        raise _damaged(f"a variable has the dimensions {dims[:8]}")
    count = math.prod(dims)
    if form == _SPARSE or not count or count > len(body):
        allowance.spend(dims[1] if form == _SPARSE else max(count, *dims))
    if form == _STRUCT:
        _, content, position = _element(body, position, order)
        _, names, position = _element(body, position, order)
        count *= len(names) // max(struct.unpack(f"{order}i", content)[0], 1)
    if form not in (_CELL, _STRUCT):
        for _ in range((3 if form == _SPARSE else 1) + bool(flags & _COMPLEX)):
            position = _element(body, position, order)[2]
        return position
    for _ in range(count):
        kind, size = struct.unpack_from(f"{order}2I", body, position)
        if kind != _MATRIX:
            raise _damaged("a cell or struct holds something other than variables")
        position += 8
        position += _vet_matrix(body[position:], order, depth + 1, allowance) if size else 0
    return position


def _convert(value: Any, raw: Any, version4: bool, allowance: Allowance) -> Any:
    if scipy.sparse.issparse(value):
        allowance.spend(value.shape[1] * version4)
        try:
            sparse = scipy.sparse.csc_array(value)
            sparse.check_format()
        except ValueError as error:
            raise _damaged(error) from None
        return sparse if sparse.dtype.kind in "bc" else sparse.astype(float)
    if not isinstance(value, np.ndarray):
        return {} if value is None else value
    if value.dtype.kind == "U":
        rows = value.ravel().tolist()
        return rows if len(rows) > 1 else "".join(rows)
    if value.dtype.kind in "OV":
        converted = np.empty(value.shape, object)
        for index in np.ndindex(value.shape):
            entry, twin = value[index], raw[index]
            if names := value.dtype.names:
                converted[index] = {n: _convert(entry[n], twin[n], False, allowance) for n in names}
            else:
                converted[index] = _convert(entry, twin, False, allowance)
        is_struct = value.size == 1 and (value.dtype.names or value.flat[0] is None)
        return converted.flat[0] if is_struct else converted
    if raw.dtype.kind == "c":
        return raw.astype(np.result_type(value.dtype, np.complex64))
    return value.astype(float if version4 else value.dtype.newbyteorder("="), copy=False)
