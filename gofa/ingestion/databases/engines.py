"""Reads the tables and declared keys of a SQLite or DuckDB file into memory."""

import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from gofa.errors import GofaError
from gofa.graphs.strings import STRING
from gofa.progress import track_progress

_DUCKDB_MAGIC = re.compile(rb".{8}DUCK..\0\0", re.DOTALL)  # a checksum, the magic bytes, the storage version
_FETCH_ROWS = 1 << 14
_MAX_BINARY_KEY_BYTES = 32
_DUCKDB_NATIVE_TYPES = (
    r"U?(TINYINT|SMALLINT|INTEGER)|BIGINT|FLOAT|DOUBLE|DECIMAL\([\d, ]+\)|BOOLEAN|DATE|TIMESTAMP|BLOB"
)


class ForeignKey(NamedTuple):
    """`columns` reference `parent_columns` of the table `parent`; an empty tuple stands for its primary key."""

    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...]


@dataclass
class DatabaseTable:
    name: str
    rows: pa.Table
    primary_key: tuple[str, ...] = ()
    foreign_keys: list[ForeignKey] = field(default_factory=list)


class Database(NamedTuple):
    """`skipped` describes the views and columns that were not read."""

    engine: str
    tables: list[DatabaseTable]
    skipped: list[str]


