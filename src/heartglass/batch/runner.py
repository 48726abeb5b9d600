"""`run_batch`: run a job over many ECGs and write one table. Interrupted runs resume."""

import hashlib
import os
import re
from array import array
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

from heartglass.batch.jobs import (
    AMPLITUDE_KEY,
    ERROR,
    FILE_VERSION_KEY,
    HTML_KEY,
    OK,
    WITHHELD,
    BatchJob,
    make_error_row,
)
from heartglass.batch.sources import Item, SourceListing, is_batch_table, read_file_version
from heartglass.batch.spool import Spool, open_spool
from heartglass.batch.tables import TableRow, TableSchema, write_table
from heartglass.ecg.scale import check_cohort_scale
from heartglass.errors import HeartglassError, check_choice, require_extra
from heartglass.execution.pool import map_chunks
from heartglass.execution.progress import Progress
from heartglass.execution.resume import RESUME_SUFFIX, ResumeStore, open_resume_store
from heartglass.files import PathLike, write_atomically
from heartglass.models.loading import load_model
from heartglass.models.model import Model
from heartglass.results import FORMAT_VERSION, to_json_data
from heartglass.version import __version__

if TYPE_CHECKING:
    import pandas as pd

    from heartglass.datasets.cohort import Cohort

JOBS = ("predict", "measure", "interpret")
DEFAULT_TABLE_NAME = "results.csv"
# About 1 s per chunk: amortizes the dispatch overhead, and bounds the work lost on a kill.
_CHUNK_SIZE, _REPORT_CHUNK_SIZE = 32, 2


@dataclass(frozen=True)
class Batch:
    """The output table's path, and its row count by status.

    `resumed` counts rows reused from an interrupted run; `passed_over`, skipped non-ECG files.
    """

    table: str
    rows: int
    ok: int
    withheld: int
    errors: int
    resumed: int
    passed_over: int
    version: str = __version__

    def to_dict(self) -> dict[str, object]:
        return {"format_version": FORMAT_VERSION, **to_json_data(self)}

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        if self.table.lower().endswith(".parquet"):
            return pd.read_parquet(self.table)
        return pd.read_csv(self.table, dtype={"file": str, "record": str}, low_memory=False)


@dataclass
class _RowSummary:
    """What the table and the scale check need, collected so that the store is read only once."""

    counts: Counter[str] = field(default_factory=Counter)
    amplitudes: array[float] = field(default_factory=lambda: array("d"))
    schema: TableSchema = field(default_factory=TableSchema)

    def add_row(self, index: int, item: Item, row: TableRow) -> None:
        self.counts[row["status"]] += 1
        if (amplitude := row.get(AMPLITUDE_KEY)) is not None:
            self.amplitudes.append(amplitude)
        self.schema.add_row(index, _build_table_row(row, item))


def run_batch(
    job: str,
    source: Cohort | PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    model: Model | PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    thorough: bool = False,
    seed: int = 0,
    scale_check: bool = True,
    fs: float | None = None,
    unit: str | None = None,
    leads: Sequence[str] | str | None = None,
) -> Batch:
    """Run "predict", "measure" or "interpret" on a folder, manifest, cohort or list of files.

    `output` is a .csv or .parquet table, or a folder, where "interpret" also puts each report.
    Every ECG gets a row, with the reason if it fails. The same call resumes an interrupted job.
    It runs in `workers` processes (default: all cores), or on the Dask `scheduler` at an address.
    With `scale_check`, no table is written if the amplitudes of the ECGs suggest a wrong gain.
    """
    check_choice("job", job, JOBS)
    # A cohort iterates over its ECGs, and a string over its characters.
    is_single = (
        isinstance(source, str) or hasattr(source, "table") or not isinstance(source, Iterable)
    )
    sources: list[Any] = [source] if is_single else list(source)  # type: ignore[arg-type]
    table, is_directory = _resolve_table_path(output)
    if isinstance(model, str | os.PathLike):
        model = load_model(model)
    read_options = {
        index: v for index, v in {"fs": fs, "unit": unit, "leads": leads}.items() if v is not None
    }
    work = BatchJob(job, model, read_options, is_directory and job == "interpret", thorough, seed)
    if table.is_file() and table.stat().st_size and not is_batch_table(table):
        raise HeartglassError(
            f"{table}: this is not the table of an earlier batch, and writing would destroy it. "
            "Choose another -o, or delete the file."
        )

    settings = repr((__version__, replace(work, model=None), model and model.digest))
    listing, summary = SourceListing(sources, unit), _RowSummary()
    store_path = table.with_name(table.name + RESUME_SUFFIX)
    try:
        with ExitStack() as stack:
            tasks = stack.enter_context(
                open_spool((_compute_resume_key(item, settings), item) for item in listing)
            )
            if not tasks:
                names = ", ".join(map(str, sources)) or "the list"
                raise HeartglassError(f"{names}: no ECG files were found. Check the path.")
            store = stack.enter_context(open_resume_store(store_path))
            pending = stack.enter_context(open_spool(_iter_pending_tasks(tasks, store, summary)))
            size = _REPORT_CHUNK_SIZE if work.with_reports else _CHUNK_SIZE
            chunks = (
                [item for *_, item in chunk] for chunk in batched(pending, size, strict=False)
            )
            steps = Progress(progress).track(job, range(0, len(pending), size))
            with closing(_compute_rows(work, chunks, scheduler, workers)) as results:
                for _, chunk, rows in zip(
                    steps, batched(pending, size, strict=False), results, strict=True
                ):
                    for (index, _, item), row in zip(chunk, rows, strict=True):
                        _save_report(row, item, table.parent)
                        summary.add_row(index, item, row)
                    store.update(zip((key for _, key, _ in chunk), rows, strict=True))
            if scale_check:
                remedy = "add --no-scale-check, which resumes"
                check_cohort_scale(summary.amplitudes, str(table), remedy)
            table_rows = (_build_table_row(store.get(key), item) for key, item in tasks)
            write_table(table, table_rows, summary.schema.get_columns())
        store_path.unlink(missing_ok=True)
    except OSError as error:
        raise HeartglassError(
            f"{table}: cannot be written ({error.strerror or error}). "
            "Check the directory and its free space, and run the job again."
        ) from error
    return Batch(
        table=str(table),
        rows=len(tasks),
        ok=summary.counts[OK],
        withheld=summary.counts[WITHHELD],
        errors=summary.counts[ERROR],
        resumed=len(tasks) - len(pending),
        passed_over=listing.passed_over,
    )


