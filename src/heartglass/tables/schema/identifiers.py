"""Detection of identifier and date columns, by column name and by values."""

import re
from enum import Enum, auto

import pandas as pd

from heartglass.tables.cells import normalize_column_name
from heartglass.tables.schema.column_names import ClinicalQuantity, lookup_quantity, matches_name
from heartglass.tables.schema.value_ranges import MAX_DISCRETE_VALUES

_NUMBER = r"(id|no|nr|num|number|code)"
_PATIENT = rf"(patient|subject|subj|participant|person){_NUMBER}?|(pat|pt){_NUMBER}|mrn|pid|usubjid"
_RECORD = (
    r"pat|pt|id|uid|uuid|eid|ssn|record|case|file(name)?|path|(patient|full)?name"
    r"|(nhs|hospital|medicalrecord|record|chart|case|study)(no|number)|(study|case)id"
)
_PERSONAL = (
    r"initials|dateofbirth|birth(date|day)|address|(tele)?phone(number)?|e?mail|zip(code)?"
    r"|post(al)?code|index|indexlevel\d|row|unnamed\d+|no|nr"
    r"|(referring|attending)?(doctor|physician|cardiologist|clinician|consultant|technician)"
)
_PERSONAL_WORD = r"\w*name|dob|birth (date|day)|of birth|mrn|ssn|accession|phone|zip|postcode"
_NON_PERSONAL_NAME = r"(site|hospital|clinic|center|centre|ward|device|drug|medication)name"
# Maximum number of distinct values in a categorical column.
MAX_LEVELS = 30
# Excel serial dates from 2000 to 2035.
_EXCEL_DATE_RANGE = (36526, 49310)
_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
# A number has lost its leading zero.
_DAY_AND_MONTH = rf"(?:(?:[1-9]|{_DAY}){_MONTH}|(?:[1-9]|{_MONTH}){_DAY})"
_PACKED_DATES = (rf"{_YEAR}{_MONTH}{_DAY}(?:\d{{4}}|\d{{6}})?", _DAY_AND_MONTH + _YEAR)
_SHORT_PACKED_DATES = (rf"\d?\d{_MONTH}{_DAY}", rf"{_DAY_AND_MONTH}\d\d", _YEAR + _MONTH)
_SECONDS_PER_DAY, _MAX_DATE_SAMPLE = 86_400, 2000


class IdentifierKind(Enum):
    LINKING = auto()  # Equal values imply the same patient.
    PERSONAL = auto()  # Different patients may share a value.


def _has_word(pattern: str, name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name)
    return re.search(rf"(?i)\b({pattern})\b", words) is not None


def is_patient_id_name(name: str) -> bool:
    return matches_name(_PATIENT, name)


def is_record_id_name(name: str) -> bool:
    """Whether equal values in a column of this name imply the same patient."""
    return is_patient_id_name(name) or matches_name(_RECORD, name)


def _is_personal(name: str) -> bool:
    """Whether the name denotes personal data that different patients may share."""
    in_words = _has_word(_PERSONAL_WORD, name) and not matches_name(_NON_PERSONAL_NAME, name)
    return in_words or matches_name(_PERSONAL, name)


def _has_id_word(name: str) -> bool:
    return _has_word(r"[ups]?id|(?<= )(no|nr) ?$", name)


def contains_dates(name: str, values: pd.Series) -> bool:
    """Whether the parsed `values` are dates, also as Excel serial numbers or packed digits."""
    present = values.dropna()
    if pd.api.types.is_numeric_dtype(present) and _are_packed_dates(present):
        return True
    if normalize_column_name(name).startswith("dateof") or normalize_column_name(name).endswith(
        ("date", "datum", "datetime")
    ):
        return bool(present.nunique() > MAX_DISCRETE_VALUES)
    are_days = pd.api.types.is_float_dtype(present) and present.between(*_EXCEL_DATE_RANGE).all()
    return bool(are_days and present.nunique() > 2)


def _are_packed_dates(numbers: pd.Series) -> bool:
    """Whether most distinct values are dates such as 19560312, or Unix times at midnight."""
    distinct = numbers.drop_duplicates().astype(float).head(_MAX_DATE_SAMPLE)
    distinct = distinct[distinct.abs() >= 10**4]
    if len(distinct) < 3 or (numbers.abs() >= 10**4).mean() < 0.5:
        return False
    digits = distinct.map("{:.15g}".format)
    # Few values, or values in a narrow range, may match a short pattern by chance.
    is_varied = len(distinct) > MAX_DISCRETE_VALUES
    patterns = (*_PACKED_DATES, *(_SHORT_PACKED_DATES if is_varied else ()))
    matches = [distinct % _SECONDS_PER_DAY == 0, *map(digits.str.fullmatch, patterns)]
    return any(is_match.mean() >= 0.8 for is_match in matches)


def classify_identifier(name: str, values: pd.Series) -> IdentifierKind | None:
    """Classify a column by its name and parsed `values`. Return None if it is no identifier."""
    present = values.dropna()
    distinct_count, are_numbers = present.nunique(), pd.api.types.is_float_dtype(present)
    is_measured = are_numbers and (present % 1).any()
    # "case" and "patient" can also name a binary column, and "PT" a prothrombin time.
    if (
        is_record_id_name(name)
        and distinct_count > 2
        and not (is_measured and normalize_column_name(name) == "pt")
    ):
        return IdentifierKind.LINKING
    if _is_personal(name):
        return IdentifierKind.PERSONAL
    if distinct_count <= min(MAX_LEVELS, len(present) / 2):
        return None
    has_few_repeats = present.value_counts().max() <= max(10, len(present) / 50)
    if _has_id_word(name):
        return IdentifierKind.LINKING if has_few_repeats else IdentifierKind.PERSONAL
    if not are_numbers:
        is_alphanumeric_id = all(
            re.fullmatch(r"[^\W\d]+[-_ ]?\d[\w-]*", str(text)) for text in present.unique()
        )
        return IdentifierKind.LINKING if is_alphanumeric_id and has_few_repeats else None
    if is_measured or lookup_quantity(name) != ClinicalQuantity():
        return None
    return (
        IdentifierKind.LINKING
        if distinct_count > MAX_LEVELS and has_few_repeats and _are_serial(present)
        else None
    )


def is_possible_identifier(name: str, values: pd.Series) -> bool:
    """A stricter test for displayed columns: a small cohort has as few IDs as categories."""
    present = values.dropna()
    is_long = pd.api.types.is_numeric_dtype(present) and _are_long(present)
    by_name = _has_id_word(name) or "birth" in normalize_column_name(name)
    return (
        by_name
        or is_long
        or contains_dates(name, present)
        or classify_identifier(name, present) is not None
    )


def _are_long(numbers: pd.Series) -> bool:
    """Whether all have six or more digits, and are not rounded as platelet counts are."""
    last_digits = set(numbers.astype(float) % 10)
    return bool(numbers.min() >= 10**5 and len(last_digits) > 1 and last_digits <= set(range(10)))


def _are_serial(numbers: pd.Series) -> bool:
    """Whether the integers look like assigned serial numbers instead of measurements."""
    low, high, distinct_count = numbers.min(), numbers.max(), numbers.nunique()
    without_ties = distinct_count == len(numbers) and high - low < 2 * distinct_count
    from_one = low in (0, 1) and high - low + 1 == distinct_count
    is_counter = from_one and (
        numbers.is_monotonic_increasing or numbers.value_counts().nunique() == 1
    )
    return bool(without_ties or is_counter or (_are_long(numbers) and (numbers % 10).nunique() > 5))
