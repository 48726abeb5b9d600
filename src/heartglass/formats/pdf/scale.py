"""The scale of a printout: the printed speed and gain, checked against the grid and the pulse."""

import math
from typing import NamedTuple

from heartglass.errors import HeartglassError
from heartglass.formats.pdf.printed import parse_gains, parse_speeds
from heartglass.formats.pdf.shapes import Shapes

EXPORT_HINT = "Export the ECG as a signal file, such as DICOM or XML."
_PULSE_TOLERANCE = 0.04
_PULSE_DURATIONS_S = (0.1, 0.2)


class Scale(NamedTuple):
    """In mm on the page, which differ from the printed values if the page was resized."""

    mm_per_s: float
    limb_mm_per_mv: float
    chest_mm_per_mv: float

    def get_gain(self, lead: str | None) -> float:
        return self.chest_mm_per_mv if (lead or "").startswith("V") else self.limb_mm_per_mv


def resolve_scale(shapes: Shapes, page_text: str, document_text: str) -> Scale:
    speeds = parse_speeds(page_text) or parse_speeds(document_text)
    gains = parse_gains(page_text) or parse_gains(document_text)
    if len(speeds) != 1 or len(gains) > 2:
        raise HeartglassError(
            f"a page states several speeds or gains, so its scale is ambiguous. {EXPORT_HINT}"
            if speeds
            else "its text gives no paper speed, such as 25 mm/s; the text may have been "
            f"converted to outlines. {EXPORT_HINT}"
        )
    (speed,) = speeds
    x_scale, y_scale = shapes.grid_scale or (_infer_page_scale(shapes, speed, gains),) * 2
    heights = [pulse.height / y_scale for pulse in shapes.pulses]
    if not (gains := gains or heights[:1]):
        raise HeartglassError(
            f"it has neither a gain, such as 10 mm/mV, nor a calibration pulse. {EXPORT_HINT}"
        )
    for height in heights:
        if not any(math.isclose(height, gain, rel_tol=_PULSE_TOLERANCE) for gain in gains):
            raise HeartglassError(
                f"its calibration pulse is {height:.1f} mm high, but its gain is {gains[0]:g} "
                f"mm/mV, so the amplitudes are unknown. {EXPORT_HINT}"
            )
    return Scale(speed * x_scale, gains[0] * y_scale, gains[-1] * y_scale)


def _infer_page_scale(shapes: Shapes, speed: float, gains: list[float]) -> float:
    """The resize factor of a page without a grid, if the pulse's height and width agree on one."""
    if shapes.pulses and gains:
        height, width, _ = max(shapes.pulses)
        factor = height / max(gains)
        has_standard_width = any(
            math.isclose(width / factor / speed, duration_s, rel_tol=0.08)
            for duration_s in _PULSE_DURATIONS_S
        )
        if has_standard_width and 0.01 < abs(factor - 1) < 0.45:
            return factor
    return 1
