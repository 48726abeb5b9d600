"""`heartglass interpret` and `heartglass demo`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from heartglass.cli import batch, common, outputs
from heartglass.errors import HeartglassError, check_choice

_DEMO_PR_MS = 248


def interpret(
    files: batch.SourcesArgument,
    output: Annotated[
        Path | None,
        common.make_output_option(
            "The report (.html, .pdf, .json). For many, a directory or a table."
        ),
    ] = None,
    model: batch.OptionalModelOption = None,
    extra_models: Annotated[
        list[str] | None,
        typer.Option("--extra-model", help="A further model whose score is added. Repeatable."),
    ] = None,
    previous: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The patient's earlier ECG, to compare with."),
    ] = None,
    identifiers: Annotated[
        bool, typer.Option("--identifiers", help="Show the name, ID and recording time.")
    ] = False,
    page_size: common.PageSizeOption = "A4",
    evidence: Annotated[
        bool, typer.Option("--evidence", help="In a PDF, add pages that explain each finding.")
    ] = False,
    thorough: Annotated[
        bool, typer.Option("--thorough", help="Perturb every feature 100 times, as the paper does.")
    ] = False,
    seed: common.SeedOption = 0,
    fs: common.FsOption = None,
    unit: common.UnitOption = None,
    leads: common.LeadsOption = None,
    age: common.AgeOption = None,
    sex: common.SexOption = None,
    workers: batch.WorkersOption = None,
    scheduler: batch.SchedulerOption = None,
    scale_check: batch.ScaleCheckOption = True,
    as_json: common.JsonOption = False,
) -> None:
    """Measure and diagnose an ECG, and explain each finding."""
    if batch.is_batch(files, output, scheduler):
        if previous or identifiers or extra_models or evidence:
            raise HeartglassError(
                "--previous, --identifiers, --extra-model and --evidence apply to one ECG. "
                "Run the command once for each."
            )
        options = {
            "model": model,
            "thorough": thorough,
            "seed": seed,
            "fs": fs,
            "unit": unit,
            "leads": leads,
        }
        batch.run_batch_command(
            "interpret",
            files,
            output,
            as_json,
            age,
            sex,
            workers,
            scheduler,
            scale_check,
            **options,
        )
        return
    import heartglass as hg
    from heartglass.formats import read_identifiers
    from heartglass.reports.interpretation import format_summary
    from heartglass.reports.pdf import PAGE_SIZES_MM

    check_choice("--page-size", page_size := page_size.title(), PAGE_SIZES_MM)
    output = outputs.resolve_output_path(output, file := files[0], (".html", ".json", ".pdf"))
    loaded_model = hg.load_model(model) if model else None
    for path in filter(None, (file, previous)):
        common.check_strip_duration(path, loaded_model, fs, unit, leads)
    ecg, note = common.read_ecg(file, fs, unit, leads, age, sex), ""
    earlier = common.read_ecg(previous, fs, unit, leads, age, sex) if previous else None
    if previous and len({read_identifiers(p).patient_id for p in (file, previous)} - {None}) > 1:
        note = "The two files have different patient IDs: check that they are of one patient."
    extras = [hg.load_model(name) for name in extra_models or ()]
    with common.prefix_errors_with_path(file):
        result = hg.interpret(
            ecg,
            loaded_model,
            previous=earlier,
            extra_models=extras,
            thorough=thorough,
            seed=seed,
            note=note,
        )
    patient, data = read_identifiers(file) if identifiers else None, result.to_dict()
    if patient:
        recorded_at = ecg.recorded_at and ecg.recorded_at.isoformat()
        data["identifiers"] = asdict(patient) | {"recorded_at": recorded_at}
    if output and output.suffix.lower() == ".pdf":
        result.to_pdf(output, page_size=page_size, evidence=evidence, identifiers=patient)
    elif output and output.suffix.lower() == ".json":
        outputs.write_text(output, json.dumps(data, allow_nan=False))
    elif output:
        outputs.write_text(output, result.to_html(identifiers=patient))
    summary = format_summary(result, patient) + common.format_output_note(output)
    common.print_result(data, summary, as_json=as_json)


def demo(
    output: Annotated[Path, common.make_output_option("The folder for the two reports.")] = Path(
        "demo"
    ),
    as_json: common.JsonOption = False,
) -> None:
    """Interpret the real ECG that comes with pydicom, and a copy edited to have a long PR."""
    from pydicom.data import get_testdata_file

    import heartglass as hg
    from heartglass.reports.interpretation import format_summary

    ecg = hg.read(str(get_testdata_file("waveform_ecg.dcm", download=False)))
    note = (
        f"An edited copy, not a recording: its P waves were moved to give a PR of {_DEMO_PR_MS} ms."
    )
    results = {
        "recorded": hg.interpret(ecg, note="A real recording: the example ECG of pydicom."),
        "edited": hg.interpret(hg.edit(ecg, pr=_DEMO_PR_MS), note=note),
    }
    summaries = []
    for name, result in results.items():
        outputs.write_result(result, output / f"{name}.html")
        summaries.append(
            format_summary(result) + common.format_output_note(output / f"{name}.html")
        )
    data = {name: result.to_dict() for name, result in results.items()}
    common.print_result(data, "\n\n".join(summaries), as_json=as_json)
