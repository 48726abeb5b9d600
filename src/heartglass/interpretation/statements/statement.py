"""`Statement`: one line of a report."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

Certainty = Literal["definite", "possible"]
Source = Literal["model", "measurement", "both"]


class Section(StrEnum):
    """The sections of a report, in report order."""

    RHYTHM = "rhythm"
    ECTOPY = "ectopy"
    CONDUCTION = "conduction"
    AXIS = "axis"
    HYPERTROPHY = "hypertrophy"
    INFARCTION = "infarction"
    REPOLARISATION = "repolarisation"
    OTHER = "other"
    SUMMARY = "summary"


@dataclass(frozen=True)
class Statement:
    """`text` is the complete line, including "Possible" and the defining measurement.

    The remaining fields link the statement to its evidence. `label` is the model output that
    supports it, and `probability` that output for the whole record. `criterion` names an entry of
    `Interpretation.criteria`. `quantities` are the fields of `Measurements` that it rests on, and
    `facts` describes any other measurements, such as the count of ectopic beats.
    """

    code: str
    text: str
    certainty: Certainty
    source: Source
    section: Section
    label: str | None = None
    probability: float | None = None
    criterion: str | None = None
    quantities: tuple[str, ...] = ()
    facts: str = ""


def lowercase_initial(name: str) -> str:
    """Lowercase the first letter of `name`, unless it starts an acronym or an eponym."""
    keeps_case = not name[1:2].islower() or name.startswith(("Wolff", "Mobitz"))
    return name if keeps_case else name[0].lower() + name[1:]
