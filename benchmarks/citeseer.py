"""Compare node classifiers with a GCN on TF-IDF, on the same test nodes.

    python benchmarks/citeseer.py data/citeseer gofa=EVAL0,EVAL1,EVAL2 no-neighbours=EVAL3

Each name is followed by the `gofa eval` directories of its seeds. Intervals are 95%, over nodes, of the seeds' mean.
"""

import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import torch
import typer
from torch.nn.functional import cross_entropy, dropout, normalize
from torch_geometric.nn import GCNConv

from gofa import Graph

HIGH_DEGREE_FRACTION = 0.2


def compute_tfidf(texts: list[str]) -> torch.Tensor:
    counts = [Counter(re.findall(r"[a-z]{2,}", text.lower())) for text in texts]
    document_frequencies = Counter(word for count in counts for word in count)
    columns = {
        word: column
        for column, word in enumerate(w for w, n in document_frequencies.items() if 3 <= n <= len(texts) / 2)
    }
    features = np.zeros((len(texts), len(columns)), np.float32)
    for row, count in enumerate(counts):
        for word in count.keys() & columns.keys():
            features[row, columns[word]] = (1 + np.log(count[word])) * np.log(len(texts) / document_frequencies[word])
    return normalize(torch.from_numpy(features)).to_sparse()


def evaluate_gcn(graph: Graph, features: torch.Tensor, seed: int) -> np.ndarray:
    """Return whether a 2-layer GCN classifies each node correctly, at its best epoch on the validation nodes."""
    torch.manual_seed(seed)
    edges = torch.tensor([(node, other) for node in range(graph.num_nodes) for other in graph.get_neighbors(node)]).T
    labels, train, val = (
        torch.tensor(a).long() for a in (graph.labels, graph.get_split_nodes("train"), graph.get_split_nodes("val"))
    )
    first, second = GCNConv(features.shape[1], 64), GCNConv(64, len(graph.label_names))
    optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()], lr=0.01, weight_decay=5e-4)
    epochs = []
    for _ in range(100):
        hidden = first(features, edges).relu()
        epochs.append(second(hidden, edges).argmax(1) == labels)
        optimizer.zero_grad()
        cross_entropy(second(dropout(hidden), edges)[train], labels[train]).backward()
        optimizer.step()
    return max(epochs, key=lambda is_correct: is_correct[val].sum()).numpy()


def read_correctness(directory: str, ids: list[str]) -> list[bool]:
    rows = map(json.loads, Path(directory, "predictions.jsonl").read_text(encoding="utf-8").splitlines())
    is_correct = {row["about"][0]: row["correct"] for row in rows if row["system"] == "gofa"}
    return [is_correct[node] for node in ids]


def format_interval(values: np.ndarray) -> str:
    return f"{100 * values.mean():.1f} ± {196 * values.std(ddof=1) / len(values) ** 0.5:.1f}"


def main(graph_directory: str, systems: list[str]) -> None:
    graph = Graph.load(graph_directory)
    test, features = graph.get_split_nodes("test"), compute_tfidf(graph.node_texts(range(graph.num_nodes)))
    runs = {"gcn": np.array([evaluate_gcn(graph, features, seed)[test] for seed in range(3)])}
    for name, _, directories in (system.partition("=") for system in systems):
        runs[name] = np.array(
            [read_correctness(directory, graph.node_ids(test)) for directory in directories.split(",")]
        )
    degrees = np.array([len(graph.get_neighbors(node)) for node in test])
    is_dense = degrees >= np.quantile(degrees, 1 - HIGH_DEGREE_FRACTION)
    print(f"{len(test)} test nodes; {is_dense.sum()} dense ones, with {degrees[is_dense].min()} neighbors or more")
    for index, (name, is_correct) in enumerate(runs.items()):
        seeds = ", ".join(f"{100 * run.mean():.1f}" for run in is_correct)
        means = is_correct.mean(0)
        print(f"{name}: {format_interval(means)} (seeds {seeds}); dense {format_interval(means[is_dense])}")
        for other in list(runs)[:index]:
            print(f"    minus {other}: {format_interval(means - runs[other].mean(0))}")


if __name__ == "__main__":
    typer.run(main)
