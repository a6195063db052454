"""Writing nodes, with their names, properties, labels, splits and parts."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from gofa.errors import GofaError
from gofa.graphs.building.labels import Labels
from gofa.graphs.building.rows import Batches, RowBatch, abbreviate, iter_row_batches
from gofa.graphs.properties import NODE_COLUMN, PropertyCollector, serialize_tables
from gofa.graphs.splits import append_split_members, hash_splits
from gofa.graphs.storage import NO_SPLIT, append_array
from gofa.graphs.strings import StringWriter, Vocabulary
from gofa.graphs.tables import derive_names, group_nodes

MAX_COUNT = 2**31 - 1
_UNSET_SPLIT = -2
_TYPES_ADVICE = "; if the tables number their nodes apart, give each its type, and the edges theirs, in a YAML file"


def add_distinct(vocabulary: Vocabulary, rows: RowBatch, column: str, advice: str = "") -> None:
    repeated = np.ones(len(rows), bool)
    repeated[vocabulary.intern(rows.get_nonempty_strings(column))[1]] = False
    rows.reject_rows(repeated, column, f"is repeated{advice}")


class NodeWriter:
    def __init__(self, directory: Path, labels: Labels, parts: Batches | None) -> None:
        self.directory, self.labels = directory, labels
        self.ids, self.part_ids = Vocabulary(directory, "node_id"), Vocabulary(directory, "part_id")
        self.texts, self._names = StringWriter(directory, "node_text"), StringWriter(directory, "node_name")
        self._properties, self.has_display_names = PropertyCollector(), False
        self._columns: dict[str, list[np.ndarray]] = defaultdict(list)
        self._types: dict[str, int] = {}
        self._first_origin = ""
        self.part_splits = np.empty(0, np.int8)
        for rows in iter_row_batches(parts, "parts"):
            add_distinct(self.part_ids, rows, "id")
            self.part_splits = np.concatenate([self.part_splits, _get_explicit_splits(rows)])
        self._has_fixed_parts = bool(self.part_ids.count)
        self.has_explicit_splits = False

    @property
    def type_names(self) -> list[str]:
        return list(self._types)

    def list_types(self, start: int, stop: int) -> list[str]:
        """Return the distinct types of the nodes from `start` to `stop`, with "" for untyped ones."""
        names = ["", *self._types]
        return [names[group] for group in np.flatnonzero(np.bincount(self.get_column("type")[start:stop] + 1))]

    def get_column(self, name: str) -> np.ndarray:
        """Return the column `type`, `split`, `part` or `text_length` for all nodes added so far."""
        chunks = self._columns[name]
        if len(chunks) > 1:
            chunks[:] = [np.concatenate(chunks)]
        return chunks[0]

    def add(self, rows: RowBatch) -> None:
        self._first_origin = self._first_origin or rows.origin
        add_distinct(self.ids, rows, "id", "" if rows.origin == self._first_origin else _TYPES_ADVICE)
        if self.ids.count > MAX_COUNT:
            raise GofaError(f"{rows.origin} has more than the limit of {MAX_COUNT:,} nodes")
        texts = rows.get_strings("text" if "text" in rows else "id")
        self.texts.append(texts)
        derived_names = derive_names(rows.get_strings("id"), texts)
        self._names.append(names := rows.get_strings("display_name", derived_names))
        self.has_display_names |= not names.equals(derived_names)
        self._properties.add(rows.table, np.arange(self.ids.count - len(rows), self.ids.count))
        self._columns["text_length"].append(pc.utf8_length(texts).to_numpy().astype(np.int32))
        self._columns["type"].append(self._encode_types(rows))
        self._columns["split"].append(_get_explicit_splits(rows))
        if "part" in rows or self.part_ids.count:
            is_known = self._has_fixed_parts or rows.has_indices("part")
            parts = self.find_parts(rows) if is_known else self.part_ids.intern(rows.get_nonempty_strings("part"))[0]
            rows.reject_rows(parts < 0, "part", "is empty")
            self._columns["part"].append(parts.astype(np.int32))

    def _encode_types(self, rows: RowBatch) -> np.ndarray:
        encoded = rows.get_strings("type").dictionary_encode()
        names = encoded.dictionary.to_pylist()
        codes = [self._types.setdefault(name, len(self._types)) if name else -1 for name in names]
        return np.array(codes, np.int32)[encoded.indices.to_numpy()]

    def find(self, rows: RowBatch, column: str) -> np.ndarray:
        """Return the indices of the nodes that `column` refers to, with -1 for unknown ids."""
        if rows.has_indices(column):
            return rows.get_indices(column, self.ids.count)
        return self.ids.find(rows.get_nonempty_strings(column))

    def find_parts(self, rows: RowBatch) -> np.ndarray:
        """Return the indices of the parts that `rows` refer to, with -1 for empty values."""
        rows.require_columns("part")
        if rows.has_indices("part"):
            return rows.get_indices("part", self.part_ids.count, lowest=-1)
        names = rows.get_strings("part")
        parts = self.part_ids.find(names)
        rows.reject_rows((parts < 0) & (pc.binary_length(names).to_numpy() > 0), "part", "is not among the graphs")
        return parts

    def finish(self) -> None:
        if not self.ids.count:
            raise GofaError("the graph has no nodes")
        splits = self.get_column("split")
        is_unset = splits == _UNSET_SPLIT
        self.has_explicit_splits = not is_unset.all() or bool((self.part_splits != _UNSET_SPLIT).any())
        if self.part_ids.count:
            self._finish_parts(self.get_column("part"), splits)
            splits[is_unset] = self.part_splits[self.get_column("part")[is_unset]]
        elif is_unset.all():
            splits[:] = hash_splits(self.ids.hashes)
        else:
            splits[is_unset] = NO_SPLIT
        self.labels.write(self.directory, self.ids.count)
        if self._types:
            append_array(self.directory, "node_types", self.get_column("type"))
        if self._properties:
            groups = group_nodes(self.get_column("type"), self.type_names, self.ids.count)
            for data in serialize_tables(self._properties.build_tables(*groups, NODE_COLUMN)):
                append_array(self.directory, "node_properties", data)
        append_array(self.directory, "node_splits", splits)
        append_array(self.directory, "node_id_hashes", self.ids.sorted_hashes)
        append_array(self.directory, "node_id_order", self.ids.order)
        append_split_members(self.directory, "nodes", splits)

    def _finish_parts(self, node_parts: np.ndarray, node_splits: np.ndarray) -> None:
        sizes = np.bincount(node_parts, minlength=self.part_ids.count)
        if not sizes.all():
            raise GofaError(f"the graph {abbreviate(self.part_ids.strings[int(sizes.argmin())])} has no nodes")
        splits = np.full(len(sizes), _UNSET_SPLIT, np.int8)
        splits[: len(self.part_splits)] = self.part_splits
        # A part is as held out as its most held-out node, so that no test node is trained on.
        max_node_splits = np.full(len(sizes), _UNSET_SPLIT, np.int8)
        np.maximum.at(max_node_splits, node_parts, node_splits)
        for fallback in (max_node_splits, hash_splits(self.part_ids.hashes)):
            splits = np.where(splits == _UNSET_SPLIT, fallback, splits)
        self.part_splits = splits
        append_array(self.directory, "part_offsets", np.concatenate([[0], np.cumsum(sizes)]))
        append_array(self.directory, "part_nodes", np.argsort(node_parts, kind="stable"))
        append_split_members(self.directory, "parts", splits)


def _get_explicit_splits(rows: RowBatch) -> np.ndarray:
    return rows.get_splits() if "split" in rows else np.full(len(rows), _UNSET_SPLIT, np.int8)
