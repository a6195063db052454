"""GraphML, GEXF, GML and Pajek, parsed by NetworkX, and Matrix Market, parsed by SciPy.

The subclasses of its XML readers collect nodes and edges as records. A NetworkX graph would merge duplicate ids,
create unknown endpoints, and reject a file with both directed and undirected edges.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import networkx
import numpy as np
import pyarrow as pa
from networkx.readwrite.gexf import GEXFReader
from networkx.readwrite.graphml import GraphMLReader

from gofa.errors import GofaError
from gofa.graphs.storage import StoredGraph
from gofa.ingestion.readers.arrow_tables import make_arrow_table
from gofa.ingestion.readers.assembly import GraphInputs, assemble_graph
from gofa.ingestion.readers.options import ReadOptions
from gofa.ingestion.readers.records import wrap_records
from gofa.ingestion.readers.tables import DIRECTION, Table
from gofa.ingestion.readers.text_files import open_file
from gofa.progress import show_progress

Record = dict[str, Any]
_ANY_NAMESPACE, _MAX_DECLARED_NODES = "*", 20_000_000
_BUILTIN_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RuntimeError)
_DEFAULTS = ("node_default", "edge_default")
_DIRECTED = {"true": "directed", "1": "directed", "false": "undirected", "0": "undirected"}


@dataclass
class _GraphRecords:
    graph: Record = field(default_factory=dict)
    nodes: list[Record] = field(default_factory=list)
    edges: list[Record] = field(default_factory=list)

    def add_element(self, graph: networkx.Graph, element: Element, data: Record, declared: str | None = None) -> None:
        """igraph also stores ids as attributes, which must not replace the ids that the edges refer to."""
        is_node = element.tag.endswith("node")
        keys = ("id",) if is_node else ("source", "target")
        data = graph.graph.get(_DEFAULTS[not is_node], {}) | data
        record = {f"data_{name}" if name in keys else name: value for name, value in data.items()}
        record |= {name: element.get(name) for name in keys}
        if not is_node:
            direction = (declared or str(graph.is_directed())).strip().lower()
            record[DIRECTION] = _DIRECTED.get(direction, direction)
            if record[DIRECTION] not in ("directed", "undirected", "mutual"):
                raise ValueError(f"an edge is {direction!r}, which is neither directed nor undirected")
        (self.nodes if is_node else self.edges).append(record)


class _GraphML(GraphMLReader):
    NS_GRAPHML = _ANY_NAMESPACE

    def make_graph(self, element: Element, keys: Record, defaults: Record, G: None = None) -> _GraphRecords:
        if element.find("{*}node/{*}graph") is not None:
            raise ValueError("nested graphs are not supported")
        self.rows = _GraphRecords()
        self.shared = {keys[key]["name"]: value for key, value in defaults.items() if keys[key]["for"] in ("all", None)}
        attributes = super().make_graph(element, keys, defaults).graph
        self.rows.graph = {"graph": element.get("id")} | {n: v for n, v in attributes.items() if n not in _DEFAULTS}
        return self.rows

    def add_node(self, graph: networkx.Graph, element: Element, keys: Record, _: Record) -> None:
        self.rows.add_element(graph, element, self.shared | self.decode_data_elements(keys, element))

    def add_edge(self, graph: networkx.Graph, element: Element, keys: Record) -> None:
        attributes = self.shared | self.decode_data_elements(keys, element)
        self.rows.add_element(graph, element, attributes, element.get("directed"))


class _GEXF(GEXFReader):
    def __init__(self) -> None:
        super().__init__()
        self.NS_GEXF, self.rows = _ANY_NAMESPACE, _GraphRecords()

    def _get_attributes(self, element: Element, keys: Record) -> Record:
        attributes = {name: element.get(name) for name in ("label", "weight", "kind", "start", "end", "pid")}
        return {name: value for name, value in attributes.items() if value} | self.decode_attr_elements(keys, element)

    def add_node(self, graph: networkx.Graph, element: Element, keys: Record) -> None:
        if element.find("{*}nodes") is not None:
            raise ValueError("nested graphs are not supported")
        self.rows.add_element(graph, element, self._get_attributes(element, keys))

    def add_edge(self, graph: networkx.Graph, element: Element, keys: Record) -> None:
        self.rows.add_element(graph, element, self._get_attributes(element, keys), element.get("type"))


def _read_graphml(path: Path, _: str) -> list[_GraphRecords]:
    with open_file(path, None) as file:
        return list(_GraphML()(path=file))


def _read_gexf(path: Path, _: str) -> list[_GraphRecords]:
    with open_file(path, None) as file:
        reader = _GEXF()
        reader(file)
    return [reader.rows]


def _read_gml(path: Path, encoding: str) -> list[_GraphRecords]:
    """NetworkX writes a node's key as its label, so distinct labels are the ids. Published files repeat edges."""
    with open_file(path, encoding) as file:
        text = re.sub(r"\bgraph\s*\[", r"\g<0> multigraph 1 ", file.read(), count=1)
    graph = networkx.parse_gml(text, label=None)
    labels = {node: str(label) for node, label in graph.nodes(data="label") if label is not None}
    ids = labels if len(set(labels.values())) == len(graph) else {node: node for node in graph}
    direction = {DIRECTION: "directed" if graph.is_directed() else "undirected"}
    nodes = [data | {"id": ids[node]} for node, data in graph.nodes(data=True)]
    edges = [data | {"source": ids[u], "target": ids[v]} | direction for u, v, data in graph.edges(data=True)]
    return [_GraphRecords({}, nodes, edges)]


