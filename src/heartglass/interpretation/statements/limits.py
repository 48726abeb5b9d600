"""Statements that a number defines: intervals, axis, voltage and ST/T levels."""

from collections.abc import Iterator
from typing import NamedTuple

from heartglass.clinical.criteria import WIDE_QRS_MS, Criterion
from heartglass.clinical.quantities import format_with_unit
from heartglass.clinical.vocabulary import get_display_name
from heartglass.interpretation.finding_text import join_words
from heartglass.interpretation.statements.codes import has_required_leads
from heartglass.interpretation.statements.observations import Observations
from heartglass.interpretation.statements.rhythm import TACHYCARDIA_BPM
from heartglass.interpretation.statements.statement import Statement


class LimitRule(NamedTuple):
    """How far the model may move a criterion's limit, in the criterion's unit.

    Each logit of the model's margin moves it by `per_logit`, up to `tolerance`, which is about
    the error of the measurement. Beyond `tolerance` the measurement alone decides.
    """

    per_logit: float
    tolerance: float


_RULES = {
    "1AVB": LimitRule(5, 12),
    "SHORT_PR": LimitRule(0, 8),
    "LAD": LimitRule(2, 6),
    "RAD": LimitRule(4, 12),
    "VCLVH": LimitRule(0.15, 0.5),
    "LVOLT": LimitRule(0.03, 0.1),
    "QWAVE": LimitRule(8, 30),
    "STD_": LimitRule(0.015, 0.04),
    "INVT": LimitRule(0.03, 0.08),
    "SHORT_QT": LimitRule(0, 15),
}
CODES = (*_RULES, "LPR", "LNGQT")
# Carts and most hospitals judge QT by Bazett's correction, from about 470 ms.
_LONG_BAZETT_MS, _MIN_BAZETT_MS = 470, 450
_LOGITS_PER_BAZETT_MS, _QT_TOLERANCE_MS = 0.03, 15
_RELATED_LABELS = {"1AVB": ("LPR",), "VCLVH": ("LVH",), "STD_": ("ISC_", "NST_"), "INVT": ("ISC_",)}
_NAMES_AND_UNITS = {"pr": ("PR", "ms"), "qtc": ("QTc", "ms"), "axis": ("axis", "°")}


def _describe_value(code: str, criterion: Criterion | None) -> str:
    check, name = criterion and criterion.primary, get_display_name(code)
    if not check or check.value is None:
        return name
    if check.quantity in _NAMES_AND_UNITS:
        quantity, unit = _NAMES_AND_UNITS[check.quantity]
        prefix = "" if quantity in name else f"{quantity} "
        return f"{name} ({prefix}{format_with_unit(check.value, unit)})"
    return f"{name} in {join_words(check.leads)}" if check.leads else name


def _apply_rule(observations: Observations, code: str, rule: LimitRule) -> Statement | None:
    if not has_required_leads(code, observations.measurements.leads):
        return None
    label = observations.get_likeliest_label(code, *_RELATED_LABELS.get(code, ()))
    label = code if observations.is_called(code) else label
    output = observations.outputs[label] if label else None
    criterion = observations.get_criterion(code)
    margin = criterion.primary.margin if criterion and criterion.primary else None
    is_called = observations.is_called(code)
    if criterion is None or margin is None:
        # The model alone decides for a child, and where the quantity is not measurable.
        is_unmeasurable = criterion is not None and criterion.met is None
        if is_called and (is_unmeasurable or not observations.is_adult):
            return observations.create_statement(
                code, definite=not observations.is_adult, label=code, criterion=criterion
            )
        return None
    shift = rule.per_logit * output.margin if output else 0
    shift = max(-rule.tolerance, min(shift, rule.tolerance if is_called else 0))
    if margin + shift < 0 or (margin + shift == 0 and not criterion.met):
        return None
    is_supported = bool(output and output.called)
    return observations.create_statement(
        code,
        _describe_value(code, criterion),
        definite=bool(criterion.met) and (is_supported or margin >= rule.tolerance),
        label=label if is_supported else None,
        criterion=criterion,
    )


def _build_long_qt_statement(observations: Observations) -> Statement | None:
    """Stated if Fridericia's QTc is clearly long, or the model and Bazett's QTc together say so."""
    criterion, output = observations.get_criterion("LNGQT"), observations.outputs.get("LNGQT")
    measurements = observations.measurements
    bazett, rate = measurements.qtc_bazett, measurements.heart_rate or 0
    if output is None or criterion is None or criterion.primary is None or bazett is None:
        return _apply_rule(observations, "LNGQT", LimitRule(0, _QT_TOLERANCE_MS))
    is_clear = (criterion.primary.margin or 0) >= _QT_TOLERANCE_MS
    score = output.margin + _LOGITS_PER_BAZETT_MS * (bazett - _LONG_BAZETT_MS)
    if not (is_clear or (score > 0 and (criterion.met or bazett >= _MIN_BAZETT_MS))):
        return None
    # Bazett's formula overcorrects in tachycardia.
    is_long = criterion.met or (bazett >= _LONG_BAZETT_MS and rate <= TACHYCARDIA_BPM)
    suffix = "" if criterion.met else f", by Bazett {bazett:.0f} ms"
    return observations.create_statement(
        "LNGQT",
        f"Long QT (QTc {measurements.qtc:.0f} ms{suffix})",
        definite=is_clear or bool(output.called and is_long),
        label="LNGQT" if output.called or not criterion.met else None,
        criterion=criterion,
    )


def build_limit_statements(observations: Observations) -> Iterator[Statement]:
    yield from filter(None, [_build_long_qt_statement(observations)])
    for code, rule in _RULES.items():
        if statement := _apply_rule(observations, code, rule):
            yield statement
    measurements = observations.measurements
    # In a wide QRS the late forces dominate the area, from which the axis is measured.
    is_narrow = (measurements.qrs or 0) < WIDE_QRS_MS
    if observations.is_adult and is_narrow and round(measurements.axis or 0) < -90:
        text = f"Extreme axis deviation ({measurements.axis:.0f}°)"
        yield observations.create_statement("RAD", text, definite=True, quantities=("axis",))
    criterion = observations.get_criterion("IVCD")
    if criterion and criterion.met:
        yield observations.create_statement(
            "IVCD",
            f"Wide QRS ({measurements.qrs:.0f} ms)",
            definite=True,
            criterion=criterion,
        )
