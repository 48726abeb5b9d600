"""Sampling the strips of a printout and positioning them on one time axis.

A block is a set of rows that share a time axis. It either shows other leads over the same time as
an earlier block, or continues the same leads.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.formats.pdf.layout import Strip
from heartglass.formats.pdf.scale import EXPORT_HINT, Scale
from heartglass.parsing import check_gap_size

_DEFAULT_FS_HZ = 500
_NATIVE_RATES_HZ = (99, 2001)
_MAX_MEDIAN_BEAT_S = 1.6
_MIN_DUPLICATE_CORRELATION = 0.98
_MIN_SAME_LEAD_CORRELATION = 0.7
_MIN_SAME_BEATS_CORRELATION = 0.55
_MAX_ROW_S = 300


@dataclass(frozen=True)
class Segment:
    lead: str | None
    start: int  # sample index
    values: np.ndarray  # mV, relative to the bottom of the page
    anchor_mv: float | None  # `Strip.anchor_y`, in the same unit
    column: int = 0

    @property
    def stop(self) -> int:
        return self.start + len(self.values)


Rows = list[list[Segment]]


def estimate_rate(pages: list[tuple[list[list[Strip]], Scale]]) -> float:
    """The rate at which the longest fragment was drawn, or 500 Hz if its points are uneven."""
    x, speed = max(
        (
            (fragment.real, scale.mm_per_s)
            for rows, scale in pages
            for row in rows
            for strip in row
            for fragment in strip.fragments
        ),
        key=lambda item: len(item[0]),
    )
    rate = speed * (len(x) - 1) / np.ptp(x)
    if not _is_uniform(x) or not _NATIVE_RATES_HZ[0] < rate < _NATIVE_RATES_HZ[1]:
        return _DEFAULT_FS_HZ
    return float(round(rate) if abs(round(rate) / rate - 1) < 5e-4 else rate)


def _is_uniform(x: np.ndarray) -> bool:
    return bool(np.abs(x - np.linspace(x[0], x[-1], len(x))).max() < 0.6 * np.ptp(x) / len(x))


def sample_rows(rows: list[list[Strip]], scale: Scale, fs: float) -> Rows:
    origin, samples_per_mm = min(row[0].left for row in rows), fs / scale.mm_per_s
    if (max(row[-1].right for row in rows) - origin) / scale.mm_per_s > _MAX_ROW_S:
        raise HeartglassError(f"a row lasts over {_MAX_ROW_S} s on paper. {EXPORT_HINT}")

    def sample_strip(strip: Strip, column: int) -> Segment:
        start, last = (round((x - origin) * samples_per_mm) for x in (strip.left, strip.right))
        values = np.full(last - start + 2, np.nan)
        for fragment in strip.fragments:
            positions = (fragment.real - origin) * samples_per_mm - start
            first, samples = _sample_fragment(positions, fragment.imag)
            values[first : first + len(samples)] = samples[: len(values) - first]
        gain = scale.get_gain(strip.lead)
        values = values[: np.flatnonzero(np.isfinite(values))[-1] + 1] / gain
        return Segment(strip.lead, start, values, strip.anchor_y and strip.anchor_y / gain, column)

    return [[sample_strip(strip, column) for column, strip in enumerate(row)] for row in rows]


def _sample_fragment(positions: np.ndarray, y: np.ndarray) -> tuple[int, np.ndarray]:
    """The first sample index, and the values. `positions` are fractional sample indices."""
    first = max(round(positions[0]), 0)
    indices = np.arange(first, round(positions[-1]) + 1)
    if not _is_uniform(positions):
        return first, np.interp(indices, positions, y)
    if abs(len(indices) - len(y)) <= 1:
        return first, y
    from scipy.interpolate import CubicSpline

    return first, CubicSpline(np.linspace(positions[0], positions[-1], len(y)), y)(indices)


def assemble_leads(
    pages: list[Rows], fs: float, *, is_simultaneous: bool
) -> dict[str | None, np.ndarray]:
    """Each lead in mV, with NaN where it is not printed."""
    # A page of median beats is not part of the recording.
    pages = [
        rows
        for rows in pages
        if max(len(s.values) for row in rows for s in row) > _MAX_MEDIAN_BEAT_S * fs
    ] or pages
    has_one_lead = len({s.lead for rows in pages for row in rows for s in row}) == 1
    if has_one_lead and any(row[0].anchor_mv is None for rows in pages for row in rows):
        pages = _anchor_unlabelled_rows(pages, fs)
    placed: list[Segment] = []
    for rows in pages:
        for block in [[row] for row in rows] if has_one_lead else _split_blocks(rows):
            segments = _position_columns(block, fs, is_simultaneous)
            placed += _position_block(segments, placed, fs, has_one_lead)
    sample_count = max(segment.stop for segment in placed)
    leads = dict.fromkeys(segment.lead for segment in placed)
    check_gap_size(sample_count * len(leads), sum(len(segment.values) for segment in placed))
    return {
        lead: _merge_segments([s for s in placed if s.lead == lead], sample_count) for lead in leads
    }


def _split_blocks(rows: Rows) -> list[Rows]:
    """Start a block at each full row whose lead already has a full row with other samples."""
    blocks: list[Rows] = [[]]
    for row in rows:
        if len(row) == 1 and any(
            len(other) == 1
            and other[0].lead == row[0].lead
            and len(other[0].values) > 0.6 * len(row[0].values)
            and _correlate_segments(other[0], row[0]) < _MIN_DUPLICATE_CORRELATION
            for other in blocks[-1]
        ):
            blocks.append([])
        blocks[-1].append(row)
    return blocks


def _position_columns(rows: Rows, fs: float, is_simultaneous: bool) -> list[Segment]:
    """The segments of a block, with `start` counted from the block's first sample."""
    origin = min(row[0].start for row in rows)
    rows = [[replace(s, start=s.start - origin) for s in row] for row in rows]
    rhythm = [row[0] for row in rows if len(row) == 1]
    segments = [segment for row in rows if len(row) > 1 for segment in row]
    if not segments:
        return rhythm
    width = int(np.median([len(segment.values) for segment in segments]))
    pitch = np.median([b.start - a.start for row in rows for a, b in pairwise(row)])
    has_gutters = pitch - width > 0.08 * fs
    if has_gutters and width < _MAX_MEDIAN_BEAT_S * fs:
        raise HeartglassError(
            "its leads are median beats, not the recording. Print a rhythm layout such as 3x4."
        )
    # A gap between columns hides samples, unless each column already has a round duration.
    if pitch > width + 1 and abs((width / fs + 0.125) % 0.25 - 0.125) < 1.5 / fs:
        segments = [replace(s, start=s.start - round(s.column * (pitch - width))) for s in segments]
        pitch = width
    stacked = [replace(s, start=max(s.start - round(s.column * pitch), 0)) for s in segments]
    if is_simultaneous or _are_columns_simultaneous(segments, stacked, rhythm, fs):
        segments = stacked
    for strip in rhythm:
        for segment in segments:
            if strip.lead == segment.lead and (
                _correlate_segments(strip, segment) < _MIN_SAME_LEAD_CORRELATION
            ):
                raise HeartglassError(
                    f"lead {strip.lead} differs between its column and its rhythm strip, so the "
                    f"times of the columns are unknown. {EXPORT_HINT}"
                )
    return segments + rhythm


