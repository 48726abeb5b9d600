import itertools
from dataclasses import replace

import numpy as np
import pytest

import heartglass as hg
from heartglass.clinical.pacing import Pacing
from heartglass.clinical.red_flags import create_flag
from heartglass.clinical.vocabulary import LABELS
from heartglass.ecg.leads import LIMB, STANDARD
from heartglass.interpretation.reading import read_statements
from heartglass.interpretation.statements.compose import compose_statements
from heartglass.interpretation.statements.flutter import compute_flutter_logit
from heartglass.interpretation.statements.observations import LabelOutput, Observations
from tests.synthetic import make_onsets, synthesize_ecg

# Written from the clinical definitions, independently of the table that the rules use.
SECTIONS = ["rhythm", "ectopy", "conduction", "axis", "hypertrophy", "infarction"]
SECTIONS += ["repolarisation", "other", "summary"]
BASIC_RHYTHMS = {"SR", "SBRAD", "STACH", "SARRH", "AFIB", "AFLT", "SVTAC", "PSVT", "JUNCTIONAL"}
EXCLUDED_PAIRS = [
    *itertools.combinations(BASIC_RHYTHMS, 2),
    *itertools.combinations(["CLBBB", "CRBBB", "ILBBB", "IRBBB", "IVCD", "WPW"], 2),
    *itertools.combinations(["1AVB", "LPR", "SHORT_PR", "2AVB", "3AVB"], 2),
    *itertools.combinations(["LVH", "VCLVH", "HVOLT", "LVOLT"], 2),
    *itertools.combinations(["LAFB", "LPFB", "LAD", "RAD"], 2),
    *itertools.combinations(["IMI", "ILMI", "IPMI", "IPLMI", "MI", "QWAVE"], 2),
    *itertools.product(["AFIB", "AFLT"], ["1AVB", "SHORT_PR", "PAC", "LAO/LAE"]),
    *itertools.product(["CLBBB"], ["LAFB", "LPFB", "LVH", "ASMI", "ISCAL", "STD_", "NDT"]),
    *itertools.product(["SBRAD", "STACH"], ["2AVB", "3AVB"]),
    *itertools.product(["NORM"], ["AFIB", "1AVB", "CRBBB", "IMI", "LNGQT", "PVC", "STEMI", "PACE"]),
    ("LNGQT", "SHORT_QT"),
    ("STEMI", "EARLY_REPOL"),
]


def build_model(logits, leads=STANDARD, **card):
    def predict_constant(batch):
        return np.tile([*logits.values()], (len(batch), 1))

    return hg.wrap(predict_constant, fs=100, seconds=10, leads=leads, labels=[*logits], **card)


def get_codes(reading):
    return [statement.code for statement in reading.statements]


def build_statements(measurements, probabilities, **fields):
    outputs = {k: LabelOutput(p, 0.5, p >= 0.5, True, p) for k, p in probabilities.items()}
    observations = Observations(measurements, outputs, ("NORM", "SR"), STANDARD, **fields)
    return compose_statements(observations)[0]


@pytest.fixture(scope="module")
def measured():
    return hg.measure(synthesize_ecg(fs=100))


def test_random_inputs_give_one_rhythm_and_no_excluded_pair(measured):
    rng, seen_codes = np.random.default_rng(0), set()
    ranges = {"heart_rate": (25, 220), "pr": (90, 320), "qrs": (70, 190), "qtc": (300, 560)}
    ranges |= {"axis": (-180, 180), "p_share": (0, 100), "rr_irregularity": (0, 25)}
    flag_codes = ["VF", "VT", "ASYSTOLE", "2AVB", "3AVB", "STEMI"]
    waves = [{}, {"st": -0.2, "st_60": -0.2}, {"r": 4}, {"qrs": 0.3}, {"q": 0.3, "q_ms": 60}]
    for _ in range(1000):
        values = {k: rng.uniform(*ranges[k]) for k in ranges if rng.random() < 0.5}
        values |= {k: None for k in ranges if rng.random() < 0.05}
        change = waves[rng.integers(len(waves))]
        values["leads"] = {k: replace(wave, **change) for k, wave in measured.leads.items()}
        labels = [k for k in LABELS if k not in ("VF", "VT", "ASYSTOLE") and rng.random() > 0.1]
        probabilities = rng.random(len(labels)) ** rng.choice([2, 10, 60])
        flags = [
            create_flag(
                "pause", "", code=code, certain=rng.random() < 0.5, start=0, stop=rng.uniform(1, 9)
            )
            for code in flag_codes
            if rng.random() < 0.04
        ]
        spikes = tuple(range(rng.integers(12)))
        statements = build_statements(
            replace(measured, **values),
            dict(zip(labels, probabilities, strict=True)) | {"NORM": rng.random()},
            flags=flags,
            pacing=Pacing(spikes, (), spikes, ()) if rng.random() < 0.05 else None,
        )
        codes = [statement.code for statement in statements]
        sections = [SECTIONS.index(statement.section) for statement in statements]
        assert len(set(codes)) == len(codes)
        assert sections == sorted(sections) and sections.count(0) == 1
        assert [pair for pair in EXCLUDED_PAIRS if set(pair) <= set(codes)] == []
        assert all((s.certainty == "possible") == s.text.startswith("Possibl") for s in statements)
        seen_codes |= set(codes)
    assert seen_codes >= {code for pair in EXCLUDED_PAIRS for code in pair} - {"PSVT", "LPR", "MI"}


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        (53, "Sinus bradycardia, 53 bpm"),
        (59.6, "Sinus rhythm, 60 bpm"),
        (100.4, "Sinus rhythm, 100 bpm"),
        (100.6, "Sinus tachycardia, 101 bpm"),
    ],
)
def test_printed_rate_names_the_sinus_rhythm(measured, rate, expected):
    for label in ("SR", "SBRAD", "STACH"):
        assert (
            build_statements(replace(measured, heart_rate=rate), {label: 0.9})[0].text == expected
        )


