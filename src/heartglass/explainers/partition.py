"""Partitions of an ECG into parts: lead groups crossed with time segments."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TypedDict

import numpy as np

from heartglass.ecg import Ecg
from heartglass.ecg.leads import LIMB, build_derivation_matrix, select_independent_leads
from heartglass.errors import HeartglassError, check_choice
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.removal import normalize_intervals
from heartglass.waves.beats import Beats

WAVES = ("P", "PR", "QRS", "ST", "T", "TP")
# A T wave has no sharp onset, so the ST segment is this fraction of the J point to T offset.
ST_FRACTION = 0.35

Segmentation = tuple[list[str], np.ndarray]  # Segment names, and each sample's segment index.


class AggregationOptions(TypedDict, total=False):
    """The options of `partition_ecg`, which select the partition that a map is summed over."""

    over: str
    window_ms: float
    derive_limbs: bool
    join_limbs: bool


@dataclass(frozen=True, eq=False)
class Partition:
    """Part `g * segment_count + s` is the leads of group `g` during segment `s`.

    `segment_indices` has the segment of each sample. `sources` are the ECG's independent rows,
    `group_indices` has the group of each, and `derivation_matrix` (leads, sources) derives every
    lead from them. The parts are disjoint and cover the ECG.
    """

    over: str
    derive_limbs: bool
    join_limbs: bool
    segment_names: tuple[str, ...]
    group_names: tuple[str, ...]
    segment_indices: np.ndarray
    sources: np.ndarray
    group_indices: np.ndarray
    derivation_matrix: np.ndarray

    def __len__(self) -> int:
        return math.prod(self.shape)

    @property
    def part_segments(self) -> np.ndarray:
        """The segment name of each part, such as "QRS"; empty if time is not partitioned."""
        return np.array(self.segment_names * len(self.group_names), object)

    @property
    def part_groups(self) -> np.ndarray:
        """The lead group name of each part, such as "V1"; empty if leads are not partitioned."""
        return np.array(self.group_names, object).repeat(len(self.segment_names))

    @cached_property
    def names(self) -> tuple[str, ...]:
        pairs = zip(self.part_segments, self.part_groups, strict=True)
        return tuple(f"{segment} {group}".strip() for segment, group in pairs)

    @property
    def shape(self) -> tuple[int, int]:
        """(group count, segment count)"""
        return len(self.group_names), len(self.segment_names)

    @property
    def limb_names(self) -> dict[str, str]:
        """The "limb" name of leads I and II and of their parts, which reports display merged."""
        if not self.derive_limbs or not {"I", "II"} <= set(self.group_names):
            return {}
        return {
            f"{segment} {lead}".strip(): f"{segment} limb".strip()
            for segment in ("", *self.segment_names)
            for lead in ("I", "II")
        }

    def sum_map(self, attribution: np.ndarray) -> np.ndarray:
        """Sum a (leads, samples) map over each part, preserving its total."""
        by_group = self._compute_group_weights().T @ attribution
        return np.concatenate(
            [np.bincount(self.segment_indices, row, self.shape[1]) for row in by_group]
        )

    def expand_values(self, values: np.ndarray) -> np.ndarray:
        """Return a (leads, samples) map that repeats each part's value over its samples."""
        by_lead = self._compute_group_weights() @ np.reshape(values, self.shape)
        return by_lead.astype(np.float32)[:, self.segment_indices]

    def _compute_group_weights(self) -> np.ndarray:
        """Return (leads, groups) weights. A derived lead is split by its I and II terms."""
        weights = np.abs(self.derivation_matrix) @ np.eye(self.shape[0])[self.group_indices]
        # An absent lead has no source.
        return weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-12)


