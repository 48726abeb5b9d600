"""Valid headers with wrong gains: the reader applies them, and the quality gate reports it."""

import numpy as np
import pytest

import heartglass as hg
from heartglass.clinical.quality import assess_quality
from tests.synthetic import synthesize_ecg


def write_with_gains(directory, ecg, gains):
    np.rint(ecg.signal.T * 1000).astype("<i2").tofile(directory / "r.dat")
    gains = np.broadcast_to(gains, 12)
    lines = [f"r.dat 16 {g}/mV 16 0 0 0 0 {lead}" for g, lead in zip(gains, ecg.leads, strict=True)]
    (directory / "r.hea").write_text("\n".join([f"r 12 {ecg.fs} {ecg.samples}", *lines]))
    return directory / "r.hea"


def list_problem_kinds(ecg):
    return [problem.kind for problem in assess_quality(hg.measure(ecg)).problems]


@pytest.mark.parametrize(("size", "factor"), [(0.7, 6), (1.7, 1 / 6)])
def test_sixfold_gain_error_fails_quality_gate_until_unit_is_given(tmp_path, size, factor):
    ecg = synthesize_ecg(fs=250)
    path = write_with_gains(tmp_path, ecg.with_signal(ecg.signal * size), 1000 * factor)
    assert list_problem_kinds(hg.read(path)) == ["unit"]
    corrected = hg.read(path, unit=f"{factor:.6f}mV")
    np.testing.assert_allclose(corrected.signal, ecg.signal * size, atol=1e-3)
    assert list_problem_kinds(corrected) == []


def test_inconsistent_limb_leads_are_read_but_fail_quality_gate(tmp_path):
    ecg = synthesize_ecg(fs=250, axis=90)
    read = hg.read(write_with_gains(tmp_path, ecg, [1000, 1000, -1000, *[1000] * 9]))
    np.testing.assert_allclose(read.lead("III"), -ecg.lead("III"), atol=1e-3)
    assert list_problem_kinds(read) == ["limb-leads"]
