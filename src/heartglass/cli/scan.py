"""`heartglass scan`."""

from pathlib import Path
from typing import Annotated

import typer

from heartglass.cli import common, outputs
from heartglass.errors import HeartglassError, check_choice


def scan(
    file: common.EcgFileArgument,
    output: Annotated[
        Path | None, common.make_output_option("The report (.html, .pdf or .json).")
    ] = None,
    annotations: Annotated[
        Path | None, typer.Option(help="Write beats and rhythms as WFDB annotations: 100.hg.")
    ] = None,
    beats: Annotated[Path | None, typer.Option(help="Write the table of beats (.csv).")] = None,
    pause_s: Annotated[float, typer.Option(help="The shortest RR interval called a pause.")] = 2.0,
    full_disclosure: Annotated[
        bool, typer.Option("--full-disclosure", help="Append the whole trace to the report.")
    ] = False,
    identifiers: Annotated[
        bool, typer.Option("--identifiers", help="Print the name, ID and date on the report.")
    ] = False,
    page_size: common.PageSizeOption = "A4",
    fs: common.FsOption = None,
    unit: common.UnitOption = None,
    leads: common.LeadsOption = None,
    age: common.AgeOption = None,
    sex: common.SexOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Find emergencies, rhythms, ectopy and rates in a Holter or patch recording."""
    from rich.console import Console
    from rich.progress import Progress

    from heartglass.formats import read_identifiers
    from heartglass.holter import scanning
    from heartglass.holter.annotations import check_annotation_path
    from heartglass.reports.pdf import PAGE_SIZES_MM

    check_choice("--page-size", page_size := page_size.title(), PAGE_SIZES_MM)
    output = outputs.resolve_output_path(output, file, (".html", ".pdf", ".json"))
    beats = outputs.resolve_output_path(beats, file, (".csv",))
    if (full_disclosure or identifiers) and (output is None or output.suffix.lower() == ".json"):
        raise HeartglassError("--full-disclosure and --identifiers need -o with .html or .pdf.")
    if annotations is not None:
        common.check_output(annotations, file)
        check_annotation_path(annotations)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Scanning", total=1)
        result = scanning.scan(
            file,
            pause_s=pause_s,
            fs=fs,
            unit=unit,
            leads=None if leads is None else leads.split(","),
            age=age,
            sex=sex,
            progress=lambda fraction: bar.update(task, completed=fraction),
        )
    patient = read_identifiers(file) if identifiers else None
    options = {"full_disclosure": full_disclosure, "identifiers": patient}
    if output and output.suffix.lower() == ".pdf":
        result.to_pdf(output, page_size=page_size, **options)
    elif output and output.suffix.lower() != ".json":
        outputs.write_text(output, result.to_html(None, **options))
    else:
        outputs.write_result(result, output)
    if annotations is not None:
        result.to_annotations(annotations)
    if beats is not None:
        outputs.write_text(beats, result.beats.to_csv(index=False))
    # Serialize only for --json: two weeks of signal have about a million beats.
    data = result.to_dict() if as_json else {}
    files = "".join(map(common.format_output_note, (output, annotations, beats)))
    common.print_result(data, "\n".join([*result.summary, *result.notes]) + files, as_json=as_json)
