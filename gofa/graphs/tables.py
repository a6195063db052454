"""A graph as Arrow tables: one per node type and one per relation name, with their properties."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.errors import GofaError
from gofa.graphs import properties
from gofa.graphs.adjacency import Hidden
from gofa.graphs.properties import PropertyTables
from gofa.graphs.storage import SPLITS, StoredGraph
from gofa.graphs.strings import STRING, Strings
from gofa.graphs.text import MAX_NAME_CHARACTERS, extract_name


def derive_names(ids: pa.Array, texts: pa.Array) -> pa.Array:
    """Return the display names of nodes that were given none: the start of the text, or else the id.

    A short text that is the id, as in triples, is a name already.
    """
    is_name = pc.and_(pc.equal(ids, texts), pc.less_equal(pc.utf8_length(texts), MAX_NAME_CHARACTERS))
    names = pa.array([extract_name(text) for text in texts.filter(pc.invert(is_name)).to_pylist()], STRING)
    names = pc.replace_with_mask(texts, pc.invert(is_name), names)
    return pc.if_else(pc.equal(names, ""), ids, names)


def encode_pairs(sources: np.ndarray, targets: np.ndarray, directed: bool = False) -> np.ndarray:
    """Return one int64 key per pair of nodes, which ignores their order unless `directed`."""
    if not directed:
        sources, targets = np.minimum(sources, targets), np.maximum(sources, targets)
    return sources.astype(np.int64) << 32 | targets


def group_nodes(types: np.ndarray, type_names: Sequence[str], num_nodes: int) -> tuple[np.ndarray, list[str]]:
    """Return each node's group and the group names. Untyped nodes are in group 0, named ""."""
    return (types + 1 if type_names else np.zeros(num_nodes, np.int32)), ["", *type_names]


def group_relations(names: pa.Array) -> tuple[np.ndarray, list[str]]:
    """Return each relation's group and the group names, which are the distinct relation `names`."""
    encoded = names.dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()


