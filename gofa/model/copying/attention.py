"""Copy attention: a distribution from the NOG over nodes, as a product of one attention matrix per graph layer.

It reads token embeddings and no memory, so training it runs no backbone layer.

Shapes: B graphs, N nodes, E edges, Q distinct questions of T tokens, H heads, F = TEXT_WIDTH, W = STATE_WIDTH.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, embedding, embedding_bag, layer_norm, normalize

from gofa.kernels.devices import upload
from gofa.model.copying.alignment import CopyMode
from gofa.model.copying.plan import NUM_ROLES, CopyLabels, CopyPlan

TEXT_WIDTH, STATE_WIDTH = 192, 64
KERNEL_SIZE = 5
SIMILARITY_SCALE = 8.0  # brings a cosine to the scale of a logit
MAX_WHITENING_ROWS = 8192
MIN_PROBABILITY = 1e-9


class CopyDistribution(NamedTuple):
    """`nodes` [N, H] sums to 1 over each graph's nodes. `mode_logits` is [B, H, modes]. Both are float32."""

    nodes: Tensor
    mode_logits: Tensor

    def compute_losses(self, labels: CopyLabels) -> Tensor:
        """Return each answer's negative log-likelihood [B]: that of its heads' modes, plus the mean over its spans."""
        device = self.nodes.device
        losses = cross_entropy(self.mode_logits.transpose(1, 2), upload(labels.modes, device), reduction="none").sum(1)
        spans, heads, nodes = upload(labels.candidates, device)
        likelihoods = self.nodes.new_zeros(len(labels.span_graphs)).index_add(0, spans, self.nodes[nodes, heads])
        span_counts = upload(np.bincount(labels.span_graphs)[labels.span_graphs], device)
        span_losses = -(likelihoods + MIN_PROBABILITY).log() / span_counts
        return losses.index_add(0, upload(labels.span_graphs, device), span_losses)


