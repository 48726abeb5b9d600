"""Train the P-wave network on synthetic block and on model-labelled ECGs without block."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from heartglass.ecg.filters import remove_baseline
from heartglass.ecg.leads import INDEPENDENT, STANDARD, build_derivation_matrix
from heartglass.files import write_atomically
from heartglass.formats import read
from heartglass.runtime.export import to_onnx
from heartglass.training.augment import NoiseBank
from heartglass.training.loop import TrainingSchedule, fit_network
from heartglass.training.networks import UnitConfig, build_conv_norm, build_residual_stack
from heartglass.waves import segmenter
from heartglass.waves.atrial import FRAME_S, FRAME_SAMPLES, FS, build_network_input
from heartglass.waves.beats import Beats
from heartglass.waves.delineation import delineate
from heartglass.waves.ventricular import preprocess_signal
from recipes.atrial.synthesis import Waves, extract_waves, render_rhythm, sample_timing
from recipes.datasets.resting import DATASETS, load_split_table

_SAMPLES, _LEADS = 992, 3
_FRAME_TIMES = np.arange(_SAMPLES // FRAME_SAMPLES) * FRAME_S
_TO_STANDARD = build_derivation_matrix(INDEPENDENT, STANDARD)
# Real block is kept for testing. The other labels have atrial waves that the delineator misses.
_EXCLUDED_LABELS = ["2AVB", "3AVB", "PACE", "AFLT", "SVTAC", "PSVT", "SVARR"]


class Example(NamedTuple):
    """`target` has a value per frame, NaN where unknown. `r_peaks` are of the typical beats."""

    signal: np.ndarray
    r_peaks: np.ndarray
    target: np.ndarray


class AtrialNetwork(nn.Module):
    """(batch, 2, samples) to a logit and a log weight, (batch, 2, samples / 4)."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential()
        for inputs, shape in ((2, (16, 9, 2)), (16, (32, 5, 2)), (32, (32, 5))):
            self.stem.extend([build_conv_norm(inputs, UnitConfig(*shape)), nn.ReLU()])
        units = [(40, 3, 2), (40, 3, 2), (40, 3, 1, 2), (40, 3, 1, 4)]
        self.context = build_residual_stack(32, [UnitConfig(*unit) for unit in units])
        self.lift = nn.ConvTranspose1d(40, 32, 4, 4)
        self.merge = build_residual_stack(32, [UnitConfig(32, 3)])
        self.head = nn.Conv1d(32, 2, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        output: Tensor = self.head(self.merge(x + self.lift(self.context(x))))
        return output


def _build_target(centres: np.ndarray) -> np.ndarray:
    """Each P wave contributes a total of 1, spread over about three frames."""
    distance = np.abs(_FRAME_TIMES[:, None] - centres) / FRAME_S
    return np.clip(1.25 - distance, 0, 1).sum(axis=1) / 1.5


def _label_conducted_waves(beats: Beats) -> np.ndarray:
    """The P wave before each QRS. Cycles around a beat that lacks one are unknown."""
    centres = (beats.p_on + beats.p_off) / 2
    target = _build_target(centres[~np.isnan(centres)])
    edges = np.concatenate([[-1], beats.qrs_on, [np.inf]])
    for beat in np.flatnonzero(np.isnan(centres) | ~beats.typical):
        target[(edges[beat] < _FRAME_TIMES) & (edges[beat + 2] > _FRAME_TIMES)] = np.nan
    target[beats.qrs_off[-1] + 0.3 < _FRAME_TIMES] = np.nan
    return target


def load_examples(
    data: Path, counts: dict[str, int]
) -> tuple[dict[str, list[Example]], list[Waves]]:
    """`counts` gives the number of records per label and dataset."""
    examples: dict[str, list[Example]] = {"real-sinus": [], "real-af": []}
    waves = []
    for dataset in DATASETS:
        table = load_split_table(data, dataset, "train")
        table = table[~table.filter(_EXCLUDED_LABELS).any(axis=1)]
        paths = {p for label, count in counts.items() for p in table["path"][table[label]][:count]}
        for path, is_af in table[table["path"].isin(paths)][["path", "AFIB"]].values:
            ecg = read(path).select(INDEPENDENT)
            beats = delineate(ecg, network=segmenter.load_network())
            signal = preprocess_signal(ecg.signal, ecg.fs)[:, :_SAMPLES]
            if len(beats) < 4 or signal.shape[1] < _SAMPLES or np.isnan(signal).any():
                continue
            r_peaks = beats.r_peak[beats.typical]
            if is_af:
                examples["real-af"].append(Example(signal, r_peaks, np.zeros_like(_FRAME_TIMES)))
            elif np.isnan(beats.p_on).mean() < 0.35:
                examples["real-sinus"].append(
                    Example(signal, r_peaks, _label_conducted_waves(beats))
                )
                waves.append(extract_waves(ecg, beats))
    return examples, [wave for wave in waves if wave]


def _synthesize_example(
    waves: list[Waves], pattern: str, leads: np.ndarray, rng: np.random.Generator
) -> Example:
    atrial, ventricular = (waves[k] for k in rng.integers(len(waves), size=2))
    mixed = Waves(
        leads @ atrial.p, [leads @ c for c in ventricular.complexes], ventricular.r_offset_s
    )
    signal, centres, r_peaks = render_rhythm(mixed, *sample_timing(pattern, rng), rng)
    r_peaks = r_peaks + rng.normal(0, 0.002, len(r_peaks))
    return Example(remove_baseline(signal, FS, 0.5)[:, :_SAMPLES], r_peaks, _build_target(centres))


def _sample_batch(
    examples: dict[str, list[Example]],
    waves: list[Waves],
    sources: list[str],
    bank: NoiseBank,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    shape = (len(sources), _LEADS, _SAMPLES)
    noise = remove_baseline(bank.draw(rng, shape) + 0.5 * bank.draw(rng, shape), FS, 0.5)
    noise *= rng.lognormal(-4.3, 0.7, (len(sources), 1, 1)) * rng.lognormal(0, 0.5, (*shape[:2], 1))
    inputs, targets = [], []
    for source, row_noise in zip(sources, noise, strict=True):
        gains = rng.lognormal(0, 0.25, (_LEADS, 1)) * rng.choice(
            [-1, 1], (_LEADS, 1), p=[0.15, 0.85]
        )
        leads = (_TO_STANDARD[rng.permutation(12)[:_LEADS]] * gains).astype(np.float32)
        if source in examples:
            example = examples[source][rng.integers(len(examples[source]))]
            signal = leads @ example.signal + row_noise * rng.integers(2)
        else:
            example = _synthesize_example(waves, source, leads, rng)
            signal = example.signal + row_noise
        inputs.append(build_network_input(signal, example.r_peaks))
        targets.append(example.target)
    return np.concatenate(inputs), np.array(targets, np.float32)


def _compute_loss(net: nn.Module, inputs: np.ndarray, targets: np.ndarray) -> Tensor:
    logits, log_weights = net(torch.from_numpy(inputs)).unflatten(0, (-1, _LEADS)).unbind(dim=2)
    fused = (logits * log_weights.softmax(dim=1)).sum(dim=1, keepdim=True)
    outputs = torch.cat([fused, logits], dim=1)
    target = torch.from_numpy(targets)[:, None].expand_as(outputs)
    weights = ~target.isnan() * torch.tensor([3.0] + [0.5] * _LEADS)[:, None]
    return nn.functional.binary_cross_entropy_with_logits(outputs, target.nan_to_num(), weights)


def train_atrial(settings: dict[str, Any], data_directory: Path, output_directory: Path) -> None:
    """Write `atrial.onnx`. No record labelled as second- or third-degree block is used."""
    examples, waves = load_examples(data_directory, settings["records"])
    bank = NoiseBank(data_directory / "nstdb", FS)
    sources = [name for name, count in settings["rows"].items() for _ in range(count)]
    torch.manual_seed(0)
    net = fit_network(
        AtrialNetwork(),
        lambda net, rng: _compute_loss(net, *_sample_batch(examples, waves, sources, bank, rng)),
        lambda net: {},
        TrainingSchedule(**settings["schedule"]),
        output_directory / "atrial.checkpoint",
    )
    graph = to_onnx(net, (np.zeros((2, 2, _SAMPLES), np.float32),), dynamic_length=True)
    write_atomically(output_directory / "atrial.onnx", graph)
