import numpy as np
import pytest

import heartglass as hg
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.removal import REMOVALS, build_baseline
from tests.explainers.noise_ecg import make_empty_beats, make_noise_context


@pytest.mark.parametrize("fs", [100, 500])
def test_isoelectric_baseline_keeps_wander_and_removes_st_elevation(fs):
    times = np.arange(4 * fs) / fs
    wander = 0.3 + 0.2 * times
    ecg = hg.Ecg(wander + 0.4 * (np.abs(times % 1 - 0.66) < 0.19), fs, ["V2"])
    line = build_baseline(make_noise_context(ecg=ecg), "isoelectric")[0]
    between_beats = slice(fs // 2, 3 * fs)
    np.testing.assert_allclose(line[between_beats], wander[between_beats], atol=1e-3)


def test_isoelectric_baseline_without_beats_is_smoothed_signal():
    ecg = hg.Ecg(0.5 + np.sin(np.arange(800) * 0.4), 100, ["II"])
    line = build_baseline(make_noise_context(ecg=ecg, beats=make_empty_beats()), "isoelectric")
    np.testing.assert_allclose(line, 0.5, atol=0.06)


@pytest.mark.parametrize("removal", REMOVALS)
def test_baseline_preserves_einthoven_law_and_fills_gaps(ecg, removal):
    signal = ecg.select(["I", "II", *ecg.leads[6:]]).completed().signal.copy()
    signal[8, 2000:2600] = np.nan
    baseline = build_baseline(
        ExplanationContext(make_noise_context().model, ecg.with_signal(signal)), removal
    )
    assert baseline.shape == signal.shape
    assert np.isfinite(baseline).all()
    np.testing.assert_allclose(baseline[2], baseline[1] - baseline[0], atol=1e-4)
