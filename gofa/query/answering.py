"""Answering questions with a language model that writes SQL: generate, repair, execute, and refuse when unsure."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
from sqlglot import exp

from gofa.query.execution import Database, get_database
from gofa.query.prompt import REFUSAL, QueryPrompt, build_prompt, build_repair_prompt
from gofa.query.repair import UnknownValueError, format_query, repair_query
from gofa.query.requests import QueryRequest
from gofa.query.result_nodes import find_result_nodes
from gofa.query.results import MAX_RESULT_ROWS, QueryAnswer, format_cell, to_json_rows
from gofa.query.sandbox import QueryError
from gofa.query.values import normalize_text
from gofa.retrieval.result import MAX_ANSWER_NODES, Candidate, Status

MAX_QUERY_TOKENS = 128
MAX_QUESTION_CHARACTERS = 2000
MIN_CONFIDENCE = 0.78  # chosen on GeoQuery's validation questions, with SmolLM3-3B
_CODE_BLOCK = re.compile(r"```(?:\w*\n)?(.*?)(?:```|\Z)", re.DOTALL)


@dataclass(frozen=True)
class Completion:
    """A model's reply. `log_probabilities` has one entry per token, or is None if the model reports none."""

    text: str
    log_probabilities: Sequence[float] | None = None
    is_truncated: bool = False

    @property
    def sql(self) -> str:
        """The first code block after any reasoning, or else the whole reply."""
        text = self.text.rpartition("</think>")[2]
        return (match[1] if (match := _CODE_BLOCK.search(text)) else text).strip()

    @property
    def confidence(self) -> float | None:
        """The geometric mean of the token probabilities."""
        values = self.log_probabilities
        return math.exp(sum(values) / len(values)) if values else None


@dataclass
class Attempt:
    """One generated query: its repaired form and `result`, or else its `error`. A model's refusal has neither."""

    completion: Completion
    query: exp.Query | None = None
    result: pa.Table | None = None
    error: QueryError | None = None


def run_completion(database: Database, completion: Completion) -> Attempt:
    if re.fullmatch(rf"\W*(SELECT\W+)?{REFUSAL}\b.*", completion.sql, re.IGNORECASE | re.DOTALL):
        return Attempt(completion)
    try:
        if completion.is_truncated:
            raise QueryError("the query is too long")
        query = repair_query(database, completion.sql)
        if not any(query.find_all(exp.Table, exp.Anonymous)):
            raise QueryError("the query reads no table")
        return Attempt(completion, query, database.execute(format_query(query)))
    except QueryError as error:
        return Attempt(completion, error=error)


class QueryModel(ABC):
    """A language model that answers questions by writing SQL. `name` is how the user referred to it."""

    name: str

    @abstractmethod
    def complete(self, prompts: Sequence[QueryPrompt], temperature: float = 0.0) -> list[Completion]:
        """Return one reply for each of `prompts`, greedily if `temperature` is 0."""

    @property
    def fingerprint(self) -> str:
        return self.name

    def can_answer(self, request: QueryRequest) -> bool:
        return request.graph.kind == "graph" and len(request.question) <= MAX_QUESTION_CHARACTERS

    def answer(self, requests: Sequence[QueryRequest]) -> list[QueryAnswer]:
        """Answer `requests` as one batch. A query that fails twice, or that the model is unsure of, gives a refusal."""
        return [*map(build_answer, requests, self.attempt_queries(requests))]

    def attempt_queries(self, requests: Sequence[QueryRequest]) -> list[list[Attempt]]:
        """Return the attempts for each request. The model sees the error of a failed query and tries once more."""
        databases = [get_database(request.graph, request.hidden) for request in requests]
        prompts = [*map(build_prompt, databases, requests)]
        attempts = [[attempt] for attempt in map(run_completion, databases, self.complete(prompts))]
        failed = [n for n, (first,) in enumerate(attempts) if _is_retryable(requests[n], first)]
        for n in failed:
            prompts[n] = build_repair_prompt(prompts[n], attempts[n][0].completion.sql, str(attempts[n][0].error))
        for n, completion in zip(failed, self.complete([prompts[n] for n in failed]), strict=True):
            attempts[n].append(run_completion(databases[n], completion))
        # Without token probabilities, confidence is agreement with a second, sampled query.
        unscored = [n for n, (*_, last) in enumerate(attempts) if last.query and last.completion.confidence is None]
        for n, completion in zip(unscored, self.complete([prompts[n] for n in unscored], 1.0), strict=True):
            last = attempts[n][-1]
            is_equal = _to_row_set(run_completion(databases[n], completion).result) == _to_row_set(last.result)
            last.completion = Completion(last.completion.text, [0.0 if is_equal else -math.inf])
        return attempts


