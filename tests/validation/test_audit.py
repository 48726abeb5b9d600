import json
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import heartglass as hg
from heartglass.cli import main
from heartglass.datasets.recorded_noise import NoiseRecording
from heartglass.edits import electrodes, noise
from heartglass.validation import ecg_features
from heartglass.validation.robustness.corruptions import list_corruptions, preprocess_corrupted
from tests.cohorts import make_patients, score_qrs_area, train_network, wrap_model, write_cohort

RULE = "qrs>=120"
TABLE, ECGS = make_patients(96)
WIDE = (TABLE["qrs"] >= 120).to_numpy()
PERFORMANCE_ONLY = {
    "target": RULE,
    "skip": ["concepts", "cases", "grading", "phenotypes", "robustness"],
}
WITH_ROBUSTNESS = PERFORMANCE_ONLY | {"skip": PERFORMANCE_ONLY["skip"][:-1]}


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    table = TABLE.assign(
        labels=np.where(WIDE, "CLBBB", "SR"),
        surname=[f"Secret{n % 3}" for n in range(len(TABLE))],
        HospitalNumber=7654321 + np.arange(len(TABLE)),
        site=["<script>x", "=1+1"] * (len(TABLE) // 2),
        marker=-TABLE["qrs"] + np.random.default_rng(0).normal(0, 60, len(TABLE)),
    )
    return write_cohort(tmp_path_factory.mktemp("cohort"), table[:66], ECGS[:66])


@pytest.fixture
def stub_measurements(monkeypatch):
    """For tests that do not concern the measurements, which take most of a small audit."""

    def extract_stub_features(cohort, rows):
        blank = dict.fromkeys([*ecg_features.MEASUREMENT_COLUMNS.values(), "age", "sex", "problem"])
        hums = map(ecg_features.measure_hum_uv, map(cohort.read, rows))
        return [blank | {ecg_features.HUM_COLUMN: hum, "criteria": []} for hum in hums]

    monkeypatch.setattr(ecg_features, "_extract_chunk_features", extract_stub_features)


def list_concern_topics(dossier):
    return [verdict.topic for verdict in dossier.verdicts if verdict.concern]


def test_audit_command_writes_complete_dossier(manifest, tmp_path, monkeypatch, capsys):
    model = wrap_model(train_network(ECGS[66:], WIDE[66:]))
    arguments = [manifest, "--model", model.save(tmp_path / "model"), "--target", RULE, "--json"]
    arguments += ["-o", tmp_path, "--accept", "auroc>=0.6", "--accept", "npv>=0.999"]
    arguments += ["--compare", "marker", "--output", "wide", "--no-gate", "--skip", "grading"]
    monkeypatch.setattr(sys, "argv", ["heartglass", "audit", *map(str, arguments)])
    with pytest.raises(SystemExit, match="1"):
        main()
    data = json.loads(capsys.readouterr().out)
    assert data == json.loads((tmp_path / "dossier.json").read_text())

    outputs = model.predict(hg.load_cohort(manifest))["wide"]
    auroc = data["performance"]["auroc"]
    assert auroc["low"] < auroc["value"] == pytest.approx(roc_auc_score(WIDE[:66], outputs))
    assert [row["name"] for row in data["robustness"]["reversals"]] == list(electrodes.PLACEMENTS)
    assert data["robustness"]["reversals"][0]["flipped"] == 0
    assert len({row["name"].partition(",")[0] for row in data["robustness"]["noise"]}) == 6
    assert [row["outcome"] for row in data["acceptance"]] == ["met", "not shown"]
    assert data["accepted"] is False
    assert data["performance"]["comparisons"][0]["name"] == "low marker"
    assert data["performance"]["reference"]["pearson"]["value"] == pytest.approx(
        np.corrcoef(outputs, TABLE["qrs"][:66])[0, 1], abs=1e-4
    )
    assert "LBBB" in {row["concept"] for row in data["transparency"]["tcav"]}
    assert sum(cluster["size"] for cluster in data["phenotypes"]["clusters"]) == sum(outputs >= 0.5)

    page = (tmp_path / "dossier.html").read_text("utf-8")
    assert "Grad-CAM" in page and "&lt;script&gt;x" in page and "<script" not in page
    assert "'=1+1" in (tmp_path / "tables" / "subgroups.csv").read_text("utf-8")
    assert not (tmp_path / ".unfinished").exists()
    for path in (*tmp_path.glob("dossier.*"), *tmp_path.glob("tables/*")):
        text = path.read_text("utf-8").lower()
        assert not any(x in text for x in ("mrn0x", "secret", "76543", str(manifest.parent)))


def test_black_box_model_is_graded_and_skips_layer_sections(
    manifest, stub_measurements, monkeypatch
):
    monkeypatch.setattr("heartglass.validation.audit._GRADE_ECG_COUNT", 6)
    monkeypatch.setattr("heartglass.validation.audit._GRADE_PROBE_COUNT", 1)
    dossier = hg.audit(
        manifest, wrap_model(score_qrs_area), target=RULE, limit=24, skip="robustness"
    )
    assert "plain function" in dossier.skipped["concepts"] and dossier.phenotypes is None
    assert dossier.cases[0].waves and "grad-cam" in dossier.cases[0].missing
    assert dossier.grading.recommendation in [verdict.text for verdict in dossier.verdicts]
    assert "cpu_seconds" not in json.dumps(dossier.to_dict())
    assert 'id="grading"' in dossier.to_html() and "random" in set(
        dossier.tables()["grading"]["method"]
    )


def test_mains_hum_shortcut_is_detected(tmp_path, stub_measurements):
    rng, has_hum = np.random.default_rng(0), np.arange(96) % 5 < 2
    with_hum = [
        noise.add_power_line_noise(e, 0.1 * hum, rng) for e, hum in zip(ECGS, has_hum, strict=True)
    ]
    manifest = write_cohort(tmp_path, TABLE[48:].assign(sick=has_hum[48:]), with_hum[48:])
    shortcut_model = wrap_model(train_network(with_hum[:48], has_hum[:48]))
    dossier = hg.audit(manifest, shortcut_model, **WITH_ROBUSTNESS | {"target": "sick"})
    assert dossier.performance.auroc.value > 0.95
    in_model, in_cohort = (v.text for v in dossier.verdicts if v.topic == "Shortcut")
    assert in_model.startswith("Mains hum, 50 Hz") and "calls positive" in in_model
    assert "tells this cohort's cases" in in_cohort

    augmented = [
        noise.add_power_line_noise(ecg, mv, rng) for mv in (0, 0.1, 0.5) for ecg in ECGS[:18]
    ]
    robust_model = wrap_model(train_network(augmented, np.tile(WIDE[:18], 3)))
    assert "Shortcut" not in list_concern_topics(
        hg.audit(manifest, robust_model, **WITH_ROBUSTNESS)
    )


def test_batched_corruptions_match_per_ecg_edits():
    model = hg.wrap(
        score_qrs_area,
        fs=100,
        seconds=5,
        leads=["III", "V1", "aVR", "V2"],
        labels=["x"],
        unit="uV",
        highpass_hz=0.5,
        probe=False,
    )
    ecgs, noise_samples = (
        [ecg.completed() for ecg in ECGS[:2]],
        np.random.default_rng(0).normal(size=9000),
    )
    corruptions = list(
        list_corruptions(
            {ecgs[0].leads}, model.card.leads, {"Real": NoiseRecording(noise_samples, 125)}
        )
    )
    corrupted = preprocess_corrupted(model, ecgs, [[1], [2]], corruptions)
    actual = {(s.name, s.level): x[1] for s, (x, _, _) in zip(corruptions, corrupted, strict=True)}
    rng = np.random.default_rng
    for key, edited in {
        ("RA/RL", ""): electrodes.misplace_electrodes(ecgs[1], "RA/RL"),
        ("Lost lead", "II"): electrodes.drop_lead(ecgs[1], "II"),
        ("EMG, 0-250 Hz", "SD 0.15 mV"): noise.add_emg_noise(ecgs[1], 0.15, rng([2])),
        ("Time mask", "20% of the time"): noise.apply_time_mask(ecgs[1], 0.2, rng([2])),
        ("Real", "SNR 6 dB"): noise.add_recorded_noise(
            ecgs[1], 6, rng([2]), noise_signal=noise_samples
        ),
    }.items():
        np.testing.assert_allclose(actual[key], next(model.iter_batches(edited))[0][0], atol=0.05)
    assert ("Lost lead", "V6") not in actual


def test_an_interrupted_audit_resumes_to_the_same_dossier(manifest, tmp_path, stub_measurements):
    rows, row_limit = [], [np.inf]

    def count_and_score(signals):
        rows.append(len(signals))
        if sum(rows) > row_limit[0]:
            raise KeyboardInterrupt
        return score_qrs_area(signals)

    model = wrap_model(count_and_score)
    expected, total_rows = hg.audit(manifest, model, **WITH_ROBUSTNESS).to_dict(), sum(rows)
    rows[:], row_limit[0] = [], 0.7 * total_rows
    with pytest.raises(KeyboardInterrupt):
        hg.audit(manifest, model, folder=tmp_path, **WITH_ROBUSTNESS)
    rows[:], row_limit[0] = [], np.inf
    assert hg.audit(manifest, model, folder=tmp_path, **WITH_ROBUSTNESS).to_dict() == expected
    assert sum(rows) < 0.6 * total_rows


def test_threshold_is_fitted_on_development_cohort(manifest, tmp_path, stub_measurements):
    development, model = write_cohort(tmp_path, TABLE[60:], ECGS[60:]), wrap_model(score_qrs_area)
    dossier = hg.audit(
        manifest, model, development=development, sensitivity=0.75, **PERFORMANCE_ONLY
    )
    development_outputs = model.predict(hg.load_cohort(development))["wide"][WIDE[60:]]
    assert (
        np.mean(development_outputs >= dossier.model.threshold) >= 0.75
        and min(development_outputs) < dossier.model.threshold
    )
    assert [(step.reason, step.excluded) for step in dossier.cohort.flow] == [
        ("Patient is in the development cohort", 6)
    ]
    kept = hg.audit(
        manifest,
        model,
        development=development,
        keep_seen=True,
        accept="auroc>=0.6",
        **PERFORMANCE_ONLY,
    )
    assert (
        "Independence" in list_concern_topics(kept)
        and kept.acceptance[0].outcome == "met"
        and not kept.accepted
    )


def test_regression_model_follows_rule_direction(manifest, stub_measurements):
    model = wrap_model(lambda x: 120 + 8 * score_qrs_area(x), labels=["qrs"], outputs="values")
    high, low = (
        hg.audit(manifest, model, **PERFORMANCE_ONLY | {"target": rule})
        for rule in (RULE, "qrs<120")
    )
    assert high.performance.auroc.value == pytest.approx(low.performance.auroc.value)
    assert high.performance.sensitivity.value == low.performance.specificity.value > 0.8
    assert "120 or less" in low.to_html()


def test_low_sensitivity_subgroup_is_reported(tmp_path, stub_measurements):
    is_attenuated = np.arange(96) % 2 == 0
    ecgs = [
        electrodes.apply_gain(ecg, 0.2 if q else 1)
        for ecg, q in zip(ECGS, is_attenuated, strict=True)
    ]
    manifest = write_cohort(
        tmp_path, TABLE.assign(cart=np.where(is_attenuated, "old", "new")), ecgs
    )
    verdicts = {
        v.topic: v
        for v in hg.audit(manifest, wrap_model(score_qrs_area), **PERFORMANCE_ONLY).verdicts
    }
    assert (
        verdicts["Subgroups"].concern
        and "cart: old (sensitivity 0.00" in verdicts["Subgroups"].text
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensitivity": 0.9}, "never fitted on the audited cohort"),
        ({"threshold": 9.7}, "give 0.097"),
        ({"accept": "auroc<0.9"}, "would accept the worse"),
        ({"target": "qrs"}, "not a yes/no label"),
        ({"target": "qrs>=500"}, "0 patients have"),
        ({"compare": "markr"}, "Did you mean 'marker'"),
        ({"split": "test"}, "split must be one of all"),
        ({"treshold": 0.5}, "Did you mean 'threshold'"),
    ],
)
def test_invalid_options_raise(manifest, options, message):
    with pytest.raises(hg.HeartglassError, match=message):
        hg.audit(manifest, wrap_model(score_qrs_area), **PERFORMANCE_ONLY | options)


