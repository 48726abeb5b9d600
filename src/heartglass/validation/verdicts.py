"""Verdicts: the summary sentences on the dossier's first page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from heartglass.datasets.cohort import ExclusionKind
from heartglass.grading.scorecard import Scorecard
from heartglass.validation.performance.agreement import AgreementResult
from heartglass.validation.performance.metrics import PerformanceResult
from heartglass.validation.performance.subgroups import MIN_CLASS_SIZE
from heartglass.validation.robustness.evaluation import CorruptionResult, RobustnessResult
from heartglass.validation.robustness.output_changes import OutputChange
from heartglass.validation.robustness.shortcut import detect_shortcuts
from heartglass.validation.study import AuditStudy
from heartglass.validation.transparency.concept_reliance import (
    SIGNIFICANT_DIRECTIONS,
    EffectDirection,
    TransparencyResult,
)
from heartglass.validation.transparency.phenotypes import PhenotypeResult

_MAX_EXCLUDED_FRACTION = 0.1
# Miscalibration limits: 5 points or half the prevalence in the mean, and 20% in the slope.
_MAX_EXCESS, _MAX_RELATIVE_EXCESS, _SLOPE_RANGE = 0.05, 0.5, (0.8, 1.25)
_SUBGROUP_SHORTFALL = 0.05
_WELL_SEPARATED_SILHOUETTE = 0.5
_MAX_LISTED = 3


class VerdictTopic(StrEnum):
    INDEPENDENCE = "Independence"
    COHORT = "Cohort"
    LABEL = "Label"
    EXCLUSIONS = "Exclusions"
    DISCRIMINATION = "Discrimination"
    AGREEMENT = "Agreement"
    CALIBRATION = "Calibration"
    COMPARISON = "Comparison"
    SUBGROUPS = "Subgroups"
    ELECTRODES = "Electrodes"
    NOISE = "Noise"
    SHORTCUT = "Shortcut"
    CONCEPTS = "Concepts"
    EXPLANATIONS = "Explanations"
    PHENOTYPES = "Phenotypes"
    SAMPLE_SIZE = "Sample size"
    THRESHOLD = "At the threshold"
    FAULTS = "Lost leads and gain"
    MAINS_HUM = "Mains hum"


@dataclass(frozen=True)
class AuditVerdict:
    topic: VerdictTopic
    text: str
    concern: bool = False

    @property
    def is_critical(self) -> bool:
        """Whether the concern invalidates the performance metrics."""
        return self.concern and self.topic in (VerdictTopic.INDEPENDENCE, VerdictTopic.SHORTCUT)


def _join_truncated(items: Sequence[str]) -> str:
    more = f"; and {len(items) - _MAX_LISTED} more" if len(items) > _MAX_LISTED else ""
    return "; ".join(items[:_MAX_LISTED]) + more


def _count_excluded(study: AuditStudy, kind: ExclusionKind) -> int:
    return sum(len(e.records) for e in study.cohort.exclusions if e.kind is kind)


def build_cohort_verdicts(
    study: AuditStudy, performance: PerformanceResult | None
) -> Iterator[AuditVerdict]:
    for warning in study.warnings:
        yield AuditVerdict(VerdictTopic.INDEPENDENCE, warning, concern=True)
    overlap_count = _count_excluded(study, ExclusionKind.PATIENT_OVERLAP)
    if overlap_count:
        text = (
            f"{overlap_count} ECGs were left out, as the model or its threshold has "
            "seen their patients."
        )
        yield AuditVerdict(VerdictTopic.INDEPENDENCE, text)
    if study.cohort.notes:
        yield AuditVerdict(VerdictTopic.COHORT, " ".join(study.cohort.notes))
    if study.classifier.output in study.classifier.model.card.unvalidated:
        text = "The model's own card marks this label as having too few cases to validate."
        yield AuditVerdict(VerdictTopic.LABEL, text, concern=True)
    unusable_count = _count_excluded(study, ExclusionKind.UNUSABLE)
    eligible_count = unusable_count + len(study.cohort)
    if unusable_count > _MAX_EXCLUDED_FRACTION * eligible_count:
        text = (
            f"{unusable_count} of {eligible_count} eligible ECGs were excluded: see the flow chart."
        )
        yield AuditVerdict(VerdictTopic.EXCLUSIONS, text, concern=True)
    classifier = study.classifier
    if classifier.model.threshold(classifier.output) is None and classifier.threshold == 0.5:
        text = (
            "The output is uncalibrated and has no published threshold, so the calls at 0.5 are "
            "arbitrary. Fit one on other patients with `heartglass calibrate`."
        )
        yield AuditVerdict(VerdictTopic.LABEL, text, concern=True)
    if performance is None:
        return
    size = performance.sample_size
    text = (
        f"{size.patients_with_target} patients have the target. To show an AUROC above "
        f"{size.lowest_auroc:g} when it is truly {size.expected_auroc:g} takes {size.cases_needed}."
    )
    yield AuditVerdict(VerdictTopic.SAMPLE_SIZE, text, concern=not size.enough)


def build_performance_verdicts(
    study: AuditStudy, performance: PerformanceResult, lowest_auroc: float
) -> Iterator[AuditVerdict]:
    auroc = performance.auroc
    assessment = (
        f"clearly above {lowest_auroc:g}"
        if auroc.low > lowest_auroc
        else "worse than chance, so check that the output and the target point the same way"
        if auroc.high < 0.5
        else "no better than chance"
        if auroc.low <= 0.5
        else f"not shown to be above {lowest_auroc:g}"
    )
    yield AuditVerdict(
        VerdictTopic.DISCRIMINATION,
        f"AUROC is {auroc}: {assessment}.",
        not auroc.low > lowest_auroc,
    )
    positive_count = performance.true_positives + performance.false_positives
    yield AuditVerdict(
        VerdictTopic.THRESHOLD,
        f"It finds {performance.true_positives} of {study.y_true.sum()} cases and clears "
        f"{performance.true_negatives} of {(~study.y_true).sum()} controls. "
        f"Of its {positive_count} positive calls, {performance.false_positives} are false.",
        concern=min(performance.sensitivity.value, performance.specificity.value) < 0.5,
    )
    if performance.calibration:
        excess, slope = performance.calibration.excess, performance.calibration.slope
        margin = min(_MAX_EXCESS, _MAX_RELATIVE_EXCESS * performance.prevalence)
        defects = {
            "too high": excess.low > 0 and excess.value > margin,
            "too low": excess.high < 0 and excess.value < -margin,
            "too extreme": slope.high < 1 and slope.value < _SLOPE_RANGE[0],
            "too timid": slope.low > 1 and slope.value > _SLOPE_RANGE[1],
        }
        descriptions = " and ".join(defect for defect, is_present in defects.items() if is_present)
        yield AuditVerdict(
            VerdictTopic.CALIBRATION,
            (
                f"Its probabilities are {descriptions}"
                if descriptions
                else "No large miscalibration was shown"
            )
            + f". The mean probability is {performance.prevalence + excess.value:.1%} where "
            f"{performance.prevalence:.1%} are cases, and the slope is {slope:.2f}.",
            concern=bool(descriptions),
        )
    if performance.subgroups:
        yield _build_subgroup_verdict(performance)
    for other in performance.comparisons:
        gain = other.auroc_gain
        relation = "better than" if gain.low > 0 else "worse than" if gain.high < 0 else None
        text = f"It is {relation or 'not shown to differ from'} {other.name}: AUROC {gain:+z.3f}."
        yield AuditVerdict(VerdictTopic.COMPARISON, text, concern=gain.high < 0)


def build_agreement_verdict(agreement: AgreementResult) -> AuditVerdict:
    is_informative = agreement.mae_gain.low > 0
    return AuditVerdict(
        VerdictTopic.AGREEMENT,
        f"MAE is {agreement.mae:.3g}, {'' if is_informative else 'not shown to be '}better than "
        f"the {agreement.mae.value + agreement.mae_gain.value:.3g} of always answering the median. "
        f"The bias is {agreement.bias:+z.3g}, and the limits of agreement are "
        f"{agreement.lower_limit.value:z.3g} and {agreement.upper_limit.value:z.3g}.",
        concern=not is_informative,
    )


def _build_subgroup_verdict(performance: PerformanceResult) -> AuditVerdict:
    tested = [row for row in performance.subgroups if not np.isnan(row.p)]
    worse = [(row, "auroc") for row in tested if row.p < 0.05 and row.gap < 0]
    # A subgroup can have a high AUROC and still have low sensitivity or specificity.
    worse += [
        (row, name)
        for name in ("sensitivity", "specificity")
        for row in performance.subgroups
        if (row.cases if name == "sensitivity" else row.ecgs - row.cases) >= MIN_CLASS_SIZE
        and getattr(row, name).high < getattr(performance, name).value - _SUBGROUP_SHORTFALL
    ]
    descriptions = [
        f"{row.variable}: {row.level} ({name.replace('auroc', 'AUROC')} "
        f"{getattr(row, name).value:.2f} against {getattr(performance, name).value:.2f} overall)"
        for row, name in worse
    ]
    text = (
        f"It does worse in {_join_truncated(descriptions)}. "
        if worse
        else "None was shown to do worse. "
    )
    coverage = (
        f"{len(tested)} of {len(performance.subgroups)} subgroups were large enough for a test."
    )
    return AuditVerdict(
        VerdictTopic.SUBGROUPS, text * bool(worse or tested) + coverage, bool(worse)
    )


def _describe_largest_loss(row: CorruptionResult | OutputChange) -> tuple[float, str]:
    """Return the size and the description of the row's largest harmful loss."""
    if isinstance(row, OutputChange):
        if "mae_change" in row.harms:
            return row.mae_change.value, f"{row.title} (MAE {row.mae_change.value:+.3g})"
        fraction = row.flipped_fraction.value
        return fraction, f"{row.title} ({fraction:.0%} of calls flip)"
    change, name = min((getattr(row, name).value, name) for name in row.harms)
    metric = name.removesuffix("_change").replace("auroc", "AUROC")
    return -change, f"{row.title} ({metric} {100 * change:.0f} points)"


