"""The registry of dataset layouts, and `load_cohort`."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from heartglass.datasets.cohort import Cohort
from heartglass.datasets.layouts import annotated, challenge, cinc2017, hdf5_tables, ptbxl
from heartglass.datasets.manifest import load_manifest
from heartglass.ecg.scale import check_cohort_scale, measure_amplitude_mv
from heartglass.errors import HeartglassError
from heartglass.files import PathLike

_MEMBER_SUFFIX = re.compile(r"#(t=)?[\d.,]+$")
_SCALE_SAMPLE_SIZE = 100


class DatasetLayout(NamedTuple):
    name: str
    matches_layout: Callable[[Path], bool]
    load: Callable[[Path], Cohort]
    # True if the list of ECGs and their read options come only from the metadata table.
    needs_table: bool = False


def _load_ptbxl(directory: Path) -> Cohort:
    """Use the 500 Hz paths if records100 is absent, even for a partial download."""
    cohort = ptbxl.load_layout(directory)
    if (directory / "records100").is_dir():
        return cohort
    paths = [
        directory / f"{name}.hea" for name in ptbxl.read_record_table(directory)["filename_hr"]
    ]
    return replace(cohort, table=cohort.table.assign(path=paths))


# The first matching layout is used.
LAYOUTS = (
    DatasetLayout("PTB-XL", ptbxl.matches_layout, _load_ptbxl, needs_table=True),
    DatasetLayout(
        "CODE", hdf5_tables.matches_code_layout, hdf5_tables.load_code_layout, needs_table=True
    ),
    DatasetLayout(
        "CODE-test",
        hdf5_tables.matches_code_test_layout,
        hdf5_tables.load_code_test_layout,
        needs_table=True,
    ),
    DatasetLayout(
        "SPH", hdf5_tables.matches_sph_layout, hdf5_tables.load_sph_layout, needs_table=True
    ),
    DatasetLayout("CinC 2017", cinc2017.matches_layout, cinc2017.load_layout),
    DatasetLayout("PhysioNet Challenge", challenge.matches_layout, challenge.load_layout),
    DatasetLayout("annotated WFDB", annotated.matches_layout, annotated.load_layout),
)


def load_cohort(
    source: Cohort | PathLike,
    *,
    folds: int | Iterable[int] | None = None,
    window_hours: float = 24,
    fs: float | None = None,
    unit: str | None = None,
    leads: Sequence[str] | None = None,
) -> Cohort:
    """Load a known dataset directory, or a manifest with `path`, `patient` and labels.

    `folds` keeps those values of the `fold` column. Where a manifest has `ecg_time` and
    `reference_time`, each reference test gets the nearest ECG within `window_hours`. `fs`, `unit`
    and `leads` apply to ECG files that do not store them.
    """
    cohort = source if isinstance(source, Cohort) else _load_path(source, window_hours)
    overrides = {k: v for k, v in {"fs": fs, "unit": unit, "leads": leads}.items() if v is not None}
    is_unit_assumed = cohort is not source and "unit" in cohort.reading and unit is None
    cohort = replace(cohort, reading={**cohort.reading, **overrides})
    if is_unit_assumed:
        _check_assumed_unit(cohort)
    return cohort if folds is None else cohort.in_folds(folds)


def _check_assumed_unit(cohort: Cohort) -> None:
    """Check a unit that comes from a publication, since the files do not state one."""
    sample, amplitudes = cohort.sample(_SCALE_SAMPLE_SIZE), []
    for index in range(len(sample)):
        with suppress(HeartglassError):
            amplitudes.append(measure_amplitude_mv(sample.read(index)))
    check_cohort_scale(amplitudes, cohort.name, f"pass --unit {cohort.reading['unit']}")


def _load_path(source: PathLike, window_hours: float) -> Cohort:
    path = Path(source).expanduser()
    try:
        if not path.is_dir():
            return load_manifest(path, window_hours=window_hours)
        directory = find_dataset_root(path.resolve())
        for layout in LAYOUTS:
            if layout.matches_layout(directory):
                return _exclude_missing_files(layout.load(directory))
        raise HeartglassError(
            f"this directory is not in a known layout ({', '.join(x.name for x in LAYOUTS)}). "
            "List its ECGs in a CSV file with the columns path, patient and your labels."
        )
    except HeartglassError as error:
        raise HeartglassError(f"{source}: {error}") from None
    except OSError as error:
        raise HeartglassError(
            f"{error.filename or source}: cannot be read ({error.strerror}). Check the path."
        ) from None
    except (KeyError, ValueError, SyntaxError) as error:
        raise HeartglassError(
            f"{source}: its table of labels is damaged or was edited. Download it again."
        ) from error


def find_dataset_root(directory: Path) -> Path:
    """Descend through single-child directories, as in physionet.org/files/ptb-xl/1.0.3."""
    ignored_names = ("index.html", "robots.txt", "__MACOSX")
    children = (p for p in directory.iterdir() if p.name[0] != "." and p.name not in ignored_names)
    first = list(islice(children, 2))
    is_wrapper = len(first) == 1 and first[0].is_dir() and not first[0].is_symlink()
    return find_dataset_root(first[0]) if is_wrapper else directory


def _exclude_missing_files(cohort: Cohort) -> Cohort:
    @lru_cache(maxsize=64)
    def is_existing_file(file: str) -> bool:
        return Path(file).is_file()

    present = [is_existing_file(_MEMBER_SUFFIX.sub("", str(path))) for path in cohort.table["path"]]
    if not any(present):
        raise HeartglassError(
            f"this is the layout of {cohort.name}, but none of its labelled ECG files exists. "
            "Download some, and keep them in their published directories."
        )
    return cohort.exclude_rows([not exists for exists in present], "Not downloaded")
