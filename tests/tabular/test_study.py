import io
import json

import numpy as np
import pandas as pd
import pytest

import heartglass as hg
from heartglass.tabular.modeling.estimators import ESTIMATORS
from heartglass.tabular.modeling.pipeline import PipelineConfig
from heartglass.tabular.serialization import RiskModelCard, build_risk_model
from tests.tabular.tables import load_checked_dataset, make_clinical_table

TABLE = make_clinical_table(120)
DATASET = load_checked_dataset(TABLE).dataset
FAST_MODELS = "logistic-regression,decision-tree"


def fit_risk_model(name):
    card = RiskModelCard(name, "disease", "Disease is 1.", DATASET.columns)
    return build_risk_model(PipelineConfig().fit(name, DATASET), DATASET, card, 0)


@pytest.fixture
def run(monkeypatch, command, tmp_path):
    monkeypatch.chdir(tmp_path)
    return lambda line: command("risk", *line.split())


def test_naive_split_reproduces_published_accuracy(data):
    study = hg.risk(data / "tables/heart.csv", "target", 1, models="xgboost").to_dict()
    assert study["duplicate_rows"] == 723 and study["naive"]["leaked_rows"] == 199
    assert study["naive"]["accuracy"]["xgboost"] == pytest.approx(0.9854, abs=1e-4)
    assert 0.76 < study["models"]["xgboost"]["accuracy"] < 0.86


def test_duplicated_rows_with_random_labels_score_at_chance():
    table = make_clinical_table(300).assign(disease=np.random.default_rng(5).integers(2, size=300))
    study = hg.risk(pd.concat([table] * 4), "disease", 1, models="xgboost")
    assert study.honest.auroc == pytest.approx(0.5, abs=0.08)
    assert study.naive.accuracy["xgboost"] > 0.95
    assert any("chance" in note for note in study.model.score(table[:1]).notes)


def test_cli_study_and_scores_contain_no_identifiers(run, tmp_path):
    html_name = "<script>=1"
    table = TABLE.rename(columns={"chol": html_name}).assign(
        name=[f"Zelda Quux{n}" for n in range(120)],
        remark=["ring Zelda", *["fasting", "fed"] * 59, "fed"],
        site=["north", "south", "east"] * 40,
    )
    table.to_csv("t.csv", index=False)
    code, out, _ = run(
        f"t.csv --target Disease --positive yes --group site --models {FAST_MODELS} "
        "--explain 7 -o out --json"
    )
    study = json.loads(out)
    assert code == 0 and set(study["groups"]) == {"north", "south", "east"}
    assert study["cases"][-1]["row"] == 7 and study["naive"] is None
    assert study["importance"][study["chosen"]]["table"][0]["column"] in ("age", "oldpeak")
    table[:3].drop(columns="disease").iloc[:, ::-1].to_csv("new.csv", sep=";", decimal=",")
    assert run("new.csv --model out -o out")[0] == 0
    scores = pd.read_csv("out/scores.csv")
    base = json.loads((tmp_path / "out/scores.json").read_text())["base"]
    odds = base + scores.filter(like="shap_").sum(axis=1)
    np.testing.assert_allclose(scores.risk, 1 / (1 + np.exp(-odds)), atol=1e-4)
    for path in (tmp_path / "out").rglob("*.*"):
        content = path.read_bytes().replace(b"\0", b"").lower()
        assert b"zelda" not in content and (path.suffix != ".html" or b"<script" not in content)
    assert (tmp_path / "out/figures/performance.pdf").is_file()
    assert "Zelda Quux2" in run("new.csv --model out --patient name --explain 1")[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predictions.csv --target disease", "predictions.csv: disease holds 0"),
        ("predictions.csv --target disease --positive 1 -o .", "would destroy"),
        ("predictions.csv --target disease --positive 1 --models xgbost", "Did you mean 'xgboost'"),
        ("predictions.csv --target disease --positive 1 --explain 999", "no such row"),
        ("predictions.csv --model nowhere", "no such model"),
        ("predictions.csv", "--target"),
        ("absent.csv --target disease --positive 1", "absent.csv: No such file"),
    ],
)
def test_invalid_arguments_exit_2_with_remedy(run, line, message):
    TABLE.to_csv("predictions.csv", index=False)
    code, out, error = run(line)
    assert (code, out) == (2, "") and message in error


