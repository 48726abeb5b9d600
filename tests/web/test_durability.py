import os
import sqlite3
import zlib
from contextlib import closing

import psutil
import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from sqlalchemy.exc import IntegrityError
from typer.testing import CliRunner

import heartglass as hg
from benchmarks.reading_room.serving import spawn_server
from heartglass.cli import app
from heartglass.ecg.leads import STANDARD
from heartglass.web.server import open_listener
from heartglass.web.services import uploads
from heartglass.web.services.job import render_report
from heartglass.web.state import open_app_state
from heartglass.web.storage import analyses, exams, readers, reviews, worklist
from heartglass.web.storage.database import DATABASE_FILENAME, Database
from tests.synthetic import synthesize_ecg
from tests.web.helpers import as_csv, wait_until


def build_crashing_model():
    def predict_logits(batch):
        if len(batch) == 1 and 2.5 < batch.max() < 3.5 and os.getpid() != test_pid:
            os._exit(1)
        return batch[:, 0, :1] + 5

    test_pid = os.getpid()
    return hg.wrap(predict_logits, fs=100, seconds=10, leads=STANDARD, labels=["NORM"])


def test_acknowledged_writes_survive_sigkill_and_analyses_resume(tmp_path):
    files = [("files", (f"{r}.csv", as_csv(synthesize_ecg(r, fs=100)))) for r in range(61, 67)]
    with spawn_server(tmp_path, "--workers", "1") as (process, client):
        client.post("/api/exams", files=files[:1])
        wait_until(lambda: client.get("/api/exams/1").json()["state"] == "done")
        review = client.post("/api/exams/1/reviews", json={"unreadable": True}).json()
        # Suspend the workers, so that the analyses are still pending at the kill.
        workers = psutil.Process(process.pid).children()
        try:
            for worker in workers:
                worker.suspend()
            accepted = client.post("/api/exams", files=files[1:]).json()["exams"]
            process.kill()
        finally:
            for worker in workers:
                worker.resume()
    (tmp_path / uploads.UPLOAD_DIRECTORY_NAME / "left.dcm").write_text("a patient's name")
    with closing(Database(tmp_path)) as db:
        assert worklist.count_exams(db).queued == 5
        crashing_ecg = synthesize_ecg(fs=100)
        crashing_id = exams.add_exam(
            db, crashing_ecg.with_signal(2 * crashing_ecg.signal), "deadly"
        ).id
        after_id = exams.add_exam(db, synthesize_ecg(75, fs=100), "after").id

    with open_app_state(tmp_path, build_crashing_model()) as state:
        wait_until(lambda: (counts := worklist.count_exams(state.db)).queued + counts.triaged == 0)
        ids = [*(exam["id"] for exam in accepted), after_id]
        assert [exams.get_exam(state.db, exam_id).state for exam_id in ids] == ["done"] * 6
        assert "ended the worker" in exams.get_exam(state.db, crashing_id).error
        assert [stored.model_dump() for stored in reviews.list_reviews(state.db)] == [review]
        assert (
            readers.authenticate_token(state.db, client.headers["authorization"].split()[1])
            == "owner"
        )
    assert not list(tmp_path.rglob("*.dcm"))


def test_data_directory_and_port_are_exclusive(tmp_path):
    with open_app_state(tmp_path), pytest.raises(hg.HeartglassError, match="another server"):  # noqa: SIM117
        with open_app_state(tmp_path):
            pass
    with open_listener(0) as listener, pytest.raises(hg.HeartglassError, match="another --port"):
        assert listener.getsockname()[0] == "127.0.0.1"
        open_listener(listener.getsockname()[1])


def test_newer_or_corrupt_database_raises_and_is_not_modified(db):
    db.close()
    path = db.directory / DATABASE_FILENAME
    if os.name == "posix":
        assert path.stat().st_mode & 0o077 == db.directory.stat().st_mode & 0o077 == 0
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(hg.HeartglassError, match="Upgrade Heartglass"):
        Database(db.directory)
    path.write_bytes(b"no database" * 100)
    with pytest.raises(hg.HeartglassError, match="backup"):
        Database(db.directory)
    assert path.read_bytes() == b"no database" * 100


def test_migration_extracts_fragments_from_stored_reports(tmp_path):
    html, expected = render_report(hg.interpret(synthesize_ecg(fs=100), evidence=False))
    config, engine = Config(), sa.create_engine(f"sqlite:///{tmp_path / DATABASE_FILENAME}")
    config.set_main_option("script_location", "heartglass.web.storage:migrations")
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0001")
        connection.exec_driver_sql(
            "INSERT INTO exams (fingerprint, name, about, received, analysis_id) "
            "VALUES ('', '', '', '', 1)"
        )
        connection.exec_driver_sql(
            "INSERT INTO analyses VALUES (1, 1, '', '', '', '{}', '{}', '', ?)",
            (zlib.compress(html.encode()),),
        )
    engine.dispose()
    with closing(Database(tmp_path)) as migrated:
        actual = analyses.load_report_fragments(migrated, exams.get_exam(migrated, 1))
        assert [part.split() for part in actual] == [part.split() for part in expected]
        with pytest.raises(IntegrityError, match="append-only"), migrated.begin_transaction() as tx:
            tx.execute(migrated.analyses.update().values(created="now"))


def test_add_reader_does_not_create_a_room(tmp_path):
    options = ["serve", "--data", str(tmp_path / "typo"), "--add-reader", "Ada"]
    assert "no reading room here" in str(CliRunner().invoke(app, options).exception)
    assert not (tmp_path / "typo").exists()


def test_cli_adds_lists_and_revokes_readers(db):
    def invoke_serve(*options):
        return CliRunner().invoke(app, ["serve", "--data", str(db.directory), *options])

    token = invoke_serve("--add-reader", "Dr Ng").stdout.partition("token=")[2].split()[0]
    assert readers.authenticate_token(db, token) == "Dr Ng"
    assert invoke_serve("--revoke", "dr ng", "--readers").stdout.endswith("Dr Ng (revoked)\n")
    assert readers.authenticate_token(db, token) is None
    assert "no reader 'Bo'" in str(invoke_serve("--revoke", "Bo").exception)
    assert "https://" in str(
        invoke_serve("--public-url", "http://ecg.invalid", "--readers").exception
    )
