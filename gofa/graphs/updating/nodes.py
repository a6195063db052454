"""Merging the changed nodes into a graph's node arrays. A column that a node's row lacks keeps its value."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.graphs import properties
from gofa.graphs.building.builder import compute_statistics
from gofa.graphs.building.labels import sort_classes
from gofa.graphs.building.rows import abbreviate
from gofa.graphs.graph import Graph
from gofa.graphs.splits import append_split_members, hash_splits
from gofa.graphs.storage import NO_SPLIT, append_array
from gofa.graphs.strings import Strings, StringWriter, hash_strings
from gofa.graphs.tables import derive_names, group_nodes
from gofa.graphs.updating.changes import ResolvedChanges
from gofa.graphs.updating.edges import renumber

logger = logging.getLogger(__name__)
HeaderFields = dict[str, Any]


class NodeMerger:
    """Writes into `directory` the nodes that are marked in `is_present`, of shape `[changes.num_nodes]`."""

    def __init__(self, changes: ResolvedChanges, is_present: np.ndarray, directory: Path) -> None:
        self._changes, self._base, self._delta = changes, changes.base, changes.delta
        self._is_present, self._directory = is_present, directory
        self._new_indices = renumber(is_present)
        self._is_existing = changes.node_indices < self._base.num_nodes

    def write(self) -> HeaderFields:
        """Write the node arrays, and return the header fields that describe them."""
        self._write_splits()
        self._write_questions()
        return self._write_strings() | self._write_types_and_properties() | self._write_labels()

    def _overlay(self, stored: Any, changed: Any, is_replaced: np.ndarray) -> Any:
        """Merge a NumPy or Arrow column of the graph with that of the delta, whose `is_replaced` rows take effect."""
        changes, num_stored = self._changes, self._base.num_nodes
        replaced = np.flatnonzero(is_replaced & self._is_existing)
        concatenate = np.concatenate if isinstance(stored, np.ndarray) else pa.concat_arrays
        rows = np.concatenate([np.arange(num_stored), num_stored + changes.new_nodes])
        rows[changes.node_indices[replaced]] = num_stored + replaced
        return concatenate([stored, changed]).take(rows[self._is_present])

    def _write_strings(self) -> HeaderFields:
        graphs, has_text = (self._base, self._delta), self._changes.mark_nodes_with("text")
        ids, texts = ([Strings(graph.arrays, name).to_arrow() for graph in graphs] for name in ("node_id", "node_text"))
        names = [
            Strings(graph.arrays, "node_name").to_arrow()
            if len(graph.arrays["node_name_ends"])
            else derive_names(*columns)
            for graph, *columns in zip(graphs, ids, texts, strict=True)
        ]
        # A name that was derived from the previous text follows the new one.
        has_name, rows = self._changes.mark_nodes_with("display_name"), np.flatnonzero(has_text & self._is_existing)
        previous_id, previous_text, previous_name = (
            column[0].take(self._changes.node_indices[rows]) for column in (ids, texts, names)
        )
        has_name[rows] |= pc.equal(derive_names(previous_id, previous_text), previous_name).to_numpy(
            zero_copy_only=False
        )
        merged_texts = self._write_column("node_text", texts, has_text)
        self._write_column("node_name", names, has_name)
        self._write_column("node_id", ids, np.zeros_like(has_text))
        self._write_id_index(hash_strings(ids[1].take(self._changes.new_nodes)))
        return {
            "text_lengths": compute_statistics(pc.utf8_length(merged_texts).to_numpy()),
            "has_display_names": any(graph.header.has_display_names for graph in graphs),
        }

    def _write_column(self, name: str, columns: list[pa.Array], is_replaced: np.ndarray) -> pa.ChunkedArray:
        """Write the overlay of two string columns, without a copy in memory if nodes are only added."""
        if self._is_present.all() and not (is_replaced & self._is_existing).any():
            chunks = [columns[0], columns[1].take(self._changes.new_nodes)]
        else:
            chunks = [self._overlay(columns[0], columns[1], is_replaced)]
        writer = StringWriter(self._directory, name)
        for chunk in chunks:
            writer.append(chunk)
        return pa.chunked_array(chunks)

    def _write_id_index(self, new_hashes: np.ndarray) -> None:
        hashes, new_order = self._base.arrays["node_id_hashes"], np.argsort(new_hashes, kind="stable")
        slots = hashes.searchsorted(new_hashes[new_order], side="right")
        order = self._new_indices[
            np.insert(self._base.arrays["node_id_order"], slots, self._base.num_nodes + new_order)
        ]
        append_array(self._directory, "node_id_hashes", np.insert(hashes, slots, new_hashes[new_order])[order >= 0])
        append_array(self._directory, "node_id_order", order[order >= 0])

    def _write_splits(self) -> None:
        base, delta, has_split = self._base, self._delta, self._changes.mark_nodes_with("split")
        is_hashed = (hash_splits(base.arrays["node_id_hashes"]) == base.node_splits[base.arrays["node_id_order"]]).all()
        default_splits = (
            hash_splits(hash_strings(Strings(delta.arrays, "node_id").to_arrow())) if is_hashed else NO_SPLIT
        )
        splits = self._overlay(
            base.node_splits, np.where(has_split, delta.node_splits, default_splits), np.zeros_like(has_split)
        )
        append_array(self._directory, "node_splits", splits)
        append_split_members(self._directory, "nodes", splits)
        rows = np.flatnonzero(has_split & self._is_existing)
        num_ignored = int((delta.node_splits[rows] != base.node_splits[self._changes.node_indices[rows]]).sum())
        self._changes.counts["new splits of existing nodes, which were ignored"] = num_ignored

    def _write_types_and_properties(self) -> HeaderFields:
        names = list(dict.fromkeys([*self._base.type_names, *self._delta.type_names]))
        stored, changed = (
            _recode(graph.arrays["node_types"], graph.type_names, names)
            if graph.type_names
            else np.full(graph.num_nodes, -1, np.int32)
            for graph in (self._base, self._delta)
        )
        types = self._overlay(stored, changed, self._changes.mark_nodes_with("type") & (changed >= 0))
        counts = np.bincount(types + 1, minlength=len(names) + 1)[1:]
        used_names = [name for name, count in zip(names, counts, strict=True) if count]
        types = _recode(types, names, used_names)
        if used_names:
            append_array(self._directory, "node_types", types)

        collector, arrays = properties.PropertyCollector(), self._base.arrays
        collector.add_stored(
            properties.deserialize_tables(arrays["node_properties"], self._base.num_nodes), self._new_indices
        )
        collector.add_batches(
            [rows.table for rows in self._changes.node_batches], self._new_indices[self._changes.node_indices]
        )
        tables = collector.build_tables(*group_nodes(types, used_names, len(types)), properties.NODE_COLUMN)
        for data in properties.serialize_tables(tables):
            append_array(self._directory, "node_properties", data)
        return {"type_names": used_names}

    def _write_labels(self) -> HeaderFields:
        base, delta, has_label = self._base, self._delta, self._changes.mark_nodes_with("label")
        kind = base.label_kind if base.label_names or base.label_kind == "number" else delta.label_kind
        if kind != "class":
            append_array(self._directory, "node_labels", np.full(self._is_present.sum(), -1))
        if kind == "number":
            stored, changed = (
                graph.arrays["label_numbers"] if graph.label_kind == kind else np.full(graph.num_nodes, np.nan)
                for graph in (base, delta)
            )
            append_array(self._directory, "label_numbers", self._overlay(stored, changed, has_label))
            return {"label_kind": kind}

        names = list(dict.fromkeys([*base.label_names, *delta.label_names]))
        if new_names := names[len(base.label_names) :]:
            logger.warning("new classes: %s", abbreviate(new_names))
            if base.label_names == sorted(base.label_names) and (base.label_names or not any(delta.label_descriptions)):
                names = sort_classes(names)
        stored, changed = (_get_label_sets(graph, names) for graph in (base, delta))
        sets = self._overlay(stored, changed, has_label)
        offsets, classes = sets.offsets.to_numpy(), sets.flatten().to_numpy()
        descriptions = {
            name: text
            for graph in (base, delta)
            for name, text in zip(graph.label_names, graph.label_descriptions, strict=True)
            if text
        }
        was_used, is_used = (
            np.bincount(values, minlength=len(names)) > 0 for values in (stored.flatten().to_numpy(), classes)
        )
        used_names = [
            name for code, name in enumerate(names) if is_used[code] or not was_used[code] or name in descriptions
        ]
        classes = _recode(classes, names, used_names)
        if kind == "set":
            nodes = np.repeat(np.arange(len(sets)), np.diff(offsets))
            append_array(self._directory, "label_set_offsets", offsets)
            append_array(self._directory, "label_set_classes", np.sort(nodes << 32 | classes) & 0xFFFFFFFF)
        else:
            labels = np.full(len(sets), -1, np.int32)
            labels[np.diff(offsets) > 0] = classes
            append_array(self._directory, "node_labels", labels)
        return {
            "label_kind": kind,
            "label_names": used_names,
            "label_descriptions": [descriptions.get(name, "") for name in used_names],
        }

    def _write_questions(self) -> None:
        """Renumber the nodes of stored questions, and drop the questions about deleted nodes."""
        data = self._base.arrays["questions"]
        if not self._is_present.all() and len(table := self._base.questions):
            lists = [self._new_indices[nodes].tolist() for nodes in table["nodes"].to_pylist()]
            column = table.schema.field("nodes")
            table = table.set_column(table.column_names.index("nodes"), column, pa.array(lists, column.type))
            table = table.filter([-1 not in nodes for nodes in lists])
            self._changes.counts["questions about deleted nodes"] = len(lists) - len(table)
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
                writer.write_table(table)
            data = np.frombuffer(sink.getvalue(), np.uint8)
        append_array(self._directory, "questions", data)


def _recode(codes: np.ndarray, names: list[str], new_names: list[str]) -> np.ndarray:
    """Translate indices into `names` to indices into `new_names`. -1 stays."""
    new_codes = {name: code for code, name in enumerate(new_names)}
    return np.array([*(new_codes.get(name, -1) for name in names), -1], np.int32)[codes]


def _get_label_sets(graph: Graph, names: list[str]) -> pa.Array:
    """Return each node's list of classes, as indices into `names`."""
    offsets, classes = graph.arrays["label_set_offsets"], graph.arrays["label_set_classes"]
    if not len(offsets):
        offsets, classes = np.concatenate([[0], np.cumsum(graph.labels >= 0)]), graph.labels[graph.labels >= 0]
    return pa.LargeListArray.from_arrays(offsets, _recode(classes, graph.label_names, names))
