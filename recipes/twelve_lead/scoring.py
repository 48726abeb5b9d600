"""PTB-XL's benchmark figures (Strodthoff et al.), and the card's record of each label."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from heartglass.datasets.layouts import ptbxl
from heartglass.formats import read
from heartglass.models.loading import load_model
from heartglass.models.model import Model
from heartglass.stats.bootstrap import draw_bootstrap_weights
from heartglass.stats.roc import compute_auroc
from recipes.hospitals.intervals import build_interval, build_label_record
from recipes.hospitals.labels import HOSPITALS, PTBXL, list_reference_hospitals, load_records


def compute_macro_aurocs(
    y_true: pd.DataFrame,
    scores: pd.DataFrame,
    statement_table: pd.DataFrame,
    weights: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """As in the benchmark, each task is scored on the records that have one of its labels."""
    tasks = {
        "superclasses": list(ptbxl.SUPERCLASSES),
        "all": list(statement_table.index),
        "rhythm": list(statement_table.index[statement_table["rhythm"] == 1]),
    }
    macro_aurocs = {}
    for task, labels in tasks.items():
        rows = y_true[labels].any(axis=1).to_numpy()
        task_weights = None if weights is None else weights[:, rows]
        aurocs = [
            compute_auroc(y_true[k].to_numpy()[rows], scores[k].to_numpy()[rows], task_weights)
            for k in labels
        ]
        macro_aurocs[task] = np.nanmean(aurocs, axis=0)
    return macro_aurocs


def score_twelve_lead(
    settings: dict[str, Any], data_directory: Path, output_directory: Path
) -> None:
    """Add the test figures to the card. Run it once, when every choice is made."""
    model = load_model(output_directory / settings["model"])
    records, labels = load_records(data_directory)
    test = records[records["split"] == "test"]
    outputs = pd.DataFrame(
        model.to_outputs(model.scores(map(read, test["path"]))), test.index, model.labels
    )
    y_true = labels.loc[test.index]
    weights = draw_bootstrap_weights(test["patient"].to_numpy())

    rows = (test["hospital"] == PTBXL).to_numpy()
    task = y_true[rows] == 1, outputs[rows], ptbxl.read_statement_table(data_directory / "ptbxl")
    draws = compute_macro_aurocs(*task, weights[:, rows])
    performance = {
        f"auroc_{name}": build_interval(value, draws[name])
        for name, value in compute_macro_aurocs(*task).items()
    }
    label_records = {}
    for label in model.labels:
        is_reference = records["hospital"].isin(list_reference_hospitals(label, HOSPITALS))
        rows = (is_reference[test.index] & y_true[label].notna()).to_numpy()
        # Every hospital that uses a label trains it; only the reference ones calibrate and test it.
        is_counted = is_reference | (records["split"] == "train")
        case_counts = labels[label][is_counted].groupby(records["split"]).sum()
        scores = outputs[label].to_numpy()[rows]
        label_records[label] = build_label_record(
            y_true[label].to_numpy()[rows] == 1,
            scores,
            scores >= model.card.thresholds[label],
            weights[:, rows],
            case_counts.astype(int).to_dict(),
        )
    card = model.card.model_copy(
        update={"performance": performance, "label_records": label_records}
    )
    Model(model.network, card).save(output_directory / settings["model"])