def build_robustness_verdicts(
    study: AuditStudy, robustness: RobustnessResult
) -> Iterator[AuditVerdict]:
    misplacements = robustness.reversals[1:]
    for topic, rows, noun in (
        (VerdictTopic.ELECTRODES, misplacements, "wrong placements"),
        (VerdictTopic.NOISE, robustness.noise, "noise conditions"),
        (VerdictTopic.FAULTS, robustness.faults, "faults"),
    ):
        harms = [
            text
            for _, text in sorted(map(_describe_largest_loss, (r for r in rows if r.harms)))[::-1]
        ]
        if harms:
            text = f"{len(harms)} of {len(rows)} {noun} do clear harm: {_join_truncated(harms)}."
            yield AuditVerdict(topic, text, concern=True)
        elif rows and study.classifier.has_threshold:
            worst = max(rows, key=lambda row: row.turned_positive + row.turned_negative)
            count = worst.turned_positive + worst.turned_negative
            flips = f"At most {count} of {len(study.risks)} calls flip ({worst.title})."
            text = f"None of {len(rows)} {noun} was shown to do harm. "
            yield AuditVerdict(topic, text + (flips if count else "No call flips."))
        elif rows:
            worst = max(rows, key=lambda row: row.absolute_change.value)
            text = f"Of {len(rows)} {noun}, {worst.title} changes the output most: by "
            yield AuditVerdict(topic, f"{text}{worst.absolute_change.value:.3g} on average.")
    for text, is_shortcut in detect_shortcuts(study, robustness) if study.is_binary else ():
        topic = VerdictTopic.SHORTCUT if is_shortcut else VerdictTopic.MAINS_HUM
        yield AuditVerdict(topic, text, concern=True)


