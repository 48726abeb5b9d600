"""Display names of label codes, and the label hierarchy."""

_GROUPS = {
    "rhythm": {
        "SR": "Sinus rhythm",
        "AFIB": "Atrial fibrillation",
        "AFLT": "Atrial flutter",
        "STACH": "Sinus tachycardia",
        "SBRAD": "Sinus bradycardia",
        "SARRH": "Sinus arrhythmia",
        "PACE": "Paced rhythm",
        "SVARR": "Supraventricular arrhythmia",
        "SVTAC": "Supraventricular tachycardia",
        "PSVT": "Paroxysmal supraventricular tachycardia",
        "BIGU": "Bigeminy",
        "TRIGU": "Trigeminy",
        "PVC": "Premature ventricular beats",
        "PAC": "Premature atrial beats",
        "PRC(S)": "Premature beats",
        "JUNCTIONAL": "Junctional rhythm",
        "VT": "Ventricular tachycardia",
        "VF": "Ventricular fibrillation",
        "ASYSTOLE": "Asystole",
        "OTHER": "Abnormal rhythm other than atrial fibrillation",
    },
    "CD": {
        "CD": "Conduction disturbance",
        "1AVB": "First-degree AV block",
        "2AVB": "Second-degree AV block",
        "3AVB": "Third-degree AV block",
        "CLBBB": "Left bundle branch block",
        "ILBBB": "Incomplete left bundle branch block",
        "CRBBB": "Right bundle branch block",
        "IRBBB": "Incomplete right bundle branch block",
        "LAFB": "Left anterior fascicular block",
        "LPFB": "Left posterior fascicular block",
        "IVCD": "Non-specific intraventricular conduction delay",
        "WPW": "Wolff-Parkinson-White pattern",
    },
    "MI": {
        "MI": "Myocardial infarction",
        "IMI": "Inferior infarct",
        "ASMI": "Anteroseptal infarct",
        "AMI": "Anterior infarct",
        "ALMI": "Anterolateral infarct",
        "LMI": "Lateral infarct",
        "ILMI": "Inferolateral infarct",
        "IPMI": "Inferoposterior infarct",
        "IPLMI": "Inferoposterolateral infarct",
        "PMI": "Posterior infarct",
        "INJAS": "Anteroseptal subendocardial injury",
        "INJAL": "Anterolateral subendocardial injury",
        "INJIN": "Inferior subendocardial injury",
        "INJLA": "Lateral subendocardial injury",
        "INJIL": "Inferolateral subendocardial injury",
    },
    "HYP": {
        "HYP": "Hypertrophy",
        "LVH": "Left ventricular hypertrophy",
        "RVH": "Right ventricular hypertrophy",
        "SEHYP": "Septal hypertrophy",
        "LAO/LAE": "Left atrial enlargement",
        "RAO/RAE": "Right atrial enlargement",
    },
    "STTC": {
        "STTC": "ST/T change",
        "ISC_": "Ischaemic ST/T change",
        "ISCAL": "Anterolateral ischaemia",
        "ISCAS": "Anteroseptal ischaemia",
        "ISCAN": "Anterior ischaemia",
        "ISCLA": "Lateral ischaemia",
        "ISCIN": "Inferior ischaemia",
        "ISCIL": "Inferolateral ischaemia",
        "NDT": "Non-diagnostic T-wave abnormality",
        "NST_": "Non-specific ST change",
        "DIG": "Digitalis effect",
        "LNGQT": "Long QT",
        "ANEUR": "ST/T change suggesting a ventricular aneurysm",
        "EL": "Electrolyte or drug effect",
    },
    "form": {
        "ABQRS": "Abnormal QRS",
        "QWAVE": "Q waves",
        "LPR": "Prolonged PR interval",
        "VCLVH": "Voltage criteria for left ventricular hypertrophy",
        "HVOLT": "High QRS voltage",
        "LVOLT": "Low QRS voltage",
        "STD_": "ST depression",
        "STE_": "ST elevation",
        "LOWT": "Low T waves",
        "INVT": "Inverted T waves",
        "NT_": "Non-specific T-wave change",
        "TAB_": "T-wave abnormality",
        "LAD": "Left axis deviation",
        "RAD": "Right axis deviation",
        "SHORT_PR": "Short PR",
        "SHORT_QT": "Short QT",
        "EARLY_REPOL": "Early repolarisation",
        "STEMI": "ST elevation, consistent with acute infarction",
    },
    "NORM": {"NORM": "Normal ECG"},
    "signal": {"NOISY": "Too noisy to classify"},
}
_NAMES = {code: name for group in _GROUPS.values() for code, name in group.items()}
_GROUP_OF = {code: group for group, members in _GROUPS.items() for code in members}

LABELS = tuple(_NAMES)
NORMAL = ("NORM", "SR")

# Each key is redundant in a report that contains any of its more specific labels.
_MORE_SPECIFIC = {
    "SR": ("SARRH", "SBRAD", "STACH"),
    "LPR": ("1AVB",),
    "VCLVH": ("LVH",),
    "HVOLT": ("LVH", "VCLVH"),
    "QWAVE": tuple(_GROUPS["MI"]),
    "ABQRS": (*_GROUPS["MI"], *_GROUPS["CD"], "QWAVE", "PACE"),
    **dict.fromkeys(("STD_", "LOWT", "INVT", "NT_", "TAB_"), tuple(_GROUPS["STTC"])[1:]),
    **{name: tuple(_GROUPS[name])[1:] for name in ("CD", "MI", "HYP", "STTC")},
}


def get_display_name(label: str) -> str:
    """Return the display name, or `label` itself if it is not in the vocabulary."""
    return _NAMES.get(label, label)


def get_label_group(label: str) -> str | None:
    """Return "rhythm", "form", "signal" or a PTB-XL superclass; None for an unknown label."""
    return _GROUP_OF.get(label)


def get_more_specific_labels(label: str) -> tuple[str, ...]:
    """The more specific labels that make `label` redundant in a report."""
    return _MORE_SPECIFIC.get(label, ())
