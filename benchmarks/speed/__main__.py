"""Time Heartglass on one thread, and print each row of the Markdown tables as it finishes."""

import os

# NumPy, torch and the subprocesses read these at start-up.
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

import argparse
import platform
import re
import time
import warnings
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import heartglass as hg
from benchmarks.speed import baseline, processes, public_api
from benchmarks.speed.inputs import MODELS
from benchmarks.speed.timing import COMPARISON_HEADER, print_markdown_table

PER_MODEL_ROWS = ("occlusion", "shapley", "lime", "integrated-gradients", "grad-cam", "predict")
SINGLE_ROWS = ("measure", "table-lime", "tree-shap")
_LIBRARIES = ("onnxruntime", "torch", "captum", "shap", "lime", "neurokit2", "wfdb")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    rows = (*PER_MODEL_ROWS, *SINGLE_ROWS, "scaling", "everything")
    parser.add_argument("--rows", nargs="*", choices=rows, default=rows)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--match", default="", help="a regex that selects rows of `everything`")
    parser.add_argument(
        "--baseline", type=Path, metavar="SRC", help="also compare with another checkout's src"
    )
    options, started = parser.parse_args(), time.perf_counter()
    warnings.simplefilter("ignore")  # The peers' warnings are irrelevant to timing.
    versions = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    print(f"{_get_cpu_name()}; CPU time on one thread; {versions}.")
    try:
        if options.baseline:
            print_markdown_table(baseline.HEADER, baseline.compare_checkouts(options.baseline))
        if set(options.rows) & {*PER_MODEL_ROWS, *SINGLE_ROWS}:
            print_markdown_table(COMPARISON_HEADER, _compare_peers(options.rows, options.models))
        if "scaling" in options.rows:
            print_markdown_table(processes.SCALING_HEADER, processes.measure_scaling())
        if "everything" in options.rows:
            print_markdown_table(public_api.HEADER, public_api.measure_public_api(options.match))
    except hg.HeartglassError as error:
        parser.error(str(error))
    print(f"\nFinished in {time.perf_counter() - started:.0f} s.")


def _compare_peers(rows: list[str], models: list[str]) -> Iterator[list[str]]:
    # Importing the peers takes several seconds.
    from benchmarks.speed import gradients, perturbation, records, tables
    from benchmarks.speed.subjects import build_subject

    comparisons = (
        perturbation.compare_occlusion,
        perturbation.compare_shapley,
        perturbation.compare_lime,
        gradients.compare_integrated_gradients,
        gradients.compare_grad_cam,
        records.compare_predict,
        records.compare_measure,
        tables.compare_lime,
        tables.compare_tree_shap,
    )
    for name, compare in zip((*PER_MODEL_ROWS, *SINGLE_ROWS), comparisons, strict=True):
        if name in rows:
            arguments = [()] if name in SINGLE_ROWS else ((build_subject(x),) for x in models)
            yield from (row.format_cells() for subject in arguments for row in compare(*subject))


def _get_cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    match = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return match[1] if match else platform.processor() or platform.machine()


if __name__ == "__main__":
    main()
