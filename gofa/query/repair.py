"""From a model's SQLite query to DuckDB SQL, with the repairs that need no model, and checks for silent mistakes.

Models are prompted for SQLite, the dialect of most of their training data.
"""

import sqlglot
from sqlglot import exp

from gofa.query.execution import Database
from gofa.query.prompt import format_value, quote_identifier
from gofa.query.resolution import get_column, resolve_columns
from gofa.query.sandbox import MAX_SQL_CHARACTERS, QueryError
from gofa.query.tables import Column


class UnknownValueError(QueryError):
    """A query compares a column with a text that no table holds."""

    def __init__(self, message: str, value: str) -> None:
        super().__init__(message)
        self.value = value


def repair_query(database: Database, sql: str) -> exp.Query:
    """Parse and repair `sql`. Raises `QueryError` with a message from which a model can correct it."""
    try:
        statements = [*filter(None, sqlglot.parse(sql[:MAX_SQL_CHARACTERS], read="sqlite"))]
        if len(statements) != 1 or not isinstance(query := statements[0], exp.Query):
            raise QueryError("a query must be exactly one SELECT statement")
        resolve_columns(query, database.schema)
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        raise QueryError(f"the query is not valid SQL: {str(error).split('. Line')[0]}") from error
    for ordering in query.find_all(exp.Ordered):
        ordering.set("nulls_first", False)  # a missing value is neither the smallest nor the largest
    for division in query.find_all(exp.Div):
        division.set("typed", False)
    for comparison in [*query.find_all(exp.EQ, exp.NEQ, exp.In)]:
        _check_comparison(database, comparison)
    _check_echo(query)
    for like in [*query.find_all(exp.Like)]:
        if (column := get_column(like.this)) and not column.is_text:
            like.set("this", exp.cast(like.this, "TEXT"))
        like.replace(exp.ILike(**like.args))
    for select in [*query.find_all(exp.Select)][::-1]:
        _repair_bare_columns(database, select)
    return query


def format_query(query: exp.Expr) -> str:
    """Return DuckDB SQL on one line."""
    query = query.copy()
    for identifier in query.find_all(exp.Identifier):
        identifier.set(
            "quoted", quote_identifier(identifier.name) != identifier.name or not identifier.name.isidentifier()
        )
    return query.sql("duckdb", copy=False, comments=False, unsupported_level=sqlglot.ErrorLevel.IGNORE)


def _check_comparison(database: Database, comparison: exp.Expr) -> None:
    left = comparison.this
    operands = comparison.expressions or [comparison.args.get("query") or comparison.args.get("expression")]
    if isinstance(left, exp.Literal) and len(operands) == 1:
        left, operands = operands[0], [left]
    if (column := get_column(left)) is None:
        return
    for operand in operands:
        if isinstance(operand, exp.Subquery) and len(operand.selects) == 1:
            operand = operand.selects[0]
        if other := get_column(operand):
            _check_join(column, other)
        elif isinstance(operand, exp.Literal) and operand.is_string and operand.name and column.is_text:
            operand.set("this", _find_stored_spelling(database, column, operand.name))


def _check_echo(query: exp.Query) -> None:
    """A query that selects only columns which it fixes to constants repeats the question instead of answering it."""
    if not isinstance(query, exp.Select) or not (where := query.args.get("where")):
        return
    conditions = [*where.this.flatten()] if isinstance(where.this, exp.And) else [where.this]
    fixed = [item.left for item in conditions if isinstance(item, exp.EQ) and isinstance(item.right, exp.Literal)]
    if all(projection.unalias() in fixed for projection in query.selects):
        raise QueryError("the query only returns the value that it filters on; select another column")


def _check_join(column: Column, other: Column) -> None:
    """Keys of different tables are never equal by design, so such a join gives a wrong result and no error."""
    if (
        column.root is not other.root
        and column.root.is_referenced
        and other.root.is_referenced
        and (column.references or other.references)
    ):
        key = column if column.references else other
        raise QueryError(
            f"{column.full_name} never matches {other.full_name}; join {key.full_name} with {key.root.full_name}"
        )


def _find_stored_spelling(database: Database, column: Column, text: str) -> str:
    values = database.values
    if values.has_value(column.root, text) or values.has_value(column, text):
        return text
    if len(spellings := values.find_spellings(column.root, text)) == 1:
        return spellings[0]
    message = f"{column.full_name} has no value {format_value(text)}"
    if holders := values.find_columns(text):
        raise QueryError(f"{message}, which is in {', '.join(holder.full_name for holder in holders[:4])}")
    nearest = ", ".join(map(format_value, values.suggest_values(column.root, text)))
    raise UnknownValueError(f"{message}; the nearest are {nearest}" if nearest else message, text)


def _repair_bare_columns(database: Database, select: exp.Select) -> None:
    """SQLite allows columns that are neither grouped nor aggregated. They are kept where their value is determined."""
    group = select.args.get("group")
    clauses = [*select.selects, *filter(None, (select.args.get("having"), select.args.get("order")))]
    nodes = [node for clause in clauses for node in clause.walk(prune=_is_opaque)]
    aggregates = [node for node in nodes if isinstance(node, exp.AggFunc)]
    grouped = {(key.table.lower(), get_column(key)) for key in group.find_all(exp.Column)} if group else set()
    bare = [
        node
        for node in nodes
        if isinstance(node, exp.Column)
        and (column := get_column(node))
        and not any(
            other is column and (table == node.table.lower() or not (table and node.table)) for table, other in grouped
        )
    ]
    if not bare or not (group or aggregates):
        return
    if group:
        extended = select.group_by(*dict.fromkeys(node.copy() for node in bare))
        if _count_groups(database, extended) == _count_groups(database, select):
            select.set("group", extended.args["group"])
            return
    if len({*aggregates}) == 1 and isinstance(extreme := aggregates[0], exp.Max | exp.Min):
        for node in bare:
            function = exp.ArgMax if isinstance(extreme, exp.Max) else exp.ArgMin
            node.replace(function(this=node.copy(), expression=extreme.this.copy()))


def _is_opaque(node: exp.Expr) -> bool:
    return isinstance(node, exp.AggFunc | exp.Window | exp.Subquery | exp.Select | exp.Filter)


def _count_groups(database: Database, select: exp.Select) -> object:
    """Return a value that equals nothing if `select` cannot run by itself, as with a correlated subquery."""
    groups = select.copy()
    for clause in ("having", "order", "limit", "offset", "distinct"):
        groups.set(clause, None)
    try:
        return database.execute(f"SELECT count(*) FROM ({format_query(groups.select('1', append=False))})")[0][
            0
        ].as_py()
    except QueryError:
        return object()
