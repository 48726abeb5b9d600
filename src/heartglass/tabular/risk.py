"""The `risk` entry point: load a table, check it, select a model and explain it."""

import importlib.util
from collections.abc import Sequence
from dataclasses import asdict
from numbers import Integral

import numpy as np
import pandas as pd

from heartglass.errors import HeartglassError, check_choice, require_extra
from heartglass.execution.progress import Progress
from heartglass.results import Provenance
from heartglass.tables.cells import normalize_column_name
from heartglass.tables.schema.identifiers import is_record_id_name
from heartglass.tabular import description
from heartglass.tabular.data.checks import check_dataset
from heartglass.tabular.data.dataset import (
    ColumnRoles,
    DataIssue,
    IssueKind,
    TabularDataset,
    build_dataset,
)
from heartglass.tabular.data.reading import (
    SOURCE_COLUMN,
    TableSource,
    find_column,
    list_source_paths,
    prefix_errors_with_source,
    read_patient_cells,
)
from heartglass.tabular.data.target import ValueSpec, to_string_list
from heartglass.tabular.explain.cases import CaseExplanation, explain_case, find_row_indices
from heartglass.tabular.explain.importance import compute_importance
from heartglass.tabular.explain.odds_ratios import compute_odds_ratios
from heartglass.tabular.modeling import model_selection
from heartglass.tabular.modeling.estimators import ESTIMATORS
from heartglass.tabular.modeling.folds import is_leave_one_group_out
from heartglass.tabular.modeling.metrics import compute_metrics, count_cases_by_age
from heartglass.tabular.modeling.pipeline import PipelineConfig
from heartglass.tabular.modeling.preprocessing import OUTLIER_RULES, SCALINGS
from heartglass.tabular.serialization import RiskModel, RiskModelCard, build_risk_model
from heartglass.tabular.study import RiskStudy

NameList = str | Sequence[str]


def risk(
    table: TableSource,
    target: str,
    positive: ValueSpec = None,
    *,
    negative: ValueSpec = None,
    patient: str | None = None,
    group: str | None = None,
    ignore: NameList = (),
    use: NameList = (),
    categorical: NameList = (),
    missing: ValueSpec = (),
    columns: NameList = (),
    models: NameList | None = None,
    scaling: str = "standard",
    outliers: str = "clip",
    explain: Sequence[int] = (),
    seed: int = 0,
    progress: bool = False,
) -> RiskStudy:
    """Check a clinical table, compare models by nested cross-validation, and explain the best.

    `table` is a file, several files or a DataFrame. `positive` lists the values of `target` that
    mean disease: 1, "yes", [2, 3] or ">0". All other values are negative, unless `negative` lists
    them. Rows with the same `patient` stay in one fold, and each value of `group` is held out in
    turn. `use` keeps columns that the data checks would drop. `columns` names the columns of a file
    with no header. `explain` lists further rows (1-based) to explain individually.
    """
    check_choice("scaling", scaling, SCALINGS)
    check_choice("outliers", outliers, OUTLIER_RULES)
    if not isinstance(seed, Integral) or not 0 <= seed < 2**31:
        raise HeartglassError(f"seed must be an integer from 0 to {2**31 - 1}; got {seed!r}.")
    names, notes = _resolve_estimators(models)
    config, progress_bar = PipelineConfig(scaling, outliers, int(seed)), Progress(progress)
    cells = read_patient_cells(table, [target], to_string_list(columns), to_string_list(missing))
    with prefix_errors_with_source(table):

        def find_columns(option: str, values: NameList) -> list[str]:
            return [find_column(option, name, cells) for name in to_string_list(values)]

        target = find_column("--target", target, cells)
        patient = patient and find_column("--patient", patient, cells)
        group = group and find_column("--group", group, cells)
        if (
            group
            and not patient
            and is_record_id_name(group)
            and normalize_column_name(group) != "file"
        ):
            patient, group = group, None
        if target in (patient, group):
            raise HeartglassError(f"{target} is the target, so it cannot also group the rows.")
        source_columns = [SOURCE_COLUMN] * (len(list_source_paths(table)) > 1)
        roles = ColumnRoles(
            *(target, positive, negative, patient, group),
            ignore=find_columns("--ignore", ignore) + source_columns,
            categorical=find_columns("--categorical", categorical),
            use=find_columns("--use", use),
        )
        parsed, parse_issues = build_dataset(cells, roles)
        checked = check_dataset(parsed, parse_issues, roles.use)
        dataset, with_duplicates = checked.dataset, checked.with_duplicates
        requested_indices = find_row_indices(explain, with_duplicates.row_numbers)
        cv_result = model_selection.run_nested_cv(dataset, names, config, progress_bar)
    held_out = cv_result.nested_risks
    nested_metrics, chosen = (
        compute_metrics(dataset, held_out),
        model_selection.select_best_model(dataset.is_case, cv_result.risks),
    )
    issues = checked.issues
    if not nested_metrics.intervals["auroc"][0] > 0.5:
        text = "The models do no better than chance, so their risks and explanations mean nothing."
        issues.append(DataIssue(IssueKind.CHANCE, text, serious=True))
    cautions = tuple(issue.text for issue in issues if issue.invalidates_model)

    risk_models, importances = {}, {}
    for name in progress_bar.track(
        "Explaining", _select_models_to_explain(chosen, dataset, cv_result)
    ):
        card = RiskModelCard(name, target, parse_issues[0].text, dataset.columns, cautions)
        risk_models[name] = build_risk_model(config.fit(name, dataset), dataset, card, seed)
        importances[name] = compute_importance(
            risk_models[name], dataset, cv_result.splits, cv_result.pipelines[name], seed
        )
    model, tree = risk_models[chosen], None
    if "decision-tree" in names:
        tree = description.format_tree(config.fit("decision-tree", dataset), dataset)
    has_repeats = len(set(with_duplicates.cluster_ids)) < len(with_duplicates)
    predictions = {"disease": dataset.is_case.astype(int), "risk": held_out, **cv_result.risks}
    preprocessor = config.fit_preprocessor(dataset)
    return RiskStudy(
        target=target,
        rows=len(cells),
        rows_used=len(dataset),
        duplicate_rows=checked.duplicate_rows,
        findings=tuple(sorted(issues, key=lambda issue: not issue.serious)),
        directions=tuple(checked.directions),
        statistics=description.compute_statistics(dataset, preprocessor),
        correlations=description.compute_correlations(dataset, target),
        validation=_describe_validation(dataset, group, len(cv_result.splits)),
        models={name: compute_metrics(dataset, risks) for name, risks in cv_result.risks.items()},
        chosen=chosen,
        picks=tuple(cv_result.picks),
        honest=nested_metrics,
        naive=model_selection.evaluate_naive_split(with_duplicates, names, config, progress_bar)
        if has_repeats
        else None,
        groups=model_selection.evaluate_groups(dataset, cv_result)
        if is_leave_one_group_out(dataset)
        else {},
        by_age=count_cases_by_age(dataset, held_out),
        importance=importances,
        odds_ratios=compute_odds_ratios(dataset, preprocessor),
        cases=(
            *_explain_example_rows(model, dataset, cv_result.risks[chosen], seed),
            *(
                _explain_row(model, with_duplicates, index, "As asked", seed)
                for index in requested_indices
            ),
        ),
        tree=tree,
        notes=(*notes, *model_selection.describe_subsampling(len(dataset), names)),
        provenance=Provenance(with_duplicates.digest, model.digest, int(seed), asdict(config)),
        predictions=pd.DataFrame(predictions, pd.Index(dataset.row_numbers, name="row")),
        model=model,
        inputs=tuple(path.absolute() for path in list_source_paths(table)),
    )


