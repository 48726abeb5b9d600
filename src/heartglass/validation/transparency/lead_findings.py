"""Q-wave and ST-T abnormalities in each lead, to compare groups of ECGs."""

from collections.abc import Iterable

import pandas as pd

from heartglass.clinical.amplitudes import Amplitudes
from heartglass.clinical.measurements import measure
from heartglass.ecg import Ecg


def _find_abnormalities(lead: str, wave: Amplitudes, sex: str | None) -> dict[str, bool]:
    """The limits of the Fourth Universal Definition of Myocardial Infarction, for one lead."""
    is_anterior = lead in ("V2", "V3")
    elevation_mv = (0.15 if sex == "female" else 0.2) if is_anterior else 0.1
    return {
        "Abnormal Q": wave.q_ms > 20 if is_anterior else wave.q_ms >= 30 and wave.q >= 0.1,
        "ST elevation": wave.st >= elevation_mv,
        "ST depression": wave.st <= -0.05,
        "T inversion": wave.t is not None and wave.t <= -0.1,
    }


def tabulate_lead_findings(ecgs: Iterable[Ecg], groups: Iterable[str]) -> pd.DataFrame:
    """Return the fraction of each group with each finding: (finding, group) rows, lead columns."""
    rows = [
        (finding, group, lead, is_present)
        for ecg, group in zip(ecgs, groups, strict=True)
        for lead, wave in measure(ecg.completed()).leads.items()
        for finding, is_present in _find_abnormalities(lead, wave, ecg.sex).items()
    ]
    table = pd.DataFrame(rows, columns=["finding", "cluster", "lead", "is_present"])
    means = table.groupby(["finding", "cluster", "lead"])["is_present"].mean().astype(float)
    return means.unstack().reindex(columns=table["lead"].unique()).rename_axis(columns=None)
