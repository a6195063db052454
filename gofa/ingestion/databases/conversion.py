"""Builds the graph of a database: a table is a node type, a foreign key a relation, and a link table a relation too."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.errors import GofaError
from gofa.graphs.building.rows import attach_origin, cast_to_text
from gofa.graphs.storage import StoredGraph
from gofa.graphs.strings import STRING
from gofa.ingestion.databases.engines import DatabaseTable, load_database
from gofa.ingestion.databases.references import Reference, encode_keys, find_key, is_unique, resolve_references
from gofa.ingestion.naming import find_name_columns, name_relation, to_singular_words, to_words
from gofa.ingestion.readers.assembly import describe_direction, write_logged_graph
from gofa.ingestion.readers.column_mapping import concatenate_strings
from gofa.ingestion.readers.options import ReadOptions
from gofa.ingestion.readers.property_columns import name_property_field
from gofa.ingestion.readers.tables import SAMPLE_ROWS, normalize_text

_BATCH_ROWS = 1 << 16


def read_database(path: Path, options: ReadOptions) -> StoredGraph:
    """Convert the SQLite or DuckDB file `path`. Every column is a property, and every row a node or an edge."""
    database, left_out = load_database(path), Counter[str]()
    tables = [table for table in database.tables if table.rows.num_rows and table.rows.num_columns]
    if not tables:
        raise GofaError(f"{path} has no table with rows")
    skipped = [
        *database.skipped,
        *(f"the empty table {table.name}" for table in database.tables if not table.rows.num_rows),
    ]
    read_as = [f"{path}: a {database.engine} database. Every column is a property"]
    for table in tables:
        table.primary_key = find_key(table)
        read_as += _describe_invalid_text(table)
    references = resolve_references(tables, skipped)
    outgoing = {table.name: [entry for entry in references if entry.table is table] for table in tables}
    parents = {reference.parent.name for reference in references}
    links = [table for table in tables if table.name not in parents and _is_link_table(table, outgoing[table.name])]
    link_names = {table.name for table in links}
    node_tables = [_NodeTable(table, outgoing[table.name]) for table in tables if table.name not in link_names]
    sizes = accumulate((node_table.table.rows.num_rows for node_table in node_tables), initial=0)
    edges = _EdgeTables(dict(zip((node_table.table.name for node_table in node_tables), sizes, strict=False)))

    read_as += [node_table.describe_mapping() for node_table in node_tables]
    read_as += [edges.add_link_table(table, *outgoing[table.name]) for table in links]
    for reference in (reference for reference in references if reference.table.name not in link_names):
        read_as.append(edges.add_foreign_key(reference))
        left_out["edges of empty foreign keys"] += reference.num_empty
        left_out["edges of foreign keys that match no row"] += reference.num_dangling
    arguments = options.get_builder_arguments(directed=True, inverse=True)
    read_as += [f"not used: {', '.join(skipped)}"] if skipped else []
    read_as += [describe_direction(arguments)] if references else []
    nodes = (batch for node_table in node_tables for batch in node_table.iter_batches(path))
    arguments |= {"relations": edges.make_relation_table(), "keep_repeats": True, "left_out": left_out}
    return write_logged_graph(options, nodes, edges.batches, read_as, **arguments)


def _describe_invalid_text(table: DatabaseTable) -> Iterator[str]:
    for name in (column.name for column in table.rows.schema if column.type == STRING):
        if count := pc.sum(pc.match_substring(table.rows[name], "\ufffd")).as_py():
            yield f"{table.name}.{name}: {count:,} values contain U+FFFD, which replaces bytes that are not UTF-8"


def _is_link_table(table: DatabaseTable, references: Sequence[Reference]) -> bool:
    """Whether each row only relates two rows of other tables. With an unresolved key, an edge could not store it."""
    if len(references) != 2 or any((reference.parent_rows < 0).any() for reference in references):
        return False
    key_columns = {column for reference in references for column in reference.columns}
    if key_columns <= set(table.primary_key):
        return True
    if _find_name_columns(table, key_columns):
        return False
    if not table.primary_key or key_columns & set(table.primary_key):
        return True
    # A surrogate key usually marks an entity, such as an order, unless the table is named after both parents.
    has_attributes = bool(set(table.rows.column_names) - key_columns - set(table.primary_key))
    return not has_attributes or all(
        to_singular_words(entry.parent.name) in to_words(table.name) for entry in references
    )


def _find_name_columns(table: DatabaseTable, excluded: set[str]) -> list[str]:
    def sample_column(name: str) -> list[str]:
        return list(filter(None, table.rows[name][:SAMPLE_ROWS].to_pylist()))

    columns = [column.name for column in table.rows.schema if column.type == STRING and column.name not in excluded]
    return find_name_columns(table.name, columns, columns, sample_column)


def _get_properties(rows: pa.Table) -> dict[str, pa.ChunkedArray]:
    return {name_property_field(column.name, is_raw=column.type == STRING): rows[column.name] for column in rows.schema}


def _format_values(values: pa.ChunkedArray) -> pa.Array:
    texts = cast_to_text(values.cast(pa.timestamp("s"), safe=False) if pa.types.is_timestamp(values.type) else values)
    return normalize_text(pc.utf8_trim_whitespace(texts))


class _NodeTable:
    """Derives the ids, display names and texts of the rows of `table`."""

    def __init__(self, table: DatabaseTable, references: Sequence[Reference]) -> None:
        self.table = table
        keys = encode_keys(table.rows, table.primary_key, "/") if table.primary_key else None
        self.has_key = keys is not None and not keys.null_count and is_unique(keys)
        self.keys: Any = keys if self.has_key else pa.array(np.arange(1, table.rows.num_rows + 1)).cast(STRING)
        foreign_columns = {column for reference in references for column in reference.columns}
        self.name_columns = _find_name_columns(table, foreign_columns)
        key, *other_keys = table.primary_key or [""]
        is_natural_key = (
            self.has_key and not other_keys and key not in foreign_columns and table.rows[key].type == STRING
        )
        if not self.name_columns and is_natural_key and pc.all(pc.match_substring_regex(keys, r"\pL")).as_py():
            self.name_columns = [key]
        # Edges express the foreign keys, and a surrogate key does not describe its row.
        surrogate_key = [key] if self.has_key and not other_keys and to_words(key).endswith("id") else []
        hidden = {*self.name_columns, *surrogate_key}
        hidden |= {column for entry in references if not entry.num_dangling for column in entry.columns}
        self.text_columns = [column for column in table.rows.column_names if column not in hidden]

    def describe_mapping(self) -> str:
        key = " and ".join(self.table.primary_key) if self.has_key else "the row number"
        name = " and ".join(self.name_columns) or "its type and id"
        return f"table {self.table.name}: {self.table.rows.num_rows:,} nodes, identified by {key}, named by {name}"

    def iter_batches(self, path: Path) -> Iterator[pa.Table]:
        entity, empty = to_singular_words(self.table.name), pa.scalar("", STRING)
        for start in range(0, self.table.rows.num_rows, _BATCH_ROWS):
            rows, keys = self.table.rows.slice(start, _BATCH_ROWS), self.keys.slice(start, _BATCH_ROWS)
            parts = [piece for column in self.name_columns for piece in (_format_values(rows[column]), " ")]
            names = pc.utf8_trim_whitespace(concatenate_strings(*parts, pa.repeat(empty, len(rows))))
            names = pc.if_else(pc.equal(names, ""), concatenate_strings(f"{entity} ", keys), names)
            lines = []
            for column in self.text_columns:
                values = _format_values(rows[column])
                lines.append(
                    pc.if_else(pc.equal(values, ""), empty, concatenate_strings(f"\n{to_words(column)}: ", values))
                )
            columns = {"id": concatenate_strings(f"{self.table.name}/", keys), "display_name": names}
            columns["text"] = concatenate_strings(names, f"\n{entity}" if self.name_columns else "", *lines)
            columns["type"] = pa.repeat(pa.scalar(self.table.name, STRING), len(rows))
            yield attach_origin(pa.table(columns | _get_properties(rows)), f"{path}, table {self.table.name}")


class _EdgeTables:
    """Collects edges and their relations. `offsets` holds the index of the first node of each node table."""

    def __init__(self, offsets: dict[str, int]) -> None:
        self.offsets = offsets
        self.batches: list[pa.Table] = []
        self._references: dict[str, list[Reference]] = {}
        self._link_relations: set[str] = set()

    def add_link_table(self, table: DatabaseTable, source: Reference, target: Reference) -> str:
        """Add an edge for each row, with the row's columns as properties. Returns a description."""
        relation = self._disambiguate(to_words(table.name), table.name)
        self._link_relations.add(relation)
        sources, targets = (self.offsets[entry.parent.name] + entry.parent_rows for entry in (source, target))
        self._add_edges(relation, [source, target], sources, targets, _get_properties(table.rows))
        keys = "; ".join(f"{entry}{' (inferred)' if entry.is_inferred else ''}" for entry in (source, target))
        direction = f"from {source.parent.name} to {target.parent.name}"
        return f"table {table.name}: {len(sources):,} edges {relation!r} {direction}: {keys}"

    def add_foreign_key(self, reference: Reference) -> str:
        """Add an edge from each row to the row that it references. Returns a description."""
        name = name_relation(reference.columns, reference.parent.name, reference.parent_columns)
        if any(entry.table is reference.table for entry in self._references.get(name, ())):
            name = f"has {to_words(' '.join(reference.columns))}"
        relation, rows = self._disambiguate(name, reference.table.name), np.flatnonzero(reference.parent_rows >= 0)
        targets = self.offsets[reference.parent.name] + reference.parent_rows[rows]
        self._add_edges(relation, [reference], self.offsets[reference.table.name] + rows, targets, {})
        remarks = " (inferred)" if reference.is_inferred else ""
        dangling = f"; {reference.num_dangling:,} values match no row" if reference.num_dangling else ""
        return f"{reference}{remarks}: {len(rows):,} edges {relation!r}{dangling}"

    def _disambiguate(self, relation: str, table_name: str) -> str:
        return f"{relation} ({table_name})" if relation in self._link_relations else relation

    def _add_edges(
        self, relation: str, references: list[Reference], sources: np.ndarray, targets: np.ndarray, properties: dict
    ) -> None:
        if len(sources):
            self._references.setdefault(relation, []).extend(references)
            indices = np.full(len(sources), list(self._references).index(relation))
            self.batches.append(pa.table({"source": sources, "target": targets, "relation": indices, **properties}))

    def make_relation_table(self) -> pa.Table:
        descriptions = ["; ".join(map(str, references)) for references in self._references.values()]
        return pa.table(
            {"text": pa.array(list(self._references), STRING), "description": pa.array(descriptions, STRING)}
        )
