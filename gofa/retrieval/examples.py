"""Weak supervision from questions and answers: the gold paths are those whose end nodes best match the answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from gofa.graphs.steps import is_in_sorted
from gofa.retrieval.features import MentionView, PathBatch, build_views
from gofa.retrieval.graph_view import GraphView
from gofa.retrieval.intents import link_question
from gofa.retrieval.paths import RelationPath, find_paths
from gofa.retrieval.result import RetrieverExample
from gofa.retrieval.retriever import Retriever
from gofa.retrieval.scorer import PathScorer

RIGHT, PARTLY_RIGHT, WRONG = 1, 0, -1
_NUM_RIGHT, _NUM_TOP_NEGATIVES, _NUM_PATHS = 6, 16, 32
_ABSENT_WEIGHT = 0.5
_MASKED_LOGIT = -1e4
_CHUNK_SIZE = 16  # questions of similar length, to minimize padding


@dataclass(frozen=True)
class EncodedExample:
    """`grades` has one entry per path of `views`. `is_open` marks a question whose answer is not a node.

    `uses_lexicon` scales the lexicon's traits and pair scores. This dropout trains the scorer for unseen words, and
    for encoders without a lexicon.
    """

    views: list[MentionView]
    grades: np.ndarray
    is_open: bool
    uses_lexicon: tuple[float, float] = (1, 1)


def encode_example(example: RetrieverExample, retriever: Retriever, rng: np.random.Generator) -> EncodedExample | None:
    """Select gold paths, the top negatives and random negatives. Return None if no path reaches an answer."""
    question = retriever.parse_question(example.graph, example.question)
    linked, view = link_question(question, example.about, example.hidden), GraphView(question.index, example.hidden)
    if example.answers is None and (linked.intent.is_count or linked.intent.is_yes_no):
        return None  # computed from a rewritten question, which must not be learned as open
    question, mentions = linked.question, linked.mentions
    paths = find_paths(question, mentions, view)
    grades = _grade_paths(paths, example)
    right, others = np.flatnonzero(grades == RIGHT), np.flatnonzero(grades != RIGHT)
    if example.answers and not len(right):
        return None
    sampled = [*right[:_NUM_RIGHT], *others[:_NUM_TOP_NEGATIVES], *rng.permutation(others[_NUM_TOP_NEGATIVES:])]
    selected = [(paths[index], grades[index]) for index in sampled[: 2 if example.answers is None else _NUM_PATHS]]
    if example.num_steps and len(right):
        path_keys = {(path.mention, path.steps, path.constraint) for path in paths}
        negatives = [
            (p, grade)
            for p, grade in _generate_hard_negatives(paths[right[0]])
            if (p.mention, p.steps, p.constraint) not in path_keys
        ]
        selected = [*selected[: _NUM_PATHS - len(negatives)], *negatives]
    selected.sort(key=lambda pair: pair[0].mention)
    views = build_views(question, mentions, [path for path, _ in selected], view)
    grades = np.array([grade for _, grade in selected] or [PARTLY_RIGHT])
    return EncodedExample(views, grades, example.answers is None)


def _grade_paths(paths: list[RelationPath], example: RetrieverExample) -> np.ndarray:
    """A path with a gap may be the right reading of a question without an answer, or the gold path's inverse."""
    has_gap = np.array([bool(path.gap) for path in paths], bool)
    if not example.answers:
        return np.where(has_gap, PARTLY_RIGHT, WRONG)
    expected, ends = set(example.answers), [path.ends[: 0 if path.gap else None] for path in paths]
    sizes, shared = np.array(list(map(len, ends))), np.array([_count_shared(expected, nodes) for nodes in ends])
    f1, grades = 2 * shared / (len(expected) + sizes), np.full(len(paths), WRONG)
    if example.num_steps:
        grades[f1 == 1] = PARTLY_RIGHT
        grades[(f1 == 1) & np.array([len(path.steps) == example.num_steps for path in paths], bool)] = RIGHT
    elif shared.any():
        # Users often list one answer of several, so a path whose few ends include all that they list is not wrong.
        grades[(shared == len(expected)) & (sizes < 4 * len(expected))] = PARTLY_RIGHT
        grades[f1 == f1.max()] = RIGHT
    gold_relations = [paths[index].relations for index in np.flatnonzero(grades == RIGHT)]
    grades[has_gap & np.array([path.relations in gold_relations for path in paths], bool)] = PARTLY_RIGHT
    return grades


def _generate_hard_negatives(path: RelationPath) -> Iterator[tuple[RelationPath, int]]:
    """Yield `path` with one step reversed, two steps swapped, or one step removed, each with its grade.

    The first two kinds are `PARTLY_RIGHT`: they must score below the gold path, but may score above "no path".
    """
    steps = path.steps
    for index, step in enumerate(steps):
        before, after = steps[:index], steps[index + 1 :]
        yield path._replace(steps=(*before, step.reversed(), *after)), PARTLY_RIGHT
        if after:
            yield path._replace(steps=(*before, after[0], step, *after[1:])), PARTLY_RIGHT
        if after and not path.constraint:
            yield (
                path._replace(steps=(*before, *after), samples=path.samples[:index] + path.samples[index + 1 :]),
                WRONG,
            )


def _count_shared(expected: set[int], ends: np.ndarray) -> int:
    return (
        len(expected.intersection(ends.tolist()))
        if len(ends) < 256
        else is_in_sorted(np.array([*expected]), ends).sum()
    )


def compute_loss_sum(scorer: PathScorer, examples: Sequence[EncodedExample]) -> Tensor:
    """Sum the negative log-likelihood of the gold paths, and that of "no path" when the gold paths are masked."""
    ordered = sorted(examples, key=lambda example: max(len(view.word_classes) for view in example.views))
    chunks = (ordered[start : start + _CHUNK_SIZE] for start in range(0, len(ordered), _CHUNK_SIZE))
    return torch.stack([_compute_chunk_loss(scorer, chunk) for chunk in chunks]).sum()


def _compute_chunk_loss(scorer: PathScorer, examples: Sequence[EncodedExample]) -> Tensor:
    device = scorer.lexicon.words.device
    num_views = torch.tensor([len(example.views) for example in examples], device=device)
    uses_lexicon = torch.tensor(
        [example.uses_lexicon for example in examples for _ in example.views], device=device
    ).float()
    scores, open_logits, *_ = scorer(
        PathBatch.from_views([view for example in examples for view in example.views], device), uses_lexicon
    )
    rows = pad_sequence(list(scores.split([len(example.grades) for example in examples])), True, _MASKED_LOGIT)
    grades = pad_sequence([torch.from_numpy(example.grades) for example in examples], True, PARTLY_RIGHT).to(device)
    is_open = torch.tensor([example.is_open for example in examples], device=device)

    right = rows.masked_fill(grades != RIGHT, _MASKED_LOGIT).logsumexp(1)
    others = rows.masked_fill(grades == RIGHT, _MASKED_LOGIT).logsumexp(1)
    wrong = rows.masked_fill(grades != WRONG, _MASKED_LOGIT).logsumexp(1)
    absent = functional.softplus(wrong)
    present = functional.softplus(functional.softplus(others) - right) + _ABSENT_WEIGHT * absent
    paths = torch.where((grades == RIGHT).any(1), present, absent) * ~is_open
    open_losses = functional.binary_cross_entropy_with_logits(
        open_logits, is_open.repeat_interleave(num_views).float(), reduction="none"
    )
    return paths.sum() + (open_losses / num_views.repeat_interleave(num_views)).sum()
