"""Which clinical concepts the model relies on, block by block."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from heartglass.ecg import Ecg
from heartglass.errors import HeartglassError
from heartglass.execution.progress import Progress
from heartglass.explainers.context import NotApplicableError
from heartglass.results import NOT_SERIALIZED
from heartglass.stats.intervals import Interval, apply_holm_correction
from heartglass.validation.transparency import tcav
from heartglass.validation.transparency.concepts import (
    MIN_CONCEPT_EXAMPLES,
    MIN_RANDOM_EXAMPLES,
    RANDOM,
    ConceptSource,
)

if TYPE_CHECKING:
    from heartglass.validation.transparency.layer_features import (
        ArraysByBlock,
        InputBatches,
        LayerFeatures,
    )
    from heartglass.validation.transparency.tcav import ConceptProbe

_NULL_NETWORK_COUNT = 12
_MIN_PROBE_ACCURACY = 0.7
# An odds ratio of about 1.2. Regression outputs have arbitrary units, so no minimum applies.
_MIN_EFFECT_LOGITS = 0.2
_NULL_SAMPLE_SIZE = 32
_READ_BATCH_SIZE = 64
_STATEMENT_ACCURACY, _STATEMENT_PERCENTILE = 0.85, 97.5


class EffectDirection(StrEnum):
    RAISES = auto()
    LOWERS = auto()
    NONE = auto()


SIGNIFICANT_DIRECTIONS = (EffectDirection.RAISES, EffectDirection.LOWERS)


@dataclass(frozen=True, kw_only=True)
class ConceptReliance:
    """One concept in one block. `effect` is in logits, or in the unit of a regression model.

    `mixed_examples` also show another concept. The nulls' scores are means and their effects RMS.
    `p` is the largest against zero and either null, adjusted by Holm. With `same_slope`, a linear
    head follows, so each bootstrap draw scores 0 or 1.
    """

    concept: str
    block: str
    origin: str
    examples: int
    mixed_examples: int
    accuracy: float
    score: Interval
    effect: Interval
    random_score: float
    random_effect: float
    untrained_score: float
    untrained_effect: float
    same_slope: bool
    p: float
    verdict: EffectDirection = EffectDirection.NONE


@dataclass(frozen=True, eq=False, kw_only=True)
class TransparencyResult:
    """`too_few` gives the number of examples of each concept that could not be tested."""

    source: str
    tested_ecgs: int
    random_ecgs: int
    untrained_networks: int
    layers: dict[str, str]
    layer_descriptions: dict[str, str]
    tcav: tuple[ConceptReliance, ...]
    too_few: dict[str, int]
    best_block: str
    blocks: LayerFeatures = field(repr=False, metadata=NOT_SERIALIZED)
    # By concept: its block, its probe, and the projection above which an ECG has the concept.
    detectors: dict[str, tuple[str, ConceptProbe, float]] = field(
        repr=False, metadata=NOT_SERIALIZED
    )

    def list_concepts(self, verdict: EffectDirection) -> list[str]:
        """Return the concepts whose strongest significant effect is `verdict`, strongest first."""
        rows = sorted(self.tcav, key=lambda row: -abs(row.effect.value))
        strongest = {
            row.concept: row for row in reversed(rows) if row.verdict is not EffectDirection.NONE
        }
        return [row.concept for row in rows if row.verdict == verdict and row in strongest.values()]

    def statements(self, ecg: Ecg) -> list[str]:
        """The concepts that the network's features show in one ECG, in plain words."""
        features, statements = self.blocks.compute_features(self.blocks.prepare_inputs([ecg])), []
        for concept, (block, probe, threshold) in self.detectors.items():
            if features[block][0] @ probe.vector > threshold:
                uses = [
                    verb for verb in SIGNIFICANT_DIRECTIONS if concept in self.list_concepts(verb)
                ]
                use = f", which {uses[0]} this model's score" if uses else ""
                statements.append(f"{concept}-like pattern{use}")
        return statements


