"""Each recipe on the three hospitals runs end to end on a few records."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

import heartglass as hg
from heartglass.ecg.filters import remove_baseline
from heartglass.ecg.leads import INDEPENDENT
from heartglass.models.masks import fill_masked_samples
from heartglass.runtime import OnnxNetwork
from recipes.hospitals import augmentation, corpus
from recipes.hospitals.labels import load_records
from recipes.misplacement import train_misplacement
from recipes.single_lead.recipe import train_single_lead
from recipes.twelve_lead.recipe import train_twelve_lead
from tests.synthetic import synthesize_ecg


@pytest.fixture(scope="module")
def records_and_labels(data):
    return load_records(data)


@pytest.fixture
def run_recipe(data, records_and_labels, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(corpus, "load_records", lambda _: records_and_labels)
    output_directory = tmp_path_factory.getbasetemp() / "hospital-recipes"

    def run_small_recipe(function, name):
        settings = tomllib.loads((Path(__file__).parents[2] / f"recipes/{name}.toml").read_text())
        settings |= {"max_records": 80, "batch_size": 4, "new_units": []}
        settings.get("rhythm", {}).update(batch_size=2)
        # With no learning, the result must reproduce the initial model.
        settings["schedule"] = {"rounds": 1, "steps": 1, "learning_rate": 0, "averaging": 1}
        settings["initial_model"] = Path(hg.__file__).parent / "models/bundled" / name
        function(settings, data, output_directory)
        return output_directory

    return run_small_recipe


def test_splits_share_no_patient_and_unused_labels_are_unknown(records_and_labels):
    records, labels = records_and_labels
    assert records.groupby("patient")["split"].nunique().max() == 1
    chapman = labels[records["hospital"] == "Chapman-Shaoxing"]
    assert chapman["IMI"].isna().all()
    # Its own table names 64 left bundle branch blocks, among 152 records with the LBBB code.
    assert chapman["CLBBB"].sum() == 64


def test_training_masks_equal_the_inference_preprocessing():
    ecg = synthesize_ecg(fs=100).select(INDEPENDENT)
    signals = torch.tensor(ecg.signal + 0.4)[None]
    is_valid = augmentation.sample_masks(augmentation.build_mask_bank({"3x4": 1}, 1), signals)
    filled = fill_masked_samples(ecg.with_signal(np.where(is_valid[0], signals[0], np.nan)))
    actual = augmentation.remove_baseline(augmentation.apply_masks(signals, is_valid))[0]
    expected = remove_baseline(filled.select(INDEPENDENT).signal, 100, 1.0)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_twelve_lead_recipe_starts_from_the_initial_model(run_recipe, ecg):
    model = hg.load_model(run_recipe(train_twelve_lead, "twelve-lead") / "twelve-lead")
    initial_model = hg.load_model("twelve-lead")
    assert model.labels == initial_model.labels and model.card.accepts_masks
    # Only the calibration differs.
    assert np.corrcoef(model.scores(ecg), initial_model.scores(ecg))[0, 1] > 0.9


def test_single_lead_recipe_starts_from_the_initial_model(run_recipe, ecg):
    model = hg.load_model(run_recipe(train_single_lead, "single-lead") / "single-lead")
    np.testing.assert_allclose(
        model.predict(ecg), hg.load_model("single-lead").predict(ecg), atol=0.05
    )


def test_misplacement_recipe_exports_its_network(run_recipe):
    graph = (run_recipe(train_misplacement, "misplacement") / "misplacement.onnx").read_bytes()
    assert OnnxNetwork(graph)(np.ones((1, 8, 640), np.float32)).shape == (1, 23)
