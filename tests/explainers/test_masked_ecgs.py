"""No baseline or edit writes into masked samples, and no result names an absent lead."""

import numpy as np
import pytest

import heartglass as hg
from heartglass.ecg.leads import INDEPENDENT, LIMB
from heartglass.models.model import Model
from tests.synthetic import mask_as_printout, synthesize_ecg

ECG = synthesize_ecg(70, st=0.3, fs=100)


def build_recording_model(inputs):
    """A model of the signal's mean that appends each batch to `inputs`."""

    def run_network(batch):
        inputs.append(batch.copy())
        return 100 * batch.mean(axis=(1, 2))[:, None]

    model = hg.wrap(run_network, fs=100, seconds=10, leads=INDEPENDENT, labels="a")
    inputs.clear()
    return Model(model.network, model.card.model_copy(update={"accepts_masks": True}))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "occlusion", "removal": "normal"},
        {"over": "bands", "bands": 2, "removal": "healthy"},
        {"method": "contextual", "draws": 2},
        {"method": "counterfactual"},
    ],
    ids=str,
)
def test_masked_samples_stay_zero_in_every_model_input(options):
    inputs = []
    hg.explain(build_recording_model(inputs), mask_as_printout(ECG), **options)
    batch = np.concatenate(inputs)
    assert len(batch) > 3
    assert np.abs(batch[:, 0, 500:]).max() < 1e-5
    assert np.abs(batch[:, 2:, :500]).max() < 1e-5


@pytest.mark.parametrize(
    ("leads", "expected"),
    [(LIMB, {"I", "aVF"}), (["II"], {"II"}), (["V2"], {"V2"}), (["II", "V1"], {"II", "V1"})],
)
def test_parts_name_recorded_leads_only(leads, expected):
    result = hg.explain(build_recording_model([]), ECG.select(leads))
    assert set(result.partition.group_names) == expected
    assert result.values.sum() == pytest.approx(result.score - result.baseline_score, abs=1e-3)
    assert result.to_html()
