"""The loss and the training run of the twelve-lead network."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import average_precision_score
from torch import Tensor, nn

from heartglass.datasets.layouts import ptbxl
from heartglass.ecg.leads import INDEPENDENT, STANDARD, build_derivation_matrix
from heartglass.models.loading import load_model
from heartglass.training.loop import TrainingSchedule, fit_network
from recipes.hospitals import augmentation, multitask
from recipes.hospitals.corpus import FS, SECONDS, load_corpus
from recipes.hospitals.labels import HOSPITALS, PTBXL, list_reference_hospitals
from recipes.hospitals.side_targets import AMPLITUDE_COUNT
from recipes.hospitals.warm_start import load_exported_weights
from recipes.twelve_lead.scoring import compute_macro_aurocs

# A short crop can miss the one beat that carries these labels.
_TRANSIENT_LABELS = ["PVC", "PAC", "PRC(S)", "2AVB", "SVARR", "SARRH"]
_MIN_TRANSIENT_SAMPLES = 800
# These hold when a record's rate and lead vectors change.
_RHYTHM_LABELS = [
    *_TRANSIENT_LABELS,
    *("AFIB", "AFLT", "SVTAC", "PSVT", "BIGU", "TRIGU", "3AVB", "PACE"),
]
# Adam's steps are too small for offsets of several logits.
_OFFSET_SCALE = 4
_TEMPERATURE = 2


class TwelveLeadTrainer:
    def __init__(self, settings: dict[str, Any], data_directory: Path, output_directory: Path):
        self.settings, self.output_directory = settings, output_directory
        hospitals = settings["hospitals"]
        self.corpus = corpus = load_corpus(settings, data_directory, output_directory)
        self.statement_table = ptbxl.read_statement_table(data_directory / "ptbxl")
        self.noise = augmentation.NoiseSampler(data_directory / "nstdb")
        self.train_rows = corpus.find_rows("train", hospitals)
        self.development_rows = corpus.find_rows("development", hospitals)

        def to_tensor(values: Any) -> Tensor:
            return torch.tensor(np.asarray(values, np.float32))

        names = corpus.labels.columns
        self.targets = to_tensor(corpus.labels)
        self.derivation = to_tensor(build_derivation_matrix(INDEPENDENT, STANDARD))
        self.is_transient = to_tensor(names.isin(_TRANSIENT_LABELS)).bool()
        self.is_rhythm = to_tensor(names.isin(_RHYTHM_LABELS)).bool()
        repeats = settings["rhythm"]["repeats"]
        counts = (corpus.labels[list(repeats)] * list(repeats.values())).max(axis=1).clip(1)
        self.rhythm_rows = self.train_rows.repeat(counts.to_numpy(int)[self.train_rows])
        prevalence = corpus.labels.iloc[self.train_rows].mean().fillna(0).clip(1e-4, 0.9)
        self.positive_weight = to_tensor((0.2 / prevalence).clip(1) ** settings["rare_label_power"])
        self.initial_bias = to_tensor(prevalence).logit() + self.positive_weight.log()
        self.label_weight = to_tensor([settings["label_weights"].get(k, 1) for k in names])
        self.value_weight = torch.ones_like(corpus.values[0])
        self.value_weight[-AMPLITUDE_COUNT:] = settings["amplitude_weight"]

        # A labeller is a hospital, or PTB-XL's cart where no cardiologist validated the report.
        # Each gets a logit offset, which is not shipped, for the labels that it uses differently.
        labellers = corpus.records["hospital"].where(corpus.records["is_validated"], "cart")
        codes, labeller_names = pd.factorize(labellers)
        self.labellers = to_tensor(codes).long()
        self.has_offset = to_tensor(
            [
                [labeller not in list_reference_hospitals(k, hospitals) for k in names]
                for labeller in labeller_names
            ]
        )

        self.mask_bank = augmentation.build_mask_bank(settings["masks"])
        self.initial_model = load_model(data_directory / settings["initial_model"])
        self.soft_targets = self._compute_soft_targets()

    def _compute_soft_targets(self) -> Tensor:
        """The initial model's outputs for the labels that follow PTB-XL, and NaN for the others."""
        names, batches = self.corpus.labels.columns, self.corpus.signals.split(256)
        logits = [self.initial_model.network(self.build_inputs(x).numpy()) for x in batches]
        table = pd.DataFrame(np.concatenate(logits), columns=self.initial_model.labels)
        kept = [k for k in table if list_reference_hospitals(k, HOSPITALS) == [PTBXL]]
        aligned = torch.tensor(table[kept].reindex(columns=names).to_numpy(np.float32))
        return ((aligned + self.positive_weight.log()) / _TEMPERATURE).sigmoid()

    def build_inputs(self, signals: Tensor) -> Tensor:
        return self.derivation @ augmentation.remove_baseline(signals)

    def _compute_loss(self, net: Any, rng: np.random.Generator) -> Tensor:
        corpus, settings = self.corpus, self.settings
        rhythm, sample_count = settings["rhythm"], int(rng.choice(settings["crop_samples"]))
        rows = torch.from_numpy(rng.choice(self.train_rows, settings["batch_size"]))
        # Rare rhythms are drawn more often and distorted, which voids their other targets.
        is_distorted = torch.arange(len(rows)) < rhythm["batch_size"]
        rows[is_distorted] = torch.from_numpy(rng.choice(self.rhythm_rows, rhythm["batch_size"]))
        steps = (rhythm["rate_sd"] * torch.randn(len(rows)) * is_distorted).exp()
        positions = augmentation.sample_positions(FS * SECONDS, sample_count, steps)
        clean = augmentation.interpolate_cubic(corpus.signals[rows], positions)
        lead_sd = torch.where(is_distorted, rhythm["lead_sd"], 0.04)
        clean = augmentation.mix_leads(clean, lead_sd[:, None, None])

        is_valid = augmentation.sample_masks(self.mask_bank, clean)
        noisy = self.noise.add(clean, rng, **self.settings["noise"])
        # A lone lead goes into lead I, whichever lead it is and in either polarity.
        is_lone = ~is_valid[:, 1:].flatten(1).any(dim=1, keepdim=True)
        lone_lead = noisy[:, rng.choice([0, 0, 0, 1, 1, 2, 3, 6])] * rng.choice([1, 1, -1])
        noisy[:, 0] = torch.where(is_lone, lone_lead, noisy[:, 0])
        outputs = net(self.build_inputs(augmentation.apply_masks(noisy, is_valid)))

        targets = self.targets[rows].masked_fill(is_distorted[:, None] & ~self.is_rhythm, torch.nan)
        if sample_count < _MIN_TRANSIENT_SAMPLES:
            targets = targets.masked_fill(self.is_transient & (targets == 1), torch.nan)
        offsets = _OFFSET_SCALE * net.offsets.view_as(self.has_offset) * self.has_offset
        logits = outputs.logits + offsets[self.labellers[rows]]
        label_loss = multitask.compute_binary_loss(logits, targets, self.positive_weight)
        value_loss = multitask.compute_regression_loss(outputs.side_outputs, corpus.values[rows])
        beat_targets = net.sample_beat_targets(corpus.beat_features[rows], positions)
        beat_loss = multitask.compute_regression_loss(outputs.beat_features, beat_targets, 0.3)
        # Soft targets come from the whole ECG, so a masked one learns the same outputs.
        soft_targets = self.soft_targets[rows].masked_fill(is_distorted[:, None], torch.nan)
        is_whole = is_valid.flatten(1).all(dim=1, keepdim=True)
        soft_loss = multitask.compute_binary_loss(outputs.logits / _TEMPERATURE, soft_targets)
        soft_weight = torch.where(is_whole, *settings["soft_weights"]) * ~soft_targets.isnan()
        class_loss = label_loss.lerp(_TEMPERATURE**2 * soft_loss, soft_weight)
        side_loss = settings["side_weight"] * (value_loss @ self.value_weight)
        side_loss = side_loss + settings["beat_weight"] * beat_loss.mean(dim=(1, 2))
        return (class_loss @ self.label_weight + side_loss * ~is_distorted).mean()

    @torch.no_grad()
    def predict_development(self, net: nn.Module) -> pd.DataFrame:
        """Logits of whole records, without the shift that `positive_weight` causes."""
        batches = self.corpus.signals[self.development_rows].split(256)
        logits = torch.cat([net(self.build_inputs(batch)).logits for batch in batches])
        labels = self.corpus.labels.iloc[self.development_rows]
        unshifted = (logits - self.positive_weight.log()).numpy()
        return pd.DataFrame(unshifted, labels.index, labels.columns)

    def _validate(self, net: nn.Module) -> dict[str, float]:
        logits = self.predict_development(net)
        labels = self.corpus.labels.loc[logits.index]
        precisions = {
            name: average_precision_score(labels[name].fillna(0), logits[name])
            for name in self.settings["rhythm"]["repeats"]
            if labels[name].any()
        }
        logits = logits[self.corpus.records["hospital"].loc[logits.index] == PTBXL]
        y_true = self.corpus.labels.loc[logits.index] == 1
        aurocs = compute_macro_aurocs(y_true, logits, self.statement_table)
        return {task: float(auroc) for task, auroc in (aurocs | precisions).items()}

    def train(self) -> Any:
        """Fine-tune the initial model. An interrupted run resumes from its checkpoint."""
        settings, label_count = self.settings, len(self.initial_model.labels)
        torch.manual_seed(0)
        net = multitask.MultiTaskNetwork(
            len(STANDARD), len(self.label_weight), len(self.value_weight), settings["network"]
        )
        net.offsets = nn.Parameter(torch.zeros(self.has_offset.numel()))
        net.head.bias.data.copy_(self.initial_bias)
        rows = self.train_rows[:: max(1, len(self.train_rows) // 256)]
        inputs = self.build_inputs(self.corpus.signals[rows])
        load_exported_weights(net, self.initial_model.network.graph, inputs, settings["new_units"])
        net.head.bias.data[:label_count] += self.positive_weight.log()[:label_count]
        checkpoint = self.output_directory / f"{settings['card']['name']}.checkpoint"
        schedule = TrainingSchedule(**settings["schedule"])
        return fit_network(net, self._compute_loss, self._validate, schedule, checkpoint)
