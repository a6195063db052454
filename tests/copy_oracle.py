"""A reference implementation of copy attention: one target at a time, with dense attention matrices.

It uses a model's weights and shares no code with it. The tests compare the batched implementation with it.
"""

import torch
from torch.nn.functional import conv1d, layer_norm, normalize


def compute_copy_distribution(model, graph):
    """Return the node probabilities [nodes, H] and the mode logits [H, modes] for one copy graph."""
    module, table = model.copy_attention, model.backbone.embeddings.weight.detach()

    def whiten(embeddings):
        return normalize((embeddings - module.standardizer.mean) @ module.standardizer.basis, dim=-1)

    def embed_text(tokens):
        return whiten(table[sorted(set(tokens))].mean(0)) if tokens else 0 * whiten(table[0])

    def normalize_layer(hidden):
        return layer_norm(hidden, hidden.shape[-1:])

    encoder, tokens = module.question_encoder, whiten(table[list(graph.question)])
    scale, positions = tokens.shape[1] ** 0.5, torch.arange(1, len(tokens) + 1) / len(tokens)
    hidden = encoder.input(torch.cat((scale * tokens, 8 * positions[:, None]), 1))
    for layer in encoder.convolutions:
        hidden = hidden + conv1d(hidden.T, layer.weight.unflatten(1, (-1, 5)), layer.bias, padding=2).T.relu()
    pooling = encoder.pooling(normalize_layer(hidden)).softmax(0).T
    queries, pooled_tokens = pooling @ normalize_layer(hidden), normalize(pooling @ tokens, dim=-1)

    nodes = range(len(graph.nodes))
    incoming = [
        [(node, ()), *((source, graph.edge_texts[text]) for source, end, text in graph.edges.tolist() if end == node)]
        for node in nodes
    ]
    cosines = torch.stack([embed_text(text) @ embed_text(graph.question) for text in graph.texts])
    roles = torch.tensor([[float(graph.roles[role : role + 1] == [node]) for role in range(3)] for node in nodes])
    states = module.node_input(torch.cat((roles, cosines[:, None]), 1)) + module.question_input(queries[0])
    for layer in module.state_updates:
        messages = [layer.message(states[[source for source, _ in edges]]).relu().amax(0) for edges in incoming]
        states = normalize_layer(states + layer.update(torch.cat((states, torch.stack(messages)), 1)).relu())

    width, product = states.shape[1], torch.eye(len(nodes)).expand(module.num_heads, -1, -1)
    for layer, query, words in zip(module.edge_attentions, queries[1:], pooled_tokens[1:], strict=True):
        shift, gain, weights = layer.query(query).split([width, width, 2 * module.num_heads])
        matrix = torch.zeros(module.num_heads, len(nodes), len(nodes))
        for node, edges in enumerate(incoming):
            logits = []
            for source, text in edges:
                similarities = 8 * torch.stack((cosines[source], words @ embed_text(text)))
                hidden = layer.node_keys(states[source])[:width] + layer.node_keys(states[node])[width:] + shift
                hidden = hidden + layer.scalar_keys(torch.cat((similarities, torch.tensor([float(source == node)]))))
                hidden = hidden + gain * layer.edge_key(scale * embed_text(text))
                logits.append(layer.output(hidden.relu()) + weights.view(-1, 2) @ similarities)
            for (source, _), attention in zip(edges, torch.stack(logits).softmax(0), strict=True):
                matrix[:, node, source] += attention
        product = product @ matrix
    summary = torch.cat((queries[0], states[0], states.amax(0)))
    return product[:, 0].T, module.mode_output(module.mode_hidden(summary).relu()).view(module.num_heads, -1)
