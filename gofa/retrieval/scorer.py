"""The network that scores how well a relation path matches a question.

It sees similarities between words and relation names, never a relation's identity, so it transfers to unseen graphs.
LSTMs give each word a distribution over roles for each path shape: it refers to a step, to a node on the path, or to
nothing. Small MLPs score each word against each directed step and each node. A path's score combines the likelihood
of every word under its roles with the support that each step gets from some word.

Dimensions: V views, W words, R relations, S steps, N nodes, P paths, D the encoder's width. Module attribute names
are checkpoint keys.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gofa.retrieval.english import NO_WORD, NUM_WORD_CLASSES
from gofa.retrieval.features import (
    CONTENT_FEATURE,
    NUM_PATH_FEATURES,
    NUM_SHAPES,
    NUM_SLOTS,
    NUM_WORD_FEATURES,
    PathBatch,
)

_CONTEXT, _HIDDEN, _NODE_HIDDEN, _MATCH_FEATURES, _RANK, _TRAITS = 96, 64, 32, 6, 48, 16
_NUM_DIRECTIONS, _NUM_FORMS = 3, 3
_NUM_ROLES = 2 * NUM_SLOTS + 2  # the steps, the nodes, the constraint's mention, and none
_COSINE_SCALE = 4.0  # so that differences between cosines are as large as the other inputs
_LEXICON_SCALE, _TRAITS_SCALE = 0.2, 0.8  # under Adam, a smaller scale is a lower learning rate
_NEUTRAL_COSINE = 0.25  # the cosine at which a word is no evidence for or against a step
_SAME_ROOT_COSINE = 0.75  # lower bound on the cosine of words that share a root
_CONSTRAINT_LOGIT, _MASKED_LOGIT = 3.0, -1e4
_MIN_SUPPORT = 0.1


class ScorerOutput(NamedTuple):
    path_logits: Tensor  # [P], where "no path" has logit 0
    open_logits: Tensor  # [V], that the question is open-ended
    word_log_ratios: Tensor  # [P, W], the log-likelihood ratio of each word under the path
    role_posteriors: Tensor  # [P, 2 * NUM_SLOTS, W], that a word refers to each step slot, then to each node slot


class Lexicon(nn.Module):
    """The weights that are specific to one encoder's space. They start at zero, and training also drops them out."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.words = nn.Parameter(torch.randn(width, 2 * _RANK) / _RANK**0.5 / _LEXICON_SCALE)
        self.relations = nn.Parameter(torch.zeros(width, 2 * _RANK))
        self.word_traits, self.relation_traits, self.node_traits = (
            nn.Parameter(torch.zeros(width, _TRAITS)) for _ in range(3)
        )

    def score_pairs(self, words: Tensor, relations: Tensor) -> tuple[Tensor, Tensor]:
        """Return two `[..., W, R]` tensors: the cosine correction, and the logit of the forward direction."""
        word_factors, relation_factors = (words @ self.words).chunk(2, -1), (relations @ self.relations).chunk(2, -1)
        return _LEXICON_SCALE**2 * word_factors[0] @ relation_factors[0].mT, _LEXICON_SCALE**2 * word_factors[
            1
        ] @ relation_factors[1].mT

    @torch.no_grad()
    def scale_weights(self, factor: float) -> None:
        """Multiply every output of the lexicon by `factor`, in place."""
        for weight in (self.relations, self.word_traits, self.relation_traits, self.node_traits):
            weight.mul_(factor)

    @torch.no_grad()
    def compute_cosine_corrections(self, words: np.ndarray, relations: np.ndarray) -> np.ndarray:
        return (
            self.score_pairs(*(torch.from_numpy(values).to(self.words) for values in (words, relations)))[0]
            .cpu()
            .numpy()
        )


