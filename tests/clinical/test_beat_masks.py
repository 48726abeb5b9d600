from dataclasses import replace

import numpy as np
import pytest

import heartglass as hg
from heartglass.clinical import beat_masks
from heartglass.clinical.quality import assess_quality
from heartglass.conditioning import condition_ecg
from heartglass.ecg.leads import LIMB
from tests.synthetic import make_onsets, synthesize_ecg


@pytest.mark.filterwarnings("error")
def test_lead_with_zero_amplitude_does_not_warn_in_a_pause():
    ecg = synthesize_ecg(onsets=np.delete(make_onsets(70), [4, 5]))
    beats, signal = hg.delineate(ecg), ecg.signal.copy()
    signal[-1] = 0
    conditioned = replace(condition_ecg(ecg), ecg=ecg.with_signal(signal))
    assert np.isfinite(beat_masks.refine_mask(conditioned, beats).ecg.signal).all()


def test_clipping_in_both_source_leads_is_blocking_and_masks_nothing():
    source = synthesize_ecg(axis=30).select(["I", "II"])
    clipped = source.with_signal(np.minimum(source.signal, 0.5)).select(LIMB)
    # Rounding noise keeps the derived leads from having plateaus of their own.
    signal = clipped.signal.copy()
    signal[2:] += np.random.default_rng(0).normal(0, 0.003, signal[2:].shape)
    measurements = hg.measure(clipped.with_signal(signal))
    assert measurements.heart_rate == pytest.approx(70, abs=2)
    assert not assess_quality(measurements).readable
