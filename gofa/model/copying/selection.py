"""From copy attention's distribution to the nodes that it selects, and to the tokens that the decoder reads."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gofa.model.copying.alignment import CopyMode
from gofa.model.copying.attention import CopyAttention
from gofa.model.copying.plan import CopyGraph, CopyPlan, Tokens

# A head that lists several nodes spreads its probability evenly over them. It selects the nodes that have at least this
# fraction of the highest probability. A completion lists nothing, so it also gains from less likely nodes.
MIN_RELATIVE_PROBABILITY, MIN_RELATIVE_COMPLETION_PROBABILITY = 0.3, 0.02

Tokenize = Callable[[Iterable[str]], list[Tokens]]


class HeadSelection(NamedTuple):
    """`nodes` maps the copy graph's nodes that one head selects to their probabilities, the likeliest first."""

    mode: CopyMode
    nodes: dict[int, float]


class CopiedTokens(NamedTuple):
    """The `tokens` for the decoder. `nodes` maps the sample's nodes that they come from to their probabilities."""

    tokens: Tokens
    nodes: dict[int, float]


@torch.no_grad()
def select_nodes(
    attention: CopyAttention, embeddings: Tensor, graphs: Sequence[CopyGraph]
) -> list[list[HeadSelection]]:
    """Return, for each graph, the selections of the heads that copy something. On a GPU this waits for the device."""
    plan = CopyPlan.from_graphs(graphs)
    distribution = attention(embeddings, plan)
    modes = distribution.mode_logits.argmax(-1).tolist()
    by_graph = np.split(distribution.nodes.cpu().numpy(), plan.node_offsets[1:-1])
    return [
        [
            HeadSelection(CopyMode(mode), _select_likeliest(probabilities[:, head], graph.is_completion))
            for head, mode in enumerate(graph_modes)
            if mode != CopyMode.NOTHING and len(graph.nodes) > 1
        ]
        for graph, graph_modes, probabilities in zip(graphs, modes, by_graph, strict=True)
    ]


def _select_likeliest(probabilities: np.ndarray, is_completion: bool) -> dict[int, float]:
    ranked = 1 + np.argsort(-probabilities[1:], kind="stable")  # node 0 is the NOG
    fraction = MIN_RELATIVE_COMPLETION_PROBABILITY if is_completion else MIN_RELATIVE_PROBABILITY
    nodes = ranked[probabilities[ranked] >= fraction * probabilities[ranked[0]]]
    return dict(zip(nodes.tolist(), probabilities[nodes].tolist(), strict=True))


def copy_tokens(
    attention: CopyAttention, embeddings: Tensor, graphs: Sequence[CopyGraph], tokenize: Tokenize, max_tokens: int
) -> list[CopiedTokens]:
    """Run `attention` on `graphs`, and return at most `max_tokens` tokens for each."""
    selections = select_nodes(attention, embeddings, graphs)
    return [format_selections(*pair, tokenize, max_tokens) for pair in zip(graphs, selections, strict=True)]


def format_selections(
    graph: CopyGraph, selections: Sequence[HeadSelection], tokenize: Tokenize, max_tokens: int
) -> CopiedTokens:
    """Write each head's node count and nodes: IDs in ascending order on one line, or texts on a line each.

    The least likely nodes are omitted where they exceed `max_tokens`.
    """
    newline, empty = tokenize(["\n", "0:\n"])
    tokens: Tokens = ()
    copied_nodes: dict[int, float] = {}
    for mode, probabilities in selections:
        (header,) = tokenize([f"{len(probabilities)}:"])
        pieces = {
            node: graph.ids[node] if mode == CopyMode.ID else newline + graph.texts[node] for node in probabilities
        }
        ends = len(tokens + header + newline) + np.cumsum([len(piece) for piece in pieces.values()])
        if nodes := list(pieces)[: np.searchsorted(ends, max_tokens, side="right")]:
            copied_nodes = {graph.nodes[node]: probabilities[node] for node in nodes} | copied_nodes
            if mode == CopyMode.ID:
                nodes.sort(key=graph.id_ranks.__getitem__)
            tokens += (*header, *(token for node in nodes for token in pieces[node]), *newline)
    return CopiedTokens(tokens or empty[:max_tokens], copied_nodes)
