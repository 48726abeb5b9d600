import json
import pickle
from dataclasses import replace
from datetime import datetime

import numpy as np
import pypdfium2
import pytest
from typer.testing import CliRunner

import heartglass as hg
from heartglass.batch.sources import SourceListing
from heartglass.cli import app
from heartglass.formats import PatientIdentifiers
from recipes.datasets import mitdb
from tests.holter.recordings import FS, make_sinus_beats, synthesize_recording, write_wfdb_record


def make_beats(*segments):
    """Each segment is (kinds, RR intervals before them), and follows 12 sinus beats."""
    sinus = ("N" * 12, [1.0] + [0.8] * 11)
    parts = [part for segment in segments for part in (sinus, segment)] + [sinus]
    times = np.cumsum(np.concatenate([intervals for _, intervals in parts]))
    return list(zip(times, "".join(kinds for kinds, _ in parts), strict=True))


def scan_beats(beats, **metadata):
    return hg.scan(replace(synthesize_recording(beats, int(beats[-1][0]) + 1), **metadata))


def read_pdf_text(pdf):
    return [page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(pdf)]


@pytest.fixture(scope="module")
def scan():
    beats = make_beats(
        ("V" * 9, [0.5] * 9),
        ("V" * 4, [0.45] + [0.3] * 3),
        ("VV", [0.5, 0.45]),
        ("VNVNVNV", [0.5, 1.1] * 3 + [0.5]),
        ("S", [0.5]),
        ("S" * 6, [0.5] + [0.42] * 5),
        ("N", [2.6]),
    )
    return scan_beats(beats, recorded_at=datetime(2021, 3, 4, 23, 59, 20))


def test_runs_couplets_and_bigeminy_are_named_and_counted(scan):
    assert list(zip(scan.events["kind"], scan.events["beats"], strict=True)) == [
        ("ventricular-tachycardia", 9),
        ("ventricular-tachycardia", 4),
        ("ventricular-couplet", 2),
        ("ventricular-bigeminy", 7),
        ("supraventricular-tachycardia", 6),
        ("pause", 0),
    ]
    assert scan.beat_burden == pytest.approx({"V": 100 * 19 / 126, "S": 100 * 7 / 126, "paced": 0})


def test_headline_and_strips_give_the_longest_and_the_fastest_run(scan):
    assert [flag.kind for flag in scan.red_flags] == ["wide-tachycardia"] * 2 + ["pause"]
    assert (scan.red_flags[0].start, scan.red_flags[0].stop) == pytest.approx((10.3, 14.3), abs=0.1)
    assert "9 beats at 120 bpm" in scan.summary[0] and "Fastest: 4 beats" in scan.summary[0]
    assert scan.heart_rate["highest"] == pytest.approx(200, rel=0.03)
    shown = [(strip.kind, strip.beats["weight"].sum()) for strip in scan.strips[:3]]
    assert shown == [("V-run", 9), ("V-run-fastest", 4), ("pause", 2)]


def test_hourly_rows_follow_the_clock_and_add_up(scan):
    hourly = scan.hourly
    assert hourly["clock"].tolist() == ["23:59", "00:00"] and hourly["stop"][0] == 40
    assert hourly["vt_runs"].tolist() == [2, 0] and hourly["pauses"].tolist() == [0, 1]
    assert (hourly["beats"].sum(), hourly["V"].sum(), hourly["S"].sum()) == (126, 19, 7)


def test_hrv_excludes_ectopic_beats_and_pauses(scan):
    assert scan.hrv["mean_nn"] == pytest.approx(800, abs=5) and scan.hrv["pnn50"] < 3


def test_date_and_name_appear_only_on_request(scan):
    outputs = [scan.to_html(), json.dumps(scan.to_dict()), *read_pdf_text(scan.to_pdf())]
    assert not any("2021-03-04" in text for text in outputs)
    identifiers = PatientIdentifiers("<b>Doe", "77")
    assert "2021-03-04" in read_pdf_text(scan.to_pdf(identifiers=identifiers))[0]
    assert "&lt;b&gt;Doe" in scan.to_html(identifiers=identifiers)


def test_pdf_leads_with_the_headline_and_appends_full_disclosure_on_request(scan):
    pages = read_pdf_text(pickle.loads(pickle.dumps(scan)).to_pdf(full_disclosure=True))
    assert "Non-sustained ventricular tachycardia" in pages[0]
    assert "Full disclosure" in pages[-1] and "d2, 00:00:20" in pages[-1]
    assert "Full disclosure" not in scan.to_html()
    with pytest.raises(hg.HeartglassError, match="full_disclosure"):
        scan.to_html(full_disclosure=(60, 30))


