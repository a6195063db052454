"""`gofa update`."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from gofa.cli.graphs import prepare
from gofa.cli.output import print_metrics
from gofa.errors import GofaError

app = typer.Typer()
_PREPARE_ONLY_PARAMETERS = ("context", "out", "root", "graphs")


def update(
    context: typer.Context,
    directory: Annotated[Path, Argument(metavar="GRAPH", help="The prepared graph to change.")],
    delete_nodes: Annotated[
        list[Path] | None, Option(metavar="FILE", help="The ids of nodes to delete, with their edges.")
    ] = None,
    delete_edges: Annotated[
        list[str] | None, Option(metavar="FILE", help="Edges to delete: source, target[, text].")
    ] = None,
    **options: Any,
) -> None:
    """Add, replace and delete nodes and edges of a prepared graph, atomically.

    The options that the graph was prepared with apply, unless they are given again.
    """
    from gofa.graphs import Graph
    from gofa.graphs.storage import is_prepared_graph

    if not is_prepared_graph(directory.expanduser()):
        raise GofaError(f"{directory} is not a prepared graph: create one with `gofa prepare ... --out DIR`")
    as_json = options.pop("as_json")
    sources = {name: context.get_parameter_source(name) for name in options}
    explicit = {name: options[name] for name, source in sources.items() if source and source.name != "DEFAULT"}
    graph = Graph.open(directory).update(
        delete_nodes=delete_nodes or None, delete_edges=delete_edges or None, **explicit
    )
    totals = {"nodes": graph.num_nodes, "edges": graph.num_edges, "fingerprint": graph.fingerprint}
    print_metrics(graph.header.last_update | totals, as_json)


def _add_reader_options() -> None:
    """Give `update` the reader options of `prepare`, which typer finds in the signature."""
    *parameters, _ = inspect.signature(update).parameters.values()
    parameters += [
        parameter
        for name, parameter in inspect.signature(prepare).parameters.items()
        if name not in _PREPARE_ONLY_PARAMETERS
    ]
    update.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    update.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


_add_reader_options()
app.command()(update)
