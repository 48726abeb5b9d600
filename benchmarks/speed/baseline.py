"""Run the same commands with this checkout and an earlier one, and print their CPU times."""

import argparse
import compileall
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import heartglass as hg
from benchmarks.speed.inputs import get_data_directory, list_record_paths
from benchmarks.speed.processes import ResourceUsage, run_process
from benchmarks.speed.timing import print_markdown_table

HEADER = ("Work", "Baseline", "This checkout", "Speed-up")
_MEASURE_SCRIPT = """
import sys, time, heartglass as hg
ecgs = [hg.read(path) for path in sys.argv[1:]]
hg.measure(ecgs[0])
started = time.process_time()
for ecg in ecgs:
    hg.measure(ecg)
print(time.process_time() - started)
"""


def build_cases() -> dict[str, tuple[str, tuple[object, ...]]]:
    """Each case's description and the arguments of `python`. All ECGs are from PTB-XL."""
    paths, cli = list_record_paths(150, fs=500), ("-m", "heartglass")
    cohort = (get_data_directory() / "ptbxl", "--folds", 9, "--target", "STTC")
    batch = ("--workers", 1)
    return {
        "measure": ("`hg.measure`, 100 ECGs, warm", ("-c", _MEASURE_SCRIPT, *paths[:100])),
        "predict": ("`heartglass predict`, 150 ECGs", (*cli, "predict", *paths, *batch)),
        "interpret": (
            "`heartglass interpret`, 10 ECGs with pages",
            (*cli, "interpret", *paths[-10:], *batch),
        ),
        "audit": (
            "`heartglass audit`, 60 ECGs",
            (*cli, "audit", *cohort, "--limit", 60, "--keep-seen"),
        ),
        "grade": (
            "`heartglass grade`, 6 positives",
            (*cli, "grade", *cohort, "--limit", 6, "--probes", 2),
        ),
    }


def run_case(arguments: tuple[object, ...], source: Path) -> ResourceUsage:
    """Run on one thread with the package in `source`. A script prints its own CPU time."""
    variables = {"PYTHONPATH": str(source), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    if arguments[0] == "-c":
        usage = run_process(sys.executable, *arguments, **variables)
        return usage._replace(cpu_s=float(usage.output))
    with tempfile.TemporaryDirectory() as directory:
        return run_process(sys.executable, *arguments, "-o", f"{directory}/output", **variables)


def compare_checkouts(baseline: Path, rows: Sequence[str] = ()) -> Iterator[list[str]]:
    """Yield the cases `rows`, or all of them if it is empty."""
    if not (baseline / "heartglass" / "__init__.py").is_file():
        raise hg.HeartglassError(f"--baseline must contain the heartglass package; got {baseline}.")
    cases = build_cases()
    with tempfile.TemporaryDirectory() as directory:
        # Both are compiled in advance, as an installed package is.
        sources = Path(directory, "baseline"), Path(directory, "current")
        shutil.copytree(baseline / "heartglass", sources[0] / "heartglass")
        shutil.copytree(Path(hg.__file__).parent, sources[1] / "heartglass")
        compileall.compile_dir(directory, quiet=1)
        for description, arguments in map(cases.get, rows or cases):
            before, after = (run_case(arguments, source) for source in sources)
            costs = [f"{x.cpu_s:.2f} s, {x.megabytes:.0f} MB" for x in (before, after)]
            yield [description, *costs, f"{before.cpu_s / after.cpu_s:.1f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--baseline", type=Path, required=True, metavar="SRC", help="the other checkout's src"
    )
    parser.add_argument("--rows", nargs="+", choices=build_cases(), default=())
    options = parser.parse_args()
    try:
        print_markdown_table(HEADER, compare_checkouts(options.baseline, options.rows))
    except hg.HeartglassError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
