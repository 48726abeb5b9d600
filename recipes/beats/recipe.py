"""Train the detector, then the classifier and the rhythm network on its beats. DS2 is not read."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from heartglass.datasets.layouts import ptbxl
from heartglass.files import write_atomically
from heartglass.runtime import Network, OnnxNetwork
from heartglass.runtime.export import to_onnx
from heartglass.runtime.torch_network import TorchNetwork
from heartglass.stats.matching import match_events
from heartglass.training.augment import NoiseBank
from heartglass.training.loop import TrainingSchedule, fit_network
from heartglass.waves.beat_classes import CLASSES, predict_class_probabilities
from heartglass.waves.detector import FS, find_peaks, preprocess_signal
from recipes.beats.classification import BeatPool, compute_classification_loss
from recipes.beats.detection import compute_detection_loss
from recipes.beats.networks import BeatClassifier, BeatDetector
from recipes.beats.records import AnnotatedRecord, load_mitdb_records, load_ptbxl_records
from recipes.beats.rhythm import train_rhythm
from recipes.datasets import mitdb

Sources = dict[str, list[AnnotatedRecord]]


def train_beats(settings: dict[str, Any], data_directory: Path, output_directory: Path) -> None:
    """Write detector.onnx, beat_classes.onnx and beat_rhythm.onnx in `output_directory`."""
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    held_out = settings["development_records"]
    sources = {
        "mitdb": load_mitdb_records(
            data_directory / "mitdb", [n for n in mitdb.DS1 if n not in held_out]
        ),
        "ptbxl": load_ptbxl_records(
            data_directory / "ptbxl", ptbxl.TRAIN_FOLDS, **settings["ptbxl"]
        ),
    }
    development_set, bank = (
        load_mitdb_records(data_directory / "mitdb", held_out),
        NoiseBank(data_directory / "nstdb", FS),
    )
    detector = _train_detector(
        settings["detector"], sources, development_set, bank, output_directory
    )
    _train_classifier(
        settings["classifier"], sources, development_set, bank, detector, output_directory
    )
    train_rhythm(settings["rhythm"], data_directory, held_out, detector, output_directory)


def _train_detector(
    settings: dict[str, Any],
    sources: Sources,
    development_set: list[AnnotatedRecord],
    bank: NoiseBank,
    output_directory: Path,
) -> Network:
    def compute_batch_loss(net: nn.Module, rng: np.random.Generator) -> Tensor:
        records = [
            sources[name][row]
            for name, count in settings["batch"].items()
            for row in rng.integers(len(sources[name]), size=count)
        ]
        return compute_detection_loss(net, records, bank, rng)

    def compute_validation_metrics(net: nn.Module) -> dict[str, float]:
        metrics = {"missed": 0.0, "false": 0.0}
        for record in development_set:
            found = find_peaks(preprocess_signal(record.signal, FS), TorchNetwork(net)).beats
            hits = (match_events(found, record.times, within=0.15) >= 0).sum()
            metrics["missed"] += len(record.times) - hits
            metrics["false"] += len(found) - hits
        return metrics

    schedule = TrainingSchedule(**settings["schedule"])
    trained = fit_network(
        BeatDetector(),
        compute_batch_loss,
        compute_validation_metrics,
        schedule,
        output_directory / "detector.checkpoint",
    )
    graph = to_onnx(trained, torch.zeros(2, 1, 8 * FS), dynamic_length=True)
    write_atomically(output_directory / "detector.onnx", graph)
    return OnnxNetwork(graph)


def _train_classifier(
    settings: dict[str, Any],
    sources: Sources,
    development_set: list[AnnotatedRecord],
    bank: NoiseBank,
    detector: Network,
    output_directory: Path,
) -> None:
    pools = {
        name: BeatPool(records, detector, bank, noisy_copies=settings["noisy_copies"])
        for name, records in sources.items()
    }
    development = BeatPool(development_set, detector, bank, noisy_copies=0)

    def compute_batch_loss(net: nn.Module, rng: np.random.Generator) -> Tensor:
        return compute_classification_loss(
            net, [pools[name].draw(count, rng) for name, count in settings["batch"].items()]
        )

    def compute_validation_metrics(net: nn.Module) -> dict[str, float]:
        called = predict_class_probabilities(development.all, TorchNetwork(net)).argmax(axis=1)
        metrics = {}
        for name in "SV":
            true, is_predicted = (
                development.allowed[:, CLASSES.index(name)],
                called == CLASSES.index(name),
            )
            metrics[f"{name}_sensitivity"] = (true & is_predicted).sum() / true.sum()
            metrics[f"{name}_ppv"] = (true & is_predicted).sum() / max(is_predicted.sum(), 1)
        return metrics

    examples = [x[:2] for x in development.all.build_network_inputs()]
    net, schedule = BeatClassifier(examples[1].shape[1]), TrainingSchedule(**settings["schedule"])
    trained = fit_network(
        net,
        compute_batch_loss,
        compute_validation_metrics,
        schedule,
        output_directory / "beat_classes.checkpoint",
    )
    write_atomically(output_directory / "beat_classes.onnx", to_onnx(trained, examples))
