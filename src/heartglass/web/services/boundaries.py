"""Manual correction of wave boundaries."""

from dataclasses import replace
from typing import Any

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.waves.beats import BOUNDARIES, Beats
from heartglass.web.schemas import Correction

BOUNDARY_NAMES = {
    "p_on": "P onset",
    "p_off": "P end",
    "qrs_on": "QRS onset",
    "qrs_off": "QRS end",
    "t_off": "T end",
}
_DEFAULT_P_DURATION_S, _MIN_WAVE_DURATION_S = 0.1, 0.02


def deserialize_beats(stored: dict[str, Any]) -> Beats:
    """The inverse of `Beats.to_dict`."""
    times: dict[str, Any] = {name: np.array(stored[name], float) for name in BOUNDARIES}
    return Beats(
        **times,
        p_waves=np.array(stored["p_waves"], float).reshape(-1, 2),
        typical=np.array(stored["typical"], bool),
        certainty=stored["certainty"],
    )


def apply_correction(beats: Beats, correction: Correction, seconds: float) -> Beats:
    """Move one boundary. `seconds` is the ECG's duration.

    With `correction.every_beat`, all typical beats shift by the same offset, which preserves
    beat-to-beat PR variation. A beat whose boundaries would be out of order is left unchanged.
    Intervals are medians over beats, so moving a single beat may not change them.
    """
    name, beat = correction.boundary, correction.beat
    if beat >= len(beats):
        raise HeartglassError(f"there is no beat {beat}: the ECG has {len(beats)}, counted from 0.")
    is_selected = np.arange(len(beats)) == beat
    # The correction of an ectopic beat is not propagated to other beats.
    to_all = correction.every_beat and bool(beats.typical[beat])
    moved = _shift_all_beats(beats, correction)
    is_valid = _is_ordered(moved, seconds)
    if not is_valid[beat]:
        raise HeartglassError(
            f"the {BOUNDARY_NAMES[name]} cannot be at {correction.seconds:.3f} s: the beat's waves "
            "would be out of order, or overlap the next beat. Move it less far."
        )
    is_selected = (is_selected | (beats.typical & to_all)) & is_valid
    times = {
        key: np.where(is_selected, getattr(moved, key), getattr(beats, key))
        for key in BOUNDARY_NAMES
    }
    certainty = {name.partition("_")[0]: 1.0} if to_all else {}
    result = replace(beats, **times, certainty=beats.certainty | certainty)
    return replace(result, p_waves=_merge_p_waves(beats, result))


def _shift_all_beats(beats: Beats, correction: Correction) -> Beats:
    """Apply the offset of `correction` to every beat, without validation."""
    name, beat = correction.boundary, correction.beat
    times = {key: getattr(beats, key) for key in BOUNDARY_NAMES}
    old = times[name]
    if correction.seconds is None:
        if name.startswith("qrs"):
            raise HeartglassError("a beat needs its QRS. Only a P or T wave can be absent.")
        absent = ("t_off",) if name == "t_off" else ("p_on", "p_off")
        times |= dict.fromkeys(absent, np.full(len(beats), np.nan))
    elif np.isnan(old[beat]):
        inserted = beats.qrs_on + correction.seconds - beats.qrs_on[beat]
        times[name] = np.where(np.isnan(old), inserted, old)
    else:
        times[name] = old + correction.seconds - old[beat]
    # An inserted P wave has one boundary; the default duration gives the other.
    times["p_on"] = np.where(
        np.isnan(times["p_on"]), times["p_off"] - _DEFAULT_P_DURATION_S, times["p_on"]
    )
    times["p_off"] = np.where(
        np.isnan(times["p_off"]), times["p_on"] + _DEFAULT_P_DURATION_S, times["p_off"]
    )
    times["p_off"] = np.minimum(times["p_off"], times["qrs_on"])
    return replace(beats, **times)


def _is_ordered(beats: Beats, seconds: float) -> np.ndarray:
    """Return a mask over beats. Tests for violations, so that NaN (an absent wave) passes."""
    earliest, latest = np.append(0, beats.qrs_off[:-1]), np.append(beats.qrs_on[1:], seconds)
    violations = [
        np.fmin(beats.p_on, beats.qrs_on) < earliest,
        beats.p_off - beats.p_on < _MIN_WAVE_DURATION_S,
        beats.qrs_off - beats.qrs_on < _MIN_WAVE_DURATION_S,
        (beats.r_peak < beats.qrs_on) | (beats.r_peak > beats.qrs_off),
        beats.t_off - beats.qrs_off < _MIN_WAVE_DURATION_S,
        np.fmax(beats.qrs_off, beats.t_off) > latest,
    ]
    return ~np.any(violations, axis=0)


def _merge_p_waves(old: Beats, new: Beats) -> np.ndarray:
    """Return the conducted P waves, plus the nonconducted ones that overlap none of them."""
    conducted = np.stack([new.p_on, new.p_off], axis=1)[~np.isnan(new.p_on)]
    nonconducted = old.p_waves[~np.isin(old.p_waves[:, 0], old.p_on)]
    covered = (
        (nonconducted[:, :1] < conducted[:, 1]) & (nonconducted[:, 1:] > conducted[:, 0])
    ).any(axis=1)
    waves = np.vstack([conducted, nonconducted[~covered]])
    return waves[waves[:, 0].argsort()]