def _resolve_table_path(location: PathLike) -> tuple[Path, bool]:
    output, has_separator = Path(location).expanduser(), os.fspath(location).endswith(("/", os.sep))
    if is_directory := has_separator or output.is_dir() or not output.suffix:
        output /= DEFAULT_TABLE_NAME
    if output.suffix.lower() not in (".csv", ".parquet") or output.is_fifo():
        raise HeartglassError(
            f"{output}: `output` must be a .csv or .parquet file, or a directory."
        )
    if output.suffix.lower() == ".parquet":
        require_extra("pyarrow", "cluster", "Writing Parquet")
    return (output.resolve() if output.is_symlink() else output), is_directory


def _compute_resume_key(item: Item, settings: str) -> bytes:
    return hashlib.sha256(ascii((settings, *item)).encode()).digest()[:16]


def _iter_pending_tasks(
    tasks: Spool[tuple[bytes, Item]], store: ResumeStore, summary: _RowSummary
) -> Iterator[tuple[int, bytes, Item]]:
    """Yield the index, key and item of each task without a current row; summarize the others."""
    for index, (key, item) in enumerate(tasks):
        # A row with an error has no file version. It is retried, since the cause may be transient.
        if (row := store.get(key)) and row.get(FILE_VERSION_KEY) == read_file_version(item):
            summary.add_row(index, item, row)
        else:
            yield index, key, item


def _compute_rows(
    work: BatchJob, chunks: Iterator[list[Item]], scheduler: str | None, workers: int | None
) -> Generator[list[TableRow]]:
    def retry_individually(items: list[Item]) -> list[TableRow]:
        if len(items) == 1:
            return [make_error_row("it crashed its worker twice. It may be damaged, or too large.")]
        singles = ([item] for item in items)
        return [row for (row,) in _compute_rows(work, singles, scheduler, workers)]

    return map_chunks(
        work, chunks, scheduler=scheduler, workers=workers, on_crash=retry_individually
    )


def _save_report(row: TableRow, item: Item, directory: Path) -> None:
    if HTML_KEY in row:
        # The hash distinguishes files with the same name in different directories.
        path_hash = hashlib.sha256(ascii(item).encode()).hexdigest()[:10]
        stem = re.sub(r"[^\w#.-]", "_", Path(item.name).name, flags=re.A)[:80]
        write_atomically(directory / (name := f"{stem}-{path_hash}.html"), row.pop(HTML_KEY))
        row["report"] = name


def _build_table_row(row: TableRow, item: Item) -> TableRow:
    # A file name may contain bytes that are not valid UTF-8.
    name = item.name.encode(errors="replace").decode() if item.path else ""
    id_columns = {"file": name, "status": None, "problems": None}
    cells = id_columns | ({"record": item.record} if item.record else {}) | row
    for key in (AMPLITUDE_KEY, FILE_VERSION_KEY):
        cells.pop(key, None)
    return cells
