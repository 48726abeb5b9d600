import numpy as np
import pandas as pd
import pytest
import torch

import heartglass as hg
from tests import zoo


@pytest.fixture(scope="module")
def reference(ecg):
    strips = [zoo.extract_strip(ecg, start_s) for start_s in np.linspace(0.3, 5, 12)]
    return [one.with_signal(one.signal * (0.5 + 0.13 * k)) for k, one in enumerate(strips)]


def test_neighbours_are_nearest_in_embedding_space(reference, ecg):
    net, strip, y_true = (
        zoo.build_network(zoo.Plain),
        zoo.extract_strip(ecg),
        np.arange(13) % 2 == 0,
    )
    candidates = [*reference, strip]
    with torch.no_grad():
        features = net.features(torch.cat([zoo.as_batch(e) for e in candidates])[:, :2]).mean(2)
    distances = (features[:-1] - features[-1]).norm(dim=1).numpy()
    result = hg.explain(
        zoo.wrap_network(net), strip, "a", "neighbours", reference=candidates, labels=y_true
    )
    for kind, label in (("alike", result.output >= 0.5), ("opposite", result.output < 0.5)):
        expected = [index for index in np.argsort(distances) if y_true[index] == label][:3]
        rows = result.table[result.table["kind"] == kind]
        assert rows["place"].tolist() == expected
        np.testing.assert_allclose(rows["distance"], distances[expected], rtol=1e-3)
    assert result.ecgs[0] is reference[result.table["place"][0]]


def test_label_formats_are_equivalent(reference, ecg):
    model, y_true = zoo.wrap_network(zoo.score_with_numpy), np.arange(12) % 3 == 0
    forms = [
        y_true,
        pd.DataFrame({"b": ~y_true, "a": y_true}, index=range(50, 62)),
        ["a" if case else "b" for case in y_true],
        [{"a", "b"} if case else set() for case in y_true],
    ]
    results = [
        hg.explain(
            model, zoo.extract_strip(ecg), "a", "neighbours", reference=reference, labels=form
        )
        for form in forms
    ]
    assert all(result.table.equals(results[0].table) for result in results)
    assert "between the model's scores" in results[0].notes[0]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, 0], "12 ECGs but 2 labels"),
        ([2] * 12, "true or false"),
        (np.ones((12, 2)), "which column"),
    ],
)
def test_invalid_labels_raise(labels, message, reference):
    model = zoo.wrap_network(zoo.score_with_numpy)
    with pytest.raises(hg.HeartglassError, match=message):
        hg.explain(model, reference[0], "a", "neighbours", reference=reference, labels=labels)
