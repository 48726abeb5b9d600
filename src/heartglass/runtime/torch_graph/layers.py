"""ONNX layers in torch. Each takes the node's inputs, then its attributes by ONNX name."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Ints = Sequence[int]


def compute_window_geometry(
    sizes: Ints,
    *,
    kernel_shape: Ints,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    auto_pad: str = "NOTSET",
    **_: Any,
) -> tuple[list[int], list[int], list[int], list[int]]:
    """Strides, dilations, and padding before and after, on each axis of a convolution or pool."""
    rank = len(sizes)
    strides, dilations = list(strides or [1] * rank), list(dilations or [1] * rank)
    if not auto_pad.startswith("SAME"):
        pads = list(pads or [0] * 2 * rank)
        return strides, dilations, pads[:rank], pads[rank:]
    totals = [
        max(0, (math.ceil(size / stride) - 1) * stride + (kernel - 1) * dilation + 1 - size)
        for size, kernel, stride, dilation in zip(
            sizes, kernel_shape, strides, dilations, strict=True
        )
    ]
    floor_half, ceil_half = (
        [total // 2 for total in totals],
        [total - total // 2 for total in totals],
    )
    return (
        strides,
        dilations,
        *((floor_half, ceil_half) if auto_pad == "SAME_UPPER" else (ceil_half, floor_half)),
    )


def pad_trailing_axes(x: Tensor, before: Ints, after: Ints, value: float = 0.0) -> Tensor:
    """Pad the last axes. Unlike in torch, `before` and `after` are in axis order."""
    widths = [width for pair in zip(before[::-1], after[::-1], strict=True) for width in pair]
    return functional.pad(x, widths, value=value)


def apply_conv(
    x: Tensor, w: Tensor, b: Tensor | None = None, *, group: int = 1, **attributes: Any
) -> Tensor:
    attributes["kernel_shape"] = w.shape[2:]
    strides, dilations, before, after = compute_window_geometry(x.shape[2:], **attributes)
    if before != after:
        x, before = pad_trailing_axes(x, before, after), [0] * len(before)
    if x.ndim == 4:
        return functional.conv2d(x, w, b, strides, before, dilations, group)
    # A channels-last 2-D convolution uses the CPU's fast kernels without a memory reorder
    # at every layer.
    image = x.unsqueeze(2).contiguous(memory_format=torch.channels_last)
    options = [1, *strides], [0, *before], [1, *dilations], group
    return functional.conv2d(image, w.unsqueeze(2), b, *options).squeeze(2)


def _is_native_padding(kernel_shape: Ints, before: Ints, after: Ints) -> bool:
    """Pooling in torch supports only symmetric padding of at most half the kernel."""
    return before == after and all(2 * p <= k for p, k in zip(before, kernel_shape, strict=True))


def _trim_windows(pooled: Tensor, sizes: Ints, before: Ints, strides: Ints) -> Tensor:
    """Drop a last window that starts in the padding, which `ceil_mode` may have added."""
    axes = zip(sizes, before, strides, strict=True)
    kept: list[Any] = [slice(math.ceil((size + pad) / stride)) for size, pad, stride in axes]
    return pooled[..., *kept]


def apply_max_pool(
    x: Tensor, *, kernel_shape: Ints, ceil_mode: int = 0, **attributes: Any
) -> Tensor:
    strides, dilations, before, after = compute_window_geometry(
        x.shape[2:], kernel_shape=kernel_shape, **attributes
    )
    if not _is_native_padding(kernel_shape, before, after):
        unpadded_attributes: dict[str, Any] = {
            "strides": strides,
            "dilations": dilations,
            "ceil_mode": ceil_mode,
        }
        pooled = apply_max_pool(
            pad_trailing_axes(x, before, after, -math.inf),
            kernel_shape=kernel_shape,
            **unpadded_attributes,
        )
        return _trim_windows(pooled, x.shape[2:], before, strides)
    if x.ndim == 4:
        kernel = list(kernel_shape)
        return functional.max_pool2d(x, kernel, strides, before, dilations, bool(ceil_mode))
    options = [1, *kernel_shape], [1, *strides], [0, *before], [1, *dilations], bool(ceil_mode)
    return functional.max_pool2d(x.unsqueeze(2), *options).squeeze(2)


def apply_average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    **attributes: Any,
) -> Tensor:
    strides, dilations, before, after = compute_window_geometry(
        x.shape[2:], kernel_shape=kernel_shape, **attributes
    )
    if max(dilations) > 1:
        raise ValueError("it is dilated")
    pool: Any = functional.avg_pool2d if x.ndim == 4 else functional.avg_pool1d
    if _is_native_padding(kernel_shape, before, after):
        return pool(x, kernel_shape, strides, before, bool(ceil_mode), bool(count_include_pad))
    pooled = (
        pool(pad_trailing_axes(values, before, after), kernel_shape, strides, 0, bool(ceil_mode))
        for values in (x, torch.ones_like(x[:1, :1]))
    )
    mean, unpadded_fraction = (
        _trim_windows(values, x.shape[2:], before, strides) for values in pooled
    )
    return mean if count_include_pad else mean / unpadded_fraction


def apply_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    product = alpha * ((a.T if transA else a) @ (b.T if transB else b))
    return product if c is None else product + beta * c


def compute_batch_norm_affine(
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> tuple[Tensor, Tensor]:
    """An inference-mode BatchNorm as a gain and an offset per channel."""
    if training_mode or not spatial:
        raise ValueError("it uses training_mode=1 or spatial=0")
    gain = scale / torch.sqrt(variance + epsilon)
    return gain, bias - mean * gain


def apply_batch_norm(x: Tensor, *statistics: Tensor, **attributes: Any) -> Tensor:
    gain, offset = compute_batch_norm_affine(*statistics, **attributes)
    return x * _reshape_per_channel(gain, x) + _reshape_per_channel(offset, x)


def _reshape_per_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _standardize_axes(x: Tensor, first_axis: int, epsilon: float, detach_std: bool) -> Tensor:
    axes = tuple(range(first_axis % x.ndim, x.ndim))
    centred = x - x.mean(axes, keepdim=True)
    std = torch.sqrt(centred.square().mean(axes, keepdim=True) + epsilon)
    return centred / (std.detach() if detach_std else std)


def apply_layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    detach_std: bool = False,
) -> Tensor:
    """`detach_std` treats the standard deviation as a constant, as LRP requires."""
    scaled = _standardize_axes(x, axis, epsilon, detach_std) * scale
    return scaled if bias is None else scaled + bias


def apply_instance_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5, detach_std: bool = False
) -> Tensor:
    return _standardize_axes(x, 2, epsilon, detach_std) * _reshape_per_channel(
        scale, x
    ) + _reshape_per_channel(bias, x)
