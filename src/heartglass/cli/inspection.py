"""`heartglass info`, `measure` and `predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from heartglass.cli import batch, common, outputs

if TYPE_CHECKING:
    from heartglass.ecg import Ecg

TableOutput = Annotated[
    Path | None, common.make_output_option("A table (.csv, .parquet), or .json for one ECG.")
]
_OUTPUT_SUFFIXES = (".csv", ".json")
_MAX_ROW_COUNT = 8
_DEVICE_VALUE_FORMATS = {
    "heart_rate": "rate {:g} bpm",
    "pr": "PR {:g} ms",
    "qrs": "QRS {:g} ms",
    "qt": "QT {:g} ms",
    "qtc": "QTc {:g} ms (Fridericia)",
    "qtc_bazett": "QTc {:g} ms (Bazett)",
    "axis": "axis {:g}°",
}


def _format_device_values(ecg: Ecg) -> str:
    return ", ".join(
        text.format(ecg.device[k]) for k, text in _DEVICE_VALUE_FORMATS.items() if k in ecg.device
    )


def info(
    file: common.EcgFileArgument,
    fs: common.FsOption = None,
    unit: common.UnitOption = None,
    leads: common.LeadsOption = None,
    age: common.AgeOption = None,
    sex: common.SexOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Show what a file holds: its leads, rate and length."""
    from heartglass.formats import detect_format_name

    ecg = common.read_ecg(file, fs, unit, leads, age, sex)
    metadata = {
        "format": detect_format_name(file),
        "leads": list(ecg.leads),
        "fs": ecg.fs,
        "samples": ecg.samples,
        "seconds": ecg.seconds,
        "age": ecg.age,
        "sex": ecg.sex,
        "device": dict(ecg.device),
    }
    formatted = metadata | {"leads": ", ".join(ecg.leads), "fs": f"{ecg.fs:g} Hz"}
    formatted["device"] = _format_device_values(ecg) or None
    lines = [f"{name:<8} {value}" for name, value in formatted.items() if value is not None]
    common.print_result(metadata, "\n".join(lines), as_json=as_json)


def measure(
    files: batch.SourcesArgument,
    output: TableOutput = None,
    fs: common.FsOption = None,
    unit: common.UnitOption = None,
    leads: common.LeadsOption = None,
    age: common.AgeOption = None,
    sex: common.SexOption = None,
    workers: batch.WorkersOption = None,
    scheduler: batch.SchedulerOption = None,
    scale_check: batch.ScaleCheckOption = True,
    as_json: common.JsonOption = False,
) -> None:
    """Measure rate, intervals, axis and each lead's amplitudes."""
    if batch.is_batch(files, output, scheduler):
        options = {"fs": fs, "unit": unit, "leads": leads}
        batch.run_batch_command(
            "measure", files, output, as_json, age, sex, workers, scheduler, scale_check, **options
        )
        return
    import heartglass as hg
    from heartglass.clinical.quality import assess_quality
    from heartglass.clinical.reference_ranges import format_measurement_rows

    output = outputs.resolve_output_path(output, file := files[0], _OUTPUT_SUFFIXES)
    ecg = common.read_ecg(file, fs, unit, leads, age, sex)
    with common.prefix_errors_with_path(file):
        result = hg.measure(ecg)
    problems = [problem.text for problem in assess_quality(result).problems]
    if output is not None:
        device = {f"device_{name}": value for name, value in ecg.device.items()}
        row = {"file": file, **result.to_row(), **device, "problems": " ".join(problems)}
        outputs.write_result(result, output, row)
    lines = [
        f"{r.name:<16}{r.value:>15}  {r.range_flag:<5}"
        f"{r.reference_range and 'usual: '}{r.reference_range}".rstrip()
        for r in format_measurement_rows(result).values()
    ]
    if ecg.device:
        lines.append(f"The device's own: {_format_device_values(ecg)}")
    common.print_result(
        result.to_dict(),
        "\n".join(lines + problems) + common.format_output_note(output),
        as_json=as_json,
    )


def predict(
    files: batch.SourcesArgument,
    output: TableOutput = None,
    model: batch.OptionalModelOption = None,
    fs: common.FsOption = None,
    unit: common.UnitOption = None,
    leads: common.LeadsOption = None,
    age: common.AgeOption = None,
    sex: common.SexOption = None,
    workers: batch.WorkersOption = None,
    scheduler: batch.SchedulerOption = None,
    scale_check: batch.ScaleCheckOption = True,
    as_json: common.JsonOption = False,
) -> None:
    """Give every label's probability, if the ECG passes the quality gate, and any red flags."""
    if batch.is_batch(files, output, scheduler):
        options = {"model": model, "fs": fs, "unit": unit, "leads": leads}
        batch.run_batch_command(
            "predict", files, output, as_json, age, sex, workers, scheduler, scale_check, **options
        )
        return
    from heartglass.clinical.vocabulary import get_display_name
    from heartglass.interpretation.prediction import predict_with_red_flags
    from heartglass.interpretation.quality_gate import load_default_model
    from heartglass.models.loading import load_model

    output = outputs.resolve_output_path(output, file := files[0], _OUTPUT_SUFFIXES)
    loaded_model = load_model(model) if model else None
    common.check_strip_duration(file, loaded_model, fs, unit, leads)
    ecg = common.read_ecg(file, fs, unit, leads, age, sex)
    loaded_model = loaded_model or load_default_model(ecg)
    with common.prefix_errors_with_path(file):
        result = predict_with_red_flags(loaded_model, ecg)
    flags = [flag.name for flag in result.red_flags]
    problems = [problem.text for problem in result.quality.problems]
    if output is not None:
        values = {label: result.outputs.get(label) for label in loaded_model.labels}
        row = {"file": file, "problems": " ".join(problems), **values}
        outputs.write_result(result, output, row | {"red_flags": "; ".join(flags)})
    validated = [label for label in result.outputs if label not in loaded_model.card.unvalidated]
    highest = sorted(validated, key=lambda label: -result.outputs[label])[:_MAX_ROW_COUNT]
    lines = [
        f"{result.outputs[k]:.2f} {'called' if k in result.called else '':<6} {get_display_name(k)}"
        for k in dict.fromkeys([*result.called, *highest])
    ]
    lines = [*(lines or ["No diagnosis."]), *problems]
    summary = "\n".join([*(f"Red flag: {name}" for name in flags), *lines])
    common.print_result(
        result.to_dict(), summary + common.format_output_note(output), as_json=as_json
    )
