"""Tables from Python values: parsed JSON objects, or records passed by the caller."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.errors import GofaError
from gofa.graphs.building.rows import BATCH_BYTES, abbreviate, attach_origin
from gofa.graphs.strings import STRING
from gofa.ingestion.readers.tables import Table, fold_name

BATCH_RECORDS, _SAMPLING_STEP = 1 << 14, 32
NumberedRecords = Iterable[tuple[int, Mapping[str, Any]]]


def format_scalar(value: Any) -> str:
    if isinstance(value, bool):
        return json.dumps(value)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _format_value(value: Any, origin: object, row: int, name: str) -> str | list[str] | None:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    is_collection = isinstance(value, list | tuple | set | frozenset)
    if is_collection and not any(isinstance(item, list | Mapping) for item in value):
        texts = [format_scalar(item) for item in value if item is not None]
        return texts if isinstance(value, Sequence) else sorted(texts)
    if isinstance(value, list | Mapping | bytes):
        raise GofaError(f"{origin}, row {row}: {name} {abbreviate(value)} is not text")
    return None if value is None or value != value else format_scalar(value)


def to_text_array(values: Sequence[Any], origin: object, rows: Sequence[int], name: str) -> pa.Array:
    """Convert `values` to strings, or to lists of strings if any is a list. The other parameters locate errors."""
    if not set(map(type, values)) <= {str, type(None)}:
        values = [_format_value(value, origin, row, name) for row, value in zip(rows, values, strict=True)]
    try:
        if list not in map(type, values):
            return pc.utf8_trim_whitespace(pa.array(values, STRING))
        lists = [value if isinstance(value, list) else [value.strip()] if value else [] for value in values]
        return pa.array(lists, pa.large_list(STRING))
    except UnicodeEncodeError as error:
        row = next(row for row, value in zip(rows, values, strict=True) if value and error.object.strip() in value)
        raise GofaError(f"{origin}, row {row}: {name} {abbreviate(error.object)} holds half a surrogate pair") from None


def wrap_columns(columns: Mapping[str, Sequence[Any]], origin: str, rows: Sequence[int]) -> Table:
    def read(names: Sequence[str]) -> Iterator[pa.Table]:
        arrays = {name: to_text_array(columns[name], origin, rows, name) for name in names}
        yield attach_origin(pa.table(arrays), origin, rows)

    return Table(origin, list(columns), read)


def wrap_records(records: NumberedRecords, origin: object) -> Table:
    """A table of `records`, held in memory."""
    rows = list(records)
    keys = _collect_keys(rows)
    return Table(str(origin), keys, lambda columns: convert_records(rows, origin, columns, keys))


def wrap_record_stream(records: Callable[[], NumberedRecords], origin: object) -> Table:
    batches = _batch_records(records())
    keys = _collect_keys(next(batches, []))
    may_grow = next(batches, None) is not None
    return Table(str(origin), keys, lambda names: convert_records(records(), origin, names, keys), may_grow=may_grow)


def _collect_keys(records: NumberedRecords) -> list[str]:
    return [key for key in {key: None for _, record in records for key in record} if isinstance(key, str)]


def _batch_records(records: NumberedRecords) -> Iterator[list[tuple[int, Mapping[str, Any]]]]:
    """Yield batches of bounded size, estimated from one record in each `_SAMPLING_STEP`."""
    entries, batch, num_characters = iter(records), [], 0
    while step := list(islice(entries, min(_SAMPLING_STEP, BATCH_RECORDS))):
        batch += step
        num_characters += len(step) * sum(len(value) for value in step[0][1].values() if isinstance(value, str | list))
        if len(batch) >= BATCH_RECORDS or num_characters > BATCH_BYTES:
            yield batch
            batch, num_characters = [], 0
    if batch:
        yield batch


def convert_records(
    records: NumberedRecords, origin: object, columns: Sequence[str], known_keys: Iterable[str] = ()
) -> Iterator[pa.Table]:
    """Yield Arrow batches of `columns`, matched in any case. A column is absent until some record has it."""
    keys = set(known_keys)
    for batch in _batch_records(records):
        rows, fields = [row for row, _ in batch], [record for _, record in batch]
        keys.update(*fields)
        arrays = {}
        for name in columns:
            if matching_keys := [key for key in keys if fold_name(key) == fold_name(name)]:
                values = [record.get(name) for record in fields]
                for other in sorted(set(matching_keys) - {name}):
                    pairs = zip(values, fields, strict=True)
                    values = [value if name in record else record.get(other, value) for value, record in pairs]
                arrays[name] = to_text_array(values, origin, rows, name)
        yield attach_origin(pa.table(arrays), origin, rows)
