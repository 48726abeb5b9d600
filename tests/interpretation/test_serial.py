from dataclasses import replace
from datetime import datetime
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import logit

import heartglass as hg
from heartglass.interpretation.serial.attribution import render_previous_beats
from heartglass.interpretation.serial.comparison import compute_difference
from tests.synthetic import synthesize_ecg


def compare(current, previous):
    return hg.interpret(current, previous=previous, evidence=False)


def list_changes(result):
    return {(change.kind, change.code) for change in result.changes}


def test_new_block_is_reported_and_is_gone_in_the_reverse_order(ecg):
    blocked = hg.edit(ecg, pr=260)
    assert list_changes(compare(blocked, ecg)) == {("new", "1AVB"), ("measurement", "pr")}
    assert list_changes(compare(ecg, blocked)) == {("gone", "1AVB"), ("measurement", "pr")}


def test_drift_across_a_limit_is_minor(ecg):
    result = compare(hg.edit(ecg, pr=218), hg.edit(ecg, pr=190))
    assert result.changes == ()
    assert [change.code for change in result.comparison.minor] == ["1AVB"]


@pytest.mark.parametrize(("after", "before", "expected"), [(-175, 170, 15), (170, -175, -15)])
def test_axis_difference_is_the_shorter_rotation(after, before, expected):
    current, previous = SimpleNamespace(axis=after), SimpleNamespace(axis=before)
    assert compute_difference("axis", current, previous) == expected


def test_unreadable_previous_ecg_is_never_reported_as_unchanged(ecg):
    result = compare(ecg, ecg.with_signal(np.zeros_like(ecg.signal)))
    assert result.changes == ()
    assert "No significant change" not in result.to_html()
    assert "the previous ECG has no diagnosis" in result.to_html()


def test_finding_that_the_previous_leads_cannot_show_is_not_new(ecg):
    result = compare(hg.edit(ecg, axis=-60), ecg.select(["I"]))
    assert {"LAD", "LAFB"} & {statement.code for statement in result.statements}
    assert result.changes == ()


def test_reversed_order_is_stated_without_the_dates(ecg):
    earlier, later = (replace(ecg, recorded_at=datetime(year, 1, 1)) for year in (2011, 2012))
    (limitation, *_) = compare(earlier, later).comparison.limitations
    assert "later recording time" in limitation and "201" not in limitation


def test_previous_must_be_an_ecg(ecg):
    with pytest.raises(hg.HeartglassError, match="previous must be an Ecg"):
        hg.interpret(ecg, previous="earlier.dcm")


def test_baseline_is_the_earlier_morphology_at_the_current_beat_times():
    current = hg.measure(synthesize_ecg(60, pr=260, axis=-40, qt=400, noise=0))
    previous = hg.measure(synthesize_ecg(62, pr=150, axis=60, qt=396, fs=250, noise=0))
    expected = synthesize_ecg(60, pr=150, axis=60, qt=400, noise=0).signal
    error = np.abs(render_previous_beats(current, previous) - expected)
    assert error.mean() < 0.25 * np.abs(current.ecg.signal - expected).mean()


def test_change_is_attributed_to_the_edited_wave_and_sums_to_the_logit_difference(ecg):
    earlier = hg.edit(ecg, pr=150)
    change = hg.interpret(hg.edit(ecg, pr=260), previous=earlier).changes[0]
    waves, remainder = change.attribution.waves, change.attribution.remainder
    difference = logit(change.current) - logit(change.previous)
    assert sum(waves.values()) + remainder == pytest.approx(difference, abs=0.05)
    assert waves["P"] + waves["PR"] > 0.7 * difference


def test_new_q_waves_are_reported_without_an_infarct_statement():
    model = hg.wrap(
        lambda x: np.full((len(x), 1), -9), fs=100, seconds=10, leads="II", labels="IMI"
    )
    earlier = synthesize_ecg(60, fs=250)
    later = hg.edit(earlier, q_wave=0.4, r_wave=0.2, leads=["V4", "V5"])
    one_lead = hg.edit(earlier, q_wave=0.4, r_wave=0.2, leads=["V5"])
    changes, none = (
        hg.interpret(x, model, previous=earlier, evidence=False).changes for x in (later, one_lead)
    )
    assert [change.text for change in changes] == ["New: Q waves in V4 and V5"]
    assert none == ()
