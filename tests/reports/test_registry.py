from pkgutil import resolve_name

import pytest

from heartglass.reports.registry import CHART_LISTS, PAGE_RENDERERS, PLOT_FUNCTIONS


@pytest.mark.parametrize(
    ("class_path", "function_path"),
    [*PAGE_RENDERERS.items(), *PLOT_FUNCTIONS.items(), *CHART_LISTS.items()],
)
def test_registered_import_paths_resolve(class_path, function_path):
    cls = resolve_name(class_path)
    assert f"{cls.__module__}.{cls.__name__}" == class_path
    assert callable(resolve_name(function_path))
