"""Planning `query_generation` for a fit whose questions need more than paths."""

import json
import logging
import re
import time
from pathlib import Path
from typing import Any

import numpy as np

from gofa.api.gofa import Gofa
from gofa.data.source import Source
from gofa.files import write_directory_atomically
from gofa.fitting import budget
from gofa.fitting.budget import TimeBudget
from gofa.fitting.plan import Fields
from gofa.inference.query_model import load_query_model
from gofa.query.execution import get_database, get_default_hidden
from gofa.query.labeling import sample_queries, search_queries
from gofa.query.requests import QUERY_GENERATION, QueryRequest
from gofa.tasks.mixture import Mixture
from gofa.tasks.question_roots import QuestionRoots

logger = logging.getLogger(__name__)

QUERIES_FILE = "queries.jsonl"
DECODER_LORA = {"rank": 16}  # for a model that has none
_LEARNING_RATE = 3e-3
_WEIGHT = 15  # against 1 for the task `questions`, which then mostly serves the retriever
_MIN_COMPUTED_FRACTION = 0.1
_NUM_PROBED, _NUM_TIMED, _SAMPLING_BATCH_SIZE = 64, 4, 16
_LABELING_FRACTION = 0.3  # of the time that is left
_COMPUTATION = re.compile(r"ORDER BY|NOT IN|(count|sum|avg)\(| [<>]=? \d")


def plan_query_training(
    model: Gofa, roots: QuestionRoots, directory: Path, time_budget: TimeBudget, query_model: str | None
) -> tuple[Fields, Fields] | None:
    """Label the train and val questions of `roots` with queries, and write those to `directory`.

    Returns the recipe's data entry and training settings, or None if paths suffice or the time does not.
    """
    graph = roots.graph
    rows = [
        row for row in roots.table.to_pylist() if row["split"] != "test" and row["question"] and not row.get("choices")
    ]
    if graph.kind != "graph" or not rows:
        return None
    rows = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]
    for row in rows:
        row["answers"] = row.get("answers") or [row["label"] or row["answer"]]
    if not _label_rows(
        model, roots, rows, time.monotonic() + _LABELING_FRACTION * time_budget.seconds_left, query_model
    ):
        return None
    labeled = [row for row in rows if row.get("sql")]
    num_train = sum(row["split"] == "train" for row in labeled)
    logger.info("%d of %d train and val questions have a query that gives their answers", len(labeled), len(rows))
    if not num_train:
        return None
    with write_directory_atomically(directory, replacing=(QUERIES_FILE,)) as staging_directory:
        keys = ("question", "answers", "sql", "split")
        records = ({key: row[key] for key in keys} | {"about": graph.node_ids(row["nodes"])} for row in labeled)
        lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        (staging_directory / QUERIES_FILE).write_text("".join(lines), encoding="utf-8")
    entry: Fields = {
        "task": QUERY_GENERATION,
        "questions": str((directory / QUERIES_FILE).resolve()),
        "weight": _WEIGHT,
    }
    mixture = Mixture([Source(graph, **entry)])
    seconds = budget.measure_seconds_per_item(model.token_losses, [*map(mixture.get_sample, range(_NUM_TIMED))])
    settings = budget.plan_decoder_training(time_budget.seconds_left, seconds, num_train, len(labeled) - num_train)
    if settings is None:
        logger.info("The decoder does not learn queries, since at %.2g s a sample the time is too short", seconds)
        return None
    return {"graph": str(graph.directory and graph.directory.resolve()), **entry}, settings | {
        "learning_rate": _LEARNING_RATE,
        "copy": {"max_steps": 0},
    }


def _label_rows(
    model: Gofa, roots: QuestionRoots, rows: list[dict[str, Any]], deadline: float, query_model: str | None
) -> bool:
    """Fill in `sql`, by search and then by sampling, until `deadline`. Returns False if paths answer nearly all."""
    graph, hidden = roots.graph, get_default_hidden(roots.graph)
    teacher = load_query_model(model, query_model)
    pending = [row for row in rows if not row.get("sql")]
    examples = [(row["question"], row["answers"]) for row in pending]
    if len(pending) == len(rows) and query_model is None:
        probes = search_queries(get_database(graph, hidden), examples[:_NUM_PROBED], deadline)
        num_computed = sum(
            bool(sql and (_COMPUTATION.search(sql) or re.fullmatch(r"[-\d.]+", answers[0])))
            for sql, (_, answers) in zip(probes, examples, strict=False)
        )
        if num_computed < _MIN_COMPUTED_FRACTION * len(probes):
            return False
    for row, sql in zip(pending, search_queries(get_database(graph, hidden), examples, deadline), strict=True):
        row["sql"] = sql
    pending = [row for row in pending if not row["sql"]]
    while teacher and pending and time.monotonic() < deadline:
        batch, pending = pending[:_SAMPLING_BATCH_SIZE], pending[_SAMPLING_BATCH_SIZE:]
        requests = [QueryRequest(graph, row["question"], hidden, tuple(row["nodes"])) for row in batch]
        for row, sql in zip(batch, sample_queries(teacher, requests, [row["answers"] for row in batch]), strict=True):
            row["sql"] = sql
    return True
