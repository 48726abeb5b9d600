"""`heartglass risk`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heartglass.cli import common
from heartglass.errors import HeartglassError

if TYPE_CHECKING:
    from heartglass.tabular.scores import RiskScores
    from heartglass.tabular.study import RiskStudy

Text = str | None
Texts = list[str] | None
_MAX_PRINTED_ROWS = 20


def _make_option(help_text: str, metavar: str) -> Any:
    return typer.Option(help=help_text, metavar=metavar)


def _split_items(values: list[str] | None) -> list[str]:
    """Flatten a repeatable option whose values may be comma-separated lists."""
    return [item.strip() for text in values or () for item in text.split(",") if item.strip()]


def risk(
    files: Annotated[
        list[Path], typer.Argument(metavar="TABLE...", help="CSV, TSV, xlsx or Parquet.")
    ],
    target: Annotated[Text, _make_option("The column to predict.", "COLUMN")] = None,
    positive: Annotated[
        Texts, _make_option('What means disease: 1, yes, 2,3 or ">0".', "VALUE")
    ] = None,
    output: Annotated[
        Path | None, common.make_output_option("A folder for report and model.")
    ] = None,
    model: Annotated[
        Path | None, _make_option("Score the table by a saved model.", "FOLDER")
    ] = None,
    negative: Annotated[Texts, _make_option("What means health, if not all else.", "VALUE")] = None,
    patient: Annotated[Text, _make_option("The column of patients' IDs.", "COLUMN")] = None,
    group: Annotated[Text, _make_option("Leave out each hospital in turn.", "COLUMN")] = None,
    ignore: Annotated[Texts, _make_option("Columns to leave out.", "A,B")] = None,
    use: Annotated[Texts, _make_option("Columns to keep despite the data check.", "A,B")] = None,
    categorical: Annotated[
        Texts, _make_option("Columns whose numbers are categories.", "A,B")
    ] = None,
    missing: Annotated[Texts, _make_option("More values that mean missing.", "A,B")] = None,
    columns: Annotated[
        Texts, _make_option("Every column's name, if there is no header.", "A,B")
    ] = None,
    models: Annotated[Texts, _make_option("Compare only these: xgboost,svm,...", "A,B")] = None,
    scaling: Annotated[
        Text, _make_option("standard (default), min-max or decimal.", "KIND")
    ] = None,
    outliers: Annotated[Text, _make_option("clip (the default) or keep.", "RULE")] = None,
    explain: Annotated[Texts, _make_option("Rows to explain, counted from 1.", "3,17")] = None,
    seed: common.SeedOption = 0,
    as_json: common.JsonOption = False,
) -> None:
    """Compare and explain risk models on a table of patients, or score new ones with --model."""
    from heartglass.tabular import scores, serialization, study
    from heartglass.tabular.outputs import check_output_directory

    if not all(row.isdecimal() for row in _split_items(explain)):
        raise HeartglassError("--explain takes row numbers, as in --explain 3,17.")
    rows = [int(row) for row in _split_items(explain)]
    common_options: dict[str, Any] = {
        "columns": _split_items(columns),
        "missing": _split_items(missing),
    }
    common_options |= {"patient": patient, "seed": seed} | ({"explain": rows} if rows else {})
    lists = {"positive": positive, "negative": negative, "ignore": ignore, "use": use}
    lists |= {"categorical": categorical, "models": models}
    options: dict[str, Any] = {name: ",".join(texts) for name, texts in lists.items() if texts}
    single = {"target": target, "group": group, "scaling": scaling, "outliers": outliers}
    options |= {name: text for name, text in single.items() if text}
    if output is not None:
        check_output_directory(output, scores.FILES if model else study.FILES, files)
    result: RiskStudy | RiskScores
    if model is not None:
        if options:
            raise HeartglassError(
                f"--{next(iter(options))} applies to a new study, and cannot be combined with "
                "--model. Remove one of them."
            )
        result = serialization.load_risk_model(model).score(files, **common_options)
        lines = _format_scores(result)
    elif target:
        from heartglass.tabular.risk import risk as run

        result = run(files, **options, **common_options, progress=sys.stderr.isatty())
        lines = _format_study(result)
    else:
        raise HeartglassError(
            "name the column to predict and its value for disease, as in --target cad "
            "--positive 1. To score new patients, pass --model with a study's directory."
        )
    if output is not None:
        result.save(output)
    summary = "\n".join([*lines, *result.notes]) + common.format_output_note(output)
    common.print_result(result.to_dict() if as_json else {}, summary, as_json=as_json)


def _format_study(study: RiskStudy) -> Iterator[str]:
    yield from (f"{'!' if issue.serious else '-'} {issue.text}" for issue in study.findings)
    yield f"\n{'':<22}{'accuracy':<23}{'AUROC':<23}{'naive accuracy' * bool(study.naive)}".rstrip()
    for name, metrics in study.models.items():
        naive = f"  {study.naive.accuracy[name]:.3f}" if study.naive else ""
        accuracy, auroc = metrics.get_interval("accuracy"), metrics.get_interval("auroc")
        yield f"{name:<21} {accuracy} {auroc}{naive}"
    for name, group in study.groups.items():
        yield f"{'left out: ' + name:<21} {group.accuracy} {group.auroc}"
    yield f"\nChosen: {study.chosen}. {study.headline}."
    if study.naive_claim:
        yield study.naive_claim


def _format_scores(result: RiskScores) -> Iterator[str]:
    yield f"{result.meaning}\n{'row':>6}  risk"
    for row, result_row in result.scores.head(_MAX_PRINTED_ROWS).iterrows():
        notes = [result_row.get("patient"), result_row["call"], result_row["cautions"]]
        risk = f"{result_row['risk']:.2f}" if result_row["call"] else "none"
        yield f"{row:>6}  {risk}  {'; '.join(filter(None, notes))}"
    if len(result.scores) > _MAX_PRINTED_ROWS:
        yield f"... and {len(result.scores) - _MAX_PRINTED_ROWS:,} more rows, which -o writes."
