import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from heartglass.runtime import OnnxNetwork
from recipes import infarct_score
from recipes.atrial import recipe as atrial
from recipes.datasets import ptbdb, resting, ventricular
from recipes.ventricular import examples, recipe


@pytest.fixture
def load_settings(monkeypatch):
    for module in (atrial, examples):
        monkeypatch.setattr(module, "DATASETS", resting.DATASETS[:1])

    def load_short_settings(name):
        text = (Path(__file__).parents[2] / f"recipes/{name}.toml").read_text()
        return tomllib.loads(text) | {"schedule": {"rounds": 1, "steps": 1}}

    return load_short_settings


def test_ventricular_recipe_exports_a_network(data, tmp_path, load_settings):
    settings = load_settings("ventricular") | {"records_per_label": 6, "splits": ["development"]}
    recipe.train_ventricular(settings, data, tmp_path)
    network = OnnxNetwork((tmp_path / "ventricular.onnx").read_bytes())
    assert network(np.zeros((2, 1, 640), np.float32)).shape == (2, 6, 20)


def test_atrial_recipe_exports_a_network(data, tmp_path, load_settings):
    atrial.train_atrial(load_settings("atrial") | {"records": {"SR": 5, "AFIB": 2}}, data, tmp_path)
    network = OnnxNetwork((tmp_path / "atrial.onnx").read_bytes())
    assert network(np.zeros((2, 2, 640), np.float32)).shape == (2, 2, 160)


def test_infarct_recipe_exports_a_network_without_test_patients(
    data, tmp_path, load_settings, monkeypatch
):
    monkeypatch.setattr(infarct_score, "DATASETS", ())
    infarct_score.train_infarct_score(load_settings("infarct-score"), data, tmp_path)
    network = OnnxNetwork((tmp_path / "infarct_score.onnx").read_bytes())
    assert network(np.zeros((3, 12, 13), np.float32)).shape == (3, 2)
    records = ptbdb.read_record_table(data / "ptbdb").astype({"path": str})
    used = pd.read_csv(tmp_path / "infarct_score.csv").merge(records, on="path")
    assert len(used) > 100 and not used["is_test"].any()
    assert used.groupby("patient")["fold"].nunique().max() == 1


@pytest.mark.parametrize("dataset", ["vfdb", "cudb", "cinc2015"])
def test_no_test_record_is_trained_on(data, dataset):
    settings = tomllib.loads((Path(__file__).parents[2] / "recipes/ventricular.toml").read_text())
    test = set(ventricular.list_headers(data / dataset, "test"))
    assert test and not test & set(ventricular.list_headers(data / dataset, *settings["splits"]))
