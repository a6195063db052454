"""Detecting edges that state their nodes' labels, such as `has category` to a node per class."""

import numpy as np
from scipy.sparse import csr_array

from gofa.graphs import Graph
from gofa.graphs.adjacency import IncidentEdges

_MAX_NODES, _MAX_EDGES_PER_NODE = 5000, 256
_MIN_MEMBERS, _MIN_PURITY, _MIN_COVERAGE = 5, 0.97, 0.8


def find_label_edges(graph: Graph, split: str) -> str | None:
    """Describe the edges that give away the labels of the nodes in `split`, if any. Only training labels are read."""
    train_nodes, scored_nodes = _sample_labeled_nodes(graph, "train"), _sample_labeled_nodes(graph, split)
    edges = graph.get_incident_edges(train_nodes, (), _MAX_EDGES_PER_NODE)
    if not len(edges.owners):
        return None
    find_edges = _find_number_edges if graph.label_kind == "number" else _find_class_edges
    is_label_edge = find_edges(graph, train_nodes, edges)
    scored_edges = graph.get_incident_edges(scored_nodes, (), _MAX_EDGES_PER_NODE)
    for relation in np.unique(edges.relations[is_label_edge]).tolist():
        (indices,) = np.nonzero(is_label_edge & (edges.relations == relation))
        is_scored = scored_edges.relations == relation
        if graph.label_kind != "number":
            is_scored &= np.isin(scored_edges.neighbors, edges.neighbors[indices])
        if is_scored.any():
            node, label_node = graph.node_ids([train_nodes[edges.owners[indices[0]]], edges.neighbors[indices[0]]])
            name = graph.get_relation(relation).name
            subject = f"edges of the relation {name!r}" if graph.num_relations > 1 else "some edges"
            return f"{subject} state their nodes' labels, such as that between {node!r} and {label_node!r}"
    return None


def _sample_labeled_nodes(graph: Graph, split: str) -> np.ndarray:
    nodes = np.arange(graph.num_nodes) if split == "all" else graph.get_split_nodes(split)
    nodes = nodes[graph.is_labelled[nodes]]
    return np.sort(np.random.default_rng(0).permutation(nodes)[:_MAX_NODES])


def _find_class_edges(graph: Graph, nodes: np.ndarray, edges: IncidentEdges) -> np.ndarray:
    """Return a mask of the `edges` of `nodes` that lead to a class node, by a relation with one for most classes.

    All neighbors of a class node have the class. It also has two of three traits: it is unlabeled, it is named as
    the class, and it is adjacent to most of the class's nodes that have the relation.
    """
    label_sets = graph.label_sets(nodes)
    pairs = [(row, label) for row, labels in enumerate(label_sets) for label in labels]
    memberships = csr_array((np.ones(len(pairs)), np.array(pairs).T), (len(nodes), len(graph.label_names)))
    hub_codes, hub_indices = np.unique(
        edges.relations.astype(np.int64) * graph.num_nodes + edges.neighbors, return_inverse=True
    )
    hub_relations, hub_nodes = np.divmod(hub_codes, graph.num_nodes)
    hub_members = _build_incidence(hub_indices, edges.owners, len(hub_codes), len(nodes))
    class_totals = _build_incidence(edges.relations, edges.owners, graph.num_relations, len(nodes)) @ memberships
    counts, hub_sizes = (hub_members @ memberships).tocoo(), hub_members.sum(axis=1)
    is_pure = (counts.data >= _MIN_MEMBERS) & (counts.data >= _MIN_PURITY * hub_sizes[counts.row])
    class_hubs: dict[int, dict[int, int]] = {}  # by relation and class
    for hub, label, count in zip(counts.row[is_pure], counts.col[is_pure], counts.data[is_pure], strict=True):
        relation, node = hub_relations.item(hub), hub_nodes.item(hub)
        names = {name.strip().casefold() for name in (*graph.node_ids([node]), *graph.node_texts([node]))}
        is_covering = count >= _MIN_COVERAGE * class_totals[relation, label]
        if sum([not graph.is_labelled[node], graph.label_names[label].casefold() in names, is_covering]) >= 2:
            class_hubs.setdefault(relation, {})[label] = hub
    min_classes = max(2, (memberships.sum(axis=0) >= _MIN_MEMBERS).sum() / 2)
    hubs = [
        hub for by_class in class_hubs.values() if len({*by_class.values()}) >= min_classes for hub in by_class.values()
    ]
    return np.isin(hub_indices, hubs)


def _build_incidence(rows: np.ndarray, columns: np.ndarray, num_rows: int, num_columns: int) -> csr_array:
    return csr_array((np.ones(len(rows)), (rows, columns)), (num_rows, num_columns)).sign()


def _find_number_edges(graph: Graph, nodes: np.ndarray, edges: IncidentEdges) -> np.ndarray:
    """Return a mask of the `edges` of `nodes` whose relation nearly always leads to the label as a node's text."""
    neighbors, inverse = np.unique(edges.neighbors, return_inverse=True)
    numbers = np.array([*map(_parse_number, graph.node_texts(neighbors))])[inverse]
    is_equal = np.isclose(numbers, graph.label_numbers(nodes)[edges.owners], rtol=1e-6, atol=0)
    num_equal, num_numeric = (np.bincount(edges.relations, mask) for mask in (is_equal, np.isfinite(numbers)))
    return is_equal & ((num_equal >= _MIN_MEMBERS) & (num_equal >= _MIN_PURITY * num_numeric))[edges.relations]


def _parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan
