"""The electrode-misplacement network, trained on simulated reversals of the hospitals' ECGs."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from heartglass.conditioning.placements import CHEST_ORDERS, PLACEMENTS
from heartglass.ecg import Ecg
from heartglass.ecg.leads import INDEPENDENT
from heartglass.edits.electrodes import misplace_electrodes
from heartglass.files import write_atomically
from heartglass.runtime.export import to_onnx
from heartglass.training.loop import TrainingSchedule, fit_network
from heartglass.training.networks import ResNet
from recipes.hospitals import augmentation
from recipes.hospitals.corpus import FS, SECONDS, load_corpus
from recipes.hospitals.labels import HOSPITALS


def _sample_classes(count: int, class_count: int, rng: np.random.Generator) -> Tensor:
    """Class 0, the correct placement, has a probability of 0.6."""
    return torch.from_numpy(rng.integers(1, class_count, count) * (rng.random(count) > 0.6))


def train_misplacement(
    settings: dict[str, Any], data_directory: Path, output_directory: Path
) -> None:
    """Write misplacement.onnx: logits for `PLACEMENTS`, then for `CHEST_ORDERS`."""
    batch_size = settings["batch_size"]
    corpus = load_corpus(settings, data_directory, output_directory)
    noise = augmentation.NoiseSampler(data_directory / "nstdb")
    mask_bank = augmentation.build_mask_bank(settings["masks"])
    identity = Ecg(np.eye(len(INDEPENDENT)), FS, INDEPENDENT)
    limb_matrices = np.stack([misplace_electrodes(identity, name).signal for name in PLACEMENTS])
    chest_rows = [[0, 1, *(int(digit) + 1 for digit in order)] for order in CHEST_ORDERS]
    matrices = torch.tensor(limb_matrices[:, chest_rows])

    def compute_loss(net: nn.Module, rng: np.random.Generator, split: str = "train") -> Tensor:
        rows = torch.from_numpy(rng.choice(rows_by_split[split], batch_size))
        limb, chest = (_sample_classes(batch_size, n, rng) for n in matrices.shape[:2])
        steps = (0.05 * torch.randn(batch_size)).exp()
        sample_count = int(rng.choice([512, 960]))
        positions = augmentation.sample_positions(FS * SECONDS, sample_count, steps)
        signals = matrices[limb, chest] @ augmentation.interpolate_cubic(
            corpus.signals[rows], positions
        )
        # Mixing leaves a residue in the flat lead, as the potential between the legs does.
        signals = noise.add(augmentation.mix_leads(signals, 0.04), rng, **settings["noise"])
        signals = augmentation.apply_masks(signals, augmentation.sample_masks(mask_bank, signals))
        inputs = augmentation.remove_baseline(signals)
        limb_logits, chest_logits = net(inputs).tensor_split([len(PLACEMENTS)], dim=1)
        return functional.cross_entropy(limb_logits, limb) + functional.cross_entropy(
            chest_logits, chest
        )

    rows_by_split = {name: corpus.find_rows(name, HOSPITALS) for name in ("train", "development")}
    torch.manual_seed(0)
    net = ResNet(len(INDEPENDENT), sum(matrices.shape[:2]), **settings["network"])
    trained = fit_network(
        net,
        compute_loss,
        lambda net: {
            "development_loss": compute_loss(net, np.random.default_rng(0), "development").item()
        },
        TrainingSchedule(**settings["schedule"]),
        output_directory / "misplacement.checkpoint",
    )
    example = augmentation.remove_baseline(corpus.signals[:2])
    graph = to_onnx(trained, example, dynamic_length=True)
    write_atomically(output_directory / "misplacement.onnx", graph)
