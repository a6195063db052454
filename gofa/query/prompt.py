"""The prompt of a query model. Its prefix depends only on the schema, so it is computed once for all questions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import pyarrow as pa

from gofa.query.execution import Database
from gofa.query.requests import QueryRequest
from gofa.query.tables import Column, Table, split_words
from gofa.query.values import ValueMatch

MAX_SCHEMA_CHARACTERS = 6000
REFUSAL = "NONE"
REPLY_START = "```sql\n"  # a local model is made to start with it, so that it writes no preamble
_INSTRUCTION = (
    "Write one SQLite query that answers the question. Select only the columns that it asks for, and join tables only "
    f"when necessary. If the tables do not hold the information, write {REFUSAL}."
)
_FUNCTIONS = "Functions of two names: shortest_path(a, b), distance(a, b), common_neighbours(a, b)."
_ABOUT_STRUCTURE = re.compile(r"\b(paths?|hops?|(common|shared?) neighbou?rs?|neighbou?rs? in common)\b", re.IGNORECASE)
_MAX_EXAMPLE_CHARACTERS = 30
_MAX_MATCHES = 8
_STEM_LENGTH = 5


@dataclass(frozen=True)
class QueryPrompt:
    """The user's message is `prefix` followed by `question`."""

    prefix: str
    question: str


def build_prompt(database: Database, request: QueryRequest) -> QueryPrompt:
    """Build the prompt from the relevant tables and the stored spellings of the values in the question."""
    matches = sorted(database.values.match_question(request.question), key=lambda match: match.start - match.end)
    matches = matches[:_MAX_MATCHES]
    tables = _select_tables(database, request.question, matches)
    lines = [f"Question: {' '.join(request.question.split())}"]
    if request.about:
        lines.append(f"It is about: {', '.join(map(format_value, request.graph.node_names(request.about)))}")
    values = [f"{c.full_name} = {format_value(m.value)}" for m in matches for c in m.columns if c.table in tables]
    if values:
        lines.append(f"Stored values: {', '.join(values[: 2 * _MAX_MATCHES])}")
    if _ABOUT_STRUCTURE.search(request.question):
        lines.append(_FUNCTIONS)
    return QueryPrompt("\n".join(map(format_table, tables)) + f"\n\n{_INSTRUCTION}\n\n", "\n".join(lines))


def build_repair_prompt(prompt: QueryPrompt, sql: str, error: str) -> QueryPrompt:
    lines = [
        prompt.question,
        f"This query failed: {' '.join(sql.split())}",
        f"Error: {error}",
        "Write a correct query.",
    ]
    return QueryPrompt(prompt.prefix, "\n".join(lines))


def _select_tables(database: Database, question: str, matches: Sequence[ValueMatch]) -> list[Table]:
    """Return all tables if they fit, or else the most relevant ones, in the schema's order."""
    tables = [table for table in database.schema.tables.values() if table.is_in_prompt]
    if sum(len(format_table(table)) for table in tables) <= MAX_SCHEMA_CHARACTERS:
        return tables
    stems = _extract_stems(question)
    scores = {table: 3.0 * len(stems & _extract_stems(table.name)) for table in tables}
    for table in tables:
        scores[table] += len(stems & _extract_stems(" ".join(table.columns)))
        scores[table] += 2 * any(column.table is table for match in matches for column in match.columns)
    totals = dict(scores)
    for table in tables:
        for referenced in {column.references.table for column in table.prompt_columns if column.references}:
            if referenced in scores:
                totals[table] += scores[referenced] / 4
                totals[referenced] = max(totals[referenced], scores[table] / 2 + scores[referenced])
    selected: set[Table] = set()
    budget = MAX_SCHEMA_CHARACTERS
    for table in sorted(tables, key=lambda table: -totals[table]):
        if (size := len(format_table(table))) <= budget or not selected:
            selected.add(table)
            budget -= size
    return [table for table in tables if table in selected]


def _extract_stems(text: str) -> set[str]:
    return {word.removesuffix("s")[:_STEM_LENGTH] for word in split_words(text) if len(word) > 2}


@lru_cache(maxsize=4096)
def format_table(table: Table) -> str:
    """Return the CREATE TABLE statement of the table's prompt columns, with its first row as a comment."""
    columns = table.prompt_columns
    lines = [f"CREATE TABLE {quote_identifier(table.name)} ({', '.join(map(format_column, columns))});"]
    notes = [" ".join(table.comment.split())] * bool(table.comment)
    if columns and len(columns[0].values):
        examples = [format_value(column.values[0].as_py(), _MAX_EXAMPLE_CHARACTERS) for column in columns]
        notes.append(f"e.g. ({', '.join(examples)})")
    return "\n".join(lines + [f"-- {', '.join(notes)}"] * bool(notes))


def format_column(column: Column) -> str:
    text = f"{quote_identifier(column.name)} {_get_sql_type(column.values.type)}"
    # A name that several nodes have is no key to join on.
    if (key := column.references) and key.is_unique:
        text += f" REFERENCES {quote_identifier(key.table.name)}({quote_identifier(key.name)})"
    return text


def _get_sql_type(arrow_type: pa.DataType) -> str:
    for is_type, name in (
        (pa.types.is_integer, "INT"),
        (pa.types.is_floating, "REAL"),
        (pa.types.is_boolean, "BOOLEAN"),
        (pa.types.is_date, "DATE"),
        (pa.types.is_timestamp, "TIMESTAMP"),
        (pa.types.is_list, "TEXT[]"),
    ):
        if is_type(arrow_type):
            return name
    return "TEXT"


def format_value(value: Any, max_characters: int | None = None) -> str:
    """Return `value` as a SQL literal on one line. An example is shortened to `max_characters`."""
    if value is None:
        return "NULL"
    if isinstance(value, bool | int | float):
        return str(round(value, 2) if max_characters and isinstance(value, float) else value).upper()
    text = " ".join(str(value).splitlines())
    if max_characters and len(text) > max_characters:
        text = f"{text[:max_characters]}..."
    return "'" + text.replace("'", "''") + "'"


def quote_identifier(name: str) -> str:
    return f'"{name}"' if name.lower() in _get_reserved_words() else name


@cache
def _get_reserved_words() -> frozenset[str]:
    import duckdb

    sql = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category IN ('reserved', 'type_function')"
    with duckdb.connect() as connection:
        return frozenset(word for (word,) in connection.execute(sql).fetchall())
