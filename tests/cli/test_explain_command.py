import json

import numpy as np
import pytest

import heartglass as hg
from tests import zoo


@pytest.fixture(scope="module")
def working_directory(ecg, tmp_path_factory):
    directory = tmp_path_factory.mktemp("explain")
    zoo.wrap_network(zoo.build_network(zoo.SharedRelu)).save(directory / "model")
    (directory / "cohort").mkdir()
    for k, name in enumerate(["ecg", *(f"cohort/{number}" for number in range(4))]):
        signal = zoo.extract_strip(ecg, k).signal.T
        np.savetxt(directory / f"{name}.csv", signal, delimiter=",", header="II,V1,V5", comments="")
    (directory / "cohort/labels.csv").write_text("File;A\n3.csv;yes\n2.csv;no\n1.csv;\n0.csv;no\n")
    return directory


@pytest.fixture
def run_explain(working_directory, monkeypatch, command):
    def run_explain(line):
        base_command = "explain ecg.csv --fs 100 --unit mV --model model --target a"
        monkeypatch.chdir(working_directory)
        return command(*f"{base_command} {line}".split())

    return run_explain


def test_json_matches_python_api(run_explain, working_directory):
    code, out, _ = run_explain(
        "--method lrp --set rule=gamma --set gamma=1 --over leads --json -o lrp.html"
    )
    model, ecg = (
        hg.load_model(working_directory / "model"),
        hg.read(working_directory / "ecg.csv", fs=100, unit="mV"),
    )
    expected = hg.explain(model, ecg, "a", "lrp", rule="gamma", gamma=1, over="leads")
    assert (code, json.loads(out)) == (0, expected.to_dict())
    assert (working_directory / "lrp.html").read_text() == expected.to_html()


def test_several_methods_are_compared_in_a_figure(run_explain, working_directory):
    code, out, _ = run_explain("--method shapley,grad-cam --method attention -o both.png")
    assert code == 0 and "by shapley" in out and "attention cannot explain" in out
    assert (working_directory / "both.png").read_bytes().startswith(b"\x89PNG")


def test_neighbours_use_reference_cohort_labels(run_explain):
    _, out, _ = run_explain("--method neighbours --reference cohort/labels.csv --json")
    labels = {row["record"]: row["label"] for row in json.loads(out)["table"]}
    assert labels == {"line 2": 1, "line 3": 0, "line 5": 0}


def test_a_reference_cohort_serves_as_a_background(run_explain):
    _, out, _ = run_explain("--method deep-shap --reference cohort/labels.csv --json")
    assert max(json.loads(out)["errors"].values()) > 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--method gradcam", "Did you mean 'grad-cam'"),
        ("--method attention", "Methods that can"),
        ("--set rule", "name=value"),
        ("--method lrp --set gamma=lots", "gamma must be a number"),
        ("--method saliency --over windows --set window_ms=wide", "window_ms must be"),
        ("--method neighbours --reference cohort/0.csv", "a column named path"),
        ("-o ecg.csv", "must be a directory or end in"),
    ],
)
def test_invalid_arguments_exit_2_with_message(line, message, run_explain):
    code, out, err = run_explain(line)
    assert (code, out) == (2, "") and message in err
