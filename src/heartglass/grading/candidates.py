"""The methods to grade: built-in methods, user-supplied functions and the two controls."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from heartglass.errors import HeartglassError, check_choice
from heartglass.explainers import aggregation
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.default import EVALUATIONS, OVER
from heartglass.explainers.partition import PARTITION_SCHEMES
from heartglass.explainers.registry import METHODS, list_applicable_methods, run_method
from heartglass.explainers.removal import REMOVALS
from heartglass.explainers.result import Explanation
from heartglass.models.model import Model

# Returns an attribution map: (leads, samples), or (samples,) if it has no lead resolution.
Candidate = Callable[[ExplanationContext, str], np.ndarray]
# Names such as "occlusion:zero", functions, or a mapping from display names to either.
MethodSelection = str | Iterable[str | Callable[..., Any]] | Mapping[str, str | Callable[..., Any]]

_METHODS_WITHOUT_MAP = ("contextual", "counterfactual", "neighbours")
_MIN_METHOD_COUNT = 10
# Below the defaults of `explain`, for speed. The "seeds" stability check measures the added
# variance. Shapley has the default explanation's budget, so that the two share their passes.
_SAMPLING_OPTIONS: dict[str, dict[str, Any]] = {
    "shapley": {"evaluations": EVALUATIONS},
    "lime": {"evaluations": 288},
    "smoothgrad": {"samples": 16},
    "integrated-gradients": {"steps": 24},
}
_REQUIRED_VARIANTS = ("occlusion:normal", "occlusion:zero")
_FALLBACK_VARIANTS = ("occlusion:windows", "shapley:normal", "shapley:zero", "lime:normal")


def _generate_random_map(request: ExplanationContext, target: str) -> np.ndarray:
    # The seed includes the ECG digest, so that each ECG gets a different map.
    rng = np.random.default_rng([request.seed, int(request.ecg.digest()[:16], 16)])
    return rng.standard_normal(request.ecg.signal.shape, np.float32)


def _compute_amplitude_map(request: ExplanationContext, target: str) -> np.ndarray:
    return aggregation.compute_amplitude_map(request.ecg)


CONTROLS: dict[str, Candidate] = {
    "random": _generate_random_map,
    "amplitude": _compute_amplitude_map,
}


def list_default_methods(model: Model) -> list[str]:
    """List the applicable methods that return a map, padded with variants to the minimum count."""
    names = [
        "default",
        *(name for name in list_applicable_methods(model) if name not in _METHODS_WITHOUT_MAP),
        *_REQUIRED_VARIANTS,
    ]
    return names + list(_FALLBACK_VARIANTS[: max(_MIN_METHOD_COUNT - len(names), 0)])


def build_candidates(methods: MethodSelection) -> dict[str, Candidate]:
    """Return the candidates by name, followed by the controls."""
    if not isinstance(methods, Mapping):
        items = [methods] if isinstance(methods, str) or callable(methods) else list(methods)
        methods = {m if isinstance(m, str) else getattr(m, "__name__", "own"): m for m in items}
        if len(methods) < len(set(items)):
            raise HeartglassError(
                '`methods` has a duplicate name. Pass a mapping: {"first": f, "second": g}.'
            )
    candidates: dict[str, Candidate] = {}
    for name, method in methods.items():
        if name in CONTROLS and method != name:
            raise HeartglassError(
                f"`methods`: {name!r} is the name of a control. Rename the method."
            )
        if name not in CONTROLS:
            candidates[name] = (
                partial(_call_custom_method, method)
                if callable(method)
                else _parse_builtin_method(str(method))
            )
    return candidates | CONTROLS


def _parse_builtin_method(name: str) -> Candidate:
    """Parse "method:variant:...", where each variant sets `over`, `removal` or `rule`."""
    if name.strip().lower() == "default":
        return lambda request, target: _extract_attribution(run_method(request, target, None))
    method, *variants = (variant.strip() for variant in name.lower().split(":"))
    check_choice("a method to grade", method, [m for m in METHODS if m not in _METHODS_WITHOUT_MAP])
    options = dict(_SAMPLING_OPTIONS.get(method, {}))
    option_by_variant: dict[str, str] = {}
    if method in aggregation.MASKING_METHODS:
        options["over"], option_by_variant = OVER, dict.fromkeys(PARTITION_SCHEMES, "over")
    if method in (*aggregation.MASKING_METHODS, "integrated-gradients", "deep-shap"):
        option_by_variant |= dict.fromkeys(REMOVALS, "removal")
    if method == "lrp":
        option_by_variant = dict.fromkeys(("epsilon", "gamma", "alpha-beta", "composite"), "rule")
    if variants and not option_by_variant:
        raise HeartglassError(f"{method} has no variants; got {name!r}. Pass a function instead.")
    for variant in variants:
        check_choice(f"a variant of {method}", variant, option_by_variant)
        options[option_by_variant[variant]] = variant
    if options.get("over") == "windows":
        options.pop("evaluations", None)
    return lambda request, target: _extract_attribution(
        run_method(request, target, method, **options)
    )


def _extract_attribution(result: Explanation) -> np.ndarray:
    attribution = aggregation.compute_sample_map(result, to_sum=True)
    return attribution if aggregation.get_map_resolution(result)[0] else attribution.sum(axis=0)


def _call_custom_method(
    function: Callable[..., Any], request: ExplanationContext, target: str
) -> np.ndarray:
    """Call `function(model, ecg, target)`, with `seed=` if it has that parameter."""
    seed = {"seed": request.seed} if "seed" in inspect.signature(function).parameters else {}
    returned = function(request.model, request.ecg, target, **seed)
    if isinstance(returned, Explanation):
        return _extract_attribution(returned)
    attribution, shape = np.asarray(returned), request.ecg.signal.shape
    if attribution.shape not in (shape, shape[1:]) or attribution.dtype.kind not in "fiub":
        raise HeartglassError(
            f"a method must return an array of shape {shape} or {shape[1:]}, or an Explanation; "
            f"got {type(returned).__name__} of shape {attribution.shape}."
        )
    if not np.isfinite(attribution).all():
        raise HeartglassError("the method returned NaN or infinity. Return 0 in gaps.")
    return attribution.astype(float)
