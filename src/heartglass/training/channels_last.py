"""1-D layers computed as channels-last 2-D ones, whose CPU kernels are faster."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


def _to_channels_last(x: Tensor) -> Tensor:
    return x.unsqueeze(2).contiguous(memory_format=torch.channels_last)


class ChannelsLastMode(TorchFunctionMode):
    """Inside this context, `Conv1d` and `BatchNorm1d` run as channels-last 2-D operators."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.conv1d and len(args) == 7 and isinstance(args[4], tuple):
            x, weight, bias, stride, padding, dilation, groups = args
            conv_args = (1, *stride), (0, *padding), (1, *dilation)
            return torch.conv2d(
                _to_channels_last(x), weight.unsqueeze(2), bias, *conv_args, groups
            ).squeeze(2)
        if func is functional.batch_norm and args[0].ndim == 3:
            return func(_to_channels_last(args[0]), *args[1:], **kwargs).squeeze(2)
        return func(*args, **kwargs)