def _are_columns_simultaneous(
    sequential: list[Segment], stacked: list[Segment], rhythm: list[Segment], fs: float
) -> bool:
    """Whether every column shows the same seconds, rather than the next ones."""
    by_lead = {segment.lead: segment for segment in stacked}
    if {"I", "II", "aVR"} <= by_lead.keys() and by_lead["aVR"].column != by_lead["I"].column:
        count = max(segment.stop for segment in stacked)
        lead_i, lead_ii = (_merge_segments([by_lead[lead]], count) for lead in ("I", "II"))
        return (
            _correlate_segments(Segment(None, 0, -lead_i - lead_ii, None), by_lead["aVR"]) > 0.999
        )
    if not rhythm:
        return False
    as_stacked, as_sequential = (
        correlate_beats([s for s in segments if s.column], rhythm, fs)
        for segments in (stacked, sequential)
    )
    return as_stacked > max(as_sequential + 0.25, _MIN_SAME_BEATS_CORRELATION)


def _position_block(
    block: list[Segment], placed: list[Segment], fs: float, has_one_lead: bool
) -> list[Segment]:
    pairs = [(old, new) for old in placed for new in block if old.lead == new.lead]
    if not pairs:
        if not placed or not correlate_beats(block, placed, fs) < _MIN_SAME_BEATS_CORRELATION:
            return block
        offset = max(segment.stop for segment in placed)
        return [replace(segment, start=segment.start + offset) for segment in block]
    if not has_one_lead and any(
        _correlate_segments(*pair) > _MIN_DUPLICATE_CORRELATION for pair in pairs
    ):
        return block
    if any(segment.column for pair in pairs for segment in pair):
        raise HeartglassError("it holds several ECGs. Save the pages of one as a separate PDF.")
    previous = {old.lead: old for old, _ in pairs}
    offset = _get_continuation_index(max(previous.values(), key=lambda s: s.stop), fs)
    moved = [replace(segment, start=segment.start + offset) for segment in block]
    return [_match_baseline(previous[s.lead], s) if s.lead in previous else s for s in moved]


