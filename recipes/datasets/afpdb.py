"""The PAF Prediction Challenge database (Moody et al.): sinus ECG of people with paroxysmal AF."""

from pathlib import Path

import pandas as pd

# Record p37 is a copy of p01, so their pairs are one person's.
_SAME_PERSON = {"p19": "p1"}


def load_records(directory: Path) -> pd.DataFrame:
    """By record name: `path`, `person` and `paroxysmal`. Records 01 and 02 are one person's."""
    paths = [path for path in sorted(directory.glob("[np][0-9][0-9].hea")) if path.stem != "p37"]
    people = [f"{path.stem[0]}{(int(path.stem[1:]) + 1) // 2}" for path in paths]
    columns = {
        "path": paths,
        "person": [_SAME_PERSON.get(person, person) for person in people],
        "paroxysmal": [path.stem[0] == "p" for path in paths],
    }
    return pd.DataFrame(columns, index=[path.stem for path in paths])
