from dataclasses import replace

import numpy as np
import pytest

import heartglass as hg
from heartglass.ecg.leads import INDEPENDENT
from heartglass.explainers.partition import PARTITION_SCHEMES, partition_ecg
from tests.explainers.noise_ecg import make_empty_beats, make_noise_context, make_regular_beats


def get_segment_at(partition, seconds, fs=100):
    return partition.names[partition.segment_indices[round(seconds * fs)]]


def test_samples_are_assigned_to_their_wave():
    partition = partition_ecg(make_noise_context())
    expected = {1.31: "P", 1.42: "PR", 1.5: "QRS", 1.58: "ST", 1.8: "T", 2.0: "TP", 0: "TP"}
    assert {seconds: get_segment_at(partition, seconds) for seconds in expected} == expected


def test_absent_wave_has_no_part_but_blocked_p_wave_does():
    absent = np.full(4, np.nan)
    beats = replace(make_regular_beats(), p_on=absent, p_off=absent, p_waves=np.empty((0, 2)))
    assert partition_ecg(make_noise_context(beats=beats)).names == ("QRS", "ST", "T", "TP")
    blocked = partition_ecg(
        make_noise_context(beats=replace(beats, p_waves=np.array([[0.75, 0.95]])))
    )
    assert blocked.names == ("P", "QRS", "ST", "T", "TP")
    assert get_segment_at(blocked, 0.8) == "P"


def test_part_names_by_lead_beat_and_window():
    context = make_noise_context()
    assert partition_ecg(context, "leads").names == INDEPENDENT
    assert partition_ecg(context, "leads", derive_limbs=False).names == context.ecg.leads
    assert partition_ecg(context, "leads", join_limbs=True).names == ("limb", *INDEPENDENT[2:])
    assert "QRS V1" in partition_ecg(context, "waves-by-lead").names
    assert [get_segment_at(partition_ecg(context, "beats"), s) for s in (0.84, 1.31)] == [
        "beat 1",
        "beat 2",
    ]
    windows = partition_ecg(context, "windows", window_ms=1500).names
    assert windows[:4] == ("0-1500 ms I", "1500-3000 ms I", "3000-4000 ms I", "0-1500 ms II")


@pytest.mark.parametrize("over", PARTITION_SCHEMES)
def test_sum_map_preserves_total(over):
    partition, attribution = (
        partition_ecg(make_noise_context(), over),
        np.random.default_rng(0).random((12, 400)),
    )
    assert partition.sum_map(attribution).shape == (len(set(partition.names)),)
    assert partition.sum_map(attribution).sum() == pytest.approx(attribution.sum())


def test_expand_values_and_sum_map_cover_same_samples():
    partition = partition_ecg(make_noise_context(), "waves-by-lead")
    one = np.array(partition.names) == "QRS V1"
    expected = np.zeros((12, 4, 100))
    expected[6, :, 46:55] = 1
    np.testing.assert_array_equal(partition.expand_values(one), expected.reshape(12, 400))
    np.testing.assert_array_equal(partition.sum_map(expected.reshape(12, 400)), 36 * one)


def test_invalid_partition_raises():
    with pytest.raises(hg.HeartglassError, match="no beat was found"):
        partition_ecg(make_noise_context(beats=make_empty_beats()))
    with pytest.raises(hg.HeartglassError, match="at least one sample, 10 ms"):
        partition_ecg(make_noise_context(), "windows", window_ms=0.1)
    with pytest.raises(hg.HeartglassError, match="Did you mean 'waves'"):
        partition_ecg(make_noise_context(), "wave")
