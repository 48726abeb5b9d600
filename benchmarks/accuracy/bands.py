"""Attribution to the correct band for single-band models, on lead II of 40 Chapman ECGs.

Each model returns the standard deviation after a Butterworth band-pass over the middle half of its
band. The last column is the largest relative difference between the summed values and the output.
"""

from itertools import islice, pairwise

import numpy as np
import pandas as pd
from scipy import signal

import heartglass as hg
from heartglass.explainers.masking.spectra import compute_equal_area_edges, compute_mean_spectrum

FS = 500


def _build_band_model(low, high):
    # Limit the width of the top band, whose centre would contain almost no ECG power.
    width = min(high, 3 * low or high) - low
    passband = [low + width / 4, low + 3 * width / 4]
    sections = signal.butter(3, passband, "bandpass", fs=FS, output="sos")
    # The taper suppresses the filter's edge transients, which depend on all frequencies.
    taper = signal.windows.hann(10 * FS)
    return hg.wrap(
        lambda x: 1000 * signal.sosfiltfilt(sections, x * taper).std(axis=2),
        fs=FS, seconds=10, leads=["II"], labels=["size"], outputs="values",
    )  # fmt: skip


def run_benchmark(data):
    ecgs = [ecg.select(["II"]) for ecg in islice(hg.load_cohort(data / "chapman"), 40)]
    edges, rows = compute_equal_area_edges(compute_mean_spectrum(ecgs, ["II"]), 6), {}
    for band, (low, high) in enumerate(pairwise(edges)):
        model = _build_band_model(low, high)
        values = hg.explain_bands(model, ecgs, "size", edges=edges).values
        percent = 100 * values.iloc[:, band] / values.abs().sum(axis=1)
        # Removing all bands gives output 0, so the values must sum to the output.
        change = model.predict(ecgs)["size"]
        rows[values.columns[band]] = {
            "mean share, %": percent.mean(),
            "lowest share, %": percent.min(),
            "error of the sum, relative": np.abs(values.sum(axis=1) / change - 1).max(),
        }
    return pd.DataFrame.from_dict(rows, orient="index")
