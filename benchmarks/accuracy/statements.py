"""Sensitivity, PPV and F1 of the statements on each hospital's test split.

    python -m benchmarks.accuracy.statements [--model DIRECTORY] [--card DIRECTORY] [HOSPITAL ...]

A statement counts whether it is definite or possible, and an ECG without a diagnosis is a miss.
"""

import argparse
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import heartglass as hg
from benchmarks.accuracy.__main__ import format_markdown_table
from heartglass.datasets.layouts import challenge, ptbxl
from heartglass.ecg.leads import LIMB, STANDARD
from heartglass.interpretation.reading import read_statements
from heartglass.interpretation.statements.statement import Section
from heartglass.models.card import make_card

# Each hospital is scored on the codes that it labels consistently.
CODES_BY_HOSPITAL = {
    "chapman100": ("AFIB", "AFLT", "SVTAC", "SBRAD", "STACH", "1AVB", "CRBBB", "PVC", "PAC"),
    "georgia100": ("AFIB", "AFLT", "SBRAD", "STACH", "1AVB", "CRBBB", "CLBBB", "PAC", "LNGQT"),
    "ptbxl": ("AFIB", "STACH", "1AVB", "CRBBB", "CLBBB", "LAFB", "PVC", "PAC", "NORM"),
}
_DATASET_NAMES = {
    "chapman100": challenge.CHAPMAN,
    "georgia100": challenge.GEORGIA,
    "ptbxl": "PTB-XL",
}
_AGREEMENT_RECORDS = 300


def load_split(data, hospital, development=False):
    if hospital == "ptbxl":
        folds = [ptbxl.TEST_FOLD - development]
    else:
        folds = challenge.DEVELOPMENT_FOLDS if development else challenge.TEST_FOLDS
    cohort = hg.load_cohort(data / hospital)
    # A subset of a dataset may lack some record numbers altogether.
    return cohort.in_folds(set(folds) & set(cohort.table["fold"]))


def mask_as_3x4(ecg):
    """Each lead keeps its 2.5 s column, and lead II is the rhythm strip."""
    ecg = ecg.select(STANDARD)
    is_printed = np.arange(ecg.samples) * 4 // ecg.samples == np.arange(12)[:, None] // 3
    is_printed[STANDARD.index("II")] = True
    return replace(ecg, signal=np.where(is_printed, ecg.signal, np.nan))


def get_codes(reading, sections=tuple(Section)):
    return {statement.code for statement in reading.statements if statement.section in sections}


def compute_micro_f1(first_sets, second_sets):
    pairs = list(zip(first_sets, second_sets, strict=True))
    return 2 * sum(len(a & b) for a, b in pairs) / sum(len(a) + len(b) for a, b in pairs)


def score_codes(cohort, code_sets, codes):
    rows = {}
    for code in codes:
        y_true, y_pred = cohort.truth(code) == 1, np.array([code in s for s in code_sets])
        true_positives = (y_true & y_pred).sum()
        rows[code] = {
            "cases": y_true.sum(),
            "sensitivity": true_positives / y_true.sum(),
            "PPV": true_positives / max(y_pred.sum(), 1),
            "F1": 2 * true_positives / (y_true.sum() + y_pred.sum()),
        }
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean().drop("cases")
    return table


def score_hospital(data, hospital, model, development=False):
    """The table by code, and a column of status shares and agreements."""
    cohort = load_split(data, hospital, development)
    sections = [section for section in Section if section != Section.SUMMARY]
    code_sets, statuses, pairs = [], [], {"3x4": [], "limb": [], "lead I": []}
    step = max(len(cohort) // _AGREEMENT_RECORDS, 1)
    for index, ecg in enumerate(cohort):
        reading = read_statements(ecg, model)
        code_sets.append(get_codes(reading))
        statuses.append(reading.status)
        if index % step == 0 and reading.quality.readable:
            for name, partial, compared in (
                ("3x4", read_statements(mask_as_3x4(ecg), model), sections),
                ("limb", read_statements(ecg.select(LIMB), model), [Section.RHYTHM]),
                ("lead I", read_statements(ecg.select(["I"])), [Section.RHYTHM]),
            ):
                pairs[name].append((get_codes(reading, compared), get_codes(partial, compared)))
    summary = (100 * pd.Series(statuses).value_counts(normalize=True)).add_suffix(", %").round(1)
    for name, values in pairs.items():
        summary[f"agreement F1, {name}"] = round(compute_micro_f1(*zip(*values, strict=True)), 3)
    summary["ECGs"] = len(cohort)
    return score_codes(cohort, code_sets, CODES_BY_HOSPITAL[hospital]).round(3), summary


def record_in_card(directory, hospital, table, model):
    """Add `table` to the card in `directory`, marked if `model` never trained on `hospital`."""
    name = _DATASET_NAMES[hospital]
    if name not in {source.dataset for source in model.card.trained_on}:
        name += ", left out of training"
    target = hg.load_model(directory)
    records = {name: table.drop("mean").rename(columns=str.lower).to_dict("index")}
    update = {"statement_records": target.card.statement_records | records}
    replace(target, card=make_card(dict(target.card) | update)).save(directory)


def run_benchmark(
    data, hospitals=tuple(CODES_BY_HOSPITAL), model=None, development=False, card=None
):
    model = hg.load_model(model or "twelve-lead")
    results = {
        hospital: score_hospital(data, hospital, model, development) for hospital in hospitals
    }
    for hospital, (table, _) in results.items() if card else ():
        record_in_card(card, hospital, table, model)
    tables = [table.add_prefix(f"{name} ", axis=0) for name, (table, _) in results.items()]
    summaries = [s.add_prefix(f"{name} ").to_frame("value") for name, (_, s) in results.items()]
    return pd.concat([*tables, *summaries])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hospitals", nargs="*", choices=CODES_BY_HOSPITAL)
    parser.add_argument("--model", help="a model directory; by default the bundled twelve-lead")
    parser.add_argument("--development", action="store_true", help="score the development split")
    parser.add_argument("--card", type=Path, help="a model directory whose card gets the figures")
    options = vars(parser.parse_args())
    options["hospitals"] = options["hospitals"] or CODES_BY_HOSPITAL
    data_directory = Path(os.environ["HEARTGLASS_DATA"]).expanduser()
    print(format_markdown_table(run_benchmark(data_directory, **options)))
