"""Measure retrieval: how often it finds the answer on wn18rr, and how long it takes on a large graph.

    python benchmarks/retrieval.py recall WN18RR [--questions 2000] [--tune] [--json]
    python benchmarks/retrieval.py speed GRAPH [--questions 300] [--json]
    python benchmarks/retrieval.py reword GRAPH WN18RR OUT

All take prepared directories. A question is made from a triple's head and relation, and its answer is the tail. The
templates are model-written. Heads with an even index serve to choose settings (--tune), and odd ones to report.
"""

import re
import resource
import shutil
import tempfile
import time
from itertools import islice, product
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import typer

from gofa.cli.output import JsonFlag, print_metrics
from gofa.graphs import Graph, Hidden, build_graph
from gofa.graphs.retrieval import DEFAULT_PAGE_RANK_CONFIG, MAX_NODES, PageRankConfig, retrieve
from gofa.graphs.search import TextIndex
from gofa.graphs.storage import SEARCH_DIRECTORY

HELD_OUT = Hidden(("val", "test"))
TEMPLATES = {
    "hypernym": "What is {} a kind of?",
    "derivationally related form": "Which word is derived from the same root as {}?",
    "instance hypernym": "What is {} an instance of?",
    "also see": "What should I also see for {}?",
    "member meronym": "What is a member of {}?",
    "synset domain topic of": "Which field does {} belong to?",
    "has part": "What is a part of {}?",
    "member of domain usage": "Which word is used as {}?",
    "member of domain region": "What is associated with the region {}?",
    "verb group": "Which verb is grouped with {}?",
    "similar to": "What is similar to {}?",
}
HEAD_WORDINGS = {"name": 0, "name and 5 words": 5}
Questions = list[tuple[str, int]]
app = typer.Typer()


def build_questions(graph: Graph, split: str, num_words: int, count: int, tuning: bool) -> Questions:
    """A train triple is in the graph that is searched. A test triple is not, nor is any other link of its pair."""
    edges = np.random.default_rng(int(tuning)).permutation(graph.get_split_edges(split)).tolist()
    usable = (
        (head, tail, relation)
        for head, tail, relation in map(graph.get_edge, edges)
        if head != tail and head % 2 != tuning and graph.get_pair_split(head, tail) == split
    )
    questions = []
    for head, tail, relation in islice(usable, count):
        name, gloss = re.findall(r"Word name: (.*?)\. Word description: (.*)\.", graph.node_texts([head])[0])[0]
        subject = f"{name} ({' '.join(gloss.split()[:num_words])})" if num_words else name
        questions.append((TEMPLATES[graph.get_relation(relation).name].format(subject), tail))
    return questions


def compute_recall(graph: Graph, questions: Questions, config: PageRankConfig = DEFAULT_PAGE_RANK_CONFIG) -> float:
    return fmean(tail in retrieve(graph, text, MAX_NODES, HELD_OUT, config) for text, tail in questions)


@app.command("recall")
def measure_recall(directory: Path, questions: int = 2000, tune: bool = False, as_json: JsonFlag = False) -> None:
    graph, metrics = Graph.open(directory), dict[str, Any]()
    if tune:
        examples = [
            example
            for words in HEAD_WORDINGS.values()
            for example in build_questions(graph, "train", words, questions, True)
        ]
        for values in product((5, 10), (4, 8, 16), (0.15, 0.3), (0.0, 0.5)):
            metrics[str(PageRankConfig(*values))] = compute_recall(graph, examples, PageRankConfig(*values))
    else:
        for split, (wording, num_words) in product(("train", "test"), HEAD_WORDINGS.items()):
            examples = build_questions(graph, split, num_words, questions, False)
            case = f"triple {'in the graph' if split == 'train' else 'held out'}, head by {wording}"
            metrics[f"{case}: questions"] = len(examples)
            searched = (tail in TextIndex.from_graph(graph).search(text, MAX_NODES) for text, tail in examples)
            metrics[f"{case}: text search"], metrics[f"{case}: retrieval"] = (
                fmean(searched),
                compute_recall(graph, examples),
            )
    print_metrics(metrics, as_json)


@app.command("speed")
def measure_speed(directory: Path, questions: int = 300, as_json: JsonFlag = False) -> None:
    """A question quotes six words of a random node. The index is built afresh, beside links to the graph's files."""
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(
            directory.resolve(),
            scratch,
            ignore=lambda *_: [SEARCH_DIRECTORY],
            copy_function=_create_symlink,
            dirs_exist_ok=True,
        )
        graph = Graph.open(scratch)
        start, cpu_start = time.perf_counter(), time.process_time()
        TextIndex.from_graph(graph)
        metrics: dict[str, Any] = {
            "nodes": graph.num_nodes,
            "edges": graph.num_edges,
            "largest degree": graph.header.degrees["max"],
            "index s": time.perf_counter() - start,
            "index CPU s": time.process_time() - cpu_start,
            "index MB": sum(path.stat().st_size for path in Path(scratch, SEARCH_DIRECTORY).rglob("*")) / 1e6,
            "peak memory MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
        }
        start = time.perf_counter()
        TextIndex.from_graph(graph := Graph.open(scratch))
        metrics["open graph and index ms"] = 1e3 * (time.perf_counter() - start)
        rng, times = np.random.default_rng(0), []
        for text in graph.node_texts(rng.integers(graph.num_nodes, size=questions)):
            question = f"What is known about {' '.join(rng.permutation(text.split())[:6])}?"
            start, cpu_start = time.perf_counter(), time.process_time()
            graph.get_subgraph(retrieve(graph, question))
            times.append((time.perf_counter() - start, time.process_time() - cpu_start))
    for name, percent in {"median": 50, "99th percentile": 99, "slowest": 100}.items():
        metrics[f"{name} ms"], metrics[f"{name} CPU ms"] = (1e3 * np.percentile(times, percent, axis=0)).tolist()
    print_metrics(metrics, as_json)


@app.command("reword")
def replace_texts(directory: Path, donor: Path, out: Path) -> None:
    """Give each node of a graph two of the donor's texts, so that its words are as unevenly common as real ones."""
    graph, texts, rng = Graph.open(directory), Graph.open(donor), np.random.default_rng(0)
    nodes = (
        pa.table({"id": graph.node_ids(batch), "text": [" ".join(texts.node_texts(pair)) for pair in pairs]})
        for batch in np.array_split(np.arange(graph.num_nodes), 1 + graph.num_nodes // 100_000)
        for pairs in [rng.integers(texts.num_nodes, size=(len(batch), 2))]
    )
    edges = pa.table({"source": graph.edge_sources, "target": graph.edge_targets})
    build_graph(nodes, edges.to_batches(1 << 20), out=out)


def _create_symlink(source: str, link: str) -> None:
    Path(link).symlink_to(source)


if __name__ == "__main__":
    app()
