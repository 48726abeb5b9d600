"""The median amplitude of 200 ECGs of each hospital, which the cohort amplitude check tests."""

import pandas as pd

import heartglass as hg
from heartglass.ecg.scale import measure_amplitude_mv


def run_benchmark(data):
    medians = {
        name: pd.Series(map(measure_amplitude_mv, hg.load_cohort(data / name).sample(200))).median()
        for name in ("ptbxl", "chapman", "georgia100")
    }
    return pd.DataFrame({"median, mV": medians})
