"""What commit c2c16f3 stored opens whole, and its results keep their JSON keys.

That commit wrote every file in `format_1/`, from the synthetic data of `results.py`. The tests
use documented names only. Never regenerate the files.
"""

import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest

import heartglass as hg
from tests.compatibility.results import (
    build_risk_table,
    compute_results,
    list_key_paths,
    write_manifest,
)
from tests.synthetic import synthesize_ecg

FIXTURES = Path(__file__).parent / "format_1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
EXPECTED_KEYS = json.loads((FIXTURES / "keys.json").read_text())


def assert_contains(actual, expected, path=""):
    """Later releases may add keys, but every stored value stays."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path}.{key}"
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=1e-5), path
    else:
        assert actual == expected, path


def test_model_directory_keeps_its_outputs_card_and_digest(tmp_path):
    model = hg.load_model(FIXTURES / "model")
    outputs = model.predict([synthesize_ecg(70, qrs=qrs, fs=100) for qrs in (90, 120, 150)])
    assert outputs["wide"].tolist() == pytest.approx(EXPECTED["model"], abs=1e-4)
    assert model.digest == EXPECTED["digest"]
    stored_card = json.loads((FIXTURES / "model/card.json").read_text())
    del stored_card["weights_sha256"]
    assert_contains(model.card.model_dump(mode="json"), stored_card)
    assert hg.load_model(model.save(tmp_path)).digest == EXPECTED["digest"]


@pytest.mark.parametrize("estimator", EXPECTED["risk"])
def test_risk_model_keeps_its_scores(estimator):
    patients = build_risk_table().head(3).drop(columns="cad")
    result = hg.load_risk_model(FIXTURES / estimator).score(patients)
    assert_contains(result.to_dict()["scores"], EXPECTED["risk"][estimator])


def test_database_keeps_every_exam_correction_and_review(tmp_path):
    database = gzip.decompress((FIXTURES / "room.sqlite.gz").read_bytes())
    (tmp_path / "room.sqlite").write_bytes(database)
    serve = [sys.executable, "-m", "heartglass", "serve", "--data", str(tmp_path)]
    invitation = subprocess.check_output([*serve, "--add-reader", "second"], text=True)
    headers = {"Authorization": "Bearer " + re.search(r"token=(\w+)", invitation)[1]}
    options = ["--port", "0", "--workers", "1", "--model", str(FIXTURES / "model")]
    with subprocess.Popen([*serve, *options], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://[\w.]+:\d+", server.stdout.readline())[0]
            with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as client:
                assert len(client.get("/api/exams").json()["exams"]) == 3
                for exam, total in zip(EXPECTED["exams"], EXPECTED["signal_sums"], strict=True):
                    path = f"/exams/{exam['id']}"
                    assert_contains(client.get(f"/api{path}").json(), exam)
                    signal = client.get(f"/api{path}/signal").json()["signal"]
                    assert np.abs(signal).sum() == pytest.approx(total)
                    assert client.get(path).status_code == 200
        finally:
            server.terminate()


def test_results_keep_their_json_keys(tmp_path):
    results = compute_results(hg.load_model(FIXTURES / "model"), write_manifest(tmp_path), tmp_path)
    key_paths = {name: list_key_paths(result.to_dict()) for name, result in results}
    missing = {name: sorted(set(keys) - key_paths[name]) for name, keys in EXPECTED_KEYS.items()}
    assert {name: keys for name, keys in missing.items() if keys} == {}
