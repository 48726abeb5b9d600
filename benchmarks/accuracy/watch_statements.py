"""What `interpret` states for each class of CinC 2017's single-lead strips, in percent."""

import pandas as pd

import heartglass as hg
from heartglass.datasets.layouts import cinc2017
from heartglass.interpretation.reading import read_statements

_MAX_STRIPS_PER_CLASS = 200


def summarize_reading(reading):
    codes = {statement.code for statement in reading.statements}
    return {
        "normal": reading.status == "normal",
        "AF or flutter": bool(codes & {"AFIB", "AFLT"}),
        "bradycardia or tachycardia": bool(codes & {"SBRAD", "STACH", "SVTAC"}),
        "ectopy": bool(codes & {"PAC", "PVC"}),
        "conduction or QT": bool(codes & {"1AVB", "2AVB", "3AVB", "SHORT_PR", "IVCD", "LNGQT"}),
        "unspecific": bool(codes & {"OTHER", "UNDETERMINED"}),
        "urgent": reading.status == "urgent",
        "no diagnosis": reading.status == "no diagnosis",
    }


def run_benchmark(data, part="test"):
    table = cinc2017.read_record_table(data / "cinc2017")
    table = table[table["part"] == part].groupby("label").head(_MAX_STRIPS_PER_CLASS)
    rows = [summarize_reading(read_statements(hg.read(path))) for path in table["path"]]
    by_class = pd.DataFrame(rows, table.index).groupby(table["label"])
    return (100 * by_class.mean()).round(1).assign(strips=by_class.size())
