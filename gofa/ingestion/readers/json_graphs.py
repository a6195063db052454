"""Whole graphs as JSON objects that list nodes and edges: the original GOFA format, node-link data, and their kin."""

from collections.abc import Iterator, Mapping
from itertools import chain, product
from typing import Any

import pyarrow as pa

from gofa.errors import GofaError
from gofa.graphs.building.rows import abbreviate, attach_origin
from gofa.graphs.storage import StoredGraph
from gofa.ingestion.readers.assembly import GraphInputs, assemble_graph
from gofa.ingestion.readers.json_paths import flatten_record, iter_records, list_entries, wrap_json_records
from gofa.ingestion.readers.options import ReadOptions
from gofa.ingestion.readers.records import format_scalar
from gofa.ingestion.readers.shards import Shard, infer_shard_splits
from gofa.ingestion.readers.tables import fold_name
from gofa.progress import track_progress

Record = dict[str, Any]
_NODE_KEYS, _TRIPLE_KEYS = ("node", "nodes", "vertices", "entities"), ("triples", "triplets", "graph_dict")
_RELATION_KEYS = ("relations", "relationships", *_TRIPLE_KEYS)
_EDGE_KEYS, _WRAPPER_KEYS = ("edge", "edges", "links", *_RELATION_KEYS), ("graph", "graphs", "elements", "data")
_USED_KEYS = (*_WRAPPER_KEYS, "id", "split", "question", "complete", "directed", "multigraph")


def _find_key(graph: Mapping[str, Any], keys: tuple[str, ...]) -> str | None:
    return next((key for key in keys if isinstance(graph.get(key), list | dict)), None)


def find_json_graphs(record: Mapping[str, Any], max_depth: int = 3) -> list[Record]:
    """`record` if it lists nodes or edges; else the graphs under its wrapper keys, which inherit its scalar fields."""
    graph = {fold_name(key): value for key, value in record.items()}
    scalars = {key: value for key, value in graph.items() if not isinstance(value, list | dict)}
    # A table row with an id or a text may have a list of links or entities too.
    is_row = any(isinstance(value, str) for value in scalars.values()) and not _find_key(graph, _NODE_KEYS)
    if _find_key(graph, _NODE_KEYS[:2]) or (_find_key(graph, _EDGE_KEYS) and not is_row):
        return [graph]
    if isinstance(graph.get("elements"), list) and all(isinstance(item, dict) for item in graph["elements"]):
        elements: dict[str, list[Any]] = {"nodes": [], "edges": []}
        for element in graph["elements"]:
            elements["edges" if "source" in flatten_record(element) else "nodes"].append(element)
        return [scalars | elements] if elements["edges"] else []
    values = [graph[key] for key in _WRAPPER_KEYS if key in graph and max_depth]
    items = chain.from_iterable(value if isinstance(value, list) else [value] for value in values)
    members = (find_json_graphs(item, max_depth - 1) for item in items if isinstance(item, dict))
    return [scalars | member for member in chain.from_iterable(members)]


def _read_graph(graph: Record, origin: str) -> tuple[list[Record], list[Record]]:
    """The node and edge records. A node without an id is identified by its key, index or name, as the edges require."""
    node_key, edge_key = _find_key(graph, _NODE_KEYS), _find_key(graph, _EDGE_KEYS)
    if edge_key is None:
        advice = f"pass --nodes 'FILE#{node_key}', and --edges 'FILE#KEY' if another key holds the edges"
        raise GofaError(f"{origin} has no list of edges among its keys {abbreviate(list(graph))}: {advice}")
    nodes = list(iter_records(graph[node_key], f"{origin}: {node_key}")) if node_key else []
    edges = list(iter_records(graph[edge_key], f"{origin}: {edge_key}"))
    is_indexed = all(str(edge.get("source", edge.get("1", ""))).isdecimal() for edge in edges)
    for index, node in enumerate(nodes):
        if {"id", "_id"}.isdisjoint(map(fold_name, node)):
            node["id"] = node.get("key", str(index) if is_indexed else node.get("name", str(index)))
    # An ontology lists its relations among the nodes, with their labels.
    labels = {str(node.get("id")): node["lbl"] for node in nodes if "lbl" in node}
    for edge in edges:
        if "pred" in edge:
            edge["pred"] = labels.get(str(edge["pred"]), edge["pred"])
        if isinstance(edge.get("relation"), dict) and "relation.content" not in edge:
            raise GofaError(f"{origin}: the relation {abbreviate(edge['relation'])} has no content")
        if "source" in edge and (relation := edge.pop("relation", None)) is not None:
            edge.setdefault("text", edge.pop("relation.content", relation))
    return nodes, edges


