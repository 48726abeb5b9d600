"""The risk study on the four UCI hospitals, each left out in turn."""

import pandas as pd

import heartglass as hg

COLUMNS = ["rows", "cases", "picked", "accuracy", "AUROC", "AUROC from", "to"]


def run_benchmark(data):
    files = sorted((data / "tables/uci_heart").glob("processed.*.data"))
    study = hg.risk(files, "num", ">0", group="source")
    rows = {
        name: [
            group.rows,
            group.cases,
            group.picked,
            group.accuracy.value,
            *vars(group.auroc).values(),
        ]
        for name, group in study.groups.items()
    }
    cases, result = study.predictions["disease"].sum(), study.honest
    rows["all"] = [
        study.rows_used,
        cases,
        "",
        result.accuracy,
        *vars(result.get_interval("auroc")).values(),
    ]
    return pd.DataFrame(rows.values(), rows, COLUMNS).round(3)
