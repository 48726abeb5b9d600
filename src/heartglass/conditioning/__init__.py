"""The first stage of the pipeline: a clean signal, with NaN wherever a sample is invalid."""

from heartglass.conditioning.pipeline import ConditionedEcg, condition_ecg
from heartglass.conditioning.problems import ProblemKind, QualityProblem

__all__ = ["ConditionedEcg", "ProblemKind", "QualityProblem", "condition_ecg"]
