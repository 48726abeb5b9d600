"""Testing with concept activation vectors (Kim et al. 2018), on features averaged over time.

Beat positions differ between ECGs, so a concept is a direction among a block's channels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from heartglass.stats.intervals import Interval

_BOOTSTRAP_DRAWS = 20
_HOLDOUT_FRACTION = 0.25


@dataclass(frozen=True, eq=False)
class ConceptProbe:
    """A unit vector, and the mean projections onto it of the concept and the other ECGs."""

    vector: np.ndarray
    concept: float
    others: float

    @property
    def midpoint(self) -> float:
        return (self.concept + self.others) / 2

    def score(self, gradients: np.ndarray) -> float:
        """The TCAV score: the fraction of ECGs whose risk rises along the vector."""
        return float(np.mean(gradients @ self.vector > 0))

    def compute_effect(self, gradients: np.ndarray) -> float:
        """The mean change of risk, to first order, for a step from the others to the concept."""
        return float(np.mean(gradients @ self.vector) * (self.concept - self.others))

    def compute_accuracy(self, concept: np.ndarray, others: np.ndarray) -> float:
        """Return the balanced accuracy, for which chance level is 0.5."""
        sensitivity = np.mean(concept @ self.vector > self.midpoint)
        return float(sensitivity + np.mean(others @ self.vector <= self.midpoint)) / 2


def fit_probe(concept: np.ndarray, others: np.ndarray) -> ConceptProbe:
    """Fisher's discriminant with 50% shrinkage, since channels can outnumber examples."""
    centres = concept.mean(axis=0), others.mean(axis=0)
    centred = np.concatenate([concept - centres[0], others - centres[1]])
    scatter = centred.T @ centred
    shrunk = scatter + (np.trace(scatter) / len(scatter) or 1) * np.eye(len(scatter))
    vector = np.linalg.solve(shrunk, centres[0] - centres[1])
    vector /= np.linalg.norm(vector) or 1
    return ConceptProbe(vector, float(centres[0] @ vector), float(centres[1] @ vector))


@dataclass(frozen=True)
class TcavEstimate:
    """Bootstrap estimates for one concept and block, with the null of random concepts."""

    score: Interval
    effect: Interval
    accuracy: float
    random_scores: tuple[float, ...]
    random_effects: tuple[float, ...]


def _split_bootstrap(rows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A bootstrap sample to fit on, and rows that are not in it."""
    holdout, train = np.split(rng.permutation(rows), [round(_HOLDOUT_FRACTION * len(rows))])
    return rng.choice(train, len(rows)), holdout


def _compute_t_interval(
    value: float, draws: np.ndarray, low: float = -np.inf, high: float = np.inf
) -> Interval:
    # Use the SD of the draws, not their standard error: more draws add no examples.
    half_width = stdtrit(len(draws) - 1, 0.975) * draws.std(ddof=1)
    return Interval(
        value, float(max(value - half_width, low)), float(min(value + half_width, high))
    )


def estimate_tcav(
    concept: np.ndarray, random: np.ndarray, gradients: np.ndarray, rng: np.random.Generator
) -> TcavEstimate:
    """Features (ECGs, channels) of the two sets, and the gradients of the ECGs that are tested."""
    draws = []
    for _ in range(_BOOTSTRAP_DRAWS):
        (concept_train, concept_holdout), (random_train, random_holdout) = (
            _split_bootstrap(concept, rng),
            _split_bootstrap(random, rng),
        )
        probe, tested = (
            fit_probe(concept_train, random_train),
            rng.choice(gradients, len(gradients)),
        )
        random_probe = fit_probe(
            *np.split(rng.permutation(random), [min(len(concept), len(random) // 2)])
        )
        metrics = (
            probe.score(tested),
            probe.compute_effect(tested),
            probe.compute_accuracy(concept_holdout, random_holdout),
        )
        draws.append((*metrics, random_probe.score(tested), random_probe.compute_effect(tested)))
    scores, effects, accuracies, random_scores, random_effects = np.transpose(draws)
    return TcavEstimate(
        score=_compute_t_interval(float(scores.mean()), scores, 0, 1),
        effect=_compute_t_interval(float(effects.mean()), effects),
        accuracy=float(accuracies.mean()),
        random_scores=tuple(random_scores.tolist()),
        random_effects=tuple(random_effects.tolist()),
    )


def compute_p_value_against_zero(effect: Interval) -> float:
    """Two-sided t-test of a zero effect."""
    error = (effect.high - effect.value) / stdtrit(_BOOTSTRAP_DRAWS - 1, 0.975)
    return (
        float(2 * stdtr(_BOOTSTRAP_DRAWS - 1, -abs(effect.value) / error))
        if error
        else float(effect.value == 0)
    )


def compute_rms(null: Sequence[float]) -> float:
    return float(np.sqrt(np.mean(np.square(null))))


def compute_p_value_against_null(effect: float, null: Sequence[float]) -> float:
    """Two-sided t-test that `effect` comes from the zero-mean distribution of `null`."""
    rms = compute_rms(null)
    return float(2 * stdtr(len(null), -abs(effect) / rms)) if rms else float(effect == 0)
