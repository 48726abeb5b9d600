"""Resolving sampling rate, unit and lead names from a `RawRecording` and the caller's options."""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime

import numpy as np

from heartglass.ecg import Ecg
from heartglass.ecg.filters import resample
from heartglass.ecg.leads import STANDARD, normalize_lead_name
from heartglass.ecg.record import MAX_FS_HZ
from heartglass.errors import HeartglassError
from heartglass.formats.channel_names import (
    can_be_ecg,
    has_eeg_channel,
    is_ambiguous_with_eeg,
    parse_lead_name,
    parse_voltage_unit,
)
from heartglass.formats.recording import MAX_AGE_YEARS, RawChannel, RawRecording
from heartglass.parsing import check_sample_count

_SKIP = "-"
_RATE_TOLERANCE = 0.01
# Devices use 0, 999 or 32767 as sentinels for missing measurements.
_VALID_RANGES = {"heart_rate": (10, 400), "pr": (20, 900), "qrs": (20, 500), "axis": (-180, 360)}
_VALID_RANGES |= dict.fromkeys(("qt", "qtc", "qtc_bazett"), (100, 990))
# De-identified datasets shift dates as far as the 2200s.
_RECORDING_YEARS = range(1901, 3000)
# The Unix epoch, and the date that EDF writers use for an unknown one.
_PLACEHOLDER_DATES = (date(1970, 1, 1), date(1985, 1, 1))
_UNIT_EXAMPLES = "--unit mV, --unit uV, or the size of one step, such as --unit 4.88uV"


def resolve_recording(
    recording: RawRecording, fs: float | None, unit: str | None, leads: Sequence[str] | None
) -> Ecg:
    """Build an `Ecg`. Raises if an option contradicts the file or a required one is missing."""
    candidates = [c for c in recording.channels if can_be_ecg(c.name, c.unit)]
    # Consider only voltage channels, because P1 and P2 also name pressure channels.
    if has_eeg_channel(c.name for c in recording.channels if can_be_ecg(None, c.unit)):
        candidates = [c for c in candidates if not is_ambiguous_with_eeg(c.name)]
    if not candidates:
        raise HeartglassError("none of its channels is an ECG. Export the ECG leads.")
    named_channels = (
        _get_file_lead_names(candidates)
        if leads is None
        else _apply_leads_option(candidates, leads)
    )
    channels = [channel for _, channel in named_channels or []] or candidates
    for channel in channels:
        if channel.error:
            raise HeartglassError(channel.error)
    if all(faults := [channel.fault for channel in channels]):
        raise HeartglassError(
            f"the file marks all its leads as {' or '.join(sorted(set(map(str, faults))))}, so no "
            "diagnosis is possible. Record the ECG again."
        )
    _check_durations(channels)
    rate = _resolve_sampling_rate(channels, fs, is_estimated=recording.is_rate_estimated)
    scales = _resolve_unit_scales(channels, unit)

    # Report all missing options in one error, so that one retry is enough.
    if rate is None or scales is None or named_channels is None:
        missing_options = [
            (rate, f"{recording.missing_rate_reason}. Pass it, for example --fs 250."),
            (scales, f"{recording.missing_unit_reason}. Pass it: {_UNIT_EXAMPLES}."),
            (
                named_channels,
                f"the file does not say which leads its {len(channels)} channels are. "
                f"Name them in order, for example --leads {_format_leads_example(len(channels))}.",
            ),
        ]
        raise HeartglassError(
            " Also, ".join(message for value, message in missing_options if value is None)
        )
    return Ecg(
        _convert_to_millivolts(channels, scales),
        rate,
        _number_duplicate_names([name for name, _ in named_channels]),
        age=recording.age if 0 <= (recording.age or 0) <= MAX_AGE_YEARS else None,
        sex=recording.sex if str(recording.sex).lower() in ("m", "male", "f", "female") else None,
        device=_filter_device_measurements(recording),
        recorded_at=_filter_recording_time(recording.recorded_at),
    )


def apply_demographics(ecg: Ecg, age: float | None, sex: str | None) -> Ecg:
    """Set the `age` and `sex` options on `ecg`. They replace the file's values."""
    if age is None and sex is None:
        return ecg
    ecg = replace(ecg, age=ecg.age if age is None else age, sex=ecg.sex if sex is None else sex)
    if (ecg.age or 0) > MAX_AGE_YEARS:
        raise HeartglassError(f"age must be in years, from 0 to {MAX_AGE_YEARS}; got {age}.")
    return ecg


def _filter_recording_time(time: datetime | None) -> datetime | None:
    is_valid = time and time.year in _RECORDING_YEARS and time.date() not in _PLACEHOLDER_DATES
    return time if is_valid else None


