"""The loss and the training run of the single-lead network."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.metrics import f1_score
from torch import Tensor, nn
from torch.nn import functional

from heartglass.datasets.layouts import cinc2017
from heartglass.ecg.filters import interpolate_gaps, resample
from heartglass.formats import read
from heartglass.models.card import Card
from heartglass.models.loading import load_model
from heartglass.models.preprocessing import normalize_windows
from heartglass.training.loop import TrainingSchedule, fit_network
from heartglass.waves.delineation import delineate
from recipes.hospitals import augmentation, multitask, side_targets
from recipes.hospitals.corpus import FS, SECONDS, load_corpus, map_cached
from recipes.hospitals.labels import HOSPITALS
from recipes.hospitals.warm_start import load_exported_weights

LABELS = ("NORM", "AFIB", "OTHER", "NOISY")
# Findings that one lead can show, and that CinC 2017 classes as OTHER.
_OTHER_FINDINGS = [
    "PVC",
    "PAC",
    "BIGU",
    "STACH",
    "SVTAC",
    "SVARR",
    "AFLT",
    "PACE",
    "CLBBB",
    "CRBBB",
    "1AVB",
]
# Indices of the independent leads. Watches record lead I; the others stand for patch leads.
_HOSPITAL_LEADS = (0, 0, 0, 1, 1, 2, 3, 6)
_MAX_SECONDS = 62
# Few distinct crop lengths let torch reuse its kernels.
_CROP_SAMPLES = np.array([832, 1408, 1920, 2816, 5632])


def _read_strip(path: Path) -> tuple[np.ndarray, ...]:
    ecg = read(path)
    signal = resample(interpolate_gaps(ecg.signal), ecg.fs, FS)
    padded = np.pad(signal, ((0, 0), (0, _MAX_SECONDS * FS - signal.shape[1])))
    beat_features = side_targets.compute_beat_features(delineate(ecg), _MAX_SECONDS)
    return padded, np.array(signal.shape[1]), beat_features


class SingleLeadTrainer:
    def __init__(self, settings: dict[str, Any], data_directory: Path, output_directory: Path):
        self.settings, self.output_directory = settings, output_directory
        self.initial_model = load_model(data_directory / settings["initial_model"])
        self.card = Card(**settings["card"], fs=FS, labels=LABELS, softmax=True)
        self.noise = augmentation.NoiseSampler(data_directory / "nstdb")

        table = cinc2017.read_record_table(data_directory / "cinc2017").query("part != 'test'")
        table = table.head(settings.get("max_records", len(table)))
        cache = output_directory / f"cinc2017-{len(table)}.npz"
        arrays = map_cached(_read_strip, list(table["path"]), cache)
        self.signals, self.lengths, self.beat_features = (torch.tensor(array) for array in arrays)
        self.classes = np.array([LABELS.index(label) for label in table["label"]])
        self.is_class = functional.one_hot(torch.tensor(self.classes), 4).bool()
        self.development_rows = np.flatnonzero(table["part"] == "development")
        self.train_rows = np.flatnonzero(table["part"] == "train")
        self.crop_samples = _CROP_SAMPLES[np.searchsorted(_CROP_SAMPLES, 0.95 * arrays[1]) - 1]

        self.corpus = load_corpus(settings, data_directory, output_directory)
        labels = self.corpus.labels
        is_af, is_other = labels["AFIB"] == 1, (labels[_OTHER_FINDINGS] == 1).any(axis=1)
        # Hospitals draw the line between NORM and OTHER elsewhere than CinC 2017, so an ECG
        # without a finding only teaches that it is neither AF nor noise.
        is_allowed = [~is_af & ~is_other, is_af | (labels["AFLT"] == 1), ~is_af, is_af & False]
        self.is_allowed = torch.tensor(np.stack(is_allowed, axis=1))
        self.findings = torch.tensor(labels[_OTHER_FINDINGS].to_numpy())
        self.hospital_rows = self.corpus.find_rows("train", HOSPITALS)

    def build_inputs(self, signals: Tensor) -> Tensor:
        filtered = augmentation.remove_baseline(signals, self.card.baseline_seconds)
        return normalize_windows(self.card, filtered)

    def _compute_source_loss(
        self,
        net: Any,
        rng: np.random.Generator,
        batch: tuple[Tensor, Tensor | int, Tensor, Tensor],
        sample_count: int,
        findings: Tensor | None = None,
    ) -> Tensor:
        """`batch` is signals, their lengths, beat features and the allowed classes."""
        signals, lengths, beat_features, is_allowed = batch
        weights = self.settings["weights"]
        uniform = torch.rand(3, len(signals))
        # Wider time scaling would carry a normal rate across the limits of OTHER.
        positions = augmentation.sample_positions(lengths, sample_count, 0.94 + 0.12 * uniform[0])
        crops = augmentation.interpolate_cubic(signals, positions)
        crops = self.noise.add(crops, rng, **self.settings["noise"])
        crops = crops * (uniform[1, :, None, None] - 0.5).sign()
        # A loose electrode gives pure noise or a flat line, which CinC 2017 hardly contains.
        is_empty = uniform[2, :, None] < 0.02
        noise = self.noise.draw(crops, rng) * rng.choice([0, 0.1, 0.1, 0.1])
        inputs = self.build_inputs(torch.where(is_empty[..., None], noise, crops))
        is_allowed = torch.where(is_empty, torch.arange(4) == 3, is_allowed)

        outputs = net(inputs)
        log_probabilities = outputs.logits.log_softmax(dim=1)
        loss = -log_probabilities.masked_fill(~is_allowed, -torch.inf).logsumexp(dim=1)
        loss = loss - weights["smoothing"] * log_probabilities.mean(dim=1)
        beat_targets = net.sample_beat_targets(beat_features, positions)
        steps = positions[:, 1:2] - positions[:, :1]
        beat_targets[:, 0] -= side_targets.LOG_RR_SCALE * steps.log()
        beat_loss = multitask.compute_regression_loss(outputs.beat_features, beat_targets, 0.3)
        side_loss = weights["beats"] * beat_loss.mean(dim=(1, 2))
        if findings is not None:
            finding_loss = multitask.compute_binary_loss(outputs.side_outputs - 3, findings)
            side_loss = side_loss + weights["findings"] * finding_loss.sum(dim=1)
        return (loss + side_loss * ~is_allowed[:, 3]).mean()

    def _compute_loss(self, net: Any, rng: np.random.Generator) -> Tensor:
        # A batch holds one source and one length, which its statistics would reveal.
        for layer in net.modules():
            layer.training = not isinstance(layer, nn.BatchNorm1d)
        batch_size, corpus = self.settings["batch_size"], self.corpus
        sample_count = int(self.crop_samples[rng.choice(self.train_rows)])
        candidates = self.train_rows[self.crop_samples[self.train_rows] == sample_count]
        rows = torch.tensor(rng.choice(candidates, batch_size))
        arrays = self.signals, self.lengths, self.beat_features, self.is_class
        batch = tuple(array[rows] for array in arrays)
        loss = self._compute_source_loss(net, rng, batch, sample_count)

        rows = torch.tensor(rng.choice(self.hospital_rows, 2 * batch_size))
        leads = torch.tensor(rng.choice(_HOSPITAL_LEADS, len(rows)))
        signals = corpus.signals[rows, leads, None]
        batch = signals, FS * SECONDS, corpus.beat_features[rows], self.is_allowed[rows]
        hospital_loss = self._compute_source_loss(net, rng, batch, 928, self.findings[rows])
        return loss + self.settings["weights"]["hospitals"] * hospital_loss

    def _validate(self, net: nn.Module) -> dict[str, float]:
        lengths, logits = self.lengths.tolist(), []
        for row in self.development_rows:
            # Rounding the length down keeps the number of distinct shapes small.
            strip = self.signals[row : row + 1, :, : lengths[row] // FS * FS]
            logits.append(net(self.build_inputs(strip)).logits)
        y_true, all_logits = self.classes[self.development_rows], torch.cat(logits)
        f1 = f1_score(y_true, all_logits.argmax(dim=1), labels=range(3), average="macro")
        loss = functional.cross_entropy(all_logits, torch.from_numpy(y_true)).item()
        return {"development_loss": loss, "f1": f1}

    def train(self) -> Any:
        """Fine-tune the initial model. An interrupted run resumes from its checkpoint."""
        settings = self.settings
        torch.manual_seed(0)
        net = multitask.MultiTaskNetwork(1, len(LABELS), len(_OTHER_FINDINGS), settings["network"])
        sample_count = _CROP_SAMPLES[-2]
        rows = self.train_rows[self.crop_samples[self.train_rows] == sample_count][:128]
        inputs = self.build_inputs(self.signals[rows, :, :sample_count])
        load_exported_weights(net, self.initial_model.network.graph, inputs, settings["new_units"])
        checkpoint = self.output_directory / f"{self.card.name}.checkpoint"
        schedule = TrainingSchedule(**settings["schedule"])
        return fit_network(net, self._compute_loss, self._validate, schedule, checkpoint)
