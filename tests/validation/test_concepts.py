import numpy as np
import pandas as pd
import pytest
import torch
from captum.concept import TCAV, Classifier, Concept

import heartglass as hg
from heartglass.datasets.targets import Target
from heartglass.execution.progress import Progress
from heartglass.validation.binary_classifier import build_classifier
from heartglass.validation.transparency import concepts, tcav
from heartglass.validation.transparency.concept_reliance import evaluate_concepts
from heartglass.validation.transparency.layer_features import LayerFeatures
from heartglass.validation.transparency.phenotypes import describe_cluster, find_elbow
from tests.cohorts import build_network, make_patients, train_network, wrap_model, write_record

TABLE, ECGS = make_patients(96)
WIDE, LEFT = (TABLE["qrs"] >= 120).to_numpy(), (TABLE["axis"] < -30).to_numpy()


def build_layer_features(net):
    return LayerFeatures.from_classifier(build_classifier(wrap_model(net), Target("wide"), None))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    root = tmp_path_factory.mktemp("concepts")
    for name, rows in {"Wide": WIDE & ~LEFT, "Left": LEFT & ~WIDE, "random": ~WIDE & ~LEFT}.items():
        (root / name).mkdir()
        for row in np.flatnonzero(rows):
            write_record(root / name / f"r{row}.hea", ECGS[row])
    return concepts.from_directories(root, {})


def run_tcav(net, source):
    cases = [ECGS[row] for row in np.flatnonzero(WIDE)]
    return evaluate_concepts(build_layer_features(net), source, cases, 0, Progress())


class FixedVectorClassifier(Classifier):
    """Gives Captum a fixed concept vector, repeated at every time step."""

    def __init__(self, vector):
        self.vector = torch.tensor(vector, dtype=torch.float32)

    def train_and_eval(self, dataloader, **options):
        self.times = next(iter(dataloader))[0].shape[1] // len(self.vector)
        return {"accs": 1.0}

    def weights(self):
        tiled = self.vector.repeat_interleave(self.times)
        return torch.stack([tiled, -tiled])

    def classes(self):
        return [0, 1]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("layer", [0, 1])
def test_tcav_score_matches_captum(tmp_path, layer):
    net, signals = (
        train_network(ECGS, WIDE, steps=15),
        torch.from_numpy(np.stack([e.signal for e in ECGS])),
    )
    layer_features = build_layer_features(net)
    gradients = layer_features.compute_gradients(layer_features.prepare_inputs(ECGS))[
        f"Block {layer + 1}"
    ]
    # Orthogonal to the mean gradient, so that the score is neither 0 nor 1.
    vector, mean = np.random.default_rng(0).normal(size=12), gradients.mean(axis=0)
    probe = tcav.ConceptProbe(vector - mean * (vector @ mean) / (mean @ mean), 1, 0)
    pair = [Concept(n, f"c{n}", torch.utils.data.DataLoader(signals[n::24], 4)) for n in (0, 1)]
    captum_tcav = TCAV(
        net, [str(layer)], classifier=FixedVectorClassifier(probe.vector), save_path=str(tmp_path)
    )
    expected = captum_tcav.interpret(signals, [pair], target=0)["0-1"][str(layer)]["sign_count"][0]
    assert 0.05 < probe.score(gradients) < 0.95
    assert probe.score(gradients) == pytest.approx(float(expected))


def test_tcav_detects_used_concept_and_ignores_unused_concept(source):
    result = run_tcav(train_network(ECGS, WIDE), source)
    assert result.list_concepts("raises") == ["Wide"] and not result.list_concepts("lowers")
    assert max(row.accuracy for row in result.tcav if row.concept == "Left") > 0.7
    held_out_ecgs = make_patients(12, seed=1)[1]
    assert "Wide-like pattern, which raises this model's score" in result.statements(
        held_out_ecgs[0]
    )
    assert not result.statements(held_out_ecgs[2])


@pytest.mark.parametrize("seed", [1, 2])
def test_untrained_network_has_no_reliance_despite_extreme_tcav_scores(source, seed):
    net = build_network(seed)
    with torch.no_grad():
        net[-1].weight *= 3000  # Otherwise the minimum effect size alone decides the verdict.
    result = run_tcav(net, source)
    assert {row.verdict for row in result.tcav} == {"none"}
    assert any(
        abs(row.score.value - 0.5) > 0.45 and abs(row.effect.value) > 0.2 for row in result.tcav
    )


def test_mixed_examples_only_fill_up_to_target_count():
    present = pd.DataFrame({"A": np.arange(100) < 60, "B": (np.arange(100) - 30) % 100 < 35})
    cohort = hg.Cohort(pd.DataFrame({"patient": range(100)}), "made")
    rows = concepts.ConceptSource(cohort, present, {}).select_examples(np.random.default_rng(0))
    assert sorted(rows["A"]) == list(range(30)) and sorted(rows["random"]) == list(range(65, 100))
    assert len(rows["B"]) == 20 and set(range(60, 65)) <= set(rows["B"])


def test_elbow_selection_and_cluster_description():
    assert find_elbow(np.array([100, 70, 40, 10, 9, 8, 7, 6])) == 4
    is_member = np.arange(40) < 20
    table = pd.DataFrame({"QRS, ms": np.where(is_member, 150, 90), "age": np.arange(40) % 20})
    table["PR, ms"] = np.where(np.arange(40) % 10, np.nan, table["QRS, ms"])
    assert describe_cluster(table, is_member) == "Beside the other clusters: QRS 150 ms against 90."
