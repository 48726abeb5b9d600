"""Premature beats: the model's output for the record, combined with the class of each beat."""

from collections.abc import Iterator

import numpy as np
from scipy.special import logit

from heartglass.clinical.measurements import Measurements, compute_rr_intervals
from heartglass.interpretation.statements.observations import Observations
from heartglass.interpretation.statements.statement import Statement
from heartglass.waves import beat_classes, detector

# Code: (origin, beat class, the log-odds from which a beat counts as that class).
_ORIGINS = {"PVC": ("ventricular", "V", 1.5), "PAC": ("atrial", "S", -2.0)}
_PREFERRED_LEADS, _MAX_LEADS = ("II", "V1", "I", "V5"), 4
_MAX_GAP_FRACTION, _BEAT_HALF_WIDTH_S = 0.3, 0.3
_DEFINITE_LOGITS, _MAX_PENALTY_LOGITS = 0.3, 2.5
# The steps between the indices of ectopic beats, as digits.
_PATTERNS = {"bigeminy": "22", "trigeminy": "33", "couplets": "1"}


def compute_beat_margins(measurements: Measurements) -> dict[str, np.ndarray]:
    """For "PVC" and "PAC", each beat's log-odds above its limit. Needs a continuous lead."""
    ecg, times = measurements.ecg, measurements.beats.r_peak
    is_gap = np.isnan(ecg.signal)
    gap_fractions = is_gap.mean(axis=1) - is_gap.all(axis=0).mean()
    usable = [k for k, gap in zip(ecg.leads, gap_fractions, strict=True) if gap < _MAX_GAP_FRACTION]
    usable = [lead for lead in usable if lead in measurements.leads]
    leads = sorted(usable, key=lambda lead: lead not in _PREFERRED_LEADS)[:_MAX_LEADS]
    if not leads or len(times) < beat_classes.MIN_BEATS:
        return {}
    signal = ecg.select(leads).signal
    features = beat_classes.extract_beat_features(detector.preprocess_signal(signal, ecg.fs), times)
    probabilities = np.clip(beat_classes.predict_class_probabilities(features), 1e-5, 1 - 1e-5)
    # An interpolated gap alters the shape of a beat, and a beat after a gap has no known interval.
    samples = (times[:, None] + np.linspace(-1, 1, 7) * _BEAT_HALF_WIDTH_S) * ecg.fs
    is_cut = np.isnan(signal.take(samples.astype(int), axis=1, mode="clip")).any(axis=(0, 2))
    is_untimed = np.isnan(np.r_[np.nan, compute_rr_intervals(ecg, measurements.beats)])
    probabilities[is_cut] = probabilities[is_untimed, beat_classes.CLASSES.index("S")] = 1e-5
    return {
        code: logit(probabilities[:, beat_classes.CLASSES.index(beat_class)]) - limit
        for code, (_, beat_class, limit) in _ORIGINS.items()
    }


def _describe_ectopy(origin: str, indices: np.ndarray) -> str:
    if len(indices) == 1:
        return f"Premature {origin} beat"
    steps = "".join(map(str, np.minimum(np.diff(indices), 9)))
    patterns = [name for name, sequence in _PATTERNS.items() if sequence in steps]
    return f"Premature {origin} beats" + (f" with {' and '.join(patterns)}" if patterns else "")


def build_ectopy_statements(observations: Observations) -> Iterator[Statement]:
    beats = observations.measurements.beats
    # In one lead artefact resembles ectopy, so a normal-rhythm output raises the limit.
    normal = observations.outputs.get("NORM") if len(observations.leads) == 1 else None
    penalty = min(max(normal.margin, 0), _MAX_PENALTY_LOGITS) if normal else 0
    for code, (origin, *_) in _ORIGINS.items():
        output, margins = observations.outputs.get(code), observations.beat_margins.get(code)
        scores = [] if output is None else [output.margin]
        scores += [] if margins is None else [float(margins.max())]
        score = sum(scores) / max(len(scores), 1)
        score -= penalty
        if score <= 0:
            continue
        indices = np.empty(0, int) if margins is None else np.flatnonzero(margins > 0)
        facts = [
            f"{len(indices)} of {len(beats)} beats, from {beats.r_peak[i]:.1f} s."
            for i in indices[:1]
        ]
        yield observations.create_statement(
            code,
            _describe_ectopy(origin, indices),
            definite=score >= _DEFINITE_LOGITS,
            label=code if output and output.called else None,
            measured=len(indices) > 0,
            facts="".join(facts),
        )
