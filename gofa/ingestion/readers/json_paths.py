"""Nested JSON: dotted paths to fields, and tables from the lists and objects that a path selects."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from gofa.errors import GofaError
from gofa.graphs.building.rows import abbreviate
from gofa.ingestion.readers.headers import apply_column_names
from gofa.ingestion.readers.options import ReadOptions
from gofa.ingestion.readers.records import wrap_records
from gofa.ingestion.readers.tables import Table

_WRAPPER_KEYS = ("data", "properties", "attributes", "metadata")


def flatten_record(record: Mapping[str, Any], max_depth: int = 4) -> Mapping[str, Any]:
    """Add nested fields under their dotted paths. Those of a wrapper such as `data` keep their name if it is free."""
    if not max_depth or dict not in map(type, record.values()):
        return record
    fields = {key: value for key, value in record.items() if not (key in _WRAPPER_KEYS and isinstance(value, dict))}
    for key, value in record.items():
        for name, item in flatten_record(value, max_depth - 1).items() if isinstance(value, dict) else ():
            fields[name if key in _WRAPPER_KEYS and name not in fields else f"{key}.{name}"] = item
    return fields


def select_path(value: Any, path: str, origin: str) -> Any:
    """Follow the dotted `path` of keys and 0-based indices from `value`."""
    for step in path.split("."):
        children = dict(list_entries(value, origin))
        if step not in children:
            raise GofaError(f"{origin}: there is no key {step!r}, only {abbreviate(list(children))}")
        value = children[step]
    return value


def list_entries(value: Any, origin: str) -> list[tuple[str, Any]]:
    """The items of a list with their indices, or those of an object, sorted since a JSON object has no order."""
    if not isinstance(value, list | dict):
        raise GofaError(f"{origin} is {abbreviate(value)}, not a list or an object")
    if isinstance(value, dict):
        return sorted(value.items(), key=lambda entry: (len(entry[0]), entry[0]))
    return [(str(index), item) for index, item in enumerate(value)]


def iter_records(value: Any, origin: str) -> Iterator[dict[str, Any]]:
    """A record for each entry of `value`. A key is the default id, or the first cell of an adjacency list's rows."""
    for key, item in list_entries(value, origin):
        if isinstance(item, dict):
            yield ({"id": key} if isinstance(value, dict) else {}) | dict(flatten_record(item))
        elif not isinstance(item, list):
            yield {"id": key, "text": item}
        else:
            rows = [[key, *(row if isinstance(row, list) else [row])] for row in item]
            for row in rows if isinstance(value, dict) else [item]:
                yield {str(position): cell for position, cell in enumerate(row, 1)}


def wrap_json_records(records: list[dict[str, Any]], origin: str, options: ReadOptions) -> Table:
    """Records that were lists make a table without a header."""
    table = wrap_records(enumerate(records, 1), origin)
    if not table.columns or not all(map(str.isdecimal, table.columns)):
        return table
    return apply_column_names(replace(table, layout="lists"), options)
