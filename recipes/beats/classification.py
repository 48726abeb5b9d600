"""Training the classifier on the beats that the detector finds, its false ones included."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from heartglass.runtime import Network
from heartglass.stats.matching import match_events
from heartglass.training.augment import NoiseBank, add_noise
from heartglass.waves.beat_classes import CLASSES, MIN_BEATS, BeatFeatures, extract_beat_features
from heartglass.waves.detector import FS, find_peaks, preprocess_signal
from recipes.beats.networks import as_tensors, compute_fused_and_single_logits
from recipes.beats.records import AnnotatedRecord

_NOISE_CHUNK_SAMPLES = 10 * FS
_MATCH_S = 0.15

LabelledBeats = tuple[BeatFeatures, np.ndarray]  # Beats, and the classes allowed for each.


def add_recorded_noise(
    signal: np.ndarray,
    bank: NoiseBank,
    rng: np.random.Generator,
    snr_db: tuple[float, float] = (-3, 15),
) -> np.ndarray:
    preprocessed = preprocess_signal(
        signal[:, : signal.shape[1] // _NOISE_CHUNK_SAMPLES * _NOISE_CHUNK_SAMPLES], FS
    )
    chunks = add_noise(
        preprocessed.reshape(-1, 1, _NOISE_CHUNK_SAMPLES),
        bank,
        rng,
        probability=0.6,
        snr_db=snr_db,
    )
    return chunks.reshape(len(signal), -1)


def _detect_labelled_beats(
    record: AnnotatedRecord, signal: np.ndarray, detector: Network
) -> Iterator[LabelledBeats]:
    level = preprocess_signal(signal, FS)
    times = find_peaks(level, detector).beats
    if len(times) >= MIN_BEATS:
        matches = match_events(times, record.times, within=_MATCH_S)
        allowed = np.where(matches[:, None] < 0, np.equal(CLASSES, "Q"), record.allowed[matches])
        allowed[(times < record.times[0] - _MATCH_S) | (times > record.times[-1] + _MATCH_S)] = True
        yield extract_beat_features(level, times), allowed


def _concatenate_beats(chunks: list[LabelledBeats]) -> LabelledBeats:
    *by_lead, timing = zip(*(comparison for comparison, _ in chunks), strict=True)
    shapes, templates, scatter = (np.concatenate(x, axis=1) for x in by_lead)
    allowed = np.concatenate([allowed for _, allowed in chunks])
    return BeatFeatures(shapes, templates, scatter, np.concatenate(timing)), allowed


class BeatPool:
    """The beats of many records in two leads: as recorded, and in `noisy_copies` with noise."""

    def __init__(
        self,
        records: Iterable[AnnotatedRecord],
        detector: Network,
        bank: NoiseBank,
        *,
        noisy_copies: int,
    ) -> None:
        rng = np.random.default_rng(0)
        labelled: list[LabelledBeats] = []
        for record in records:
            for copy in range(1 + noisy_copies):
                signal = record.signal[rng.permutation(len(record.signal))[:2]]
                labelled += _detect_labelled_beats(
                    record, add_recorded_noise(signal, bank, rng) if copy else signal, detector
                )
        self.all, self.allowed = _concatenate_beats(labelled)
        # Rare classes are drawn more often, and no single patient's ectopy dominates.
        weights = [
            np.where(a[:, 0], 1, np.clip(len(a) / (4 * (~a[:, 0]).sum() + 1), 1, 3))
            for _, a in labelled
        ]
        self._cumulative_weights = np.cumsum(np.concatenate(weights) * ~self.allowed.all(axis=1))

    def draw(self, count: int, rng: np.random.Generator) -> LabelledBeats:
        rows = np.searchsorted(
            self._cumulative_weights, rng.uniform(0, self._cumulative_weights[-1], count)
        )
        leads = rng.integers(2, size=count) ^ np.arange(2)[:, None]
        # Swap some templates: a patient can have two normal morphologies.
        template_rows = np.where(rng.random(count) < 0.06, rng.permutation(rows), rows)
        sign = rng.choice(np.array([-1, 1], np.float32), (2, count, 1))
        gain = rng.lognormal(0, 0.1, (2, count, 1))
        shapes, templates, scatter, timing = self.all
        sample = BeatFeatures(
            shapes[leads, rows] * sign * gain,
            templates[leads, template_rows] * sign,
            scatter[leads, rows],
            timing[rows] + rng.normal(0, 0.15, (count, timing.shape[1])),
        )
        return sample, self.allowed[rows]


def compute_classification_loss(net: nn.Module, batches: list[LabelledBeats]) -> Tensor:
    comparison, allowed = _concatenate_beats(batches)
    excluded = torch.from_numpy(~allowed)
    outputs = net(*as_tensors(*comparison.build_network_inputs())).unflatten(0, (2, -1))
    both, one = (
        -x.log_softmax(dim=1).masked_fill(excluded, -torch.inf).logsumexp(dim=1).mean()
        for x in compute_fused_and_single_logits(outputs[..., :-1], outputs[..., -1:])
    )
    return both + 0.5 * one