class _BidirectionalLstm(nn.Module):
    """Runs on right-padded rows, since packed sequences would lose the CPU's fused kernel."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.ahead, self.back = (nn.LSTM(inputs, outputs // 2, batch_first=True) for _ in range(2))

    def forward(self, inputs: Tensor, is_word: Tensor) -> Tensor:
        count, length = is_word.shape
        positions = torch.arange(length, device=inputs.device)
        mirrored = torch.where(is_word, is_word.sum(1, keepdim=True) - 1 - positions, positions)
        order = (mirrored + length * torch.arange(count, device=inputs.device)[:, None]).flatten()

        def reverse_rows(rows: Tensor) -> Tensor:
            return rows.flatten(0, 1).index_select(0, order).view(count, length, -1)

        return (
            torch.cat([self.ahead(inputs)[0], reverse_rows(self.back(reverse_rows(inputs))[0])], -1)
            * is_word[..., None]
        )


def _build_mlp(inputs: int, outputs: int, hidden: int = _HIDDEN) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class _WordMatcher(nn.Module):
    """For each step or node and each word: a log-likelihood ratio, then `_MATCH_FEATURES` features for the path MLP."""

    def __init__(self, num_traits: int, num_similarities: int, hidden: int) -> None:
        super().__init__()
        self.things = _build_mlp(num_traits, hidden, hidden)
        self.words = nn.Linear(_CONTEXT, hidden)
        self.likeness = nn.Linear(num_similarities, hidden)
        self.claims = _build_mlp(hidden, 1 + _MATCH_FEATURES, hidden // 2)

    def forward(self, context: Tensor, traits: Tensor, similarities: Tensor) -> Tensor:
        """`context` is `[V, W, C]`, `traits` is `[V, S, T]` and `similarities` is `[V, S, W, F]`."""
        words, items = self.words(context)[:, None], self.things(traits)[:, :, None]
        # The product lets the question's grammar and the edge text's decide the direction together.
        return 2 * self.claims(functional.relu(torch.addcmul(self.likeness(similarities) + words, items, 1 + words)))


class PathScorer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.lexicon = Lexicon(width)
        self.word_classes = nn.Embedding(NUM_WORD_CLASSES, 24)
        self.question = _BidirectionalLstm(24 + _TRAITS + NUM_WORD_FEATURES + 4, _CONTEXT)
        self.rereading = _BidirectionalLstm(_CONTEXT, _CONTEXT)
        self.own = nn.Linear(24 + _TRAITS + NUM_WORD_FEATURES + 4, _CONTEXT)
        self.forms = nn.Embedding(_NUM_FORMS * NUM_WORD_CLASSES, 8)
        self.steps = _WordMatcher(_NUM_FORMS * 8 + _TRAITS + _NUM_DIRECTIONS, 8, _HIDDEN)
        self.nodes = _WordMatcher(_TRAITS + 1, 2, _NODE_HIDDEN)
        self.shapes = nn.Parameter(torch.randn(NUM_SHAPES, 1, _HIDDEN) / 4)
        self.parse = nn.Linear(_CONTEXT, _HIDDEN)
        self.roles = nn.Linear(_HIDDEN, _NUM_ROLES)
        self.verdict = _build_mlp(_HIDDEN + 2 * NUM_SLOTS * (_MATCH_FEATURES + 1) + NUM_PATH_FEATURES + 2, 1)
        self.cover = nn.Parameter(torch.ones(2))
        self.openness = _build_mlp(_CONTEXT, 1)

    def forward(self, batch: PathBatch, uses_lexicon: Tensor | None = None) -> ScorerOutput:
        """`uses_lexicon` is `[V, 2]` in [0, 1], and scales the lexicon's traits and its pair scores."""
        is_word, lexicon = batch.word_classes != NO_WORD, self.lexicon
        if uses_lexicon is None:
            uses_lexicon = batch.word_vectors.new_ones(len(is_word), 2)
        uses_traits, uses_pairs = uses_lexicon.T[..., None, None]
        traits_scale = _TRAITS_SCALE * uses_traits
        corrections, direction_logits = (
            uses_pairs * values for values in lexicon.score_pairs(batch.word_vectors, batch.relation_vectors)
        )
        similarities = torch.cat(
            [batch.similarities[..., :1] + corrections[..., None], batch.similarities[..., 1:]], -1
        )
        similarities = similarities * similarities.new_tensor([_COSINE_SCALE, _COSINE_SCALE, 1, _COSINE_SCALE])
        best = similarities[..., :3].amax(2).clamp(min=0)
        node_cosines = _COSINE_SCALE * batch.node_vectors @ batch.word_vectors.mT
        best_node = node_cosines.amax(1).clamp(min=0)

        word_traits = traits_scale * (batch.word_vectors @ lexicon.word_traits)
        classes = self.word_classes(batch.word_classes)
        inputs = torch.cat([classes, word_traits, batch.word_features, best, best_node[..., None]], -1)
        context = self.question(inputs, is_word) + self.own(inputs)
        context = (context + self.rereading(context, is_word)) * is_word[..., None]

        relation_traits = traits_scale * (batch.relation_vectors @ lexicon.relation_traits)
        steps = self._match_steps(batch, context, relation_traits, similarities, best, direction_logits)
        node_traits = torch.cat(
            [traits_scale * (batch.node_vectors @ lexicon.node_traits), batch.node_digits[..., None]], -1
        )
        nodes = self.nodes(context, node_traits, torch.stack([node_cosines, node_cosines - best_node[:, None]], -1))
        matches = torch.cat(
            [_gather_by_path(steps, batch.path_steps, batch), _gather_by_path(nodes, batch.path_nodes, batch)], 1
        )
        path_logits, word_log_ratios, role_posteriors = self._score_paths(batch, context, matches)
        return ScorerOutput(path_logits, 4 * self.openness(_max_pool(context))[:, 0], word_log_ratios, role_posteriors)

    def _match_steps(
        self,
        batch: PathBatch,
        context: Tensor,
        relation_traits: Tensor,
        similarities: Tensor,
        best: Tensor,
        direction_logits: Tensor,
    ) -> Tensor:
        """Return `[V, S, W, 1 + _MATCH_FEATURES]`."""
        views = torch.arange(len(context), device=context.device)[:, None]
        forms = self.forms(batch.relation_forms + NUM_WORD_CLASSES * torch.arange(_NUM_FORMS, device=context.device))
        traits = torch.cat([forms.flatten(2), relation_traits], -1)[views, batch.step_relations]
        directions = functional.one_hot(batch.step_directions, _NUM_DIRECTIONS).to(context)
        pairs = torch.cat([similarities, similarities[..., :2] - best[:, :, None, :2], direction_logits[..., None]], -1)
        pairs = pairs.transpose(1, 2)[views, batch.step_relations]
        sign = (directions[..., 0] - directions[..., 1])[:, :, None, None]
        is_word = (batch.word_classes != NO_WORD)[:, None, :, None]
        name_cosines = pairs[..., :1]
        pairs = torch.cat(
            [
                pairs[..., :-1],
                _COSINE_SCALE * sign * pairs[..., -1:],
                name_cosines - (name_cosines * is_word).amax(2, True).relu(),
            ],
            -1,
        )
        match_logits = torch.maximum(
            (name_cosines + pairs[..., :2].amax(-1, True)) / 2, _COSINE_SCALE * _SAME_ROOT_COSINE * pairs[..., 2:3]
        )
        match_logits = (
            2
            * (match_logits - _COSINE_SCALE * _NEUTRAL_COSINE)
            * batch.word_features[:, None, :, CONTENT_FEATURE, None]
        )
        return self.steps(context, torch.cat([traits, directions], -1), pairs) + functional.pad(
            match_logits, (0, _MATCH_FEATURES)
        )

    def _score_paths(self, batch: PathBatch, context: Tensor, matches: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`matches` is `[P, 2 * NUM_SLOTS, W, 1 + _MATCH_FEATURES]`."""
        is_word = batch.word_classes != NO_WORD
        parses = functional.relu(self.parse(context)[:, None] + self.shapes) * is_word[:, None, :, None]
        shapes = batch.path_views * NUM_SHAPES + batch.path_shapes
        roles = 3 * self.roles(parses).mT.flatten(0, 1).index_select(0, shapes)

        has_step, is_word = batch.path_steps > 0, is_word[batch.path_views, None]
        always = torch.ones_like(has_step[:, :1])
        has_role = torch.cat([has_step, has_step[:, :-1], always, always, always], 1)[..., None]
        is_constraint = (batch.word_mentions[batch.path_views] == batch.path_constraints[:, None])[:, None]
        mention = torch.where(is_constraint, _CONSTRAINT_LOGIT, -_CONSTRAINT_LOGIT)
        match_logits = torch.cat([matches[..., 0], mention, torch.zeros_like(mention)], 1)
        joint = roles.masked_fill(~has_role, _MASKED_LOGIT).log_softmax(1) + match_logits
        explained = joint.logsumexp(1, keepdim=True)
        posteriors = (joint - explained)[:, : 2 * NUM_SLOTS].exp() * is_word
        explained = (explained * is_word)[:, 0]

        support = (posteriors.sum(2) + _MIN_SUPPORT).log()
        cover = torch.stack([explained.sum(1), (support[:, :NUM_SLOTS].clamp(max=0) * has_step).sum(1)], 1)
        summary = [
            parses.amax(2).flatten(0, 1).index_select(0, shapes),
            (posteriors[..., None] * matches[..., 1:]).sum(2).flatten(1),
            support,
            batch.path_features,
            cover[:, :1] / 4,
            explained.amin(1, keepdim=True).clamp(max=0),
        ]
        return 4 * self.verdict(torch.cat(summary, -1))[:, 0] + cover @ self.cover, explained, posteriors


def _gather_by_path(matches: Tensor, slots: Tensor, batch: PathBatch) -> Tensor:
    """From `[V, S, ...]` to `[P, NUM_SLOTS, ...]`, with zeros in the empty slots."""
    padded = torch.cat([torch.zeros_like(matches[:, :1]), matches], 1)
    rows = batch.path_views[:, None] * padded.shape[1] + slots
    return padded.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, rows.shape)


def _max_pool(rows: Tensor) -> Tensor:
    """Pool over words, clamped at 0 so that zero padding has no effect."""
    return rows.max(1).values.clamp(min=0)
