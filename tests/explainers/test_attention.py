import numpy as np
import pytest
import torch

import heartglass as hg
from heartglass.training.networks import Recurrent
from tests import zoo


def test_attention_pooling_matches_network_weights(ecg):
    net = zoo.build_network(Recurrent, 3, 2, stem=(4, 5, 1), width=4, pooling="attention")
    net.pool.score[2].weight.data *= 30
    strip = zoo.extract_strip(ecg)
    states = net.lstm(net.stem(zoo.as_batch(strip)).mT)[0].mT
    expected = net.pool.score(states).softmax(2)[0, 0].detach().numpy()
    result = hg.explain(zoo.wrap_network(net), strip, "a", "attention")
    np.testing.assert_allclose(result.map.sum(axis=0), expected, rtol=1e-3)
    evenness = np.exp(-(expected * np.log(expected)).sum()) / 400
    assert result.checks["evenness"] == pytest.approx(evenness, rel=1e-3)


@pytest.mark.parametrize("layer", [None, 0, -1])
def test_rollout_starts_from_class_token(layer, ecg):
    net, strip = zoo.build_network(zoo.Transformer), zoo.extract_strip(ecg)
    x, weights = net.embed_tokens(zoo.as_batch(strip)), []
    for block in net.layers:
        weights.append(block.self_attn(x, x, x)[1][0].detach())
        x = block(x)
    first, last = ((w + torch.eye(41)) / 2 for w in weights)
    # The head reads the class token alone, but that has read every position of the first layer.
    expected = {None: (last @ first)[0], 0: weights[0].mean(0), -1: weights[1][0]}[layer][
        1:
    ].numpy()
    blocks = np.repeat(expected / expected.sum() / 10, 10)
    smoothed = np.convolve(np.pad(blocks, 5, "symmetric"), np.ones(11) / 11, "valid")
    actual = hg.explain(zoo.wrap_network(net), strip, "a", "attention", layer=layer).map.sum(axis=0)
    np.testing.assert_allclose(actual, smoothed, rtol=1e-3)


def test_softmax_over_labels_is_not_attention(ecg):
    net = torch.nn.Sequential(zoo.build_network(zoo.Plain), torch.nn.Softmax(1))
    with pytest.raises(hg.HeartglassError, match="no attention layer"):
        hg.explain(
            zoo.wrap_network(net, outputs="probabilities"), zoo.extract_strip(ecg), "a", "attention"
        )
