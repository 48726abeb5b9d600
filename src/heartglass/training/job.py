"""Trains, calibrates and exports the network. `train` imports torch only through this module."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from heartglass.datasets.recorded_noise import NoiseRecording
from heartglass.errors import HeartglassError
from heartglass.models.model import Model
from heartglass.runtime import CallableNetwork
from heartglass.stats.roc import compute_auroc
from heartglass.training.calibration import fit_platt_scaling
from heartglass.training.data_loading import StoredEcg, build_augmented_batch, list_noise_edits
from heartglass.training.initialization import PretrainedInit, RandomInit
from heartglass.training.loop import EarlyStopping, TrainingSchedule, fit_network
from heartglass.training.recipe import Recipe

# A lower rate limits forgetting, and pretrained graphs have batch normalization folded away.
_PRETRAINED_LR_FACTOR = 0.1
_HEAD_BATCHES = 40
_MAX_EMA_DECAY = 0.995
_MONITORED_METRIC = "development_loss"


@dataclass(frozen=True, eq=False)
class TrainingJob:
    """`template_model` has the card but no weights. `examples` and `y_true` are keyed by split.

    `y_true` is (ECGs, targets), with NaN for a missing label. A regression is fitted in SD units.
    """

    template_model: Model
    recipe: Recipe
    examples: dict[str, list[StoredEcg]]
    y_true: dict[str, np.ndarray]
    recorded: Sequence[NoiseRecording]

    @cached_property
    def class_weight(self) -> float:
        """Sampling weight of a case relative to a control; 1 unless there is one yes/no target."""
        if len(self.template_model.labels) > 1 or not self.template_model.is_classifier:
            return 1.0
        prevalence = self.y_true["train"].mean()
        return float(((1 - prevalence) / prevalence) ** self.recipe.class_balance)

    @cached_property
    def _cumulative_weights(self) -> np.ndarray:
        return np.where(self.y_true["train"][:, 0] == 1, self.class_weight, 1).cumsum()

    @cached_property
    def _target_scale(self) -> tuple[np.ndarray, np.ndarray]:
        """The (slope, offset) that maps the network's outputs to the targets' unit."""
        values = self.y_true["train"]
        if self.template_model.is_classifier:
            return np.ones(1), np.zeros(1)
        return values.std(axis=0), values.mean(axis=0)

    def compute_loss(self, outputs: Tensor, y_true: Tensor) -> Tensor:
        is_known = ~y_true.isnan()
        if self.template_model.is_classifier:
            losses = functional.binary_cross_entropy_with_logits(
                outputs, y_true.nan_to_num(), reduction="none"
            )
            return (losses * is_known).mean()
        return functional.smooth_l1_loss(outputs, y_true)

    def sample_batch(self, samples: int, rng: np.random.Generator) -> tuple[list[Tensor], Tensor]:
        recipe, weights = self.recipe, self._cumulative_weights
        rows = weights.searchsorted(rng.uniform(0, weights[-1], recipe.batch))
        inputs = build_augmented_batch(
            self.template_model,
            [self.examples["train"][row] for row in rows],
            samples,
            rng,
            noise_edits=list_noise_edits(self.recorded, self.template_model.card.fs),
            noise_probability=recipe.noisy_share,
            gain_log_sd=recipe.gain_spread,
        )
        slope, offset = self._target_scale
        y_true = (self.y_true["train"][rows] - offset) / slope
        return [*map(torch.from_numpy, inputs)], torch.from_numpy(y_true).float()

    @torch.no_grad()
    def calibrate(self, net: nn.Module) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the calibrated development scores, with each target's slope and offset."""
        network = CallableNetwork(lambda *x: net(*map(torch.from_numpy, x)).numpy(), batch_size=16)
        ecgs = (stored.read(self.template_model) for stored in self.examples["development"])
        try:
            logits = replace(self.template_model, network=network).scores(ecgs)
        except HeartglassError as error:
            raise HeartglassError(
                "training diverged. Check the ECGs' unit, or lower the recipe's learning_rate."
            ) from error
        slope, offset = self._target_scale
        if self.template_model.is_classifier:
            prior_correction = -math.log(self.class_weight)
            slope, offset = fit_platt_scaling(self.y_true["development"], logits + prior_correction)
            offset += slope * prior_correction
        return slope * logits + offset, slope, offset

    def validate(self, net: nn.Module) -> dict[str, float]:
        scores, y_true = self.calibrate(net)[0], self.y_true["development"]
        if not self.template_model.is_classifier:
            return {_MONITORED_METRIC: float(np.abs(scores - y_true).mean())}
        areas = [
            compute_auroc(y[~np.isnan(y)], column[~np.isnan(y)])
            for y, column in zip(y_true.T, scores.T, strict=True)
        ]
        return {
            _MONITORED_METRIC: float(np.nanmean(np.logaddexp(0, scores) - y_true * scores)),
            "development_auroc": float(np.mean(areas)),
        }


@torch.random.fork_rng(devices=[])
@torch.enable_grad()
def run_training_job(
    job: TrainingJob, pretrained: Model | None, checkpoint: Path, *, seed: int, verbose: bool
) -> tuple[bytes, EarlyStopping]:
    """Return the best epoch's ONNX graph, and the early-stopping state with its history."""
    recipe, card = job.recipe, job.template_model.card
    stopping = EarlyStopping(_MONITORED_METRIC, recipe.patience)
    min_seconds = 0 if pretrained is None else card.min_seconds or card.seconds
    samples = min(round(max(recipe.crop_seconds, min_seconds) * card.fs), card.samples)
    torch.manual_seed(seed)
    net = (
        RandomInit(card, recipe.network)
        if pretrained is None
        else _initialize_pretrained(job, pretrained, samples, seed)
    )
    stopping.update({"loss": math.nan} | job.validate(net.eval()), net)

    def compute_batch_loss(net: nn.Module, rng: np.random.Generator) -> Tensor:
        inputs, y_true = job.sample_batch(samples, rng)
        return job.compute_loss(net(*inputs), y_true)

    steps = max(math.ceil(len(job.examples["train"]) / recipe.batch), recipe.fewest_steps)
    schedule = TrainingSchedule(
        rounds=recipe.epochs,
        steps=steps,
        learning_rate=recipe.learning_rate * (1 if pretrained is None else _PRETRAINED_LR_FACTOR),
        weight_decay=recipe.weight_decay,
        averaging=min(max(1 - 3 / steps, 0), _MAX_EMA_DECAY),
        seed=seed,
    )
    best: Any = fit_network(
        net,
        compute_batch_loss,
        job.validate,
        schedule,
        checkpoint,
        stopping=stopping,
        verbose=verbose,
    )
    _, slope, offset = job.calibrate(best)
    with torch.no_grad():
        best.head.weight.mul_(torch.from_numpy(slope)[:, None])
        best.head.bias.mul_(torch.from_numpy(slope)).add_(torch.from_numpy(offset))
    return best.to_onnx(), stopping


@torch.no_grad()
def _initialize_pretrained(
    job: TrainingJob, pretrained: Model, samples: int, seed: int
) -> PretrainedInit:
    net, rng = (
        PretrainedInit(pretrained, len(job.template_model.labels)),
        np.random.default_rng(seed),
    )
    batches = (job.sample_batch(samples, rng) for _ in range(_HEAD_BATCHES))
    features, y_true = zip(*((net.features(*x), y) for x, y in batches), strict=True)
    net.fit_head(
        torch.cat(features).numpy(),
        torch.cat(y_true).numpy(),
        is_classifier=job.template_model.is_classifier,
    )
    return net
