"""Selection of the ECGs to grade on, and of their reference regions."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from heartglass.datasets.cohort import Cohort
from heartglass.datasets.registry import load_cohort
from heartglass.ecg import Ecg
from heartglass.errors import HeartglassError, check_choice
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.registry import create_context
from heartglass.files import PathLike
from heartglass.grading import textbook
from heartglass.grading.annotations import read_annotations
from heartglass.grading.cells import Span
from heartglass.models.model import Model, iter_ecgs

# The smallest sample for which a one-sided Wilcoxon test can reach p <= 0.025.
MIN_ECG_COUNT = 6
CohortSource = Cohort | PathLike | Iterable[Ecg]
# "textbook", a table of annotations, the spans of each ECG in the cohort's order, or None.
Regions = PathLike | Sequence[Sequence[Span]] | None


@dataclass(frozen=True, eq=False)
class GradingCases:
    """One ECG per patient. `reference` describes the source of `spans`."""

    label: str
    records: list[str]
    requests: list[ExplanationContext]
    spans: list[Sequence[Span]]
    reference: str | None
    notes: tuple[str, ...]


def select_cases(
    source: CohortSource,
    model: Model,
    target: str,
    *,
    output: str | None,
    regions: Regions,
    limit: int,
    seed: int,
    y_true: int = 1,
) -> GradingCases:
    """Sample up to `limit` ECGs of the class `y_true`, taking annotated ones first."""
    read_ecg: Callable[[int], Ecg]
    if isinstance(source, Cohort | str | os.PathLike):
        cohort = load_cohort(source)
        label = _resolve_label(model, target, output)
        is_regression_target = not model.is_classifier and target.casefold() == label.casefold()
        eligible = (
            np.arange(len(cohort))
            if is_regression_target
            else np.flatnonzero(cohort.truth(target) == y_true)
        )
        error_prefix, files = f"{cohort.name}: ", dict(cohort.table["path"].items())
        patients, read_ecg = cohort.patients, cohort.read
    else:
        ecgs, label = list(iter_ecgs(source)), _resolve_label(model, target, output)
        error_prefix, files = "", dict.fromkeys(map(str, range(len(ecgs))))
        eligible = patients = np.arange(len(ecgs))
        read_ecg = ecgs.__getitem__
    records = list(files)
    spans_by_record, reference, notes = _load_regions(regions, {target, label}, files)
    shuffled = np.random.default_rng(seed).permutation(eligible).tolist()

    selected: dict[int, ExplanationContext] = {}
    seen, errors = set(), []
    for index in sorted(shuffled, key=lambda index: not spans_by_record.get(records[index])):
        if len(selected) == limit:
            break
        if patients[index] in seen:
            continue
        try:
            request = create_context(model, read_ecg(index), seed)
            _ = request.scores, request.beats
        except HeartglassError as error:
            errors.append(f"{records[index]}: {error}")
            continue
        if request.ecg.digest() not in seen:
            selected[index] = request
        seen |= {patients[index], request.ecg.digest()}
    if len(selected) < MIN_ECG_COUNT:
        raise HeartglassError(
            f"{error_prefix}grading needs different ECGs of at least {MIN_ECG_COUNT} patients "
            f"{'with' if y_true else 'without'} {target}, and there are {len(selected)}. "
            + (f"{len(errors)} cannot be used, such as {errors[0]}" if errors else "Add more.")
        )

    names, requests = [records[index] for index in selected], list(selected.values())
    if regions == "textbook" and label in textbook.TEXTBOOK_REGIONS:
        spans = [textbook.find_textbook_spans(label, r.ecg, r.beats) for r in requests]
        spans_by_record, reference = (
            dict(zip(names, spans, strict=True)),
            textbook.describe_region(label),
        )
    for record, request in zip(names, requests, strict=True):
        _check_spans(spans_by_record.get(record, ()), record, request.ecg)
    if errors:
        notes += (f"{len(errors)} ECGs were left out as unreadable or unfit for the model.",)
    return GradingCases(
        label, names, requests, [spans_by_record.get(name, ()) for name in names], reference, notes
    )


def _resolve_label(model: Model, target: str, output: str | None) -> str:
    """Return the model label for `output`, or for `target` if `output` is None."""
    if output is None and len(model.labels) == 1:
        return model.labels[0]
    requested = target if output is None else output
    labels_by_casefold = {label.casefold(): label for label in model.labels}
    label = (
        requested
        if requested in model.labels
        else labels_by_casefold.get(requested.casefold(), requested)
    )
    check_choice("the model's label (the target, or else output)", label, model.labels)
    return label


def _load_regions(
    regions: Regions, labels: set[str], files: dict[str, Path | None]
) -> tuple[Mapping[str, Sequence[Span]], str | None, tuple[str, ...]]:
    """Return the spans by record, a description of their source, and notes."""
    if regions is None or regions == "textbook":
        return {}, None, ()
    if isinstance(regions, str | os.PathLike):
        spans, notes = read_annotations(Path(regions).expanduser(), labels, files)
        return spans, "the annotations", notes
    if len(regions) != len(files) or not all(isinstance(s, Span) for x in regions for s in x):
        raise HeartglassError(f"regions must hold a list of Span for each of {len(files)} ECGs.")
    return dict(zip(files, regions, strict=True)), "the spans given", ()


def _check_spans(spans: Iterable[Span], record: str, ecg: Ecg) -> None:
    for span in spans:
        if span.start >= ecg.seconds:
            raise HeartglassError(
                f"a region of {record} starts at {span.start:g} s, but that ECG lasts "
                f"{ecg.seconds:g} s. Give start and end in seconds."
            )
        for lead in span.leads:
            if not textbook.has_lead(ecg, lead):
                check_choice(f"the lead of a region of {record}", lead, ecg.leads)
