"""`load_model`: load a bundled model or a model directory."""

from functools import cache
from pathlib import Path

from heartglass.errors import HeartglassError
from heartglass.files import PathLike
from heartglass.models.model import Model
from heartglass.models.serialization import CARD_FILE, WEIGHTS_FILE, read_model_directory
from heartglass.models.verification import verify_model
from heartglass.runtime.backends import create_onnx_network

_BUNDLED_DIRECTORY = Path(__file__).parent / "bundled"


@cache
def list_bundled_models() -> tuple[str, ...]:
    return tuple(sorted(card.parent.name for card in _BUNDLED_DIRECTORY.glob(f"*/{CARD_FILE}")))


def load_model(name_or_folder: PathLike = "twelve-lead", *, device: str = "cpu") -> Model:
    """Load a bundled model by name, or a directory that `Model.save` wrote."""
    if isinstance(name_or_folder, str) and name_or_folder in list_bundled_models():
        return _load_bundled(name_or_folder, device)
    directory = Path(name_or_folder).expanduser()
    if not (directory / CARD_FILE).is_file():
        raise HeartglassError(
            f"{name_or_folder}: neither a bundled model ({', '.join(list_bundled_models())}) nor a "
            f"directory with {CARD_FILE} and {WEIGHTS_FILE}. Create one with "
            "hg.wrap(...).save(folder)."
        )
    model = _load_directory(directory, device)
    try:
        verify_model(model)
    except HeartglassError as error:
        raise HeartglassError(
            f"{directory}: {CARD_FILE} does not match {WEIGHTS_FILE}: {error}"
        ) from error
    return model


@cache
def _load_bundled(name: str, device: str) -> Model:
    return _load_directory(_BUNDLED_DIRECTORY / name, device)


def _load_directory(directory: Path, device: str) -> Model:
    graph, card = read_model_directory(directory)
    return Model(create_onnx_network(graph, device=device), card)
