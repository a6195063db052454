"""The HTTP server: timeouts for stalled connections, and a shutdown that answers every open request."""

import asyncio
import socket
from types import FrameType
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from gofa.serving import limits
from gofa.serving.access import AccessPolicy
from gofa.serving.app import create_app
from gofa.serving.engine import ServingEngine

_FLUSH_SECONDS = 1.0


class _TimeoutProtocol(H11Protocol):
    """Aborts a connection whose headers do not arrive, or whose client stops reading. uvicorn limits neither."""

    _header_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._restart_header_timer()

    def on_response_complete(self) -> None:
        self._restart_header_timer()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._write_timer = self.loop.call_later(limits.WRITE_TIMEOUT_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer:
            self._write_timer.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for timer in filter(None, (self._header_timer, self._write_timer)):
            timer.cancel()

    def _restart_header_timer(self) -> None:
        if self._header_timer:
            self._header_timer.cancel()
        self._header_timer = self.loop.call_later(limits.HEADER_TIMEOUT_SECONDS, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()  # flushes a response that is still being sent
            self._header_timer = self.loop.call_later(limits.WRITE_TIMEOUT_SECONDS, self.transport.abort)


class Server(uvicorn.Server):
    """`model_name` and `graph_name` are the names that clients see."""

    def __init__(self, engine: ServingEngine, access: AccessPolicy, model_name: str, graph_name: str = "graph") -> None:
        app = create_app(engine, access, model_name, graph_name)
        options: dict[str, Any] = {"log_config": None, "access_log": False, "server_header": False}
        super().__init__(uvicorn.Config(app, http=_TimeoutProtocol, ws="none", lifespan="off", **options))
        self.engine = engine

    def serve_on(self, listener: socket.socket) -> None:
        """Serve until SIGINT or SIGTERM, or until `should_exit` is set."""
        with self.engine.running():
            self.run([listener])

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's handler, this neither raises the signal again nor cancels requests at a second one."""
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Let open requests finish for a grace period, fail the rest with 503, then drop stalled connections."""
        loop = asyncio.get_running_loop()
        loop.call_later(limits.SHUTDOWN_GRACE_SECONDS, self.engine.close)
        loop.call_later(limits.SHUTDOWN_GRACE_SECONDS + _FLUSH_SECONDS, self._abort_connections)
        await super().shutdown(sockets)

    def _abort_connections(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()
