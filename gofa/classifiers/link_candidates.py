"""Candidate pairs for proposing a node's most probable new links."""

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest

import numpy as np

from gofa.classifiers.link_types import LinkTypes
from gofa.classifiers.neighborhood_features import GraphStatistics, NeighborhoodFeatures
from gofa.classifiers.queries import LINK, NODE, Query
from gofa.embeddings.encoders import SentenceEncoder, normalize_rows
from gofa.graphs import Graph, Hidden

_MAX_COMPARED_NODES = 200_000  # on a larger graph, embedding every text would take hours
_BLOCK_SIZE = 8192


def propose_link_candidates(
    graph: Graph, encoder: SentenceEncoder, nodes: Sequence[int], count: int, hidden: Hidden
) -> Iterator[list[Query]]:
    """Yield, for each of `nodes`, up to `count` link queries with nodes that it has no edge to in any split.

    Candidates alternate between the nodes most visited by a short walk and those with the most similar texts. They
    have only the types that the graph links to the node's type.
    """
    neighborhood = NeighborhoodFeatures(encoder, [Query(graph, NODE, (), (node,), hidden=hidden) for node in nodes])
    (role,), statistics, link_types = neighborhood.roles, neighborhood.statistics, LinkTypes.from_graph(graph, ())
    compared_nodes = np.arange(graph.num_nodes) if graph.num_nodes <= _MAX_COMPARED_NODES else statistics.landmarks
    cosines = _compute_cosines(statistics, normalize_rows(role.subject_vectors + role.neighbor_vectors), compared_nodes)
    reached = sum(role.rings[3:], role.rings[2])
    for row, node in enumerate(nodes):
        row_slice, excluded = slice(*reached.indptr[row : row + 2]), [node, *graph.get_neighbors(node)]
        walked = reached.indices[row_slice][np.lexsort((reached.indices[row_slice], -reached.data[row_slice]))]
        rankings = [
            ranking[link_types.is_linkable(node, ranking) & ~np.isin(ranking, excluded)][:count].tolist()
            for ranking in (walked, compared_nodes[np.argsort(-cosines[row], kind="stable")])
        ]
        candidates = dict.fromkeys(other for other in chain(*zip_longest(*rankings)) if other is not None)
        yield [Query(graph, LINK, ("no", "yes"), (node, other), hidden=hidden) for other in [*candidates][:count]]


def _compute_cosines(statistics: GraphStatistics, vectors: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return the cosines of unit `vectors` with the centered vectors of `nodes`, `[vectors, nodes]`."""
    blocks = (nodes[start : start + _BLOCK_SIZE] for start in range(0, len(nodes), _BLOCK_SIZE))
    centered_blocks = (statistics.vectors.embed_nodes(block) - statistics.mean for block in blocks)
    return np.hstack([vectors @ normalize_rows(block).T for block in centered_blocks])
