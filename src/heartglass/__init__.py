"""Diagnose from an ECG, explain each call in a cardiologist's terms, and audit ECG models."""

import importlib
from typing import TYPE_CHECKING, Any

from heartglass.errors import HeartglassError as HeartglassError
from heartglass.version import __version__ as __version__

if TYPE_CHECKING:
    from heartglass.batch.runner import run_batch as run_batch
    from heartglass.clinical.measurements import measure as measure
    from heartglass.datasets.cohort import Cohort as Cohort
    from heartglass.datasets.registry import load_cohort as load_cohort
    from heartglass.ecg import Ecg as Ecg
    from heartglass.edits.editing import edit as edit
    from heartglass.explainers.cohort.band_attribution import explain_bands as explain_bands
    from heartglass.explainers.cohort.batch_cam import activation_maps as activation_maps
    from heartglass.explainers.cohort.mean_attribution import explain_cohort as explain_cohort
    from heartglass.explainers.cohort.permutation import (
        permutation_importance as permutation_importance,
    )
    from heartglass.explainers.cohort.tree import fit_tree as fit_tree
    from heartglass.explainers.comparison import compare as compare
    from heartglass.explainers.editing.what_if import what_if as what_if
    from heartglass.explainers.gradient.learned_filters import extract_filters as extract_filters
    from heartglass.explainers.registry import explain as explain
    from heartglass.formats import read as read
    from heartglass.grading.grade import grade as grade
    from heartglass.holter.scanning import scan as scan
    from heartglass.interpretation.interpret import interpret as interpret
    from heartglass.models.loading import load_model as load_model
    from heartglass.models.model import Model as Model
    from heartglass.models.published.registry import import_model as import_model
    from heartglass.models.wrapping import wrap as wrap
    from heartglass.tabular.risk import risk as risk
    from heartglass.tabular.serialization import load_risk_model as load_risk_model
    from heartglass.training.train import train as train
    from heartglass.validation.audit import audit as audit
    from heartglass.validation.recalibration import calibrate as calibrate
    from heartglass.waves.delineation import delineate as delineate

# Each name is imported on first use, so that `import heartglass` and `--help` stay instant.
_HOMES = {
    "Cohort": "datasets.cohort",
    "Ecg": "ecg",
    "Model": "models.model",
    "activation_maps": "explainers.cohort.batch_cam",
    "audit": "validation.audit",
    "calibrate": "validation.recalibration",
    "compare": "explainers.comparison",
    "delineate": "waves.delineation",
    "edit": "edits.editing",
    "explain": "explainers.registry",
    "explain_bands": "explainers.cohort.band_attribution",
    "explain_cohort": "explainers.cohort.mean_attribution",
    "extract_filters": "explainers.gradient.learned_filters",
    "fit_tree": "explainers.cohort.tree",
    "grade": "grading.grade",
    "import_model": "models.published.registry",
    "interpret": "interpretation.interpret",
    "load_cohort": "datasets.registry",
    "load_model": "models.loading",
    "load_risk_model": "tabular.serialization",
    "measure": "clinical.measurements",
    "permutation_importance": "explainers.cohort.permutation",
    "read": "formats",
    "risk": "tabular.risk",
    "run_batch": "batch.runner",
    "scan": "holter.scanning",
    "train": "training.train",
    "what_if": "explainers.editing.what_if",
    "wrap": "models.wrapping",
}
__all__ = ["HeartglassError"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'heartglass' has no attribute {name!r}")
    return getattr(importlib.import_module(f"heartglass.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
