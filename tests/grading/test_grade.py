"""`grade` on models whose evidence is known."""

import json

import numpy as np
import pytest
import torch

import heartglass as hg
from heartglass.grading import faithfulness, localisation, stability
from heartglass.grading.cells import CellGrid, Span
from heartglass.grading.scorecard import MetricSamples, compute_mean_interval, grade_methods
from tests import zoo
from tests.explainers.noise_ecg import make_noise_context

EVIDENCE_SPAN = Span(1.0, 1.4, ("V1",))
MASK = np.zeros((3, 400))
MASK[1, 100:140] = 1


def score_one_segment(x):
    return 30 * (x[:, 1, 100:140] - 0.1 * x[:, 1, 100:140] ** 3).mean(1, keepdims=True)


@pytest.fixture(scope="module")
def positives(ecg):
    strips = [zoo.extract_strip(ecg, 0.37 * k) for k in range(8)]
    return [strip.with_signal(strip.signal + 0.3 * MASK) for strip in strips]


@pytest.fixture(scope="module")
def segment_model():
    return zoo.wrap_network(score_one_segment, labels=["a"])


def get_oracle_map(model, ecg, target):
    return MASK


@pytest.fixture(scope="module")
def scorecard(segment_model, positives):
    methods = {
        "oracle": get_oracle_map,
        "reversed": lambda *arguments: -get_oracle_map(*arguments),
        "by time": lambda *arguments: get_oracle_map(*arguments)[1],
        "uniform": lambda model, ecg, target, seed: np.random.default_rng(seed).random((3, 400)),
        "windows": "occlusion:windows:zero",
        "lrp": "lrp",
    }
    return hg.grade(
        positives,
        segment_model,
        target="a",
        methods=methods,
        regions=[[EVIDENCE_SPAN]] * 8,
        probes=1,
    )


def test_oracle_is_perfect_and_negated_oracle_fails(scorecard):
    best, worst = scorecard.methods["oracle"], scorecard.methods["reversed"]
    assert (best.jaccard.value, best.share.value) == pytest.approx((1, 1))
    assert (
        best.passed and scorecard.methods["windows"].passed and scorecard.methods["by time"].passed
    )
    assert worst.faithfulness.value == pytest.approx(-best.faithfulness.value)
    assert worst.verdict == "does not beat random or amplitude" and worst.jaccard.value == 0
    assert scorecard.methods["by time"].share.value == pytest.approx(
        (1 / 3 - 1 / 30) / (1 - 1 / 30)
    )
    assert scorecard.agreement.loc["oracle", "reversed"] == pytest.approx(-1)
    assert scorecard.recommended in ("oracle", "windows")


def test_controls_are_always_graded_and_never_pass(scorecard):
    data = json.loads(json.dumps(scorecard.to_dict(), allow_nan=False))
    assert [data["methods"][name]["passed"] for name in ("random", "amplitude")] == [False, False]
    assert "plain function" in scorecard.refused["lrp"] and "lrp" not in scorecard.methods


def test_stability_separates_random_from_deterministic_methods(scorecard):
    assert scorecard.methods["oracle"].stability["seeds"] == pytest.approx(1)
    assert abs(scorecard.methods["uniform"].stability["seeds"]) < 0.3
    # The amplitude map shifts with the signal; the fixed oracle map does not.
    assert scorecard.methods["amplitude"].stability["shift"] > 0.99
    assert scorecard.methods["oracle"].stability["shift"] < 0.97


def test_page_escapes_method_names(segment_model, positives):
    scorecard = hg.grade(
        positives, segment_model, target="a", methods={"<b>$x": get_oracle_map}, probes=1
    )
    page = scorecard.to_html()
    assert "Use &lt;b&gt;$x" in page and "<b>" not in page and "No reference region" in page


def test_black_box_model_gets_ten_default_methods(segment_model, positives):
    scorecard = hg.grade(positives, segment_model, target="a", limit=6, probes=1)
    assert len(scorecard.methods) == 12 and not scorecard.refused


