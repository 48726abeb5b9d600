"""The table and the figure of a comparison with the previous ECG, for both HTML and PDF."""

import numpy as np

from heartglass.clinical.measurements import Measurements
from heartglass.clinical.reference_ranges import format_measurement_rows
from heartglass.ecg import Ecg
from heartglass.interpretation.serial.comparison import LIMITS, Comparison, compute_difference
from heartglass.reports import paper

TABLE_HEADER = ("", "Previous", "Current", "Difference", "Counts as a change from")
OVERLAY_CAPTION = (
    "Median beats, aligned at the QRS onset: current in black, previous in blue. 50 mm/s, 10 mm/mV."
)
_SPEED, _MAX_WINDOW_S, _COLUMN_COUNT = 50, 1.2, 4


def list_notes(comparison: Comparison) -> list[tuple[str, str]]:
    """Return (title, text) for the previous reading, each explained change and the minor ones."""
    notes = [("Previous ECG", f"{comparison.previous_headline}.")]
    notes += [(c.text, c.attribution.text) for c in comparison.changes if c.attribution]
    if minor := " ".join(f"{change.text}." for change in comparison.minor):
        notes.append(("Too small to count as a change", minor))
    return notes


def build_table(current: Measurements, comparison: Comparison) -> list[tuple[list[str], bool]]:
    """Return the cells of each measurement, and whether it changed."""
    previous, changed = comparison.previous_measurements, {c.code for c in comparison.changes}
    before, after = format_measurement_rows(previous), format_measurement_rows(current)
    rows = []
    for key, (_, unit, limit) in LIMITS.items():
        difference = compute_difference(key, current, previous)
        cells = [after[key].name, before[key].value, after[key].value]
        cells += [
            "" if difference is None else f"{difference:+d}".replace("+0", "0"),
            f"{limit} {unit}".replace(" °", "°"),
        ]
        rows.append((cells, key in changed))
    return rows


def build_overlay(current: Measurements, previous: Measurements) -> paper.EcgSheet | None:
    """Overlay the median beats of the leads that are valid in both ECGs."""
    leads = [lead for lead in current.leads if lead in previous.leads]
    if not (leads and current.median and previous.median):
        return None
    medians = previous.median, current.median
    onset_s = max(median.qrs_on for median in medians)
    beats = []
    for median in medians:
        padding = (0, 0), (round((onset_s - median.qrs_on) * median.ecg.fs), 0)
        signal = np.pad(median.ecg.select(leads).signal, padding, constant_values=np.nan)
        beats.append(Ecg(signal, median.ecg.fs, leads))
    span = 0, min(max(beat.seconds for beat in beats), _MAX_WINDOW_S)
    row_count = -(-len(leads) // _COLUMN_COUNT)
    rows = [[(lead, *span) for lead in leads[row::row_count]] for row in range(row_count)]
    sheet = paper.build_sheet(rows, 30, "Current and previous median beats")
    sheet = sheet.rescale(_SPEED, paper.MM_PER_MV)
    return sheet.draw(beats[0], "edited", centre=False).draw(beats[1], centre=False)
