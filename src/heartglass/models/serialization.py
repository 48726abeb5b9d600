"""Write and read a model directory: `card.json` and `model.onnx`. Loading executes no code."""

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from heartglass.errors import HeartglassError
from heartglass.files import PathLike, write_atomically
from heartglass.models.card import Card, make_card
from heartglass.models.synthetic_inputs import generate_example_inputs
from heartglass.runtime.onnx_file import read_graph

if TYPE_CHECKING:
    from heartglass.models.model import Model

CARD_FILE, WEIGHTS_FILE = "card.json", "model.onnx"
_CHECKSUM_KEY = "weights_sha256"


def export_graph(model: Model) -> bytes:
    """The network as ONNX bytes. A torch module is exported, and the export is verified."""
    network: Any = model.network
    if hasattr(network, "graph"):
        graph: bytes = network.graph
        return graph
    if not hasattr(network, "module"):
        raise HeartglassError(
            "the model is a plain function or has `preprocess`, so it has no complete graph. "
            "Wrap a torch module or an ONNX file, with its preprocessing inside or on the card."
        )
    from heartglass.runtime.export import to_onnx

    card = model.card
    if card.is_variable_length and not card.layout.endswith("T"):
        raise HeartglassError(
            "a module of variable length can be exported only with time as its last axis. "
            "Wrap it without min_seconds, or export it to ONNX yourself."
        )
    return to_onnx(
        network.module,
        generate_example_inputs(model),
        card.is_variable_length,
        output=network.output,
    )


def write_model_directory(model: Model, directory: PathLike) -> Path:
    graph = export_graph(model)
    fields = model.card.model_dump(mode="json", exclude_defaults=True)
    # Each write is atomic; the checksum detects a save that was interrupted between the two.
    checksum = hashlib.sha256(graph).hexdigest()
    fields = {"format_version": model.card.format_version, _CHECKSUM_KEY: checksum, **fields}
    write_atomically(Path(directory) / WEIGHTS_FILE, graph)
    write_atomically(Path(directory) / CARD_FILE, json.dumps(fields, indent=1) + "\n")
    return Path(directory)


def read_model_directory(directory: Path) -> tuple[bytes, Card]:
    """The ONNX graph and its card, after verifying the checksum."""
    card, checksum = _read_card(directory / CARD_FILE)
    graph = read_graph(directory / WEIGHTS_FILE)
    if checksum not in (None, hashlib.sha256(graph).hexdigest()):
        raise HeartglassError(
            f"{directory}: {WEIGHTS_FILE} does not match the checksum in {CARD_FILE}. Save the "
            f"model again, or delete {_CHECKSUM_KEY} from the card if the change was intended."
        )
    return graph, card


def _read_card(path: Path) -> tuple[Card, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise HeartglassError(f"{path}: not readable JSON ({error}). Save it again.") from error
    if not isinstance(fields, dict):
        raise HeartglassError(f"{path}: a card must be a JSON object. Write it with Model.save.")
    supported_version = Card.model_fields["format_version"].default
    if fields.get("format_version", supported_version) != supported_version:
        raise HeartglassError(
            f"{path}: the card has format version {fields['format_version']}, and this Heartglass "
            f"reads version {supported_version}. Upgrade Heartglass."
        )
    checksum = fields.pop(_CHECKSUM_KEY, None)
    try:
        return make_card(fields), checksum
    except HeartglassError as error:
        raise HeartglassError(f"{path}: {error}") from error
