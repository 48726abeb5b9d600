"""Each network gives a lead a weight, so that a noisy lead does not affect the result."""

import torch
from torch import Tensor, nn

from heartglass.training.networks import UnitConfig, build_conv_norm, build_residual_stack
from heartglass.waves.beat_classes import CLASSES, OFFSETS
from heartglass.waves.beat_rhythm import OUTPUTS, SCALAR_COUNT, WAVE_OFFSETS


class BeatDetector(nn.Module):
    """(batch, 1, samples) to (batch, 2, samples / 2). Each position predicts four frames."""

    def __init__(self) -> None:
        super().__init__()
        units = [
            UnitConfig(24, 5, 2),
            UnitConfig(32, 3, 2),
            UnitConfig(32, 3, 1, 2),
            UnitConfig(32, 3, 1, 5),
        ]
        self.body = nn.Sequential(
            build_conv_norm(1, UnitConfig(16, 9, 2)), nn.ReLU(), build_residual_stack(16, units)
        )
        self.head = nn.Conv1d(32, 2 * 4, 3, padding=1)
        nn.init.constant_(self.head.bias, -4)  # type: ignore[arg-type]

    def forward(self, x: Tensor) -> Tensor:
        outputs: Tensor = self.head(self.body(x))
        return outputs.reshape(x.shape[0], 2, 4, -1).transpose(2, 3).flatten(2)


class BeatClassifier(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        units = [UnitConfig(24, 3, 2), UnitConfig(32, 3, 2)]
        self.body = nn.Sequential(
            build_conv_norm(3, UnitConfig(16, 7, 2)), nn.ReLU(), build_residual_stack(16, units)
        )
        self.shape = nn.Sequential(nn.Dropout(0.2), nn.Linear(32 * len(OFFSETS) // 8, 48))
        self.timing = nn.Linear(features, 48)
        self.joint = nn.Sequential(nn.ReLU(), nn.Linear(48, 48), nn.ReLU())
        self.head = nn.Linear(48, len(CLASSES) + 1)

    def forward(self, waves: Tensor, table: Tensor) -> Tensor:
        hidden = self.shape(self.body(waves).flatten(1)) + self.timing(table)
        outputs: Tensor = self.head(self.joint(hidden))
        return outputs


class RhythmClassifier(nn.Module):
    """(batch, 2 leads, features, beats) to (batch, outputs, beats), from 31 beats on either side.

    Padding is circular, so that a 10 s training strip looks like part of a long recording.
    """

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.waves = nn.Sequential(
            *(nn.Conv1d(2, 24, 8, 4, 2), nn.ReLU(), nn.Conv1d(24, 24, 4, 2, 1), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(24 * len(WAVE_OFFSETS) // 8, width)),
        )
        self.scalars = nn.Linear(SCALAR_COUNT, width)
        self.lead = nn.Linear(width, width)
        self.head_lead_weight = nn.Linear(width, 1)
        self.context = nn.ModuleList(
            nn.Sequential(nn.Linear(3 * width, width), nn.ReLU(), nn.Linear(width, width))
            for _ in range(5)
        )
        self.head = nn.Linear(width, len(OUTPUTS))

    def forward(self, x: Tensor) -> Tensor:
        rows = x.transpose(2, 3)
        waves = self.waves(rows[..., :-SCALAR_COUNT].reshape(-1, 2, len(WAVE_OFFSETS)))
        scalars = self.scalars(rows[..., -SCALAR_COUNT:])
        by_lead = torch.relu(waves.reshape(scalars.shape) + scalars)
        weights = self.head_lead_weight(by_lead).softmax(dim=1)
        hidden = (weights * torch.relu(self.lead(by_lead))).sum(dim=1)
        for level, block in enumerate(self.context):
            neighbors = [hidden.roll(2**level, 1), hidden, hidden.roll(-(2**level), 1)]
            hidden = hidden + block(torch.cat(neighbors, dim=2))
        outputs: Tensor = self.head(hidden).transpose(1, 2)
        return outputs


def compute_fused_and_single_logits(logits: Tensor, lead_weights: Tensor) -> tuple[Tensor, Tensor]:
    """From two leads on the first axis: the logits of both, and those of the first by itself."""
    return (lead_weights.softmax(dim=0) * logits).sum(dim=0), logits[0]


def as_tensors(*arrays: object) -> list[Tensor]:
    return [torch.as_tensor(array, dtype=torch.float32) for array in arrays]
