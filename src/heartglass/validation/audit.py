"""`audit`: a complete validation study of one model on one cohort."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from heartglass.datasets import screening
from heartglass.datasets.cohort import Cohort
from heartglass.datasets.recorded_noise import load_noise_recordings
from heartglass.datasets.registry import load_cohort
from heartglass.datasets.targets import ALL_LABELS, Target
from heartglass.errors import HeartglassError
from heartglass.execution.pool import map_chunks
from heartglass.execution.progress import Progress, lock_directory
from heartglass.explainers.context import NotApplicableError
from heartglass.files import PathLike
from heartglass.grading.grade import grade
from heartglass.grading.scorecard import Scorecard
from heartglass.models.description import describe_model
from heartglass.models.model import Model
from heartglass.results import Provenance
from heartglass.runtime import OnnxNetwork
from heartglass.runtime.network import get_thread_count
from heartglass.stats.diagnostic import count_minority_patients
from heartglass.stats.group_comparison import is_categorical
from heartglass.validation import verdicts
from heartglass.validation.acceptance import (
    ERROR_METRICS,
    evaluate_criterion,
    list_overlap_failures,
    parse_criterion,
)
from heartglass.validation.binary_classifier import ThresholdedModel, build_classifier
from heartglass.validation.config import AuditConfig, AuditSection
from heartglass.validation.dossier import Dossier, check_output_directory
from heartglass.validation.ecg_features import HUM_COLUMN, MEASUREMENT_COLUMNS
from heartglass.validation.multilabel import MultiLabelDossier, evaluate_labels, resolve_targets
from heartglass.validation.option_resolution import (
    build_layer_features,
    load_concept_source,
    resolve_comparator,
    resolve_model,
    resolve_target,
    resolve_threshold,
)
from heartglass.validation.performance.agreement import evaluate_agreement
from heartglass.validation.performance.metrics import (
    PerformanceResult,
    compare_with_column,
    compare_with_model,
    evaluate_performance,
)
from heartglass.validation.performance.subgroups import evaluate_subgroups
from heartglass.validation.robustness.evaluation import RobustnessResult, evaluate_robustness
from heartglass.validation.study import (
    NO_TARGET,
    AuditStudy,
    ReferenceKind,
    build_study,
    mask_first_per_patient,
    select_split,
    summarize_cohort,
)
from heartglass.validation.transparency import concepts
from heartglass.validation.transparency.cases import OUTCOMES, explain_cases
from heartglass.validation.transparency.concept_reliance import (
    TransparencyResult,
    evaluate_concepts,
)
from heartglass.validation.transparency.phenotypes import PhenotypeResult, cluster_phenotypes

if TYPE_CHECKING:
    from heartglass.validation.transparency.layer_features import LayerFeatures

T = TypeVar("T")
_MAX_TCAV_ECGS = 200
_PREDICTION_COLUMN = "a positive call"
# Enough for a signed-rank test. The defaults of `grade` are larger.
_GRADE_ECG_COUNT, _GRADE_PROBE_COUNT = 12, 2
# Each worker takes a second or two to start, and a few hundred megabytes.
_ECGS_PER_WORKER, _MAX_WORKERS = 250, 4


def audit(
    cohort: Cohort | PathLike,
    model: Model | PathLike = "twelve-lead",
    *,
    target: str | Sequence[str] | None = None,
    folder: PathLike | None = None,
    progress: bool = False,
    **options: Any,
) -> Any:
    """Performance, transparency and robustness of `model` for a label or a rule ("lvef<=40").

    A regression model may have a numeric column as its target. With no target, the dossier has
    transparency and flipped calls only. Several targets, or "all", give a `MultiLabelDossier`.
    `options` are the fields of `AuditConfig`. With a `folder` the dossier is written there, and
    the same call resumes an interrupted audit.
    """
    config = AuditConfig.from_options(options)
    return run_audit(cohort, model, target, config, output_directory=folder, progress=progress)


def run_audit(
    cohort: Cohort | PathLike,
    model: Model | PathLike,
    target: str | Sequence[str] | None,
    config: AuditConfig,
    *,
    output_directory: PathLike | None,
    progress: bool,
) -> Dossier | MultiLabelDossier:
    with lock_directory(output_directory):
        cohort = select_split(load_cohort(cohort, folds=config.folds), config.split, "test")
        cohort = cohort if config.limit is None else cohort.sample(config.limit, seed=config.seed)
        model = resolve_model(model)
        tracker = Progress.from_output_directory(
            output_directory and check_output_directory(output_directory), shown=progress
        )
        workers = _choose_worker_count(config, model, cohort)
        mapper = partial(map_chunks, scheduler=config.scheduler, workers=workers)
        trackers = tracker, replace(tracker, mapper=mapper)
        dossier: Dossier | MultiLabelDossier
        if target is None or (isinstance(target, str) and target != ALL_LABELS):
            dossier = _build_dossier(cohort, model, target, config, *trackers, progress)
        else:
            dossier = _build_multilabel_dossier(cohort, model, target, config, trackers[1])
        if output_directory is not None:
            dossier.save(output_directory)
            tracker.clear()
        return dossier


def _build_multilabel_dossier(
    cohort: Cohort,
    model: Model,
    targets: str | Sequence[str],
    config: AuditConfig,
    tracker: Progress,
) -> MultiLabelDossier:
    classifiers = resolve_targets(cohort, model, targets, config)
    recorded_noise = load_noise_recordings(config.noise, "test")
    study = build_study(
        cohort,
        NO_TARGET,
        next(iter(classifiers.values())),
        tracker,
        reference_kind=ReferenceKind.NONE,
        gate=config.gate,
        keep_seen=config.keep_seen,
    )
    provenance = _build_provenance(study, list(classifiers), config)
    return evaluate_labels(study, classifiers, config, recorded_noise, tracker, provenance)


def _build_provenance(
    study: AuditStudy, targets: Sequence[Target], config: AuditConfig
) -> Provenance:
    return Provenance(
        screening.compute_cohort_digest(study.cohort, *targets),
        study.classifier.model.digest,
        config.seed,
        {
            name: _redact_setting(value)
            for name, value in vars(config).items()
            if name not in ("scheduler", "workers")
        },
    )


def _build_dossier(
    cohort: Cohort,
    model: Model,
    target: str | None,
    config: AuditConfig,
    tracker: Progress,
    parallel_tracker: Progress,
    progress: bool,
) -> Dossier:
    rule, reference_kind = resolve_target(cohort, model, target, config)
    classifier = build_classifier(model, rule, config.output)
    # Validate every option before the slow steps.
    comparators = [
        resolve_comparator(comparator, cohort, rule, classifier) for comparator in config.compare
    ]
    for text in config.subgroups:
        cohort.target(text)
    if config.cutoffs and not rule.direction:
        raise HeartglassError("cutoffs need a target with a cut-off, such as 'lvef<=40'.")
    recorded_noise = load_noise_recordings(config.noise, "test")
    source = load_concept_source(config.concepts, cohort)
    skipped = dict.fromkeys(config.skip, "On request.")

    def run_section(run: Callable[[], T], *sections: AuditSection) -> T | None:
        """Call `run` unless all `sections` are skipped. Records the reason if not applicable."""
        try:
            return run() if set(sections) - set(skipped) else None
        except NotApplicableError as error:
            skipped.update(
                {
                    section.value: f"Not possible: {error}"
                    for section in sections
                    if section not in skipped
                }
            )
            return None

    layer_features = run_section(
        lambda: build_layer_features(classifier, config),
        AuditSection.CONCEPTS,
        AuditSection.PHENOTYPES,
    )
    classifier, development = resolve_threshold(
        classifier,
        cohort,
        rule if reference_kind is ReferenceKind.BINARY else None,
        config,
        tracker,
    )
    development_cohort = development[0] if development else None
    study = build_study(
        cohort,
        rule,
        classifier,
        parallel_tracker,
        reference_kind=reference_kind,
        gate=config.gate,
        keep_seen=config.keep_seen,
        development=development_cohort,
    )
    performance = _evaluate_performance(study, comparators, config) if study.is_binary else None
    has_values = reference_kind is ReferenceKind.CONTINUOUS or (
        rule.direction and not model.is_classifier
    )
    agreement = evaluate_agreement(study, config.subgroups) if has_values else None
    robustness = run_section(
        lambda: evaluate_robustness(study, recorded_noise, config.seed, parallel_tracker),
        AuditSection.ROBUSTNESS,
    )
    transparency = phenotypes = None
    if layer_features is not None:
        transparency = run_section(
            lambda: _run_tcav(study, layer_features, source, config.seed, tracker),
            AuditSection.CONCEPTS,
        )
        block = transparency.best_block if transparency else list(layer_features.tensors)[-1]
        phenotypes = run_section(
            lambda: cluster_phenotypes(study, layer_features, block, config.seed, development),
            AuditSection.PHENOTYPES,
        )
    cases = run_section(
        lambda: tuple(explain_cases(study, transparency, config.seed)), AuditSection.CASES
    )
    scorecard = run_section(
        lambda: _grade_explainers(study, config.seed, progress), AuditSection.GRADING
    )

    class_size = len(set(study.patient_ids))
    if study.is_binary:
        class_size = count_minority_patients(study.y_true, study.patient_ids)
    acceptance = [
        evaluate_criterion(
            text,
            agreement if parse_criterion(text)[0] in ERROR_METRICS else performance,
            robustness,
            class_size,
        )
        for text in config.accept
    ]
    acceptance += list_overlap_failures(study, acceptance)
    return Dossier(
        target=str(rule) or None,
        model_description=describe_model(model),
        agreement=agreement,
        model=classifier,
        verdicts=(
            *(
                verdicts.build_performance_verdicts(study, performance, config.lowest_auroc)
                if performance
                else ()
            ),
            *([verdicts.build_agreement_verdict(agreement)] if agreement else ()),
            *verdicts.build_cohort_verdicts(study, performance),
            *(verdicts.build_robustness_verdicts(study, robustness) if robustness else ()),
            *verdicts.build_transparency_verdicts(transparency, scorecard, phenotypes),
        ),
        acceptance=tuple(acceptance),
        accepted=all(row.is_met for row in acceptance) if acceptance else None,
        skipped=skipped | dict(_list_omissions(study, config, transparency, robustness)),
        cohort=summarize_cohort(study),
        performance=performance,
        transparency=transparency,
        cases=cases or (),
        grading=scorecard,
        phenotypes=phenotypes,
        robustness=robustness,
        provenance=_build_provenance(study, [rule] if target else [], config),
        ecgs=_build_ecg_table(study, phenotypes),
    )


def _evaluate_performance(
    study: AuditStudy, comparators: Sequence[ThresholdedModel | str], config: AuditConfig
) -> PerformanceResult:
    return evaluate_performance(
        study,
        subgroups=evaluate_subgroups(study, config.subgroups),
        comparisons=[
            compare_with_column(study, x)
            if isinstance(x, str)
            else compare_with_model(study, x, keep_seen=config.keep_seen)
            for x in comparators
        ],
        cutoffs=config.cutoffs,
        expected_auroc=config.expected_auroc,
        lowest_auroc=config.lowest_auroc,
    )


def _choose_worker_count(config: AuditConfig, model: Model, cohort: Cohort) -> int:
    """Only ONNX models use several processes by default; others may not be picklable."""
    useful_count = len(cohort) // _ECGS_PER_WORKER if isinstance(model.network, OnnxNetwork) else 1
    return config.workers or max(min(useful_count, get_thread_count(), _MAX_WORKERS), 1)


def _run_tcav(
    study: AuditStudy,
    layer_features: LayerFeatures,
    source: concepts.ConceptSource | None,
    seed: int,
    tracker: Progress,
) -> TransparencyResult:
    """TCAV explains the positive class, so it is evaluated on the cases or predicted positives."""
    rows = np.flatnonzero(study.y_true if study.is_binary else study.is_selected)
    if not len(rows):
        raise NotApplicableError("the model calls no ECG positive.")
    rows = np.random.default_rng(seed).permutation(rows)
    rows = rows[mask_first_per_patient(study.patient_ids[rows])][:_MAX_TCAV_ECGS]
    source = source or concepts.from_cohort(study.cohort, study.features)
    return evaluate_concepts(
        layer_features, source, [study.cohort.read(row) for row in rows], seed, tracker
    )


def _grade_explainers(study: AuditStudy, seed: int, progress: bool) -> Scorecard:
    cohort, target = study.cohort, str(study.target)
    if not study.is_binary:
        # Without cases, the methods are graded on the model's own positives.
        target = _PREDICTION_COLUMN
        cohort = replace(cohort, table=cohort.table.assign(**{target: 1 * study.is_selected}))
    try:
        return grade(
            cohort,
            study.classifier.model,
            target=target,
            output=study.classifier.output,
            limit=_GRADE_ECG_COUNT,
            probes=_GRADE_PROBE_COUNT,
            seed=seed,
            progress=progress,
        )
    except HeartglassError as error:
        raise NotApplicableError(str(error).removeprefix(f"{study.cohort.name}: ")) from error


def _list_omissions(
    study: AuditStudy,
    config: AuditConfig,
    transparency: TransparencyResult | None,
    robustness: RobustnessResult | None,
) -> Iterator[tuple[str, str]]:
    """Yield (item, reason) for what the executed sections omitted."""
    training_data = study.classifier.model.card.trained_on
    unchecked = [
        x.dataset for x in training_data if not x.ecgs and x.dataset != study.cohort.dataset
    ]
    if not training_data:
        yield "overlap with training", "The model's card does not record its training data."
    elif unchecked:
        names = " and ".join(unchecked)
        yield "overlap with training", f"The card names {names}, but not the single ECGs."
    tabulated = [
        name
        for name, column in study.covariates.items()
        if pd.api.types.is_numeric_dtype(column) or column.nunique() < 2 or is_categorical(column)
    ]
    if omitted := [name for name in study.cohort.covariates if name not in tabulated]:
        reason = "Identifiers, dates, free text, or numbers with text among them"
        yield "some columns", f"{reason}: {', '.join(omitted)}."
    if study.reference_kind is ReferenceKind.NONE:
        yield "performance", "No reference was given with --target."
    if not config.gate:
        yield "quality gate", "On request."
    if not study.classifier.model.is_classifier:
        yield "calibration", "The model gives values, not probabilities."
    if transparency and transparency.too_few:
        counts = ", ".join(f"{name} ({count})" for name, count in transparency.too_few.items())
        yield "some concepts", f"Too few examples: {counts}. Give a larger source with --concepts."
    if robustness and not robustness.reversals:
        yield "electrode reversals", "They need two limb leads in every ECG."
    if robustness and not config.noise:
        yield "recorded noise", "None was given with --noise."
    if robustness and robustness.refused:
        yield "some stresses", f"The model gave no score under: {', '.join(robustness.refused)}."


def _redact_setting(value: Any) -> Any:
    """Replace paths, models and cohorts by their names, since a path may identify the user."""
    if isinstance(value, tuple):
        return [_redact_setting(item) for item in value]
    if isinstance(value, Model):
        return f"{value.card.name} {value.digest[:12]}"
    if isinstance(value, Cohort | Path):
        return value.name
    return Path(value).name if isinstance(value, str) and os.path.exists(value) else value  # noqa: PTH110


def _build_ecg_table(study: AuditStudy, phenotypes: PhenotypeResult | None) -> pd.DataFrame:
    outputs = study.classifier.to_outputs(study.risks)
    columns: dict[str, Any] = {"patient_number": study.patient_ids + 1}
    if study.is_binary:
        columns["truth"] = study.y_true.astype(int)
    elif study.reference_kind is ReferenceKind.CONTINUOUS:
        columns["reference"] = study.reference_values
    columns["output"] = outputs
    if study.classifier.model.is_classifier:
        columns["score"] = 100 * outputs
    if study.classifier.has_threshold:
        columns["call"] = study.y_pred.astype(int)
    if study.is_binary:
        columns["outcome"] = [OUTCOMES[x] for x in zip(study.y_true, study.y_pred, strict=True)]
    features = study.features[[*MEASUREMENT_COLUMNS.values(), HUM_COLUMN]]
    table = pd.DataFrame(columns, study.cohort.table.index).join(features.round(1))
    return table if phenotypes is None else table.join(phenotypes.embedding["cluster"])
