"""Structural queries that need no scorer: neighbors, common neighbors and shortest paths."""

from collections.abc import Sequence

import numpy as np

from gofa.graphs.steps import is_in_sorted, sort_unique
from gofa.retrieval.english import Intent, Operator, extract_content_stems
from gofa.retrieval.entity_linking import group_namesakes
from gofa.retrieval.evidence import MAX_EVIDENCE_LINES, EvidenceBuilder
from gofa.retrieval.graph_view import GraphView
from gofa.retrieval.intents import LinkedQuestion
from gofa.retrieval.operators import answer_yes_no, refuse_ambiguous, refuse_unsupported
from gofa.retrieval.result import MAX_ANSWER_NODES, Candidate, Status

_MAX_SCANNED_TEXTS = 2000


def find_neighbors(view: GraphView, nodes: Sequence[int]) -> np.ndarray:
    """Return the sorted nodes with an edge to or from any of `nodes`."""
    return view.get_neighbors(np.array(sorted(nodes), np.int32))


def find_common_neighbors(view: GraphView, left: Sequence[int], right: Sequence[int], same_step: bool) -> np.ndarray:
    """With `same_step`, a neighbor counts only if one relation leads to it from both sides in one direction."""
    if not same_step or view.graph.num_relations == 1:
        neighbors = find_neighbors(view, left)
        return neighbors[is_in_sorted(neighbors, find_neighbors(view, right))]
    left_nodes, right_nodes, common = np.array(sorted(left)), np.array(sorted(right)), [np.zeros(0, np.int32)]
    for code in view.get_edge_codes(left_nodes):
        codes = (code, code ^ 1) if view.schema.is_symmetric(code >> 1) else (code,)
        ends = view.follow_steps(left_nodes, codes)
        common.append(ends[is_in_sorted(ends, view.follow_steps(right_nodes, codes))])
    return sort_unique(np.concatenate(common))


def find_shortest_path(view: GraphView, sources: Sequence[int], targets: Sequence[int], is_directed: bool) -> list[int]:
    """Return the nodes of a path with the fewest edges, by bidirectional BFS, or [] if there is none."""
    layers = [[np.array(sorted(nodes), np.int32)] for nodes in (sources, targets)]
    is_visited = np.zeros((2, view.graph.num_nodes), bool)
    is_visited[0, layers[0][0]], is_visited[1, layers[1][0]] = True, True
    side = 0
    while not len(meeting := layers[side][-1][is_visited[1 - side, layers[side][-1]]]):
        side = int(len(layers[1][-1]) < len(layers[0][-1]))
        neighbors = view.get_neighbors(layers[side][-1], side if is_directed else None)
        if not len(frontier := neighbors[~is_visited[side, neighbors]]):
            return []
        is_visited[side, frontier] = True
        layers[side].append(frontier)
    halves = []
    for side, side_layers in enumerate(layers):
        half = [int(meeting[0])]
        for layer in side_layers[-2::-1]:
            neighbors = view.get_neighbors(np.array(half[-1:], np.int32), 1 - side if is_directed else None)
            half.append(int(neighbors[is_in_sorted(neighbors, layer)][0]))
        halves.append(half)
    return halves[0][::-1] + halves[1][1:]


def answer_structural_question(linked: LinkedQuestion, view: GraphView, evidence: EvidenceBuilder) -> Candidate | None:
    """Return None if the decoder must read the texts instead."""
    intent, graph = linked.intent, view.graph
    for groups in (group_namesakes(graph, mention.nodes) for mention in linked.operands):
        if len(groups) > 1:
            return refuse_ambiguous(view, groups)
    left, right = linked.operands[0].nodes, linked.operands[-1].nodes
    evidence.nodes |= dict.fromkeys([left[0], right[0]])
    if intent.operator in (Operator.SHORTEST_PATH, Operator.REACHABLE, Operator.ADJACENT):
        return _answer_path_question(intent, view, evidence, left, right)
    if intent.operator is Operator.COMMON_FACTS and view.schema.has_prose and graph.num_relations <= 1:
        return None
    if intent.operator is Operator.NEIGHBORS:
        nodes = find_neighbors(view, left)
        if intent.subject and not len(nodes := _filter_by_subject(view, nodes, intent.subject)):
            return None
    else:
        nodes = find_common_neighbors(view, left, right, intent.operator is Operator.COMMON_FACTS)
    listed = nodes[:MAX_ANSWER_NODES].tolist()
    walks = [[_find_adjacent(view, node, left), node] for node in listed[:MAX_EVIDENCE_LINES]]
    if intent.operator is not Operator.NEIGHBORS:
        walks = [[*walk, _find_adjacent(view, walk[1], right)] for walk in walks]
    evidence.add_walks(walks, len(nodes))
    if intent.is_count:
        return Candidate.from_values([str(len(nodes))], 1.0)
    if intent.is_yes_no:
        return answer_yes_no(bool(listed))
    if not listed and intent.operator is Operator.COMMON_FACTS and view.schema.has_properties:
        return refuse_unsupported("The two nodes have no common neighbor. Comparing their properties needs a query.")
    if not listed:
        return Candidate.from_refusal(Status.NOT_IN_GRAPH, "No node has such edges.")
    evidence.add_texts(listed[:1])
    return Candidate.from_nodes(graph, listed, 1.0, len(nodes))


def _find_adjacent(view: GraphView, node: int, variants: Sequence[int]) -> int:
    return next(variant for variant in variants if view.graph.has_edge(variant, node, view.hidden) or variant == node)


def _filter_by_subject(view: GraphView, nodes: np.ndarray, subject: str) -> np.ndarray:
    stems, texts = extract_content_stems(subject), view.graph.node_texts(nodes[:_MAX_SCANNED_TEXTS])
    is_complete = len(nodes) <= _MAX_SCANNED_TEXTS
    return nodes[[index for index, text in enumerate(texts) if is_complete and stems <= extract_content_stems(text)]]


def _answer_path_question(
    intent: Intent, view: GraphView, evidence: EvidenceBuilder, sources: Sequence[int], targets: Sequence[int]
) -> Candidate:
    """A path ignores direction, unless the question says "from ... to" of a directed graph that has such a path."""
    is_directed = intent.is_directed and view.graph.directed
    path = find_shortest_path(view, sources, targets, is_directed)
    if is_directed and not path and intent.operator is Operator.SHORTEST_PATH:
        path = find_shortest_path(view, sources, targets, False)
    if len(path) > 1:
        evidence.add_walks([path])
    if intent.operator is not Operator.SHORTEST_PATH:
        return answer_yes_no(len(path) == 2 if intent.operator is Operator.ADJACENT else bool(path))
    if not path:
        return Candidate.from_refusal(Status.NOT_IN_GRAPH, "No path connects the two nodes.")
    return Candidate.from_values(
        [str(len(path) - 1) if intent.is_count else " \u2192 ".join(view.get_names(path))], 1.0
    )
