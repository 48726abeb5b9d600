import json

import numpy as np
import pytest

from tests import zoo


@pytest.fixture(scope="module")
def working_directory(ecg, tmp_path_factory):
    directory = tmp_path_factory.mktemp("grade")
    zoo.wrap_network(zoo.build_network(zoo.SharedRelu)).save(directory / "model")
    rows = ["path,patient,a,lvef", "missing.csv,Doe,1,30"]
    for k in range(9):
        signal = zoo.extract_strip(ecg, 0.5 * k).signal.T
        np.savetxt(directory / f"Doe{k}.csv", signal, delimiter=",", header="II,V1,V5", comments="")
        rows.append(f"Doe{k}.csv,Doe{max(k, 1)},{int(k < 8)},{30 + 2 * k}")
    (directory / "cohort.csv").write_text("\n".join(rows))
    (directory / "marks.csv").write_text("path,label,lead,start,end\nDoe7.csv,a,V1,1,2\n")
    return directory


@pytest.fixture
def run_grade(working_directory, monkeypatch, command):
    def run_grade(line):
        base_command = "grade cohort.csv --fs 100 --unit mV --model model --probes 1"
        monkeypatch.chdir(working_directory)
        return command(*f"{base_command} {line}".split())

    return run_grade


def test_default_run_grades_ten_methods_on_one_positive_per_patient(run_grade, working_directory):
    code, out, _ = run_grade("--target a -o out --json")
    data = json.loads(out)
    assert code == 0 and data == json.loads((working_directory / "out/scorecard.json").read_text())
    assert len(data["methods"]) >= 12 and {"random", "amplitude"} <= set(data["methods"])
    assert len(data["records"]) == 7 and "line 11" not in data["records"]
    assert "1 ECGs were left out" in data["notes"][0]
    files = [x for x in (working_directory / "out").rglob("*.*") if x.suffix != ".pdf"]
    assert not any("Doe" in file.read_text("utf-8") for file in files)
    assert "faithfulness.svg" in {file.name for file in files}


def test_annotated_ecgs_come_first_and_a_rule_picks_the_positives(run_grade):
    _, out, _ = run_grade(
        "--target lvef<=44 --output a --method cam --regions marks.csv --limit 6 --json"
    )
    data = json.loads(out)
    assert data["records"][0] == "line 10" and data["reference"] == "the annotations"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--target lvef<=44", "or else output"),
        ("--target lvef<=33 --output a", "at least 6 patients"),
        ("--target a -o cohort.csv", "takes a folder"),
        ("--target a --regions cohort.csv", "needs a header row"),
    ],
)
def test_invalid_arguments_exit_2_with_message(line, message, run_grade):
    code, out, err = run_grade(line)
    assert (code, out) == (2, "") and message in err
