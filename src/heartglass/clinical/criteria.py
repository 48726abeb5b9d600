"""Textbook criteria, checked on the measurements alone. `criteria.toml` holds the table."""

import operator
import tomllib
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache
from importlib.resources import files

from heartglass.clinical.measurements import Measurements
from heartglass.clinical.quantities import QUANTITIES, format_with_unit
from heartglass.results import NOT_SERIALIZED

_COMPARISONS = {
    "over": operator.gt,
    "at least": operator.ge,
    "under": operator.lt,
    "at most": operator.le,
}
WIDE_QRS_MS = 120
# (quantity, comparison, limit)
type Test = tuple[str, str, float]


class Confounder(StrEnum):
    """A pattern that invalidates a criterion: the `unless` values of `criteria.toml`."""

    PACING = "pacing"
    LBBB = "LBBB"
    RBBB = "RBBB"
    WIDE_QRS = "wide QRS"


@dataclass(frozen=True)
class CriterionCheck:
    """One test of a criterion. `met` is None if the quantity is not measurable.

    `margin` is the distance from the limit in the quantity's unit, positive on the abnormal side.
    """

    quantity: str
    value: float | None
    met: bool | None
    text: str
    margin: float | None = None
    leads: tuple[str, ...] = ()


@dataclass(frozen=True)
class Criterion:
    """`met` is None if undetermined. `qualified_by` is the confounder that invalidates it.

    `primary` is the check that grades it: the first of an `all` list if the others are met, or
    the one with the largest margin of an `any` list.
    """

    name: str
    labels: tuple[str, ...]
    met: bool | None
    checks: tuple[CriterionCheck, ...]
    source: str
    benign: bool
    qualified_by: Confounder | None = None
    primary: CriterionCheck | None = field(default=None, metadata=NOT_SERIALIZED)

    @property
    def deciding(self) -> tuple[CriterionCheck, ...]:
        """The checks that determine `met`."""
        return tuple(check for check in self.checks if check.met == self.met)


@dataclass(frozen=True)
class CriterionDefinition:
    """An entry of `criteria.toml`. `conditional_tests` replace `tests` under their condition."""

    name: str
    labels: tuple[str, ...]
    tests: list[Test]
    conditional_tests: dict[str, list[Test]]
    any_suffices: bool
    source: str
    benign: bool
    confounders: tuple[Confounder, ...]


@cache
def load_definitions() -> tuple[CriterionDefinition, ...]:
    table = tomllib.loads(files(__package__).joinpath("criteria.toml").read_text("utf-8"))
    return tuple(
        CriterionDefinition(
            name=row["name"],
            labels=tuple(row.get("labels", ())),
            tests=row.get("all") or row["any"],
            conditional_tests=row.get("when", {}),
            any_suffices="any" in row,
            source=table["sources"][row["source"]],
            benign="benign" in row,
            confounders=tuple(map(Confounder, row.get("unless", ()))),
        )
        for row in table["criteria"]
    )


def _evaluate_check(
    measurements: Measurements, key: str, comparison: str, limit: float
) -> CriterionCheck:
    quantity = QUANTITIES[key]
    try:
        value, leads = quantity.read(measurements)
    except KeyError:
        value, leads = None, ()
    if value is None:
        return CriterionCheck(key, None, None, f"{quantity.name} is not measurable")
    # Compare the rounded value, so that a report never calls "200 ms" "over 200".
    value = round(value, 2 if quantity.unit == "mV" else 0)
    text = f"{quantity.name} is {format_with_unit(value, quantity.unit)}"
    text += f" in {' and '.join(leads)}" if leads else ""
    met = _COMPARISONS[comparison](value, limit)
    text += f" (criterion: {comparison} {limit:g})" if met else f", not {comparison} {limit:g}"
    if not met and value == 0 and quantity.zero_text:
        text = quantity.zero_text
    if not met and quantity.read_single:
        single, single_leads = quantity.read_single(measurements)
        if single and _COMPARISONS[comparison](single, limit) and single > value:
            text = (
                f"{quantity.name} is {format_with_unit(single, quantity.unit)} in {single_leads[0]}"
                f", but the criterion needs {comparison} {limit:g} {quantity.unit} in two "
                "contiguous leads"
            )
    margin = round(abs(value - limit), 2) * (1 if met else -1)
    return CriterionCheck(key, value, met, text, margin, leads)


def _evaluate_criterion(
    measurements: Measurements, entry: CriterionDefinition, *, rbbb: bool = False
) -> Criterion:
    conditions = {"male": measurements.ecg.sex == "male", "RBBB": rbbb}
    tests = next((t for key, t in entry.conditional_tests.items() if conditions[key]), entry.tests)
    checks = tuple(_evaluate_check(measurements, *test) for test in tests)
    # Three-valued logic: one True decides `any`, and one False decides `all`.
    outcomes, decisive = [check.met for check in checks], entry.any_suffices
    met = decisive if decisive in outcomes else None if None in outcomes else not decisive
    graded = checks if entry.any_suffices else checks[:1] if all(outcomes[1:]) else ()
    measurable = [check for check in graded if check.margin is not None]
    primary = max(measurable, key=lambda check: check.margin or 0, default=None)
    return Criterion(
        entry.name, entry.labels, met, checks, entry.source, entry.benign, primary=primary
    )


def check_criteria(
    measurements: Measurements,
    *,
    paced: bool = False,
    lbbb: bool | None = None,
    rbbb: bool | None = None,
) -> list[Criterion]:
    """Evaluate every criterion. If `lbbb` or `rbbb` is None, that block's criterion decides it."""
    definitions = load_definitions()

    def is_met(label: str) -> bool:
        entry = next(entry for entry in definitions if label in entry.labels)
        return bool(_evaluate_criterion(measurements, entry).met)

    lbbb = is_met("CLBBB") if lbbb is None else lbbb
    rbbb = is_met("CRBBB") if rbbb is None else rbbb
    criteria = [_evaluate_criterion(measurements, entry, rbbb=rbbb) for entry in definitions]
    present = {
        Confounder.PACING: paced,
        Confounder.LBBB: lbbb and not paced,
        Confounder.RBBB: rbbb and not paced,
        Confounder.WIDE_QRS: (measurements.qrs or 0) >= WIDE_QRS_MS,
    }
    return [
        replace(criterion, qualified_by=next(filter(present.get, entry.confounders), None))
        for criterion, entry in zip(criteria, definitions, strict=True)
    ]
