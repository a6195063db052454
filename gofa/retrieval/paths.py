"""Beam search for the relation paths that start at a question's mentions.

The beam keeps the paths whose relation names cover most of the question's words; `PathScorer` then ranks them.
A second beam keeps paths that the schema allows but that lack an edge here, so that the best reading of a question does
not depend on which facts exist.
"""

import heapq
from collections.abc import Iterator
from enum import IntEnum
from itertools import permutations
from typing import NamedTuple

import numpy as np

from gofa.graphs.steps import StepGroups, is_in_sorted, sort_unique, subsample_evenly
from gofa.graphs.text import humanize_relation
from gofa.retrieval.english import extract_content_stems
from gofa.retrieval.entity_linking import Mention
from gofa.retrieval.graph_view import GraphView
from gofa.retrieval.question import ParsedQuestion

MAX_STEPS = 3
FORWARD, BACKWARD, EITHER = range(3)
_BEAMS = ((32, 12), (64, 24), (96, 0))  # per path length: the beam width, and how many paths are extended
_EMPTY_BEAMS = ((8, 4), (16, 6), (16, 0))  # the same for paths that lack an edge
_EMPTY_PREFIXES, _EMPTY_RELATIONS = 6, 3
_CONSTRAINED_PATHS, _CONSTRAINT_STEPS, _MAX_INTERSECTED_NODES = 6, 4, 1 << 15
_FRONTIER_NODES, _FRONTIER_HUBS = 64, 4
_FREE_TEXTS_PER_STEP, _FREE_TEXTS_SCANNED, _MAX_FREE_TEXTS = 32, 2000, 192
_NOISE, _STEP_COST = 0.15, 0.2


class PathStep(NamedTuple):
    relation: int
    direction: int

    @property
    def codes(self) -> tuple[int, ...]:
        """The step codes that `RelationWalker` uses: one per direction."""
        return tuple(2 * self.relation + way for way in (FORWARD, BACKWARD) if self.direction in (way, EITHER))

    def reversed(self) -> "PathStep":
        return self if self.direction == EITHER else PathStep(self.relation, 1 - self.direction)


class PathConstraint(NamedTuple):
    """Keeps only those nodes after `depth` steps that `step` also reaches from the mention with index `mention`."""

    mention: int
    step: PathStep
    depth: int


class Gap(IntEnum):
    """Whether a path lacks an edge, and if so whether nodes like those before the gap have such an edge elsewhere."""

    NONE = 0
    PLAUSIBLE = 1
    IMPLAUSIBLE = 2


class RelationPath(NamedTuple):
    """A sequence of steps from the mention with index `mention`.

    `end_chunks` are the end nodes that the search visited, `coverage` is `[W]` with each word's best relation score,
    and `samples` has one node after each step. After a `gap`, both are exemplars of the step's ends, not answers.
    """

    mention: int
    steps: tuple[PathStep, ...]
    end_chunks: list[np.ndarray]
    coverage: np.ndarray
    beam_score: float
    constraint: PathConstraint | None = None
    samples: tuple[int, ...] = ()
    gap: Gap = Gap.NONE

    @property
    def relations(self) -> list[int]:
        """Those of the steps, then the constraint's."""
        return [step.relation for step in (*self.steps, *([self.constraint.step] if self.constraint else []))]

    @property
    def ends(self) -> np.ndarray:
        return self.end_chunks[0] if len(self.end_chunks) == 1 else sort_unique(np.concatenate(self.end_chunks))

    @property
    def num_ends(self) -> int:
        """An upper bound, since chunks may overlap."""
        return sum(map(len, self.end_chunks))


def find_paths(question: ParsedQuestion, mentions: list[Mention], view: GraphView) -> list[RelationPath]:
    """Return the candidate paths from `mentions`, with and without a gap, by descending beam score."""
    search, no_coverage = _BeamSearch(question, mentions, view), np.zeros(len(question.words))
    level = [
        RelationPath(index, (), [np.array(sorted(mention.nodes), np.int32)], no_coverage, mention.quality)
        for index, mention in enumerate(mentions)
    ]
    results, first_steps, empty_level = list[RelationPath](), list[RelationPath](), list[RelationPath]()
    for (width, num_extended), (empty_width, num_empty_extended) in zip(_BEAMS, _EMPTY_BEAMS, strict=True):
        empty_level = search.extend_paths(empty_level, empty_width) + search.extend_over_gaps(level[:_EMPTY_PREFIXES])
        groups = ([path for path in level if path.mention == index] for index in range(len(mentions)))
        level = [longer for group in groups for longer in search.extend_paths(group, width)]
        first_steps = first_steps or list(level)
        constrained = search.constrain_paths(level, first_steps) if num_extended else []
        level = _select_top_paths(level + [path for path in constrained if not path.gap], width)
        empty_level = _select_top_paths(empty_level + [path for path in constrained if path.gap], empty_width)
        results += level + empty_level
        level, empty_level = level[:num_extended], empty_level[:num_empty_extended]
    return _select_top_paths(results, len(results))


