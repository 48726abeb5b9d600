import shutil

import h5py
import numpy as np
import pytest
import wfdb

import heartglass as hg
from heartglass.ecg.leads import STANDARD


def write_record(directory, name, samples=1000, notes=()):
    directory.mkdir(parents=True, exist_ok=True)
    np.arange(samples, dtype="<i2").tofile(directory / f"{name}.dat")
    lines = [f"{name} 1 100 {samples}", f"{name}.dat 16 1000/mV 16 0 0 0 0 II", *notes]
    (directory / f"{name}.hea").write_text("\n".join(lines))


def get_exclusions(cohort):
    return {exclusion.reason: exclusion.records for exclusion in cohort.exclusions}


@pytest.fixture
def signal(ecg):
    return ecg.crop(0, 1).signal


def test_code_locates_exams_by_id_in_partial_download(tmp_path, signal):
    (tmp_path / "exams.csv").write_text(
        "exam_id,age,is_male,1dAVb,AF,patient_id,normal_ecg,trace_file\n"
        "7,61,True,False,True,1,False,exams_part0.hdf5\n"
        "8,40,False,True,False,1,False,exams_part0.hdf5\n"
        "9,50,True,False,False,2,True,exams_part1.hdf5\n"
    )
    with h5py.File(tmp_path / "exams_part0.hdf5", "w") as file:
        file.update(exam_id=[8, 7, 0], tracings=[-signal.T, signal.T, 0 * signal.T])
    (tmp_path / "exams_part1.hdf5").write_bytes((tmp_path / "exams_part0.hdf5").read_bytes()[:999])
    cohort = hg.load_cohort(tmp_path)
    assert get_exclusions(cohort) == {"Not downloaded": ("9",)} and "part1" in cohort.notes[-1]
    assert (cohort.truth("AFIB").tolist(), cohort.patients.tolist()) == ([1, 0], [0, 0])
    first = cohort.read(0)
    assert (first.fs, first.leads, first.age, first.sex) == (400, STANDARD, 61, "male")
    np.testing.assert_allclose(first.signal, signal, atol=0.002)
    table = hg.run_batch("measure", tmp_path, tmp_path / "out.csv").to_frame()
    assert table["file"].tolist() == ["exams_part0.hdf5#1", "exams_part0.hdf5#0"]
    assert table["record"].tolist() == ["7", "8"] and set(table["status"]) == {"ok"}


def test_code_test_ignores_augmented_lead_order(tmp_path, signal):
    (tmp_path / "annotations").mkdir()
    (tmp_path / "annotations/gold_standard.csv").write_text("1dAVb,LBBB,AF\n0,0,0\n0,1,0\n")
    (tmp_path / "attributes.csv").write_text("age,sex\n30,M\n70,F\n")
    with h5py.File(tmp_path / "ecg_tracings.hdf5", "w") as file:
        file["tracings"] = [0 * signal.T, signal[[0, 1, 2, 4, 5, 3, *range(6, 12)]].T]
    cohort = hg.load_cohort(tmp_path)
    assert cohort.truth("CLBBB").tolist() == [0, 1] and cohort.read(1).sex == "female"
    np.testing.assert_allclose(cohort.read(1).signal, signal, atol=0.002)


def test_sph_ignores_statement_modifiers(tmp_path, signal):
    (tmp_path / "metadata.csv").write_text(
        "ECG_ID,AHA_Code,Patient_ID,Age,Sex,N,Date\n"
        "A1,60+310;161+332;155,S1,44,M,1000,2020-01-01\nA2,1,S2,50,F,1000,2020-01-01\n"
    )
    (tmp_path / "records").mkdir()
    with h5py.File(tmp_path / "records/A1.h5", "w") as file:
        file["ecg"] = signal.astype("f2")
    cohort = hg.load_cohort(tmp_path)
    assert {k for k in cohort.labels if cohort.table[k].iloc[0]} == {"PVC", "IMI", "MI", "AHA_155"}
    assert get_exclusions(cohort) == {"Not downloaded": ("A2",)} and cohort.read(0).fs == 500
    np.testing.assert_allclose(cohort.read(0).signal, signal, atol=0.002)


