import json
import re
from dataclasses import replace

import numpy as np
import pytest

import heartglass as hg
from heartglass.ecg.filters import resample
from heartglass.ecg.leads import STANDARD
from heartglass.reports.templating import NOTICE


@pytest.fixture(scope="module")
def av_block_ecg(ecg):
    return hg.edit(ecg, pr=270)


@pytest.fixture(scope="module")
def report(av_block_ecg):
    return hg.interpret(av_block_ecg)


def build_constant_model(logits, **card):
    def predict_constant(batch):
        return np.tile([*logits.values()], (len(batch), 1))

    return hg.wrap(predict_constant, fs=100, seconds=10, leads=STANDARD, labels=[*logits], **card)


def get_codes(result):
    return [statement.code for statement in result.statements]


def get_finding(result, label):
    return next(finding for finding in result.findings if finding.label == label)


def test_normal_ecg_gets_a_short_normal_report(ecg):
    result = hg.interpret(ecg)
    assert result.status == "normal"
    assert {finding.label for finding in result.findings} == {"NORM", "SR"}
    page = result.to_html()
    assert page.count(NOTICE) == 1
    assert "Not assessed" in page and "What would change" not in page
    assert not re.search(r"https?:|<script|\bsrc=", page)


def test_finding_reports_criterion_reliance_and_valid_threshold_crossing(av_block_ecg, report):
    finding = get_finding(report, "1AVB")
    assert re.match(
        r"First-degree AV block, .*\. PR is 2\d\d ms \(criterion: over 200\)\. The model relies on "
        r"it: at 160 ms the probability is .*, and the call is withdrawn below \d+ ms\.",
        finding.text,
    )
    crossing, model = finding.evidence.reliances[0].curve.crossing, hg.load_model()
    below, above = (
        hg.what_if(model, av_block_ecg, pr=crossing + ms).after["1AVB"] for ms in (-8, 8)
    )
    assert below < finding.threshold < above


def test_result_is_strict_json_and_deterministic(av_block_ecg, report):
    assert json.dumps(report.to_dict(), allow_nan=False) == json.dumps(
        hg.interpret(av_block_ecg).to_dict()
    )


def test_finding_in_last_window_is_detected_and_located(ecg, av_block_ecg):
    result = hg.interpret(ecg.with_signal(np.hstack([ecg.signal, ecg.signal, av_block_ecg.signal])))
    finding = get_finding(result, "1AVB")
    assert (finding.start_s, finding.stop_s, finding.criterion.met) == (20, 30, True)
    assert "The whole recording" in result.to_html()


@pytest.mark.parametrize("fs", [100, 257.5])
def test_probabilities_are_invariant_to_sampling_rate_and_lead_order(av_block_ecg, report, fs):
    other = av_block_ecg.select(["v6", "v5", "v4", "v3", "v2", "v1", "ii", "i"])
    result = hg.interpret(replace(other, signal=resample(other.signal, other.fs, fs), fs=fs))
    assert result.probabilities == pytest.approx(report.probabilities, abs=0.05)


def test_six_seconds_pass_quality_gate_and_three_fail(ecg):
    assert hg.interpret(ecg.crop(0, 6)).status == "normal"
    short = hg.interpret(ecg.crop(0, 3))
    assert (short.status, short.findings, short.probabilities) == ("no diagnosis", (), {})
    assert "It lasts 3 s" in short.to_html()


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda ecg: replace(ecg, age=6),
        lambda ecg: ecg.with_signal(ecg.signal * 1000),
        lambda ecg: ecg.with_signal(ecg.signal * (np.arange(12) > 9)[:, None]),
        lambda ecg: ecg.with_signal(np.where(np.arange(ecg.samples) > 4000, np.nan, ecg.signal)),
    ],
)
def test_failed_quality_gate_returns_measurements_without_findings(ecg, corrupt):
    result = hg.interpret(corrupt(ecg))
    assert (result.status, result.findings) == ("no diagnosis", ())
    assert result.measurements.heart_rate == pytest.approx(61, abs=2)
    assert result.quality.problems[0].text in result.to_html()


@pytest.mark.parametrize("level", [0.0, np.nan])
def test_constant_or_nan_record_gets_no_diagnosis(ecg, level):
    page = hg.interpret(ecg.with_signal(np.full(ecg.signal.shape, level))).to_html()
    assert "No diagnosis" in page and "asystole" in page


def test_red_flag_overrides_normal_and_is_the_headline(ecg):
    result = hg.interpret(hg.edit(ecg, qtc=560), build_constant_model({"NORM": 4.0}))
    assert (result.status, result.findings) == ("urgent", ())
    assert re.search(r"<h1[^>]*>Red flag: QTc over 500 ms", result.to_html())


def test_label_that_measurements_rule_out_is_not_stated(ecg):
    result = hg.interpret(ecg, build_constant_model({"NORM": 2.0, "CLBBB": 2.0}))
    assert result.status == "conflicting"
    assert "the measurements rule out" in result.to_html()
    finding = get_finding(result, "CLBBB")
    assert finding.disagrees and finding.evidence is None
    assert "CLBBB" not in get_codes(result)


def test_met_criterion_with_negative_label_is_reported(av_block_ecg):
    result = hg.interpret(av_block_ecg, build_constant_model({"NORM": 2.0, "1AVB": -3.0}))
    assert (result.status, result.uncalled) == ("abnormal", ("First-degree AV block",))
    assert get_codes(result) == ["SR", "1AVB", "BORDERLINE"]


def test_likely_unvalidated_label_is_stated_as_possible(ecg):
    result = hg.interpret(
        ecg, build_constant_model({"NORM": 2.0, "3AVB": 5.0}, unvalidated=["3AVB"])
    )
    assert [finding.label for finding in result.findings] == ["NORM"]
    assert result.status == "abnormal" and "3AVB" not in result.probabilities
    assert "possible third-degree AV block" in result.headline


def test_html_in_label_lead_or_note_is_escaped(ecg):
    markup = "<script>alert(1)</script>"
    extra = hg.Ecg(np.vstack([ecg.signal, ecg.signal[:1]]), ecg.fs, [*ecg.leads, markup])
    page = hg.interpret(extra, build_constant_model({markup: 2.0}), note=markup).to_html()
    assert "<script" not in page and "&lt;script" in page