def _read_valid_ecgs(
    layer_features: LayerFeatures, source: ConceptSource, rows: Iterable[int]
) -> dict[int, Ecg]:
    """Skip the examples that are unreadable or are not valid model inputs."""
    ecgs = {}
    for row in rows:
        try:
            layer_features.classifier.compute_risk(ecg := source.cohort.read(row))
        except HeartglassError:
            continue
        ecgs[row] = ecg
    return ecgs


def _compute_example_features(
    layer_features: LayerFeatures, source: ConceptSource, rows: np.ndarray, progress: Progress
) -> tuple[list[int], ArraysByBlock]:
    kept: list[int] = []
    batches = []
    for start in progress.track("Concept examples", range(0, len(rows), _READ_BATCH_SIZE)):
        if ecgs := _read_valid_ecgs(layer_features, source, rows[start : start + _READ_BATCH_SIZE]):
            kept += ecgs
            batches.append(
                layer_features.compute_features(layer_features.prepare_inputs(ecgs.values()))
            )
    if not batches:
        raise NotApplicableError(f"none of the examples in {source.cohort.name} fits the model.")
    return kept, {
        name: np.concatenate([p[name] for p in batches]) for name in layer_features.tensors
    }


def _score_null_network(
    layer_features: LayerFeatures,
    examples: dict[str, InputBatches],
    tested: InputBatches,
    seed: list[int],
) -> list[list[tuple[float, float]]]:
    """(concepts, blocks, 2): the score and the effect in one untrained network."""
    randomized = layer_features.randomize_weights(np.random.default_rng(seed))
    gradients = randomized.compute_gradients(tested)
    features = {name: randomized.compute_features(inputs) for name, inputs in examples.items()}
    random = features.pop(RANDOM)

    def score_probe(concept_features: ArraysByBlock, block: str) -> tuple[float, float]:
        probe = tcav.fit_probe(concept_features[block], random[block])
        return probe.score(gradients[block]), probe.compute_effect(gradients[block])

    return [
        [score_probe(concept_features, block) for block in layer_features.tensors]
        for concept_features in features.values()
    ]


