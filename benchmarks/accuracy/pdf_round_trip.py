"""Draw real ECGs to PDF in each layout, read them back, and compare every lead.

python -m benchmarks.accuracy.pdf_round_trip [ECG_COUNT [FIRST_INDEX]]
"""

import os
import sys
import tempfile
from itertools import cycle
from pathlib import Path

import pandas as pd

import heartglass as hg
from tests.formats.printouts import PRINTOUTS, compare_leads, draw_printout


def measure_round_trips(headers: list[Path], output_path: Path) -> pd.DataFrame:
    rows = []
    for header, (layout, printout) in zip(headers, cycle(PRINTOUTS.items())):
        ecg = hg.read(header)
        signals = dict(zip(ecg.leads, ecg.signal, strict=True))
        printed = draw_printout(output_path, signals, ecg.fs, printout)
        try:
            scores = compare_leads(hg.read(output_path), printed)
        except hg.HeartglassError as error:
            print(header.stem, error)
            scores = (0, 1, 0)
        rows.append((header.stem, layout, *scores))
    return pd.DataFrame(rows, columns=["record", "layout", "correlation", "amplitude", "coverage"])


def main(ecg_count: int = 200, first_index: int = 0) -> None:
    headers = sorted((Path(os.environ["HEARTGLASS_DATA"]) / "chapman").rglob("*.hea"))
    with tempfile.TemporaryDirectory() as directory:
        table = measure_round_trips(headers[first_index:][:ecg_count], Path(directory) / "ecg.pdf")
    table["passed"] = table.eval("correlation >= 0.999 and amplitude <= 0.02 and coverage >= 0.97")
    summary = {"passed": "sum", "correlation": "min", "amplitude": "max", "coverage": "min"}
    print(table.groupby("layout").agg(summary).to_string())
    print(table[~table["passed"]].to_string())
    print(f"{table['passed'].sum()} of {len(table)} ECGs passed")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
