import json
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import heartglass as hg
from heartglass.cli import main
from heartglass.datasets.targets import Target
from heartglass.models.card import make_card
from heartglass.training import job
from heartglass.training.initialization import PretrainedInit, RandomInit
from heartglass.training.loop import EarlyStopping, TrainingSchedule, fit_network
from heartglass.training.networks import ResNet
from heartglass.training.recipe import load_recipe
from heartglass.training.splits import split_by_patient
from heartglass.training.thresholds import parse_threshold_rule
from heartglass.validation.binary_classifier import build_classifier
from heartglass.validation.transparency.layer_features import LayerFeatures
from tests.cohorts import make_patients, write_cohort

RULE = "qrs>=120"
TABLE, ECGS = make_patients(96)
RECIPE = """
epochs = 3
fewest_steps = 10
batch = 16
learning_rate = 0.02
crop_seconds = 2
network = { stem = [8, 7, 2], units = [[8, 5, 2]] }
card = { fs = 100, seconds = 5, min_seconds = 2 }
"""
OPTIONAL_SECTIONS = ["concepts", "cases", "grading", "phenotypes", "robustness"]


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    """Rows three apart have the same class, so each patient gets two rows of one class."""
    index, directory = np.arange(72), tmp_path_factory.mktemp("cohort")
    table = TABLE[:72].assign(patient=[f"MRN{n // 6}x{n % 3}" for n in index])
    (directory / "tiny.toml").write_text(RECIPE)
    return write_cohort(directory, table, ECGS[:72])


@pytest.fixture(scope="module")
def training(manifest):
    recipe = manifest.with_name("tiny.toml")
    return hg.train(
        manifest,
        target=RULE,
        recipe=recipe,
        folder=manifest.with_name("model"),
        patient_hashes=True,
    )


def test_saved_model_reproduces_reported_metrics(manifest, training):
    model, cohort = hg.load_model(manifest.with_name("model")), hg.load_cohort(manifest)
    assert training.splits.groupby(cohort.patients).nunique().max() == 1
    test = (training.splits == "test").to_numpy()
    y_pred = model.predict(cohort)[RULE][test] >= model.threshold(RULE)
    assert training.test.true_positives == np.sum(y_pred & (cohort.truth(RULE)[test] == 1))
    assert training.test.auroc.value > 0.9 and training.class_weight == pytest.approx(2, abs=0.3)
    assert "A model for qrs&gt;=120" in training.to_html()
    assert not any(
        b"mrn" in p.read_bytes().lower() for p in manifest.with_name("model").glob("*.[cj]*")
    )


def test_audit_excludes_training_patients(manifest, training, tmp_path):
    dossier = hg.audit(manifest, training.model, target=RULE, skip=OPTIONAL_SECTIONS, gate=False)
    assert list(dossier.ecgs.index) == list(training.splits.index[training.splits == "test"])
    table, ecgs = make_patients(12, seed=1)
    training_ids = hg.load_cohort(manifest).table["patient"][training.splits == "train"].unique()
    new_cohort = write_cohort(tmp_path, table.assign(patient=training_ids[:12]), ecgs)
    verdicts = hg.audit(
        new_cohort, training.model, target=RULE, skip=OPTIONAL_SECTIONS, gate=False
    ).verdicts
    assert any(v.concern and "12 patient IDs also occur" in v.text for v in verdicts)


def test_an_interrupted_command_resumes_to_the_same_model(
    manifest, training, tmp_path, monkeypatch, capsys
):
    arguments = [manifest, "--target", RULE, "--recipe", manifest.with_name("tiny.toml")]
    monkeypatch.setattr(
        sys,
        "argv",
        [
            "heartglass",
            "train",
            *map(str, arguments),
            "-o",
            str(tmp_path),
            "--json",
            "--patient-hashes",
        ],
    )
    sample_batch = job.TrainingJob.sample_batch

    def sample_or_interrupt(*arguments):
        if any(tmp_path.glob(".unfinished/*")):
            raise KeyboardInterrupt
        return sample_batch(*arguments)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(job.TrainingJob, "sample_batch", sample_or_interrupt)
        main()
    assert not (tmp_path / "card.json").exists() and "round 1/3" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="0"):
        main()
    out, err = capsys.readouterr()
    assert "round 1/3" not in err and json.loads(out) == training.to_dict()
    assert not (tmp_path / ".unfinished").exists()


