"""Train the single-lead model on CinC 2017 and on single leads of the three hospitals."""

from pathlib import Path
from typing import Any

import numpy as np

from heartglass.models.card import TrainingData
from heartglass.models.model import Model
from heartglass.runtime import OnnxNetwork
from heartglass.runtime.export import to_onnx
from recipes.hospitals.labels import HOSPITALS, list_training_data
from recipes.single_lead.training import LABELS, SingleLeadTrainer


def train_single_lead(
    settings: dict[str, Any], data_directory: Path, output_directory: Path
) -> None:
    """Write the model directory. The test records are not read."""
    trainer = SingleLeadTrainer(settings, data_directory, output_directory)
    net = trainer.train()
    classifier = net.extract_classifier(np.ones(len(LABELS)), np.zeros(len(LABELS)))
    example = trainer.build_inputs(trainer.signals[:2, :, :900])
    cinc = TrainingData(dataset="CinC 2017", folds=tuple(range(3, 20)))
    card = trainer.card.model_copy(update={"trained_on": (*list_training_data(HOSPITALS), cinc)})
    network = OnnxNetwork(to_onnx(classifier, example, dynamic_length=True))
    Model(network, card).save(output_directory / card.name)
