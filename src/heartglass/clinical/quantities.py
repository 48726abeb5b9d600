"""The quantities that criteria and red flags test, each read from `Measurements`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from heartglass.clinical.amplitudes import Amplitudes
from heartglass.clinical.measurements import Measurements
from heartglass.ecg.leads import CHEST, LIMB

# Pairs of anatomically contiguous leads, by ventricular wall.
CONTIGUOUS = {
    "inferior": (("II", "aVF"), ("aVF", "III"), ("II", "III")),
    "anterior": (("V1", "V2"), ("V2", "V3"), ("V3", "V4")),
    "lateral": (("V4", "V5"), ("V5", "V6"), ("I", "aVL"), ("I", "V6")),
}
ALL_PAIRS = tuple(pair for pairs in CONTIGUOUS.values() for pair in pairs)
# Right bundle branch block causes secondary ST/T change in V1-V3.
_PAIRS_OUTSIDE_V1_V3 = tuple(pair for pair in ALL_PAIRS if not {"V1", "V2", "V3"} & set(pair))

# A value, and the leads where it was measured (empty if the quantity's leads are fixed).
QuantityValue = tuple[float | None, tuple[str, ...]]
LeadMeasure = Callable[[str, Amplitudes], float]
LeadPairs = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class CriterionQuantity:
    """`read` may raise KeyError for a lead that was not recorded.

    For a quantity of two contiguous leads, `read_single` gives the largest value in one lead.
    `zero_text` replaces a value of 0 that means that no wave qualifies.
    """

    name: str
    unit: str
    read: Callable[[Measurements], QuantityValue]
    read_single: Callable[[Measurements], QuantityValue] | None = None
    zero_text: str | None = None


def format_with_unit(value: float, unit: str, *, signed: bool = False) -> str:
    """Format as "248 ms", "0.12 mV" or "-45°"."""
    number = f"{value:{'+' if signed else ''}z.{2 if unit == 'mV' else 0}f}"
    return number + (unit if unit in ("°", "%") else f" {unit}")


def measure_contiguous_leads(
    measurements: Measurements,
    measure_lead: LeadMeasure,
    pairs: LeadPairs = ALL_PAIRS,
) -> QuantityValue:
    """The largest value of `measure_lead` that both leads of a pair reach, and that pair."""
    candidates = [
        (min(measure_lead(lead, measurements.leads[lead]) for lead in pair), pair)
        for pair in pairs
        if set(pair) <= set(measurements.leads)
    ]
    if not candidates:
        return None, ()
    value, leads = max(candidates)
    return max(value, 0.0), leads if value > 0 else ()


def _get_q_duration(lead: str, wave: Amplitudes) -> float:
    return wave.q_ms if wave.q >= 0.1 else 0.0


def _measure_q_in_v2_v3(measurements: Measurements) -> QuantityValue:
    """The wider Q wave of V2 and V3. These leads normally have none, so one lead suffices."""
    waves = {lead: measurements.leads[lead] for lead in ("V2", "V3")}
    width_ms, lead = max((wave.q_ms * (wave.q >= 0.05), lead) for lead, wave in waves.items())
    return width_ms, (lead,) if width_ms else ()


def _get_st_depression(lead: str, wave: Amplitudes) -> float:
    """The smaller of the depressions at J and J + 60 ms, which discounts an upsloping segment."""
    return -max(wave.st, wave.st_60)


def _get_t_inversion(lead: str, wave: Amplitudes) -> float:
    return -wave.t if wave.t is not None and lead not in ("V1", "III") else 0.0


def _get_depth(wave: Amplitudes) -> float:
    return max(wave.q, wave.s)


def _compute_cornell_voltage(measurements: Measurements) -> QuantityValue:
    """Women get +0.8 mV, the difference between the male and female limits."""
    offset_mv = 0.8 if measurements.ecg.sex == "female" else 0
    return measurements.leads["aVL"].r + _get_depth(measurements.leads["V3"]) + offset_mv, ()


def _get_terminal_r(v1: Amplitudes) -> float:
    return max(v1.r_prime, v1.r if v1.r_peak_ms >= 50 else 0)


def _from_field(name: str, unit: str, field: str) -> CriterionQuantity:
    return CriterionQuantity(name, unit, lambda measurements: (getattr(measurements, field), ()))


def _from_leads(
    name: str, unit: str, formula: Callable[[dict[str, Amplitudes]], float]
) -> CriterionQuantity:
    return CriterionQuantity(name, unit, lambda measurements: (formula(measurements.leads), ()))


def _from_pairs(
    name: str, unit: str, measure_lead: LeadMeasure, pairs: LeadPairs = ALL_PAIRS, wall: str = ""
) -> CriterionQuantity:
    read = partial(measure_contiguous_leads, measure_lead=measure_lead, pairs=pairs)
    singles = [(lead, lead) for pair in pairs for lead in pair]
    zero_text = None
    if measure_lead is _get_q_duration:
        zero_text = f"No two contiguous {wall}leads have a Q wave 0.1 mV deep"
    return CriterionQuantity(name, unit, read, partial(read, pairs=singles), zero_text)


QUANTITIES = {
    "rate": _from_field("The rate", "bpm", "heart_rate"),
    "pr": _from_field("PR", "ms", "pr"),
    "qrs": _from_field("QRS", "ms", "qrs"),
    "qtc": _from_field("QTc", "ms", "qtc"),
    "axis": _from_field("The axis", "°", "axis"),
    "p_share": _from_field("The share of beats with a P wave", "%", "p_share"),
    "irregularity": _from_field("RR irregularity", "%", "rr_irregularity"),
    "v1_net": _from_leads("R less S in V1", "mV", lambda w: w["V1"].r - _get_depth(w["V1"])),
    "v1_late_r": _from_leads("The late R in V1", "mV", lambda w: _get_terminal_r(w["V1"])),
    "lateral_s": _from_leads(
        "The S wave in I or V6", "ms", lambda w: max(w["I"].s_ms, w["V6"].s_ms)
    ),
    "lateral_q": _from_leads("The Q wave in I and V6", "mV", lambda w: min(w["I"].q, w["V6"].q)),
    "lateral_r_peak": _from_leads(
        "R peak time in I, V5 or V6", "ms", lambda w: max(w[k].r_peak_ms for k in ("I", "V5", "V6"))
    ),
    "avl_net": _from_leads("R less S in aVL", "mV", lambda w: w["aVL"].r - w["aVL"].s),
    "i_net": _from_leads("R less S in I", "mV", lambda w: w["I"].r - _get_depth(w["I"])),
    "sokolow_lyon": _from_leads(
        "S in V1 plus R in V5 or V6",
        "mV",
        lambda w: _get_depth(w["V1"]) + max(w["V5"].r, w["V6"].r),
    ),
    "cornell": CriterionQuantity(
        "R in aVL plus S in V3 (plus 0.8 in women)", "mV", _compute_cornell_voltage
    ),
    "limb_voltage": _from_leads(
        "The largest limb-lead QRS", "mV", lambda w: max(w[k].qrs for k in LIMB)
    ),
    "chest_voltage": _from_leads(
        "The largest chest-lead QRS", "mV", lambda w: max(w[k].qrs for k in CHEST)
    ),
    "q_waves": _from_pairs("Q-wave width", "ms", _get_q_duration),
    **{
        f"q_{wall}": _from_pairs(
            f"{wall.capitalize()} Q-wave width", "ms", _get_q_duration, pairs, f"{wall} "
        )
        for wall, pairs in CONTIGUOUS.items()
    },
    "q_v2_v3": CriterionQuantity(
        "Right precordial Q-wave width",
        "ms",
        _measure_q_in_v2_v3,
        zero_text="V2 and V3 have no Q wave",
    ),
    "st_depression": _from_pairs("ST depression", "mV", _get_st_depression),
    "t_inversion": _from_pairs("T inversion", "mV", _get_t_inversion),
    **{
        f"{key}_{wall}": _from_pairs(f"{wall.capitalize()} {name}", "mV", measure_lead, pairs)
        for key, name, measure_lead in (
            ("st_depression", "ST depression", _get_st_depression),
            ("t_inversion", "T inversion", _get_t_inversion),
        )
        for wall, pairs in CONTIGUOUS.items()
    },
    "primary_st_depression": _from_pairs(
        "ST depression outside V1-V3", "mV", _get_st_depression, _PAIRS_OUTSIDE_V1_V3
    ),
    "primary_t_inversion": _from_pairs(
        "T inversion outside V1-V3", "mV", _get_t_inversion, _PAIRS_OUTSIDE_V1_V3
    ),
}
