"""`Observations`: the typed inputs of the statement rules."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from heartglass.clinical.criteria import Criterion
from heartglass.clinical.measurements import Measurements
from heartglass.clinical.pacing import Pacing
from heartglass.clinical.quality import is_child
from heartglass.clinical.red_flags import RedFlag
from heartglass.clinical.vocabulary import get_display_name
from heartglass.interpretation.statements.codes import get_section
from heartglass.interpretation.statements.statement import (
    Section,
    Source,
    Statement,
    lowercase_initial,
)

_MEASUREMENT_BY_QUANTITY = {
    "rate": "heart_rate",
    "qtc": "qt",
    "pr": "pr",
    "qrs": "qrs",
    "axis": "axis",
}


@dataclass(frozen=True)
class LabelOutput:
    """One model output for the whole record. `peak` is its maximum over the windows."""

    value: float
    threshold: float
    called: bool
    validated: bool
    peak: float

    @property
    def margin(self) -> float:
        """The log-odds above the threshold."""
        return _compute_log_odds(self.value) - _compute_log_odds(self.threshold)


def _compute_log_odds(probability: float) -> float:
    clipped = min(max(probability, 1e-6), 1 - 1e-6)
    return math.log(clipped / (1 - clipped))


@dataclass(frozen=True)
class Observations:
    """`leads` are the valid leads that the model read, and `invalid_leads` those that are off."""

    measurements: Measurements
    outputs: Mapping[str, LabelOutput]
    normal_labels: tuple[str, ...] = ()
    leads: tuple[str, ...] = ()
    invalid_leads: tuple[str, ...] = ()
    flags: Sequence[RedFlag] = ()
    pacing: Pacing | None = None
    beat_margins: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)
    flutter_logit: float | None = None
    criteria: Sequence[Criterion] = field(default=(), repr=False)

    @property
    def is_adult(self) -> bool:
        """The criteria hold for adults only, so a child's statements come from the model alone."""
        return not is_child(self.measurements.ecg)

    def get_probability(self, *labels: str) -> float:
        """The largest output among `labels`; 0 if the model has none of them."""
        return max((self.outputs[k].value for k in labels if k in self.outputs), default=0.0)

    def is_called(self, *labels: str) -> bool:
        return any(self.outputs[label].called for label in labels if label in self.outputs)

    def get_likeliest_label(self, *labels: str) -> str | None:
        present = [label for label in labels if label in self.outputs]
        return max(present, key=self.get_probability, default=None)

    def get_criterion(self, code: str) -> Criterion | None:
        """The criterion of `code`, if it is valid for this ECG."""
        valid = (c for c in self.criteria if code in c.labels and not c.qualified_by)
        return next(valid, None) if self.is_adult else None

    def create_statement(
        self,
        code: str,
        text: str | None = None,
        *,
        definite: bool,
        label: str | None = None,
        criterion: Criterion | None = None,
        facts: str = "",
        measured: bool = False,
        quantities: tuple[str, ...] = (),
        section: Section | None = None,
    ) -> Statement:
        """Build a statement, by default with the display name of `code` as its text.

        The source follows from `label`, the supporting model output, and from `measured` or a
        `criterion` that is met.
        """
        output = self.outputs[label] if label else None
        definite = definite and (output is None or output.validated or measured)
        measured = measured or bool(criterion and criterion.met)
        source: Source = "measurement" if output is None else "both" if measured else "model"
        text = text or get_display_name(code)
        return Statement(
            code=code,
            text=text if definite else f"Possible {lowercase_initial(text)}",
            certainty="definite" if definite else "possible",
            source=source,
            section=section or get_section(code),
            facts=facts,
            label=label,
            probability=output.value if output else None,
            criterion=criterion.name if criterion else None,
            quantities=quantities or _list_measured_fields(criterion),
        )

    def convert_flag(
        self, flag: RedFlag, text: str | None = None, section: Section | None = None
    ) -> Statement:
        return self.create_statement(
            str(flag.code),
            text or flag.statement,
            definite=flag.certain,
            facts=flag.text,
            section=section,
        )


def _list_measured_fields(criterion: Criterion | None) -> tuple[str, ...]:
    fields = (
        _MEASUREMENT_BY_QUANTITY.get(c.quantity) for c in (criterion.checks if criterion else ())
    )
    return tuple(dict.fromkeys(filter(None, fields)))
