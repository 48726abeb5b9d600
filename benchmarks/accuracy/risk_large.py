"""`heartglass risk` on the 70,000-row table, with its processor time and peak memory."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd


def run_benchmark(data):
    table = data / "tables/cardio_train.csv"
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "heartglass", "risk", table, "-o", directory]
        with subprocess.Popen(
            [*command, "--target", "cardio", "--positive", "1"], stdout=sys.stderr
        ) as process:
            usage = os.wait4(process.pid, 0)[2]
        study = json.loads(Path(directory, "study.json").read_text())
    rows = {f"AUROC, {name}": result["auroc"] for name, result in study["models"].items()}
    rows |= {
        f"{name}, picked in each fold": study["honest"][name] for name in ("accuracy", "auroc")
    }
    rows["processor time, s"] = usage.ru_utime + usage.ru_stime
    rows["peak memory, MB"] = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return pd.Series(rows, name="value").round(3).to_frame()
