"""ECG embeddings: the input of a network's last weighted layer."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from heartglass.ecg import Ecg
from heartglass.explainers.context import NotApplicableError
from heartglass.explainers.gradient.scorer import GraphScorer
from heartglass.models.model import Model


def compute_embeddings(model: Model, scorer: GraphScorer, ecgs: Iterable[Ecg]) -> np.ndarray:
    """Return (ECGs, features), averaged over any time axis and over the record's windows."""
    weighted = [
        step
        for step in scorer.torch_graph.nodes
        if step.op in ("Conv", "Gemm", "MatMul") and sum(step.signal_dependent) == 1
    ]
    if not weighted:
        raise NotApplicableError("it has no layer with weights.")
    (name,) = weighted[-1].signal_inputs

    def embed_batch(windows: Tensor, tables: list[Tensor]) -> Tensor:
        rows, timeline = len(windows), scorer.get_time_axis_index(windows.shape[-1])
        activations = scorer.run_layers_onnx(scorer.build_feeds(windows, tables), [name])[name]
        if name in timeline.time_axes:
            return timeline.to_time_last(name, activations, rows).mean(dim=2)
        return activations.reshape(scorer.torch_graph.fixed_batch_size or rows, -1)[:rows]

    embeddings = []
    for conditioned, batch in model.iter_batches(ecgs):
        by_window = []
        for window in model.split_windows(conditioned.shape[-1]):
            batches = scorer.split_cohort_batches(conditioned[..., window], batch)
            by_window.append(torch.cat([embed_batch(*chunk) for chunk in batches]))
        embeddings.append(torch.stack(by_window).mean(dim=0).cpu().numpy())
    return np.concatenate(embeddings)
