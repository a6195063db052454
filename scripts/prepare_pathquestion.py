"""Turn PathQuestion (Zhou, Huang and Zhu, 2018) into prepared graphs and question files.

    python scripts/prepare_pathquestion.py PATHQUESTION OUT

For 2H and 3H, OUT gets `graph/` and `questions.jsonl`. Nodes get ids that no question has, and names get spaces.
A question is in train, val or test by the CRC-32 of its topic entity: 0 to 6, 7, and 8 or 9, modulo 10.
`questions-100.jsonl` has only 100 training questions. `graph-removed/` lacks facts that held-out questions need,
and in `questions-removed.jsonl` the answer of those is "not in the graph". `questions-topic.jsonl` gives each
question's topic entity in the column `about`.
"""

import gzip
import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer

from gofa.graphs import Graph
from gofa.retrieval.result import NOT_IN_GRAPH

REMOVED_SHARE = 0.3  # of the held-out paths
Triple = tuple[str, ...]


class Row(NamedTuple):
    question: str
    answers: list[str]
    path: Triple
    split: str


def read_table(directory: Path, name: str) -> list[list[str]]:
    plain = directory / name
    data = plain.read_bytes() if plain.exists() else gzip.decompress((directory / f"{name}.gz").read_bytes())
    return [line.split("\t") for line in data.decode().splitlines()]


def read_rows(directory: Path, hops: str) -> list[Row]:
    rows = []
    for question, answers, path_text in read_table(directory, f"PQ-{hops}.txt"):
        path = tuple(path_text.partition("#<end>")[0].split("#"))
        split = (["train"] * 7 + ["val", "test", "test"])[zlib.crc32(path[0].encode()) % 10]
        rows.append(Row(question, answers[answers.index("(") + 1 : -1].strip("/").split("/"), path, split))
    return rows


def replace_underscores(name: str) -> str:
    return name.replace("_", " ")


def write_graph(ids: dict[str, str], triples: Iterable[Triple], out: Path) -> None:
    edges = [
        {"source": ids[head], "target": ids[tail], "text": replace_underscores(relation)}
        for head, relation, tail in triples
    ]
    Graph.from_records(
        [{"id": ids[name], "text": replace_underscores(name)} for name in ids], edges, directed=True, inverse=True
    ).save(out)


def write_questions(rows: Iterable[Row], out: Path, topic_ids: dict[str, str] | None = None) -> None:
    records = (
        {
            "question": replace_underscores(row.question),
            "answer": [*map(replace_underscores, row.answers)],
            "split": row.split,
        }
        | ({"about": topic_ids[row.path[0]]} if topic_ids else {})
        for row in rows
    )
    out.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")


def remove_facts(triples: list[Triple], rows: list[Row]) -> tuple[list[Triple], list[Row]]:
    """Remove every edge between two nodes of some paths. A question keeps the answers that are still reached."""
    rng, removed_pairs = np.random.default_rng(0), set()
    for path in dict.fromkeys(row.path for row in rows):
        if rng.random() < REMOVED_SHARE:
            position = 2 * rng.integers(len(path) // 2)
            removed_pairs.add(frozenset((path[position], path[position + 2])))
    remaining_triples = [triple for triple in triples if frozenset(triple[::2]) not in removed_pairs]
    changed = []
    for row in rows:
        reached = {row.path[0]}
        for step in row.path[1::2]:
            reached = {tail for head, relation, tail in remaining_triples if relation == step and head in reached}
        changed.append(row._replace(answers=sorted(reached) or [NOT_IN_GRAPH]))
    return remaining_triples, changed


def main(directory: Path, out: Path) -> None:
    for hops in ("2H", "3H"):
        triples, rows = [*map(tuple, read_table(directory, f"{hops}-kb.txt"))], read_rows(directory, hops)
        names = dict.fromkeys(name for triple in triples for name in triple[::2])
        ids = {name: f"e{number}" for number, name in enumerate(names)}
        write_graph(ids, triples, out / hops / "graph")
        write_questions(rows, out / hops / "questions.jsonl")
        write_questions(rows, out / hops / "questions-topic.jsonl", ids)
        trained = [row for row in rows if row.split == "train"]
        subset = [trained[position] for position in np.random.default_rng(0).permutation(len(trained))[:100]]
        write_questions([*subset, *(row for row in rows if row.split != "train")], out / hops / "questions-100.jsonl")
        remaining_triples, changed = remove_facts(triples, [row for row in rows if row.split != "train"])
        write_graph(ids, remaining_triples, out / hops / "graph-removed")
        write_questions(changed, out / hops / "questions-removed.jsonl")


if __name__ == "__main__":
    typer.run(main)
