import numpy as np
import pytest

import heartglass as hg
from heartglass.formats.registry import open_stream

FRAMES = 1001


def _make_adc_values(signals, seed=0):
    return np.random.default_rng(seed).integers(-2000, 2000, (FRAMES, signals))


def _pack_format_212(adc_values):
    values = np.pad(adc_values.ravel(), (0, adc_values.size % 2)) & 0xFFF
    first, second = values[::2], values[1::2]
    triples = np.c_[first & 0xFF, first >> 8 | second >> 8 << 4, second & 0xFF]
    return triples.astype(np.uint8).tobytes()


def _write_record(
    directory, name, adc_values, storage_format="16", leads=("I", "V1", "V5"), checksum_error=0
):
    data = (
        _pack_format_212(adc_values)
        if storage_format == "212"
        else adc_values.astype("<i2").tobytes()
    )
    (directory / f"{name}.dat").write_bytes(data)
    lines = [f"{name} {adc_values.shape[1]} 250 {len(adc_values)}"] + [
        f"{name}.dat {storage_format} 200/mV 12 0 0 {(column.sum() + checksum_error) % 2**16} 0 "
        f"{lead}"
        for column, lead in zip(adc_values.T, leads, strict=False)
    ]
    (directory / f"{name}.hea").write_text("\n".join(lines) + "\n")
    return directory / f"{name}.hea"


@pytest.mark.parametrize("storage_format", ["16", "212"])
@pytest.mark.parametrize("signals", [1, 2, 3])
def test_any_slice_round_trips(tmp_path, storage_format, signals):
    adc_values = _make_adc_values(signals)
    stream = open_stream(_write_record(tmp_path, "r", adc_values, storage_format))
    assert stream.samples == FRAMES
    for start, stop in [(0, 1), (7, 500), (333, 334), (995, FRAMES), (0, FRAMES)]:
        np.testing.assert_allclose(
            stream.read(start, stop), adc_values[start:stop].T / 200, atol=1e-6
        )


def test_slice_spans_segments_and_gaps(tmp_path):
    first, second = _make_adc_values(2), _make_adc_values(1, seed=1)
    _write_record(tmp_path, "a", first)
    _write_record(tmp_path, "b", second, "212", leads=["V1"])
    (tmp_path / "r.hea").write_text(f"r/3 2 250\na {FRAMES}\n~ 100\nb {FRAMES}\n")
    expected = np.full((2, 2 * FRAMES + 100), np.nan)
    expected[:, :FRAMES], expected[1, -FRAMES:] = first.T / 200, second[:, 0] / 200
    stream = open_stream(tmp_path / "r.hea")
    np.testing.assert_allclose(stream.read(900, 1300), expected[:, 900:1300], atol=1e-6)


def test_skewed_signal_is_read_from_later_frames(tmp_path):
    adc_values = _make_adc_values(1)
    stream = open_stream(_write_record(tmp_path, "r", adc_values, "16:5"))
    np.testing.assert_allclose(stream.read(10, 20)[0], adc_values[15:25, 0] / 200, atol=1e-6)


def test_checksum_is_verified_on_open(tmp_path):
    with pytest.raises(hg.HeartglassError, match=r"r\.hea.*checksum"):
        open_stream(_write_record(tmp_path, "r", _make_adc_values(2), checksum_error=1))


def test_text_table_streams_too(tmp_path):
    values = _make_adc_values(1) / 200
    np.savetxt(tmp_path / "r.csv", values, header="II", comments="")
    ecg = open_stream(tmp_path / "r.csv", fs=250, unit="mV").crop(1, 2)
    np.testing.assert_allclose(ecg.signal[0], values[250:500, 0], atol=1e-6)
