"""`compare`: several explanation methods on one ECG."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from heartglass.ecg import Ecg
from heartglass.ecg.filters import compute_moving_average
from heartglass.errors import HeartglassError, check_choice
from heartglass.explainers.aggregation import compute_correlation, compute_sample_map
from heartglass.explainers.context import NotApplicableError
from heartglass.explainers.registry import (
    METHODS,
    check_applicable,
    choose_target,
    create_context,
    get_method_options,
    run_method,
)
from heartglass.explainers.result import Explanation
from heartglass.models.model import Model
from heartglass.results import Provenance, Result

if TYPE_CHECKING:
    import pandas as pd

# One or two methods of each family.
DEFAULT_METHODS = ("shapley", "occlusion", "saliency", "integrated-gradients", "grad-cam", "lrp")
_SMOOTHING_S = 0.1


@dataclass(frozen=True, eq=False, kw_only=True)
class MethodComparison(Result):
    """`explanations` by method; `refused` has the error message of each inapplicable method.

    `agreement` is the pairwise correlation of the maps' smoothed absolute time profiles.
    """

    target: str
    explanations: dict[str, Explanation]
    refused: dict[str, str]
    agreement: pd.DataFrame
    provenance: Provenance


def compare(
    model: Model,
    ecg: Ecg,
    target: str | None = None,
    methods: Sequence[str] = DEFAULT_METHODS,
    *,
    seed: int = 0,
    **options: Any,
) -> MethodComparison:
    """Explain one ECG with several methods. Each option is passed to the methods that accept it."""
    import pandas as pd

    methods = list(dict.fromkeys([methods] if isinstance(methods, str) else methods))
    for method in methods or [None]:  # type: ignore[list-item]
        check_choice("method", method, METHODS)
    context = create_context(model, ecg, seed)
    target = choose_target(context, target)
    option_names, explanations, refused = {}, {}, {}
    for method in methods:
        try:
            check_applicable(model, method)
            option_names[method] = get_method_options(method)
        except NotApplicableError as error:
            refused[method] = str(error)
    # Unmatched options go to a method that validates its own, or may belong to a refused one.
    unmatched = set(options).difference(*(names or () for names in option_names.values()))
    if unmatched and not refused and None not in option_names.values():
        raise HeartglassError(f"none of {', '.join(methods)} takes {', '.join(sorted(unmatched))}.")
    for method, names in option_names.items():
        method_options = {name: options[name] for name in options if name in (names or unmatched)}
        try:
            explanations[method] = run_method(context, target, method, **method_options)
        except NotApplicableError as error:
            refused[method] = str(error)
    if not explanations:
        raise HeartglassError(" ".join(refused.values()))
    profiles = {
        method: compute_moving_average(
            np.abs(compute_sample_map(result).sum(axis=0)), ecg.fs, _SMOOTHING_S
        )
        for method, result in explanations.items()
        if result.map is not None
    }
    table = [[compute_correlation(a, b) for b in profiles.values()] for a in profiles.values()]
    return MethodComparison(
        target=target,
        explanations=explanations,
        refused=refused,
        agreement=pd.DataFrame(table, pd.Index(profiles, name="method"), list(profiles)),
        provenance=context.build_provenance(methods=methods),
    )
