import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pydicom
import pydicom.examples
import pytest

import heartglass as hg
from heartglass.web.services import uploads
from heartglass.web.storage import exams, worklist
from tests.synthetic import synthesize_ecg
from tests.web.helpers import as_csv, as_wfdb, extract_pdf_pages


def import_files(db, files, **options):
    items = files.items() if isinstance(files, dict) else files
    return uploads.import_uploads(
        db, [(name, io.BytesIO(content)) for name, content in items], **options
    )


def make_short_ecg(rate):
    return synthesize_ecg(rate, fs=100, seconds=2)


def read_stored_bytes(db):
    return b"".join(file.read_bytes() for file in db.directory.rglob("*") if file.is_file())


def test_signal_is_stored_losslessly_without_patient_identifiers(db, ecg):
    dataset, file = pydicom.dcmread(pydicom.examples.get_path("waveform")), io.BytesIO()
    dataset.PatientName, dataset.PatientID = "Quillfeather^Z", "MRN-7781234"
    dataset.save_as(file)
    files = {
        "a.dcm": file.getvalue(),
        **as_wfdb(make_short_ecg(60), "b", "Quillfeather MRN-7781234"),
    }
    first, _ = import_files(db, files).exams
    stored = exams.load_ecg(db, first.id)
    assert stored.digest() == ecg.digest()
    assert (stored.age, stored.sex, stored.device) == (ecg.age, ecg.sex, ecg.device)
    assert b"a.dcm" in read_stored_bytes(db)
    for detail in ("Quillfeather", "7781234", dataset.PatientBirthDate):
        assert detail.encode() not in read_stored_bytes(db)


def test_concurrent_and_renamed_uploads_are_deduplicated(db):
    content = as_csv(make_short_ecg(60))
    with ThreadPoolExecutor(4) as pool:
        receipts = list(pool.map(lambda n: import_files(db, {f"{n % 2}.csv": content}), range(8)))
    accepted = [receipt.exams[0] for receipt in receipts]
    assert {exam.id for exam in accepted} == {1}
    assert sum(not exam.duplicate for exam in accepted) == worklist.count_exams(db).unread == 1


def test_duplicate_never_changes_patient_code(db):
    files = {"a.csv": as_csv(make_short_ecg(60))}
    import_files(db, files)
    assert "P1 was not put on exam 1" in import_files(db, files, patient="P1").exams[0].note
    assert exams.get_exam(db, 1).patient is None
    exams.set_patient(db, 1, "Ada", "P1")
    assert "another patient" in import_files(db, files, patient="P2").refused[0].reason
    assert exams.get_exam(db, 1).patient == "P1"


def test_copy_with_other_rounding_is_one_exam_and_changed_signal_is_another(db):
    ecg = make_short_ecg(60)
    steps = np.rint(ecg.signal / 0.0025) * 0.0025  # Half of these are ties at 1 µV.
    changed = steps.copy()
    changed[7, 50] += 0.002
    signals = steps + 1e-7, steps - 1e-7, steps.round(3), changed
    assert [exams.add_exam(db, ecg.with_signal(s), "a").id for s in signals] == [1, 1, 1, 2]


def test_same_ecg_as_dicom_and_scp_is_one_exam(db, formats):
    paths = "dicom/toolkit_Example.dcm", "scp/toolkit_Example.scp"
    receipt = import_files(db, {path: (formats / path).read_bytes() for path in paths})
    assert [exam.id for exam in receipt.exams] == [1, 1]


def test_long_recording_gets_holter_report_and_signed_conclusion(server):
    ecg = synthesize_ecg(70, fs=128, seconds=620).select(["II"])
    signal = ecg.signal.copy()
    signal[:, 400 * 128 : 405 * 128] = np.random.default_rng(0).normal(0, 0.005, 5 * 128)
    (accepted,) = server.upload(as_wfdb(ecg.with_signal(signal), "day")).json()["exams"]
    url = f"/api/exams/{accepted['id']}"
    exam = server.client.get(url).json()
    assert (exam["kind"], exam["state"]) == ("holter", "done") and "Asystole" in exam["headline"]
    assert exam["analysis"]["result"]["excerpt_start_s"] == pytest.approx(397, abs=2)
    assert server.client.get("/api/alerts").json()["exams"][0]["id"] == exam["id"]
    assert "Asystole" in extract_pdf_pages(server.client.get(f"{url}/holter.pdf").content)[0]
    assert "holter.pdf" in server.client.get(f"/exams/{exam['id']}").text
    server.client.post(f"{url}/reviews", json={"statements": [{"text": "Sinus arrest"}]})
    assert "Sinus arrest" in extract_pdf_pages(server.client.get(f"{url}/report.pdf").content)[0]


