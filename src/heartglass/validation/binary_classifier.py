"""One model output and a prespecified threshold, as a binary classifier."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from heartglass.datasets.targets import Target
from heartglass.ecg import Ecg
from heartglass.errors import HeartglassError, check_choice
from heartglass.models.model import Model
from heartglass.results import NOT_SERIALIZED


@dataclass(frozen=True, eq=False)
class ThresholdedModel:
    """The risk is `sign` times the score, so that higher always means positive.

    `sign` is -1 if low outputs indicate a case. `source` describes the origin of `threshold`.
    """

    model: Model = field(metadata=NOT_SERIALIZED)
    name: str
    output: str
    sign: int
    threshold: float
    source: str

    @property
    def index(self) -> int:
        return self.model.index(self.output)

    @property
    def has_threshold(self) -> bool:
        return not math.isnan(self.threshold)

    def compute_risk(self, ecg: Ecg) -> float:
        return self.sign * float(self.model.scores(ecg)[0, self.index])

    def to_outputs(self, risks: np.ndarray) -> np.ndarray:
        """Convert in float32, so that the outputs equal those of `Model.predict` exactly."""
        return self.model.to_outputs((self.sign * risks).astype(np.float32))

    def predict(self, risks: np.ndarray) -> np.ndarray:
        return self.sign * self.to_outputs(risks) >= self.sign * self.threshold

    def with_threshold(self, threshold: float, source: str) -> ThresholdedModel:
        low, high = (0, 1) if self.model.is_classifier else (-math.inf, math.inf)
        if not low <= threshold <= high:
            raise HeartglassError(
                f"threshold must be a probability from 0 to 1; got {threshold:g}. "
                "For a score of 9.7 out of 100, give 0.097."
            )
        return replace(self, threshold=float(threshold), source=source)


def build_classifier(model: Model, target: Target, output: str | None) -> ThresholdedModel:
    """Uses the card's threshold, which is NaN if neither the card nor the rule gives one."""
    if output is None:
        matching = [label for label in model.labels if label.casefold() == str(target).casefold()]
        matching = matching or [x for x in model.labels if x.casefold() == target.column.casefold()]
        if not matching and len(model.labels) > 1:
            problem = f"no label {str(target)!r}" if target.column else "several labels"
            raise HeartglassError(
                f"the model {model.card.name} has {problem}. Name the one to test "
                f"with --output: {', '.join(model.labels)}."
            )
        output = (matching or model.labels)[0]
    check_choice("output", output, model.labels)
    # A regression model estimates the reference value, so its sign is the rule's direction.
    sign = 1 if model.is_classifier else target.direction or 1
    if output in model.card.thresholds:
        threshold, source = model.card.thresholds[output], "the model's card"
    elif model.is_classifier:
        threshold, source = 0.5, "the default, as the card states none"
    else:
        threshold = float(target.cutoff or 0) if target.direction else math.nan
        source = "the target's own cut-off"
    return ThresholdedModel(model, model.card.name, output, sign, threshold, source)
