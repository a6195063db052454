"""Tables with typed columns: Parquet files and Arrow data sets."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.errors import GofaError
from gofa.graphs.building.rows import attach_origin
from gofa.graphs.strings import STRING
from gofa.ingestion.readers.tables import Table, decode_classes
from gofa.ingestion.readers.text_files import is_gzipped, open_file

IPC_EXTENSIONS = (".arrow", ".feather")
_TABLE_ROWS, _RECORD_ROWS = 1 << 16, 1 << 10

# Takes the column names (None for all) and the maximum number of rows in a batch.
BatchReader = Callable[[Sequence[str] | None, int], Iterator[pa.RecordBatch]]


def make_arrow_table(origin: str, schema: pa.Schema, read_batches: BatchReader) -> Table:
    def read(columns: Sequence[str]) -> Iterator[pa.Table]:
        row = 1
        for batch in read_batches(columns, _TABLE_ROWS):
            try:
                texts = {name: _cast_to_text(batch[name]) for name in columns}
            except pa.ArrowException as error:
                raise GofaError(f"{origin}: one of the columns {list(columns)} is not text: {error}") from error
            yield attach_origin(pa.table(texts), origin, row + np.arange(len(batch)))
            row += len(batch)

    return decode_classes(Table(origin, schema.names, read), _read_class_names(schema, origin))


def iter_arrow_records(read_batches: BatchReader) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the numbered rows, with their nested values."""
    return enumerate((record for batch in read_batches(None, _RECORD_ROWS) for record in batch.to_pylist()), 1)


@contextmanager
def _open_parquet_file(path: Path) -> Iterator[Any]:
    import pyarrow.parquet

    with ExitStack() as stack:
        file = stack.enter_context(open_file(path, None))
        if is_gzipped(path):  # Parquet needs a seekable file
            compressed, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(compressed, file)
        try:
            yield pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise GofaError(f"{path} is not a valid Parquet file: {error}") from error


def make_parquet_reader(path: Path) -> BatchReader:
    def read_batches(columns: Sequence[str] | None, num_rows: int) -> Iterator[pa.RecordBatch]:
        with ExitStack() as stack:
            if path.suffix in IPC_EXTENSIONS:
                batches = _read_ipc_file(path).to_batches(num_rows)
            else:
                file = stack.enter_context(_open_parquet_file(path))
                batches = file.iter_batches(num_rows, columns=columns, use_threads=False)
            for batch in batches:
                batch.validate(full=True)
                yield batch

    return read_batches


def open_arrow_file(path: Path) -> Table:
    """Open a Parquet or Arrow IPC file."""
    if path.suffix in IPC_EXTENSIONS:
        schema = _read_ipc_file(path).schema
    else:
        with _open_parquet_file(path) as file:
            schema = file.schema_arrow
    return make_arrow_table(str(path), schema, make_parquet_reader(path))


def _read_ipc_file(path: Path) -> pa.Table:
    try:
        file = pa.memory_map(str(path))
        return (pa.ipc.open_file if file.read_at(6, 0) == b"ARROW1" else pa.ipc.open_stream)(file).read_all()
    except (pa.ArrowException, OSError) as error:
        raise GofaError(f"{path} is not a valid Arrow file: {error}") from error


def _read_class_names(schema: pa.Schema, origin: str) -> dict[str, list[str]]:
    """Hub data sets store a class as a number, and the names in the table's metadata."""
    try:
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        items = {name: kind.get("feature", kind) for name, kind in features.items() if isinstance(kind, dict)}
        return {name: list(map(str, item["names"])) for name, item in items.items() if "names" in item}
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise GofaError(f"{origin} has damaged metadata: {error}") from error


def _cast_to_text(values: pa.Array) -> pa.Array:
    if isinstance(values.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        offsets = np.cumsum(np.append(0, pc.list_value_length(values).fill_null(0)), dtype=np.int64)
        return pa.LargeListArray.from_arrays(offsets, _cast_to_text(values.flatten()).fill_null(""))
    if values.type in (pa.uuid(), pa.binary(16)):
        import duckdb

        with duckdb.connect() as database:
            uuids = pa.table({"id": values if values.type == pa.uuid() else pa.uuid().wrap_array(values)})
            values = database.from_arrow(uuids).project("id::VARCHAR").to_arrow_table()[0].combine_chunks()
    if pa.types.is_floating(values.type):  # pandas stores an integer column with missing values as floats
        values = pc.if_else(pc.is_nan(values), None, values)
        is_integer = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        integers = pc.if_else(is_integer, values, None).cast(pa.int64(), safe=False)
        values = pc.coalesce(integers.cast(STRING), values.cast(STRING))
    return pc.utf8_trim_whitespace(values.cast(STRING))
