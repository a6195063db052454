"""Graphs from Python objects: records and NetworkX."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from gofa.errors import GofaError
from gofa.graphs.building.builder import write_graph
from gofa.graphs.properties import PROPERTY_PREFIX
from gofa.graphs.storage import StoredGraph
from gofa.ingestion.readers.assembly import GraphInputs, assemble_graph
from gofa.ingestion.readers.options import EDGE_OPTIONS, NODE_OPTIONS, ReadOptions
from gofa.ingestion.readers.records import to_text_array, wrap_records
from gofa.ingestion.readers.tables import Table

if TYPE_CHECKING:
    import networkx

Records = Iterable[Mapping[str, Any]]
GRAPH_ATTRIBUTES = ("label", "split", "question", "answer")


class GraphAttributes(NamedTuple):
    """The attributes of one graph, of its nodes and of its edges."""

    graph: dict[str, Any]
    nodes: list[dict[str, Any]]
    edges: list[dict[str, Any]]


def tabulate_records(records: Records, origin: str) -> pa.Table:
    rows = list(records)
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: _convert_column(name, [row.get(name) for row in rows], origin) for name in names})


def _convert_column(name: str, values: list[Any], origin: str) -> Any:
    if name in ("label", "answer"):
        return to_text_array(values, origin, range(1, len(values) + 1), name)
    if name.startswith(PROPERTY_PREFIX):
        with suppress(pa.ArrowException, OverflowError):  # values of mixed types become text
            return pa.array(values)
    if name == "nodes":
        return [None if value is None else [str(item) for item in value] for value in values]
    return [value if value is None or name == "at_node" else str(value) for value in values]


def from_records(nodes: Records, edges: Records, **options: Any) -> StoredGraph:
    names = ("relations", "labels", "parts", "questions")
    tables = {name: tabulate_records(options.pop(name, None) or (), name) for name in names}
    return write_graph(tabulate_records(nodes, "nodes"), tabulate_records(edges, "edges"), **tables, **options)


def parse_object_options(settings: dict[str, Any], attributes: Mapping[str, Any]) -> ReadOptions:
    """Validate `settings`. The default `label_kind` is the one that an export stored in `attributes`."""
    options = ReadOptions().with_options({"label_kind": attributes.get("label_kind")} | settings)
    options.check_applicable("a Python object", *NODE_OPTIONS, *EDGE_OPTIONS)
    return options


def make_label_tables(attributes: Mapping[str, Any]) -> list[Table]:
    classes = [{"label": name, "description": text} for name, text in attributes.get("label_descriptions", {}).items()]
    return [wrap_records(enumerate(classes), "the labels")] if classes else []


def from_attributes(
    graphs: Sequence[GraphAttributes], is_collection: bool, inputs: GraphInputs, settings: dict[str, Any]
) -> StoredGraph:
    if not graphs:
        raise GofaError("the list of graphs is empty")
    options = parse_object_options(settings, graphs[0].graph)
    parts, nodes, edges = [], [], []
    for position, (attributes, graph_nodes, graph_edges) in enumerate(graphs):
        part = {"graph": attributes.get("name") or position} if is_collection else {}
        parts.append({name: attributes[name] for name in GRAPH_ATTRIBUTES if name in attributes} | part)
        nodes += [node | part for node in graph_nodes]
        edges += [edge | part for edge in graph_edges]
    if not nodes:
        raise GofaError("the graph has no nodes")
    inputs.nodes = [(wrap_records(enumerate(nodes), "the table of nodes"), options)]
    inputs.edges = [(wrap_records(enumerate(edges), "the table of edges"), options)]
    inputs.graphs = [wrap_records(enumerate(parts), "the list of graphs")] if is_collection else []
    inputs.labels = make_label_tables(graphs[0].graph)
    return assemble_graph(inputs, options)


def from_networkx(graph: "networkx.Graph | Sequence[networkx.Graph]", **settings: Any) -> StoredGraph:
    import networkx

    members = [graph] if isinstance(graph, networkx.Graph) else list(graph)
    if len({member.is_directed() for member in members}) > 1:
        raise GofaError("some of the graphs are directed and some are not")
    graphs = []
    for member in members:
        if repeated := [name for name, count in Counter(map(str, member)).items() if count > 1]:
            raise GofaError(f"id {repeated[0]!r} is repeated: two nodes have the same string form")
        nodes = [data | {"id": str(node)} for node, data in member.nodes(data=True)]
        edges = [data | {"source": str(u), "target": str(v)} for u, v, data in member.edges(data=True)]
        graphs.append(GraphAttributes(member.graph, nodes, edges))
    inputs = GraphInputs(directed=any(member.is_directed() for member in members))
    return from_attributes(graphs, not isinstance(graph, networkx.Graph), inputs, settings)
