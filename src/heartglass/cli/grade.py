"""`heartglass grade`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heartglass.cli import common, outputs
from heartglass.errors import HeartglassError
from heartglass.files import format_csv

if TYPE_CHECKING:
    from heartglass.grading.scorecard import Scorecard

_OUTPUT_FILES = ("scorecard.html", "scorecard.json", "scorecard.csv")


def grade(
    cohort: Annotated[Path, typer.Argument(help="A manifest (CSV) or a known dataset's folder.")],
    target: Annotated[str, typer.Option(help="A label, or a rule such as 'lvef<=40'.")],
    model: common.ModelOption = "twelve-lead",
    output_directory: Annotated[
        Path | None, typer.Option("-o", "--folder", help="Write the scorecard into this folder.")
    ] = None,
    output: Annotated[
        str | None, typer.Option(help="The model's label, if the target has another name.")
    ] = None,
    method: Annotated[
        list[str] | None, typer.Option(help="Such as lrp or occlusion:zero; by default all.")
    ] = None,
    regions: Annotated[
        Path | None, typer.Option(help="Annotations (CSV), in place of the textbook's regions.")
    ] = None,
    folds: Annotated[
        list[int] | None, typer.Option("--folds", "--fold", help="Keep only this fold.")
    ] = None,
    limit: Annotated[int, typer.Option(help="The most positives to grade on.")] = 30,
    probes: Annotated[int, typer.Option(help="How many of them also test stability.")] = 4,
    recompute_auroc: Annotated[
        bool,
        typer.Option("--recompute-auroc", help="Also explain negatives, for AUROC after deletion."),
    ] = False,
    device: Annotated[str, typer.Option(help="cpu, or cuda for a GPU.")] = "cpu",
    seed: common.SeedOption = 0,
    fs: common.FsOption = None,
    unit: common.UnitOption = None,
    leads: common.LeadsOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Grade the explanation methods on a model's label, and recommend one."""
    from heartglass.datasets.registry import load_cohort
    from heartglass.grading.grade import grade
    from heartglass.models.loading import load_model

    if output_directory is not None and output_directory.exists() and not output_directory.is_dir():
        raise HeartglassError(
            f"{output_directory}: this is a file, and -o takes a folder. Choose another."
        )
    paths = [output_directory / name for name in _OUTPUT_FILES] if output_directory else []
    for path in paths:
        outputs.check_replaceable(path)
    names = leads.split(",") if leads else None
    result = grade(
        load_cohort(cohort, folds=folds or None, fs=fs, unit=unit, leads=names),
        load_model(model, device=device),
        target=target,
        output=output,
        methods=[name.strip() for argument in method for name in argument.split(",")]
        if method
        else None,
        regions=regions or "textbook",
        limit=limit,
        probes=probes,
        recompute_auroc=recompute_auroc,
        seed=seed,
        progress=True,
    )
    data = result.to_dict()
    if paths:
        html_path, json_path, csv_path = paths
        outputs.write_text(json_path, json.dumps(data))
        outputs.write_text(csv_path, format_csv(result.to_frame().reset_index().to_dict("records")))
        result.to_html(html_path)
        result.save_figures(html_path.parent)
    common.print_result(
        data, _format_summary(result) + common.format_output_note(output_directory), as_json=as_json
    )


def _format_summary(result: Scorecard) -> str:
    width = max(map(len, result.methods))
    lines = [f"Faithfulness on {len(result.records)} ECGs, in {result.unit}:"]
    for name, method_grade in result.methods.items():
        faithfulness = format(method_grade.faithfulness, "z.2f")
        lines.append(f"  {name:<{width}}  {faithfulness:<24} {method_grade.verdict}")
    refused = (f"{name} was not graded. {reason}" for name, reason in result.refused.items())
    return "\n".join([*lines, *refused, *result.notes, result.recommendation])
