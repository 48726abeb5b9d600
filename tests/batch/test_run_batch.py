import json
import os
import shutil
import sqlite3
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import heartglass as hg
from heartglass.batch import runner
from heartglass.batch.sources import contains_multiple_ecgs
from tests.formats import writers
from tests.synthetic import synthesize_ecg

RATES = range(60, 100)


def save_npz(path, ecg):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, ecg=ecg.signal, fs=ecg.fs, unit="mV", leads=ecg.leads)


@pytest.fixture(scope="module")
def strips(tmp_path_factory):
    input_directory = tmp_path_factory.mktemp("strips")
    for rate in RATES:
        save_npz(
            input_directory / f"{rate}.npz", synthesize_ecg(rate, fs=100, seconds=5).select(["II"])
        )
    return input_directory


@pytest.fixture(scope="module")
def expected_table(strips, tmp_path_factory):
    output = tmp_path_factory.mktemp("whole") / "a.csv"
    return hg.run_batch("measure", strips, output, workers=1).to_frame()


@pytest.fixture
def input_directory(tmp_path, ecg):
    save_npz(tmp_path / "in/=good.npz", ecg)
    save_npz(tmp_path / "in/more/flat.npz", ecg.with_signal(0 * ecg.signal))
    (tmp_path / "in/bad.dcm").write_bytes(b"not DICOM")
    for name in ("scan.pdf", "README.txt"):
        (tmp_path / "in" / name).write_text("No ECG")
    return tmp_path / "in"


def test_rows_correspond_to_their_files(expected_table):
    assert expected_table["file"].tolist() == [f"{rate}.npz" for rate in RATES]
    np.testing.assert_allclose(expected_table["heart_rate"], RATES, atol=0.9)


@pytest.mark.parametrize(("name", "first"), [("a.csv", "'=good.npz"), ("a.parquet", "=good.npz")])
def test_every_ecg_has_a_row_with_status_and_problems(input_directory, ecg, name, first):
    for _ in range(2):  # The second run finds the first run's table in its input directory.
        batch = hg.run_batch("predict", input_directory, input_directory / name)
    table = batch.to_frame()
    assert table["file"].tolist() == [first, "bad.dcm", "more/flat.npz"]
    assert table["status"].tolist() == ["ok", "error", "withheld"]
    assert (batch.ok, batch.errors, batch.withheld, batch.passed_over) == (1, 1, 1, 3)
    assert "not DICOM" in table["problems"][1] and table["NORM"][1:].isna().all()
    expected = hg.load_model().predict(ecg)
    np.testing.assert_allclose(table[expected.columns][:1], expected, rtol=1e-5)
    assert not list(input_directory.glob("*unfinished*"))


def test_multi_file_record_is_one_row_and_stacked_array_is_several(tmp_path):
    writers.write_wfdb(tmp_path / "part.hea")
    (tmp_path / "joined.hea").write_text("joined/2 2 500 2000\npart 1000\npart 1000")
    (tmp_path / "joined.atr").write_bytes(b"\0\0")
    (tmp_path / "lost.dat").write_bytes(b"\0\0")
    np.save(tmp_path / "stack.npy", np.zeros((2, 1, 50)))
    (tmp_path / "loop").symlink_to(tmp_path)
    names = hg.run_batch("measure", tmp_path, tmp_path / "a.csv").to_frame()["file"].tolist()
    assert names == ["joined.hea", "lost.dat", "stack.npy#0", "stack.npy#1"]


def test_manifest_supplies_ages_and_keeps_excluded_rows(input_directory, command):
    rows = ["=good.npz;Zwicknagel;9", "=good.npz;Zwicknagel;50", "absent.dcm;P2;50", ";P3;50"]
    (input_directory / "list.csv").write_text(
        "\n".join(["My study", "File;Patient;Age", *rows]), "utf-16"
    )
    code, out, _ = command(
        "predict", input_directory / "list.csv", "-o", input_directory / "a.csv", "--json"
    )
    table = pd.read_csv(input_directory / "a.csv")
    assert (code, json.loads(out)["rows"]) == (0, 4)
    assert table["record"].tolist() == ["line 3", "line 4", "line 5", "line 6"]
    assert table["status"].tolist() == ["withheld", "ok", "error", "error"]
    assert "Zwicknagel" not in table.to_csv()


