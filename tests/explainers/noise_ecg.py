"""A white-noise ECG with fixed wave boundaries, for tests that need no delineation."""

import numpy as np

import heartglass as hg
from heartglass.ecg.leads import INDEPENDENT
from heartglass.explainers.context import ExplanationContext
from heartglass.waves.beats import Beats


def make_regular_beats(seconds=4):
    r = np.arange(seconds) + 0.5
    p_waves = np.c_[r - 0.2, r - 0.1]
    return Beats(*p_waves.T, r - 0.04, r, r + 0.05, r + 0.35, p_waves, r > 0, {})


def make_empty_beats():
    return make_regular_beats(0)


def make_noise_ecg(fs=100, seconds=4):
    signal = np.random.default_rng(0).standard_normal((8, fs * seconds))
    return hg.Ecg(signal, fs, INDEPENDENT).completed()


def make_noise_context(model=None, ecg=None, beats=None):
    model = model or hg.wrap(lambda x: x.mean(axis=2), fs=100, seconds=4, leads="II", labels="a")
    ecg = make_noise_ecg() if ecg is None else ecg
    return ExplanationContext(
        model, ecg, 0, make_regular_beats(int(ecg.seconds)) if beats is None else beats
    )