def test_unrelated_tables_are_not_overwritten(manifest, tmp_path):
    (tmp_path / "tables").mkdir()
    pd.DataFrame({"mine": [1]}).to_csv(tmp_path / "tables" / "baseline.csv")
    with pytest.raises(hg.HeartglassError, match="not a dossier's"):
        hg.audit(manifest, wrap_model(score_qrs_area), folder=tmp_path, **PERFORMANCE_ONLY)


def test_dask_cluster_matches_local_dossier(manifest):
    from distributed import LocalCluster

    model, options = wrap_model(score_qrs_area), WITH_ROBUSTNESS | {"limit": 9, "gate": False}
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, protocol="tcp://", **loopback) as cluster:
        distributed_dossier = hg.audit(
            manifest, model, scheduler=cluster.scheduler_address, **options
        )
        assert cluster.scheduler.n_tasks >= 2
    assert distributed_dossier.to_dict() == hg.audit(manifest, model, **options).to_dict()


def test_identifier_and_free_text_columns_are_omitted_and_listed(tmp_path, stub_measurements):
    index = np.arange(24)
    table = TABLE[:24].assign(
        **{"Hospital No": 48100 + 7 * index, "chart": 731001 + 7 * index},
        admitted=45300 + 3 * index,
        age=[">89", *TABLE["age"][1:24]],
        diagnosis=[f"Secret{n} says so" for n in index],
        site_name=["North", "north", "South"] * 8,
    )
    manifest = write_cohort(tmp_path, table, ECGS[:24])
    skip = ["concepts", "grading", "phenotypes", "robustness"]
    dossier = hg.audit(manifest, wrap_model(score_qrs_area), target=RULE, skip=skip)
    names = [row.name for row in dossier.cohort.baseline if not row.name.startswith("sex")]
    assert names[:5] == ["age", "qrs", "axis", "site_name: North", "site_name: South"]
    assert dossier.skipped["some columns"].endswith("Hospital No, chart, admitted.")
    assert dossier.cases and "Secret" not in dossier.to_html() + str(dossier.to_dict())


def test_single_misclassification_does_not_flag_subgroup(tmp_path, stub_measurements):
    ecgs = [electrodes.apply_gain(ECGS[0], 0.2), *ECGS[1:]]
    manifest = write_cohort(tmp_path, TABLE.assign(paced=np.arange(96) == 0), ecgs)
    dossier = hg.audit(manifest, wrap_model(score_qrs_area), **PERFORMANCE_ONLY)
    assert dossier.performance.subgroups[-1].sensitivity.value == 0
    assert "Subgroups" not in list_concern_topics(dossier)
