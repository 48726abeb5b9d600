import numpy as np
import pandas as pd
import pytest

from heartglass import HeartglassError
from heartglass.tables.schema.value_ranges import find_sentinels
from tests.tabular.tables import get_issue_kinds, load_checked_dataset, make_clinical_table

TABLE = make_clinical_table()
RNG = np.random.default_rng(1)


def test_clean_table_has_no_issues():
    result = load_checked_dataset(TABLE)
    assert get_issue_kinds(result) == {("target", "disease"), ("balance", None)}
    assert result.duplicate_rows == 0 and len(set(result.dataset.cluster_ids)) == len(TABLE)


def test_duplicates_with_distinct_ids_are_dropped():
    copied = pd.concat([TABLE, TABLE[:150], TABLE[:50]]).assign(id=range(400))
    result = load_checked_dataset(copied)
    assert (result.duplicate_rows, len(result.dataset), len(result.with_duplicates)) == (
        200,
        200,
        400,
    )


def test_chance_matches_are_kept_in_one_cluster():
    coarse = make_clinical_table(600)[["age", "sex", "pain", "disease"]].assign(
        age=lambda t: t.age // 10
    )
    result = load_checked_dataset(coarse)
    assert result.duplicate_rows == coarse.duplicated().sum() and len(result.dataset) == 600
    assert len(set(result.dataset.cluster_ids)) == len(coarse.iloc[:, :3].drop_duplicates())


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("Patient ID", "{}"),
        ("studyId", "{}"),
        ("who", "AB-{:04}"),
        ("nummer", "{}"),
        ("k", "40718{:02}"),
    ],
)
def test_id_column_is_detected_and_clusters_rows(name, spelling):
    result = load_checked_dataset(
        TABLE.assign(**{name: [spelling.format(n // 4) for n in range(200)]})
    )
    assert name not in result.dataset.names
    assert (result.dataset.cluster_ids == np.arange(200) // 4).all()


def test_serial_numbers_dates_and_names_are_not_features():
    extra = {
        "serial": RNG.permutation(200) + 1000,
        "seen": pd.date_range("2020-01-01", periods=200).astype(str),
        "visit_date": 44000 + RNG.integers(900, size=200),
        "Surname": RNG.choice(["Smith", "Jones"], 200),
        "hospital_id": RNG.integers(4, size=200),
    }
    assert load_checked_dataset(TABLE.assign(**extra)).dataset.names == [
        *TABLE.columns[:-1],
        "hospital_id",
    ]


def test_impossible_values_and_sentinels_become_missing():
    table = TABLE.copy()
    table.loc[0, "age"], table.loc[1, "chol"], table.loc[2, "chol"] = 250, 0, 999
    table.loc[3, "oldpeak"], table.loc[4, "oldpeak"] = -9, 77
    result = load_checked_dataset(table, missing=[77.0])
    missing_cells = {tuple(index) for index in np.argwhere(np.isnan(result.dataset.values))}
    assert {(0, 0), (1, 5), (2, 5), (3, 4), (4, 4)} <= missing_cells
    assert len(missing_cells) == 5 + (TABLE.age == 77).sum()
    assert {
        ("impossible", "age"),
        ("impossible", "chol"),
        ("missing-code", "chol"),
    } < get_issue_kinds(result)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([0, 1, 9], [9]),
        ([1, 2, 3, 99, 999], [99, 999]),
        ([-1, 0, 1], []),
        ([-1, 1], []),
        ([60, 80, 99], []),
        ([-30, -9, 9, 60], []),
        ([*range(8), 9], []),
    ],
)
def test_sentinel_must_be_far_from_other_values(values, codes):
    assert list(find_sentinels(np.array(values, float))) == codes


LEAKS = {
    "a copy": 1 - TABLE.disease,
    "a measurement": TABLE.disease * 5 + RNG.normal(size=200),
    "a recoding": np.where(TABLE.disease, 2, RNG.choice([1, 3], 200)),
    "filled in only for cases": np.where(TABLE.disease, RNG.normal(size=200), np.nan),
}


@pytest.mark.parametrize("kind", LEAKS)
def test_leaking_column_is_dropped(kind):
    table = TABLE.assign(stent=LEAKS[kind])
    assert ("leak", "stent") in get_issue_kinds(result := load_checked_dataset(table))
    assert "stent" not in result.dataset.names
    assert "stent" in load_checked_dataset(table, use=["stent"]).dataset.names


def test_error_names_leak_when_no_feature_remains():
    with pytest.raises(HeartglassError, match="--use stent"):
        load_checked_dataset(TABLE[["disease"]].assign(stent=LEAKS["a measurement"]))


def test_inverted_label_is_reported_and_not_flipped():
    result = load_checked_dataset(TABLE, positive=0)
    assert ("inverted", None) in get_issue_kinds(result)
    assert (result.dataset.is_case == (TABLE.disease == 0)).all()
    age = next(direction for direction in result.directions if direction.column == "age")
    assert age.with_disease == pytest.approx(TABLE.age[TABLE.disease == 0].mean())


def test_heart_csv_has_duplicates_and_inverted_label(data):
    result = load_checked_dataset(data / "tables/heart.csv", "target", 1)
    assert (result.duplicate_rows, len(result.dataset)) == (723, 302)
    assert {("inverted", None), ("missing-code", "ca"), ("missing-code", "thal")} < get_issue_kinds(
        result
    )


def test_personal_columns_are_dropped_under_any_header():
    count = len(TABLE)
    extra_columns = {
        "pt_dob": RNG.integers(14000, 30000, count),
        "admitted": RNG.integers(45000, 45020, count),
        "Nachname": [f"Secret{chr(97 + n % 25)}" for n in range(count)],
        "Cardiologist": RNG.choice(["Dr Secret", "Dr Hidden"], count),
        "PT": RNG.normal(12, 1, count).round(1),
        "drug_name": RNG.choice(["statin", "aspirin"], count),
    }
    result = load_checked_dataset(TABLE.assign(**extra_columns)).dataset
    assert result.names[6:] == ["PT", "drug_name"] and len(set(result.cluster_ids)) == count


def test_target_description_uses_original_spelling():
    table = TABLE.assign(disease=TABLE.disease.map({1: "Yes", 0: "No"}))
    assert (
        load_checked_dataset(table, positive="yes")
        .issues[0]
        .text.startswith("Disease is disease = yes (")
    )
