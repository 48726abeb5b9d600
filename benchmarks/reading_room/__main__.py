"""Time the reading room on loopback with PTB-XL records, and print the figures as Markdown."""

import argparse
import os
import platform
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pydicom.examples

from benchmarks.reading_room import growth, sliders, uploads
from benchmarks.reading_room.serving import spawn_server
from benchmarks.reading_room.timing import RequestTimer
from benchmarks.speed.timing import format_markdown_table

TABLES = {"sliders": sliders.COLUMNS, "growth": growth.COLUMNS, "intake": uploads.COLUMNS}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reading_room", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--ecgs", type=int, default=300, help="how many to take in")
    parser.add_argument("--explained", action="store_true", help="wait for every explanation")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not quiet")
    options = parser.parse_args()
    ptbxl = Path(os.environ.get("HEARTGLASS_DATA", ""), "ptbxl").expanduser()
    records_100hz, records_500hz = (sorted(ptbxl.glob(f"records{fs}/*/*.hea")) for fs in (100, 500))
    if not 0 < options.ecgs <= len(records_100hz) or not records_500hz:
        parser.error(f"{ptbxl}: {options.ecgs} PTB-XL records are needed. Set HEARTGLASS_DATA.")

    clock_name = "processor" if options.cpu_time else "wall-clock"
    print(
        f"{platform.machine()}, {os.cpu_count()} cores; sliders and growth in {clock_name} time.\n"
    )
    for name in options.tables:
        with (
            TemporaryDirectory() as data_directory,
            spawn_server(Path(data_directory)) as (process, client),
        ):
            server = psutil.Process(process.pid)
            timer = RequestTimer(server if options.cpu_time else None)
            if name == "sliders":
                example = Path(pydicom.examples.get_path("waveform"))
                rows = sliders.measure_rows(
                    client, timer, [records_100hz[0], records_500hz[1], example]
                )
            elif name == "growth":
                rows = growth.measure_rows(client, timer, Path(data_directory))
            else:
                records = records_100hz[: options.ecgs]
                rows = uploads.measure_rows(
                    client, server, Path(data_directory), records, options.explained
                )
            table_rows = []
            for row in rows:
                table_rows.append(row)
                print(*row, sep="; ", file=sys.stderr)
            print(format_markdown_table(TABLES[name], table_rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
