"""Percent of cases in which each method names a planted finding, with 95% intervals.

python -m benchmarks.accuracy.leaderboard prints every table of docs/grade.md.
"""

import argparse
import os
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

import heartglass as hg
from benchmarks.planted.tasks import INDEPENDENT_TASKS
from heartglass.grading.scorecard import compute_mean_interval
from heartglass.stats.intervals import compute_wilson_interval

_METHODS_WITHOUT_MAP = ["contextual", "bands"]


def _format_hit_rate(hits):
    interval = compute_wilson_interval(float(hits.mean()), len(hits))
    return f"{100 * interval.value:.3g} ({100 * interval.low:.0f}-{100 * interval.high:.0f})"


def _format_mean(values):
    interval = compute_mean_interval(values.to_numpy())
    return f"{interval.value:z.2f} ±{interval.high - interval.value:.2f}"


def _pivot_by_task(rows, column, format_cell, order):
    table = rows.pivot_table(column, "method", "task", format_cell, sort=False)
    return table.loc[[name for name in order if name in table.index]]


def _summarize_methods(rows):
    by_method = rows.groupby("method", sort=False)
    order = by_method["named"].mean().sort_values(ascending=False, kind="stable").index
    return by_method.agg(
        cases=("named", "size"),
        misses=("named", lambda hits: int((hits == 0).sum())),
        named=("named", _format_hit_rate),
        jaccard=("jaccard", _format_mean),
        share=("share", _format_mean),
    ).loc[order]


def build_tables(rows):
    learned = rows.groupby("task", sort=False).agg(
        learned=("learned", "first"), cases=("case", "nunique")
    )
    rows = rows.dropna(subset="method").astype({"named": float})
    if rows.empty:
        return {"Tasks": learned.round(3)}
    map_rows = rows[~rows["method"].isin(_METHODS_WITHOUT_MAP)]
    overall = _summarize_methods(map_rows)
    order = overall.index
    return {
        "Tasks": learned.round(3),
        "Independent tasks": _summarize_methods(map_rows[map_rows["task"].isin(INDEPENDENT_TASKS)]),
        "All tasks": overall,
        "Named, by task": _pivot_by_task(
            rows, "named", _format_hit_rate, [*order, *_METHODS_WITHOUT_MAP]
        ),
        "Jaccard, by task": _pivot_by_task(map_rows, "jaccard", _format_mean, order),
    }


def count_false_passes(data, runs=200, cases=10):
    """Count how often `grade` passes a random method, for a model where amplitude is unfaithful."""
    normal = hg.load_cohort(data / "ptbxl", folds=9)
    ecgs = [normal.read(k).select(["II"]).crop(0, 4) for k in range(cases * runs)]
    low_amplitude_model = hg.wrap(
        lambda x: 1 - 20 * np.abs(x).mean(axis=2), fs=100, seconds=4, leads="II", labels="quiet"
    )
    rng = np.random.default_rng(12345)
    methods = {"uniform": lambda model, ecg, target: rng.random(ecg.signal.shape)}
    scorecards = (
        hg.grade(
            ecgs[run::runs],
            low_amplitude_model,
            target="quiet",
            methods=methods,
            probes=1,
            seed=run,
        )
        for run in range(runs)
    )
    return sum(scorecard.methods["uniform"].passed for scorecard in scorecards), runs


def run_benchmark(data):
    from benchmarks.planted.benchmark import run_planted_benchmark

    return build_tables(run_planted_benchmark(data))["All tasks"]


def main():
    from benchmarks.accuracy.__main__ import format_markdown_table
    from benchmarks.planted.benchmark import run_planted_benchmark

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("HEARTGLASS_DATA"))
    parser.add_argument("--split", choices=["development", "test"], default="test")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cases", type=int, default=20)
    parser.add_argument("--task", action="append", help="only this task")
    parser.add_argument("--method", action="append", help="only this: a name, or module:function")
    parser.add_argument("--rows", type=Path, help="also write a row for each case to this CSV file")
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.error("set HEARTGLASS_DATA, or pass --data")
    data, methods = (
        arguments.data.expanduser(),
        arguments.method and list(map(_resolve_method, arguments.method)),
    )
    options = {
        "split": arguments.split,
        "tasks": arguments.task,
        "cases": arguments.cases,
        "seed": arguments.seed,
    }
    rows = run_planted_benchmark(data, methods, **options)
    if arguments.rows:
        rows.to_csv(arguments.rows, index=False)
    for title, table in build_tables(rows).items():
        print(f"\n{title}\n\n{format_markdown_table(table)}", flush=True)
    if not methods and not arguments.task:
        print("\nA second random method passed in {} of {} runs.".format(*count_false_passes(data)))


def _resolve_method(name):
    from heartglass.explainers.registry import METHODS

    return name if name.partition(":")[0] in (*METHODS, "default") else resolve_name(name)


if __name__ == "__main__":
    main()
