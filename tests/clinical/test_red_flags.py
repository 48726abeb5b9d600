from dataclasses import replace

import numpy as np
import pytest

import heartglass as hg
from benchmarks.accuracy.signal_faults import simulate_pulse_wave, simulate_respiration
from heartglass.clinical.quality import assess_quality
from heartglass.clinical.red_flags import detect_red_flags
from heartglass.clinical.red_flags.av_block import analyze_av_conduction
from heartglass.clinical.red_flags.intervals import has_plain_rhythm
from heartglass.clinical.red_flags.ventricular import find_ventricular_episodes
from heartglass.waves import atrial, ventricular
from tests.synthetic import make_onsets, synthesize_ecg

SINUS = make_onsets(70)
WENCKEBACH = (SINUS + np.resize([0, 0.09, 0.14, np.nan], len(SINUS)))[np.arange(len(SINUS)) % 4 < 3]


def find_flags(ecg):
    measurements = hg.measure(ecg)
    return {
        flag.kind: flag for flag in detect_red_flags(measurements, assess_quality(measurements))
    }


def find_flag_kinds(ecg):
    return set(find_flags(ecg))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("extreme-rate", {"rate": 34}),
        ("extreme-rate", {"rate": 190, "pr": None}),
        ("wide-tachycardia", {"rate": 135, "qrs": 160, "pr": None}),
        ("wide-tachycardia", {"rate": 200, "qrs": 150, "pr": None}),
        ("pause", {"onsets": np.delete(SINUS, [4, 5, 6])}),
        ("pause", {"onsets": SINUS[:7]}),
        ("st-elevation", {"st": [0, 0.2, 0, 0, 0, 0, 0, 0]}),
        ("st-elevation", {"st": [0, 0, 0.1, 0.3, 0.35, 0.2, 0, 0]}),
        ("long-qtc", {"qt": 540}),
    ],
)
def test_each_red_flag_detects_its_condition(kind, options):
    assert kind in find_flag_kinds(synthesize_ecg(**options))


@pytest.mark.parametrize(
    "options",
    [{"rate": 48}, {"rate": 120, "pr": 130}, {"pr": 260}, {"qrs": 150}, {"st": [0] * 6 + [0.3, 0]}],
)
def test_similar_non_emergencies_raise_no_flag(options):
    assert find_flag_kinds(synthesize_ecg(**options)) == set()


def test_gap_is_not_a_pause(ecg):
    signal = ecg.signal.copy()
    signal[:, 3000:6000] = np.nan
    assert find_flag_kinds(ecg.with_signal(signal)) == set()


def test_infant_has_higher_rate_limit():
    assert find_flag_kinds(replace(synthesize_ecg(165, pr=None), age=0.2)) == set()


@pytest.mark.parametrize(
    ("name", "code", "onsets", "p_onsets"),
    [
        ("Mobitz II", "2AVB", np.delete(SINUS, 5), SINUS - 0.16),
        ("Wenckebach", "2AVB", WENCKEBACH, SINUS - 0.16),
        ("2:1", "2AVB", make_onsets(90)[::2], make_onsets(90) - 0.16),
        ("High-grade", "2AVB", make_onsets(100)[::3], make_onsets(100) - 0.16),
        ("Complete", "3AVB", make_onsets(42), np.arange(0.1, 9.8, 0.63)),
    ],
)
def test_av_block_is_named(name, code, onsets, p_onsets):
    flag = find_flags(synthesize_ecg(onsets=onsets, p_onsets=p_onsets))["blocked-p"]
    assert name in flag.name and flag.code == code
    assert np.abs(p_onsets - flag.start).min() < 0.1


@pytest.mark.parametrize("number", [8620, 11500])
def test_real_complete_block_is_flagged(data, number):
    ecg = hg.read(next((data / "ptbxl").rglob(f"{number:05d}_lr.hea")))
    assert find_flags(ecg)["blocked-p"].code == "3AVB"


def test_true_vt_alarm_with_one_qrs_shape_is_flagged(data):
    assert "wide-tachycardia" in find_flags(hg.read(data / "cinc2015/v290s.hea").crop(10, 20))


def test_sinus_pause_and_junctional_rhythm_are_not_block():
    assert not find_flags(synthesize_ecg(onsets=np.delete(SINUS, 5)))
    junctional = synthesize_ecg(48, pr=None)
    assert not find_flags(junctional)
    assert analyze_av_conduction(hg.measure(junctional)).code == "JUNCTIONAL"


def test_rate_flag_says_fast_or_slow():
    assert "slow" in find_flags(synthesize_ecg(34))["extreme-rate"].name
    assert "fast" in find_flags(synthesize_ecg(170, pr=None))["extreme-rate"].name


@pytest.mark.parametrize(
    ("st", "kind", "statement", "lead"),
    [
        ([-0.1, 0.2, 0, 0, 0, 0, 0, 0], "st-elevation", "Acute inferior infarction", "III"),
        ([-0.03, 0.06, 0, 0, 0, 0, 0, 0], "st-elevation", "Acute inferior infarction", "aVL"),
        ([0, 0, 0, -0.2, -0.2, -0.1, 0, 0], "st-depression", "Acute posterior infarction", "V2"),
        ([-0.15, -0.2, 0.1, 0, -0.15, -0.2, -0.25, -0.2], "st-depression", "", "V5"),
    ],
)
def test_ischaemia_has_its_territory(st, kind, statement, lead):
    flag = find_flags(synthesize_ecg(st=st))[kind]
    assert flag.statement == statement and lead in flag.leads


