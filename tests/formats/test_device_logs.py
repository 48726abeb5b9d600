import json

import numpy as np
import pandas as pd
import pytest

import heartglass as hg
from heartglass.formats.delimited import table_body

FS, PACKET_SIZE = 130, 73
INDICES = np.arange(40 * PACKET_SIZE)
MICROVOLTS = np.rint(900 * np.sin(INDICES / 9))


def make_times_ms(clock, rng):
    sample_times = INDICES * 1000 / FS
    packet_times = sample_times[::PACKET_SIZE] + rng.uniform(0, 90, 40)
    return {
        "jitter": sample_times + rng.exponential(6, len(INDICES)),
        "repeated": np.repeat(packet_times, PACKET_SIZE),
        "once": np.where(INDICES % PACKET_SIZE, np.nan, np.repeat(packet_times, PACKET_SIZE)),
        "bursts": np.repeat(packet_times, PACKET_SIZE) + INDICES % PACKET_SIZE * 0.01,
        "wrong": INDICES * 10.0,
        "overflow": (60_000 + sample_times) % 2**16,
    }[clock]


@pytest.mark.parametrize("lost_packets", [[], [7, 20, 21]])
@pytest.mark.parametrize("clock", ["jitter", "repeated", "once", "bursts", "wrong", "overflow"])
def test_fs_option_overrides_clock_and_lost_packets_are_gaps(tmp_path, clock, lost_packets):
    is_lost = np.isin(INDICES // PACKET_SIZE, lost_packets)
    for seed in range(3):
        times = make_times_ms(clock, np.random.default_rng(seed))
        table = pd.DataFrame({"time (ms)": times, "ecg (uV)": MICROVOLTS})[~is_lost]
        table.to_csv(tmp_path / "log.csv", index=False)
        signal = hg.read(tmp_path / "log.csv", fs=FS).signal[0]
        np.testing.assert_allclose(signal[np.isfinite(signal)], MICROVOLTS[~is_lost] / 1000, 1e-6)
        gap_edges = np.flatnonzero(np.diff(np.isnan(signal)))
        np.testing.assert_allclose(gap_edges, np.flatnonzero(np.diff(is_lost)), atol=8)


def test_restarted_clock_is_rejected_even_with_fs(tmp_path):
    table = pd.DataFrame({"time (ms)": INDICES % 1500 * 4, "ecg (uV)": MICROVOLTS})
    table.to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(hg.HeartglassError, match="goes back at line 1502"):
        hg.read(tmp_path / "log.csv", fs=250)


def test_interleaved_leads_are_not_read_as_one(tmp_path):
    table = pd.DataFrame({"lead": np.where(INDICES % 2, "II", "I"), "value": MICROVOLTS})
    table.to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(hg.HeartglassError, match="another lead"):
        hg.read(tmp_path / "log.csv", fs=250, unit="uV")


def test_opensignals_selects_the_ecg_and_finds_lost_frames(tmp_path):
    header = {"sensor": ["EDA", "ECG"], "column": ["nSeq", "I1", "A1", "A2"]}
    header |= {"resolution": [4, 1, 10, 10], "sampling rate": 100}
    rows = np.delete([[k % 16, 0, 7, 512 + k] for k in range(50)], [15, 16], axis=0)
    title = f"OpenSignals Text File Format\n{json.dumps({'device': header})}\nEndOfHeader"
    np.savetxt(tmp_path / "a.txt", rows, "%d", "\t", header=title)
    expected = np.where(np.isin(np.arange(50), [15, 16]), np.nan, np.arange(50))
    np.testing.assert_array_equal(hg.read(tmp_path / "a.txt", unit="mV").signal[0], expected)


def test_withings_export_holds_one_ecg_in_each_row(tmp_path):
    rows = [f'2020-03-01 10:00:00,{fs},1,"[1000,-2000]"' for fs in (300, 500)]
    (tmp_path / "signal.csv").write_text("\n".join(["date,frequency,wearposition,signal", *rows]))
    ecg = hg.read(f"{tmp_path}/signal.csv#1")
    assert (ecg.fs, ecg.signal.tolist()) == (500, [[1, -2]])
    with pytest.raises(hg.HeartglassError, match="holds 2 ECGs"):
        hg.read(tmp_path / "signal.csv")


@pytest.mark.parametrize("seed", range(12))
def test_chunked_parser_agrees_with_cell_parser(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    delimiter, newline = ",;\t"[seed % 3], "\r\n"[seed % 2 :]
    lines = [delimiter.join(f"{x:.3f}" for x in row) for row in rng.normal(size=(500, 3))]
    for index in rng.integers(1, 500, 5):
        lines[index] = rng.choice(["", "# note", ",,", "1,,2", "nan,nan,nan"]).replace(
            ",", delimiter
        )
    if seed >= 8:
        lines[450] = delimiter.join(["1", "2", "x", "4"][: 3 + seed % 2])
    text = newline.join([delimiter.join(["I", "II", "V1"]), *lines, "End of file"])
    (tmp_path / "a.csv").write_bytes(text.encode())

    def read_digest():
        try:
            return hg.read(tmp_path / "a.csv", fs=250, unit="mV").digest()
        except hg.HeartglassError as error:
            assert seed >= 8
            return str(error)

    monkeypatch.setattr(table_body, "_CHUNK_CHARACTERS", 600)
    chunked = read_digest()
    monkeypatch.setattr(table_body, "_parse_plain_chunk", lambda chunk, layout: None)
    assert chunked == read_digest()
