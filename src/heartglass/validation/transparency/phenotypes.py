"""K-means clustering of predicted positives on one block's features, with bootstrap stability."""

import warnings
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.manifold import TSNE
from sklearn.metrics import adjusted_rand_score, silhouette_score

from heartglass.clinical.vocabulary import get_display_name
from heartglass.datasets.cohort import Cohort
from heartglass.ecg import Ecg
from heartglass.explainers.context import NotApplicableError
from heartglass.results import NOT_SERIALIZED
from heartglass.stats.group_comparison import Characteristic, compute_characteristics, is_binary
from heartglass.stats.intervals import Interval, estimate_proportion
from heartglass.validation.ecg_features import HUM_COLUMN
from heartglass.validation.study import AuditStudy, join_columns, mask_first_per_patient
from heartglass.validation.transparency.lead_findings import tabulate_lead_findings

if TYPE_CHECKING:
    from heartglass.validation.transparency.layer_features import LayerFeatures

_MIN_POSITIVES = 20
# Hennig's limit for a stable cluster, and Kaufman and Rousseeuw's for any structure at all.
_MIN_JACCARD, _MIN_SILHOUETTE = 0.75, 0.25
_MAX_POSITIVES, _MAX_CLUSTERS = 1000, 8
_RESAMPLES, _MIN_CLUSTER_SIZE = 20, 10
_MAX_TRAIT_CORRELATION = 0.8
_MIN_LABEL_PREVALENCE, _MIN_EFFECT_SIZE, _MAX_TRAITS = 0.15, 0.5, 4


@dataclass(frozen=True, eq=False, kw_only=True)
class PhenotypeCluster:
    """`jaccard` is its mean overlap with the nearest cluster of a resample."""

    name: str
    size: int
    ppv: Interval
    jaccard: float
    description: str
    typical_record: str
    typical: Ecg = field(repr=False, metadata=NOT_SERIALIZED)


@dataclass(frozen=True, eq=False, kw_only=True)
class PhenotypeResult:
    """One ECG for each patient. `inertia` is for 1, 2, ... clusters; `embedding` is the t-SNE."""

    block: str
    layer_description: str
    fitted_on: str
    inertia: tuple[float, ...]
    chosen: int
    silhouette: float
    adjusted_rand: float
    stable: bool
    clusters: tuple[PhenotypeCluster, ...]
    table: tuple[Characteristic, ...]
    lead_findings: pd.DataFrame
    embedding: pd.DataFrame = field(repr=False, metadata=NOT_SERIALIZED)


def _sample_positives(cohort: Cohort, y_pred: np.ndarray, seed: int) -> np.ndarray:
    """Return the rows of predicted positives, one per patient."""
    positive_rows = np.flatnonzero(y_pred)
    positive_rows = positive_rows[mask_first_per_patient(cohort.patients[positive_rows])]
    if len(positive_rows) < _MIN_POSITIVES:
        raise NotApplicableError(
            f"clustering needs {_MIN_POSITIVES} patients called positive, "
            f"and {cohort.name} has {len(positive_rows)}."
        )
    return np.sort(np.random.default_rng(seed).permutation(positive_rows)[:_MAX_POSITIVES])


def find_elbow(inertia: np.ndarray) -> int:
    """Return the cluster count (>= 2) whose inertia lies farthest below the chord."""
    return max(int(np.argmax(np.linspace(inertia[0], inertia[-1], len(inertia)) - inertia)) + 1, 2)


def _fit_kmeans(features: np.ndarray, cluster_count: int, seed: int) -> KMeans:
    # A resample may hold fewer distinct points than clusters; the Jaccard index reflects that.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return KMeans(cluster_count, n_init=5, random_state=seed).fit(features)


def _measure_stability(features: np.ndarray, fitted: KMeans, seed: int) -> tuple[float, np.ndarray]:
    """The mean adjusted Rand index over bootstrap refits, and each cluster's mean Jaccard."""
    rng, cluster_count, draws = np.random.default_rng(seed), fitted.n_clusters, []
    for _ in range(_RESAMPLES):
        refit_labels = _fit_kmeans(
            rng.choice(features, len(features)), cluster_count, seed
        ).predict(features)
        intersection = np.bincount(
            fitted.labels_ * cluster_count + refit_labels, minlength=cluster_count**2
        ).reshape(cluster_count, -1)
        union = intersection.sum(axis=0) + intersection.sum(axis=1, keepdims=True) - intersection
        overlaps = (intersection / np.maximum(union, 1)).max(axis=1)
        draws.append([adjusted_rand_score(fitted.labels_, refit_labels), *overlaps])
    means = np.mean(draws, axis=0)
    return float(means[0]), means[1:]