def _resolve_estimators(models: NameList | None) -> tuple[list[str], list[str]]:
    """Return the estimator names to compare, and a note for each one that was skipped."""
    spellings = {normalize_column_name(name): name for name in ESTIMATORS}
    names, notes = (
        [spellings.get(normalize_column_name(name), name) for name in to_string_list(models)]
        or [*ESTIMATORS],
        [],
    )
    if models is None and importlib.util.find_spec("torch") is None:
        names.remove("lstm")
        notes.append('The LSTM was skipped, since it needs torch: pip install ".[torch]"')
    for name in names:
        check_choice("models", name, ESTIMATORS)
        if dependency := ESTIMATORS[name].dependency:
            require_extra(*dependency, ESTIMATORS[name].title)
    return [name for name in ESTIMATORS if name in names], notes


def _select_models_to_explain(
    chosen: str, dataset: TabularDataset, cv_result: model_selection.CrossValidationResult
) -> list[str]:
    """Add the best tree ensemble, which shows nonlinear effects that a linear model cannot."""
    ensembles = {
        name: risks for name, risks in cv_result.risks.items() if ESTIMATORS[name].is_ensemble
    }
    if chosen in ensembles or not ensembles:
        return [chosen]
    return [chosen, model_selection.select_best_model(dataset.is_case, ensembles)]


def _describe_validation(dataset: TabularDataset, group: str | None, folds: int) -> str:
    if is_leave_one_group_out(dataset):
        return f"Each of the {folds} values of {group} is left out in turn."
    grouping = f"each {group}" if group else "each patient"
    return f"The {folds} test folds keep the rows of {grouping} together, and identical rows too."


def _explain_example_rows(
    model: RiskModel, dataset: TabularDataset, risks: np.ndarray, seed: int
) -> list[CaseExplanation]:
    """Explain the median row of each class and the largest error, by held-out risk."""

    def find_median_row(label: bool) -> int:
        indices = np.flatnonzero(dataset.is_case == label)
        return int(indices[np.argsort(risks[indices], kind="stable")[len(indices) // 2]])

    indices = {
        "A typical patient": find_median_row(True),
        "A typical control": find_median_row(False),
        "The worst held-out mistake": int(np.abs(dataset.is_case - risks).argmax()),
    }
    return [_explain_row(model, dataset, index, reason, seed) for reason, index in indices.items()]


def _explain_row(
    model: RiskModel, dataset: TabularDataset, index: int, reason: str, seed: int
) -> CaseExplanation:
    row, label = dataset.row_numbers[index], "with" if dataset.is_case[index] else "without"
    title = f"{reason}: row {row}, {label} disease"
    return explain_case(model, dataset.values[index], row, title, seed)
