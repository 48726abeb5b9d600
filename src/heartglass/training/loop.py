"""The training loop: warm-up and linear decay, weight averaging, checkpoints and resumption."""

import copy
import io
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from heartglass.files import write_atomically
from heartglass.training.channels_last import ChannelsLastMode
from heartglass.training.optimiser import build_optimizers

BatchLoss = Callable[[nn.Module, np.random.Generator], Tensor]
Validation = Callable[[nn.Module], dict[str, float]]


@dataclass(frozen=True)
class TrainingSchedule:
    """`rounds` of `steps` batches. Each round ends with a validation and a checkpoint."""

    rounds: int
    steps: int
    learning_rate: float = 3e-3
    weight_decay: float = 0.1
    averaging: float = 0.995
    seed: int = 0

    def compute_learning_rate(self, step: int) -> float:
        progress = (step + 1) / (self.rounds * self.steps)
        return self.learning_rate * min(progress / 0.03, 1.0, (1.02 - progress) / 0.7)


class EarlyStopping:
    """Keeps the weights with the lowest `monitor` metric; stops `patience` rounds after them."""

    def __init__(self, monitor: str, patience: int) -> None:
        self.monitor, self.patience = monitor, patience
        self.history: list[dict[str, float]] = []
        self.best_round = 0
        self.best_weights: dict[str, Tensor] = {}

    @property
    def should_stop(self) -> bool:
        return len(self.history) - 1 - self.best_round >= self.patience

    def update(self, metrics: dict[str, float], net: nn.Module) -> None:
        if not self.history or metrics[self.monitor] < self.history[self.best_round][self.monitor]:
            self.best_round, self.best_weights = len(self.history), copy.deepcopy(net.state_dict())
        self.history.append(metrics)

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "best": self.best_round, "weights": self.best_weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.history, self.best_round = state["history"], state["best"]
        self.best_weights = state["weights"]


def fit_network(
    net: nn.Module,
    batch_loss: BatchLoss,
    validate: Validation,
    schedule: TrainingSchedule,
    checkpoint: Path,
    *,
    stopping: EarlyStopping | None = None,
    verbose: bool = True,
) -> nn.Module:
    """Train `net` and return the running average of its weights. Resumes from `checkpoint`.

    `batch_loss` draws its own batch with the generator that it is given. Generators are seeded
    by round, so a resumed run equals an uninterrupted one.
    """
    averaged = AveragedModel(
        net, multi_avg_fn=get_ema_multi_avg_fn(schedule.averaging), use_buffers=True
    ).eval()
    optimizers = build_optimizers(net, schedule.learning_rate, schedule.weight_decay)
    stateful_objects: list[Any] = [net, averaged, *optimizers, *([stopping] if stopping else [])]
    start_round = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        start_round = saved["rounds"]
        for stateful, state in zip(stateful_objects, saved["states"], strict=True):
            stateful.load_state_dict(state)

    net.train()
    for round_index in range(start_round, schedule.rounds):
        if stopping and stopping.should_stop:
            break
        rng = np.random.default_rng([schedule.seed, round_index])
        torch.manual_seed(int(rng.integers(2**31)))
        total_loss = 0.0
        for step in range(round_index * schedule.steps, (round_index + 1) * schedule.steps):
            net.zero_grad()
            with ChannelsLastMode():
                loss = batch_loss(net, rng)
            torch.autograd.backward(loss)
            for optimizer in optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = schedule.compute_learning_rate(step)
                optimizer.step()
            averaged.update_parameters(net)
            total_loss += loss.item()
        with torch.no_grad():
            metrics = {"loss": total_loss / schedule.steps} | validate(averaged.module)
        if stopping:
            stopping.update(metrics, averaged.module)
        buffer = io.BytesIO()
        torch.save(
            {"rounds": round_index + 1, "states": [p.state_dict() for p in stateful_objects]},
            buffer,
        )
        write_atomically(checkpoint, buffer.getvalue())
        if verbose:
            line = "  ".join(f"{name} {value:.4f}" for name, value in metrics.items())
            print(f"round {round_index + 1}/{schedule.rounds}  {line}", file=sys.stderr, flush=True)
    if stopping:
        averaged.module.load_state_dict(stopping.best_weights)
    return averaged.module