@pytest.mark.parametrize(
    ("names", "wall"), [(["V7", "V8"], "posterior"), (["v4r"], "right ventricular")]
)
def test_elevation_in_additional_leads(names, wall):
    ecg, raised = synthesize_ecg(), synthesize_ecg(st=0.3).lead("V6")
    signal = np.vstack([ecg.signal, *[raised] * len(names)])
    assert (
        wall in find_flags(hg.Ecg(signal, ecg.fs, [*ecg.leads, *names]))["st-elevation"].statement
    )


def test_st_depression_in_a_tachyarrhythmia_is_flagged_without_an_infarct():
    flag = find_flags(synthesize_ecg(146, pr=None, st=[0, 0, 0, -0.3, -0.3, -0.2, 0, 0]))[
        "st-depression"
    ]
    assert flag.code is None and "rate-related" in flag.name


def test_unknown_sex_uses_the_lower_limit_and_says_so():
    ecg = synthesize_ecg(st=[0, 0, 0, 0.22, 0.22, 0, 0, 0])
    assert "sex is unknown" in find_flags(ecg)["st-elevation"].text
    assert not find_flags(replace(ecg, sex="male", age=30))


@pytest.mark.parametrize(
    ("st", "criterion"),
    [
        ([0, 0, 0, 0, 0, 0, 0, 0.15], "concordant elevation"),
        ([0, 0, 0, -0.15, 0, 0, 0, 0], "concordant depression"),
        ([0, 0, 0, 0.5, 0, 0, 0, 0], "discordant elevation"),
    ],
)
def test_each_sgarbossa_criterion_needs_one_lead(st, criterion):
    assert criterion in find_flags(synthesize_ecg(qrs=150, st=st))["st-elevation"].text


def test_qtc_is_corrected_for_a_wide_qrs():
    assert not find_flags(synthesize_ecg(60, qrs=170, qt=530))
    assert "after correction" in find_flags(synthesize_ecg(60, qrs=170, qt=620))["long-qtc"].text


def test_recent_infarct_under_the_st_limits_is_flagged_with_measured_signs(data):
    # PTB Diagnostic gives this record's infarct as anterior, on the day of the ECG.
    flag = find_flags(hg.read(data / "ptbdb/s0380lre.hea"))["st-elevation"]
    assert flag.name == "Possible recent anterior infarction" and not flag.certain
    assert "T inversion" in flag.text and {"V3", "V4"} <= set(flag.leads)


def test_ordinary_sinus_rhythm_runs_no_rhythm_network(monkeypatch):
    for module in (atrial, ventricular):
        monkeypatch.setattr(module, "load_network", lambda: pytest.fail("a network was run"))
    assert not find_flags(synthesize_ecg(80))


@pytest.mark.parametrize("onsets", [SINUS[:7], SINUS[4:], np.delete(SINUS, 5), WENCKEBACH])
def test_missing_beats_are_never_a_plain_rhythm(onsets):
    assert not has_plain_rhythm(hg.measure(synthesize_ecg(onsets=onsets)))


def test_vf_is_flagged_without_beats_and_not_in_gaps(data):
    # CUDB 10 is a test record, in VF from 317 s.
    ecg = hg.read(data / "cudb/cu10.hea").crop(330, 340)
    signal = ecg.signal.copy()
    signal[:, : 4 * 250] = np.nan
    flag = find_flags(ecg.with_signal(signal))["ventricular-fibrillation"]
    assert flag.code == "VF" and 3.8 < flag.start < flag.stop


def test_slow_vf_is_flagged_although_it_is_as_smooth_as_a_pulse_wave(data):
    assert "ventricular-fibrillation" in find_flags(hg.read(data / "cudb/cu15.hea").crop(486, 496))


@pytest.mark.parametrize("simulate", [simulate_pulse_wave, simulate_respiration])
def test_pulse_wave_and_respiration_raise_no_flag(simulate):
    for seed in range(3):
        assert not find_flags(hg.Ecg(simulate(np.random.default_rng(seed)), 500, ["II"]))


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        ([(30, [0, 0, 0.55, 0.45, 0])], ["VF"]),
        ([(30, [0, 0, 0.4, 0.6, 0])], ["ASYSTOLE"]),
        ([(6, [0.15, 0, 0.85, 0, 0]), (24, [1, 0, 0, 0, 0])], []),
        ([(24, [1, 0, 0, 0, 0]), (6, [0.15, 0, 0.85, 0, 0])], ["VF"]),
        ([(9, [1, 0, 0, 0, 0]), (6, [0.15, 0, 0.85, 0, 0]), (15, [1, 0, 0, 0, 0])], ["VF"]),
        ([(6, [0, 0, 1, 0, 0]), (24, [1, 0, 0, 0, 0])], ["VF"]),
    ],
)
def test_doubtful_arrest_is_an_episode_unless_it_precedes_the_first_beats(spans, expected):
    probabilities = np.vstack([np.tile(row, (count, 1)) for count, row in spans]).T
    assert [e.rhythm.name for e in find_ventricular_episodes(probabilities)] == expected


def test_baseline_noise_is_asystole():
    noise = np.random.default_rng(0).normal(0, 0.01, 2500)
    assert find_flags(hg.Ecg(noise, 250, "II"))["pause"].code == "ASYSTOLE"


def test_pacing_without_capture_is_a_pause(cases):
    flag = find_flags(hg.read(cases / "pacing_no_capture.npz"))["pause"]
    assert flag.stop - flag.start == pytest.approx(12.5, abs=1)


def test_tachycardia_with_atypical_beats_is_not_an_escape_rhythm(cases):
    flags = find_flags(hg.read(cases / "samples_in_one_row.txt", fs=100, unit="4.44uV"))
    assert "extreme-rate" in flags
    assert "3AVB" not in {flag.code for flag in flags.values()}
