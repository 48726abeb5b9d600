"""Reference regions from textbook criteria: the waves and leads that define each label."""

from collections.abc import Sequence

import numpy as np

from heartglass.ecg import Ecg
from heartglass.ecg.leads import LIMB, TERRITORIES, has_frontal_plane
from heartglass.explainers.partition import WAVES, label_wave_samples
from heartglass.grading.cells import Span
from heartglass.waves.beats import Beats

_ALL_LEADS = ()
_INFERIOR, _ANTERIOR, _LATERAL = (TERRITORIES[k] for k in ("inferior", "anterior", "lateral"))
_ST_T = ("ST", "T")
_ECTOPIC = ("ectopic beats",)

# Labels defined by rate or rhythm alone have no region.
_REGIONS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "AFIB AFLT": (("P", "PR", "TP"), _ALL_LEADS),
    "1AVB LPR": (("P", "PR"), _ALL_LEADS),
    "LAO/LAE RAO/RAE": (("P",), ("II", "V1")),
    "WPW": (("PR", "QRS"), _ALL_LEADS),
    "CLBBB ILBBB CRBBB IRBBB IVCD LVOLT HVOLT QWAVE ABQRS": (("QRS",), _ALL_LEADS),
    "LAFB LPFB": (("QRS",), LIMB),
    "LVH VCLVH": (("QRS",), ("aVL", "V1", "V3", "V5", "V6")),
    "MI": (("QRS", *_ST_T), _ALL_LEADS),
    "IMI": (("QRS",), _INFERIOR),
    "ASMI AMI": (("QRS",), _ANTERIOR),
    "LMI": (("QRS",), _LATERAL),
    "ILMI": (("QRS",), _INFERIOR + _LATERAL),
    "ALMI": (("QRS",), _ANTERIOR + _LATERAL),
    "STD_ STE_ NST_": (("ST",), _ALL_LEADS),
    "INVT LOWT NT_ TAB_ NDT": (("T",), _ALL_LEADS),
    "STTC ISC_ DIG LNGQT": (_ST_T, _ALL_LEADS),
    "ISCIN INJIN": (_ST_T, _INFERIOR),
    "ISCAS ISCAN INJAS": (_ST_T, _ANTERIOR),
    "ISCLA INJLA": (_ST_T, _LATERAL),
    "ISCIL INJIL": (_ST_T, _INFERIOR + _LATERAL),
    "ISCAL INJAL": (_ST_T, _ANTERIOR + _LATERAL),
    "PVC": (_ECTOPIC, _ALL_LEADS),
}
TEXTBOOK_REGIONS = {
    label: region for labels, region in _REGIONS.items() for label in labels.split()
}


def describe_region(label: str) -> str:
    waves, leads = TEXTBOOK_REGIONS[label]
    return f"the textbook's: {', '.join(waves)} in {', '.join(dict.fromkeys(leads)) or 'all leads'}"


def find_textbook_spans(label: str, ecg: Ecg, beats: Beats) -> list[Span]:
    waves, leads = TEXTBOOK_REGIONS[label]
    if waves == _ECTOPIC:
        ends = np.fmax(beats.t_off, beats.qrs_off)
        return [Span(beats.qrs_on[k], ends[k]) for k in np.flatnonzero(~beats.typical)]
    present = tuple(lead for lead in leads if has_lead(ecg, lead))
    return (
        find_wave_spans(ecg, beats, waves, present) if len(beats) and (present or not leads) else []
    )


def has_lead(ecg: Ecg, lead: str) -> bool:
    return lead in ecg.leads or (lead in LIMB and has_frontal_plane(ecg.leads))


def find_wave_spans(
    ecg: Ecg, beats: Beats, waves: Sequence[str], leads: tuple[str, ...] = ()
) -> list[Span]:
    inside = np.isin(label_wave_samples(ecg, beats), [WAVES.index(wave) for wave in waves])
    edges = np.flatnonzero(np.diff(inside, prepend=False, append=False)) / ecg.fs
    return [Span(start, end, leads) for start, end in edges.reshape(-1, 2).tolist()]
