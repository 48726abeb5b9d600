import json
import tracemalloc

import numpy as np
import pytest
import wfdb
from typer.testing import CliRunner

import heartglass as hg
from heartglass.cli import app
from heartglass.stats.matching import match_events
from recipes.datasets import mitdb
from recipes.datasets.rhythm_annotations import read_af_episodes
from tests.holter.recordings import (
    FS,
    make_af_beats,
    make_sinus_beats,
    synthesize_recording,
    write_wfdb_record,
)

# AF from 123 to 243 s, a pause from 299.2 to 303 s across two blocks, and no signal from 350 s on.
ECTOPIC = [20.2, 40.2, 60.2, 60.6, 61.0]
BEATS = sorted(
    [beat for beat in make_sinus_beats(0.5, 123) if all(not 0 < beat[0] - t < 0.8 for t in ECTOPIC)]
    + [(time, "V") for time in ECTOPIC]
    + make_af_beats(123, 243)
    + make_sinus_beats(244, 299.3)
    + make_sinus_beats(303, 349.5)
)
TIMES = np.array([time for time, _ in BEATS])


@pytest.fixture(scope="module")
def holter_ecg():
    ecg = synthesize_recording(BEATS, 400)
    return ecg.with_signal(np.where(np.arange(ecg.samples) < 350 * FS, ecg.signal, np.nan))


@pytest.fixture(scope="module")
def scan(holter_ecg):
    return hg.scan(holter_ecg)


def test_beats_are_detected_once_and_wide_premature_beats_are_ventricular(scan):
    np.testing.assert_allclose(scan.beats["r_peak"], TIMES, atol=0.04)
    np.testing.assert_allclose(scan.beats["r_peak"][scan.beats["class"] == "V"], ECTOPIC, atol=0.04)
    assert scan.runs.query("`class` == 'V'")["beats"].tolist() == [3]


def test_af_burden_is_percentage_of_readable_time(scan):
    np.testing.assert_allclose(scan.episodes[["start", "stop"]], [[123, 243]], atol=3)
    np.testing.assert_allclose(scan.unreadable[["start", "stop"]], [[350, 400]], atol=1.5)
    assert scan.af_burden == pytest.approx(100 * 120 / 350, abs=1.5)


def test_episode_shorter_than_a_window_is_found():
    beats = make_sinus_beats(0.5, 25) + make_af_beats(24.5, 34) + make_sinus_beats(34.6, 59.5)
    episodes = hg.scan(synthesize_recording(beats, 60)).episodes
    np.testing.assert_allclose(episodes[["start", "stop"]], [[25, 34]], atol=1.5)


def test_asystole_is_a_pause_and_signal_loss_is_not(scan):
    np.testing.assert_allclose(scan.pauses[["start", "stop"]], [[299.2, 303]], atol=0.04)


def test_trend_reports_rate_and_excludes_unreadable_spans(scan):
    rates = scan.trend.set_index("start")["heart_rate"]
    np.testing.assert_allclose(rates.loc[70:110], 75, atol=0.3)
    assert rates.loc[350:].isna().all()


def test_each_event_kind_has_a_strip_with_beat_weights(scan):
    strips = {strip.kind: strip.beats.query("weight != 0") for strip in scan.strips}
    assert {"af", "af-onset", "pause", "V", "V-run", "fastest", "unreadable"} <= set(strips)
    np.testing.assert_allclose(strips["pause"]["r_peak"], [299.2, 303], atol=0.04)
    np.testing.assert_allclose(strips["V-run"]["r_peak"], ECTOPIC[2:], atol=0.04)
    assert strips["af"]["r_peak"].between(123, 243).all() and strips["af"]["weight"].sum() > 0
    page = scan.to_html()
    assert all(f'id="{kind}"' in page for kind in strips)
    assert scan.plot().axes


def test_annotations_round_trip_through_wfdb(scan, tmp_path):
    path = scan.to_annotations(tmp_path / "day.hg")
    notes = wfdb.read_annotations(path)
    symbols, times = np.array(notes.symbols), np.array(notes.sample_indices) / FS
    np.testing.assert_allclose(times[np.isin(symbols, list("NSVFQ"))], TIMES, atol=0.04)
    np.testing.assert_allclose(times[symbols == "V"], ECTOPIC, atol=0.04)
    episodes = scan.episodes[["start", "stop"]]
    np.testing.assert_allclose(read_af_episodes(path, FS, 400), episodes, atol=0.01)


