"""A model's tabular inputs as parts of an explanation, beside the parts of the signal."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from heartglass import games
from heartglass.ecg.filters import interpolate_gaps
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.removal import build_baseline
from heartglass.models.covariates import read_covariates

if TYPE_CHECKING:
    from heartglass.explainers.result import Explanation

# By covariate: its part, and the value that replaces it if the card gives no mean.
_PARTS = {
    "age": ("age", 60),
    "male": ("sex", 0.5),
    "female": ("sex", 0.5),
    "heart_rate": ("heart rate", 70),
    "atrial_rate": ("atrial rate", 70),
    "pr": ("PR interval", 160),
    "qrs": ("QRS duration", 90),
    "qt": ("QT interval", 390),
    "qtc": ("QTc", 410),
    "qtc_bazett": ("QTc", 420),
    "axis": ("axis", 45),
}


@dataclass(frozen=True, eq=False)
class TabularParts:
    """`membership` is (parts, covariates). A covariate that is constant belongs to no part."""

    names: tuple[str, ...]
    membership: np.ndarray
    values: np.ndarray
    references: np.ndarray

    def build_table(self, keep: np.ndarray) -> np.ndarray:
        """Return unscaled covariates (masks, covariates) for keep-masks (masks, parts)."""
        return np.where(~keep @ self.membership, self.references, self.values)


def find_tabular_parts(context: ExplanationContext) -> TabularParts:
    card = context.model.card
    entries = [_PARTS.get(covariate.name, ("", 0)) for covariate in card.tabular]
    names = tuple(dict.fromkeys(name for name, _ in entries if name))
    return TabularParts(
        names,
        np.array(names, str)[:, None] == np.array([name for name, _ in entries], str),
        read_covariates(card, context.ecg),
        np.array(
            [c.mean or typical for c, (_, typical) in zip(card.tabular, entries, strict=True)]
        ),
    )


def add_signal_share(result: Explanation, signal_total: float, values: np.ndarray) -> Explanation:
    """Set `signal_share` from the signal's absolute total and the tabular parts' `values`."""
    share = signal_total / ((signal_total + np.abs(values).sum()) or 1)
    note = (
        f"The waveform accounts for {share:.0%} of the score's change from the baseline, and the "
        "shading is scaled to that share. The rest is from the tabular inputs, each compared "
        "with its mean on the model card or else a typical adult's value."
    )
    return replace(result, signal_share=float(share), notes=(*result.notes, note))


def add_tabular_parts(result: Explanation) -> Explanation:
    """Complete a gradient method's result, which covers the signal only.

    If its values add up to a score difference, the tabular parts' Shapley values on the baseline
    signal are appended, so that the total spans both inputs. Otherwise only the share is set.
    """
    import pandas as pd

    context, model, ecg = result.context, result.context.model, result.context.ecg
    if not (parts := find_tabular_parts(context)).names:
        return result
    baseline = interpolate_gaps(build_baseline(context, result.removal or "isoelectric"))
    conditioned = model.condition_signals(baseline, ecg.fs, ecg.leads)

    def score_masks(keep: np.ndarray) -> np.ndarray:
        signals = np.broadcast_to(conditioned, (len(keep), *conditioned.shape))
        return model.evaluate(signals, parts.build_table(keep))[:, [model.index(result.target)]]

    game = games.Game(score_masks, len(parts.names))
    values = games.compute_shapley(game, seed=context.seed).values[:, 0]
    empty_score, baseline_score = game.score_empty_and_full()[:, 0]
    result = add_signal_share(result, abs(result.score - baseline_score), values)
    if result.unit or not result.removal:
        return result
    tabular = pd.Series(values, parts.names, name=result.target)
    return replace(
        result,
        values=pd.concat([result.values, tabular]),
        errors=pd.concat([result.errors, 0 * tabular.abs()]),
        checks={**result.checks, "baseline_score": float(empty_score)},
    )
