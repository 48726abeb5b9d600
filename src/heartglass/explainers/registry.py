"""`explain`, and the registry of explanation methods."""

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from heartglass.ecg import Ecg
from heartglass.errors import HeartglassError, check_choice
from heartglass.explainers import default
from heartglass.explainers.aggregation import MASKING_METHODS
from heartglass.explainers.context import ExplanationContext, NotApplicableError
from heartglass.explainers.gradient import requirements
from heartglass.explainers.masking import bands
from heartglass.explainers.options import check_options, get_option_names
from heartglass.explainers.result import Explanation
from heartglass.models.model import Model


class MethodEntry(NamedTuple):
    """A registry entry. `path` is the dotted name of the method's function, imported on first use.

    `requirement` raises `NotApplicableError` for a model that the method cannot explain.
    """

    path: str
    requirement: Callable[[Model], object] | None = None
    validates_own_options: bool = False

    def load_function(self) -> Callable[..., Explanation]:
        module, _, name = self.path.rpartition(".")
        return getattr(importlib.import_module(module), name)

    def check_requirement(self, model: Model) -> None:
        if self.requirement:
            with _disable_inference_mode():
                self.requirement(model)


METHODS = {
    "shapley": MethodEntry("heartglass.explainers.masking.perturbation.explain_shapley"),
    "lime": MethodEntry("heartglass.explainers.masking.perturbation.explain_lime"),
    "occlusion": MethodEntry("heartglass.explainers.masking.perturbation.explain_occlusion"),
    "contextual": MethodEntry("heartglass.explainers.editing.contextual.explain_contextual"),
    "saliency": MethodEntry(
        "heartglass.explainers.gradient.saliency.explain_saliency", requirements.require_gradients
    ),
    "smoothgrad": MethodEntry(
        "heartglass.explainers.gradient.saliency.explain_smoothgrad", requirements.require_gradients
    ),
    "integrated-gradients": MethodEntry(
        "heartglass.explainers.gradient.integrated_gradients.explain_integrated_gradients",
        requirements.require_gradients,
    ),
    "deep-shap": MethodEntry(
        "heartglass.explainers.gradient.integrated_gradients.explain_deep_shap",
        requirements.require_graph,
    ),
    "guided-backprop": MethodEntry(
        "heartglass.explainers.gradient.saliency.explain_guided_backprop",
        requirements.require_relus,
    ),
    "cam": MethodEntry(
        "heartglass.explainers.gradient.cam.explain_cam", requirements.require_pooled_linear_head
    ),
    "grad-cam": MethodEntry(
        "heartglass.explainers.gradient.cam.explain_grad_cam", requirements.require_convolutions
    ),
    "grad-cam++": MethodEntry(
        "heartglass.explainers.gradient.cam.explain_grad_cam_plus_plus",
        requirements.require_convolutions,
    ),
    "guided-grad-cam": MethodEntry(
        "heartglass.explainers.gradient.cam.explain_guided_grad_cam",
        requirements.require_convolutions_and_relus,
    ),
    "lrp": MethodEntry(
        "heartglass.explainers.gradient.lrp.explain_lrp", requirements.require_lrp_rules
    ),
    "attention": MethodEntry(
        "heartglass.explainers.gradient.attention.explain_attention", requirements.require_attention
    ),
    "counterfactual": MethodEntry(
        "heartglass.explainers.editing.counterfactual.explain_counterfactual",
        validates_own_options=True,
    ),
    "neighbours": MethodEntry("heartglass.explainers.cohort.neighbours.explain_neighbours"),
}


def explain(
    model: Model,
    ecg: Ecg,
    target: str | None = None,
    method: str | None = None,
    *,
    seed: int = 0,
    **options: Any,
) -> Explanation:
    """Explain the score of `target` by `model` on `ecg`. `options` are passed to `method`.

    If `target` is None, the label with the highest score is explained. If `method` is None, the
    result is the Shapley value of each wave in each lead against healthy beats (see `default`).
    """
    context = create_context(model, ecg, seed)
    return run_method(context, choose_target(context, target), method, **options)


def create_context(model: Model, ecg: Ecg, seed: int) -> ExplanationContext:
    if not isinstance(model, Model):
        raise HeartglassError(
            f"model must be a Model; got {type(model).__name__}. "
            "Make one with hg.wrap(network, ...) or hg.load_model(name)."
        )
    if not isinstance(ecg, Ecg):
        raise HeartglassError(
            f"ecg must be one Ecg; got {type(ecg).__name__}. "
            "Make one with hg.read(path) or hg.Ecg(signal, fs, leads)."
        )
    if not isinstance(seed, Integral) or seed < 0:
        raise HeartglassError(f"seed must be a whole number, 0 or more; got {seed!r}.")
    return ExplanationContext(model, ecg, int(seed))


def choose_target(context: ExplanationContext, target: str | None) -> str:
    model = context.model
    if target is None and (model.is_classifier or len(model.labels) == 1):
        unvalidated = np.isin(model.labels, model.card.unvalidated)
        return model.labels[int(np.argmax(np.where(unvalidated, -np.inf, context.scores)))]
    check_choice("target", target, model.labels)
    return str(target)


def run_method(
    context: ExplanationContext, target: str, method: str | None, **options: Any
) -> Explanation:
    """Run `method`. Calls with the same `context` share its cached beats and scores."""
    if method is None:
        options = default.fill_default_options(context, options)
        method = default.METHOD
    check_applicable(context.model, method)
    if options.get("over") == "bands":
        bands.check_band_options(method, options)
        if "removal" not in options:
            options["removal"] = default.choose_band_removal([context], target)
        return bands.explain_over_bands(context, target, method, **options)
    function = METHODS[method].load_function()
    if not METHODS[method].validates_own_options:
        check_options(method, function, options)
        if "removal" in get_option_names(function):
            options = default.fill_removal(context, target, options)
        if method in MASKING_METHODS:
            options = default.fill_wave_parts(options)
    with _suggest_alternatives(context.model, method), _disable_inference_mode():
        return default.add_baseline_note(function(context, target, **options))


def check_applicable(model: Model, method: str) -> None:
    check_choice("method", method, METHODS)
    with _suggest_alternatives(model, method):
        METHODS[method].check_requirement(model)


@contextmanager
def _suggest_alternatives(model: Model, method: str) -> Iterator[None]:
    """Append the applicable methods to the message of a `NotApplicableError`."""
    try:
        yield
    except NotApplicableError as error:
        alternatives = ", ".join(name for name in list_applicable_methods(model) if name != method)
        raise NotApplicableError(
            f"{method} cannot explain this model: {error} Methods that can: {alternatives}."
        ) from error


def _disable_inference_mode() -> AbstractContextManager[Any]:
    """Disable `torch.inference_mode()`, under which autograd records no gradient."""
    torch = sys.modules.get("torch")
    return torch.inference_mode(False) if torch else nullcontext()


def get_method_options(method: str) -> list[str] | None:
    """Return the option names of `method`, or None if it validates its own options."""
    entry = METHODS[method]
    return None if entry.validates_own_options else get_option_names(entry.load_function())


def list_applicable_methods(model: Model) -> list[str]:
    """Return the names of the methods whose requirements `model` meets."""
    names = []
    for method in METHODS:
        try:
            METHODS[method].check_requirement(model)
        except HeartglassError:
            continue
        names.append(method)
    return names
