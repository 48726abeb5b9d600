"""Positioning channels that were recorded at different times on one time axis."""

from collections import Counter
from dataclasses import replace

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.formats.channel_names import parse_lead_name, parse_voltage_unit
from heartglass.formats.recording import RawChannel
from heartglass.parsing import check_gap_size


def align_channels(
    groups: list[list[RawChannel]], *, may_differ_in_length: bool = False
) -> list[RawChannel]:
    """Pad each channel with NaN according to its `start_s`, and merge a lead across `groups`.

    Where two groups have the same lead at the same time, the earlier group's samples are kept.
    """
    channels = [channel for group in groups for channel in group]
    is_simultaneous = len(groups) == 1 and len({channel.start_s for channel in channels}) < 2
    if is_simultaneous and not may_differ_in_length:
        return channels  # Unequal lengths indicate damage, which `resolve_recording` reports.
    if not all(channel.fs and len(channel.values) for channel in channels):
        raise HeartglassError("one of its lead groups is empty or has no rate. Export it again.")
    fs = max(channel.fs or 0 for channel in channels)
    origin_s = min(channel.start_s for channel in channels)

    def get_span(channel: RawChannel) -> slice:
        start = round((channel.start_s - origin_s) * fs)
        return slice(start, start + round(len(channel.values) * fs / (channel.fs or fs)))

    sample_count = max(get_span(channel).stop for channel in channels)
    check_gap_size(sample_count * len(channels), sum(len(c.values) for c in channels))
    merged: dict[tuple[str | None, int], RawChannel] = {}
    for group in groups:
        occurrences: Counter[str | None] = Counter()
        for channel in group:
            occurrences[name := parse_lead_name(channel.name) or channel.name] += 1
            key = name, occurrences[name]
            if key not in merged or (merged[key].fault and not channel.fault):
                padded = np.full(sample_count, np.nan, np.float32)
                merged[key] = replace(channel, values=padded, fs=fs, start_s=0)
            if not channel.fault:
                _fill_gaps(merged[key], get_span(channel), channel)
    return list(merged.values())


def _fill_gaps(target: RawChannel, span: slice, source: RawChannel) -> None:
    scale, target_scale = (parse_voltage_unit(c.unit or "") for c in (source, target))
    if (scale is None) != (target_scale is None):
        return
    values, window = source.values[:] * (scale or 1) / (target_scale or 1), target.values[span]
    if len(values) != len(window):
        from heartglass.ecg.filters import resample  # SciPy is slow to import

        values = resample(values, len(values), len(window))
    np.copyto(window, values, where=np.isnan(window))
