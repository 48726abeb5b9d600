"""Value ranges, sentinel codes and types implied by common clinical column names."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from heartglass.tables.cells import normalize_column_name

UCI_COLUMNS = (
    *("age", "sex", "cp", "trestbps", "chol", "fbs", "restecg"),
    *("thalach", "exang", "oldpeak", "slope", "ca", "thal", "num"),
)


class ClinicalQuantity(NamedTuple):
    """The valid range, and whether the value rises (1) or falls (-1) with disease."""

    low: float = -math.inf
    high: float = math.inf
    direction: int = 0


_MIN_POSITIVE = 1e-9
_AGE = r"age(in)?(years?|yrs?|y|days?)?|alter|edad"
_SYSTOLIC = r"(trestbps|restingbp|restingbloodpressure|aphi|sbp|sysbp|systolic(bp)?)(mmhg)?"
# Ranges cover every survivable value. Laboratory units vary, so those only need to be positive.
_QUANTITIES = {
    _AGE: ClinicalQuantity(0, 125, 1),
    _SYSTOLIC: ClinicalQuantity(40, 320, 1),
    r"(aplo|dbp|diabp|diastolic(bp)?)(mmhg)?": ClinicalQuantity(15, 220),
    r"(thalach|thalch|maxhr|maxheartrate(achieved)?)(bpm)?": ClinicalQuantity(30, 300, -1),
    r"(hr|heartrate|pulse)(bpm)?": ClinicalQuantity(10, 350),
    r"height(cm)?": ClinicalQuantity(100, 260),
    r"weight(kg|lbs?)?": ClinicalQuantity(20, 1000),
    r"bmi": ClinicalQuantity(8, 130),
    r"(tot|total|serum)?(chol|cholesterol|ldl|gluc|glucose)(mgdl|mmoll)?": ClinicalQuantity(
        _MIN_POSITIVE
    ),
    r"(lvef|ef|ejectionfraction)(pct|percent)?": ClinicalQuantity(_MIN_POSITIVE, 100, -1),
    r"oldpeak|stdepression|exang|exerciseangina|exerciseinducedangina": ClinicalQuantity(
        direction=1
    ),
    r"nummajorvessels|diabetes|hypertension|smoker?|smoking|currentsmoker": ClinicalQuantity(
        direction=1
    ),
}
_CODED = r"cp|chestpain(type)?|restecg|restingecg|thal|thalassemia(type)?|(st)?slope(type)?"


def matches_name(pattern: str, name: str) -> bool:
    return re.fullmatch(pattern, normalize_column_name(name)) is not None


def lookup_quantity(name: str, column_names: Iterable[str] = ()) -> ClinicalQuantity:
    if _is_vessel_count(name, column_names):
        return ClinicalQuantity(0, 3, 1)
    return next(
        (q for pattern, q in _QUANTITIES.items() if matches_name(pattern, name)), ClinicalQuantity()
    )


def _is_vessel_count(name: str, column_names: Iterable[str]) -> bool:
    """Outside the UCI tables, "ca" is calcium."""
    return normalize_column_name(name) == "ca" and "thal" in map(
        normalize_column_name, column_names
    )


def get_known_sentinels(name: str, column_names: Iterable[str]) -> tuple[float, ...]:
    """Return the sentinels in copies of the UCI table: 4 for `ca`, and 0 for `thal`."""
    return (
        (4.0,)
        if _is_vessel_count(name, column_names)
        else (0.0,)
        if normalize_column_name(name) == "thal"
        else ()
    )


def is_sex(name: object) -> bool:
    return normalize_column_name(name) in ("sex", "gender")


def is_age(name: str) -> bool:
    return matches_name(_AGE, name)


def is_coded_category(name: str) -> bool:
    """Whether a column of this name holds integer-coded categories."""
    return matches_name(_CODED, name)
