"""Interventions that interpolate one feature by `fraction` (0-1) from recorded to `value`."""

from dataclasses import dataclass, replace

import numpy as np

from heartglass.clinical.amplitudes import Amplitudes, measure_amplitudes
from heartglass.clinical.quantities import format_with_unit
from heartglass.clinical.vocabulary import get_display_name
from heartglass.ecg.leads import CHEST, TERRITORIES
from heartglass.edits.editing import EDITS, EditValue, apply_edit, get_current_value
from heartglass.edits.territory import resolve_territory
from heartglass.edits.trace import Trace, require_measurement


@dataclass(frozen=True)
class ScalarFeature:
    """A scalar feature: its edit, its normal value, a low and a high abnormal value, and `step`,
    the smallest clinically noticeable change.
    """

    edit: str
    name: str
    unit: str
    normal: float
    low: float
    high: float
    step: float


# Patterns that a normal ECG lacks. They are interventions only, and not contextual features.
PATTERN_FEATURES = {
    "delta_wave": ScalarFeature("delta_duration", "Delta wave", "ms", 0, 0, 60, 30),
    "flutter_waves": ScalarFeature("flutter_height", "Flutter wave height", "mV", 0, 0, 0.3, 0.2),
    "ectopic_beats": ScalarFeature("ectopic_count", "Ectopic beat count", "", 0, 0, 1, 3),
}
# No measurement tells these from a bundle branch block, or from P and T waves at 2:1. They are
# tried only for a label whose name has one of the words.
_LABEL_WORDS = {"delta_wave": ("wpw", "excitation", "delta"), "flutter_waves": ("flutter",)}
SCALAR_FEATURES = {
    "pr_interval": ScalarFeature("pr", "PR", "ms", 160, 100, 320, 40),
    "qrs_duration": ScalarFeature("qrs", "QRS", "ms", 90, 70, 180, 20),
    "qt_interval": ScalarFeature("qtc", "QTc", "ms", 410, 340, 560, 40),
    "axis": ScalarFeature("axis", "Axis", "°", 45, -75, 130, 30),
    "rate": ScalarFeature("rate", "Rate", "bpm", 72, 38, 150, 12),
    "rhythm": ScalarFeature("rhythm", "RR irregularity", "%", 0, 0, 30, 10),
    **PATTERN_FEATURES,
}
# Shape features: (edit, fields of `Amplitudes` that measure it, display name).
SHAPE_FEATURES = {
    "p_wave": ("p_wave", ("p",), "P waves"),
    "qrs_shape": ("qrs_shape", ("r", "q", "s"), "QRS complexes"),
    "st_segment": ("st", ("st_60",), "ST segments"),
    "t_wave": ("t_wave", ("t",), "T waves"),
}
# For each field of `Amplitudes`: its display name, and the smallest noticeable change in mV.
_AMPLITUDES = {
    "p": ("P height", 0.06),
    "q": ("Q depth", 0.4),
    "r": ("R height", 0.4),
    "s": ("S depth", 0.4),
    "st_60": ("ST level", 0.1),
    "t": ("T height", 0.2),
}
_TERRITORIES = ("inferior", "anterior", "lateral")
_MIN_CHANGE_MV, _MIN_Q_MV, _PROFILE_POINTS = 0.03, 0.1, 21


def wrap_degrees(degrees: float) -> float:
    """Return the equivalent angle from -180 to 180 degrees."""
    return (degrees + 180) % 360 - 180


@dataclass(frozen=True)
class InterventionRange:
    """An intervention in clinical units. `values` are at evenly spaced fractions from 0 to 1.

    `lead` is where an amplitude is measured.
    """

    name: str
    unit: str
    values: tuple[float, ...]
    step: float
    lead: str | None = None

    @property
    def start(self) -> float:
        return self.values[0]

    @property
    def end(self) -> float:
        return self.interpolate(1)

    def compute_change(self, fraction: float) -> float:
        grid = np.linspace(0, 1, len(self.values))
        return float(np.interp(fraction, grid, self.values)) - self.start

    def interpolate(self, fraction: float) -> float:
        value = self.start + self.compute_change(fraction)
        return wrap_degrees(value) if self.unit == "°" else value

    def format_value(self, fraction: float) -> str:
        return format_with_unit(self.interpolate(fraction), self.unit).strip()

    def describe(self, fraction: float) -> str:
        """Return text such as "PR from 248 ms to 200 ms"; "" if both values print alike."""
        start, end = self.format_value(0), self.format_value(fraction)
        name = self.name.lower() if self.name[1].islower() else self.name
        return f"{name} from {start} to {end}" * (start != end)


