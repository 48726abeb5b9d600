"""A small U-Net, for one lead or for all leads at once."""

from collections.abc import Sequence

from torch import Tensor, nn

from heartglass.training.networks import (
    ResidualUnit,
    UnitConfig,
    build_conv_norm,
    build_residual_stack,
)

_LEVELS = (
    UnitConfig(24, 5),
    UnitConfig(32, 5, 2),
    UnitConfig(48, 5, 2),
    UnitConfig(64, 3, 2),
    UnitConfig(64, 3, 2),
)


class Segmenter(nn.Module):
    """(batch, leads, samples) to logits (batch, outputs, samples / 2).

    `samples` is a multiple of 2 ** len(levels).
    """

    def __init__(
        self,
        lead_count: int = 1,
        output_count: int = 3,
        levels: Sequence[UnitConfig] = _LEVELS,
        merge_kernel: int = 5,
    ) -> None:
        super().__init__()
        widths = [level.width for level in levels]
        stem = build_conv_norm(lead_count, UnitConfig(widths[0], 9, 2))
        self.stem = nn.Sequential(stem, nn.ReLU())
        self.down = nn.ModuleList(map(ResidualUnit, [widths[0], *widths], levels, strict=False))
        # Whether a bump is a P wave depends on the beats around it.
        self.context = build_residual_stack(
            widths[-1], [UnitConfig(widths[-1], 3, 1, d) for d in (2, 4)]
        )
        rising = range(len(widths) - 2, -1, -1)
        self.lift = nn.ModuleList(
            build_conv_norm(widths[i + 1], UnitConfig(widths[i], 1)) for i in rising
        )
        self.merge = nn.ModuleList(
            build_conv_norm(widths[i], UnitConfig(widths[i], merge_kernel)) for i in rising
        )
        self.head = nn.Conv1d(widths[0], output_count, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        skips = []
        for unit in self.down:
            x = unit(x)
            skips.append(x)
        x = self.context(skips.pop())
        for lift, merge in zip(self.lift, self.merge, strict=True):
            x = merge(nn.functional.interpolate(lift(x), scale_factor=2.0) + skips.pop()).relu()
        logits: Tensor = self.head(x)
        return logits
