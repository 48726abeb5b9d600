"""`heartglass audit`, and the cohort options that `train` shares."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heartglass.cli import batch, common
from heartglass.errors import HeartglassError

if TYPE_CHECKING:
    from heartglass.datasets.cohort import Cohort

CohortPath = Annotated[
    Path, typer.Argument(metavar="COHORT", help="A manifest, or a PTB-XL or Challenge folder.")
]
_TARGET_HELP = "A label, a rule such as 'lvef<=40', a numeric column, or all. May be repeated."
Targets = Annotated[list[str], typer.Option("--target", help=_TARGET_HELP)]
Limit = Annotated[int | None, typer.Option(min=1, help="Use a random sample of so many ECGs.")]
WindowHours = Annotated[
    float, typer.Option(min=0, help="How far an ECG may lie from its reference test.")
]
Noise = Annotated[
    Path | None, typer.Option(help="Recorded noise: one file, or the folder of MIT-BIH's NSTDB.")
]
Folds = Annotated[list[str] | None, typer.Option("--folds", "--fold", help="Only these: 9,10.")]


def _make_repeatable_option(help: str, *names: str) -> Any:
    return typer.Option(*names, help=f"{help} May be repeated.")


def _parse_numbers(option: str, values: list[str] | None, number_type: type) -> list[Any] | None:
    try:
        return (
            [number_type(part) for text in values for part in text.split(",")] if values else None
        )
    except ValueError:
        raise HeartglassError(f"{option} takes numbers such as 9,10; got {values}.") from None


def unpack_targets(targets: list[str]) -> str | list[str]:
    return targets[0] if len(targets) == 1 else targets


def open_cohort(
    path: Path,
    folds: list[str] | None,
    window_hours: float,
    fs: float | None,
    unit: str | None,
    leads: str | None,
) -> Cohort:
    import heartglass as hg

    return hg.load_cohort(
        path,
        folds=_parse_numbers("--folds", folds, int),
        window_hours=window_hours,
        fs=fs,
        unit=unit,
        leads=leads and [name.strip() for name in leads.split(",")],
    )


def audit(
    cohort: CohortPath,
    target: Annotated[list[str] | None, typer.Option(help=_TARGET_HELP)] = None,
    output_directory: Annotated[
        Path, typer.Option("-o", "--folder", help="Write the dossier here.")
    ] = Path("dossier"),
    model: common.ModelOption = "twelve-lead",
    output: Annotated[
        str | None, typer.Option(help="The model's label to test, if not the target's name.")
    ] = None,
    threshold: Annotated[float | None, typer.Option(help="In place of the card's.")] = None,
    sensitivity: Annotated[
        float | None, typer.Option(help="Lock the threshold at this on --development.")
    ] = None,
    development: Annotated[
        Path | None, typer.Option(help="Other patients, for --sensitivity and the phenotypes.")
    ] = None,
    accept: Annotated[
        list[str] | None, _make_repeatable_option("A criterion such as 'auroc>=0.85'.")
    ] = None,
    compare: Annotated[
        list[str] | None, _make_repeatable_option("A model, a column, or a rule on one.")
    ] = None,
    subgroup: Annotated[
        list[str] | None, _make_repeatable_option("A rule such as 'ntprobnp>=158'.")
    ] = None,
    cutoff: Annotated[
        list[float] | None, _make_repeatable_option("Another cut-off on the reference.")
    ] = None,
    expected_auroc: Annotated[float, typer.Option(help="For the sample size.")] = 0.85,
    lowest_auroc: Annotated[float, typer.Option(help="The AUROC that must be exceeded.")] = 0.75,
    concepts: Annotated[
        Path | None, typer.Option(help="Concept examples: a cohort, or a folder for each.")
    ] = None,
    layer: Annotated[
        list[str] | None, _make_repeatable_option("A layer in place of the blocks found.")
    ] = None,
    noise: Noise = None,
    skip: Annotated[
        list[str] | None,
        _make_repeatable_option("concepts, cases, grading, phenotypes or robustness."),
    ] = None,
    split: Annotated[
        str | None, typer.Option(help="A value of the split column, or all; by default, test.")
    ] = None,
    folds: Folds = None,
    limit: Limit = None,
    window_hours: WindowHours = 24,
    gate: Annotated[bool, typer.Option(help="Exclude the ECGs that fail the quality gate.")] = True,
    keep_seen: Annotated[
        bool, typer.Option("--keep-seen", help="Keep patients whom the model was trained on.")
    ] = False,
    scheduler: batch.SchedulerOption = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Local processes.")] = None,
    seed: common.SeedOption = 0,
    fs: common.FsOption = None,
    unit: common.UnitOption = None,
    leads: common.LeadsOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Validate a model on a cohort: performance, transparency and robustness in one dossier."""
    from heartglass.reports.dossier import format_summary
    from heartglass.validation.audit import run_audit
    from heartglass.validation.config import AuditConfig
    from heartglass.validation.dossier import HTML_FILENAME

    loaded = open_cohort(cohort, folds, window_hours, fs, unit, leads)
    config = AuditConfig(
        output=output,
        threshold=threshold,
        sensitivity=sensitivity,
        development=development and open_cohort(development, None, window_hours, fs, unit, leads),
        accept=accept or (),
        compare=compare or (),
        subgroups=subgroup or (),
        cutoffs=cutoff or None,
        expected_auroc=expected_auroc,
        lowest_auroc=lowest_auroc,
        concepts=concepts,
        layers=layer or (),
        noise=noise,
        skip=[part.strip() for text in skip or () for part in text.split(",")],
        split=split,
        limit=limit,
        gate=gate,
        keep_seen=keep_seen,
        scheduler=scheduler,
        workers=workers,
        seed=seed,
    )
    result = run_audit(
        loaded,
        model,
        unpack_targets(target) if target else None,
        config,
        output_directory=output_directory,
        progress=True,
    )
    common.print_result(
        result.to_dict(),
        format_summary(result) + common.format_output_note(output_directory / HTML_FILENAME),
        as_json=as_json,
    )
    if result.accepted is False:
        raise typer.Exit(1)
