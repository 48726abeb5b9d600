"""A preprocessor and a predictor, fitted on the same training rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from heartglass.tabular.data.dataset import TabularDataset
from heartglass.tabular.modeling.estimators import ESTIMATORS
from heartglass.tabular.modeling.predictors import Predictor
from heartglass.tabular.modeling.preprocessing import TabularPreprocessor, fit_preprocessor
from heartglass.tabular.modeling.trees import TreeEnsemble

_SCORE_BATCH_SIZE = 8192


@dataclass(frozen=True, eq=False)
class RiskPipeline:
    """Takes (rows, features) in the original units, NaN where missing."""

    name: str
    preprocessor: TabularPreprocessor
    predictor: Predictor

    @property
    def unit(self) -> str:
        return "probability" if ESTIMATORS[self.name].outputs_probability else "log-odds"

    def encode(self, values: np.ndarray) -> np.ndarray:
        return _encode_features(self.name, self.preprocessor, values)

    def score(self, values: np.ndarray) -> np.ndarray:
        chunks = np.array_split(values, len(values) // _SCORE_BATCH_SIZE + 1)
        return np.concatenate([self.predictor.score(self.encode(chunk)) for chunk in chunks])

    def to_risk(self, scores: np.ndarray) -> np.ndarray:
        return np.clip(scores, 0, 1) if ESTIMATORS[self.name].outputs_probability else expit(scores)

    def predict_risk(self, values: np.ndarray) -> np.ndarray:
        return self.to_risk(self.score(values))


@dataclass(frozen=True)
class PipelineConfig:
    scaling: str = "standard"
    outliers: str = "clip"
    seed: int = 0

    def fit_preprocessor(self, train: TabularDataset) -> TabularPreprocessor:
        return fit_preprocessor(train, scaling=self.scaling, outliers=self.outliers)

    def fit(self, name: str, train: TabularDataset) -> RiskPipeline:
        estimator = ESTIMATORS[name]
        train = train.sample(estimator.max_rows, self.seed)
        # An L2 penalty shrinks a feature according to its scale, which would reorder importances.
        config = replace(self, scaling="standard") if name == "logistic-regression" else self
        preprocessor = config.fit_preprocessor(train)
        x = _encode_features(name, preprocessor, train.values)
        return RiskPipeline(name, preprocessor, estimator.fit(x, train, self.seed))


def _encode_features(
    name: str, preprocessor: TabularPreprocessor, values: np.ndarray
) -> np.ndarray:
    return (
        preprocessor.encode_ordinal
        if ESTIMATORS[name].predictor_type is TreeEnsemble
        else preprocessor.encode_one_hot
    )(values)
