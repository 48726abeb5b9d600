"""Choose the backend that runs an ONNX graph on a device."""

from heartglass.errors import require_extra
from heartglass.runtime.network import Network
from heartglass.runtime.onnx_network import OnnxNetwork


def create_onnx_network(graph: bytes, *, device: str) -> Network:
    """Use ONNX Runtime for "cpu", and otherwise torch: the default ONNX Runtime is CPU-only."""
    if device == "cpu":
        return OnnxNetwork(graph)
    require_extra("torch", "torch", f"device={device!r}")
    from heartglass.runtime.torch_graph.device_network import DeviceGraphNetwork

    return DeviceGraphNetwork(graph, device)
