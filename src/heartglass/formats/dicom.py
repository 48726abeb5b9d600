"""DICOM waveforms (PS3.3 C.10.9). pydicom parses the file; the samples are checked here."""

import re
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.formats.alignment import align_channels
from heartglass.formats.channel_names import LEADS_BY_CODE, parse_lead_name
from heartglass.formats.detection import make_locator
from heartglass.formats.recording import (
    RawChannel,
    RawRecording,
    compute_age,
    make_identifiers,
    parse_iso_time,
)
from heartglass.parsing import (
    MAX_DICOM_MB,
    check_file_size,
    check_sample_count,
    translate_parser_errors,
)

if TYPE_CHECKING:
    from pydicom import Dataset

_EXPORT_HINT = "Export the ECG again as a DICOM waveform."
_SAMPLE_TYPES = {"SB": "i1", "UB": "u1", "SS": "i2", "US": "u2", "SL": "i4", "UL": "u4"}
_SAMPLE_TYPES |= {"SV": "i8", "UV": "u8"}
# SCP-ECG ("5.6.3-9-61") or MDC ("2:61").
_LEAD_CODE = re.compile(r"(?:5\.6\.3-9-|2:)(\d{1,3})")
_MEDIAN_BEAT_LABEL = re.compile("median|average|representative|template|mean", re.I)
_MAX_MEDIAN_BEAT_S = 2
_FAULT_STATUSES = ("DISCONNECTED", "INVALID", "UNCALIBRATED", "QUESTIONABLE", "TEST DATA")
_AGE_UNITS_PER_YEAR = {"Y": 1, "M": 12, "W": 365.25 / 7, "D": 365.25}
_DATE_TAGS = ("StudyDate", "AcquisitionDateTime", "ContentDate")
_PATIENT_TAGS = ("PatientAge", "PatientSex", "PatientBirthDate", "PatientName", "PatientID")
_REQUIRED_TAGS = (
    "WaveformSequence",
    "WaveformAnnotationSequence",
    *_PATIENT_TAGS,
    *_DATE_TAGS,
    "StudyTime",
    "ContentTime",
)
# SCP-ECG, MDC and LOINC codes of the device's measurements.
_MEASUREMENT_CODES = {
    "rr": ("5.10.2.1-3", "2:16168", "2:16000"),
    "heart_rate": ("5.10.2.5-1", "2:16016", "2:16770", "8867-4"),
    "pr": ("5.13.5-7", "2:15872"),
    "qrs": ("5.13.5-9", "2:16156"),
    "qt": ("5.13.5-11", "2:16160"),
    "qtc": ("2:15892",),
    "qtc_bazett": ("2:15880",),
    "axis": ("5.10.3-13", "2:16132"),
}
_MEASUREMENT_BY_CODE = {code: name for name, codes in _MEASUREMENT_CODES.items() for code in codes}

# DICOM files often have no suffix, or a UID as their name. Some lack the preamble, and begin
# with an element of group 2 or 8.
locate = make_locator(
    rb".{128}DICM|(DICM)?[\x02\x08]\0.\0(UL|UI|CS|DA|OB|.\0\0\0).{0,200}?1\.2\.840\.10008\.",
    ".dcm",
    ".dicom",
)


def read(path: Path) -> RawRecording:
    import pydicom

    check_file_size(path, MAX_DICOM_MB)
    # pydicom parses a value on first use.
    with path.open("rb") as file, translate_parser_errors("DICOM"):
        dataset = pydicom.dcmread(file, force=True, specific_tags=[*_REQUIRED_TAGS, "SOPClassUID"])
        if dataset.preamble is None and "SOPClassUID" not in dataset:
            raise ValueError("neither a preamble nor a SOP class")
        return RawRecording(
            _read_rhythm_channels(dataset),
            _read_age(dataset),
            _get_raw_text(dataset, "PatientSex"),
            _read_device_measurements(dataset),
            _read_recording_time(dataset),
            make_identifiers(
                dataset.get("PatientID"), *str(dataset.get("PatientName", "")).split("^")[:2]
            ),
            missing_unit_reason="the waveform gives no channel sensitivity in volts",
        )