def cluster_phenotypes(
    study: AuditStudy,
    layer_features: LayerFeatures,
    block: str,
    seed: int,
    development: tuple[Cohort, np.ndarray] | None = None,
) -> PhenotypeResult:
    """`development` is a cohort and its predictions, to fit the clusters on instead."""

    def compute_features(cohort: Cohort, rows: np.ndarray) -> np.ndarray:
        return layer_features.compute_features(
            layer_features.prepare_inputs(map(cohort.read, rows))
        )[block]

    rows = _sample_positives(study.cohort, study.is_selected, seed)
    training_features = features = compute_features(study.cohort, rows)
    if development is not None:
        training_features = compute_features(development[0], _sample_positives(*development, seed))
    if len(np.unique(training_features, axis=0)) < _MAX_CLUSTERS:
        raise NotApplicableError(f"{block} gives the positives nearly the same features.")
    # One scale for all channels, so that low-variance channels are not amplified.
    centre, scale = training_features.mean(axis=0), training_features.std(axis=0).mean()
    training_features, features = (training_features - centre) / scale, (features - centre) / scale

    fits = [
        _fit_kmeans(training_features, cluster_count, seed)
        for cluster_count in range(1, _MAX_CLUSTERS + 1)
    ]
    inertia = np.array([fit.inertia_ for fit in fits])
    fitted = fits[find_elbow(inertia) - 1]
    adjusted_rand, jaccards = _measure_stability(training_features, fitted, seed)
    silhouette = float(silhouette_score(training_features, fitted.labels_))
    smallest = np.bincount(fitted.labels_).min()
    cluster_ids, distances = fitted.predict(features), fitted.transform(features).min(axis=1)
    names = dict(zip(pd.Series(cluster_ids).value_counts().index, ascii_uppercase, strict=False))

    table = _collect_variables(study, rows)
    y_true = study.y_true[rows] if study.is_binary else np.ones(len(rows), bool)
    groups = pd.Series(cluster_ids, table.index).map(names).astype("category")
    clusters = []
    for cluster_id, name in names.items():
        is_member = cluster_ids == cluster_id
        # The true positive nearest the centre, if the cluster has one.
        typical = rows[np.lexsort((distances, ~y_true, ~is_member))[0]]
        clusters.append(
            PhenotypeCluster(
                name=name,
                size=int(is_member.sum()),
                ppv=estimate_proportion(y_true[is_member], study.patient_ids[rows][is_member])
                if study.is_binary
                else Interval(),
                jaccard=float(jaccards[cluster_id]),
                description=describe_cluster(table.drop(columns=HUM_COLUMN), is_member),
                typical_record=study.cohort.table.index[typical],
                typical=study.cohort.read(typical),
            )
        )
    tsne = TSNE(perplexity=min(30, len(rows) // 4), max_iter=500, random_state=seed)
    embedding = pd.DataFrame(tsne.fit_transform(features), table.index, ["x", "y"])
    return PhenotypeResult(
        block=block,
        layer_description=layer_features.describe_layers()[block],
        fitted_on="this cohort" if development is None else "the development cohort",
        inertia=tuple(inertia.tolist()),
        chosen=fitted.n_clusters,
        silhouette=silhouette,
        adjusted_rand=adjusted_rand,
        stable=bool(
            jaccards.min() >= _MIN_JACCARD
            and silhouette >= _MIN_SILHOUETTE
            and smallest >= _MIN_CLUSTER_SIZE
        ),
        clusters=tuple(clusters),
        table=tuple(compute_characteristics(table, groups)),
        lead_findings=tabulate_lead_findings(map(study.cohort.read, rows), groups),
        embedding=embedding.assign(cluster=groups),
    )


def _collect_variables(study: AuditStudy, rows: np.ndarray) -> pd.DataFrame:
    labels = study.cohort.table[list(study.cohort.labels)].iloc[rows]
    common = labels.loc[:, labels.mean() >= _MIN_LABEL_PREVALENCE].rename(columns=get_display_name)
    return join_columns(study.variables.iloc[rows], common, "label")


def describe_cluster(table: pd.DataFrame, is_member: np.ndarray) -> str:
    """List the variables with the largest rank difference between members and other rows."""
    numbers = table.select_dtypes(["number", "bool"]).astype(float)
    ranks = numbers.loc[:, numbers.notna().groupby(is_member).mean().min() >= 0.5].rank()
    effect_sizes = ((ranks[is_member].mean() - ranks[~is_member].mean()) / ranks.std()).dropna()
    names: list[str] = []
    is_correlated, traits = ranks.corr().abs() > _MAX_TRAIT_CORRELATION, []
    for name in (
        effect_sizes[effect_sizes.abs() >= _MIN_EFFECT_SIZE]
        .abs()
        .sort_values(ascending=False)
        .index
    ):
        if len(names) < _MAX_TRAITS and not is_correlated[name][names].any():
            names.append(name)
    for name in names:
        members, rest = numbers[name][is_member], numbers[name][~is_member]
        if is_binary(numbers[name]):
            traits.append(f"{name} in {members.mean():.0%} against {rest.mean():.0%}")
        else:
            quantity, _, unit = name.partition(", ")
            medians = [
                f"{x:z.0f}" if abs(x) >= 10 else f"{x:z.2g}"
                for x in (members.median(), rest.median())
            ]
            traits.append(f"{quantity} {f'{medians[0]} {unit}'.strip()} against {medians[1]}")
    if not traits:
        return "No measurement, label or covariate sets it apart from the other clusters."
    return f"Beside the other clusters: {'; '.join(traits)}."