def _select_top_paths(paths: list[RelationPath], count: int) -> list[RelationPath]:
    return heapq.nlargest(count, paths, key=lambda path: path.beam_score)


class _Extensions(NamedTuple):
    """The relations that can extend `path`, with the coverage and the beam score of each extension."""

    path: RelationPath
    relations: list[int]
    coverage: np.ndarray
    beam_scores: np.ndarray

    def build_path(self, row: int, step: PathStep, chunks: list[np.ndarray], gap: Gap = Gap.NONE) -> RelationPath:
        path = self.path
        return RelationPath(
            path.mention, (*path.steps, step), chunks, self.coverage[row], self.beam_scores[row], path.constraint,
            (*path.samples, int(chunks[0][0])), gap or path.gap,
        )  # fmt: skip


class _BeamSearch:
    def __init__(self, question: ParsedQuestion, mentions: list[Mention], view: GraphView) -> None:
        self.question, self.mentions, self.view, self.schema = question, mentions, view, view.schema
        self._outside_mention = np.ones((len(mentions), len(question.words)), np.float32)
        for row, mention in zip(self._outside_mention, mentions, strict=True):
            row[mention.start : mention.stop] = 0

    def extend_paths(self, paths: list[RelationPath], count: int) -> list[RelationPath]:
        """Return the `count` best one-step extensions of `paths`. The others, possibly thousands, are never built."""
        groups = [self._get_step_groups(path) for path in paths]
        extensions = list(map(self._score_extensions, paths, map(self._select_relations, groups)))
        beam_scores = np.concatenate([np.zeros(0), *(extension.beam_scores for extension in extensions)])
        path_indices = np.repeat(np.arange(len(extensions)), [len(extension.relations) for extension in extensions])
        offsets, results = path_indices.searchsorted(path_indices), list[RelationPath]()
        for index in np.argsort(-beam_scores, kind="stable").tolist():
            if len(results) >= count:
                break
            extension, row = extensions[path_indices[index]], index - offsets[index]
            steps = self._iterate_steps(extension.relations[row], groups[path_indices[index]])
            results += [extension.build_path(row, step, chunks) for step, chunks in steps]
        return results

    def extend_over_gaps(self, paths: list[RelationPath]) -> list[RelationPath]:
        """Extend `paths` by the best-matching steps that their ends lack, continuing from exemplars of those steps."""
        results = []
        for path in (path for path in paths if not self.view.is_value(path.end_chunks[0][0])):
            codes = {code for group in self._get_step_groups(path) for code in group}
            extension = self._score_extensions(path, self.schema.vocabulary)
            for row in np.argsort(-extension.beam_scores, kind="stable")[:_EMPTY_RELATIONS].tolist():
                for step in self._list_directions(extension.relations[row]):
                    if codes.isdisjoint(step.codes) and len(ends := self._get_exemplar_ends(step)):
                        gap = Gap.PLAUSIBLE if self._is_plausible(path, codes, step) else Gap.IMPLAUSIBLE
                        results.append(extension.build_path(row, step, [ends], gap))
        return results

    def _is_plausible(self, path: RelationPath, codes: set[int], step: PathStep) -> bool:
        """Whether `step` leaves from nodes of the same type as the ends of `path`, or with some of their `codes`."""
        schema = self.schema
        if (end_type := schema.get_types(path.end_chunks[0][:1])[0]) >= 0:
            return any(end_type in schema.get_types(schema.get_exemplars(code)) for code in step.codes)
        edge_codes = {code for code in codes if not schema.is_attribute(code >> 1)}
        return not edge_codes or any(edge_codes & schema.get_profile(code) for code in step.codes)

    def _list_directions(self, relation: int) -> list[PathStep]:
        if self.schema.is_attribute(relation):
            return [PathStep(relation, FORWARD)]
        if not self.view.is_directed or self.schema.is_symmetric(relation):
            return [PathStep(relation, EITHER)]
        return [PathStep(relation, FORWARD), PathStep(relation, BACKWARD)]

    def _get_exemplar_ends(self, step: PathStep) -> np.ndarray:
        code = step.codes[0]
        if self.schema.is_attribute(step.relation):
            return self.view.follow_steps(self.schema.get_exemplars(code)[:1], step.codes)
        return self.schema.get_exemplars(code ^ 1)

    def _get_step_groups(self, path: RelationPath) -> list[StepGroups]:
        if path.num_ends <= _FRONTIER_NODES:
            return self.view.get_step_groups(path.ends, _FRONTIER_HUBS)
        nodes_per_chunk = max(_FRONTIER_NODES // len(path.end_chunks), 1)
        frontier = np.concatenate([subsample_evenly(chunk, nodes_per_chunk) for chunk in path.end_chunks])
        return self.view.get_step_groups(sort_unique(frontier), _FRONTIER_HUBS)

    def _score_extensions(self, path: RelationPath, relations: list[int]) -> _Extensions:
        columns = [self.question.columns[relation] for relation in relations]
        scores = np.maximum(self.question.relation_scores.T[columns] - _NOISE, 0) * self._outside_mention[path.mention]
        coverage = np.maximum(path.coverage, scores)
        # A word that an earlier step has covered still counts for a little, as "grandparent" is two steps.
        gains = (coverage - path.coverage).sum(1) + scores.max(1) / 4 - _STEP_COST
        return _Extensions(path, relations, coverage, path.beam_score + gains)

    def _iterate_steps(self, relation: int, groups: list[StepGroups]) -> Iterator[tuple[PathStep, list[np.ndarray]]]:
        """Yield each direction, and `EITHER` if both exist, since a symmetric relation may be stored once per pair."""
        chunks = {code: [group[code] for group in groups if code in group] for code in PathStep(relation, EITHER).codes}
        steps = self._list_directions(relation)
        if len(steps) == 2 and all(chunks.values()):
            steps.append(PathStep(relation, EITHER))
        for step in steps:
            if ends := [chunk for code in step.codes for chunk in chunks[code]]:
                yield step, ends

    def _select_relations(self, groups: list[StepGroups]) -> list[int]:
        """If edges have free texts, embed only those that share most words with the question."""
        question, relations = self.question, sorted({code >> 1 for group in groups for code in group})
        unscored = [relation for relation in relations if relation not in question.columns]
        if not unscored:
            return relations
        capacity = max(min(_FREE_TEXTS_PER_STEP, _MAX_FREE_TEXTS - len(question.columns)), 0)
        if len(unscored) > capacity > 0:
            stems = set(question.stems)

            def count_shared_stems(relation: int) -> int:
                return len(stems & extract_content_stems(humanize_relation(self.schema.get_relation_name(relation))))

            unscored = subsample_evenly(np.array(unscored), _FREE_TEXTS_SCANNED).tolist()
            unscored.sort(key=count_shared_stems, reverse=True)
        question.add_relations(unscored[:capacity])
        return [relation for relation in relations if relation in question.columns]

    def constrain_paths(self, paths: list[RelationPath], first_steps: list[RelationPath]) -> list[RelationPath]:
        """Return the best of `paths`, each intersected with one step from another mention."""
        results: list[RelationPath] = []
        for mention, other in permutations(range(len(self.mentions)), 2):
            other_paths = _select_top_paths([path for path in first_steps if path.mention == other], _CONSTRAINT_STEPS)
            unconstrained = [path for path in paths if path.mention == mention and not path.constraint]
            for path in _select_top_paths(unconstrained, _CONSTRAINED_PATHS):
                results += filter(None, (self._constrain_path(path, other_path) for other_path in other_paths))
        return results

    def _constrain_path(self, path: RelationPath, other_path: RelationPath) -> RelationPath | None:
        """An empty intersection is a gap, provided that the ends of `path` have such edges to other nodes."""
        step, shared = other_path.steps[0], _intersect_chunks(path.end_chunks, other_path.end_chunks)
        if self.schema.is_attribute(step.relation):
            return None
        if not len(shared):
            codes = {code for group in self._get_step_groups(path) for code in group}
            if codes.isdisjoint(step.reversed().codes):
                return None
        coverage = np.maximum(path.coverage, other_path.coverage)
        gain = (coverage - path.coverage).sum() + self.mentions[other_path.mention].quality / 2
        return path._replace(
            end_chunks=[shared] if len(shared) else path.end_chunks,
            coverage=coverage,
            beam_score=path.beam_score + gain,
            constraint=PathConstraint(other_path.mention, step, len(path.steps)),
            gap=Gap.NONE if len(shared) else Gap.PLAUSIBLE,
        )


def _intersect_chunks(chunks: list[np.ndarray], others: list[np.ndarray]) -> np.ndarray:
    pairs = (sorted((chunk, other), key=len) for chunk in chunks for other in others)
    samples = ((subsample_evenly(smaller, _MAX_INTERSECTED_NODES), larger) for smaller, larger in pairs)
    return sort_unique(np.concatenate([smaller[is_in_sorted(smaller, larger)] for smaller, larger in samples]))
