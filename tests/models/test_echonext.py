import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import heartglass as hg
from heartglass.interpretation.extra_models import compute_extra_score
from heartglass.models.published import echonext


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    """The authors' file layout, with random weights."""
    directory = tmp_path_factory.mktemp("download")
    torch.manual_seed(0)
    torch.save({"model": echonext.EchoNextNetwork().state_dict()}, directory / "weights.pt")
    values = {"lowerbound": -300, "upperbound": 300, "mean": 0, "std": 30}
    scaling = {key: [value] * 12 for key, value in values.items()}
    (directory / echonext.SCALING_FILE).write_text(json.dumps(scaling))
    return directory


@pytest.fixture(scope="module")
def model(download):
    return hg.import_model("echonext", download)


def test_import_reproduces_authors_probabilities(models, data, command, tmp_path):
    status, output, _ = command("import", "echonext", models / "echonext", "-o", tmp_path / "lvsd")
    assert status == 0
    assert "no published threshold" in output
    model, table = hg.load_model(tmp_path / "lvsd"), pd.read_csv(models / "echonext/expected.csv")
    ecgs = [hg.read(next((data / "chapman").rglob(f"{name}.hea"))) for name in table["record"]]
    given = table.iloc[:, 1:8].rename(columns={"ventricular_rate": "heart_rate"})
    expected = table.iloc[:, 8:].to_numpy()
    np.testing.assert_allclose(model.predict(ecgs, tabular=given), expected, atol=1e-4)
    assert np.abs(model.predict(ecgs).to_numpy() - expected).mean() < 0.02


@pytest.mark.parametrize("name", [echonext.WEIGHTS_FILE, echonext.SCALING_FILE])
@pytest.mark.parametrize("content", [None, b"version https://git-lfs", b"[]"])
def test_missing_or_corrupt_file_is_named(download, tmp_path, name, content):
    shutil.copytree(download, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).unlink()
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(hg.HeartglassError, match=name):
        hg.import_model("echonext", tmp_path)


def test_extra_score_is_uncalibrated_and_has_no_threshold(model, ecg):
    ecg = replace(ecg, age=60, sex="male")
    result = hg.interpret(ecg, extra_models=[model], evidence=False).extra_scores[0]
    assert result.score == pytest.approx(100 * model.predict(ecg)["LVSD"][0], abs=0.5)
    assert result.threshold is None
    assert "not calibrated" in result.text
    with pytest.raises(hg.HeartglassError, match="--extra-model"):
        hg.interpret(ecg, model)


@pytest.mark.parametrize(
    ("patient", "is_paced", "reason"),
    [
        ({"age": None, "sex": "male"}, False, "--age"),
        ({"age": 60, "sex": None}, False, "--sex"),
        ({"age": 9, "sex": "male"}, False, "18|adult"),
        ({"age": 60, "sex": "male"}, True, "paced"),
    ],
)
def test_authors_exclusions_withhold_score(model, ecg, patient, is_paced, reason):
    result = compute_extra_score(model, replace(ecg, **patient), is_paced=is_paced)
    assert result.score is None
    assert any(word in result.text for word in reason.split("|"))