def _compute_change(before: Amplitudes, after: Amplitudes, field: str) -> float:
    change = abs((getattr(after, field) or 0.0) - (getattr(before, field) or 0.0))
    # A small initial R wave turns a Q wave into an S wave of the same depth.
    depth_change = abs(after.q + after.s - before.q - before.s)
    return min(change, depth_change) if field in ("q", "s") else change


def _measure_blend(
    trace: Trace, full_trace: Trace, fraction: float, leads: list[str]
) -> dict[str, Amplitudes]:
    """Measure `leads` of the median beat after `fraction` of an additive edit."""
    before, after = trace.measurements.median, full_trace.measurements.median
    assert before is not None and after is not None
    first, last = before.ecg.select(leads), after.ecg.select(leads)
    blend = first.with_signal(first.signal + fraction * (last.signal - first.signal))
    return measure_amplitudes(replace(before, ecg=blend))


@dataclass(frozen=True)
class Intervention:
    """`wave` restricts a "qrs_shape" intervention to the "q", "r" or "s" wave."""

    feature: str
    value: EditValue
    leads: str | None = None
    fraction: float = 1.0
    wave: str | None = None

    @property
    def edit(self) -> str:
        if self.wave:
            return f"{self.wave}_wave"
        return (
            SCALAR_FEATURES[self.feature].edit
            if self.feature in SCALAR_FEATURES
            else SHAPE_FEATURES[self.feature][0]
        )

    @property
    def order(self) -> tuple[int, str]:
        return list(EDITS).index(self.edit), self.leads or ""

    def apply(self, trace: Trace, *, seed: int = 0, full_trace: Trace | None = None) -> Trace:
        """Apply to `trace`. `full_trace` is the cached result for `fraction` = 1, if available."""
        if self.feature in SCALAR_FEATURES:
            value = (
                self.value
                if self.fraction == 1
                else self._get_scalar_range(trace).interpolate(self.fraction)
            )
            return apply_edit(trace, self.edit, value, seed=seed)
        full_trace = full_trace or apply_edit(trace, self.edit, self.value, leads=self.leads)
        # A shape edit is additive, so a fraction of it is a linear interpolation.
        return full_trace.add_signal(
            (self.fraction - 1) * (full_trace.independent_ecg.signal - trace.independent_ecg.signal)
        )

    def _get_scalar_range(self, trace: Trace) -> InterventionRange:
        scalar = SCALAR_FEATURES[self.feature]
        start, end = (
            require_measurement(get_current_value(trace, scalar.edit), scalar.name),
            float(self.value),
        )
        end = start + wrap_degrees(end - start) if scalar.edit == "axis" else end
        return InterventionRange(scalar.name, scalar.unit, (start, end), scalar.step)

    def get_range(self, trace: Trace, full_trace: Trace) -> InterventionRange:
        """Return the range. A shape feature has the amplitude that changes most at `fraction`."""
        if self.feature in SCALAR_FEATURES:
            return self._get_scalar_range(trace)
        before, after = trace.measurements.leads, full_trace.measurements.leads
        leads = [
            lead
            for lead in resolve_territory(trace, self.leads)
            if lead in before and lead in after
        ]
        if not leads:
            return InterventionRange(SHAPE_FEATURES[self.feature][2], "mV", (0.0, 0.0), 1.0)
        leads = [lead for lead in leads if lead != "aVR"] or leads
        # A P-wave edit can change the median beat's length; its height is linear in `fraction`.
        is_linear = self.feature == "p_wave"
        edited = after if is_linear else _measure_blend(trace, full_trace, self.fraction, leads)

        fields = SHAPE_FEATURES[self.feature][1]
        changes = {
            (lead, field): _compute_change(before[lead], edited[lead], field)
            for lead in leads
            for field in fields
        }
        min_change = max(_MIN_CHANGE_MV, max(changes.values()) / 4)

        def rank_change(key: tuple[str, str]) -> tuple[bool, bool, float]:
            # An initial R wave in place of a Q wave is the clinically decisive change.
            is_new_r = key[1] == "r" and before[key[0]].q >= _MIN_Q_MV and not edited[key[0]].q
            is_new_r &= changes[key] > 0
            return is_new_r, key[1] == self.wave and changes[key] >= min_change, changes[key]

        lead, field = max(changes, key=rank_change)
        inner = () if is_linear else np.linspace(0, 1, _PROFILE_POINTS)[1:-1]
        states = [before, *(_measure_blend(trace, full_trace, k, [lead]) for k in inner), after]
        values = tuple(getattr(state[lead], field) or 0.0 for state in states)
        name, step = _AMPLITUDES[field]
        name = f"{name} in {lead}" if len(trace.leads) > 1 else name
        return InterventionRange(name, "mV", values, step, lead)

    def name_waves(self, trace: Trace) -> str:
        """Return text such as "T waves" or "R waves in II, III and aVF" for a shape feature."""
        waves = f"{self.wave.upper()} waves" if self.wave else SHAPE_FEATURES[self.feature][2]
        if self.leads is None:
            return waves
        *others, last = resolve_territory(trace, self.leads)
        return f"{waves} in {', '.join(others)}{' and ' if others else ''}{last}"

    def describe(self, trace: Trace, value_range: InterventionRange) -> str:
        change = value_range.describe(self.fraction)
        if self.feature in SCALAR_FEATURES:
            return change or f"{value_range.name} changed by under the resolution"
        extent = "changed"
        if self.value == "normal":
            extent = "made normal" if self.fraction == 1 else "made more normal"
        return f"{self.name_waves(trace)} {extent} ({change or 'by under 0.01 mV'})"


