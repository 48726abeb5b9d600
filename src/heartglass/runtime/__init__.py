"""Fast batched evaluation of a network. `torch_network` and `export` import torch."""

from heartglass.runtime.callable_network import CallableNetwork
from heartglass.runtime.network import Network
from heartglass.runtime.onnx_network import OnnxNetwork

__all__ = ["CallableNetwork", "Network", "OnnxNetwork"]
