"""Writing result files to an output directory."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from heartglass.errors import HeartglassError
from heartglass.files import PathLike, format_csv, write_atomically


def check_output_directory(
    directory: PathLike, names: Iterable[str], inputs: Sequence[Path]
) -> Path:
    """Raise if one of the files `names` in `directory` would overwrite one of `inputs`."""
    directory = Path(directory).expanduser()
    if directory.exists() and not directory.is_dir():
        raise HeartglassError(f"{directory}: this is a file. Pass a directory for the output.")
    for output in (directory / name for name in names):
        if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
            raise HeartglassError(
                f"{output}: writing here would destroy the input table. Choose another directory."
            )
    return directory


def write_table(path: Path, table: pd.DataFrame) -> None:
    rows = table.round(6).reset_index().astype(object)
    write_atomically(path, format_csv(rows.where(rows.notna(), None).to_dict("records")))
