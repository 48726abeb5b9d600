"""Flags from the ventricular network, which do not depend on finding beats."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from heartglass.clinical.red_flags.flag import RedFlag, create_flag
from heartglass.conditioning.runs import find_runs
from heartglass.ecg import Ecg
from heartglass.ecg.leads import select_independent_leads
from heartglass.waves import ventricular
from heartglass.waves.ventricular import FRAME_S, RhythmClass

# An episode is a run of frames over 0.5 that includes this many with this mean probability.
_VENTRICULAR_FRAMES, _VENTRICULAR_PROBABILITY = 4, 0.75
_ASYSTOLE_FRAMES, _ASYSTOLE_PROBABILITY = 7, 0.8
_ARREST_FRAMES = 12
_CERTAIN_PROBABILITY, SUSTAINED_S = 0.95, 3.0
_MAX_PLAUSIBLE_MV = 15


class Episode(NamedTuple):
    """`start` and `stop` are in seconds. `probability` is the mean over the best frames."""

    rhythm: RhythmClass
    start: float
    stop: float
    probability: float


@lru_cache(maxsize=1)
def preprocess_ecg(ecg: Ecg) -> np.ndarray:
    """The input that the ventricular and atrial networks share. Callers must not modify it."""
    # In a printed layout a derived limb lead can be the only valid one.
    leads = ecg.leads if np.isnan(ecg.signal).any() else select_independent_leads(ecg.leads)
    signal = ventricular.preprocess_signal(ecg.select(leads).signal, ecg.fs)
    # Rescale a record whose unit is wrong, such as microvolts read as millivolts.
    if not (np.abs(signal) > _MAX_PLAUSIBLE_MV).any():
        return signal
    size = np.percentile(np.abs(np.nan_to_num(signal)), 99)
    return signal / size if size > _MAX_PLAUSIBLE_MV else signal


def _find_confident_runs(
    probability: np.ndarray, frames: int, limit: float
) -> Iterator[tuple[slice, float]]:
    for run in map(slice, *find_runs(probability > 0.5, frames), strict=True):
        best = np.convolve(probability[run], np.full(frames, 1 / frames), "valid").max()
        if best >= limit:
            yield run, float(best)


def find_ventricular_episodes(probabilities: np.ndarray) -> list[Episode]:
    """The VF, VT and asystole episodes in an output of `classify_frames`, in order of time."""
    other, vt, vf, asystole, _ = np.nan_to_num(probabilities)
    runs = [
        (RhythmClass.VF if _contains_vf(vt[run], vf[run]) else RhythmClass.VT, run, best)
        for run, best in _find_confident_runs(
            vt + vf, _VENTRICULAR_FRAMES, _VENTRICULAR_PROBABILITY
        )
    ] + [
        (RhythmClass.ASYSTOLE, run, best)
        for run, best in _find_confident_runs(asystole, _ASYSTOLE_FRAMES, _ASYSTOLE_PROBABILITY)
    ]
    # Fine VF divides the probability between VF and asystole, and either is an arrest.
    for run, _ in _find_confident_runs(vt + vf + asystole, _ARREST_FRAMES, _ASYSTOLE_PROBABILITY):
        if not any(found.start < run.stop and run.start < found.stop for _, found, _ in runs):
            ventricular_mean, asystole_mean = (vt + vf)[run].mean(), asystole[run].mean()
            rhythm = RhythmClass.VF if ventricular_mean > asystole_mean else RhythmClass.ASYSTOLE
            runs.append((rhythm, run, float(max(ventricular_mean, asystole_mean))))
    episodes = [
        Episode(rhythm, run.start * FRAME_S, run.stop * FRAME_S, best)
        for rhythm, run, best in runs
        # A brief, doubtful burst before the first beats is an electrode making contact, not VF.
        if rhythm != RhythmClass.VF
        or run.start > 0
        or best >= _CERTAIN_PROBABILITY
        or (run.stop - run.start) * FRAME_S >= SUSTAINED_S
        or other[run.stop : run.stop + _ASYSTOLE_FRAMES].sum() < _ASYSTOLE_FRAMES / 2
    ]
    return sorted(episodes, key=lambda episode: episode.start)


def _contains_vf(vt: np.ndarray, vf: np.ndarray) -> bool:
    """Whether VF outweighs VT over the episode, or for 5 s of it."""
    return bool(vf.sum() > vt.sum() or (vf > 2 * vt).sum() * FRAME_S >= 5)


def flag_ventricular_episode(episode: Episode) -> RedFlag:
    """The flag of a VF or VT episode."""
    span = f"for {episode.stop - episode.start:.1f} s, from {episode.start:.1f} s"
    fields: dict[str, Any] = {
        "start": episode.start,
        "stop": episode.stop,
        "certain": episode.probability >= _CERTAIN_PROBABILITY,
    }
    if episode.rhythm == RhythmClass.VF:
        text = (
            f"Rapid waves without distinct QRS complexes run {span}. Polymorphic ventricular "
            "tachycardia looks the same. Check the patient now."
        )
        return create_flag("ventricular-fibrillation", text, code="VF", **fields)
    text = f"Fast, wide complexes run {span}. Treat as ventricular tachycardia until excluded."
    statement = "Ventricular tachycardia"
    return create_flag("wide-tachycardia", text, code="VT", statement=statement, **fields)