class GraphTables:
    """Implements the property and table methods of `Graph`, which documents them."""

    def __init__(self, graph: StoredGraph) -> None:
        self._header, self._arrays = graph.header, graph.arrays
        self._num_nodes, self._num_edges = len(graph.arrays["node_labels"]), len(graph.arrays["edge_sources"])
        self._visible_edges: dict[int, np.ndarray] = {}

    @cached_property
    def node_tables(self) -> PropertyTables:
        return properties.deserialize_tables(self._arrays["node_properties"], self._num_nodes)

    @cached_property
    def edge_tables(self) -> PropertyTables:
        return properties.deserialize_tables(self._arrays["edge_properties"], self._num_edges)

    @cached_property
    def _node_groups(self) -> tuple[np.ndarray, list[str]]:
        return group_nodes(self._arrays["node_types"], self._header.type_names, self._num_nodes)

    @cached_property
    def _relation_groups(self) -> tuple[np.ndarray, list[str]]:
        return group_relations(Strings(self._arrays, "relation_name").to_arrow())

    @cached_property
    def node_schemas(self) -> dict[str, pa.Schema]:
        groups, names = self._node_groups
        return _get_schemas(self.node_tables, names[1:] if groups.all() else names)

    @cached_property
    def edge_schemas(self) -> dict[str, pa.Schema]:
        return _get_schemas(self.edge_tables, self._relation_groups[1])

    def get_names(self, nodes: np.ndarray) -> pa.Array:
        if len(self._arrays["node_name_ends"]):
            return Strings(self._arrays, "node_name").select(nodes)
        return derive_names(*(Strings(self._arrays, name).select(nodes) for name in ("node_id", "node_text")))

    def get_node_table(self, type_name: str) -> pa.Table:
        _check_group(type_name, self.node_schemas, "node type")
        groups, names = self._node_groups
        nodes = np.flatnonzero(groups == names.index(type_name)).astype(np.int32)
        columns = {
            properties.NODE_COLUMN: nodes,
            properties.ID_COLUMN: Strings(self._arrays, "node_id").select(nodes),
            properties.NAME_COLUMN: self.get_names(nodes),
            properties.TEXT_COLUMN: Strings(self._arrays, "node_text").select(nodes),
        }
        return pa.table(columns | _select_columns(self.node_tables, type_name, nodes))

    def get_edge_table(self, relation_name: str, hidden: Hidden) -> pa.Table:
        _check_group(relation_name, self.edge_schemas, "relation")
        groups, names = self._relation_groups
        relations, stored_relations = groups == names.index(relation_name), self._arrays["edge_relations"]
        mask = stored_relations == relations.argmax() if relations.sum() == 1 else relations[stored_relations]
        edges = self.select_visible_edges(mask, hidden)
        sources, targets = self._arrays["edge_sources"][edges], self._arrays["edge_targets"][edges]
        edges = edges.astype(np.int32)
        columns = {properties.EDGE_COLUMN: edges, properties.SOURCE_COLUMN: sources, properties.TARGET_COLUMN: targets}
        return pa.table(columns | _select_columns(self.edge_tables, relation_name, edges))

    def select_visible_edges(self, mask: np.ndarray, hidden: Hidden) -> np.ndarray:
        if hidden.num_visible_runs < len(SPLITS):
            mask = mask & self._mark_visible_edges(hidden.num_visible_runs)
        edges = np.flatnonzero(mask)
        if not len(hidden.pairs):
            return edges
        pairs = encode_pairs(self._arrays["edge_sources"][edges], self._arrays["edge_targets"][edges])
        return edges[~np.isin(pairs, encode_pairs(*np.array(list(hidden.pairs)).T))]

    def _mark_visible_edges(self, num_visible_splits: int) -> np.ndarray:
        """An edge is hidden if any edge between its two nodes is held out. Default splits are per pair already."""
        if num_visible_splits not in self._visible_edges:
            is_visible = self._arrays["edge_splits"] < num_visible_splits
            if self._header.has_edge_splits:
                pairs = encode_pairs(self._arrays["edge_sources"], self._arrays["edge_targets"])
                is_visible = ~np.isin(pairs, pairs[~is_visible])
            self._visible_edges[num_visible_splits] = is_visible
        return self._visible_edges[num_visible_splits]


def get_property_records(tables: PropertyTables, items: list[int]) -> list[dict[str, Any]]:
    """Return the non-null properties of each of `items` as Python values."""
    records: list[dict[str, Any]] = [{} for _ in items]
    queries = np.array(items, np.int32)
    for table in tables.values():
        stored_items = properties.get_items(table)
        rows = stored_items.searchsorted(queries)
        if len(matches := np.flatnonzero(stored_items.take(rows, mode="clip") == queries)):
            for position, row in zip(matches, table.remove_column(0).take(rows[matches]).to_pylist(), strict=True):
                records[position] = {name: value for name, value in row.items() if value is not None}
    return records


def _get_table(tables: PropertyTables, group: str) -> pa.Table | None:
    return tables.get(group, tables.get(None))


def _get_schemas(tables: PropertyTables, groups: list[str]) -> dict[str, pa.Schema]:
    schemas = {group: table.schema.remove(0) for group, table in tables.items()}
    default_schema = schemas.get(None, pa.schema([]))
    return {group: schemas.get(group, default_schema) for group in groups}


def _select_columns(tables: PropertyTables, group: str, items: np.ndarray) -> dict[str, Any]:
    if (table := _get_table(tables, group)) is None:
        return {}
    if len(table) != len(items):
        table = table.take(properties.get_items(table).searchsorted(items))
    return {name: table[name] for name in table.column_names[1:]}


def _check_group(name: str, schemas: dict[str, pa.Schema], kind: str) -> None:
    if name not in schemas:
        raise GofaError(f"the graph has no {kind} {name!r}, only {', '.join(map(repr, list(schemas)[:20])) or 'none'}")
