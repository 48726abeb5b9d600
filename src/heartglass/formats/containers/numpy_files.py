"""NumPy's .npy and .npz. Pickled objects, which could run code, are never loaded."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.formats.containers.arrays import VariableTree, load_with_cache
from heartglass.formats.detection import make_locator
from heartglass.parsing import REEXPORT_HINT, check_decompressed_size, translate_parser_errors

locate = make_locator(rb"\x93NUMPY", ".npy", ".npz")


@contextmanager
def open_tree(path: Path) -> Iterator[VariableTree]:
    with translate_parser_errors("a NumPy file"), path.open("rb") as file:
        if file.read(2) != b"PK":
            yield {"signal": _LazyNpyArray(path, file, path.stat().st_size)}
            return
        with zipfile.ZipFile(file) as archive:
            check_decompressed_size(sum(item.file_size for item in archive.infolist()), path)
            yield {
                item.filename.removesuffix(".npy"): _LazyNpyArray(
                    path, archive.open(item), item.file_size
                )
                for item in archive.infolist()
            }


class _LazyNpyArray:
    """An array that is read on demand, after its header is validated against the file size."""

    def __init__(self, path: Path, file: IO[bytes], size: int) -> None:
        file.seek(0)
        is_version_1 = np.lib.format.read_magic(file) == (1, 0)
        read_header = (
            np.lib.format.read_array_header_1_0
            if is_version_1
            else np.lib.format.read_array_header_2_0
        )
        self.shape, self._is_fortran_order, self.dtype = read_header(file)
        self._path, self._file, self._start = path, file, file.tell()
        if self.dtype.hasobject:
            raise HeartglassError(
                "it holds pickled objects, which could run code. Save arrays of numbers or text."
            )
        if self._start + math.prod(self.shape) * self.dtype.itemsize != size:
            raise HeartglassError(f"its size does not fit the shape {self.shape}. {REEXPORT_HINT}")

    def _read_array(self) -> np.ndarray:
        self._file.seek(0)
        return np.lib.format.read_array(self._file, allow_pickle=False)

    def __getitem__(self, index: Any) -> np.ndarray:
        if index == ():
            return self._read_array()
        if self._is_fortran_order or isinstance(self._file, zipfile.ZipExtFile):  # no random access
            return np.asarray(load_with_cache(self._path, self._file.name, self._read_array)[index])
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._file.seek(self._start + index * size)
        return np.frombuffer(self._file.read(size), self.dtype).reshape(self.shape[1:])
