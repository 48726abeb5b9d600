"""Train the twelve-lead model, then calibrate it and set thresholds on the development records."""

from pathlib import Path
from typing import Any

import numpy as np

from heartglass.ecg.leads import STANDARD
from heartglass.models.card import Card
from heartglass.models.masks import BASELINE_S
from heartglass.models.model import Model
from heartglass.runtime import OnnxNetwork
from heartglass.runtime.export import to_onnx
from heartglass.training.calibration import find_f1_threshold, fit_platt_scaling
from recipes.hospitals.corpus import FS
from recipes.hospitals.labels import (
    list_model_labels,
    list_reference_hospitals,
    list_training_data,
)
from recipes.twelve_lead.training import TwelveLeadTrainer

_MIN_TRAINING_CASES, _MIN_DEVELOPMENT_CASES = 50, 5
_NORMAL_LABELS = ("NORM", "SR")


def train_twelve_lead(
    settings: dict[str, Any], data_directory: Path, output_directory: Path
) -> None:
    """Write the model directory. The test records are not read."""
    trainer = TwelveLeadTrainer(settings, data_directory, output_directory)
    net = trainer.train()

    corpus, hospitals = trainer.corpus, settings["hospitals"]
    labels, logits = list_model_labels(corpus.labels), trainer.predict_development(net)
    slopes, offsets, thresholds, unvalidated = np.ones(len(labels)), np.zeros(len(labels)), {}, []
    for index, label in enumerate(labels):
        rows = corpus.find_rows("development", list_reference_hospitals(label, hospitals))
        y_true = corpus.labels[label].iloc[rows].dropna()
        y, z = y_true.to_numpy(float), logits[label].loc[y_true.index].to_numpy()
        (slopes[index],), (offsets[index],) = fit_platt_scaling(y[:, None], z[:, None])
        # No ECG is called normal unless that is more likely than not.
        thresholds[label] = find_f1_threshold(
            y,
            slopes[index] * z + offsets[index],
            min_threshold=0.5 if label in _NORMAL_LABELS else 0.3,
        )
        training_cases = corpus.labels[label].iloc[trainer.train_rows].sum()
        if training_cases < _MIN_TRAINING_CASES or y.sum() < _MIN_DEVELOPMENT_CASES:
            unvalidated.append(label)

    card = Card(
        **settings["card"],
        fs=FS,
        leads=STANDARD,
        baseline_seconds=BASELINE_S,
        accepts_masks=True,
        labels=labels,
        thresholds=thresholds,
        normal_labels=_NORMAL_LABELS,
        persistent_labels=[k for k in labels if k not in settings["episodic_labels"]],
        unvalidated=unvalidated,
        trained_on=list_training_data(hospitals),
    )
    offsets -= slopes * trainer.positive_weight.log().numpy()[: len(labels)]
    example = trainer.build_inputs(corpus.signals[:2])
    graph = to_onnx(net.extract_classifier(slopes, offsets), example, dynamic_length=True)
    Model(OnnxNetwork(graph), card).save(output_directory / card.name)