def _read_device_measurements(dataset: Dataset) -> dict[str, float]:
    measurements: dict[str, float] = {}
    for annotation in dataset.get("WaveformAnnotationSequence") or []:
        name = _MEASUREMENT_BY_CODE.get(_get_code_value(annotation, "ConceptNameCodeSequence"))
        # Channel 0 means all leads.
        is_lead_specific = any((annotation.get("ReferencedWaveformChannels") or [])[1::2])
        if (
            name
            and not is_lead_specific
            and isinstance(value := annotation.get("NumericValue"), float)
        ):
            in_seconds = _get_code_value(annotation, "MeasurementUnitsCodeSequence") == "s"
            measurements.setdefault(name, value * 1000 if in_seconds else value)
    if (rr_ms := measurements.pop("rr", 0)) > 0:
        measurements.setdefault("heart_rate", round(60_000 / rr_ms))
    return measurements


def _get_code_value(item: Dataset, keyword: str) -> str:
    return str((item.get(keyword) or [{}])[0].get("CodeValue") or "")


def _read_rhythm_channels(dataset: Dataset) -> list[RawChannel]:
    groups = dataset.get("WaveformSequence")
    if not groups:
        raise HeartglassError(
            f"this DICOM file holds no waveform; it may be a picture or a PDF. {_EXPORT_HINT}"
        )
    strips = [
        g for g in groups if not _MEDIAN_BEAT_LABEL.search(g.get("MultiplexGroupLabel") or "")
    ]
    if not strips:
        raise HeartglassError("the file holds only a median beat. Export the rhythm strip too.")
    strips = [group for group in strips if not _has_median_beat_shape(group)] or strips
    strips.sort(key=_rank_group, reverse=True)
    byte_order = "<" if dataset.original_encoding[1] else ">"
    selected = [_read_channels(strips[0], byte_order)]
    # Other groups may hold more leads, or the same leads at other times.
    for group in strips[1:]:
        known = {parse_lead_name(c.name) for channels in selected for c in channels}
        is_same_kind = all(
            group.get(keyword) == strips[0].get(keyword)
            for keyword in ("WaveformOriginality", "SamplingFrequency")
        )
        if _rank_group(group)[0] and (
            channels := [
                channel
                for channel in _read_channels(group, byte_order)
                if (lead := parse_lead_name(channel.name)) and (is_same_kind or lead not in known)
            ]
        ):
            selected.append(channels)
    return align_channels(selected)


def _has_median_beat_shape(group: Dataset) -> bool:
    max_count = _MAX_MEDIAN_BEAT_S * float(group.get("SamplingFrequency") or 0)
    return group.NumberOfWaveformChannels >= 8 and group.NumberOfWaveformSamples < max_count


def _rank_group(group: Dataset) -> tuple[bool, bool, int]:
    """Sort key: named leads first, then original over derived, then the most samples."""
    return (
        any(
            parse_lead_name(_get_channel_name(channel))
            for channel in group.ChannelDefinitionSequence
        ),
        group.get("WaveformOriginality") != "DERIVED",
        group.NumberOfWaveformChannels * group.NumberOfWaveformSamples,
    )


def _read_channels(group: Dataset, byte_order: str) -> list[RawChannel]:
    channel_count, sample_count = group.NumberOfWaveformChannels, group.NumberOfWaveformSamples
    sample_type = _SAMPLE_TYPES.get(group.WaveformSampleInterpretation)
    if sample_type is None or np.dtype(sample_type).itemsize * 8 != group.WaveformBitsAllocated:
        raise HeartglassError(f"the waveform's samples are not plain integers. {_EXPORT_HINT}")
    dtype, data = np.dtype(byte_order + sample_type), group.WaveformData or b""
    size = channel_count * sample_count * dtype.itemsize
    # DICOM pads a value to an even length.
    if (
        not size
        or len(data) != size + size % 2
        or channel_count != len(group.ChannelDefinitionSequence)
    ):
        raise HeartglassError(
            f"the waveform declares {channel_count} channels of {sample_count:,} samples, but "
            f"describes {len(group.ChannelDefinitionSequence)} and holds "
            f"{len(data) // dtype.itemsize:,} values. {_EXPORT_HINT}"
        )
    check_sample_count(channel_count * sample_count)
    stored = (
        np.frombuffer(data, dtype, channel_count * sample_count)
        .reshape(sample_count, channel_count)
        .T
    )
    padding_bytes = group.get("WaveformPaddingValue")
    padding = np.frombuffer(padding_bytes, dtype, 1)[0] if padding_bytes else 0
    fs = float(group.get("SamplingFrequency") or 0) or None
    channels = []
    for adc_values, definition in zip(stored, group.ChannelDefinitionSequence, strict=True):
        values, unit = _calibrate_samples(adc_values, definition)
        # A padding value of 0 is indistinguishable from a valid sample.
        if padding:
            values[adc_values == padding] = np.nan
        statuses = str(definition.get("ChannelStatus") or "").upper()
        fault = next((status.lower() for status in _FAULT_STATUSES if status in statuses), None)
        start_s = _compute_start_time(group, definition)
        name = _get_channel_name(definition)
        channels.append(RawChannel(name, values, fs, unit, fault=fault, start_s=start_s))
    return channels


