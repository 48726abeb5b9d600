"""The kernels of a network's first convolution, with their frequency responses."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from heartglass.explainers.context import NotApplicableError
from heartglass.explainers.gradient import requirements
from heartglass.models.model import Model
from heartglass.results import NOT_SERIALIZED, Provenance, Result

if TYPE_CHECKING:
    import pandas as pd

_FFT_SAMPLES = 512


@dataclass(frozen=True, eq=False, kw_only=True)
class LearnedFilters(Result):
    """`kernels` is (filters, inputs, taps) at `fs` Hz, and `responses` (filters, `frequencies`).

    A response is the root sum of squares over the inputs. `table` has a row per filter.
    """

    model: str
    layer: str
    fs: float
    inputs: tuple[str, ...]
    table: pd.DataFrame
    provenance: Provenance
    kernels: np.ndarray = field(repr=False, metadata=NOT_SERIALIZED)
    frequencies: np.ndarray = field(repr=False, metadata=NOT_SERIALIZED)
    responses: np.ndarray = field(repr=False, metadata=NOT_SERIALIZED)


def extract_filters(model: Model) -> LearnedFilters:
    """The first convolution over time, with the gain of any batch norm after it folded in."""
    import pandas as pd

    scorer = requirements.require_graph(model)
    timeline, graph = scorer.get_time_axis_index(), scorer.torch_graph
    from heartglass.runtime.torch_graph.blocks import combines_positions

    convolutions = (
        node for node in graph.nodes if node.op == "Conv" and node.inputs[1] in graph.constants
    )
    node = next((node for node in convolutions if combines_positions(timeline, node)), None)
    if node is None:
        raise NotApplicableError(f"the model {model.card.name} has no convolution over time.")
    time_axis = timeline.time_axes[node.inputs[0]]
    weights = graph.constants[node.inputs[1]].movedim(time_axis.axis, -1).cpu().numpy()
    kernels = weights.reshape(len(weights), -1, weights.shape[-1])
    dilation = node.attributes.get("dilations", [1, 1])[time_axis.axis - 2]
    fs = model.card.fs / time_axis.stride / dilation
    is_first_layer = sum(x.op == "Conv" for x in graph.find_required_nodes(node.outputs)) == 1
    inputs = model.card.leads
    if not is_first_layer or kernels.shape[1] != len(inputs):
        inputs = tuple(f"channel {index}" for index in range(kernels.shape[1]))
    size = max(_FFT_SAMPLES, kernels.shape[2])
    frequencies = np.fft.rfftfreq(size, 1 / fs)
    responses = np.linalg.norm(np.fft.rfft(kernels, size), axis=1)
    energy = np.square(kernels).sum(axis=2)
    table = pd.DataFrame(
        {
            "norm": np.sqrt(energy.sum(axis=1)),
            "peak_hz": frequencies[responses.argmax(axis=1)],
            "main_input": np.array(inputs)[energy.argmax(axis=1)],
            "main_share": energy.max(axis=1) / np.maximum(energy.sum(axis=1), 1e-30),
        }
    ).rename_axis("filter")
    return LearnedFilters(
        model=model.card.name,
        layer=node.name,
        fs=fs,
        inputs=inputs,
        table=table,
        provenance=Provenance("", model.digest),
        kernels=kernels,
        frequencies=frequencies,
        responses=responses,
    )
