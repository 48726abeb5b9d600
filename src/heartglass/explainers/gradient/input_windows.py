"""`InputWindows`: the network inputs of one ECG that determine the score of one label."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps
from heartglass.explainers.context import ExplanationContext, NotApplicableError
from heartglass.explainers.gradient import projection, requirements
from heartglass.explainers.gradient.scorer import Scorer
from heartglass.models import preprocessing
from heartglass.models.covariates import build_tabular_inputs
from heartglass.models.model import Model

# Beyond this logit a float32 probability is 0 or 1.
_SATURATION_LOGIT = 15.9


def select_scoring_windows(model: Model, scores: np.ndarray, index: int) -> np.ndarray:
    """Return the indices of the windows whose mean is the record's score for label `index`."""
    rule = model.get_pooling_rule(model.labels[index])
    if rule == "mean":
        return np.arange(len(scores))
    return np.array([scores.argmin() if rule == "min" else scores.argmax()])


class InputWindows:
    """`windows` are preprocessed and `normalised` also scaled; both (windows, leads, samples)."""

    def __init__(self, context: ExplanationContext, target: str, scorer: Scorer) -> None:
        model, ecg = context.model, context.ecg
        self.context, self.scorer, self.card = context, scorer, model.card
        self.index = model.index(target)
        self.tables = [
            scorer.to_tensor(table) for table in build_tabular_inputs(self.card, [ecg], 1)
        ]
        self.conditioned = self.preprocess(ecg)
        self.slices = model.split_windows(self.conditioned.shape[-1])
        scores = scorer.compute_scores(
            self.normalise(self.slice_windows(self.conditioned)), self.tables, self.index
        )
        selected = select_scoring_windows(model, scores.cpu().numpy(), self.index)
        self.is_partial = len(selected) < len(self.slices)
        self.slices = [self.slices[window_index] for window_index in selected]
        self.windows = self.slice_windows(self.conditioned)
        self.normalised = self.normalise(self.windows)
        self.score = float(scores[selected].mean())
        # Tracing records one branch of a module's control flow; this ECG may take another.
        by_label = np.broadcast_to(scores.cpu().numpy()[:, None], (len(scores), len(model.labels)))
        pooled = model.aggregate_windows(by_label)[self.index]
        if not scorer.compute_mismatch(np.array(pooled), context.scores[self.index]) <= 1:
            raise NotApplicableError(
                f"its graph scores this ECG {self.score:.4g}, but the model itself "
                f"{context.scores[self.index]:.4g}; it may branch on the signal's values."
            )
        if (
            scorer.gives_probabilities
            and not scorer.softmax
            and abs(self.score) > _SATURATION_LOGIT
        ):
            raise NotApplicableError(
                "its probability is rounded to 0 or 1 here, which leaves no gradient. "
                "Wrap the network without its sigmoid."
            )

    def preprocess(self, ecg: Ecg) -> np.ndarray:
        return self.context.model.condition_signals(interpolate_gaps(ecg.signal), ecg.fs, ecg.leads)

    @property
    def samples(self) -> int:
        return int(self.windows.shape[-1])

    @cached_property
    def notes(self) -> tuple[str, ...]:
        if self.card.pooling == "mean" and len(self.slices) > 1 and self.card.outputs != "values":
            return ("The map explains the windows' mean logit; the model averages probabilities.",)
        if not self.is_partial:
            return ()
        start, stop = self.slices[0].start / self.card.fs, self.slices[0].stop / self.card.fs
        return (f"The window from {start:g} to {stop:g} s decides the score; the rest gets zero.",)

    def slice_windows(self, conditioned: np.ndarray) -> Tensor:
        return self.scorer.to_tensor(np.stack([conditioned[..., window] for window in self.slices]))

    def normalise(self, windows: Tensor) -> Tensor:
        inputs: Tensor = preprocessing.normalize_windows(self.card, windows)
        return inputs

    def merge_windows(self, window_maps: Iterable[Tensor | np.ndarray]) -> np.ndarray:
        """Average one array (..., samples) per window on the preprocessed record's time axis."""
        arrays = [p.detach().cpu().numpy() if isinstance(p, Tensor) else p for p in window_maps]
        record = np.zeros((*arrays[0].shape[:-1], self.conditioned.shape[-1]), np.float32)
        for window, array in zip(self.slices, arrays, strict=True):
            record[..., window] += array / len(arrays)
        return record

    def project_attribution(self, window_maps: Iterable[Tensor | np.ndarray]) -> np.ndarray:
        """Project one attribution map per window onto the ECG's axes."""
        return projection.project_attribution(
            self.context.ecg, self.card, self.merge_windows(window_maps)
        )

    def project_profile(self, window_maps: Iterable[np.ndarray]) -> np.ndarray:
        """Project one time profile (samples,) per window onto the ECG's axes."""
        return projection.project_profile(
            self.context.ecg, self.card, self.merge_windows(window_maps)
        )

    def project_gradient(self, windows: Tensor, gradients: Tensor) -> np.ndarray:
        """Convert gradients at the normalised `windows` to gradients per mV on the ECG's axes."""
        with torch.enable_grad():
            leaf = windows.detach().requires_grad_()
            # The gradient of a scalar, because passing `grad_outputs` makes torch import SymPy.
            product = (self.normalise(leaf) * gradients).sum()
            (window_gradients,) = torch.autograd.grad(product, leaf)
        return projection.project_gradient(
            self.context.ecg, self.card, self.merge_windows(window_gradients)
        )


def build_input_windows(context: ExplanationContext, target: str) -> InputWindows:
    """Build `InputWindows` for plain gradients, from the graph or else from the torch module."""
    scorer = requirements.require_gradients(context.model)
    try:
        return InputWindows(context, target, scorer)
    except NotApplicableError:
        if not hasattr(context.model.network, "module"):
            raise
    return InputWindows(context, target, Scorer(context.model))
