"""Add signed conclusions, claims, revisions, first reads, Holter exams and watched files."""

import json

from alembic import op

from heartglass.clinical.vocabulary import get_display_name
from heartglass.web.storage.signals import compute_signature, decode_ecg
from heartglass.web.storage.terms import build_search_text

revision = "0003"
down_revision = "0002"

_SCHEMA = """
DROP TRIGGER exam_added;
DROP TRIGGER exam_changed;
DROP TRIGGER exam_removed;
DROP TRIGGER review_changed;
DROP TABLE search;
ALTER TABLE exams DROP COLUMN words;
ALTER TABLE exams RENAME COLUMN labels TO search_text;
ALTER TABLE exams ADD COLUMN kind TEXT NOT NULL DEFAULT 'ecg';
ALTER TABLE exams ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;
ALTER TABLE exams ADD COLUMN blinded BOOLEAN NOT NULL DEFAULT 0;
ALTER TABLE exams ADD COLUMN recorded TEXT;
ALTER TABLE exams ADD COLUMN conclusion TEXT;
ALTER TABLE exams ADD COLUMN signed_by TEXT;
ALTER TABLE exams ADD COLUMN signed TEXT;
CREATE INDEX exams_by_patient ON exams (patient COLLATE NOCASE, place);
CREATE VIRTUAL TABLE search USING fts5(names, reading, content = '', tokenize = 'trigram');
ALTER TABLE reviews ADD COLUMN statements JSON;
ALTER TABLE reviews ADD COLUMN model_codes JSON;
ALTER TABLE reviews ADD COLUMN speed FLOAT NOT NULL DEFAULT 25;
ALTER TABLE reviews ADD COLUMN gain FLOAT NOT NULL DEFAULT 10;
CREATE TABLE signatures (
    exam_id INTEGER PRIMARY KEY REFERENCES exams (id) ON DELETE CASCADE,
    layout TEXT NOT NULL,
    maximum FLOAT NOT NULL,
    minimum FLOAT NOT NULL
);
CREATE INDEX signatures_by_value ON signatures (layout, maximum, minimum);
CREATE TABLE claims (
    exam_id INTEGER PRIMARY KEY REFERENCES exams (id) ON DELETE CASCADE,
    reader TEXT NOT NULL UNIQUE,
    expires TEXT NOT NULL
);
CREATE TABLE events (
    exam_id INTEGER NOT NULL REFERENCES exams (id) ON DELETE CASCADE,
    revision INTEGER NOT NULL,
    kind TEXT NOT NULL,
    reader TEXT,
    created TEXT NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (exam_id, revision)
);
CREATE TABLE views ( -- the revision that each reader last fetched
    exam_id INTEGER NOT NULL REFERENCES exams (id) ON DELETE CASCADE,
    reader TEXT NOT NULL,
    revision INTEGER NOT NULL,
    PRIMARY KEY (exam_id, reader)
);
CREATE TABLE first_reads (
    exam_id INTEGER PRIMARY KEY REFERENCES exams (id) ON DELETE CASCADE,
    reader TEXT NOT NULL,
    created TEXT NOT NULL,
    statements JSON NOT NULL,
    model_codes JSON
);
CREATE TABLE holter_reports (
    exam_id INTEGER PRIMARY KEY REFERENCES exams (id) ON DELETE CASCADE,
    pdf BLOB NOT NULL
);
CREATE TABLE watched_files (
    path BLOB PRIMARY KEY,
    size INTEGER NOT NULL,
    modified_ns INTEGER NOT NULL,
    name TEXT NOT NULL,
    problem TEXT,
    imported JSON
);
CREATE INDEX watched_problems ON watched_files (modified_ns) WHERE problem IS NOT NULL
"""
_INDEXED = """{0}.place, printf(' #%d %s %s ', {0}.id, {0}.name, {0}.patient),
    iif({0}.blinded, '', {0}.search_text)"""
_INSERT = f"""
INSERT INTO search (rowid, names, reading) VALUES ({_INDEXED.format("new")});
INSERT INTO tallies VALUES (new.state, new.reviewed, 1)
    ON CONFLICT (state, reviewed) DO UPDATE SET exams = exams + 1;
"""
_DELETE = f"""
INSERT INTO search (search, rowid, names, reading) VALUES ('delete', {_INDEXED.format("old")});
UPDATE tallies SET exams = exams - 1 WHERE state = old.state AND reviewed = old.reviewed;
"""
_REFUSE = "SELECT RAISE(ABORT, 'reviews and the analyses behind them are append-only');"
_TRIGGERS = {
    "exam_added AFTER INSERT ON exams": _INSERT,
    "exam_changed AFTER UPDATE ON exams": _DELETE + _INSERT,
    "exam_removed AFTER DELETE ON exams": _DELETE,
    "review_changed BEFORE UPDATE ON reviews": _REFUSE,
    "first_read_changed BEFORE UPDATE ON first_reads": _REFUSE,
}


def _derive_conclusions() -> None:
    """The statements of an existing review are its confirmed and added findings."""
    execute = op.get_bind().exec_driver_sql
    for exam in execute("SELECT id, headline, search_text FROM exams").all():
        text = build_search_text(exam.headline, exam.search_text.split())
        execute("UPDATE exams SET search_text = ? WHERE id = ?", (text, exam.id))
    for review in execute("SELECT * FROM reviews ORDER BY id").all():
        confirmed, rejected, added = map(
            json.loads, (review.confirmed, review.rejected, review.added)
        )
        codes = confirmed + added
        statements = [{"code": code, "text": get_display_name(code)} for code in codes]
        model_codes = confirmed + rejected if review.analysis_id else None
        execute(
            "UPDATE reviews SET statements = ?, model_codes = ? WHERE id = ?",
            (json.dumps(statements), json.dumps(model_codes), review.id),
        )
        texts = ["Unreadable"] * review.unreadable + [s["text"] for s in statements]
        conclusion = "; ".join(texts) or "No finding confirmed"
        text = build_search_text(conclusion, codes)
        execute(
            "UPDATE exams SET conclusion = ?, search_text = ?, signed_by = ?, signed = ? "
            "WHERE id = ?",
            (conclusion, text, review.reader, review.created, review.exam_id),
        )


def upgrade() -> None:
    execute = op.get_bind().exec_driver_sql
    for statement in _SCHEMA.split(";"):
        execute(statement)
    _derive_conclusions()
    for row in execute("SELECT * FROM signals"):
        signature = compute_signature(decode_ecg(row.samples, json.loads(row.facts)))
        execute("INSERT INTO signatures VALUES (?, ?, ?, ?)", (row.exam_id, *signature))
    indexed = _INDEXED.format("exams")
    execute(f"INSERT INTO search (rowid, names, reading) SELECT {indexed} FROM exams")
    for condition, body in _TRIGGERS.items():
        execute(f"CREATE TRIGGER {condition} BEGIN {body} END")
