"""Routes for the browser: HTML pages, and the fragments that their scripts fetch."""

from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from heartglass.web.address import ServerAddress
from heartglass.web.middleware import MAX_UPLOAD_MB
from heartglass.web.routes.rendering import render_fragment, render_response
from heartglass.web.schemas import WorklistQuery
from heartglass.web.services import statistics, watcher
from heartglass.web.state import AppState, CurrentReader, CurrentState
from heartglass.web.storage import claims, exams, readers, worklist

router = APIRouter(include_in_schema=False)


class WorklistPageQuery(WorklistQuery):
    """Shows unread exams by default, or all exams if there is a search term or a patient."""

    def with_default_filter(self) -> WorklistPageQuery:
        keep_filter = "show" in self.model_fields_set or self.q or self.patient
        return self if keep_filter else self.model_copy(update={"show": "unread"})

    def build_query_string(self, **overrides: int | str) -> str:
        fields = {"show": self.show, "q": self.q, "patient": self.patient, **overrides}
        return urlencode({name: value for name, value in fields.items() if value})


@router.get("/signin")
def sign_in_by_link(request: Request, state: CurrentState, token: str | None = None) -> Response:
    return (
        render_response("signin.html", problem=None)
        if token is None
        else sign_in(request, state, token)
    )


@router.post("/signin")
def sign_in(request: Request, state: CurrentState, token: Annotated[str, Form()] = "") -> Response:
    # Accepts the complete sign-in link as well as the bare token.
    cookie = readers.create_session(state.db, token.rpartition("token=")[2].strip())
    if cookie is None:
        return render_response(
            "signin.html", status=401, problem="This token is unknown, or was revoked."
        )
    address: ServerAddress = request.app.state.address
    response = RedirectResponse("/", 303)
    response.set_cookie(
        address.cookie_name,
        cookie,
        max_age=int(readers.SESSION_LIFETIME.total_seconds()),
        secure=address.url.startswith("https:"),
        httponly=True,
        samesite="lax",
    )
    return response


@router.post("/signout")
def sign_out(request: Request, state: CurrentState) -> Response:
    name = request.app.state.address.cookie_name
    readers.delete_session(state.db, request.cookies.get(name, ""))
    response = RedirectResponse("/signin", 303, {"Clear-Site-Data": '"storage"'})
    response.delete_cookie(name)
    return response


def _build_worklist_context(state: AppState, query: WorklistPageQuery) -> dict[str, Any]:
    return {
        "query": query.with_default_filter(),
        "list": worklist.query_worklist(state.db, query.with_default_filter()),
        "watch_problems": watcher.list_problems(state.db),
    }


@router.get("/")
def show_worklist(
    state: CurrentState, reader: CurrentReader, query: Annotated[WorklistPageQuery, Query()]
) -> Response:
    return render_response(
        "worklist.html",
        reader=reader,
        upload_mb=MAX_UPLOAD_MB,
        timeline=exams.list_patient_exams(state.db, query.patient.strip()),
        **_build_worklist_context(state, query),
    )


@router.get("/rows")
def show_worklist_rows(
    state: CurrentState, query: Annotated[WorklistPageQuery, Query()]
) -> Response:
    return HTMLResponse(render_fragment("rows.html", **_build_worklist_context(state, query)))


@router.get("/next")
def open_next_exam(
    state: CurrentState, reader: CurrentReader, query: Annotated[WorklistPageQuery, Query()]
) -> Response:
    """Claim the first available unread exam, or the first one after `query.after`."""
    exam = claims.claim_next_exam(state.db, reader, query)
    return RedirectResponse(f"/exams/{exam.id}" if exam else "/", 303)


@router.get("/statistics")
def show_statistics(state: CurrentState, reader: CurrentReader) -> Response:
    figures = statistics.compute_statistics(state.db)
    return render_response("statistics.html", reader=reader, statistics=figures)


@router.get("/docs")
def show_api_docs(request: Request, reader: CurrentReader) -> Response:
    """Replaces Swagger UI and ReDoc, which load scripts from a CDN."""
    return render_response("api.html", reader=reader, api=request.app.openapi())