def test_measure_output_is_valid_input(run, ecg):
    measured = hg.measure(ecg).to_row()
    noise = np.random.default_rng(0).normal(1, 0.1, (120, len(measured)))
    table = pd.DataFrame([measured] * 120, dtype=float) * noise
    table.assign(file=[f"{n}.dcm" for n in range(120)], problems="").join(TABLE).to_csv("t.csv")
    study = hg.risk("t.csv", "disease", 1, models="logistic-regression")
    assert {"qrs", "st_60_V2", "age"} < set(study.model.names) and "file" not in study.model.names
    assert "st_60" in study.to_html()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_saved_model_round_trips(tmp_path, name):
    (model := fit_risk_model(name)).save(tmp_path)
    scores = hg.load_risk_model(tmp_path).score(TABLE[:2], explain=[2])
    np.testing.assert_allclose(
        scores.scores.risk, model.pipeline.predict_risk(DATASET.values[:2]), atol=1e-6
    )
    (case,) = scores.cases
    total = scores.base + scores.shap.sum(axis=1)
    np.testing.assert_allclose(total, model.pipeline.score(DATASET.values[:2]), atol=1e-5)
    assert case.columns["value"]["pain"] == TABLE.pain[1]


def test_risk_is_independent_of_other_rows():
    model = fit_risk_model("logistic-regression")
    together = model.score(TABLE, explain=[]).scores.risk.to_numpy()
    for row in (TABLE.sex.eq("F").idxmax(), TABLE.pain.eq("none").idxmax()):
        alone = model.score(TABLE[row : row + 1], explain=[]).scores
        assert alone.risk[1] == pytest.approx(together[row]) and alone.cautions[1] == ""


def test_incompatible_rows_are_rejected_or_flagged():
    model, rows = fit_risk_model("logistic-regression"), TABLE[:3]
    for table, message in [
        (rows.drop(columns="chol"), "needs the columns chol"),
        (rows.assign(chol=rows.chol / 38.67), "study's unit"),
        (rows.assign(pain="burning"), "pain on row 1 is not one of"),
    ]:
        with pytest.raises(hg.HeartglassError, match=message):
            model.score(table)
    invalid = rows.assign(age=[95, 300, None]).astype(object)
    invalid.iloc[2] = None
    scores = model.score(invalid).scores
    assert "age is outside" in scores.cautions[1] and "age is impossible" in scores.cautions[2]
    assert np.isnan(scores.risk[3]) and scores.call[3] == ""


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("predictor.children", lambda a: a + 10**6, "not an intact"),
        ("predictor.children", lambda a: a[::-1], "not an intact"),
        ("predictor.column", lambda a: a + 50, "not an intact"),
        ("predictor.value", lambda a: a.astype(object), "not an intact"),
        ("card", lambda a: np.char.replace(a, 'version": 1', 'version": 2'), "format version 2"),
    ],
)
def test_corrupt_or_pickled_model_is_rejected(tmp_path, name, change, message):
    path = fit_risk_model("decision-tree").save(tmp_path)
    arrays = dict(np.load(io.BytesIO(path.read_bytes())))
    np.savez(path, **arrays | {name: change(arrays[name])})
    with pytest.raises(hg.HeartglassError, match=message):
        hg.load_risk_model(path)


def test_unknown_category_gets_caution():
    table = make_clinical_table()
    table.loc[0, "pain"] = "burning"
    model = hg.risk(table, "disease", 1, models="logistic-regression").model
    scored = model.score(table[1:3].assign(pain=["typcal", "typical"]), explain=[])
    assert scored.scores["cautions"].tolist() == ["pain is a rare or unknown category", ""]