def _get_continuation_index(segment: Segment, fs: float) -> int:
    """A row that is one sample longer than a round duration ends with the next row's first one."""
    return segment.stop - (abs(((len(segment.values) - 1) / fs + 0.05) % 0.1 - 0.05) < 0.5 / fs)


def _estimate_shift(previous: Segment, segment: Segment) -> tuple[float, float]:
    """The shift in mV that makes `segment` continue `previous`, and its uncertainty."""
    tail, head, gap = previous.values[-3:], segment.values[:3], segment.start - previous.stop + 1
    if gap > 2 or np.isnan(slopes := np.r_[np.diff(tail), np.diff(head)]).any():
        return float(np.nanmedian(previous.values) - np.nanmedian(segment.values)), 0.2
    slope = (tail[-1] - tail[-2] + head[1] - head[0]) / 2
    return float(tail[-1] + slope * gap - head[0]), float(np.ptp(slopes)) * gap + 0.002


def _match_baseline(previous: Segment, segment: Segment) -> Segment:
    shift, uncertainty = _estimate_shift(previous, segment)
    # Continuity gives an estimate. The anchors, where both rows have one, give the exact shift.
    if previous.anchor_mv is not None and segment.anchor_mv is not None:
        anchor_shift = previous.anchor_mv - segment.anchor_mv
        shift = anchor_shift if abs(anchor_shift - shift) < 0.1 + 2 * uncertainty else shift
    anchor_mv = None if segment.anchor_mv is None else segment.anchor_mv + shift
    return Segment(segment.lead, segment.start, segment.values + shift, anchor_mv)


def _anchor_unlabelled_rows(pages: list[Rows], fs: float) -> list[Rows]:
    """Anchor the rows of one lead at an even spacing, estimated from all the joins together."""
    joins = [
        _estimate_shift(upper[0], replace(lower[0], start=_get_continuation_index(upper[0], fs)))
        for rows in pages
        for upper, lower in pairwise(rows)
    ]
    shifts, uncertainties = np.array(joins or [(0, 1)]).T
    pitch_mv = float(np.average(shifts, weights=uncertainties**-3))
    return [
        [[replace(row[0], anchor_mv=-pitch_mv * index)] for index, row in enumerate(rows)]
        for rows in pages
    ]


def _merge_segments(segments: list[Segment], sample_count: int) -> np.ndarray:
    """One lead with its median at 0 mV, because a printout does not mark the zero line."""
    signal = np.full(sample_count, np.nan)
    for segment in sorted(segments, key=lambda segment: -len(segment.values)):
        target = signal[segment.start : segment.stop]
        differences = (target - segment.values)[np.isfinite(target + segment.values)]
        shift = np.median(differences) if len(differences) > 2 else 0
        np.copyto(target, segment.values + shift, where=np.isnan(target))
    return signal - np.nanmedian(signal)


def _correlate_segments(first: Segment, second: Segment) -> float:
    """The correlation where both have samples. NaN if there are too few, or one is flat."""
    start, stop = max(first.start, second.start), min(first.stop, second.stop)
    if stop <= start:
        return np.nan
    pair = np.array([s.values[start - s.start : stop - s.start] for s in (first, second)])
    pair = pair[:, np.isfinite(pair).all(axis=0)]
    return float(np.corrcoef(pair)[0, 1]) if pair.shape[1] > 20 else np.nan


def correlate_beats(first: list[Segment], second: list[Segment], fs: float) -> float:
    """The correlation of the slope envelopes, which is high if the QRS complexes coincide."""

    def compute_envelope(segments: list[Segment]) -> Segment:
        total, counts = np.zeros((2, max(segment.stop for segment in segments)))
        lag = max(round(0.016 * fs), 1)
        for segment in segments:
            slopes = np.nan_to_num(segment.values[lag:] - segment.values[:-lag]) ** 2
            total[segment.start :][: len(slopes)] += slopes
            counts[segment.start :][: len(slopes)] += 1
        smoothed = np.sqrt(np.convolve(total, np.hanning(round(0.16 * fs)))[round(0.08 * fs) :])
        return Segment(None, 0, np.where(counts, smoothed[: len(counts)], np.nan), None)

    return _correlate_segments(compute_envelope(first), compute_envelope(second))
