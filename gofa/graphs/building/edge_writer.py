"""Writing edges, with their relations, properties and splits."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.errors import GofaError
from gofa.graphs.building.node_writer import MAX_COUNT, NodeWriter, add_distinct
from gofa.graphs.building.rows import RowBatch
from gofa.graphs.properties import EDGE_COLUMN, PropertyCollector, get_items, serialize_tables
from gofa.graphs.splits import append_split_members, hash_pair_splits
from gofa.graphs.storage import RELATION_COLUMNS, SPLITS, append_array, get_array_path, read_slice
from gofa.graphs.strings import STRING, StringWriter, Vocabulary
from gofa.graphs.tables import encode_pairs, group_relations
from gofa.graphs.text import MAX_NAME_CHARACTERS

UNDIRECTED_TEXT = "These two nodes are connected."
DIRECTED_TEXT = "The source node links to the target node."
INVERSE_PREFIX = "The inverse relation of "
_SIDES = ("source", "target")
_COLUMNS = ("edge_sources", "edge_targets", "edge_relations", "edge_splits")
_CHUNK_EDGES = 1 << 22


class EdgeColumns(NamedTuple):
    """An edge list, as arrays of shape `[num_edges]`."""

    sources: np.ndarray
    targets: np.ndarray
    relations: np.ndarray
    splits: np.ndarray

    def select(self, edges: np.ndarray | slice) -> "EdgeColumns":
        return EdgeColumns(*(column[edges] for column in self))


def mark_duplicate_edges(edges: EdgeColumns, directed: bool, properties: Sequence[pa.ChunkedArray] = ()) -> np.ndarray:
    """Among edges with equal endpoints, relation and `properties`, mark all but the first of the most held-out."""
    keys = [encode_pairs(edges.sources, edges.targets, directed), edges.relations, *properties]
    ranks = (len(SPLITS) - edges.splits.clip(0).astype(np.int64)) << 32 | np.arange(len(edges.splits))
    table = pa.table({str(number): key for number, key in enumerate(keys)} | {"rank": ranks})
    best_ranks = table.group_by(table.column_names[:-1], use_threads=False).aggregate([("rank", "min")])["rank_min"]
    is_duplicate = np.ones(len(ranks), bool)
    is_duplicate[best_ranks.to_numpy() & 0xFFFFFFFF] = False
    return is_duplicate


class EdgeWriter:
    def __init__(self, nodes: NodeWriter, directed: bool, inverse: bool, unknown: str, left_out: Counter[str]) -> None:
        self._nodes, self._directory = nodes, nodes.directory
        self._directed, self._inverse, self._unknown, self._left_out = directed, inverse, unknown, left_out
        self._relations = Vocabulary(nodes.directory, RELATION_COLUMNS[0])
        self._details = [StringWriter(nodes.directory, name) for name in RELATION_COLUMNS[1:]]
        self.num_listed_nodes, self._properties = nodes.ids.count, PropertyCollector()
        self.count = self.num_loops = 0
        self.has_splits = False

    def add_relations(self, rows: RowBatch) -> None:
        add_distinct(self._relations, rows, "text")
        self._append_relation_details(rows, rows.get_strings("text"))

    def _append_relation_details(self, rows: RowBatch, texts: pa.Array) -> None:
        names = rows.get_strings("name", texts)
        prefix, empty = pa.scalar(INVERSE_PREFIX, STRING), pa.scalar("", STRING)
        inverses = rows.get_strings(
            "inverse_text", pc.binary_join_element_wise(prefix, names, empty) if self._inverse else ""
        )
        for writer, values in zip(self._details, (inverses, names, rows.get_strings("description")), strict=True):
            writer.append(values)

    def add(self, rows: RowBatch) -> None:
        sources, targets = self._resolve_endpoints(rows)
        is_known = (sources >= 0) & (targets >= 0)
        if not is_known.all():
            self._left_out["edges to unknown nodes"] += int(np.count_nonzero(~is_known))
            valid_rows = np.flatnonzero(is_known)
            rows, sources, targets = rows.take(valid_rows), sources[valid_rows], targets[valid_rows]
        if self._nodes.part_ids.count:
            parts = self._nodes.get_column("part")
            rows.reject_rows(parts[sources] != parts[targets], "target", "is in another graph than the source")
        if self.count and self.has_splits != ("split" in rows):
            raise GofaError(f"{rows.origin}: some edges have a split column and others don't; give it to all")
        if "split" in rows:
            splits, self.has_splits = rows.get_splits(), True
        else:
            splits = hash_pair_splits(self._nodes.ids.hashes[sources], self._nodes.ids.hashes[targets])
        if self.count + len(rows) > MAX_COUNT:
            raise GofaError(f"{rows.origin} has more than the limit of {MAX_COUNT:,} edges")
        append_array(self._directory, "edge_sources", sources)
        append_array(self._directory, "edge_targets", targets)
        append_array(self._directory, "edge_relations", self._resolve_relations(rows))
        append_array(self._directory, "edge_splits", splits)
        self._properties.add(rows.table, np.arange(self.count, self.count + len(rows)))
        self.count += len(rows)
        self.num_loops += int(np.count_nonzero(sources == targets))

    def finish(self, is_repeat: np.ndarray) -> None:
        """Remove the edges marked in `is_repeat`, unless their properties differ, and store properties and splits."""
        if self._properties:
            is_repeat = self._write_properties(is_repeat)
        if is_repeat.any():
            for name in _COLUMNS:
                self._filter_array(name, ~is_repeat)
            reason = "repeats of an edge" if self._directed else "repeats of an edge in either direction"
            self._left_out[reason] = int(np.count_nonzero(is_repeat))
            self.count -= self._left_out[reason]
        for start in range(0, self.count, _CHUNK_EDGES):
            splits = read_slice(self._directory, "edge_splits", start, _CHUNK_EDGES)
            append_split_members(self._directory, "edges", splits, start)

    def _write_properties(self, is_repeat: np.ndarray) -> np.ndarray:
        """Write the properties of the edges that remain. Returns `is_repeat` without those that differ in one."""
        edges = EdgeColumns(*(read_slice(self._directory, name, 0, self.count) for name in _COLUMNS))
        groups, names = group_relations(self._details[1].strings.to_arrow())
        tables = self._properties.build_tables(groups[edges.relations], names, EDGE_COLUMN)
        for table in tables.values():
            if is_repeat[items := get_items(table)].any():
                is_repeat[items] = mark_duplicate_edges(edges.select(items), self._directed, table.columns[1:])
        if is_repeat.any():
            new_indices = (np.cumsum(~is_repeat) - 1).astype(np.int32)
            for name, table in tables.items():
                items = get_items(table)
                tables[name] = table.set_column(0, EDGE_COLUMN, [new_indices[items]]).filter(~is_repeat[items])
        for data in serialize_tables(tables):
            append_array(self._directory, "edge_properties", data)
        return is_repeat

    def _filter_array(self, name: str, mask: np.ndarray) -> None:
        with get_array_path(self._directory, name).open("r+b") as file:
            for start in range(0, self.count, _CHUNK_EDGES):
                values = read_slice(self._directory, name, start, _CHUNK_EDGES)
                file.write(values[mask[start : start + _CHUNK_EDGES]].data)
            file.truncate()

    def _resolve_endpoints(self, rows: RowBatch) -> tuple[np.ndarray, np.ndarray]:
        """Return the source and target indices, with -1 for an unknown node whose edge is to be dropped."""
        endpoints = [self._nodes.find(rows, side) for side in _SIDES]
        if min(map(np.min, endpoints)) < 0:
            adds_all = self._unknown == "add" and not self._nodes.part_ids.count
            unknown = np.stack(endpoints, axis=1) < 0
            is_new = unknown & [adds_all or f"{side}_text" in rows for side in _SIDES]
            if self._unknown != "drop":
                _reject_unknown_nodes(rows, unknown & ~is_new)
            is_new[(unknown & ~is_new).any(axis=1)] = False
            if is_new.any():
                endpoints = self._add_missing_nodes(rows, np.stack(endpoints, axis=1), is_new)
        for side, nodes in zip(_SIDES, endpoints, strict=True):
            if f"{side}_text" in rows:
                self._check_texts(rows, side, nodes)
        return endpoints[0], endpoints[1]

    def _add_missing_nodes(self, rows: RowBatch, endpoints: np.ndarray, is_new: np.ndarray) -> list[np.ndarray]:
        positions, sides = np.nonzero(is_new)
        flat_indices = positions + len(rows) * sides
        encoded = pa.concat_arrays([rows.get_strings(side) for side in _SIDES]).take(flat_indices).dictionary_encode()
        codes = encoded.indices.to_numpy()
        firsts = np.searchsorted(np.maximum.accumulate(codes), np.arange(len(encoded.dictionary)))
        texts = pa.concat_arrays([rows.get_strings(f"{side}_text", rows.get_strings(side)) for side in _SIDES])
        types = pa.concat_arrays([rows.get_strings(f"{side}_type") for side in _SIDES])
        endpoints[is_new] = self._nodes.ids.count + codes
        columns = {"text": texts.take(flat_indices[firsts]), "type": types.take(flat_indices[firsts])}
        is_name = pc.match_substring_regex(columns["text"], f"^.{{1,{MAX_NAME_CHARACTERS}}}$")
        columns["display_name"] = pc.if_else(is_name, columns["text"], "")
        self._nodes.add(rows.derive_batch(positions[firsts], id=encoded.dictionary, **columns))
        return list(endpoints.T)

    def _check_texts(self, rows: RowBatch, side: str, nodes: np.ndarray) -> None:
        """Reject two texts for one untyped id, which most likely identifies two different nodes."""
        texts = rows.get_strings(f"{side}_text")
        with_text = np.flatnonzero((nodes >= self.num_listed_nodes) & (pc.binary_length(texts).to_numpy() > 0))
        if not len(with_text):
            return
        differs = np.zeros(len(rows), bool)
        differs[with_text] = pc.not_equal(self._nodes.texts.strings.take(nodes[with_text]), texts.take(with_text))
        if f"{side}_type" not in rows:
            advice = "if they are two nodes, pass --source-type and --target-type, or else --source-text ''"
            rows.reject_rows(differs, side, f"has two different texts; {advice} --target-text ''")
        self._left_out["further texts of nodes in the edge rows"] += int(np.count_nonzero(differs))

    def _resolve_relations(self, rows: RowBatch) -> np.ndarray:
        if rows.has_indices("relation"):
            return rows.get_indices("relation", self._relations.count)
        num_edges = len(rows)
        if "text" not in rows:
            rows = rows.take(np.arange(min(1, num_edges)))
        texts = rows.get_strings("text", DIRECTED_TEXT if self._directed else UNDIRECTED_TEXT)
        relations, new = self._relations.intern(texts)
        if len(new):
            self._append_relation_details(rows.take(new), texts.take(new))
        return np.broadcast_to(relations, num_edges)


def _reject_unknown_nodes(rows: RowBatch, unknown: np.ndarray) -> None:
    if not unknown.any():
        return
    side = int(unknown.argmax()) % 2
    advice = "--unknown-nodes drop leaves such edges out and counts them"
    if unknown.any(axis=1).all():
        advice = (
            "no edge joins two known nodes, so check --id-column, --source-column and --target-column; "
            "--unknown-nodes add makes nodes of the unknown ids"
        )
    rows.reject_rows(unknown[:, side], _SIDES[side], f"is not among the nodes; {advice}")
