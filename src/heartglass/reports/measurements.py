"""Pages of measurements (reference ranges, median beat, RR charts) and of detected beats."""

from typing import Any

import numpy as np
from markupsafe import Markup

from heartglass.clinical.measurements import Measurements, compute_rr_intervals
from heartglass.clinical.reference_ranges import format_measurement_rows
from heartglass.ecg import Ecg
from heartglass.reports import charts, paper
from heartglass.reports.templating import render_template
from heartglass.waves.beats import Beats


def describe_ecg(ecg: Ecg) -> str:
    """Return a caption such as "56 years, male · 12 leads · 10 s at 500 Hz"."""
    age = None if ecg.age is None else f"{int(ecg.age)} years"
    patient = ", ".join(filter(None, [age, ecg.sex]))
    leads = f"lead {ecg.leads[0]}" if len(ecg.leads) == 1 else f"{len(ecg.leads)} leads"
    return " · ".join(filter(None, [patient, leads, f"{ecg.seconds:.4g} s at {ecg.fs:g} Hz"]))


def render_rr_charts(measurements: Measurements) -> list[Markup]:
    """Render the RR tachogram and the Poincaré plot."""
    rr_ms = 1000 * compute_rr_intervals(measurements.ecg, measurements.beats)
    if np.isfinite(rr_ms).sum() < 2:
        return []
    # The axis spans at least 1200 ms, so that a regular rhythm does not look scattered.
    rr_range = (0, max(np.ceil(np.nanmax(rr_ms) / 400) * 400, 1200))
    series = {
        "RR in ms, by time in s": (
            measurements.beats.r_peak[1:],
            rr_ms,
            (0, np.ceil(measurements.ecg.seconds / 2) * 2),
        ),
        "RR in ms, by the RR before it": (rr_ms[:-1], rr_ms[1:], rr_range),
    }
    return [
        charts.render_scatter_chart(xs, ys, label=label, x_range=x_range, y_range=rr_range)
        for label, (xs, ys, x_range) in series.items()
    ]


def build_caliper_sheet(measurements: Measurements) -> paper.EcgSheet | None:
    intervals = {"PR": measurements.pr, "QRS": measurements.qrs, "QT": measurements.qt}
    median = measurements.median
    return paper.build_caliper_sheet(median, intervals) if median else None


def build_measurement_context(measurements: Measurements) -> dict[str, Any]:
    """Return the argument of the macros in measurement_macros.html."""
    calipers = build_caliper_sheet(measurements)
    return {
        "description": describe_ecg(measurements.ecg),
        "rows": format_measurement_rows(measurements),
        "leads": measurements.leads,
        "calipers": calipers and calipers.to_svg("enlarged"),
    }


def render_page(measurements: Measurements) -> str:
    sheet = paper.build_standard_sheet(measurements.ecg).draw(measurements.ecg).to_svg()
    return render_template(
        "measurements.html",
        measured=build_measurement_context(measurements),
        sheet=sheet,
        provenance=measurements.provenance,
    )


def render_beats_page(beats: Beats) -> str:
    return render_template("beats.html", table=beats.to_frame(), provenance=beats.provenance)
