"""The tabular input of a network: its values for an ECG, and their scaling."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from heartglass.ecg import Ecg
from heartglass.errors import HeartglassError, check_choice
from heartglass.models.card import MEASURED_COVARIATES, Card, Covariate

if TYPE_CHECKING:
    from heartglass.clinical.measurements import Measurements

# ECGs to take the values from, or the unscaled values (rows, covariates) themselves.
TabularSource = Sequence[Ecg] | np.ndarray


def build_tabular_inputs(
    card: Card, source: TabularSource, row_count: int
) -> tuple[np.ndarray, ...]:
    """The inputs that follow the signal: none, or one scaled array (rows, covariates)."""
    if not card.tabular:
        return ()
    if not isinstance(source, np.ndarray):
        source = np.array([read_covariates(card, ecg) for ecg in source])
    scaled = (source - [c.mean for c in card.tabular]) / [c.sd for c in card.tabular]
    return (np.broadcast_to(scaled, (row_count, len(card.tabular))).astype(np.float32),)


def read_covariates(card: Card, ecg: Ecg, given: Mapping[str, Any] | None = None) -> np.ndarray:
    """The unscaled value of each covariate. `given` overrides the ECG; NaN in it is missing."""
    values = []
    for covariate in card.tabular:
        name = covariate.name
        value = given[name] if given and name in given else _read_covariate(name, ecg)
        values.append(_get_default(covariate) if value is None or np.isnan(value) else value)
    return np.array(values, float)


def read_covariate_table(card: Card, ecgs: Sequence[Ecg], table: Any) -> np.ndarray:
    """`read_covariates` of each ECG, overridden by its row of `table`, a DataFrame or a dict."""
    for name in table:
        check_choice("a column of tabular", name, [covariate.name for covariate in card.tabular])
    try:
        columns = {
            name: np.broadcast_to(np.asarray(table[name], float), len(ecgs)) for name in table
        }
    except (TypeError, ValueError) as error:
        raise HeartglassError(
            f"each column of tabular must be a number, or {len(ecgs)} numbers: one for each ECG."
        ) from error
    return np.array(
        [
            read_covariates(card, ecg, {name: column[row] for name, column in columns.items()})
            for row, ecg in enumerate(ecgs)
        ]
    )


def list_required_demographics(card: Card) -> list[str]:
    """The attributes of `Ecg`, of "age" and "sex", that the model takes and has no default for."""
    names = {covariate.name for covariate in card.tabular if covariate.default is None}
    return ["age"] * ("age" in names) + ["sex"] * bool(names & {"male", "female"})


def list_missing_demographics(card: Card, ecg: Ecg) -> list[str]:
    return [name for name in list_required_demographics(card) if getattr(ecg, name) is None]


def _get_default(covariate: Covariate) -> float:
    if covariate.default is None:
        raise HeartglassError(
            f"the model takes {covariate.name} as an input, but this ECG does not give it. State "
            'age and sex with --age and --sex, or as in hg.Ecg(..., age=60, sex="female"), or '
            f"give {covariate.name} a default on the card."
        )
    return covariate.default


def _read_covariate(name: str, ecg: Ecg) -> float | None:
    if name == "age":
        return ecg.age
    if name in ("male", "female"):
        return float(ecg.sex == name) if ecg.sex else None
    if name == "atrial_rate":
        return _compute_atrial_rate(_measure_cached(ecg))
    return getattr(_measure_cached(ecg), name) if name in MEASURED_COVARIATES else None


def _compute_atrial_rate(measurements: Measurements) -> float | None:
    """The P-wave rate if P waves clearly outnumber beats, and otherwise the ventricular rate."""
    p_onsets = measurements.beats.p_waves.reshape(-1, 2)[:, 0]
    if len(p_onsets) < max(len(measurements.beats), 1) + 2:
        return measurements.heart_rate
    return float(60 / np.median(np.diff(p_onsets)))


# Cached, because each covariate and each batch of masks reads the same ECG.
@lru_cache(maxsize=1)
def _measure_cached(ecg: Ecg) -> Measurements:
    from heartglass.clinical.measurements import measure

    return measure(ecg)
