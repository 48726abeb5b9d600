import tracemalloc

import pytest

from heartglass.batch.spool import open_spool


@pytest.mark.parametrize("length", [0, 1, 1024, 2500])
def test_interleaved_iterators_yield_every_value_in_order(length):
    expected = [(index, str(index)) for index in range(length)]
    with open_spool(iter(expected)) as spool:
        assert len(spool) == length
        assert list(zip(spool, spool, strict=True)) == list(zip(expected, expected, strict=True))


def test_memory_does_not_grow_with_length():
    tracemalloc.start()
    try:
        with open_spool(f"{index:0200}" for index in range(50_000)) as spool:
            assert sum(map(len, spool)) == 10_000_000
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
