import numpy as np
import pytest
import torch
from scipy.special import expit

from heartglass.training.calibration import fit_platt_scaling
from heartglass.training.loop import TrainingSchedule, fit_network
from heartglass.training.networks import ResNet

SCHEDULE = TrainingSchedule(rounds=3, steps=15, learning_rate=0.02, averaging=0.5)


def compute_batch_loss(net, rng):
    is_amplified = rng.integers(2, size=(16, 1)).astype(np.float32)
    signals = rng.standard_normal((16, 1, 64), np.float32) * (1 + is_amplified[..., None])
    logits = net(torch.from_numpy(signals))
    return torch.nn.functional.binary_cross_entropy_with_logits(
        logits, torch.from_numpy(is_amplified)
    )


def train_network(checkpoint, validate=lambda net: {}):
    torch.manual_seed(0)
    net = ResNet(1, 1, stem=(8, 3, 2), units=[(8, 3)])
    return fit_network(net, compute_batch_loss, validate, SCHEDULE, checkpoint)


def test_fit_converges_and_resumed_run_matches_uninterrupted_run(tmp_path):
    uninterrupted = train_network(tmp_path / "whole")
    assert compute_batch_loss(uninterrupted, np.random.default_rng(9)) < 0.3

    def interrupt_validation(net):
        if (tmp_path / "broken").exists():
            raise KeyboardInterrupt
        return {}

    with pytest.raises(KeyboardInterrupt):
        train_network(tmp_path / "broken", interrupt_validation)
    torch.testing.assert_close(
        train_network(tmp_path / "broken").state_dict(), uninterrupted.state_dict()
    )


def test_calibration_recovers_a_known_distortion():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, (20_000, 1))
    y_true = rng.random(logits.shape) < expit(0.6 * logits - 1)
    assert np.ravel(fit_platt_scaling(y_true, logits)) == pytest.approx([0.6, -1], abs=0.05)