def build_transparency_verdicts(
    transparency: TransparencyResult | None,
    scorecard: Scorecard | None,
    phenotypes: PhenotypeResult | None,
) -> Iterator[AuditVerdict]:
    if transparency:
        concepts_by_direction = {
            verb: ", ".join(transparency.list_concepts(verb)) for verb in SIGNIFICANT_DIRECTIONS
        }
        sentences = [
            f"What {verb} its score: {names}."
            for verb, names in concepts_by_direction.items()
            if names
        ]
        relied_on = (row for row in transparency.tcav if row.verdict is not EffectDirection.NONE)
        if mixed := sorted({x.concept for x in relied_on if x.mixed_examples > x.examples / 2}):
            sentences.append(
                f"Most examples of {', '.join(mixed)} also show another concept, "
                "whose effect this may be."
            )
        count = len({row.concept for row in transparency.tcav})
        fallback = (
            f"No reliance on any of {count} concepts was shown, beyond an untrained network's."
        )
        yield AuditVerdict(VerdictTopic.CONCEPTS, " ".join(sentences) or fallback)
    if scorecard:
        yield AuditVerdict(
            VerdictTopic.EXPLANATIONS, scorecard.recommendation, concern=not scorecard.recommended
        )
    if phenotypes:
        degree = "well" if phenotypes.silhouette >= _WELL_SEPARATED_SILHOUETTE else "only weakly"
        assessment = (
            f"stable, and {degree} separated"
            if phenotypes.stable
            else "not firm enough to call phenotypes"
        )
        yield AuditVerdict(
            VerdictTopic.PHENOTYPES,
            f"At {phenotypes.layer_description}, the ECGs form {len(phenotypes.clusters)} "
            f"clusters, which are {assessment} "
            f"(silhouette {phenotypes.silhouette:.2f}, "
            f"adjusted Rand index {phenotypes.adjusted_rand:.2f}).",
        )
