"""ECGs in Excel workbooks. Each sheet is parsed as a signal table."""

from pathlib import Path

from heartglass.errors import HeartglassError
from heartglass.formats.channel_names import parse_lead_name
from heartglass.formats.delimited import text
from heartglass.formats.delimited.signal_table import parse_signal_table
from heartglass.formats.detection import make_locator
from heartglass.formats.recording import RawRecording
from heartglass.tables.reader import read_sheets

_MIN_SAMPLES = 20

locate = make_locator(None, ".xlsx", ".xlsm")


def read(path: Path, member: str = "") -> RawRecording:
    """Read the sheet named `member`, or else the only sheet that contains an ECG."""
    tables, errors = [], []
    for sheet_text in read_sheets(path, member):
        try:
            tables.append(parse_signal_table(sheet_text, "\t"))
        except HeartglassError as error:
            errors.append((len(sheet_text), str(error)))
    if not tables:
        raise HeartglassError(max(errors)[1] if errors else "it has no such sheet. Check it.")
    long_tables = [table for table in tables if len(table.line_numbers) >= _MIN_SAMPLES] or tables
    tables_with_leads = [
        table
        for table in long_tables
        if any(parse_lead_name(column.name) for column in table.columns)
    ]
    if len(tables_with_leads or long_tables) > 1:
        raise HeartglassError(
            f"{len(tables_with_leads or long_tables)} sheets hold samples. Name one, as in "
            f"{path.name}#Sheet1."
        )
    return text.build_recording((tables_with_leads or long_tables)[0], path)
