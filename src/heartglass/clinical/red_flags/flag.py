"""`RedFlag`, and its kinds in order of severity."""

from dataclasses import dataclass
from typing import Any

# The default name of each kind. The keys are stored in results.
KINDS = {
    "ventricular-fibrillation": "Ventricular fibrillation or flutter",
    "wide-tachycardia": "Wide-complex tachycardia",
    "pause": "Pause",
    "st-elevation": "ST elevation",
    "blocked-p": "Non-conducted P waves",
    "st-depression": "ST depression",
    "extreme-rate": "Extreme rate",
    "long-qtc": "Long QTc",
}


@dataclass(frozen=True)
class RedFlag:
    """`name` is a heading, and `text` gives the measurements behind it.

    `code` is the statement code that the flag supports, if any, and `statement` that statement's
    line without "Possible"; `certain` tells whether it is definite. `start` and `stop` are in
    seconds, and None if the flag covers the whole strip. `leads` is empty if it covers all leads.
    """

    kind: str
    name: str
    text: str
    code: str | None = None
    statement: str = ""
    certain: bool = True
    leads: tuple[str, ...] = ()
    start: float | None = None
    stop: float | None = None

    @property
    def severity_rank(self) -> int:
        """A sort key: 0 is the most severe."""
        return list(KINDS).index(self.kind)


def create_flag(kind: str, text: str, *, name: str | None = None, **fields: Any) -> RedFlag:
    """`name` defaults to that of `kind`, and the statement of a flag with a code to `name`."""
    name = name or KINDS[kind]
    if fields.get("code"):
        fields.setdefault("statement", name)
    return RedFlag(kind, name, text, **fields)