def _to_row_set(result: pa.Table | None) -> set[str] | None:
    return None if result is None else {*map(repr, to_json_rows(result[:MAX_RESULT_ROWS]))}


def _is_retryable(request: QueryRequest, attempt: Attempt) -> bool:
    return bool(attempt.error) and not attempt.completion.is_truncated and not _names_unknown_value(request, attempt)


def _names_unknown_value(request: QueryRequest, attempt: Attempt) -> bool:
    """Whether the question itself has a name that the graph lacks. A retry would substitute a similar one."""
    if not isinstance(attempt.error, UnknownValueError):
        return False
    return f" {normalize_text(attempt.error.value)} " in f" {normalize_text(request.question)} "


def build_answer(request: QueryRequest, attempts: Sequence[Attempt]) -> QueryAnswer:
    """Turn the last of `attempts` into an answer or a refusal."""
    attempt = attempts[-1]
    confidence = attempt.completion.confidence or 0.0
    if _names_unknown_value(request, attempt):
        return _refuse(Status.NOT_IN_GRAPH, str(attempt.error), confidence)
    if attempt.error:
        return _refuse(Status.UNSUPPORTED, f"the query model wrote no valid query ({attempt.error})", confidence)
    if attempt.query is None or attempt.result is None:
        return _refuse(Status.UNSUPPORTED, "the query model found no table or column for the question", confidence)
    sql, result = format_query(attempt.query), attempt.result
    if confidence < MIN_CONFIDENCE:
        return _refuse(Status.UNSUPPORTED, f"the query model is unsure; to check its query, run: {sql}", confidence)
    rows = to_json_rows(result[:MAX_RESULT_ROWS])
    if all(cell is None or cell == [] for row in rows for cell in row):
        return QueryAnswer(_refuse(Status.NOT_IN_GRAPH, "", confidence).candidate, sql, tuple(result.column_names))
    database = get_database(request.graph, request.hidden)
    try:
        nodes = find_result_nodes(database, attempt.query, result[:MAX_RESULT_ROWS])
    except QueryError:
        nodes = []
    candidate = _build_candidate(request, rows, nodes, len(result), confidence)
    return QueryAnswer(candidate, sql, tuple(result.column_names), tuple(rows), len(result))


def _refuse(status: Status, hint: str, confidence: float) -> QueryAnswer:
    return QueryAnswer(Candidate.from_refusal(status, hint, confidence))


def _build_candidate(
    request: QueryRequest, rows: Sequence[tuple], nodes: Sequence[int], num_rows: int, confidence: float
) -> Candidate:
    """Rows are joined by semicolons and cells by commas. A node that a join repeats is listed once."""
    lines = [", ".join(map(format_cell, row)) for row in rows]
    distinct = [*dict.fromkeys(zip(nodes or range(len(lines)), lines, strict=True))]
    listed = distinct[:MAX_ANSWER_NODES]
    num_more = len(distinct) - len(listed) + num_rows - len(rows)
    listed_nodes = [*dict.fromkeys(node for node, _ in listed)] if nodes else []
    ids, texts = tuple(request.graph.node_ids(listed_nodes)), tuple(request.graph.node_names(listed_nodes))
    return Candidate(ids, texts, confidence, num_more, values=tuple(line for _, line in listed))
