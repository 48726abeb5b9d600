import numpy as np
import pandas as pd
import pytest

import heartglass as hg
from heartglass.holter import events
from heartglass.holter.flags import describe_event
from tests.holter.recordings import (
    FLUTTER_CYCLE_S,
    make_af_beats,
    make_sinus_beats,
    synthesize_recording,
)


@pytest.mark.parametrize(
    ("kinds", "intervals"),
    [
        pytest.param("NSSSSS", [1.7] + [0.75] * 5, id="ectopy outnumbers sinus beats"),
        pytest.param("NS", [1.0, 0.55], id="bigeminy"),
        pytest.param("NNNNNNJJ", [0.85] * 6 + [1.25] * 2, id="junctional escape"),
        pytest.param("N" * 50 + "S" * 30, [1.0] + [0.8] * 49 + [0.45] * 30, id="long run"),
        pytest.param("NNNNN", [0.8] * 4 + [1.5], id="sinus pauses"),
        pytest.param("RNN", [1.5, 0.85, 0.85], id="shorter PR after each pause"),
    ],
)
def test_supraventricular_beats_are_found_and_are_not_af(kinds, intervals):
    times, kinds = np.cumsum(np.resize(intervals, 110)), np.resize(list(kinds), 110)
    scan = hg.scan(synthesize_recording(list(zip(times, kinds, strict=True)), int(times[-1]) + 2))
    assert ((scan.beats["class"] == "S") == np.isin(kinds, ["S", "J"])).mean() > 0.95
    assert scan.af_burden == scan.flutter_burden == 0


def test_flutter_with_varying_conduction_is_not_af():
    times = 20 + FLUTTER_CYCLE_S * np.cumsum(np.random.default_rng(0).choice([2, 3, 4], 60))
    beats = make_sinus_beats(0.5, 20) + [(time, "L") for time in times]
    scan = hg.scan(synthesize_recording(beats + make_sinus_beats(times[-1] + 1, 80), 80))
    assert scan.af_burden == 0 and scan.counts["S"] <= 1
    assert scan.flutter_burden == pytest.approx(100 * np.ptp(times) / 80, abs=3)


def test_summary_gives_the_rate_in_af_and_the_rhythm_before_each_pause():
    first, second = make_af_beats(10, 40), make_af_beats(42, 70)
    beats = make_sinus_beats(0.5, 10) + first + second + make_sinus_beats(73.5, 90)
    scan = hg.scan(synthesize_recording(beats + make_sinus_beats(92, 100), 100))
    texts = [flag.text for flag in sorted(scan.red_flags, key=lambda flag: flag.start)]
    assert "during atrial fibrillation" in texts[0] and "at the end of atrial" in texts[1]
    assert "atrial" not in texts[2]
    sentence = next(line for line in scan.summary if line.startswith("Atrial fibrillation"))
    mean_rate = int(sentence.partition("mean ")[2].partition(",")[0])
    assert mean_rate == pytest.approx(60 * len(first + second) / 60, abs=3)


def test_missed_beats_do_not_lower_the_rate_of_ventricular_tachycardia():
    times = np.delete(np.arange(41) * 0.25, np.r_[5:10, 20:27])
    beats = pd.DataFrame({"r_peak": times, "rr": np.diff(times, prepend=np.nan)})
    beats = beats.assign(**{"class": "V", "probability": 1.0})
    found = {events.EventKind.VENTRICULAR_TACHYCARDIA: np.array([[0, 10.0]])}
    event = events.build_event_table(beats, found).iloc[0]
    assert describe_event(event, None) == "10 s at about 240 bpm, at 0:00:00"
