"""The SQL tables of a graph: one for each node type and relation, plus `nodes` and `edges`. See docs/queries.md.

Tables hold more columns than a prompt shows. A prompt shows each fact once, in the form that needs the fewest joins.
"""

import re
from collections.abc import Iterator
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.graphs import Graph, Hidden
from gofa.graphs.properties import (
    EDGE_COLUMN,
    ID_COLUMN,
    NAME_COLUMN,
    NODE_COLUMN,
    SOURCE_COLUMN,
    TARGET_COLUMN,
    TEXT_COLUMN,
)
from gofa.query.foreign_keys import find_foreign_key
from gofa.query.tables import Column, NodeTable, Table, select_free_name, split_words, to_identifier

# A graph with more relations has free text on its edges, and only the table `edges`.
MAX_RELATION_TABLES = 1000
_NUM_PROBED_ROWS = 8
_LEADING_COPULA = re.compile(r"^(is|are|was|were) (the |an? )?(?=\w)", re.IGNORECASE)

AnyTable = TypeVar("AnyTable", bound=Table)


class GraphSchema:
    """`tables` is keyed by lowercase name. No table reveals a `hidden` edge or the label of a val or test node."""

    def __init__(self, graph: Graph, hidden: Hidden) -> None:
        self.graph, self.hidden = graph, hidden
        self.tables: dict[str, Table] = {}
        self._properties: dict[Table, list[Column]] = {}
        self._text_columns: list[Column] = []
        # For each node, its table in `node_tables` and its row there.
        self._table_indices, self._rows = np.zeros((2, graph.num_nodes), np.int32)
        self.node_tables: list[NodeTable] = []
        for type_name in graph.node_schemas:
            self._add_node_table(type_name)
        if graph.num_relations <= MAX_RELATION_TABLES:
            for relation in graph.edge_schemas:
                self._add_relation_tables(relation)
        self._add_generic_tables()
        for table in self.tables.values():
            for column in table.columns.values():
                column.root.is_referenced |= column.references is not None

    @cached_property
    def ids(self) -> pa.Array:
        """The id of every node, by node index."""
        return self._concatenate([table.id_column for table in self.node_tables])

    @cached_property
    def names(self) -> pa.Array:
        """The display name of every node, by node index."""
        return self._concatenate([table.name_column for table in self.node_tables])

    def _concatenate(self, columns: list[Column]) -> pa.Array:
        arrays = [column.values.cast(pa.large_string()) for column in columns]
        if len(arrays) == 1:
            return arrays[0]
        offsets = np.cumsum([0, *map(len, arrays)])
        return pa.concat_arrays(arrays).take(offsets[self._table_indices] + self._rows)

    def _add_table(self, table: AnyTable, *names: str) -> AnyTable:
        table.name = select_free_name([table.name, *names], self.tables)
        self.tables[table.name.lower()] = table
        return table

    def _add_properties(self, table: Table, stored: pa.Table) -> list[Column]:
        """Add a column for each property, and return those that are not all null."""
        names = [name for name in stored.column_names if not name.startswith("#")]
        columns = [
            table.add_column([n], partial(stored.column, n), not 0 < len(stored) == stored[n].null_count) for n in names
        ]
        self._properties[table] = [column for column in columns if column.is_in_prompt]
        return self._properties[table]

    def _add_node_table(self, type_name: str) -> None:
        stored = self.graph.get_node_table(type_name)
        table = self._add_table(NodeTable(type_name or ("untyped" if self.graph.type_names else "nodes"), len(stored)))
        table.nodes = nodes = stored[NODE_COLUMN].to_numpy()
        self._table_indices[nodes], self._rows[nodes] = len(self.node_tables), np.arange(len(nodes))
        self.node_tables.append(table)
        properties, names, texts = self._add_properties(table, stored), stored[NAME_COLUMN], stored[TEXT_COLUMN]
        table.id_column = table.add_column(["id", "node_id"], partial(stored.column, ID_COLUMN), False)
        name_property = next(
            (c for c in properties if c.is_text and pc.all(pc.equal(c.values, names), skip_nulls=False).as_py()), None
        )
        has_name = not (properties and _is_redundant(names, table))
        name_column = table.add_column(["name", "node_name"], lambda: names, has_name)
        table.name_column = name_property or name_column
        self._text_columns.append(
            table.add_column(["text", "node_text"], lambda: texts, not _is_redundant(texts, table))
        )
        is_labeled = self.graph.is_labelled[nodes]
        if is_labeled.any():
            is_known = is_labeled & (self.graph.node_splits[nodes] <= 0)
            # A count over a column with held-out labels would be wrong, so a prompt omits it.
            is_complete = np.array_equal(is_known, is_labeled)
            table.add_column(["label", "node_label"], partial(_load_labels, self.graph, nodes, is_known), is_complete)

    def _add_relation_tables(self, relation: str) -> None:
        groups = [*self._group_by_endpoint_types(self.graph.get_edge_table(relation))]
        visible_edges = None
        if self.hidden.splits or self.hidden.pairs:
            visible_edges = self.graph.get_edge_table(relation, self.hidden)[EDGE_COLUMN].to_numpy()
        for source, target, edges in groups:
            is_visible = None if visible_edges is None else np.isin(edges[EDGE_COLUMN].to_numpy(), visible_edges)
            visible = edges if is_visible is None else edges.filter(is_visible)
            qualified_name = f"{source.name} {relation} {target.name}"
            table = Table(relation if relation and len(groups) == 1 else qualified_name, len(visible))
            has_properties = bool(self._add_properties(self._add_table(table, qualified_name), visible))
            if not has_properties and self._add_reference(relation, source, target, edges, is_visible):
                table.is_in_prompt = False
            table.is_in_prompt &= not self._is_symmetric(source, target)
            self._add_endpoints(table, relation, source, target, visible)
            if self._is_symmetric(source, target):
                self._add_symmetric_table(f"{table.name} both ways", relation, source, visible)

    def _is_symmetric(self, source: NodeTable, target: NodeTable) -> bool:
        return source is target and not self.graph.directed

    def _add_symmetric_table(self, name: str, relation: str, nodes: NodeTable, edges: pa.Table) -> None:
        """List undirected `edges` in both directions, since a model rarely thinks of checking both columns."""
        is_link = pc.not_equal(edges[SOURCE_COLUMN], edges[TARGET_COLUMN])
        edges = pa.concat_tables([edges, _reverse_edges(edges.filter(is_link))])
        table = self._add_table(Table(name, len(edges)))
        self._add_properties(table, edges)
        self._add_endpoints(table, relation, nodes, nodes, edges)
        table.comment += " (each pair is listed twice)"

    def _group_by_endpoint_types(self, edges: pa.Table) -> Iterator[tuple[NodeTable, NodeTable, pa.Table]]:
        if (num_types := len(self.node_tables)) == 1:
            yield self.node_tables[0], self.node_tables[0], edges
            return
        sources, targets = (self._table_indices[edges[end].to_numpy()] for end in (SOURCE_COLUMN, TARGET_COLUMN))
        signatures = sources * num_types + targets
        counts = {item["values"]: item["counts"] for item in pc.value_counts(signatures).to_pylist()}
        for signature in [*counts] if not self.graph.directed else ():
            # An undirected relation that was written in both orientations takes the more frequent one.
            opposite = signature % num_types * num_types + signature // num_types
            if signature != opposite and counts[signature] <= counts.get(opposite, 0):
                is_reversed = signatures == signature
                edges = pa.concat_tables([edges.filter(~is_reversed), _reverse_edges(edges.filter(is_reversed))])
                signatures = np.append(signatures[~is_reversed], [opposite] * counts.pop(signature))
        distinct = sorted(counts)
        for signature in distinct:
            source, target = (self.node_tables[index] for index in divmod(signature, num_types))
            yield source, target, edges if len(distinct) == 1 else edges.filter(signatures == signature)

    def _get_endpoint_rows(self, edges: pa.Table) -> list[np.ndarray]:
        """Return the rows of the sources and of the targets in their node tables."""
        endpoints = [edges[end].to_numpy() for end in (SOURCE_COLUMN, TARGET_COLUMN)]
        return endpoints if len(self.node_tables) == 1 else [self._rows[nodes] for nodes in endpoints]

    def _add_reference(
        self, relation: str, source: NodeTable, target: NodeTable, edges: pa.Table, is_visible: np.ndarray | None
    ) -> bool:
        """Represent a many-to-one relation by a column of `source`. Returns False for any other relation."""
        rows, target_rows = self._get_endpoint_rows(edges)
        if self._is_symmetric(source, target) or not 0 < len(rows) <= source.num_rows or np.bincount(rows).max() > 1:
            return False
        unused = [column for column in self._properties[source] if column.references is None]
        if key := find_foreign_key(unused, rows, self._properties[target], target_rows, relation):
            column = key[0]
            column.references = key[1]
            if is_visible is not None:
                visible_rows = np.arange(source.num_rows)
                visible_rows[rows[~is_visible]] = -1
                column.values = _gather(column, visible_rows).dictionary_decode()
            return True
        if not self.graph.type_names:
            return False
        referenced_rows = np.full(source.num_rows, -1, np.int32)
        referenced_rows[rows] = target_rows if is_visible is None else np.where(is_visible, target_rows, -1)
        referenced = target.name_column if target.name_column.is_unique else target.id_column
        stem = _LEADING_COPULA.sub("", relation)
        name = stem if target.name.lower() in to_identifier(stem).lower().split("_") else f"{stem} {target.name}"
        column = source.add_column([name], partial(_gather, referenced, referenced_rows))
        column.references, referenced.is_in_prompt = referenced, True
        return True

    def _add_endpoints(
        self, table: Table, relation: str, source: NodeTable, target: NodeTable, edges: pa.Table
    ) -> None:
        roles = ("source", "target") if source is target else (source.name, target.name)
        for role, node_table, rows in zip(roles, (source, target), self._get_endpoint_rows(edges), strict=True):
            key = None
            if len(rows) and (unused := [column for column in self._properties[table] if column.references is None]):
                key = find_foreign_key(unused, np.arange(len(rows)), self._properties[node_table], rows, role)
            if key:
                key[0].references = key[1]
            is_shown = table.is_in_prompt and not key
            names, ids = node_table.name_column, node_table.id_column
            name_column = table.add_column([role, f"{role}_name"], partial(_gather, names, rows), is_shown)
            needs_id = is_shown and not names.is_unique
            id_column = table.add_column([f"{role}_id", f"{role}_node_id"], partial(_gather, ids, rows), needs_id)
            name_column.references, id_column.references = names, ids
            names.is_in_prompt |= is_shown
            ids.is_in_prompt |= needs_id
            if is_shown:
                table.comment = f"{roles[0]} {relation or 'is linked to'} {roles[1]}"

    def _add_generic_tables(self) -> None:
        graph = self.graph
        nodes = self.node_tables[0]
        if graph.type_names:
            nodes = self._add_table(NodeTable("nodes", graph.num_nodes, is_in_prompt=False), "all_nodes")
            nodes.nodes = np.arange(graph.num_nodes)
            nodes.id_column = nodes.add_column(["id"], lambda: self.ids)
            nodes.name_column = nodes.add_column(["name"], lambda: self.names)
            type_names = pa.array([*graph.node_schemas], pa.string())
            nodes.add_column(["type"], partial(pa.DictionaryArray.from_arrays, self._table_indices, type_names))
            nodes.add_column(["text"], partial(self._concatenate, self._text_columns))
        is_only_relation_table = graph.num_relations > MAX_RELATION_TABLES
        edges = self._add_table(Table("edges", graph.num_edges, is_in_prompt=is_only_relation_table), "all_edges")
        for role, endpoints in (("source", graph.edge_sources), ("target", graph.edge_targets)):
            for name, referenced in ((role, nodes.name_column), (f"{role}_id", nodes.id_column)):
                load = partial(self._load_edge_column, referenced, endpoints)
                edges.add_column([name], load, name == role).references = referenced
        relations = Column(edges, "", lambda: pa.array([relation.name for relation in graph.relations], pa.string()))
        edges.add_column(["relation"], partial(self._load_edge_column, relations, graph.edge_relations))

    def _load_edge_column(self, dictionary: Column, indices: np.ndarray) -> pa.Array:
        return _gather(dictionary, indices[self._visible_edges])

    @cached_property
    def _visible_edges(self) -> np.ndarray | slice:
        if not (self.hidden.splits or self.hidden.pairs):
            return slice(None)
        return self.graph.get_visible_edges(self.hidden)


