"""Reads small graphs with written questions from a YAML file, for calibrating and benchmarking the retriever.

Each top-level key is a graph. `facts` has a `source,relation,target` line per edge, and the optional `nodes` a
`name|type|text` line per node. Every other key is a kind of question, and maps questions to their answers, separated
by "; ". A null answer means that any answer is wrong.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from gofa.graphs import Graph


class WrittenQuestion(NamedTuple):
    graph: Graph
    kind: str
    text: str
    answers: list[str]


def read_written_questions(path: Path) -> Iterator[WrittenQuestion]:
    for sections in yaml.safe_load(path.read_text(encoding="utf-8")).values():
        facts = [line.split(",") for line in sections.pop("facts").splitlines()]
        nodes = {name: {"id": name, "text": name} for fact in facts for name in fact[::2]}
        for name, node_type, details in (line.split("|") for line in sections.pop("nodes", "").splitlines()):
            text = f"{name}. {details}" if details else name
            nodes[name] = {"id": name, "text": text, "display_name": name, "type": node_type}
        edges = [{"source": source, "text": text, "target": target} for source, text, target in facts]
        graph = Graph.from_records(list(nodes.values()), edges, directed=True)
        for kind, questions in sections.items():
            for text, answers in questions.items():
                yield WrittenQuestion(graph, kind, text, [] if answers is None else str(answers).split("; "))
