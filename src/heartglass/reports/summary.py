"""The content of a report's first page, shared by HTML, PDF and the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Literal, NamedTuple

from heartglass.clinical.measurements import Measurements
from heartglass.clinical.reference_ranges import MeasurementRow, format_measurement_rows
from heartglass.formats import PatientIdentifiers
from heartglass.interpretation.evidence_summary import summarize_evidence
from heartglass.interpretation.statements.statement import lowercase_initial

if TYPE_CHECKING:
    from heartglass.interpretation.interpret import Interpretation

_MEASUREMENTS = ("heart_rate", "pr", "qrs", "qt", "qtc", "qtc_bazett", "axis")


@dataclass(frozen=True)
class ReaderConclusion:
    """A reader's own result. It replaces the software's statements and flags on the page.

    `signature` is the whole line, such as "Signed by A. Reader, 2027-01-08 14:02 UTC".
    """

    statements: Sequence[str]
    comment: str = ""
    signature: str = ""


class SummaryRow(NamedTuple):
    kind: Literal["flag", "statement", "remark"]
    title: str
    text: str


def list_main_measurements(measurements: Measurements) -> list[MeasurementRow]:
    rows = format_measurement_rows(measurements)
    return [rows[key] for key in _MEASUREMENTS]


def format_identifiers(recorded_at: datetime | None, identifiers: PatientIdentifiers | None) -> str:
    """Return the name, ID and recording time, or "" if `identifiers` is None."""
    if identifiers is None:
        return ""
    parts = [
        identifiers.name,
        identifiers.patient_id and f"ID {identifiers.patient_id}",
        f"recorded {recorded_at:%Y-%m-%d %H:%M:%S %Z}".strip() if recorded_at else None,
    ]
    return " · ".join(filter(None, parts)) or "The file gives no name, ID or recording time"


def choose_focus_s(result: Interpretation) -> float:
    """Return where the tracing of a long recording starts: at a flag, or else at a finding."""
    starts = [flag.start - 2 for flag in result.red_flags if flag.start is not None]
    starts += [finding.start_s for finding in result.findings if finding.evidence]
    return starts[0] if starts else 0.0


def list_signal_rows(result: Interpretation) -> list[SummaryRow]:
    problems = " ".join(problem.text for problem in result.quality.problems)
    rows = [SummaryRow("remark", "Note", result.note), SummaryRow("remark", "Signal", problems)]
    return [row for row in rows if row.text]


def list_remark_rows(result: Interpretation) -> list[SummaryRow]:
    """Return what qualifies the statements or adds to them."""
    rows = [SummaryRow("remark", "Caution", caution) for caution in result.cautions]
    if result.corrected:
        rows.append(SummaryRow("remark", "With electrodes corrected", result.corrected.headline))
    if comparison := result.comparison:
        text = " ".join([comparison.summary, *comparison.limitations])
        rows.append(SummaryRow("statement", "Since the previous ECG", text))
    rows += [
        SummaryRow(
            "statement",
            f"Score of model {extra.model}",
            f"{extra.name}: {lowercase_initial(extra.text)}",
        )
        for extra in result.extra_scores
    ]
    return [*list_signal_rows(result), *rows]


def list_summary_rows(
    result: Interpretation, conclusion: ReaderConclusion | None = None
) -> list[SummaryRow]:
    """Return the red flags, each statement with its evidence, and the remarks."""
    if conclusion is not None:
        rows = [SummaryRow("statement", text, "") for text in conclusion.statements]
        rows += [SummaryRow("remark", "Comment", conclusion.comment)] * bool(conclusion.comment)
        return [*rows, *list_signal_rows(result)]
    rows = [SummaryRow("flag", f"Red flag: {flag.name}", flag.text) for flag in result.red_flags]
    rows += [
        SummaryRow("statement", statement.text, summarize_evidence(result, statement))
        for statement in result.statements
    ] or [SummaryRow("statement", result.headline, "")]
    if result.statements and not result.quality.readable:
        rows.append(SummaryRow("statement", "No other diagnosis", ""))
    return [*rows, *list_remark_rows(result)]
