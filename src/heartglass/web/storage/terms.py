"""The codes that readers can state, their abbreviations, and the text that the search indexes."""

import re
from collections.abc import Iterable

from heartglass.clinical.vocabulary import LABELS, get_display_name, get_label_group
from heartglass.models.model import Model

# Statement codes that are no diagnosis, and therefore no label in an export.
SUMMARY_NAMES = {
    "UNDETERMINED": "Undetermined rhythm",
    "BORDERLINE": "Borderline ECG",
    "ABNORMAL": "Abnormal ECG",
}
ALIASES = {
    "AFIB": ("AF",),
    "AFLT": ("AFL", "flutter"),
    "SR": ("NSR",),
    "SVTAC": ("SVT",),
    "VT": ("VTach",),
    "VF": ("VFib",),
    "PVC": ("VPB", "VES"),
    "PAC": ("APB", "SVES"),
    "3AVB": ("CHB", "complete heart block"),
    "CLBBB": ("LBBB",),
    "CRBBB": ("RBBB",),
    "LAFB": ("LAHB",),
    "LPFB": ("LPHB",),
    "LAO/LAE": ("LAE",),
    "RAO/RAE": ("RAE",),
    "LNGQT": ("LQT",),
    "INVT": ("TWI",),
    "NORM": ("normal",),
}
_NEGATED_CLAUSE = re.compile(r"\b(other than|no|not|without)\s.*?(;|\.\s|$)", re.IGNORECASE)


def list_labels(model: Model | None) -> dict[str, str]:
    """Map the codes that a review may add to their names. `unreadable` replaces NOISY."""
    codes = (*LABELS, *(model.labels if model else ()))
    return {code: get_display_name(code) for code in codes if code != "NOISY"}


def normalize_words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def build_search_text(text: str, codes: Iterable[str]) -> str:
    """Return what `text` affirms, and the code, name, aliases and superclass of each of `codes`."""
    parts = [text]
    for code in codes:
        parts += [code, get_display_name(code), *ALIASES.get(code, ())]
        if get_label_group(code) == "MI" or code == "STEMI":
            parts += ["MI", get_display_name("MI")]
    clauses = _NEGATED_CLAUSE.sub(";", ";".join(parts)).split(";")
    # The separator keeps a phrase from matching across two statements.
    return f" {' | '.join(dict.fromkeys(filter(None, map(normalize_words, clauses))))} "
