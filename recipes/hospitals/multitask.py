"""A ResNet with side heads that are not shipped, and losses with missing targets."""

from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from heartglass.training.networks import ResNet, UnitConfig
from recipes.hospitals.augmentation import take_samples
from recipes.hospitals.corpus import FS
from recipes.hospitals.side_targets import BEAT_FEATURE_COUNT, BEAT_FEATURE_FS


class MultiTaskOutputs(NamedTuple):
    logits: Tensor
    side_outputs: Tensor
    beat_features: Tensor


class MultiTaskNetwork(nn.Module):
    """The optimizer recognizes a head by the prefix `head` of its name."""

    def __init__(
        self, lead_count: int, class_count: int, side_count: int, config: dict[str, Any]
    ) -> None:
        super().__init__()
        self.net = ResNet(lead_count, class_count, **config)
        self.net.initialize_branch_gains()
        self.head, self.net.head = self.net.head, nn.Identity()
        self.head_side = nn.Linear(self.head.in_features, side_count)
        self.head_beats = nn.Conv1d(config["units"][-1][0], BEAT_FEATURE_COUNT, 1)
        self.stride = prod(UnitConfig(*unit).stride for unit in [config["stem"], *config["units"]])
        with torch.no_grad():
            for head in (self.head, self.head_side, self.head_beats):
                head.weight *= 0.1

    def forward(self, inputs: Tensor) -> MultiTaskOutputs:
        features = self.net.units(self.net.stem(inputs))
        pooled = self.net.dropout(self.net.pool(features))
        return MultiTaskOutputs(
            self.head(pooled), self.head_side(pooled), self.head_beats(features)
        )

    def sample_beat_targets(self, beat_features: Tensor, positions: Tensor) -> Tensor:
        """The targets at this network's frames, for a crop read at `positions`."""
        frames = positions[:, :: self.stride] * BEAT_FEATURE_FS / FS
        return take_samples(beat_features, frames).float()

    @torch.no_grad()
    def extract_classifier(self, slopes: np.ndarray, offsets: np.ndarray) -> nn.Module:
        """A plain ResNet whose outputs are the first logits, rescaled."""
        scale, shift = (torch.from_numpy(x).float() for x in (slopes, offsets))
        self.net.head = nn.Linear(self.head.in_features, len(scale))
        self.net.head.weight.copy_(self.head.weight[: len(scale)] * scale[:, None])
        self.net.head.bias.copy_(self.head.bias[: len(scale)] * scale + shift)
        return self.net


def compute_regression_loss(outputs: Tensor, targets: Tensor, beta: float = 1.0) -> Tensor:
    """Element-wise Huber loss, zero where `targets` is NaN."""
    loss = functional.smooth_l1_loss(outputs, targets.nan_to_num(), reduction="none", beta=beta)
    return loss * ~targets.isnan()


def compute_binary_loss(
    logits: Tensor, targets: Tensor, positive_weight: Tensor | None = None
) -> Tensor:
    """Element-wise cross-entropy, zero where `targets` is NaN."""
    loss = functional.binary_cross_entropy_with_logits(
        logits, targets.nan_to_num(), reduction="none", pos_weight=positive_weight
    )
    return loss * ~targets.isnan()
