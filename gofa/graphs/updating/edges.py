"""Merging the changed edges, their relations and their properties into those of a graph."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.graphs import properties
from gofa.graphs.building.edge_writer import EdgeColumns, mark_duplicate_edges
from gofa.graphs.graph import Graph
from gofa.graphs.splits import append_split_members
from gofa.graphs.storage import NO_SPLIT, RELATION_COLUMNS, append_array
from gofa.graphs.strings import Strings, StringWriter
from gofa.graphs.tables import encode_pairs, group_relations
from gofa.graphs.updating.adjacency import CHUNK_SIZE, AdjacencySplice, find_edges_between
from gofa.graphs.updating.changes import SIDES, ResolvedChanges, mark_rows


def _get_edges(graph: Graph) -> EdgeColumns:
    return EdgeColumns(graph.edge_sources, graph.edge_targets, graph.edge_relations, graph.edge_splits)


def _concatenate(first: EdgeColumns, second: EdgeColumns) -> EdgeColumns:
    return EdgeColumns(
        *(np.concatenate(columns, dtype=columns[0].dtype) for columns in zip(first, second, strict=True))
    )


def renumber(is_present: np.ndarray) -> np.ndarray:
    """Return each item's index once the absent ones are removed, and -1 for those."""
    return np.where(is_present, np.cumsum(is_present, dtype=np.int32) - 1, np.int32(-1))


