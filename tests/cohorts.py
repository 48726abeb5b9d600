"""Small synthetic ECG cohorts on disk, and a small network to train on them."""

from functools import cache

import numpy as np
import pandas as pd

import heartglass as hg
from tests.synthetic import LEADS, synthesize_ecg

FS, SECONDS = 125, 5


def write_record(path, ecg):
    """Write `ecg` as a WFDB record at 1 µV resolution."""
    stem, count = path.stem, len(ecg.leads)
    lines = [f"{stem} {count} {ecg.fs:g} {ecg.samples}"]
    lines += [f"{stem}.dat 16 1000/mV 16 0 0 0 0 {lead}" for lead in ecg.leads]
    digits = np.rint(1000 * ecg.signal).astype("<i2")
    sums = digits.sum(axis=1, dtype=np.int16)
    lines[1:] = [
        x.replace(" 0 0 0 0", f" 0 {d[0]} {s} 0")
        for x, d, s in zip(lines[1:], digits, sums, strict=True)
    ]
    path.write_text("\n".join(lines) + "\n")
    digits.T.tofile(path.with_suffix(".dat"))


@cache
def make_patients(count, seed=0):
    """A third of the patients have a wide QRS and, independently, a quarter a left axis."""
    rng, number = np.random.default_rng(seed), np.arange(count)
    table = pd.DataFrame(
        {
            "patient": [f"MRN{seed}x{n:04}" for n in number],
            "age": rng.integers(30, 90, count),
            "sex": rng.choice(["F", "M"], count),
            "qrs": np.where(number % 3 == 0, 150, 90) + rng.integers(-10, 11, count),
            "axis": np.where(number % 4 == 1, -50, 45) + rng.integers(-10, 11, count),
        }
    )
    ecgs = [
        synthesize_ecg(rng.uniform(58, 85), qrs=qrs, axis=axis, fs=FS, seconds=SECONDS).select(
            LEADS
        )
        for qrs, axis in table[["qrs", "axis"]].values
    ]
    gains = rng.lognormal(0, 0.1, (count, len(LEADS), 1))
    return table, [e.with_signal(g * e.signal) for e, g in zip(ecgs, gains, strict=True)]


def write_cohort(directory, table, ecgs):
    directory.mkdir(exist_ok=True)
    paths = [f"{n}_{patient}.hea" for n, patient in enumerate(table["patient"])]
    for path, ecg in zip(paths, ecgs, strict=True):
        write_record(directory / path, ecg)
    table.assign(path=paths).to_csv(directory / "cohort.csv", index=False)
    return directory / "cohort.csv"


def build_network(seed=0):
    import torch
    from torch import nn

    torch.manual_seed(seed)
    first = nn.Sequential(nn.Conv1d(8, 12, 9, 2), nn.ReLU())
    second = nn.Sequential(nn.Conv1d(12, 12, 5, 4), nn.ReLU())
    head = [nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(12, 8), nn.Tanh(), nn.Linear(8, 1)]
    return nn.Sequential(first, second, *head)


def train_network(ecgs, y_true, steps=60):
    import torch

    net, signals = build_network(), torch.from_numpy(np.stack([ecg.signal for ecg in ecgs]))
    targets, optimizer = (
        torch.tensor(np.array(y_true, "f4")),
        torch.optim.Adam(net.parameters(), 0.02),
    )
    for _ in range(steps):
        optimizer.zero_grad()
        logits = net(signals[..., : 2 * FS])[:, 0]
        torch.nn.functional.binary_cross_entropy_with_logits(logits, targets).backward()
        optimizer.step()
    return net


def wrap_model(net, **card):
    return hg.wrap(net, fs=FS, seconds=SECONDS, leads=LEADS, **{"labels": ["wide"], **card})


def score_qrs_area(signals):
    """A black-box model: a linear function of the fraction of V2 samples below -0.3 mV."""
    return 150 * ((signals[:, 3] < -0.3).mean(axis=1, keepdims=True) - 0.055)
