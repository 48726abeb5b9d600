"""CPU time to read a large 12-lead CSV, against pandas: python -m benchmarks.speed.csv_reading"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import heartglass as hg
from heartglass.ecg.leads import STANDARD

ROW_COUNT = 950_000


def measure_cpu_time(read: Callable[[Path], object], path: Path) -> float:
    durations = []
    for _ in range(2):
        start = time.process_time()
        read(path)
        durations.append(time.process_time() - start)
    return min(durations)


def main() -> None:
    samples = np.random.default_rng(0).normal(0, 0.3, (10_000, 12))
    rows = [",".join(f"{value:.3f}" for value in row) for row in samples]
    with tempfile.TemporaryDirectory() as directory:
        with (path := Path(directory) / "ecg_mV.csv").open("w") as file:
            file.write(",".join(["time (s)", *STANDARD]) + "\n")
            file.writelines(f"{k / 500:.3f},{rows[k % len(rows)]}\n" for k in range(ROW_COUNT))
        own_s, pandas_s = measure_cpu_time(hg.read, path), measure_cpu_time(pd.read_csv, path)
        size_mb = path.stat().st_size / 1e6
    print(f"{size_mb:.0f} MB: {own_s:.2f} s, pandas {pandas_s:.2f} s, ratio {own_s / pandas_s:.2f}")


if __name__ == "__main__":
    main()
