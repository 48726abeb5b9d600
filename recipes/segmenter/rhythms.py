"""Rhythms that the annotated sets lack, rebuilt from their strips: extreme rates, wide and paced
beats, heart block, and no P waves at all."""

import numpy as np
from scipy import ndimage

from heartglass.ecg.filters import interpolate_samples, smooth_triangular
from heartglass.waves.segmenter import INPUT_FS as FS


def _find_onsets(mask: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff((mask > 0.5).astype(np.int8)) == 1)


def _sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _synthesize_ventricular_beats(
    cycles: np.ndarray, samples: int, rng: np.random.Generator, *, rr_spread: float
) -> np.ndarray:
    """Whole cycles without P waves, repeated with new lengths for QRS, ST-T and diastole."""
    _, _, qrs, st_t = cycles
    starts = np.append(_find_onsets(qrs), len(qrs))
    beats = max(len(starts) - 1, 1)
    rr_s = _sample_log_uniform(rng, 0.22, 2.5) if rng.random() < 0.6 else rng.uniform(0.5, 1.1)
    widen = rng.uniform(1.2, 2.0) if rng.random() < 0.25 else rng.uniform(0.85, 1.15)
    qrs_s = min(qrs.sum() / beats / FS * widen, 0.22, 0.55 * rr_s)
    st_t_s = min(0.31 * rr_s**0.4 * _sample_log_uniform(rng, 0.8, 1.45), 0.95 * (rr_s - qrs_s))
    diastole = np.clip(1 - qrs - st_t, 0, 1)
    diastole_s = np.full(len(starts), rr_s - qrs_s - st_t_s)
    if rr_spread:
        diastole_s = (diastole_s + 0.05) * rng.lognormal(0, rr_spread, len(starts))
    beat_of = np.searchsorted(starts, np.arange(len(qrs)), side="right")
    seconds = qrs * qrs_s / qrs.sum() + st_t * st_t_s / max(st_t.sum(), 1)
    seconds = (seconds + diastole * diastole_s[beat_of] / max(diastole.sum(), 1)) * beats
    time_map = np.concatenate([[0], np.cumsum(seconds + 1e-5)]) * FS
    positions = (np.arange(samples) + rng.uniform(0, time_map[-1])) % time_map[-1]
    return interpolate_samples(cycles, np.interp(positions, time_map, np.arange(len(time_map))))


def _synthesize_atrial_waves(samples: int, rng: np.random.Generator) -> np.ndarray:
    """Fibrillatory or flutter waves with a peak near 1."""
    modulation = (
        rng.choice([0.0, 1.0, 1.0]) * 8 * smooth_triangular(rng.normal(size=(2, samples)), FS, 0.2)
    )
    phase = 2 * np.pi * np.cumsum(rng.uniform(4, 8) + modulation[0]) / FS
    return sum(np.sin(k * phase) / k**1.5 for k in (1, 2, 3)) * (1 + 0.4 * modulation[1])


def _sample_p_onsets(
    qrs_onsets: np.ndarray, width: int, samples: int, rng: np.random.Generator
) -> list:
    rr = np.median(np.diff(qrs_onsets)) if len(qrs_onsets) > 1 else 2.5 * FS
    pr = width + _sample_log_uniform(rng, 0.01, max(min(0.28, 0.3 * rr / FS - 0.07), 0.011)) * FS
    kind = rng.random()
    if kind < 0.2 and rr > 0.55 * FS:  # A PR that is very long, or that grows as in Wenckebach
        longest = min(rng.uniform(0.28, 0.5) * FS, 0.55 * rr)
        cycle = np.linspace(rng.choice([pr, longest]), longest, rng.integers(3, 7))
        return list(qrs_onsets - np.resize(cycle, len(qrs_onsets)))
    if rr < FS or kind < 0.45:
        return list(qrs_onsets - pr)
    if kind < 0.7:  # 2:1 block
        return [*(qrs_onsets - pr), *(qrs_onsets - pr + rr / 2), *(qrs_onsets[:1] - pr - rr / 2)]
    return list(np.arange(rng.uniform(0, FS / 2), samples, rng.uniform(0.5, 0.95) * FS))


def synthesize_rhythm(
    strip: np.ndarray, samples: int, rng: np.random.Generator
) -> np.ndarray | None:
    """A new rhythm made of the strip's own waves, or None if it lacks enough marked beats."""
    onsets = _find_onsets(strip[2])
    if len(onsets) < 3:
        return None
    cycles = strip[:, onsets[0] - 1 : onsets[-1] - 1].copy()
    if np.isnan(cycles).any() or cycles[3].sum() < 0.1 * FS * len(onsets):
        return None
    signal, index = cycles[0], np.arange(cycles.shape[1])
    signal -= np.linspace(0, signal[-1] - signal[0], len(signal))
    in_p = cycles[1] > 0
    p_shapes = signal - np.interp(index, index[~in_p], signal[~in_p])
    p_spans = ndimage.find_objects(ndimage.label(in_p)[0])
    signal -= p_shapes
    cycles[1] = 0

    atria = rng.choice(["sinus", "fibrillating", "silent"], p=[0.65, 0.2, 0.15])
    # Some rhythms with P waves are irregular too, or irregularity alone would mean "no P".
    rr_spread = 0.6 if atria == "fibrillating" else rng.choice([0, 0, 0, 0.25, 0.5])
    out = _synthesize_ventricular_beats(cycles, samples, rng, rr_spread=rr_spread)
    qrs_onsets, size = _find_onsets(out[2]), np.ptp(signal)
    rr = samples / max(len(qrs_onsets), 1)
    if atria == "fibrillating":
        out[0] += (
            _synthesize_atrial_waves(samples, rng) * size * _sample_log_uniform(rng, 0.01, 0.08)
        )
    elif atria == "sinus" and p_spans and rr > 0.36 * FS:
        shape = p_shapes[p_spans[rng.integers(len(p_spans))]] * _sample_log_uniform(rng, 0.6, 1.8)
        width = max(round(len(shape) * rng.uniform(0.8, 1.1)), 2)
        shape = np.interp(np.linspace(0, len(shape) - 1, width), np.arange(len(shape)), shape)
        if rr < 1.2 * FS and len(qrs_onsets) > 3 and rng.random() < 0.2:
            _drop_beat(out, rng.choice(qrs_onsets[1:-1]))
        for onset in np.round(_sample_p_onsets(qrs_onsets, width, samples, rng)).astype(int):
            inside = slice(max(-onset, 0), max(min(samples - onset, width), 0))
            span = np.arange(onset, onset + width)[inside]
            out[0, span] += shape[inside]
            out[1, span] = np.nan if out[2, span].sum() > 2 else 1
    if rng.random() < 0.1:
        spikes = np.maximum(_find_onsets(out[2]) - rng.integers(0, 4), 0)
        out[0, spikes] += size * rng.normal(0, 1.5) * rng.uniform(0.5, 1, len(spikes))
    return out


def _drop_beat(strip: np.ndarray, onset: int) -> None:
    """Flatten the QRS and T wave that start at `onset`."""
    active = strip[2, onset + 1 :] + strip[3, onset + 1 :] > 0.2
    end = onset + 1 + int(np.argmin(active))
    strip[0, onset:end] = np.linspace(strip[0, onset], strip[0, end], end - onset)
    strip[2:, onset : end + 1] = 0
