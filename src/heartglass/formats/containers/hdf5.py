"""HDF5 and MATLAB 7.3 files. External links and external datasets are never followed."""

import io
import os
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.formats.containers.arrays import VariableTree
from heartglass.formats.detection import make_locator
from heartglass.parsing import MAX_CHANNELS, translate_parser_errors

_MAX_TEXT_LENGTH = 4096
_MAX_CHECKED_BLOCK_BYTES = 1 << 14
_HEAP_SIGNATURE = b"GCOL\x01"

locate = make_locator(rb"(.{512})?\x89HDF\r\n\x1a\n", ".h5", ".hdf5", ".hdf")


@contextmanager
def open_tree(path: Path) -> Iterator[VariableTree]:
    import h5py

    with (
        translate_parser_errors("HDF5"),
        _HeapCheckingFile(path) as source,
        h5py.File(source, "r") as file,
    ):
        yield _Hdf5Node(file, frozenset())


class _HeapCheckingFile(io.FileIO):
    """A file that validates small blocks before h5py receives them.

    HDF5 stores strings in global heaps, where a corrupt size causes an infinite loop or a huge
    allocation.
    """

    def readinto(self, buffer: Any) -> int:
        offset, count = self.tell(), super().readinto(buffer) or 0
        if 12 <= count <= _MAX_CHECKED_BLOCK_BYTES:
            block, size = bytes(memoryview(buffer)[:count]), os.fstat(self.fileno()).st_size
            # A string is stored as its length, then the address of its heap.
            pairs = np.ndarray(count - 11, "<u4,<u8", block, strides=(1,))
            suspect_addresses = pairs["f1"][(pairs["f0"] > size) & (pairs["f1"] < size)]
            if any(
                self._read_at(address, 5) == _HEAP_SIGNATURE
                for address in set(suspect_addresses.tolist())
            ):
                raise ValueError("a string longer than the file")
            if block.startswith(_HEAP_SIGNATURE):
                self._check_heap(offset, size)
            self.seek(offset + count)
        return count

    def _read_at(self, address: int, count: int) -> bytes:
        self.seek(address)
        return self.read(count)

    def _check_heap(self, start: int, file_size: int) -> None:
        heap = self._read_at(
            start, min(int.from_bytes(self._read_at(start + 8, 8), "little"), file_size)
        )
        offset = 16
        while offset + 16 <= len(heap):
            object_index, size = struct.unpack_from("<H6xQ", heap, offset)
            # Entry 0 is the free space, whose size includes its own header.
            step = 16 + size + -size % 8 if object_index else size
            if step < 16 or (offset := offset + step) > len(heap):
                raise ValueError("a damaged heap")


class _Hdf5Node(Mapping[str, Any]):
    """A mapping of a group's members and attributes, or of a dataset and its attributes."""

    def __init__(self, item: Any, ancestors: frozenset[Any]) -> None:
        self._item, self._ancestors = item, ancestors | {item.id}
        self._is_group = isinstance(item, Mapping)

    def __iter__(self) -> Iterator[str]:
        names = [*self._item] if self._is_group else [self._item.name.rpartition("/")[2]]
        return (name for name in [*names, *self._item.attrs] if name != "#refs#")

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> Any:
        import h5py

        if name in self._item.attrs:
            if not _is_numeric_or_string(self._item.attrs.get_id(name).dtype):
                raise KeyError(name)
            return np.asarray(self._item.attrs[name])
        if not self._is_group:
            if name not in set(self):
                raise KeyError(name)
            return self._item
        if not isinstance(self._item.get(name, getlink=True), h5py.HardLink):
            raise KeyError(name)
        child = self._item[name]
        if isinstance(child, h5py.Group) and child.id not in self._ancestors:
            return _Hdf5Node(child, self._ancestors)
        if not isinstance(child, h5py.Dataset):
            raise KeyError(name)
        if child.external or child.is_virtual:
            raise HeartglassError("it keeps its samples in other files. Save them in this one.")
        if "MATLAB_class" in child.attrs:
            return _decode_matlab_dataset(child)
        if not child.size or not _is_numeric_or_string(child.dtype):
            raise KeyError(name)
        return (
            _Hdf5Node(child, self._ancestors)
            if child.attrs and child.size > MAX_CHANNELS
            else child
        )


def _is_numeric_or_string(dtype: np.dtype) -> bool:
    """Other types are skipped, because a corrupt string type can crash the HDF5 library."""
    import h5py

    return dtype.kind in "iuf" or h5py.check_string_dtype(dtype) is not None


def _decode_matlab_dataset(dataset: Any) -> Any:
    """MATLAB stores text as uint16, cell arrays as references, and axes in reverse order."""
    matlab_class, is_small = dataset.attrs["MATLAB_class"], dataset.size <= _MAX_TEXT_LENGTH
    if matlab_class == b"char" and is_small:
        return np.array(["".join(map(chr, row)) for row in np.atleast_2d(dataset[()].T)])
    if matlab_class == b"cell" and is_small:
        cells = [dataset.file[reference] for reference in dataset[()].ravel()]
        texts = [c for c in cells if c.attrs.get("MATLAB_class") == b"char" and not c.external]
        return np.array(["".join(_decode_matlab_dataset(text)) for text in texts])
    return _TransposedDataset(dataset) if dataset.ndim == 3 else dataset


class _TransposedDataset:
    def __init__(self, dataset: Any) -> None:
        self._dataset, self.shape, self.dtype = dataset, dataset.shape[::-1], dataset.dtype

    def __getitem__(self, index: int) -> np.ndarray:
        return np.asarray(self._dataset[..., index]).T
