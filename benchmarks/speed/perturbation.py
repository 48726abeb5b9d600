"""Occlusion, Shapley values and LIME."""

import contextlib
import io
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import captum.attr
import numpy as np
import shap
import torch
from captum._utils.models.linear_model import SkLearnLinearRegression
from captum.attr._core.lime import get_exp_kernel_similarity_function
from lime.lime_image import LimeImageExplainer

import heartglass as hg
from benchmarks.speed.subjects import BenchmarkModel
from benchmarks.speed.timing import (
    ComparisonRow,
    find_best_batch_size,
    interpolate_budgets,
    measure_best,
    measure_setup_and_best,
)
from heartglass import games
from heartglass.ecg.leads import INDEPENDENT
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.masking.perturbation import build_game
from heartglass.explainers.partition import partition_ecg
from heartglass.explainers.registry import run_method
from heartglass.explainers.removal import build_baseline

_PEER_EVALUATIONS, _REFERENCE_EVALUATIONS = 1024, 4096
_BUDGETS = {"shapley": (280, 560, 1120, 2240), "lime": (400, 800, 1600)}
_SEEDS, _LABELS = 3, 3

MaskScorer = Callable[[np.ndarray], np.ndarray]


def compare_occlusion(subject: BenchmarkModel) -> Iterator[ComparisonRow]:
    model, ecg = subject.build_model(), subject.ecg.select(INDEPENDENT)
    run_heartglass = partial(
        hg.explain, model, ecg, model.labels[0], "occlusion", over="windows", removal="zero"
    )

    def forward(signals: torch.Tensor) -> torch.Tensor:
        conditioned = model.condition_signals(signals.numpy(), ecg.fs, ecg.leads)
        return torch.from_numpy(subject.run_eager(conditioned))

    def run_peer(batch: int, seconds: float = 0.1) -> np.ndarray:
        window, signal = (1, round(seconds * ecg.fs)), torch.tensor(ecg.signal)[None]
        method = captum.attr.Occlusion(forward)
        return method.attribute(signal, window, window, target=0, perturbations_per_eval=batch)

    setup_s, ours_s = measure_setup_and_best(run_heartglass)
    batch, maps = find_best_batch_size(partial(run_peer, seconds=1.25)), []
    peer_s = measure_best(lambda: maps.append(run_peer(batch)[0].numpy()))
    max_difference = np.abs(run_heartglass().map - maps[0]).max()
    if not max_difference < 1e-4 + 1e-3 * np.abs(maps[0]).max():
        raise AssertionError(f"occlusion differs from Captum's by {max_difference}")
    note = f"batch {batch}; results differ by {max_difference:.0e}"
    yield ComparisonRow(
        "Occlusion, 800 windows", subject.name, "Captum", ours_s, peer_s, setup_s, note
    )


