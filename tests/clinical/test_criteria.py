from dataclasses import replace

import pytest

import heartglass as hg
from heartglass.clinical.criteria import check_criteria, load_definitions
from heartglass.clinical.vocabulary import get_display_name
from tests.synthetic import synthesize_ecg


def find_met_criteria(ecg, **confounders):
    return {c.name: c for c in check_criteria(hg.measure(ecg), **confounders) if c.met}


def test_normal_ecg_meets_no_criterion(ecg):
    assert find_met_criteria(ecg) == {}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("First-degree AV block", {"pr": 240}),
        ("Sinus bradycardia", {"rate": 50}),
        ("Sinus tachycardia", {"rate": 112, "pr": 140}),
        ("Left axis deviation", {"axis": -38}),
        ("Left anterior fascicular block", {"axis": -60}),
        ("Right axis deviation", {"axis": 120}),
        ("Long QT", {"qt": 480}),
        ("Short QT", {"qt": 310}),
        ("Short PR", {"pr": 105}),
        ("Wide QRS", {"qrs": 150}),
        ("ST depression", {"st": [0] * 6 + [-0.12] * 2}),
        (
            "Atrial fibrillation",
            {"pr": None, "onsets": [0.5, 1.1, 2.2, 2.9, 3.5, 4.7, 5.5, 6.1, 7.4]},
        ),
    ],
)
def test_synthetic_case_meets_its_criterion(name, options):
    assert name in find_met_criteria(synthesize_ecg(**options))


@pytest.mark.parametrize(
    ("name", "factor"), [("Low voltage", 0.3), ("Left ventricular hypertrophy by voltage", 1.9)]
)
def test_voltage_criteria(name, factor):
    ecg = synthesize_ecg()
    assert name in find_met_criteria(ecg.with_signal(ecg.signal * factor))


def test_st_changes_are_qualified_under_pacing():
    depressed = synthesize_ecg(st=[0] * 6 + [-0.12] * 2)
    assert find_met_criteria(depressed)["ST depression"].qualified_by is None
    assert find_met_criteria(depressed, paced=True)["ST depression"].qualified_by == "pacing"


@pytest.mark.parametrize(("sex", "expected"), [("male", True), ("female", False), (None, False)])
def test_long_qt_limit_depends_on_sex(sex, expected):
    measured = replace(hg.measure(replace(synthesize_ecg(), sex=sex)), qtc=455)
    assert next(c.met for c in check_criteria(measured) if c.name == "Long QT") is expected


def test_narrow_q_wave_is_pathological_only_in_v2_and_v3():
    measured = hg.measure(synthesize_ecg())
    for leads, expected in ((["V3"], True), (["V5", "V6"], False)):
        waves = {lead: replace(measured.leads[lead], q=0.15, q_ms=24) for lead in leads}
        criteria = check_criteria(replace(measured, leads=measured.leads | waves))
        assert next(c.met for c in criteria if "QWAVE" in c.labels) is expected


def test_fascicular_block_needs_narrow_qrs_except_under_rbbb():
    wide, name = synthesize_ecg(axis=-60, qrs=140), "Left anterior fascicular block"
    assert name not in find_met_criteria(wide, rbbb=False)
    assert name in find_met_criteria(wide, rbbb=True)


def test_st_depression_in_v1_to_v3_is_secondary_under_rbbb():
    anterior, lateral = (
        synthesize_ecg(st=levels)
        for levels in ([0, 0, *[-0.2] * 3, 0, 0, 0], [0] * 6 + [-0.12] * 2)
    )
    assert "ST depression" in find_met_criteria(anterior, rbbb=False)
    assert "ST depression" not in find_met_criteria(anterior, rbbb=True)
    assert "ST depression" in find_met_criteria(lateral, rbbb=True)


def test_criterion_is_undetermined_without_required_lead():
    outcomes = {
        c.name: c.met for c in check_criteria(hg.measure(synthesize_ecg(qrs=150).select(["II"])))
    }
    assert outcomes["Left bundle branch block"] is None


def test_criterion_labels_are_unique_and_in_vocabulary():
    labels = [label for entry in load_definitions() for label in entry.labels]
    assert all(get_display_name(label) != label for label in labels)
    assert len(set(labels)) == len(labels)


@pytest.mark.parametrize("label", ["CLBBB", "CRBBB", "AFIB", "LAFB", "ASMI"])
def test_criteria_separate_reference_diagnoses_from_normal_ecgs(data, label):
    from benchmarks.accuracy.records import load_ptbxl_fold, read_ecgs

    def compute_met_fraction(rows):
        outcomes = [
            [k for c in find_met_criteria(ecg).values() for k in c.labels]
            for ecg in read_ecgs(rows[:20])
        ]
        return sum(label in labels for labels in outcomes) / 20

    fold = load_ptbxl_fold(data, 9)
    assert compute_met_fraction(fold[fold[label]]) - compute_met_fraction(fold[fold["NORM"]]) >= 0.3
