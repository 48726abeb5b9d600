"""Trains a small ResNet on one task."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.planted.examples import FS, LABEL, SECONDS, Example, Task
from heartglass.ecg.filters import remove_baseline
from heartglass.ecg.leads import select_independent_leads
from heartglass.models.model import Model
from heartglass.models.serialization import export_graph
from heartglass.models.wrapping import wrap
from heartglass.runtime import OnnxNetwork
from heartglass.training.loop import TrainingSchedule, fit_network
from heartglass.training.networks import ResNet

_BASELINE_S, _BATCH_SIZE = 1.0, 24


def stack_signals(examples: Sequence[Example]) -> np.ndarray:
    """Return (examples, independent leads, samples), without baseline wander."""
    leads = select_independent_leads(examples[0].ecg.leads)
    recorded = np.stack([example.ecg.select(leads).signal for example in examples])
    return remove_baseline(recorded, FS, _BASELINE_S)


def train_network(task: Task, inputs: np.ndarray, targets: Sequence[float], seed: int) -> nn.Module:
    signals, values = torch.from_numpy(inputs), torch.tensor(targets, dtype=torch.float32)
    loss = nn.MSELoss() if task.outputs == "values" else nn.BCEWithLogitsLoss()

    def compute_batch_loss(net: nn.Module, rng: np.random.Generator) -> Tensor:
        rows = rng.integers(len(signals), size=_BATCH_SIZE)
        # A random shift prevents overfitting to the alignment of waves with the strides.
        batch = signals[rows].roll(int(rng.integers(-8, 8)), dims=2)
        return torch.as_tensor(loss(net(batch)[:, 0], values[rows]))

    schedule = TrainingSchedule(1, task.steps, learning_rate=0.02, averaging=0.9, seed=seed)
    with torch.random.fork_rng([]), tempfile.TemporaryDirectory() as directory:
        torch.manual_seed(seed)
        units = ((16, 5, 2), (24, 7, 2))
        untrained = ResNet(inputs.shape[1], 1, stem=(16, 7, 2), units=units, pooling=task.pooling)
        return fit_network(
            untrained, compute_batch_loss, lambda net: {}, schedule, Path(directory) / "state"
        )


def train_task_model(task: Task, examples: Sequence[Example], *, seed: int) -> Model:
    net = train_network(task, stack_signals(examples), [x.value for x in examples], seed)
    model = wrap(
        net,
        fs=FS,
        seconds=SECONDS,
        leads=select_independent_leads(examples[0].ecg.leads),
        labels=[LABEL],
        outputs=task.outputs,
        baseline_seconds=_BASELINE_S,
    )
    return Model(OnnxNetwork(export_graph(model)), model.card)
