"""`heartglass import` and `heartglass calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from heartglass.cli import audit, common
from heartglass.errors import HeartglassError


def _check_output_directory(output: Path) -> None:
    from heartglass.models.serialization import CARD_FILE, WEIGHTS_FILE

    if any((output / name).exists() for name in (CARD_FILE, WEIGHTS_FILE)):
        raise HeartglassError(f"{output}: already holds a model. Choose another -o, or delete it.")


def import_model(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The published model: echonext.")],
    directory: Annotated[Path, typer.Argument(metavar="DIRECTORY", help="Its downloaded files.")],
    output: Annotated[Path, common.make_output_option("Write the model directory here.")],
) -> None:
    """Convert a published model that you have downloaded to a model directory."""
    import heartglass as hg
    from heartglass.models.description import describe_model

    _check_output_directory(output)
    model = hg.import_model(name, directory)
    model.save(output)
    lines = [f"{topic}: {text}" for topic, text in describe_model(model).items()]
    print("\n".join(lines) + common.format_output_note(output))


def calibrate(
    cohort: audit.CohortPath,
    target: Annotated[str, typer.Option(help="A label, or a rule in quotes such as 'lvef<=45'.")],
    model: Annotated[str, typer.Option(help="A bundled model or a model directory.")],
    output_directory: Annotated[Path, typer.Option("-o", help="Write the new model here.")],
    output: Annotated[
        str | None, typer.Option(help="The model's label, if not the target's name.")
    ] = None,
    threshold: Annotated[
        str, typer.Option(help="youden, f1, sensitivity=0.9, specificity=0.95, or a probability.")
    ] = "sensitivity=0.9",
    folds: audit.Folds = None,
    window_hours: audit.WindowHours = 24,
    gate: Annotated[bool, typer.Option(help="Exclude the ECGs that fail the quality gate.")] = True,
    fs: common.FsOption = None,
    unit: common.UnitOption = None,
    leads: common.LeadsOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Fit one output's probabilities and threshold on a labelled cohort."""
    import heartglass as hg

    _check_output_directory(output_directory)
    result = hg.calibrate(
        audit.open_cohort(cohort, folds, window_hours, fs, unit, leads),
        model,
        target=target,
        output=output,
        threshold=threshold,
        gate=gate,
        progress=True,
    )
    result.model.save(output_directory)
    summary = (
        f"{result.output} for {result.target}, on {result.ecgs} ECGs with {result.cases} cases\n"
        f"New logit: {result.slope:.3g} x logit {result.offset:+.3g}. Valid at this prevalence.\n"
        f"Threshold: {100 * result.threshold:.3g} out of 100, by {result.threshold_rule}\n"
        f"On these same ECGs: sensitivity {result.apparent.sensitivity:.2f}, "
        f"specificity {result.apparent.specificity:.2f}. Audit it on other patients."
    )
    summary += common.format_output_note(output_directory)
    common.print_result(result.to_dict(), summary, as_json=as_json)
