"""Resolve the options of an audit into its model, target, threshold, comparators and concepts."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from heartglass.datasets import screening
from heartglass.datasets.cohort import Cohort
from heartglass.datasets.registry import load_cohort
from heartglass.datasets.targets import Target, find_cohort_column
from heartglass.errors import HeartglassError
from heartglass.execution.progress import Progress
from heartglass.explainers.context import NotApplicableError
from heartglass.explainers.gradient import requirements
from heartglass.files import PathLike
from heartglass.models.loading import list_bundled_models, load_model
from heartglass.models.model import Model
from heartglass.stats.diagnostic import find_threshold_at_sensitivity
from heartglass.validation.acceptance import (
    ERROR_METRICS,
    parse_criterion,
)
from heartglass.validation.binary_classifier import ThresholdedModel, build_classifier
from heartglass.validation.config import AuditConfig
from heartglass.validation.study import (
    NO_TARGET,
    ReferenceKind,
    select_split,
)
from heartglass.validation.transparency import concepts

if TYPE_CHECKING:
    from heartglass.validation.transparency.layer_features import LayerFeatures


def resolve_model(model: Model | PathLike) -> Model:
    return model if isinstance(model, Model) else load_model(model)


def resolve_target(
    cohort: Cohort, model: Model, target: str | None, config: AuditConfig
) -> tuple[Target, ReferenceKind]:
    continuous = None if model.is_classifier else target and cohort.find_continuous_target(target)
    if target is not None and not continuous:
        return cohort.target(target), ReferenceKind.BINARY
    unsupported = [name for name in ("compare", "cutoffs", "sensitivity") if getattr(config, name)]
    unsupported += [
        x for x in config.accept if not (continuous and parse_criterion(x)[0] in ERROR_METRICS)
    ]
    if unsupported:
        raise HeartglassError(f"{', '.join(unsupported)} needs a yes/no reference. Pass --target.")
    return (continuous, ReferenceKind.CONTINUOUS) if continuous else (NO_TARGET, ReferenceKind.NONE)


def resolve_comparator(
    comparator: Model | str, cohort: Cohort, rule: Target, classifier: ThresholdedModel
) -> ThresholdedModel | str:
    if (
        isinstance(comparator, str)
        and comparator not in list_bundled_models()
        and not Path(comparator).is_dir()
    ):
        if set("<>=≤≥") & set(comparator):
            return str(cohort.target(comparator))
        return find_cohort_column(comparator, cohort.table[[*cohort.covariates, *cohort.labels]])
    model = resolve_model(comparator)
    return build_classifier(
        model, rule, classifier.output if classifier.output in model.labels else None
    )


def load_concept_source(
    cohort_or_path: Cohort | PathLike | None, cohort: Cohort
) -> concepts.ConceptSource | None:
    if cohort_or_path is None:
        return None
    if not isinstance(cohort_or_path, Cohort) and concepts.has_concept_directories(
        Path(cohort_or_path).expanduser()
    ):
        return concepts.from_directories(Path(cohort_or_path).expanduser(), dict(cohort.reading))
    source = load_cohort(cohort_or_path)
    return concepts.from_cohort(replace(source, reading={**cohort.reading, **source.reading}))


def build_layer_features(classifier: ThresholdedModel, config: AuditConfig) -> LayerFeatures:
    try:
        requirements.require_graph(classifier.model)
    except NotApplicableError as error:
        raise NotApplicableError(f"the model's layers cannot be read; {error}") from error
    from heartglass.validation.transparency.layer_features import LayerFeatures

    return LayerFeatures.from_classifier(classifier, config.layers)


def resolve_threshold(
    classifier: ThresholdedModel,
    cohort: Cohort,
    rule: Target | None,
    config: AuditConfig,
    tracker: Progress,
) -> tuple[ThresholdedModel, tuple[Cohort, np.ndarray] | None]:
    """Return the final classifier, and any development cohort with its predictions."""
    if config.threshold is not None:
        classifier = classifier.with_threshold(config.threshold, "the user")
    if rule and not classifier.has_threshold and config.sensitivity is None:
        raise HeartglassError(
            f"{classifier.output} is a regression output with no threshold. Pass --threshold."
        )
    if config.development is None:
        return classifier, None
    development = select_split(load_cohort(config.development), None, "development")
    development = replace(development, reading={**cohort.reading, **development.reading})
    development, risk_by_record = screening.screen_cohort(
        development, rule and str(rule), classifier.compute_risk, tracker, check_scale=config.gate
    )
    risks = np.array([*risk_by_record.values()])
    if config.sensitivity is not None:
        screening.check_classes(development, str(rule), 2)
        y_true, signed_outputs = (
            development.truth(str(rule)) == 1,
            classifier.sign * classifier.to_outputs(risks),
        )
        classifier = classifier.with_threshold(
            classifier.sign
            * find_threshold_at_sensitivity(y_true, signed_outputs, config.sensitivity),
            f"{config.sensitivity:.0%} sensitivity in {y_true.sum()} development cases",
        )
    return classifier, (development, classifier.predict(risks) | (not classifier.has_threshold))
