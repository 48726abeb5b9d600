"""Readers, exams, analyses and reviews."""

from alembic import op

revision = "0001"
down_revision = None

_TABLES = """
CREATE TABLE readers (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    token_hash TEXT UNIQUE -- NULL once revoked
);
CREATE TABLE sessions (
    cookie_hash TEXT PRIMARY KEY,
    reader_id INTEGER NOT NULL REFERENCES readers (id),
    expires TEXT NOT NULL
);
CREATE TABLE exams (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    fingerprint TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    patient TEXT,
    about TEXT NOT NULL,
    received TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'queued',
    error TEXT,
    headline TEXT NOT NULL DEFAULT '',
    labels TEXT NOT NULL DEFAULT '', -- the findings' codes, for the search
    red_flags INTEGER NOT NULL DEFAULT 0,
    disagreements INTEGER NOT NULL DEFAULT 0,
    reviewed BOOLEAN NOT NULL DEFAULT 0,
    analysis_id INTEGER,
    -- The worklist's order as one number, so that the search index can be kept in it too.
    place INTEGER GENERATED ALWAYS AS (
        (reviewed << 50) + ((red_flags = 0) << 48) + ((255 - min(disagreements, 255)) << 40) + id
    ) STORED,
    words TEXT GENERATED ALWAYS AS (
        printf(' #%d %s %s %s %s ', id, name, patient, headline, labels)
    ) VIRTUAL
);
CREATE UNIQUE INDEX exams_in_order ON exams (place);
CREATE INDEX exams_by_state ON exams (state, place);
CREATE VIRTUAL TABLE search USING fts5(words, content = '', tokenize = 'trigram');
CREATE TABLE tallies (
    state TEXT NOT NULL,
    reviewed BOOLEAN NOT NULL,
    exams INTEGER NOT NULL,
    PRIMARY KEY (state, reviewed)
);
CREATE TABLE signals (
    exam_id INTEGER PRIMARY KEY REFERENCES exams (id) ON DELETE CASCADE,
    facts JSON NOT NULL,
    samples BLOB NOT NULL
);
CREATE TABLE corrections ( -- those that wait for their analysis
    exam_id INTEGER PRIMARY KEY REFERENCES exams (id) ON DELETE CASCADE,
    reader TEXT NOT NULL,
    beats JSON NOT NULL
);
CREATE TABLE analyses (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    exam_id INTEGER NOT NULL REFERENCES exams (id) ON DELETE CASCADE,
    created TEXT NOT NULL,
    model_hash TEXT NOT NULL,
    corrected_by TEXT,
    beats JSON NOT NULL,
    result JSON NOT NULL,
    maps BLOB NOT NULL,
    report BLOB NOT NULL
);
CREATE INDEX analyses_by_exam ON analyses (exam_id);
CREATE TABLE reviews (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    exam_id INTEGER NOT NULL REFERENCES exams (id),
    analysis_id INTEGER REFERENCES analyses (id),
    reader TEXT NOT NULL REFERENCES readers (name),
    created TEXT NOT NULL,
    model_hash TEXT,
    confirmed JSON NOT NULL,
    rejected JSON NOT NULL,
    added JSON NOT NULL,
    unreadable BOOLEAN NOT NULL,
    rating INTEGER,
    comment TEXT NOT NULL,
    regions JSON NOT NULL
);
CREATE INDEX reviews_by_exam ON reviews (exam_id)
"""
_ENTER = """
INSERT INTO search (rowid, words) VALUES (new.place, new.words);
INSERT INTO tallies VALUES (new.state, new.reviewed, 1)
    ON CONFLICT (state, reviewed) DO UPDATE SET exams = exams + 1;
"""
_LEAVE = """
INSERT INTO search (search, rowid, words) VALUES ('delete', old.place, old.words);
UPDATE tallies SET exams = exams - 1 WHERE state = old.state AND reviewed = old.reviewed;
"""
_REFUSE = "SELECT RAISE(ABORT, 'reviews and the analyses behind them are append-only');"
_TRIGGERS = {
    "exam_added AFTER INSERT ON exams": _ENTER,
    "exam_changed AFTER UPDATE ON exams": _LEAVE + _ENTER,
    "exam_removed AFTER DELETE ON exams": _LEAVE,
    "review_added AFTER INSERT ON reviews": "UPDATE exams SET reviewed = 1 WHERE id = new.exam_id;",
    "review_changed BEFORE UPDATE ON reviews": _REFUSE,
    "review_removed BEFORE DELETE ON reviews": _REFUSE,
    "analysis_changed BEFORE UPDATE ON analyses": _REFUSE,
}


def upgrade() -> None:
    triggers = [f"CREATE TRIGGER {when} BEGIN {body} END" for when, body in _TRIGGERS.items()]
    for statement in (*_TABLES.split(";"), *triggers):
        op.get_bind().exec_driver_sql(statement)
