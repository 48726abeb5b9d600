from datetime import time
from itertools import product

import numpy as np
import pytest

from heartglass.holter import fibrillation, spans


@pytest.mark.parametrize("seed", range(20))
def test_viterbi_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    logits, penalties = rng.normal(0, 12, 8), rng.uniform(2, 16, 8)
    paths = np.array(list(product([0, 1], repeat=8)))
    gains = paths @ logits - np.abs(np.diff(paths)) @ penalties[1:]
    np.testing.assert_array_equal(
        fibrillation._decode_viterbi(logits, penalties), paths[gains.argmax()]
    )


def test_spans_and_masks_are_inverses():
    mask = np.random.default_rng(0).random(500) < 0.6
    np.testing.assert_array_equal(spans.to_mask(spans.from_mask(mask), 500), mask)
    by_second = mask.reshape(50, spans.TICKS_PER_S).mean(axis=1)
    np.testing.assert_allclose(spans.sum_masked_seconds(mask, np.arange(51.0)), by_second)


def test_elapsed_time_and_duration_formats():
    assert [spans.format_time(s) for s in (59.9, 3723, 90_000)] == [
        "0:00:59",
        "1:02:03",
        "day 2, 1:00:00",
    ]
    assert spans.format_time(3723, time(23, 30)) == "day 2, 00:32:03"
    assert [spans.format_duration(s) for s in (2.34, 45, 600, 7199)] == [
        "2.3 s", "45 s", "10.0 min", "2 h 0 min"
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("unreadable_s", "expected"), [(10, [[0, 200]]), (60, [[0, 71.5], [128.5, 200]])]
)
def test_episode_continues_across_short_signal_loss_only(unreadable_s, expected):
    unreadable = spans.to_mask(np.array([[100 - unreadable_s / 2, 100 + unreadable_s / 2]]), 2000)
    times = np.arange(0.5, 200)
    times = times[~spans.sample_mask(unreadable, times)]
    af_mask = fibrillation.segment_episodes(times, np.full(len(times), 3.0), unreadable)
    np.testing.assert_allclose(spans.from_mask(af_mask), expected)


@pytest.mark.parametrize("seed", range(10))
def test_merge_and_overlap_match_tick_masks(seed):
    rng = np.random.default_rng(seed)
    starts = rng.integers(0, 90, seed)
    rows = np.column_stack([starts, starts + rng.integers(1, 10, seed)]).astype(float)
    np.testing.assert_array_equal(
        spans.merge_spans(rows, 0), spans.from_mask(spans.to_mask(rows, 1000))
    )
    mask = rng.random(1000) < 0.5
    expected = [mask[int(10 * start) : int(10 * stop)].sum() / 10 for start, stop in rows]
    np.testing.assert_allclose(spans.measure_overlap(mask, rows), expected)
