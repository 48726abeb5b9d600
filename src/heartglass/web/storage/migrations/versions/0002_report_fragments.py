"""Add `analyses.fragments`: the report's style, summary and details, for the exam page."""

import json
import zlib

from alembic import op

revision = "0002"
down_revision = "0001"


def _extract_element(html: str, tag: str) -> str:
    return html.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0]


def _extract_fragments(report: bytes) -> bytes:
    """Revision 0001 stored only the complete page, which cannot be rendered again."""
    html = zlib.decompress(report).decode()
    summary, _, rest = _extract_element(html, "main").partition('<figure class="tracing">')
    fragments = [_extract_element(html, "style"), summary, rest.partition("</figure>")[2]]
    return zlib.compress(json.dumps(fragments).encode(), 3)


def upgrade() -> None:
    execute = op.get_bind().exec_driver_sql
    # The trigger that makes `analyses` append-only is suspended within this transaction.
    trigger = execute("SELECT sql FROM sqlite_master WHERE name = 'analysis_changed'").scalar_one()
    execute("DROP TRIGGER analysis_changed")
    execute("ALTER TABLE analyses ADD COLUMN fragments BLOB")
    for analysis_id in execute("SELECT id FROM analyses").scalars().all():
        report = execute("SELECT report FROM analyses WHERE id = ?", (analysis_id,)).scalar_one()
        fragments = _extract_fragments(report)
        execute("UPDATE analyses SET fragments = ? WHERE id = ?", (fragments, analysis_id))
    execute(trigger)
