"""Batched class activation maps for a cohort."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from heartglass.ecg import Ecg
from heartglass.errors import check_choice
from heartglass.explainers.gradient import projection, requirements
from heartglass.explainers.registry import check_applicable
from heartglass.models.model import Model
from heartglass.runtime.network import map_threaded


def activation_maps(
    model: Model,
    ecgs: Iterable[Ecg],
    target: str,
    *,
    method: str = "grad-cam",
    layer: str | None = None,
) -> list[np.ndarray]:
    """Return a class activation map (samples,) per ECG, in batches and without delineation.

    Each equals `explain(...).map` summed over the leads.
    """
    index, card = model.index(target), model.card
    check_applicable(model, method)
    scorer = requirements.require_graph(model)
    # These modules import torch, which the requirement check has confirmed is installed.
    from heartglass.explainers.gradient.cam import WEIGHT_FUNCTIONS, compute_activation_maps
    from heartglass.explainers.gradient.input_windows import select_scoring_windows
    from heartglass.explainers.gradient.layer_selection import find_pooled_layers, select_layers

    check_choice("method", method, WEIGHT_FUNCTIONS)

    def compute_batch_maps(conditioned: np.ndarray, batch: list[Ecg]) -> np.ndarray:
        slices = model.split_windows(conditioned.shape[-1])
        timeline = scorer.get_time_axis_index(slices[0].stop)
        layers = find_pooled_layers(timeline) if method == "cam" else select_layers(timeline, layer)
        chunk_maps = [
            compute_activation_maps(
                scorer, *chunk, index, layers, method, method == "grad-cam++", is_batched=True
            )
            for window in slices
            for chunk in scorer.split_cohort_batches(conditioned[..., window], batch)
        ]
        profiles = np.concatenate([m.profiles for m in chunk_maps]).reshape(
            len(slices), len(batch), -1
        )
        scores = np.concatenate([m.scores for m in chunk_maps]).reshape(len(slices), len(batch))
        records = np.zeros((len(batch), conditioned.shape[-1]))
        for row, record in enumerate(records):
            selected = select_scoring_windows(model, scores[:, row], index)
            for window_index in selected:
                record[slices[window_index]] += profiles[window_index, row] / len(selected)
        ecg = batch[0]
        return projection.rebin_values(records, 0, ecg.fs / card.fs, ecg.samples).astype("f4")

    jobs = (partial(compute_batch_maps, *chunk) for chunk in model.iter_batches(ecgs))
    return [ecg_map for maps in map_threaded(jobs) for ecg_map in maps]
