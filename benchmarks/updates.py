"""Time `gofa update` on a large graph, and the first question after it.

    python benchmarks/updates.py OUT [--nodes 1000000] [--edges 10000000] [--json]

The graph in OUT is generated if it does not exist, with a 100-byte text per node and five hubs. The update adds 100
nodes and 1,000 edges, a tenth of them at hubs, and runs in a new process. The question asks for a fact that it added.
"""

import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import typer

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.graphs import NUM_HUBS, generate_edge_batches, generate_node_batches
from gofa.cli.output import JsonFlag, print_metrics
from gofa.graphs import Graph, build_graph
from gofa.retrieval.retriever import Retriever

NUM_NEW_NODES, NUM_NEW_EDGES = 100, 1000


def write_update(graph: Graph, directory: Path) -> tuple[list[str], list[str]]:
    """Write the two tables, and return the new nodes' ids and names. The first node is born in the second."""
    rng = np.random.default_rng(graph.num_nodes)
    ids = [f"new-{graph.num_nodes + number}" for number in range(NUM_NEW_NODES)]
    names = [" ".join("".join(rng.choice(list("abdeiklmnoprstu"), 7)).title() for _ in range(2)) for _ in ids]
    hubs = np.arange(NUM_HUBS) * (graph.num_nodes // 1000 * 1000 // NUM_HUBS)
    is_hub = rng.random(NUM_NEW_EDGES - 1) < 0.1
    targets = np.where(is_hub, rng.choice(hubs, len(is_hub)), rng.integers(graph.num_nodes, size=len(is_hub)))
    edges = [(ids[number % len(ids)], target, "cites") for number, target in enumerate(graph.node_ids(targets))]
    tables = {
        "nodes": [("id", "text"), *zip(ids, names, strict=True)],
        "edges": [("source", "target", "text"), (ids[0], ids[1], "born in"), *edges],
    }
    for name, rows in tables.items():
        with (directory / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    return ids, names


def time_command(*arguments: Any) -> dict[str, float]:
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "gofa", *arguments], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"gofa {arguments[0]} failed")
    return {"s": time.perf_counter() - start, "CPU s": usage.ru_utime + usage.ru_stime}


def count_vectors(directory: Path) -> int:
    return sum(path.stat().st_size // 8 for path in directory.glob("search/*/texts.keys"))


def main(out: Path, nodes: int = 1_000_000, edges: int = 10_000_000, as_json: JsonFlag = False) -> None:
    rng, retriever = np.random.default_rng(0), Retriever.shipped()
    if not out.exists():
        build_graph(generate_node_batches(nodes, rng), generate_edge_batches(nodes, edges, rng), out=out, directed=True)
    graph, start = Graph.open(out), time.process_time()
    retriever.find(graph, f"What does {graph.node_ids([1])[0]} cite?")
    metrics: dict[str, Any] = {"first question before the update CPU s": time.process_time() - start}
    num_vectors = count_vectors(out)
    with tempfile.TemporaryDirectory() as temporary:
        ids, names = write_update(graph, Path(temporary))
        times = time_command("update", out, "--nodes", f"{temporary}/nodes.csv", "--edges", f"{temporary}/edges.csv")
    metrics |= {f"update {unit}": value for unit, value in times.items()}
    start = time.process_time()
    result = retriever.find(graph := graph.open_latest(), f"Where was {names[0]} born?")
    metrics["first question after the update CPU s"] = time.process_time() - start
    metrics["answered correctly"] = bool(result.candidates) and list(result.candidates[0].ids) == [ids[1]]
    metrics["texts embedded"] = count_vectors(out) - num_vectors
    print_metrics(metrics | graph.header.last_update | {"nodes": graph.num_nodes, "edges": graph.num_edges}, as_json)


if __name__ == "__main__":
    typer.run(main)
