"""Statements that the model recognises, checked against the measurements."""

from collections.abc import Iterable, Iterator

from heartglass.clinical.criteria import WIDE_QRS_MS
from heartglass.clinical.vocabulary import get_display_name, get_label_group
from heartglass.interpretation.statements import limits
from heartglass.interpretation.statements.codes import BUNDLE_BLOCKS, INFARCTS, get_section
from heartglass.interpretation.statements.observations import Observations
from heartglass.interpretation.statements.rhythm import MIN_WINDOW_PROBABILITY, is_rhythm_plausible
from heartglass.interpretation.statements.statement import Section, Statement, lowercase_initial

QRS_PATTERNS = (*BUNDLE_BLOCKS, "WPW")
# These are stated only if no other statement accounts for them.
UNSPECIFIC_LABELS = ("BIGU", "TRIGU", "PRC(S)", "SVARR", "ABQRS", "CD")
# Other rules read these labels.
_UNSTATED_LABELS = ("PSVT", "NOISY", "OTHER", *UNSPECIFIC_LABELS, *QRS_PATTERNS, *limits.CODES)
_UNSTATED_SECTIONS = (Section.RHYTHM, Section.ECTOPY)
# The ECG alone cannot establish these.
_ALWAYS_POSSIBLE = ("DIG", "EL", "ANEUR")
_INTERMITTENT = ("1AVB", "CLBBB", "CRBBB", "WPW")
# The output from which a pattern is definite although its criterion is not met. The second holds
# for a complete block with a narrow QRS.
_DEFINITE_PROBABILITY, _CONFIDENT_PROBABILITY = 0.5, 0.8
_DEFINITE_PROBABILITY_BY_CODE = dict.fromkeys(INFARCTS, 0.95) | {"LVH": _CONFIDENT_PROBABILITY}
# Log-odds added to the model's output if the criterion is met.
_CONFIRMED_LOGITS = 0.7
# The measured value vetoes a pattern outside these ranges. They are wider than the criteria,
# because of measurement error and because hospitals call a block complete from about 110 ms.
_PLAUSIBLE_RANGES = {
    "CLBBB": ("qrs", 105, 400),
    "CRBBB": ("qrs", 88, 400),
    "ILBBB": ("qrs", 95, 400),
    "IRBBB": ("qrs", 85, 400),
    "IVCD": ("qrs", 105, 400),
    "LAFB": ("axis", -120, -25),
    "LPFB": ("axis", 75, 180),
    "WPW": ("pr", 0, 170),
}
_COMPLETE_BLOCKS = {"ILBBB": "CLBBB", "IRBBB": "CRBBB"}
_NARROW_QRS_MS = 105
_SUPERCLASSES = ("MI", "HYP", "STTC")


def is_plausible(observations: Observations, code: str) -> bool:
    if code not in _PLAUSIBLE_RANGES or not observations.is_adult:
        return is_rhythm_plausible(code, observations.measurements)
    quantity, low, high = _PLAUSIBLE_RANGES[code]
    value = getattr(observations.measurements, quantity)
    return value is None or low <= value <= high


def _create_pattern_statement(
    observations: Observations, code: str, label: str | None
) -> Statement:
    criterion, qrs = observations.get_criterion(code), observations.measurements.qrs
    is_met = bool(criterion and criterion.met)
    probability = observations.get_probability(label) if label else 0
    is_likely = probability >= _DEFINITE_PROBABILITY_BY_CODE.get(code, _DEFINITE_PROBABILITY)
    is_narrow = observations.is_adult and (qrs or WIDE_QRS_MS) < _NARROW_QRS_MS
    is_doubtful = code in _ALWAYS_POSSIBLE or (
        is_narrow and code in _COMPLETE_BLOCKS.values() and probability < _CONFIDENT_PROBABILITY
    )
    text, axis = get_display_name(code), observations.measurements.axis
    text += f" (QRS {qrs:.0f} ms)" if qrs and code in (*BUNDLE_BLOCKS, "IVCD") else ""
    text += f" (axis {axis:.0f}°)" if axis and code in ("LAFB", "LPFB") else ""
    return observations.create_statement(
        code,
        text,
        definite=label is not None and (is_met or is_likely) and not is_doubtful,
        label=label,
        criterion=criterion,
    )


def _build_pattern_statement(observations: Observations, code: str) -> Statement | None:
    output, criterion = observations.outputs.get(code), observations.get_criterion(code)
    is_met = bool(criterion and criterion.met)
    if output is None:
        return _create_pattern_statement(observations, code, None) if is_met else None
    if not is_plausible(observations, code):
        return None
    if output.called or (is_met and output.validated and output.margin + _CONFIRMED_LOGITS > 0):
        return _create_pattern_statement(observations, code, code)
    return None


def build_qrs_pattern_statements(observations: Observations) -> Iterator[Statement]:
    """Bundle branch blocks and pre-excitation, which decide the criteria that are valid."""
    for code in QRS_PATTERNS:
        statement = _build_pattern_statement(observations, code)
        is_wide = round(observations.measurements.qrs or 0) >= WIDE_QRS_MS
        if statement and code in _COMPLETE_BLOCKS and is_wide and observations.is_adult:
            yield _create_pattern_statement(observations, _COMPLETE_BLOCKS[code], statement.label)
        elif statement:
            yield statement
    for incomplete, complete in _COMPLETE_BLOCKS.items():
        is_vetoed = observations.is_called(complete) and not is_plausible(observations, complete)
        if is_vetoed and is_plausible(observations, incomplete):
            yield _create_pattern_statement(observations, incomplete, complete)


def list_pattern_labels(observations: Observations) -> list[str]:
    return [
        label
        for label in observations.outputs
        if label not in (*_UNSTATED_LABELS, *observations.normal_labels)
        and get_section(label) not in _UNSTATED_SECTIONS
    ]


def build_pattern_statements(observations: Observations) -> Iterator[Statement]:
    labels = list_pattern_labels(observations)
    for code in dict.fromkeys([*labels, "LAFB"]):
        if code not in _SUPERCLASSES and (
            statement := _build_pattern_statement(observations, code)
        ):
            yield statement
    for superclass in _SUPERCLASSES:
        members = [k for k in labels if get_label_group(k) == superclass != k]
        member = observations.get_likeliest_label(*members)
        # The likeliest member says more than its superclass.
        if member and observations.is_called(superclass):
            criterion = observations.get_criterion(member)
            yield observations.create_statement(
                member, definite=False, label=superclass, criterion=criterion
            )
        elif superclass in labels and (
            statement := _build_pattern_statement(observations, superclass)
        ):
            yield statement


def build_intermittent_statements(
    observations: Observations, stated: Iterable[str]
) -> Iterator[Statement]:
    """Conduction findings that one window of a long record shows, and the whole does not."""
    for code in set(_INTERMITTENT).difference(stated):
        output = observations.outputs.get(code)
        if output and output.peak >= MIN_WINDOW_PROBABILITY > output.value:
            text = f"Intermittent {lowercase_initial(get_display_name(code))}"
            yield observations.create_statement(code, text, definite=False, label=code)
