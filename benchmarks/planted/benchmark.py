"""Scores each explanation method on each task against the ground truth."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from benchmarks.planted.examples import LABEL, Example, GroundTruth, Task
from benchmarks.planted.pointing_game import is_hit
from benchmarks.planted.tasks import DEVELOPMENT_TASKS, TEST_TASKS
from heartglass.errors import check_choice, require_extra
from heartglass.execution.progress import Progress
from heartglass.explainers.context import ExplanationContext, NotApplicableError
from heartglass.explainers.registry import run_method
from heartglass.files import PathLike
from heartglass.grading import localisation
from heartglass.grading.candidates import Candidate, MethodSelection, build_candidates
from heartglass.grading.cells import CellGrid
from heartglass.models.model import Model
from heartglass.stats.roc import compute_auroc

METHODS = (
    *("default", "shapley:waves-by-lead:isoelectric", "occlusion", "integrated-gradients:zero"),
    *("deep-shap", "deep-shap:zero", "saliency", "lrp", "grad-cam"),
)
# The minimum AUROC (classification) or R squared (regression) on held-out patients.
MIN_PERFORMANCE = {"logits": 0.9, "values": 0.8}
_TRAINING_RECORDS = 200
_COLUMNS = ("task", "learned", "case", "method", "named", "jaccard", "share")


def run_planted_benchmark(
    data: PathLike,
    methods: MethodSelection | None = None,
    *,
    split: Literal["development", "test"] = "test",
    tasks: Sequence[str] | None = None,
    cases: int = 20,
    seed: int = 1,
    progress: bool = False,
) -> pd.DataFrame:
    """Return one row per task, case and method, with `named`, `jaccard`, `share` and `learned`.

    `data` contains the directories ptbxl and mitdb. `methods` is as for `grade`; the oracle and the
    controls always run. If `methods` is None, `contextual` and `bands` also run and get only
    `named`. A task below `MIN_PERFORMANCE` has one row, with no method.
    """
    require_extra("torch", "torch", "training the benchmark's networks")
    from benchmarks.planted.training import train_task_model

    check_choice("split", split, ("development", "test"))
    available_tasks = DEVELOPMENT_TASKS if split == "development" else TEST_TASKS
    for name in tasks or ():
        check_choice("a task", name, available_tasks)
    data_directory, rows = Path(data).expanduser(), []
    candidates = build_candidates(METHODS if methods is None else methods)
    for name in Progress(progress).track("Benchmark", list(tasks or available_tasks)):
        task = available_tasks[name]
        model = train_task_model(
            task,
            task.generate_examples(data_directory, "train", _TRAINING_RECORDS, seed),
            seed=seed,
        )
        performance, positives = _evaluate_model(
            model, task.generate_examples(data_directory, split, 2 * cases, seed)
        )
        if not performance >= MIN_PERFORMANCE[task.outputs]:
            rows.append({"task": name, "learned": performance})
            continue
        for case_index, example in enumerate(positives[:cases]):
            request, case = (
                ExplanationContext(model, example.ecg, seed),
                {"case": case_index, "learned": performance},
            )
            assert example.truth is not None
            scored = [*_score_localisation(request, example.truth, candidates)]
            scored += _score_identification(request, task) if methods is None else []
            rows += [{"task": name, **case, **row} for row in scored]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _evaluate_model(model: Model, examples: Sequence[Example]) -> tuple[float, list[Example]]:
    """Return the AUROC and the true positives, or R squared and all examples for regression."""
    scores = model.scores(example.ecg for example in examples)[:, 0]
    values = np.array([example.value for example in examples])
    if not model.is_classifier:
        return float(1 - np.mean((scores - values) ** 2) / values.var()), list(examples)
    true_positives = np.flatnonzero((values == 1) & (scores > 0))
    return float(compute_auroc(values, scores)), [examples[k] for k in true_positives.tolist()]


def _score_localisation(
    request: ExplanationContext, truth: GroundTruth, candidates: Mapping[str, Candidate]
) -> Iterator[dict[str, Any]]:
    grid = CellGrid(request)
    region = grid.build_region_mask(truth.spans)
    oracle = np.zeros(request.ecg.signal.shape)
    oracle[grid.sources] = region[:, grid.column_of_sample]
    for name, candidate in {"oracle": lambda *_: oracle, **candidates}.items():
        try:
            attribution = candidate(request, LABEL)
        except NotApplicableError:
            continue
        evidence = grid.average_attribution(attribution)
        yield {
            "method": name,
            "named": is_hit(attribution, request, truth),
            "jaccard": localisation.compute_jaccard(grid.rank_cells(evidence), region),
            "share": localisation.compute_share_inside(evidence, region),
        }


def _score_identification(request: ExplanationContext, task: Task) -> Iterator[dict[str, Any]]:
    if task.features:
        top = run_method(request, LABEL, "contextual", draws=12).values.idxmax()
        yield {"method": "contextual", "named": top in task.features}
    if task.hz:
        explanation: Any = run_method(request, LABEL, "shapley", over="bands")
        low, high = explanation.edges[explanation.values.argmax() :][:2]
        yield {"method": "bands", "named": bool(low <= task.hz < high)}
