"""Train the segmenter: first on cardiologists' marks, then also on model-labelled PTB-XL."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from heartglass.ecg.filters import interpolate_samples, resample
from heartglass.files import write_atomically
from heartglass.runtime import OnnxNetwork
from heartglass.training.augment import NoiseBank, add_noise, apply_random_gain
from heartglass.training.loop import TrainingSchedule, fit_network
from heartglass.waves.segmenter import INPUT_FS, build_network_input
from recipes.datasets.wave_annotations import list_ludb_records
from recipes.segmenter import strips
from recipes.segmenter.network import Segmenter
from recipes.segmenter.rhythms import synthesize_rhythm

_SAMPLES = 1280
_BATCH = 24
Sources = dict[str, list[np.ndarray]]


def _crop_strip(strip: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    speed = min(rng.lognormal(0, 0.08), (strip.shape[1] - 1) / _SAMPLES)
    positions = np.arange(_SAMPLES) * speed
    return interpolate_samples(
        strip, positions + rng.uniform(0, strip.shape[1] - 1 - positions[-1])
    )


def _sample_example(sources: Sources, source: str, rng: np.random.Generator) -> np.ndarray:
    if source == "no-beats":
        return np.zeros((4, _SAMPLES), np.float32)
    pool = sources["ludb" if source == "rebuilt" else source]
    strip = pool[rng.integers(len(pool))]
    new = synthesize_rhythm(strip, _SAMPLES, rng) if source == "rebuilt" else None
    return _crop_strip(strip, rng) if new is None else new


def _sample_batch(
    sources: Sources, fractions: dict[str, float], bank: NoiseBank, rng: np.random.Generator
) -> np.ndarray:
    kinds = rng.choice(list(fractions), _BATCH, p=list(fractions.values()))
    batch = np.stack([_sample_example(sources, kind, rng) for kind in kinds]).astype(np.float32)
    signals = batch[:, :1] * rng.choice(
        np.array([-1, 1], np.float32), (_BATCH, 1, 1), p=[0.35, 0.65]
    )
    signals = add_noise(
        apply_random_gain(signals, rng, 0.3), bank, rng, probability=0.6, snr_db=(4, 32)
    )
    noise_sd = rng.lognormal(np.where(kinds == "no-beats", -3.5, -6), 0.8)[:, None, None]
    signals += noise_sd * bank.draw(rng, signals.shape)
    slow, fs = rng.random(_BATCH) < 0.35, float(rng.choice([100, 100, 125]))
    signals[slow] = resample(resample(signals[slow], INPUT_FS, fs), fs, INPUT_FS)
    batch[:, :1] = signals
    return batch


def _compute_loss(net: nn.Module, batch: np.ndarray) -> Tensor:
    logits = net(torch.from_numpy(build_network_input(batch[:, 0])))
    masks = torch.from_numpy(batch[:, 1:, ::2])
    known = ~masks.isnan()
    return nn.functional.binary_cross_entropy_with_logits(logits, masks.nan_to_num(), known.float())


def train_segmenter(settings: dict[str, Any], data_directory: Path, output_directory: Path) -> None:
    """Write `segmenter.onnx`. LUDB's test records and MIT-BIH's DS2 stay unseen."""
    ludb = data_directory / "ludb"
    development = list(strips.load_ludb_strips(ludb, list_ludb_records(ludb, "development")))
    development_set = np.stack(development)[::3, :, 2:-2]
    sources = {
        "ludb": list(strips.load_ludb_strips(ludb, list_ludb_records(ludb, "train"))),
        "qtdb": list(strips.load_qtdb_strips(data_directory / "qtdb")),
        "mitdb": list(strips.load_mitdb_strips(data_directory / "mitdb")),
    }
    bank = NoiseBank(data_directory / "nstdb", INPUT_FS)
    torch.manual_seed(0)
    net = Segmenter()

    def train_stage(name: str) -> bytes:
        from heartglass.runtime.export import to_onnx

        fractions = settings[name]["fractions"]
        averaged = fit_network(
            net,
            lambda net, rng: _compute_loss(net, _sample_batch(sources, fractions, bank, rng)),
            lambda net: {"development_loss": _compute_loss(net, development_set).item()},
            TrainingSchedule(**settings[name]["schedule"]),
            output_directory / f"{name}.checkpoint",
        )
        return to_onnx(
            averaged, (build_network_input(development_set[:2, 0]),), dynamic_length=True
        )

    teacher = train_stage("teacher")
    write_atomically(output_directory / "teacher.onnx", teacher)
    # Choices are made with the teacher, so the student can learn from the development records.
    sources["ludb"] += development
    sources["ptbxl"] = list(
        strips.load_model_labelled_strips(
            data_directory / "ptbxl",
            OnnxNetwork(teacher),
            records=settings["student"]["ptbxl_records"],
        )
    )
    write_atomically(output_directory / "segmenter.onnx", train_stage("student"))
