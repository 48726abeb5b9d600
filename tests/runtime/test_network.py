import time
from collections import namedtuple

import numpy as np
import pytest

from heartglass import HeartglassError
from heartglass.runtime import CallableNetwork
from heartglass.runtime.network import get_thread_count, map_threaded, select_output


def test_output_is_chosen_by_position_or_name():
    assert select_output(("a", "b"), 1) == "b"
    assert select_output({"x": "a", "y": "b"}, 0) == "a"
    assert select_output(namedtuple("Out", "x y")("a", "b"), "y") == "b"
    with pytest.raises(HeartglassError, match="0, 'x'; got 'z'"):
        select_output({"x": "a"}, "z")


def test_threads_follow_the_environment_but_never_exceed_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores = get_thread_count()
    for requested, expected in [
        ("1", 1),
        ("1,4", 1),
        ("9999", cores),
        ("0", cores),
        ("many", cores),
    ]:
        monkeypatch.setenv("OMP_NUM_THREADS", requested)
        assert get_thread_count() == expected


def test_callable_network_copies_inputs_and_outputs():
    buffer = np.empty((2, 1))

    def sum_in_place(x):
        buffer[:] = x.sum(axis=1, keepdims=True)
        x[:] = 0
        return buffer

    x = np.arange(8.0).reshape(4, 2)
    assert CallableNetwork(sum_in_place, batch_size=2)(x).ravel().tolist() == [1, 5, 9, 13]
    assert x.sum() == 28


def test_list_of_rows_is_a_single_output():
    x = np.arange(6.0).reshape(3, 2)
    np.testing.assert_array_equal(CallableNetwork(np.ndarray.tolist)(x), x)
    np.testing.assert_array_equal(CallableNetwork(lambda x: [x, -x], output=1)(x), -x)


def test_map_threaded_preserves_order_and_consumes_lazily(monkeypatch):
    monkeypatch.setattr("heartglass.runtime.network.get_thread_count", lambda: 3)
    consumed = []

    def iter_jobs():
        for number in range(40):
            consumed.append(number)
            yield lambda number=number: time.sleep(0.002 * (number % 3)) or number

    for index, result in enumerate(map_threaded(iter_jobs())):
        assert result == index and len(consumed) <= index + 4
    assert index == 39
