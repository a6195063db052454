"""The input of an update, and its resolution against the ids of the existing graph."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import pyarrow as pa

from gofa.errors import GofaError
from gofa.graphs.building.builder import UnknownNodes, write_graph
from gofa.graphs.building.edge_writer import INVERSE_PREFIX
from gofa.graphs.building.labels import LabelKind
from gofa.graphs.building.rows import RowBatch, abbreviate, attach_origin, iter_row_batches
from gofa.graphs.graph import Graph
from gofa.graphs.properties import is_property_column
from gofa.graphs.strings import STRING

logger = logging.getLogger(__name__)
SIDES = ("source", "target")


@dataclass
class GraphChanges:
    """Batches with the columns of `write_graph`, in which nodes are referred to by id. Deletions apply first.

    `deleted_nodes` need `id`, and `deleted_edges` need `source` and `target`; without `text`, all edges from the
    source to the target are deleted. `unknown_nodes` is None to treat unknown endpoints as the first build did.
    """

    nodes: list[pa.Table] = field(default_factory=list)
    edges: list[pa.Table] = field(default_factory=list)
    deleted_nodes: list[pa.Table] = field(default_factory=list)
    deleted_edges: list[pa.Table] = field(default_factory=list)
    relations: list[pa.Table] = field(default_factory=list)
    labels: list[pa.Table] = field(default_factory=list)
    unknown_nodes: UnknownNodes | None = None
    label_kind: LabelKind | None = None
    label_separator: str | None = None
    keep_repeats: bool = False
    left_out: Counter[str] = field(default_factory=Counter)


def get_update_defaults(graph: Graph) -> dict[str, Any]:
    """Return how `graph` was built. For a graph from before format 3, infer it from the content."""
    if graph.header.update_defaults:
        return graph.header.update_defaults
    last = [graph.num_nodes - 1]
    is_from_endpoints = not graph.type_names and graph.node_ids(last) == graph.node_texts(last)
    inverse_text = graph.get_relation(0).inverse_text if graph.directed and graph.num_relations else None
    return {
        "read_options": {},
        "inverse": (inverse_text or "").startswith(INVERSE_PREFIX),
        "listed_types": [] if is_from_endpoints else ["", *graph.type_names],
        "endpoint_types": [""] if is_from_endpoints else [],
    }


class ResolvedChanges:
    """`changes`, validated and expressed in node indices. New nodes follow the existing ones, deleted ones included.

    `delta` is a graph of the changed rows: first the `num_listed` nodes of `node_batches`, then other endpoints, and
    one edge per row of `edge_batches`. `node_indices` maps its nodes to those of the updated graph.
    """

    def __init__(self, base: Graph, changes: GraphChanges) -> None:
        self.base, self.defaults, self.counts = base, get_update_defaults(base), Counter(changes.left_out)
        self.keep_repeats = changes.keep_repeats
        self._prefixed_types = _find_prefixed_types(base)
        self.is_deleted = np.zeros(base.num_nodes, bool)
        for rows in self._read_batches(changes.deleted_nodes, "deleted nodes", id="type"):
            nodes = base.find_nodes(rows.get_strings("id").to_pylist())
            self.report_unmatched(rows, nodes < 0, "nodes", "id")
            self.is_deleted[nodes[nodes >= 0]] = True
        endpoint_columns = {side: f"{side}_type" for side in SIDES}
        self.deleted_edge_batches = self._read_batches(changes.deleted_edges, "deleted edges", **endpoint_columns)
        self.node_batches = self._read_batches(changes.nodes, "nodes", id="type")
        self.num_listed = sum(map(len, self.node_batches))
        listed_ids = {node_id for rows in self.node_batches for node_id in rows.get_strings("id").to_pylist()}
        self.edge_batches = [
            self._check_endpoints(rows, listed_ids, changes.unknown_nodes)
            for rows in self._read_batches(changes.edges, "edges", **endpoint_columns)
        ]
        self.delta = self._build_delta(changes)
        self.node_indices = self._find_remaining(self.delta.node_ids(range(self.delta.num_nodes)))
        self.new_nodes = np.flatnonzero(self.node_indices < 0)
        self.node_indices[self.new_nodes] = base.num_nodes + np.arange(len(self.new_nodes))
        self.num_nodes = base.num_nodes + len(self.new_nodes)
        self._check_new_types()

    def mark_nodes_with(self, column: str) -> np.ndarray:
        """Return whether each node of `delta` was listed in a table that has `column`."""
        mask = mark_rows(self.node_batches, [column in rows for rows in self.node_batches])
        return np.pad(mask, (0, self.delta.num_nodes - len(mask)))

    def report_unmatched(self, rows: RowBatch, is_unmatched: np.ndarray, kind: str, *columns: str) -> None:
        """Deleting what is absent is no error, so that an update can be repeated."""
        if count := int(is_unmatched.sum()):
            self.counts[f"{kind} to delete that were not found"] += count
            example = " -> ".join(abbreviate(rows.table[name][is_unmatched.argmax()].as_py()) for name in columns)
            logger.warning(
                "%s: %d of the %s to delete are not in the graph, such as %s", rows.origin, count, kind, example
            )

    def _find_remaining(self, ids: list[str]) -> np.ndarray:
        nodes = self.base.find_nodes(ids)
        return np.where(self.is_deleted[nodes], -1, nodes)

    def _read_batches(self, batches: list[pa.Table], origin: str, **type_columns: str) -> list[RowBatch]:
        """Spell the ids in the columns `type_columns` as the graph does."""
        row_batches = list(iter_row_batches(batches, origin))
        for rows in row_batches:
            if "part" in rows:
                raise GofaError(f"{rows.origin} has a graph column, but the graph is not a collection")
            for id_column, type_column in type_columns.items():
                ids = rows.get_nonempty_strings(id_column).to_pylist()
                _set_column(rows, id_column, ids)
                if self.base.type_names:
                    types = rows.get_strings(type_column).to_pylist()
                    is_known = (self.base.find_nodes(ids) >= 0).tolist()
                    ids, inferred_types = zip(*map(self._scope_id, ids, types, is_known), strict=True)
                    _set_column(rows, id_column, ids)
                    if list(inferred_types) != types:
                        _set_column(rows, type_column, inferred_types)
        return row_batches

    def _scope_id(self, node_id: str, type_name: str, is_known: bool) -> tuple[str, str]:
        """Readers write `TYPE/ID` only if their own input has several types, so add or remove that prefix."""
        if not type_name:
            prefix = node_id.partition("/")[0]
            return node_id, prefix if prefix in self._prefixed_types else ""
        if type_name in self._prefixed_types or len(self._prefixed_types) == len(self.base.type_names):
            return f"{type_name}/{node_id.removeprefix(f'{type_name}/')}", type_name
        if type_name in self.base.type_names and not is_known:
            return node_id.removeprefix(f"{type_name}/"), type_name
        return node_id, type_name

    def _check_endpoints(self, rows: RowBatch, listed_ids: set[str], policy: UnknownNodes | None) -> RowBatch:
        """Reject or drop the edges to unknown nodes, unless edges create the nodes of that type."""
        is_dropped = np.zeros(len(rows), bool)
        for side in SIDES if policy != "add" else ():
            ids, types = (rows.get_strings(column).to_pylist() for column in (side, f"{side}_type"))
            creatable_types = {*self.defaults["endpoint_types"]}
            if f"{side}_text" in rows:
                creatable_types |= {*types} - {*self.defaults["listed_types"]} | {""}
            is_valid = [
                node_id in listed_ids or (policy != "error" and type_name in creatable_types)
                for node_id, type_name in zip(ids, types, strict=True)
            ]
            is_unknown = (self._find_remaining(ids) < 0) & ~np.array(is_valid)
            if policy != "drop":
                example = abbreviate(self.base.node_ids([0])[0])
                advice = "list it in --nodes, or pass --unknown-nodes add or drop"
                rows.reject_rows(is_unknown, side, f"is not in the graph, whose ids look like {example}: {advice}")
            is_dropped |= is_unknown
        self.counts["edges to unknown nodes"] += int(is_dropped.sum())
        return rows.take(np.flatnonzero(~is_dropped)) if is_dropped.any() else rows

    def _build_delta(self, changes: GraphChanges) -> Graph:
        base, nodes, edges = self.base, _strip_properties(self.node_batches), _strip_properties(self.edge_batches)
        if not nodes and not edges:  # the builder needs a node, and an unlisted one changes nothing
            if self.is_deleted.all():
                raise GofaError("the update would delete every node")
            nodes = [pa.table({"id": base.node_ids([int(self.is_deleted.argmin())])})]
        has_labels = bool(base.label_names) or base.label_kind == "number"
        if has_labels and changes.label_kind not in (None, base.label_kind):
            raise GofaError(
                f"label_kind is {changes.label_kind}, but the graph's is {base.label_kind}: prepare it again"
            )
        stored = write_graph(
            nodes,
            edges,
            directed=base.directed,
            inverse=self.defaults["inverse"],
            relations=changes.relations,
            labels=changes.labels,
            unknown_nodes="add",
            label_kind=cast(LabelKind, base.label_kind) if has_labels else changes.label_kind,
            label_separator=changes.label_separator,
            keep_repeats=True,
        )
        self.counts.update(stored.header.left_out)
        return Graph(*stored)

    def _check_new_types(self) -> None:
        """In a graph of `TYPE/ID` ids, a new untyped id is most likely an existing node that lacks its type."""
        untyped = self.new_nodes[self.delta.node_types(self.new_nodes) < 0]
        if len(untyped) and self._prefixed_types and self.base.arrays["node_types"].min() >= 0:
            raise GofaError(
                f"the new node {abbreviate(self.delta.node_ids(untyped[:1])[0])} has no type, but the graph's ids are "
                f"TYPE/ID, such as {abbreviate(self.base.node_ids([0])[0])}: write its id so, or pass its type"
            )


def mark_rows(batches: list[RowBatch], flags: list[bool]) -> np.ndarray:
    """Repeat each batch's flag for its rows."""
    return np.repeat(np.array(flags, bool), np.array([len(rows) for rows in batches], np.int64))


def _find_prefixed_types(graph: Graph) -> set[str]:
    first_nodes = [(graph.arrays["node_types"] == code).argmax() for code in range(len(graph.type_names))]
    ids = graph.node_ids(first_nodes)
    return {name for name, node_id in zip(graph.type_names, ids, strict=True) if node_id.startswith(f"{name}/")}


def _set_column(rows: RowBatch, name: str, values: Iterable[str]) -> None:
    rows.table = (rows.table.drop_columns(name) if name in rows else rows.table).append_column(
        name, pa.array(values, STRING)
    )


def _strip_properties(batches: list[RowBatch]) -> list[pa.Table]:
    """Properties are merged separately, because their types depend on the values that the graph already has."""
    tables = [(rows, [name for name in rows.table.column_names if not is_property_column(name)]) for rows in batches]
    return [attach_origin(rows.table.select(columns), rows.origin) for rows, columns in tables if len(rows)]