def test_files_are_grouped_into_one_exam_per_record(db):
    files = {
        **{f"ward 1/{name}": data for name, data in as_wfdb(make_short_ecg(60), "a").items()},
        **{f"ward 2\\{name}": data for name, data in as_wfdb(make_short_ecg(70), "a").items()},
        **as_wfdb(make_short_ecg(80), "part1"),
        **as_wfdb(make_short_ecg(90), "part2"),
        "whole.hea": b"whole/2 12 100 400\npart1 200\npart2 200\n",
        "whole.atr": b"\0\0",
        "part1.csv": as_csv(make_short_ecg(100)),
    }
    receipt = import_files(db, list(files.items())[::-1])
    assert not receipt.refused
    ecgs_by_name = {exam.name: exams.load_ecg(db, exam.id) for exam in receipt.exams}
    assert set(ecgs_by_name) == {"ward 1/a.hea", "ward 2\\a.hea", "whole.hea", "part1.csv"}
    assert ecgs_by_name["whole.hea"].seconds == 4
    np.testing.assert_allclose(
        ecgs_by_name["ward 2\\a.hea"].signal, make_short_ecg(70).signal, atol=1e-3
    )


def test_multi_ecg_file_creates_one_exam_per_ecg(db):
    file = io.BytesIO()
    np.save(file, np.stack([make_short_ecg(rate).signal for rate in (60, 70, 80)]))
    receipt = import_files(
        db, {"all.npy": file.getvalue()}, fs=100, unit="mV", leads=make_short_ecg(60).leads
    )
    assert [exam.name for exam in receipt.exams] == ["all.npy#0", "all.npy#1", "all.npy#2"]
    assert exams.load_ecg(db, 3).digest() == make_short_ecg(80).digest()


def test_invalid_files_are_rejected_and_valid_files_imported(db):
    header_only = {"lone.hea": as_wfdb(make_short_ecg(60), "lone")["lone.hea"]}
    files = {
        "good.csv": as_csv(make_short_ecg(60)),
        "bare.csv": as_csv(make_short_ecg(70), with_time_column=False),
    }
    files |= {"empty.dcm": b"", "x" * 400: b"1", "..": b"1", **header_only}
    receipt = import_files(db, files)
    assert [exam.name for exam in receipt.exams] == ["good.csv"]
    reasons = {refusal.name: refusal.reason for refusal in receipt.refused}
    assert len(reasons) == 5 and not any(str(db.directory) in reason for reason in reasons.values())
    assert "Enter it, for example 250." in reasons["bare.csv"]
    assert "missing" in reasons["lone.hea"]
    assert import_files(db, {"bare.csv": files["bare.csv"]}, fs=100).exams


def test_file_name_cannot_cause_path_traversal(db, tmp_path):
    names = ["../../../out.csv", "..\\..\\..\\out.csv", str(tmp_path / "abs.csv"), "C:drive.csv"]
    for rate, name in enumerate(names, 60):
        assert import_files(db, {name: as_csv(make_short_ecg(rate))}).exams[0].name == name
    assert not list(Path(tmp_path).rglob("*.csv"))


def test_different_files_with_same_name_raise(db):
    with pytest.raises(hg.HeartglassError, match=r"two different files are named a\.csv"):
        import_files(
            db, [("a.csv", as_csv(make_short_ecg(60))), ("a.csv", as_csv(make_short_ecg(70)))]
        )
    assert len(import_files(db, [("a.csv", as_csv(make_short_ecg(60)))] * 2).exams) == 1


def test_removed_exam_is_erased_and_its_id_is_not_reused(db):
    import_files(db, {"Quillfeather.csv": as_csv(make_short_ecg(60))})
    exams.remove_exam(db, 1)
    db.close()
    assert b"Quillfeather" not in read_stored_bytes(db)
    assert import_files(db, {"a.csv": as_csv(make_short_ecg(60))}).exams[0].id == 2
