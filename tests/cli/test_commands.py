import csv
import json
import subprocess
import sys

import numpy as np
import pydicom.examples
import pytest

DICOM = str(pydicom.examples.get_path("waveform"))


def list_imported_modules(*arguments):
    code = (
        "import sys, atexit; atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        "from heartglass.cli import main; main()"
    )
    process = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, check=True
    )
    return set(process.stderr.decode().split())


def test_demo_writes_both_reports_without_torch(tmp_path):
    assert not {"torch", "matplotlib", "sklearn"} & list_imported_modules(
        "demo", "-o", str(tmp_path)
    )
    assert "An edited copy" in (tmp_path / "edited.html").read_text("utf-8")
    assert "normal ECG" in (tmp_path / "recorded.html").read_text("utf-8")


def test_help_does_not_import_numerical_libraries():
    assert not {"numpy", "pandas", "onnxruntime"} & list_imported_modules("--help")


@pytest.mark.parametrize("name", ["info", "measure", "predict", "interpret"])
def test_json_output_is_valid_and_omits_patient_identifiers(command, name):
    code, out, _ = command(name, DICOM, "--json")
    assert code == 0 and json.loads(out)
    patient = pydicom.examples.waveform
    assert str(patient.PatientName) not in out and patient.PatientBirthDate not in out


def test_measure_escapes_csv_formula_in_file_name(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "=1+1.dcm").symlink_to(DICOM)
    assert command("measure", "=1+1.dcm", "-o", "table.csv")[0] == 0
    (row,) = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert row["file"] == "'=1+1.dcm"
    assert float(row["heart_rate"]) == pytest.approx(61, abs=1)


def test_predict_withholds_probabilities_from_an_ecg_that_fails_the_gate(command):
    code, out, _ = command("predict", DICOM, "--unit", "mV", "--json")
    result = json.loads(out)
    assert (code, result["outputs"], result["quality"]["problems"][0]["kind"]) == (0, {}, "unit")


def test_invalid_input_exits_2_with_file_and_remedy(command, tmp_path, ecg):
    path = tmp_path / "holter.csv"
    np.savetxt(path, ecg.lead("II"), header="II (mV)", comments="")
    code, out, err = command("interpret", path)
    assert (code, out) == (2, "")
    assert "holter.csv" in err and "--fs" in err and "Traceback" not in err


def test_the_recording_is_never_overwritten(command, tmp_path, ecg):
    path = tmp_path / "strip.csv"
    np.savetxt(path, ecg.lead("II"), header="II (mV)", comments="")
    before = path.read_bytes()
    assert command("measure", path, "--fs", 1000, "-o", path)[0] == 2
    assert path.read_bytes() == before


def test_predict_names_a_lead_that_was_left_out(command, cases):
    code, out, _ = command("predict", cases / "dead_v3.npz")
    assert code == 0 and "called" in out and "flat in V3" in out
