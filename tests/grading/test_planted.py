import numpy as np
import pytest

from benchmarks.planted import synthetic_tasks
from benchmarks.planted.benchmark import run_planted_benchmark
from benchmarks.planted.examples import build_wave_truth
from benchmarks.planted.pointing_game import is_hit
from benchmarks.planted.tasks import DEVELOPMENT_TASKS
from heartglass.edits.trace import Trace
from heartglass.grading.cells import Span
from tests import zoo
from tests.explainers.noise_ecg import make_noise_context


@pytest.mark.parametrize("name", ["ST up, anterior", "absent P", "ectopic beat", "35 Hz, V1-V2"])
def test_edit_lies_inside_ground_truth_spans(name, ecg, monkeypatch):
    trace = Trace.from_ecg(ecg)
    monkeypatch.setattr(synthetic_tasks, "load_normal_traces", lambda *_: [trace])
    positive, negative = DEVELOPMENT_TASKS[name].generate_examples(None, "train", 1, 0)
    change, inside = (positive.ecg.signal - trace.ecg.signal) ** 2, np.zeros(ecg.signal.shape, bool)
    for span in positive.truth.spans:
        rows = np.isin(ecg.leads, span.leads or ecg.leads)
        inside[rows, round(span.start * ecg.fs) : round(span.end * ecg.fs)] = True
    assert change[inside].sum() > 0.5 * change.sum() > 0
    assert (positive.value, negative.value, negative.truth) == (1, 0, None)


def test_hit_requires_correct_wave_and_lead_group():
    request = make_noise_context(zoo.wrap_network(zoo.score_with_numpy))
    truth = build_wave_truth(request.ecg, request.beats, ["T"], ("II", "III", "aVF"))
    assert truth.spans[0] == Span(0.65, 0.85, ("II", "III", "aVF"))

    def check_hits(lead, second):
        attribution = np.zeros(request.ecg.signal.shape)
        attribution[request.ecg.leads.index(lead), round(100 * second)] = 1
        return is_hit(attribution, request, truth), is_hit(attribution.sum(axis=0), request, truth)

    assert check_hits("aVF", 0.75) == (True, False)
    assert check_hits("V2", 0.75) == check_hits("aVF", 0.5) == (False, False)


def test_only_healthy_baseline_localises_absent_p_wave(data, monkeypatch):
    monkeypatch.setattr("benchmarks.planted.benchmark._TRAINING_RECORDS", 60)

    def make_zero_map(model, ecg, target):
        return np.zeros(ecg.samples)

    rows = run_planted_benchmark(
        data,
        ["default", "occlusion:isoelectric", make_zero_map],
        split="development",
        tasks=["absent P"],
        cases=5,
    )
    means = rows.groupby("method")[["named", "jaccard", "share"]].mean()
    assert rows["learned"].min() >= 0.95
    assert list(means.loc["oracle"]) == pytest.approx([1, 1, 1])
    assert means["named"]["default"] >= 0.8
    assert means["named"][["occlusion:isoelectric", "make_zero_map", "amplitude"]].max() <= 0.2
