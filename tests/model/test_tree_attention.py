import numpy as np
import pytest
import torch

from gofa.kernels.attention import ScoreRule, TreeAttention
from gofa.model.batching.decoder_plan import plan_decoder
from gofa.model.batching.tokenized import TokenizedTarget


@pytest.mark.parametrize("seed", range(12))
def test_tree_attention_attends_to_ancestors_only(seed):
    rng = np.random.default_rng(seed)

    def tokens(most):
        return tuple(rng.integers(0, 2, rng.integers(1, most)).tolist())

    targets = [TokenizedTarget("", (), (7, 7, *tokens(30)), tokens(300), [tokens(90), tokens(9)]) for _ in range(5)]
    tree, first = plan_decoder(targets).tree, 2 * (seed % 2)
    rows = np.arange(len(tree.positions))
    is_seen = torch.tensor((rows <= rows[:, None]) & (rows[:, None] < tree.subtree_ends))
    query, key, value = torch.tensor(rng.normal(size=(3, len(rows), 8)), dtype=torch.float32)
    expected = (query @ key.T * 0.3).masked_fill(~is_seen, -torch.inf).softmax(-1) @ value
    attention = TreeAttention(torch.device("cpu"), tree, first)
    got = attention(query[first:, None], torch.stack((key, value), 1), ScoreRule(0.3, None, None))
    torch.testing.assert_close(got[:, 0], expected[first:])
