"""Adult reference ranges of the measurements."""

from dataclasses import dataclass

from heartglass.clinical.measurements import Measurements
from heartglass.clinical.quality import is_child
from heartglass.clinical.quantities import format_with_unit

# Display name, unit, lower limit and upper limit.
_RANGES = {
    "heart_rate": ("Rate", "bpm", 60, 100),
    "pr": ("PR", "ms", 120, 200),
    "qrs": ("QRS", "ms", 60, 110),
    "qt": ("QT", "ms", None, None),
    "qtc": ("QTc Fridericia", "ms", 350, 459),
    "qtc_bazett": ("QTc Bazett", "ms", 350, 459),
    "axis": ("Axis", "°", -30, 90),
    "rr_irregularity": ("RR irregularity", "%", None, None),
}


@dataclass(frozen=True)
class MeasurementRow:
    """A formatted measurement. `range_flag` is "low", "high" or ""; `device` is the recorder's."""

    name: str
    value: str
    reference_range: str
    range_flag: str
    device: str


def format_measurement_rows(measurements: Measurements) -> dict[str, MeasurementRow]:
    """Format each measurement with its reference range. Ranges are omitted for a child."""
    rows = {}
    for key, (name, unit, low, high) in _RANGES.items():
        value, reference_range, range_flag = getattr(measurements, key), "", ""
        if low is not None and high is not None and not is_child(measurements.ecg):
            reference_range = f"{low} to {high}"
            if value is not None:
                range_flag = "low" if round(value) < low else "high" if round(value) > high else ""
        missing_text = (
            "no P waves" if key == "pr" and measurements.p_share == 0 else "not measurable"
        )
        value_text = missing_text if value is None else format_with_unit(value, unit)
        device = (
            format_with_unit(measurements.ecg.device[key], unit)
            if key in measurements.ecg.device
            else ""
        )
        rows[key] = MeasurementRow(name, value_text, reference_range, range_flag, device)
    return rows
