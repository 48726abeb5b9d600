import io
import re

import numpy as np
import pytest

import heartglass as hg
from heartglass.explainers.partition import partition_ecg
from heartglass.reports.explanation import merge_limb_leads
from tests import zoo
from tests.explainers.noise_ecg import make_noise_context

UNSAFE_TEXT = "<script>$\\x$</script>"


@pytest.fixture(scope="module")
def results(ecg):
    model = zoo.wrap_network(
        zoo.build_network(zoo.SharedRelu), labels=[UNSAFE_TEXT, "b"], name=UNSAFE_TEXT
    )
    strips = [zoo.extract_strip(ecg, 0.5 * k) for k in range(10)]
    cohort = [strip.with_signal(strip.signal * (1 + k % 2)) for k, strip in enumerate(strips)]
    y_true, arguments = np.arange(10) % 2, (model, strips[0], UNSAFE_TEXT)
    return {
        "map": hg.explain(*arguments, "lrp"),
        "parts": hg.explain(*arguments, "occlusion", over="windows", window_ms=500),
        "raw": hg.explain(*arguments, "counterfactual", kind="raw", steps=2),
        "neighbours": hg.explain(*arguments, "neighbours", reference=cohort, labels=y_true),
        "folded": hg.explain(*arguments, "grad-cam").folded(),
        "comparison": hg.compare(*arguments, ["shapley", "grad-cam", "attention"]),
        "cohort": hg.explain_cohort(model, cohort[:4], UNSAFE_TEXT, "grad-cam", labels=y_true[:4]),
        "importance": hg.permutation_importance(
            model, cohort, UNSAFE_TEXT, labels=y_true, repeats=2
        ),
        "tree": hg.fit_tree(cohort, UNSAFE_TEXT, labels=y_true),
    }


@pytest.mark.parametrize(
    "name",
    ["map", "parts", "raw", "neighbours", "folded", "comparison", "cohort", "importance", "tree"],
)
def test_each_result_renders_and_escapes_user_text(name, results):
    result = results[name]
    page = result.to_html()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert page.count("not a medical device") == 1
    assert not re.search(r"\bnan\b|https?://", page)
    assert result._repr_html_().startswith("<iframe")
    result.plot().savefig(io.BytesIO(), format="png", dpi=20)


def test_long_record_page_shows_window_with_most_evidence():
    signal = np.full((3, 4000), 0.01)
    signal[0, 3300:3320] = 3
    model = zoo.wrap_network(lambda x: np.abs(x[:, :2]).max(axis=2) - 2)
    record = hg.Ecg(signal, 100, zoo.LEADS)
    page = hg.explain(
        model, record, "a", "occlusion", over="windows", window_ms=2000, removal="zero"
    ).to_html()
    start_s = float(re.search(r"from ([\d.]+) s", page)[1])
    assert start_s <= 32 and start_s + 10 >= 34


def test_leads_i_and_ii_are_merged():
    import pandas as pd

    values = pd.Series({"QRS I": 1.0, "QRS II": 2.0, "QRS V1": 5.0})
    derived, independent = (
        partition_ecg(make_noise_context(), "waves-by-lead", derive_limbs=flag)
        for flag in (True, False)
    )
    assert merge_limb_leads(values, derived.limb_names).to_dict() == {"QRS limb": 3, "QRS V1": 5}
    assert merge_limb_leads(values, independent.limb_names).equals(values)
