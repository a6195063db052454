"""A JSON file as a table. Arrow parses lines of scalar values, several times as fast as the Python fallback."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from gofa.graphs.building.rows import attach_origin
from gofa.graphs.strings import STRING
from gofa.ingestion.readers.json_paths import flatten_record
from gofa.ingestion.readers.records import NumberedRecords, convert_records, wrap_record_stream
from gofa.ingestion.readers.tables import Table, fold_name
from gofa.ingestion.readers.text_files import open_file, read_line

BLOCK_CHARACTERS, _SAMPLED_LINES = 1 << 22, 1000
_MINUS_ZERO, _OTHER_LINE = re.compile(r":\s*-0(?!\.)"), re.compile(r"\n[^{]")
# In rising order: a column takes the last type that any of its sampled values has.
_TYPES = {type(None): STRING, bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: STRING}


def open_json_table(path: Path, encoding: str, records: Callable[[str], NumberedRecords]) -> Table:
    def read_flat_records() -> NumberedRecords:
        return ((row, flatten_record(record)) for row, record in records(encoding))

    table = wrap_record_stream(read_flat_records, path)

    def read(columns: Sequence[str]) -> Iterator[pa.Table]:
        num_rows = 0
        for text in _read_blocks(path, encoding):
            if (batch := _parse_with_arrow(text, table.columns, columns)) is None:
                rest = ((row, record) for row, record in read_flat_records() if row > num_rows)
                yield from convert_records(rest, path, columns, table.columns)
                return
            yield attach_origin(batch, path, range(num_rows + 1, num_rows + 1 + len(batch)))
            num_rows += len(batch)

    return replace(table, read=read) if table.may_grow else table


def _read_blocks(path: Path, encoding: str) -> Iterator[str]:
    with open_file(path, encoding) as file:
        while text := file.read(BLOCK_CHARACTERS) + read_line(file, path):
            yield text


def _parse_with_arrow(text: str, keys: Sequence[str], columns: Sequence[str]) -> pa.Table | None:
    """The result of `convert_records` for the lines of `text`, or None if Arrow's result might differ from it."""
    has_other_case = any(fold_name(key) == fold_name(name) and key != name for key in keys for name in columns)
    if has_other_case or not text.startswith("{") or _OTHER_LINE.search(text):
        return None
    try:
        schema, data = _infer_schema(text, keys), pa.py_buffer(text.encode())
        read_options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
        parse_options = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
        rows = pyarrow.json.read_json(pa.BufferReader(data), read_options, parse_options)
        rows.validate(full=True)
    except (ValueError, RecursionError):
        return None
    requested = {name: rows[name] for name in columns if name in keys}
    types = {values.type for values in requested.values()}
    changes_spelling = pa.float64() in types or (pa.int64() in types and _MINUS_ZERO.search(text))
    if changes_spelling or not requested or len(rows) != text.count("\n", 0, -1) + 1:
        return None
    return pa.table({name: pc.utf8_trim_whitespace(values.cast(STRING)) for name, values in requested.items()})


def _infer_schema(text: str, keys: Sequence[str]) -> pa.Schema:
    """Arrow's own inference would parse strings as dates, and follow nesting to any depth."""
    sample = [json.loads(line) for line in text.rstrip().split("\n", _SAMPLED_LINES)[:_SAMPLED_LINES]]
    value_types = {key: {type(record.get(key)) for record in sample} for key in keys}
    return pa.schema({key: _TYPES[next((t for t in reversed(_TYPES) if t in value_types[key]), str)] for key in keys})
