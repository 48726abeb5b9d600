"""Per-beat, per-window and per-tick features, extracted in one streaming pass over the signal."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from heartglass.clinical.red_flags.ventricular import find_ventricular_episodes
from heartglass.conditioning import condition_ecg
from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps, remove_baseline, resample
from heartglass.errors import HeartglassError
from heartglass.formats.recording import EcgStream
from heartglass.holter import spans
from heartglass.models.model import Model
from heartglass.waves import beat_classes, beat_rhythm, detector, ventricular
from heartglass.waves.detector import FS

WINDOW_S = 10
_WINDOWS_PER_BLOCK = 30
# Block overlap: the receptive field of the filters and the networks, plus several RR intervals.
_MARGIN_S = 8
_DUPLICATE_BEAT_S = 0.1
_MAX_MEAN_MV = 5
# The single-lead model costs as much as all other steps, so it scores only the windows in which a
# beat's logit of AF or flutter, or the detector's error rate, exceeds these values.
_MIN_ATRIAL_LOGIT, MIN_NOISY_ERROR_RATE = -2.0, 0.05
# A day has 8,640 strips, so a brief episode of the ventricular network must be more probable than
# in one strip. The beat classifier finds brief runs too.
_BRIEF_EPISODE_S, _MIN_BRIEF_PROBABILITY = 5, 0.95
_MIN_DOUBTFUL_PROBABILITY = 0.15
# A ventricular pacing spike precedes its R peak by at most this. An atrial one comes earlier.
_MAX_SPIKE_TO_PEAK_S, _MAX_ATRIAL_SPIKE_TO_PEAK_S = 0.14, 0.35


class BeatOutputs(NamedTuple):
    """Per beat: class `probabilities` (beats, classes) and `rhythm` logits (beats, outputs).

    `likeness` is the QRS's correlation with the template.
    """

    times: np.ndarray
    probabilities: np.ndarray
    likeness: np.ndarray
    rhythm: np.ndarray

    def get_logits(self, output: str) -> np.ndarray:
        return self.rhythm[:, beat_rhythm.OUTPUTS.index(output)]


class WindowOutputs(NamedTuple):
    """Per-window outputs: the AF logit `af`, and `noisy`, the best lead's NOISY probability.

    Both are 0 in a window that was not scored. `error_rate` is the expected fraction of beat
    detections that are wrong.
    """

    af: np.ndarray
    noisy: np.ndarray
    error_rate: np.ndarray


@dataclass(frozen=True)
class ScanFeatures:
    """`edges` bound the windows, and `spikes` are the pacing spikes, both in seconds.

    Per tick, `missing` marks where no lead is valid and `rhythm_classes` has a `RhythmClass`.
    `doubtful_peaks` are the times of the detector's candidates that did not count as beats.
    """

    beats: BeatOutputs
    windows: WindowOutputs
    edges: np.ndarray
    missing: np.ndarray
    rhythm_classes: np.ndarray
    spikes: np.ndarray
    doubtful_peaks: np.ndarray
    digest: str

    @property
    def ventricular(self) -> np.ndarray:
        """The tick mask of VF and VT."""
        return np.isin(
            self.rhythm_classes, [ventricular.RhythmClass.VF, ventricular.RhythmClass.VT]
        )

    def mark_paced_beats(self) -> tuple[np.ndarray, np.ndarray]:
        """Whether each beat follows a pacing spike, and whether that spike is ventricular."""
        times = self.beats.times
        delays = times - np.r_[-np.inf, self.spikes][np.searchsorted(self.spikes, times + 0.02)]
        return delays < _MAX_ATRIAL_SPIKE_TO_PEAK_S, delays < _MAX_SPIKE_TO_PEAK_S


def extract_features(
    stream: EcgStream, leads: Sequence[str], model: Model, progress: Callable[[float], None]
) -> ScanFeatures:
    edges = np.append(np.arange(round(stream.seconds / WINDOW_S)) * WINDOW_S, stream.seconds)
    digest = hashlib.sha256(repr((stream.template.fs, tuple(leads))).encode())
    blocks, deviations, last_beat_s = [], [], -np.inf
    for first in range(0, len(edges) - 1, _WINDOWS_PER_BLOCK):
        block_edges = edges[first : first + _WINDOWS_PER_BLOCK + 1]
        start_s = (
            round(max(block_edges[0] - _MARGIN_S, 0) * stream.template.fs) / stream.template.fs
        )
        ecg = stream.crop(start_s, block_edges[-1] + _MARGIN_S).select(leads)
        digest.update(ecg.signal.data)
        # Before conditioning, which would mask a signal in the wrong unit as artefact.
        sampled = interpolate_gaps(ecg.signal[:, :: max(round(ecg.fs / 10), 1)])
        deviations.append(np.abs(remove_baseline(sampled, 10, 0.5)).mean(axis=1).min())
        blocks.append(block := _extract_block(ecg, start_s, block_edges, last_beat_s, model))
        last_beat_s = block.beats.times.max(initial=last_beat_s)
        progress(block_edges[-1] / stream.seconds)
    if (deviation := np.median(deviations)) > _MAX_MEAN_MV:
        raise HeartglassError(
            f"the mean deviation from the baseline is {deviation:.3g} mV, so the unit or gain "
            "is probably wrong. Pass the correct one with `unit` or --unit."
        )
    return ScanFeatures(
        BeatOutputs(*map(np.concatenate, zip(*(b.beats for b in blocks), strict=True))),
        WindowOutputs(*map(np.concatenate, zip(*(b.windows for b in blocks), strict=True))),
        edges,
        np.concatenate([block.missing for block in blocks]),
        np.concatenate([block.rhythm_classes for block in blocks]),
        np.concatenate([block.spikes for block in blocks]),
        np.concatenate([block.doubtful_peaks for block in blocks]),
        digest.hexdigest(),
    )


def _extract_block(
    source: Ecg, start_s: float, edges: np.ndarray, last_beat_s: float, model: Model
) -> ScanFeatures:
    """The features between `edges`. `source` begins at `start_s` and includes the margins."""
    conditioned = condition_ecg(source)
    ecg, spikes = conditioned.ecg, start_s + np.array(conditioned.spikes)
    signal = resample(interpolate_gaps(ecg.signal), ecg.fs, FS)
    filtered = detector.preprocess_signal(signal, FS)
    indices = (np.arange(signal.shape[1]) * ecg.fs / FS).astype(int)
    is_invalid = np.isnan(ecg.signal.take(indices, axis=1, mode="clip"))
    # A lead that is invalid throughout would still get a small weight in each network.
    rows = np.flatnonzero(~is_invalid.all(axis=1) | is_invalid.all())
    signal, filtered, is_invalid = signal[rows], filtered[rows], is_invalid[rows]
    peaks = detector.find_peaks(filtered)
    beats = _classify_beats(filtered, peaks.beats)
    candidates = peaks.times[peaks.probabilities > _MIN_DOUBTFUL_PROBABILITY]
    doubtful = start_s + np.setdiff1d(candidates, peaks.beats)
    windows = _score_windows(model, ecg, signal, peaks, beats, edges - start_s)

    tick_times = np.arange(*spans.to_ticks(edges[[0, -1]])) / spans.TICKS_PER_S - start_s
    rhythm_classes = np.zeros(len(tick_times), np.int8)
    frames = ventricular.classify_frames(np.where(is_invalid, np.nan, filtered))
    for episode in find_ventricular_episodes(frames):
        is_brief = episode.stop - episode.start < _BRIEF_EPISODE_S
        if not is_brief or episode.probability >= _MIN_BRIEF_PROBABILITY:
            first, last = np.searchsorted(tick_times, [episode.start, episode.stop])
            rhythm_classes[first:last] = episode.rhythm
    beats = beats._replace(times=beats.times + start_s)
    # Adjacent blocks may time a boundary beat differently. Keep the earlier block's detection.
    is_new = (beats.times > max(edges[0] - _DUPLICATE_BEAT_S, last_beat_s + _DUPLICATE_BEAT_S)) & (
        beats.times < edges[-1] + _DUPLICATE_BEAT_S
    )
    return ScanFeatures(
        BeatOutputs(*(column[is_new] for column in beats)),
        windows,
        edges,
        is_invalid.take(np.round(tick_times * FS).astype(int), axis=1, mode="clip").all(axis=0),
        rhythm_classes,
        spikes[(spikes >= edges[0]) & (spikes < edges[-1])],
        doubtful[(doubtful >= edges[0]) & (doubtful < edges[-1])],
        digest="",
    )


def _classify_beats(filtered: np.ndarray, times: np.ndarray) -> BeatOutputs:
    if len(times) < beat_classes.MIN_BEATS:
        unknown = np.tile(np.equal(beat_classes.CLASSES, "Q"), (len(times), 1))
        logits = np.full((len(times), len(beat_rhythm.OUTPUTS)), _MIN_ATRIAL_LOGIT, np.float32)
        return BeatOutputs(times, unknown.astype(np.float32), np.nan * times, logits)
    features = beat_classes.extract_beat_features(filtered, times)
    return BeatOutputs(
        times,
        beat_classes.predict_class_probabilities(features),
        features.compute_correlation(),
        beat_rhythm.classify_rhythm(filtered, features, times),
    )


def _score_windows(
    model: Model,
    ecg: Ecg,
    signal: np.ndarray,
    peaks: detector.Peaks,
    beats: BeatOutputs,
    edges: np.ndarray,
) -> WindowOutputs:
    errors, expected = (
        np.histogram(peaks.times, edges, weights=weights)[0]
        for weights in (
            np.minimum(peaks.probabilities, 1 - peaks.probabilities),
            peaks.probabilities,
        )
    )
    error_rate = errors / np.maximum(expected, 1)
    outputs = WindowOutputs(np.zeros(len(errors)), np.zeros(len(errors)), error_rate)
    atrial_times = beats.times[beats.get_logits("atrial") > _MIN_ATRIAL_LOGIT]
    is_scored = np.histogram(atrial_times, edges)[0] > 0
    is_scored |= outputs.error_rate > MIN_NOISY_ERROR_RATE
    if is_scored.any():
        stops = np.minimum((edges[1:][is_scored] * FS).round(), signal.shape[1]).astype(int)
        index = np.maximum(stops - WINDOW_S * FS, 0)[:, None] + np.arange(WINDOW_S * FS)
        strips = model.filter(signal, FS).take(index, axis=1, mode="clip")
        scores = model.evaluate(np.concatenate(strips)[:, None], [ecg])
        scores = scores.reshape(*strips.shape[:2], -1)
        af, noise = scores[..., model.index("AFIB")], scores[..., model.index("NOISY")]
        # Each lead's weight is its probability of being readable.
        outputs.af[is_scored] = detector.average_leads(af, -np.logaddexp(0, noise))
        outputs.noisy[is_scored] = expit(noise.min(axis=0))
    return outputs
