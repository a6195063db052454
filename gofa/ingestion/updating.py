"""Reading the input of `gofa update`, with the readers and options of `gofa prepare`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import pyarrow as pa

from gofa.errors import GofaError
from gofa.graphs import Graph
from gofa.graphs.building.builder import UnknownNodes
from gofa.graphs.building.rows import Batches, attach_origin, iter_row_batches
from gofa.graphs.properties import MAX_TABLES
from gofa.graphs.storage import StoredGraph
from gofa.graphs.strings import STRING
from gofa.graphs.updating.changes import SIDES, GraphChanges, get_update_defaults
from gofa.graphs.updating.merging import apply_changes
from gofa.ingestion.loading import load_source
from gofa.ingestion.readers.id_lists import read_id_columns
from gofa.ingestion.readers.node_tables import ID_NAMES
from gofa.ingestion.readers.objects import tabulate_records
from gofa.ingestion.readers.options import Location, TableEntries

logger = logging.getLogger(__name__)
_EDGE_LAYOUT_OPTIONS = ("header", "columns", "skip_rows")


def update_graph(
    graph: Graph,
    source: Location | None = None,
    *,
    nodes: TableEntries = None,
    edges: TableEntries = None,
    delete_nodes: Location | Sequence[str | int | Path] | None = None,
    delete_edges: TableEntries = None,
    **options: Any,
) -> Graph:
    """Apply an update to `graph` and return the new version. Raises `GofaError` for invalid input.

    `source`, `nodes`, `edges` and `options` are as for `Graph.load`, and the options that the graph was prepared with
    are their defaults. `nodes`, `edges` and `delete_edges` may also be lists of records, as for `Graph.from_records`.
    `delete_nodes` is a file of ids, or a list of ids and `Path`s.
    """
    _check_update(graph, options)
    if all(value is None for value in (source, nodes, edges, delete_nodes, delete_edges)):
        raise GofaError("nothing to update: give a SOURCE, --nodes, --edges, --delete-nodes or --delete-edges")
    settings = _get_inherited_options(graph, has_source=source is not None) | options
    inherited = settings.keys() - options.keys()
    changes = GraphChanges(unknown_nodes=settings.get("unknown_nodes"))
    changes.label_kind, changes.label_separator = settings.get("label_kind"), settings.get("label_separator")
    if changes.unknown_nodes not in (None, *get_args(UnknownNodes)):
        raise GofaError(f"unknown_nodes is {changes.unknown_nodes!r}; it can be error, drop or add")

    def read_tables(changes: GraphChanges, source: Location | None, **tables: TableEntries) -> None:
        for kind in [kind for kind, value in tables.items() if _is_records(value)]:
            getattr(changes, kind).append(tabulate_records(tables.pop(kind), kind))  # type: ignore[arg-type]
        if source is None and not any(tables.values()):
            return
        has_edge_layout = source is not None or tables.get("edges") or not graph.num_edges
        names = settings.keys() - (set() if has_edge_layout else inherited & {*_EDGE_LAYOUT_OPTIONS})
        # Options that describe nodes do not apply to the deleted edges, even if they are explicit.
        lenient = sorted(inherited if "nodes" in tables else names)
        writer = _ChangeRecorder(graph, changes)
        load_source(source, **tables, **{name: settings[name] for name in names}, writer=writer, inherited=lenient)
        if not writer.is_called:
            raise GofaError(f"{source} holds no nodes or edges to update with: give tables or a graph file")

    read_tables(changes, source, nodes=nodes, edges=edges)
    read_tables(deletions := GraphChanges(), None, edges=delete_edges)
    changes.deleted_edges = deletions.edges
    changes.deleted_nodes = _read_node_ids(delete_nodes, settings)
    changes.left_out.update(deletions.left_out)
    updated = apply_changes(graph, changes)
    for name, count in updated.header.last_update.items():
        if name.endswith("ignored"):
            logger.warning("%s: %d", name, count)
    return updated


def _check_update(graph: Graph, options: Mapping[str, Any]) -> None:
    if graph.kind != "graph":
        raise GofaError(
            f"a {graph.kind} cannot be updated: prepare it again into its directory, which keeps its vectors"
        )
    if graph.directory and (graph.directory.parent / "stamp.json").is_file():
        raise GofaError(f"{graph.directory} is the cache of a published data set: copy it with `gofa prepare --out`")
    for name in sorted(options.keys() & {"out", "root", "graphs"}):
        raise GofaError(f"the option {name} does not apply to an update")
    for name, stored in (("directed", graph.directed), ("inverse", get_update_defaults(graph)["inverse"])):
        if options.get(name) not in (None, stored):
            raise GofaError(f"the graph was prepared with {name}={stored}, which only preparing it again can change")


def _get_inherited_options(graph: Graph, has_source: bool) -> dict[str, Any]:
    """Return the options that the graph was prepared with. A column named as one of its properties updates that."""
    defaults = get_update_defaults(graph)
    options = defaults["read_options"] | {"directed": graph.directed, "inverse": defaults["inverse"]}
    if "properties" not in options and not has_source:
        schemas = [*graph.node_schemas.values()][:MAX_TABLES]
        schemas += [*graph.edge_schemas.values()][:MAX_TABLES] if len(graph.arrays["edge_properties"]) else []
        options["properties"] = list(dict.fromkeys(name for schema in schemas for name in schema.names)) or None
    return options


def _is_records(value: TableEntries) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(row, Mapping) and "file" not in row for row in value)


class _ChangeRecorder:
    """Takes the place of `write_graph`, and adds the reader's batches to `changes`."""

    def __init__(self, graph: Graph, changes: GraphChanges) -> None:
        self._graph, self._changes, self.is_called = graph, changes, False

    def __call__(self, nodes: Batches | None, edges: Batches | None, **arguments: Any) -> StoredGraph:
        changes, self.is_called = self._changes, True
        if arguments.get("parts") is not None or any(_collect(arguments.get("questions"), "questions")):
            raise GofaError("an update cannot add graphs or questions: prepare the graph again into its directory")
        changes.labels += _collect(arguments.get("labels"), "labels")
        changes.relations += _collect(arguments.get("relations"), "relations")
        node_batches = _collect(nodes, "nodes")
        changes.nodes += node_batches
        for batch in _collect(edges, "edges"):
            for side in (side for side in SIDES if pa.types.is_integer(batch[side].type)):
                ids = pa.chunked_array([chunk.cast(STRING) for table in node_batches for chunk in table["id"].chunks])
                batch = batch.set_column(batch.column_names.index(side), side, ids.take(batch[side]))
            changes.edges.append(batch)
        changes.keep_repeats |= arguments.get("keep_repeats", False)
        changes.left_out.update(arguments.get("left_out") or {})
        return StoredGraph(replace(self._graph.header, read_as=[], left_out={}), {})  # readers log these two fields


def _collect(batches: Batches | None, origin: str) -> list[pa.Table]:
    return [attach_origin(rows.table, rows.origin) for rows in iter_row_batches(batches, origin)]


def _is_empty_file(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size


def _read_node_ids(
    entries: Location | Sequence[str | int | Path] | None, settings: Mapping[str, Any]
) -> list[pa.Table]:
    entries = [Path(entries)] if isinstance(entries, str | Path) else [] if entries is None else list(entries)
    headers = [(name,) for name in dict.fromkeys([settings.get("id_column") or "id", *ID_NAMES])]
    id_lists = {"delete_nodes": [str(entry) for entry in entries if not isinstance(entry, Path)]}
    for path in (entry for entry in entries if isinstance(entry, Path) and not _is_empty_file(entry)):
        id_lists[str(path)] = [node_id for (ids,) in read_id_columns(path, headers) for node_id in ids]
    node_type = settings.get("node_type") or ""
    batches = []
    for origin, ids in id_lists.items():
        types = ["" if "{" in node_type or "/" in node_id else node_type for node_id in ids]
        batches.append(attach_origin(pa.table({"id": pa.array(ids, STRING), "type": pa.array(types, STRING)}), origin))
    return batches
