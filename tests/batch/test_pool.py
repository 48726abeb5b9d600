import os
import socket

import pytest

import heartglass as hg
from heartglass.execution.pool import map_chunks


def test_single_worker_runs_in_process_and_consumes_chunks_lazily():
    chunks = iter(range(1000))
    results = map_chunks(lambda n: (n, os.getpid()), chunks, workers=1)
    assert next(results) == (0, os.getpid())
    assert next(chunks) == 1


def test_process_pool_preserves_order_and_recovers_from_crash():
    def square_or_crash(n):
        if n == 7:
            os._exit(1)
        return n * n, os.getpid()

    results = list(map_chunks(square_or_crash, range(20), workers=2, on_crash=lambda n: (-n, None)))
    assert [value for value, _ in results] == [-7 if n == 7 else n * n for n in range(20)]
    assert os.getpid() not in {pid for _, pid in results}


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_scheduler_shutdown_raises_heartglass_error(monkeypatch, tmp_path):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("heartglass.execution.cluster._CONNECT_TIMEOUT_S", 1)
    monkeypatch.setattr("heartglass.execution.cluster._RECOUNT_INTERVAL_S", 0)
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, local_directory=tmp_path, **loopback
    ) as cluster:
        results = map_chunks(str, range(20), scheduler=cluster.scheduler_address)
        assert next(results) == "0"
    with pytest.raises(hg.HeartglassError, match="stopped answering"):
        list(results)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_worker_with_another_version_is_refused(tmp_path):
    distributed = pytest.importorskip("distributed")

    def change_version():
        from heartglass.execution import cluster

        cluster.__version__ = "0.0.1"
        cluster.compute_build_id.cache_clear()

    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=1, local_directory=tmp_path, **loopback
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        results = map_chunks(str, range(20), scheduler=cluster.scheduler_address)
        assert next(results) == "0"
        client.run(change_version)
        with pytest.raises(hg.HeartglassError, match=r"worker .* has Heartglass 0\.0\.1"):
            list(results)


def test_zero_workers_raises():
    with pytest.raises(hg.HeartglassError, match="1 or more"):
        list(map_chunks(str, [1], workers=0))


def test_unreachable_scheduler_raises(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("heartglass.execution.cluster._CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}"
        with pytest.raises(hg.HeartglassError, match="no Dask scheduler answers"):
            list(map_chunks(str, [1], scheduler=address))