def _compute_start_time(group: Dataset, definition: Dataset) -> float:
    """The time of a channel's first sample in seconds: the group's offset, plus skew and offset."""
    sample_skew = float(definition.get("ChannelSampleSkew") or 0)
    return (
        float(group.get("MultiplexGroupTimeOffset") or 0) / 1000
        + float(definition.get("ChannelOffset") or 0)
        + (
            float(definition.get("ChannelTimeSkew") or 0)
            or sample_skew / float(group.get("SamplingFrequency") or 1)
        )
    )


def _calibrate_samples(
    adc_values: np.ndarray, definition: Dataset
) -> tuple[np.ndarray, str | None]:
    sensitivity = float(definition.get("ChannelSensitivity") or 0)
    if not sensitivity:
        return adc_values.astype(np.float32), None
    correction = float(definition.get("ChannelSensitivityCorrectionFactor") or 1)
    # Unlike WFDB's, this baseline is in physical units and is added.
    values = adc_values * (sensitivity * correction) + float(definition.get("ChannelBaseline") or 0)
    return values.astype(np.float32), _get_code_value(
        definition, "ChannelSensitivityUnitsSequence"
    ) or None


def _get_channel_name(definition: Dataset) -> str | None:
    source = (definition.get("ChannelSourceSequence") or [{}])[0]
    code = _LEAD_CODE.fullmatch(source.get("CodeValue") or "")
    if code and int(code[1]) in LEADS_BY_CODE:
        return LEADS_BY_CODE[int(code[1])]
    names = [source.get("CodeMeaning"), definition.get("ChannelLabel")]
    return next(filter(None, [*filter(parse_lead_name, names), *names]), None)


def _get_raw_text(dataset: Dataset, keyword: str) -> str:
    """The unconverted value, because pydicom logs a malformed birth date when converting it."""
    element = dataset.get_item(keyword)
    value = element.value if element is not None else None
    return (value.decode("latin-1") if isinstance(value, bytes) else str(value or "")).strip(" \0")


def _parse_date(dataset: Dataset, keyword: str) -> date | None:
    try:
        return date.fromisoformat(re.sub("[.-]", "", _get_raw_text(dataset, keyword))[:8])
    except ValueError:
        return None


def _read_recording_time(dataset: Dataset) -> datetime | None:
    timestamps = [_get_raw_text(dataset, "AcquisitionDateTime")] + [
        _get_raw_text(dataset, f"{prefix}Date") + _get_raw_text(dataset, f"{prefix}Time")
        for prefix in ("Content", "Study")
    ]
    return next(filter(None, (parse_iso_time(f"{t[:8]}T{t[8:]}") for t in timestamps)), None)


def _read_age(dataset: Dataset) -> float | None:
    # An infant's age is in days, weeks or months, so "000Y" means unknown.
    stated = re.fullmatch(
        r"(?!0+Y?$)(\d{1,3})([YMWD]?)", _get_raw_text(dataset, "PatientAge").upper()
    )
    birth_date = _parse_date(dataset, "PatientBirthDate")
    recording_date = next(
        filter(None, (_parse_date(dataset, keyword) for keyword in _DATE_TAGS)), None
    )
    return (
        int(stated[1]) / _AGE_UNITS_PER_YEAR[stated[2] or "Y"]
        if stated
        else compute_age(birth_date, recording_date)
    )
