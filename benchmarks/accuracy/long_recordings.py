"""Peak memory and processor time of `scan` and its report, on MIT-BIH 201 repeated end to end."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

# VmHWM resets on exec, whereas `ru_maxrss` would include the parent's peak.
_SCRIPT = """
import json, re, sys, time
import heartglass as hg
scan = hg.scan(sys.argv[1])
scan.to_html()
peak_kb = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(json.dumps({"beats": len(scan.beats), "peak memory, MB": peak_kb / 1000,
                  "processor time, s": time.process_time()}))
"""
FS = 360


def _write_long_record(source, directory, hours):
    half_hour = np.fromfile(source, "<i2", 2 * 1800 * FS)
    with (directory / "long.dat").open("wb") as file:
        for _ in range(2 * hours):
            half_hour.tofile(file)
    checksums = half_hour.reshape(-1, 2).sum(axis=0, dtype=np.int64) * 2 * hours % 2**16
    lines = [f"long 2 {FS} {hours * 3600 * FS}"]
    lines += [
        f"long.dat 16 200 11 1024 0 {s} 0 {n}" for s, n in zip(checksums, ("II", "V1"), strict=True)
    ]
    (directory / "long.hea").write_text("\n".join(lines) + "\n")
    return directory / "long.hea"


def run_benchmark(data, hours=(6, 24, 14 * 24)):
    rows = {}
    for length in hours:
        with tempfile.TemporaryDirectory() as directory:
            header = _write_long_record(data / "mitdb" / "201.dat", Path(directory), length)
            stdout = subprocess.check_output([sys.executable, "-c", _SCRIPT, header])
        rows[f"{length} h"] = json.loads(stdout)
    return pd.DataFrame.from_dict(rows, orient="index")
