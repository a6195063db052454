"""Typed properties of nodes and edges: type inference, and storage as one Arrow table per node type or relation.

An item is a node or an edge, and its group is its type or relation name. A stored table has a row for every item of
its group: the ascending item indices in its first column, and then the properties.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.errors import GofaError
from gofa.graphs.strings import STRING, stable_argsort

PROPERTY_PREFIX = "property:"  # an input column that keeps its Arrow type
RAW_PROPERTY_PREFIX = "raw-property:"  # an input column of strings, whose type is inferred
NODE_COLUMN, ID_COLUMN, NAME_COLUMN, TEXT_COLUMN = "#node", "#id", "#name", "#text"
EDGE_COLUMN, SOURCE_COLUMN, TARGET_COLUMN = "#edge", "#source", "#target"

# With more groups than this, as when every edge has its own text, all share the table under the key None.
MAX_TABLES = 1024
PropertyTables = dict[str | None, pa.Table]

_TIMESTAMP = pa.timestamp("us")
_DATE = r"([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-\d\d-\d\d"
_TIME = r"[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
# Leading zeros, a plus sign and excess digits mark identifiers, such as postal codes and phone numbers.
_TYPE_PATTERNS = {
    pa.int64(): r"-?(0|[1-9]\d{0,17})",
    pa.float64(): r"-?((0|[1-9]\d{0,14})([eE][-+]\d{1,2})?|(0|[1-9]\d{0,14})?\.\d+([eE][-+]?\d{1,2})?)",
    pa.bool_(): "(?i)true|false",
    pa.date32(): _DATE,
    _TIMESTAMP: f"{_DATE}({_TIME})?",
    pa.timestamp("us", "UTC"): rf"{_DATE}{_TIME}(Z|[-+]\d\d(:?\d\d)?)",
}
_MISSING_MARKERS = ["", "na", "n/a", "nan", "null", "none", "\\n"]
_WIDENINGS = {frozenset({pa.int64(), pa.float64()}): pa.float64(), frozenset({pa.date32(), _TIMESTAMP}): _TIMESTAMP}


class _ColumnChunk(NamedTuple):
    items: np.ndarray
    values: pa.Array
    is_raw: bool


def is_property_column(name: str) -> bool:
    return name.startswith((PROPERTY_PREFIX, RAW_PROPERTY_PREFIX))


class PropertyCollector:
    """Collects property columns in memory. A later value for an item and property replaces an earlier one."""

    def __init__(self) -> None:
        self._batches: list[tuple[np.ndarray, pa.Table]] = []

    def __bool__(self) -> bool:
        return bool(self._batches)

    def add(self, batch: pa.Table, items: np.ndarray) -> None:
        """Collect the prefixed columns of `batch`, whose rows describe `items`. A row of item -1 is skipped."""
        columns = [name for name in batch.column_names if is_property_column(name)]
        for name in (column.partition(":")[2] for column in columns):
            if not name or name.startswith("#"):
                raise GofaError(f"a property name cannot be empty or start with '#', as {name!r} does: rename it")
        if columns and (is_valid := items >= 0).any():
            batch = batch.select(columns)
            self._batches.append((items, batch) if is_valid.all() else (items[is_valid], batch.filter(is_valid)))

    def add_batches(self, batches: Sequence[pa.Table], items: np.ndarray) -> None:
        """Collect consecutive `batches`, whose rows describe the first `items`."""
        for batch in batches:
            self.add(batch, items[: len(batch)])
            items = items[len(batch) :]

    def add_stored(self, tables: PropertyTables, new_indices: np.ndarray) -> None:
        """Collect stored `tables`, with their items renumbered by `new_indices`."""
        for table in tables.values():
            prefixed = table.rename_columns(["", *(PROPERTY_PREFIX + name for name in table.column_names[1:])])
            self.add(prefixed, new_indices[get_items(table)])

    def build_tables(self, groups: np.ndarray, group_names: Sequence[str], index_column: str) -> PropertyTables:
        """Return the table of each group that has properties. `groups[item]` is an index into `group_names`."""
        names: Sequence[str | None] = group_names
        if len(names) > MAX_TABLES:
            groups, names = np.zeros(len(groups), np.int32), [None]
        chunks: dict[int, dict[str, list[_ColumnChunk]]] = defaultdict(lambda: defaultdict(list))
        for items, batch in self._batches:
            for group, rows in _iter_groups(groups[items]):
                group_items, table = (items, batch) if len(rows) == len(items) else (items[rows], batch.take(rows))
                for column in table.column_names:
                    is_raw = column.startswith(RAW_PROPERTY_PREFIX)
                    chunk = _ColumnChunk(group_items, table[column].combine_chunks(), is_raw)
                    chunks[group][column.partition(":")[2]].append(chunk)
        tables = {}
        for group in sorted(chunks):
            members = np.flatnonzero(groups == group).astype(np.int32)
            columns = {name: _assemble_column(column, members) for name, column in chunks[group].items()}
            if columns := {name: values for name, values in columns.items() if values is not None}:
                tables[names[group]] = pa.table({index_column: members, **columns})
        return tables


def _iter_groups(groups: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct value of `groups` with its ascending positions."""
    order, counts = stable_argsort(groups), np.bincount(groups)
    return ((group, rows) for group, rows in enumerate(np.split(order, counts.cumsum())) if len(rows))


