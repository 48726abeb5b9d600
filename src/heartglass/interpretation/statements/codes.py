"""The statement codes as data: section, required leads, severity and exclusions."""

from collections.abc import Collection, Iterable

from heartglass.ecg.leads import CHEST, LIMB, STANDARD
from heartglass.interpretation.statements.statement import Section, Statement

SINUS = ("SR", "SBRAD", "STACH", "SARRH")
ATRIAL_TACHYARRHYTHMIAS = ("AFIB", "AFLT", "SVTAC")
AV_BLOCKS = ("2AVB", "3AVB")
ARRESTS = ("VF", "VT", "ASYSTOLE")
BUNDLE_BLOCKS = ("CLBBB", "CRBBB", "ILBBB", "IRBBB")
_INFERIOR_MI, _ANTERIOR_MI = ("IMI", "ILMI", "IPMI", "IPLMI"), ("ASMI", "AMI", "ALMI")
INFARCTS = (*_INFERIOR_MI, *_ANTERIOR_MI, "LMI", "PMI")
_INFERIOR_ST = ("ISCIN", "ISCIL", "INJIN", "INJIL")
_SEPTAL_ST = ("ISCAS", "ISCAN", "INJAS")
_LATERAL_ST = ("ISCAL", "ISCLA", "INJAL", "INJLA")
_ISCHAEMIA = (*_INFERIOR_ST, *_SEPTAL_ST, *_LATERAL_ST)
_T_CHANGES = ("NDT", "NT_", "TAB_", "LOWT")
_ST_T_CHANGES = ("STD_", "INVT", "NST_", *_T_CHANGES, "STTC")
_REPOLARISATION = (*_ISCHAEMIA, "ISC_", *_ST_T_CHANGES, "STE_", "EARLY_REPOL", "ANEUR", "DIG", "EL")
_PR_CODES = ("1AVB", "LPR", "SHORT_PR")
_VOLTAGES = ("LVH", "VCLVH", "HVOLT", "RVH", "SEHYP")

# Within a section, this is the report order.
_CODES_BY_SECTION = {
    Section.RHYTHM: (
        *ARRESTS, *SINUS, *ATRIAL_TACHYARRHYTHMIAS, "JUNCTIONAL", "PACE", "UNDETERMINED",
    ),
    Section.ECTOPY: ("PVC", "PAC"),
    Section.CONDUCTION: (
        "3AVB", "2AVB", *_PR_CODES, "WPW", *BUNDLE_BLOCKS, "LAFB", "LPFB", "IVCD", "CD",
    ),
    Section.AXIS: ("LAD", "RAD"),
    Section.HYPERTROPHY: ("LAO/LAE", "RAO/RAE", *_VOLTAGES, "HYP", "LVOLT"),
    Section.INFARCTION: ("STEMI", *INFARCTS, "MI", "QWAVE"),
    Section.REPOLARISATION: (*_REPOLARISATION, "LNGQT", "SHORT_QT"),
    Section.SUMMARY: ("NORM", "BORDERLINE", "ABNORMAL"),
}  # fmt: skip
_SECTION_BY_CODE = {code: key for key, codes in _CODES_BY_SECTION.items() for code in codes}
_RANK_BY_CODE = {code: rank for rank, code in enumerate(_SECTION_BY_CODE)}

# `BENIGN` codes are compatible with "otherwise normal", and `MINOR` ones with "borderline".
BENIGN = (*SINUS, "IRBBB", "LAD", "RAD", "EARLY_REPOL")
MINOR = ("PAC", "PVC", *_PR_CODES, "VCLVH", "HVOLT", "LVOLT", "LAO/LAE", "RAO/RAE", "OTHER")

# (codes, leads, how many of those leads must be valid). Other codes need any one lead.
_LEAD_REQUIREMENTS = (
    (("LAD", "RAD", "LAFB", "LPFB", *_INFERIOR_MI, *_INFERIOR_ST), LIMB, 2),
    ((*BUNDLE_BLOCKS, "RVH", "PMI", "IPMI", "IPLMI", "SEHYP"), ("V1", "V2"), 1),
    ((*_ANTERIOR_MI, *_SEPTAL_ST, "ISCAL", "INJAL", "ANEUR"), CHEST[:4], 2),
    (("LMI", "ILMI", "IPLMI", "ALMI", *_LATERAL_ST, "ISCIL", "INJIL"), ("I", "aVL", "V5", "V6"), 2),
    (("LVH", "VCLVH", "HVOLT", "HYP", "EARLY_REPOL"), CHEST, 2),
    ((*_REPOLARISATION, "MI", "QWAVE", "CD", "WPW", "LVOLT", "LAO/LAE", "RAO/RAE"), STANDARD, 4),
    # One lead underestimates QT, which runs from the earliest onset to the latest end of all leads.
    (("SHORT_QT",), STANDARD, 4),
)

