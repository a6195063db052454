"""The result of a model's query as an answer: its text, its values and the nodes that it names."""

import datetime
import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pyarrow as pa

from gofa.retrieval.result import Candidate

MAX_RESULT_ROWS = 1000


@dataclass(frozen=True)
class QueryAnswer:
    """`candidate` is the answer or the refusal. `rows` are the first `MAX_RESULT_ROWS` of `num_rows`, as JSON values.

    A refusal has `sql` only if the query ran and was trusted, but returned no row.
    """

    candidate: Candidate
    sql: str | None = None
    columns: tuple[str, ...] = ()
    rows: tuple[tuple[Any, ...], ...] = ()
    num_rows: int = 0


def to_json_rows(table: pa.Table) -> list[tuple[Any, ...]]:
    return [*zip(*([*map(to_json_value, column.to_pylist())] for column in table.columns), strict=True)]


def to_json_value(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [*map(to_json_value, value)]
    if isinstance(value, dict):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return value if value is None or isinstance(value, bool | int | float | str) else str(value)


def format_cell(value: Any) -> str:
    """Format a JSON value for an answer. A float is rounded to 12 digits, which hides summation error."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.12g}"
    if isinstance(value, list):
        return "; ".join(map(format_cell, value))
    return "unknown" if value is None else str(value)


def normalize_answer(text: str) -> str:
    """Return a key under which answers compare equal whatever their case, and numbers whatever their format."""
    try:
        return format_cell(float(text))
    except ValueError:
        return " ".join(text.casefold().split())
