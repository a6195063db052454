"""Queries for training questions that have only answers, found without a language model.

A small grammar is enumerated breadth-first from the values that a question names: filters, superlatives, joins,
negation and aggregates. Candidates are evaluated on NumPy masks, which is far cheaper than executing their SQL.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.query.execution import Database
from gofa.query.prompt import format_value, quote_identifier
from gofa.query.results import format_cell, normalize_answer, to_json_value
from gofa.query.tables import Column, Table

MAX_COST = 5
_MAX_SELECTIONS = 800  # of each cost
_MAX_COUNT_COST = 2  # beyond it, too many counts match by accident
_MAX_SCANNED_ROWS = 200_000_000  # per question, which bounds the time on a large graph
_MAX_CANDIDATES = 24
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?!\w)")


@dataclass(frozen=True)
class QueryCandidate:
    """`cost` counts the operations of `sql`, plus a penalty for each value of the question that it does not use."""

    sql: str
    cost: int


@dataclass(frozen=True, eq=False)
class _Selection:
    """The rows `mask` of `table`, as SQL selects them with `conditions` and then `suffix`, an ORDER BY with a LIMIT.

    `spans` are the tokens of the question that it uses, `fixed` the columns that its conditions constrain.
    """

    table: Table
    mask: np.ndarray
    conditions: tuple[str, ...] = ()
    suffix: str = ""
    spans: frozenset[int] = frozenset()
    fixed: tuple[Column, ...] = ()
    cost: int = 0

    def to_sql(self, projection: str) -> str:
        where = f" WHERE {' AND '.join(self.conditions)}" if self.conditions else ""
        return f"SELECT {projection} FROM {quote_identifier(self.table.name)}{where}{self.suffix}"


@dataclass(frozen=True, eq=False)
class _Filter:
    """A condition on one column. `spans` and `cost` are as in `_Selection`."""

    column: Column
    mask: np.ndarray
    operation: str
    spans: frozenset[int]
    cost: int

    def apply(self, selection: _Selection) -> _Selection:
        return _Selection(
            selection.table,
            selection.mask & self.mask,
            (*selection.conditions, f"{quote_identifier(self.column.name)} {self.operation}"),
            spans=selection.spans | self.spans,
            fixed=(*selection.fixed, self.column),
            cost=selection.cost + self.cost,
        )


class QuerySearch:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._tables = [table for table in database.schema.tables.values() if table.is_in_prompt and table.num_rows]
        self._columns = {
            table: [c for c in table.prompt_columns if not pa.types.is_nested(c.values.type)] for table in self._tables
        }
        self._by_root: dict[Column, list[Column]] = {}
        for column in (column for columns in self._columns.values() for column in columns):
            self._by_root.setdefault(column.root, []).append(column)
        self._all_rows = {
            table: _Selection(table, np.ones(len(self._columns[table][0].values), bool)) for table in self._tables
        }
        largest = max((table.num_rows for table in self._tables), default=1)
        self._max_selections = min(_MAX_SELECTIONS, _MAX_SCANNED_ROWS // (10 * largest))
        self._get_codes, self._get_numbers = cache(self._encode), cache(self._to_numbers)

    def find_candidates(self, question: str, answers: Collection[str]) -> list[QueryCandidate]:
        """Return the cheapest queries whose result is exactly the set `answers`."""
        expected = {*map(normalize_answer, answers)}
        filters = [*self._iter_question_filters(question)]
        # Only columns that hold every answer can be projected.
        targets = {
            column: codes
            for root, columns in self._by_root.items()
            if (codes := self._find_codes(root, expected)) is not None
            for column in columns
        }
        number = float(text) if len(expected) == 1 and _NUMBER.fullmatch(text := min(expected)) else None
        if not targets and number is None:
            return []
        spans = frozenset().union(*(item.spans for item in filters if not item.mask.all()))
        candidates: list[QueryCandidate] = []
        for selection in self._iter_selections(filters):
            if candidates and selection.cost > min(candidate.cost for candidate in candidates) + 1:
                break
            if spans and not selection.spans:
                continue
            penalty = bool(spans - selection.spans)
            for sql, cost in self._iter_matching_outputs(selection, targets, number):
                candidates.append(QueryCandidate(sql, selection.cost + cost + penalty))
        return sorted(candidates, key=lambda candidate: candidate.cost)[:_MAX_CANDIDATES]

    def _encode(self, column: Column) -> np.ndarray:
        """Return each row's position among the distinct values of `column.root`, or -1."""
        distinct = _get_distinct_values(column.root)
        return pc.index_in(column.values.cast(distinct.type), distinct).fill_null(-1).to_numpy()

    def _to_numbers(self, column: Column) -> np.ndarray:
        return column.values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

    def _find_codes(self, root: Column, expected: set[str]) -> set[int] | None:
        codes = _index_answers(root)
        return {codes[answer] for answer in expected} if expected <= codes.keys() else None

    def _iter_question_filters(self, question: str) -> Iterator[_Filter]:
        for match in self._database.values.match_question(question):
            spans = frozenset(range(match.start, match.end))
            for root in match.columns:
                code = _get_distinct_values(root).index(match.value).as_py()
                for column in self._by_root.get(root, ()):
                    yield _Filter(column, self._get_codes(column) == code, f"= {format_value(match.value)}", spans, 1)
        for position, text in enumerate(_NUMBER.findall(question.replace(",", "")), 1):
            for column in (c for columns in self._columns.values() for c in columns if c.is_numeric):
                for symbol, compare in _COMPARISONS.items():
                    mask = compare(self._get_numbers(column), float(text))
                    yield _Filter(column, mask, f"{symbol} {text}", frozenset([-position]), 1)

    def _iter_selections(self, filters: Sequence[_Filter]) -> Iterator[_Selection]:
        """Yield selections in order of cost. Those that use more of the question are extended first."""
        level = [*self._all_rows.values()]
        yield from level
        for _ in range(MAX_COST):
            parents, level = sorted(level, key=lambda selection: -len(selection.spans)), []
            successors = (successor for parent in parents for successor in self._iter_successors(parent, filters))
            # An empty selection is kept if it is one filter, whose count of 0 can be the answer.
            for successor in islice(successors, self._max_selections):
                if successor.mask.any() or (successor.cost == 1 and successor.spans):
                    level.append(successor)
                    yield successor

    def _iter_successors(self, selection: _Selection, filters: Sequence[_Filter]) -> Iterator[_Selection]:
        table, size = selection.table, np.count_nonzero(selection.mask)
        if not size:
            return
        if not selection.suffix:
            for item in filters:
                if (
                    item.column.table is table
                    and item.column not in selection.fixed
                    and not item.spans & selection.spans
                ):
                    yield item.apply(selection)
            for column in self._columns[table] if size > 1 else ():
                yield from self._iter_extremes(selection, column)
        for column in self._columns[table]:
            if column not in selection.fixed and len(self._by_root[column.root]) > 1:
                yield from self._iter_joins(selection, column)

    def _iter_extremes(self, selection: _Selection, column: Column) -> Iterator[_Selection]:
        name, mask, fixed = quote_identifier(column.name), selection.mask, selection.fixed
        if column.references and column not in fixed:
            codes, suffix = self._get_codes(column), f" GROUP BY {name} ORDER BY count(*)"
            counts = np.bincount(codes[mask] + 1, minlength=codes.max() + 2)
            numbers = np.where(codes >= 0, counts[codes + 1], np.nan)
            fixed = tuple(other for other in self._columns[selection.table] if other is not column)
        elif column.is_numeric and not column.references:
            numbers, suffix = self._get_numbers(column), f" ORDER BY {name}"
        else:
            return
        values = numbers[mask]
        if not len(values := values[~np.isnan(values)]) or values.min() == values.max():
            return
        for direction, extreme in ((" DESC", values.max()), ("", values.min())):
            rows = mask & (numbers == extreme)
            order = f"{suffix}{direction} LIMIT 1"
            yield _Selection(
                selection.table, rows, selection.conditions, order, selection.spans, fixed, selection.cost + 1
            )

    def _iter_joins(self, selection: _Selection, column: Column) -> Iterator[_Selection]:
        is_member = np.zeros(len(_get_distinct_values(column.root)) + 1, bool)
        is_member[self._get_codes(column)[selection.mask]] = True
        is_member[-1] = False
        subquery = selection.to_sql(quote_identifier(column.name))
        for other in self._by_root[column.root]:
            mask, all_rows = is_member[self._get_codes(other)], self._all_rows[other.table]
            if other is not column and not mask.all():
                yield _Filter(other, mask, f"IN ({subquery})", selection.spans, selection.cost + 1).apply(all_rows)
                if other is column.root and not selection.suffix and not column.values.null_count:
                    yield _Filter(other, ~mask, f"NOT IN ({subquery})", selection.spans, selection.cost + 1).apply(
                        all_rows
                    )

    def _iter_matching_outputs(
        self, selection: _Selection, targets: dict[Column, set[int]], number: float | None
    ) -> Iterator[tuple[str, int]]:
        """Yield the SQL and the added cost of each projection of `selection` that gives the answer."""
        size = np.count_nonzero(selection.mask)
        for column in self._columns[selection.table]:
            name = quote_identifier(column.name)
            is_echo = column in selection.fixed and not (
                column is column.root and " IN (" in "".join(selection.conditions) and "GROUP" not in selection.suffix
            )
            if column in targets and size >= len(targets[column]) and not is_echo:
                codes = self._get_codes(column)[selection.mask]
                if codes[0] in targets[column] and {*codes.tolist()} == targets[column]:
                    yield selection.to_sql(name), 0
            if number and size > 1 and column.is_numeric and not column.references and not selection.suffix:
                values = self._get_numbers(column)[selection.mask]
                total, count = np.nansum(values), np.count_nonzero(~np.isnan(values))
                for function, value in (("sum", total), ("avg", total / max(count, 1))):
                    if count > 1 and np.isclose(value, number, rtol=1e-9):
                        yield selection.to_sql(f"{function}({name})"), 1
        if size == number and not selection.suffix and selection.cost <= _MAX_COUNT_COST:
            yield selection.to_sql("count(*)"), 0


_COMPARISONS = {">": np.greater, "<": np.less, "=": np.equal, ">=": np.greater_equal, "<=": np.less_equal}


@lru_cache(maxsize=1024)
def _get_distinct_values(column: Column) -> pa.Array:
    values = column.values
    return pc.unique(values.dictionary_decode() if isinstance(values, pa.DictionaryArray) else values).drop_null()


@lru_cache(maxsize=1024)
def _index_answers(column: Column) -> dict[str, int]:
    """Map the answer text of each distinct value of `column` to its position."""
    values = _get_distinct_values(column).to_pylist()
    return {normalize_answer(format_cell(to_json_value(value))): code for code, value in enumerate(values)}
