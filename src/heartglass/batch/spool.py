"""A sequence that is stored in a temporary file, so that memory does not grow with its length."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import batched
from typing import IO

_BLOCK_LENGTH = 1024


@dataclass(frozen=True)
class Spool[T]:
    """Can be iterated any number of times, also by several iterators in turn."""

    file: IO[bytes]
    length: int

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[T]:
        offset = 0
        for _ in range(0, self.length, _BLOCK_LENGTH):
            self.file.seek(offset)
            block = pickle.load(self.file)  # The file has no name; only `open_spool` writes it.
            offset = self.file.tell()
            yield from block


@contextmanager
def open_spool[T](values: Iterable[T]) -> Iterator[Spool[T]]:
    with tempfile.TemporaryFile() as file:
        length = 0
        for block in batched(values, _BLOCK_LENGTH, strict=False):
            pickle.dump(block, file)
            length += len(block)
        yield Spool(file, length)
