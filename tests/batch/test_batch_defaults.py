"""Defaults of manifests, datasets and batches that prevent a wrong result."""

import h5py
import numpy as np
import pandas as pd
import pytest

import heartglass as hg
from heartglass.batch.sources import Item, read_file_version
from tests.cohorts import make_patients, write_cohort, write_record
from tests.synthetic import synthesize_ecg

TABLE, ECGS = (part[:24] for part in make_patients(96))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([">89", "56 years", "90+", "012Y", "n/a"], [90, 56, 90, 12, np.nan]),
        (["6 months", "<18", "40-49", "≥ 90", "-999", "33,5"], [0.5, 17, 40, 90, np.nan, 33.5]),
        (["9", "60", "61", "70"], [9, 60, 61, 70]),
    ],
)
def test_manifest_ages_are_parsed_cell_by_cell(tmp_path, cells, expected):
    cohort = hg.load_cohort(
        write_cohort(tmp_path, TABLE[: len(cells)].assign(age=cells), ECGS[: len(cells)])
    )
    np.testing.assert_array_equal(np.array([ecg.age for ecg in cohort], float), expected)


def test_unreadable_age_is_rejected_with_its_line(tmp_path):
    with pytest.raises(hg.HeartglassError, match="age on line 3"):
        hg.load_cohort(write_cohort(tmp_path, TABLE[:2].assign(age=["50", "child"]), ECGS[:2]))


def test_doubled_batch_writes_no_table_until_confirmed(tmp_path):
    manifest = write_cohort(tmp_path, TABLE, [ecg.with_signal(2 * ecg.signal) for ecg in ECGS])
    with pytest.raises(hg.HeartglassError, match="median amplitude"):
        hg.run_batch("measure", manifest, tmp_path / "out.csv", workers=1)
    assert not (tmp_path / "out.csv").exists()
    batch = hg.run_batch("measure", manifest, tmp_path / "out.csv", workers=1, scale_check=False)
    assert batch.resumed == 24 and not batch.to_frame().columns.str.startswith("_").any()


def test_doubled_code_dataset_needs_an_explicit_unit(tmp_path):
    (tmp_path / "annotations").mkdir()
    (tmp_path / "annotations/gold_standard.csv").write_text("1dAVb,AF\n" + "0,0\n" * 24)
    (tmp_path / "attributes.csv").write_text("age,sex\n" + "50,M\n" * 24)
    with h5py.File(tmp_path / "ecg_tracings.hdf5", "w") as file:
        file["tracings"] = [2 * ecg.completed().signal.T for ecg in ECGS]
    with pytest.raises(hg.HeartglassError, match="median amplitude"):
        hg.load_cohort(tmp_path)
    actual = hg.load_cohort(tmp_path, unit="0.5mV").read(0)
    np.testing.assert_allclose(actual.lead("II"), ECGS[0].lead("II"), atol=1e-6)


def test_file_version_changes_with_a_segment(tmp_path):
    (tmp_path / "a.hea").write_text("a/2 8 125 1250\nfirst 625\nsecond 625\n")
    versions = []
    for ecg in (ECGS[0], ECGS[1].crop(0, 4)):
        write_record(tmp_path / "second.hea", ecg)
        versions.append(read_file_version(Item(str(tmp_path / "a.hea"), "a")))
    assert versions[0] != versions[1]


def test_predict_reports_red_flags(tmp_path, command):
    write_record(path := tmp_path / "a.hea", synthesize_ecg(30, fs=100))
    assert command("predict", path, path, "-o", tmp_path / "a.csv", "--workers", 1)[0] == 0
    assert pd.read_csv(tmp_path / "a.csv")["red_flags"].str.contains("(?i)brady|slow").all()
    assert "Red flag" in command("predict", path)[1]


@pytest.mark.parametrize("job", ["interpret", "predict"])
def test_long_recording_is_refused_from_its_header(tmp_path, command, job):
    (tmp_path / "a.hea").write_text("a 1 100 720000\na.dat 16 1000/mV 16 0 0 0 0 II\n")
    np.zeros(720_000, "<i2").tofile(tmp_path / "a.dat")
    status, _, stderr = command(job, tmp_path / "a.hea")
    assert status == 2 and "7200 s" in stderr and "scan" in stderr
