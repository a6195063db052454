"""Accuracy of a query model by executed answers, beside the same backbone with the raw schema or with facts as text.

    python benchmarks/queries.py DATA --model HuggingFaceTB/SmolLM3-3B --out DIR [--sets geoquery,spider_dev]
        [--systems query,raw-schema,facts] [--limit 120] [--split test]

DATA holds `geoquery/` and `spider/`, as docs/results.md describes. MODEL is a Hub id, a server's address, or a
checkpoint that was tuned on `query_generation`. Each batch is appended to a file in DIR and the table is printed
again, so the command resumes after an interrupt, and a larger `--limit` extends the same seeded questions.
"""

import json
import random
import sqlite3
import tarfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from itertools import islice, permutations
from pathlib import Path
from typing import Any

import typer

from gofa import Gofa, Graph, Sample, Target
from gofa.graphs.retrieval import retrieve
from gofa.inference.local_query_model import LocalQueryModel
from gofa.inference.query_model import create_query_model, load_query_model
from gofa.query.answering import QueryModel, build_answer
from gofa.query.prompt import QueryPrompt
from gofa.query.requests import QueryRequest
from gofa.query.results import format_cell, normalize_answer
from gofa.retrieval.result import Status

Rows = Sequence[Sequence[Any]]
NUM_FACT_NODES = 12
SQLITE_TIMEOUT = 10


@dataclass(frozen=True)
class Example:
    """`source` is what `gofa prepare` reads, and `database` the SQLite file of the raw-schema baseline."""

    key: int
    question: str
    rows: Rows
    source: Path
    database: Path


def read_examples(data: Path, name: str, split: str, output_directory: Path) -> list[Example]:
    """Return the questions in a seeded order."""
    if name == "geoquery":
        root = data / name
        records = map(json.loads, (root / "graph_questions.jsonl").read_text().splitlines())
        examples = [
            Example(key, row["question"], [[a] for a in row["answer"]], root / "graph", root / "geography.sqlite")
            for key, row in enumerate(records)
            if row["split"] == split
        ]
    else:
        if not (root := output_directory / name).exists():
            with tarfile.open(data / "spider" / f"{name}.tar.gz") as archive:
                archive.extractall(output_directory, filter="data")
        records = map(json.loads, (root / "questions.jsonl").read_text().splitlines())
        examples = [
            Example(key, row["question"], row["answer"], *[root / "database" / f"{row['db']}.sqlite"] * 2)
            for key, row in enumerate(records)
        ]
    random.Random(0).shuffle(examples)
    return examples


@cache
def load_graph(source: Path) -> Graph:
    return Graph.load(source, text="name", properties="all") if source.is_dir() else Graph.load(source)


def is_correct(rows: Rows, expected: Rows) -> bool:
    """Whether some of the result's columns, in some order, give the expected set of rows. Case is ignored."""

    def normalize(cell: Any) -> str:
        text = normalize_answer(format_cell(int(cell) if isinstance(cell, bool) else cell))
        try:
            return f"{float(text):.6g}" if "." in text else text
        except ValueError:
            return text.removesuffix("t00:00:00").removesuffix(" 00:00:00").replace("t", " ")

    if not rows or not expected:
        return not rows and not expected
    actual, target = ({tuple(map(normalize, row)) for row in table} for table in (rows, expected))
    orders = islice(permutations(range(len(rows[0])), len(expected[0])), 5000)
    return any({tuple(row[column] for column in order) for row in actual} == target for order in orders)


def grade(rows: Rows | None, expected: Rows) -> str:
    """`rows` is None for a refusal. An empty result is a refusal too, unless it is expected."""
    if rows is not None and is_correct(rows, expected):
        return "right"
    return "wrong" if rows and any(cell is not None for row in rows for cell in row) else "declined"


def run_query_system(model: QueryModel, examples: Sequence[Example]) -> list[dict[str, Any]]:
    requests = [QueryRequest(load_graph(example.source), example.question) for example in examples]
    records = []
    for example, request, attempts in zip(examples, requests, model.attempt_queries(requests), strict=True):
        answer = build_answer(request, attempts)
        has_result = answer.candidate.status is Status.ANSWERED or answer.sql is not None
        details = [
            {
                "text": item.completion.text,
                "log_probabilities": item.completion.log_probabilities,
                "error": str(item.error or ""),
            }
            for item in attempts
        ]
        records.append({"grade": grade(answer.rows if has_result else None, example.rows), "attempts": details})
    return records


def run_raw_schema_system(model: QueryModel, examples: Sequence[Example]) -> list[dict[str, Any]]:
    """The database's own CREATE TABLE statements, and one query that SQLite runs as it is."""
    prompts = []
    for example in examples:
        statements = execute_sqlite(example.database, "SELECT sql FROM sqlite_master WHERE type = 'table'") or []
        schema = "\n".join(" ".join(sql.split()) for (sql,) in statements)
        prefix = f"{schema}\n\nWrite one SQLite query that answers the question.\n\n"
        prompts.append(QueryPrompt(prefix, f"Question: {example.question}"))
    return [
        {"grade": grade(execute_sqlite(example.database, completion.sql), example.rows), "text": completion.text}
        for example, completion in zip(examples, model.complete(prompts), strict=True)
    ]


