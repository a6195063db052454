"""Running SQL on a graph, with DuckDB reading the graph's Arrow tables in place."""

import math
import os
import threading
import time
from functools import cached_property, lru_cache
from typing import Any

import pyarrow as pa

from gofa.errors import GofaError
from gofa.graphs import SPLITS, Graph, Hidden
from gofa.query.functions import GraphFunctions
from gofa.query.sandbox import CONNECTION_CONFIG, QueryError, check_query
from gofa.query.schema import GraphSchema
from gofa.query.values import ValueIndex

DEFAULT_TIMEOUT = 10.0
DEFAULT_MEMORY_MB = 2048
_BATCH_ROWS = 1 << 16
_INTERRUPT_INTERVAL = 0.05


class Database:
    """A graph's tables without its `hidden` edges. Queries run one at a time, within `memory_mb` megabytes."""

    def __init__(self, graph: Graph, hidden: Hidden, memory_mb: int = DEFAULT_MEMORY_MB) -> None:
        self.schema, self.memory_mb = GraphSchema(graph, hidden), memory_mb
        self.values = ValueIndex(self.schema)
        self._lock = threading.Lock()
        self._deadline = math.inf

    @cached_property
    def _connection(self) -> Any:
        import duckdb

        connection = duckdb.connect(config=CONNECTION_CONFIG | {"memory_limit": f"{self.memory_mb}MiB"})
        GraphFunctions(self.schema, self._check_deadline).register(connection)
        connection.execute("SET lock_configuration = true").fetchall()
        return connection

    def execute(self, sql: str, timeout: float = DEFAULT_TIMEOUT) -> pa.Table:
        """Return the result of one SELECT. Raises `QueryError` if it fails or takes over `timeout` seconds."""
        import duckdb

        # A new cursor for each query, so that one that was interrupted leaves no state behind.
        with self._lock, self._connection.cursor() as connection:
            is_finished = threading.Event()
            self._deadline = time.monotonic() + timeout
            watchdog = threading.Thread(target=_interrupt_after, args=(connection, timeout, is_finished), daemon=True)
            watchdog.start()
            try:
                for name in check_query(connection, sql, self.schema.tables):
                    connection.register(name, self.schema.tables[name].to_arrow())
                return self._fetch(connection.sql(sql).to_arrow_reader(_BATCH_ROWS))
            except (duckdb.Error, pa.ArrowException, OSError) as error:
                raise self._convert_error(error, timeout) from error
            finally:
                is_finished.set()
                watchdog.join()

    def _fetch(self, reader: pa.RecordBatchReader) -> pa.Table:
        batches, num_bytes = [], 0
        for batch in reader:
            batches.append(batch)
            if (num_bytes := num_bytes + batch.nbytes) > self.memory_mb << 20:
                raise QueryError(f"the result exceeds the memory limit of {self.memory_mb:,} MB")
        return pa.Table.from_batches(batches, reader.schema)

    def _check_deadline(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError

    def _convert_error(self, error: Exception, timeout: float) -> QueryError:
        if time.monotonic() > self._deadline:
            return QueryError(f"the query exceeds the timeout of {timeout:g} seconds")
        if "Out of Memory" in str(error):
            return QueryError(f"the query exceeds the memory limit of {self.memory_mb:,} MB")
        message = str(error).split("\nLINE ")[0].split("\n\nAt:")[0].rpartition("GofaError: ")[2]
        return QueryError(" ".join(message.split()))


def _interrupt_after(connection: Any, timeout: float, is_finished: threading.Event) -> None:
    """DuckDB forgets an interrupt that arrives between two statements, so it is repeated."""
    while not is_finished.wait(timeout):
        connection.interrupt()
        timeout = _INTERRUPT_INTERVAL


def get_default_hidden(graph: Graph) -> Hidden:
    """The val and test links of a graph that stores an edge split. Any other graph has no held-out links."""
    return Hidden(SPLITS[1:] if graph.has_edge_splits else ())


def get_database(graph: Graph, hidden: Hidden | None = None, memory_mb: int = DEFAULT_MEMORY_MB) -> Database:
    """Return the cached `Database` of `graph`. `hidden` defaults to its held-out links."""
    hidden = hidden or get_default_hidden(graph)
    return _create_database(graph, Hidden(tuple(hidden.splits), tuple(hidden.pairs)), memory_mb, os.getpid())


@lru_cache(maxsize=32)
def _create_database(graph: Graph, hidden: Hidden, memory_mb: int, process_id: int) -> Database:
    """`process_id` keeps a forked data loader from using its parent's connection."""
    return Database(graph, hidden, memory_mb)


def run_query(
    graph: Graph, sql: str, *, timeout: float = DEFAULT_TIMEOUT, memory_mb: int = DEFAULT_MEMORY_MB
) -> pa.Table:
    """Run one SELECT on `graph`, within `timeout` seconds and `memory_mb` megabytes. Raises `QueryError`."""
    if not 0 < timeout < threading.TIMEOUT_MAX or not 1 <= memory_mb < 1 << 40:
        raise GofaError(f"timeout and memory_mb must be finite and above 0, not {timeout} and {memory_mb}")
    return get_database(graph, memory_mb=memory_mb).execute(sql, timeout)
