"""Block finding and TCAV on six architectures, each trained to detect one planted concept."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

import heartglass as hg
from benchmarks.accuracy.architectures import ARCHITECTURES, SAMPLE_COUNT
from heartglass.datasets.targets import Target
from heartglass.execution.progress import Progress
from heartglass.validation.binary_classifier import build_classifier
from heartglass.validation.transparency.concept_reliance import evaluate_concepts
from heartglass.validation.transparency.concepts import ConceptSource
from heartglass.validation.transparency.layer_features import LayerFeatures

LEADS, FS = ("II", "V1", "V5"), 100
TRAINING_ECGS, STEPS, BATCH_SIZE = 128, 120, 16
# By concept: the lead and the frequency of a 0.2 mV ripple. Only "planted" determines the label.
RIPPLES = {"planted": (1, 6), "decoy": (2, 13)}
EXAMPLES = ["planted"] * 24 + ["decoy"] * 24 + ["random"] * 48


def add_ripple(signals, concept, is_present, rng):
    lead, hz = RIPPLES[concept]
    cycles = hz * np.arange(SAMPLE_COUNT) / FS + rng.random((len(signals), 1))
    signals = signals.copy()
    signals[:, lead] += 0.2 * np.sin(2 * np.pi * cycles) * np.c_[is_present]
    return signals


def train_network(factory, signals, rng):
    torch.manual_seed(0)
    net = factory()
    optimizer = torch.optim.Adam(net.parameters(), 5e-3)
    for _ in range(STEPS):
        y_true, has_decoy = rng.random((2, BATCH_SIZE)) < 0.5
        batch = add_ripple(rng.choice(signals, BATCH_SIZE), "planted", y_true, rng)
        logits = net(torch.from_numpy(add_ripple(batch, "decoy", has_decoy, rng)))[:, 0]
        # Smoothed labels keep the logits, and so the gradients, from saturating.
        targets = torch.from_numpy(0.05 + 0.9 * y_true).float()
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, targets).backward()
        optimizer.step()
    return net.eval()


class MemoryCohort(hg.Cohort):
    def read(self, position):
        return self.table["ecg"].iat[position]


def run_benchmark(data, names=ARCHITECTURES):
    rng, cohort = np.random.default_rng(0), hg.load_cohort(data / "ptbxl", folds=[9])
    cohort = replace(cohort, table=cohort.table.drop_duplicates("patient"))
    count = TRAINING_ECGS + len(EXAMPLES) + 24
    signals = np.stack(
        [cohort.read(n).select(LEADS).signal[:, :SAMPLE_COUNT] for n in range(count)]
    )
    training, held_out = np.split(signals, [TRAINING_ECGS])
    kinds = np.array(EXAMPLES + ["planted"] * 24)
    for concept in RIPPLES:
        held_out = add_ripple(held_out, concept, kinds == concept, rng)
    ecgs = [hg.Ecg(signal, FS, LEADS) for signal in held_out]
    table = pd.DataFrame({"ecg": ecgs[: len(EXAMPLES)], "patient": range(len(EXAMPLES))})
    present = pd.get_dummies(EXAMPLES)[list(RIPPLES)]
    source = ConceptSource(
        MemoryCohort(table, "planted"), present, dict.fromkeys(RIPPLES, "planted")
    )
    rows = {}
    for name in names:
        factory, indices = ARCHITECTURES[name]
        net = train_network(factory, training, np.random.default_rng(1))
        model = hg.wrap(net, fs=FS, seconds=SAMPLE_COUNT / FS, leads=LEADS, labels=["planted"])
        features = LayerFeatures.from_classifier(build_classifier(model, Target("planted"), None))
        result = evaluate_concepts(features, source, ecgs[len(EXAMPLES) :], 0, Progress())
        layers = [text.split()[0] for text in result.layer_descriptions.values()]
        rows[name] = (
            {
                "blocks": len(layers),
                "as expected": layers == [f"blocks.{index}" for index in indices],
                "accuracy": np.mean((model.scores(ecgs)[:, 0] > 0) == (kinds == "planted")),
            }
            | {
                f"blocks with {concept}": sum(
                    x.concept == concept and x.verdict != "none" for x in result.tcav
                )
                for concept in RIPPLES
            }
            | {"raises": ", ".join(result.list_concepts("raises"))}
        )
    return pd.DataFrame.from_dict(rows, orient="index")
