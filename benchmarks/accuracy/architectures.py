"""Small networks in six published styles, each with the submodules that end its blocks."""

from itertools import pairwise

import torch
from torch import nn

LEAD_COUNT, SAMPLE_COUNT, WIDTH = 3, 400, 16


class Residual(nn.Module):
    def __init__(self, body, shortcut=None, activation=None):
        super().__init__()
        self.body, self.shortcut = body, shortcut or nn.Identity()
        self.activation = activation or nn.Identity()

    def forward(self, x):
        return self.activation(self.body(x) + self.shortcut(x))


class SqueezeExcitation(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gate = nn.Sequential(nn.Linear(width, 4), nn.ReLU(), nn.Linear(4, width), nn.Sigmoid())

    def forward(self, x):
        return x * self.gate(x.mean(2))[:, :, None]


class MultiBranch(nn.Module):
    """The module of InceptionTime, or with `separable` that of XceptionTime."""

    def __init__(self, inputs, outputs, separable):
        super().__init__()
        width = outputs // 4
        self.bottleneck = nn.Conv1d(inputs, width, 1)
        self.branches = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(width, width, kernel, padding="same", groups=width if separable else 1),
                nn.Conv1d(width, width, 1) if separable else nn.Identity(),
            )
            for kernel in (19, 9, 5)
        )
        self.pooled = nn.Sequential(nn.MaxPool1d(3, 1, 1), nn.Conv1d(inputs, width, 1))
        self.norm = nn.Sequential(nn.BatchNorm1d(outputs), nn.ReLU())

    def forward(self, x):
        narrow = self.bottleneck(x)
        return self.norm(torch.cat([*(f(narrow) for f in self.branches), self.pooled(x)], 1))


class Classifier(nn.Module):
    def __init__(self, stem, blocks, head):
        super().__init__()
        self.stem, self.blocks, self.head = stem, nn.Sequential(*blocks), head

    def forward(self, x):
        return self.head(self.blocks(self.stem(x)))


def build_conv(inputs, outputs, kernel, stride=1):
    layers = nn.Conv1d(inputs, outputs, kernel, stride, kernel // 2), nn.BatchNorm1d(outputs)
    return nn.Sequential(*layers, nn.ReLU())


def build_pooled_head(width):
    return nn.Sequential(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(width, 1))


def build_resnet(gated=False):
    def build_unit(inputs, outputs):
        stride = 1 if inputs == outputs else 2
        body = [build_conv(inputs, outputs, 5, stride), build_conv(outputs, outputs, 5)[:2]]
        body += [SqueezeExcitation(outputs)] * gated
        shortcut = nn.Conv1d(inputs, outputs, 1, stride) if stride > 1 else None
        return Residual(nn.Sequential(*body), shortcut, nn.ReLU())

    widths = [(8, 8), (8, 12), (12, 16), (16, 24)]
    stages = [nn.Sequential(build_unit(a, b), build_unit(b, b)) for a, b in widths]
    stem = nn.Sequential(build_conv(LEAD_COUNT, 8, 7, 2), nn.MaxPool1d(2))
    return Classifier(stem, stages, build_pooled_head(24))


def build_branched_block(widths, separable):
    modules = [MultiBranch(a, b, separable) for a, b in pairwise(widths)]
    return Residual(nn.Sequential(*modules), nn.Conv1d(widths[0], widths[-1], 1), nn.ReLU())


def build_inception_time():
    blocks = [build_branched_block([n, *[WIDTH] * 3], False) for n in (LEAD_COUNT, WIDTH)]
    return Classifier(nn.Identity(), blocks, build_pooled_head(WIDTH))


def build_xception_time():
    """Its head is three 1x1 convolutions, which narrow to the logits before the last pooling."""
    blocks = [build_branched_block(widths, True) for widths in ([LEAD_COUNT, 8, 16], [16, 24, 32])]
    head = [nn.AdaptiveAvgPool1d(50), build_conv(32, 16, 1), build_conv(16, 8, 1)]
    head += [nn.Conv1d(8, 1, 1), nn.AdaptiveAvgPool1d(1), nn.Flatten()]
    return Classifier(nn.Identity(), blocks, nn.Sequential(*head))


class PatchTokens(nn.Module):
    """A class token, then a token per patch of all leads, as in a vision transformer."""

    def __init__(self):
        super().__init__()
        self.patches = nn.Conv1d(LEAD_COUNT, WIDTH, 20, 20)
        self.token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.positions = nn.Parameter(0.02 * torch.randn(SAMPLE_COUNT // 20 + 1, WIDTH))

    def forward(self, x):
        patches = self.patches(x).transpose(1, 2)
        return torch.cat([self.token.expand(x.shape[0], -1, -1), patches], 1) + self.positions


class LeadTokens(nn.Module):
    """A token per lead and patch, with a separator at both ends of each lead, as in ST-MEM."""

    def __init__(self):
        super().__init__()
        self.patches = nn.Linear(25, WIDTH)
        self.separator = nn.Parameter(torch.zeros(WIDTH))
        self.leads = nn.Parameter(0.2 * torch.randn(LEAD_COUNT, 1, WIDTH))

    def forward(self, x):
        patches = self.patches(x.reshape(x.shape[0], LEAD_COUNT, -1, 25))
        separator = self.separator.expand(x.shape[0], LEAD_COUNT, 1, -1)
        return (torch.cat([separator, patches, separator], 2) + self.leads).flatten(1, 2)


class TokenHead(nn.Linear):
    def __init__(self, tokens):
        super().__init__(WIDTH, 1)
        self.tokens = tokens

    def forward(self, x):
        return super().forward(x[:, self.tokens].mean(1))


def build_transformer(stem, layer_count, tokens, norm_first):
    options = {"batch_first": True, "norm_first": norm_first}
    layers = [nn.TransformerEncoderLayer(WIDTH, 2, 32, 0, **options) for _ in range(layer_count)]
    return Classifier(stem, layers, TokenHead(tokens))


# By name: the factory, and the indices in `blocks` of the submodules that end a block.
ARCHITECTURES = {
    "ResNet": (build_resnet, [0, 1, 2, 3]),
    "XceptionTime": (build_xception_time, [0, 1]),
    "InceptionTime": (build_inception_time, [0, 1]),
    "Squeeze-and-excitation": (lambda: build_resnet(gated=True), [0, 1, 2, 3]),
    "Transformer, class token": (
        lambda: build_transformer(PatchTokens(), 3, slice(1), False),
        [0, 1, 2],
    ),
    "Transformer, token per lead": (
        lambda: build_transformer(LeadTokens(), 8, slice(None), True),
        [1, 3, 5, 7],
    ),
}
