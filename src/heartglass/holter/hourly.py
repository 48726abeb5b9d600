"""The hourly table of a scan."""

from datetime import time

import numpy as np
import pandas as pd

from heartglass.holter import spans, tables
from heartglass.holter.events import EventKind

_HOUR_S = 3600
_COUNTED_EVENTS = {
    "V_couplets": EventKind.VENTRICULAR_COUPLET,
    "vt_runs": EventKind.VENTRICULAR_TACHYCARDIA,
    "svt_runs": EventKind.SUPRAVENTRICULAR_TACHYCARDIA,
    "pauses": EventKind.PAUSE,
}


def build_hourly_table(
    beats: pd.DataFrame,
    events: pd.DataFrame,
    rates: pd.DataFrame,
    masks: dict[str, np.ndarray],
    seconds: float,
    start_time: time | None,
) -> pd.DataFrame:
    """A row per clock hour, or per hour of recording if `start_time` is None."""
    past_hour_s = 60 * start_time.minute + start_time.second if start_time else 0
    edges = np.r_[0, np.arange(_HOUR_S - past_hour_s, seconds - 1, _HOUR_S), seconds]
    table = tables.build_period_table(beats, masks, edges)
    clock = [start_time and spans.format_time(s, start_time)[-8:-3] for s in edges[:-1]]
    table.insert(0, "clock", pd.Series(clock, dtype=object))
    table["beats"] = np.histogram(beats["r_peak"], edges)[0]
    hours = np.digitize(beats["r_peak"], edges[1:-1])
    # Unlike a minute of the trend, an hour has a mean rate however little of it is readable.
    table["heart_rate"] = (60 / beats["rr"].groupby(hours).mean()).round(1)
    by_hour = rates["heart_rate"].groupby(np.digitize(rates["start"], edges[1:-1]))
    table["lowest_rate"], table["highest_rate"] = by_hour.min(), by_hour.max()
    for column, kind in _COUNTED_EVENTS.items():
        table[column] = np.histogram(events["start"][events["kind"] == kind], edges)[0]
    return table
