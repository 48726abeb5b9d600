"""FHIR Observation resources with SampledData, in JSON (releases 4 and 5)."""

import json
import re
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.formats.alignment import align_channels
from heartglass.formats.channel_names import LEADS_BY_CODE, parse_lead_name, parse_voltage_unit
from heartglass.formats.detection import make_json_locator
from heartglass.formats.recording import (
    RawChannel,
    RawRecording,
    compute_age,
    make_identifiers,
    parse_iso_time,
)
from heartglass.parsing import MAX_CHANNELS, MAX_XML_MB, check_file_size, translate_parser_errors

# An MDC code is this value plus the lead's number. The value itself is an unspecified lead.
_MDC_POTENTIAL_BASE = 131328
_SECONDS_PER_UNIT = {"s": 1, "ms": 1e-3, "us": 1e-6}

locate = make_json_locator(rb'"valueSampledData"|"resourceType"\s*:\s*"(Observation|Bundle)"')


def read(path: Path) -> RawRecording:
    check_file_size(path, MAX_XML_MB)
    with translate_parser_errors("a FHIR Observation"):
        root = json.loads(path.read_bytes())
        resources = [root, *(entry.get("resource", {}) for entry in root.get("entry", []))]
        resources += [inner for resource in resources for inner in resource.get("contained", [])]
        observations = [resource for resource in resources if _list_sampled_items(resource)]
        if not observations:
            raise HeartglassError("it has no valueSampledData. Export the ECG's waveform.")
        if len({json.dumps(resource.get("subject")) for resource in observations}) > 1:
            raise HeartglassError("it holds several subjects. Save one Observation in each file.")
        times = [parse_iso_time(_get_effective_time(resource)) for resource in observations]
        groups = [
            [
                channel
                for item in _list_sampled_items(resource)
                for channel in _read_channels(item, time.timestamp() if time else 0)
            ]
            for resource, time in zip(observations, times, strict=True)
        ]
        if len(groups) > 1 and _has_repeated_lead(groups):
            raise HeartglassError("it holds several ECGs. Save one Observation in each file.")
        patients = [r for r in resources if r.get("resourceType") == "Patient"]
        patient, age = patients[0] if len(patients) == 1 else {}, None
        with suppress(ValueError):
            birth_date = date.fromisoformat(patient.get("birthDate", ""))
            age = compute_age(birth_date, times[0].date() if times[0] else None)
        name, identifier = ((patient.get(key) or [{}])[0] for key in ("name", "identifier"))
        return RawRecording(
            align_channels(groups),
            age,
            patient.get("gender"),
            recorded_at=times[0],
            identifiers=make_identifiers(
                identifier.get("value"), name.get("family"), " ".join(name.get("given", []))
            ),
        )


def _list_sampled_items(resource: dict[str, Any]) -> list[dict[str, Any]]:
    return [i for i in (resource, *resource.get("component", [])) if "valueSampledData" in i]


def _get_effective_time(resource: dict[str, Any]) -> str:
    period = resource.get("effectivePeriod", {})
    return resource.get("effectiveDateTime") or period.get("start") or ""


def _has_repeated_lead(groups: list[list[RawChannel]]) -> bool:
    names = [name for group in groups for name in {channel.name for channel in group}]
    return len(set(names)) < len(names)


def _read_channels(item: dict[str, Any], start_s: float) -> list[RawChannel]:
    data = item["valueSampledData"]
    origin, dimensions = data.get("origin", {}), int(data.get("dimensions", 1))
    if not 0 < dimensions <= MAX_CHANNELS:
        raise ValueError("invalid dimensions")
    # E is an error; L and U are values beyond the detection limits.
    samples = np.array(re.sub(r"(?<!\S)[ELU](?!\S)", "nan", data["data"]).split(), float)
    values = samples * float(data.get("factor", 1)) + float(origin.get("value", 0))
    step_s = float(data.get("period") or data.get("interval") or 0)
    step_s *= _SECONDS_PER_UNIT[data.get("intervalUnit", "ms")]
    units = [origin.get("code"), origin.get("unit")]
    unit = next((u for u in units if u and parse_voltage_unit(u)), units[0] or units[1])
    name = _get_lead_name(item.get("code", {})) if dimensions == 1 else None
    return [
        RawChannel(name, row, round(1 / step_s, 6) if step_s else None, unit, start_s=start_s)
        for row in values.reshape(-1, dimensions).T
    ]


def _get_lead_name(concept: dict[str, Any]) -> str | None:
    codings = concept.get("coding", [])
    for coding in codings:
        code = str(coding.get("code", ""))
        if code.isdecimal() and (lead := LEADS_BY_CODE.get(int(code) - _MDC_POTENTIAL_BASE)):
            return lead
    texts = [coding.get(key) for coding in codings for key in ("display", "code")]
    names = [re.sub("^MDC_ECG_ELEC_POTL_", "", t) for t in (*texts, concept.get("text")) if t]
    return next(filter(None, map(parse_lead_name, names)), None)
