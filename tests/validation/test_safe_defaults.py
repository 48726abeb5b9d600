"""Defaults of `audit` and `train` that prevent a wrong result, lost data or a leak."""

import errno
import tempfile

import numpy as np
import pytest

import heartglass as hg
from tests.cohorts import make_patients, score_qrs_area, wrap_model, write_cohort

RULE = "qrs>=120"
TABLE, ECGS = (part[:30] for part in make_patients(96))
AUDIT = {"target": RULE, "skip": ["concepts", "cases", "grading", "phenotypes", "robustness"]}
TRAIN = {
    "target": RULE,
    "epochs": 1,
    "fewest_steps": 1,
    "batch": 4,
    "network": {"stem": [4, 3, 2], "units": [[4, 3, 2]]},
}


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    """The ECG on line 3 is flat."""
    ecgs = [ECGS[0], ECGS[1].with_signal(0 * ECGS[1].signal), *ECGS[2:]]
    return write_cohort(tmp_path_factory.mktemp("cohort"), TABLE, ecgs)


@pytest.fixture(scope="module")
def training(manifest):
    return hg.train(manifest, **TRAIN)


@pytest.mark.parametrize("unit", ["0.002mV", "0.0005mV"])
def test_doubled_or_halved_cohort_is_rejected(manifest, unit):
    cohort = hg.load_cohort(manifest, unit=unit)
    with pytest.raises(hg.HeartglassError, match="median amplitude"):
        hg.audit(cohort, wrap_model(score_qrs_area), **AUDIT)
    with pytest.raises(hg.HeartglassError, match="median amplitude"):
        hg.train(cohort, **TRAIN)


def test_microvolt_model_wrapped_as_millivolts_is_rejected(manifest):
    model = wrap_model(lambda x: 5.5 - x.std(axis=(1, 2))[:, None] / 40, probe=False)
    with pytest.raises(hg.HeartglassError, match=r"0\.996 for all"):
        hg.audit(manifest, model, **AUDIT)


def test_train_excludes_ecg_that_fails_quality_gate(training):
    assert len(training.splits) == 29 and "line 3" not in training.splits


def test_card_holds_no_patient_hashes_by_default(training):
    (data,) = training.model.card.trained_on
    assert data.ecgs and not data.patients


def test_no_criterion_is_met_on_two_case_patients(tmp_path):
    is_case = TABLE["qrs"] >= 120
    table = TABLE.assign(patient=np.where(is_case, TABLE.index % 2, TABLE["patient"]))
    manifest, model = write_cohort(tmp_path, table, ECGS), wrap_model(score_qrs_area)
    dossier = hg.audit(manifest, model, accept=["specificity>=0.1"], gate=False, **AUDIT)
    assert dossier.performance.specificity.low > 0.1 and dossier.accepted is False


def test_second_job_on_one_directory_is_rejected(manifest, tmp_path):
    errors = []

    def score_and_start_training(signals):
        if not errors:
            with pytest.raises(hg.HeartglassError, match="another job") as error:
                hg.train(manifest, folder=tmp_path, **TRAIN)
            errors.append(error)
        return score_qrs_area(signals)

    model = wrap_model(score_qrs_area)
    model = type(model)(type(model.network)(score_and_start_training), model.card)
    hg.audit(manifest, model, folder=tmp_path, gate=False, **AUDIT)
    assert errors and not (tmp_path / "card.json").exists()


def test_full_disk_gives_clear_error(manifest, monkeypatch):
    def raise_disk_full():
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", raise_disk_full)
    with pytest.raises(hg.HeartglassError, match="No space left"):
        hg.train(manifest, **TRAIN)
