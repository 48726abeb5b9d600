import numpy as np
import pytest
import torch
from torch import nn

import heartglass as hg
from benchmarks.accuracy import architectures
from heartglass.datasets.targets import Target
from heartglass.validation.binary_classifier import build_classifier
from heartglass.validation.transparency.layer_features import LayerFeatures
from tests import zoo


def build_features(net, layers=(), **card):
    model = zoo.wrap_network(net, **{"labels": ["a"], **card})
    return LayerFeatures.from_classifier(build_classifier(model, Target("a"), "a"), layers)


@pytest.mark.parametrize("name", architectures.ARCHITECTURES)
def test_block_features_equal_submodule_outputs(name, ecg):
    factory, indices = architectures.ARCHITECTURES[name]
    net, strips = zoo.build_network(factory), [zoo.extract_strip(ecg, start) for start in (0, 3)]
    features = build_features(net)
    actual = features.compute_features(features.prepare_inputs(strips))
    layers = [text.split()[0] for text in features.describe_layers().values()]
    assert layers == [f"blocks.{index}" for index in indices]
    signals = torch.cat([zoo.as_batch(strip) for strip in strips])
    for values, index in zip(actual.values(), indices, strict=True):
        output = net.blocks[: index + 1](net.stem(signals)).detach()
        expected = output.mean(1 if "Transformer" in name else 2)
        np.testing.assert_allclose(values, expected, rtol=1e-3, atol=1e-3)


def test_recurrent_layer_is_a_block(ecg):
    net, strips = zoo.build_network(zoo.Lstm), [zoo.extract_strip(ecg, start) for start in (0, 3)]
    features = build_features(net, labels=zoo.LABELS, layout="NTC")
    (actual,) = features.compute_features(features.prepare_inputs(strips)).values()
    steps = torch.cat([zoo.as_batch(x) for x in strips])[:, :2].transpose(1, 2).reshape(2, -1, 20)
    np.testing.assert_allclose(actual, net.lstm(5 * steps)[0].mean(1).detach(), atol=1e-5)


def test_attention_per_lead_matches_torch_weights(ecg):
    stem, strip = architectures.LeadTokens, zoo.extract_strip(ecg)
    net = zoo.build_network(lambda: architectures.build_transformer(stem(), 1, slice(None), False))
    nn.init.normal_(net.blocks[0].self_attn.in_proj_weight, std=1)
    tokens = net.stem(zoo.as_batch(strip))
    weights = net.blocks[0].self_attn(tokens, tokens, tokens)[1][0].mean(0).detach()
    by_patch = weights.reshape(3, -1)[:, 1:-1].numpy()
    features = build_features(net, ["blocks.0"])
    result = hg.explain(features.classifier.model, strip, "a", "attention", layer=0, over="leads")
    expected = by_patch / by_patch.sum()
    assert np.ptp(expected.sum(axis=1)) > 0.05
    np.testing.assert_allclose(result.values[list(zoo.LEADS)], expected.sum(axis=1), atol=1e-4)
    np.testing.assert_allclose(result.map.reshape(3, -1, 25).sum(axis=2), expected, atol=1e-4)
