import numpy as np
import pytest

import heartglass as hg
from benchmarks.accuracy.signal_faults import convert_to_3x4
from heartglass.interpretation.prediction import predict_with_red_flags
from heartglass.waves.completion import has_partial_leads, repeat_valid_beats
from tests.synthetic import synthesize_ecg


@pytest.mark.parametrize("fs", [100, 500])
def test_copies_equal_the_samples_that_the_layout_omits(fs):
    onsets = 0.4 + np.cumsum([0, *np.random.default_rng(0).uniform(0.75, 0.9, 10)])
    whole = synthesize_ecg(fs=fs, onsets=onsets)
    printed = hg.measure(convert_to_3x4(whole, "II"))
    assert has_partial_leads(printed.ecg, printed.beats)
    error = repeat_valid_beats(printed.ecg, printed.beats).signal - whole.signal
    assert np.isnan(error).mean() < 0.1
    assert np.sqrt(np.nanmean(error**2)) < 0.15 * whole.signal.std()


def test_whole_ecg_and_absent_lead_are_not_partial(ecg):
    beats, signal = hg.delineate(ecg), ecg.signal.copy()
    signal[8] = signal[9, :1000] = np.nan
    assert not has_partial_leads(ecg, beats)
    assert not has_partial_leads(ecg.with_signal(signal), beats)


def test_ectopic_beat_is_not_copied_or_replaced():
    whole = synthesize_ecg(60, fs=100)
    ectopic = synthesize_ecg(onsets=[5.95], pr=None, qrs=170, axis=-100, fs=100, noise=0)
    recorded = whole.with_signal(whole.signal + 1.5 * ectopic.signal)
    printed = hg.measure(convert_to_3x4(recorded, "II"))
    completed = repeat_valid_beats(printed.ecg, printed.beats)
    assert np.isnan(completed.lead("V5")[595:612]).all()
    error = np.abs(completed.lead("V2") - whole.lead("V2"))[:450]
    assert np.nanmax(error) < 0.25 * np.ptp(1.5 * ectopic.lead("V2"))


def test_predict_and_interpret_give_a_printout_the_same_outputs(ecg):
    model, printed = hg.load_model("twelve-lead"), convert_to_3x4(ecg)
    outputs = predict_with_red_flags(model, printed).outputs
    probabilities = hg.interpret(printed, evidence=False).probabilities
    assert probabilities == pytest.approx({label: outputs[label] for label in probabilities})
    masked = model.to_outputs(model.scores(hg.measure(printed).ecg)[0])
    assert outputs["AFIB"] == pytest.approx(masked[model.index("AFIB")])
    assert outputs["LVH"] != pytest.approx(masked[model.index("LVH")])


def test_predict_reads_the_conditioned_signal(ecg):
    signal = ecg.signal.copy()
    signal[8] = np.random.default_rng(0).normal(0, 0.005, ecg.samples)
    model, with_dead_lead = hg.load_model("twelve-lead"), ecg.with_signal(signal)
    assert np.isnan(predict_with_red_flags(model, with_dead_lead).ecg.lead("V3")).all()


def test_long_printout_is_explained_on_the_input_that_was_scored(ecg):
    long_ecg = hg.edit(ecg, axis=-70)
    long_ecg = long_ecg.with_signal(np.tile(long_ecg.signal, 2))
    result = hg.interpret(convert_to_3x4(long_ecg, "II"))
    explained = [finding for finding in result.findings if finding.evidence]
    assert explained
    for finding in explained:
        assert np.isfinite(finding.evidence.by_lead.context.ecg.signal).mean() > 0.9
