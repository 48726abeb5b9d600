"""Batch options and dispatch, shared by `measure`, `predict` and `interpret`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from heartglass.cli import common
from heartglass.cli.outputs import DirectoryPath
from heartglass.errors import HeartglassError

SourcesArgument = Annotated[
    list[Path], typer.Argument(metavar="FILE...", help="An ECG, or many, a folder or a manifest.")
]
OptionalModelOption = Annotated[
    str | None,
    typer.Option("--model", help="A bundled model or a model folder; by default, by the leads."),
]
WorkersOption = Annotated[
    int | None, typer.Option(min=1, help="Processes for many ECGs; by default, one for each core.")
]
SchedulerOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster at this address.")
]


ScaleCheckOption = Annotated[
    bool, typer.Option(help="For many ECGs, stop if their amplitudes suggest a wrong gain.")
]


def is_batch(files: list[Path], output: Path | None, scheduler: str | None) -> bool:
    from heartglass.batch.sources import contains_multiple_ecgs

    is_parquet = output is not None and output.suffix.lower() == ".parquet"
    return len(files) > 1 or is_parquet or scheduler is not None or contains_multiple_ecgs(files[0])


def run_batch_command(
    job: str,
    files: list[Path],
    output: Path | None,
    as_json: bool,
    age: float | None,
    sex: str | None,
    workers: int | None,
    scheduler: str | None,
    scale_check: bool,
    **options: Any,
) -> None:
    from heartglass.batch.runner import run_batch

    if age is not None or sex is not None:
        raise HeartglassError(
            "--age and --sex apply to one ECG. For many, use a manifest with age and sex columns."
        )
    if output is None:
        raise HeartglassError(
            f"{files[0]}: many ECGs go into a table. Name one, for example -o results.csv."
        )
    target = f"{output}/" if isinstance(output, DirectoryPath) else output
    options |= {"workers": workers, "scheduler": scheduler, "scale_check": scale_check}
    batch = run_batch(job, files, target, progress=True, **options)
    if batch.errors == batch.rows:
        first = batch.to_frame().iloc[0]
        raise HeartglassError(
            f"{batch.table}: none of the {batch.rows:,} ECGs could be used, and each row says why. "
            f"The first is {first['file']}: {first['problems']}"
        )
    counts = {
        "ok": batch.ok,
        "withheld by the quality gate": batch.withheld,
        "with an error": batch.errors,
    }
    summary = f"{batch.rows:,} ECGs: {', '.join(f'{n:,} {k}' for k, n in counts.items() if n)}."
    if batch.resumed:
        summary += f" {batch.resumed:,} came from the interrupted run."
    if batch.passed_over:
        summary += f" Other files, passed over: {batch.passed_over:,}."
    common.print_result(
        batch.to_dict(), summary + common.format_output_note(Path(batch.table)), as_json=as_json
    )