def test_full_disclosure_refuses_a_changed_file(tmp_path):
    ecg = synthesize_recording(make_sinus_beats(0.5, 20), 20)
    header = write_wfdb_record(ecg, tmp_path)
    arguments = ["scan", str(header), "-o", str(tmp_path / "day.pdf"), "--full-disclosure"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert "Full disclosure" in read_pdf_text(tmp_path / "day.pdf")[-1]
    result = hg.scan(header)
    write_wfdb_record(ecg.with_signal(-ecg.signal), tmp_path)
    with pytest.raises(hg.HeartglassError, match="changed"):
        result.to_html(full_disclosure=True)


def test_two_to_one_block_is_flagged_for_its_duration():
    result = scan_beats(make_beats(("PN" * 16, [0.8] * 32)))
    flag = result.red_flags[0]
    assert flag.kind == "blocked-p" and flag.name in result.summary[0]
    assert (flag.start, flag.stop) == pytest.approx((9.8, 35.4), abs=3.5)


@pytest.mark.parametrize("end_s", [100, 200])
def test_long_asystole_outranks_a_brief_run_even_at_the_end_of_the_recording(end_s):
    beats = make_beats(("VVV", [0.45] * 3))
    beats += make_sinus_beats(end_s, 120)
    result = hg.scan(synthesize_recording(beats, 120))
    flag = result.red_flags[0]
    assert (flag.code, result.red_flags[1].code) == ("ASYSTOLE", "VT")
    assert (flag.start, flag.stop) == pytest.approx((21, min(end_s, 120)), abs=0.5)


def test_a_larger_pause_limit_does_not_hide_a_red_flag():
    ecg = synthesize_recording(make_beats(("N", [5])), 25)
    result = hg.scan(ecg, pause_s=10)
    assert result.pauses.empty and result.red_flags[0].code == "ASYSTOLE"


@pytest.mark.parametrize("value", [np.nan, 0])
def test_signal_loss_is_no_pause_and_limits_every_denial(value):
    ecg = synthesize_recording(make_sinus_beats(0.5, 60), 60)
    is_lost = np.abs(np.arange(ecg.samples) / FS - 30) < 4
    result = hg.scan(ecg.with_signal(np.where(is_lost, value, ecg.signal)))
    assert not result.red_flags and result.events.empty
    assert "in the readable time" in result.summary[0]


@pytest.mark.parametrize(
    ("name", "expected_s"), [("asystole_35s.npz", 35), ("pacing_no_capture.npz", 12)]
)
def test_real_asystole_heads_the_report(cases, name, expected_s):
    result = hg.scan(cases / name)
    flag = result.red_flags[0]
    assert result.summary[0].startswith("Asystole")
    assert flag.stop - flag.start == pytest.approx(expected_s, abs=1.5)


def test_artefact_raises_no_flag_and_hides_only_its_own_beats(cases):
    result = hg.scan(cases / "step_artefact.npz")
    assert not result.red_flags and (result.beats["r_peak"] < 30).sum() >= 35
    assert not hg.scan(cases / "motion_artefact.csv", fs=100, unit="mV").red_flags
    assert not hg.scan(cases / "dropout_as_zeros.npz").red_flags


@pytest.mark.parametrize(
    ("number", "kinds"),
    [
        (207, ["ventricular-fibrillation"]),
        (205, ["wide-tachycardia"]),
        (231, ["blocked-p"]),
        (108, []),
    ],
)
def test_worst_event_of_real_recordings(data, number, kinds):
    assert [flag.kind for flag in hg.scan(data / "mitdb" / str(number)).red_flags[:1]] == kinds


def test_hrv_matches_the_annotated_intervals(data):
    times, classes = mitdb.read_beats(data / "mitdb", 114)
    nn_ms = np.where((classes[1:] == "N") & (classes[:-1] == "N"), 1000 * np.diff(times), np.nan)
    hrv = hg.scan(data / "mitdb" / "114").hrv
    assert hrv["sdnn"] == pytest.approx(np.nanstd(nn_ms), rel=0.05)
    assert hrv["rmssd"] == pytest.approx(np.nanmean(np.diff(nn_ms) ** 2) ** 0.5, rel=0.1)


def test_summary_explains_a_mean_rate_below_the_lowest_rate():
    scan = scan_beats(make_beats(("N", [12.0])))
    assert scan.heart_rate["mean"] < scan.heart_rate["lowest"]
    assert any("The mean includes asystole" in line for line in scan.summary)


def test_report_pdf_is_not_read_as_an_ecg(scan, tmp_path):
    (directory := tmp_path / "inputs").mkdir()
    scan.to_pdf(directory / "report.pdf")
    with pytest.raises(hg.HeartglassError, match="Heartglass report"):
        hg.read(directory / "report.pdf")
    listing = SourceListing([directory])
    assert (list(listing), listing.passed_over) == ([], 1)
