"""CSV, TSV and space-delimited ECGs: identifying the time, index and signal columns."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from heartglass.ecg.leads import STANDARD
from heartglass.errors import HeartglassError
from heartglass.formats.channel_names import parse_lead_name, parse_voltage_unit
from heartglass.formats.delimited import apple_watch, opensignals
from heartglass.formats.delimited.signal_table import SignalColumn, SignalTable, parse_signal_table
from heartglass.formats.delimited.time_column import (
    SampleSpacing,
    estimate_sampling_rate,
    estimate_spacing,
    parse_time_unit,
)
from heartglass.formats.recording import RawChannel, RawRecording
from heartglass.parsing import MAX_CHANNELS
from heartglass.tables.reader import detect_delimiter, read_text

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".asc")
_TIME = re.compile(r"time|elapsed|zeit|temps|tiempo|tempo|tijd|epoch|^(date|datum|ts)$|^t(?![a-z])")
_INDEX = re.compile(
    r"(unnamed: \d+|index|idx|row|n|no|nr|#|samples?[ _]?(#|no|nr|number|index)?)\.?"
)
_STATED_RATE = re.compile(
    r"\b(?:sampl(?:e|ing)[ _]?(?:rate|freq(?:uency)?)|fs)\W{0,4}(?:hz\W{1,4})?"
    r"(\d{2,5}(?:[.,]\d{1,2}|\.\d+)?) ?(?:hz|hertz|$)",
    re.I,
)
_STATED_UNIT = re.compile(r"\bunits?[ :=]+(\S+)$", re.I)
_NO_TIME_COLUMN_MESSAGE = "the file gives no sampling rate and has no time column"
# Case-sensitive and whole-word, so that initials such as "MV" do not match.
_UNIT_IN_NAME = re.compile(r"(?<![^\W_])(?<!per.)[mu\N{MICRO SIGN}]V(?![^\W_])")
# A lead can increase monotonically by chance over fewer rows than this.
_MIN_AXIS_ROWS = 8
_MIN_PACKET_SAMPLES = 4
_MAX_TRANSPOSED_ROWS = 16
_LONG_ROW = re.compile(r"[^\r\n]{1000}")


def locate(path: Path) -> Path | None:
    return path if path.suffix.lower() in TEXT_SUFFIXES and path.is_file() else None


def read(path: Path) -> RawRecording:
    text = read_text(path)
    return (
        opensignals.parse_export(text)
        or apple_watch.parse_export(text := _transpose_long_rows(text))
        or build_recording(parse_signal_table(text), path)
    )


def _transpose_long_rows(text: str) -> str:
    """Convert a table with a row for each lead to one with a row for each sample."""
    lines = text.strip().split("\n", _MAX_TRANSPOSED_ROWS) if _LONG_ROW.match(text) else []
    if not 0 < len(lines) <= _MAX_TRANSPOSED_ROWS:
        return text
    delimiter = detect_delimiter([lines[0][:1000]])
    rows = [
        line.strip("[]\r ").split(delimiter.strip(" ") or None) for line in lines if line.strip()
    ]
    if len({len(row) for row in rows}) > 1 or len(rows[0]) <= MAX_CHANNELS:
        return text
    return "\n".join(";".join(cells) or "nan" for cells in zip(*rows, strict=True)).removesuffix(
        "nan"
    )


def build_recording(table: SignalTable, path: Path) -> RawRecording:
    # A corrupt cell may overflow. Non-finite values are later rejected or become gaps.
    with np.errstate(all="ignore"):
        time_columns = [column for column in table.columns if _is_time_column(column)]
        index_columns = [
            column for column in table.columns if _is_index_column(column, table.columns)
        ]
        axes = {column.position for column in time_columns + index_columns}
        signals = [column for column in table.columns if column.position not in axes]
        is_packet_table = _holds_consecutive_samples(signals)
        stated_fs, measured_fs, reason = _parse_title_rate(table), None, _NO_TIME_COLUMN_MESSAGE
        if axes:
            axis = max(time_columns + index_columns, key=_score_time_axis)
            spacing = _align_to_time_axis(axis, signals, table.line_numbers)
            if is_packet_table:
                spacing = spacing._replace(step=spacing.step / len(signals))
            if _is_time_column(axis):
                reason = spacing.problem or "the time column has no unit, so the rate is unknown"
                if not spacing.problem:
                    measured_fs = estimate_sampling_rate(spacing, _parse_column_time_unit(axis))
        if is_packet_table:
            values = np.column_stack([column.values for column in signals]).ravel()
            error = next((column.error for column in signals if column.error), None)
            signals = [replace(signals[0], name=None, values=values, error=error)]
        fs = stated_fs or measured_fs
        if stated_fs and measured_fs and abs(measured_fs / stated_fs - 1) > 0.01:
            reason = f"its title gives {stated_fs:g} Hz, but its times give {measured_fs:g} Hz"
            fs = stated_fs = None
        unit, device = _find_default_unit(table, path), {}
        by_name = {(column.name or "").lower(): column.values for column in table.columns}
        if _is_ecg_logger(by_name, fs):
            rates = [rate for rate in by_name.get("hr", []) if rate > 0]
            unit, device = "mV", {"heart_rate": np.median(rates) if rates else None}
        channels = [
            RawChannel(
                c.name, c.values, fs, c.unit or unit, c.error or _detect_thousands_separator(c)
            )
            for c in signals
        ]
    return RawRecording(
        channels, device=device, is_rate_estimated=not stated_fs, missing_rate_reason=reason
    )


def _holds_consecutive_samples(columns: list[SignalColumn]) -> bool:
    """Whether each row is a packet of one lead's samples, rather than one sample of many leads."""
    if len(columns) < _MIN_PACKET_SAMPLES or any(
        parse_lead_name(c.name) in STANDARD for c in columns
    ):
        return False
    rows = np.column_stack([column.values[:2000] for column in columns])
    rows = rows[np.isfinite(rows).all(axis=1)]
    if len(rows) < _MIN_AXIS_ROWS:
        return False
    # In packets, a row's first cell is closer to the previous row's last cell than to its first.
    wrap_step = np.abs(rows[1:, 0] - rows[:-1, -1]).mean()
    return bool(wrap_step < 0.6 * np.abs(np.diff(rows[:, [0, -1]], axis=0)).mean(axis=0).min())


