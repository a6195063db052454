"""What a query may do. It is checked on DuckDB's own parse tree, and then runs on a connection that is locked down."""

import json
from collections.abc import Collection, Iterator
from typing import Any

from gofa.errors import GofaError

MAX_SQL_CHARACTERS = 100_000
CONNECTION_CONFIG: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}
_TABLE_FUNCTIONS = {"range", "generate_series", "unnest"}
_FORBIDDEN_FUNCTIONS = {
    # They read or change the engine's state, or take SQL as text.
    *("current_setting", "getenv", "getvariable", "setseed", "write_log", "sleep_ms", "json_serialize_plan"),
    # One call allocates as much as its argument says, outside the memory limit and without checking for interrupts.
    *("repeat", "lpad", "rpad", "range", "generate_series", "list_resize", "array_resize", "bitstring", "bar"),
    *("format", "printf", "list_reduce", "array_reduce", "reduce", "bitstring_agg", "equi_width_bins"),
}


class QueryError(GofaError):
    """A query is invalid, forbidden, or over its time or memory limit."""


def check_query(connection: Any, sql: str, table_names: Collection[str]) -> set[str]:
    """Return which of the lowercase `table_names` `sql` reads. Raises `QueryError` unless it is a permitted SELECT."""
    if len(sql) > MAX_SQL_CHARACTERS:
        raise QueryError(f"the query has {len(sql):,} characters; the limit is {MAX_SQL_CHARACTERS:,}")
    if "\0" in sql or sql.encode(errors="replace").decode() != sql:
        raise QueryError("the query has a NUL character or invalid Unicode")
    try:
        tree = json.loads(connection.execute("SELECT json_serialize_sql(?::VARCHAR)", [sql]).fetchall()[0][0])
    except RecursionError as error:
        raise QueryError("the query is nested too deeply") from error
    if tree["error"] and tree["error_type"] == "parser":
        raise QueryError(f"the query is not valid SQL: {tree['error_message']}")
    if tree["error"] or len(tree["statements"]) != 1:
        raise QueryError("a query must be exactly one SELECT statement")
    nodes = [*_iter_nodes(tree)]
    table_calls = {id(node["function"]) for node in nodes if node.get("type") == "TABLE_FUNCTION"}
    common_tables = {entry["key"].lower() for node in nodes for entry in node.get("cte_map", {}).get("map", ())}
    used_names = set()
    for node in nodes:
        kind, function = str(node.get("type")), node.get("function_name", "").lower()
        if kind.endswith("_QUERY_NODE") or kind == "SHOW_REF":
            raise QueryError("a query must be exactly one SELECT statement")
        if function not in _TABLE_FUNCTIONS if id(node) in table_calls else function in _FORBIDDEN_FUNCTIONS:
            raise QueryError(f"the function {function} is not allowed in a query")
        if kind == "BASE_TABLE":
            name = ".".join(filter(None, (node["catalog_name"], node["schema_name"], node["table_name"])))
            if name.lower() in table_names:
                used_names.add(name.lower())
            elif name.lower() not in common_tables:
                raise QueryError(f"there is no table {name!r:.60}; the tables are {', '.join(table_names):.600}")
    return used_names


def _iter_nodes(tree: Any) -> Iterator[dict[str, Any]]:
    stack = [tree]
    while stack:
        if isinstance(node := stack.pop(), dict):
            yield node
            stack += node.values()
        elif isinstance(node, list):
            stack += node
