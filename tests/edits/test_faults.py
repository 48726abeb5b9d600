from functools import partial
from itertools import permutations

import numpy as np
import pytest

import heartglass as hg
from heartglass.ecg.leads import CHEST, INDEPENDENT
from heartglass.edits import electrodes, noise

# The recorded I, II and III, and the lead of which a third is taken from each chest lead.
PUBLISHED = {
    "correct": ("I II III", "0"),
    "RA/LA": ("-I III II", "0"),
    "LA/LL": ("II I -III", "0"),
    "RA/LL": ("-III -II -I", "0"),
    "clockwise": ("III -I -II", "0"),
    "counter-clockwise": ("-II -III I", "0"),
    "RA/RL": ("-III 0 III", "II"),
    "RA/RL and LA/LL": ("0 -III -III", "II"),
    "RA on left arm, RL on right arm": ("III III 0", "II"),
    "LA/RL": ("II II 0", "III"),
    "LA on right arm, RL on left arm": ("-II 0 II", "III"),
    "RA/LL and LA/RL": ("0 -II -II", "III"),
}
NOISE_SIGNAL = np.random.default_rng(0).normal(size=60_000).astype(np.float32)
NOISES = [
    noise.add_power_line_noise,
    noise.add_emg_noise,
    noise.add_baseline_wander,
    noise.add_baseline_shift,
    noise.add_partial_white_noise,
    noise.apply_time_mask,
    partial(noise.add_recorded_noise, noise_signal=NOISE_SIGNAL),
    lambda ecg, level, rng: electrodes.drop_lead(ecg, "II"),
]


@pytest.fixture(scope="module")
def consistent_ecg(ecg):
    return ecg.select(INDEPENDENT).completed()


def generate_noise(edit, level, fs=500, **options):
    zero_ecg = hg.Ecg(np.zeros((8, 10 * fs)), fs, INDEPENDENT)
    return edit(zero_ecg, level, np.random.default_rng(0), **options).signal


@pytest.mark.parametrize("placement", PUBLISHED)
def test_reversals_equal_the_published_table(consistent_ecg, placement):
    def get_signed_lead(name):
        return (
            0
            if name == "0"
            else -get_signed_lead(name[1:])
            if name[0] == "-"
            else consistent_ecg.lead(name)
        )

    limbs, shift = PUBLISHED[placement]
    recorded = electrodes.misplace_electrodes(consistent_ecg, placement)
    for lead, name in zip(("I", "II", "III"), limbs.split(), strict=True):
        np.testing.assert_allclose(recorded.lead(lead), get_signed_lead(name), atol=1e-5)
    for lead in CHEST:
        np.testing.assert_allclose(
            recorded.lead(lead), get_signed_lead(lead) - get_signed_lead(shift) / 3, atol=1e-5
        )


def test_24_electrode_permutations_give_12_placements():
    assert {"".join(p[:3]) for p in permutations("RLFF")} == set(electrodes.PLACEMENTS.values())


@pytest.mark.parametrize("edit", NOISES)
def test_faults_preserve_einthoven_relation_and_are_deterministic(consistent_ecg, edit):
    first, second = (edit(consistent_ecg, 0.2, np.random.default_rng(1)) for _ in range(2))
    assert first.digest() == second.digest() != consistent_ecg.digest()
    np.testing.assert_allclose(first.lead("III"), first.lead("II") - first.lead("I"), atol=1e-5)


def test_noise_has_requested_level(consistent_ecg):
    assert generate_noise(noise.add_emg_noise, 0.2).std() == pytest.approx(0.2, rel=0.03)
    assert generate_noise(noise.add_power_line_noise, 0.2).std() == pytest.approx(
        0.2 / 2**0.5, rel=0.01
    )
    assert 0.1 < np.abs(generate_noise(noise.add_baseline_wander, 0.5)).max() <= 0.5
    assert np.mean(np.isclose(np.abs(generate_noise(noise.add_baseline_shift, 0.25)), 0.25)) == 0.2
    assert np.mean(generate_noise(noise.add_partial_white_noise, 0.3) != 0) == pytest.approx(0.3)
    noisy = noise.add_recorded_noise(
        consistent_ecg, 6, np.random.default_rng(0), noise_signal=NOISE_SIGNAL
    )
    ratio = consistent_ecg.lead("V2").var() / (noisy.lead("V2") - consistent_ecg.lead("V2")).var()
    assert 10 * np.log10(ratio) == pytest.approx(6, abs=0.01)


def test_noise_is_band_limited_at_low_sampling_rate():
    assert generate_noise(noise.add_power_line_noise, 1, fs=100, hz=60).std() < 0.1
    assert generate_noise(noise.add_emg_noise, 1, fs=100).std() == pytest.approx(
        (50 / 250) ** 0.5, rel=0.1
    )
