"""EchoNext-Mini (Hughes et al., NEJM AI 2026): twelve echocardiographic findings from an ECG."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from heartglass.ecg.leads import STANDARD
from heartglass.errors import HeartglassError
from heartglass.models.card import make_card
from heartglass.models.model import Model
from heartglass.models.serialization import export_graph
from heartglass.models.verification import verify_model
from heartglass.runtime import OnnxNetwork
from heartglass.runtime.torch_network import TorchNetwork

WEIGHTS_FILE, SCALING_FILE = "weights.pt", "waveform_normalization_params.json"
_SOURCE = "7-EchoNext Minimodel/models/echonext_multilabel_minimodel in PierreElias/IntroECG"
# In the order of the network's outputs.
_LABEL_DESCRIPTIONS = {
    "LVSD": "Left ventricular ejection fraction of 45% or less",
    "LV wall thickening": "Left ventricular wall thickness of 13 mm or more",
    "Aortic stenosis": "Aortic stenosis",
    "Aortic regurgitation": "Aortic regurgitation",
    "Mitral regurgitation": "Mitral regurgitation",
    "Tricuspid regurgitation": "Tricuspid regurgitation",
    "Pulmonary regurgitation": "Pulmonary regurgitation",
    "RV dysfunction": "Right ventricular systolic dysfunction",
    "Pericardial effusion": "Pericardial effusion",
    "Raised PA pressure": "Pulmonary artery systolic pressure of 45 mmHg or more",
    "Raised TR velocity": "Tricuspid regurgitation peak velocity of 3.2 m/s or more",
    "Structural heart disease": "Any structural heart disease",
}
# Name, mean, SD, and the authors' substitute for a missing value: 0, or their median.
# They exclude patients of unknown age or sex, so those have no substitute.
_COVARIATES = (
    ("male", 0, 1, None),
    ("age", 61.2697, 16.0088, None),
    ("heart_rate", 83.3790, 20.3887, 81),
    ("atrial_rate", 89.2272, 44.4354, 0),
    ("pr", 142.8808, 57.7410, 0),
    ("qrs", 94.8093, 21.8720, 90),
    ("qtc_bazett", 452.8797, 40.0915, 449),
)
_CARD = {
    "name": "echonext",
    "description": "EchoNext-Mini (Hughes et al., NEJM AI 2026), imported from the authors' files.",
    "fs": 250,
    "seconds": 10,
    "leads": STANDARD,
    "unit": "4.88uV",
    "decimation": 2,
    "median_baseline_samples": (51, 151),
    "tabular": [
        {"name": name, "mean": mean, "sd": sd, "default": default}
        for name, mean, sd, default in _COVARIATES
    ],
    "labels": tuple(_LABEL_DESCRIPTIONS),
    "label_descriptions": _LABEL_DESCRIPTIONS,
    "uncalibrated": tuple(_LABEL_DESCRIPTIONS),
    "min_age": 18,
    "exclusions": ("paced", "poor-quality"),
}


def _build_conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv1d:
    return nn.Conv1d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


# Attribute names are the checkpoint's keys.
class _ResidualUnit(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = _build_conv(inputs, outputs, 7, stride), nn.BatchNorm1d(outputs)
        self.conv2, self.bn2 = _build_conv(outputs, outputs, 7), nn.BatchNorm1d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend(
                [_build_conv(inputs, outputs, 1, stride), nn.BatchNorm1d(outputs)]
            )

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return torch.relu(residual + self.downsample(x))


def _build_stage(inputs: int, outputs: int, unit_count: int) -> nn.Sequential:
    return nn.Sequential(
        *(_ResidualUnit(outputs if index else inputs, outputs) for index in range(unit_count))
    )


class EchoNextNetwork(nn.Module):
    """A 1-D ResNet-34 whose pooled features and seven tabular values feed one linear layer."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = _build_conv(12, 16, 15, 2), nn.BatchNorm1d(16)
        self.pool = nn.MaxPool1d(3, 2, 1)
        self.layer1, self.layer2 = _build_stage(16, 16, 3), _build_stage(16, 32, 4)
        self.layer3, self.layer4 = _build_stage(32, 64, 6), _build_stage(64, 128, 3)
        self.output = nn.Linear(2 * 128 + len(_COVARIATES), len(_LABEL_DESCRIPTIONS))

    def forward(self, signal: Tensor, table: Tensor) -> Tensor:
        x = self.pool(self.bn1(self.conv1(signal)).relu())
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        logits: Tensor = self.output(torch.cat([x.mean(2), x.amax(2), table], dim=1))
        return logits


def import_echonext(directory: Path) -> Model:
    for name in (WEIGHTS_FILE, SCALING_FILE):
        if not (directory / name).is_file():
            raise HeartglassError(f"{directory}: has no {name}. Download {_SOURCE}.")
    card = make_card(_CARD | _read_scaling(directory / SCALING_FILE))
    module = Model(TorchNetwork(_load_network(directory / WEIGHTS_FILE)), card)
    verify_model(module)
    return Model(OnnxNetwork(export_graph(module)), card)


def _read_scaling(path: Path) -> dict[str, Any]:
    keys = {"clip_min": "lowerbound", "clip_max": "upperbound", "mean": "mean", "sd": "std"}
    try:
        scaling = json.loads(path.read_bytes())
        return {field: scaling[key] for field, key in keys.items()}
    except (OSError, ValueError, RecursionError, LookupError, TypeError) as error:
        raise HeartglassError(
            f"{path}: must be a JSON object with {', '.join(keys.values())}. Download it again."
        ) from error


def _load_network(path: Path) -> EchoNextNetwork:
    network = EchoNextNetwork()
    try:
        network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True)["model"])
    except Exception as error:  # torch raises many types for a corrupt or foreign file.
        raise HeartglassError(
            f"{path}: not the weights of EchoNext-Mini ({type(error).__name__}). Download it "
            "again; a file of a few hundred bytes is a Git LFS pointer."
        ) from error
    return network
