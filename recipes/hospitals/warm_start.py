"""Initialize a ResNet from an exported one, whose batch norms were folded into its convolutions."""

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from recipes.hospitals.multitask import MultiTaskNetwork

# The norm of a filter after training from scratch; it sets the effective learning rate.
_FILTER_NORM = 0.6


@torch.no_grad()
def load_exported_weights(
    net: MultiTaskNetwork, graph: bytes, inputs: Tensor, new_units: list[int]
) -> None:
    """Make the first logits of `net` equal those of `graph`.

    `inputs` is a batch for the batch-norm statistics. Units at the indices `new_units` are not
    in `graph`, and start as the identity.
    """
    model = onnx.load_from_string(graph).graph
    arrays = {x.name: torch.tensor(numpy_helper.to_array(x)) for x in model.initializer}
    layers = (
        [arrays[name] for name in node.input[1:]]
        for node in model.node
        if node.op_type in ("Conv", "Gemm")
    )
    # In the order of execution, as in the graph.
    pairs = [net.net.stem[:2]]
    for index, unit in enumerate(net.net.units):
        if index in new_units:
            unit.second[1].weight.zero_()
        else:
            skip = [unit.skip[-2:]] if isinstance(unit.skip, nn.Sequential) else []
            pairs += [*skip, unit.first, unit.second]

    folded = {}
    for conv, norm in pairs:
        weight, bias = next(layers)
        scale = weight.flatten(1).norm(dim=1).clamp(min=1e-6) / _FILTER_NORM
        conv.weight.copy_(weight / scale[:, None, None])
        folded[norm] = scale, bias

    def unfold_batch_norm(norm: nn.BatchNorm1d, arguments: tuple[Tensor]) -> None:
        scale, bias = folded[norm]
        norm.running_var, norm.running_mean = torch.var_mean(arguments[0], dim=(0, 2))
        norm.weight.copy_(scale * (norm.running_var + norm.eps).sqrt())
        norm.bias.copy_(bias + scale * norm.running_mean)

    hooks = [norm.register_forward_pre_hook(unfold_batch_norm) for norm in folded]
    net.eval()(inputs)
    for hook in hooks:
        hook.remove()
    weight, bias = next(layers)
    net.head.weight[: len(weight)], net.head.bias[: len(bias)] = weight, bias
