"""The FastAPI application: routers, middleware and error responses."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from heartglass.errors import HeartglassError
from heartglass.interpretation.finding_text import capitalize_initial
from heartglass.reports.templating import NOTICE
from heartglass.version import __version__
from heartglass.web.address import ServerAddress
from heartglass.web.middleware import SecurityMiddleware
from heartglass.web.routes import api, exam_page, pages
from heartglass.web.routes.rendering import render_response
from heartglass.web.services.messages import format_reader_message, format_validation_error
from heartglass.web.state import AppState
from heartglass.web.storage.database import ConflictError, NotFoundError, sanitize_line
from heartglass.web.storage.events import StaleRevisionError

_STATUS_BY_ERROR_TYPE: dict[type, int] = {
    NotFoundError: 404,
    ConflictError: 409,
    StaleRevisionError: 409,
}
_MAX_VALIDATION_ERRORS = 5


def create_app(state: AppState, address: ServerAddress) -> FastAPI:
    app = FastAPI(
        title="Heartglass reading room",
        description=NOTICE,
        version=__version__,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        # Requests contain tokens and patient codes, so ignore the environment's tracing settings.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    app.state.app_state, app.state.address = state, address
    app.add_middleware(
        SecurityMiddleware, db=state.db, address=address, error_handler=_build_error_response
    )
    for error_type in (HTTPException, HeartglassError, RequestValidationError, OperationalError):
        app.add_exception_handler(error_type, _build_error_response)
    app.include_router(api.router)
    app.include_router(pages.router)
    app.include_router(exam_page.router)
    app.get("/api/health")(health)
    app.get("/health", include_in_schema=False)(health)
    app.mount("/static", StaticFiles(packages=[("heartglass.web", "static")]))
    return app


async def health() -> dict[str, str]:
    """Answers while the server runs, and needs no credential."""
    return {"status": "ok"}


def _build_error_response(request: Request, error: Exception) -> Response:
    """Return HTML if the Accept header allows it, else JSON."""
    status, headers = _STATUS_BY_ERROR_TYPE.get(type(error), 422), None
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        detail = " ".join(map(format_validation_error, error.errors()[:_MAX_VALIDATION_ERRORS]))
    elif isinstance(error, OperationalError):
        status = 503
        detail = f"The room's database failed ({error.orig}). Check the disk and retry."
    else:
        detail = capitalize_initial(format_reader_message(str(error)))
    response: Response
    if "text/html" not in request.headers.get("accept", ""):
        body: dict[str, object] = {"detail": sanitize_line(detail)}
        if isinstance(error, StaleRevisionError):
            body |= {"detail": capitalize_initial(sanitize_line(str(error)))}
            body |= {"changes": [change.model_dump() for change in error.changes]}
        response = JSONResponse(body, status)
    elif status == 401:
        response = render_response("signin.html", status=status, problem=None)
    else:
        response = render_response("error.html", status=status, problem=sanitize_line(detail))
    response.headers.update(headers or {})
    return response
