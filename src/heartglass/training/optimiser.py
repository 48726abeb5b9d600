"""Muon for hidden weights, AdamW for the rest.

`torch.optim.Muon` takes no convolution kernels and computes in bfloat16, which most CPUs emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

# A quintic Newton-Schulz iteration with these coefficients drives singular values to about 1.
_A, _B, _C = 3.4445, -4.7750, 2.0315
_MOMENTUM = 0.9


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T).T
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(4):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=_B, alpha=_C), x, beta=_A)
    return x


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with each update orthogonalised and scaled to the size of an Adam step."""

    def __init__(self, weights: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                velocity.lerp_(weight.grad, 1 - _MOMENTUM)
                update = _orthogonalize_matrix(weight.grad.lerp(velocity, _MOMENTUM).flatten(1))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                scale = 0.2 * max(update.shape) ** 0.5
                weight.add_(update.reshape(weight.shape), alpha=-group["lr"] * scale)


def build_optimizers(net: nn.Module, lr: float, weight_decay: float) -> list[torch.optim.Optimizer]:
    parameters = list(net.named_parameters())
    hidden = [p for name, p in parameters if p.ndim > 1 and not name.startswith("head")]
    head = [p for name, p in parameters if p.ndim > 1 and name.startswith("head")]
    groups = [
        {"params": head, "weight_decay": weight_decay},
        {"params": [p for _, p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return [Muon(hidden, lr, weight_decay), torch.optim.AdamW(groups, lr, fused=True)]
