"""The challenge's figures on the test part, and the card's record of each label."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from heartglass.datasets.layouts import cinc2017
from heartglass.formats import read
from heartglass.models.loading import load_model
from heartglass.models.model import Model
from heartglass.stats.bootstrap import draw_bootstrap_weights
from recipes.hospitals.intervals import build_interval, build_label_record


def _compute_f1(y_true: np.ndarray, is_predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return 2 * weights @ (y_true & is_predicted) / (weights @ y_true + weights @ is_predicted)


def score_single_lead(
    settings: dict[str, Any], data_directory: Path, output_directory: Path
) -> None:
    """Add the test figures to the card. The most probable label is the prediction."""
    model = load_model(output_directory / settings["model"])
    table = cinc2017.read_record_table(data_directory / "cinc2017")
    test = table[table["part"] == "test"]
    scores = pd.DataFrame(model.scores(map(read, test["path"])), columns=model.labels)
    predictions = scores.idxmax(axis=1).to_numpy()
    weights = draw_bootstrap_weights(test["group"].to_numpy())
    case_counts = pd.crosstab(table["label"], table["part"])
    f1, label_records = {}, {}
    for label in model.labels:
        y_true, is_predicted = test["label"].to_numpy() == label, predictions == label
        f1[label] = [_compute_f1(y_true, is_predicted, w) for w in (np.ones(len(test)), weights)]
        label_records[label] = build_label_record(
            y_true, scores[label].to_numpy(), is_predicted, weights, dict(case_counts.loc[label])
        )
    scored = zip(*(f1[label] for label in cinc2017.SCORED_LABELS), strict=True)
    f1 = {"mean": [np.mean(values, axis=0) for values in scored], **f1}
    performance = {f"f1_{name}": build_interval(*values) for name, values in f1.items()}
    card = model.card.model_copy(
        update={"performance": performance, "label_records": label_records}
    )
    Model(model.network, card).save(output_directory / settings["model"])
