import numpy as np
import pytest
import torch
from torch import nn

import heartglass as hg
from tests import zoo


def test_filter_reports_planted_frequency_and_lead():
    net = nn.Sequential(nn.Conv1d(3, 2, 41), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten())
    nn.init.zeros_(net[0].weight)
    for index, lead, hz in ((0, 2, 10), (1, 1, 25)):
        net[0].weight.data[index, lead] = torch.sin(2 * np.pi * hz * torch.arange(41) / zoo.FS)
    result = hg.extract_filters(zoo.wrap_network(net))
    assert list(result.table["main_input"]) == ["V5", "V1"]
    assert list(result.table["peak_hz"]) == pytest.approx([10, 25], abs=0.3)
    assert "peak frequency" in result.to_html()