def test_regular_tachycardia_is_not_atrial_fibrillation(measured):
    fast = replace(measured, heart_rate=199, rr_irregularity=0.5, p_share=0, pr=None)
    rhythm = build_statements(fast, {"AFIB": 0.95, "SR": 0.01})[0]
    assert rhythm.text == "Possible supraventricular tachycardia, 199 bpm"
    rhythm = build_statements(replace(fast, heart_rate=130), {"AFIB": 0.95, "SR": 0.01})[0]
    assert rhythm.text == "Undetermined rhythm: regular narrow-complex tachycardia, 130 bpm"
    assert build_statements(fast, {"AFIB": 0.95, "SVTAC": 0.6})[0].code == "SVTAC"


@pytest.mark.parametrize(
    ("values", "code"),
    [
        ({"qrs": 140}, "IVCD"),
        ({"pr": 100}, "SHORT_PR"),
        ({"pr": 230}, "1AVB"),
        ({"qtc": 330}, "SHORT_QT"),
        ({"qtc": 490}, "LNGQT"),
    ],
)
def test_abnormal_interval_overrules_a_normal_model_output(measured, values, code):
    probabilities = {"NORM": 0.99, "SR": 0.99, "1AVB": 0.001, "LNGQT": 0.001, "IVCD": 0.001}
    statements = {s.code: s for s in build_statements(replace(measured, **values), probabilities)}
    assert statements[code].source == "measurement" and "NORM" not in statements


@pytest.mark.parametrize(("code", "expected"), [("ISCAL", "definite"), ("ISCIN", "possible")])
def test_ischaemia_is_confirmed_only_in_its_own_leads(measured, code, expected):
    inverted = {lead: replace(measured.leads[lead], t=-0.3) for lead in ("V5", "V6")}
    measurements = replace(measured, leads=measured.leads | inverted)
    outputs = {code: LabelOutput(0.35, 0.3, True, True, 0.35)}
    statements = compose_statements(Observations(measurements, outputs, (), STANDARD))[0]
    assert [s.certainty for s in statements if s.code == code] == [expected]


def test_superclass_is_stated_through_its_likeliest_member(measured):
    probabilities = {"SR": 0.9, "MI": 0.7, "INJAL": 0.4, "IMI": 0.1, "ISCAL": 0.6}
    codes = [statement.code for statement in build_statements(measured, probabilities)]
    assert codes == ["SR", "ISCAL", "ABNORMAL"]


def test_block_of_120_ms_is_not_called_incomplete(measured):
    statements = build_statements(replace(measured, qrs=124), {"SR": 0.9, "IRBBB": 0.9})
    assert [s.code for s in statements if s.section == "conduction"] == ["CRBBB"]


def test_output_divided_among_atrial_rhythms_is_not_undetermined(measured):
    measurements = replace(measured, pr=None, p_share=0, rr_irregularity=20)
    probabilities = {"SR": 0.25, "AFIB": 0.15, "AFLT": 0.19}
    rhythm = build_statements(measurements, probabilities)[0]
    assert (rhythm.code, rhythm.certainty) == ("AFLT", "possible")


def test_second_degree_block_flag_stands_and_leaves_af_possible():
    p_onsets = np.arange(0.3, 9.6, 0.7)
    onsets = [p + (0.16, 0.24, 0.3)[i % 4] for i, p in enumerate(p_onsets) if i % 4 < 3]
    wenckebach = synthesize_ecg(onsets=onsets, p_onsets=p_onsets)
    reading = read_statements(wenckebach, build_model({"AFIB": 4}, outputs="logits"))
    assert (reading.statements[0].code, reading.statements[0].certainty) == ("AFIB", "possible")
    assert [flag.code for flag in reading.red_flags] == ["2AVB"]


def test_one_lead_does_not_state_a_short_qt():
    ecg = synthesize_ecg(60, qt=310)
    assert "SHORT_QT" in [s.code for s in read_statements(ecg).statements]
    assert "SHORT_QT" not in [s.code for s in read_statements(ecg.select(["II"])).statements]


