"""`heartglass train`."""

from pathlib import Path
from typing import Annotated

import typer

from heartglass.cli import audit, common


def train(
    cohort: audit.CohortPath,
    target: audit.Targets,
    output: Annotated[Path, common.make_output_option("Write the model folder here.")],
    recipe: Annotated[str, typer.Option(help="compact, lvsd, or a TOML file.")] = "compact",
    start_from: Annotated[
        str | None, typer.Option(help="Start from a bundled model or a model folder.")
    ] = None,
    threshold: Annotated[
        str | None,
        typer.Option(help="youden, f1, sensitivity=0.9, specificity=0.95, or a probability."),
    ] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="At most so many.")] = None,
    noise: audit.Noise = None,
    patient_hashes: Annotated[
        bool, typer.Option(help="Let the card recognise its training patients by hashed IDs.")
    ] = False,
    gate: Annotated[bool, typer.Option(help="Exclude the ECGs that fail the quality gate.")] = True,
    folds: audit.Folds = None,
    limit: audit.Limit = None,
    window_hours: audit.WindowHours = 24,
    seed: common.SeedOption = 0,
    fs: common.FsOption = None,
    unit: common.UnitOption = None,
    leads: common.LeadsOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Train, calibrate and test a model on your own cohort."""
    import heartglass as hg
    from heartglass.reports.dossier_training import format_summary

    loaded = audit.open_cohort(cohort, folds, window_hours, fs, unit, leads)
    result = hg.train(
        loaded if limit is None else loaded.sample(limit, seed=seed),
        target=audit.unpack_targets(target),
        folder=output,
        recipe=recipe,
        start_from=start_from,
        noise=noise,
        patient_hashes=patient_hashes,
        gate=gate,
        seed=seed,
        progress=True,
        threshold=threshold,
        epochs=epochs,
    )
    common.print_result(
        result.to_dict(),
        format_summary(result) + common.format_output_note(output),
        as_json=as_json,
    )