def execute_sqlite(path: Path, sql: str) -> Rows | None:
    deadline = time.monotonic() + SQLITE_TIMEOUT
    with (
        closing(sqlite3.connect(":memory:")) as connection,
        closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as file,
    ):
        file.backup(connection)
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        try:
            return connection.execute(sql).fetchmany(100_000)
        except sqlite3.Error:
            return None


def run_facts_system(model: QueryModel, examples: Sequence[Example]) -> list[dict[str, Any]]:
    """The nodes that keyword search retrieves, with their properties and edges, and an answer in words."""
    if not isinstance(model, LocalQueryModel):
        raise typer.BadParameter("the system facts needs a local model")
    samples = []
    for example in examples:
        graph = load_graph(example.source)
        nodes = [*retrieve(graph, example.question, NUM_FACT_NODES)]
        names = dict(zip(nodes, graph.node_names(nodes), strict=True))
        lines = [
            f"{name}: {', '.join(f'{key} {value}' for key, value in properties.items())}"
            for name, properties in zip(names.values(), graph.node_properties(nodes), strict=True)
        ]
        lines += [f"{names[u]} {graph.get_relation(r).name} {names[v]}" for u, v, r in graph.get_induced_edges(nodes)]
        prompt = f"{example.question}\nReply only with the values, separated by semicolons, or with NONE."
        samples.append(Sample([""], [], [Target(0, prompt, context="\n".join(lines))]))
    decoder = model.decoder
    plain = decoder.get_plain_backbone() if isinstance(decoder, Gofa) else decoder
    records = []
    for example, (text,) in zip(examples, plain.generate(samples, 48), strict=True):
        values = [] if "NONE" in text else [[value.strip(" .")] for value in text.split(";") if value.strip(" .")]
        expected = [[cell] for row in example.rows for cell in row]
        records.append({"grade": grade(values or None, expected), "text": text})
    return records


SYSTEMS = {"query": run_query_system, "raw-schema": run_raw_schema_system, "facts": run_facts_system}


@cache
def load_model(name: str) -> QueryModel:
    if not (Path(name) / "gofa.json").exists():
        return create_query_model(name)
    if (model := load_query_model(Gofa.from_pretrained(name))) is None:
        raise typer.BadParameter(f"{name} was not tuned on query_generation")
    return model


def evaluate_system(model: str, system: str, examples: list[Example], path: Path, batch_size: int) -> str:
    """Answer the `examples` that `path` lacks, and return the table's row."""
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    lines = [line for line in lines if line.endswith("\n")]
    path.write_text("".join(lines))
    records = {record["key"]: record for record in map(json.loads, lines)}
    # Questions on one database are adjacent, so that they share the schema's prefix.
    pending = sorted((example for example in examples if example.key not in records), key=lambda item: item.source)

    def format_row() -> str:
        finished = [records[example.key] for example in examples if example.key in records]
        counts = Counter(record["grade"] for record in finished)
        grades = "  ".join(
            f"{name} {counts[name]} ({counts[name] / len(finished):.0%})" for name in ("right", "wrong", "declined")
        )
        seconds = sum(record["cpu_seconds"] for record in finished) / len(finished)
        return f"{path.stem}: {len(finished)} questions  {grades}  {seconds:.1f} CPU s each"

    for start in range(0, len(pending), batch_size):
        batch, query_model = pending[start : start + batch_size], load_model(model)
        if isinstance(query_model, LocalQueryModel):
            _ = query_model.decoder  # loading is not timed
        started = time.process_time()
        results = SYSTEMS[system](query_model, batch)
        seconds = (time.process_time() - started) / len(batch)
        with path.open("a") as file:
            for example, result in zip(batch, results, strict=True):
                records[example.key] = {
                    "key": example.key,
                    "question": example.question,
                    "cpu_seconds": seconds,
                    **result,
                }
                file.write(json.dumps(records[example.key]) + "\n")
        print(format_row(), flush=True)
    return format_row()


def main(
    data: Path,
    model: str = "HuggingFaceTB/SmolLM3-3B",
    out: Path = Path("query-benchmark"),
    sets: str = "geoquery,spider_dev",
    systems: str = ",".join(SYSTEMS),
    limit: int = 120,
    split: str = "test",
    batch_size: int = 40,
) -> None:
    out.mkdir(parents=True, exist_ok=True)
    rows = []
    for system in systems.split(","):
        for name in sets.split(","):
            examples = read_examples(data.resolve(), name, split, out.resolve())[:limit]
            label = f"{name}-{split}" if name == "geoquery" else name
            path = out / f"{label} {Path(model).name} {system}.jsonl"
            rows.append(evaluate_system(model, system, examples, path, batch_size))
    print("", *rows, sep="\n")


if __name__ == "__main__":
    typer.run(main)
