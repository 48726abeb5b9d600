"""Options and output functions shared by the subcommands."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heartglass.cli.outputs import parse_output_path
from heartglass.errors import HeartglassError

if TYPE_CHECKING:
    from heartglass.ecg import Ecg
    from heartglass.models.model import Model

EcgFileArgument = Annotated[
    Path, typer.Argument(metavar="FILE", help="An ECG in any supported format.")
]
FsOption = Annotated[
    float | None, typer.Option(help="Sampling rate in Hz, if the file gives none.")
]
UnitOption = Annotated[
    str | None, typer.Option(help="mV, uV or a step such as 4.88uV, if none is given.")
]
LeadsOption = Annotated[
    str | None, typer.Option(help="Lead names in the file's order: I,II,V1,...")
]
AgeOption = Annotated[float | None, typer.Option(help="The patient's age in years.")]
SexOption = Annotated[str | None, typer.Option(help="The patient's sex: male or female.")]
ModelOption = Annotated[str, typer.Option("--model", help="A bundled model or a model folder.")]
PageSizeOption = Annotated[str, typer.Option(help="The paper of a PDF: A4 or Letter.")]
SeedOption = Annotated[int, typer.Option(min=0, help="Seed of the random draws.")]
JsonOption = Annotated[
    bool, typer.Option("--json", help="Print the result as JSON, and nothing else.")
]


def make_output_option(help_text: str) -> Any:
    return typer.Option("-o", "--output", help=help_text, parser=parse_output_path, metavar="PATH")


def read_ecg(
    file: Path,
    fs: float | None,
    unit: str | None,
    leads: str | None,
    age: float | None = None,
    sex: str | None = None,
) -> Ecg:
    from heartglass.formats import read

    return read(file, fs=fs, unit=unit, leads=_split_leads(leads), age=age, sex=sex)


def check_strip_duration(
    file: Path, model: Model | None, fs: float | None, unit: str | None, leads: str | None
) -> None:
    from heartglass.interpretation.duration import check_file_duration

    check_file_duration(file, model, fs=fs, unit=unit, leads=_split_leads(leads))


def _split_leads(leads: str | None) -> list[str] | None:
    return None if leads is None else [name.strip() for name in leads.split(",")]


def check_output(output: Path | None, file: Path) -> None:
    """Raise if writing `output` would overwrite `file` or another recording."""
    if output is None or not output.exists():
        return
    from heartglass.formats.registry import RECORDING_SUFFIXES, split_member

    file = split_member(file)[0]
    is_input = file.exists() and output.samefile(file)
    if is_input or output.suffix.lower() in RECORDING_SUFFIXES:
        raise HeartglassError(
            f"{output}: writing here would destroy a recording. Choose another -o."
        )


@contextmanager
def prefix_errors_with_path(file: Path) -> Iterator[None]:
    """Prefix the message of any `HeartglassError` with `file`."""
    try:
        yield
    except HeartglassError as error:
        raise HeartglassError(f"{file}: {error}") from error


def sanitize_terminal_text(text: str) -> str:
    """Replace control characters, so that text from a file cannot inject terminal escapes."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)


def format_output_note(output: Path | None) -> str:
    return "" if output is None else f"\nWrote {output}"


def print_result(data: dict[str, Any], summary: str, *, as_json: bool) -> None:
    print(json.dumps(data, allow_nan=False) if as_json else sanitize_terminal_text(summary))
