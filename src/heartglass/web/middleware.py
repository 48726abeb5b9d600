"""ASGI middleware that checks host, credentials, origin and body size before routing."""

from collections.abc import Callable
from dataclasses import dataclass

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from heartglass.web.address import ServerAddress
from heartglass.web.storage import readers
from heartglass.web.storage.database import Database

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'; style-src 'self'"
)
PUBLIC_PATHS = ("/signin", "/health", "/api/health")
MAX_UPLOAD_MB, MAX_BODY_MB = 100, 1
_SECURITY_HEADERS = {
    "Content-Security-Policy": CONTENT_SECURITY_POLICY,
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With no-referrer, browsers send same-origin form posts with "Origin: null".
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class SecurityMiddleware:
    app: ASGIApp
    db: Database
    address: ServerAddress
    error_handler: Callable[[Request, HTTPException], Response]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope)
        try:
            await self._check_request(request)
            receive = _limit_body_size(request, receive)
        except HTTPException as error:
            await self.error_handler(request, error)(scope, receive, send_with_headers)
        else:
            await self.app(scope, receive, send_with_headers)

    async def _check_request(self, request: Request) -> None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if not self.address.is_allowed_host(host):
            raise HTTPException(
                400, "This is not the room's address. For a proxy, see --public-url."
            )
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        has_token = scheme.lower() == "bearer"
        needs_reader = request.scope["path"] not in PUBLIC_PATHS
        if needs_reader:
            cookie = request.cookies.get(self.address.cookie_name, "")
            authenticate, secret = (
                (readers.authenticate_token, token)
                if has_token
                else (readers.authenticate_cookie, cookie)
            )
            request.state.reader = await run_in_threadpool(authenticate, self.db, secret.strip())
            if request.state.reader is None:
                detail = "Sign in, or send a reader's token as Authorization: Bearer TOKEN."
                raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
        # CSRF check: browsers attach the cookie to cross-site requests, but also send Origin.
        is_same_origin = origin in (f"http://{host}", self.address.url)
        is_api_client = origin is None and (has_token or not needs_reader)
        if request.method not in ("GET", "HEAD") and not (is_same_origin or is_api_client):
            raise HTTPException(403, "This request is not from the room's own pages. Use a token.")


def _limit_body_size(request: Request, receive: Receive) -> Receive:
    limit_mb = MAX_UPLOAD_MB if request.scope["path"] == "/api/exams" else MAX_BODY_MB
    too_large = HTTPException(
        413, f"The limit for this request is {limit_mb} MB. Send less at once."
    )
    if int(request.headers.get("content-length", 0)) > limit_mb * 1e6:
        raise too_large
    byte_count = 0

    async def receive_with_limit() -> Message:
        nonlocal byte_count
        message = await receive()
        byte_count += len(message.get("body", b""))
        if byte_count > limit_mb * 1e6:
            raise too_large
        return message

    return receive_with_limit
