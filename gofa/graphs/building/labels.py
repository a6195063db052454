"""Labels: a class, a set of classes or a number for each node, or for each graph of a collection."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.errors import GofaError
from gofa.graphs.building.rows import (
    ROW_NUMBER_COLUMN,
    Batches,
    RowBatch,
    abbreviate,
    iter_row_batches,
    parse_list_literal,
)
from gofa.graphs.storage import append_array
from gofa.graphs.strings import STRING

LabelKind = Literal["class", "set", "number"]
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?$"
_MISSING_NUMBERS = ["", "nan", "na", "n/a", "null"]
_LIST_SEPARATOR = "\x1f"
# Labels that are nearly all distinct are rejected as classes.
_MIN_LABELS_TO_CHECK, _MAX_DISTINCT_FRACTION = 20, 0.8


class Labels:
    """Collects labels and parses them together, because one `a|b` or `0.5` determines the kind of all."""

    def __init__(self, classes: Batches | None, kind: LabelKind | None, separator: str | None) -> None:
        if kind not in (None, *get_args(LabelKind)):
            raise GofaError(f"label_kind is {kind!r}; it can be class, set or number")
        if separator and kind not in (None, "set"):
            raise GofaError(f"label_separator splits a set of classes, but label_kind is {kind}")
        self._stated_kind, self._separator = "set" if separator else kind, separator or "|"
        self.descriptions: dict[str, str] = {}
        for rows in iter_row_batches(classes, "labels"):
            entries = zip(
                rows.get_nonempty_strings("name").to_pylist(), rows.get_strings("description").to_pylist(), strict=True
            )
            for position, (name, description) in enumerate(entries):
                if name in self.descriptions:
                    raise rows.make_error(position, f"the label {abbreviate(name)} is repeated")
                self.descriptions[name] = description
        self.kind: LabelKind = "class"
        self.names = list(self.descriptions)
        self.num_labeled = 0
        self._batches: list[RowBatch] = []
        # The classes or number of each distinct value, and each row's index into those values.
        self._classes: list[list[int]] = []
        self._numbers, self._codes = np.empty(0), np.empty(0, np.int32)

    def add(self, rows: RowBatch) -> None:
        if rows.has_indices("label"):
            positions = rows.get_indices("label", len(self.names), lowest=-1)
            values = pa.array([*self.names, ""], STRING).take(positions % (len(self.names) + 1))
        else:
            values = rows.get_strings("label", list_separator=_LIST_SEPARATOR)
        numbers = (
            {ROW_NUMBER_COLUMN: rows.table[ROW_NUMBER_COLUMN]} if ROW_NUMBER_COLUMN in rows and "label" in rows else {}
        )
        self._batches.append(
            RowBatch(pa.table({"label": values.dictionary_encode(), **numbers}), rows.origin, rows.first_row)
        )

    def parse_labels(self) -> None:
        if not self._batches:
            return
        encoded = pa.chunked_array([rows.table["label"].combine_chunks() for rows in self._batches]).combine_chunks()
        values, self._codes = encoded.dictionary, encoded.indices.to_numpy()
        is_number = pc.match_substring_regex(values, _NUMBER)
        is_non_numeric = pc.invert(
            pc.or_(is_number, pc.is_in(pc.utf8_lower(values), pa.array(_MISSING_NUMBERS, STRING)))
        )
        numbers = pc.if_else(is_number, values, None).cast(pa.float64()).fill_null(np.nan).to_numpy()
        are_numbers = is_number.true_count > 0 and not is_non_numeric.true_count
        has_fractions = are_numbers and (np.nan_to_num(numbers) % 1).any()
        if self._stated_kind == "number" or (has_fractions and not self._stated_kind and not self.names):
            self._reject_values(is_non_numeric.to_numpy(zero_copy_only=False), "is not a number")
            self.kind, self.names, self._numbers = "number", [], numbers
            self.num_labeled = int(np.count_nonzero(~np.isnan(numbers[self._codes])))
        else:
            texts = (pc.if_else(is_number, values, "") if are_numbers and not self.names else values).to_pylist()
            self._index_classes([self._parse_class_names(text, are_numbers) for text in texts])
        self._batches = []

    def _parse_class_names(self, text: str, is_number: bool) -> list[str]:
        if not text or text in self.descriptions:
            return [text] if text else []
        if is_number:
            return [re.sub(r"\.0*$", "", text)]  # pandas writes 1.0 for 1 in a column with gaps
        if self._stated_kind == "class":
            return [text.replace(_LIST_SEPARATOR, ", ")]
        names = parse_list_literal(text)
        if names is None:
            names = text.split(_LIST_SEPARATOR if _LIST_SEPARATOR in text else self._separator)
        return [name.strip() for name in names if name.strip()]

    def _index_classes(self, sets: list[list[str]]) -> None:
        self.num_labeled = int(np.count_nonzero(np.array([bool(names) for names in sets])[self._codes]))
        repeats = np.array([len(set(names)) < len(names) for names in sets])
        self._reject_values(repeats, "holds a class twice; list the classes' names, not a 0 or 1 for each")
        self.kind = "set" if self._stated_kind == "set" or max(map(len, sets)) > 1 else "class"
        if not self.names:
            class_names = {name for names in sets for name in names}
            if not self._stated_kind and self.kind == "class":
                self._check_are_classes(class_names, sets)
            self.names = sort_classes(class_names)
        class_indices = {name: index for index, name in enumerate(self.names)}
        self._reject_values(
            np.array([not class_indices.keys() >= {*names} for names in sets]), "is not in the table of labels"
        )
        self._classes = [sorted(class_indices[name] for name in names) for names in sets]

    def _check_are_classes(self, class_names: set[str], sets: list[list[str]]) -> None:
        if self.num_labeled >= _MIN_LABELS_TO_CHECK and len(class_names) > _MAX_DISTINCT_FRACTION * self.num_labeled:
            raise GofaError(
                f"{self._batches[0].origin}: {self.num_labeled:,} labels have {len(class_names):,} different values, "
                f"such as {abbreviate(min(class_names))}. Pass --label-column '' if they are names, --label-kind "
                "number if they are amounts, --label-separator if each lists several classes, or else "
                "--label-kind class"
            )
        for separator in ";,":
            lists = {
                name
                for name in class_names
                if separator in name and class_names & {*map(str.strip, name.split(separator))}
            }
            self._reject_values(
                np.array([not lists.isdisjoint(names) for names in sets]),
                f"may be several classes or one: pass --label-separator '{separator}' or --label-kind class",
            )

    def _reject_values(self, is_bad_value: np.ndarray, message: str) -> None:
        start = 0
        for rows in self._batches if is_bad_value.any() else ():
            rows.reject_rows(is_bad_value[self._codes[start : start + len(rows)]], "label", message)
            start += len(rows)

    def write(self, directory: Path, num_nodes: int) -> None:
        """Write the label arrays. Nodes added after `parse_labels` are unlabeled."""
        codes = np.pad(self._codes, (0, num_nodes - len(self._codes)), constant_values=-1)
        single = np.array([*(classes[0] if classes else -1 for classes in self._classes), -1], np.int32)
        append_array(
            directory, "node_labels", single[codes] if self.kind == "class" else np.full(num_nodes, -1, np.int32)
        )
        if self.kind == "number":
            append_array(directory, "label_numbers", np.append(self._numbers, np.nan)[codes])
        elif self.kind == "set":
            sets = pa.array([*self._classes, []], pa.large_list(pa.int32())).take(codes % (len(self._classes) + 1))
            append_array(directory, "label_set_offsets", sets.offsets)
            append_array(directory, "label_set_classes", sets.flatten())

    def format_labels(self) -> pa.Array:
        """Return each row's label as a canonical string."""
        if self.kind == "number":
            return pa.array(self._numbers, from_pandas=True).cast(STRING).fill_null("").take(self._codes)
        spellings = ["|".join(self.names[index] for index in classes) for classes in self._classes]
        return pa.array(spellings, STRING).take(self._codes)

    def describe_labels(self, count: int, items: str) -> str:
        meanings = {"class": "classes", "set": "sets of classes", "number": "numbers"}
        is_numbered = self.kind == "class" and all(re.match(_NUMBER, name) for name in self.names)
        advice = " (--label-kind number makes them amounts)" if is_numbered and not self._stated_kind else ""
        unlabeled = f"; {items} without one: {count - self.num_labeled:,}" if self.num_labeled < count else ""
        return f"the labels of {items} are {meanings[self.kind]}{advice}{unlabeled}"


def sort_classes(names: Iterable[str]) -> list[str]:
    spellings: dict[str, str] = {}
    for name in sorted(names):
        other = spellings.setdefault(" ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip("."), name)
        if other != name:
            raise GofaError(
                f"the labels {abbreviate(other)} and {abbreviate(name)} differ only in how they are typed: "
                "make them the same, or list both in a --labels table"
            )
    return list(spellings.values())