def read_json_graphs(shards: list[Shard], options: ReadOptions) -> StoredGraph:
    """Several graphs make a collection with node ids `GRAPH/NODE`."""
    origin, graphs = shards[0].origin, []
    for shard, split in zip(shards, infer_shard_splits(shards), strict=True):
        for row, record in track_progress(shard.read_records(options.encoding), f"Reading {shard.names[-1]}", "graphs"):
            if not (members := find_json_graphs(record)):
                raise GofaError(f"{shard.origin}, graph {row} has no nodes")
            graphs += [({"split": split} if split else {}) | graph for graph in members]
    if not graphs:
        raise GofaError(f"{origin} holds no graph")
    is_collection = len(graphs) > 1
    nodes: list[Record] = []
    edges: list[Record] = []
    questions: list[Record] = []
    for row, graph in enumerate(graphs, 1):
        graph_origin = f"{origin}, graph {row}" if is_collection else origin
        part = format_scalar(graph.get("id", row)) if is_collection else ""
        graph_nodes, graph_edges = _read_graph(graph, graph_origin)
        if not graph_nodes and (is_collection or not graph_edges):
            raise GofaError(f"{graph_origin} has no nodes")
        questions += _iter_questions(graph, graph_nodes, part, graph_origin)
        if is_collection:
            for record, key in chain(product(graph_nodes, ["id"]), product(graph_edges, ["source", "target"])):
                if record.get(key) is not None:
                    record[key] = f"{part}/{format_scalar(record[key])}"
            for node in graph_nodes:
                node.update({"graph": part} | ({"split": graph["split"]} if "split" in graph else {}))
        nodes += graph_nodes
        edges += graph_edges
    node_key, edge_key = _find_key(graphs[0], _NODE_KEYS), _find_key(graphs[0], _EDGE_KEYS)
    edge_options = options.with_options({"format": "triples"} if edge_key in _TRIPLE_KEYS else {})
    unused = shards[0].describe_unused([*_USED_KEYS, str(node_key), str(edge_key)], options)
    inputs = GraphInputs(
        [(wrap_json_records(nodes, f"{origin} (nodes)", options), options)] if nodes else [],
        [(wrap_json_records(edges, f"{origin} (edges)", options), edge_options)],
        questions=_iter_question_tables(questions, origin),
        # Node-link data is undirected unless it says otherwise, as in NetworkX.
        directed=bool(graphs[0].get("directed", "node" in graphs[0] or edge_key in ("edge", *_RELATION_KEYS))),
        inverse=edge_key in _RELATION_KEYS,
        label_role="type" if edge_key in _RELATION_KEYS else "class",
        # Ontologies refer to imported terms, and extracted relations to their source documents.
        unknown_nodes="add" if edge_key in _RELATION_KEYS or (edges and "pred" in edges[0]) else "error",
        read_as=[f"{origin}: {'JSON graphs' if is_collection else 'a JSON graph'}{unused}"],
    )
    return assemble_graph(inputs, options)


def _iter_questions(graph: Record, nodes: list[Record], part: str, origin: str) -> Iterator[Record]:
    texts = {format_scalar(node.get("id")): node.get("text") for node in nodes}
    for key in ("question", "complete"):
        for _, entry in list_entries(graph.get(key) or [], f"{origin}: {key}"):
            if (node_id := format_scalar(entry)) not in texts:
                raise GofaError(f"{origin}: {key} lists {abbreviate(entry)}, which is not among the nodes")
            question = format_scalar(texts[node_id] or "") if key == "question" else ""
            node = f"{part}/{node_id}" if part else node_id
            yield {"nodes": [node], "question": question, "at_node": True, "part": part}


def _iter_question_tables(questions: list[Record], origin: object) -> Iterator[pa.Table]:
    """A generator, so that the builder validates the node texts before the questions are converted."""
    yield attach_origin(pa.Table.from_pylist(questions), origin)
