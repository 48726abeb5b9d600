"""Integrated gradients and Grad-CAM."""

from collections.abc import Iterator

import captum.attr
import numpy as np
import torch

import heartglass as hg
from benchmarks.speed.inputs import list_record_paths
from benchmarks.speed.subjects import BenchmarkModel, read_resampled
from benchmarks.speed.timing import (
    ComparisonRow,
    find_best_batch_size,
    interpolate_budgets,
    measure_best,
    measure_setup_and_best,
)
from heartglass.explainers.cohort.batch_cam import activation_maps

_COHORT_SIZE = 256
# The residual network's gradients are noisy, and need ten times as many integration steps.
_ECG_COUNTS = {"bundled": 4, "residual": 2, "inception": 6, "plain": 4, "echonext": 2}
_STEPS = (4, 16, 64, 256)


def _stack_conditioned(model: hg.Model, ecgs: list[hg.Ecg]) -> np.ndarray:
    return np.stack([model.condition_signals(e.signal, e.fs, e.leads) for e in ecgs])


def compare_integrated_gradients(subject: BenchmarkModel) -> Iterator[ComparisonRow]:
    model, ecg_count = subject.build_model(), _ECG_COUNTS[subject.name]
    ecgs = [read_resampled(path, subject.ecg.fs) for path in list_record_paths(ecg_count)]
    conditioned = _stack_conditioned(model, ecgs)
    signals, baseline = subject.normalize(conditioned), subject.normalize(0 * conditioned[:1])
    changes = subject.run_eager(conditioned) - subject.run_eager(0 * conditioned[:1])
    # Use the label with the largest change, because relative error is unstable near zero.
    labels = np.abs(changes).argmax(axis=1)
    changes = changes[np.arange(ecg_count), labels]

    totals = np.empty(ecg_count)

    def run_heartglass(count: int = ecg_count) -> None:
        for row, (ecg, label) in enumerate(zip(ecgs[:count], labels, strict=False)):
            explanation = hg.explain(
                model,
                ecg,
                model.labels[label],
                "integrated-gradients",
                over="leads",
                removal="zero",
            )
            totals[row] = explanation.map.sum()

    def run_peer(steps: int, batch: int, count: int = ecg_count) -> list[float]:
        method = captum.attr.IntegratedGradients(subject.module)
        options = {"baselines": baseline, "n_steps": steps, "internal_batch_size": batch}
        pairs = zip(signals[:count].split(1), labels.tolist(), strict=False)
        return [method.attribute(x, target=k, **options).sum().item() for x, k in pairs]

    def compute_error(totals: np.ndarray | list[float]) -> float:
        return float(np.sqrt(np.mean((totals / changes - 1) ** 2)))

    setup_s, ours_s = (
        measure_setup_and_best(lambda: run_heartglass(1))[0],
        measure_best(run_heartglass),
    )
    batch, achieved_error = (
        find_best_batch_size(lambda size: run_peer(64, size, 1)),
        compute_error(totals),
    )
    (steps,) = interpolate_budgets(
        [achieved_error], lambda steps: compute_error(run_peer(steps, batch)), _STEPS
    )
    peer_s = measure_best(lambda: run_peer(steps, batch))
    note = f"batch {batch}; completeness error {achieved_error:.2%}, "
    note += f"for which Captum takes {steps}{' or more' * (steps == _STEPS[-1])} steps"
    task = f"Integrated gradients, {ecg_count} ECGs"
    yield ComparisonRow(task, subject.name, "Captum", ours_s, peer_s, setup_s, note)


def compare_grad_cam(subject: BenchmarkModel) -> Iterator[ComparisonRow]:
    model = subject.build_model()
    ecgs = [read_resampled(path, subject.ecg.fs) for path in list_record_paths(_COHORT_SIZE)]

    def run_heartglass() -> list[np.ndarray]:
        return activation_maps(model, ecgs, model.labels[0])

    def run_peer(batch: int, count: int = _COHORT_SIZE) -> np.ndarray:
        method = captum.attr.LayerGradCam(subject.module, subject.features)
        batches = subject.normalize(_stack_conditioned(model, ecgs[:count])).split(batch)
        coarse = torch.cat(
            [method.attribute(x.requires_grad_(), target=0).detach() for x in batches]
        )
        fine = captum.attr.LayerAttribution.interpolate(coarse, (ecgs[0].samples,), "linear")
        return fine[:, 0].numpy()

    setup_s, ours_s = measure_setup_and_best(run_heartglass)
    batch = find_best_batch_size(lambda size: run_peer(size, 64))
    peer_maps = []
    peer_s = measure_best(lambda: peer_maps.append(run_peer(batch)))
    # The libraries align feature positions differently in time, so compare totals per ECG.
    totals = [np.sum(maps, axis=1) for maps in (run_heartglass(), peer_maps[0])]
    note = f"batch {batch}; totals correlate {np.corrcoef(totals)[0, 1]:.3f}"
    task = f"Grad-CAM, {_COHORT_SIZE} ECGs"
    yield ComparisonRow(task, subject.name, "Captum", ours_s, peer_s, setup_s, note)
