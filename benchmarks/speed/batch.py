"""`heartglass predict` over PTB-XL: its rate, its memory, and Dask with a worker killed midway.

Run `python -m benchmarks.speed.batch`. With `--all` the larger job is all 21,837 records.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from distributed import Client, LocalCluster

import heartglass as hg
from benchmarks.speed.processes import run_process
from benchmarks.speed.timing import format_markdown_table

_PREDICT = (sys.executable, "-m", "heartglass", "predict")
_LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def run_with_killed_worker(manifest: Path, output: Path, chunks: int) -> int:
    """Run the job on two workers. Returns how many chunks had run when one was killed."""
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **_LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        pids = client.run(os.getpid)
        options = ("-o", output, "--scheduler", cluster.scheduler_address)
        job = subprocess.Popen([*_PREDICT, manifest, *options], stdout=subprocess.DEVNULL)
        done_count = 0
        while 2 * done_count < chunks and job.poll() is None:
            time.sleep(0.2)
            done_count = sum(
                client.run(lambda dask_worker: dask_worker.state.executed_count).values()
            )
        os.kill(min(pids.values()), 9)
        job.wait()
    return done_count


def main() -> None:
    cohort = hg.load_cohort(Path(os.environ["HEARTGLASS_DATA"]) / "ptbxl")
    sizes = (2000, len(cohort)) if "--all" in sys.argv else (500, 2000)
    with tempfile.TemporaryDirectory() as name:
        directory, rows = Path(name), []
        for size in sizes:
            manifest, output = directory / f"{size}.csv", directory / f"{size}-out.csv"
            cohort.table[["path", "age", "sex"]][:size].to_csv(manifest, index=False)
            usage = run_process(*_PREDICT, str(manifest), "-o", str(output), "--workers", "1")
            metrics = (size / usage.cpu_s, usage.megabytes, output.stat().st_size / size)
            rows.append([usage.output.splitlines()[0], *(f"{x:.0f}" for x in metrics)])
        print(
            format_markdown_table(
                ("Job", "ECGs per CPU second", "Peak memory, MB", "Bytes a row"), rows
            )
        )
        sys.stdout.flush()
        chunks = -(-sizes[0] // 32)
        done_count = run_with_killed_worker(
            directory / f"{sizes[0]}.csv", directory / "dask.csv", chunks
        )
        local, dask = (pd.read_csv(directory / f"{n}.csv") for n in (f"{sizes[0]}-out", "dask"))
        print(
            f"\nDask, {len(dask):,} rows, one of two workers killed after {done_count} of {chunks} "
            f"chunks. The same table as on one machine: {dask.equals(local)}."
        )


if __name__ == "__main__":
    main()
