"""Passes input tables to the graph builder, and records how they were interpreted."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.errors import GofaError
from gofa.graphs.building.builder import write_graph
from gofa.graphs.building.rows import cast_to_text, iter_row_batches
from gofa.graphs.storage import StoredGraph
from gofa.graphs.strings import STRING
from gofa.ingestion.readers.column_mapping import ColumnMapping, Template
from gofa.ingestion.readers.edge_tables import SIDES, EdgeTable
from gofa.ingestion.readers.headers import HeaderSpec
from gofa.ingestion.readers.node_tables import LabelRole, NodeTable
from gofa.ingestion.readers.node_types import check_endpoint_ids, match_types
from gofa.ingestion.readers.options import ReadOptions
from gofa.ingestion.readers.property_columns import add_property_fields
from gofa.ingestion.readers.repeated_nodes import find_duplicate_ids, iter_distinct_nodes
from gofa.ingestion.readers.shards import Shard, find_shards, infer_shard_splits, select_table_shards
from gofa.ingestion.readers.tables import DIRECTION, Table, normalize_columns, normalize_text

logger = logging.getLogger(__name__)

TableWithOptions = tuple[Table, ReadOptions]
_GRAPH_COLUMNS = ("label", "split", "question", "answer")


@dataclass
class GraphInputs:
    """The tables of one graph. Without `nodes`, the edge endpoints are the nodes.

    `directed`, `inverse` and `unknown_nodes` are the format's defaults. `read_as` and `left_out` are stored.
    """

    nodes: list[TableWithOptions] = field(default_factory=list)
    edges: list[TableWithOptions] = field(default_factory=list)
    graphs: list[Table] = field(default_factory=list)
    labels: list[Table] = field(default_factory=list)
    questions: Iterable[pa.Table] | None = None
    directed: bool = False
    inverse: bool = False
    label_role: LabelRole = "class"
    unknown_nodes: str = "error"
    read_as: list[str] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)


def write_logged_graph(
    options: ReadOptions, nodes: Any, edges: Any, read_as: list[str], **arguments: Any
) -> StoredGraph:
    """Call `write_graph`. Logs `read_as` before it, and the builder's own remarks and counts after it."""
    for line in read_as:
        logger.info("%s", line)
    arguments = {"out": options.out, "read_as": read_as, "read_options": options.get_reusable_options(), **arguments}
    graph = (options.writer or write_graph)(nodes, edges, **arguments)
    for line in graph.header.read_as[len(read_as) :]:
        logger.info("%s", line)
    if graph.header.left_out:
        logger.info("left out: %s", "; ".join(f"{count:,} {reason}" for reason, count in graph.header.left_out.items()))
    return graph


def describe_direction(arguments: dict[str, Any]) -> str:
    if not arguments["directed"]:
        return "edges are undirected (--directed and --inverse change that)"
    backwards = "and also run backwards as their inverse (--no-inverse" if arguments["inverse"] else "only (--inverse"
    return f"edges run from source to target {backwards} and --undirected change that)"


def open_shards(shards: Sequence[Shard], options: ReadOptions, spec: HeaderSpec) -> list[Table]:
    """Open `shards`. An ambiguous first row is interpreted as in the first shard."""
    tables: list[Table] = []
    for shard, split in zip(shards, infer_shard_splits(shards), strict=True):
        tables.append(replace(shard.open_table(options, spec), split=split))
        if len(tables) == 1 and spec.on_ambiguous == "refuse":
            spec = spec._replace(on_ambiguous="header" if "header in" in tables[0].layout else "data")
    return tables


