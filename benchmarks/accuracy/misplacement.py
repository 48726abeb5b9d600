"""Percent of simulated electrode misplacements that are suspected, and that are named correctly.

The first row gives the alarms on the ECGs as recorded, some of which are real misplacements.
"""

import pandas as pd

import heartglass as hg
from benchmarks.accuracy.records import load_ptbxl_fold
from benchmarks.accuracy.signal_quality import list_test_records
from heartglass.conditioning import condition_ecg
from heartglass.conditioning.misplacement import detect_misplacement
from heartglass.conditioning.placements import CHEST_ORDERS, PLACEMENTS
from heartglass.edits.electrodes import misplace_electrodes

_CORRECT = ("correct", CHEST_ORDERS[0])


def simulate_misplacement(ecg, placement, chest_order):
    ecg = misplace_electrodes(ecg, placement)
    rows = [*range(6), *(5 + int(digit) for digit in chest_order)]
    return ecg.with_signal(ecg.signal[rows])


def score_swap(ecgs, swap):
    results = [detect_misplacement(condition_ecg(simulate_misplacement(e, *swap))) for e in ecgs]
    named = [(result.placement, result.chest_order) == swap for result in results if result]
    return 100 * len(named) / len(ecgs), 100 * sum(named) / len(ecgs)


def run_benchmark(data, simulated_count=100):
    sources = {
        "PTB-XL": list(load_ptbxl_fold(data)["path"]),
        "Chapman": list_test_records(data / "chapman100"),
        "Georgia": list_test_records(data / "georgia100"),
    }
    swaps = [(name, _CORRECT[1]) for name in PLACEMENTS]
    swaps += [(_CORRECT[0], order) for order in CHEST_ORDERS[1:]]
    columns = {}
    for source, paths in sources.items():
        ecgs = [hg.read(path).completed() for path in paths]
        sample = ecgs[:: len(ecgs) // simulated_count][:simulated_count]
        scores = [score_swap(ecgs if swap == _CORRECT else sample, swap) for swap in swaps]
        columns[f"{source} ({len(ecgs)})"], columns[f"{source}, named"] = zip(*scores, strict=True)
    index = [name if order == _CORRECT[1] else f"chest {order}" for name, order in swaps]
    return pd.DataFrame(columns, index).round(2)
