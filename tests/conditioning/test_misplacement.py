import numpy as np
import pytest

import heartglass as hg
from benchmarks.accuracy.misplacement import simulate_misplacement
from benchmarks.accuracy.signal_faults import convert_to_3x4
from heartglass.conditioning import condition_ecg
from heartglass.conditioning.misplacement import detect_misplacement
from heartglass.conditioning.placements import CHEST_ORDERS, PLACEMENTS, undo_misplacement

NAMES = list(PLACEMENTS)


def detect_swap(ecg, placement, chest_order="123456"):
    return detect_misplacement(condition_ecg(simulate_misplacement(ecg, placement, chest_order)))


@pytest.mark.parametrize("placement", NAMES[:6])
def test_undo_inverts_every_permutation(ecg, placement):
    for order in CHEST_ORDERS:
        restored = undo_misplacement(simulate_misplacement(ecg, placement, order), placement, order)
        np.testing.assert_allclose(restored.signal, ecg.signal, atol=0.01)


def test_undo_moves_the_mask_with_its_lead(ecg):
    restored = undo_misplacement(convert_to_3x4(ecg, "II"), "RA/LA", "123456")
    assert np.isfinite(restored.lead("III")).all() and np.isnan(restored.lead("II")).any()


@pytest.mark.parametrize(
    "swap", [(name, "123456") for name in NAMES[1:6] if name != "LA/LL"] + [("correct", "654321")]
)
def test_swap_is_named_and_corrected(ecg, swap):
    result = detect_swap(ecg, *swap)
    assert (result.placement, result.chest_order) == swap and "Dextrocardia" in result.text
    np.testing.assert_allclose(result.corrected.signal, ecg.signal, atol=0.01)


@pytest.mark.parametrize("placement", NAMES[6:])
def test_right_leg_swap_is_suspected_without_a_correction(ecg, placement):
    result = detect_swap(ecg, placement)
    assert result.placement in NAMES[6:] and result.corrected is None


def test_correct_placement_is_not_suspected(ecg):
    assert detect_swap(ecg, "correct") is None
    assert detect_misplacement(condition_ecg(ecg.select(ecg.leads[:6]))) is None


@pytest.mark.parametrize("name", ["limb_rotation", "chest_reversed"])
def test_case_states_only_the_rhythm_and_has_a_normal_corrected_reading(cases, name):
    result = hg.interpret(hg.read(cases / f"{name}.npz"), evidence=False)
    assert [statement.code for statement in result.statements] == ["SR"]
    assert result.status == "no diagnosis" and "misplacement" in result.headline
    assert result.corrected.status == "normal"
