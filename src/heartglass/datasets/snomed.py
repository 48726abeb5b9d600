"""SNOMED CT codes of the PhysioNet Challenges, in the vocabulary of PTB-XL's statements.

As in the Challenge's scoring, a bundle branch block of unstated degree counts as complete.
"""

from collections.abc import Iterable

import pandas as pd

from heartglass.clinical.vocabulary import get_label_group

_CODES = {
    "SR": (426783006,),
    "AFIB": (164889003, 426749004, 282825002, 314208002, 195080001),
    "AFLT": (164890007, 195080001),
    "STACH": (427084000,),
    "SBRAD": (426177001,),
    "SARRH": (427393009,),
    "PACE": (10370003, 251268003, 251266004),
    "SVTAC": (426761007, 713422000, 251166008, 233896004, 233897008),
    "PSVT": (67198005,),
    "BIGU": (11157007, 251173003, 251168009),
    "TRIGU": (251180001,),
    "PVC": (427172004, 17338001, 164884008, 11157007, 251180001, 251182009),
    "PAC": (284470004, 63593006, 251173003, 251168009),
    "1AVB": (270492004,),
    "2AVB": (195042002, 54016002, 426183003, 28189009),
    "3AVB": (27885002,),
    "CD": (6374002, 233917008),
    "CLBBB": (733534002, 164909002),
    "ILBBB": (251120003,),
    "CRBBB": (713427006, 59118001),
    "IRBBB": (713426002,),
    "LAFB": (445118002,),
    "LPFB": (445211001,),
    "IVCD": (698252002, 82226007),
    "WPW": (74390002, 195060002),
    "MI": (164865005, 164867002, 57054005),
    "AMI": (54329005,),
    "LVH": (164873001,),
    "RVH": (89792004,),
    "HYP": (266249003, 195126007),
    "LAO/LAE": (67741000119109, 446813000, 253352002),
    "RAO/RAE": (446358003, 253339007),
    "ISC_": (164861001, 413444003, 413844008),
    "ISCAN": (426434006,),
    "ISCLA": (425623009,),
    "ISCIN": (425419005,),
    "NDT": (164934002,),
    "NST_": (428750005, 55930002, 164930006),
    "LNGQT": (111975006,),
    "ABQRS": (164951009,),
    "QWAVE": (164917005,),
    "LPR": (164947007,),
    "VCLVH": (55827005,),
    "LVOLT": (251146004, 251147008, 251148003),
    "STD_": (429622005, 704997005),
    "STE_": (164931005,),
    "INVT": (59931005,),
    # PTB-XL gives the axis in a column of its own.
    "LAD": (39732003,),
    "RAD": (47665007,),
    "EARLY_REPOL": (428417006,),
    "SHORT_PR": (49578007,),
    "SHORT_QT": (77867006,),
    "JUNCTIONAL": (29320008, 426664006, 426648003),
    "VF": (164896001, 111288001),
    "VT": (164895002, 425856008),
}
# A code can set several labels: ventricular bigeminy is both BIGU and PVC.
LABELS_BY_CODE = {
    str(code): {label for label in _CODES if code in _CODES[label]}
    for codes in _CODES.values()
    for code in codes
}
_SUPERCLASSES = ("MI", "STTC", "CD", "HYP")


def get_labels(code: str) -> set[str]:
    """The labels that a SNOMED CT code sets. Any other code is its own label."""
    return LABELS_BY_CODE.get(code, {code})


def build_label_table(codes: Iterable[Iterable[str]]) -> pd.DataFrame:
    """Return a Boolean column for each label that occurs, and for its superclass.

    Codes may be SNOMED CT or PTB-XL statements. Any other code is its own label.
    """
    rows = []
    for record_codes in codes:
        labels = {label for code in record_codes for label in get_labels(code)}
        rows.append(labels | {g for g in _SUPERCLASSES if g in map(get_label_group, labels)})
    names = sorted(set().union(*rows))
    return pd.DataFrame(
        [[name in row for name in names] for row in rows], columns=names, dtype=bool
    )
