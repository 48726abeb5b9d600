"""Signal quality: whether a conditioned ECG can be diagnosed, and what was left out of it."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from heartglass.clinical.measurements import Measurements
from heartglass.clinical.pacing import Pacing, classify_spikes
from heartglass.clinical.waveform import is_slow_waveform
from heartglass.conditioning import ProblemKind as ProblemKind
from heartglass.conditioning import QualityProblem as QualityProblem
from heartglass.conditioning.limb_leads import has_inconsistent_limb_leads
from heartglass.conditioning.misplacement import Misplacement, detect_misplacement
from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps
from heartglass.results import Result

ADULT_YEARS = 18
MIN_DIAGNOSTIC_FS_HZ = 100
# A shorter gap is interpolated for a model that takes no masks.
MAX_GAP_S = 0.3
# Plausible ranges of the largest QRS over all leads. The range is wider for few leads, which may
# be perpendicular to the QRS axis or close to the heart.
_QRS_RANGE_MV, _FEW_LEAD_QRS_RANGE_MV = (0.5, 12.0), (0.05, 15.0)
_MAX_MEDIAN_QRS_MV = 4.5
_INVALIDATES_BEATS = (ProblemKind.BEATS, ProblemKind.NOT_ECG)
_INVALIDATES_AMPLITUDES = (
    *_INVALIDATES_BEATS,
    ProblemKind.UNIT,
    ProblemKind.LIMB_LEADS,
    ProblemKind.REVERSAL,
)
_FILTERED = (ProblemKind.MAINS, ProblemKind.PACING)


@dataclass(frozen=True)
class Quality(Result):
    """`readable` is False, and no diagnosis is made, if any problem is blocking."""

    readable: bool
    problems: tuple[QualityProblem, ...]
    pacing: Pacing | None = None
    misplacement: Misplacement | None = None

    @property
    def beats_reliable(self) -> bool:
        return not any(problem.kind in _INVALIDATES_BEATS for problem in self.problems)

    @property
    def amplitudes_reliable(self) -> bool:
        return not any(problem.kind in _INVALIDATES_AMPLITUDES for problem in self.problems)

    @property
    def faults(self) -> tuple[QualityProblem, ...]:
        """The problems that exclude the unconditioned ECG from a cohort, blocking ones first."""
        return tuple(
            problem
            for problem in self.problems
            if problem.kind not in _FILTERED and not _is_minor(problem)
        )

    @property
    def affected_leads(self) -> set[str]:
        """The leads that are invalid for the whole record."""
        return {lead for problem in self.faults if not problem.spans for lead in problem.leads}


def _is_minor(problem: QualityProblem) -> bool:
    is_brief = all(stop - start < MAX_GAP_S for start, stop in problem.spans)
    is_tolerated = problem.kind in (ProblemKind.PADDING, ProblemKind.ARTEFACT)
    return bool(problem.spans) and (is_brief or is_tolerated)


def is_child(ecg: Ecg) -> bool:
    return ecg.age is not None and ecg.age < ADULT_YEARS


def assess_quality(measurements: Measurements) -> Quality:
    """Check the signal quality of a result of `measure`."""
    conditioned = measurements.conditioned
    problems = [*_check_signal(measurements), *(conditioned.problems if conditioned else ())]
    misplacement = None
    if conditioned and not any(problem.kind in _INVALIDATES_AMPLITUDES for problem in problems):
        misplacement = detect_misplacement(conditioned)
    if misplacement:
        problems.insert(0, QualityProblem(ProblemKind.REVERSAL, misplacement.text))
    problems.sort(key=lambda problem: not problem.blocking)
    readable = not any(problem.blocking for problem in problems)
    return Quality(readable, tuple(problems), classify_spikes(measurements), misplacement)


def _check_signal(measurements: Measurements) -> Iterator[QualityProblem]:
    ecg = measurements.ecg
    if ecg.fs < MIN_DIAGNOSTIC_FS_HZ:
        yield QualityProblem(
            ProblemKind.SAMPLING,
            f"It is sampled at {ecg.fs:g} Hz, and a diagnosis needs "
            f"{MIN_DIAGNOSTIC_FS_HZ} Hz or more.",
        )
    if ecg.has_gaps and np.isnan(ecg.signal).all():
        text = "No lead has a signal. That is missing data, which does not exclude asystole."
        yield QualityProblem(ProblemKind.BEATS, text)
    elif is_slow_waveform(ecg, has_beats=measurements.beats.is_reliable):
        yield QualityProblem(
            ProblemKind.NOT_ECG,
            "The trace has slow waves and no QRS complexes, as a pulse or respiration signal has. "
            "Check which channel was read. If it is an ECG, look at the patient.",
        )
    elif unit := _check_unit(measurements):
        yield unit
    elif not measurements.beats.is_reliable:
        yield QualityProblem(
            ProblemKind.BEATS,
            "No clear heartbeats were found. Noise, asystole and ventricular fibrillation all "
            "give this result: look at the trace, and at the patient.",
        )
    elif has_inconsistent_limb_leads(ecg):
        yield QualityProblem(
            ProblemKind.LIMB_LEADS,
            "The limb leads contradict each other (III is not II less I). "
            "They may be mislabelled, or have different gains.",
        )


def _check_unit(measurements: Measurements) -> QualityProblem | None:
    qrs_mv = [wave.qrs for wave in measurements.leads.values()]
    max_mv = max(qrs_mv or np.ptp(interpolate_gaps(measurements.ecg.signal), axis=1))
    has_many_leads = len(qrs_mv) >= 8
    low, high = _QRS_RANGE_MV if has_many_leads else _FEW_LEAD_QRS_RANGE_MV
    # Hypertrophy or a bundle branch block enlarges some leads, and a wrong gain all of them.
    is_large = max_mv > high or (has_many_leads and statistics.median(qrs_mv) > _MAX_MEDIAN_QRS_MV)
    if not is_large and (max_mv >= low or not qrs_mv):
        return None
    return QualityProblem(
        ProblemKind.UNIT,
        f"The largest QRS is {max_mv:.3g} mV, so the unit or gain is probably wrong. "
        "Give the right one with --unit, such as uV or 0.5mV.",
    )
