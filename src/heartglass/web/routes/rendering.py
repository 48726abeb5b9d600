"""Jinja rendering of HTML responses, with a strict Content Security Policy (CSP)."""

import base64
import hashlib
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader
from markupsafe import Markup
from starlette.responses import HTMLResponse

from heartglass.reports.templating import get_environment, render_template
from heartglass.web.middleware import CONTENT_SECURITY_POLICY
from heartglass.web.schemas import ReportFragments


def _build_csp_header(style: str) -> dict[str, str]:
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return {"Content-Security-Policy": f"{CONTENT_SECURITY_POLICY} 'sha256-{digest}'"}


@cache
def _get_environment() -> Environment:
    return get_environment().overlay(loader=PackageLoader("heartglass.web"))


@cache
def _load_styles() -> tuple[str, str]:
    return render_template("style.css"), _get_environment().get_template("room.css").render()


def render_fragment(template: str, **context: Any) -> str:
    return _get_environment().get_template(template).render(**context)


def render_response(
    template: str, *, report: ReportFragments | None = None, status: int = 200, **context: Any
) -> HTMLResponse:
    """The CSS is inlined, because the sign-in page cannot load authenticated static files."""
    shared, own = _load_styles()
    style = f"{report.style if report else shared}\n{own}"
    html = render_fragment(template, style=Markup(style), report=report, **context)
    return HTMLResponse(html, status, _build_csp_header(style))
