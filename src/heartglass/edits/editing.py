"""`edit` and the registry of edits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any, Literal

import numpy as np

from heartglass.ecg import Ecg
from heartglass.edits import delta, ectopy, flutter, shape, timing
from heartglass.edits.qrs_waves import set_wave_height
from heartglass.edits.territory import Territory
from heartglass.edits.trace import Trace
from heartglass.errors import HeartglassError, check_choice
from heartglass.waves.beats import Beats

EditValue = float | str


@dataclass(frozen=True)
class EditDefinition:
    """`measurement` is what it sets: a `Measurements` field, or a function of the trace.

    `presets` are its named values.
    """

    function: Callable[..., Trace]
    kind: Literal["timing", "axis", "shape", "pattern"]
    measurement: str | Callable[[Trace], float] | None = None
    presets: Mapping[str, EditValue] = field(default_factory=dict)


_NORMAL: dict[str, EditValue] = {"normal": "normal"}
# In the order in which they are applied, so that no edit undoes an earlier one.
EDITS = {
    "ectopic_count": EditDefinition(
        ectopy.set_ectopic_count, "pattern", ectopy.count_ectopic_beats
    ),
    "flutter_height": EditDefinition(
        flutter.set_flutter_height, "pattern", flutter.measure_flutter_height
    ),
    "qrs_shape": EditDefinition(shape.set_qrs_shape, "shape", presets=_NORMAL),
    **{
        f"{wave}_wave": EditDefinition(partial(set_wave_height, wave), "shape", presets=_NORMAL)
        for wave in "rqs"
    },
    "t_wave": EditDefinition(
        shape.set_t_wave, "shape", presets=_NORMAL | {"flat": 0, "inverted": -1}
    ),
    "st": EditDefinition(shape.set_st_level, "shape", presets=_NORMAL),
    "delta_wave": EditDefinition(delta.add_delta_wave, "pattern"),
    "delta_duration": EditDefinition(delta.set_delta_duration, "pattern", delta.measure_delta_wave),
    "axis": EditDefinition(shape.set_axis, "axis", "axis"),
    "rhythm": EditDefinition(
        timing.set_rr_irregularity, "timing", "rr_irregularity", {"regular": 0, "irregular": 20}
    ),
    "rate": EditDefinition(timing.set_heart_rate, "timing", "heart_rate"),
    "qrs": EditDefinition(timing.set_qrs_duration, "timing", "qrs"),
    "qt": EditDefinition(timing.set_qt_interval, "timing", "qt"),
    "qtc": EditDefinition(timing.set_qtc_interval, "timing", "qtc"),
    "p_wave": EditDefinition(shape.set_p_wave, "shape", presets=_NORMAL | {"absent": 0}),
    "pr": EditDefinition(timing.set_pr_interval, "timing", "pr"),
    "flutter": EditDefinition(flutter.add_flutter_waves, "pattern"),
    "ectopic_beat": EditDefinition(ectopy.insert_ectopic_beat, "pattern"),
}
# These come first to remove a pattern, and otherwise last, since a timing edit would change it.
_SIZE_EDITS = ("ectopic_count", "flutter_height")


def get_current_value(trace: Trace, name: str) -> float | None:
    """The current value of the measurement that the edit `name` sets."""
    entry = EDITS[name]
    if callable(entry.measurement):
        return entry.measurement(trace)
    measured = trace.timing if entry.kind == "timing" else trace.measurements
    return getattr(measured, entry.measurement) if entry.measurement else None


def apply_edit(
    trace: Trace, name: str, value: EditValue, *, leads: Territory = None, seed: int = 0
) -> Trace:
    entry = EDITS[name]
    if isinstance(value, str) and value.lower() in entry.presets:
        value = entry.presets[value.lower()]
    elif not isinstance(value, Real) or isinstance(value, bool):
        presets = "".join(f' or "{preset}"' for preset in entry.presets)
        raise HeartglassError(f"{name} must be a number{presets}; got {value!r}.")
    if entry.kind == "shape":
        return entry.function(trace, value, leads)
    if name == "rhythm":
        return entry.function(trace, value, np.random.default_rng(seed))
    return entry.function(trace, value)


def apply_sham(trace: Trace, name: str, value: EditValue, *, seed: int = 0) -> Trace:
    """Apply a timing edit and revert it, which leaves only its processing artefacts."""
    check_choice("an edit with a sham", name, [n for n, e in EDITS.items() if e.kind == "timing"])
    edited, before = apply_edit(trace, name, value, seed=seed), get_current_value(trace, name)
    undo = None if name == "rhythm" else lambda t: EDITS[name].function(t, before)
    return timing.revert_timing_edit(trace, edited, undo, np.random.default_rng(seed))


def edit(
    ecg: Ecg,
    *,
    leads: Territory = None,
    sham: bool = False,
    seed: int = 0,
    beats: Beats | None = None,
    **changes: Any,
) -> Ecg:
    """A copy of `ecg` with clinical changes, such as `pr=240` or `t_wave="inverted"`.

    `leads` confines the shape edits to a territory or a list of leads. `sham` applies the
    timing edits and then reverts them. `beats` replaces the automatic boundaries.
    """
    return edit_trace(ecg, leads=leads, sham=sham, seed=seed, beats=beats, **changes).ecg


def edit_trace(
    ecg: Ecg, *, leads: Territory, sham: bool, seed: int, beats: Beats | None, **changes: Any
) -> Trace:
    """Like `edit`, but the result also has the wave boundaries, moved by the edits."""
    if not isinstance(ecg, Ecg):
        raise HeartglassError(f"`ecg` must be an Ecg; got {type(ecg).__name__}. Use hg.read(path).")
    if not changes:
        raise HeartglassError(
            f"pass at least one edit keyword, such as pr=160: {', '.join(EDITS)}."
        )
    for name in changes:
        check_choice("an edit", name, EDITS)
    if {"qt", "qtc"} <= set(changes):
        raise HeartglassError("`qt` and `qtc` set the same interval. Pass only one of them.")
    if leads is not None and all(EDITS[name].kind != "shape" for name in changes):
        raise HeartglassError(
            "`leads` is for shape edits: the other edits are the same in all leads. Omit it."
        )
    trace = Trace.from_ecg(ecg, beats)
    names = [name for name in EDITS if name in changes]
    for name in sorted(names, key=lambda name: name in _SIZE_EDITS and changes[name] != 0):
        if sham:
            trace = apply_sham(trace, name, changes[name], seed=seed)
        else:
            trace = apply_edit(trace, name, changes[name], leads=leads, seed=seed)
    return trace
