"""Time `gofa prepare`, opening and subgraph sampling on a generated graph with hubs.

    python benchmarks/graphs.py [--nodes 1000000] [--edges 10000000] [--format csv|parquet] [--out DIR] [--json]

Each of five hubs is at one end of a tenth of the edges, or of a million if that is less.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
import typer

from gofa.cli.output import JsonFlag, print_metrics
from gofa.graphs import Graph, Hidden

NUM_HUBS, NUM_CLASSES, WORDS_PER_TEXT, BATCH = 5, 8, 16, 250_000
RELATIONS = pa.array(["cites", "extends", "disputes", "reviews"])


def format_ids(numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise("paper-", pa.array(numbers).cast(pa.string()), "")


def generate_node_batches(count: int, rng: np.random.Generator) -> Iterator[pa.Table]:
    words = pa.array("".join(rng.choice(list("abcdefghiklmnoprstuw"), rng.integers(3, 9))) for _ in range(5000))
    for start in range(0, count, BATCH):
        numbers = np.arange(start, min(start + BATCH, count))
        columns = [words.take(rng.integers(len(words), size=len(numbers))) for _ in range(WORDS_PER_TEXT)]
        labels = words.take(rng.integers(NUM_CLASSES, size=len(numbers)))
        yield pa.table({"id": format_ids(numbers), "text": pc.binary_join_element_wise(*columns, " "), "label": labels})


def generate_edge_batches(num_nodes: int, count: int, rng: np.random.Generator) -> Iterator[pa.Table]:
    hubs, hub_share = np.arange(NUM_HUBS) * (num_nodes // NUM_HUBS), NUM_HUBS * min(0.1, 1e6 / count)
    for start in range(0, count, BATCH):
        size = min(BATCH, count - start)
        sources, targets = rng.integers(num_nodes, size=(2, size))
        targets = np.where(rng.random(size) < hub_share, rng.choice(hubs, size), targets)
        texts = RELATIONS.take(rng.integers(len(RELATIONS), size=size))
        yield pa.table({"source": format_ids(sources), "target": format_ids(targets), "text": texts})


def write_batches(path: Path, batches: Iterator[pa.Table]) -> Path:
    first = next(batches)
    if path.suffix == ".csv":
        writer = pyarrow.csv.CSVWriter(path, first.schema, write_options=pyarrow.csv.WriteOptions(quoting_style="none"))
    else:
        writer = pyarrow.parquet.ParquetWriter(path, first.schema)
    with writer:
        writer.write_table(first)
        for batch in batches:
            writer.write_table(batch)
    return path


def time_prepare(nodes: Path, edges: Path, out: Path) -> dict[str, Any]:
    command = [sys.executable, "-m", "gofa", "prepare", "--nodes", nodes, "--edges", edges, "--out", out, "--json"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        report = json.load(process.stdout)
        _, _, usage = os.wait4(process.pid, 0)
    return {
        "nodes": report["nodes"],
        "edges": report["edges"],
        "largest_degree": report["degrees"]["max"],
        "input_gib": (nodes.stat().st_size + edges.stat().st_size) / 2**30,
        "prepared_gib": sum(path.stat().st_size for path in out.iterdir()) / 2**30,
        "prepare_seconds": time.perf_counter() - start,
        "prepare_cpu_seconds": usage.ru_utime + usage.ru_stime,
        "prepare_peak_gib": usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20),
    }


def time_sampling(directory: Path, count: int = 5000) -> dict[str, float]:
    """CPU time for a 3 x 5 subgraph and its node texts."""
    start = time.perf_counter()
    graph = Graph.load(directory)
    metrics = {"open_seconds": time.perf_counter() - start}
    rng = np.random.default_rng(0)
    random_roots = rng.integers(graph.num_nodes, size=(count, 1)).tolist()
    links = [graph.get_edge(index)[:2] for index in rng.integers(graph.num_edges, size=count)]
    cases = {
        "node": [(roots, Hidden()) for roots in random_roots],
        "hub": [([0], Hidden())] * count,
        "held_out_link": [(pair, Hidden(("val", "test"), [pair])) for pair in links],
    }
    for name, draws in cases.items():
        start = time.process_time()
        for roots, hidden in draws:
            graph.node_texts(graph.sample_subgraph(roots, rng, 3, 5, hidden).nodes)
        metrics[f"sample_{name}_microseconds"] = (time.process_time() - start) / count * 1e6
    return metrics


def main(
    nodes: int = 1_000_000,
    edges: int = 10_000_000,
    format: str = "csv",
    out: Path | None = None,
    as_json: JsonFlag = False,
) -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        out = out or Path(scratch, "graph")
        node_file = write_batches(Path(scratch, f"nodes.{format}"), generate_node_batches(nodes, rng))
        edge_file = write_batches(Path(scratch, f"edges.{format}"), generate_edge_batches(nodes, edges, rng))
        print_metrics(time_prepare(node_file, edge_file, out) | time_sampling(out), as_json)


if __name__ == "__main__":
    typer.run(main)
