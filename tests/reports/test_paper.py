import re

import numpy as np

import heartglass as hg
from heartglass.ecg.leads import STANDARD
from heartglass.reports import paper


def parse_trace_points_mm(svg):
    """Return the points of each subpath of the trace, in millimetres."""
    scale, path = re.search(r'class="trace" transform="scale\((.+?)\)" d="(.+?)"', svg).groups()
    strokes = [np.array(re.findall(r"-?\d+", s), float).reshape(-1, 2) for s in path.split("M")[1:]]
    return [stroke.cumsum(axis=0) * float(scale) for stroke in strokes]


def test_1_mv_200_ms_pulse_measures_10_by_5_mm():
    signal = np.zeros(1000)
    signal[500:550] = 1
    ecg = hg.Ecg(signal, 250, ["II"])
    (points,) = parse_trace_points_mm(paper.build_standard_sheet(ecg).draw(ecg).to_svg())
    raised = points[points[:, 1] < points[0, 1] - 5]
    assert np.ptp(points[:, 1]) == 10
    assert abs(np.ptp(raised[:, 0]) - 5) <= 0.11


def test_standard_layout_is_3_by_4_with_rhythm_strip(ecg):
    panels = paper.build_standard_sheet(ecg).panels
    by_column = sorted(panels[:12], key=lambda panel: (panel.x, panel.y))
    assert tuple(panel.lead for panel in by_column) == STANDARD
    assert [panel.start_s for panel in by_column[::3]] == [0, 2.5, 5, 7.5]
    assert (panels[12].lead, panels[12].stop_s) == ("II", 10)


def test_a_gap_is_left_blank():
    signal = np.zeros(1000)
    signal[400:600] = np.nan
    ecg = hg.Ecg(signal, 250, ["II"])
    first, second = parse_trace_points_mm(paper.build_standard_sheet(ecg).draw(ecg).to_svg())
    assert abs(second[0, 0] - first[-1, 0] - 20) <= 0.11
