"""The scorer's input features for a question and its paths.

Dimensions: V views (the question with one mention as its topic), W words, R relations, S steps, N nodes, P paths,
D the encoder's width.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gofa.retrieval.english import TOPIC, classify_word, extract_content_stems
from gofa.retrieval.entity_linking import Mention
from gofa.retrieval.graph_view import GraphView
from gofa.retrieval.paths import MAX_STEPS, PathStep, RelationPath
from gofa.retrieval.question import ParsedQuestion
from gofa.retrieval.relations import center_vectors

NUM_SLOTS = MAX_STEPS + 1
NUM_SHAPES = MAX_STEPS * MAX_STEPS  # a path's length, and the depth of its constraint
NUM_WORD_FEATURES, NUM_PATH_FEATURES = 8, 4
CONTENT_FEATURE = 3
_CONTEXT_WORDS = 20
_COMPETING_RELATIONS = 16
_MAX_TEXT_CHARACTERS = 600
_MAX_EMBEDDED_NODES = 24  # each may have to be embedded


@dataclass(frozen=True)
class MentionView:
    """The question with one mention replaced by a single topic token, and the paths from that mention.

    `path_steps` has a path's steps from last to first, then its constraint's step. `path_nodes` has the node after
    each step in the same order, then the topic. Both are 1-based, with 0 for an empty slot.
    """

    word_classes: np.ndarray  # [W]
    word_vectors: np.ndarray  # [W, D]
    word_features: np.ndarray  # [W, NUM_WORD_FEATURES]
    word_mentions: np.ndarray  # [W], counted from 1
    relation_vectors: np.ndarray  # [R, D]
    relation_forms: np.ndarray  # [R, 3]
    similarities: np.ndarray  # [W, R, 4]
    step_relations: np.ndarray  # [S]
    step_directions: np.ndarray  # [S]
    node_vectors: np.ndarray  # [N, D], of their names
    node_digits: np.ndarray  # [N], the share of a name's characters
    path_steps: np.ndarray  # [P, NUM_SLOTS]
    path_nodes: np.ndarray  # [P, NUM_SLOTS], with 0 too for a node that was not looked at
    path_shapes: np.ndarray  # [P]
    path_constraints: np.ndarray  # [P], the mention counted from 1, or -1
    path_features: np.ndarray  # [P, NUM_PATH_FEATURES]


def build_views(
    question: ParsedQuestion, mentions: list[Mention], paths: Sequence[RelationPath], graph_view: GraphView
) -> list[MentionView]:
    """Return one view per mention that has paths. `paths` must be sorted by mention, which is the order of the scores.

    Without paths, one view with an empty path is returned, so that the scorer can still classify the question.
    """
    if not paths:
        mentions = mentions or [Mention(0, 0, (), 0.0)]
        paths = [RelationPath(0, (), [np.zeros(0, np.int32)], np.zeros(0), 0.0)]
    groups = [[path for path in paths if path.mention == position] for position in range(len(mentions))]
    node_features = _encode_nodes(graph_view, mentions, paths)
    return [_build_view(question, mentions, group, node_features) for group in groups if group]


class _NodeFeatures(NamedTuple):
    """Name features of sample nodes, which indicate the type that a step leads to: a city, a year, a person."""

    slots: dict[int, int]
    vectors: np.ndarray
    digits: np.ndarray


def _encode_nodes(graph_view: GraphView, mentions: list[Mention], paths: Sequence[RelationPath]) -> _NodeFeatures:
    ranked = sorted(paths, key=lambda path: -path.beam_score)
    visited = (node for path in ranked for node in (*mentions[path.mention].nodes[:1], *path.samples))
    nodes = list(dict.fromkeys(visited))[:_MAX_EMBEDDED_NODES]
    digits = [sum(map(str.isdigit, name)) / max(len(name), 1) for name in graph_view.get_names(nodes)]
    slots = {node: slot for slot, node in enumerate(nodes, 1)}
    vectors = center_vectors(graph_view.embed_names(nodes), graph_view.index.encoder)
    return _NodeFeatures(slots, vectors, np.array(digits, np.float32))


def get_view_positions(question: ParsedQuestion, topic: Mention) -> np.ndarray:
    """Return the position in `question` of each word of the view from `topic`, with -1 for the topic token."""
    before = range(max(topic.start - _CONTEXT_WORDS, 0), topic.start)
    return np.array([*before, -1, *range(topic.stop, min(topic.stop + _CONTEXT_WORDS, len(question.words)))])


def _build_view(
    question: ParsedQuestion, mentions: list[Mention], paths: list[RelationPath], node_features: _NodeFeatures
) -> MentionView:
    topic = mentions[paths[0].mention]
    positions = get_view_positions(question, topic)
    is_word = positions >= 0

    steps: dict[PathStep, int] = {}
    step_slots, node_slots = np.zeros((2, len(paths), NUM_SLOTS), np.int64)
    node_slots[:, -1] = node_features.slots.get(topic.nodes[0], 0) if topic.nodes else 0
    for row, nodes, path in zip(step_slots, node_slots, paths, strict=True):
        row[: len(path.steps)] = [steps.setdefault(step, len(steps) + 1) for step in reversed(path.steps)]
        nodes[: len(path.samples)] = [node_features.slots.get(node, 0) for node in reversed(path.samples)]
        if path.constraint:
            row[-1] = steps.setdefault(path.constraint.step, len(steps) + 1)
    step_columns = [question.columns[step.relation] for step in steps]
    competing = np.argsort(-question.relation_scores[positions[is_word]].max(0, initial=0), kind="stable")[
        :_COMPETING_RELATIONS
    ]
    columns = list(dict.fromkeys([*step_columns, *competing.tolist()]))
    relations = [question.relations[column] for column in columns]
    vectors = np.array([relation.vectors[0] for relation in relations], np.float32)

    mention_numbers = np.zeros(len(question.words), np.int64)
    for number, mention in enumerate(mentions, 1):
        mention_numbers[mention.start : mention.stop] = number
    return MentionView(
        np.where(is_word, [classify_word(question.texts[position]) for position in positions], TOPIC),
        question.vectors[positions] * is_word[:, None],
        _compute_word_features(question, mentions, topic, positions, mention_numbers, int(positions.argmin())),
        mention_numbers[positions] * is_word,
        vectors.reshape(-1, question.vectors.shape[1]),
        np.array([relation.form for relation in relations], np.int64).reshape(-1, 3),
        question.similarities[positions][:, columns] * is_word[:, None, None],
        np.array([columns.index(column) for column in step_columns], np.int64),
        np.array([step.direction for step in steps], np.int64),
        node_features.vectors,
        node_features.digits,
        step_slots,
        node_slots,
        np.array([_get_shape_index(path) for path in paths]),
        np.array([path.constraint.mention + 1 if path.constraint else -1 for path in paths]),
        np.array([_compute_path_features(path, topic) for path in paths], np.float32),
    )


def _compute_word_features(
    question: ParsedQuestion,
    mentions: list[Mention],
    topic: Mention,
    positions: np.ndarray,
    mention_numbers: np.ndarray,
    topic_position: int,
) -> np.ndarray:
    topic_stems = extract_content_stems(
        "".join(question.index.graph.node_texts(topic.nodes[:1]))[:_MAX_TEXT_CHARACTERS]
    )
    features = np.zeros((len(positions), NUM_WORD_FEATURES), np.float32)
    features[:, 0] = np.array([0, *(mention.quality for mention in mentions)])[mention_numbers[positions]]
    features[:, 1] = question.is_capitalized[positions]
    features[:, 2] = [question.stems[position] in topic_stems for position in positions]
    features[:, CONTENT_FEATURE] = question.is_content[positions]
    features[:, 4] = np.sign(np.arange(len(positions)) - topic_position)
    is_capitalized = question.is_capitalized[topic.start : topic.stop].any()
    similarity = question.get_relation_similarity(topic.start, topic.stop)
    features[topic_position] = np.array(
        [0, is_capitalized, 0, 0, 0, topic.quality, similarity, topic.stop - topic.start > 1]
    )
    return features


def _compute_path_features(path: RelationPath, topic: Mention) -> list[float]:
    turns = [later == step.reversed() for step, later in zip(path.steps, path.steps[1:], strict=False)]
    is_back = path.num_ends <= len(topic.nodes) and set(path.ends.tolist()) <= set(topic.nodes)
    is_repeated = len({step.relation for step in path.steps}) < len(path.steps)
    return [*turns, *[False] * (MAX_STEPS - 1 - len(turns)), is_back, is_repeated]


def _get_shape_index(path: RelationPath) -> int:
    return MAX_STEPS * max(len(path.steps) - 1, 0) + (path.constraint.depth if path.constraint else 0)


@dataclass(frozen=True)
class PathBatch:
    """The fields of `MentionView`. Path fields are concatenated; the others are zero-padded to `[V, ...]`."""

    word_classes: Tensor
    word_vectors: Tensor
    word_features: Tensor
    word_mentions: Tensor
    relation_vectors: Tensor
    relation_forms: Tensor
    similarities: Tensor
    step_relations: Tensor
    step_directions: Tensor
    node_vectors: Tensor
    node_digits: Tensor
    path_steps: Tensor
    path_nodes: Tensor
    path_shapes: Tensor
    path_constraints: Tensor
    path_features: Tensor
    path_views: Tensor  # [P]

    @staticmethod
    def from_views(views: Sequence[MentionView], device: torch.device) -> "PathBatch":
        arrays = {"path_views": np.repeat(np.arange(len(views)), [len(view.path_shapes) for view in views])}
        for name in (field.name for field in fields(MentionView)):
            values = [getattr(view, name) for view in views]
            arrays[name] = np.concatenate(values) if name.startswith("path_") else _stack_padded(values)
        return PathBatch(**{name: torch.from_numpy(values).to(device) for name, values in arrays.items()})


def _stack_padded(arrays: list[np.ndarray]) -> np.ndarray:
    padded = np.zeros((len(arrays), *np.max([array.shape for array in arrays], axis=0).clip(1)), arrays[0].dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return padded
