"""`gofa query`."""

import json
import re
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer import Argument, Option

from gofa.cli.output import GraphArgument, JsonFlag, print_json

app = typer.Typer()

_PRINTED_BATCH_ROWS = 10_000
_ESCAPED = re.compile(r"[\\\x00-\x1f\x7f-\x9f]")


@app.command("query")
def query_graph(
    source: GraphArgument,
    sql: Annotated[str | None, Argument(metavar="[SQL]", help="One SELECT. Without it, the tables are listed.")] = None,
    timeout: Annotated[float, Option(help="The time limit in seconds.")] = 10.0,
    memory_mb: Annotated[int, Option(help="The memory limit in megabytes.")] = 2048,
    as_json: JsonFlag = False,
) -> None:
    """Run a read-only SQL query on a graph, and print its rows separated by tabs."""
    from gofa.data.source import open_graph
    from gofa.query.execution import get_database, run_query
    from gofa.query.prompt import format_column, quote_identifier
    from gofa.query.results import to_json_rows

    graph = open_graph(source)
    if sql is None:
        tables = get_database(graph).schema.tables.values()
        columns = {quote_identifier(table.name): [*map(format_column, table.columns.values())] for table in tables}
        if as_json:
            print_json(columns)
        else:
            typer.echo("\n".join(f"{name} ({', '.join(definitions)})" for name, definitions in columns.items()))
        return
    result = run_query(graph, sql, timeout=timeout, memory_mb=memory_mb)
    if as_json:
        print_json({"columns": result.column_names, "rows": to_json_rows(result)})
        return
    typer.echo(_format_row(result.column_names))
    for start in range(0, len(result), _PRINTED_BATCH_ROWS):
        typer.echo("\n".join(map(_format_row, to_json_rows(result[start : start + _PRINTED_BATCH_ROWS]))))


def _format_row(cells: Sequence[Any]) -> str:
    """Null is an empty cell. A backslash, tab, line break or other control character in a cell is escaped."""
    texts = (
        cell if isinstance(cell, str) else "" if cell is None else json.dumps(cell, ensure_ascii=False)
        for cell in cells
    )
    return "\t".join(_ESCAPED.sub(lambda match: repr(match[0])[1:-1], text) for text in texts)
