"""The task that workers run: one table row per ECG, with an error row on failure."""

from dataclasses import dataclass, field, replace
from typing import Any

from heartglass.batch.sources import Item, read_file_version
from heartglass.batch.tables import TableRow
from heartglass.clinical.measurements import Measurements, measure
from heartglass.clinical.quality import Quality, assess_quality
from heartglass.ecg import Ecg
from heartglass.ecg.scale import measure_amplitude_mv
from heartglass.errors import HeartglassError
from heartglass.formats import read
from heartglass.interpretation.duration import check_file_duration
from heartglass.interpretation.prediction import predict_with_red_flags
from heartglass.interpretation.quality_gate import load_default_model
from heartglass.models.model import Model

OK, WITHHELD, ERROR = "ok", "withheld", "error"
HTML_KEY = "page"  # Holds the report's HTML until it is saved to a file.
AMPLITUDE_KEY = "_amplitude"  # For the check of the whole batch's scale; not a column.
FILE_VERSION_KEY = "_file_version"  # For resuming; not a column.
_RESERVED_COLUMNS = (
    "red_flags",
    "file",
    "status",
    "problems",
    "record",
    "model",
    "called",
    HTML_KEY,
)
_MAIN_MEASUREMENTS = ("heart_rate", "pr", "qrs", "qt", "qtc", "axis")


@dataclass(frozen=True)
class BatchJob:
    """`name` is the job type. If `model` is None, each ECG uses the matching bundled model."""

    name: str
    model: Model | None = None
    read_options: dict[str, Any] = field(default_factory=dict)
    with_reports: bool = False
    thorough: bool = False
    seed: int = 0

    def __call__(self, items: list[Item]) -> list[TableRow]:
        return [self._compute_row(item) for item in items]

    def _compute_row(self, item: Item) -> TableRow:
        if item.path is None:
            return make_error_row(f"{item.name}.")
        try:
            # Read before the ECG, so that a later change of its files is detected.
            file_version = read_file_version(item)
            options = {**item.reading, **self.read_options}
            if self.name != "measure":
                check_file_duration(item.path, self.model, **options)
            ecg = read(item.path, **options)
            if item.age is not None or item.sex:
                age = ecg.age if item.age is None else item.age
                ecg = replace(ecg, age=age, sex=item.sex or ecg.sex)
            jobs = {"measure": self.measure, "predict": self.predict, "interpret": self.interpret}
            row = jobs[self.name](ecg)
            row |= {AMPLITUDE_KEY: measure_amplitude_mv(ecg), FILE_VERSION_KEY: file_version}
        except HeartglassError as error:
            return make_error_row(str(error).removeprefix(f"{item.path}: "))
        except Exception as error:  # One failing ECG must not abort the batch.
            return make_error_row(
                f"{self.name} failed ({type(error).__name__}). Run it alone for details."
            )
        # float32 has seven significant digits.
        return {k: float(f"{x:.7g}") if isinstance(x, float) else x for k, x in row.items()}

    def measure(self, ecg: Ecg) -> TableRow:
        measurements = measure(ecg)
        return (
            _get_quality_columns(assess_quality(measurements))
            | {"status": OK}
            | measurements.to_row()
            | _get_device_columns(measurements)
        )

    def predict(self, ecg: Ecg) -> TableRow:
        model = self.model or load_default_model(ecg)
        result = predict_with_red_flags(model, ecg)
        outputs = {
            f"output_{label}" if label in _RESERVED_COLUMNS else label: result.outputs.get(label)
            for label in model.labels
        }
        calls = {
            "model": model.card.name,
            "called": ";".join(result.called),
            "red_flags": "; ".join(flag.name for flag in result.red_flags),
        }
        return _get_quality_columns(result.quality) | calls | outputs

    def interpret(self, ecg: Ecg) -> TableRow:
        from heartglass.interpretation.interpret import interpret

        # Evidence dominates the run time, and only the HTML report uses it.
        options = {"thorough": self.thorough, "seed": self.seed, "evidence": self.with_reports}
        result = interpret(ecg, self.model, **options)  # type: ignore[arg-type]
        row = _get_quality_columns(result.quality) | {
            "model": result.model,
            "reading": result.status,
            "headline": result.headline,
            "red_flags": "; ".join(flag.name for flag in result.red_flags),
            "statements": ";".join(statement.code for statement in result.statements),
            "findings": ";".join(finding.label for finding in result.findings),
            "cautions": " ".join(result.cautions),
        }
        row |= {name: getattr(result.measurements, name) for name in _MAIN_MEASUREMENTS}
        return (
            row
            | _get_device_columns(result.measurements)
            | ({HTML_KEY: result.to_html()} if self.with_reports else {})
        )


def make_error_row(reason: str) -> TableRow:
    return {"status": ERROR, "problems": reason}


def _get_quality_columns(quality: Quality) -> TableRow:
    problems = " ".join(problem.text for problem in quality.problems)
    return {"status": OK if quality.readable else WITHHELD, "problems": problems}


def _get_device_columns(measurements: Measurements) -> TableRow:
    return {f"device_{name}": value for name, value in measurements.ecg.device.items()}
