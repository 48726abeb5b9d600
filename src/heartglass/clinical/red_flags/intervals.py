"""Flags from the timing of beats: rate, wide tachycardia, pauses and QTc."""

import numpy as np

from heartglass.clinical.criteria import WIDE_QRS_MS
from heartglass.clinical.measurements import Measurements, compute_rr_intervals
from heartglass.clinical.quality import is_child
from heartglass.clinical.red_flags.flag import RedFlag, create_flag
from heartglass.conditioning.runs import find_runs
from heartglass.ecg import Ecg
from heartglass.ecg.leads import LIMB

SLOW_BPM, FAST_BPM, TACHYCARDIA_BPM = 40, 150, 100
PAUSE_S, ASYSTOLE_S = 2.0, 4.0
LONG_QTC_MS = 500
RUN_BEATS = 8
_NORMAL_QRS_MS = 100
_MIN_T_CERTAINTY, _FEW_LEAD_QT_ERROR_MS = 0.82, 15
# A longer gap could contain a QRS.
_MAX_GAP_S = 0.05


def get_max_rate(ecg: Ecg) -> int:
    """The highest rate in bpm that raises no flag at the patient's age."""
    age = ecg.age or 0
    return FAST_BPM if not is_child(ecg) else 220 if age < 1 else 180 if age < 12 else FAST_BPM


def has_plain_rhythm(measurements: Measurements) -> bool:
    """Whether clear, narrow beats with a constant PR fill the strip at a steady, moderate rate."""
    beats, rate = measurements.beats, measurements.heart_rate or 0
    if not (45 <= rate <= 120 and (measurements.qrs or 0) < WIDE_QRS_MS and beats.typical.all()):
        return False
    rr_s = compute_rr_intervals(measurements.ecg, beats)
    edge_s = max(beats.r_peak[0], measurements.ecg.seconds - beats.r_peak[-1])
    # The start of the strip can cut the first P wave.
    pr_s = (beats.qrs_on - beats.p_on)[1:]
    return bool(
        beats.certainty["qrs"] > 0.95
        and rr_s.max() < 1.25 * rr_s.min()
        and edge_s < 1.25 * rr_s.max()
        and pr_s.max() - pr_s.min() < 0.05
        and len(beats.p_waves) <= len(beats) + 1
    )


def flag_rate(bpm: float, text: str, **span: float) -> RedFlag:
    name = "Very slow rate" if bpm < TACHYCARDIA_BPM else "Very fast rate"
    return create_flag("extreme-rate", text, name=name, **span)


def detect_extreme_rate(measurements: Measurements) -> RedFlag | None:
    rate, max_bpm = measurements.heart_rate, get_max_rate(measurements.ecg)
    if rate is None:
        return None
    if not SLOW_BPM <= round(rate) <= max_bpm:
        return flag_rate(rate, f"The rate is {rate:.0f} bpm.")
    # The mean rate of a long record can mask a short episode.
    rr_s = compute_rr_intervals(measurements.ecg, measurements.beats)
    if len(rr_s) < RUN_BEATS:
        return None
    rates = 60 / np.convolve(rr_s, np.full(RUN_BEATS, 1 / RUN_BEATS), "valid")
    extreme = np.flatnonzero((rates < SLOW_BPM - 2) | (rates > max_bpm + 10))
    if not len(extreme):
        return None
    worst = extreme[np.abs(np.log(rates[extreme] / 75)).argmax()]
    start, stop = measurements.beats.r_peak[[worst, worst + RUN_BEATS]].tolist()
    text = f"The rate reaches {rates[worst]:.0f} bpm over {RUN_BEATS} beats."
    return flag_rate(rates[worst], text, start=start, stop=stop)


def detect_wide_tachycardia(measurements: Measurements) -> RedFlag | None:
    qrs_ms, rate, beats = measurements.qrs or 0, measurements.heart_rate or 0, measurements.beats
    advice = "Exclude ventricular tachycardia."
    if qrs_ms >= WIDE_QRS_MS and rate > TACHYCARDIA_BPM:
        return create_flag(
            "wide-tachycardia", f"QRS is {qrs_ms:.0f} ms at {rate:.0f} bpm. {advice}"
        )
    wide = (beats.qrs_off - beats.qrs_on) * 1000 >= WIDE_QRS_MS
    bpm = 120 / (beats.r_peak[2:] - beats.r_peak[:-2])
    # Three short cycles of wide typical beats are common in AF, so they get the higher limit.
    limit = np.where(beats.typical[1:-1], FAST_BPM, TACHYCARDIA_BPM)
    runs = np.column_stack(find_runs(wide[:-2] & wide[1:-1] & wide[2:] & (bpm > limit)))
    if not len(runs):
        return None
    first, last = runs[np.diff(runs).argmax()]
    start, stop = float(beats.qrs_on[first]), float(beats.qrs_off[last + 1])
    run = f"{last - first + 2} wide beats run at {bpm[first:last].mean():.0f} bpm"
    text = f"{run} from {start:.1f} s. {advice}"
    return create_flag("wide-tachycardia", text, start=start, stop=stop)


def find_beatless_spans(ecg: Ecg, r_peaks: np.ndarray) -> list[tuple[float, float]]:
    """Each (start, stop) of `PAUSE_S` or more with valid samples and no beat, longest first."""
    gaps = find_runs(np.isnan(ecg.signal).all(axis=0), _MAX_GAP_S * ecg.fs)
    breaks = [(start / ecg.fs, stop / ecg.fs) for start, stop in zip(*gaps, strict=True)]
    starts, stops = np.array(sorted(breaks + [(t, t) for t in (0, *r_peaks, ecg.seconds)])).T
    spans = zip(np.maximum.accumulate(stops)[:-1].tolist(), starts[1:].tolist(), strict=True)
    return sorted((s for s in spans if s[1] - s[0] >= PAUSE_S), key=lambda s: s[0] - s[1])


def flag_pause(start: float, stop: float) -> RedFlag:
    text = f"There is no QRS for {stop - start:.1f} s, from {start:.1f} s."
    if stop - start < ASYSTOLE_S:
        return create_flag("pause", text, start=start, stop=stop)
    statement = f"Asystole for {stop - start:.1f} s"
    return create_flag(
        "pause", text, name="Asystole", code="ASYSTOLE", statement=statement, start=start, stop=stop
    )


def detect_long_qtc(measurements: Measurements) -> RedFlag | None:
    """A wide QRS lengthens QT with no change in repolarisation, so its excess is subtracted."""
    qtc, qrs = measurements.qtc, measurements.qrs or 0
    if (
        qtc is None
        or measurements.qt is None
        or measurements.beats.certainty["t"] < _MIN_T_CERTAINTY
    ):
        return None
    excess_ms = qrs - _NORMAL_QRS_MS if qrs >= WIDE_QRS_MS else 0
    adjusted = qtc * (1 - excess_ms / measurements.qt)
    margin_ms = _FEW_LEAD_QT_ERROR_MS if len(measurements.ecg.leads) < len(LIMB) else 0
    if round(adjusted) <= LONG_QTC_MS + margin_ms:
        return None
    wide = (
        f", and {adjusted:.0f} ms after correction for a QRS of {qrs:.0f} ms" if excess_ms else ""
    )
    text = f"QTc is {qtc:.0f} ms (Fridericia){wide}."
    return create_flag("long-qtc", text, name=f"QTc over {LONG_QTC_MS} ms")