def assemble_graph(inputs: GraphInputs, options: ReadOptions) -> StoredGraph:
    edges: list[EdgeTable] = []
    for table, table_options in inputs.edges:
        if table.columns:
            first_shard = edges[0] if edges and edges[0].options is table_options else None
            edges.append(EdgeTable(table, table_options, first_shard))
    has_relations = any(table.has_relations for table in edges)
    is_gephi = any(table.get_column("direction") not in (None, DIRECTION) for table in edges)
    label_role: LabelRole = "name" if is_gephi else inputs.label_role
    nodes = [NodeTable(*entry, has_relations=has_relations, label_role=label_role) for entry in inputs.nodes]
    for name in ("id_column", "text", "node_type", "label_column", "split_column", "node_columns", "graphs"):
        if not nodes and options.is_set(name) and name not in options.inherited:
            raise GofaError(f"the option {name} needs a table of nodes")
    _link_shared_tables(nodes, edges)
    remarks = [*_scope_by_graph(nodes, edges), *match_types(nodes, edges)]
    check_endpoint_ids(nodes, edges)
    remarks += add_property_fields([*nodes, *edges])

    directed = inputs.directed or has_relations or any(table.is_directed for table in edges)
    unknown_nodes = inputs.unknown_nodes if nodes else "add"
    arguments = options.get_builder_arguments(directed, inputs.inverse or has_relations, unknown_nodes)
    has_splits = any(table.has_field("split") for table in edges)
    for edge_table in edges:
        edge_table.mirrors_undirected = arguments["directed"]
        edge_table.normalized_fields += () if nodes else SIDES  # the ids are then the texts
        edge_table.check_unused_relation()
        if has_splits:
            edge_table.fields.setdefault("split", Template(("none",)))
    if edges and not options.writer:  # in an update, the existing graph decides direction and unknown endpoints
        remarks.append(describe_direction(arguments))
    if edges and not options.writer and arguments["unknown_nodes"] == "add":
        remarks.append("endpoints that no table lists become nodes" if nodes else "the nodes are the ends of the edges")

    key = options.graph_column or "graph"
    graphs = _open_listed_tables("graphs", (key, "label"), options) or inputs.graphs
    labels = _open_listed_tables("labels", ("label", "description"), options) or inputs.labels
    descriptions = [(mapping.table, mapping.describe_fields()) for mapping in (*nodes, *edges)]
    descriptions += [(table, f"graphs{table.describe_unused([key, *_GRAPH_COLUMNS])}") for table in graphs]
    descriptions += [(table, f"labels{table.describe_unused(['label', 'description'])}") for table in labels]
    read_as = [*inputs.read_as, *_format_descriptions(descriptions), *remarks]
    arguments |= {"labels": _read_label_tables(labels) if labels else None, "left_out": inputs.left_out}
    arguments |= _read_graph_tables(graphs, key) if graphs else {"questions": inputs.questions}
    node_batches = _require_text(iter_distinct_nodes(nodes, inputs.left_out), options) if nodes else None
    return write_logged_graph(options, node_batches, _stream_batches(edges, inputs.left_out), read_as, **arguments)


def _format_descriptions(tables: list[tuple[Table, str]]) -> Iterator[str]:
    """Consecutive shards with the same layout and description share a line."""
    for (layout, description), group in groupby(tables, lambda entry: (entry[0].layout, entry[1])):
        first, *others = (table.origin for table, _ in group)
        more = f" and {others[0] if len(others) == 1 else f'{len(others)} more files'}" if others else ""
        yield f"{first}{more}{f' ({layout})' if layout else ''}: {description}"


def _link_shared_tables(nodes: list[NodeTable], edges: list[EdgeTable]) -> None:
    """A table that is read as nodes and as edges has foreign keys in its node rows, or else separate edge rows."""
    for edge_table in edges:
        for node_table in (table for table in nodes if table.table.origin == edge_table.table.origin):
            edge_table.has_nodes = True
            pair: tuple[ColumnMapping, ColumnMapping] = (node_table, edge_table)
            for mapping, other in (pair, pair[::-1]):
                mapping.used_elsewhere = [name for template in other.fields.values() for name in template.columns]
            endpoints = [str(edge_table.get_column(side)) for side in SIDES]
            has_foreign_key = node_table.get_column("id") in endpoints or edge_table.options.is_set("source_type")
            if not has_foreign_key and not all(map(any, zip(*edge_table.table.sample_values(*endpoints), strict=True))):
                node_table.fields["edge"] = edge_table.fields["target"]
                continue
            edge_table.has_properties = node_table.get_column("id") not in endpoints
            for name, option in (("text", "edge_text"), ("split", "edge_split_column")):
                if not edge_table.options.is_set(option) and not (name == "text" and edge_table.options.relation):
                    edge_table.fields.pop(name, None)