def list_local_interventions(trace: Trace, edit: Intervention) -> list[list[Intervention]]:
    """Return the next restrictions of a normalizing edit, in groups by preference.

    All leads are restricted to a territory, preferably with one QRS wave; a territory to one lead.
    """
    if edit.value != "normal" or edit.feature == "p_wave" or edit.leads in CHEST:
        return []
    if edit.leads:
        # A limb lead cannot change alone.
        leads = [lead for lead in resolve_territory(trace, edit.leads) if lead in CHEST]
        return [[replace(edit, leads=lead) for lead in leads]]
    recorded = set(trace.recorded_leads)
    territories = [
        replace(edit, leads=name)
        for name in _TERRITORIES
        if recorded & set(TERRITORIES[name]) and recorded - set(TERRITORIES[name])
    ]
    waves = "rqs" if edit.feature == "qrs_shape" else ""
    return [[replace(local, wave=wave) for local in territories for wave in waves], territories]


def _list_scalar_features(target: str) -> dict[str, ScalarFeature]:
    name = f"{target} {get_display_name(target)}".lower()
    excluded = [k for k, words in _LABEL_WORDS.items() if not any(word in name for word in words)]
    return {key: scalar for key, scalar in SCALAR_FEATURES.items() if key not in excluded}


def list_normalizing_interventions(trace: Trace, target: str) -> list[Intervention]:
    """Return one intervention per feature, except for near-normal or unmeasurable scalars."""
    interventions = [Intervention(feature, "normal") for feature in SHAPE_FEATURES]
    for feature, scalar in _list_scalar_features(target).items():
        current = get_current_value(trace, scalar.edit)
        if current is not None and abs(current - scalar.normal) > scalar.step / 4:
            interventions.append(Intervention(feature, scalar.normal))
    return interventions


def list_abnormal_interventions(target: str) -> list[Intervention]:
    interventions = [
        Intervention("p_wave", 0),
        Intervention("p_wave", 2.5),
        Intervention("qrs_shape", 0.3),
        Intervention("qrs_shape", 2.5),
    ]
    interventions += [Intervention("t_wave", -1), Intervention("t_wave", 0)]
    interventions += [Intervention("t_wave", -1, territory) for territory in _TERRITORIES]
    interventions += [
        Intervention("st_segment", level, territory)
        for level in (-0.25, 0.4)
        for territory in _TERRITORIES
    ]
    for feature, scalar in _list_scalar_features(target).items():
        interventions += [
            Intervention(feature, end) for end in (scalar.low, scalar.high) if end != scalar.normal
        ]
    return interventions


def build_opposite_intervention(trace: Trace, feature: str) -> Intervention:
    """Build the intervention that makes an abnormal scalar normal, or a normal one abnormal.

    Shapes are made normal, except that an existing P wave is removed.
    """
    if feature not in SCALAR_FEATURES:
        return Intervention(feature, 0 if feature == "p_wave" and trace.timing.pr else "normal")
    scalar = SCALAR_FEATURES[feature]
    current = get_current_value(trace, scalar.edit)
    is_normal = current is not None and abs(current - scalar.normal) < scalar.step
    return Intervention(
        feature, (scalar.high + scalar.normal) / 2 + scalar.step if is_normal else scalar.normal
    )
