"""Export a torch module to ONNX, and verify the export against the module."""

import contextlib
import copy
import io
import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx import ModelProto
from torch import Tensor, nn

from heartglass.errors import HeartglassError
from heartglass.runtime.network import select_output
from heartglass.runtime.onnx_file import iter_messages, parse_graph
from heartglass.runtime.onnx_network import OnnxNetwork
from heartglass.runtime.probe import are_outputs_close, generate_probe

_OPSET = 18
_METADATA_FIELDS = ("doc_string", "metadata_props")


def copy_for_inference(module: nn.Module) -> nn.Module:
    """A float32 copy of `module` in evaluation mode."""
    # `weight_norm` and cached activations store non-leaf tensors, on which deepcopy raises.
    non_leaf_copies = {
        id(value): value.detach().clone()
        for layer in module.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        duplicate = copy.deepcopy(module, non_leaf_copies)
    except (TypeError, RuntimeError) as error:
        raise HeartglassError(
            f"the module cannot be copied ({error}). Remove that attribute, or wrap a function "
            "that calls the module."
        ) from error
    # A module from `torch.export` has a fixed mode, and raises on `eval()`.
    with contextlib.suppress(NotImplementedError):
        duplicate.eval()
    return duplicate.float()


class _SingleOutputModule(nn.Module):
    def __init__(self, net: nn.Module, output: int | str) -> None:
        super().__init__()
        self.net, self.output, self.training = net, output, False

    def forward(self, *inputs: Tensor) -> Tensor:
        scores: Tensor = select_output(self.net(*inputs), self.output)
        return scores


def to_onnx(
    module: nn.Module,
    example_inputs: Any,
    dynamic_length: bool = False,
    *,
    output: int | str = 0,
    trace_only: bool = False,
) -> bytes:
    """Export `module` in evaluation mode, with one output and a dynamic batch axis.

    `example_inputs` is an array or tensor, or a sequence of them, each with a batch axis.
    `dynamic_length` also makes the last axis of the first input dynamic. Tracing is tried first,
    as it is about 40 times faster than `torch.export`; `trace_only` disables that fallback.
    """
    inputs = example_inputs if isinstance(example_inputs, list | tuple) else [example_inputs]
    examples = [
        x.detach().cpu().numpy() if isinstance(x, Tensor) else np.asarray(x) for x in inputs
    ]
    examples = [x.astype(np.float32) if x.dtype.kind == "f" else x for x in examples]
    net = _SingleOutputModule(copy_for_inference(module).cpu(), output)
    tensors = tuple(torch.from_numpy(generate_probe(x, batch_size=2)) for x in examples)
    causes = []
    for exporter in (
        (_export_by_tracing,) if trace_only else (_export_by_tracing, _export_with_dynamo)
    ):
        try:
            with _configure_exporters():
                graph = _strip_metadata(exporter(net, tensors, dynamic_length))
            _verify_export(graph, net, examples, dynamic_length)
        except Exception as error:  # The exporters share no base class for their failures.
            causes.append(str(error).strip().partition("\n")[0] or type(error).__name__)
        else:
            return graph
    raise HeartglassError(
        f"the module cannot be exported to ONNX ({'; '.join(dict.fromkeys(causes))}). "
        "Use it as a torch module instead."
    )


def _list_input_names(inputs: Sequence[Tensor]) -> list[str]:
    return ["signal", *(f"extra_{index}" for index in range(1, len(inputs)))]


def _list_dynamic_axes(inputs: Sequence[Tensor], dynamic_length: bool) -> list[dict[int, str]]:
    axes = [{0: "batch"} for _ in inputs]
    if dynamic_length:
        axes[0][inputs[0].ndim - 1] = "samples"
    return axes


def _export_by_tracing(
    net: _SingleOutputModule, inputs: tuple[Tensor, ...], dynamic_length: bool
) -> ModelProto:
    buffer: Any = io.BytesIO()
    axes = dict(
        zip(_list_input_names(inputs), _list_dynamic_axes(inputs, dynamic_length), strict=True)
    )
    torch.onnx.export(
        net,
        inputs,
        buffer,
        dynamo=False,
        opset_version=_OPSET,
        input_names=_list_input_names(inputs),
        output_names=["scores"],
        dynamic_axes=axes,
    )
    return parse_graph(buffer.getvalue())


def _export_with_dynamo(
    net: nn.Module, inputs: tuple[Tensor, ...], dynamic_length: bool
) -> ModelProto:
    dynamic = torch.export.Dim.DYNAMIC
    shapes = tuple(
        dict.fromkeys(axes, dynamic) for axes in _list_dynamic_axes(inputs, dynamic_length)
    )
    program: Any = torch.onnx.export(
        net,
        inputs,
        dynamo=True,
        verbose=False,
        opset_version=_OPSET,
        input_names=_list_input_names(inputs),
        output_names=["scores"],
        dynamic_shapes=(shapes,),
    )
    return program.model_proto


@contextlib.contextmanager
def _configure_exporters() -> Iterator[None]:
    """Disable fused attention, and exporter warnings, which verification makes redundant."""
    logger = logging.getLogger("torch.onnx")
    level, fused = logger.level, torch.backends.mha.get_fastpath_enabled()
    logger.setLevel(logging.ERROR)
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with warnings.catch_warnings(action="ignore"), _discard_stdout():
            yield
    finally:
        logger.setLevel(level)
        torch.backends.mha.set_fastpath_enabled(fused)


@contextlib.contextmanager
def _discard_stdout() -> Iterator[None]:
    """A failed trace prints its whole graph from C++, so redirect the file descriptor."""
    original = os.dup(1)
    with Path(os.devnull).open("w") as null, contextlib.redirect_stdout(null):
        os.dup2(null.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(original, 1)
            os.close(original)


def _strip_metadata(model: ModelProto) -> bytes:
    """Serialize without the source paths and stack traces that exporters attach to nodes."""
    for message in iter_messages(model):
        for name in _METADATA_FIELDS:
            if name in message.DESCRIPTOR.fields_by_name:
                message.ClearField(name)
    return model.SerializeToString()


def _verify_export(
    graph: bytes, net: nn.Module, examples: Sequence[np.ndarray], dynamic_length: bool
) -> None:
    """Compare at other batch sizes and lengths, because tracing can hard-code them."""
    network = OnnxNetwork(graph, rewrite=False)
    length = examples[0].shape[-1]
    for batch_size, samples in [(3, length), (1, 2 * length if dynamic_length else length)]:
        inputs = [generate_probe(examples[0], batch_size=batch_size, length=samples)]
        inputs += [generate_probe(x, batch_size=batch_size) for x in examples[1:]]
        with torch.no_grad():
            expected = net(*map(torch.tensor, inputs)).numpy()
        if not are_outputs_close(np.atleast_1d(network.run(*inputs)), np.atleast_1d(expected)):
            raise HeartglassError("the exported graph gives other outputs than the module")