@pytest.mark.parametrize("name", ["day.atr", "day.dat", "day.edf"])
def test_annotations_do_not_overwrite_record_files(scan, tmp_path, name):
    (tmp_path / name).write_bytes(b"kept")
    with pytest.raises(hg.HeartglassError, match=r"day\.hg"):
        scan.to_annotations(tmp_path / name)
    assert (tmp_path / name).read_bytes() == b"kept"


@pytest.mark.parametrize("corruption", ["upside down", "flat", "noise", "gap"])
def test_one_clean_lead_of_either_polarity_suffices(corruption):
    ecg = synthesize_recording(beats := make_sinus_beats(0.5, 39.5), 40)
    first, second = ecg.signal
    noise = np.random.default_rng(0).normal(0, 0.4, ecg.samples)
    first = {"upside down": -first, "flat": 0 * first, "noise": noise, "gap": np.nan * first}[
        corruption
    ]
    result = hg.scan(ecg.with_signal(np.stack([first, -second])))
    np.testing.assert_allclose(result.beats["r_peak"], [time for time, _ in beats], atol=0.04)
    assert (result.af_burden, result.readable_seconds) == (0, 40)


@pytest.mark.parametrize("noise_mv", [0, 0.02, 0.5])
def test_recording_without_beats_reports_no_events(noise_mv):
    result = hg.scan(hg.Ecg(np.random.default_rng(0).normal(0, noise_mv, 60 * FS), FS, ["II"]))
    assert result.af_burden is None and result.pauses.empty and result.episodes.empty
    assert "is readable" in result.to_html()
    json.dumps(result.to_dict(), allow_nan=False)


def test_peak_memory_does_not_scale_with_file_length(tmp_path):
    segment, peaks = synthesize_recording(make_sinus_beats(0.4, 60), 60), []
    for minutes in (15, 15, 60):
        path = write_wfdb_record(segment.with_signal(np.tile(segment.signal, minutes)), tmp_path)
        tracemalloc.start()
        result = hg.scan(path)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len(result.beats) == 75 * minutes
    extra_signal = 45 * segment.signal.nbytes
    assert peaks[2] - peaks[1] < extra_signal / 4


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda ecg: ecg.crop(0, 5), {}, "needs 10 s"),
        (lambda ecg: ecg.with_signal(1000 * ecg.signal), {}, "unit"),
        (lambda ecg: ecg.signal, {}, "a path or an Ecg"),
        (lambda ecg: ecg, {"pause_s": 0.2}, "pause_s"),
        (lambda ecg: ecg, {"fs": 250}, "only to files"),
    ],
)
def test_invalid_scan_arguments_raise(holter_ecg, change, options, message):
    with pytest.raises(hg.HeartglassError, match=message):
        hg.scan(change(holter_ecg.crop(0, 30)), **options)


def test_command_writes_the_report_the_beats_and_the_annotations(holter_ecg, tmp_path):
    header = write_wfdb_record(holter_ecg.crop(0, 30), tmp_path)
    files = {"-o": "day.html", "--beats": "beats.csv", "--annotations": "day.hg"}
    options = [word for option, name in files.items() for word in (option, str(tmp_path / name))]
    outcome = CliRunner().invoke(app, ["scan", str(header), "--json", *options])
    assert json.loads(outcome.stdout)["counts"]["V"] == 1
    assert (tmp_path / "beats.csv").read_text().count("\n") == 1 + (TIMES < 30).sum()
    assert all((tmp_path / name).exists() for name in files.values())
    refused = CliRunner().invoke(app, ["scan", str(header), "-o", str(tmp_path / "day.dat")])
    assert "must be a directory or end in" in str(refused.exception)


def test_beat_accuracy_on_held_out_mitdb_record(data):
    times, classes = mitdb.read_beats(data / "mitdb", 106)
    result = hg.scan(data / "mitdb" / "106")
    matches = match_events(result.beats["r_peak"].to_numpy(), times, within=0.15)
    assert min((matches >= 0).mean(), (matches >= 0).sum() / len(times)) > 0.995
    assert ((classes[matches] == "V") == (result.beats["class"] == "V")).mean() > 0.97
    assert result.af_burden < 5


@pytest.mark.parametrize("name", ["data_101_6", "data_101_8", "data_21_7", "data_8_2"])
def test_burden_of_real_recordings_is_within_five_points(data, name):
    result = hg.scan(data / "cpsc2021" / name)
    episodes = read_af_episodes(data / "cpsc2021" / f"{name}.atr", result.fs, result.seconds)
    assert result.af_burden == pytest.approx(100 * np.diff(episodes).sum() / result.seconds, abs=5)