def _reverse_edges(edges: pa.Table) -> pa.Table:
    return edges.rename_columns({SOURCE_COLUMN: TARGET_COLUMN, TARGET_COLUMN: SOURCE_COLUMN}).select(edges.column_names)


def _gather(column: Column, rows: np.ndarray) -> pa.DictionaryArray:
    """Return the values at `rows` without copying them. Row -1 gives null."""
    has_nulls = len(rows) and rows.min() < 0
    return pa.DictionaryArray.from_arrays(
        pa.array(rows, mask=rows < 0 if has_nulls else None), column.values, safe=False
    )


def _is_redundant(texts: pa.ChunkedArray, table: Table) -> bool:
    """Whether every word of the first `texts` is in its row's prompt columns, or in the table's or a column's name."""
    for row, text in enumerate(texts[:_NUM_PROBED_ROWS].to_pylist()):
        known = [table.name, *(f"{column.name} {column.values[row].as_py()}" for column in table.prompt_columns)]
        if not set(split_words(text)) <= set(split_words(" ".join(known))):
            return False
    return True


def _load_labels(graph: Graph, nodes: np.ndarray, is_known: np.ndarray) -> pa.Array:
    if graph.label_kind == "number":
        return pa.array(graph.label_numbers(nodes), mask=~is_known)
    if graph.label_kind == "set":
        sets = [[graph.label_names[label] for label in labels] for labels in graph.label_sets(nodes)]
        return pa.array(sets, pa.list_(pa.string()), mask=~is_known)
    return pa.array(graph.label_names, pa.string()).take(pa.array(graph.labels[nodes], mask=~is_known))