def evaluate_concepts(
    layer_features: LayerFeatures,
    source: ConceptSource,
    tested: list[Ecg],
    seed: int,
    progress: Progress,
) -> TransparencyResult:
    """TCAV of the concepts in `source`, for the risk of the `tested` ECGs."""
    rng = np.random.default_rng(seed)
    examples = source.select_examples(rng)
    rows, features = _compute_example_features(
        layer_features, source, np.unique(np.hstack([*examples.values()])), progress
    )
    examples = {
        name: example_rows[np.isin(example_rows, rows)] for name, example_rows in examples.items()
    }
    random = examples.pop(RANDOM)
    too_few = {
        name: len(example_rows)
        for name, example_rows in examples.items()
        if len(example_rows) < MIN_CONCEPT_EXAMPLES
    }
    examples = {
        name: example_rows for name, example_rows in examples.items() if name not in too_few
    }
    if not examples or len(random) < MIN_RANDOM_EXAMPLES:
        raise NotApplicableError(
            f"it needs {MIN_CONCEPT_EXAMPLES} patients with a concept and {MIN_RANDOM_EXAMPLES} "
            f"with none, and {source.cohort.name} has too few. "
            "Give a larger source with --concepts."
        )

    null_rows = {name: example_rows[:_NULL_SAMPLE_SIZE] for name, example_rows in examples.items()}
    null_rows[RANDOM] = random[: 2 * _NULL_SAMPLE_SIZE]
    null_inputs = {
        k: layer_features.prepare_inputs(map(source.cohort.read, example_rows))
        for k, example_rows in null_rows.items()
    }
    score_null = partial(
        _score_null_network,
        layer_features,
        null_inputs,
        layer_features.prepare_inputs(tested[:_NULL_SAMPLE_SIZE]),
    )
    gradients = layer_features.compute_gradients(layer_features.prepare_inputs(tested))
    # Features and gradients depend on the weights and the ECGs, so their sums key the cache.
    checksums = [f"{x.sum():.6g}" for x in (*features.values(), *gradients.values())]
    key = (
        layer_features.classifier.model.digest,
        layer_features.tensors,
        {k: v.tolist() for k, v in null_rows.items()},
        checksums,
    )
    seeds = [[seed, index] for index in range(_NULL_NETWORK_COUNT)]
    nulls = np.array(
        progress.map_resumable("Untrained networks", score_null, seeds, lambda x: (key, x))
    )

    def select_features(example_rows: np.ndarray, block: str) -> np.ndarray:
        return features[block][np.searchsorted(rows, example_rows)]

    def build_reliance(concept: str, block: str, null: np.ndarray) -> ConceptReliance:
        example_rows, gradient = examples[concept], gradients[block]
        estimate = tcav.estimate_tcav(
            select_features(example_rows, block), select_features(random, block), gradient, rng
        )
        null_scores, null_effects = null.T.tolist()
        return ConceptReliance(
            concept=concept,
            block=block,
            origin=source.origins[concept],
            examples=len(example_rows),
            mixed_examples=int(np.sum(source.present.iloc[example_rows].sum(axis=1) > 1)),
            accuracy=estimate.accuracy,
            score=estimate.score,
            effect=estimate.effect,
            random_score=float(np.mean(estimate.random_scores)),
            random_effect=tcav.compute_rms(estimate.random_effects),
            untrained_score=float(np.mean(null_scores)),
            untrained_effect=tcav.compute_rms(null_effects),
            same_slope=bool(np.allclose(gradient, gradient[0], rtol=1e-3, atol=1e-9)),
            p=max(
                tcav.compute_p_value_against_zero(estimate.effect),
                tcav.compute_p_value_against_null(estimate.effect.value, estimate.random_effects),
                tcav.compute_p_value_against_null(estimate.effect.value, null_effects),
            ),
        )

    table = [
        build_reliance(concept, block, nulls[:, concept_index, block_index])
        for concept_index, concept in enumerate(examples)
        for block_index, block in enumerate(layer_features.tensors)
    ]
    table = list(
        _assign_verdicts(table, _MIN_EFFECT_LOGITS * layer_features.classifier.model.is_classifier)
    )

    detectors = {}
    for concept, example_rows in examples.items():
        best = max((row for row in table if row.concept == concept), key=lambda row: row.accuracy)
        # Fit against all ECGs without the concept; otherwise any abnormal ECG would match it.
        others = features[best.block][~source.present[concept].to_numpy()[rows]]
        probe = tcav.fit_probe(select_features(example_rows, best.block), others)
        threshold = max(probe.midpoint, np.percentile(others @ probe.vector, _STATEMENT_PERCENTILE))
        if best.accuracy >= _STATEMENT_ACCURACY:
            detectors[concept] = (best.block, probe, float(threshold))
    return TransparencyResult(
        source=source.cohort.name,
        tested_ecgs=len(tested),
        random_ecgs=len(random),
        untrained_networks=_NULL_NETWORK_COUNT,
        layers=layer_features.tensors,
        layer_descriptions=layer_features.describe_layers(),
        tcav=tuple(table),
        too_few=too_few,
        best_block=_select_best_block(table),
        blocks=layer_features,
        detectors=detectors,
    )


def _assign_verdicts(table: list[ConceptReliance], min_effect: float) -> Iterator[ConceptReliance]:
    for row, p in zip(
        table, apply_holm_correction(np.array([row.p for row in table])).tolist(), strict=True
    ):
        effect = row.effect
        relies = (
            p < 0.05 and abs(effect.value) >= min_effect and row.accuracy >= _MIN_PROBE_ACCURACY
        )
        direction = EffectDirection.RAISES if effect.value > 0 else EffectDirection.LOWERS
        verdict = direction if relies else EffectDirection.NONE
        yield replace(row, p=p, verdict=verdict)


def _select_best_block(table: list[ConceptReliance]) -> str:
    """Return the block with the highest summed TCAV of risk-raising concepts; deepest if tied."""
    totals = dict.fromkeys((row.block for row in reversed(table)), 0.0)
    for row in table:
        totals[row.block] += row.score.value * (row.verdict is EffectDirection.RAISES)
    return max(totals, key=totals.__getitem__)