def test_ecg_table_with_file_name_is_not_a_manifest(tmp_path):
    samples = "".join(f"{k / 500},{k % 7}\n" for k in range(99))
    (tmp_path / "a.csv").write_text(f"File,rest.dcm\ntime,II (mV)\n{samples}")
    (tmp_path / "b.csv").write_text("file,II\n" + "".join(f"a.dcm,{k}\n" for k in range(99)))
    pd.DataFrame({"path": ["a.csv"]}).to_excel(tmp_path / "c.xlsx")
    (tmp_path / "d.csv").write_text("path\n" + "a.csv\n" * 99)
    assert [contains_multiple_ecgs(path) for path in sorted(tmp_path.iterdir())] == [
        False,
        False,
        True,
        True,
    ]


def test_patient_identifiers_are_absent_from_table_reports_and_log(tmp_path, command, caplog):
    (tmp_path / "in").mkdir()
    for name in writers.WRITERS:
        writers.write_example(tmp_path / "in", name)
    code, *printed = command("interpret", tmp_path / "in", "-o", tmp_path / "out", "--workers", 1)
    table = pd.read_csv(tmp_path / "out/results.csv")
    assert code == 0 and sorted(table["file"]) == sorted(writers.WRITERS)
    pages = [(tmp_path / "out" / name).read_text("utf-8") for name in table["report"]]
    all_output = " ".join(
        [*printed, caplog.text, table.drop(columns="report").to_csv(), *pages]
    ).lower()
    dates = [
        f"{writers.BIRTH_DATE:{form}}".lower() for form in ("%F", "%Y%m%d", "%m-%d-%Y", "%b %d")
    ]
    assert not [secret for secret in (writers.PATIENT_NAME.lower(), *dates) if secret in all_output]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in"], "-o results.csv"),
        (["in", "-o", "a.html"], ".csv or .parquet"),
        (["in", "-o", "in/ecg.csv"], "destroy"),
        (["in", "-o", "in/list.csv"], "destroy"),
        (["in/list.csv", "-o", "in/list.csv"], "destroy"),
        (["in/list.csv", "-o", "in/ecg.csv"], "destroy"),
        (["in/ecg.csv#t=0,1", "-o", "in/ecg.csv"], "destroy"),
        (["in/ecg.csv#t=0,1", "in/ecg.csv#t=1,2", "-o", "in/ecg.csv"], "destroy"),
        (["in/bad.dcm", "in/scan.pdf", "-o", "a.csv"], "none of the 2 ECGs"),
        (["empty", "-o", "a.csv"], "no ECG files"),
        (["in", "-o", "in/bad.dcm/a.csv"], "cannot be written"),
    ],
)
def test_invalid_arguments_exit_2_and_leave_inputs_unchanged(
    input_directory, command, monkeypatch, arguments, message
):
    monkeypatch.chdir(input_directory.parent)
    (input_directory.parent / "empty").mkdir()
    (input_directory / "list.csv").write_text("path\necg.csv\n")
    before = (
        writers.write_example(input_directory, "a.csv")
        .rename(input_directory / "ecg.csv")
        .read_bytes()
    )
    code, _, err = command("measure", *arguments)
    assert code == 2 and message in err
    assert (input_directory / "ecg.csv").read_bytes() == before
    assert (input_directory / "list.csv").read_text() == "path\necg.csv\n"


