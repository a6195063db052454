"""SQL functions on the graph's structure. Edges count in both directions, and a node is given by its id or name."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gofa.errors import GofaError
from gofa.query.schema import GraphSchema


class GraphFunctions:
    """`check_deadline` raises once the query's time is over: DuckDB cannot interrupt a Python function."""

    def __init__(self, schema: GraphSchema, check_deadline: Callable[[], None]) -> None:
        self._schema, self._check_deadline = schema, check_deadline
        self._nodes_by_name: dict[str, int] = {}

    def register(self, connection: Any) -> None:
        for name, function, return_type in (
            ("shortest_path", self.find_path_names, "VARCHAR[]"),
            ("distance", self.compute_distance, "INTEGER"),
            ("common_neighbours", self.find_common_neighbors, "VARCHAR[]"),
            ("common_neighbors", self.find_common_neighbors, "VARCHAR[]"),
        ):
            connection.create_function(name, function, ["VARCHAR", "VARCHAR"], return_type, null_handling="special")

    def find_path_names(self, source: str | None, target: str | None) -> list[str] | None:
        """Return the names along one shortest path, both ends included, or None if there is no path."""
        path = self._find_path(source, target)
        return None if path is None else self._schema.graph.node_names(path)

    def compute_distance(self, source: str | None, target: str | None) -> int | None:
        path = self._find_path(source, target)
        return None if path is None else len(path) - 1

    def find_common_neighbors(self, first: str | None, second: str | None) -> list[str] | None:
        if first is None or second is None:
            return None
        graph, nodes = self._schema.graph, [self._find_node(first), self._find_node(second)]
        neighbors = [graph.get_neighbors(node, self._schema.hidden) for node in nodes]
        shared = np.intersect1d(neighbors[0], neighbors[1])
        return graph.node_names(np.setdiff1d(shared, nodes))

    def _find_node(self, text: str) -> int:
        self._check_deadline()
        if text not in self._nodes_by_name:
            matches = self._schema.graph.find_nodes([text])
            if matches[0] < 0:
                matches = pc.indices_nonzero(pc.equal(self._schema.names, text)).to_numpy()
            if len(matches) != 1:
                raise GofaError(f"{len(matches) or 'no'} nodes have the id or name {text!r:.60}")
            self._nodes_by_name[text] = int(matches[0])
        return self._nodes_by_name[text]

    def _find_path(self, source: str | None, target: str | None) -> list[int] | None:
        """Bidirectional breadth-first search, which always expands the smaller frontier."""
        if source is None or target is None:
            return None
        ends = [self._find_node(source), self._find_node(target)]
        parents: list[dict[int, int]] = [{node: -1} for node in ends]
        frontiers = [[node] for node in ends]
        meeting = ends[0] if ends[0] == ends[1] else None
        while meeting is None:
            side = int(len(frontiers[1]) < len(frontiers[0]))
            frontiers[side] = self._expand(frontiers[side], parents[side])
            if not frontiers[side]:
                return None
            meeting = next((node for node in frontiers[side] if node in parents[1 - side]), None)
        halves = [[meeting], [meeting]]
        for half, side_parents in zip(halves, parents, strict=True):
            while (parent := side_parents[half[-1]]) >= 0:
                half.append(parent)
        return halves[0][::-1] + halves[1][1:]

    def _expand(self, frontier: list[int], parents: dict[int, int]) -> list[int]:
        reached = []
        for node in frontier:
            self._check_deadline()
            for neighbor in self._schema.graph.get_neighbors(node, self._schema.hidden).tolist():
                if neighbor not in parents:
                    parents[neighbor] = node
                    reached.append(neighbor)
        return reached