def detect_engine(path: Path) -> str | None:
    """Return "SQLite" or "DuckDB" by the magic bytes of the file `path`, since extensions such as `.db` are shared."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        header = file.read(16)
    return "SQLite" if header == b"SQLite format 3\0" else "DuckDB" if _DUCKDB_MAGIC.match(header) else None


def load_database(path: Path) -> Database:
    """Read every base table of `path`, which is opened read-only. Raises `GofaError` if that fails."""
    if (engine := detect_engine(path)) is None:
        raise GofaError(f"{path} is not a SQLite or DuckDB database, or is encrypted")
    tables, skipped = _load_sqlite(path) if engine == "SQLite" else _load_duckdb(path)
    for table in tables:
        skipped += [f"the binary column {table.name}.{name}" for name in _decode_binary_columns(table)]
    return Database(engine, tables, skipped)


def _quote(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def _load_sqlite(path: Path) -> tuple[list[DatabaseTable], list[str]]:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            connection.text_factory = partial(str, encoding="utf-8", errors="replace")
            connection.execute("BEGIN")  # one snapshot for all tables
            entries = connection.execute(
                "SELECT name, type, rootpage FROM sqlite_master "
                "WHERE type IN ('table', 'view') AND substr(name, 1, 7) != 'sqlite_'"
            ).fetchall()
            # A virtual table has no root page, and stores its index in shadow tables with these suffixes.
            suffixes = "data idx content docsize config segments segdir stat node parent rowid".split()  # noqa: SIM905
            shadows = {f"{name}_{suffix}" for name, _, page in entries if not page for suffix in suffixes}
            names = [name for name, _, page in entries if page and name not in shadows]
            tables = [_read_sqlite_table(connection, name) for name in track_progress(names, path.name, "tables")]
    except sqlite3.Error as error:
        raise GofaError(f"{path} could not be read as a SQLite database: {error}") from error
    kinds = {"view": "view", "table": "virtual table"}
    return tables, [f"the {kinds[kind]} {name}" for name, kind, page in entries if not page]


def _read_sqlite_table(connection: sqlite3.Connection, name: str) -> DatabaseTable:
    key_rows = connection.execute("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", [name]).fetchall()
    query = 'SELECT id, "from", "table", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq'
    foreign_keys = []
    for _, group in groupby(connection.execute(query, [name]).fetchall(), lambda row: row[0]):
        _, columns, parents, parent_columns = zip(*group, strict=True)
        foreign_keys.append(ForeignKey(columns, parents[0], tuple(filter(None, parent_columns))))
    cursor = connection.execute(f"SELECT * FROM {_quote(name)}")
    chunks: dict[str, list[pa.Array]] = {column[0]: [] for column in cursor.description}
    while rows := cursor.fetchmany(_FETCH_ROWS):
        for column_chunks, values in zip(chunks.values(), zip(*rows, strict=True), strict=True):
            column_chunks.append(_convert_values(values))
    table = pa.table({column: _unify_chunks(column_chunks) for column, column_chunks in chunks.items()})
    return DatabaseTable(name, table, tuple(row[0] for row in key_rows), foreign_keys)


def _convert_values(values: Sequence[Any]) -> pa.Array:
    """SQLite does not enforce column types. Values of mixed types become strings, or bytes beside a BLOB."""
    try:
        return pa.array(values)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.array([value if isinstance(value, bytes | None) else str(value) for value in values])


def _unify_chunks(chunks: list[pa.Array]) -> pa.ChunkedArray:
    types = {chunk.type for chunk in chunks} - {pa.null()}
    if pa.binary() in types:
        return pa.chunked_array(
            [(chunk if chunk.type == pa.binary() else chunk.cast(STRING)).cast(pa.large_binary()) for chunk in chunks]
        )
    common_type = types.pop() if len(types) == 1 and pa.string() not in types else STRING
    return pa.chunked_array([chunk.cast(common_type) for chunk in chunks], common_type)


def _load_duckdb(path: Path) -> tuple[list[DatabaseTable], list[str]]:
    import duckdb

    config: dict[str, Any] = {"enable_external_access": False, "arrow_large_buffer_size": True}
    config |= {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    try:
        with duckdb.connect(str(path.resolve()), read_only=True, config=config) as connection:
            query = "SELECT schema_name, table_name FROM duckdb_tables() ORDER BY table_oid"
            names = connection.execute(query).fetchall()
            tables = [_read_duckdb_table(connection, *name) for name in track_progress(names, path.name, "tables")]
            views = connection.execute("SELECT view_name FROM duckdb_views() WHERE NOT internal").fetchall()
    except duckdb.Error as error:
        raise GofaError(f"{path} could not be read as a DuckDB database: {error}") from error
    return tables, [f"the view {name}" for (name,) in views]


def _read_duckdb_table(connection: Any, schema: str, name: str) -> DatabaseTable:
    """Tables outside the schema `main` are named `SCHEMA_TABLE`. Types that properties lack are cast to text."""
    condition, prefix = "WHERE schema_name = ? AND table_name = ?", "" if schema == "main" else f"{schema}_"
    query = (
        f"SELECT column_name, regexp_full_match(data_type, ?) FROM duckdb_columns() {condition} ORDER BY column_index"
    )
    columns = connection.execute(query, [_DUCKDB_NATIVE_TYPES, schema, name]).fetchall()
    selection = ", ".join(
        f"{_quote(column)}{'' if is_native else '::VARCHAR'} AS {_quote(column)}" for column, is_native in columns
    )
    rows = connection.sql(f"SELECT {selection} FROM {_quote(schema)}.{_quote(name)}").to_arrow_table()
    table = DatabaseTable(prefix + name, rows)
    fields = "constraint_type, constraint_column_names, referenced_table, referenced_column_names"
    constraints = connection.execute(f"SELECT {fields} FROM duckdb_constraints() {condition}", [schema, name])
    for kind, key_columns, parent, parent_columns in constraints.fetchall():
        if kind == "PRIMARY KEY":
            table.primary_key = tuple(key_columns)
        elif kind == "FOREIGN KEY":
            table.foreign_keys.append(ForeignKey(tuple(key_columns), prefix + parent, tuple(parent_columns)))
    return table


def _decode_binary_columns(table: DatabaseTable) -> list[str]:
    """Convert BLOBs of UTF-8 to text, and short ones, such as UUIDs, to hex. Drop and return the other columns."""
    dropped = []
    for index, column in enumerate(table.rows.schema):
        if column.type != pa.large_binary():
            continue
        try:
            texts = table.rows[index].cast(STRING)
        except pa.ArrowInvalid:
            values = table.rows[index].to_pylist()
            if any(len(value) > _MAX_BINARY_KEY_BYTES for value in values if value):
                dropped.append(column.name)
                continue
            texts = pa.array([value and value.hex() for value in values], STRING)
        table.rows = table.rows.set_column(index, column.name, texts)
    table.rows = table.rows.drop_columns(dropped)
    return dropped
