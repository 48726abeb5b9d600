"""The Uvicorn server, which binds to the loopback interface only."""

import socket

import uvicorn

from heartglass.errors import HeartglassError
from heartglass.web.address import LOOPBACK, ServerAddress
from heartglass.web.app import create_app
from heartglass.web.state import AppState

_SHUTDOWN_TIMEOUT_S = 10


def open_listener(port: int) -> socket.socket:
    """Bind to `port`, or to a free port if it is 0."""
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise HeartglassError(
            f"port {port} cannot be used ({cause}). Choose another --port."
        ) from None
    # Accepted sockets inherit TCP_NODELAY. Without it, a delayed ACK adds 40 ms per response.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def create_server(state: AppState, address: ServerAddress) -> uvicorn.Server:
    """The access log is disabled, since URLs contain tokens and patient search terms."""
    config = uvicorn.Config(
        create_app(state, address),
        access_log=False,
        log_level="warning",
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
    )
    return uvicorn.Server(config)
