import numpy as np
import pytest

import heartglass as hg
from heartglass.datasets import screening
from heartglass.execution.progress import Progress
from tests.cohorts import make_patients, write_cohort

CLEAN = "path,patient,lvef,diabetes\na.hea,P1,35.5,1\nb.hea,P2,61,0\nc.hea,P1,40,1\n"


def load_manifest_text(tmp_path, text, **options):
    (tmp_path / "cohort.csv").write_text(text, "utf-8")
    return hg.load_cohort(tmp_path / "cohort.csv", **options)


def get_exclusion_reasons(cohort):
    return {
        record: exclusion.reason for exclusion in cohort.exclusions for record in exclusion.records
    }


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "Echo study\n\nFile;Patient ID;LVEF (%);Diabetes\n"
        "a.hea;P1;35,5;Yes\n\nb.hea;P2;61;no\nc.hea;p1;40;YES\n",
        CLEAN.replace("diabetes\n", "diabetes\n,,percent,y/n\n") + "Total,,136.5,2\n",
    ],
)
def test_manifest_variants_parse_identically(tmp_path, text):
    cohort = load_manifest_text(tmp_path, text)
    assert list(cohort.table["path"]) == [tmp_path / f"{x}.hea" for x in "abc"]
    for actual in (cohort.truth("lvef<=40"), cohort.truth("diabetes"), 1 - cohort.patients):
        assert list(actual) == [1, 0, 1]


def test_codes_and_names_map_to_same_label(tmp_path):
    cells = ["AFIB", "afib;SR", "164889003", "Atrial fibrillation", "CLBBB AFIB", "SR", ""]
    cohort = load_manifest_text(
        tmp_path, "path,labels\n" + "".join(f"{n}.hea,{x}\n" for n, x in enumerate(cells))
    )
    assert list(cohort.truth("AFIB")) == [1, 1, 1, 1, 1, 0, 0]
    assert list(cohort.truth("CD")) == [0, 0, 0, 0, 1, 0, 0]


def test_reference_test_pairs_with_nearest_ecg_in_window(tmp_path):
    text = """path,patient,lvef,ecg_time,echo_time
a.hea,1,30,2024-03-01 08:00,2024-03-01 12:00
b.hea,1,30,2024-03-01 13:00,2024-03-01 12:00
c.hea,2,60,2024-03-01 08:00,2024-03-02 08:01
d.hea,3,,2024-03-05 08:00,
,3,45,,2024-03-04 20:00
"""
    cohort = load_manifest_text(tmp_path, text)
    assert cohort.table[["lvef", "hours_to_reference"]].values.tolist() == [[30, 1], [45, 12]]
    assert get_exclusion_reasons(cohort)["line 2"] == "A pair closer in time was chosen"
    assert get_exclusion_reasons(cohort)["line 4"] == "No reference test within 24 hours"
    assert len(load_manifest_text(tmp_path, text, window_hours=25)) == 3
    with pytest.raises(hg.HeartglassError, match="day or the month"):
        load_manifest_text(tmp_path, "path,ecg_time,echo_time\na.hea,01/02/2024,02/02/2024\n")


def test_screening_excludes_duplicates_and_redacts_file_names(tmp_path):
    table, ecgs = make_patients(12, seed=1)
    # Rows 1 and 2 are controls and row 0 is a case.
    manifest = write_cohort(tmp_path, table[:8], [ecgs[n] for n in (0, 1, 1, 3, 0, 5, 6, 7)])
    next(tmp_path.glob("5_*.dat")).unlink()
    next(tmp_path.glob("6_*.hea")).unlink()
    cohort, _ = screening.screen_cohort(hg.load_cohort(manifest), "qrs>=120", repr, Progress())
    actual = get_exclusion_reasons(cohort)
    assert list(cohort.table.index) == ["line 3", "line 5", "line 9"]
    assert actual["line 4"] == actual["line 6"] == "Repeats an earlier ECG"
    assert actual["line 2"] == "Is repeated with the opposite reference"
    assert actual["line 7"].startswith("Cannot be read") and "MRN" not in str(actual)


def test_known_datasets_share_label_names(data):
    ptbxl, chapman = hg.load_cohort(data / "ptbxl", folds=9), hg.load_cohort(data / "chapman")
    assert {"AFIB", "CRBBB", "LAD", "CD"} <= set(ptbxl.labels) & set(chapman.labels)
    assert 0.03 < np.mean(chapman.truth("QRSDuration>=120")) < 0.1
    assert len(set(ptbxl.patients)) < len(ptbxl) and chapman.read(0).fs == 500


def make_manifest_text(name, cells):
    return f"path;{name}\n" + "".join(f"{n}.hea;{cell}\n" for n, cell in enumerate(cells))


def test_sentinel_and_impossible_references_are_missing(tmp_path):
    cohort = load_manifest_text(
        tmp_path, make_manifest_text("LVEF (%)", [-999, 0, 999, *range(25, 70, 3)])
    )
    assert np.isnan(cohort.truth("lvef<=40")).tolist() == [True] * 3 + [False] * 15
    assert "-999, 0, 999 counts as missing, in 3" in cohort.notes[-1]


def test_ambiguous_thousands_separator_is_rejected(tmp_path):
    with pytest.raises(hg.HeartglassError, match=r"bnp on line 5 .* thousands"):
        load_manifest_text(tmp_path, make_manifest_text("bnp", [120, 530, 940, "1.350"])).target(
            "bnp>=400"
        )
    assert load_manifest_text(tmp_path, make_manifest_text("bnp", ["9,5", "1.350"])).table[
        "bnp"
    ].tolist() == [9.5, 1350]


def test_unknown_labels_are_missing_not_negative(tmp_path):
    y_true = load_manifest_text(
        tmp_path, make_manifest_text("labels", ["AFIB", "", "none", "?", "n/a"])
    ).truth("AFIB")
    np.testing.assert_array_equal(y_true, [1, 0, 0, np.nan, np.nan])


@pytest.mark.parametrize("name", ["Patient No.", "participant_id", "pid"])
def test_patient_column_is_found_by_common_names(tmp_path, name):
    assert load_manifest_text(tmp_path, make_manifest_text(name, [7, 8, 7])).patients.tolist() == [
        0,
        1,
        0,
    ]


def test_sex_is_normalized_to_category(tmp_path):
    cohort = load_manifest_text(tmp_path, make_manifest_text("Gender", ["Woman", "F", "m", "?"]))
    np.testing.assert_array_equal(cohort.truth("sex==F"), [1, 1, 0, np.nan])
    assert load_manifest_text(tmp_path, make_manifest_text("sex", [1, 2.0])).table[
        "sex"
    ].tolist() == ["1", "2"]


def test_unpaired_test_does_not_fill_missing_result(tmp_path):
    text = "path,patient,age,lvef,ecg_time,reference_time\n"
    text += "a.hea,1,60,30,2024-03-25 10:00,2021-01-01 10:00\n,1,,,,2024-03-25 11:00\n"
    table = load_manifest_text(tmp_path, text).table
    assert table["age"].tolist() == [60] and table["lvef"].isna().all()
