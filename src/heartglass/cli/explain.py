"""`heartglass explain`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heartglass.cli import common, outputs
from heartglass.errors import HeartglassError

if TYPE_CHECKING:
    from heartglass.explainers.result import Explanation
    from heartglass.results import Result

_OUTPUT_SUFFIXES = (".html", ".json", ".png", ".svg", ".pdf")
_NEIGHBOUR_SAMPLE_SIZE, _BACKGROUND_SAMPLE_SIZE = 2000, 16
_MAX_ROW_COUNT = 12


def _make_option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text)


def explain(
    file: common.EcgFileArgument,
    target: Annotated[str | None, _make_option("The label; by default the most probable.")] = None,
    method: Annotated[
        list[str] | None,
        _make_option("shapley, lime, grad-cam, lrp, ... Name several to compare them."),
    ] = None,
    over: Annotated[
        str | None, _make_option("waves, leads, waves-by-lead, clinical, beats, windows, bands.")
    ] = None,
    removal: Annotated[str | None, _make_option("healthy, isoelectric, normal or zero.")] = None,
    window_ms: Annotated[
        float | None, _make_option("The length of each of --over windows.")
    ] = None,
    settings: Annotated[
        list[str] | None, _make_option("Any other option of the method, as rule=gamma.", "--set")
    ] = None,
    reference: Annotated[
        Path | None, _make_option("A cohort (manifest or dataset): neighbours, or a background.")
    ] = None,
    reference_size: Annotated[
        int | None, _make_option("How many of its ECGs to draw: 2000 for neighbours, else 16.")
    ] = None,
    model: common.ModelOption = "twelve-lead",
    device: Annotated[str, _make_option("cpu, or cuda for a GPU.")] = "cpu",
    output: Annotated[
        Path | None,
        common.make_output_option("Write a page (.html), .json or a figure (.png, .svg, .pdf)."),
    ] = None,
    seed: common.SeedOption = 0,
    fs: common.FsOption = None,
    unit: common.UnitOption = None,
    leads: common.LeadsOption = None,
    age: common.AgeOption = None,
    sex: common.SexOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Explain one label of a model on one ECG, by one method or by several side by side."""
    from heartglass.explainers import comparison, registry
    from heartglass.models.loading import load_model

    names = [name.strip() for given in method or [] for name in given.split(",")]
    given = {"over": over, "removal": removal, "window_ms": window_ms}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    options |= dict(map(_parse_setting, settings or []))
    output = outputs.resolve_output_path(output, file, _OUTPUT_SUFFIXES)
    if reference is not None:
        from heartglass.datasets.registry import load_cohort

        cohort = load_cohort(reference, fs=fs, unit=unit, leads=leads.split(",") if leads else None)
        is_neighbour_search = "neighbours" in names
        size = _NEIGHBOUR_SAMPLE_SIZE if is_neighbour_search else _BACKGROUND_SAMPLE_SIZE
        sample = cohort.sample(size if reference_size is None else reference_size, seed=seed)
        options["reference" if is_neighbour_search else "background"] = sample
    loaded_model = load_model(model, device=device)
    ecg = common.read_ecg(file, fs, unit, leads, age, sex)
    result: Result
    with common.prefix_errors_with_path(file):
        if len(names) < 2:
            method_name = names[0] if names else None
            result = explanation = registry.explain(
                loaded_model, ecg, target, method_name, seed=seed, **options
            )
            summary = _format_summary(explanation)
        else:
            result = compared = comparison.compare(
                loaded_model, ecg, target, names, seed=seed, **options
            )
            parts = [
                *map(_format_summary, compared.explanations.values()),
                *compared.refused.values(),
            ]
            summary = "\n\n".join(parts)
    outputs.write_result(result, output)
    common.print_result(
        result.to_dict(), summary + common.format_output_note(output), as_json=as_json
    )


def _parse_setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    name = name.strip().replace("-", "_")
    if not equals or name in ("seed", "target", "method", "methods", "model", "ecg", "request"):
        raise HeartglassError(
            f"--set takes an option of the method as name=value, such as rule=gamma; got {text!r}."
        )
    try:
        return name, json.loads(value.lower())
    except ValueError:
        return name, value


def _format_summary(result: Explanation) -> str:
    from heartglass.clinical.vocabulary import get_display_name

    values = result.values
    if len(values) > _MAX_ROW_COUNT:
        values = values[values.abs().nlargest(_MAX_ROW_COUNT).index]
    width = max(map(len, values.index), default=0)
    lines = [f"{get_display_name(result.target)}: {result.output:.3g}, by {result.method}"]
    for name, value in values.items():
        error = result.errors[name]
        lines.append(f"  {name:<{width}} {value:+10.3g}" + (f" ± {error:.2g}" if error > 0 else ""))
    if len(values) < len(result.values):
        lines.append(f"  (the largest of {len(result.values)}; --json gives all)")
    checks = (f"{name.replace('_', ' ')} {value:.3g}" for name, value in result.checks.items())
    return "\n".join([*lines, f"Checks: {', '.join(checks)}", *result.notes])