def _scope_by_graph(nodes: list[NodeTable], edges: list[EdgeTable]) -> Iterator[str]:
    has_graphs = bool(nodes) and all(table.has_field("part") for table in nodes)
    if not has_graphs and any(table.has_field("part") for table in edges):
        raise GofaError("the edges have a graph column, but the nodes do not: add one, or pass --graph-column ''")
    if has_graphs and all(table.has_field("part") for table in edges) and len(find_duplicate_ids(nodes)):
        for node_table in nodes:
            node_table.scopes["id"] = ["part"]
        for edge_table in edges:
            edge_table.scopes = {side: ["part"] for side in SIDES}
        yield "ids repeat from graph to graph, so they are GRAPH/ID"


def _stream_batches(tables: Sequence[ColumnMapping], left_out: Counter[str]) -> Iterator[pa.Table]:
    for mapping in tables:
        yield from mapping.read_batches()
        left_out.update(mapping.left_out)


def _require_text(nodes: Iterator[pa.Table], options: ReadOptions) -> Iterator[pa.Table]:
    has_text = False
    for batch in nodes:
        has_text = has_text or "text" not in batch.column_names or bool(pc.max(cast_to_text(batch["text"])).as_py())
        yield batch
    if not has_text and not options.writer:  # an update may have no node rows
        raise GofaError(f"the table of nodes has no rows, or none with a value for {options.text!r}")


def _open_listed_tables(kind: str, header: tuple[str, ...], options: ReadOptions) -> list[Table]:
    entries = options.reset_edge_layout().list_tables(kind)
    shards = [(select_table_shards(find_shards(location), kind), entry) for location, entry in entries]
    return [table for members, entry in shards for table in open_shards(members, entry, HeaderSpec([header]))]


def _collect_batches(batches: Iterable[pa.Table], kind: str) -> list[pa.Table]:
    if not (nonempty := [batch for batch in batches if len(batch)]):
        raise GofaError(f"the table of {kind} has no rows")
    return nonempty


def _read_graph_tables(graphs: list[Table], key: str) -> dict[str, Any]:
    """The builder's `parts` and `questions`, from tables with a row for each graph or question."""

    def read_with_split(table: Table) -> Iterator[pa.Table]:
        for batch in table.select([key], _GRAPH_COLUMNS):
            batch = batch.rename_columns({key: "part"}).replace_schema_metadata(batch.schema.metadata)
            has_named_split = table.split and "split" not in batch.column_names
            yield batch.append_column("split", pa.repeat(table.split, len(batch))) if has_named_split else batch

    batches = _collect_batches(chain.from_iterable(map(read_with_split, graphs)), "graphs")
    splits: dict[str, int] = {}
    questions = []
    for rows in iter_row_batches(batches, "graphs"):
        for part, split in zip(rows.get_nonempty_strings("part").to_pylist(), rows.get_splits().tolist(), strict=True):
            splits[part] = max(split, splits.get(part, split))
        has_question = sum(pc.binary_length(rows.get_strings(name)).to_numpy() for name in ("label", "question")) > 0
        questions.append(normalize_columns(rows.table.filter(has_question), "label", "question", "answer"))
    parts = {"id": pa.array(list(splits), STRING)}
    if any("split" in batch.column_names for batch in batches):
        parts["split"] = pa.array(np.array(list(splits.values()), np.int8))
    return {"parts": pa.table(parts), "questions": questions}


def _read_label_tables(labels: list[Table]) -> Iterator[pa.Table]:
    batches = (batch for table in labels for batch in table.select(["label"], ["description"]))
    for batch in _collect_batches(batches, "labels"):
        yield normalize_columns(batch, "description").append_column("name", normalize_text(batch["label"]))