def test_cinc_2017_uses_latest_labels_in_partial_download(tmp_path):
    write_record(tmp_path / "A00", "A00002")
    (tmp_path / "REFERENCE.csv").write_text("A00/A00001,N\nA00/A00002,N\n")
    (tmp_path / "REFERENCE-v3.csv").write_text("A00/A00001,N\nA00/A00002,~\n")
    cohort = hg.load_cohort(tmp_path)
    assert cohort.table[list(cohort.labels)].iloc[0].idxmax() == "NOISY"
    assert get_exclusions(cohort) == {"Not downloaded": ("A00001",)}


def test_challenge_layout_maps_labels_and_lists_exclusions(tmp_path):
    write_record(tmp_path / "g1", "E1", notes=["#Age: 60", "#Sex: Male", "#Dx: 164889003,59118001"])
    write_record(tmp_path / "g2", "E2", notes=["# Dx: 426783006"])
    (tmp_path / "g2/E3.hea").write_text("")
    cohort = hg.load_cohort(tmp_path)
    assert cohort.table[["AFIB", "CRBBB", "CD", "SR"]].values.tolist() == [
        [1, 1, 1, 0],
        [0, 0, 0, 1],
    ]
    assert cohort.read(0).sex == "male" and list(get_exclusions(cohort).values()) == [("E3",)]


def test_annotated_records_are_split_into_labelled_strips(tmp_path):
    write_record(tmp_path, "201", 4500)
    write_record(tmp_path, "202", 1000)
    write_record(tmp_path, "203", 1000)
    annotations = [(20, "+", "(N"), (500, "V", ""), (1500, "+", "(AFIB"), (2500, "+", "(AFIB")]
    for name, rows in {"201": annotations, "202": [(50, "L", "")], "203": annotations[:1]}.items():
        samples, symbols, notes = map(list, zip(*rows, strict=True))
        wfdb.wrann(name, "atr", np.array(samples), symbols, aux_note=notes, write_dir=str(tmp_path))
    (tmp_path / "203.dat").unlink()
    cohort = hg.load_cohort(tmp_path)
    assert list(cohort.table.index) == ["201 at 0 s", "201 at 20 s", "201 at 30 s", "202 at 0 s"]
    assert list(get_exclusions(cohort).values()) == [("203",), ("201 at 10 s",)]
    np.testing.assert_array_equal(cohort.truth("AFIB"), [0, 1, 1, np.nan])
    assert cohort.table[["PVC", "CLBBB"]].values.tolist() == [[1, 0], [0, 0], [0, 0], [0, 1]]
    assert set(cohort.patients) == {0}
    np.testing.assert_allclose(cohort.read(2).signal[0], np.arange(3000, 4000) / 1000, rtol=1e-6)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"notes.txt": ""}, "not in a known layout"),
        ({"exams.csv": "exam_id,patient_id,age,is_male,AF\n1,1,50,True,True"}, "none of its"),
        ({"exams.csv": "exam_id\n1"}, "lacks one of the columns"),
        ({"ptbxl_database.csv": "a,b\n1,2"}, "damaged"),
        ({"nsr1.hea": "nsr1 0 128", "nsr1.ecg": "\0\0"}, "RR intervals"),
    ],
)
def test_invalid_directory_error_states_cause(tmp_path, files, cause):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(hg.HeartglassError, match=cause):
        hg.load_cohort(tmp_path)


def test_partial_500_hz_ptbxl_loads_from_nested_directory(data, tmp_path):
    directory = tmp_path / "physionet.org/files/ptb-xl/1.0.1"
    (directory / "records500/00000").mkdir(parents=True)
    shutil.copy(data / "ptbxl/scp_statements.csv", directory)
    lines = (data / "ptbxl/ptbxl_database.csv").read_text().splitlines()
    (directory / "ptbxl_database.csv").write_text("\n".join(lines[:11]))
    for file in (data / "ptbxl/records500/00000").glob("00003_hr.*"):
        shutil.copy(file, directory / "records500/00000")
    cohort = hg.load_cohort(tmp_path)
    assert (list(cohort.table.index), cohort.read(0).fs) == (["3"], 500)


def test_mit_bih_strips_match_wfdb(data):
    cohort = hg.load_cohort(data / "mitdb")
    position = cohort.table.index.get_loc("100 at 1510 s")
    expected = wfdb.read_record(data / "mitdb/100", layout="uniform").signals.values.T
    np.testing.assert_allclose(cohort.read(position).signal, expected[:, 543600:547200], rtol=1e-6)
    # The record's one ventricular beat is at 25:18.
    rows = cohort.table[cohort.table["patient"] == "100"]
    assert list(rows.index[rows["PVC"] == 1]) == ["100 at 1510 s"]