def _make_index_map(is_present: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    return np.asarray if is_present.all() else renumber(is_present).take


class EdgeMerger:
    """An edge is identified by its endpoints and its relation. Rows replace the edges of their identity in order."""

    def __init__(self, changes: ResolvedChanges) -> None:
        self._changes, self._base = changes, changes.base
        self._relation_columns = [Strings(self._base.arrays, name).to_arrow() for name in RELATION_COLUMNS]
        base_edges = _get_edges(self._base)
        self._is_removed = self._mark_deleted(base_edges)
        rows = self._resolve_rows()
        is_used = ~self._mark_duplicate_rows(rows)
        self._row_edges = self._match_rows(base_edges, rows, is_used)
        is_added = is_used & (self._row_edges < 0)
        self._row_edges[is_added] = self._base.num_edges + np.arange(is_added.sum())
        self.removed, self._added = base_edges.select(np.flatnonzero(self._is_removed)), rows.select(is_added)
        changed = _concatenate(self.removed, self._added)
        remaining = find_edges_between(base_edges, changed.sources, changed.targets, changes.num_nodes)
        current = _concatenate(base_edges.select(remaining[~self._is_removed[remaining]]), self._added)
        self.adjacency = AdjacencySplice(self._base.arrays, changed, current, changes.num_nodes, self._base.directed)
        self.has_splits = self._base.has_edge_splits or (changes.delta.has_edge_splits and bool(is_added.any()))
        changes.counts["edges added"] = len(self._added.sources)
        changes.counts["edges replaced"] = int(is_used.sum()) - len(self._added.sources)
        changes.counts["edges deleted"] = len(self.removed.sources)
        changes.counts["repeats of an edge"] = int((~is_used).sum())

    def _find_relations(self, texts: pa.Array) -> np.ndarray:
        """Return the relation with each text, or else the first with that name, or else -1."""
        stored_texts, _, stored_names, _ = self._relation_columns
        return (
            pc.coalesce(pc.index_in(texts, stored_texts), pc.index_in(texts, stored_names), -1)
            .to_numpy()
            .astype(np.int32)
        )

    def _encode_identities(self, *edge_lists: EdgeColumns) -> list[np.ndarray]:
        """Return an integer per edge of each list, which is equal for equal endpoints and relation."""
        pairs = np.concatenate(
            [encode_pairs(edges.sources, edges.targets, self._base.directed) for edges in edge_lists]
        )
        keys = np.unique(pairs, return_inverse=True)[1] << 32 | np.concatenate(
            [edges.relations for edges in edge_lists]
        )
        return np.split(keys, np.cumsum([len(edges.sources) for edges in edge_lists[:-1]], dtype=np.int64))

    def _mark_deleted(self, edges: EdgeColumns) -> np.ndarray:
        changes, is_deleted = self._changes, np.zeros(self._base.num_edges, bool)
        if changes.is_deleted.any():
            is_deleted = changes.is_deleted[edges.sources] | changes.is_deleted[edges.targets]
        for rows in changes.deleted_edge_batches:
            sources, targets = (self._base.find_nodes(rows.get_strings(side).to_pylist()) for side in SIDES)
            texts = rows.get_strings("text")
            relations, has_text = self._find_relations(texts), pc.binary_length(texts).to_numpy() > 0
            is_valid = (sources >= 0) & (targets >= 0) & ((relations >= 0) | ~has_text)
            requested = EdgeColumns(sources.clip(0), targets.clip(0), relations.clip(0), relations)
            candidates = find_edges_between(edges, sources[is_valid], targets[is_valid], self._base.num_nodes)
            keys, requested_keys = self._encode_identities(edges.select(candidates), requested)
            is_matched = np.zeros(len(rows), bool)
            for mask, shift in ((is_valid & has_text, 0), (is_valid & ~has_text, 32)):  # the shift drops the relation
                is_deleted[candidates[np.isin(keys >> shift, requested_keys[mask] >> shift)]] = True
                is_matched |= mask & np.isin(requested_keys >> shift, keys >> shift)
            changes.report_unmatched(rows, ~is_matched, "edges", *SIDES)
        return is_deleted

    def _resolve_rows(self) -> EdgeColumns:
        """Return the changed edges in the updated graph's indices, and append their new relations."""
        delta, nodes = self._changes.delta, self._changes.node_indices
        columns = [Strings(delta.arrays, name).to_arrow() for name in RELATION_COLUMNS]
        relations = self._find_relations(columns[0])
        new = np.flatnonzero(relations < 0)
        relations[new] = self._base.num_relations + np.arange(len(new))
        self._relation_columns = [
            pa.concat_arrays([stored, added.take(new)])
            for stored, added in zip(self._relation_columns, columns, strict=True)
        ]
        splits = delta.edge_splits
        if self._base.has_edge_splits and not delta.has_edge_splits:
            splits = np.full_like(splits, NO_SPLIT)
        return EdgeColumns(
            nodes[delta.edge_sources], nodes[delta.edge_targets], relations[delta.edge_relations], splits
        )

    def _mark_duplicate_rows(self, rows: EdgeColumns) -> np.ndarray:
        (keys,) = self._encode_identities(rows)
        if self._changes.keep_repeats or len(np.unique(keys)) == len(keys):
            return np.zeros(len(keys), bool)
        is_duplicate, collector = mark_duplicate_edges(rows, self._base.directed), properties.PropertyCollector()
        collector.add_batches([batch.table for batch in self._changes.edge_batches], np.arange(len(keys)))
        for table in self._build_tables(collector, rows.relations).values():
            items = properties.get_items(table)
            is_duplicate[items] = mark_duplicate_edges(rows.select(items), self._base.directed, table.columns[1:])
        return is_duplicate

    def _match_rows(self, edges: EdgeColumns, rows: EdgeColumns, is_used: np.ndarray) -> np.ndarray:
        """Return the edge that each row replaces, or -1. Rows with properties also remove surplus parallel edges."""
        changes, used_rows = self._changes, np.flatnonzero(is_used)
        candidates = find_edges_between(edges, rows.sources, rows.targets, changes.num_nodes)
        candidates = candidates[~self._is_removed[candidates]]
        keys, row_keys = self._encode_identities(edges.select(candidates), rows.select(used_rows))
        order, row_order = np.argsort(keys, kind="stable"), np.argsort(row_keys, kind="stable")
        candidates, keys, used_rows, row_keys = (
            candidates[order],
            keys[order],
            used_rows[row_order],
            row_keys[row_order],
        )
        slots = keys.searchsorted(row_keys) + np.arange(len(row_keys)) - row_keys.searchsorted(row_keys)
        is_match = slots < keys.searchsorted(row_keys, side="right")
        row_edges, matched_rows = np.full(len(is_used), -1), used_rows[is_match]
        row_edges[matched_rows] = candidates[slots[is_match]]

        batches = changes.edge_batches
        flags = [
            changes.keep_repeats or any(map(properties.is_property_column, batch.table.column_names))
            for batch in batches
        ]
        is_surplus = np.isin(keys, row_keys[mark_rows(batches, flags)[used_rows]])
        is_surplus[slots[is_match]] = False
        self._is_removed[candidates[is_surplus]] = True
        if changes.delta.has_edge_splits:
            num_ignored = int((rows.splits[matched_rows] != edges.splits[row_edges[matched_rows]]).sum())
            changes.counts["new splits of existing edges, which were ignored"] = num_ignored
        return row_edges

    def _build_tables(
        self, collector: properties.PropertyCollector, relations: np.ndarray
    ) -> properties.PropertyTables:
        if not collector:
            return {}
        groups, names = group_relations(self._relation_columns[2])
        return collector.build_tables(groups[relations], names, properties.EDGE_COLUMN)

    def _iter_chunks(self) -> Iterator[EdgeColumns]:
        for start in range(0, self._base.num_edges, CHUNK_SIZE):
            rows = slice(start, start + CHUNK_SIZE)
            chunk = _get_edges(self._base).select(rows)
            yield chunk.select(~self._is_removed[rows]) if self._is_removed[rows].any() else chunk
        yield self._added

    def write(self, directory: Path, is_node_present: np.ndarray) -> None:
        """Write the edge, relation and adjacency arrays, without the absent nodes and newly unused relations."""
        is_relation_present = np.ones(len(self._relation_columns[0]), bool)
        is_relation_present[self.removed.relations] = False
        for chunk in self._iter_chunks() if len(self.removed.relations) else ():
            is_relation_present[chunk.relations] = True
        for name, column in zip(RELATION_COLUMNS, self._relation_columns, strict=True):
            StringWriter(directory, name).append(column.filter(is_relation_present))
        map_nodes, map_relations, map_steps = map(
            _make_index_map, (is_node_present, is_relation_present, is_relation_present.repeat(2))
        )
        num_written = 0
        for sources, targets, relations, splits in self._iter_chunks():
            columns = (map_nodes(sources), map_nodes(targets), map_relations(relations), splits)
            for name, values in zip(EdgeColumns._fields, columns, strict=True):
                append_array(directory, f"edge_{name}", values)
            append_split_members(directory, "edges", splits, num_written)
            num_written += len(splits)
        append_array(directory, "adjacency_offsets", [0])
        append_array(directory, "adjacency_offsets", self.adjacency.run_sizes.compress(is_node_present, 0).cumsum())
        for neighbors, steps in self.adjacency.iter_chunks():
            append_array(directory, "adjacency_nodes", map_nodes(neighbors))
            append_array(directory, "adjacency_relations", map_steps(steps))
        self._write_properties(directory)

    def _write_properties(self, directory: Path) -> None:
        stored = properties.deserialize_tables(self._base.arrays["edge_properties"], self._base.num_edges)
        batches, collector = [batch.table for batch in self._changes.edge_batches], properties.PropertyCollector()
        if stored or any(properties.is_property_column(name) for batch in batches for name in batch.column_names):
            new_indices = renumber(np.pad(~self._is_removed, (0, len(self._row_edges)), constant_values=True))
            collector.add_stored(stored, new_indices)
            collector.add_batches(batches, np.where(self._row_edges >= 0, new_indices[self._row_edges], -1))
            relations = np.concatenate([chunk.relations for chunk in self._iter_chunks()])
            for data in properties.serialize_tables(self._build_tables(collector, relations)):
                append_array(directory, "edge_properties", data)
