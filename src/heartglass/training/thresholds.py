"""Rules that select a decision threshold on development data."""

import re
from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np
from scipy.special import expit

from heartglass.errors import HeartglassError
from heartglass.stats.diagnostic import count_positives_by_threshold, find_threshold_at_sensitivity

_RULE_PATTERN = re.compile(r"(?:(sensitivity|specificity)[>=:]*)?(\d*\.?\d+(?:e-\d+)?)(%?)")


class ThresholdMethod(StrEnum):
    YOUDEN = auto()
    F1 = auto()
    FIXED = auto()
    SENSITIVITY = auto()
    SPECIFICITY = auto()


@dataclass(frozen=True)
class ThresholdRule:
    method: ThresholdMethod
    level: float = 0.0

    def __str__(self) -> str:
        descriptions = {
            ThresholdMethod.YOUDEN: "Youden's index",
            ThresholdMethod.F1: "the best F1",
            ThresholdMethod.FIXED: "a given value",
        }
        return descriptions.get(self.method, f"{100 * self.level:g}% {self.method}")

    def select_threshold(self, y_true: np.ndarray, logits: np.ndarray) -> float:
        """Return a probability between two ECGs' outputs, so rounding flips no prediction."""
        if self.method is ThresholdMethod.FIXED:
            return self.level
        if self.method is ThresholdMethod.SPECIFICITY:
            return float(expit(-find_threshold_at_sensitivity(~y_true, -logits, self.level)))
        level = self.level
        if self.method is not ThresholdMethod.SENSITIVITY:
            true_positives, false_positives, _ = count_positives_by_threshold(y_true, logits)
            youden, f1 = (
                true_positives / true_positives[-1] - false_positives / false_positives[-1],
                true_positives / (true_positives + false_positives + true_positives[-1]),
            )
            level = (
                true_positives[np.argmax(youden if self.method is ThresholdMethod.YOUDEN else f1)]
                / true_positives[-1]
            )
        return float(expit(find_threshold_at_sensitivity(y_true, logits, level)))


def parse_threshold_rule(rule: str | float) -> ThresholdRule:
    text = re.sub(r"\s", "", str(rule).lower())
    if text in (ThresholdMethod.YOUDEN, ThresholdMethod.F1):
        return ThresholdRule(ThresholdMethod(text))
    if (match := _RULE_PATTERN.fullmatch(text)) and 0 < (level := _parse_fraction(match)) <= 1:
        return ThresholdRule(ThresholdMethod(match[1] or ThresholdMethod.FIXED), level)
    raise HeartglassError(
        "threshold must be youden, f1, a rule such as sensitivity=0.9 or specificity=0.95, or a "
        f"probability from 0 to 1; got {rule!r}."
    )


def _parse_fraction(match: re.Match[str]) -> float:
    return float(match[2]) / (100 if match[3] else 1)
