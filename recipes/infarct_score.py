"""The score for recent infarction: the mean of one small network per cross-validation fold."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from heartglass.clinical.measurements import measure
from heartglass.clinical.red_flags.infarct_score import FEATURE_SHAPE, extract_features
from heartglass.files import write_atomically
from heartglass.formats import read
from heartglass.runtime.export import to_onnx
from heartglass.training.loop import TrainingSchedule, fit_network
from recipes.datasets import ptbdb
from recipes.datasets.resting import DATASETS, load_split_table, read_infarct_stages

_POSITIVE_GROUPS = ("ptbdb-day-1", "ptbdb-day-5", "ptbdb-day-14", "stage-1-or-2")
_POSITIVE_ROWS, _NEGATIVE_ROWS, _FOLD_COUNT = 32, 128, 5


class InfarctNetwork(nn.Module):
    """(batch, leads, features) to two logits: a recent infarct, and anterior against inferior."""

    def __init__(self) -> None:
        super().__init__()
        lead_count, feature_count = FEATURE_SHAPE
        # The leads share one encoder, so an infarct in one wall teaches its shape for all walls.
        self.body = nn.Sequential(
            *(nn.Linear(feature_count, 24), nn.ReLU(), nn.Linear(24, 6), nn.Flatten()),
            *(nn.Dropout(0.1), nn.Linear(6 * lead_count, 32), nn.ReLU(), nn.Dropout(0.2)),
        )
        self.head = nn.Linear(32, 2)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.head(self.body(torch.asinh(x)))
        return output


class Ensemble(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([member(x) for member in self]).mean(dim=0)


def _iter_record_groups(data: Path, counts: dict[str, int]) -> Iterator[pd.DataFrame]:
    """Tables of non-test records with a `group`. `anterior` is NaN unless one wall is infarcted."""
    table = ptbdb.read_record_table(data / "ptbdb").query("not is_test and not 14 < days <= 30")
    group = pd.cut(table["days"], [-1, 1, 5, 14], labels=_POSITIVE_GROUPS[:3]).astype(object)
    anterior = table["wall"].str[:4].map({"ante": 1, "infe": 0, "post": 0})
    yield table.assign(group=group.fillna("ptbdb-other"), anterior=anterior)
    for dataset in DATASETS:
        table = load_split_table(data, dataset, "train", "development")
        table = table.assign(patient=dataset + table["patient"].astype(str))
        if dataset == "ptbxl":
            anterior = table.filter(["AMI", "ASMI", "ALMI"]).any(axis=1)
            inferior = table.filter(["IMI", "ILMI", "IPMI", "IPLMI", "PMI"]).any(axis=1)
            table = table.assign(anterior=anterior.astype(float).where(anterior != inferior))
            is_recent = read_infarct_stages(data, table).isin(["I", "I-II", "II"])
            yield table[is_recent].assign(group="stage-1-or-2")
            table = table[~is_recent]
        yield table[: counts[dataset]].assign(group="unselected")
        for label in table.columns.intersection(list(counts)):
            yield table[table[label]][: counts[label]].assign(group=label)


def load_examples(data: Path, counts: dict[str, int]) -> pd.DataFrame:
    """A row per record, with its `features` and its patient's `fold`."""
    table = pd.concat(_iter_record_groups(data, counts), ignore_index=True).drop_duplicates("path")
    features = [extract_features(measure(read(path))) for path in table["path"]]
    fold = pd.factorize(table["patient"])[0] % _FOLD_COUNT
    table = table[["path", "group", "anterior"]].assign(features=features, fold=fold)
    return table.dropna(subset="features")


def fit_member(examples: pd.DataFrame, settings: dict[str, Any], checkpoint: Path) -> nn.Module:
    features = torch.from_numpy(np.stack(list(examples["features"])))
    is_positive = examples["group"].isin(_POSITIVE_GROUPS).to_numpy()
    targets = torch.tensor(np.column_stack([is_positive, examples["anterior"]])).float()
    weights = examples["group"].map(settings["weights"]).to_numpy()
    pools = ((weights * is_positive, _POSITIVE_ROWS), (weights * ~is_positive, _NEGATIVE_ROWS))

    def compute_loss(net: nn.Module, rng: np.random.Generator) -> Tensor:
        rows = np.concatenate([rng.choice(len(w), count, p=w / w.sum()) for w, count in pools])
        x, y = features[rows], targets[rows]
        gains = (0.2 * torch.randn_like(x[:, :1, :1]) + 0.15 * torch.randn_like(x[..., :1])).exp()
        logits = net(x * gains + 0.3 * torch.randn_like(x))
        return binary_cross_entropy_with_logits(logits, y.nan_to_num(), ~y.isnan() * 1.0)

    torch.manual_seed(0)
    schedule = TrainingSchedule(**settings["schedule"])
    return fit_network(InfarctNetwork(), compute_loss, lambda net: {}, schedule, checkpoint)


def fit_ensemble(examples: pd.DataFrame, settings: dict[str, Any], output_directory: Path) -> None:
    """Write `infarct_score.onnx`, and each record's out-of-fold logits to `infarct_score.csv`."""
    members, tables = Ensemble(), []
    for fold, held_out in examples.groupby("fold"):
        checkpoint = output_directory / f"infarct_score_{fold}.checkpoint"
        members.append(fit_member(examples[examples["fold"] != fold], settings, checkpoint))
        logits = members[-1](torch.from_numpy(np.stack(list(held_out["features"])))).numpy(
            force=True
        )
        table = held_out.drop(columns="features")
        tables.append(table.assign(logit=logits[:, 0], anterior_logit=logits[:, 1]))
    graph = to_onnx(members, (np.zeros((2, *FEATURE_SHAPE), np.float32),))
    write_atomically(output_directory / "infarct_score.onnx", graph)
    write_atomically(output_directory / "infarct_score.csv", pd.concat(tables).to_csv().encode())


def train_infarct_score(
    settings: dict[str, Any], data_directory: Path, output_directory: Path
) -> None:
    fit_ensemble(load_examples(data_directory, settings["records"]), settings, output_directory)
