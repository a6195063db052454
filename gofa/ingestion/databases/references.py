"""Resolves declared foreign keys to rows, and infers those that a schema omits."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.graphs.strings import STRING
from gofa.ingestion.databases.engines import DatabaseTable
from gofa.ingestion.naming import strip_key_suffix, to_singular_words, to_words

_SAMPLE_ROWS = 10_000
# The fraction of a column's distinct values that a key must contain, with and without a matching column name.
_MIN_OVERLAP_BY_NAME, _MIN_OVERLAP_BY_VALUE = 0.5, 0.9
_MIN_DISTINCT_VALUES = 5


class Reference(NamedTuple):
    """A foreign key of `table`. `parent_rows` holds the parent's row index for each row, or -1 if none matches."""

    table: DatabaseTable
    columns: tuple[str, ...]
    parent: DatabaseTable
    parent_columns: tuple[str, ...]
    parent_rows: np.ndarray
    num_empty: int
    is_inferred: bool

    @property
    def num_dangling(self) -> int:
        return int(np.count_nonzero(self.parent_rows < 0)) - self.num_empty

    def __str__(self) -> str:
        child, parent = _format_key(self.table.name, self.columns), _format_key(self.parent.name, self.parent_columns)
        return f"{child} references {parent}"


def _format_key(table_name: str, columns: Sequence[str]) -> str:
    return f"{table_name}.{columns[0]}" if len(columns) == 1 else f"{table_name}.({', '.join(columns)})"


def encode_keys(rows: pa.Table, columns: Sequence[str], separator: str = "\x1f") -> pa.ChunkedArray:
    """Each row's key as a trimmed string, so that 1, 1.0 and '1' match; null if any of `columns` is empty."""
    parts = [pc.utf8_trim_whitespace(rows[column].cast(STRING)) for column in columns]
    parts = [pc.if_else(pc.equal(part, ""), None, part) for part in parts]
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, pa.scalar(separator, STRING))


def is_unique(keys: pa.ChunkedArray) -> bool:
    return pc.count_distinct(keys).as_py() == len(keys) - keys.null_count


def find_key(table: DatabaseTable) -> tuple[str, ...]:
    """The declared primary key; else a column such as `id`, `TABLE_id` or `TABLE_name` with distinct values."""
    if table.primary_key and set(table.primary_key) <= set(table.rows.column_names):
        return table.primary_key
    entity = to_singular_words(table.name)
    for name in ("id", f"{entity} id", f"{entity}id", f"{entity} key", f"{entity} code", "code", f"{entity} name"):
        for column in (column for column in table.rows.column_names if to_words(column) == name):
            if not (keys := encode_keys(table.rows, [column])).null_count and is_unique(keys):
                return (column,)
    return ()


def resolve_references(tables: Sequence[DatabaseTable], skipped: list[str]) -> list[Reference]:
    """Resolve the foreign keys of `tables`, in column order. Unusable declarations are described in `skipped`."""
    tables_by_name = {table.name.casefold(): table for table in tables}
    single_keys = [(table, table.primary_key[0]) for table in tables if len(table.primary_key) == 1]
    key_values = [encode_keys(table.rows, [key]) for table, key in single_keys]
    references: list[Reference] = []
    for table in tables:
        declared = list(_resolve_declared(table, tables_by_name, skipped))
        covered = {column for reference in declared for column in reference.columns}
        inferred = [
            _resolve_rows(table, (column,), match[0], (match[1],), is_inferred=True)
            for column in table.rows.column_names
            if column not in covered and (match := _infer_parent(table, column, single_keys, key_values))
        ]
        positions = {column: index for index, column in enumerate(table.rows.column_names)}
        references += sorted([*declared, *filter(None, inferred)], key=lambda entry: positions[entry.columns[0]])
    return references


def _match_columns(table: DatabaseTable, names: Sequence[str]) -> tuple[str, ...]:
    """The stored spellings of `names`, since SQL identifiers ignore case; () if any is missing."""
    columns = {column.casefold(): column for column in table.rows.column_names}
    return (
        tuple(columns[name.casefold()] for name in names) if all(name.casefold() in columns for name in names) else ()
    )


