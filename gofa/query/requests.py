"""A question for a query model. Samples carry it, so this module imports no heavy library."""

from dataclasses import dataclass

from gofa.graphs import Graph, Hidden

QUERY_GENERATION = "query_generation"  # the task that trains a decoder to write queries


@dataclass(frozen=True)
class QueryRequest:
    """`about` has the indices of the nodes that `question` is said to be about. `hidden` edges are out of the graph."""

    graph: Graph
    question: str
    hidden: Hidden | None = None
    about: tuple[int, ...] = ()
