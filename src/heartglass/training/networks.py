"""Network definitions. Each maps (batch, leads, samples) to (batch, outputs)."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

_INITIAL_BRANCH_GAIN = 0.3


class UnitConfig(NamedTuple):
    """The shape of one residual unit.

    `blur` adds an anti-aliasing average before the stride of the skip connection.
    """

    width: int
    kernel: int = 5
    stride: int = 1
    dilation: int = 1
    blur: int = False


def build_conv_norm(in_channels: int, shape: UnitConfig) -> nn.Sequential:
    padding = shape.dilation * (shape.kernel // 2)
    conv = nn.Conv1d(
        in_channels, shape.width, shape.kernel, shape.stride, padding, shape.dilation, bias=False
    )
    return nn.Sequential(conv, nn.BatchNorm1d(shape.width))


class ResidualUnit(nn.Module):
    def __init__(self, in_channels: int, shape: UnitConfig) -> None:
        super().__init__()
        self.first = build_conv_norm(in_channels, shape)
        self.second = build_conv_norm(shape.width, shape._replace(stride=1))
        changes_shape = in_channels != shape.width or shape.stride != 1
        self.skip: nn.Module = nn.Identity()
        if shape.blur:
            blur = nn.AvgPool1d(3, shape.stride, 1)
            self.skip = nn.Sequential(
                blur, *build_conv_norm(in_channels, UnitConfig(shape.width, 1))
            )
        elif changes_shape:
            self.skip = build_conv_norm(in_channels, UnitConfig(shape.width, 1, shape.stride))

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.skip(x) + self.second(torch.relu(self.first(x))))


def build_residual_stack(in_channels: int, units: Sequence[UnitConfig]) -> nn.Sequential:
    widths = [in_channels, *(unit.width for unit in units)]
    return nn.Sequential(*map(ResidualUnit, widths[:-1], units, strict=True))


class MeanPool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(dim=2)


class MeanMaxPool(nn.Module):
    """The mean suits findings in every beat, the maximum those in a single one."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x.mean(dim=2), x.amax(dim=2)], dim=1)


class AttentionPool(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = nn.Sequential(
            nn.Conv1d(width, width // 2, 1), nn.Tanh(), nn.Conv1d(width // 2, 1, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        return (x * self.score(x).softmax(dim=2)).sum(dim=2)


class ResNet(nn.Module):
    """A stem, a chain of residual units, pooling over time and a linear head."""

    def __init__(
        self,
        leads: int,
        outputs: int,
        *,
        stem: Sequence[int] = (32, 7, 2),
        units: Sequence[Sequence[int]] = ((32,), (64, 5, 2), (96, 5, 2), (128, 5, 2)),
        pooling: Literal["mean", "mean-max", "attention"] = "mean",
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        shapes = [UnitConfig(*unit) for unit in units]
        width = shapes[-1].width
        self.stem = nn.Sequential(*build_conv_norm(leads, UnitConfig(*stem)), nn.ReLU())
        self.units = build_residual_stack(stem[0], shapes)
        self.pool: nn.Module
        if pooling == "attention":
            self.pool = AttentionPool(width)
        else:
            self.pool = MeanMaxPool() if pooling == "mean-max" else MeanPool()
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(width * (2 if pooling == "mean-max" else 1), outputs)

    def initialize_branch_gains(self) -> None:
        """Initialize each unit close to the identity, so that deep networks converge faster."""
        for unit in self.units:
            nn.init.constant_(unit.get_parameter("second.1.weight"), _INITIAL_BRANCH_GAIN)

    def forward(self, x: Tensor) -> Tensor:
        scores: Tensor = self.head(self.dropout(self.pool(self.units(self.stem(x)))))
        return scores


class Recurrent(nn.Module):
    """A strided stem, an LSTM that reads it in both directions, pooling and a linear head.

    The stem shortens the sequence, since an LSTM cannot retain state over thousands of samples.
    """

    def __init__(
        self,
        leads: int,
        outputs: int,
        *,
        stem: Sequence[int] = (32, 9, 4),
        width: int = 64,
        layers: int = 1,
        pooling: Literal["mean", "attention"] = "mean",
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.stem = nn.Sequential(*build_conv_norm(leads, UnitConfig(*stem)), nn.ReLU())
        self.lstm = nn.LSTM(stem[0], width, layers, batch_first=True, bidirectional=True)
        self.pool = AttentionPool(2 * width) if pooling == "attention" else MeanPool()
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(2 * width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        states, _ = self.lstm(self.stem(x).transpose(1, 2))
        scores: Tensor = self.head(self.dropout(self.pool(states.transpose(1, 2))))
        return scores
