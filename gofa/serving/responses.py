"""Submits a job, cancels it if the client disconnects, and sends its result as JSON or server-sent events."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from fastapi import Request, Response
from fastapi.responses import JSONResponse, StreamingResponse

from gofa.errors import GofaError
from gofa.serving import limits
from gofa.serving.access import HttpError
from gofa.serving.engine import ServingEngine
from gofa.serving.jobs import AskParameters, EmbedParameters, JobEvent, JobResult, ServingJob

_ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error", 503: "server_error"}
_ERROR_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "5"},
}
_STREAM_HEADERS = {"X-Accel-Buffering": "no", "Cache-Control": "no-cache"}
_HEARTBEAT = ": waiting\n\n"  # a comment, which clients ignore; it tells a slow answer from a hung server
_watchers: set[asyncio.Task[None]] = set()  # the event loop holds tasks only weakly


def _format_error(error: Exception) -> tuple[int, dict[str, Any]]:
    """Return the HTTP status, and the body in OpenAI's format. An internal error's message is not disclosed."""
    if not isinstance(error, HttpError):
        is_user_error = isinstance(error, GofaError)
        error = HttpError(400, str(error)) if is_user_error else HttpError(500, "the server failed; see its log")
    error_type = _ERROR_TYPES.get(error.status, "invalid_request_error")
    return error.status, {"error": {"message": str(error), "type": error_type, "param": error.param, "code": None}}


def build_error_response(error: Exception) -> Response:
    status, body = _format_error(error)
    return JSONResponse(body, status, _ERROR_HEADERS.get(status))


async def run_job(
    engine: ServingEngine,
    request: Request,
    parameters: AskParameters | EmbedParameters,
    format_result: Callable[[JobResult], dict[str, Any]],
    format_chunks: Callable[[str | JobResult], Iterable[dict[str, Any] | str]] | None = None,
) -> Response:
    """With `format_chunks`, respond with a stream. It waits for the first event, so an invalid job gets its status."""
    events: asyncio.Queue[JobEvent] = asyncio.Queue()
    loop = asyncio.get_running_loop()
    job = ServingJob(parameters, partial(_enqueue_event, loop, events))
    engine.submit(job)

    async def abandon_when_closed() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        engine.abandon(job)
        events.put_nowait(HttpError(499, "the client disconnected"))

    _watchers.add(watcher := asyncio.create_task(abandon_when_closed()))
    watcher.add_done_callback(_watchers.discard)
    first_event = await (_wait_for_event(events) if format_chunks else events.get())
    if isinstance(first_event, Exception):
        return build_error_response(first_event)
    if format_chunks is None:
        assert isinstance(first_event, JobResult)
        return JSONResponse(format_result(first_event))

    async def stream_events(event: JobEvent | None) -> AsyncIterator[str]:
        while not isinstance(event, Exception):
            yield _HEARTBEAT if event is None else "".join(map(_format_event, format_chunks(event)))
            if isinstance(event, JobResult):
                return
            event = await _wait_for_event(events)
        yield _format_event(_format_error(event)[1])

    return StreamingResponse(stream_events(first_event), media_type="text/event-stream", headers=_STREAM_HEADERS)


async def _wait_for_event(events: asyncio.Queue[JobEvent]) -> JobEvent | None:
    """Return None if a heartbeat is due first."""
    with suppress(TimeoutError):
        async with asyncio.timeout(limits.HEARTBEAT_SECONDS):
            return await events.get()
    return None


def _enqueue_event(loop: asyncio.AbstractEventLoop, events: asyncio.Queue[JobEvent], event: JobEvent) -> None:
    if not loop.is_closed():
        loop.call_soon_threadsafe(events.put_nowait, event)


def _format_event(chunk: dict[str, Any] | str) -> str:
    return f"data: {chunk if isinstance(chunk, str) else json.dumps(chunk)}\n\n"
