"""Parsing channel names and voltage units, and distinguishing ECG leads from other signals."""

import re
from collections.abc import Iterable
from functools import lru_cache

from heartglass.ecg.leads import STANDARD, normalize_lead_name
from heartglass.ecg.record import MILLIVOLTS_PER
from heartglass.tables.cells import normalize_cell

# SCP-ECG, MDC and DICOM number the leads alike.
LEADS_BY_CODE = dict(zip((1, 2, 61, 62, 63, 64, 3, 4, 5, 6, 7, 8), STANDARD, strict=True))
LEADS_BY_CODE |= {9: "V7", 66: "V8", 67: "V9", 16: "vx", 17: "vy", 18: "vz", 65: "-aVR"}
LEADS_BY_CODE |= {number + 8: f"V{number}R" for number in range(2, 8)}
LEADS_BY_CODE |= {19: "CC5", 20: "CM5", 87: "V"} | {91 + n: f"MCL{n}" for n in range(1, 7)}
_LEADS_BY_ELECTRODES = {"LA-RA": "I", "LL-RA": "II", "LL-LA": "III", "VX-RL": "V"}
_ELECTRODE_PAIR = re.compile(rf"(?<![A-Z])({'|'.join(_LEADS_BY_ELECTRODES)})(?![A-Z])")
# Strict, because a matching name is copied to the output and must not contain a patient's name.
_OTHER_LEAD = re.compile(
    r"(ecg|ekg)(ch|channel|lead)?\d{0,2}"
    r"|(ecg|ekg)?(lead)?(v|v\dr?|v[xyz]|v\d-v\d|-avr|(mcl|ml|mv|cm|cc|cs|cr|d)\d|mcl|a-?[is]|e-?s)"
    r"|(ecg|ekg)?lead(\d{1,2}|[xyz])"
)
_UNCALIBRATED = re.compile(r"ad[cu]|raw|counts?|lsb|bits?|a\.?u\.?", re.I)
_NOT_ECG = re.compile(
    r"(?<![a-z])(pleth|ppg|resp|breath|eeg|emg|eog|eda|gsr|pcg|acc|gyr|temp|spo2|sao2|co2|pulse"
    r"|heart.?rate|press|mark|event|annot|label|status|trigger|quality|comment|patient|subject"
    r"|(abp|art|n?i?bp|cvp|pap|icp|hr|rr|bpm|id|age|sex|notes?)(?![a-z]))"
)
_EEG_ELECTRODE = re.compile(
    r"(eeg|eog).*|(fp[12z]|[cfp]z|[fop][1-4]|[ab]\d\d|[lr]oc|[ae][12]|chin\d?|c[34](?=[-:]))(\W.*)?",
    re.I,
)
_EEG_OR_ECG_LABEL = re.compile(r"[cdl]\d", re.I)
# Case folding turns the micro sign into Greek mu.
_PREFIXES = {"": "", "m": "m", "milli": "m", "n": "n", "nano": "n"}
_PREFIXES |= dict.fromkeys(("u", "\N{GREEK SMALL LETTER MU}", "mc", "micro", "mikro"), "u")
_VOLTAGE = re.compile(rf"(\d{{0,9}}\.?\d{{1,12}})? ?({'|'.join(_PREFIXES)})v(?:olts?)?")
_BRACKETED_UNIT = re.compile(r"(.*?) ?[(\[]([^()\[\]]*)[)\]]")
_SUFFIXED_UNIT = re.compile(r"(.+?)(?: in | ?[ _/,.-] ?)([^\W\d_]+)")
_MAX_HEADER_LENGTH = 200


@lru_cache(maxsize=1024)
def parse_lead_name(name: str | None) -> str | None:
    """The canonical lead name for a channel called `name`, or None if it is not an ECG lead."""
    if name is None:
        return None
    if (lead := normalize_lead_name(name)) in STANDARD:
        return lead
    if pair := _ELECTRODE_PAIR.search(name.upper()):
        return _LEADS_BY_ELECTRODES[pair[1]]
    return lead if _OTHER_LEAD.fullmatch(re.sub(r"[\s_]", "", name.lower())) else None


@lru_cache(maxsize=1024)
def can_be_ecg(name: str | None, unit: str | None) -> bool:
    """False if `name` or `unit` indicates another kind of signal."""
    if parse_lead_name(name):
        return True
    is_voltage = (
        unit is None or _UNCALIBRATED.fullmatch(unit) or parse_voltage_unit(unit) is not None
    )
    return bool(is_voltage) and not _NOT_ECG.search((name or "").lower())


def has_eeg_channel(names: Iterable[str | None]) -> bool:
    stated = [name for name in names if name]
    # Chest electrodes come as a series, so C3 and C4 alone are a sleep study's central electrodes.
    central = {name.upper() for name in stated if re.fullmatch(r"[Cc]\d", name)}
    return central == {"C3", "C4"} or any(map(_EEG_ELECTRODE.fullmatch, stated))


def is_ambiguous_with_eeg(name: str | None) -> bool:
    """Whether `name` can be an EEG electrode as well as a lead, such as C3 (V3)."""
    return bool(_EEG_OR_ECG_LABEL.fullmatch(name or ""))


@lru_cache(maxsize=256)
def parse_voltage_unit(unit: str) -> float | None:
    """Millivolts per `unit` ("mV", "microvolts", "4.88uV"), or None if it is not a voltage."""
    match = _VOLTAGE.fullmatch(unit.strip().casefold())
    if match is None:
        return None
    return float(match[1] or 1) * MILLIVOLTS_PER[_PREFIXES[match[2]] + "V"] or None


def split_name_and_unit(header: str) -> tuple[str | None, str | None]:
    """Split a header such as "Lead II (mV)", "II_uV" or "time [ms]" into name and unit."""
    text = normalize_cell(header).lstrip("#% ")[:_MAX_HEADER_LENGTH]
    if match := _BRACKETED_UNIT.fullmatch(text):
        return match[1] or None, match[2].strip() or None
    # The "V" is a lead in "Lead V" and "ECG V", but a unit in "II_V".
    match = _SUFFIXED_UNIT.fullmatch(text)
    if (
        match
        and parse_voltage_unit(match[2])
        and not re.fullmatch(r"(?i)(ecg|ekg|lead|[ _])+v", text)
    ):
        return match[1], match[2]
    # A header that is only a unit, such as "mV", has no name.
    if parse_voltage_unit(text) and text.lower() != "v":
        return None, text
    return text or None, None