def _read_pajek(path: Path, encoding: str) -> list[_GraphRecords]:
    """NetworkX parses each section alone: it would mix up arcs and edges, and merge vertices with equal labels."""
    with open_file(path, encoding) as file:
        sections = re.split(r"(?m)^[ \t]*\*", re.sub(r"(?m)^%.*", "", file.read()))[1:]
    records = _GraphRecords()
    for title, *lines in ([line for line in section.splitlines() if line.strip()] for section in sections):
        kind, *arguments = _split_fields(title)
        if kind.lower() in ("arcslist", "edgeslist"):
            kind, lines = kind[:-4], [f"{row[0]} {target}" for row in map(str.split, lines) for target in row[1:]]
        if kind.lower() == "vertices":
            labels = {fields[0]: fields[1] for fields in map(_split_fields, lines) if len(fields) > 1}
            ids = map(str, range(1, _check_node_count(int(arguments[0])) + 1))
            records.nodes = [{"id": node, "name": labels.get(node, node)} for node in ids]
        elif kind.lower() in ("arcs", "edges"):
            attributes = {DIRECTION: "directed" if kind.lower() == "arcs" else "undirected"}
            attributes |= {"relation": arguments[-1]} if len(arguments) > 1 else {}
            edges = networkx.parse_pajek(["*vertices 0", "*arcs", *lines]).edges(data=True)
            if len(edges) < len(lines):
                raise ValueError(f"a line under *{kind} has fewer than two vertices")
            records.edges += [data | attributes | {"source": u, "target": v} for u, v, data in edges]
        elif kind.lower() != "network":
            raise GofaError(f"{path}: Pajek's *{kind} sections are not supported; save it with *Arcs and *Edges")
    return [records]


def _split_fields(line: str) -> list[str]:
    return [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', line)]


def _check_node_count(count: int) -> int:
    if count > _MAX_DECLARED_NODES:
        raise ValueError(f"it declares {count:,} nodes, over the limit of {_MAX_DECLARED_NODES:,}")
    return count


_READERS = {"graphml": ("GraphML", _read_graphml), "gexf": ("GEXF", _read_gexf), "gml": ("GML", _read_gml)}
_READERS |= {"pajek": ("Pajek", _read_pajek)}


@contextmanager
def _translate_parse_errors(path: Path, name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except GofaError:
        raise
    except (ParseError, networkx.NetworkXError, *_BUILTIN_PARSE_ERRORS) as error:
        raise GofaError(f"{path} is not well-formed {name}: {error!s:.200}") from error


def read_graph_file(path: Path, file_format: str, options: ReadOptions) -> StoredGraph:
    """Attributes are columns, and several graphs make a collection. In GEXF and GML, `label` is a name."""
    name, read = _READERS[file_format]
    with _translate_parse_errors(path, name), show_progress(f"Reading {path.name}"):
        graphs = read(path, options.encoding)
    if not any(rows.nodes for rows in graphs):
        raise GofaError(f"{path} holds no {name} graph with nodes")
    for number, rows in enumerate(graphs if len(graphs) > 1 else (), 1):
        rows.graph["graph"] = rows.graph["graph"] or str(number)
        for record in rows.nodes + rows.edges:
            record["graph"] = rows.graph["graph"]
    nodes, edges = [node for rows in graphs for node in rows.nodes], [edge for rows in graphs for edge in rows.edges]

    edge_table = wrap_records(enumerate(edges, 1), f"{path} (edges)")
    uses_label = file_format != "graphml" and edge_table.find_column("label") and not edge_table.find_column("text")
    uses_label = uses_label and not options.is_set("edge_text") and not options.relation
    inputs = GraphInputs(
        [(wrap_records(enumerate(nodes, 1), f"{path} (nodes)"), options)],
        [(edge_table, options.with_options({"edge_text": "label"}) if uses_label else options)],
        [wrap_records(enumerate((rows.graph for rows in graphs), 1), f"{path} (graphs)")] if len(graphs) > 1 else [],
        directed=any(edge[DIRECTION] == "directed" for edge in edges),
        label_role="class" if file_format == "graphml" else "name",
    )
    return assemble_graph(inputs, options)


def read_matrix_market(path: Path, options: ReadOptions) -> StoredGraph:
    """Each entry is an edge, directed unless the matrix is symmetric. A non-square matrix is a bipartite graph."""
    import scipy.io

    with _translate_parse_errors(path, "Matrix Market"), show_progress(f"Reading {path.name}"):
        num_rows, num_columns, *_, symmetry = scipy.io.mminfo(path)
        _check_node_count(num_rows + num_columns)
        matrix = scipy.sparse.coo_array(scipy.io.mmread(path))

    def wrap_arrays(kind: str, **columns: np.ndarray) -> Table:
        table = pa.table(columns)
        return make_arrow_table(f"{path} ({kind})", table.schema, lambda _, size: iter(table.to_batches(size)))

    is_stored = (matrix.row >= matrix.col) | (symmetry == "general")  # SciPy adds a symmetric matrix's upper triangle
    sources, targets, weights = (values[is_stored] for values in (matrix.row + 1, matrix.col + 1, matrix.data.real))
    edges = wrap_arrays("edges", source=sources, target=targets, weight=weights)
    sizes = {"row": num_rows, "column": num_columns} if num_rows != num_columns else {None: num_rows}
    ids = {kind: wrap_arrays("nodes", id=np.arange(1, size + 1)) for kind, size in sizes.items()}
    nodes = [(table, options.with_options({"node_type": kind} if kind else {})) for kind, table in ids.items()]
    edge_options = options.with_options({} if None in sizes else {"source_type": "row", "target_type": "column"})
    return assemble_graph(GraphInputs(nodes, [(edges, edge_options)], directed=symmetry == "general"), options)