def _resolve_declared(
    table: DatabaseTable, tables: dict[str, DatabaseTable], skipped: list[str]
) -> Iterator[Reference]:
    resolved = set()
    for key in table.foreign_keys:
        columns, parent = _match_columns(table, key.columns), tables.get(key.parent.casefold())
        parent_columns = _match_columns(parent, key.parent_columns or parent.primary_key) if parent else ()
        description = f"the foreign key {_format_key(table.name, key.columns)}"
        if parent is None:
            skipped.append(f"{description} ({key.parent} is missing or empty)")
        elif not columns or len(columns) != len(parent_columns):
            skipped.append(f"{description} ({key.parent} lacks the referenced columns)")
        elif (columns, parent.name) not in resolved:
            resolved.add((columns, parent.name))
            if reference := _resolve_rows(table, columns, parent, parent_columns, is_inferred=False):
                yield reference
            else:
                skipped.append(f"{description} ({_format_key(parent.name, parent_columns)} is not unique)")


def _resolve_rows(
    table: DatabaseTable,
    columns: tuple[str, ...],
    parent: DatabaseTable,
    parent_columns: tuple[str, ...],
    is_inferred: bool,
) -> Reference | None:
    """None if `parent_columns` do not identify a row."""
    is_integer = len(columns) == 1 and table.rows[columns[0]].type == parent.rows[parent_columns[0]].type == pa.int64()
    keys, parent_keys = (
        rows[names[0]] if is_integer else encode_keys(rows, names)
        for rows, names in ((table.rows, columns), (parent.rows, parent_columns))
    )
    if not is_unique(parent_keys):
        return None
    parent_rows = pc.index_in(keys, parent_keys.combine_chunks(), skip_nulls=True).fill_null(-1).to_numpy()
    return Reference(table, columns, parent, parent_columns, parent_rows, keys.null_count, is_inferred)


def _infer_parent(
    table: DatabaseTable, column: str, keys: Sequence[tuple[DatabaseTable, str]], key_values: Sequence[pa.ChunkedArray]
) -> tuple[DatabaseTable, str] | None:
    """The one key that `column` matches by name and values or, for a column of words, by values alone."""
    sample = pc.unique(encode_keys(table.rows[:_SAMPLE_ROWS], [column]).drop_null())
    is_own_key = table.primary_key == (column,)
    # Numbers and short codes occur in unrelated keys by chance.
    is_textual = len(sample) >= _MIN_DISTINCT_VALUES and table.rows[column].type == STRING and not is_own_key
    is_textual = is_textual and pc.match_substring_regex(sample, r"\pL{3}").true_count > len(sample) / 2
    matches: dict[int, list[tuple[DatabaseTable, str]]] = {}
    for (parent, key), values in zip(keys, key_values, strict=True):
        rank = _rank_name_match(column, parent.name, key)
        is_allowed = (parent is not table or key != column) and (rank == 2 or not is_own_key)
        if len(sample) and is_allowed and (rank or (is_textual and parent.rows[key].type == STRING)):
            overlap = pc.sum(pc.is_in(values, sample)).as_py() / len(sample)
            if overlap >= (_MIN_OVERLAP_BY_NAME if rank else _MIN_OVERLAP_BY_VALUE):
                matches.setdefault(rank, []).append((parent, key))
    best = matches[max(matches)] if matches else []
    return best[0] if len(best) == 1 else None


def _rank_name_match(column: str, parent: str, key: str) -> int:
    """2 if `column` is named after the table `parent`, 1 if after its `key`, such as `StuID`, and 0 otherwise."""
    words, key_words, entity = to_words(column), to_words(key), re.escape(to_singular_words(parent))
    if re.search(rf"^{entity}$|(?:^| ){entity} ?(?:id|{re.escape(key_words)})$", words):
        return 2
    is_specific = bool(strip_key_suffix(key)) and (strip_key_suffix(key) != key_words or key_words.endswith("id"))
    if not (is_specific and f" {words}".endswith(f" {key_words}")):
        return 0
    return 2 if re.match(entity, key_words) else 1
