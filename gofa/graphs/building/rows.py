"""Input batches that record their origin, so that an error can name the file, row and value."""

import ast
import re
import reprlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.errors import GofaError
from gofa.graphs.storage import NO_SPLIT
from gofa.graphs.strings import STRING

MAX_TEXT_CHARACTERS = 1_000_000
BATCH_ROWS = 1 << 20
BATCH_BYTES = 64 << 20
ROW_NUMBER_COLUMN = "#row"

ArrowBatch: TypeAlias = pa.Table | pa.RecordBatch
Batches: TypeAlias = ArrowBatch | Iterable[ArrowBatch]

SPLIT_ALIASES = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2, "testing": 2}
SPLIT_ALIASES |= {"": NO_SPLIT, "none": NO_SPLIT}
_SHORT_REPR = reprlib.Repr()
_SHORT_REPR.maxstring = 80
abbreviate = _SHORT_REPR.repr


def attach_origin(batch: ArrowBatch, origin: object, rows: Sequence[int] | np.ndarray | None = None) -> ArrowBatch:
    """Record that `batch` was read from the file `origin`, at the row numbers `rows` (default: counted from 1)."""
    if rows is not None:
        batch = batch.append_column(ROW_NUMBER_COLUMN, pa.array(np.asarray(rows), pa.int64()))
    return batch.replace_schema_metadata({"origin": str(origin)})


def cast_to_text(values: pa.ChunkedArray, list_separator: str = ", ") -> pa.ChunkedArray:
    if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        values = pc.binary_join(values.cast(pa.large_list(STRING)), pa.scalar(list_separator, STRING))
    values = values.cast(STRING)
    return values.fill_null("") if values.null_count else values


def parse_list_literal(cell: str) -> list[str] | None:
    """Parse a cell such as `['a', 'b']`, which pandas writes for a list. Returns None for any other cell."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            items = ast.literal_eval(re.sub(r"(?<=[^\s,\[]')\s+(?=')", ", ", cell))  # NumPy leaves out the commas
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    if not isinstance(items, list) or not all(isinstance(item, str | int | float) for item in items):
        return None
    return [str(item).encode(errors="backslashreplace").decode() for item in items]


class RowBatch:
    def __init__(self, table: pa.Table, origin: str, first_row: int) -> None:
        self.table, self.origin, self.first_row = table, origin, first_row

    def __len__(self) -> int:
        return self.table.num_rows

    def __contains__(self, column: str) -> bool:
        return column in self.table.column_names

    def get_row_numbers(self) -> np.ndarray:
        return (
            self.table[ROW_NUMBER_COLUMN].to_numpy()
            if ROW_NUMBER_COLUMN in self
            else self.first_row + np.arange(len(self))
        )

    def derive_batch(self, positions: np.ndarray, **columns: pa.Array) -> "RowBatch":
        """Return a batch of `columns` that carries the row numbers at `positions`."""
        return RowBatch(pa.table({**columns, ROW_NUMBER_COLUMN: self.get_row_numbers()[positions]}), self.origin, 1)

    def take(self, positions: np.ndarray) -> "RowBatch":
        return self.derive_batch(
            positions, **{name: self.table[name].take(positions) for name in self.table.column_names}
        )

    def make_error(self, position: int | np.integer, message: str) -> GofaError:
        return GofaError(f"{self.origin}, row {self.get_row_numbers()[position]}: {message}")

    def reject_rows(self, is_invalid: np.ndarray, column: str, message: str) -> None:
        """Raise `GofaError` for the first row marked in `is_invalid`, naming its value in `column`."""
        if is_invalid.any():
            position = int(is_invalid.argmax())
            value = self.table[column][position].as_py()
            raise self.make_error(position, f"{column} {abbreviate('' if value is None else value)} {message}")

    def require_columns(self, *columns: str) -> None:
        for column in columns:
            if column not in self:
                raise GofaError(f"{self.origin} has no column {column!r}, only {abbreviate(self.table.column_names)}")

    def has_indices(self, column: str) -> bool:
        return column in self and pa.types.is_integer(self.table[column].type)

    def get_indices(self, column: str, count: int, lowest: int = 0) -> np.ndarray:
        values = self.table[column].cast(pa.int64()).fill_null(-1).to_numpy()
        self.reject_rows((values < lowest) | (values >= count), column, f"is not an index below {count}")
        return values

    def get_strings(self, column: str, default: pa.Array | str = "", list_separator: str = ", ") -> pa.Array:
        """Return `column` as strings. `default` replaces empty values, or the whole column if it is absent."""
        if column not in self:
            return pa.repeat(pa.scalar(default, STRING), len(self)) if isinstance(default, str) else default
        values = cast_to_text(self.table[column], list_separator).combine_chunks()
        sizes = pc.binary_length(values).to_numpy()
        if sizes.max(initial=0) > MAX_TEXT_CHARACTERS:
            too_long = pc.utf8_length(values).to_numpy() > MAX_TEXT_CHARACTERS
            self.reject_rows(too_long, column, f"is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters")
        return values if sizes.all() else pc.if_else(sizes == 0, default, values)

    def get_nonempty_strings(self, column: str) -> pa.Array:
        self.require_columns(column)
        values = self.get_strings(column)
        if (position := pc.index(values, "").as_py()) >= 0:
            raise self.make_error(position, f"{column} is empty")
        return values

    def get_splits(self) -> np.ndarray:
        if self.has_indices("split"):
            return self.get_indices("split", 3, NO_SPLIT).astype(np.int8)
        encoded = self.get_strings("split").dictionary_encode()
        words = encoded.dictionary.to_pylist()
        codes = np.array([SPLIT_ALIASES.get(word.strip().lower(), -2) for word in words], np.int8)
        splits = codes[encoded.indices.to_numpy()]
        self.reject_rows(splits == -2, "split", "is not train, val, test or empty")
        return splits


def iter_row_batches(batches: Batches | None, default_origin: str) -> Iterator[RowBatch]:
    """Rechunk `batches` to about `BATCH_ROWS` rows or `BATCH_BYTES` bytes each."""
    stream = [batches] if isinstance(batches, ArrowBatch) else batches or []
    next_row: dict[str, int] = {}
    for (schema, origin), group in groupby(stream, lambda batch: (batch.schema, _get_origin(batch, default_origin))):
        for pieces in _group_batches(group):
            table = pa.Table.from_batches(pieces, schema)
            first_row = next_row.get(origin, 1)
            next_row[origin] = first_row + table.num_rows
            yield RowBatch(table, origin, first_row)


def _get_origin(batch: ArrowBatch, default: str) -> str:
    return (batch.schema.metadata or {}).get(b"origin", b"").decode() or default


def _group_batches(batches: Iterable[ArrowBatch]) -> Iterator[list[pa.RecordBatch]]:
    pieces, num_rows, num_bytes = [], 0, 0
    for batch in batches:
        for piece in pa.table(batch).to_batches(BATCH_ROWS):
            pieces.append(piece)
            num_rows, num_bytes = num_rows + piece.num_rows, num_bytes + piece.nbytes
            if num_rows >= BATCH_ROWS or num_bytes >= BATCH_BYTES:
                yield pieces
                pieces, num_rows, num_bytes = [], 0, 0
    if num_rows:
        yield pieces