def test_fine_tuning_preserves_preprocessing_and_training_data_record(manifest):
    recipe, pretrained = manifest.with_name("tiny.toml"), hg.load_model()
    result = hg.train(
        manifest,
        target=RULE,
        recipe=recipe,
        start_from=pretrained,
        epochs=1,
        batch=4,
        fewest_steps=1,
    )
    card = result.model.card
    assert (card.leads, card.fs, card.labels) == (
        pretrained.card.leads,
        pretrained.card.fs,
        (RULE,),
    )
    assert card.trained_on[:-1] == pretrained.card.trained_on and not card.trained_on[-1].patients
    assert result.test.auroc.value > 0.9


def test_updated_pretrained_weights_are_exported(training):
    net, signals = PretrainedInit(training.model, 1), torch.randn(3, 12, 500)
    with torch.no_grad():
        for weight in net.parameters():
            weight += 0.1 * torch.randn_like(weight)
        saved = type(training.model.network)(net.to_onnx())
        np.testing.assert_allclose(saved(signals.numpy()), net(signals), atol=1e-4)


def test_lvsd_recipe_matches_published_architecture():
    recipe = load_recipe("lvsd")
    card = make_card(recipe.card | {"labels": ["LVSD"]})
    assert (len(card.leads), card.samples, card.fs) == (12, 2500, 250)
    assert str(parse_threshold_rule(recipe.threshold)) == "90% sensitivity"
    model = hg.wrap(RandomInit(card, recipe.network), **card.model_dump(), probe=False)
    block_outputs = LayerFeatures.from_classifier(
        build_classifier(model, Target("LVSD"), None)
    ).tensors.values()
    assert [name.split("/")[-2] for name in block_outputs] == [f"units.{n}" for n in (2, 5, 8, 11)]


def test_early_stopping_returns_the_best_round(tmp_path):
    losses, biases = iter([3, 1, 2, 2, 0]), []

    def validate_network(net):
        biases.append(net.head.bias.item())
        return {"validation_loss": next(losses)}

    def compute_batch_loss(net, rng):
        return net(torch.ones(2, 1, 16)).sum()

    net, stopping = ResNet(1, 1, stem=(2, 3), units=[(2, 3)]), EarlyStopping("validation_loss", 2)
    schedule = TrainingSchedule(rounds=9, steps=1, averaging=0)
    best = fit_network(
        net,
        compute_batch_loss,
        validate_network,
        schedule,
        tmp_path / "c",
        stopping=stopping,
        verbose=False,
    )
    assert len(biases) == 4 and best.head.bias.item() == biases[1] != biases[3]


@pytest.mark.parametrize(
    ("rule", "positive_count"),
    [
        ("sensitivity=1", 7),
        ("Sensitivity >= 75%", 4),
        ("specificity=1", 2),
        ("youden", 4),
        ("f1", 4),
        (0.5, 5),
    ],
)
def test_threshold_rules(rule, positive_count):
    y_true, logits = np.array([1, 1, 0, 1, 0, 0, 1, 0, 0, 0], bool), 4.5 - np.arange(10)
    assert (
        np.sum(
            1 / (1 + np.exp(-logits)) >= parse_threshold_rule(rule).select_threshold(y_true, logits)
        )
        == positive_count
    )


def test_split_column_is_used_and_patient_leakage_is_rejected():
    table = pd.DataFrame({"patient": range(40), "split": ["train"] * 32 + ["test"] * 8})
    y_true, is_pretraining_row, fractions = (
        pd.DataFrame({"even": np.arange(40) % 2 == 0}),
        np.zeros(40, bool),
        {"development": 0.25, "test": 0.1},
    )
    splits = split_by_patient(hg.Cohort(table, "made"), y_true, fractions, is_pretraining_row, 0)
    assert list(splits[32:]) == ["test"] * 8 and sorted(set(splits[:32])) == [
        "development",
        "train",
    ]
    crossed = hg.Cohort(table.assign(patient=np.arange(40) % 39), "made")
    with pytest.raises(hg.HeartglassError, match=r"train \(0\) and test \(39\)"):
        split_by_patient(crossed, y_true, fractions, is_pretraining_row, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": "lvds"}, "neither a bundled recipe"),
        ({"epoch": 3}, "epoch: Extra inputs"),
        ({"threshold": "sensitivity=90"}, "threshold must be"),
        ({"recipe": "lvsd"}, "lasts 5 s, but the model needs 10"),
        ({"target": "qrs>=160"}, "at least 6 of each"),
        ({"start_from": "here", "folder": "here"}, "replace the starting model"),
    ],
)
def test_invalid_options_raise(manifest, options, message):
    with pytest.raises(hg.HeartglassError, match=message):
        hg.train(manifest, **{"target": RULE} | options)
