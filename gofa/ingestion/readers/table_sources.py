"""Classifies the listed tables, or those of a directory, as node tables and edge tables."""

from collections.abc import Sequence
from dataclasses import replace

from gofa.errors import GofaError
from gofa.graphs.building.rows import SPLIT_ALIASES, abbreviate
from gofa.graphs.storage import StoredGraph
from gofa.ingestion.readers.assembly import GraphInputs, assemble_graph, open_shards
from gofa.ingestion.readers.edge_tables import find_endpoints, get_edge_headers
from gofa.ingestion.readers.headers import HeaderSpec
from gofa.ingestion.readers.node_tables import ID_NAMES, find_id_column, get_node_headers
from gofa.ingestion.readers.options import ReadOptions
from gofa.ingestion.readers.shards import Shard, find_shards, select_table_shards
from gofa.ingestion.readers.tables import Table

_NODE_WORDS, _EDGE_WORDS = ("nodes", "vertices", "entities"), ("edges", "relationships", "links", "rels")
_UnopenedTable = tuple[list[Shard], ReadOptions]


def read_tables(shards: list[Shard], options: ReadOptions) -> StoredGraph:
    """Build a graph from `shards`, those of SOURCE if there is one, and from the tables that `options` list."""
    inputs = GraphInputs()
    nodes, edges, unclassified = _classify_by_name(shards, inputs, options)
    if nodes and not any(shard.is_named(*_EDGE_WORDS) for shard in edges):
        options = replace(options, format="triples")  # entity texts beside train, valid and test
    is_triples = options.format == "triples"
    for table_shards, table_options in _list_tables("edges", _EDGE_WORDS, edges, options):
        spec = HeaderSpec(get_edge_headers(table_options), "data" if is_triples else "refuse")
        inputs.edges += [(table, table_options) for table in open_shards(table_shards, table_options, spec)]
    if unclassified:
        _classify_by_columns(select_table_shards(unclassified), inputs, options)
    node_options = options.reset_edge_layout() if inputs.edges else options
    node_options = replace(node_options, columns=options.node_columns or node_options.columns)
    has_no_header = any(not table.has_header or table.find_column("head") for table, _ in inputs.edges)
    for table_shards, table_options in _list_tables("nodes", _NODE_WORDS, nodes, node_options):
        spec = HeaderSpec(get_node_headers(table_options), "data" if has_no_header or is_triples else "header")
        inputs.nodes += [(table, table_options) for table in open_shards(table_shards, table_options, spec)]
    return assemble_graph(inputs, options)


def _list_tables(kind: str, words: Sequence[str], shards: list[Shard], options: ReadOptions) -> list[_UnopenedTable]:
    """`shards`, then the tables that `options` list. Files with equal options and a split in each name are merged."""
    tables = [(select_table_shards(find_shards(path), *words), entry) for path, entry in options.list_tables(kind)]
    listed_shards = [shard for table_shards, _ in tables for shard in table_shards]
    if tables and all(entry == tables[0][1] for _, entry in tables) and all(shard.split for shard in listed_shards):
        tables = [(listed_shards, tables[0][1])]
    return [(shards, options), *tables] if shards else tables


def _classify_by_name(shards: list[Shard], inputs: GraphInputs, options: ReadOptions) -> tuple[list[Shard], ...]:
    """The node, edge and unclassified shards. The others are added to `inputs`, as tables or as a remark."""

    def find_named(*words: str) -> list[Shard]:
        return next(filter(None, ([shard for shard in shards if shard.is_named(word)] for word in words)), [])

    nodes, edges = find_named(*_NODE_WORDS), find_named(*_EDGE_WORDS)
    unclassified: list[Shard] = []
    extras: list[Shard] = []
    split_words = [*filter(None, SPLIT_ALIASES)]
    splits = [shard for shard in shards if replace(shard, names=shard.names[-1:]).is_named(*split_words)]
    if len(shards) > 1 and nodes and edges:
        edges = [shard for shard in edges if shard not in nodes or shard.is_sheet]
        nodes = [shard for shard in nodes if shard not in edges]
        headers = {"labels": ("label", "description"), "graphs": (options.graph_column or "graph", "label")}
        for kind, header in headers.items():
            if not options.is_set(kind):
                extras += find_named(kind)
                setattr(inputs, kind, open_shards(find_named(kind), options.reset_edge_layout(), HeaderSpec([header])))
    else:
        prefixes = ("entity2text.", "entities.")
        entities = [shard for prefix in prefixes for shard in shards if shard.names[-1].lower().startswith(prefix)]
        nodes = entities[:1] if splits and not options.nodes else []
        edges, unclassified = (splits, []) if nodes else ([], (splits if not find_named("nodes") else []) or shards)
    used = {str(path) for kind in ("nodes", "edges", "labels", "graphs") for path, _ in options.list_tables(kind)}
    used |= {shard.origin for shard in (*nodes, *edges, *unclassified, *extras)}
    if unused := [shard.origin for shard in shards if shard.origin not in used]:
        inputs.read_as.append(f"not used: {', '.join(unused[:20])}{' and more' if len(unused) > 20 else ''}")
    return nodes, edges, unclassified


def _classify_by_columns(shards: list[Shard], inputs: GraphInputs, options: ReadOptions) -> None:
    if options.format == "nodes":
        spec = HeaderSpec(get_node_headers(options))
        inputs.nodes += [(table, options) for table in open_shards(shards, options, spec)]
        return
    headers = [*get_edge_headers(options), *(() if options.format else get_node_headers(options))]
    for table in open_shards(shards, options, HeaderSpec(headers, "data" if options.format == "triples" else "refuse")):
        has_nodes, has_edges = (False, True) if options.format else _detect_contents(table, options, len(shards) > 1)
        inputs.nodes += [(table, options)] * has_nodes
        inputs.edges += [(table, options)] * has_edges


def _detect_contents(table: Table, options: ReadOptions, has_siblings: bool) -> tuple[bool, bool]:
    """Whether `table` holds nodes, and whether it holds edges."""
    if not table.has_header:
        is_nodes = options.is_set("id_column") and not options.nodes and not has_siblings
        return is_nodes, not is_nodes
    has_id_column = not options.is_set("id_column") or table.find_column(options.id_column or "") or not options.nodes
    has_source_column = not options.is_set("source_column") or table.find_column(options.source_column or "")
    endpoints = find_endpoints(table, options) if has_source_column or not (options.edges or has_siblings) else None
    if endpoints is not None:
        ids = table.find_column(*([options.id_column or ""] if options.is_set("id_column") else ID_NAMES))
        if ids is None or options.nodes:
            return False, True
        rows = zip(*table.sample_values(ids, *endpoints), strict=True)
        return (ids in endpoints and not has_siblings) or any(row[0] and not any(row[1:]) for row in rows), True
    if has_id_column and find_id_column(table, options) is not None and not _has_id_pair(table):
        return True, False
    if not table.layout:
        raise GofaError(
            f"{table.origin} has the columns {abbreviate(list(table.columns))}, which are not those of nodes "
            "(id, text), edges (source, target), a chat (messages) or a JSON graph (node, edge): pass "
            "--source-column and --target-column, or --id-column and --text. Lists nested in JSON are tables too: "
            "--nodes 'FILE#PATH.TO.LIST' --edges 'FILE#PATH.TO.LIST'"
        )
    return False, True


def _has_id_pair(table: Table) -> bool:
    """Whether the first two columns are both ids, such as `user_id,item_id`."""
    return not table.find_column(*ID_NAMES) and sum(name.lower().endswith("id") for name in table.columns[:2]) == 2
