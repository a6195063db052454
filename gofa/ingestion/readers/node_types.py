"""Resolves edge endpoints to nodes when each node type has its own ids, and finds types that only edges define."""

import re
from collections.abc import Iterator

from gofa.errors import GofaError
from gofa.graphs.building.rows import abbreviate
from gofa.ingestion.readers.column_mapping import Template
from gofa.ingestion.readers.edge_tables import SIDES, EdgeTable
from gofa.ingestion.readers.node_tables import NodeTable
from gofa.ingestion.readers.repeated_nodes import find_duplicate_ids
from gofa.ingestion.readers.tables import fold_name, is_number

# Words in a column name that denote an edge endpoint, not a node type.
_ENDPOINT_WORDS = re.compile(
    "source|target|src|dst|dest|from|to|start|end|head|tail|subject|object|parent|child|left|right|first|second|other"
    "|cit(ing|ed|er|es)|follow(er|ee|ed|s|ing)|friend|sender|receiver|recipient|node|vertex|[a-z]"
)


def match_types(nodes: list[NodeTable], edges: list[EdgeTable]) -> Iterator[str]:
    """Set the type fields and id scopes of `nodes` and `edges`. Yields a remark if ids become TYPE/ID."""
    endpoints = [(table, side) for table in edges for side in SIDES]
    _infer_types(nodes, endpoints)
    is_typed = [f"{side}_type" in table.fields for table, side in endpoints]
    if any(is_typed):
        _require_types(nodes, endpoints)
    else:
        for table in edges:
            _check_id_spaces(table, nodes)
    types = {table.fields["type"].constant for table in nodes if table.has_field("type")}
    endpoint_types = {table.fields[f"{side}_type"].constant for table, side in endpoints if any(is_typed)}
    if None not in types | endpoint_types and any(is_typed) and types - endpoint_types and endpoint_types - types:
        raise GofaError(
            f"no edge leads to the type {min(map(str, types - endpoint_types))!r}, and no table lists the type "
            f"{min(map(str, endpoint_types - types))!r}: spell them alike, or leave that table of nodes out"
        )
    is_scoped = len(types | endpoint_types) > 1 or None in endpoint_types
    is_scoped &= any(is_typed) or (not edges and None not in types and all(table.has_field("type") for table in nodes))
    for table, side in endpoints:
        kind = table.fields.get(f"{side}_type")
        is_unlisted = not nodes or (kind and kind.constant is not None and not types & {None, kind.constant})
        if is_unlisted or table.options.unknown_nodes == "add" or f"{side}_text" in table.fields:
            if not table.options.is_set(f"{side}_text") and (text := table.find_sibling(side, "text", "name", "title")):
                table.fields[f"{side}_text"] = text
            if kind is not None or f"{side}_text" in table.fields:
                table.node_creating_sides.add(side)
        if is_scoped:
            table.scopes.setdefault(side, []).append(f"{side}_type")
    if is_scoped:
        for node_table in nodes:
            node_table.scopes.setdefault("id", []).append("type")
        yield "each type has its own ids, so ids are TYPE/ID"


def _infer_types(nodes: list[NodeTable], endpoints: list[tuple[EdgeTable, str]]) -> None:
    """An endpoint and a node table whose id columns have the same name have the same type."""
    for table, side in endpoints:
        matches = [other for other in nodes if fold_name(other.get_column("id")) == fold_name(table.get_column(side))]
        if len(matches) == 1 and not table.has_nodes:
            endpoint_type, node_type = table.fields.get(f"{side}_type"), matches[0].fields.get("type")
            if endpoint_type is not None and endpoint_type.constant and not matches[0].options.is_set("node_type"):
                matches[0].fields["type"] = endpoint_type
            elif endpoint_type is None and node_type is not None and node_type.constant:
                table.fields[f"{side}_type"] = node_type
    untyped = [(table, side) for table, side in endpoints if not table.options.is_set(f"{side}_type")]
    columns = [(table, side, kind) for table, side in untyped if (kind := table.find_sibling(side, "type"))]
    if columns and (not nodes or (all(table.has_field("type") for table in nodes) and len(find_duplicate_ids(nodes)))):
        for table, side, kind in columns:
            table.fields.setdefault(f"{side}_type", kind)


def _require_types(nodes: list[NodeTable], endpoints: list[tuple[EdgeTable, str]]) -> None:
    for table, side in endpoints:
        if f"{side}_type" not in table.fields:
            raise GofaError(f"{table.table.origin}: other endpoints are typed, but not the {side}: pass --{side}-type")
    names = {table.fields[f"{side}_type"].constant for table, side in endpoints}
    for node_table in (table for table in nodes if not table.has_field("type")):
        if len(names) > 1 or None in names:
            origin = node_table.table.origin
            raise GofaError(f"{origin}: the edge endpoints are typed, but not these nodes: pass --node-type")
        node_table.fields["type"] = Template((str(*names),))


def _split_words(column: str) -> set[str]:
    return set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", column).lower()))


def _check_id_spaces(edges: EdgeTable, nodes: list[NodeTable]) -> None:
    """Raise `GofaError` if untyped columns such as `viewerId` and `filmId` have numbers in common."""
    columns = [str(edges.get_column(side)) for side in SIDES]
    source, target = (_split_words(column) - {"id", "ids", "index", "idx"} for column in columns)
    if not (source and target) or source & target or any(map(_ENDPOINT_WORDS.fullmatch, source | target)):
        return
    has_id_names = all(fold_name(column).endswith("id") for column in columns)
    id_columns = {fold_name(table.get_column("id")) for table in nodes}
    if nodes and not has_id_names and id_columns.isdisjoint(map(fold_name, columns)):
        return
    sources, targets = map(set, edges.table.sample_values(*columns))
    if all(map(is_number, sources | targets)) and (shared := sources & targets):
        first, second = (min(words) for words in (source, target))
        raise GofaError(
            f"{edges.table.origin}: {columns[0]!r} and {columns[1]!r} both hold {abbreviate(min(shared))}. If they "
            f"number different things, pass --source-type {first} --target-type {second}; if not, give both one type"
        )


def check_endpoint_ids(nodes: list[NodeTable], edges: list[EdgeTable]) -> None:
    """Raise `GofaError` if the edges refer to nodes by another column than the id column."""
    if len(nodes) != 1 or not edges or edges[0].node_creating_sides or edges[0].has_nodes:
        return
    (node_table,), table = nodes, edges[0]
    endpoints = set().union(*table.table.sample_values(*(str(table.get_column(side)) for side in SIDES))) - {""}
    if not endpoints or not endpoints.isdisjoint(*node_table.table.sample_values(str(node_table.get_column("id")))):
        return
    for column in node_table.table.columns[:20]:
        values = node_table.table.sample_text_column(column)
        if 2 * len(endpoints & {*values}) > min(len(endpoints), len(values)) and 2 * len({*values}) > len(values):
            merge = " --merge-nodes" if len({*values}) < len(values) else ""
            raise GofaError(
                f"{table.table.origin} names nodes such as {abbreviate(min(endpoints & {*values}))}, which is no id in "
                f"{node_table.table.origin} but a value of {column!r}: pass --id-column {column}{merge}"
            )