# A report keeps one code of each group: a definite one before a possible one, then the likeliest.
ALTERNATIVES = (
    ("CLBBB", "CRBBB", "WPW"),
    ("ILBBB", "IRBBB"),
    ("LAFB", "LPFB"),
    ("LAD", "RAD"),
    ("LNGQT", "SHORT_QT"),
    ("STE_", "EARLY_REPOL"),
    _INFERIOR_MI,
    _ANTERIOR_MI,
    _INFERIOR_ST,
    _SEPTAL_ST,
    _LATERAL_ST,
    _T_CHANGES,
)

# (codes, the codes that any of them contradicts or makes redundant), applied in this order.
EXCLUSIONS = (
    (ATRIAL_TACHYARRHYTHMIAS, ("PAC", *_PR_CODES, "LAO/LAE", "RAO/RAE")),
    (("AFIB", "3AVB"), ("2AVB",)),
    (("JUNCTIONAL", "UNDETERMINED", "2AVB", "3AVB", "WPW"), _PR_CODES),
    (("3AVB",), ("PAC",)),
    (("1AVB",), ("LPR", "SHORT_PR")),
    (("LPR",), ("SHORT_PR",)),
    (("CLBBB", "CRBBB", "WPW"), ("ILBBB", "IRBBB")),
    ((*BUNDLE_BLOCKS, "WPW"), ("IVCD",)),
    # Abnormal activation alters the Q waves, the voltages and repolarisation.
    (("CLBBB", "WPW"), ("LAFB", "LPFB", *_VOLTAGES, "HYP", *INFARCTS, "MI", "QWAVE")),
    (("CLBBB", "WPW"), _REPOLARISATION),
    (("CRBBB",), (*_SEPTAL_ST, "EARLY_REPOL")),
    (("LAFB", "LPFB"), ("LAD", "RAD")),
    (("LVH",), ("VCLVH",)),
    (("LVH", "VCLVH"), ("HVOLT",)),
    (("LVH", "VCLVH", "HVOLT"), ("LVOLT",)),
    (("ALMI", "ILMI", "IPLMI"), ("LMI",)),
    (("IPMI", "IPLMI"), ("PMI",)),
    ((*INFARCTS, "STEMI", "INJAS", "INJAL", "INJIN", "INJIL", "INJLA"), ("MI",)),
    ((*INFARCTS, "MI"), ("QWAVE",)),
    (("STEMI",), ("STE_", "EARLY_REPOL", "ANEUR", "DIG", "EL", "NST_", *_T_CHANGES)),
    (("ISCAL", "INJAL"), ("ISCAN",)),
    (_ISCHAEMIA, ("ISC_",)),
    ((*_ISCHAEMIA, "ISC_"), (*_ST_T_CHANGES, "EARLY_REPOL")),
    (("STD_", "STE_", "DIG"), ("NST_",)),
    (("INVT",), _T_CHANGES),
    ((*(set(_REPOLARISATION) - {"STTC", "EARLY_REPOL"}), "STEMI", "LNGQT"), ("STTC",)),
    (tuple(set(_CODES_BY_SECTION[Section.CONDUCTION]) - {"CD"}), ("CD",)),
    (("LAO/LAE", "RAO/RAE", *_VOLTAGES), ("HYP",)),
)


def get_section(code: str) -> Section:
    return _SECTION_BY_CODE.get(code, Section.OTHER)


def has_required_leads(code: str, valid_leads: Collection[str]) -> bool:
    return all(
        sum(lead in valid_leads for lead in leads) >= lead_count
        for codes, leads, lead_count in _LEAD_REQUIREMENTS
        if code in codes
    )


def resolve_conflicts(candidates: Iterable[Statement]) -> list[Statement]:
    """Apply `ALTERNATIVES` and `EXCLUSIONS`, and sort into report order.

    Of two candidates with the same code, the first stays.
    """
    by_code: dict[str, Statement] = {}
    for candidate in candidates:
        by_code.setdefault(candidate.code, candidate)
    for group in ALTERNATIVES:
        rivals = [by_code.pop(code) for code in group if code in by_code]
        if rivals:
            best = max(rivals, key=lambda s: (s.certainty == "definite", s.probability or 0))
            by_code[best.code] = best
    for codes, excluded in EXCLUSIONS:
        if not by_code.keys().isdisjoint(codes):
            by_code = {code: s for code, s in by_code.items() if code not in excluded}
    sections = list(Section)
    return sorted(
        by_code.values(), key=lambda s: (sections.index(s.section), _RANK_BY_CODE.get(s.code, 0))
    )
