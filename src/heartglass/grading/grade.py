"""`grade`: evaluates explanation methods for one model and label."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from heartglass.datasets.cohort import Cohort
from heartglass.errors import HeartglassError
from heartglass.execution.progress import Progress
from heartglass.explainers.cohort_inputs import apply_threshold, hash_cohort
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.options import check_count
from heartglass.files import PathLike
from heartglass.grading import localisation, stability
from heartglass.grading.candidates import (
    CONTROLS,
    Candidate,
    MethodSelection,
    build_candidates,
    list_default_methods,
)
from heartglass.grading.cases import (
    MIN_ECG_COUNT,
    CohortSource,
    GradingCases,
    Regions,
    select_cases,
)
from heartglass.grading.cells import CellGrid, Span
from heartglass.grading.faithfulness import REPLACEMENTS, CurveScorer
from heartglass.grading.scorecard import MetricSamples, Scorecard, grade_methods, recommend_method
from heartglass.models.loading import load_model
from heartglass.models.model import Model
from heartglass.results import Provenance
from heartglass.stats.roc import compute_auroc

DEFAULT_LIMIT = 30
# Each probe costs five explanations per method, so only the first few ECGs test stability.
DEFAULT_PROBES = 4


def grade(
    cohort: CohortSource,
    model: Model | PathLike = "twelve-lead",
    *,
    target: str,
    output: str | None = None,
    methods: MethodSelection | None = None,
    regions: Regions = "textbook",
    limit: int = DEFAULT_LIMIT,
    probes: int = DEFAULT_PROBES,
    recompute_auroc: bool = False,
    seed: int = 0,
    progress: bool = False,
) -> Scorecard:
    """Grade explanation methods on up to `limit` positives of a cohort, or of a list of them.

    `target` is a label, or a rule such as "lvef<=40" with `output` naming the model's label.
    `methods` holds names, or functions `f(model, ecg, target)` that return a map; by default every
    method that applies. `regions` is "textbook", a CSV file of annotations, a list of `Span` for
    each ECG, or None. Stability and randomised weights are checked on `probes` of the ECGs.
    `recompute_auroc` also explains as many negatives, and gives the AUROC after each deletion.
    """
    check_count("limit", limit, MIN_ECG_COUNT, 10_000)
    check_count("probes", probes, 1, 10_000)
    check_count("seed", seed, 0, 2**32 - 1)
    model = model if isinstance(model, Model) else load_model(model)
    candidates = build_candidates(list_default_methods(model) if methods is None else methods)
    cases = select_cases(
        cohort, model, target, output=output, regions=regions, limit=limit, seed=seed
    )

    negatives = _select_negatives(cohort, model, target, cases, seed) if recompute_auroc else None

    samples, refused = {name: MetricSamples() for name in candidates}, {}
    agreements = []
    for case_index in Progress(progress).track("Grading", range(len(cases.requests))):
        request = cases.requests[case_index]
        grid, evidence = CellGrid(request), {}
        # Methods share forward passes through the context, except on the one ECG that is timed.
        # It is the last, so that one-time set-up is excluded.
        is_timed = case_index == len(cases.requests) - 1
        for name, candidate in list(candidates.items()):
            started = time.process_time()
            try:
                evidence[name] = grid.average_attribution(
                    candidate(_copy_without_cache(request) if is_timed else request, cases.label)
                )
            except HeartglassError as error:
                # Drop the method entirely, so that all methods are compared on the same ECGs.
                refused[name] = f"On {cases.records[case_index]}: {error}"
                del candidates[name], samples[name]
            else:
                samples[name].cpu_seconds = time.process_time() - started
        _record_metrics(request, cases.label, grid, cases.spans[case_index], evidence, samples)
        if case_index < probes:
            for check, name, correlation in _measure_stability(
                request, case_index, cases.label, grid, candidates, evidence
            ):
                samples[name].correlations.setdefault(check, []).append(correlation)
        agreements.append(_compute_agreement(evidence))
    if refused and len(candidates) == len(CONTROLS):
        raise HeartglassError(f"no method could be graded. {next(iter(refused.values()))}")

    grades = grade_methods(samples)
    recommended, recommendation = recommend_method(grades)
    names = list(grades)
    agreement = np.mean([table.loc[names, names] for table in agreements], axis=0)
    return Scorecard(
        model=model.card.name,
        target=cases.label,
        unit="logits" if model.is_classifier else "the model's own unit",
        records=tuple(cases.records),
        reference=cases.reference if samples["random"].jaccard else None,
        recommended=recommended,
        recommendation=recommendation,
        methods=grades,
        refused=refused,
        agreement=pd.DataFrame(agreement, pd.Index(names, name="method"), names),
        attention_scores=pd.DataFrame(
            [pd.DataFrame(samples[name].lead_shares).mean() for name in names],
            pd.Index(names, name="method"),
        ),
        auroc=_recompute_auroc(negatives, candidates, samples) if negatives else {},
        notes=(*cases.notes, *_generate_notes(model, cases, samples["random"])),
        provenance=Provenance(
            hash_cohort([request.ecg for request in cases.requests]),
            model.digest,
            seed,
            {"target": target, "limit": limit, "probes": probes},
        ),
    )


def _select_negatives(
    cohort: CohortSource, model: Model, target: str, cases: GradingCases, seed: int
) -> GradingCases:
    if not (model.is_classifier and isinstance(cohort, Cohort | str | os.PathLike)):
        raise HeartglassError("recompute_auroc needs a classifier and a labelled cohort.")
    limit = len(cases.requests)
    return select_cases(
        cohort, model, target, output=cases.label, regions=None, limit=limit, seed=seed, y_true=0
    )


def _recompute_auroc(
    negatives: GradingCases,
    candidates: Mapping[str, Candidate],
    samples: Mapping[str, MetricSamples],
) -> dict[str, dict[str, list[float]]]:
    """Both classes lose their own top-ranked cells, so that deletion alone does not mark a case."""
    curves = {name: list(samples[name].curves) for name in candidates}
    for request in negatives.requests:
        grid = CellGrid(request)
        compute_curves = CurveScorer(request, negatives.label, grid, len(candidates))
        for name, candidate in candidates.items():
            evidence = grid.average_attribution(candidate(request, negatives.label))
            curves[name].append(compute_curves(grid.rank_cells(evidence)))
    y_true = np.arange(len(curves["random"])) < len(samples["random"].curves)
    return {
        name: {
            replacement: [float(compute_auroc(y_true, x)) for x in np.array(rows)[:, index, 0].T]
            for index, replacement in enumerate(REPLACEMENTS)
        }
        for name, rows in curves.items()
    }


def _copy_without_cache(request: ExplanationContext) -> ExplanationContext:
    """Drop cached model evaluations, which would lower the CPU time of later methods."""
    return replace(request, known_beats=request.beats)


def _record_metrics(
    request: ExplanationContext,
    label: str,
    grid: CellGrid,
    spans: Sequence[Span],
    evidence: Mapping[str, np.ndarray],
    samples: Mapping[str, MetricSamples],
) -> None:
    compute_curves, region = (
        CurveScorer(request, label, grid, len(evidence)),
        grid.build_region_mask(spans),
    )
    for name, cell_evidence in evidence.items():
        ranks = grid.rank_cells(cell_evidence)
        samples[name].curves.append(compute_curves(ranks))
        by_lead = np.abs(cell_evidence).sum(axis=1)
        leads = [request.ecg.leads[source] for source in grid.sources]
        samples[name].lead_shares.append(
            dict(zip(leads, by_lead / (by_lead.sum() or 1), strict=True))
        )
        if region.any() and not region.all():
            samples[name].jaccard.append(localisation.compute_jaccard(ranks, region))
            samples[name].share.append(localisation.compute_share_inside(cell_evidence, region))


def _measure_stability(
    request: ExplanationContext,
    case_index: int,
    label: str,
    grid: CellGrid,
    candidates: Mapping[str, Candidate],
    evidence: Mapping[str, np.ndarray],
) -> Iterator[tuple[str, str, float]]:
    """Yield (check, method, correlation between the original and the perturbed map)."""
    perturbed_requests = {
        check: perturb(request) for check, perturb in stability.PERTURBATIONS.items()
    }
    # Use a different seed per ECG, since one random network may favour the same waves by chance.
    if untrained := stability.randomise_weights(request.model, request.seed + case_index):
        perturbed_requests["randomised"] = replace(_copy_without_cache(request), model=untrained), 0
    for check, (perturbed, lag) in perturbed_requests.items():
        for name, candidate in candidates.items():
            with suppress(HeartglassError):
                perturbed_evidence = grid.average_attribution(
                    np.roll(candidate(perturbed, label), -lag, axis=-1)
                )
                yield check, name, stability.compute_similarity(evidence[name], perturbed_evidence)


def _compute_agreement(evidence: Mapping[str, np.ndarray]) -> pd.DataFrame:
    table = [
        [stability.compute_similarity(a, b) for b in evidence.values()] for a in evidence.values()
    ]
    return pd.DataFrame(table, list(evidence), list(evidence))


def _generate_notes(model: Model, cases: GradingCases, control: MetricSamples) -> Iterator[str]:
    count, index = len(cases.requests), model.index(cases.label)
    scores = np.array([request.scores[index] for request in cases.requests])
    is_predicted = apply_threshold(model, scores, cases.label)
    if model.is_classifier and is_predicted is not None and not is_predicted.all():
        yield f"The model calls {is_predicted.sum()} of these {count} positives. All are graded."
    if not control.jaccard:
        yield "No reference region is known for these ECGs, so there is no Jaccard index or share."
    elif len(control.jaccard) < count:
        yield f"{len(control.jaccard)} of the {count} ECGs have a reference region."
    if "randomised" not in control.correlations:
        yield "The model has no weights within reach, so the randomisation check was not made."
