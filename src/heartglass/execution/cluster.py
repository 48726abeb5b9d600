"""A `WorkerPool` on a Dask cluster. Dask reschedules the tasks of a lost worker."""

import hashlib
import secrets
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, WorkerPlugin, get_worker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from heartglass.errors import HeartglassError
from heartglass.version import __version__

_CONNECT_TIMEOUT_S = 10
_RECOUNT_INTERVAL_S = 5
_BUILD_SUFFIXES = (".py", ".onnx", ".json", ".toml")


class _WorkPlugin(WorkerPlugin):
    """Sends `work` to each worker once, including workers that join later."""

    def __init__(self, work: Callable[[Any], Any]) -> None:
        self.work = work


@cache
def compute_build_id() -> str:
    """The version and a hash of the code and weights, which can differ within one version."""
    digest, root = hashlib.sha256(), Path(__file__).parents[1]
    for path in sorted(root.rglob("*"), key=Path.as_posix):
        if path.suffix in _BUILD_SUFFIXES:
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return f"{__version__} (build {digest.hexdigest()[:8]})"


def run_heartglass_chunk(plugin: str, build_id: str, chunk: tuple[Any]) -> Any:
    # Checked for each chunk, because a worker can join at any time.
    if build_id != compute_build_id():
        raise HeartglassError(
            f"the Dask worker {get_worker().address} has Heartglass {compute_build_id()}, and this "
            f"machine has {build_id}. Install the same one on every worker, restart the workers, "
            "and run the job again."
        )
    return get_worker().plugins[plugin].work(*chunk)  # type: ignore[attr-defined]


class DaskPool:
    crash_error: type[Exception] = KilledWorker
    connection_errors: tuple[type[BaseException], ...] = (
        CancelledError,
        ClosedClientError,
        CommClosedError,
    )

    def __init__(self, work: Callable[[Any], Any], scheduler: str) -> None:
        try:
            self._client = Client(scheduler, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise HeartglassError(
                f"{scheduler}: no Dask scheduler answers there. Start one with `dask scheduler`, "
                "and pass the address that it prints, such as tcp://127.0.0.1:8786."
            ) from error
        self._name = f"heartglass-{secrets.token_hex(8)}"
        self._slot_count, self._counted_at = 1, -float("inf")
        try:
            self._client.register_plugin(_WorkPlugin(work), name=self._name)
        except Exception as error:  # Unpickling on a worker can raise any exception.
            self.close()
            raise HeartglassError(
                f"{scheduler}: the workers cannot load the job ({error}). "
                "Install the same version of Heartglass on the scheduler and on every worker."
            ) from error

    def count_slots(self) -> int:
        """Return the thread count, refreshed periodically because the cluster can be resized."""
        if time.monotonic() - self._counted_at > _RECOUNT_INTERVAL_S:
            # Dask raises these if the scheduler is down. The next `submit` reports it.
            with suppress(OSError, AttributeError):
                self._slot_count = max(sum(self._client.nthreads().values()), 1)
            self._counted_at = time.monotonic()
        return self._slot_count

    def submit(self, chunk: Any) -> Any:
        arguments = (self._name, compute_build_id(), (chunk,))
        return self._client.submit(run_heartglass_chunk, *arguments, pure=False)

    def restart(self) -> None:
        """No-op: Dask's Nanny processes restart the workers."""

    def close(self) -> None:
        with suppress(Exception):  # The scheduler may be unreachable.
            self._client.unregister_worker_plugin(self._name)
        self._client.close()