def _is_in_intervals(times: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return whether each time lies in any [start, stop). An interval with a NaN end is empty."""
    is_valid = starts < stops
    started_count = np.searchsorted(np.sort(starts[is_valid]), times, side="right")
    return started_count > np.searchsorted(np.sort(stops[is_valid]), times, side="right")


def label_wave_samples(ecg: Ecg, beats: Beats) -> np.ndarray:
    """Return each sample's index into `WAVES`. Samples in no other wave are "TP"."""
    times = (np.arange(ecg.samples) + 0.5) / ecg.fs
    t_on = beats.qrs_off + ST_FRACTION * (beats.t_off - beats.qrs_off)
    p_waves = np.concatenate([beats.p_waves.reshape(-1, 2), np.c_[beats.p_on, beats.p_off]])
    # Where waves overlap, such as P on T, the later entry takes precedence.
    spans = {
        "ST": (beats.qrs_off, t_on),
        "PR": (beats.p_off, beats.qrs_on),
        "T": (t_on, beats.t_off),
        "P": (p_waves[:, 0], p_waves[:, 1]),
        "QRS": (beats.qrs_on, beats.qrs_off),
    }
    wave = np.full(ecg.samples, WAVES.index("TP"))
    for name, (starts, stops) in spans.items():
        wave[_is_in_intervals(times, starts, stops)] = WAVES.index(name)
    return wave


def _require_beats(context: ExplanationContext) -> Beats:
    if len(context.beats) == 0:
        raise HeartglassError(
            'no beat was found in this ECG. Use over="leads" or over="windows", which need none.'
        )
    return context.beats


def _segment_whole_record(context: ExplanationContext, window_ms: float) -> Segmentation:
    return [""], np.zeros(context.ecg.samples, int)


def _segment_by_wave(context: ExplanationContext, window_ms: float) -> Segmentation:
    return list(WAVES), label_wave_samples(context.ecg, _require_beats(context))


def _segment_clinically(context: ExplanationContext, window_ms: float) -> Segmentation:
    """Segment by wave, with extra segments for missing P waves and for atypical beats."""
    beats, ecg = _require_beats(context), context.ecg
    wave, expected = label_wave_samples(ecg, beats), normalize_intervals(beats)
    times = (np.arange(ecg.samples) + 0.5) / ecg.fs
    lacks_p, is_atypical = np.isnan(beats.p_on) & beats.typical, ~beats.typical
    expected_p_mask = _is_in_intervals(times, expected.p_on[lacks_p], expected.p_off[lacks_p])
    wave[expected_p_mask & (wave == WAVES.index("TP"))] = len(WAVES)
    ends = np.fmax(beats.t_off, expected.t_off)
    wave[_is_in_intervals(times, beats.qrs_on[is_atypical], ends[is_atypical])] = len(WAVES) + 1
    return [*WAVES, "absent-P", "atypical-beat"], wave


def _segment_by_beat(context: ExplanationContext, window_ms: float) -> Segmentation:
    beats, ecg = _require_beats(context), context.ecg
    starts, stops = np.fmin(beats.p_on, beats.qrs_on), np.fmax(beats.t_off, beats.qrs_off)
    boundaries = np.clip((stops[:-1] + starts[1:]) / 2, beats.qrs_off[:-1], beats.qrs_on[1:])
    names = [f"beat {number + 1}" for number in range(len(beats))]
    return names, np.searchsorted(boundaries, (np.arange(ecg.samples) + 0.5) / ecg.fs)


def _segment_by_window(context: ExplanationContext, window_ms: float) -> Segmentation:
    ecg = context.ecg
    if not isinstance(window_ms, Real) or not 1000 / ecg.fs <= window_ms < math.inf:
        raise HeartglassError(
            f"window_ms must be at least one sample, {1000 / ecg.fs:g} ms; got {window_ms!r}."
        )
    window = ((np.arange(ecg.samples) + 0.5) * 1000 / (window_ms * ecg.fs)).astype(int)
    edges = np.minimum(np.arange(window[-1] + 2) * window_ms, 1000 * ecg.seconds).round(2)
    names = [f"{edges[k]:.10g}-{edges[k + 1]:.10g} ms" for k in range(len(edges) - 1)]
    return names, window


# For each value of `over`: the segmentation function, and whether leads are separate groups.
PARTITION_SCHEMES: dict[str, tuple[Callable[[ExplanationContext, float], Segmentation], bool]] = {
    "waves": (_segment_by_wave, False),
    "leads": (_segment_whole_record, True),
    "waves-by-lead": (_segment_by_wave, True),
    "clinical-waves": (_segment_clinically, False),
    "clinical": (_segment_clinically, True),
    "beats": (_segment_by_beat, False),
    "windows": (_segment_by_window, True),
}


def _can_separate_walls(context: ExplanationContext) -> bool:
    """Return whether the orthogonal leads I (lateral) and aVF (inferior) can be the limb parts."""
    if not {"I", "aVF"} <= set(context.lead_names):
        return False
    # A change to I at constant aVF also changes II, which must be valid there.
    return context.valid is None or not (context.valid[0] & ~context.valid[1]).any()


def partition_ecg(
    context: ExplanationContext,
    over: str = "waves",
    *,
    window_ms: float = 100.0,
    derive_limbs: bool = True,
    join_limbs: bool = False,
) -> Partition:
    """Partition the ECG into parts such as "QRS", "V1", "QRS V1", "beat 3" or "200-300 ms V1".

    An absent wave has no part. Lead groups are the independent leads, or every channel if
    `derive_limbs` is false. `join_limbs` merges the limb leads into one group, "limb". Otherwise
    the "clinical" limb groups are I and aVF. A lead that the model masks entirely has no part.
    """
    check_choice("over", over, PARTITION_SCHEMES)
    segment_ecg, by_lead = PARTITION_SCHEMES[over]
    segment_names, segment_indices = segment_ecg(context, window_ms)
    present = np.bincount(segment_indices, minlength=len(segment_names)) > 0
    segment_names = [
        name for name, is_present in zip(segment_names, present, strict=True) if is_present
    ]

    leads = context.ecg.leads
    sources = select_independent_leads(leads) if derive_limbs and by_lead else leads
    if over == "clinical" and derive_limbs and not join_limbs and _can_separate_walls(context):
        sources = tuple(lead for lead in leads if lead in ("I", "aVF") or lead not in LIMB)
    matrix = build_derivation_matrix(sources, leads)
    if by_lead and context.valid is not None:
        matrix = matrix[:, [lead in context.lead_names for lead in sources]]
        matrix[[lead not in context.lead_names for lead in leads]] = 0
        sources = tuple(lead for lead in sources if lead in context.lead_names)
    source_groups = [
        "limb" if join_limbs and lead in LIMB else context.lead_names.get(lead, lead)
        for lead in sources
    ]
    source_groups = source_groups if by_lead else [""] * len(sources)
    groups = list(dict.fromkeys(source_groups))
    return Partition(
        over=over,
        derive_limbs=derive_limbs,
        join_limbs=join_limbs,
        segment_names=tuple(segment_names),
        group_names=tuple(groups),
        segment_indices=(np.cumsum(present) - 1)[segment_indices],
        sources=np.array([leads.index(lead) for lead in sources]),
        group_indices=np.array([groups.index(group) for group in source_groups]),
        derivation_matrix=matrix,
    )
