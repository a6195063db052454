"""The command `serve`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

from gofa.cli.evaluation import QueryModelOption
from gofa.cli.options import with_loading, with_settings
from gofa.cli.output import ModelArgument
from gofa.data.source_settings import SourceSettings, TaskSettings
from gofa.errors import GofaError
from gofa.progress import show_progress
from gofa.serving.access import KEY_VARIABLE, AccessPolicy, format_url_host
from gofa.serving.limits import DEFAULT_MAX_BATCH, DEFAULT_MAX_QUEUE

app = typer.Typer()


@app.command()
@with_settings(TaskSettings, only=("hops", "nodes_per_hop", "max_nodes", "wording", "instruction", "evidence"))
@with_loading
def serve(
    model: ModelArgument,
    graph: Annotated[str, typer.Argument(metavar="GRAPH", help="A prepared directory, a file or a published name.")],
    host: Annotated[str, typer.Option(help="Any address but loopback needs a key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 8000,
    key: Annotated[
        str | None, typer.Option(envvar=KEY_VARIABLE, help="The API key. The variable keeps it out of ps.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A proxy's host name to answer on loopback. Needs a key.")
    ] = None,
    max_batch: Annotated[int, typer.Option(min=1, help="The generation batch size.")] = DEFAULT_MAX_BATCH,
    max_queue: Annotated[int, typer.Option(min=1, help="The limit on open requests.")] = DEFAULT_MAX_QUEUE,
    query_model: QueryModelOption = None,
    *,
    settings: dict[str, Any],
    loading: dict[str, Any],
) -> None:
    """Answer questions about a graph over HTTP: /ask, /embed, OpenAI's /v1/chat/completions, and a page at /."""
    access = AccessPolicy(host, key, allow_host or ())
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise GofaError("gofa serve needs FastAPI and uvicorn, which the extra `serve` installs")
    SourceSettings(**settings)  # checks their limits
    with access.listen(port) as listener:
        from gofa.data.source import open_graph

        loaded_graph = open_graph(graph)
        with show_progress("Loading the model"):
            from gofa.api.gofa import Gofa
            from gofa.serving.engine import ServingEngine
            from gofa.serving.server import Server

            loaded_model = Gofa.from_pretrained(model, **loading)
            engine = ServingEngine(loaded_model, loaded_graph, settings, max_batch, max_queue, query_model)
        engine.warm_up()
        typer.echo(f"Serving on http://{format_url_host(host)}:{listener.getsockname()[1]} (Ctrl+C stops it)", err=True)
        model_name = Path(model).resolve().name if Path(model).is_dir() else model
        graph_name = loaded_graph.name or (Path(graph).resolve().stem if Path(graph).exists() else graph)
        Server(engine, access, model_name, graph_name).serve_on(listener)
