"""`wrap`: build a `Model` from a user's network and card fields."""

import itertools
import os
import sys
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from heartglass.errors import HeartglassError, require_extra
from heartglass.models.adapters import PreprocessedNetwork, TupleInputFunction, takes_one_argument
from heartglass.models.card import make_card
from heartglass.models.model import Model
from heartglass.models.verification import OutputShapeError, repair_batch_size, verify_model
from heartglass.runtime import CallableNetwork, Network
from heartglass.runtime.backends import create_onnx_network
from heartglass.runtime.network import UnknownOutputError
from heartglass.runtime.onnx_file import read_graph, select_graph_output

_UNSAFE_SUFFIXES = (
    ".pt",
    ".pth",
    ".pt2",
    ".ts",
    ".jit",
    ".torchscript",
    ".ckpt",
    ".pkl",
    ".pickle",
)


def wrap(
    network: Any,
    *,
    fs: float,
    seconds: float,
    leads: Sequence[str],
    labels: Sequence[str],
    preprocess: Callable[[np.ndarray], Any] | None = None,
    output: int | str | None = None,
    device: str = "cpu",
    trust: bool = False,
    probe: bool = True,
    **card: Any,
) -> Model:
    """A `Model` from a torch module, an ONNX file, or a function of NumPy arrays.

    The network takes `seconds` of `leads` at `fs` Hz and returns a column per label. `card` takes
    any other field of the card, such as `unit`, `layout`, `normalise`, `tabular` or `outputs`.
    `preprocess` receives each input without its batch axis, after the card's steps, and returns
    what the network takes. With `tabular`, a network of one argument gets `(signal, table)`.
    `output` picks from several outputs by position or name; without it, the first that has a
    column per label is used. A torch file can run code as it loads, so it needs `trust=True`.
    The network is verified against the card unless `probe` is false. A torch module is copied, so
    later changes to it do not reach the model.
    """
    model_card = make_card({"fs": fs, "seconds": seconds, "leads": leads, "labels": labels, **card})
    if preprocess is not None and not callable(preprocess):
        raise HeartglassError(f"preprocess must be a function; got {type(preprocess).__name__}.")
    create_network = _create_network_factory(network, device, trust, bool(model_card.tabular))

    def build_network(output: int | str) -> Network:
        bare = create_network(output)
        return bare if preprocess is None else PreprocessedNetwork(bare, preprocess)

    if not probe:
        return Model(build_network(output or 0), model_card)
    shape_error = None
    for candidate in itertools.count() if output is None else [output]:
        try:
            model = repair_batch_size(Model(build_network(candidate), model_card))
            verify_model(model)
        except OutputShapeError as error:
            shape_error = shape_error or error
        except UnknownOutputError:
            if shape_error is None:
                raise
            break
        else:
            return model
    raise HeartglassError(str(shape_error))


def _create_network_factory(
    network: Any, device: str, trust: bool, has_table: bool
) -> Callable[[int | str], Network]:
    """Return a factory that builds the `Network` for an output index or name."""
    if isinstance(network, str | os.PathLike):
        path = Path(network).expanduser()
        if path.is_dir():
            raise HeartglassError(
                f"{path}: is a directory. Open a model directory with hg.load_model."
            )
        if path.suffix.lower() not in _UNSAFE_SUFFIXES:
            graph = read_graph(path)
            return lambda output: create_onnx_network(
                select_graph_output(graph, output, str(path)), device=device
            )
        network = _load_torch(path, trust)
    # If `network` is a torch module, torch is already imported.
    if "torch" in sys.modules and isinstance(network, sys.modules["torch"].nn.Module):
        from heartglass.runtime.torch_network import TorchNetwork, TupleInputModule

        if has_table and takes_one_argument(network.forward):
            network = TupleInputModule(network)
        return lambda output: TorchNetwork(network, device, output=output)
    if isinstance(network, type) or not callable(network):
        raise HeartglassError(
            "network must be a torch module, the path of an ONNX file, or a function of NumPy "
            f"arrays; got {type(network).__name__}. Load a state dict into its module first; for "
            "scikit-learn, wrap a function that calls predict_proba."
        )
    if device != "cpu":
        raise HeartglassError(
            f"device {device!r} cannot be used for a plain function, which chooses its own. "
            "Leave it out."
        )
    if has_table and takes_one_argument(network):
        network = TupleInputFunction(network)
    return lambda output: CallableNetwork(network, output=output)


def _is_torchscript(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith("/constants.pkl") for name in archive.namelist())
    except OSError, zipfile.BadZipFile:
        return False


def _load_torch(path: Path, trust: bool) -> Any:
    if _is_torchscript(path):
        raise HeartglassError(
            f"{path}: is a TorchScript file, which torch 2.16 and later cannot load. In an "
            "environment with an older torch, convert it with torch.onnx.export("
            'torch.jit.load(path), (example_input,), "model.onnx", dynamo=False), and wrap '
            "model.onnx."
        )
    if trust is not True:
        raise HeartglassError(
            f"{path}: a file of this kind can run any code as it loads. If you trust its source, "
            "pass trust=True; otherwise ask for an ONNX file."
        )
    require_extra("torch", "torch", f"reading {path.name}")
    import torch

    try:
        if path.suffix.lower() == ".pt2":
            return torch.export.load(path).module()
        return torch.load(path, map_location="cpu", weights_only=False)
    except Exception as error:  # Unpickling runs the file's own code, which may raise anything.
        cause = str(error).partition("\n")[0]
        raise HeartglassError(
            f"{path}: cannot be loaded ({cause}). Load the module yourself and wrap that."
        ) from error
