"""CPU time of `Graph.load` for each kind of source: python benchmarks/ingestion.py [--nodes N] [--edges M]."""

import argparse
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from gofa import GofaError, Graph


def write_sources(directory: Path, num_nodes: int, num_edges: int) -> None:
    """Write one random graph as CSV and SQLite, and a tenth of it as N-Triples."""
    nodes = [(index, f"Item {index}", index % 997 / 4, f"2020-01-{index % 28 + 1:02}") for index in range(num_nodes)]
    edges = np.random.default_rng(0).integers(num_nodes, size=(num_edges, 3)).tolist()
    for name, header, rows in (("nodes", "id,name,price,day", nodes), ("edges", "source,target,amount", edges)):
        (directory / f"{name}.csv").write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    with closing(sqlite3.connect(directory / "graph.sqlite")) as connection, connection:
        connection.execute("CREATE TABLE item (id INTEGER PRIMARY KEY, name, price, day)")
        connection.execute("CREATE TABLE link (source REFERENCES item, target REFERENCES item, amount)")
        connection.executemany("INSERT INTO item VALUES (?, ?, ?, ?)", nodes)
        connection.executemany("INSERT INTO link VALUES (?, ?, ?)", edges)
    count = num_nodes // 10
    lines = [
        f'<urn:{node}> <urn:name> "{name}" .\n<urn:{node}> <urn:day> "{day}" .' for node, name, _, day in nodes[:count]
    ]
    lines += [f"<urn:{source % count}> <urn:link> <urn:{target % count}> ." for source, target, _ in edges[::10]]
    (directory / "graph.nt").write_text("\n".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=200_000)
    parser.add_argument("--edges", type=int, default=2_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        write_sources(directory := Path(name), arguments.nodes, arguments.edges)
        runs = {
            "CSV": (directory, {}),
            "CSV with --properties all": (directory, {"properties": "all"}),
            "SQLite": (directory / "graph.sqlite", {}),
            "N-Triples, a tenth of the size": (directory / "graph.nt", {}),
        }
        for description, (source, options) in runs.items():
            start = time.process_time()
            try:
                Graph.load(source, **options)
                print(f"{description}: {time.process_time() - start:.1f} s")
            except GofaError as error:  # an earlier release lacks some of these
                print(f"{description}: {error}")


if __name__ == "__main__":
    main()
