"""The tables of a scan report as rows of text, for both the page and the PDF."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from heartglass.holter.events import COUPLET_KINDS, EventKind
from heartglass.holter.result import Scan
from heartglass.holter.spans import format_duration, format_time
from heartglass.holter.variability import UNITS

_MAX_UNREADABLE_ROWS = 10
_KINDS_WITHOUT_FASTEST = (
    EventKind.SLOW_RATE,
    EventKind.AV_BLOCK,
    EventKind.VENTRICULAR_BIGEMINY,
    EventKind.VENTRICULAR_TRIGEMINY,
    EventKind.SUPRAVENTRICULAR_BIGEMINY,
)
_CLASS_NAMES = {
    "N": "Normal, with any bundle branch block",
    "S": "Supraventricular ectopic or escape",
    "V": "Ventricular",
    "F": "Fusion (most are counted as N or V)",
    "Q": "Ventricular paced, unreadable, or in VF",
}
_HRV_NAMES = {
    "nn_count": "NN intervals",
    "mean_nn": "Mean NN",
    "sdnn_index": "SDNN index",
    "pnn50": "pNN50",
    "triangular_index": "Triangular index",
    "lf_hf": "LF/HF",
}
_HRV_DIGITS = {"pnn50": 1, "triangular_index": 1, "lf_hf": 2}
_HOURLY_COLUMNS = {
    "beats": "Beats",
    "lowest_rate": "Min bpm",
    "heart_rate": "Mean bpm",
    "highest_rate": "Max bpm",
    "V": "V beats",
    "V_couplets": "V couplets",
    "vt_runs": "VT runs",
    "S": "S beats",
    "svt_runs": "SVT runs",
    "pauses": "Pauses",
}
_HOURLY_DURATIONS = {
    "af_seconds": "AF",
    "flutter_seconds": "Flutter",
    "unreadable_seconds": "Unreadable",
}


class TextTable(NamedTuple):
    """`widths_mm` are the column widths in the PDF."""

    title: str
    header: list[str]
    rows: list[list[str]]
    widths_mm: list[float]


def _format_number(value: Any, digits: int = 0) -> str:
    return "" if pd.isna(value) else f"{value:,.{digits}f}"


def build_tables(scan: Scan) -> list[TextTable]:
    """The tables that have rows."""
    hourly_header = ["From", *_HOURLY_COLUMNS.values(), *_HOURLY_DURATIONS.values()]
    unreadable = scan.unreadable.nlargest(_MAX_UNREADABLE_ROWS, "seconds").sort_index()
    is_cut = len(unreadable) < len(scan.unreadable)
    tables = [
        TextTable(
            "Events",
            ["Kind", "Count", "Total", "Longest", "Longest at", "Fastest, bpm", "Fastest at"],
            list(_list_event_rows(scan)),
            [80, 20, 30, 30, 35, 30, 35],
        ),
        TextTable(
            "By hour",
            hourly_header,
            list(_list_hourly_rows(scan)),
            [23, 16, 17, 19, 17, 16, 20, 16, 16, 18, 16, 22, 22, 22],
        ),
        TextTable(
            "Beats",
            ["EC57 class", "Count"],
            [[f"{name}: {_CLASS_NAMES[name]}", f"{n:,}"] for name, n in scan.counts.items()],
            [80, 20],
        ),
        TextTable(
            "Heart rate variability", ["Measure", "Value"], list(_list_hrv_rows(scan)), [50, 50]
        ),
        TextTable(
            "Unreadable spans" + f", longest of {len(scan.unreadable):,}" * is_cut,
            ["Starts at", "Length"],
            [
                [format_time(span.start, scan.start_time), format_duration(span.seconds)]
                for span in unreadable.itertuples()
            ],
            [50, 50],
        ),
    ]
    return [table for table in tables if table.rows]


def _list_event_rows(scan: Scan) -> Iterator[list[str]]:
    for kind in EventKind:
        for name, events in scan.get_events(kind).groupby("name"):
            longest, rates = events.loc[events["seconds"].idxmax()], events["heart_rate"].dropna()
            fastest = ["", ""]
            if len(rates) and kind not in _KINDS_WITHOUT_FASTEST:
                start = events["start"][rates.idxmax()]
                fastest = [f"{rates.max():.0f}", format_time(start, scan.start_time)]
            durations = [
                *map(format_duration, (events["seconds"].sum(), longest["seconds"])),
                format_time(longest["start"], scan.start_time),
            ]
            if kind in COUPLET_KINDS:
                durations = ["", "", ""]
            yield [name, f"{len(events):,}", *durations, *fastest]


def _list_hourly_rows(scan: Scan) -> Iterator[list[str]]:
    for row in scan.hourly.to_dict("records"):
        # A zero would deny events in an hour that was not read.
        is_read = row["unreadable_seconds"] < row["seconds"] - 0.1
        yield [
            format_time(row["start"], scan.start_time)[:-3],
            *(_format_number(row[column]) if is_read else "" for column in _HOURLY_COLUMNS),
            *(format_duration(row[column]) if row[column] else "" for column in _HOURLY_DURATIONS),
        ]


def _list_hrv_rows(scan: Scan) -> Iterator[list[str]]:
    for key, unit in UNITS.items():
        if scan.hrv["sdnn"] is not None and (number := scan.hrv[key]) is not None:
            value = _format_number(number, _HRV_DIGITS.get(key, 0))
            if key == "nn_count":
                value += f" ({number / (len(scan.beats) - 1):.0%} of all)"
            yield [_HRV_NAMES.get(key, key.upper()), f"{value} {unit}".strip()]