class EmbeddingWhitener(nn.Module):
    """Centers token embeddings and projects them onto their leading principal components, each with unit variance."""

    def __init__(self, width: int, text_width: int) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.zeros(width), requires_grad=False)
        self.basis = nn.Parameter(torch.eye(width, text_width), requires_grad=False)

    @torch.no_grad()
    def calibrate(self, embeddings: Tensor) -> None:
        rows = embeddings[:: len(embeddings) // MAX_WHITENING_ROWS + 1].float()
        variances, components = torch.linalg.eigh(rows.T.cov())
        self.mean.copy_(rows.mean(0))
        # The floor applies where the embeddings have fewer independent directions than `basis` has columns.
        self.basis.copy_((components * variances.clamp(min=1e-4 * variances[-1]).rsqrt())[:, -self.basis.shape[1] :])

    def forward(self, embeddings: Tensor) -> Tensor:
        return normalize((embeddings - self.mean) @ self.basis, dim=-1)


class QuestionEncoder(nn.Module):
    """Two convolutions over a question's tokens, then one attention pooling for each query."""

    def __init__(self, text_width: int, num_queries: int) -> None:
        super().__init__()
        self.input = nn.Linear(text_width + 1, STATE_WIDTH)
        self.convolutions = nn.ModuleList(nn.Linear(KERNEL_SIZE * STATE_WIDTH, STATE_WIDTH) for _ in range(2))
        self.pooling = nn.Linear(STATE_WIDTH, num_queries, bias=False)

    def forward(self, tokens: Tensor, is_token: Tensor) -> tuple[Tensor, Tensor]:
        """From `tokens` [Q, T, F] and their mask [Q, T], return queries [Q, queries, W] and the pooled tokens."""
        positions = is_token.cumsum(1) / is_token.sum(1, keepdim=True)
        features = torch.cat((tokens * tokens.shape[-1] ** 0.5, SIMILARITY_SCALE * positions[..., None].to(tokens)), -1)
        hidden = self.input(features)
        for convolution in self.convolutions:
            padded = nn.functional.pad(hidden * is_token[..., None], (0, 0, KERNEL_SIZE // 2, KERNEL_SIZE // 2))
            hidden = hidden + convolution(padded.unfold(1, KERNEL_SIZE, 1).flatten(2)).relu()
        hidden = layer_norm(hidden, (STATE_WIDTH,))
        weights = self.pooling(hidden).masked_fill(~is_token[..., None], -torch.inf).softmax(1).transpose(1, 2)
        return weights @ hidden, normalize(weights @ tokens, dim=-1)


class StateUpdate(nn.Module):
    """One round of message passing on the node states. The maximum makes it independent of a node's degree."""

    def __init__(self) -> None:
        super().__init__()
        self.message = nn.Linear(STATE_WIDTH, STATE_WIDTH)
        self.update = nn.Linear(2 * STATE_WIDTH, STATE_WIDTH)

    def forward(self, states: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
        messages = _reduce_max(self.message(states).relu().index_select(0, sources), targets, len(states))
        return layer_norm(states + self.update(torch.cat((states, messages), -1)).relu(), (STATE_WIDTH,))


class EdgeAttention(nn.Module):
    """One layer's attention logits, from the NOG's query, the edge's text and the states at both ends."""

    def __init__(self, text_width: int, num_heads: int) -> None:
        super().__init__()
        self.query = nn.Linear(STATE_WIDTH, 2 * STATE_WIDTH + 2 * num_heads)
        self.edge_key = nn.Linear(text_width, STATE_WIDTH, bias=False)
        self.node_keys = nn.Linear(STATE_WIDTH, 2 * STATE_WIDTH, bias=False)
        self.scalar_keys = nn.Linear(3, STATE_WIDTH, bias=False)
        self.output = nn.Linear(STATE_WIDTH, num_heads, bias=False)

    def forward(self, query: Tensor, states: Tensor, texts: Tensor, edges: Tensor, similarities: Tensor) -> Tensor:
        """Return logits [E, H].

        `query` is [B, W], `states` [N, W] and `texts` [texts, F]. `edges` [4, E] has source, target, text and graph.
        `similarities` [E, 2] are those of the question with the source's text and with the edge's text.
        """
        sources, targets, edge_texts, graphs = edges
        shift, gain, weights = self.query(query).index_select(0, graphs).tensor_split([STATE_WIDTH, 2 * STATE_WIDTH], 1)
        source_keys, target_keys = self.node_keys(states).chunk(2, -1)
        edge_keys = self.edge_key(texts * texts.shape[-1] ** 0.5).index_select(0, edge_texts)
        scalars = torch.cat((similarities, (sources == targets)[:, None].to(similarities)), -1)
        hidden = source_keys.index_select(0, sources) + target_keys.index_select(0, targets) + self.scalar_keys(scalars)
        logits = self.output((hidden + shift + gain * edge_keys).relu())
        return logits + (weights.unflatten(1, (-1, 2)) * similarities[:, None]).sum(-1)


class CopyAttention(nn.Module):
    """H heads in each of G layers, over a node's incoming edges and the node itself. All queries come from the NOG."""

    def __init__(self, width: int, num_layers: int, num_heads: int) -> None:
        super().__init__()
        text_width = min(TEXT_WIDTH, width)
        self.num_heads = num_heads
        self.standardizer = EmbeddingWhitener(width, text_width)
        self.question_encoder = QuestionEncoder(text_width, num_layers + 1)
        self.node_input = nn.Linear(NUM_ROLES + 1, STATE_WIDTH)
        self.question_input = nn.Linear(STATE_WIDTH, STATE_WIDTH, bias=False)
        self.state_updates = nn.ModuleList(StateUpdate() for _ in range(num_layers))
        self.edge_attentions = nn.ModuleList(EdgeAttention(text_width, num_heads) for _ in range(num_layers))
        self.mode_hidden = nn.Linear(3 * STATE_WIDTH, STATE_WIDTH)
        self.mode_output = nn.Linear(STATE_WIDTH, num_heads * len(CopyMode))
        nn.init.normal_(self.node_input.weight)
        nn.init.zeros_(self.question_input.weight)
        # With equal logits the mode is NOTHING, so an untrained module passes nothing to the decoder.
        for parameter in self.mode_output.parameters():
            nn.init.zeros_(parameter)

    def forward(self, embeddings: Tensor, plan: CopyPlan) -> CopyDistribution:
        """Return each head's distribution for the graphs of `plan`. `embeddings` is the backbone's [vocabulary, D]."""
        device, table = embeddings.device, embeddings.detach()
        bags = embedding_bag(upload(plan.bag_tokens, device), table, upload(plan.bag_offsets, device), mode="mean")
        texts = self.standardizer(bags) * bags.any(-1, keepdim=True)
        questions, question_rows = upload(plan.questions, device), upload(plan.question_rows, device)
        encoded = self.question_encoder(self.standardizer(embedding(questions.clamp(min=0), table)), questions >= 0)
        queries, pooled_tokens = (tensor.index_select(0, question_rows) for tensor in encoded)

        node_graphs, nogs = upload(plan.node_graphs, device), upload(plan.node_offsets[:-1], device)
        question_vectors = texts[upload(plan.question_texts[plan.node_graphs], device)]
        similarities = SIMILARITY_SCALE * (texts[upload(plan.node_texts, device)] * question_vectors).sum(-1)
        features = torch.cat((upload(plan.roles, device).to(texts), similarities[:, None] / SIMILARITY_SCALE), -1)
        states = self.node_input(features) + self.question_input(queries[:, 0]).index_select(0, node_graphs)
        edges = upload(np.concatenate((plan.edges, plan.node_graphs[None, plan.edges[1]])), device)
        sources, targets = edges[:2]
        for update in self.state_updates:
            states = update(states, sources, targets)

        # Each distinct (graph, edge text) pair is compared with the question once.
        pairs, edge_pairs = np.unique(plan.node_graphs[plan.edges[1]] * len(texts) + plan.edges[2], return_inverse=True)
        pair_graphs, pair_texts = upload(np.stack(np.divmod(pairs, len(texts))), device)
        pair_similarities = (pooled_tokens[:, 1:].index_select(0, pair_graphs) * texts[pair_texts][:, None]).sum(-1)
        edge_similarities = SIMILARITY_SCALE * pair_similarities.index_select(0, upload(edge_pairs, device))
        probabilities = upload(plan.roles[:, :1].copy(), device).float().expand(-1, self.num_heads)
        for layer, attention in enumerate(self.edge_attentions):
            layer_similarities = torch.stack((similarities[sources], edge_similarities[:, layer]), -1)
            logits = attention(queries[:, layer + 1], states, texts, edges, layer_similarities).float()
            flow = probabilities.index_select(0, targets) * _compute_edge_softmax(logits, targets, len(states))
            probabilities = flow.new_zeros(len(states), self.num_heads).index_add(0, sources, flow)

        summary = torch.cat((queries[:, 0], states[nogs], _reduce_max(states, node_graphs, len(nogs))), -1)
        mode_logits = self.mode_output(self.mode_hidden(summary).relu()).unflatten(1, (self.num_heads, -1))
        return CopyDistribution(probabilities, mode_logits.float())


def _reduce_max(values: Tensor, groups: Tensor, num_groups: int) -> Tensor:
    output = values.new_zeros(num_groups, values.shape[1])
    return output.scatter_reduce(0, groups[:, None].expand_as(values), values, "amax", include_self=False)


def _compute_edge_softmax(logits: Tensor, targets: Tensor, num_nodes: int) -> Tensor:
    weights = (logits - _reduce_max(logits.detach(), targets, num_nodes).index_select(0, targets)).exp()
    return weights / weights.new_zeros(num_nodes, weights.shape[1]).index_add(0, targets, weights).index_select(
        0, targets
    )
