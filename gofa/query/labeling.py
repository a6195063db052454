"""Choosing the training query for each question that has only answers."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache

from gofa.progress import track_progress
from gofa.query.answering import QueryModel
from gofa.query.execution import Database, get_database
from gofa.query.prompt import build_prompt
from gofa.query.repair import format_query, repair_query
from gofa.query.requests import QueryRequest
from gofa.query.results import MAX_RESULT_ROWS, format_cell, normalize_answer, to_json_rows
from gofa.query.sandbox import QueryError
from gofa.query.search import QueryCandidate, QuerySearch
from gofa.query.values import normalize_text

_NUM_ALIGNMENT_ROUNDS = 6
_COST_WEIGHT = 3.0  # nats per operation
_SQL_TOKEN = re.compile(r"'(?:[^']|'')*'|ORDER BY \S+ (?:DESC)?|count\(\*\)|[<>]=?|\w+")
_SYNTAX = {"SELECT", "FROM", "WHERE", "AND", "IN", "LIMIT", "BY", "1"}


def compute_answers(database: Database, sql: str) -> list[str]:
    """Return the rows of `sql`, repaired like a model's query, as answer texts. Raises `QueryError`."""
    result = database.execute(format_query(repair_query(database, sql)))
    return [", ".join(map(format_cell, row)) for row in to_json_rows(result[:MAX_RESULT_ROWS])]


def has_expected_result(database: Database, sql: str, answers: Collection[str]) -> bool:
    try:
        return {*map(normalize_answer, compute_answers(database, sql))} == {*map(normalize_answer, answers)}
    except QueryError:
        return False


def search_queries(
    database: Database, examples: Sequence[tuple[str, Sequence[str]]], deadline: float = math.inf
) -> list[str | None]:
    """Return a query for each `(question, answers)` whose result is those answers, or None if the search finds none.

    Several queries can give the same result by accident. Word alignment over all `examples` decides between them.
    Questions that are not reached by `deadline`, a `time.monotonic()` value, get None.
    """
    search = QuerySearch(database)
    candidates = [
        search.find_candidates(*item) if time.monotonic() < deadline else []
        for item in track_progress(examples, "Searching for queries", "questions")
    ]
    rankings = _rank_by_alignment([question for question, _ in examples], candidates)
    return [
        next((sql for sql in ranking if has_expected_result(database, sql, answers)), None)
        for (_, answers), ranking in zip(examples, rankings, strict=True)
    ]


def sample_queries(
    model: QueryModel, requests: Sequence[QueryRequest], answers: Sequence[Sequence[str]], num_samples: int = 4
) -> list[str | None]:
    """Return, for each request, the first of `num_samples` queries by `model` that gives its `answers`, or None."""
    queries: list[str | None] = [None] * len(requests)
    databases = [get_database(request.graph, request.hidden) for request in requests]
    prompts = [*map(build_prompt, databases, requests)]
    for round_number in range(num_samples):
        pending = [index for index, sql in enumerate(queries) if sql is None]
        completions = model.complete([prompts[index] for index in pending], 1.0 if round_number else 0.0)
        for index, completion in zip(pending, completions, strict=True):
            if has_expected_result(databases[index], completion.sql, answers[index]):
                queries[index] = completion.sql
    return queries


def _rank_by_alignment(questions: Sequence[str], candidates: Sequence[Sequence[QueryCandidate]]) -> list[list[str]]:
    """Sort each question's candidates by expectation maximization under IBM Model 1, from SQL tokens to words."""
    words = [normalize_text(question).split() for question in questions]
    tokens = [[_tokenize_sql(candidate.sql) for candidate in group] for group in candidates]
    translation: dict[tuple[str, str], float] = {}  # P(word | token)
    scores: list[list[float]] = []
    for round_number in range(_NUM_ALIGNMENT_ROUNDS):
        counts: dict[tuple[str, str], float] = defaultdict(float)
        default = 1e-4 if round_number else 1.0
        scores = []
        for question, group, group_tokens in zip(words, candidates, tokens, strict=True):
            tables = [
                [[translation.get((w, t), default) + 0.1 * _is_cognate(w, t) for t in sql] for w in question]
                for sql in group_tokens
            ]
            scores.append(
                [
                    sum(math.log(sum(row) / len(row) + 1e-9) for row in table) - _COST_WEIGHT * candidate.cost
                    for candidate, table in zip(group, tables, strict=True)
                ]
            )
            weights = [math.exp(score - max(scores[-1])) for score in scores[-1]]
            for weight, sql, table in zip(weights, group_tokens, tables, strict=True):
                for word, row in zip(question, table, strict=True):
                    share = weight / sum(weights) / (sum(row) + 1e-9)
                    for token, probability in zip(sql, row, strict=True):
                        counts[word, token] += share * probability
        totals: dict[str, float] = defaultdict(float)
        for (_, token), count in counts.items():
            totals[token] += count
        translation = {(word, token): count / (totals[token] + 0.1) for (word, token), count in counts.items()}
    return [
        [candidate.sql for _, candidate in sorted(zip(row, group, strict=True), key=lambda pair: -pair[0])]
        for row, group in zip(scores, candidates, strict=True)
    ]


@lru_cache(maxsize=1 << 16)
def _is_cognate(word: str, token: str) -> bool:
    """Whether a table or column is named by `word`, which is a prior for aligning the two."""
    return len(word) > 3 and word[:5] in token.lower()


def _tokenize_sql(sql: str) -> list[str]:
    """Return the tokens that carry meaning, and an empty one that aligns with function words."""
    return ["", *(token for token in _SQL_TOKEN.findall(sql) if token not in _SYNTAX)]