def _assemble_column(chunks: list[_ColumnChunk], members: np.ndarray) -> pa.Array | None:
    """Return one value per member, in the type that all `chunks` share; None if all are raw and empty."""
    values = _unify_types(chunks)
    if values.null_count == len(values) and all(chunk.is_raw for chunk in chunks):
        return None
    items = np.concatenate([chunk.items for chunk in chunks])
    if np.array_equal(items, members):
        return values
    rows = np.full(len(members), -1)
    np.maximum.at(rows, members.searchsorted(items), np.arange(len(items)))
    return values.take(pa.array(rows, mask=rows < 0))


def _unify_types(chunks: list[_ColumnChunk]) -> pa.Array:
    """Concatenate `chunks` in their narrowest common type. Raw values keep their spelling if that is text."""
    originals = [_parse_raw(chunk.values, STRING) if chunk.is_raw else _normalize(chunk.values) for chunk in chunks]
    raw = [values for values, chunk in zip(originals, chunks, strict=True) if chunk.is_raw]
    typed = [values for values, chunk in zip(originals, chunks, strict=True) if not chunk.is_raw]
    raw_type = _infer_type(pa.chunked_array(raw, STRING))
    types = {values.type for values in typed if values.null_count < len(values)}
    types |= {_TIMESTAMP if pa.types.is_timestamp(raw_type) else raw_type} - {pa.null()}
    types = types or {values.type for values in typed} - {pa.null()}
    common_type = next(iter(types)) if len(types) == 1 else _WIDENINGS.get(frozenset(types), STRING)
    if common_type != STRING:
        with suppress(pa.ArrowInvalid):  # February 30, or an integer that a float cannot represent
            arrays = [
                _parse_raw(values, raw_type) if chunk.is_raw else values
                for values, chunk in zip(originals, chunks, strict=True)
            ]
            return pa.concat_arrays([_cast(values, common_type) for values in arrays])
    return pa.concat_arrays([_cast(values, STRING) for values in originals])


def _cast(values: pa.Array, data_type: pa.DataType) -> pa.Array:
    return pa.nulls(len(values), data_type) if values.null_count == len(values) else values.cast(data_type)


def _mark_missing(strings: pa.Array | pa.ChunkedArray) -> pa.Array:
    return pc.is_in(pc.ascii_lower(strings), pa.array(_MISSING_MARKERS, STRING))


def _infer_type(strings: pa.ChunkedArray) -> pa.DataType:
    """Return the first type that matches every string except markers such as `NA`, or null if there is no other."""
    present = strings.filter(pc.invert(_mark_missing(strings))).drop_null()
    if not len(present):
        return pa.null()
    for data_type, pattern in _TYPE_PATTERNS.items():
        # Most types fail on the first values already.
        if all(pc.all(pc.match_substring_regex(part, f"^({pattern})$")).as_py() for part in (present[:16], present)):
            return data_type
    return STRING


def _parse_raw(values: pa.Array, data_type: pa.DataType) -> pa.Array:
    """Cast strings to `data_type`. An empty string is null, and so is a marker such as `NA` unless the type is text."""
    strings = values.cast(STRING)
    is_missing = pc.equal(strings, "") if data_type == STRING else _mark_missing(strings)
    return _cast(pc.if_else(is_missing, None, strings), data_type)


def _normalize(values: pa.Array) -> pa.Array:
    """Cast to int64, float64, bool, date32, a timestamp in UTC microseconds, or else text. NaN becomes null."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    data_type, types = values.type, pa.types
    if types.is_null(data_type) or types.is_boolean(data_type):
        return values
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        if types.is_integer(data_type) or (types.is_decimal(data_type) and data_type.scale <= 0):
            return values.cast(pa.int64())
        if types.is_decimal(data_type) or data_type == pa.float32():
            values = values.cast(STRING).cast(pa.float64())  # so that 0.1 equals the literal 0.1
        if types.is_floating(values.type):
            return pc.if_else(pc.is_nan(values := values.cast(pa.float64())), None, values)
        if types.is_date(data_type) or types.is_timestamp(data_type):
            return values.cast(pa.date32() if types.is_date(data_type) else _TIMESTAMP, safe=False)
        if types.is_list(data_type) or types.is_large_list(data_type):
            return pc.binary_join(values.cast(pa.large_list(STRING)), pa.scalar(", ", STRING))
        return values.cast(STRING)
    return pa.array([None if value is None else str(value) for value in values.to_pylist()], STRING)


def get_items(table: pa.Table) -> np.ndarray:
    """Return the ascending item indices of a stored table."""
    return table.column(0).to_numpy()


def serialize_tables(tables: PropertyTables) -> Iterator[np.ndarray]:
    """Yield the bytes of one Arrow IPC stream per table, with the group name in its metadata."""
    for name, table in tables.items():
        table = table.combine_chunks().replace_schema_metadata({} if name is None else {"group": name})
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
            writer.write_table(table)
        yield np.frombuffer(sink.getvalue(), np.uint8)


def deserialize_tables(data: np.ndarray, num_items: int) -> PropertyTables:
    """Read the output of `serialize_tables` without copying. Raises `ArrowInvalid` if it is corrupt."""
    tables, source = {}, pa.BufferReader(pa.py_buffer(data))
    while source.tell() < len(data):
        try:
            table = pa.ipc.open_stream(source).read_all()
        except OSError as error:
            raise pa.ArrowInvalid(error) from error
        table.validate(full=True)
        if not len(table) or table.schema.types[:1] != [pa.int32()] or table.column(0).null_count:
            raise pa.ArrowInvalid("a table of properties has no index column")
        items, name = get_items(table), (table.schema.metadata or {}).get(b"group")
        if items[0] < 0 or items[-1] >= num_items or (items[:-1] >= items[1:]).any():
            raise pa.ArrowInvalid("a table of properties has indices that are out of range")
        tables[None if name is None else name.decode()] = table.replace_schema_metadata()
    return tables
