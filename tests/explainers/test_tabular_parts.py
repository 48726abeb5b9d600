import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import heartglass as hg
from tests import zoo


class MostlyAge(nn.Module):
    """0.25 logits per year of age, 1 for a woman, and a small term of the signal."""

    def forward(self, x, table):
        score = 0.05 * x[:, 1].square().mean(1) + table @ torch.tensor([0.25, 1.0, 7.0])
        return torch.stack([score, -score], 1)


@pytest.fixture(scope="module")
def model():
    columns = [{"name": "age", "mean": 50}, "female", {"name": "site", "default": 0}]
    return zoo.wrap_network(MostlyAge(), tabular=columns)


@pytest.fixture(scope="module")
def strip(ecg):
    return replace(zoo.extract_strip(ecg), age=70)


@pytest.mark.parametrize("method", [None, "occlusion", "integrated-gradients"])
def test_tabular_inputs_get_their_additive_terms(model, strip, method):
    result = hg.explain(model, strip, "a", method)
    assert result.values.iloc[-2:].to_dict() == pytest.approx({"age": 5, "sex": 0.5}, abs=1e-3)
    assert result.values.sum() == pytest.approx(result.score - 0.5, abs=0.01)
    assert result.signal_share < 0.01


@pytest.mark.parametrize("method", [None, "saliency"])
def test_signal_is_unshaded_if_score_is_all_age(model, strip, method):
    result = hg.explain(model, strip, "a", method)
    assert np.abs(result.map).max() > 0
    shading = re.compile('<path class="(for|against)" opacity')
    assert not shading.search(result.to_html())
    assert shading.search(replace(result, signal_share=1).to_html())


def test_what_if_changes_age(model, strip):
    result = hg.what_if(model, strip, age=46)
    assert result.after["a"] == pytest.approx(0.5, abs=0.01)
    assert result.tabular["age"] == (70, 46)


def test_measured_input_follows_edit(ecg):
    card = {"fs": 100, "seconds": 10, "leads": "II", "labels": "pr", "outputs": "values"}
    model = hg.wrap(lambda _, table: table, tabular=[{"name": "pr", "default": 160}], **card)
    result = hg.what_if(model, ecg, pr=240)
    assert (result.before["pr"], result.after["pr"]) == pytest.approx((161, 240), abs=15)
    assert "PR" in hg.explain(model, ecg, "pr", "contextual").values.idxmax().upper()
