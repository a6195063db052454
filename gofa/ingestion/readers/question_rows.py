"""The rows of a question file, before they are matched with a graph."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gofa.errors import GofaError
from gofa.graphs.building.rows import ROW_NUMBER_COLUMN, abbreviate
from gofa.ingestion.readers.headers import HeaderSpec
from gofa.ingestion.readers.options import ReadOptions
from gofa.ingestion.readers.shards import find_shards, infer_shard_splits, select_table_shards
from gofa.ingestion.readers.tables import Table, normalize_columns

logger = logging.getLogger(__name__)

_OPTIONAL_COLUMNS = ("about", "q_entity", "choices", "split", "graph", "id", "sql")
_HEADER_SPEC = HeaderSpec([("question", "answer"), ("question", "answers"), ("question", "sql")], "data")


def read_question_rows(path: Path, *, with_answers: bool = True) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each row's location and its cells (strings, lists of strings or None), without absent columns.

    A column named `answers` always holds lists, and so does the second column of a file without a header.
    """
    shards = select_table_shards(find_shards(path), "questions")
    for shard, split in zip(shards, infer_shard_splits(shards, is_questions=True), strict=True):
        table = shard.open_table(ReadOptions(), _HEADER_SPEC)
        names = ["question", "answer" if table.find_column("answer") or not table.find_column("answers") else "answers"]
        if not table.has_header:
            table, names = _assign_default_names(table), ["question", "answers"]
        needs_answers = with_answers and not table.find_column("sql")
        required, optional = names if needs_answers else names[:1], (names[1], *_OPTIONAL_COLUMNS)
        remarks = table.describe_unused([*names, *_OPTIONAL_COLUMNS])
        if split and not table.find_column("split"):
            remarks = f"; its name says that they are {split} questions{remarks}"
        if remarks:
            logger.info("%s: questions%s", table.origin, remarks)
        for batch in table.select(required, optional):
            for record in normalize_columns(batch, "question", names[1], "choices").to_pylist():
                singletons = (name for name, cell in record.items() if isinstance(cell, list) and len(cell) == 1)
                cells = record | {name: record[name][0] for name in singletons}
                if "q_entity" in cells:
                    cells.setdefault("about", cells.pop("q_entity"))
                yield f"{table.origin}, row {cells.pop(ROW_NUMBER_COLUMN)}", ({"split": split} if split else {}) | cells


def _assign_default_names(table: Table) -> Table:
    first = [values[0] for values in table.sample_values(*table.columns) if any(values)]
    if len(first) != 2 or (len(first[0].split()) < 2 and first[0].isascii()):
        raise GofaError(
            f"{table.origin} starts with {abbreviate(first)}, which is neither a question and its answers nor a header "
            "with the columns question and answer"
        )
    return table.rename_columns(["question", "answers", *table.columns[2:]])
