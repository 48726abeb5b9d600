from dataclasses import replace

import pytest

import heartglass as hg
from benchmarks.accuracy.signal_faults import convert_to_3x4, overwrite_samples
from heartglass.interpretation.quality_gate import predict_with_gate


def build_recording_model(leads, **options):
    """A model that appends each of its inputs to the returned list."""
    inputs = []

    def network(batch):
        inputs.append(batch)
        return batch.std(axis=(1, 2))[:, None]

    model = hg.wrap(
        network, fs=100, seconds=4, leads=leads, labels=["X"], unit="mV", outputs="logits"
    )
    inputs.clear()
    return replace(model, card=model.card.model_copy(update=options)), inputs


def test_model_without_masks_reads_only_the_valid_part(ecg):
    model, inputs = build_recording_model(["I", "V3"])
    result = predict_with_gate(model, overwrite_samples(ecg, slice(None), 2, 5, 0))
    assert (result.start_s, result.ecg.seconds) == (5, 5) and result.outputs
    assert min(batch.reshape(-1, 100).std(axis=1).min() for batch in inputs) > 0.02


@pytest.mark.parametrize(
    "corrupt", [convert_to_3x4, lambda ecg: overwrite_samples(ecg, 8, 0, 10, 0)]
)
def test_model_without_masks_is_not_called_on_masked_leads(ecg, corrupt):
    model, inputs = build_recording_model(["I", "V3"])
    result = predict_with_gate(model, corrupt(ecg))
    assert (result.quality.readable, result.outputs, inputs) == (False, {}, [])


def test_fault_in_unused_lead_is_reported_and_does_not_block(ecg):
    quality = predict_with_gate(
        build_recording_model(["II"])[0], overwrite_samples(ecg, 8, 0, 10, 0)
    ).quality
    assert quality.readable and quality.affected_leads == {"V3"}


@pytest.mark.parametrize(("age", "kinds"), [(3, ["child"]), (9, []), (40, ["age"])])
def test_age_range_comes_from_the_card(ecg, age, kinds):
    model = build_recording_model(["II"], min_age=5, max_age=17)[0]
    problems = predict_with_gate(model, replace(ecg, age=age)).quality.problems
    assert [problem.kind for problem in problems] == kinds


@pytest.mark.parametrize(("exclusions", "is_scored"), [((), True), (("paced",), False)])
def test_card_excludes_a_paced_ecg(cases, exclusions, is_scored):
    model = build_recording_model(["II"], exclusions=exclusions)[0]
    result = predict_with_gate(model, hg.read(cases / "pacing_spikes.npz"))
    assert bool(result.outputs) == is_scored
