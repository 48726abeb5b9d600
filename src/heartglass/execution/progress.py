"""Progress bars on stderr, and checkpoints from which an interrupted job resumes."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from heartglass.errors import HeartglassError
from heartglass.execution.resume import RESUME_SUFFIX, open_resume_store
from heartglass.files import PathLike, write_atomically
from heartglass.version import __version__

T = TypeVar("T")
_FILE_PREFIX = "checkpoint-"


@dataclass(frozen=True)
class Progress:
    """Saves nothing without a `checkpoint_directory`. `mapper` is `map` or a parallel one."""

    shown: bool = False
    checkpoint_directory: Path | None = None
    mapper: Callable[[Any, Any], Iterator[Any]] = map

    @classmethod
    def from_output_directory(cls, output_directory: PathLike | None, *, shown: bool) -> Progress:
        """Checkpoint under `output_directory`. Raises now, not after the job, if not writable."""
        if output_directory is None:
            return cls(shown)
        directory = Path(output_directory).expanduser() / RESUME_SUFFIX
        write_atomically(directory / _FILE_PREFIX, "").unlink()
        with suppress(OSError):
            directory.rmdir()
        return cls(shown, directory)

    def track(self, title: str, items: Sequence[T]) -> Iterable[T]:
        if not self.shown:
            return items
        from rich.console import Console
        from rich.progress import track

        return track(items, f"{title:<24}", console=Console(stderr=True), auto_refresh=False)

    def get_checkpoint_path(self, key: object, default_directory: Path) -> Path:
        """Return a path for binary state, such as network weights, that `clear` also deletes."""
        directory = self.checkpoint_directory or default_directory
        return directory / f"{_FILE_PREFIX}{_hash_key(key).hex()}"

    def map_resumable(
        self, title: str, work: Callable[[T], Any], items: Sequence[T], key: Callable[[T], object]
    ) -> list[Any]:
        """Return `work(item)` for each item, reusing the results in the resume store.

        Results must be JSON-serializable, and `repr(key(item))` must cover all inputs of `work`.
        """
        directory = self.checkpoint_directory
        keys = [_hash_key(key(item)) if directory else b"" for item in items]
        with open_resume_store(directory and directory / f"{_FILE_PREFIX}store.sqlite") as store:
            results = [store.get(item_key) for item_key in keys]
            pending = [index for index, result in enumerate(results) if result is None]
            computed = self.mapper(work, [items[index] for index in pending]) if pending else ()
            for index, result in zip(self.track(title, pending), computed, strict=True):
                results[index] = result
                if directory:
                    store.update([(keys[index], result)])
        return results

    def clear(self) -> None:
        if self.checkpoint_directory is not None:
            for path in self.checkpoint_directory.glob(f"{_FILE_PREFIX}*"):
                path.unlink()
            with suppress(OSError):
                self.checkpoint_directory.rmdir()


@contextmanager
def lock_directory(directory: PathLike | None) -> Iterator[None]:
    """Reject a concurrent job on `directory`. The lock is released if this process is killed."""
    if directory is None:
        yield
        return
    import filelock

    # The file stays, since deleting it would let two jobs lock different inodes.
    lock = filelock.FileLock(Path(directory).expanduser() / ".lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise HeartglassError(
            f"{directory}: another job is writing here. Wait for it, or choose another -o."
        ) from None
    except OSError as error:
        raise HeartglassError(
            f"{directory}: cannot be written ({error.strerror}). Choose another -o."
        ) from error
    try:
        yield
    finally:
        lock.release()


def _hash_key(key: object) -> bytes:
    return hashlib.sha256(repr((__version__, key)).encode()).digest()
