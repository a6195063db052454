"""An answer's evidence and a node's neighbors, as JSON for the page. Held-out links are omitted."""

from collections.abc import Sequence
from typing import Any

from gofa.graphs import Graph, Hidden
from gofa.graphs.text import truncate_text
from gofa.inference.answers import Answer
from gofa.inference.requests import PreparedRequest
from gofa.tasks.draft import Draft

MAX_NODES, MAX_EDGES, MAX_TEXT_CHARACTERS = 30, 120, 400
NEIGHBORS_PER_PAGE = 8


def format_nodes(graph: Graph, nodes: Sequence[int]) -> list[dict[str, Any]]:
    columns = graph.node_ids(nodes), graph.node_names(nodes), graph.node_texts(nodes), graph.node_types(nodes).tolist()
    return [
        {
            "id": node_id,
            "name": name,
            "text": truncate_text(text, MAX_TEXT_CHARACTERS),
            "type": graph.type_names[type_index] if type_index >= 0 else None,
        }
        for node_id, name, text, type_index in zip(*columns, strict=True)
    ]


def _format_edges(graph: Graph, edges: Sequence[tuple[int, int, int]]) -> list[dict[str, str]]:
    return [
        dict(zip(("source", "target"), graph.node_ids([source, target]), strict=True))
        | {"text": graph.get_relation(relation).name[:MAX_TEXT_CHARACTERS]}
        for source, target, relation in edges[:MAX_EDGES]
    ]


def build_page_fields(answer: Answer, request: PreparedRequest, named_nodes: Sequence[int]) -> dict[str, Any]:
    """Return the evidence `graph`, the `suggestions` with their texts, and how many of each kind are omitted."""
    graph, target = request.draft.graph, request.target
    suggested_nodes = (
        graph.node_indices([node["id"] for node in answer.suggestions]).tolist() if answer.suggestions else []
    )
    return {
        "graph": _build_evidence_graph(answer, request.draft, named_nodes),
        "suggestions": format_nodes(graph, suggested_nodes),
        "num_omitted": {
            "evidence": len(target.evidence) - len(answer.evidence) if answer.method == "decoder" else 0,
            "suggestions": target.candidates[0].num_more if answer.suggestions and target.candidates else 0,
        },
    }


def _build_evidence_graph(answer: Answer, draft: Draft, named_nodes: Sequence[int]) -> dict[str, Any]:
    """Return the evidence nodes, or else the nodes that the model read, with the edges among them.

    `named_nodes` are the indices of the nodes that the question names.
    """
    graph, result = draft.graph, draft.root.retrieval_result
    answer_nodes = graph.node_indices(answer.ids).tolist() if answer.ids else []
    evidence_nodes = [*result.nodes] if result and answer.method != "query" else []
    evidence_nodes = evidence_nodes or (graph.node_indices(answer.nodes).tolist() if answer.nodes else [])
    question_nodes = [*draft.root.nodes, *(node for node in named_nodes if node in evidence_nodes)]
    all_nodes = [*dict.fromkeys([*question_nodes, *answer_nodes[:1], *evidence_nodes, *answer_nodes])]
    nodes = all_nodes[:MAX_NODES]
    roles = ["answer" if node in answer_nodes else "asked" if node in question_nodes else "read" for node in nodes]
    return {
        "nodes": [fields | {"role": role} for fields, role in zip(format_nodes(graph, nodes), roles, strict=True)],
        "edges": _format_edges(graph, graph.get_induced_edges(nodes, draft.hidden)),
        "directed": graph.directed,
        "num_left_out": len(all_nodes) - len(nodes),
    }


def build_neighbor_graph(graph: Graph, node_id: str, offset: int, hidden: Hidden) -> dict[str, Any]:
    """Return the node, one page of its neighbors from `offset`, and its edges to them. Raises for an unknown id."""
    (node,) = graph.node_indices([node_id]).tolist()
    neighbors = graph.get_neighbors(node, hidden)
    neighbors = neighbors[neighbors != node]
    nodes = [node, *neighbors[offset : offset + NEIGHBORS_PER_PAGE].tolist()]
    return {
        "nodes": format_nodes(graph, nodes),
        "edges": _format_edges(graph, [edge for edge in graph.get_induced_edges(nodes, hidden) if node in edge[:2]]),
        "directed": graph.directed,
        "num_neighbors": len(neighbors),
    }
