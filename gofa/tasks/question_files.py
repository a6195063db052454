"""A user's table of questions and answers about a graph."""

import logging
import re
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gofa.data.node_references import find_referenced_nodes
from gofa.errors import GofaError
from gofa.graphs import SPLITS, Graph
from gofa.graphs.building.rows import SPLIT_ALIASES, parse_list_literal
from gofa.graphs.splits import hash_splits
from gofa.graphs.storage import QUESTIONS_SCHEMA
from gofa.graphs.strings import STRING, hash_strings
from gofa.ingestion.readers.question_rows import read_question_rows
from gofa.retrieval.result import NOT_IN_GRAPH
from gofa.tasks.question_answering import find_part, validate_choices

logger = logging.getLogger(__name__)

_SCHEMA = pa.schema(
    [
        *QUESTIONS_SCHEMA,
        ("answers", pa.list_(pa.string())),
        ("choices", pa.list_(pa.string())),
        ("names_nodes", pa.bool_()),
        ("name", pa.string()),
    ]
)


def read_questions(path: Path, graph: Graph, with_answers: bool = True) -> pa.Table:
    """Read the columns `question`, `answer` or `answers`, and optionally `about`, `choices`, `split`, `graph`, `id`.

    With a column `sql`, a row without an answer gets the result of its query. Without `with_answers`, answers and
    splits are ignored. Raises `GofaError` that names the invalid row.
    """
    records = list(read_question_rows(path, with_answers=with_answers))
    if not records:
        raise GofaError(f"{path} holds no questions")
    resolver = _RowResolver(graph, [record for _, record in records])
    rows: list[dict[str, Any]] = []
    for location, record in records:
        try:
            resolved = resolver.resolve_example(record) if with_answers else resolver.resolve_question(record)
            rows.append(resolved | {"name": _get_text(record, "id") or f"question {len(rows) + 1}"})
        except GofaError as error:
            raise GofaError(f"{location}: {error}") from error
    if resolver.unsplit_answers:
        message = "%s: %d answers such as %.60r are each read as one. To split them at |, name the column `answers`"
        logger.warning(message, path, len(resolver.unsplit_answers), resolver.unsplit_answers[0])
    has_splits = any("split" in record for _, record in records)
    schema = _SCHEMA.append(pa.field("sql", pa.string())) if any("sql" in row for row in rows) else _SCHEMA
    return pa.Table.from_pylist(rows, schema.with_metadata({"has_splits": str(has_splits)}))


class _RowResolver:
    def __init__(self, graph: Graph, records: list[dict[str, Any]]) -> None:
        self.graph = graph
        self.unsplit_answers: list[str] = []
        cells = [record.get("about") for record in records]
        names = list(
            {name for cell in cells for name in [*_split_cell(cell, "[;|,]"), *_split_cell(cell, "[;|]"), str(cell)]}
        )
        self.nodes = {name: n for name, n in zip(names, graph.find_nodes(names).tolist(), strict=True) if n >= 0}

    @cached_property
    def part_splits(self) -> dict[int, str]:
        return {part: split for split in SPLITS for part in self.graph.get_split_parts(split).tolist()}

    def resolve_question(self, record: dict[str, Any]) -> dict[str, Any]:
        question = _get_text(record, "question", required=True)
        choices = validate_choices(_split_cell(record.get("choices"), "[;|]"))
        nodes, part = self._resolve_about(record.get("about")), find_part(self.graph, _get_text(record, "graph"))
        return {
            **{"question": question, "answer": "", "answers": [], "label": "", "choices": choices},
            **{"nodes": nodes, "part": part, "split": "", "at_node": False, "names_nodes": True},
        }

    def resolve_example(self, record: dict[str, Any]) -> dict[str, Any]:
        row = self.resolve_question(record)
        if "sql" in record:
            row["sql"] = _get_text(record, "sql")
        if row.get("sql") and not record.get("answers", record.get("answer")):
            record = record | {"answers": self._run_sql(row["sql"])}
        answers = [_match_choice(answer, row["choices"]) for answer in self._parse_answers(record, row["choices"])]
        split = self._assign_split(record, row["question"], row["nodes"], row["part"])
        return row | {"answer": answers[0], "answers": answers, "split": split}

    def _run_sql(self, sql: str) -> list[str]:
        from gofa.query.execution import get_database
        from gofa.query.labeling import compute_answers

        return compute_answers(get_database(self.graph), sql) or [NOT_IN_GRAPH]

    def _parse_answers(self, record: dict[str, Any], choices: list[str]) -> list[str]:
        """An `answer` cell is split only if it is a list literal, or if `|` separates node ids or choices."""
        cell = record.get("answers", record.get("answer"))
        answers = _split_cell(cell, "[|]")
        if isinstance(cell, str) and answers != [cell] and "answers" not in record:
            is_quoted = cell.startswith(("['", '["')) and parse_list_literal(cell) is not None
            are_known = "|" in cell and ({*answers} <= {*choices} or (self.graph.find_nodes(answers) >= 0).all())
            if cell in choices or not (is_quoted or are_known):
                answers = [cell] if cell else []
                self.unsplit_answers += [cell] * ("|" in cell)
        if not answers:
            raise GofaError("answer is empty")
        return list(dict.fromkeys(answers))

    def _resolve_about(self, cell: Any) -> list[int]:
        """Resolve an `about` cell to node indices. A separator inside a node id does not split it."""
        if isinstance(cell, str) and cell in self.nodes:
            return [self.nodes[cell]]
        for names in (_split_cell(cell, "[;|]"), _split_cell(cell, "[;|,]")):
            if all(name in self.nodes for name in names):
                return [self.nodes[name] for name in names]
        return self.graph.node_indices(names).tolist()

    def _assign_split(self, record: dict[str, Any], question: str, nodes: list[int], part: int | None) -> str:
        """By default, questions about the same node or graph share a split, as do duplicates."""
        if "split" in record:
            word = _get_text(record, "split", required=True)
            if SPLIT_ALIASES.get(word.lower(), -1) < 0:
                raise GofaError(f"split {word!r:.60} is not train, val or test")
            return SPLITS[SPLIT_ALIASES[word.lower()]]
        if part is not None:
            return self.part_splits.get(part, "train")
        if nodes := [*nodes, *find_referenced_nodes(self.graph, [question], self.graph.node_ids(nodes))]:
            return SPLITS[max(0, np.max(self.graph.node_splits[nodes]))]
        return SPLITS[hash_splits(hash_strings(pa.array([question], STRING))).item()]


def _match_choice(answer: str, choices: list[str]) -> str:
    """Return the choice that equals `answer`, ignoring case."""
    if not choices or answer in choices:
        return answer
    matches = [choice for choice in choices if choice.casefold() == answer.casefold()]
    if len(matches) != 1:
        raise GofaError(f"the answer {answer!r:.60} is not one of the choices {choices!r:.120}")
    return matches[0]


def _get_text(record: dict[str, Any], column: str, required: bool = False) -> str:
    value = record.get(column) or ""
    if not isinstance(value, str):
        raise GofaError(f"{column} must be one text, not {value!r:.60}")
    if required and not value:
        raise GofaError(f"{column} is empty")
    return value


def _split_cell(cell: str | list[str] | None, separator: str) -> list[str]:
    """Parse a list, a string split at the regex `separator`, or a list literal such as pandas writes."""
    if isinstance(cell, str):
        parsed = parse_list_literal(cell)
        cell = re.split(separator, cell) if parsed is None else parsed
    return [text for item in cell or () if (text := item.strip())]
