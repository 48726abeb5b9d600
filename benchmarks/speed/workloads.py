"""The small and large inputs of every public function and command.

The ECGs are from Chapman-Shaoxing. The other speed benchmarks, used for profiling, read PTB-XL.
"""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import heartglass as hg
from benchmarks.reading_room.serving import spawn_server
from benchmarks.reading_room.timing import fetch_page, upload_records, wait_for_states
from benchmarks.speed import networks
from benchmarks.speed.inputs import get_data_directory, get_echonext_directory
from benchmarks.speed.processes import run_cli
from heartglass.ecg.leads import STANDARD
from heartglass.explainers.registry import list_applicable_methods
from heartglass.training.networks import ResNet

_TARGET = "AFIB"
# These long jobs are timed once, through the command that calls the function.
_CALLS = {"predict": "run_batch"} | {
    name: name for name in ("grade", "audit", "train", "risk", "calibrate")
}


class BenchmarkCase(NamedTuple):
    """`function` is timed on each value of `inputs`, whose keys describe the values."""

    name: str
    function: Callable[..., object]
    inputs: dict[str, object]


class Workloads:
    """An iterable of cases. Outputs are written to `directory`."""

    # Returned by a function whose second call would do less work.
    NOT_REPEATABLE = object()

    def __init__(self, directory: Path) -> None:
        self._directory, self._model = directory, hg.load_model()
        self._cohort = hg.load_cohort(get_data_directory() / "chapman")
        table = self._cohort.table
        self._paths = [Path(path) for path in table["path"][table[_TARGET] == 1]]
        self._holter = get_data_directory() / "mitdb/119.hea"
        ecg = hg.read(self._paths[0])
        self._ecgs = {"10 s": ecg, "30 s": ecg.with_signal(np.tile(ecg.signal, 3))}

    def __iter__(self) -> Iterator[BenchmarkCase]:
        yield from self._iter_ecg_cases()
        yield from self._iter_model_cases()
        yield from self._iter_cohort_cases()
        yield from self._iter_command_cases()
        yield from self._iter_web_cases()

    def _iter_ecg_cases(self) -> Iterator[BenchmarkCase]:
        model, ecgs = self._model, self._ecgs
        yield BenchmarkCase("`hg.read`", hg.read, {"10 s": self._paths[0], "30 min": self._holter})
        cases = Path(os.environ.get("HEARTGLASS_CASES", ""))
        pdfs = {"MUSE, 1 page": cases / "muse.pdf", "Kardia 6L, 30 s": cases / "kardia_6l.pdf"}
        yield BenchmarkCase("`hg.read`, PDF", hg.read, pdfs)
        yield BenchmarkCase("`hg.Ecg`", lambda ecg: hg.Ecg(ecg.signal, ecg.fs, ecg.leads), ecgs)
        yield BenchmarkCase("`hg.delineate`", hg.delineate, ecgs)
        yield BenchmarkCase("`hg.measure`", hg.measure, ecgs)
        yield BenchmarkCase("`hg.edit`", partial(hg.edit, qrs=140), ecgs)
        yield BenchmarkCase("`hg.what_if`", partial(hg.what_if, model, qrs=140), ecgs)
        yield BenchmarkCase("`hg.interpret`", hg.interpret, ecgs)
        previous = hg.read(self._paths[1])
        yield BenchmarkCase(
            "`hg.interpret`, previous", partial(hg.interpret, previous=previous), ecgs
        )
        yield BenchmarkCase(
            "`hg.interpret`, no evidence", partial(hg.interpret, evidence=False), ecgs
        )
        recordings = {"5 min": hg.read(f"{self._holter}#t=0,300"), "30 min": hg.read(self._holter)}
        yield BenchmarkCase("`hg.scan`", hg.scan, recordings)
        for name, function, inputs in (
            ("Interpretation", hg.interpret, ecgs),
            ("Scan", hg.scan, recordings),
        ):
            results = {size: function(value) for size, value in inputs.items()}
            yield BenchmarkCase(f"{name} `.to_html`", lambda result: result.to_html(), results)
            yield BenchmarkCase(f"{name} `.to_pdf`", lambda result: result.to_pdf(), results)
        explain = partial(hg.explain, model, target=_TARGET)
        yield BenchmarkCase("`hg.explain`, the default", explain, ecgs)
        for method in list_applicable_methods(model):
            options = {"reference": list(self._cohort.sample(40))} if method == "neighbours" else {}
            function = partial(explain, method=method, **options)
            yield BenchmarkCase(f"`hg.explain`, {method}", function, ecgs)
        yield BenchmarkCase("`hg.compare`", partial(hg.compare, model, target=_TARGET), ecgs)

    def _iter_model_cases(self) -> Iterator[BenchmarkCase]:
        modules = {"4 units": ResNet(12, 1), "12 units": networks.build_resnet(1)}
        wrap = partial(hg.wrap, fs=250, seconds=10, leads=STANDARD, labels=["a"])
        yield BenchmarkCase("`hg.wrap`", wrap, modules)
        saved = {size: wrap(x).save(self._directory / size) for size, x in modules.items()}
        yield BenchmarkCase("`hg.load_model`", hg.load_model, saved)
        loaded = {size: hg.load_model(path) for size, path in saved.items()}
        yield BenchmarkCase("`hg.extract_filters`", hg.extract_filters, loaded)
        published = {"EchoNext": get_echonext_directory()}
        yield BenchmarkCase("`hg.import_model`", partial(hg.import_model, "echonext"), published)

    def _iter_cohort_cases(self) -> Iterator[BenchmarkCase]:
        model, ecgs = self._model, list(self._cohort.sample(400, seed=0))

        def build_cohorts(small: int) -> dict[str, object]:
            return {f"{count} ECGs": ecgs[:count] for count in (small, 10 * small)}

        yield BenchmarkCase("`hg.Model.predict`", model.predict, build_cohorts(40))
        sources = {"200 rows": self._write_manifest(200), "PTB-XL": get_data_directory() / "ptbxl"}
        yield BenchmarkCase("`hg.load_cohort`", hg.load_cohort, sources)
        samples = {f"{count} ECGs": self._cohort.sample(count) for count in (40, 400)}
        yield BenchmarkCase("`hg.Cohort`, read through", list, samples)
        for function, small in (
            (hg.activation_maps, 40),
            (hg.explain_cohort, 10),
            (hg.explain_bands, 4),
            (hg.permutation_importance, 10),
        ):
            bound = partial(function, model, target=_TARGET)
            yield BenchmarkCase(f"`hg.{function.__name__}`", bound, build_cohorts(small))
        fit_tree = partial(hg.fit_tree, target=_TARGET, model=model)
        yield BenchmarkCase("`hg.fit_tree`", fit_tree, build_cohorts(40))

    def _write_manifest(self, count: int) -> Path:
        path, columns = self._directory / f"{count}.csv", ["path", "patient", "age", "sex", _TARGET]
        self._cohort.sample(count).table[columns].to_csv(path, index=False)
        return path

    def _build_command_case(
        self, command: str, suffix: str | None, inputs: dict[str, tuple], *options: object
    ) -> BenchmarkCase:
        """The command runs in a subprocess, so its time includes interpreter start-up."""
        arguments = {}
        for index, (size, value) in enumerate(inputs.items()):
            output = (
                () if suffix is None else ("-o", self._directory / f"{command}-{index}{suffix}")
            )
            arguments[size] = (command, *value, *options, *output)
        name = f"`heartglass {command}`" + " to PDF" * (suffix == ".pdf")
        name += f", `hg.{_CALLS[command]}`" if command in _CALLS else ""
        return BenchmarkCase(name, lambda argv: run_cli(*argv), arguments)

    def _iter_command_cases(self) -> Iterator[BenchmarkCase]:
        build_case, holter, target = self._build_command_case, self._holter, ("--target", _TARGET)
        path, previous, *_ = self._paths

        def build_manifests(*counts: int) -> dict[str, tuple]:
            return {f"{count} ECGs": (self._write_manifest(count),) for count in counts}

        yield build_case("--help", None, {"No input": ()})
        yield build_case("demo", "", {"2 ECGs": ()})
        yield build_case("info", None, {"10 s": (path,), "30 min": (holter,)})
        for command, suffix, count in (
            ("measure", ".csv", 200),
            ("predict", ".csv", 200),
            ("interpret", "", 10),
        ):
            yield build_case(command, suffix, {"1 ECG": (path,)} | build_manifests(count))
        serial = {"1 ECG": (), "With `--previous`": ("--previous", previous)}
        yield build_case("interpret", ".pdf", serial, path)
        methods = {"The default": (), "Integrated gradients": ("--method", "integrated-gradients")}
        yield build_case("explain", ".html", methods, path)
        for suffix in (".html", ".pdf"):
            yield build_case("scan", suffix, {"5 min": (f"{holter}#t=0,300",), "30 min": (holter,)})
        yield build_case("import", "", {"EchoNext": ("echonext", get_echonext_directory())})
        limits = {f"{count} positives": ("--limit", count) for count in (6, 12)}
        yield build_case("grade", "", limits, self._write_manifest(500), *target, "--probes", 2)
        yield build_case(
            "audit", "", build_manifests(100, 300), *target, "--keep-seen", "--workers", 1
        )
        yield build_case(
            "calibrate", "", build_manifests(200, 500), *target, "--model", "twelve-lead"
        )
        yield build_case("train", "", build_manifests(200, 500), *target, "--epochs", 2)
        root = get_data_directory() / "tables"
        tables = {
            "1,025 rows, 2 models": (root / "heart.csv", "--target", "target", "--positive", 0),
            "70,000 rows": (root / "cardio_train.csv", "--target", "cardio", "--positive", 1),
        }
        yield build_case("risk", "", tables, "--models", "logistic-regression,xgboost")
        studies = {size: self._directory / f"risk-{index}" for index, size in enumerate(tables)}
        yield BenchmarkCase("`hg.load_risk_model`, after `risk`", hg.load_risk_model, studies)

    def _iter_web_cases(self) -> Iterator[BenchmarkCase]:
        """The times include the server's worker processes."""

        def start_and_stop(data_directory: Path) -> object:
            with spawn_server(data_directory) as (_, client):
                fetch_page(client, "/api/exams")
            return self.NOT_REPEATABLE

        empty = {"An empty worklist": self._directory / "empty"}
        yield BenchmarkCase("`heartglass serve`, start and stop", start_and_stop, empty)
        with spawn_server(self._directory / "room", "--workers", "1") as (_, client):
            exam_ids = []

            def upload_and_wait(paths: list[Path]) -> object:
                exam_ids.extend(upload_records(client, paths))
                wait_for_states(client, "queued", "triaged")
                return self.NOT_REPEATABLE

            def fetch_exam_page(route: str) -> None:
                client.get(route.format(exam_ids[0])).raise_for_status()

            uploads = {"The first ECG": self._paths[:1], "10 more": self._paths[1:11]}
            yield BenchmarkCase("Web app, upload and explain", upload_and_wait, uploads)
            for name, routes in {
                "pages": {"Worklist": "/", "Exam": "/exams/{}"},
                "tracing": {"Recorded": "/exams/{}/tracing", "Edited": "/exams/{}/tracing?qrs=140"},
                "reports": {"HTML": "/exams/{}/report", "PDF": "/api/exams/{}/report.pdf"},
            }.items():
                yield BenchmarkCase(f"Web app, {name}", fetch_exam_page, routes)
