"""Small networks in common architectural styles. Each ignores the last of its three leads."""

import warnings

import numpy as np
import torch
from torch import nn

import heartglass as hg
from heartglass.ecg.filters import resample
from heartglass.training import networks

LEADS, LABELS, FS, SECONDS = ("II", "V1", "V5"), ("a", "b"), 100, 4
CARD = {"fs": FS, "seconds": SECONDS, "leads": LEADS, "labels": LABELS}


def extract_strip(ecg, start_s=0.0, seconds=SECONDS):
    """A segment of a real ECG, with these networks' leads and sampling rate."""
    signal = resample(ecg.select(LEADS).crop(start_s, start_s + seconds).signal, ecg.fs, FS)
    return hg.Ecg(signal, FS, LEADS, age=60, sex="female")


def build_network(factory, *args, seed=0, **options):
    """A network in evaluation mode, with BatchNorm statistics that are not the identity."""
    torch.manual_seed(seed)
    net = factory(*args, **options)
    for layer in net.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.05)
            layer.running_var.uniform_(0.05, 0.2)
            nn.init.uniform_(layer.weight, 0.5, 1.5)
            nn.init.normal_(layer.bias, 0, 0.2)
    return net.eval()


def wrap_network(net, **card):
    return hg.wrap(net, **{**CARD, **card})


def export_onnx(net, path, *inputs, **options):
    """Export as a user would: the batch size is fixed unless `options` make it dynamic."""
    inputs = inputs or (torch.zeros(1, len(LEADS), FS * SECONDS),)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(net, inputs, path, dynamo=False, **options)
    return path


def as_batch(ecg):
    return torch.tensor(ecg.signal)[None]


class Plain(nn.Module):
    def __init__(self, bias=True):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv1d(2, 6, 7, padding=3, bias=bias),
            nn.ReLU(),
            nn.MaxPool1d(2),
            nn.Conv1d(6, 8, 5, padding=2, bias=bias),
            nn.ReLU(),
        )
        self.head = nn.Linear(8, 2, bias=bias)

    def forward(self, x):
        return 20 * self.head(self.features(x[:, :2]).mean(2))


class SharedRelu(nn.Module):
    """torchvision's style: one in-place ReLU used throughout, and an in-place residual sum."""

    def __init__(self):
        super().__init__()
        self.stem, self.one, self.two = (nn.Conv1d(n, 6, 5, padding=2) for n in (2, 6, 6))
        self.norms = nn.ModuleList(nn.BatchNorm1d(6) for _ in range(3))
        self.relu = nn.ReLU(inplace=True)
        self.pool = nn.AdaptiveAvgPool1d(1)
        self.head = nn.Linear(6, 2)

    def forward(self, x):
        x = self.relu(self.norms[0](self.stem(x[:, :2])))
        out = self.norms[2](self.two(self.relu(self.norms[1](self.one(x)))))
        out += x
        return self.head(self.pool(self.relu(out)).squeeze(-1))


class Inception(nn.Module):
    def __init__(self):
        super().__init__()
        self.branches = nn.ModuleList(nn.Conv1d(2, 3, k, padding="same") for k in (5, 11, 21))
        self.pooled = nn.Sequential(nn.MaxPool1d(3, 1, 1), nn.Conv1d(2, 3, 1))
        self.norm = nn.BatchNorm1d(12)
        self.head = nn.Linear(24, 2)

    def forward(self, x):
        x = torch.cat([branch(x[:, :2]) for branch in (*self.branches, self.pooled)], 1)
        x = self.norm(x).relu()
        return self.head(torch.cat([x.mean(2), x.amax(2)], 1))


class Lstm(nn.Module):
    """Time first, ten samples a step."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(20, 6, batch_first=True, bidirectional=True)
        self.head = nn.Linear(12, 2)

    def forward(self, x):
        return 20 * self.head(self.lstm(5 * x[..., :2].reshape(x.shape[0], -1, 20))[0].mean(1))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv1d(2, 8, 10, 10)
        self.token = nn.Parameter(torch.randn(1, 1, 8))
        self.positions = nn.Parameter(0.2 * torch.randn(1, 41, 8))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(8, 2, 16, 0.1, "gelu", batch_first=True) for _ in range(2)
        )
        self.head = nn.Linear(8, 2)

    def embed_tokens(self, x):
        patches = self.patches(8 * x[:, :2]).transpose(1, 2)
        return torch.cat([self.token.expand(x.shape[0], -1, -1), patches], 1) + self.positions

    def forward(self, x):
        x = self.embed_tokens(x)
        for layer in self.layers:
            x = layer(x)
        return 10 * self.head(x[:, 0])


class WithPreprocessing(nn.Module):
    """Applies `function` to the signal before `net`."""

    def __init__(self, function, net):
        super().__init__()
        self.function, self.net = function, net

    def forward(self, x):
        return self.net(self.function(x))


class WithTable(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = Plain().features
        self.head = nn.Sequential(nn.Linear(10, 8), nn.ReLU(), nn.Linear(8, 2))

    def forward(self, x, table):
        return self.head(torch.cat([20 * self.features(x[:, :2]).mean(2), table], 1))


def build_attention_pooled():
    net = networks.ResNet(2, 2, stem=(6, 7, 2), units=[(8, 5, 2)], pooling="attention")
    return WithPreprocessing(lambda x: x[:, :2], net)


def score_with_numpy(x):
    return np.stack([np.abs(x[:, 0]).mean(1) * 30 - 2, (x[:, 0] * x[:, 1]).mean(1) * 50], 1)


def build_named_model(name, directory):
    """A wrapped model, and its scores as a torch function of (batch, leads, samples) in mV."""
    factories = {
        "plain": Plain,
        "shared-relu": SharedRelu,
        "inception": Inception,
        "transformer": Transformer,
        "attention-pooled": build_attention_pooled,
    }
    if name in factories:
        net = build_network(factories[name])
        return wrap_network(net), net
    if name == "lstm":
        net = build_network(Lstm)
        return wrap_network(net, layout="NTC"), lambda x: net(x.transpose(1, 2))
    if name == "tabular":
        net = build_network(WithTable)
        model = wrap_network(net, tabular=[{"name": "age", "mean": 50, "sd": 20}, "female"])
        return model, lambda x: net(x, torch.tensor([[0.5, 1.0]]).expand(len(x), -1))
    if name == "callable":
        return wrap_network(score_with_numpy), lambda x: torch.tensor(score_with_numpy(x.numpy()))
    net = build_network(SharedRelu)
    if name == "time-first":
        return wrap_network(
            WithPreprocessing(lambda x: x.transpose(1, 2), net).eval(), layout="NTC"
        ), net
    if name == "microvolts":
        return wrap_network(WithPreprocessing(lambda x: x / 1000, net).eval(), unit="uV"), net
    assert name == "onnx-fixed-batch"
    return wrap_network(export_onnx(net, directory / "net.onnx", torch.zeros(2, 3, 400))), net


NAMES = (
    *("plain", "shared-relu", "inception", "lstm", "transformer", "attention-pooled"),
    *("time-first", "microvolts", "tabular", "onnx-fixed-batch", "callable"),
)
