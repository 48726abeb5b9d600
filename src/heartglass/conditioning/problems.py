"""`QualityProblem`: a fault of a recording, with its leads and time spans."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from heartglass.arrays import compute_running_max
from heartglass.conditioning.runs import find_runs
from heartglass.ecg import Ecg


class ProblemKind(StrEnum):
    """The values are stored in results."""

    CHILD = "child"
    SAMPLING = "sampling"
    LENGTH = "length"
    MISSING = "missing"
    UNIT = "unit"
    FLAT = "flat"
    CLIPPED = "clipped"
    BEATS = "beats"
    NOISY = "noisy"
    LIMB_LEADS = "limb-leads"
    REVERSAL = "reversal"
    AGE = "age"
    NOT_ECG = "not-ecg"
    PADDING = "padding"
    CALIBRATION = "calibration"
    ARTEFACT = "artefact"
    MAINS = "mains"
    PACING = "pacing"


_EDGE_S = 0.25
# A sample that several detectors mask is reported under the first of these kinds.
_TEMPLATES = {
    ProblemKind.MISSING: "No signal was recorded {}.",
    ProblemKind.CALIBRATION: "A calibration pulse was left out {}.",
    ProblemKind.PADDING: "The trace is flat {}. This padding was left out.",
    ProblemKind.FLAT: "The trace is flat {}, and was left out. An electrode may be off.",
    ProblemKind.CLIPPED: "The trace is clipped {}, and was left out.",
    ProblemKind.NOISY: "The trace is too noisy {}, and was left out.",
    ProblemKind.ARTEFACT: "An artefact was left out {}.",
}


@dataclass(frozen=True)
class QualityProblem:
    """`spans` are (start, stop) in seconds, and empty if the problem has no time limits.

    A `blocking` problem prevents a diagnosis. Any other was masked or filtered out.
    """

    kind: ProblemKind
    text: str
    leads: tuple[str, ...] = ()
    spans: tuple[tuple[float, float], ...] = ()
    blocking: bool = True


def select_leads(ecg: Ecg, mask: np.ndarray) -> tuple[str, ...]:
    return tuple(itertools.compress(ecg.leads, mask))


def format_leads(leads: Sequence[str], ecg: Ecg) -> str:
    return "all leads" if len(leads) == len(ecg.leads) > 1 else ", ".join(leads)


def describe_masks(ecg: Ecg, masks: dict[ProblemKind, np.ndarray]) -> list[QualityProblem]:
    """Non-blocking problems for (leads, samples) masks: by kind, whole leads apart from parts."""
    problems, reported = [], np.zeros(ecg.signal.shape, bool)
    for kind in filter(masks.__contains__, _TEMPLATES):
        is_whole = masks[kind].all(axis=1) & ~reported.all(axis=1)
        if leads := select_leads(ecg, is_whole):
            text = _TEMPLATES[kind].format(f"in {format_leads(leads, ecg)}")
            problems.append(QualityProblem(kind, text, leads, blocking=False))
        part = masks[kind] & ~reported & ~is_whole[:, None]
        # The edge of a reported fault is not another fault.
        width = 2 * round(_EDGE_S * ecg.fs) + 1
        is_edge = compute_running_max(reported, width) if problems else reported
        if (part & ~is_edge).any():
            problems.append(_describe_part(ecg, part, kind))
        reported |= masks[kind]
    return problems


def _describe_part(ecg: Ecg, mask: np.ndarray, kind: ProblemKind) -> QualityProblem:
    affected = mask.any(axis=1)
    leads = select_leads(ecg, affected)
    location = f"in {format_leads(leads, ecg)}"
    starts, stops = find_runs(mask.any(axis=0))
    spans = tuple(zip((starts / ecg.fs).tolist(), (stops / ecg.fs).tolist(), strict=True))
    seconds = np.count_nonzero(mask[affected], axis=1) / ecg.fs
    duration = f"{round(seconds.max(), 1) or seconds.max():g} s"
    location += f" for {'up to ' if np.ptp(seconds) > 0.1 else ''}{duration}"
    if len(spans) > 3:
        location += f", in {len(spans)} intervals"
    elif spans != ((0, ecg.seconds),):
        location += f" ({', '.join(f'{start:.1f} to {stop:.1f} s' for start, stop in spans)})"
    elif not mask[affected].all(axis=0).any():
        location += " each, at different times"
    return QualityProblem(kind, _TEMPLATES[kind].format(location), leads, spans, blocking=False)
