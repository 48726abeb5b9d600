import numpy as np
import pytest

import heartglass as hg
from heartglass.ecg.filters import remove_baseline
from heartglass.ecg.leads import CHEST, LIMB, STANDARD
from heartglass.models.masks import fill_masked_samples
from tests.synthetic import synthesize_ecg

ECG = synthesize_ecg(fs=100).select(STANDARD)


def test_layout_keeps_valid_samples_and_zeroes_the_rest():
    is_valid = np.arange(12)[:, None] // 3 == np.arange(1000) // 250
    offsets = np.arange(12)[:, None] // 3 * 0.7
    filled = fill_masked_samples(ECG.with_signal(np.where(is_valid, ECG.signal + offsets, np.nan)))
    expected = remove_baseline(ECG.signal, 100, 1.0)
    # The augmented leads of the second column determine I and II.
    is_known = is_valid.copy()
    is_known[:6, :500] = True
    assert np.abs(filled.signal - expected)[is_known].max() < 0.06
    assert not filled.signal[~is_known].any()


def test_absent_leads_are_zeros_and_a_single_lead_is_lead_i():
    limb_only = fill_masked_samples(ECG.select(["III", "aVL"]))
    np.testing.assert_allclose(limb_only.select(LIMB).signal, ECG.select(LIMB).signal, atol=1e-5)
    assert not limb_only.select(CHEST).signal.any()
    np.testing.assert_array_equal(fill_masked_samples(ECG.select(["V5"])).lead("I"), ECG.lead("V5"))


def test_only_a_card_that_accepts_masks_reads_absent_leads():
    card = {"fs": 100, "seconds": 10, "leads": STANDARD, "labels": ["x"], "outputs": "values"}

    def compute_v5_range(batch):
        return np.ptp(batch[:, 10], axis=1, keepdims=True)

    masked_model = hg.wrap(compute_v5_range, **card, accepts_masks=True)
    assert masked_model.scores(ECG.select(LIMB)) == 0
    with pytest.raises(hg.HeartglassError, match="V5"):
        hg.wrap(compute_v5_range, **card).scores(ECG.select(LIMB))


def test_persistent_labels_are_averaged_over_windows():
    labels = {"labels": ["a", "b", "c"], "normal_labels": ["b", "c"], "persistent_labels": ["c"]}
    model = hg.wrap(lambda x: 9 * x[:, 0, :3] - 2, fs=100, seconds=10, leads="I", **labels)
    scores = np.array([1.0, 2.0, 6.0])[:, None, None] * np.ones((1, 3))
    np.testing.assert_allclose(model.aggregate_windows(scores), [[6, 1, 3]])
