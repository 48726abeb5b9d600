"""Paroxysmal AF from one lead in sinus rhythm: a small CNN, cross-validated by person."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import StratifiedGroupKFold
from torch import Tensor, nn
from torch.nn import functional

from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps, resample
from heartglass.files import write_atomically
from heartglass.formats import read
from heartglass.models.card import Card
from heartglass.models.model import Model
from heartglass.models.preprocessing import apply_card_filters, normalize_windows
from heartglass.runtime import OnnxNetwork
from heartglass.runtime.export import to_onnx
from heartglass.stats.diagnostic import compute_auroc_interval
from heartglass.training.augment import NoiseBank, add_noise, sample_random_crops
from heartglass.training.loop import TrainingSchedule, fit_network
from heartglass.training.networks import ResNet
from recipes.datasets import afpdb


def split_into_strips(ecg: Ecg, seconds: float) -> list[Ecg]:
    """Each lead by itself, cut into strips that do not overlap."""
    starts = np.arange(ecg.seconds // seconds) * seconds
    return [ecg.select([lead]).crop(t, t + seconds) for lead in ecg.leads for t in starts]


def train_paroxysmal(
    settings: dict[str, Any], data_directory: Path, output_directory: Path
) -> None:
    """Write a model folder for each fold, each strip's held-out score, and the AUROCs."""
    card, table = Card(**settings["card"]), afpdb.load_records(data_directory / "afpdb")
    ecgs, y_true = [read(path) for path in table["path"]], table["paroxysmal"].to_numpy()
    bank, rows = NoiseBank(data_directory / "nstdb", card.fs), []
    folds = StratifiedGroupKFold(settings["folds"], shuffle=True, random_state=0)
    for fold, (train_rows, test_rows) in enumerate(
        folds.split(table, y_true, table["person"]), start=1
    ):
        train_ecgs = [ecgs[k] for k in train_rows]
        model = _fit_model(
            settings,
            card,
            train_ecgs,
            y_true[train_rows],
            bank,
            output_directory / f"{fold}.checkpoint",
        )
        model.save(output_directory / f"fold-{fold}")
        for k in test_rows:
            metadata = (table.index[k], table["person"].iloc[k], fold, y_true[k])
            rows += [
                (*metadata, score)
                for (score,) in model.scores(split_into_strips(ecgs[k], card.seconds))
            ]
    scores = pd.DataFrame(rows, columns=["record", "person", "fold", "paroxysmal", "score"])
    write_atomically(output_directory / "scores.csv", scores.to_csv(index=False))

    people = scores.groupby("person", as_index=False).agg({"paroxysmal": "any", "score": "mean"})
    lines = []
    for name, cases in (("strip", scores), ("person", people)):
        columns = (cases["paroxysmal"].to_numpy(), cases["score"].to_numpy())
        auroc = compute_auroc_interval(*columns, pd.factorize(cases["person"])[0])
        lines.append(f"AUROC by {name}: {auroc:.2f}, n = {len(cases)}\n")
    write_atomically(output_directory / "auroc.txt", "".join(lines))


def _fit_model(
    settings: dict[str, Any],
    card: Card,
    ecgs: list[Ecg],
    y_true: np.ndarray,
    bank: NoiseBank,
    checkpoint: Path,
) -> Model:
    leads = [resample(interpolate_gaps(ecg.signal), ecg.fs, card.fs) for ecg in ecgs]
    signals = np.concatenate(leads)[:, None]
    targets = torch.from_numpy(np.repeat(y_true, list(map(len, leads)))[:, None]).float()

    def compute_batch_loss(net: nn.Module, rng: np.random.Generator) -> Tensor:
        rows = rng.integers(len(signals), size=settings["batch"])
        crops = sample_random_crops(signals, rows, card.samples, rng)
        crops = add_noise(crops, bank, rng, **settings["noise"])
        inputs = apply_card_filters(card, crops * rng.choice([-1, 1], (len(rows), 1, 1)))
        inputs = normalize_windows(card, inputs).astype(np.float32)
        logits = net(torch.from_numpy(inputs))
        return functional.binary_cross_entropy_with_logits(logits, targets[rows])

    schedule = TrainingSchedule(**settings["schedule"])
    torch.manual_seed(schedule.seed)
    # Fifty people leave no development set for early stopping, so the schedule is fixed.
    trained = fit_network(
        ResNet(1, 1, **settings["network"]), compute_batch_loss, lambda _: {}, schedule, checkpoint
    )
    return Model(OnnxNetwork(to_onnx(trained, torch.zeros(2, 1, card.samples))), card)