def test_killed_job_resumes_without_missing_duplicate_or_stale_rows(
    strips, expected_table, tmp_path
):
    input_directory, output = shutil.copytree(strips, tmp_path / "in"), tmp_path / "a.csv"
    code = (
        "import os, sys, heartglass as hg, heartglass.batch.jobs as jobs; read = jobs.read;"
        "jobs.read = lambda p: os.kill(os.getpid(), 9) if p.endswith('95.npz') else read(p);"
        "hg.run_batch('measure', *sys.argv[1:], workers=1)"
    )
    assert subprocess.run([sys.executable, "-c", code, input_directory, output]).returncode != 0
    assert not output.exists()
    shutil.copy(input_directory / "99.npz", input_directory / "60.npz")
    batch = hg.run_batch("measure", input_directory, output)
    assert batch.resumed == 31 and batch.to_frame()[1:].equals(expected_table[1:])
    assert batch.to_frame()["heart_rate"][0] == expected_table["heart_rate"].iloc[-1]


def test_changed_options_invalidate_stored_rows(input_directory, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(runner, "write_table", lambda *_: 1 / 0)
        hg.run_batch("measure", input_directory, tmp_path / "a.csv", unit="uV")
    assert hg.run_batch("measure", input_directory, tmp_path / "a.csv").resumed == 0


def test_file_version_changes_with_wfdb_header(tmp_path):
    writers.write_wfdb(header := tmp_path / "a.hea")
    item = runner.Item(str(tmp_path / "a.dat"), "a.dat")
    before = runner.read_file_version(item)
    header.write_text(header.read_text().replace("1000(0)", "200(0)"))
    assert runner.read_file_version(item) != before


@pytest.mark.parametrize("name", ["utf-8-sig.csv", "utf-16.csv", "manifest.parquet"])
def test_manifest_blocks_list_the_rows_of_the_whole_manifest(name, tmp_path, monkeypatch):
    from heartglass.batch.sources import SourceListing
    from heartglass.datasets import manifest

    rows = pd.DataFrame({"path": [f"é{i}.hea" for i in range(11)], "age": range(40, 51)})
    rows["patient"] = ["" if i in (3, 4, 5) else f"p{i}" for i in range(11)]
    if (path := tmp_path / name).suffix == ".parquet":
        pytest.importorskip("pyarrow")
        rows.to_parquet(path)
    else:
        path.write_text("Export\n" + rows.to_csv(index=False, sep=";"), path.stem)
    expected = hg.load_cohort(path).table
    monkeypatch.setattr(manifest, "_BLOCK_ROWS", 3)
    assert len(list(manifest.iter_manifest_blocks(path))) == (1 if "16" in name else 4)
    items = list(SourceListing([path]))
    assert [(item.record, item.path, item.age) for item in items if item.path] == list(
        zip(expected.index, map(str, expected["path"]), expected["age"], strict=True)
    )
    assert [item.name for item in items if not item.path] == ["No patient given"] * 3


def test_two_jobs_cannot_share_an_output(input_directory, tmp_path):
    other = sqlite3.connect(tmp_path / "a.csv.unfinished")
    other.execute("BEGIN EXCLUSIVE")
    with pytest.raises(hg.HeartglassError, match="Another job"):
        hg.run_batch("measure", input_directory, tmp_path / "a.csv")
    other.close()


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_dask_table_is_unchanged_by_worker_crash(strips, expected_table, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    (crash_flag := tmp_path / "fuse").mkdir()
    measure = runner.BatchJob.measure

    class CrashingJob(runner.BatchJob):
        def measure(self, ecg):
            row = measure(self, ecg)
            if 79 < row["heart_rate"] < 81 and crash_flag.exists():
                crash_flag.rmdir()
                os.kill(os.getpid(), 9)
            return row

    monkeypatch.setattr(runner, "BatchJob", CrashingJob)
    monkeypatch.setattr(runner, "_CHUNK_SIZE", 4)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with distributed.LocalCluster(n_workers=0, local_directory=tmp_path, **loopback) as cluster:
        address = cluster.scheduler_address
        start = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny"]
        start += ["--host", "127.0.0.1", "--nthreads", "1", "--no-dashboard"]
        start += ["--dashboard-address", "127.0.0.1:0", "--local-directory", tmp_path]
        workers = [subprocess.Popen(start, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=120)
            batch = hg.run_batch("measure", strips, tmp_path / "a.csv", scheduler=address)
            assert [worker.poll() for worker in workers].count(None) == 1
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert batch.to_frame().equals(expected_table)
