"""Resolving the column references of a parsed query to the columns of a graph's tables."""

from collections.abc import Iterator

from sqlglot import exp
from sqlglot.optimizer.scope import Scope, traverse_scope

from gofa.query.sandbox import QueryError
from gofa.query.schema import GraphSchema
from gofa.query.tables import Column, Table

_RESOLVED = "gofa_column"


class _Resolved:
    """A `Column` in an expression's metadata. sqlglot deep-copies metadata, which must not copy the graph."""

    def __init__(self, column: Column) -> None:
        self.column = column

    def __deepcopy__(self, memo: object) -> "_Resolved":
        return self


def get_column(expression: exp.Expr | None) -> Column | None:
    """Return the column that `resolve_columns` found for `expression`, if that is a plain reference."""
    resolved = expression.unalias().meta.get(_RESOLVED) if expression else None
    return resolved.column if resolved else None


def resolve_columns(query: exp.Query, schema: GraphSchema) -> None:
    """Resolve the references of `query` in place, and correct those that have only one possible meaning.

    `*` becomes the columns that the prompt showed. Raises `QueryError`, with advice, for an unknown column.
    """
    for scope in traverse_scope(query):
        if not isinstance(select := scope.expression, exp.Select):
            continue
        sources = _get_sources(scope, schema)
        if sources and all(sources.values()) and scope.is_root:
            select.set("expressions", [new for old in select.selects for new in _expand_star(old, sources)])
        aliases = {projection.alias.lower() for projection in select.selects}
        for reference in [*select.find_all(exp.Column)]:
            is_alias = not reference.table and reference.name.lower() in aliases
            if reference.parent_select is select and not reference.is_star:
                is_projected = any(reference in projection.walk() for projection in select.selects)
                if is_projected or not is_alias:
                    _resolve_reference(reference, scope, schema, is_alias)


def _get_sources(scope: Scope, schema: GraphSchema) -> dict[str, Table | None]:
    """Map each alias of the FROM clause to its table, or to None for a subquery or an unknown table."""
    return {
        alias.lower(): schema.tables.get(source.name.lower()) if isinstance(source, exp.Table) else None
        for alias, (_, source) in scope.selected_sources.items()
    }


def _expand_star(projection: exp.Expr, sources: dict[str, Table | None]) -> Iterator[exp.Expr]:
    qualifier = projection.table.lower() if isinstance(projection, exp.Column) else ""
    if not isinstance(projection, exp.Star | exp.Column) or not projection.is_star or qualifier not in ("", *sources):
        yield projection
        return
    for alias, table in sources.items():
        if table and qualifier in ("", alias):
            yield from (exp.column(column.name, alias) for column in table.prompt_columns)


def _resolve_reference(reference: exp.Column, scope: Scope, schema: GraphSchema, is_alias: bool) -> None:
    name, qualifier = reference.name.lower(), reference.table.lower()
    local_sources = _get_sources(scope, schema)
    current: Scope | None = scope
    while current:
        sources = _get_sources(current, schema)
        candidates = {alias: table for alias, table in sources.items() if qualifier in ("", alias)}
        matches = {alias: table.columns[name] for alias, table in candidates.items() if table and name in table.columns}
        if matches:
            shown = {alias: column for alias, column in matches.items() if column.is_in_prompt} or matches
            if len(shown) == 1 or _are_joined_on(name, scope.expression):
                _bind(reference, *next(iter(shown.items())), is_qualified=len(matches) > 1)
            return
        if not all(candidates.values()):
            return
        current = None if qualifier and candidates else current.parent
    if is_alias:
        return
    owners = [(a, t.columns[name]) for a, t in local_sources.items() if t and name in t.columns]
    if qualifier and qualifier not in local_sources:
        raise QueryError(f"{reference.table} is not in the FROM clause")
    if len(owners) == 1 and owners[0][1].is_in_prompt:
        _bind(reference, *owners[0], is_qualified=True)
    elif not qualifier and reference.this.quoted and isinstance(reference.parent, exp.Predicate):
        reference.replace(exp.Literal.string(reference.name))  # SQLite reads "text" as a string
    else:
        tables = [table for alias, table in local_sources.items() if table and qualifier in ("", alias)]
        raise QueryError(_describe_unknown_column(reference.name, tables, schema))


def _are_joined_on(name: str, select: exp.Expr) -> bool:
    """Whether `select` is an inner join of two tables on `name`, which then has the same value in both."""
    joins = select.args.get("joins") or []
    condition = joins[0].args.get("on") if len(joins) == 1 and not joins[0].side else None
    return isinstance(condition, exp.EQ) and condition.left.name.lower() == condition.right.name.lower() == name


def _bind(reference: exp.Column, alias: str, column: Column, is_qualified: bool) -> None:
    reference.meta[_RESOLVED] = _Resolved(column)
    if is_qualified:
        reference.set("table", exp.to_identifier(alias))


def _describe_unknown_column(name: str, tables: list[Table], schema: GraphSchema) -> str:
    parts = [f"there is no column {name} in {' or '.join(table.name for table in tables) or 'the FROM clause'}"]
    columns = [c for table in schema.tables.values() if table.is_in_prompt for c in table.prompt_columns]
    if owners := [column.table.name for column in columns if column.name.lower() == name.lower()]:
        parts.append(f"it is in {', '.join(owners[:4])}")
    parts += [f"{table.name} has {', '.join(column.name for column in table.prompt_columns)}" for table in tables]
    return "; ".join(parts)
