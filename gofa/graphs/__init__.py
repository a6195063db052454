"""Memory-mapped text-attributed graphs: storage, seeded subgraph sampling and text search."""

from gofa.graphs.adjacency import Hidden
from gofa.graphs.graph import Graph, Relation, Subgraph, build_graph
from gofa.graphs.storage import SPLITS

__all__ = ["SPLITS", "Graph", "Hidden", "Relation", "Subgraph", "build_graph"]
