"""Stability checks and the weight-randomisation sanity check.

Each check correlates a map with the same method's map after a perturbation. Higher is better for
`PERTURBATIONS`, and lower is better for randomised weights.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from heartglass.edits.electrodes import get_independent_lead_basis
from heartglass.explainers.aggregation import compute_correlation
from heartglass.explainers.context import ExplanationContext
from heartglass.models.model import Model
from heartglass.runtime.backends import create_onnx_network
from heartglass.runtime.onnx_file import parse_graph

NOISE_MV, SHIFT_MS = 0.01, 30
_WEIGHTED_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum")

# The perturbed request, and the delay of its signal in samples.
PerturbedRequest = tuple[ExplanationContext, int]


def _change_seed(request: ExplanationContext) -> PerturbedRequest:
    return ExplanationContext(request.model, request.recorded, request.seed + 1, request.beats), 0


def _add_noise(request: ExplanationContext) -> PerturbedRequest:
    ecg = request.recorded
    rows, lead_matrix = get_independent_lead_basis(ecg.leads)
    noise = np.random.default_rng([request.seed, 2]).normal(0, NOISE_MV, (len(rows), ecg.samples))
    return ExplanationContext(
        request.model, ecg.with_signal(ecg.signal + lead_matrix @ noise), request.seed
    ), 0


def _shift_signal(request: ExplanationContext) -> PerturbedRequest:
    ecg = request.recorded
    lag = max(round(SHIFT_MS / 1000 * ecg.fs), 1)
    delayed = np.pad(ecg.signal, ((0, 0), (lag, 0)), mode="edge")[:, : ecg.samples]
    return ExplanationContext(request.model, ecg.with_signal(delayed), request.seed), lag


PERTURBATIONS: dict[str, Callable[[ExplanationContext], PerturbedRequest]] = {
    "seeds": _change_seed,
    "noise": _add_noise,
    "shift": _shift_signal,
}


def compute_similarity(first: np.ndarray, second: np.ndarray) -> float:
    """Return Pearson's r. If it is undefined, return 1 for two constant maps and otherwise 0."""
    r = compute_correlation(first, second)
    return float(np.ptp(first) == np.ptp(second)) if np.isnan(r) else r


def randomise_weights(model: Model, seed: int) -> Model | None:
    """Copy `model`, resampling each kernel and matrix at its own RMS (Adebayo et al. 2018).

    Return None if the weights are not accessible.
    """
    rng, network = np.random.default_rng([seed, 3]), model.network
    device = str(getattr(network, "device", "cpu"))

    def resample_weights(weights: np.ndarray) -> np.ndarray:
        scale = np.sqrt(np.mean(np.square(weights, dtype=float)))
        return (scale * rng.standard_normal(weights.shape)).astype(weights.dtype)

    if hasattr(network, "graph"):
        graph = _transform_onnx_weights(network.graph, resample_weights)
        return (
            None
            if graph is None
            else replace(model, network=create_onnx_network(graph, device=device))
        )
    if not hasattr(network, "module"):
        return None
    from heartglass.runtime.torch_network import TorchNetwork

    copy = TorchNetwork(network.module, device, output=getattr(network, "output", 0))
    matrices = [weights.data for weights in copy.module.parameters() if weights.ndim > 1]
    for weights in matrices:
        weights.copy_(weights.new_tensor(resample_weights(weights.cpu().numpy())))
    return replace(model, network=copy) if matrices else None


def _transform_onnx_weights(
    graph: bytes, transform: Callable[[np.ndarray], np.ndarray]
) -> bytes | None:
    from onnx import numpy_helper

    proto, changed = parse_graph(graph), False
    nodes = proto.graph.node
    weight_names = {name for node in nodes if node.op_type in _WEIGHTED_OPS for name in node.input}
    tensors = {tensor.name: tensor for tensor in proto.graph.initializer}
    tensors |= {n.output[0]: a.t for n in nodes for a in n.attribute if a.HasField("t")}
    for name, tensor in tensors.items():
        weights = numpy_helper.to_array(tensor)
        # Other tensors with singleton axes may be variances, which must stay positive.
        dimension_count = weights.ndim if name in weight_names else weights.squeeze().ndim
        if weights.dtype.kind == "f" and dimension_count > 1 and np.isfinite(weights).all():
            tensor.CopyFrom(numpy_helper.from_array(transform(weights), tensor.name))
            changed = True
    return proto.SerializeToString() if changed else None
