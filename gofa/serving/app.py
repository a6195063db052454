"""The HTTP endpoints and the page's files."""

import time
from importlib.resources import files
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from starlette.exceptions import HTTPException

from gofa.errors import GofaError
from gofa.serving.access import AccessPolicy, HttpError
from gofa.serving.chat import ChatBody, CompletionBody, CompletionFormatter, OpenAIBody
from gofa.serving.engine import ServingEngine
from gofa.serving.jobs import EmbedParameters, JobResult
from gofa.serving.responses import build_error_response, run_job
from gofa.serving.schemas import AskBody, EmbedBody, NeighborsQuery, SearchQuery, read_body, read_query
from gofa.serving.subgraphs import build_neighbor_graph

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
PAGE_FILES = {"/": "index.html"} | {
    f"/{name}": name
    for name in ("page.css", "page.js", "api.js", "dom.js", "answers.js", "drawing.js", "vendor/cytoscape.min.js")
}
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
PUBLIC_PATHS = (*PAGE_FILES, "/health")  # these reveal nothing about the model or the graph
ENDPOINTS = (
    "POST /ask, /embed, /v1/chat/completions and /v1/completions; "
    "GET /, /graph, /graph/search, /graph/neighbors, /health and /v1/models"
)


def create_app(engine: ServingEngine, access: AccessPolicy, model_name: str, graph_name: str = "graph") -> FastAPI:
    async def check_access(request: Request) -> None:
        access.check_request(request.headers, needs_key=request.scope["path"] not in PUBLIC_PATHS)

    # FastAPI's own documentation pages load their scripts from the network.
    app = FastAPI(dependencies=[Depends(check_access)], openapi_url=None, redirect_slashes=False)
    start_time = int(time.time())

    @app.exception_handler(HttpError)
    @app.exception_handler(GofaError)
    @app.exception_handler(Exception)
    async def handle_error(_: Request, error: Exception) -> Response:
        return build_error_response(error)

    @app.exception_handler(HTTPException)
    async def handle_unknown_route(request: Request, error: HTTPException) -> Response:
        try:
            await check_access(request)
        except HttpError as access_error:
            return build_error_response(access_error)
        return build_error_response(HttpError(error.status_code, f"{error.detail}. The endpoints are {ENDPOINTS}"))

    @app.post("/ask")
    async def ask(request: Request) -> Response:
        body = await read_body(request, AskBody)
        format_chunks = _format_chunks if body.stream else None
        return await run_job(engine, request, body.to_parameters(), _format_result, format_chunks)

    @app.post("/embed")
    async def embed(request: Request) -> Response:
        body = await read_body(request, EmbedBody)
        return await run_job(engine, request, EmbedParameters(body.nodes), _format_result)

    async def run_completion(request: Request, body: OpenAIBody) -> Response:
        parameters, num_omitted_messages = body.to_parameters()
        formatter = CompletionFormatter(model_name, body, num_omitted_messages)
        format_chunks = formatter.format_chunks if body.stream else None
        return await run_job(engine, request, parameters, formatter.format_result, format_chunks)

    @app.post("/v1/chat/completions")
    async def complete_chat(request: Request) -> Response:
        return await run_completion(request, await read_body(request, ChatBody))

    @app.post("/v1/completions")
    async def complete_text(request: Request) -> Response:
        return await run_completion(request, await read_body(request, CompletionBody))

    # FastAPI runs handlers without `async` in a thread pool, so these block neither the event loop nor the model.
    @app.get("/v1/models/{name:path}")
    def get_model() -> dict[str, Any]:
        """Any name is accepted, as in a chat request."""
        graph = engine.graph_versions.get_latest().graph
        size = {"name": graph_name, "num_nodes": graph.num_nodes, "num_edges": graph.num_edges}
        return {"id": model_name, "object": "model", "created": start_time, "owned_by": "gofa", "graph": size}

    @app.get("/v1/models")
    def list_models() -> dict[str, Any]:
        return {"object": "list", "data": [get_model()]}

    @app.get("/graph")
    def get_overview() -> dict[str, Any]:
        return {"name": graph_name, "model": model_name, **engine.graph_versions.get_latest().overview}

    @app.get("/graph/search")
    def search_nodes(request: Request) -> dict[str, Any]:
        return {"nodes": engine.graph_versions.get_latest().search_nodes(read_query(request, SearchQuery).text)}

    @app.get("/graph/neighbors")
    def get_neighbors(request: Request) -> dict[str, Any]:
        query, served_graph = read_query(request, NeighborsQuery), engine.graph_versions.get_latest()
        return build_neighbor_graph(served_graph.graph, query.id, query.offset, served_graph.hidden)

    @app.get("/health")
    async def get_health() -> dict[str, Any]:
        return {"status": "ok", "requests": engine.num_open}

    async def get_page_file(request: Request) -> Response:
        name = PAGE_FILES[request.scope["path"]]
        content = files("gofa.serving").joinpath("page", name).read_bytes()
        return Response(content, media_type=_MEDIA_TYPES[name.rpartition(".")[2]], headers=PAGE_HEADERS)

    for path in PAGE_FILES:
        app.get(path)(get_page_file)
    return app


def _format_result(result: JobResult) -> dict[str, Any]:
    return result.fields


def _format_chunks(event: str | JobResult) -> list[dict[str, Any] | str]:
    return [{"text": event}] if isinstance(event, str) else [{"text": event.unsent_text}, event.fields]
