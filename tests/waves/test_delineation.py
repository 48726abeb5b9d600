import numpy as np
import pytest

import heartglass as hg
from benchmarks.accuracy import delineation
from heartglass.waves import multi_lead_segmenter, segmenter
from tests.synthetic import make_onsets, synthesize_ecg


def assert_onsets_detected(ecg, onsets, tolerance_s=0.025):
    np.testing.assert_allclose(hg.delineate(ecg).qrs_on, onsets, atol=tolerance_s)


@pytest.mark.parametrize("rate", [25, 45, 100, 160, 210, 250])
@pytest.mark.parametrize("sign", [1, -1])
def test_single_lead_beats_are_detected_at_any_rate_and_polarity(rate, sign):
    ecg = synthesize_ecg(rate, pr=160 if rate < 120 else None).select(["II"])
    assert_onsets_detected(ecg.with_signal(sign * ecg.signal), make_onsets(rate))


@pytest.mark.parametrize("fs", [100, 128, 257.3, 1000])
def test_detection_is_invariant_to_sampling_rate(fs):
    assert_onsets_detected(synthesize_ecg(fs=fs), make_onsets(70))


@pytest.mark.parametrize("rate", [40, 180])
def test_wide_paced_beats_are_found(rate):
    ecg = synthesize_ecg(rate, qrs=170, pr=None)
    signal = ecg.signal.copy()
    signal[:, np.round(make_onsets(rate) * ecg.fs).astype(int)] += 3
    assert_onsets_detected(ecg.with_signal(signal), make_onsets(rate), 0.04)


def test_absent_p_waves_are_nan():
    beats = hg.delineate(synthesize_ecg(pr=None))
    assert beats.to_frame()[["p_on", "p_off"]].isna().all(axis=None)
    assert len(beats.p_waves) == 0


def test_non_conducted_p_waves_are_listed():
    p_onsets = np.arange(0.29, 9.7, 0.75)
    beats = hg.delineate(synthesize_ecg(40, p_onsets=p_onsets))
    np.testing.assert_allclose(beats.p_waves[:, 0], p_onsets, atol=0.03)
    assert len(beats) == len(make_onsets(40))


def test_loose_electrode_causes_no_false_or_missed_beats():
    ecg = synthesize_ecg().select(["I", "II", "V1", "V5"])
    signal = ecg.signal.copy()
    signal[0] = np.random.default_rng(0).normal(0, 0.5, ecg.samples)
    signal[1] = 0
    assert_onsets_detected(ecg.with_signal(signal), make_onsets(70))


def test_beats_are_detected_across_chunk_boundaries():
    assert_onsets_detected(synthesize_ecg(seconds=70, fs=200).select(["II"]), make_onsets(70, 70))


@pytest.mark.parametrize("level", [0.0, np.nan])
def test_constant_or_nan_record_has_no_beats(level):
    assert hg.delineate(hg.Ecg(np.full((1, 2500), level), 250, ["I"])).to_frame().empty


def test_boundaries_are_in_order_on_random_rhythms():
    rng = np.random.default_rng(0)
    for _ in range(12):
        onsets = 0.4 + np.cumsum(rng.uniform(0.35, 1.2, 9))
        ecg = synthesize_ecg(110, onsets=onsets, noise=rng.uniform(0, 0.1), fs=250)
        steps = np.diff(hg.delineate(ecg.select(["V2"])).to_frame().to_numpy())
        assert len(steps) and not (steps < 0).any()


def test_delineation_matches_reference_annotations_on_held_out_records(data):
    table = delineation.run_benchmark(data)
    assert (table["F1"] >= [0.96, 0.995, 0.985]).all()
    assert (table["end SD"] <= [18, 12, 28]).all()
    assert (table["onset SD"][:2] <= [18, 11]).all()


def test_multi_lead_segmenter_agrees_with_the_per_lead_one_on_development_records(data):
    differences, multi_lead_count = [], 0
    for path in sorted((data / "chapman").rglob("*.hea"))[:30]:
        ecg = hg.read(path)
        actual = hg.measure(ecg)
        expected = hg.measure(ecg, beats=hg.delineate(ecg, network=segmenter.load_network()))
        multi_lead_count += actual.provenance != expected.provenance
        assert actual.heart_rate == pytest.approx(expected.heart_rate, rel=0.03)
        differences.append([actual.qrs - expected.qrs, actual.qt - expected.qt])
    assert multi_lead_count >= 22
    assert (np.percentile(np.abs(differences), 90, axis=0) < [5, 10]).all()


@pytest.mark.parametrize("kind", ["block", "pause", "noise", "gap", "flat lead"])
def test_doubtful_twelve_lead_ecg_takes_the_per_lead_segmenter(kind):
    usual = synthesize_ecg().completed()
    signal = usual.signal.copy()
    if kind == "block":
        signal = synthesize_ecg(40, p_onsets=np.arange(0.29, 9.7, 0.75)).completed().signal
    elif kind == "pause":
        signal = synthesize_ecg(onsets=np.array([0.5, 1.3, 2.1, 6, 6.8, 7.6, 8.4, 9.2])).signal
    elif kind == "noise":
        signal = np.random.default_rng(0).normal(0, 0.2, signal.shape)
    else:
        signal[8, : 500 if kind == "gap" else None] = np.nan if kind == "gap" else 0
    ecg = usual.with_signal(signal)
    per_lead = hg.delineate(ecg, network=segmenter.load_network())
    assert hg.delineate(ecg).provenance == per_lead.provenance
    assert (
        multi_lead_segmenter.load_network().digest in vars(hg.delineate(usual).provenance).values()
    )
