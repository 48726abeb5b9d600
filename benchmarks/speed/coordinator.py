"""The CPU time and memory of a batch's coordinator, with 64 simulated workers.

The coordinator lists real WFDB files, stores the rows and writes the table. Each simulated worker
returns a pickled row at once, so the cost of the transport is excluded.
"""

import argparse
import pickle
import resource
import sys
import tempfile
import time
from concurrent.futures import Future
from itertools import product
from pathlib import Path
from unittest.mock import patch

import heartglass as hg
from benchmarks.speed.inputs import get_data_directory
from benchmarks.speed.timing import format_markdown_table
from heartglass.batch.jobs import BatchJob
from heartglass.batch.sources import Item, SourceListing
from heartglass.batch.tables import TableRow
from heartglass.execution.pool import ProcessPool

_WORKER_COUNT, _SAMPLE_COUNT = 64, 50


def measure_worker(items: list[Item]) -> tuple[list[TableRow], float]:
    """The rows of `items`, and a worker's CPU seconds per ECG."""
    job = BatchJob("predict")
    job(items[:1])
    started = time.process_time()
    return job(items), (time.process_time() - started) / len(items)


def measure_coordinator(
    source: Path, link_count: int, rows: list[TableRow], *, use_manifest: bool
) -> tuple[int, float]:
    """The row count and CPU seconds per row, for a batch of `link_count` links to `source`."""
    pickled_rows = [pickle.dumps(row) for row in rows]

    def submit_chunk(_: ProcessPool, chunk: list[Item]) -> Future[list[TableRow]]:
        pickle.dumps(chunk)
        future: Future[list[TableRow]] = Future()
        future.set_result([pickle.loads(row) for row in pickled_rows[: len(chunk)]])
        return future

    with (
        tempfile.TemporaryDirectory() as directory,
        patch.object(ProcessPool, "_create_executor"),
        patch.object(ProcessPool, "submit", submit_chunk),
    ):
        links = [Path(directory, str(index)) for index in range(link_count)]
        for link in links:
            link.symlink_to(source.absolute())
        if use_manifest:
            names = sorted(path.name for path in source.glob("*.hea"))
            with Path(directory, "manifest.csv").open("w") as file:
                file.write("path,patient,age,sex\n")
                for index, (link, name) in enumerate(product(links, names)):
                    file.write(f"{link.name}/{name},{index},{30 + index % 60},{'MF'[index % 2]}\n")
            links = [Path(file.name)]
        started = time.process_time()
        batch = hg.run_batch("predict", links, Path(directory, "rows.csv"), workers=_WORKER_COUNT)
        return batch.rows, (time.process_time() - started) / batch.rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--thousands", type=int, nargs="+", default=[10, 100, 1000])
    parser.add_argument("--manifest", action="store_true", help="list the files in a CSV")
    options = parser.parse_args()
    source, table = get_data_directory() / "ptbxl/records100/01000", []
    link_counts = sorted(options.thousands)  # Peak memory never falls.
    rows, worker_s = measure_worker(list(SourceListing([source]))[:_SAMPLE_COUNT])
    for link_count in link_counts:
        row_count, coordinator_s = measure_coordinator(
            source, link_count, rows, use_manifest=options.manifest
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
        cells = (f"{1000 * coordinator_s:.2f}", f"{worker_s / coordinator_s:.0f}")
        table.append([f"{row_count:,}", *cells, f"{megabytes:.0f}"])
    header = ("ECGs", "Coordinator, ms an ECG", "Workers at equal cost", "Peak memory, MB")
    print(format_markdown_table(header, table))
    print(f"\nA worker takes {1000 * worker_s:.0f} ms an ECG.")


if __name__ == "__main__":
    main()
