"""HDF5 signals with a CSV label table: CODE (Ribeiro et al.) and SPH (Liu et al.).

The files store no sampling rate, unit or lead order, so these come from the publications.
"""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from heartglass.datasets import snomed
from heartglass.datasets.cohort import Cohort
from heartglass.ecg.leads import CHEST, STANDARD
from heartglass.errors import HeartglassError
from heartglass.formats.containers import hdf5
from heartglass.tables.ages import parse_ages
from heartglass.tables.columns import infer_column_type
from heartglass.tables.reader import read_cells

_CODE_LABELS = {"1dAVb": "1AVB", "RBBB": "CRBBB", "LBBB": "CLBBB", "SB": "SBRAD", "AF": "AFIB"}
_CODE_LABELS |= {"ST": "STACH", "normal_ecg": "NORM"}
# The releases order aVR, aVL and aVF differently, so those are derived and not read.
_CODE_READ_OPTIONS = {"fs": 400, "unit": "mV", "leads": ("I", "II", "III", "-", "-", "-", *CHEST)}
_SEXES = {"M": "male", "F": "female"}
# The statements of the AHA, ACC and HRS (Mason et al., 2007) in the vocabulary of PTB-XL.
_AHA_CODES = {
    "NORM": (1,), "SR": (20,), "STACH": (21,), "SBRAD": (22,), "SARRH": (23,), "PAC": (30, 31),
    "AFIB": (50,), "AFLT": (51,), "SVTAC": (55,), "PVC": (60,), "1AVB": (82,),
    "2AVB": (83, 84, 85), "3AVB": (88,), "LAFB": (101,), "LPFB": (102,), "CLBBB": (104,),
    "IRBBB": (105,), "CRBBB": (106,), "IVCD": (107,), "WPW": (108,), "RAD": (120,), "LAD": (121,),
    "LVOLT": (125,), "LAO/LAE": (140,), "RAO/RAE": (141,), "LVH": (142,), "RVH": (143,),
    "NST_": (145, 146), "NDT": (147,), "LNGQT": (148,), "AMI": (160, 166), "IMI": (161,),
    "PMI": (162,), "LMI": (163,), "ASMI": (165,),
}  # fmt: skip
_STATEMENT_OF = {str(code): label for label, codes in _AHA_CODES.items() for code in codes}


def _read_required_columns(path: Path, *required: str) -> pd.DataFrame:
    cells = read_cells(path, lambda header: set(required) <= set(header))
    if cells is None:
        raise HeartglassError(
            f"{path.name} lacks one of the columns {', '.join(required)}. Download it again."
        )
    return cells


def _has_column(path: Path, name: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return name.encode() in file.read(4096).replace(b"\0", b"")


def _parse_code_labels(cells: pd.DataFrame) -> pd.DataFrame:
    return cells.filter(list(_CODE_LABELS)).apply(infer_column_type).rename(columns=_CODE_LABELS)


def matches_code_layout(directory: Path) -> bool:
    return _has_column(directory / "exams.csv", "exam_id")


def load_code_layout(directory: Path) -> Cohort:
    """Load CODE-15%. Each HDF5 part lists its exam IDs, in a different order from exams.csv."""
    cells = _read_required_columns(
        directory / "exams.csv", "exam_id", "patient_id", "age", "is_male"
    )
    cells = cells.drop_duplicates("exam_id").set_index("exam_id").rename_axis("record")
    path_by_exam: dict[str, str] = {}
    notes = []
    for part in sorted(directory.rglob("*.hdf5")):
        try:
            with hdf5.open_tree(part) as tree:
                exams = np.asarray(tree["exam_id"][()]).astype(int).tolist()
        except HeartglassError:
            notes.append(f"{part.name} is damaged or incomplete, and was left out.")
            continue
        path_by_exam |= {str(exam): f"{part}#{row}" for row, exam in enumerate(exams)}
    labels = _parse_code_labels(cells)
    columns = {
        "path": [Path(path_by_exam.get(exam, directory)) for exam in cells.index],
        "patient": cells["patient_id"],
        "age": parse_ages(cells["age"]),
        "sex": infer_column_type(cells["is_male"]).map({1: "male", 0: "female"}),
    }
    table = pd.DataFrame(columns).join(
        [cells.filter(["death", "timey"]).apply(infer_column_type), labels]
    )
    return Cohort(table, "CODE", tuple(labels), notes=tuple(notes), reading=_CODE_READ_OPTIONS)


def matches_code_test_layout(directory: Path) -> bool:
    return (directory / "ecg_tracings.hdf5").is_file() and (directory / "attributes.csv").is_file()


def load_code_test_layout(directory: Path) -> Cohort:
    """Load CODE-test. Row i of each table describes tracing i, and each patient has one."""
    attributes = _read_required_columns(directory / "attributes.csv", "age", "sex").reset_index(
        drop=True
    )
    cells = _read_required_columns(directory / "annotations" / "gold_standard.csv", "1dAVb", "AF")
    if len(cells) != len(attributes):
        raise HeartglassError("its two tables differ in length. Download them again.")
    labels = _parse_code_labels(cells.reset_index(drop=True))
    columns = {
        "path": [directory / f"ecg_tracings.hdf5#{row}" for row in attributes.index],
        "patient": attributes.index,
        "age": parse_ages(attributes["age"]),
        "sex": attributes["sex"].map(_SEXES),
    }
    table = pd.DataFrame(columns).join(labels).rename(index=str).rename_axis("record")
    return Cohort(table, "CODE-test", tuple(labels), reading=_CODE_READ_OPTIONS)


def matches_sph_layout(directory: Path) -> bool:
    return _has_column(directory / "metadata.csv", "AHA_Code")


def load_sph_layout(directory: Path) -> Cohort:
    cells = _read_required_columns(
        directory / "metadata.csv", "ECG_ID", "AHA_Code", "Patient_ID", "Age", "Sex"
    )
    cells = cells.drop_duplicates("ECG_ID").set_index("ECG_ID").rename_axis("record")
    files = {path.stem: path for path in directory.rglob("*.h5")}
    # In "60+310;22", 310 only modifies statement 60.
    codes = (re.findall(r"(?<![+\d])\d+", cell) for cell in cells["AHA_Code"])
    statements = ([_STATEMENT_OF.get(code, f"AHA_{code}") for code in row] for row in codes)
    labels = snomed.build_label_table(statements).set_axis(cells.index)
    columns = {
        "path": [files.get(name, directory / f"{name}.h5") for name in cells.index],
        "patient": cells["Patient_ID"],
        "age": parse_ages(cells["Age"]),
        "sex": cells["Sex"].map(_SEXES),
    }
    read_options = {"fs": 500, "unit": "mV", "leads": STANDARD}
    return Cohort(pd.DataFrame(columns).join(labels), "SPH", tuple(labels), reading=read_options)
