"""The ONNX LSTM and GRU in torch. Every attribute is implemented, or raises `ValueError`."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

_Activation = Callable[[Tensor], Tensor]
_DEFAULT_ACTIVATIONS = {"gru": ["sigmoid", "tanh"], "lstm": ["sigmoid", "tanh", "tanh"]}
_ACTIVATIONS: dict[str, _Activation] = {
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": torch.relu,
    "softsign": functional.softsign,
    "softplus": functional.softplus,
}


def apply_recurrent(
    cell_type: str,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    hidden_size: int,
    direction: str = "forward",
    activations: Sequence[bytes] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    linear_before_reset: int = 0,
    clip: float | None = None,
    input_forget: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    """An LSTM or GRU on (time, batch, features)."""
    unsupported = {
        "clip": clip is not None,
        "input_forget": input_forget,
        "layout": layout,
        "peepholes": peepholes is not None and peepholes.any(),
        "sequence_lens": sequence_lens is not None and (sequence_lens != len(x)).any(),
    }
    if names := [name for name, is_used in unsupported.items() if is_used]:
        raise ValueError(f"it uses {', '.join(names)}")
    b = x.new_zeros(len(w), 2 * w.shape[1]) if b is None else b
    zero_state = x.new_zeros(len(w), x.shape[1], hidden_size)
    states = [zero_state if state is None else state for state in (initial_h, initial_c)]
    defaults = _DEFAULT_ACTIVATIONS[cell_type] * len(w)
    names = [name.decode().lower() for name in activations] or defaults
    x = x.flip(0) if direction == "reverse" else x
    if names == defaults and (cell_type == "lstm" or linear_before_reset):
        y, *final = _run_native(cell_type, x, (w, r, b), states)
    else:
        functions = _build_activations(names, list(activation_alpha), list(activation_beta))
        y, *final = _run_unrolled(cell_type, x, (w, r, b), states, functions, linear_before_reset)
    return y.flip(0) if direction == "reverse" else y, *final


def _run_native(
    cell_type: str, x: Tensor, parameters: Sequence[Tensor], states: list[Tensor]
) -> tuple[Tensor, ...]:
    # ONNX stores the gates in another order than torch.
    gate_order = [0, 2, 3, 1] if cell_type == "lstm" else [1, 0, 2]
    weights = [
        matrix.unflatten(0, (len(gate_order), -1))[gate_order].flatten(0, 1)
        for w, r, b in zip(*parameters, strict=True)
        for matrix in (w, r, *b.chunk(2))
    ]
    direction_count = len(states[0])
    # With no dropout, training mode only keeps what a GPU needs for the backward pass.
    options = True, 1, 0.0, torch.is_grad_enabled(), direction_count == 2, False
    y, *final = getattr(torch, cell_type)(
        x, states if cell_type == "lstm" else states[0], weights, *options
    )
    return y.unflatten(2, (direction_count, -1)).transpose(1, 2), *final


def apply_hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return (alpha * x + beta).clamp(0, 1)


def _build_activations(
    names: list[str], alphas: list[float], betas: list[float]
) -> list[_Activation]:
    """Only the activations that have parameters consume `alphas` and `betas`, in order."""
    if unknown := set(names) - {*_ACTIVATIONS, "hardsigmoid"}:
        raise ValueError(f"it uses the activations {', '.join(sorted(unknown))}")
    alpha, beta = iter(alphas), iter(betas)
    return [
        _ACTIVATIONS.get(name)
        or partial(apply_hard_sigmoid, alpha=next(alpha, 0.2), beta=next(beta, 0.5))
        for name in names
    ]


def _run_unrolled(
    cell_type: str,
    x: Tensor,
    parameters: Sequence[Tensor],
    states: list[Tensor],
    activations: list[_Activation],
    linear_before_reset: int,
) -> tuple[Tensor, ...]:
    """The equations of the ONNX specification, for the variants that torch has no kernel for."""
    directions, count = [], len(_DEFAULT_ACTIVATIONS[cell_type])
    for index, (w, r, b) in enumerate(zip(*parameters, strict=True)):
        f, g, *h = activations[index * count : (index + 1) * count]
        (input_bias, bias), hidden, cell = b.chunk(2), states[0][index], states[1][index]
        outputs = []
        for inputs in functional.linear(x.flip(0) if index else x, w, input_bias):
            recurrent = functional.linear(hidden, r, bias)
            if cell_type == "lstm":
                input_gate, output_gate, forget_gate, candidate = (inputs + recurrent).chunk(4, 1)
                cell = f(forget_gate) * cell + f(input_gate) * g(candidate)
                hidden = f(output_gate) * h[0](cell)
            else:
                update, reset, _ = map(f, (inputs + recurrent).chunk(3, 1))
                if linear_before_reset:
                    candidate = reset * recurrent.chunk(3, 1)[2]
                else:
                    candidate = functional.linear(reset * hidden, r, bias).chunk(3, 1)[2]
                hidden = (1 - update) * g(inputs.chunk(3, 1)[2] + candidate) + update * hidden
            outputs.append(hidden)
        directions.append((torch.stack(outputs[::-1] if index else outputs), hidden, cell))
    y, *final = (torch.stack(parts) for parts in zip(*directions, strict=True))
    return y.transpose(0, 1), *final[: count - 1]
