"""Corrupted copies of the example files load or raise `GofaError`. GOFA_FUZZ_ROUNDS sets the number of copies."""

import os
import random
from contextlib import suppress
from pathlib import Path

import pytest

from gofa.errors import GofaError
from gofa.graphs import Graph
from gofa.tasks.question_files import read_questions

ROUNDS = int(os.environ.get("GOFA_FUZZ_ROUNDS", 2))
CASES = Path(__file__).parent / "cases"
SEEDS = {f"{path.parent.name}/{path.name}": path.read_bytes() for path in sorted(CASES.rglob("*.*"))}
SEEDS["inline/graph.yaml"] = b"inverse: true\nedges:\n- {file: e.csv, source: 1, source_type: a, target_type: '{t}'}\n"
SEEDS["inline/graph.json"] = b'{"node": {"0": "a", "1": "b"}, "edge": [{"source": 0, "target": 1}], "question": [0]}'
SEEDS["inline/graph.graphml"] = (
    b'<graphml><key id="k" attr.name="text" for="node"><default>x</default></key><graph edgedefault="directed">'
    b'<node id="a"><data key="k">A</data></node><node id="b"/><edge source="a" target="b"/></graph></graphml>'
)
FRAGMENTS = [
    *(bytes([byte]) for byte in b"\"'\t\n\r ,;|#%:{}[]\\0\0\x1e\xff"),
    b"\\ud800",
    b"null",
    b"[[]]",
    b"{}",
    b"1e999",
]
FRAGMENTS += [b'""', b"id", b"label", b"source", b"true", "é²".encode()]


def corrupt_bytes(data, rng):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        stop = start + rng.choice([0, 0, 1, 4, 12, len(data)])
        other = rng.randrange(len(data) + 1)
        data = data[:start] + rng.choice([b"", rng.choice(FRAGMENTS), data[other : other + 9]]) + data[stop:]
    return data


@pytest.mark.parametrize("name", SEEDS)
def test_load_corrupted_file_raises_only_gofa_error(write, name):
    write("e.csv", "source,target,t\n1,2,b\n")
    graph = Graph.from_records([{"id": "Ostmere"}, {"id": "Brillow"}])
    for seed in range(ROUNDS):
        path = write(Path(name).name, corrupt_bytes(SEEDS[name], random.Random(f"{name}{seed}")))
        with suppress(GofaError):
            read_questions(path, graph) if "qa_" in name or "answers_as" in name else Graph.load(path)
