"""What changed between two readings of one patient, and what is within usual variation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from heartglass.clinical.amplitudes import Amplitudes
from heartglass.clinical.measurements import Measurements
from heartglass.clinical.quantities import ALL_PAIRS, format_with_unit
from heartglass.explainers.context import ExplanationContext
from heartglass.interpretation.finding_text import join_words
from heartglass.interpretation.reading import Reading
from heartglass.interpretation.serial.attribution import ChangeAttribution, attribute_changes
from heartglass.interpretation.statements import codes
from heartglass.interpretation.statements.statement import Section, Statement, lowercase_initial
from heartglass.results import NOT_SERIALIZED

# Display name, unit, and the least difference that counts as a change.
LIMITS = {
    "heart_rate": ("Rate", "bpm", 40),
    "pr": ("PR", "ms", 40),
    "qrs": ("QRS", "ms", 25),
    "qtc": ("QTc", "ms", 60),
    "axis": ("Axis", "°", 60),
}
# The least difference of the model's logit for which a statement is new or gone.
MIN_LOGIT_CHANGE = 3.0
_MIN_IRREGULARITY_CHANGE = 10
_MIN_Q_MS, _MIN_Q_CHANGE_MV = 30, 0.15
_Q_WAVE_CODES = {*codes.INFARCTS, "MI", "QWAVE"}
# Abnormal activation makes and hides Q waves.
_Q_WAVE_CONFOUNDERS = {"CLBBB", "WPW", "PACE", "VT"}
# A change of these statements is a change of the measurement that defines them.
_QUANTITY_BY_CODE = {
    **dict.fromkeys(("SBRAD", "STACH"), "heart_rate"),
    **dict.fromkeys(("1AVB", "LPR", "SHORT_PR"), "pr"),
    **dict.fromkeys(("LNGQT", "SHORT_QT"), "qtc"),
    **dict.fromkeys(("LAD", "RAD"), "axis"),
}
_PREFIXES: dict[Literal["new", "gone"], str] = {"new": "New", "gone": "No longer stated"}
_IGNORED_CODES = ("SR", "SARRH")
_RHYTHM_SECTIONS = (Section.RHYTHM, Section.ECTOPY)


@dataclass(frozen=True)
class Change:
    """`code` is a statement's code, a red flag's kind, or a field of `Measurements`.

    `previous` and `current` are the measurement, or the model's output for a statement.
    """

    kind: Literal["new", "gone", "measurement"]
    code: str
    text: str
    previous: float | None = None
    current: float | None = None
    label: str | None = None
    attribution: ChangeAttribution | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Comparison:
    """`minor` are the statements of only one ECG that do not count as changes.

    `limitations` say what could not be compared. `summary` is the line for a report.
    """

    summary: str
    previous_headline: str
    changes: tuple[Change, ...] = field(metadata=NOT_SERIALIZED)
    minor: tuple[Change, ...]
    limitations: tuple[str, ...]
    previous_measurements: Measurements = field(repr=False)


def compute_difference(key: str, current: Measurements, previous: Measurements) -> int | None:
    """The difference of the rounded values, and for the axis the shorter rotation."""
    after, before = getattr(current, key), getattr(previous, key)
    if after is None or before is None:
        return None
    difference: int = round(after) - round(before)
    return (difference + 180) % 360 - 180 if key == "axis" else difference


def _compare_measurements(current: Measurements, previous: Measurements) -> Iterator[Change]:
    # Intervals span all leads, so they are shorter in one lead than in twelve.
    is_comparable = (len(current.leads) > 2) == (len(previous.leads) > 2)
    for key, (name, unit, limit) in LIMITS.items():
        difference = compute_difference(key, current, previous)
        if abs(difference or 0) >= limit and (is_comparable or key == "heart_rate"):
            before, after = getattr(previous, key), getattr(current, key)
            text = f"{name} {format_with_unit(before, unit)} to {format_with_unit(after, unit)}"
            yield Change("measurement", key, text, before, after)


def _list_differing_statements(present: Reading, absent: Reading) -> list[Statement]:
    """The statements of `present` that `absent` lacks, although its leads could show them."""
    stated, leads = {statement.code for statement in absent.statements}, absent.runs[0].leads
    return [
        statement
        for statement in present.statements
        if statement.code not in (*stated, *_IGNORED_CODES)
        and statement.section != Section.SUMMARY
        and codes.has_required_leads(statement.code, leads)
        and (
            statement.section in _RHYTHM_SECTIONS
            or len(leads) > 1
            or len(present.runs[0].leads) == 1
        )
    ]


def _get_output(reading: Reading, label: str) -> float | None:
    return reading.runs[0].prediction.outputs.get(label)


def _is_significant(
    statement: Statement, present: Reading, absent: Reading, changed_keys: set[str]
) -> bool:
    """Whether `statement` differs by more than a value that drifts across its threshold."""
    if statement.code == "UNDETERMINED":
        irregularity = compute_difference(
            "rr_irregularity", present.measurements, absent.measurements
        )
        return "heart_rate" in changed_keys or (irregularity or 0) >= _MIN_IRREGULARITY_CHANGE
    key = _QUANTITY_BY_CODE.get(statement.code)
    if key and compute_difference(key, present.measurements, absent.measurements) is not None:
        return key in changed_keys
    if statement.section == Section.CONDUCTION and "qrs" in changed_keys & {*statement.quantities}:
        return True
    label, model = statement.label or statement.code, present.runs[0].model
    outputs = [_get_output(reading, label) for reading in (present, absent)]
    is_flagged = any(flag.code == statement.code for flag in present.red_flags)
    if is_flagged or None in outputs or not model.is_classifier:
        return is_flagged or statement.certainty == "definite"
    present_score, absent_score = model.to_scores(np.array(outputs))
    return bool(present_score - absent_score >= MIN_LOGIT_CHANGE)


def _compare_statements(
    current: Reading, previous: Reading, changed_keys: set[str]
) -> Iterator[tuple[Change, bool]]:
    """Yield each differing statement, and whether it is significant."""
    kind: Literal["new", "gone"]
    for kind, prefix in _PREFIXES.items():
        present, absent = (current, previous) if kind == "new" else (previous, current)
        for statement in _list_differing_statements(present, absent):
            label, text = statement.label, f"{prefix}: {lowercase_initial(statement.text)}"
            outputs = (_get_output(reading, label or "") for reading in (previous, current))
            change = Change(kind, statement.code, text, next(outputs), next(outputs), label)
            yield change, _is_significant(statement, present, absent, changed_keys)


def _list_new_flags(current: Reading, previous: Reading) -> list[Change]:
    """The new red flags that neither a statement nor a measurement already represents."""
    known = {"extreme-rate", "long-qtc", *(flag.kind for flag in previous.red_flags)}
    flags = {f.kind: f.name for f in current.red_flags if f.kind not in known and not f.code}
    return [Change("new", kind, f"New: {lowercase_initial(name)}") for kind, name in flags.items()]


def _is_new_q_wave(after: Amplitudes, before: Amplitudes) -> bool:
    is_deeper = after.q >= max(before.q + _MIN_Q_CHANGE_MV, 2 * before.q)
    # The loss of a tiny initial R wave turns an S wave into a Q wave without any real change.
    voltage_change = max(after.q + after.s - before.q - before.s, before.r - after.r)
    return after.q_ms >= _MIN_Q_MS and is_deeper and voltage_change >= _MIN_Q_CHANGE_MV


def _list_new_q_waves(current: Reading, previous: Reading) -> list[Change]:
    """New Q waves in contiguous leads, which count even if the model states no new infarct."""
    if {s.code for s in (*current.statements, *previous.statements)} & _Q_WAVE_CONFOUNDERS:
        return []
    after, before = current.measurements.leads, previous.measurements.leads
    new = {
        lead for lead in after.keys() & before.keys() if _is_new_q_wave(after[lead], before[lead])
    }
    paired = {lead for pair in ALL_PAIRS if new.issuperset(pair) for lead in pair}
    leads = [lead for lead in after if lead in paired]
    return [Change("new", "QWAVE", f"New: Q waves in {join_words(leads)}")] if leads else []


def _list_limitations(current: Reading, previous: Reading) -> Iterator[str]:
    ecg, earlier = current.measurements.ecg, previous.measurements.ecg
    for name, reading in (("this", current), ("the previous", previous)):
        if not reading.quality.readable:
            subject = "Statements" if reading.quality.beats_reliable else "Statements and intervals"
            yield f"{subject} were not compared, as {name} ECG has no diagnosis."
    if set(current.measurements.leads) != set(previous.measurements.leads):
        yield "The valid leads differ, so only what both ECGs can show was compared."
    if ecg.sex and earlier.sex and ecg.sex != earlier.sex:
        yield "The two files state a different sex: check that they are of one patient."
    times = [e.recorded_at.replace(tzinfo=None) for e in (earlier, ecg) if e.recorded_at]
    if len(times) == 2 and times[0] > times[1]:
        yield "The previous ECG has the later recording time: check the order of the files."
    if ecg.digest() == earlier.digest():
        yield "The two recordings are identical."


def _add_attributions(
    changes: Sequence[Change], current: Reading, previous: Reading, seed: int
) -> list[Change]:
    """Explain each changed model output, on its highest-scoring window of the current ECG."""
    run, measurements = current.runs[0], current.measurements
    outputs_by_window: dict[tuple[float, float], dict[str, float]] = {}
    for change in changes:
        if change.label and change.previous is not None and change.current is not None:
            window = run.windows[run.window_outputs[:, run.model.index(change.label)].argmax()]
            outputs_by_window.setdefault(window, {})[change.label] = change.previous
    attributions: dict[str, ChangeAttribution] = {}
    for window, outputs in outputs_by_window.items():
        beats = measurements.beats.crop(*window)
        if len(beats) >= 2:
            ecg = run.model.fill_masked(measurements.ecg.crop(*window))
            context = ExplanationContext(run.model, ecg, seed, beats)
            attributions |= attribute_changes(context, previous.measurements, outputs)
    return [replace(change, attribution=attributions.get(change.label or "")) for change in changes]


def compare_readings(
    current: Reading, previous: Reading, *, explain: bool = True, seed: int = 0
) -> Comparison:
    changes: list[Change] = []
    differing: list[tuple[Change, bool]] = []
    is_readable = current.quality.readable and previous.quality.readable
    if current.quality.beats_reliable and previous.quality.beats_reliable:
        changes = list(_compare_measurements(current.measurements, previous.measurements))
    if is_readable:
        differing = list(_compare_statements(current, previous, {c.code for c in changes}))
        differing += [(change, True) for change in _list_new_flags(current, previous)]
        reported = {c.code for c, is_significant in differing if is_significant and c.kind == "new"}
        if not reported & _Q_WAVE_CODES:
            differing += [(change, True) for change in _list_new_q_waves(current, previous)]
    changes = [change for change, is_significant in differing if is_significant] + changes
    if explain and is_readable and current.runs[0].model.digest == previous.runs[0].model.digest:
        changes = _add_attributions(changes, current, previous, seed)
    unchanged = "No significant change" if is_readable else "Not fully compared"
    return Comparison(
        summary=f"{'. '.join(change.text for change in changes) or unchanged}.",
        previous_headline=previous.headline,
        changes=tuple(changes),
        minor=tuple(change for change, is_significant in differing if not is_significant),
        limitations=tuple(_list_limitations(current, previous)),
        previous_measurements=previous.measurements,
    )
