"""The PTB Diagnostic database (Bousseljot et al.): infarcts with their dates, and controls."""

import re
from pathlib import Path

import pandas as pd


def read_record_table(directory: Path) -> pd.DataFrame:
    """`days` counts from the infarct, and is NaN without one. `wall` is its localisation."""
    rows = []
    for path in sorted(directory.glob("*.hea")):
        fields = dict(re.findall(r"# ([^:]+): (.*)", path.read_text()))
        recorded = pd.to_datetime(fields["ECG date"], format="%d/%m/%Y", errors="coerce")
        onset = pd.to_datetime(
            fields["Infarction date (acute)"], format="%d-%b-%y", errors="coerce"
        )
        rows.append(
            {
                "path": path,
                "patient": fields["patient"],
                "is_test": int(fields["patient"][-3:]) % 4 in (0, 3),
                "is_control": fields["Reason for admission"] == "Healthy control",
                "days": (recorded - onset).days,
                "wall": fields["Acute infarction (localization)"],
            }
        )
    return pd.DataFrame(rows)
