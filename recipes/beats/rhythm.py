"""Training the rhythm network on real and simulated beat sequences."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from heartglass.files import write_atomically
from heartglass.runtime import Network
from heartglass.runtime.export import to_onnx
from heartglass.training.augment import NoiseBank
from heartglass.training.loop import TrainingSchedule, fit_network
from heartglass.waves.beat_rhythm import OUTPUTS, SCALAR_COUNT
from heartglass.waves.detector import FS
from recipes.beats import rhythm_sequences
from recipes.beats.networks import RhythmClassifier
from recipes.datasets import mitdb

# Odd lengths: with circular padding, no dilation of the network then maps a beat to itself.
_STRIP_BEATS, _SEQUENCE_BEATS = 9, 45
_SINGLE_LEAD_PROBABILITY = 0.2
# Each output's weight in the loss.
_LOSS_WEIGHTS = torch.tensor([1.0, 0.7, 2.0, 1.0])[:, None]

Sequences = dict[str, list[np.ndarray]]


def train_rhythm(
    settings: dict[str, Any],
    data_directory: Path,
    held_out: list[int],
    detector: Network,
    output_directory: Path,
) -> None:
    sources = load_sequences(settings, data_directory, held_out, detector)
    fit_rhythm_network(settings, sources, output_directory)


def load_sequences(
    settings: dict[str, Any], data_directory: Path, held_out: list[int], detector: Network
) -> Sequences:
    bank, limit = NoiseBank(data_directory / "nstdb", FS), settings["strips_per_label"]
    tables = rhythm_sequences.list_training_strips(data_directory)
    numbers = sorted(set(mitdb.DS1) - set(held_out))
    sources = {
        "simulated": rhythm_sequences.simulate_sequences(
            tables[0], settings["simulated_recordings"], detector, bank
        ),
        "strips": rhythm_sequences.load_strip_sequences(tables, limit, detector, bank),
        "cinc2017": rhythm_sequences.load_cinc_sequences(
            data_directory / "cinc2017", limit, detector
        ),
        "afpdb": rhythm_sequences.load_afpdb_sequences(data_directory / "afpdb", detector, bank),
        "mitdb": rhythm_sequences.load_mitdb_sequences(
            data_directory / "mitdb", numbers, detector, bank
        ),
        "development": rhythm_sequences.load_mitdb_sequences(
            data_directory / "mitdb", held_out, detector, bank
        ),
    }
    return {name: list(sequences) for name, sequences in sources.items()}


def _draw_batch(
    sequences: list[np.ndarray], count: int, beat_count: int, rng: np.random.Generator
) -> np.ndarray:
    """(count, 2 leads, beats, features and then labels). A short sequence is repeated."""
    rows = []
    for index in rng.integers(len(sequences), size=count):
        sequence = sequences[index]
        start = rng.integers(max(sequence.shape[1] - beat_count, 0) + 1)
        leads = rng.permutation(max(len(sequence), 2))[:2] % len(sequence)
        if rng.random() < _SINGLE_LEAD_PROBABILITY:
            leads[1] = leads[0]
        rows.append(sequence[leads[:, None], (start + np.arange(beat_count)) % sequence.shape[1]])
    batch = torch.from_numpy(np.stack(rows)).float().numpy()
    shape = (count, 2, 1, 1)
    gains = rng.choice([-1, 1], shape) * rng.lognormal(0, 0.15, shape)
    batch[..., : -SCALAR_COUNT - len(OUTPUTS)] *= gains.astype(np.float32)
    return batch


def _compute_loss(net: nn.Module, batch: np.ndarray) -> Tensor:
    columns = torch.from_numpy(batch).transpose(2, 3)
    inputs, labels = columns[:, :, : -len(OUTPUTS)], columns[:, 0, -len(OUTPUTS) :]
    weights = _LOSS_WEIGHTS * ~labels.isnan()
    return functional.binary_cross_entropy_with_logits(net(inputs), labels.nan_to_num(), weights)


def fit_rhythm_network(
    settings: dict[str, Any], sources: Sequences, output_directory: Path
) -> None:
    def compute_batch_loss(net: nn.Module, rng: np.random.Generator) -> Tensor:
        counts = dict(settings["batch"])
        strips = _draw_batch(sources["strips"], counts.pop("strips"), _STRIP_BEATS, rng)
        others = [_draw_batch(sources[name], n, _SEQUENCE_BEATS, rng) for name, n in counts.items()]
        return 0.5 * _compute_loss(net, strips) + _compute_loss(net, np.concatenate(others))

    torch.manual_seed(0)
    development = _draw_batch(
        sources["development"], 200, _SEQUENCE_BEATS, np.random.default_rng(0)
    )
    trained = fit_network(
        RhythmClassifier(),
        compute_batch_loss,
        lambda net: {"development_loss": _compute_loss(net, development).item()},
        TrainingSchedule(**settings["schedule"]),
        output_directory / "beat_rhythm.checkpoint",
    )
    example = development[:2, ..., : -len(OUTPUTS)].swapaxes(2, 3)
    graph = to_onnx(trained, example, dynamic_length=True)
    write_atomically(output_directory / "beat_rhythm.onnx", graph)