class _GameComparison:
    """One game over waves by lead. Errors use its cached form, and timings the eager module.

    The peers get conditioned parts, so building a batch costs them one matrix product.
    """

    def __init__(self, subject: BenchmarkModel) -> None:
        self._subject = subject
        model, ecg = subject.build_model(), subject.ecg
        self._request = request = ExplanationContext(model, ecg, 0, hg.delineate(ecg))
        parts = partition_ecg(request, "waves-by-lead")
        self.part_count = len(parts)
        self._labels = np.argsort(-request.scores)[:_LABELS].tolist()
        self._cached_game = build_game(request, parts, "isoelectric", passes=10**6).select_labels(
            self._labels
        )

        removed_signal = (ecg.signal - build_baseline(request, "isoelectric"))[parts.sources]
        part_indices = parts.expand_values(np.arange(self.part_count))[parts.sources].round()
        components = parts.derivation_matrix @ (
            removed_signal * (part_indices == np.arange(self.part_count)[:, None, None])
        )
        self._signal = torch.from_numpy(model.condition_signals(ecg.signal, ecg.fs, ecg.leads))
        self._components = torch.from_numpy(model.condition_signals(components, ecg.fs, ecg.leads))
        sample = np.random.default_rng(0).random((64, self.part_count)) < 0.5
        self.batch_size = find_best_batch_size(lambda size: self.run_eager(sample, size))
        np.testing.assert_allclose(
            self.run_eager(sample)[:, 0], self.score_cached(sample)[:, 0], atol=1e-3
        )

    def score_cached(self, keep: np.ndarray) -> np.ndarray:
        return self._cached_game(keep > 0.5)

    def run_eager(self, keep: np.ndarray, batch: int | None = None) -> np.ndarray:
        removed = (1 - torch.tensor(keep, dtype=torch.float32)).split(batch or self.batch_size)
        signals = (
            self._signal - torch.tensordot(batch_masks, self._components, 1)
            for batch_masks in removed
        )
        scores = np.vstack([self._subject.run_eager(x.numpy()) for x in signals])
        return scores[:, self._labels[:1]]

    def estimate_values(self, method: str, evaluations: int, seed: int) -> np.ndarray:
        """Heartglass's values (parts, labels), one label at a time as in `explain`."""
        estimate = partial(games.ESTIMATORS[method], evaluations=evaluations, seed=seed)
        return np.hstack(
            [estimate(self._cached_game.select_labels([k])).values for k in range(_LABELS)]
        )

    def compare(
        self,
        method: str,
        peers: dict[str, Callable[[MaskScorer, int], np.ndarray]],
        compute_error: Callable[[np.ndarray], float],
    ) -> Iterator[ComparisonRow]:
        """`compute_error` takes runs (seeds, parts, labels)."""
        seeds = range(_SEEDS)
        if self._subject.name != "bundled":  # Captum is the slower peer at equal error.
            peers = {name: run for name, run in peers.items() if name != "Captum"}
        errors = [
            compute_error(np.array([run(self.score_cached, s) for s in seeds]))
            for run in peers.values()
        ]
        budgets = interpolate_budgets(
            errors,
            lambda n: compute_error(np.array([self.estimate_values(method, n, s) for s in seeds])),
            _BUDGETS[method],
        )
        for (peer, run), achieved_error, budget in zip(peers.items(), errors, budgets, strict=True):
            model = self._subject.build_model()

            def run_heartglass(model: hg.Model = model, budget: int = budget) -> None:
                request, label = replace(self._request, model=model), model.labels[self._labels[0]]
                options = {"over": "waves-by-lead", "removal": "isoelectric"}
                run_method(request, label, method, evaluations=budget, **options)

            setup_s, ours_s = measure_setup_and_best(run_heartglass)
            peer_s = measure_best(partial(run, self.run_eager, 0))
            task = f"{'LIME' if method == 'lime' else 'Shapley'}, {self.part_count} parts"
            note = f"batch {self.batch_size}; error {achieved_error:.0%} in {budget} passes"
            yield ComparisonRow(task, self._subject.name, peer, ours_s, peer_s, setup_s, note)

    def run_shap(
        self, score_masks: MaskScorer, seed: int, evaluations: int = _PEER_EVALUATIONS
    ) -> np.ndarray:
        np.random.seed(seed)  # noqa: NPY002 (shap draws from the global generator)
        explainer = shap.KernelExplainer(score_masks, np.zeros((1, self.part_count)))
        options = {"nsamples": evaluations, "l1_reg": False, "silent": True}
        return explainer.shap_values(np.ones(self.part_count), **options).reshape(
            self.part_count, -1
        )

    def run_captum(self, method: Callable, score_masks: MaskScorer, seed: int) -> np.ndarray:
        explainer = method(lambda keep: torch.from_numpy(score_masks(keep.numpy())).float())
        options = {"n_samples": _PEER_EVALUATIONS, "perturbations_per_eval": self.batch_size}
        values = []
        for label in range(_LABELS if score_masks == self.score_cached else 1):
            torch.manual_seed(seed)
            values.append(
                explainer.attribute(torch.ones(1, self.part_count), target=label, **options)
            )
        return torch.cat(values).numpy().T

    def run_lime(self, score_masks: MaskScorer, seed: int) -> np.ndarray:
        """The package's image explainer, on an image with one pixel for each part."""
        labels = range(_LABELS if score_masks == self.score_cached else 1)
        with contextlib.redirect_stderr(io.StringIO()):
            explanation = LimeImageExplainer(random_state=seed).explain_instance(
                np.ones((1, self.part_count, 3)),
                lambda images: score_masks(images[:, 0, :, 0]),
                labels=labels,
                top_labels=None,
                hide_color=0,
                num_samples=_PEER_EVALUATIONS,
                batch_size=self.batch_size,
                segmentation_fn=lambda _: np.arange(self.part_count)[None],
            )
        return np.array(
            [[slope for _, slope in sorted(explanation.local_exp[k])] for k in labels]
        ).T


_get_comparison = cache(_GameComparison)


def _compute_relative_rms(differences: np.ndarray, values: np.ndarray) -> float:
    """The RMS of `differences` (runs, parts, labels), relative to each label's `values`."""
    return float(np.sqrt(np.mean(np.sum(differences**2, axis=1) / np.sum(values**2, axis=0))))


def compare_shapley(subject: BenchmarkModel) -> Iterator[ComparisonRow]:
    comparison = _get_comparison(subject)
    # The reference comes from the peer, so any bias in Heartglass counts as its error.
    reference = comparison.run_shap(comparison.score_cached, _SEEDS, _REFERENCE_EVALUATIONS)
    peers = {
        "shap": comparison.run_shap,
        "Captum": partial(comparison.run_captum, captum.attr.KernelShap),
    }
    return comparison.compare(
        "shapley", peers, lambda runs: _compute_relative_rms(runs - reference, reference)
    )


def compare_lime(subject: BenchmarkModel) -> Iterator[ComparisonRow]:
    comparison = _get_comparison(subject)
    captum_lime = partial(
        captum.attr.Lime,
        interpretable_model=SkLearnLinearRegression(),
        similarity_func=get_exp_kernel_similarity_function("cosine", 0.25),
    )

    def compute_disagreement(runs: np.ndarray) -> float:
        differences = np.array([one - other for one, other in itertools.combinations(runs, 2)])
        return _compute_relative_rms(differences, runs.mean(axis=0))

    peers = {
        "lime": comparison.run_lime,
        "Captum": partial(comparison.run_captum, captum_lime),
    }
    return comparison.compare("lime", peers, compute_disagreement)
