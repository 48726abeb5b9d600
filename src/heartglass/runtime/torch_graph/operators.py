"""The supported ONNX operators, grouped by the properties that backward rules depend on.

Some attributes of older opsets are inputs in newer ones; one parameter accepts both forms.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor
from torch.nn import functional

from heartglass.runtime.torch_graph import layers, recurrent

Operator = Callable[..., Any]
_TORCH_DTYPES: dict[int, torch.dtype] = {
    TensorProto.BOOL: torch.bool,
    TensorProto.INT32: torch.int64,
    TensorProto.INT64: torch.int64,
    TensorProto.FLOAT16: torch.float32,
    TensorProto.FLOAT: torch.float32,
    TensorProto.DOUBLE: torch.float32,
}


def to_int_list(values: Any) -> list[int]:
    return values.reshape(-1).tolist() if isinstance(values, Tensor) else list(values)


def _make_reduction(function: Operator) -> Operator:
    def apply_op(
        x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        reduced_axes = [] if axes is None else to_int_list(axes)
        if not reduced_axes and noop_with_empty_axes:
            return x
        if x.ndim == 3 and reduced_axes in ([2], [-1]) and x.stride(1) == 1:
            # Keeps the gradient channels-last, which avoids a memory reorder.
            pooled = function(x.mT, dim=[1], keepdim=bool(keepdims))
            return pooled.mT if keepdims else pooled
        return function(x, dim=reduced_axes or list(range(x.ndim)), keepdim=bool(keepdims))

    return apply_op


def _apply_concat(*parts: Tensor, axis: int) -> Tensor:
    if parts[0].ndim == 3 and parts[0].stride(1) == 1:
        # Stay channels-last; otherwise every later layer reorders memory or runs a slow kernel.
        return torch.cat([part.mT for part in parts], (0, 2, 1)[axis]).mT
    return torch.cat(parts, axis)


def _apply_cast(x: Tensor, *, to: int, **_float8_attributes: Any) -> Tensor:
    if to not in _TORCH_DTYPES:
        raise ValueError(f"it casts to {TensorProto.DataType.Name(to)}")
    return x.to(_TORCH_DTYPES[to])


def _apply_dropout(
    x: Tensor, ratio: Any = None, training_mode: Any = False, *, seed: int = 0
) -> Tensor:
    if training_mode:
        raise ValueError("it uses training_mode")
    return x


def _apply_div(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc")


def _apply_reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = to_int_list(shape)
    return x.reshape([n if n or allowzero else x.shape[axis] for axis, n in enumerate(sizes)])


def _apply_unsqueeze(x: Tensor, axes: Any) -> Tensor:
    rank = x.ndim + len(to_int_list(axes))
    return reduce(torch.unsqueeze, sorted(axis % rank for axis in to_int_list(axes)), x)


def compute_slice_ranges(
    x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> dict[int, range]:
    """The indices that a Slice keeps, for each sliced axis."""
    count = len(to_int_list(starts))
    axes = range(count) if axes is None else to_int_list(axes)
    bounds = zip(
        to_int_list(starts),
        to_int_list(ends),
        [1] * count if steps is None else to_int_list(steps),
        strict=True,
    )
    return {a % x.ndim: range(x.shape[a])[slice(*b)] for a, b in zip(axes, bounds, strict=True)}


def _apply_slice(x: Tensor, *bounds: Any, **attributes: Any) -> Tensor:
    for axis, kept in compute_slice_ranges(x, *bounds, **attributes).items():
        if kept.step > 0:
            x = x[(slice(None),) * axis + (slice(kept.start, kept.stop, kept.step),)]
        else:
            x = x.index_select(axis, torch.tensor(kept, dtype=torch.int64, device=x.device))
    return x


def _apply_split(
    x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int
) -> tuple[Tensor, ...]:
    return x.split(
        math.ceil(x.shape[axis] / num_outputs) if split is None else to_int_list(split), axis
    )


def compute_pad_widths(
    x: Tensor, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> tuple[list[int], list[int]]:
    """The padding before and after every axis."""
    before, after, widths = [0] * x.ndim, [0] * x.ndim, to_int_list(pads)
    for index, axis in enumerate(range(x.ndim) if axes is None else to_int_list(axes)):
        before[axis], after[axis] = widths[index], widths[index + len(widths) // 2]
    return before, after


def _apply_pad(
    x: Tensor, pads: Any, value: Any = None, axes: Any = None, mode: Any = "constant"
) -> Tensor:
    before, after = compute_pad_widths(x, pads, value, axes)
    if mode == "constant":
        return layers.pad_trailing_axes(x, before, after, 0.0 if value is None else float(value))
    # torch's non-constant modes pad only the last axes. NumPy's mode names match ONNX's.
    for axis, widths in enumerate(zip(before, after, strict=True)):
        if any(widths):
            sources = np.pad(np.arange(x.shape[axis]), widths, mode)
            x = x.index_select(axis, torch.tensor(sources, device=x.device))
    return x


def _make_softmax(function: Operator) -> Operator:
    def apply_op(x: Tensor, *, axis: int = -1, flatten: bool = False) -> Any:
        return function(x.flatten(axis), -1).reshape(x.shape) if flatten else function(x, axis)

    return apply_op


def _apply_constant_of_shape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    return (torch.zeros(()) if value is None else value.reshape(())).expand(to_int_list(shape))


def _apply_constant(**attribute: Any) -> Tensor:
    (value,) = attribute.values()
    return torch.as_tensor(value)


def _make_global_pool(function: Operator) -> Operator:
    return lambda x: _make_reduction(function)(x, range(2, x.ndim))


# Elementwise functions of the first input.
ELEMENTWISE: dict[str, Operator] = {
    "Abs": torch.abs,
    "Clip": lambda x, min=None, max=None: x if min is None and max is None else x.clamp(min, max),
    "Cos": torch.cos,
    "Elu": functional.elu,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Gelu": functional.gelu,
    "HardSigmoid": recurrent.apply_hard_sigmoid,
    "HardSwish": functional.hardswish,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Log": torch.log,
    "Mish": functional.mish,
    "Pow": torch.pow,
    "PRelu": lambda x, slope: torch.where(x > 0, x, x * slope),
    "Reciprocal": torch.reciprocal,
    "Relu": torch.relu,
    "Selu": lambda x, alpha=1.67326324, gamma=1.05070099: gamma * functional.elu(x, alpha),
    "Sigmoid": torch.sigmoid,
    "Sin": torch.sin,
    "Softplus": functional.softplus,
    "Softsign": functional.softsign,
    "Sqrt": torch.sqrt,
    "Tanh": torch.tanh,
}

# These preserve the elements and their order.
RESHAPING: dict[str, Operator] = {
    "Cast": _apply_cast,
    "CastLike": lambda x, like, **_: x.to(like.dtype),
    "Dropout": _apply_dropout,
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Identity": lambda x: x,
    "Reshape": _apply_reshape,
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(to_int_list(axes)),
    "Unsqueeze": _apply_unsqueeze,
}

MEANS: dict[str, Operator] = {
    "AveragePool": layers.apply_average_pool,
    "GlobalAveragePool": _make_global_pool(torch.mean),
    "ReduceMean": _make_reduction(torch.mean),
    "ReduceSum": _make_reduction(torch.sum),
}

# Each output element equals one input element.
MAXIMA: dict[str, Operator] = {
    "GlobalMaxPool": _make_global_pool(torch.amax),
    "MaxPool": layers.apply_max_pool,
    "ReduceMax": _make_reduction(torch.amax),
    "ReduceMin": _make_reduction(torch.amin),
}

# Affine in all inputs jointly.
AFFINE: dict[str, Operator] = {
    **RESHAPING,
    **MEANS,
    "Add": torch.add,
    "BatchNormalization": layers.apply_batch_norm,
    "Concat": _apply_concat,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, to_int_list(shape))),
    "Gather": lambda x, indices, axis=0: x[(slice(None),) * (axis % x.ndim) + (indices,)],
    "Neg": torch.neg,
    "Pad": _apply_pad,
    "Slice": _apply_slice,
    "Split": _apply_split,
    "Sub": torch.sub,
    "Sum": lambda *terms: reduce(torch.add, terms),
    "Tile": lambda x, repeats: x.repeat(to_int_list(repeats)),
    "Transpose": lambda x, perm=None: x.permute(perm or list(range(x.ndim))[::-1]),
}

# Bilinear: linear in one input while the other, usually a weight, is fixed.
PRODUCTS: dict[str, Operator] = {
    "Conv": layers.apply_conv,
    "Einsum": lambda *operands, equation: torch.einsum(equation, *operands),
    "Gemm": layers.apply_gemm,
    "MatMul": torch.matmul,
    "Mul": torch.mul,
}

NORMS: dict[str, Operator] = {
    "InstanceNormalization": layers.apply_instance_norm,
    "LayerNormalization": layers.apply_layer_norm,
}

RECURRENT: dict[str, Operator] = {
    "GRU": partial(recurrent.apply_recurrent, "gru"),
    "LSTM": partial(recurrent.apply_recurrent, "lstm"),
}


def _apply_shape(x: Tensor, start: int = 0, end: int | None = None) -> Tensor:
    return torch.tensor(x.shape[start:end], dtype=torch.int64)


# These read only their input's shape, so they do not depend on the signal's values.
SHAPE_ONLY: dict[str, Operator] = {
    "Shape": _apply_shape,
    "Size": lambda x: torch.tensor(x.numel()),
}

OPERATORS: dict[str, Operator] = {
    **ELEMENTWISE,
    **MAXIMA,
    **AFFINE,
    **PRODUCTS,
    **NORMS,
    **RECURRENT,
    **SHAPE_ONLY,
    "And": torch.logical_and,
    "Ceil": torch.ceil,
    "Constant": _apply_constant,
    "ConstantOfShape": _apply_constant_of_shape,
    "Div": _apply_div,
    "Equal": torch.eq,
    "Floor": torch.floor,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "IsNaN": torch.isnan,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "LogSoftmax": _make_softmax(torch.log_softmax),
    "Max": lambda *terms: reduce(torch.maximum, terms),
    "Min": lambda *terms: reduce(torch.minimum, terms),
    "Mod": lambda a, b, fmod=0: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "Range": lambda start, limit, delta: torch.arange(start.item(), limit.item(), delta.item()),
    "ReduceL2": _make_reduction(torch.linalg.vector_norm),
    "ReduceProd": _make_reduction(lambda x, dim, keepdim: x.prod(*dim, keepdim=keepdim)),
    "Softmax": _make_softmax(torch.softmax),
    "Trilu": lambda x, k=0, upper=1: x.triu(int(k)) if upper else x.tril(int(k)),
    "Where": torch.where,
}
