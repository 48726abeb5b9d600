"""Why a model's output changed: Shapley values with the patient's earlier beats as the baseline."""

from dataclasses import dataclass, field

import numpy as np

from heartglass import games
from heartglass.clinical.measurements import Measurements
from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps, resample
from heartglass.edits.template import render_shape
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.masking.masked_scorer import MaskedScorer
from heartglass.explainers.partition import partition_ecg
from heartglass.interpretation.evidence_summary import describe_location
from heartglass.interpretation.finding_text import WAVE_NAMES, format_probability
from heartglass.results import NOT_SERIALIZED
from heartglass.waves.median import MedianBeat, estimate_isoelectric_line

_EVALUATIONS = 256
_SHAPE_FS = 500
_MARGIN_S, _DEFAULT_JT_S = 0.02, 0.3
# The earlier beats must account for this fraction of the change in the logit to be its cause.
_MIN_EXPLAINED_FRACTION = 0.5


@dataclass(frozen=True)
class ChangeAttribution:
    """The change of a score since the previous ECG, in logits: the sum of `parts` and `remainder`.

    `parts` is by wave and lead, and `waves` its sum by wave. `remainder` is what the earlier median
    beat at today's beat times does not reproduce: rate, rhythm, ectopy and noise.
    """

    text: str
    waves: dict[str, float]
    remainder: float
    parts: dict[str, float] = field(repr=False, metadata=NOT_SERIALIZED)


def render_previous_beats(current: Measurements, previous: Measurements) -> np.ndarray:
    """(leads, samples): the earlier median beat at each current QRS onset.

    It keeps its PR and QRS duration. Its ST-T scales with the cube root of the RR interval.
    A lead that the previous ECG lacks keeps the current signal.
    """
    ecg, onsets, median = current.ecg, current.beats.qrs_on, previous.median
    assert median is not None
    signal = interpolate_gaps(ecg.signal)
    leads = [lead for lead in ecg.leads if lead in previous.leads]
    beat = Ecg(
        resample(median.ecg.select(leads).signal, median.ecg.fs, _SHAPE_FS), _SHAPE_FS, leads
    )
    stretch = np.cbrt((previous.heart_rate or 1) / (current.heart_rate or previous.heart_rate or 1))
    start, j, stop = _get_beat_limits(median)
    times = np.arange(ecg.samples) / ecg.fs
    j_times = onsets + j - median.qrs_on
    before_j, after_j = beat.crop(start, j).signal, beat.crop(j, stop).signal
    # Tapering the outer ends avoids a step where the beat meets the isoelectric line.
    taper = np.minimum(np.arange(beat.samples) / (_MARGIN_S * _SHAPE_FS), 1)
    before_j = before_j * taper[: before_j.shape[1]]
    after_j = after_j * taper[: after_j.shape[1]][::-1]
    waves = render_shape(before_j, times, j_times - (j - start), j_times)
    waves += render_shape(after_j, times, j_times, j_times + stretch * (stop - j))
    rows = [ecg.leads.index(lead) for lead in leads]
    baseline = signal.copy()
    baseline[rows] = estimate_isoelectric_line(signal, ecg.fs, current.beats)[rows] + waves
    return baseline


def _get_beat_limits(median: MedianBeat) -> tuple[float, float, float]:
    """Return the start, J point and end of the beat, with margins."""
    start = np.fmin(median.p_on, median.qrs_on) - 2 * _MARGIN_S
    t_off = median.qrs_off + _DEFAULT_JT_S if np.isnan(median.t_off) else median.t_off
    return max(start, 0), median.qrs_off, min(t_off + 2 * _MARGIN_S, median.ecg.seconds)


def attribute_changes(
    context: ExplanationContext, previous: Measurements, previous_outputs: dict[str, float]
) -> dict[str, ChangeAttribution]:
    """Attribute the change of each label in `previous_outputs` to the parts of `context.ecg`."""
    model, labels = context.model, list(previous_outputs)
    partition = partition_ecg(context, "clinical")
    baseline = context.apply_mask(render_previous_beats(context.measurements, previous))
    scorer = MaskedScorer(model, context.ecg, partition, baseline, passes=_EVALUATIONS)
    game = games.Game(scorer, len(partition)).select_labels([model.index(k) for k in labels])
    shapley = games.compute_shapley(game, evaluations=_EVALUATIONS, seed=context.seed).values
    baseline_scores, scores = game.score_empty_and_full()
    segments, attributions = partition.part_segments, {}
    for column, label in enumerate(labels):
        values = shapley[:, column]
        earlier_score = float(model.to_scores(np.array(previous_outputs[label])))
        total = float(scores[column]) - earlier_score
        waves = {wave: float(values[segments == wave].sum()) for wave in partition.segment_names}
        wave = max(waves, key=lambda name: np.sign(total) * waves[name])
        restored = game((segments != wave)[None])[0, column]
        earlier, now, with_wave, with_beats = map(
            format_probability,
            model.to_outputs(
                np.r_[earlier_score, scores[column], restored, baseline_scores[column]]
            ),
        )
        text = f"The model's output went from {earlier} to {now}"
        if values.sum() / total >= _MIN_EXPLAINED_FRACTION:
            text += f", mainly through {describe_location(np.sign(total) * values, partition)}; "
            text += (
                f"with the earlier beats substituted for the {WAVE_NAMES[wave]} it is {with_wave}."
            )
        else:
            text += f". With the earlier beats at today's times it is still {with_beats}, so the "
            text += "cause is mainly the rate, the rhythm or single beats."
        parts = dict(zip(partition.names, values.tolist(), strict=True))
        attributions[label] = ChangeAttribution(text, waves, total - float(values.sum()), parts)
    return attributions
