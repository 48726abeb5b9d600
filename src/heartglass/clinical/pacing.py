"""Pacing spikes in relation to the beats: the paced chamber, and loss of capture."""

from dataclasses import dataclass

import numpy as np

from heartglass.clinical.measurements import Measurements

# A spike's time minus the QRS onset. A spike inside the QRS is a fusion or a biventricular pulse.
_VENTRICULAR_S = (-0.08, 0.08)
_MAX_AV_DELAY_S = 0.4


@dataclass(frozen=True)
class Pacing:
    """Spike times in seconds. No QRS follows an `uncaptured` spike, although the trace is valid."""

    spikes: tuple[float, ...]
    atrial: tuple[float, ...]
    ventricular: tuple[float, ...]
    uncaptured: tuple[float, ...]


def classify_spikes(measurements: Measurements) -> Pacing | None:
    """Classify each pacing spike by the next QRS onset. None if there are no spikes."""
    if measurements.conditioned is None or not measurements.conditioned.spikes:
        return None
    ecg, beats = measurements.ecg, measurements.beats
    spikes = np.array(measurements.conditioned.spikes)
    onsets = np.append(beats.qrs_on, np.inf)
    delay = onsets[np.searchsorted(onsets, spikes - _VENTRICULAR_S[1])] - spikes
    is_ventricular = delay <= -_VENTRICULAR_S[0]
    is_atrial = ~is_ventricular & (delay <= _MAX_AV_DELAY_S)
    # A QRS that a gap or an end of the record cuts is not in `beats`.
    is_recorded = np.append(~np.isnan(ecg.signal).all(axis=0), False)
    window = ((spikes[:, None] + np.linspace(-0.1, _MAX_AV_DELAY_S + 0.2, 15)) * ecg.fs).astype(int)
    is_observed = is_recorded[np.clip(window, -1, ecg.samples)].all(axis=1)
    is_uncaptured = ~is_ventricular & ~is_atrial & is_observed
    groups = (spikes, spikes[is_atrial], spikes[is_ventricular], spikes[is_uncaptured])
    return Pacing(*(tuple(times.tolist()) for times in groups))
