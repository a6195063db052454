"""Time the retriever on a generated knowledge graph with hubs.

    python benchmarks/hubs.py OUT [--nodes 1000000] [--edges 10000000] [--questions 150] [--encoder NAME] [--json]

OUT keeps the graph, and its indexes and vectors are deleted first. A third of all edges end at one of 1,000 nodes,
drawn by Zipf's law. The questions are the retriever's own, of one to three hops, and every tenth starts at a hub.
They are asked twice: with no vector at hand, and then as a new process would find the graph.
"""

import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import typer

from gofa.cli.output import JsonFlag, print_metrics
from gofa.embeddings.encoders import DEFAULT_ENCODER
from gofa.graphs import Graph, Hidden, build_graph
from gofa.graphs.storage import SEARCH_DIRECTORY
from gofa.retrieval.index import GraphIndex
from gofa.retrieval.retriever import Retriever
from gofa.synthetic.domain_graphs import read_domains
from gofa.synthetic.path_questions import PathQuestion, PathQuestionWriter

NUM_HUBS, HUB_SHARE, NUM_RELATIONS, BATCH = 1000, 1 / 3, 48, 1 << 20


def generate_graph(out: Path, num_nodes: int, num_edges: int) -> None:
    rng, texts = np.random.default_rng(0), [link.texts[0][0] for links in read_domains().values() for link in links]
    relations = pa.array(list(dict.fromkeys(texts))[:NUM_RELATIONS])
    words = pa.array("".join(rng.choice(list("abdeiklmnoprstu"), 7)).title() for _ in range(20_000))
    names = pc.binary_join_element_wise(*(words.take(rng.integers(len(words), size=num_nodes)) for _ in range(2)), " ")
    weights = 1 / np.arange(1, NUM_HUBS + 1)

    def format_ids(numbers: np.ndarray) -> pa.Array:
        return pc.binary_join_element_wise("Q", pa.array(numbers).cast(pa.string()), "")

    def generate_edges(size: int) -> pa.Table:
        sources, targets = rng.integers(num_nodes, size=(2, size))
        targets = np.where(rng.random(size) < HUB_SHARE, rng.choice(NUM_HUBS, size, p=weights / weights.sum()), targets)
        return pa.table(
            {
                "source": format_ids(sources),
                "target": format_ids(targets),
                "text": relations.take(rng.integers(len(relations), size=size)),
            }
        )

    batches = (generate_edges(min(BATCH, num_edges - start)) for start in range(0, num_edges, BATCH))
    build_graph(pa.table({"id": format_ids(np.arange(num_nodes)), "text": names}), batches, out=out, directed=True)


def time_questions(retriever: Retriever, graph: Graph, questions: list[PathQuestion]) -> tuple[np.ndarray, float]:
    """The CPU milliseconds of each, with its subgraph, and the share of right first answers."""
    times, is_correct = [], []
    for question in questions:
        start = time.process_time()
        finding = retriever.find(graph, question.text)
        graph.get_subgraph(finding.nodes)
        times.append(1e3 * (time.process_time() - start))
        if question.answers:
            first = finding.candidates[0].ids[:1] if finding.candidates else ()
            is_correct.append(bool({*first} & {*graph.node_ids(question.answers)}))
    return np.array(times), float(np.mean(is_correct))


def main(
    out: Path,
    nodes: int = 1_000_000,
    edges: int = 10_000_000,
    questions: int = 150,
    encoder: str = DEFAULT_ENCODER,
    as_json: JsonFlag = False,
) -> None:
    if not out.exists():
        generate_graph(out, nodes, edges)
    graph, rng, retriever = Graph.open(out), np.random.default_rng(0), Retriever.shipped(encoder)
    shutil.rmtree(out / SEARCH_DIRECTORY, ignore_errors=True)
    writer, question_list = PathQuestionWriter(graph, Hidden()), list[PathQuestion]()
    while len(question_list) < questions:
        topic = int(rng.integers(graph.num_nodes if len(question_list) % 10 else 10))
        question_list += filter(None, [writer.write(topic, rng)])
    metrics: dict[str, Any] = {"nodes": graph.num_nodes, "largest degree": graph.header.degrees["max"]}
    retriever.encoder.encode(["load"])
    start = time.process_time()
    index = GraphIndex.from_graph(graph, retriever.encoder)
    index.names.find(["open"]), index.texts
    metrics["both indexes CPU s"] = time.process_time() - start
    for case in ("no vectors", "cached vectors"):
        times, metrics["hits@1"] = time_questions(retriever, Graph.open(out), question_list)
        metrics[f"{case}: first CPU ms"] = times[0]
        for name, percent in {"median": 50, "95th percentile": 95, "99th percentile": 99, "slowest": 100}.items():
            metrics[f"{case}: {name} CPU ms"] = np.percentile(times[1:], percent)
    metrics["nodes embedded"] = int(
        GraphIndex.from_graph(Graph.open(out), retriever.encoder)
        .vectors.has_node_vectors(np.arange(graph.num_nodes))
        .sum()
    )
    print_metrics(metrics, as_json)


if __name__ == "__main__":
    typer.run(main)
