"""Corrupt a file of each format at random, and count the outcomes of reading it.

Run `python -m benchmarks.accuracy.fuzz [RUNS]`. Each format runs in a subprocess, so that crashes
and timeouts are counted too.
"""

import faulthandler
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import heartglass as hg
from tests.formats import writers

_TIMEOUT_S = 30


def fuzz_file(path: Path, runs: int, first_run: int) -> None:
    """Print a line for each run: its outcome, CPU seconds and the peak memory so far."""
    original = path.read_bytes()
    hg.read(path)
    for run in range(first_run, runs):
        data = writers.corrupt_bytes(original, np.random.default_rng(run))
        # In half of the runs, bypass the checksum so that the corruption reaches the parser.
        if path.suffix == ".scp" and run % 2:
            data = writers.prepend_crc(data[2:])
        if path.suffix == ".ecg" and run % 2:
            data = data[:8] + b"\0\0" + data[10:]
        path.write_bytes(data)
        faulthandler.dump_traceback_later(_TIMEOUT_S, exit=True)
        started, outcome = time.process_time(), "read"
        try:
            hg.read(path)
        except hg.HeartglassError as error:
            message = str(error).removeprefix(str(path)).lower()
            outcome = "leaked" if writers.PATIENT_NAME.lower() in message else "refused"
        except Exception as error:
            outcome = type(error).__name__
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
        print(json.dumps([outcome, time.process_time() - started, megabytes]), flush=True)


def main(runs: int = 500) -> None:
    print("| File | Outcomes | Slowest, s | Peak memory, MB |\n|---|---|---|---|")
    for name in writers.WRITERS:
        results: list[list] = []
        while len(results) < runs:
            with tempfile.TemporaryDirectory() as directory:
                arguments = (runs, len(results), writers.write_example(Path(directory), name))
                command = [sys.executable, "-m", __spec__.name, *map(str, arguments)]
                process = subprocess.run(command, stdout=subprocess.PIPE, text=True)
            results += map(json.loads, process.stdout.splitlines())
            if process.returncode:
                results.append([f"crashed or hung (run {len(results)})", 0, 0])
        outcomes, seconds, megabytes = zip(*results, strict=True)
        counts = ", ".join(f"{n} {outcome}" for outcome, n in Counter(outcomes).most_common())
        print(f"| {name} | {counts} | {max(seconds):.2f} | {max(megabytes):.0f} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 4:
        fuzz_file(Path(sys.argv[3]), int(sys.argv[1]), int(sys.argv[2]))
    else:
        main(*map(int, sys.argv[1:]))
