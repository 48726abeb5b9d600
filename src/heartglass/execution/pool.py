"""An ordered parallel map over chunks: in-process, in a process pool or on a Dask cluster."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import closing
from itertools import chain, islice
from typing import Any, Protocol, TypeVar

from heartglass.errors import HeartglassError, require_extra
from heartglass.runtime.network import get_thread_count

Chunk = TypeVar("Chunk")
ChunkResult = TypeVar("ChunkResult")

_CHUNKS_PER_SLOT = 3
_SINGLE_THREAD_ENV = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)
_work: Callable[[Any], Any]  # Set by `_initialize_worker` in each worker process.


class WorkerPool(Protocol):
    crash_error: type[Exception]  # Raised by a future whose worker died.
    connection_errors: tuple[type[BaseException], ...]  # Raised if the pool is unreachable.

    def count_slots(self) -> int: ...
    def submit(self, chunk: Any) -> Any: ...
    def restart(self) -> None: ...
    def close(self) -> None: ...


def map_chunks[Chunk, ChunkResult](
    work: Callable[[Chunk], ChunkResult],
    chunks: Iterable[Chunk],
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    on_crash: Callable[[Chunk], ChunkResult] | None = None,
) -> Generator[ChunkResult]:
    """Yield `work(chunk)` for each chunk, in order, with a bounded number of chunks in flight.

    `work` is pickled once per worker, so bind large objects such as a model to it. It runs on the
    Dask `scheduler` if given, else in `workers` processes (default: all cores). A single worker or
    chunk runs in this process. `on_crash` gives the result for a chunk that crashes a worker twice.
    """
    if workers is not None and workers < 1:
        raise HeartglassError(f"workers must be 1 or more; got {workers}.")
    pending = iter(chunks)
    first_chunks = list(islice(pending, 1 if scheduler else workers or get_thread_count()))
    pending = chain(first_chunks, pending)
    pool: WorkerPool
    if scheduler and first_chunks:
        require_extra("distributed", "cluster", "--scheduler")
        from heartglass.execution.cluster import DaskPool

        pool = DaskPool(work, scheduler)
    elif len(first_chunks) > 1:
        pool = ProcessPool(work, len(first_chunks))
    else:
        yield from map(work, pending)
        return
    with closing(pool):
        try:
            yield from _map_ordered(pool, pending, on_crash)
        except pool.connection_errors as error:
            raise HeartglassError(
                f"{scheduler}: the scheduler stopped answering. Run the job again to resume."
            ) from error


def _map_ordered[Chunk](
    pool: WorkerPool, pending: Iterator[Chunk], on_crash: Callable[[Chunk], Any] | None
) -> Iterator[Any]:
    in_flight: deque[Chunk] = deque()
    futures: deque[Any] = deque()
    while True:
        try:
            for chunk in islice(
                pending, max(_CHUNKS_PER_SLOT * pool.count_slots() - len(in_flight), 0)
            ):
                in_flight.append(chunk)
                futures.append(pool.submit(chunk))
            if not in_flight:
                return
            result = futures.popleft().result()
        except pool.crash_error:
            # Any chunk in flight may be the cause, so retry them one at a time.
            futures.clear()
            pool.restart()
            while in_flight:
                yield _retry_in_isolation(pool, in_flight.popleft(), on_crash)
        else:
            in_flight.popleft()
            yield result


def _retry_in_isolation(pool: WorkerPool, chunk: Any, on_crash: Callable[[Any], Any] | None) -> Any:
    try:
        return pool.submit(chunk).result()
    except pool.crash_error:
        if on_crash is None:
            raise HeartglassError(
                "a worker died twice on the same ECGs, perhaps for lack of memory. "
                "Use fewer workers, or give them more memory."
            ) from None
        pool.restart()
        return on_crash(chunk)


class ProcessPool:
    """Uses loky, which unlike multiprocessing pickles lambdas and needs no `__main__` guard."""

    crash_error: type[Exception] = BrokenExecutor
    connection_errors: tuple[type[BaseException], ...] = ()

    def __init__(self, work: Callable[[Any], Any], worker_count: int) -> None:
        self._work, self._worker_count = work, worker_count
        self._executor = self._create_executor()

    def _create_executor(self) -> Any:
        from joblib.externals.loky import ProcessPoolExecutor

        return ProcessPoolExecutor(
            self._worker_count,
            initializer=_initialize_worker,
            initargs=(self._work, os.getpid()),
            env=_SINGLE_THREAD_ENV,
        )

    def count_slots(self) -> int:
        return self._worker_count

    def submit(self, chunk: Any) -> Any:
        return self._executor.submit(_run_chunk, chunk)

    def restart(self) -> None:
        self.close()
        self._executor = self._create_executor()

    def close(self) -> None:
        self._executor.shutdown(kill_workers=True)


def _initialize_worker(work: Callable[[Any], Any], parent_pid: int) -> None:
    import faulthandler
    import signal

    global _work
    _work = work
    # The parent process reports interrupts and crashes.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    faulthandler.disable()
    if os.name == "posix":
        threading.Thread(target=_poll_parent, args=(parent_pid,), daemon=True).start()


def _poll_parent(parent_pid: int) -> None:
    """Exit when the parent dies, since a parent that receives SIGKILL cannot stop its workers."""
    while os.getppid() == parent_pid:
        time.sleep(0.5)
    os._exit(1)


def _run_chunk(chunk: Any) -> Any:
    return _work(chunk)
