"""The registry of estimators. Hyperparameters depend only on the row count and are not tuned."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from heartglass.tabular.data.dataset import TabularDataset
from heartglass.tabular.modeling.folds import assign_folds
from heartglass.tabular.modeling.predictors import (
    KnnPredictor,
    LinearPredictor,
    LstmPredictor,
    MlpPredictor,
    Predictor,
    SvmPredictor,
)
from heartglass.tabular.modeling.trees import TreeEnsemble, from_sklearn, from_xgboost

# Maximum training rows per ensemble member, sampled independently for each.
_MAX_ROWS_PER_TREE = 8000
_LSTM_STEPS, _LSTM_HIDDEN_SIZE, _BATCH_SIZE = 4, 16, 128


def _fit_logistic_regression(x: np.ndarray, train: TabularDataset, seed: int) -> LinearPredictor:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(solver="newton-cholesky").fit(x, train.is_case)
    return LinearPredictor(model.coef_[0], model.intercept_[0], x.mean(axis=0))


def _fit_knn(x: np.ndarray, train: TabularDataset, seed: int) -> KnnPredictor:
    return KnnPredictor(x, train.is_case, np.array(int(len(x) ** 0.5) // 2 * 2 + 1))


def _fit_decision_tree(x: np.ndarray, train: TabularDataset, seed: int) -> TreeEnsemble:
    from sklearn.tree import DecisionTreeClassifier

    # max_depth=4 keeps the printed tree readable.
    tree = DecisionTreeClassifier(
        max_depth=4, min_samples_leaf=_choose_min_leaf_size(x, 10), random_state=seed
    )
    tree.fit(x, train.is_case)
    return from_sklearn([tree], [tree.tree_.value[:, 0, 1]], tree.feature_importances_)


def _choose_min_leaf_size(x: np.ndarray, default: int) -> int:
    return max(min(default, len(x) // 10), min(len(x), _MAX_ROWS_PER_TREE) // 400, 1)


def _fit_random_forest(x: np.ndarray, train: TabularDataset, seed: int) -> TreeEnsemble:
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(
        min_samples_leaf=_choose_min_leaf_size(x, 3),
        max_samples=min(len(x), _MAX_ROWS_PER_TREE),
        random_state=seed,
    ).fit(x, train.is_case)
    values = (tree.tree_.value[:, 0, 1] / len(forest) for tree in forest)
    return from_sklearn(forest, values, forest.feature_importances_)


def _fit_gradient_boosting(x: np.ndarray, train: TabularDataset, seed: int) -> TreeEnsemble:
    from sklearn.ensemble import GradientBoostingClassifier

    model = GradientBoostingClassifier(
        subsample=min(1.0, _MAX_ROWS_PER_TREE / len(x)), max_features="sqrt", random_state=seed
    ).fit(x, train.is_case)
    members = model.estimators_[:, 0]
    values = (tree.tree_.value[:, 0, 0] * model.learning_rate for tree in members)
    return from_sklearn(members, values, model.feature_importances_, logit(train.is_case.mean()))


def _fit_adaboost(x: np.ndarray, train: TabularDataset, seed: int) -> TreeEnsemble:
    from sklearn.ensemble import AdaBoostClassifier

    try:
        model = AdaBoostClassifier(random_state=seed).fit(x, train.is_case)
    except ValueError:  # No stump beats chance, so fall back to a constant model.
        return _fit_gradient_boosting(np.zeros_like(x), train, seed)
    # The weighted vote is the log-odds (Friedman et al. 2000). scikit-learn divides it by the sum
    # of the weights, which shrinks every probability towards 0.5.
    votes = zip(model, model.estimator_weights_, strict=False)
    values = (weight * (2 * stump.tree_.value[:, 0].argmax(axis=1) - 1) for stump, weight in votes)
    return from_sklearn(model, values, model.feature_importances_)


def _fit_xgboost(x: np.ndarray, train: TabularDataset, seed: int) -> TreeEnsemble:
    from xgboost import XGBClassifier

    return from_xgboost(XGBClassifier(random_state=seed).fit(x, train.is_case))


def _fit_svm(x: np.ndarray, train: TabularDataset, seed: int) -> SvmPredictor:
    from sklearn.linear_model import LogisticRegression
    from sklearn.svm import SVC

    gamma = np.array(1 / (x.var(axis=0).sum() * 2 or 1))

    def fit_svc(rows: np.ndarray) -> SvmPredictor:
        svm = SVC(gamma=float(gamma)).fit(x[rows], train.is_case[rows])
        return SvmPredictor(svm.support_vectors_, svm.dual_coef_[0], svm.intercept_[0], gamma)

    # Platt scaling needs out-of-fold margins, and SVC's own folds ignore patients.
    svc, folds = fit_svc(np.arange(len(x))), assign_folds(train, 3, seed)
    margins = np.zeros(len(x))
    for is_test in (folds == fold for fold in np.unique(folds)):
        if len(set(train.is_case[~is_test])) == 2:
            margins[is_test] = fit_svc(~is_test).score(x[is_test])
    platt = LogisticRegression().fit(margins[:, None], train.is_case)
    slope, shift = platt.coef_[0, 0], platt.intercept_[0]
    return SvmPredictor(svc.vectors, slope * svc.weights, slope * svc.intercept + shift, gamma)


def _choose_update_count(x: np.ndarray) -> int:
    """Scale the optimizer's step count with the row count, to limit overfitting."""
    return int(np.clip(len(x) // 8, 40, 600))


def _fit_mlp(x: np.ndarray, train: TabularDataset, seed: int) -> MlpPredictor:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    batch, means = min(_BATCH_SIZE, len(x)), x.mean(axis=0)
    model = MLPClassifier(
        (32,),
        alpha=30 / len(x),
        batch_size=batch,
        learning_rate_init=0.01,
        max_iter=-(-_choose_update_count(x) * batch // len(x)),
        random_state=seed,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(x - means, train.is_case)
    (hidden, weights), (biases, intercept) = model.coefs_, model.intercepts_
    return MlpPredictor(hidden, biases - means @ hidden, weights[:, 0], intercept[0])


def _fit_lstm(x: np.ndarray, train: TabularDataset, seed: int) -> LstmPredictor:
    """Fit an LSTM. Each row becomes a sequence with a quarter of its features per step."""
    import torch
    from torch.nn import functional

    means, feature_count, update_count = x.mean(axis=0), x.shape[1], _choose_update_count(x)
    step_of = np.arange(feature_count) * _LSTM_STEPS // feature_count
    steps = np.unique(step_of)[:, None] == step_of
    rows, step_masks, is_case = (
        torch.tensor(a, dtype=torch.float32) for a in (x - means, steps, train.is_case)
    )
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(seed)
        cell = torch.nn.LSTM(feature_count, _LSTM_HIDDEN_SIZE, batch_first=True)
        head = torch.nn.Linear(_LSTM_HIDDEN_SIZE, 1)
        torch.nn.init.constant_(head.bias, logit(train.is_case.mean()))
        optimizer = torch.optim.Adam([*cell.parameters(), *head.parameters()], lr=0.02)
        # Decay the learning rate, or the last batches would bias every risk.
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, update_count)
        for batch in torch.randint(len(x), (update_count, _BATCH_SIZE)):
            state = functional.dropout(cell(rows[batch, None] * step_masks)[0][:, -1], 0.2)
            loss = functional.binary_cross_entropy_with_logits(head(state)[:, 0], is_case[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
    return convert_torch_lstm(cell, head, means, steps)


def convert_torch_lstm(cell: Any, head: Any, means: np.ndarray, steps: np.ndarray) -> LstmPredictor:
    parameters = (part.detach().numpy() for part in (*cell.parameters(), *head.parameters()))
    inputs, recurrent, bias, recurrent_bias, weights, intercept = parameters
    return LstmPredictor(
        means, steps, inputs.T, recurrent.T, bias + recurrent_bias, weights[0], intercept[0]
    )


class EstimatorSpec(NamedTuple):
    """`fit` returns a `predictor_type`, whose scores are log-odds unless `outputs_probability`.

    `dependency` is the (module, extra) that `fit` requires.
    """

    title: str
    fit: Callable[[np.ndarray, TabularDataset, int], Predictor]
    predictor_type: type
    outputs_probability: bool = False
    max_rows: int = 200_000
    dependency: tuple[str, str] | None = None
    is_ensemble: bool = False


_NUMBA = ("numba", "risk")
# On equal AUROC, the earlier entry is selected.
ESTIMATORS = {
    "logistic-regression": EstimatorSpec(
        "Logistic regression", _fit_logistic_regression, LinearPredictor
    ),
    "knn": EstimatorSpec("KNN", _fit_knn, KnnPredictor, outputs_probability=True, max_rows=8000),
    "decision-tree": EstimatorSpec(
        "Decision tree",
        _fit_decision_tree,
        TreeEnsemble,
        outputs_probability=True,
        dependency=_NUMBA,
    ),
    "random-forest": EstimatorSpec(
        "Random forest",
        _fit_random_forest,
        TreeEnsemble,
        is_ensemble=True,
        outputs_probability=True,
        dependency=_NUMBA,
    ),
    "gradient-boosting": EstimatorSpec(
        "Gradient boosting",
        _fit_gradient_boosting,
        TreeEnsemble,
        is_ensemble=True,
        dependency=_NUMBA,
    ),
    "adaboost": EstimatorSpec("AdaBoost", _fit_adaboost, TreeEnsemble, dependency=_NUMBA),
    "xgboost": EstimatorSpec(
        "XGBoost", _fit_xgboost, TreeEnsemble, is_ensemble=True, dependency=("xgboost", "risk")
    ),
    "svm": EstimatorSpec("SVM", _fit_svm, SvmPredictor, max_rows=3000),
    "mlp": EstimatorSpec("MLP", _fit_mlp, MlpPredictor),
    "lstm": EstimatorSpec("LSTM", _fit_lstm, LstmPredictor, dependency=("torch", "torch")),
}
