"""Error messages for readers, who have neither a command line nor the request's JSON."""

import re
from typing import Any

from heartglass.web.storage.database import sanitize_line

_OPTION_NAMES = {"fs": "the sampling rate", "unit": "the unit", "leads": "the list of leads"}
_OPTION = re.compile(r"--(fs|unit|leads)\b( (?=[\dI]|[mu]V))?")
_COMMAND_LINE_ADVICE = re.compile(r"(?<!\S)--[a-z]|\bheartglass [a-z]|\bhg\.|#t=|\bUse scan\b")
_FIELD_NAMES = {
    "fs": "the sampling rate",
    "q": "the search",
    "patient": "the patient code",
    "regions.label": "a region's statement",
    "regions.start": "a region's start",
    "regions.end": "a region's end",
    "statements.text": "a statement",
    "exam_id": "the exam number",
}
# By Pydantic's error type. The fields come from the error's context.
_REQUIREMENTS = {
    **dict.fromkeys(("float_parsing", "float_type"), "must be a number, such as 250 or 0.5"),
    **dict.fromkeys(("int_parsing", "int_type", "int_from_float"), "must be a whole number"),
    **dict.fromkeys(("missing", "string_too_short", "too_short"), "must be given"),
    "finite_number": "must be a finite number",
    "greater_than": "must be above {gt:g}",
    "greater_than_equal": "must be {ge:g} or more",
    "less_than": "must be under {lt:g}",
    "less_than_equal": "must be {le:g} or less",
    "string_too_long": "may have up to {max_length} characters",
    "too_long": "may have up to {max_length} items",
    "literal_error": "must be {expected}",
    "extra_forbidden": "is not a field of this request",
    "json_invalid": "is not valid JSON",
}


def format_reader_message(message: str) -> str:
    """Rewrite the read options as form fields, and drop other command-line advice."""
    text = _OPTION.sub(lambda match: "" if match[2] else _OPTION_NAMES[match[1]], message)
    cause, *remedies = re.split(r"(?<=\.) (?=[A-Z])", sanitize_line(text).replace("`", ""))
    kept = [re.sub(r"^Pass\b", "Enter", r) for r in remedies if not _COMMAND_LINE_ADVICE.search(r)]
    return " ".join([cause, *kept])


def format_validation_error(error: dict[str, Any]) -> str:
    path = ".".join(part for part in error["loc"][1:] if isinstance(part, str))
    name = _FIELD_NAMES.get(path, f'"{path}"' if path else "the request")
    requirement = _REQUIREMENTS.get(error["type"], "is missing or of the wrong type")
    return f"{name[0].upper()}{name[1:]} {requirement.format_map(error.get('ctx', {}))}."
