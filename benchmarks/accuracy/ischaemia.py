"""Red flags in acute infarction, and in controls and common abnormal ECGs, in percent."""

import pandas as pd

import heartglass as hg
from benchmarks.accuracy.records import find_red_flags, read_resting_ecgs
from recipes.datasets import ptbdb
from recipes.datasets.resting import DATASETS, load_split_table, read_infarct_stages

_UNSELECTED_COUNT = 400


def iter_groups(data):
    """Yield each group's name, and its ECGs."""
    records = ptbdb.read_record_table(data / "ptbdb")
    for name, rows in (
        ("within a day, development", "0 <= days <= 1 and not is_test"),
        ("within a day, test", "0 <= days <= 1 and is_test"),
        ("days 2 to 5, test", "2 <= days <= 5 and is_test"),
        ("controls, development", "is_control and not is_test"),
        ("controls, test", "is_control and is_test"),
    ):
        yield f"ptbdb {name}", map(hg.read, records.query(rows)["path"])
    for dataset in DATASETS:
        table = load_split_table(data, dataset, "test")
        groups = {"unselected": table[:_UNSELECTED_COUNT]}
        if dataset == "ptbxl":
            stages = read_infarct_stages(data, table)
            groups |= {
                "infarct in stage I or II": table[stages.isin(["I", "I-II", "II"])],
                "infarct in stage III (old)": table[stages == "III"],
                "LVH without infarct": table[table["LVH"] & ~table["MI"]],
                **{label: table[table[label]] for label in ("NORM", "CLBBB", "CRBBB")},
            }
        if "PACE" in table:
            groups["PACE"] = table[table["PACE"]]
        for name, rows in groups.items():
            yield f"{dataset} {name}, test", read_resting_ecgs(rows)


def run_benchmark(data):
    rows = {}
    for name, ecgs in iter_groups(data):
        kinds = pd.Series([{flag.kind for flag in find_red_flags(ecg)} for ecg in ecgs])
        rows[name] = {
            "ECGs": len(kinds),
            "any flag": 100 * kinds.map(bool).mean(),
            "ST flag": 100
            * kinds.map(lambda k: bool(k & {"st-elevation", "st-depression"})).mean(),
            "QTc flag": 100 * kinds.map(lambda k: "long-qtc" in k).mean(),
        }
    return pd.DataFrame(rows).T.round(1)
