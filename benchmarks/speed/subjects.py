"""The benchmarked models, each as a `Model` and a torch module, and their input ECGs."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import nn

import heartglass as hg
from benchmarks.speed import networks
from benchmarks.speed.inputs import get_echonext_directory, get_lbbb_path, list_record_paths
from heartglass.ecg.filters import resample
from heartglass.ecg.leads import STANDARD
from heartglass.models.card import Card
from heartglass.models.published import echonext
from heartglass.runtime import OnnxNetwork
from heartglass.runtime.torch_network import TorchNetwork

_LABELS = ("a", "b", "c", "d", "e")
_CALIBRATION_ECGS = 16


@dataclass(frozen=True, eq=False)
class BenchmarkModel:
    """`features` is the module's last layer with a time axis, which Grad-CAM reads.

    `card` is set for a model that has preprocessing after the linear filters.
    """

    name: str
    module: nn.Module
    features: nn.Module
    ecg: hg.Ecg
    card: Card | None = None

    def build_model(self) -> hg.Model:
        """A new `Model` with cold caches."""
        if self.name == "bundled":
            bundled = hg.load_model("twelve-lead")
            return hg.Model(OnnxNetwork(bundled.network.graph), bundled.card)
        if self.card:
            return hg.Model(TorchNetwork(self.module), self.card)
        return hg.wrap(self.module, fs=self.ecg.fs, seconds=10, leads=STANDARD, labels=_LABELS)

    def normalize(self, signals: np.ndarray) -> torch.Tensor:
        """The peers' network input, from SciPy's fastest running median, which is the 1-D one."""
        if not (card := self.card):
            return torch.from_numpy(signals)
        baseline = signals
        for width in card.median_baseline_samples:
            padded = np.pad(baseline, [(0, 0), (0, 0), (0, width // 2)])
            medians = ndimage.median_filter(padded.ravel(), width, mode="constant")
            baseline = medians.reshape(padded.shape)[..., : signals.shape[-1]]
        low, high, mean, sd = np.float32([card.clip_min, card.clip_max, card.mean, card.sd])[
            ..., None
        ]
        return torch.from_numpy(((signals - baseline).clip(low, high) - mean) / sd)

    def run_eager(self, signals: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return self.module(self.normalize(signals)).numpy()


class _FixedTableModule(nn.Module):
    """Holds the tabular inputs at their means, so that neither side's time includes `measure`."""

    def __init__(self, network: nn.Module, column_count: int) -> None:
        super().__init__()
        self.network, self._column_count = network, column_count

    def forward(self, signal: torch.Tensor) -> torch.Tensor:
        return self.network(signal, signal.new_zeros(signal.shape[0], self._column_count))


def _build_echonext() -> BenchmarkModel:
    card = hg.import_model("echonext", get_echonext_directory()).card
    network = echonext.EchoNextNetwork()
    checkpoint = torch.load(get_echonext_directory() / echonext.WEIGHTS_FILE, "cpu")
    network.load_state_dict(checkpoint["model"])
    module = _FixedTableModule(network, len(card.tabular)).eval().requires_grad_(False)
    ecg = read_resampled(get_lbbb_path(), card.fs * card.decimation)
    card = card.model_copy(update={"tabular": ()})
    return BenchmarkModel("echonext", module, network.layer4, ecg, card)


def read_resampled(path: Path, fs: float) -> hg.Ecg:
    """Resample in advance, so that the peers' timings exclude it."""
    ecg = hg.read(path)
    return hg.Ecg(resample(ecg.signal, ecg.fs, fs), fs, ecg.leads)


@cache
def build_subject(name: str) -> BenchmarkModel:
    torch.manual_seed(0)
    if name == "echonext":
        return _build_echonext()
    if name == "bundled":
        eager = networks.EagerOnnxModule(hg.load_model("twelve-lead").network.graph).eval()
        return BenchmarkModel(
            name, eager.requires_grad_(False), eager.layers[-2], hg.read(get_lbbb_path())
        )
    factory, fs, features = {
        "residual": (networks.build_resnet, 250, "units"),
        "inception": (networks.Inception, 100, "merge"),
        "plain": (networks.Plain, 250, "blocks"),
    }[name]
    module = factory(len(_LABELS))
    # The weights are random. BatchNorm statistics from real ECGs keep each ReLU about 50% active.
    signals = np.stack(
        [read_resampled(path, fs).signal for path in list_record_paths(_CALIBRATION_ECGS)]
    )
    torch.optim.swa_utils.update_bn([torch.tensor(signals)], module)
    module.eval().requires_grad_(False)
    return BenchmarkModel(
        name, module, getattr(module, features), read_resampled(get_lbbb_path(), fs)
    )
