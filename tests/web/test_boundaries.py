import json

import numpy as np
import pytest

import heartglass as hg
from heartglass.waves.beats import Beats
from heartglass.web.schemas import Correction
from heartglass.web.services.boundaries import BOUNDARY_NAMES, apply_correction, deserialize_beats

ONSETS = np.arange(0.5, 9.5, 1.0)
PR_S = np.linspace(0.14, 0.22, len(ONSETS))
NONCONDUCTED_P = [[9.6, 9.7]]


@pytest.fixture
def beats():
    p_waves = np.stack([ONSETS - PR_S, ONSETS - PR_S + 0.1], axis=1)
    qrs_and_t = (ONSETS + offset for offset in (0, 0.04, 0.09, 0.4))
    typical, certainty = np.arange(len(ONSETS)) != 3, {"p": 0.5, "qrs": 0.5, "t": 0.5}
    return Beats(*p_waves.T, *qrs_and_t, np.vstack([p_waves, NONCONDUCTED_P]), typical, certainty)


def correct_boundary(beats, boundary, beat, seconds, **options):
    correction = Correction(boundary=boundary, beat=beat, seconds=seconds, **options)
    return apply_correction(beats, correction, 10)


def test_typical_beats_shift_equally_and_keep_pr_variation(beats):
    new = correct_boundary(beats, "p_on", 1, beats.p_on[1] - 0.05)
    np.testing.assert_allclose(new.qrs_on - new.p_on, PR_S + 0.05 * beats.typical)
    np.testing.assert_array_equal(
        new.p_waves, [*zip(new.p_on, new.p_off, strict=True), *NONCONDUCTED_P]
    )
    assert new.certainty == {"p": 1, "qrs": 0.5, "t": 0.5}


@pytest.mark.parametrize(("beat", "every_beat"), [(1, False), (3, True)])
def test_only_one_beat_shifts_if_requested_or_ectopic(beats, beat, every_beat):
    new = correct_boundary(beats, "t_off", beat, ONSETS[beat] + 0.5, every_beat=every_beat)
    assert np.flatnonzero(new.t_off != beats.t_off).tolist() == [beat]


def test_wave_can_be_removed_serialized_and_reinserted(beats):
    absent = deserialize_beats(
        json.loads(json.dumps(correct_boundary(beats, "p_off", 0, None).to_dict()))
    )
    assert np.isnan(absent.p_on).tolist() == beats.typical.tolist() and len(absent.p_waves) == 2
    reinserted = correct_boundary(absent, "p_on", 0, ONSETS[0] - 0.18)
    np.testing.assert_allclose((reinserted.qrs_on - reinserted.p_on)[beats.typical], 0.18)
    assert len(reinserted.p_waves) == len(beats.p_waves)


@pytest.mark.parametrize(
    ("boundary", "beat", "seconds", "message"),
    [
        ("t_off", 0, 1.6, "out of order"),
        ("qrs_on", 0, None, "needs its QRS"),
        ("p_on", 9, 1, "no beat"),
    ],
)
def test_invalid_correction_raises(beats, boundary, beat, seconds, message):
    with pytest.raises(hg.HeartglassError, match=message):
        correct_boundary(beats, boundary, beat, seconds)


def test_random_corrections_preserve_wave_order(beats):
    rng, accepted = np.random.default_rng(0), 0
    for _ in range(300):
        beat, name = int(rng.integers(len(beats))), str(rng.choice(list(BOUNDARY_NAMES)))
        seconds = None if rng.random() < 0.1 else float(ONSETS[beat] + rng.normal(0, 0.3))
        try:
            beats = correct_boundary(beats, name, beat, seconds, every_beat=bool(rng.integers(2)))
        except hg.HeartglassError:
            continue
        accepted += 1
        frame = beats.to_frame()
        assert all((np.diff(row[~np.isnan(row)]) >= 0).all() for row in frame.to_numpy())
        assert (frame.max(axis=1) <= np.append(beats.qrs_on[1:], 10)).all()
        assert (frame["p_on"].isna() == frame["p_off"].isna()).all()
    assert accepted > 50
