"""The `Network` protocol, output selection, and batching over threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np

from heartglass.errors import HeartglassError

_THREAD_NAME_PREFIX = "heartglass-batch"
T = TypeVar("T")


class UnknownOutputError(HeartglassError):
    """`output` is not the index or name of any of the network's outputs."""


class Network(Protocol):
    @property
    def digest(self) -> str:
        """SHA-256 of the weights."""

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        """The output for float32 inputs whose first axis is a batch of any size."""


@runtime_checkable
class CompilableNetwork(Protocol):
    def compile_for_job(self, example: Sequence[np.ndarray], row_count: int) -> Network: ...


def select_output(result: Any, output: int | str) -> Any:
    """One of a network's outputs, by position or by name."""
    if hasattr(result, "_asdict"):
        result = result._asdict()
    items = list(result.values()) if isinstance(result, Mapping) else result
    if not isinstance(items, list | tuple):
        items = [items]
    names = list(result) if isinstance(result, Mapping) else []
    if isinstance(output, int) and -len(items) <= output < len(items):
        return items[output]
    if output in names:
        return result[output]
    allowed = ", ".join(map(repr, [*range(len(items)), *names]))
    raise UnknownOutputError(f"output must be one of {allowed}; got {output!r}.")


def compile_for_job(network: Network, example: Sequence[np.ndarray], row_count: int) -> Network:
    """Compile `network` if it supports that and `row_count` rows amortize the cost."""
    if isinstance(network, CompilableNetwork):
        return network.compile_for_job(example, row_count)
    return network


def get_thread_count() -> int:
    """The number of CPUs available to this process, capped by OMP_NUM_THREADS."""
    cpu_count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(requested), cpu_count) if requested.isdecimal() and int(requested) else cpu_count


def _get_pool_size() -> int:
    """One inside a worker thread, so that nested pools do not oversubscribe the CPUs."""
    return (
        1 if threading.current_thread().name.startswith(_THREAD_NAME_PREFIX) else get_thread_count()
    )


def run_in_batches(
    run: Callable[..., np.ndarray],
    inputs: Sequence[np.ndarray],
    batch_size: int,
    *,
    parallel: bool = False,
) -> np.ndarray:
    """Call `run` on `batch_size` rows at a time. With `parallel`, threads run the batches."""

    def run_batch(start: int) -> np.ndarray:
        return np.atleast_1d(run(*(x[start : start + batch_size] for x in inputs)))

    starts = range(0, max(len(inputs[0]), 1), batch_size)
    if len(starts) == 1:
        return run_batch(0)
    pool_size = _get_pool_size() if parallel else 1
    if pool_size == 1:
        return np.concatenate([run_batch(start) for start in starts])
    # A pool per call leaves no threads running, which keeps `fork` safe.
    with ThreadPoolExecutor(pool_size, _THREAD_NAME_PREFIX) as pool:
        return np.concatenate(list(pool.map(run_batch, starts)))


def map_threaded[T](jobs: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Yield each job's result in order. Threads run jobs while the caller prepares the next.

    The first job runs on this thread: it may be the only one, and it initializes shared state.
    """
    pool_size, jobs = _get_pool_size(), iter(jobs)
    yield from (job() for job in islice(jobs, 1))
    if pool_size == 1:
        yield from (job() for job in jobs)
        return
    running: deque[Future[T]] = deque()
    with ThreadPoolExecutor(pool_size, _THREAD_NAME_PREFIX) as pool:
        for job in jobs:
            running.append(pool.submit(job))
            if len(running) > pool_size:
                yield running.popleft().result()
        yield from (future.result() for future in running)