def _is_ecg_logger(columns: dict[str, np.ndarray], fs: float | None) -> bool:
    """Detect ECGLogger (Polar H10): 130 Hz, Unix nanosecond times, and an implicit unit of mV."""
    return {"time", "ecg"} <= set(columns) and columns["time"][0] > 1e17 and 128 < (fs or 0) < 132


def _parse_column_time_unit(column: SignalColumn) -> float | None:
    words = [column.unit, *re.findall(r"[^\W_]+", column.name or "")[-1:]]
    return next(filter(None, map(parse_time_unit, words)), None)


def _is_time_column(column: SignalColumn) -> bool:
    name = (column.name or "").lower()
    return bool(
        _TIME.search(name) or parse_time_unit(name) or (not name and parse_time_unit(column.unit))
    )


def _is_increasing(column: SignalColumn) -> bool:
    steps = np.diff(column.values[~np.isnan(column.values)])
    return bool(len(steps) and (steps > 0).all())


def _score_time_axis(column: SignalColumn) -> tuple[bool, bool, float]:
    """Sort key that prefers regular time columns, such as a sensor clock over a phone clock."""
    if not _is_increasing(column):
        return False, _is_time_column(column), float(len(np.unique(column.values[:1000])))
    steps = np.diff(column.values[~np.isnan(column.values)][:100_000])
    return (
        True,
        _is_time_column(column),
        -round(float(np.abs(steps / np.median(steps) - 1).mean()), 3),
    )


def _is_index_column(column: SignalColumn, columns: list[SignalColumn]) -> bool:
    """Whether `column` is a strictly increasing sample index or unnamed time column."""
    if parse_lead_name(column.name) or _is_time_column(column) or len(columns) == 1:
        return False
    is_first_column = column is columns[0] and len(column.values) >= _MIN_AXIS_ROWS
    return bool(
        is_first_column or _INDEX.fullmatch((column.name or "").lower())
    ) and _is_increasing(column)


def _align_to_time_axis(
    axis: SignalColumn, signals: list[SignalColumn], line_numbers: np.ndarray
) -> SampleSpacing:
    """Insert NaN in `signals` for missing rows."""
    if axis.error:
        raise HeartglassError(axis.error)
    filled: np.ndarray | slice = slice(None)
    if np.isnan(axis.values).any():
        filled = np.any([~np.isnan(column.values) for column in (axis, *signals)], axis=0)
    spacing = estimate_spacing(axis.values[filled], line_numbers[filled], len(signals))
    for column in signals:
        column.values = column.values[filled]
        if spacing.sample_indices[-1] >= len(column.values):
            aligned = np.full(spacing.sample_indices[-1] + 1, np.nan, np.float32)
            aligned[spacing.sample_indices] = column.values
            column.values = aligned
    return spacing


def _parse_title_rate(table: SignalTable) -> float | None:
    matches = filter(None, (_STATED_RATE.search(title.strip()) for title in table.titles))
    return next((float(match[1].replace(",", ".")) or None for match in matches), None)


def _find_default_unit(table: SignalTable, path: Path) -> str | None:
    """The unit from a title row ("Unit: uV") or the file name ("a_mV.csv"), if unambiguous."""
    title_units = [m[1] for title in table.titles if (m := _STATED_UNIT.search(title.strip()))]
    units = [unit for unit in title_units if parse_voltage_unit(unit)] or _UNIT_IN_NAME.findall(
        path.stem
    )
    return units[0] if len(set(map(parse_voltage_unit, units))) == 1 else None


def _detect_thousands_separator(column: SignalColumn) -> str | None:
    """An error message if integers such as "998", "1,004" were parsed as 998 and 1.004."""
    if not 100 < np.fmax.reduce(np.abs(column.values)) < 1000:
        return None
    magnitudes = np.abs(column.values[np.isfinite(column.values)])
    fractional = magnitudes[magnitudes != np.rint(magnitudes)]
    # A real lead never has fractional values only in (1, 100) and only integers above that.
    if len(fractional) and 1 < fractional.min() <= fractional.max() < 100:
        return (
            f"column {column.position} has values such as {fractional[0]:.3f} among whole numbers, "
            "which may be thousands. Save the numbers without a thousands separator."
        )
    return None
