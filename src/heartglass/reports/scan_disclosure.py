"""Full disclosure: the whole trace of a scan, at one minute per row."""

from collections.abc import Iterator

import numpy as np

from heartglass.conditioning import condition_ecg
from heartglass.ecg import Ecg
from heartglass.errors import HeartglassError
from heartglass.formats.recording import EcgStream
from heartglass.holter.result import Scan, ScanStrip
from heartglass.holter.spans import format_time
from heartglass.reports.drawing import Drawing, Label, Polylines, Rectangles, Shape
from heartglass.reports.paper import split_at_gaps

# True, or the (start, stop) seconds of the part to draw.
type Disclosure = bool | tuple[float, float]

_ROW_S, _ROWS_PER_PAGE, _MAX_HOURS = 60, 30, 48
_LEFT_MM, _MM_PER_S, _ROW_MM, _MM_PER_MV = 20, 4, 5.7, 2.5
# Each bin is drawn as its minimum and its maximum, so that no QRS is lost to decimation.
_BIN_S = 0.08


def build_disclosure_pages(scan: Scan, part: Disclosure) -> Iterator[Drawing]:
    """A drawing per 30 minutes. The signal is read again, one page at a time."""
    if part is False:
        return
    start_s, stop_s = (0, scan.seconds) if part is True else part
    stop_s = min(stop_s, scan.seconds)
    if not 0 <= start_s < stop_s <= start_s + _MAX_HOURS * 3600:
        raise HeartglassError(
            f"`full_disclosure` covers up to {_MAX_HOURS} h of the recording; got {start_s:g} to "
            f"{stop_s:g} s. Pass (start, stop) in seconds, or scan a part, as in FILE#t=0,86400."
        )
    stream = scan.open_stream()
    if stream.seconds != scan.seconds or not all(_matches_stream(s, stream) for s in scan.strips):
        raise HeartglassError("the recording has changed since the scan. Scan it again.")
    for page_s in np.arange(start_s, stop_s - 3 * _BIN_S, _ROW_S * _ROWS_PER_PAGE).tolist():
        ecg = stream.crop(page_s, min(page_s + _ROW_S * _ROWS_PER_PAGE, stop_s)).select(scan.leads)
        invalid_counts = np.isnan(condition_ecg(ecg).ecg.signal).sum(axis=1)
        # The first lead is kept unless another has a minute more of valid signal.
        lead = ecg.leads[(invalid_counts // (_ROW_S * ecg.fs)).argmin()]
        yield _draw_page(scan, ecg.select([lead]), page_s)


def _matches_stream(strip: ScanStrip, stream: EcgStream) -> bool:
    ecg = stream.crop(strip.start, strip.start + 1).select(strip.ecg.leads)
    return np.array_equal(ecg.signal, strip.ecg.signal[:, : ecg.samples], equal_nan=True)


def _draw_page(scan: Scan, ecg: Ecg, start_s: float) -> Drawing:
    bin_samples = round(_BIN_S * ecg.fs)
    scale = f"Lead {ecg.leads[0]}, {_MM_PER_S} mm/s, {_MM_PER_MV} mm/mV. Red flags are shaded."
    shapes: list[Shape] = [Label("note", _LEFT_MM, 3, scale)]
    flag_spans = np.array([(flag.start, flag.stop) for flag in scan.red_flags], float)
    row_starts = np.arange(0, ecg.seconds - 2 * _BIN_S, _ROW_S).tolist()
    for index, row_s in enumerate(row_starts):
        y, time_s = 5 + (index + 0.6) * _ROW_MM, start_s + row_s
        flagged = np.clip(flag_spans, time_s, time_s + _ROW_S)
        boxes = [
            (_LEFT_MM + left, y - _ROW_MM / 2, right - left, _ROW_MM)
            for left, right in ((flagged - time_s) * _MM_PER_S).tolist()
            if right > left
        ]
        samples = ecg.crop(row_s, row_s + _ROW_S).signal[0]
        bins = samples[: len(samples) // bin_samples * bin_samples].reshape(-1, bin_samples)
        extremes = np.sort(np.column_stack([bins.argmin(axis=1), bins.argmax(axis=1)]))
        indices = (extremes + bin_samples * np.arange(len(bins))[:, None]).ravel()
        level = np.nan if np.isnan(samples).all() else np.nanmedian(samples)
        heights = np.clip((samples[indices] - level) * _MM_PER_MV, -_ROW_MM, _ROW_MM)
        points = np.column_stack([_LEFT_MM + indices / ecg.fs * _MM_PER_S, y - heights])
        shapes += [
            Rectangles("for", boxes, 0.35),
            Label("note", 0, y + 1, format_time(time_s, scan.start_time).replace("day ", "d")),
            Polylines("disclosure", split_at_gaps(points)),
        ]
    width, height = _LEFT_MM + _ROW_S * _MM_PER_S, 9 + len(row_starts) * _ROW_MM
    return Drawing(width, height, f"Full disclosure of lead {ecg.leads[0]}", shapes)
