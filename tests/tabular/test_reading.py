import numpy as np
import pandas as pd
import pytest

from heartglass import HeartglassError
from tests.tabular.tables import get_issue_kinds, load_checked_dataset, make_clinical_table

TABLE = make_clinical_table(80)
TABLE.loc[[3, 9], "oldpeak"] = np.nan
TEXT = TABLE.to_csv(index=False)
YES_NO_TABLE = TABLE.assign(disease=np.where(TABLE.disease, "Yes", "no"))


def write_text_file(directory, text, name="t.csv"):
    (path := directory / name).write_text(text, "utf-8")
    return path


def assert_matches_table(dataset):
    assert dataset.is_case.tolist() == TABLE.disease.tolist()
    expected = TABLE.assign(
        sex=TABLE.sex == "M",
        smoker=TABLE.smoker == "yes",
        pain=TABLE.pain.map({"atypical": 0, "none": 1, "typical": 2}),
    )
    np.testing.assert_array_equal(dataset.values, expected.iloc[:, :-1].to_numpy(float))


CSV_VARIANTS = {
    "clean": TEXT,
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "title and total": f"Disease\nExported, 2024\n\n{TEXT}\nTotal,,,,,,41\n",
    "upper case": TEXT.upper(),
    "question marks": TABLE.to_csv(index=False, na_rep="?"),
    "row numbers": TABLE.to_csv(),
    "yes and no": YES_NO_TABLE.to_csv(index=False),
    "mixed spellings": TEXT.replace("yes", "Y", 9)
    .replace(",no,", ",FALSE,")
    .replace("F,", "female,", 9),
    "units": TABLE.assign(chol=TABLE.chol.astype(str) + " mg/dL").to_csv(index=False),
    "a row of units": TEXT.replace("\n", "\nyears,,,,mm,mg/dL,\n", 1),
    "numbered patients": TABLE.set_axis([f"#{n}" for n in range(80)]).to_csv(index_label="mrn"),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_parse_identically(tmp_path, variant):
    assert_matches_table(
        load_checked_dataset(write_text_file(tmp_path, CSV_VARIANTS[variant])).dataset
    )


def test_excel_parquet_and_dataframe_match_csv(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["a cover sheet"]}).to_excel(book, sheet_name="About")
        YES_NO_TABLE.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
    TABLE.astype({"oldpeak": "float32", "disease": bool}).to_parquet(tmp_path / "t.parquet")
    for source in (tmp_path / "t.xlsx", tmp_path / "t.parquet", TABLE):
        assert_matches_table(load_checked_dataset(source, positive="yes").dataset)


def test_headerless_file_requires_column_names(tmp_path):
    path = write_text_file(tmp_path, TABLE.to_csv(index=False, header=False))
    assert_matches_table(load_checked_dataset(path, names=list(TABLE)).dataset)
    with pytest.raises(HeartglassError, match="--columns") as error:
        load_checked_dataset(path)
    assert "typical" not in str(error.value)


def test_ambiguous_thousands_separator_is_rejected():
    amounts = np.arange(80) * 37.5 + 400
    german = [f"{x:,.1f}".translate(str.maketrans(",.", ".,")) for x in amounts]
    assert (load_checked_dataset(TABLE.assign(bnp=german)).dataset.values[:, -1] == amounts).all()
    for separator in ",.":
        ambiguous = [f"{x:,.0f}".replace(",", separator) for x in amounts]
        with pytest.raises(HeartglassError, match=r"bnp on row 17 .* thousands"):
            load_checked_dataset(TABLE.assign(bnp=ambiguous))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "", "holds no table"),
        ("t.csv", "age,disease\n", "no rows"),
        ("t.csv", TEXT.replace("disease", "outcome"), "The columns are age, sex"),
        ("t.csv", TEXT.replace("\n73,", "\n7e,", 1), "age on line 2 is not a plain number"),
        ("t.csv", TEXT.replace("chol", "age"), "two columns"),
        ("t.csv", "\n".join(TEXT.splitlines()[:12]), "a study needs 10"),
        ("t.xlsx", TEXT, "Excel workbook"),
        ("t.parquet", TEXT, "not an intact"),
    ],
)
def test_invalid_file_error_states_cause(tmp_path, name, text, message):
    with pytest.raises(HeartglassError, match=message):
        load_checked_dataset(write_text_file(tmp_path, text, name))


def test_positive_value_is_required_and_validated():
    with pytest.raises(HeartglassError, match=r"holds 0 \(\d+ rows\), 1 .* never guessed"):
        load_checked_dataset(TABLE, positive=None)
    with pytest.raises(HeartglassError, match="no row has disease 2"):
        load_checked_dataset(TABLE, positive=2)
    with pytest.raises(HeartglassError, match="on row 1 is neither"):
        load_checked_dataset(
            YES_NO_TABLE.assign(disease=["yse", *YES_NO_TABLE.disease[1:]]), positive="yes"
        )


def test_ordinal_target_is_binarized_monotonically():
    grades = np.arange(80) % 4
    graded = TABLE.assign(disease=grades)
    for positive in (">0", ">= 1", "1,2,3", [1, 2, 3]):
        assert (
            load_checked_dataset(graded, positive=positive).dataset.is_case == (grades > 0)
        ).all()
    with pytest.raises(HeartglassError, match="is graded"):
        load_checked_dataset(graded, positive=1)
    assert len(load_checked_dataset(graded, positive=3, negative=0).dataset) == 40


def test_sentinel_in_target_excludes_row():
    result = load_checked_dataset(TABLE.assign(disease=[-9, -9, *TABLE.disease[2:]]))
    assert result.dataset.row_numbers.tolist() == list(range(3, 81))


def test_uci_files_are_concatenated_with_missing_values(data):
    files = sorted((data / "tables/uci_heart").glob("processed.*.data"))
    result = load_checked_dataset(files, "num", ">0", group="source")
    dataset = result.with_duplicates
    assert pd.Series(dataset.groups).value_counts().to_dict() == {
        "cleveland": 303,
        "hungarian": 294,
        "va": 200,
        "switzerland": 123,
    }
    assert np.isnan(
        dataset.values[dataset.groups == "switzerland", dataset.names.index("chol")]
    ).all()
    assert ("inverted", None) not in get_issue_kinds(result)
