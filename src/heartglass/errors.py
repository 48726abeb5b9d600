"""The user-facing exception type and shared argument validation."""

import difflib
import importlib.util
from collections.abc import Iterable


class HeartglassError(Exception):
    """Base of every error that a user can cause. The message gives the cause and the remedy."""


def check_choice(name: str, value: object, allowed: Iterable[str]) -> None:
    """Raise unless `value`, the argument for the parameter `name`, is in `allowed`."""
    choices = list(allowed)
    if value in choices:
        return
    choice_by_lowercase = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(str(value).lower(), choice_by_lowercase, n=1)
    hint = f" Did you mean {choice_by_lowercase[matches[0]]!r}?" if matches else ""
    raise HeartglassError(f"{name} must be one of {', '.join(choices)}; got {value!r}.{hint}")


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Raise with installation instructions if the optional dependency `module` is missing."""
    if importlib.util.find_spec(module) is None:
        raise HeartglassError(
            f"{purpose} needs {module}, which is not installed. "
            f'In the Heartglass source directory, run: pip install ".[{extra}]"'
        )
