"""`import_model`: convert a published model's files to a `Model`."""

from pathlib import Path
from pkgutil import resolve_name

from heartglass.errors import HeartglassError, check_choice, require_extra
from heartglass.files import PathLike
from heartglass.models.model import Model

# Dotted names of functions `f(directory) -> Model`, imported on first use.
IMPORTERS = {"echonext": "heartglass.models.published.echonext.import_echonext"}


def import_model(name: str, directory: PathLike) -> Model:
    """Convert the downloaded files of the published model `name`. The result needs no torch."""
    check_choice("name", name, IMPORTERS)
    path = Path(directory).expanduser()
    if not path.is_dir():
        raise HeartglassError(f"{path}: not a directory. Pass the directory of the download.")
    require_extra("torch", "torch", f"importing {name}")
    model: Model = resolve_name(IMPORTERS[name])(path)
    return model
