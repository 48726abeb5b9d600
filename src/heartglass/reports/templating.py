"""The Jinja environment. Autoescaping is on, because pages include user-supplied text."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from heartglass.clinical.vocabulary import get_display_name
from heartglass.reports.drawing import format_drawing_css
from heartglass.version import __version__

NOTICE = "Heartglass is research software, not a medical device."


@cache
def get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("heartglass.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(version=__version__, notice=NOTICE, drawing_css=format_drawing_css())
    environment.filters["plain_name"] = get_display_name
    return environment


def render_template(template: str, **context: Any) -> str:
    """Render a file of `templates/`. Pages extend base.html and set `title` and `content`."""
    return get_environment().get_template(template).render(**context)
