"""Train the ventricular network on partial frame labels and on alarms labelled as a whole."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from heartglass.files import write_atomically
from heartglass.runtime.export import to_onnx
from heartglass.training.augment import NoiseBank
from heartglass.training.loop import TrainingSchedule, fit_network
from heartglass.training.networks import UnitConfig, build_conv_norm, build_residual_stack
from heartglass.waves.ventricular import FS, RhythmClass, build_network_input
from recipes.ventricular.batches import SAMPLES, Batch, sample_batch
from recipes.ventricular.examples import load_monitor_examples, load_negative_examples

# Five beats at 190 bpm, the shortest run of a true alarm, last this many frames.
_ALARM_FRAMES = 5


class VentricularNetwork(nn.Module):
    """(batch, 1, samples) to (batch, classes + 1, samples / 32). The last row is the log weight."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential()
        for inputs, shape in ((1, (16, 11, 2)), (16, (24, 5, 2)), (24, (32, 5, 2))):
            self.stem.extend([build_conv_norm(inputs, UnitConfig(*shape)), nn.ReLU()])
        units = [UnitConfig(40, 3, 2), UnitConfig(48, 3, 2), UnitConfig(48, 3, 1, 2)]
        self.units = build_residual_stack(32, units)
        self.head = nn.Conv1d(48, len(RhythmClass) + 1, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.head(self.units(self.stem(x)))
        return output


def _compute_row_losses(logits: Tensor, batch: Batch) -> Tensor:
    """The negative log probability of the allowed classes, for logits (rows, classes, frames)."""
    log_p = logits.log_softmax(dim=1)
    allowed = (batch.labels[:, None] >> np.arange(len(RhythmClass))[:, None]) & 1
    # The floor bounds the loss of a mislabelled frame.
    frame_losses = -((log_p.exp() * torch.from_numpy(allowed)).sum(dim=1) + 1e-3).log()
    ventricular = log_p[:, RhythmClass.VT : RhythmClass.VF + 1].logsumexp(dim=1)
    best_run = ventricular.unfold(1, _ALARM_FRAMES, 1).mean(dim=2).amax(dim=1)
    # One false run in a strip is a false alarm, so the worst frames count more than their share.
    worst_frames = frame_losses.topk(_ALARM_FRAMES, dim=1).values.mean(dim=1)
    alarm_losses = -best_run * torch.from_numpy(batch.is_true_alarm)
    return frame_losses.mean(dim=1) + 0.2 * worst_frames + 0.5 * alarm_losses


def _compute_loss(net: nn.Module, batch: Batch) -> Tensor:
    inputs = torch.from_numpy(build_network_input(batch.signals))
    output = net(inputs.reshape(-1, 1, SAMPLES)).unflatten(0, (-1, 2))
    logits, weights = output[:, :, :-1], output[:, :, -1:].softmax(dim=1)
    fused = _compute_row_losses((logits * weights).sum(dim=1), batch)
    single = torch.stack([_compute_row_losses(logits[:, k], batch) for k in range(2)], dim=1)
    return fused.mean() + 0.7 * (single * torch.from_numpy(batch.is_intact)).mean()


def train_ventricular(
    settings: dict[str, Any], data_directory: Path, output_directory: Path
) -> None:
    """Write `ventricular.onnx`. The test splits stay unseen."""
    examples, templates = load_negative_examples(data_directory, settings["records_per_label"])
    for source, pool in load_monitor_examples(data_directory, *settings["splits"]).items():
        examples[source] += pool
    bank = NoiseBank(data_directory / "nstdb", FS)
    sources = [name for name, count in settings["rows"].items() for _ in range(count)]
    torch.manual_seed(0)
    net = fit_network(
        VentricularNetwork(),
        lambda net, rng: _compute_loss(net, sample_batch(examples, templates, sources, bank, rng)),
        lambda net: {},
        TrainingSchedule(**settings["schedule"]),
        output_directory / "ventricular.checkpoint",
    )
    graph = to_onnx(net, (np.zeros((2, 1, SAMPLES), np.float32),), dynamic_length=True)
    write_atomically(output_directory / "ventricular.onnx", graph)
