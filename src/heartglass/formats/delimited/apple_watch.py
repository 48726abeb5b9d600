"""Apple Watch CSV exports. The keys are localized, so fields are identified by position.

The "key,value" metadata lines end with the rate, lead and unit. One sample per line follows.
"""

import re
from contextlib import suppress
from datetime import date, datetime
from itertools import islice, pairwise, product

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.formats.channel_names import parse_voltage_unit
from heartglass.formats.delimited.table_body import iter_numbered_lines
from heartglass.formats.recording import RawChannel, RawRecording, compute_age, parse_iso_time
from heartglass.tables.cells import normalize_cell, parse_numbers

_MAX_METADATA_LINES = 40
_DELIMITERS = ",;\t|\N{ARABIC COMMA}"
_WATCH = re.compile(r"Watch\d+\D\d")
_RATE = re.compile(r"(\d{3}(?:[.,]\d+)?) ?[^\W\d]\D*")
_LEAD_I = re.compile(r"(?<![A-Z\d])[I1](?![A-Z\d])", re.I)
_DATE_FORMATS = ("%b %d, %Y", "%d %b %Y", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%Y-%m-%d",
                   "%Y/%m/%d", "%Y年%m月%d日")  # fmt: skip
# Quotes, bidirectional marks and thousands separators.
_IGNORED_CHARACTERS = dict.fromkeys(map(ord, "\"' \u00a0\u202f\u200e\u200f\u061c\u066c\u2019"))
_NUMBER_TRANSLATION = (
    _IGNORED_CHARACTERS | {0x066B: ",", 0x2212: "-"} | dict.fromkeys(map(ord, ";\t|"), ",")
)


def parse_export(text: str) -> RawRecording | None:
    """Parse an Apple Watch export, or return None if `text` is another kind of table."""
    lines = [line for _, line in islice(iter_numbered_lines(text), _MAX_METADATA_LINES)]
    values = [_parse_metadata_value(line) for line in lines]
    rate_index = next((k for k, value in enumerate(values) if _RATE.fullmatch(value)), len(lines))
    indices_after_rate = [k for k in range(rate_index + 1, len(lines)) if values[k]][:2]
    if len(indices_after_rate) < 2 or re.search(r"\d", lines[indices_after_rate[1]]):
        return None
    lead, unit = (values[k] for k in indices_after_rate)
    is_watch = any(map(_WATCH.search, lines[:rate_index]))
    fs = float(_RATE.findall(values[rate_index])[0].replace(",", "."))
    # The device line may have been deleted along with the patient's name.
    if not is_watch and not (505 < fs < 520 and parse_voltage_unit(unit) and _LEAD_I.search(lead)):
        return None
    # An unrecognized (localized) unit is microvolts, the only unit that the app exports.
    channel = RawChannel(
        "I",
        _parse_samples(text, indices_after_rate[1] + 1),
        fs,
        unit if parse_voltage_unit(unit) else "uV",
    )
    return RawRecording(
        [channel],
        _parse_age(values[:rate_index]),
        recorded_at=_parse_recording_time(values[:rate_index]),
    )


def _parse_recording_time(values: list[str]) -> datetime | None:
    """The only value that has a time of day, such as "2020-03-01 10:00:00 +0100"."""
    times = (re.fullmatch(r"([\d-]{10} \d\d:\d\d:\d\d) ?([-+]\d{4})?", value) for value in values)
    return next((parse_iso_time(match[1] + (match[2] or "")) for match in times if match), None)


def _parse_age(values: list[str]) -> int | None:
    """The age from adjacent birth and recording dates, if all matching date formats agree."""
    ages = set()
    for (birth_text, recording_text), date_format in product(pairwise(values), _DATE_FORMATS):
        with suppress(ValueError):
            birth_date = datetime.strptime(birth_text, date_format).date()
            ages.add(compute_age(birth_date, date.fromisoformat(recording_text[:10])))
    return ages.pop() if len(ages) == 1 else None


def _parse_metadata_value(line: str) -> str:
    """The value of a "key,value" line, or "" for a sample line."""
    line = re.sub("[\u200e\u200f\u061c]", "", line).replace("\N{FULLWIDTH COMMA}", ",")
    key, *value = re.split(f"[{_DELIMITERS}]", line.strip(_DELIMITERS + " "), maxsplit=1)
    is_metadata = value and re.search(r"[^\W\d]{2}", key)
    return (
        normalize_cell(re.sub(r'(?<=\d)"?[\u066b;\t|]"?(?=\d)', ",", value[0]))
        if is_metadata
        else ""
    )


def _parse_samples(text: str, metadata_line_count: int) -> np.ndarray:
    rows = [
        (line_number, cell)
        for line_number, line in islice(iter_numbered_lines(text), metadata_line_count, None)
        if (cell := line.translate(_NUMBER_TRANSLATION).strip(",")) and cell[0] != "#"
    ]
    cells = [cell for _, cell in rows]
    # Nearly every sample has a decimal separator, so the rarer character separates thousands.
    thousands_separator = min(".,", key="".join(cells).count)
    thousands_pattern = re.compile(rf"(?<=\d){re.escape(thousands_separator)}(?=\d{{3}}(?!\d))")
    values, invalid_index = parse_numbers(
        [thousands_pattern.sub("", cell).replace(",", ".") for cell in cells]
    )
    if invalid_index is not None:
        raise HeartglassError(
            f"line {rows[invalid_index][0]} is not a plain number. Export the ECG again."
        )
    return values
