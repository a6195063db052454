"""Parsing and text templates that several data sets share."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from string import Formatter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.errors import GofaError
from gofa.graphs.building.rows import ROW_NUMBER_COLUMN, attach_origin
from gofa.graphs.storage import NO_SPLIT
from gofa.graphs.strings import STRING
from gofa.ingestion.readers.headers import HeaderSpec
from gofa.ingestion.readers.options import ReadOptions
from gofa.ingestion.readers.shards import find_shards
from gofa.ingestion.readers.text_files import UTF8, open_file


@contextmanager
def attribute_errors_to(path: Path) -> Iterator[None]:
    """Convert parsing errors in the block to a `GofaError` that names `path`."""
    try:
        yield
    except GofaError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, EOFError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise GofaError(f"{path} is not in the published format: {cause!s:.200}") from error


def read_json(path: Path) -> Any:
    with attribute_errors_to(path), open_file(path, UTF8) as file:
        return json.load(file)


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[pa.Table]:
    return find_shards(path)[0].open_table(ReadOptions(), HeaderSpec([required])).select(required, optional)


def read_columns(path: Path, *names: str) -> pa.Table:
    return _concat_tables(read_table(path, names), path)


def read_without_header(path: Path, *names: str) -> pa.Table:
    source = find_shards(path)[0].open_table(ReadOptions(columns=names), HeaderSpec([names], "data"))
    table = _concat_tables(source.select(names), path)
    check_nonempty(table, path, *names)
    return table


def _concat_tables(tables: Iterable[pa.Table], path: Path) -> pa.Table:
    if not (nonempty := [table for table in tables if len(table)]):
        raise GofaError(f"{path} has no rows")
    return pa.concat_tables(nonempty)


def check_nonempty(table: pa.Table, path: Path, *names: str) -> None:
    for name in names:
        if (position := pc.index(table[name], "").as_py()) >= 0:
            raise GofaError(f"{path}, row {table[ROW_NUMBER_COLUMN][position]}: {name} is empty")


def read_labels(path: Path, names: Sequence[str] | None = None) -> pa.Table:
    """A label file's `name` and `description` columns: in its own order, or for `names`, ignoring case."""
    with attribute_errors_to(path):
        entries = [(entry["name"].strip(), entry["description"] or "") for entry in read_json(path)]
        if not entries or not all(name for name, _ in entries):
            raise ValueError("it lists no labels, or one without a name")
        if names is not None:
            descriptions = {name.lower(): description for name, description in entries}
            entries = [(name, descriptions[name.lower()]) for name in names]
        return build_string_table(entries, "name", "description", origin=path)


def build_string_table(rows: Sequence[Sequence[str]], *names: str, origin: Path) -> pa.Table:
    columns = {name: pa.array([row[position] for row in rows], STRING) for position, name in enumerate(names)}
    return attach_origin(pa.table(columns), origin)


def fill_template(template: str, table: pa.Table) -> pa.ChunkedArray:
    """Fill `template` from each row, with "missing" for an empty value."""
    pieces = []
    for literal, column, _, _ in Formatter().parse(template):
        pieces.append(pa.scalar(literal, STRING))
        if column:
            values = table[column].cast(STRING)
            pieces.append(pc.if_else(pc.equal(values, ""), "missing", values))
    return pc.binary_join_element_wise(*pieces, pa.scalar("", STRING))


def disambiguate_names(names: Sequence[str], details: Iterable[object]) -> list[str]:
    """Append the matching element of `details` to each duplicate name, so that relations stay distinct."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({detail})" for name, detail in zip(names, details, strict=True)]


def validate_indices(values: Any, count: int) -> np.ndarray:
    numbers = np.asarray(values)
    if numbers.size and numbers.dtype.kind not in "iu":
        raise ValueError(f"it has {numbers.dtype} values in place of indices")
    if (outside := (numbers < 0) | (numbers >= count)).any():
        raise ValueError(f"{numbers[outside][0]} is not an index below {count}")
    return numbers.astype(np.int64, copy=False)


def encode_splits(count: int, *members: Any) -> np.ndarray:
    """Return `count` split codes, from the masks or indices of the train, val and test `members`."""
    codes = np.full(count, NO_SPLIT, np.int8)
    for code, selector in enumerate(map(np.asarray, members)):
        selector = selector if selector.dtype == bool else validate_indices(selector, count)
        if (codes[selector] != NO_SPLIT).any():
            raise ValueError("its splits overlap")
        codes[selector] = code
    return codes


def build_node_table(texts: Any, origin: Path, ids: np.ndarray | None = None, **columns: Any) -> pa.Table:
    """A node's id is its index in the published files."""
    ids = np.arange(len(texts)) if ids is None else ids
    return attach_origin(pa.table({"id": pa.array(ids).cast(STRING), "text": texts, **columns}), origin)


def build_undirected_edges(sources: Any, targets: Any, num_nodes: int, text: str) -> dict[str, pa.Table]:
    """Return the builder's `edges` and `relations` tables, with one edge per unordered pair of nodes."""
    ends = np.stack([validate_indices(sources, num_nodes), validate_indices(targets, num_nodes)])
    low, high = np.divmod(np.unique(ends.min(0) * num_nodes + ends.max(0)), num_nodes)
    edges = pa.table({"source": low, "target": high, "relation": np.zeros(len(low), np.int8)})
    return {"edges": edges, "relations": pa.table({"text": [text]})}


def check_count(path: Path, actual: int, expected: int, item_name: str) -> None:
    if actual != expected:
        raise GofaError(f"{path} has {actual:,} {item_name}, where the other files call for {expected:,}")
