"""Detects the format of a source and dispatches to its reader."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gofa.errors import GofaError
from gofa.files import MINI_MODEL_NAME, get_mini_model_path
from gofa.graphs.storage import (
    StoredGraph,
    is_prepared_graph,
    list_replaceable_entries,
    open_graph_directory,
    save_graph,
)
from gofa.ingestion.readers.options import (
    EDGE_OPTIONS,
    KEY_OPTIONS,
    NODE_OPTIONS,
    TABLE_OPTIONS,
    Location,
    ReadOptions,
    load_yaml_options,
)

_GRAPH_FILE_FORMATS = ("graphml", "gexf", "gml", "pajek", "mtx", "rdf", "database")
FORMATS = ("nodes", "edges", "triples", *_GRAPH_FILE_FORMATS, "json", "chat", "questions")
_FORMAT_OF_EXTENSION = {
    **{".graphml": "graphml", ".xml": "graphml", ".gexf": "gexf", ".gml": "gml", ".yaml": "yaml", ".yml": "yaml"},
    **dict.fromkeys((".net", ".paj"), "pajek"),
    **dict.fromkeys((".sqlite", ".sqlite3", ".duckdb"), "database"),
    **dict.fromkeys((".nt", ".ttl", ".nq", ".trig", ".n3", ".rdf", ".owl", ".jsonld"), "rdf"),
}
_MATRIX_MARKET_BANNER = re.compile(rb"%%?MatrixMarket\b.*(general|symmetric|hermitian)", re.IGNORECASE)
EXAMPLES = {MINI_MODEL_NAME: "example", "gofa-films": "films.csv"}
_DIRECTION_OPTIONS = ("format", "directed", "inverse")


def load_source(source: Location | None, **settings: Any) -> StoredGraph:
    """Open or convert `source`; `settings` are fields of `ReadOptions`. Raises `GofaError` for invalid input."""
    options = ReadOptions().with_options(settings)
    if options.out is not None:
        list_replaceable_entries(Path(options.out))
    if options.format not in (None, *FORMATS):
        raise GofaError(f"there is no format {options.format!r}; the formats are {', '.join(FORMATS)}")
    if source is None:
        return _read_user_files(None, options)
    path = Path(source).expanduser()
    if source in EXAMPLES and not path.exists():
        source = get_mini_model_path() / EXAMPLES[str(source)]
    elif options.root is None and is_prepared_graph(path):
        return _open_prepared(path, options)
    elif isinstance(source, str) and source.isidentifier() and (options.root or not path.exists()):
        return _read_published(source, options)
    return _read_user_files(source, options)


def _open_prepared(path: Path, options: ReadOptions) -> StoredGraph:
    options.check_applicable("a prepared graph")
    return _save_if_requested(open_graph_directory(path, check_all=options.out is not None), options)


def _save_if_requested(graph: StoredGraph, options: ReadOptions) -> StoredGraph:
    if options.out is None:
        return graph
    save_graph(graph, Path(options.out))
    return open_graph_directory(Path(options.out))


def _read_published(name: str, options: ReadOptions) -> StoredGraph:
    from gofa.ingestion.published import NAMES, load_published

    if name not in NAMES:
        raise GofaError(f"{name} does not exist, and is none of the published data sets: {', '.join(NAMES)}")
    options.check_applicable("a published data set", "root")
    return _save_if_requested(load_published(name, root=options.root), options)


def _read_user_files(source: Location | None, options: ReadOptions) -> StoredGraph:
    from gofa.ingestion.readers import chats, hub, json_graphs, question_graphs, unsupported
    from gofa.ingestion.readers.shards import find_shards
    from gofa.ingestion.readers.table_sources import read_tables
    from gofa.ingestion.readers.text_files import get_extension

    if source is None:
        if not (options.nodes or options.edges):
            raise GofaError("nothing to read: give a SOURCE, or --nodes and --edges")
        if options.format not in (None, "edges", "triples"):
            raise GofaError(f"the format {options.format} says what SOURCE is, and there is none")
        options.check_applicable("tables", *TABLE_OPTIONS)
        return read_tables([], options)
    file_format = _FORMAT_OF_EXTENSION.get(get_extension(Path(source)))
    if file_format == "yaml":
        return _read_user_files(None, load_yaml_options(_resolve_file(source), options))
    if (file_format := options.format or file_format or _sniff_format(source, options)) in _GRAPH_FILE_FORMATS:
        return _read_graph_file(_resolve_file(source), file_format, options)
    if hub.is_on_hub(source) and not hub.has_card(source) and is_prepared_graph(path := hub.resolve_path(source)):
        return _open_prepared(path, options)

    shards = find_shards(source)
    first_shard = next((shard for shard in shards if shard.split), shards[0])
    has_named_tables = len(shards) > 1 and any(shard.is_named("nodes", "edges") for shard in shards)
    if file_format is None and first_shard.records and not has_named_tables:
        _, record = next(first_shard.records(options.encoding), (0, {}))
        detectors: dict[str, Callable[[Any], object]] = {
            "chat": chats.is_chat,
            "questions": question_graphs.is_question_graph,
            "json": json_graphs.find_json_graphs,
        }
        file_format = next((name for name, matches in detectors.items() if matches(record)), None)
    if file_format not in ("chat", "questions", "json"):
        options.check_applicable("tables", *TABLE_OPTIONS)
        try:
            return read_tables(shards, options)
        except GofaError:
            if not options.get_reusable_options() and (path := Path(first_shard.origin)).is_file():
                unsupported.check_supported(path, unsupported.LAYOUT_SIGNATURES)
            raise
    if file_format == "chat":
        options.check_applicable("chat logs", "encoding", "format")
        return chats.read_chats(shards, options)
    if file_format == "questions":
        options.check_applicable("questions with their graphs", "encoding", *_DIRECTION_OPTIONS)
        return question_graphs.read_question_graphs(shards, options)
    options.check_applicable("a JSON graph", "format", "columns", *KEY_OPTIONS, *NODE_OPTIONS, *EDGE_OPTIONS)
    return json_graphs.read_json_graphs(shards, options)


def _sniff_format(source: Location, options: ReadOptions) -> str | None:
    """Recognize a local database or Matrix Market file by its leading bytes."""
    from gofa.ingestion.databases.engines import detect_engine
    from gofa.ingestion.readers.text_files import open_file

    if not (path := Path(source).expanduser()).is_file():
        return None
    if detect_engine(path):
        return "database"
    with open_file(path, None) as file:
        return "mtx" if _MATRIX_MARKET_BANNER.match(file.read(100)) and not options.nodes else None


def _resolve_file(source: Location) -> Path:
    from gofa.ingestion.readers.hub import resolve_path

    if not (path := resolve_path(source)).is_file():
        raise GofaError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    return path


def _read_graph_file(path: Path, file_format: str, options: ReadOptions) -> StoredGraph:
    stores_all_properties = ["properties"] if options.properties == "all" else []
    if file_format == "database":
        from gofa.ingestion.databases.conversion import read_database

        options.check_applicable("a database", *_DIRECTION_OPTIONS, *stores_all_properties)
        return read_database(path, options)
    if file_format == "rdf":
        from gofa.ingestion.readers.rdf import read_rdf

        options.check_applicable("RDF", *_DIRECTION_OPTIONS, *stores_all_properties)
        return read_rdf(path, options)
    from gofa.ingestion.readers.graph_files import read_graph_file, read_matrix_market

    options.check_applicable(f"a {file_format} file", "format", *NODE_OPTIONS, *EDGE_OPTIONS)
    return read_matrix_market(path, options) if file_format == "mtx" else read_graph_file(path, file_format, options)
