"""Fit the shipped retriever's calibration.

    python scripts/calibrate_retriever.py benchmarks/typed_questions/dev.yaml gofa/retrieval/shipped.json

The questions are written ones and those of new synthetic graphs, none of which trained the scorer. Each is also asked
without the fact, and a written one also without the whole relation.
"""

import json
from dataclasses import asdict
from functools import cache
from pathlib import Path

import numpy as np
import typer

from gofa.graphs import Graph
from gofa.retrieval.config import RetrieverConfig
from gofa.retrieval.retriever import Retriever
from gofa.synthetic.domain_graphs import SyntheticGraph, read_domains
from gofa.synthetic.written_graphs import read_written_questions
from gofa.training.retriever_calibration import CalibrationData

QUESTIONS_PER_GRAPH, NUM_FAMILY_GRAPHS = 20, 5  # families nest the same words most: "her son's son"
HELD_OUT_SEED = 10**9  # training numbers its graphs from 0


@cache
def remove_relation(graph: Graph, relation: int) -> Graph:
    nodes = range(graph.num_nodes)
    ids, types = graph.node_ids(nodes), [[*graph.type_names, ""][index] for index in graph.node_types(nodes)]
    rows = zip(ids, graph.node_texts(nodes), graph.node_names(nodes), types, strict=True)
    edges = [
        {"source": ids[source], "target": ids[target], "text": graph.get_relation(other).name}
        for source, target, other in zip(graph.edge_sources, graph.edge_targets, graph.edge_relations, strict=True)
        if other != relation
    ]
    records = [dict(zip(("id", "text", "display_name", "type"), row, strict=True)) for row in rows]
    return Graph.from_records(records, edges, directed=True)


def collect_data(retriever: Retriever, written_path: Path) -> CalibrationData:
    data, rng = CalibrationData(retriever), np.random.default_rng(HELD_OUT_SEED)
    for graph, kind, text, answers in read_written_questions(written_path):
        if kind != "beyond paths" and (reading := data.add_question(graph, text, answers)):
            relation = reading.path.relations[rng.integers(len(reading.path.relations))]
            if relation < graph.num_relations and relation % 2:  # half of them, since each needs a new graph
                data.add_unanswerable(remove_relation(graph, relation), text, answers)
    for domain in [*read_domains()][1::4] + ["family"] * NUM_FAMILY_GRAPHS:
        synthetic = SyntheticGraph(domain, rng, realistic=True)
        questions = [synthetic.draw_question(rng) for _ in range(QUESTIONS_PER_GRAPH)]
        retriever.cache_word_vectors(question.text for question in questions)
        for question in (question for question in questions if question.answers is not None):
            data.add_question(synthetic.graph, question.text, synthetic.graph.node_names(question.answers))
    return data


def main(written_path: Path, output_path: Path) -> None:
    config = collect_data(Retriever.shipped(), written_path).fit_config(RetrieverConfig())
    output_path.write_text(json.dumps(asdict(config), indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    typer.run(main)
