"""Readers, their tokens and their browser sessions. Only hashes of the secrets are stored."""

import hashlib
import secrets
from datetime import timedelta

import sqlalchemy as sa

from heartglass.errors import HeartglassError
from heartglass.web.storage.database import Database, NotFoundError, make_timestamp, sanitize_line

SESSION_LIFETIME = timedelta(days=14)
_MAX_NAME_LENGTH = 80


def _hash_secret(secret: str) -> str:
    """Secrets have 256 random bits, so they need no salt or key stretching."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def list_readers(db: Database) -> dict[str, bool]:
    """Map each reader's name to whether they have a valid token."""
    rows = db.fetch_all(sa.select(db.readers).order_by(db.readers.c.id))
    return {row.name: row.token_hash is not None for row in rows}


def _find_reader_name(db: Database, name: str) -> str | None:
    return next(
        (n for n in list_readers(db) if n.casefold() == sanitize_line(name).casefold()), None
    )


def issue_token(db: Database, name: str) -> str:
    """Create a token. For an existing reader, this revokes the old token and its sessions."""
    if not 0 < len(sanitize_line(name)) <= _MAX_NAME_LENGTH:
        raise HeartglassError(f"a reader's name needs 1 to {_MAX_NAME_LENGTH} characters.")
    token = secrets.token_hex(32)
    if stored_name := _find_reader_name(db, name):
        _set_token(db, stored_name, _hash_secret(token))
    else:
        with db.begin_transaction() as connection:
            connection.execute(
                db.readers.insert(),
                {"name": sanitize_line(name), "token_hash": _hash_secret(token)},
            )
    return token


def revoke_token(db: Database, name: str) -> None:
    """Invalidate a reader's token and sessions, and keep their reviews."""
    stored_name = _find_reader_name(db, name)
    if stored_name is None:
        raise NotFoundError(f"there is no reader {name!r}. --readers lists them.")
    _set_token(db, stored_name, None)


def _set_token(db: Database, name: str, token_hash: str | None) -> None:
    statement = db.readers.update().where(db.readers.c.name == name).values(token_hash=token_hash)
    with db.begin_transaction() as connection:
        reader_id = connection.scalar(statement.returning(db.readers.c.id))
        connection.execute(db.sessions.delete().where(db.sessions.c.reader_id == reader_id))


def authenticate_token(db: Database, token: str) -> str | None:
    row = db.fetch_first(
        sa.select(db.readers.c.name).where(db.readers.c.token_hash == _hash_secret(token))
    )
    return None if row is None else row.name


def authenticate_cookie(db: Database, cookie: str) -> str | None:
    valid = (
        db.sessions.c.cookie_hash == _hash_secret(cookie),
        db.sessions.c.expires > make_timestamp(),
    )
    row = db.fetch_first(sa.select(db.readers.c.name).join(db.sessions).where(*valid))
    return None if row is None else row.name


def create_session(db: Database, token: str) -> str | None:
    """Return the cookie of a new session, or None if `token` is invalid."""
    if authenticate_token(db, token) is None:
        return None
    cookie = secrets.token_hex(32)
    # INSERT ... SELECT, so that a concurrently revoked token creates no session.
    session = sa.select(
        sa.literal(_hash_secret(cookie)),
        db.readers.c.id,
        sa.literal(make_timestamp(SESSION_LIFETIME)),
    ).where(db.readers.c.token_hash == _hash_secret(token))
    with db.begin_transaction() as connection:
        connection.execute(db.sessions.delete().where(db.sessions.c.expires <= make_timestamp()))
        connection.execute(db.sessions.insert().from_select(list(db.sessions.c), session))
    return cookie


def delete_session(db: Database, cookie: str) -> None:
    with db.begin_transaction() as connection:
        connection.execute(
            db.sessions.delete().where(db.sessions.c.cookie_hash == _hash_secret(cookie))
        )
