"""Apply the statement rules in order, and close the report with its summary."""

from collections.abc import Sequence
from dataclasses import replace

from heartglass.clinical.criteria import Criterion, check_criteria
from heartglass.clinical.vocabulary import get_label_group
from heartglass.ecg.leads import LIMB, STANDARD
from heartglass.interpretation.finding_text import join_words
from heartglass.interpretation.statements import codes, patterns
from heartglass.interpretation.statements.ectopy import build_ectopy_statements
from heartglass.interpretation.statements.limits import build_limit_statements
from heartglass.interpretation.statements.observations import Observations
from heartglass.interpretation.statements.rhythm import (
    build_rhythm_statements,
    is_ventricular_paced,
)
from heartglass.interpretation.statements.statement import Section, Statement

# If the model calls neither normal nor any pattern, an output above this is stated as possible.
_MIN_FALLBACK_PROBABILITY = 0.1
_FALLBACK_SECTIONS = (Section.HYPERTROPHY, Section.INFARCTION, Section.REPOLARISATION)


def compose_statements(
    observations: Observations, extra: Sequence[Statement] = ()
) -> tuple[list[Statement], Sequence[Criterion]]:
    """The statements in report order, and the criteria under the confounders that they establish.

    `extra` are statements from other models, which are subject to the same exclusions.
    """
    measurements, paced = observations.measurements, is_ventricular_paced(observations)
    observations = replace(observations, criteria=check_criteria(measurements, paced=paced))
    rhythm, *candidates = build_rhythm_statements(observations)
    if rhythm.code in codes.ARRESTS:
        summary = observations.create_statement("ABNORMAL", "Abnormal ECG", definite=True)
        return [rhythm, summary], observations.criteria

    candidates += [
        observations.convert_flag(flag)
        for flag in observations.flags
        if flag.code and codes.get_section(flag.code) != Section.RHYTHM
    ]
    candidates += build_ectopy_statements(observations)
    if not paced:
        blocks = codes.resolve_conflicts(patterns.build_qrs_pattern_statements(observations))
        stated = {statement.code for statement in blocks}
        criteria = check_criteria(measurements, lbbb="CLBBB" in stated, rbbb="CRBBB" in stated)
        observations = replace(observations, criteria=criteria)
        candidates += [
            *blocks,
            *patterns.build_pattern_statements(observations),
            *build_limit_statements(observations),
        ]
        if not stated & {"CLBBB", "CRBBB", "WPW"}:
            candidates += patterns.build_intermittent_statements(
                observations, [s.code for s in candidates]
            )
    else:
        others = patterns.build_pattern_statements(observations)
        candidates += [statement for statement in others if statement.section == Section.OTHER]
    statements = codes.resolve_conflicts([rhythm, *candidates, *extra])
    if _are_benign(statements) and (
        fallback := _build_fallback_statement(observations, statements)
    ):
        statements = codes.resolve_conflicts([*statements, fallback])
    return [
        *statements,
        *_build_summary_statements(observations, statements),
    ], observations.criteria


def get_normal_label(observations: Observations) -> str | None:
    """The model's label for a normal ECG: a normal label that is no rhythm."""
    labels = (k for k in observations.normal_labels if get_label_group(k) != "rhythm")
    return observations.get_likeliest_label(*labels)


def _are_benign(statements: Sequence[Statement]) -> bool:
    return all(statement.code in codes.BENIGN for statement in statements)


def _build_fallback_statement(
    observations: Observations, stated: Sequence[Statement]
) -> Statement | None:
    """Name the likeliest reason why the model does not call the ECG normal."""
    normal_label = get_normal_label(observations)
    if normal_label and observations.is_called(normal_label):
        return None
    if observations.is_called("OTHER") and [s.code for s in stated] == ["SR"]:
        text = "Abnormality of rhythm or conduction"
        return observations.create_statement("OTHER", text, definite=False, label="OTHER")
    if unspecific := next(filter(observations.is_called, patterns.UNSPECIFIC_LABELS), None):
        return observations.create_statement(unspecific, definite=False, label=unspecific)
    if normal_label is None:
        return None
    label = observations.get_likeliest_label(
        *(
            label
            for label in patterns.list_pattern_labels(observations)
            if codes.get_section(label) in _FALLBACK_SECTIONS and get_label_group(label) != label
        )
    )
    if label is None or observations.get_probability(label) < _MIN_FALLBACK_PROBABILITY:
        return None
    criterion = observations.get_criterion(label)
    return observations.create_statement(label, definite=False, label=label, criterion=criterion)


def _build_summary_statements(
    observations: Observations, statements: Sequence[Statement]
) -> list[Statement]:
    """Empty if nothing is abnormal and the model does not support "normal" either."""
    if statements[-1].section == Section.SUMMARY:  # The model itself has a label such as ABNORMAL.
        return []
    label = get_normal_label(observations)
    if _are_benign(statements) and not observations.flags:
        if label and observations.is_called(label):
            return [
                _build_normal_statement(
                    observations, label, len(statements) > 1 or statements[0].code != "SR"
                )
            ]
        if label is None:
            return []
        if [statement.code for statement in statements] == ["SR"]:
            return []
    is_abnormal = observations.flags or any(
        s.code not in (*codes.BENIGN, *codes.MINOR)
        and (s.certainty == "definite" or s.section == Section.RHYTHM or s.code in codes.AV_BLOCKS)
        for s in statements
    )
    code = "ABNORMAL" if is_abnormal else "BORDERLINE"
    summary = observations.create_statement(code, f"{code.capitalize()} ECG", definite=True)
    return [replace(summary, source="both")]


def _build_normal_statement(
    observations: Observations, label: str, has_variants: bool
) -> Statement:
    leads, other = observations.leads, "other " * has_variants
    # These met their criterion by less than the measurement error, and the model denies them.
    borderline = [
        f"{name} ({criterion.primary.value:.0f} ms)"
        for code, name in (("1AVB", "PR"), ("LNGQT", "QTc"))
        if (criterion := observations.get_criterion(code)) and criterion.met and criterion.primary
    ]
    suffix = f" apart from a borderline {' and '.join(borderline)}" if borderline else ""
    text = "Otherwise normal ECG" if has_variants else "Normal ECG"
    statement = observations.create_statement("NORM", text + suffix, definite=True, label=label)
    if observations.invalid_leads:
        text = f"Possibly normal, but {join_words(observations.invalid_leads)} could not be read"
        return replace(statement, text=text, certainty="possible")
    if set(STANDARD) <= set(leads):
        return statement
    where = "the limb leads" if set(leads) == set(LIMB) else join_words(leads)
    where = f"lead {where}" if len(leads) == 1 else where
    return replace(statement, text=f"No {other}abnormality in {where}{suffix}")
