"""Validation of method options."""

import inspect
import math
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any

from heartglass.errors import HeartglassError, check_choice
from heartglass.explainers.partition import AggregationOptions


def get_option_names(function: Callable[..., Any]) -> list[str]:
    """Return the parameter names after `target`, expanding `**kwargs` to `AggregationOptions`."""
    parameters = list(inspect.signature(function).parameters.values())[2:]
    names = [parameter.name for parameter in parameters]
    if parameters and parameters[-1].kind is inspect.Parameter.VAR_KEYWORD:
        names[-1:] = AggregationOptions.__annotations__
    return names


def check_options(method: str, function: Callable[..., Any], names: Iterable[str]) -> None:
    allowed = [*get_option_names(function), "seed"]
    for name in names:
        check_choice(f"an option of {method}", name, allowed)


def check_count(name: str, value: object, minimum: int, maximum: int) -> None:
    if not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise HeartglassError(
            f"{name} must be a whole number from {minimum} to {maximum}; got {value!r}."
        )


def check_number(name: str, value: object, minimum: float = 0) -> None:
    if not isinstance(value, Real) or not minimum <= float(value) < math.inf:
        bound = f", {minimum:g} or more" if math.isfinite(minimum) else ""
        raise HeartglassError(f"{name} must be a number{bound}; got {value!r}.")
