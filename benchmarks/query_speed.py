"""Time SQL counts and rankings, and the prompt of a question, on a random property graph.

    python benchmarks/query_speed.py DIRECTORY [--nodes 1000000] [--edges 10000000]

The graph is prepared in DIRECTORY on the first run. Times are CPU seconds over all threads, then wall seconds.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import typer

from gofa.graphs import Graph, build_graph
from gofa.graphs.properties import PROPERTY_PREFIX
from gofa.query.execution import get_database
from gofa.query.prompt import build_prompt
from gofa.query.requests import QueryRequest

QUERIES = {
    "count nodes": "SELECT count(*) FROM product WHERE price > 50",
    "rank nodes": "SELECT name FROM product ORDER BY price DESC LIMIT 10",
    "count edges": "SELECT count(*) FROM bought",
    "count one node's edges": "SELECT count(*) FROM bought WHERE customer = 'customer 5'",
    "rank by edge count": "SELECT product, count(*) AS n FROM bought GROUP BY 1 ORDER BY n DESC LIMIT 10",
    "rank by edge sum": "SELECT customer, sum(quantity) AS n FROM bought GROUP BY 1 ORDER BY n DESC LIMIT 10",
    "shortest path": "SELECT shortest_path('customer 5', 'customer 6')",
}


def build_purchase_graph(num_nodes: int, num_edges: int) -> Graph:
    rng, sizes = np.random.default_rng(0), {"product": num_nodes // 10, "customer": num_nodes - num_nodes // 10}
    ids = {
        kind: pc.binary_join_element_wise(kind, pa.array(np.arange(n)).cast("string"), " ") for kind, n in sizes.items()
    }
    nodes = [
        pa.table({"id": names, "text": names, "display_name": names, "type": pa.repeat(kind, len(names))})
        for kind, names in ids.items()
    ]
    nodes[0] = nodes[0].append_column(f"{PROPERTY_PREFIX}price", pa.array(rng.uniform(0, 100, sizes["product"])))
    batch_size = num_edges // 10
    edges = (
        pa.table(
            {
                "source": ids["customer"].take(rng.integers(sizes["customer"], size=batch_size)),
                "target": ids["product"].take(rng.integers(sizes["product"], size=batch_size)),
                "text": pa.repeat("bought", batch_size),
                f"{PROPERTY_PREFIX}quantity": rng.integers(1, 10, batch_size),
            }
        )
        for _ in range(10)
    )
    return build_graph(nodes, edges, directed=True)


def print_time(name: str, function: Callable[[], object]) -> None:
    cpu_start, wall_start = time.process_time(), time.monotonic()
    function()
    print(f"{name:<32} {time.process_time() - cpu_start:6.2f} {time.monotonic() - wall_start:6.2f}", flush=True)


def main(directory: Path, nodes: int = 1_000_000, edges: int = 10_000_000) -> None:
    if not directory.exists():
        build_purchase_graph(nodes, edges).save(directory)
    graph = Graph.open(directory)
    print_time("open the tables, once", partial(graph.query, "SELECT 1"))
    for name, sql in QUERIES.items():
        print_time(name, partial(graph.query, sql, timeout=600))
    for name in ("first prompt", "next prompt"):
        print_time(name, partial(build_prompt, get_database(graph), QueryRequest(graph, "Who bought Product 7?")))


if __name__ == "__main__":
    typer.run(main)