def _check_durations(channels: list[RawChannel]) -> None:
    durations = [len(channel.values) / (channel.fs or 1) for channel in channels]
    if not min(durations) or not math.isclose(min(durations), max(durations), rel_tol=1e-6):
        raise HeartglassError(
            "its leads are empty or differ in length, so it is damaged or truncated. "
            "Export the ECG again."
        )


def _filter_device_measurements(recording: RawRecording) -> dict[str, float]:
    measurements = {
        name: float(value)
        for name, value in recording.device.items()
        if value is not None and _VALID_RANGES[name][0] <= value <= _VALID_RANGES[name][1]
    }
    if measurements.get("axis", 0) > 180:
        measurements["axis"] -= 360
    return measurements


def _format_leads_example(count: int) -> str:
    return ",".join(STANDARD) if count == len(STANDARD) else f"II,V5 ({_SKIP} skips a channel)"


def _get_file_lead_names(channels: list[RawChannel]) -> list[tuple[str, RawChannel]] | None:
    named_channels = [
        (name, channel) for channel in channels if (name := parse_lead_name(channel.name))
    ]
    if named_channels:
        return named_channels
    # A single channel needs no name, because its order cannot be wrong.
    return [("ECG", channels[0])] if len(channels) == 1 else None


def _apply_leads_option(
    channels: list[RawChannel], leads: Sequence[str]
) -> list[tuple[str, RawChannel]]:
    requested = leads.split(",") if isinstance(leads, str) else leads
    names = [normalize_lead_name(str(name)) for name in requested]
    if not all(names) or set(names) <= {_SKIP}:
        raise HeartglassError(
            "--leads has an empty name or no lead. Pass, for example, --leads I,II."
        )
    stated = _get_file_lead_names(channels) or []
    if len(names) == len(stated):
        channels = [channel for _, channel in stated]
    elif len(names) != len(channels):
        if set(names) <= {name for name, _ in stated}:
            return [(name, channel) for name, channel in stated if name in names]
        raise HeartglassError(
            f"--leads has {len(names)} names, but the file has {len(channels)} channels that may "
            f"be ECG. Give one name for each, in order, with {_SKIP} for a channel to skip."
        )
    named_channels = [(name, c) for name, c in zip(names, channels, strict=True) if name != _SKIP]
    for name, channel in named_channels:
        if (file_name := parse_lead_name(channel.name)) in STANDARD and file_name != name:
            raise HeartglassError(
                f"--leads calls {name} the channel that the file calls {file_name}. "
                "Leave --leads out, or correct the names in the file."
            )
    return named_channels


def _number_duplicate_names(names: list[str]) -> list[str]:
    """Number repeated generic names ("ECG 1", "ECG 2"). A repeated standard lead is an error."""
    for name in names:
        if name in STANDARD and names.count(name) > 1:
            raise HeartglassError(
                f"two channels are lead {name}. "
                f"List the channels in --leads, with {_SKIP} for the one to skip."
            )
    return [
        f"{name} {names[: i + 1].count(name)}" if names.count(name) > 1 else name
        for i, name in enumerate(names)
    ]


def _resolve_sampling_rate(
    channels: list[RawChannel], fs: float | None, *, is_estimated: bool
) -> float | None:
    stated = max((channel.fs for channel in channels if channel.fs), default=None)
    if fs is None:
        return stated
    try:
        rate = float(fs)
    except TypeError, ValueError:
        rate = math.nan
    if not 0 < rate <= MAX_FS_HZ:
        raise HeartglassError(f"--fs must be a rate above 0 and up to {MAX_FS_HZ} Hz; got {fs!r}.")
    # A wrong rate scales every interval undetectably, so a conflict is an error.
    if stated and not is_estimated and not math.isclose(rate, stated, rel_tol=_RATE_TOLERANCE):
        raise HeartglassError(
            f"--fs is {rate:g}, but the file gives {stated:g} Hz. "
            "Leave --fs out, or correct the file."
        )
    return rate


def _resolve_unit_scales(channels: list[RawChannel], unit: str | None) -> list[float] | None:
    if unit is not None and parse_voltage_unit(str(unit)) is None:
        raise HeartglassError(f"{unit!r} is not a voltage. Pass {_UNIT_EXAMPLES}.")
    scales = [1 if c.fault else parse_voltage_unit(unit or c.unit or "") for c in channels]
    return None if None in scales else [scale for scale in scales if scale]


def _convert_to_millivolts(channels: list[RawChannel], scales: list[float]) -> np.ndarray:
    sample_count = max(len(channel.values) for channel in channels)
    check_sample_count(sample_count * len(channels))
    signal = np.empty((len(channels), sample_count), np.float32)
    with np.errstate(over="ignore"):  # `Ecg` turns infinities into gaps
        for row, channel, scale in zip(signal, channels, scales, strict=True):
            values = channel.values[:]
            if len(values) < sample_count:
                values = resample(values, len(values), sample_count)
            np.multiply(values, np.nan if channel.fault else scale, out=row)
    return signal
