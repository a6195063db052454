"""Evidence for the decoder and the user: paths as sentences, and the texts near a question."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from gofa.graphs.steps import is_in_sorted, subsample_evenly
from gofa.graphs.text import truncate_text
from gofa.retrieval.english import parse_phrase, verbalize_edge
from gofa.retrieval.graph_view import GraphView
from gofa.retrieval.names import has_description
from gofa.retrieval.paths import BACKWARD, EITHER, PathStep
from gofa.retrieval.question import ParsedQuestion

MAX_EVIDENCE_LINES = 12
_RANKED_NODES = 24
_SMALL_GRAPH_NODES, _SMALL_GRAPH_CHARACTERS = 5000, 200_000

Constraint = tuple[int, Sequence[int], PathStep]  # the nodes at a depth are one step from any of some other nodes


def select_likely_nodes(question: ParsedQuestion, nodes: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` of the sorted `nodes`: search hits first, then an evenly spaced sample."""
    if len(nodes) <= count:
        return nodes
    hits = np.array(list(question.search_hits), np.int32)
    ranked = dict.fromkeys([*hits[is_in_sorted(hits, nodes)].tolist(), *subsample_evenly(nodes, count).tolist()])
    return np.array(list(ranked)[:count])


class EvidenceBuilder:
    """Collects evidence lines and the nodes that they mention, in insertion order."""

    def __init__(self, question: ParsedQuestion, view: GraphView) -> None:
        self.question, self.view, self.graph = question, view, view.graph
        self.nodes: dict[int, None] = {}
        self._lines: dict[str, None] = {}
        self._omission = ""

    @property
    def lines(self) -> tuple[str, ...]:
        """At most `MAX_EVIDENCE_LINES`. If answers or edges were left out, the last line says how many."""
        return (*self._lines, self._omission) if self._omission else tuple(self._lines)

    @property
    def _capacity(self) -> int:
        return MAX_EVIDENCE_LINES - 1 - len(self._lines)

    def report_omitted(self, num_shown: int, count: int, noun: str) -> None:
        if num_shown < count and not self._omission:
            self._omission = f"({num_shown:,} of {count:,} {noun} are shown.)"

    def add_routes(
        self,
        steps: Sequence[PathStep],
        levels: list[np.ndarray],
        ends: Sequence[int],
        constraints: Sequence[Constraint] = (),
    ) -> None:
        """Add one line for each of the first `ends`, which are among `levels[-1]`: a walk along `steps` to it."""
        shown = ends[: self._capacity]
        for end in shown:
            route = [end]
            for step, level in zip(steps[::-1], levels[-2::-1], strict=True):
                route.insert(0, self._find_predecessor(route[0], step, level))
            sentences, others = [], []
            for depth, (step, (start, stop)) in enumerate(zip(steps, pairwise(route), strict=True), 1):
                sentences.append(self._verbalize_step(start, step, stop))
                for _, nodes, other_step in (constraint for constraint in constraints if constraint[0] == depth):
                    others.append(self._find_predecessor(stop, other_step, np.sort(nodes)))
                    sentences.append(self._verbalize_step(others[-1], other_step, stop))
            self.add_line(" ".join(dict.fromkeys(sentences)), [*route, *others])
        self.report_omitted(len(shown), len(levels[-1]), "results")

    def add_walks(self, walks: Sequence[Sequence[int]], count: int = 0) -> None:
        """Add one line for each of the first `walks`, which are sequences of adjacent nodes out of `count`."""
        shown = walks[: self._capacity]
        for walk in shown:
            sentences = []
            for start, stop in pairwise(walk):
                steps = self.view.get_edge_steps(start).items()
                code = min(code for code, ends in steps if is_in_sorted(np.array([stop]), ends)[0])
                sentences.append(self._verbalize_step(start, PathStep(code >> 1, code & 1), stop))
            self.add_line(" ".join(sentences), walk)
        self.report_omitted(len(shown), count, "results")

    def add_texts(self, nodes: Iterable[int]) -> None:
        """Add the texts of those `nodes` that have a description."""
        nodes = [node for node in nodes if not self.view.is_value(node)]
        for node, text in zip(nodes, self.graph.node_texts(nodes), strict=True):
            if has_description(text):
                self.add_line(truncate_text(text), [node])

    def add_neighborhood(self, topics: Sequence[int]) -> None:
        """Add the edges of `topics` that match the question best, and the texts of their end nodes."""
        question, edges, num_edges = self.question, list[tuple[int, int, int]](), 0
        for topic in topics:
            groups = self.view.get_edge_steps(topic)
            num_edges += sum(map(len, groups.values()))
            codes = [code for code in groups if code >> 1 in question.columns]
            codes = sorted(codes, key=self._get_step_score, reverse=True)[:MAX_EVIDENCE_LINES]
            nodes_per_step = max(_RANKED_NODES // max(len(codes) * len(topics), 1), 1)
            for code in codes:
                ends = select_likely_nodes(question, groups[code], nodes_per_step).tolist()
                edges += [(topic, code, end) for end in ends]
        cosines = question.index.vectors.embed_nodes([end for _, _, end in edges]) @ question.vector if edges else []
        scores = [self._get_step_score(code) + cosine for (_, code, _), cosine in zip(edges, cosines, strict=True)]
        is_labeled = self.graph.num_relations != 1 or parse_phrase(self.graph.get_relation(0).name)
        num_shown = 0
        for topic, code, end in (edges[index] for index in np.argsort(np.negative(scores), kind="stable")):
            num_shown += self._capacity > 0
            if is_labeled or not has_description(self.graph.node_texts([end])[0]):
                self.add_line(self._verbalize_step(topic, PathStep(code >> 1, code & 1), end), [topic, end])
            self.add_texts([end])
        self.report_omitted(num_shown, num_edges, "edges")

    def find_nearest_nodes(self) -> list[int]:
        """Return the nodes that are search hits or whose texts are near the question, best first.

        All nodes of a small graph are embedded, and only the top search hits of a large one.
        """
        question, graph, hits = self.question, self.graph, self.question.search_hits
        num_characters = graph.num_nodes * graph.header.text_lengths["mean"]
        is_small = graph.num_nodes <= _SMALL_GRAPH_NODES and num_characters <= _SMALL_GRAPH_CHARACTERS
        nodes = np.arange(graph.num_nodes) if is_small else np.array(list(hits)[:_RANKED_NODES], np.int64)
        cosines, best = question.index.vectors.embed_nodes(nodes) @ question.vector, max(hits.values(), default=1)
        scores = cosines + [hits.get(node, 0) / best / 2 for node in nodes.tolist()]
        is_near = (cosines >= question.config.text_cosine) | (scores > cosines)
        return nodes[is_near][np.argsort(-scores[is_near], kind="stable")].tolist()

    def add_line(self, line: str, nodes: Iterable[int]) -> None:
        if self._capacity > 0:
            self._lines[line] = None
            self.nodes |= dict.fromkeys(node for node in nodes if not self.view.is_value(node))

    def _get_step_score(self, code: int) -> float:
        return float(self.question.relation_scores[:, self.question.columns[code >> 1]].max())

    def _find_predecessor(self, end: int, step: PathStep, level: np.ndarray) -> int:
        smaller, larger = sorted((self.view.follow_steps(np.array([end]), step.reversed().codes), level), key=len)
        return int(smaller[is_in_sorted(smaller, larger)][0])

    def _verbalize_step(self, start: int, step: PathStep, end: int) -> str:
        is_backward, name = step.direction == BACKWARD, self.view.schema.get_relation_name(step.relation)
        if step.direction == EITHER:
            is_backward = not is_in_sorted(np.array([end]), self.view.follow_steps(np.array([start]), step.codes[:1]))[
                0
            ]
        source, target = self.view.get_names([end, start] if is_backward else [start, end])
        if self.view.is_value(end):
            return f"The {name} of {source} is {truncate_text(target)}."
        return verbalize_edge(source, truncate_text(name), target)