class SegmentNetwork(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(1200, 1)
        self.head.weight.data = torch.tensor(MASK, dtype=torch.float32).reshape(1, -1)

    def forward(self, x):
        return self.head(x.flatten(1))


@pytest.mark.parametrize("kind", ["module", "onnx"])
def test_a_faithful_map_that_ignores_the_weights_fails(kind, positives, tmp_path):
    net = SegmentNetwork()
    model = zoo.wrap_network(
        net if kind == "module" else zoo.export_onnx(net, tmp_path / "a.onnx"), labels="a"
    )
    before = model.scores(positives)
    scorecard = hg.grade(
        positives,
        model,
        target="a",
        methods={"oracle": get_oracle_map, "saliency": "saliency"},
        probes=2,
    )
    assert scorecard.methods["oracle"].verdict == "hardly changes with random weights"
    assert scorecard.methods["saliency"].passed and scorecard.methods["saliency"].randomised < 0.3
    np.testing.assert_array_equal(model.scores(positives), before)


def test_randomised_weights_give_distinct_scores_per_seed():
    model = zoo.wrap_network(zoo.build_network(zoo.SharedRelu))
    first, second = (stability.randomise_weights(model, seed) for seed in (0, 1))
    ecg = make_noise_context().ecg
    assert len({float(m.scores(ecg)[0, 0]) for m in (model, first, second)}) == 3


def test_curves_match_directly_masked_ecg():
    model = zoo.wrap_network(
        zoo.build_network(zoo.Plain), leads=["III", "V1", "V5"], baseline_seconds=1
    )
    request = make_noise_context(model)
    grid, ecg = CellGrid(request), request.ecg
    assert grid.shape == (4, 100)
    ranks = grid.rank_cells(np.random.default_rng(0).random(grid.shape))
    curves = faithfulness.CurveScorer(request, "a", grid, 1)(ranks)
    free = ecg.select(["I", "II", "V1", "V5"])
    top = np.repeat(ranks < 80, 4, axis=1)
    edited = [free.signal * ~top, free.signal * top]
    expected = model.scores([free.with_signal(x) for x in edited])[:, 0]
    np.testing.assert_allclose(curves[0, :, 2], expected, atol=1e-4)


def test_swap_moves_whole_cells_within_their_lead():
    ramps, column_of_sample = np.arange(800.0).reshape(2, 400), np.arange(400) // 4
    swapped = faithfulness.REPLACEMENTS["swap"](ramps, column_of_sample, np.random.default_rng(0))
    assert (swapped // 400 == [[0], [1]]).all() and (swapped != ramps).mean() > 0.95
    assert (np.diff(swapped.reshape(2, 100, 4)) % 400 == 1).all()


def test_a_region_in_a_derived_lead_covers_both_its_sources():
    grid = CellGrid(
        make_noise_context(zoo.wrap_network(zoo.score_with_numpy, leads=["I", "II", "V1"]))
    )
    region = grid.build_region_mask([Span(0.4, 0.6, ("aVF",)), Span(1.001, 1.002, ("V1",))])
    assert [list(np.flatnonzero(row)) for row in region] == [[*range(10, 15)]] * 2 + [[25]]


def test_uniform_map_has_zero_share_for_any_region_size():
    for size in (1, 30, 99):
        assert localisation.compute_share_inside(
            np.ones(100), np.arange(100) < size
        ) == pytest.approx(0)
    assert (
        localisation.compute_jaccard(np.arange(10), np.isin(np.arange(10), [0, 1, 2, 9])) == 3 / 5
    )


def test_false_pass_rate_is_bounded_with_weak_amplitude_control():
    rng, passes = np.random.default_rng(0), 0
    for _ in range(120):
        curves = {
            name: rng.normal(size=(15, 3, 2, 7)) for name in ("uniform", "random", "amplitude")
        }
        curves["amplitude"][:, :, 1] -= 10
        samples = {name: MetricSamples(list(x), [0]) for name, x in curves.items()}
        passes += grade_methods(samples)["uniform"].passed
    assert passes <= 6


def test_mean_interval_matches_scipy():
    from scipy.stats import ttest_1samp

    values = [0.3, 1.2, -0.4, 2.0, 0.9, 0.1]
    interval = compute_mean_interval(values)
    assert (interval.low, interval.high) == pytest.approx(
        ttest_1samp(values, 0).confidence_interval()
    )


def test_regression_model_is_graded_by_absolute_attribution(positives):
    model = zoo.wrap_network(lambda x: -score_one_segment(x), labels="mm", outputs="values")
    scorecard = hg.grade(positives, model, target="mm", methods=["occlusion:windows"], probes=1)
    assert scorecard.methods["occlusion:windows"].passed


def test_the_textbook_region_of_av_block_lies_before_each_qrs():
    from heartglass.grading.textbook import find_textbook_spans

    request = make_noise_context()
    spans = find_textbook_spans("1AVB", request.ecg, request.beats)
    np.testing.assert_allclose(
        [(s.start, s.end) for s in spans], [(k + 0.3, k + 0.46) for k in range(4)]
    )
    assert find_textbook_spans("ASMI", request.ecg.select(["I", "II"]), request.beats) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["gradcam"]}, "Did you mean 'grad-cam'"),
        ({"methods": ["shapley:zeros"]}, "Did you mean 'zero'"),
        ({"methods": {"random": get_oracle_map}}, "name of a control"),
        ({"methods": [lambda *arguments: np.ones(3)]}, r"array of shape \(3, 400\)"),
        ({"regions": [[Span(1000, 1400)]] * 8}, "in seconds"),
        ({"regions": [[Span(1, 2, ("V9",))]] * 8}, "lead of a region"),
        ({"limit": 3}, "limit must be"),
    ],
)
def test_invalid_options_raise_with_remedy(options, message, segment_model, positives):
    with pytest.raises(hg.HeartglassError, match=message):
        hg.grade(positives, segment_model, target="a", **options)


def test_duplicate_ecgs_count_once(segment_model, positives):
    with pytest.raises(hg.HeartglassError, match="there are 1"):
        hg.grade(positives[:1] * 8, segment_model, target="a")
