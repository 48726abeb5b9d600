"""Distil the per-lead segmenter and its fusion over leads into one pass over all leads."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from heartglass.conditioning import condition_ecg
from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps, interpolate_samples, resample
from heartglass.ecg.leads import INDEPENDENT
from heartglass.files import write_atomically
from heartglass.formats import read
from heartglass.runtime.export import to_onnx
from heartglass.training.augment import NoiseBank
from heartglass.training.loop import TrainingSchedule, fit_network
from heartglass.training.networks import UnitConfig
from heartglass.waves import segmenter
from heartglass.waves.multi_lead_segmenter import FS, build_network_input
from recipes.datasets.wave_annotations import list_ludb_records, read_ludb_record
from recipes.hospitals import augmentation
from recipes.hospitals.labels import load_records
from recipes.segmenter.network import Segmenter

_LEVELS = (UnitConfig(32, 5), UnitConfig(48, 3, 2), UnitConfig(64, 3, 2), UnitConfig(64, 3, 2))
# The outputs: mean probabilities of P, QRS and ST-T, then RMS probabilities of P and ST-T.
_LOSS_WEIGHTS = torch.tensor([1.5, 3, 0.5, 1.5, 1])[:, None]
_SECONDS, _CROP_SAMPLES, _DEVELOPMENT_RECORDS = 10, 640, 200
# Sampling weights of the records whose waves are hardest to find.
_LABEL_WEIGHTS = {
    **dict.fromkeys(("2AVB", "3AVB"), 12),
    **dict.fromkeys(("PACE", "WPW", "CLBBB"), 4),
    **dict.fromkeys(("1AVB", "PAC", "PVC", "CRBBB", "IVCD", "LNGQT", "SVTAC", "AFLT"), 3),
}
# Only records above `FS` teach the boundaries that the teacher finds at full bandwidth.
_HIGH_RATE_WEIGHT = 8


def _label_record(ecg: Ecg) -> tuple[np.ndarray, np.ndarray]:
    """The signal at `FS`, and the teacher's fused probabilities at its own output rate."""
    signal = interpolate_gaps(ecg.select(INDEPENDENT).signal)
    upsampled = resample(signal, ecg.fs, segmenter.INPUT_FS)
    logits = segmenter.predict_wave_logits(upsampled, segmenter.load_network())
    waves, _ = segmenter.fuse_leads(logits, np.ones_like(logits[:, 0], bool))
    targets = np.stack([waves.p, waves.qrs, waves.st_t, waves.p_rms, waves.st_t_rms])
    return resample(signal, ecg.fs, FS), targets.astype(np.float16)


def _read_at_highest_rate(path: Path) -> Ecg:
    high_rate = Path(str(path).replace("records100", "records500").replace("_lr", "_hr"))
    ecg = read(high_rate if high_rate.exists() else path)
    return condition_ecg(ecg).ecg if ecg.fs > FS else ecg


def _corrupt_signal(signal: np.ndarray, bank: NoiseBank, rng: np.random.Generator) -> Ecg:
    """An input outside the corpus, on which the student must be as uncertain as the teacher."""
    times = np.arange(signal.shape[1])
    noise = bank.draw(rng, (1, *signal.shape))[0]
    match rng.choice(["rate", "noisy", "noise", "oscillation", "pause", "gain"]):
        case "rate":
            positions = times * rng.choice([rng.uniform(0.4, 0.7), rng.uniform(1.4, 2.5)])
            signal = interpolate_samples(signal, positions % times[-1])
        case "noisy":
            signal = signal + noise * signal.std() * rng.lognormal(0, 0.7, (len(signal), 1))
        case "noise":
            signal = rng.choice([noise, rng.normal(size=noise.shape)]) * rng.lognormal(-2.5, 1.2)
        case "oscillation":
            drift = rng.normal(size=(3, len(times))).cumsum(axis=1) * rng.uniform(0, 0.15)
            waves = np.sin(2 * np.pi * rng.uniform(1, 8) * times / FS + drift)
            waves = rng.normal(0, rng.lognormal(-1.3, 0.7), (len(signal), 3)) @ waves
            signal = np.where(times > rng.uniform(-600, 700), waves + 0.02 * noise, signal)
        case "pause":
            is_paused = np.abs(times - rng.choice(times)) < rng.uniform(100, 400)
            signal = (signal - np.median(signal, axis=1, keepdims=True)) * ~is_paused + 0.01 * noise
        case "gain":
            signal = signal * rng.lognormal(-0.7, 1.2)
    return Ecg(signal, FS, INDEPENDENT)


