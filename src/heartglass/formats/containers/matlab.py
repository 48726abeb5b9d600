"""MATLAB files up to version 7. SciPy reads them, once their sizes and types have been checked."""

import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from heartglass.formats.containers.arrays import VariableTree, load_with_cache
from heartglass.formats.detection import make_locator
from heartglass.parsing import (
    MAX_MATLAB_MB,
    check_decompressed_size,
    check_file_size,
    get_max_decompressed_size,
    translate_parser_errors,
)

_MATRIX, _COMPRESSED = 14, 15
_PRIMITIVE_TYPES = {*range(1, 8), 9, 12, 13, 16, 17, 18}
_TEXT_AND_NUMBER_CLASSES = {4, *range(6, 16)}
_SPARSE, _OPAQUE, _IS_COMPLEX = 5, 17, 0x800
_HEADER_BYTES = 128

locate = make_locator(rb"MATLAB 5\.0", ".mat")


@contextmanager
def open_tree(path: Path) -> Iterator[VariableTree]:
    check_file_size(path, MAX_MATLAB_MB)
    with translate_parser_errors("a MATLAB file"):
        yield load_with_cache(path, "", lambda: _load_variables(path))


def _load_variables(path: Path) -> VariableTree:
    from scipy.io import loadmat, whosmat

    data = memoryview(path.read_bytes())
    if 0 in data[:4]:  # version 4
        if sum(math.prod(shape) for _, shape, _ in whosmat(path)) > len(data):
            raise ValueError("more values than bytes")
    else:
        _check_elements(data[_HEADER_BYTES:], "<" if data[126] == ord("I") else ">", path)
    del data
    return _to_tree(loadmat(path, simplify_cells=True))


def _check_elements(data: memoryview, byte_order: str, path: Path) -> list[tuple[int, memoryview]]:
    """Validate and return the (type, bytes) elements. An invalid type would segfault SciPy."""
    elements, offset, decompressed_size = [], 0, 0
    while offset < len(data):
        element_type, size = struct.unpack_from(byte_order + "II", data, offset)
        if element_type >> 16:  # small data element: the tag and the data share eight bytes
            element_type, size, start, offset = (
                element_type & 0xFFFF,
                element_type >> 16,
                offset + 4,
                offset + 8,
            )
        else:
            start, offset = (
                offset + 8,
                offset + 8 + size + (0 if element_type == _COMPRESSED else -size % 8),
            )
        body = data[start : min(start + size, offset)]
        if len(body) != size or element_type not in (*_PRIMITIVE_TYPES, _MATRIX, _COMPRESSED):
            raise ValueError("invalid element tag")
        if element_type == _COMPRESSED:
            decompressed = zlib.decompressobj().decompress(
                body, get_max_decompressed_size(path) + 1
            )
            check_decompressed_size(
                decompressed_size := decompressed_size + len(decompressed), path
            )
            _check_elements(memoryview(decompressed), byte_order, path)
        elif element_type == _MATRIX and size:
            _check_matrix(_check_elements(body, byte_order, path), size, byte_order)
        elements.append((element_type, body))
    return elements


def _check_matrix(parts: list[tuple[int, memoryview]], size: int, byte_order: str) -> None:
    flags, _ = struct.unpack(byte_order + "II", parts[0][1])
    array_class = flags & 0xFF
    if array_class != _OPAQUE and array_class != _SPARSE:
        shape = np.frombuffer(parts[1][1], byte_order + "u4").tolist()
        if math.prod(shape) > size:
            raise ValueError("more values than bytes")
    if array_class == _SPARSE or array_class in _TEXT_AND_NUMBER_CLASSES:
        expected = (6 if array_class == _SPARSE else 4) + bool(flags & _IS_COMPLEX)
        if len(parts) != expected or any(part not in _PRIMITIVE_TYPES for part, _ in parts):
            raise ValueError("invalid matrix element")


def _to_tree(variables: dict[str, Any]) -> VariableTree:
    return {
        name: _to_tree(value) if isinstance(value, dict) else np.asarray(value)
        for name, value in variables.items()
        if isinstance(value, dict | np.ndarray | str | int | float) and not name.startswith("__")
    }
