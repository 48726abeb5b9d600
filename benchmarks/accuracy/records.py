"""The records that the accuracy tables are measured on."""

import heartglass as hg
from heartglass.clinical.quality import assess_quality
from heartglass.clinical.red_flags import detect_red_flags
from heartglass.datasets.cohort import Cohort
from heartglass.datasets.layouts import ptbxl


def load_ptbxl_fold(data, fold=ptbxl.TEST_FOLD):
    """One fold as a table of paths, age, sex and labels."""
    table = ptbxl.read_record_table(data / "ptbxl").query(f"fold == {fold}")
    return table[["path", "age", "sex"]].join(ptbxl.read_label_table(data / "ptbxl", table))


def read_ecgs(table):
    for path, age, sex in table[["path", "age", "sex"]].values:
        ecg = hg.read(path)
        yield hg.Ecg(ecg.signal, ecg.fs, ecg.leads, age=age, sex=("male", "female")[sex])


def find_red_flags(ecg):
    """The flags that `interpret` gives, without running a diagnostic model."""
    measurements = hg.measure(ecg.completed())
    return detect_red_flags(measurements, assess_quality(measurements))


def read_resting_ecgs(table):
    """The ECGs of a cohort table, with its ages and sexes."""
    return iter(Cohort(table, ""))