def _build_examples(settings: dict[str, Any], data_directory: Path) -> dict[str, np.ndarray]:
    """Model-labelled `signals` and `targets`. Development records have `weights` of 0."""
    rng = np.random.default_rng(0)
    records, labels = load_records(data_directory)
    weights = (labels[list(_LABEL_WEIGHTS)] * pd.Series(_LABEL_WEIGHTS)).max(axis=1).clip(lower=1)
    is_train = records["split"] == "train"
    # PTB-XL comes first, and its first 150 records also exist at 500 Hz.
    priority = weights**2 * rng.random(len(records)) + (records.index < 150)
    selected = [
        *priority[is_train].nlargest(settings["records"]).index,
        *rng.choice(records.index[records["split"] == "development"], _DEVELOPMENT_RECORDS),
    ]
    examples = []
    for row in selected:
        ecg = _read_at_highest_rate(Path(records.at[row, "path"]))
        if ecg.seconds == _SECONDS:
            weight = _HIGH_RATE_WEIGHT if ecg.fs > FS else weights[row] ** 0.5
            examples.append((*_label_record(ecg), weight * is_train[row]))
    train_signals = [signal for signal, _, weight in examples if weight]
    bank = NoiseBank(data_directory / "nstdb", FS)
    for row in rng.integers(len(train_signals), size=settings["corrupted_records"]):
        examples.append((*_label_record(_corrupt_signal(train_signals[row], bank, rng)), 1))
    for number in list_ludb_records(data_directory / "ludb", "train")[: settings["records"]]:
        ecg = condition_ecg(read_ludb_record(data_directory / "ludb", number)[0]).ecg
        examples.append((*_label_record(ecg), _HIGH_RATE_WEIGHT))
    arrays = map(np.stack, zip(*examples, strict=True))
    return dict(zip(("signals", "targets", "weights"), arrays, strict=True))


def _compute_loss(net: nn.Module, signals: Tensor, targets: Tensor) -> Tensor:
    logits = net(torch.from_numpy(build_network_input(signals.numpy())))
    # Each output frame holds two consecutive samples.
    logits = logits.unflatten(1, (-1, 2)).transpose(2, 3).flatten(2)
    return functional.binary_cross_entropy_with_logits(logits, targets, _LOSS_WEIGHTS)


def train_multi_lead_segmenter(
    settings: dict[str, Any], data_directory: Path, output_directory: Path
) -> None:
    """Write `multi_lead_segmenter.onnx`. No test record is read."""
    cache = output_directory / f"waves-{settings['records']}.npz"
    if not cache.exists():
        output_directory.mkdir(parents=True, exist_ok=True)
        np.savez(cache, allow_pickle=False, **_build_examples(settings, data_directory))
    with np.load(cache) as arrays:
        signals, targets = (torch.from_numpy(arrays[name]) for name in ("signals", "targets"))
        probabilities = arrays["weights"] / arrays["weights"].sum()
    torch.manual_seed(0)
    noise = augmentation.NoiseSampler(data_directory / "nstdb")

    def crop_records(rows: np.ndarray, steps: Tensor) -> tuple[Tensor, Tensor]:
        positions = augmentation.sample_positions(FS * _SECONDS + 1, _CROP_SAMPLES, steps)
        target_positions = positions * segmenter.OUTPUT_FS / FS
        return (
            augmentation.interpolate_cubic(signals[rows], positions),
            augmentation.interpolate_cubic(targets[rows].float(), target_positions).clamp(0, 1),
        )

    def compute_train_loss(net: nn.Module, rng: np.random.Generator) -> Tensor:
        size = settings["batch_size"]
        is_stretched, is_mixed, is_shuffled = torch.rand(3, size) < torch.tensor(
            [[0.5], [0.6], [0.1]]
        )
        rows = rng.choice(len(signals), size, p=probabilities)
        batch, expected = crop_records(rows, (0.1 * torch.randn(size) * is_stretched).exp())
        batch = augmentation.mix_leads(batch, 0.15 * is_mixed[:, None, None])
        # The teacher ignores lead order and polarity, so misplaced electrodes do not affect it.
        signs = torch.randn(len(INDEPENDENT), 1).sign()
        batch[is_shuffled] = batch[is_shuffled][:, torch.randperm(len(signs))] * signs
        return _compute_loss(net, noise.add(batch, rng, **settings["noise"]), expected)

    development_rows = np.flatnonzero(probabilities == 0)
    development = crop_records(development_rows, torch.ones(len(development_rows)))
    trained = fit_network(
        Segmenter(len(INDEPENDENT), 2 * len(_LOSS_WEIGHTS), _LEVELS, merge_kernel=3),
        compute_train_loss,
        lambda net: {"development_loss": _compute_loss(net, *development).item()},
        TrainingSchedule(**settings["schedule"]),
        output_directory / "multi_lead_segmenter.checkpoint",
    )
    graph = to_onnx(trained, (development[0][:2],), dynamic_length=True)
    write_atomically(output_directory / "multi_lead_segmenter.onnx", graph)