def test_model_output_decides_a_borderline_pr(measured):
    borderline = replace(measured, pr=204)
    assert (
        build_statements(borderline, {"1AVB": 0.8})[1].text == "First-degree AV block (PR 204 ms)"
    )
    summary = build_statements(borderline, {"1AVB": 0.01, "NORM": 0.9})[1]
    assert summary.text == "Normal ECG apart from a borderline PR (204 ms)"
    assert "1AVB" not in [
        s.code for s in build_statements(replace(measured, pr=160), {"1AVB": 0.99})
    ]


def test_regular_narrow_rhythm_without_p_waves_is_junctional():
    reading = read_statements(synthesize_ecg(48, pr=None, fs=250), build_model({"SR": -2.0}))
    assert reading.statements[0].text == "Possible junctional rhythm, 48 bpm"


def test_flutter_waves_score_above_fibrillatory_waves():
    onsets = 0.4 + np.cumsum([0, 0.6, 0.8, 0.6, 1.0, 0.8, 0.6, 0.8, 1.0, 0.6, 0.8, 0.6])
    ecg, rng = synthesize_ecg(pr=None, onsets=onsets, fs=100), np.random.default_rng(0)
    beats, times = hg.delineate(ecg), np.arange(ecg.samples) / ecg.fs
    flutter = np.sin(2 * np.pi * 5 * times)
    fibrillation = np.sin(2 * np.pi * np.outer(times, rng.uniform(3, 9, 50)) + np.arange(50))
    flutter_logit, fibrillation_logit = (
        compute_flutter_logit(hg.measure(ecg.with_signal(ecg.signal + 0.08 * wave), beats=beats))
        for wave in (flutter, fibrillation.sum(axis=1) / 7)
    )
    assert flutter_logit > fibrillation_logit + 2


def test_short_ventricular_run_keeps_the_basic_rhythm(measured):
    def compose_with_run(stop):
        flag = create_flag("wide-tachycardia", "", code="VT", start=1, stop=stop)
        return [s.code for s in build_statements(measured, {"SR": 0.9, "NORM": 0.9}, flags=[flag])]

    assert compose_with_run(3) == ["SR", "VT", "ABNORMAL"]
    assert compose_with_run(10) == ["VT", "ABNORMAL"]


def test_pacing_spikes_replace_the_qrs_statements(measured):
    spikes = tuple(measured.beats.qrs_on)
    statements = build_statements(
        replace(measured, qrs=170),
        {"CLBBB": 0.9, "IMI": 0.9},
        pacing=Pacing(spikes, (), spikes, ()),
    )
    assert [s.text for s in statements] == ["Ventricular pacing, 70 bpm", "Abnormal ECG"]


def test_normal_label_of_a_custom_model_gives_normal_status():
    model = build_model({"normal": 3.0, "disease": -3.0}, normal_labels=["normal"])
    reading = read_statements(synthesize_ecg(fs=100), model)
    assert (reading.status, reading.headline) == ("normal", "Sinus rhythm, 70 bpm; normal ECG")


def test_custom_label_named_like_a_summary_is_stated_once():
    reading = read_statements(synthesize_ecg(fs=100), build_model({"ABNORMAL": 3.0}))
    assert (reading.status, get_codes(reading)) == ("abnormal", ["SR", "ABNORMAL"])


def test_custom_model_diagnoses_a_child_without_adult_limits():
    child = replace(synthesize_ecg(125, pr=110, fs=100), age=3)
    assert read_statements(child).status == "no diagnosis"
    assert get_codes(read_statements(child, build_model({"RVH": 3.0}))) == ["SR", "RVH", "ABNORMAL"]


def test_masked_model_states_only_what_the_valid_leads_show():
    model = build_model({"SR": 3.0, "IMI": 3.0, "ASMI": 3.0}, accepts_masks=True)
    ecg = synthesize_ecg(fs=100)
    assert get_codes(read_statements(ecg, model)) == ["SR", "IMI", "ASMI", "ABNORMAL"]
    assert get_codes(read_statements(ecg.select(LIMB), model)) == ["SR", "IMI", "ABNORMAL"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"rate": 46}, "Sinus bradycardia, 46 bpm"),
        ({"rate": 118, "pr": 140}, "Sinus tachycardia, 118 bpm"),
        ({"qrs": 160}, "wide QRS"),
    ],
)
def test_single_lead_strip_gets_specific_statements(options, expected):
    strip = synthesize_ecg(seconds=30, fs=250, **options).select(["I"])
    assert expected in read_statements(strip).headline


def test_single_lead_strip_names_ventricular_bigeminy():
    onsets = make_onsets(36, 29)
    normal = synthesize_ecg(onsets=onsets, seconds=30, fs=250)
    ectopic = synthesize_ecg(onsets=onsets + 0.55, pr=None, qrs=160, seconds=30, fs=250, noise=0)
    strip = normal.with_signal(normal.signal - 1.5 * ectopic.signal).select(["I"])
    texts = {s.code: s.text for s in read_statements(strip).statements}
    assert texts["PVC"] == "Premature ventricular beats with bigeminy"


def test_regular_tachycardia_of_ptbxl_is_not_atrial_fibrillation(data):
    (header,) = (data / "ptbxl/records100").glob("14000/14286_lr.hea")
    assert get_codes(read_statements(hg.read(header)))[0] in ("SVTAC", "AFLT")
