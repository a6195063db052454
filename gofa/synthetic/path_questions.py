"""Generates questions about random paths of a graph from its relation names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gofa.graphs.adjacency import Hidden
from gofa.graphs.graph import Graph
from gofa.graphs.steps import RelationWalker, is_in_sorted
from gofa.graphs.text import extract_name
from gofa.retrieval.english import Phrase, parse_phrase
from gofa.retrieval.paths import BACKWARD, EITHER, FORWARD, MAX_STEPS, PathStep
from gofa.synthetic.grammar import ANY_TYPE, TOPIC, StepVerbalizer, draw_item

_STEP_SHARES = (0.35, 0.53, 0.12)
_CONSTRAINT_SHARE, _OPEN_SHARE, _IDIOM_SHARE, _TURN_SHARE, _NOUNS_SHARE = 0.09, 0.1, 0.35, 0.25, 0.3
_DOUBLE_SHARE, _PEER_SHARE, _CONTAINER_SHARE, _IMPLICIT_SHARE = 0.33, 0.2, 0.6, 0.25
_KIND_SHARE, _CONTRACTED_SHARE, _PADDED_SHARE, _TERSE_SHARE = 0.2, 0.3, 0.12, 0.1
_CONTAINMENT_PHRASES = frozenset({"in", "located in", "based in", "part of", "belongs to"})
_PADDINGS = (
    *("hey, {}", "hi, {}", "ok so {}", "so {}", "and {}", "quick question: {}", "just curious, {}", "sorry, {}"),
    *("do you know {}", "can you tell me {}", "please tell me {}", "could you check {}", "i forgot, {}", "{} please"),
    *("{} again", "{} now", "{} right now", "{} these days", "{} exactly", "{} currently", "{} at the moment"),
    *("{} originally", "{} anyway", "{}, thanks", "according to the graph, {}", "{} in this data", "{} today"),
)
_MAX_ANSWERS = 20
_ABOUT_ONE = (
    *("tell me about {x}", "what is {x}", "who is {x}", "describe {x}", "summarise {x}", "what is {x} about"),
    *("what do you know about {x}", "explain {x}", "what does {x} mean", "why is {x} important"),
    *("write a sentence about {x}", "give a summary of {x}", "how does {x} work", "what can you say about {x}"),
)
_ABOUT_TWO = (
    *("how are {x} and {y} related", "what is the relation between {x} and {y}", "compare {x} and {y}"),
    *("is {x} connected to {y}", "how does {x} differ from {y}", "what is the shortest path from {x} to {y}"),
)


@dataclass(frozen=True)
class RelationWording:
    """The phrasings of one relation. An idiom is a whole question for the edge's target, with `{x}` for its source.

    `doubles` express two steps of the relation ("grandparent"), and `peers` a step and its inverse ("colleague").
    """

    phrases: Sequence[Phrase]
    source_types: Sequence[str] = ANY_TYPE
    target_types: Sequence[str] = ANY_TYPE
    idioms: Sequence[str] = ()
    is_symmetric: bool = False
    doubles: Sequence[Phrase] = ()
    peers: Sequence[Phrase] = ()


@dataclass(frozen=True)
class PathQuestion:
    """`answers` are node indices, or None if the answer is not a node."""

    text: str
    answers: list[int] | None
    topic: int
    relations: frozenset[int] = frozenset()
    num_steps: int | None = None


@dataclass
class _PartialQuestion:
    """`text` describes `nodes`. With `prefers_nouns` it uses possessives where possible: "Ann's boss's age"."""

    text: str
    nodes: np.ndarray
    prefers_nouns: bool
    steps: list[PathStep] = field(default_factory=list)
    constraint: PathStep | None = None


class PathQuestionWriter:
    """`wordings` has one entry per relation. Without it, each relation is phrased by its own name."""

    def __init__(self, graph: Graph, hidden: Hidden, wordings: Sequence[RelationWording] | None = None) -> None:
        self.graph, self.hidden, self.walker, self._wordings = graph, hidden, RelationWalker(graph, hidden), wordings

    def write(self, topic: int, rng: np.random.Generator, name: str = "") -> PathQuestion | None:
        """Write a question about a random walk from `topic`. Return None at a dead end, or for too many answers."""
        draft = _PartialQuestion(TOPIC, np.array([topic]), prefers_nouns=rng.random() < _NOUNS_SHARE)
        num_phrases = 1 + int(rng.choice(len(_STEP_SHARES), p=_STEP_SHARES))
        constraint_depth = rng.integers(min(num_phrases, 2)) if rng.random() < _CONSTRAINT_SHARE else None
        is_open = rng.random() < _OPEN_SHARE and constraint_depth is None
        for depth in range(num_phrases):
            available, is_last = self._list_steps(draft.nodes), depth == num_phrases - 1
            preferred = [step for step in available if draft.prefers_nouns and self._has_noun(step)] or available
            if (step := _draw_step(preferred, draft.steps[-1] if draft.steps else None, rng)) is None:
                return None
            self._follow_step(draft, step)
            verbalizer = self._draw_verbalizer(step, rng, draft.prefers_nouns)
            has_room = constraint_depth is None and len(draft.steps) + num_phrases - depth <= MAX_STEPS
            if is_last and is_open:
                draft.text = self._write_open_question(
                    verbalizer, draft.text, draw_item(draft.nodes.tolist(), rng), rng
                )
            elif depth == constraint_depth and (constraint := self._draw_constraint(draft.nodes, topic, rng)):
                other, draft.constraint, draft.nodes = constraint
                draft.text = self._write_constraint(
                    verbalizer, draft.text, draft.constraint, self._draw_name(other, rng), step, is_last, rng
                )
            elif not depth and not is_last and self._is_kind(topic, step, available) and rng.random() < _KIND_SHARE:
                draft.text = f"the {TOPIC}"
            elif not (has_room and self._write_two_steps(draft, verbalizer, is_last, rng)):
                draft.text = self._write_step(draft.text, verbalizer, step, available, is_last, rng)
            if not len(draft.nodes):
                return None
        text = add_typing_noise(draft.text.replace(TOPIC, name or self._draw_name(topic, rng)), rng)
        if is_open:
            return PathQuestion(text, None, topic)
        if len(draft.nodes) > _MAX_ANSWERS:
            return None
        relations = frozenset(step.relation for step in (*draft.steps, draft.constraint) if step)
        return PathQuestion(text, draft.nodes.tolist(), topic, relations, len(draft.steps))

    def _follow_step(self, draft: _PartialQuestion, step: PathStep) -> None:
        draft.nodes = self.walker.follow_steps(draft.nodes, step.codes)
        draft.steps.append(step)

    def _is_kind(self, topic: int, step: PathStep, available: list[PathStep]) -> bool:
        """Whether the topic can stand for what leads to it, as "the nurse" does for whoever has that job."""
        return available == [step] and step.direction == BACKWARD and self.graph.node_texts([topic])[0].islower()

    def _has_noun(self, step: PathStep) -> bool:
        phrases = self._get_wording(step.relation).phrases
        return any(StepVerbalizer(phrase, step.direction != BACKWARD).is_noun for phrase in phrases)

    def _write_step(
        self,
        start: str,
        verbalizer: StepVerbalizer,
        step: PathStep,
        available: list[PathStep],
        is_last: bool,
        rng: np.random.Generator,
    ) -> str:
        wording = self._get_wording(step.relation)
        is_implied_by_type = wording.source_types != wording.target_types and not any(
            other != step and verbalizer.node_types == self._get_end_types(other) for other in available
        )
        if is_implied_by_type and rng.random() < _IMPLICIT_SHARE / (1 + 3 * is_last):
            return verbalizer.write_implicit_step(start, is_last, rng)
        if not is_last:
            return verbalizer.write_noun_phrase(start, rng)
        if wording.idioms and step.direction != BACKWARD and rng.random() < _IDIOM_SHARE:
            return verbalizer.fill_template(draw_item(wording.idioms, rng), start, rng)
        return verbalizer.write_question(start, rng)

    def _write_two_steps(
        self, draft: _PartialQuestion, verbalizer: StepVerbalizer, is_last: bool, rng: np.random.Generator
    ) -> bool:
        """At random, take a second step that one phrase expresses together with the last. Return whether it did."""
        step, wording = draft.steps[-1], self._get_wording(draft.steps[-1].relation)
        doubles = [phrase for phrase in wording.doubles if phrase.is_reversed == (step.direction == BACKWARD)]
        if doubles and rng.random() < _DOUBLE_SHARE:
            next_step, verbalizer = step, replace(verbalizer, phrase=draw_item(doubles, rng))
        elif wording.peers and step.direction == FORWARD and rng.random() < _PEER_SHARE:
            next_step, verbalizer = (
                step.reversed(),
                StepVerbalizer(draw_item(wording.peers, rng), True, wording.source_types),
            )
        else:
            return is_last and rng.random() < _CONTAINER_SHARE and self._write_container_question(draft, rng)
        self._follow_step(draft, next_step)
        draft.text = (
            verbalizer.write_question(draft.text, rng) if is_last else verbalizer.write_noun_phrase(draft.text, rng)
        )
        return True

    def _write_container_question(self, draft: _PartialQuestion, rng: np.random.Generator) -> bool:
        for step in self._list_steps(draft.nodes):
            wording = self._get_wording(step.relation)
            is_outward = step.direction == FORWARD and any(
                phrase.text in _CONTAINMENT_PHRASES for phrase in wording.phrases
            )
            verbalizers = (self._draw_verbalizer(draft.steps[-1], rng) for _ in range(4 * is_outward))
            if text := next(
                filter(
                    None,
                    (
                        verbalizer.write_container_question(draft.text, wording.target_types, rng)
                        for verbalizer in verbalizers
                    ),
                ),
                None,
            ):
                self._follow_step(draft, step)
                draft.text = text
                return True
        return False

    def _get_wording(self, relation: int) -> RelationWording:
        if self._wordings:
            return self._wordings[relation]
        phrase = parse_phrase(self.graph.get_relation(relation).name)
        return RelationWording([phrase] if phrase else [])

    def _draw_name(self, node: int, rng: np.random.Generator) -> str:
        name = extract_name(self.graph.node_texts([node])[0])
        return name.replace("_", " ") if rng.random() < 0.5 else name

    def _list_steps(self, nodes: np.ndarray) -> list[PathStep]:
        """Return the steps from `nodes` whose relations can be phrased."""
        steps = []
        for code in list(self.walker.get_steps(nodes[:_MAX_ANSWERS]))[:256]:
            if (wording := self._get_wording(code >> 1)).phrases:
                steps.append(
                    PathStep(code >> 1, EITHER if wording.is_symmetric or not self.walker.is_directed else code & 1)
                )
        return steps

    def _get_end_types(self, step: PathStep) -> Sequence[str]:
        wording = self._get_wording(step.relation)
        return wording.source_types if step.direction == BACKWARD else wording.target_types

    def _draw_verbalizer(self, step: PathStep, rng: np.random.Generator, prefers_nouns: bool = False) -> StepVerbalizer:
        is_forward = step.direction == FORWARD or (step.direction == EITHER and rng.random() < 0.5)
        phrases, node_types = self._get_wording(step.relation).phrases, self._get_end_types(step)
        verbalizers = [
            StepVerbalizer(draw_item(phrases, rng), is_forward, node_types) for _ in range(8 if prefers_nouns else 3)
        ]
        return max(verbalizers, key=lambda verbalizer: (prefers_nouns and verbalizer.is_noun, verbalizer.is_natural))

    def _draw_constraint(
        self, nodes: np.ndarray, topic: int, rng: np.random.Generator
    ) -> tuple[int, PathStep, np.ndarray] | None:
        """Return another node, its step to some of `nodes`, and those nodes."""
        end = np.array([draw_item(nodes.tolist(), rng)])
        if (back := _draw_step(self._list_steps(end), None, rng)) is None:
            return None
        other = draw_item(self.walker.follow_steps(end, back.codes).tolist(), rng)
        reached = self.walker.follow_steps(np.array([other]), back.reversed().codes)
        return None if other == topic else (other, back.reversed(), nodes[is_in_sorted(nodes, reached)])

    def _write_constraint(
        self,
        verbalizer: StepVerbalizer,
        start: str,
        other_step: PathStep,
        other: str,
        step: PathStep,
        is_last: bool,
        rng: np.random.Generator,
    ) -> str:
        if other_step == step and rng.random() < 0.7:
            both = draw_item(["both {} and {}", "{} and {}"], rng).format(start, other)
            if is_last and rng.random() < 0.25:
                return verbalizer.fill_template(
                    draw_item(["what do {x} have in common", "{wh} do {x} share"], rng), f"{start} and {other}", rng
                )
            return verbalizer.write_question(both, rng) if is_last else verbalizer.write_noun_phrase(both, rng)
        other_verbalizer = self._draw_verbalizer(other_step, rng)
        predicates = [verbalizer.write_predicate(start, rng), other_verbalizer.write_predicate(other, rng)]
        first, second = predicates if rng.random() < 0.5 else predicates[::-1]
        if not is_last:
            return verbalizer.fill_template("the {sort} {that} {x}", f"{first} and {second}", rng)
        if rng.random() < 0.5:
            narrowed = verbalizer.write_noun_phrase(start, rng).removeprefix("the ")
            which, also = draw_item(["which", "what", "which of the"], rng), draw_item(["", "", "also "], rng)
            return f"{which} {narrowed} {also}{predicates[1]}"
        return verbalizer.fill_template(
            "{wh} {x}", f"{first} {draw_item(['and', 'and', 'and also'], rng)} {second}", rng
        )

    def _write_open_question(self, verbalizer: StepVerbalizer, start: str, end: int, rng: np.random.Generator) -> str:
        end_name, kind = self._draw_name(end, rng), rng.integers(5)
        if kind < 2:
            return draw_item(_ABOUT_TWO if kind else _ABOUT_ONE, rng).format(x=TOPIC, y=end_name)
        if kind == 2:
            return verbalizer.write_count_question(start, rng)
        return draw_item(["", "", "", "why "], rng) + verbalizer.write_yes_no_question(start, end_name, rng)


def _draw_step(available: list[PathStep], last: PathStep | None, rng: np.random.Generator) -> PathStep | None:
    """Draw a step, favoring forward and repeated steps, and rarely the inverse of `last`."""
    steps = [step for step in available for _ in range(1 + (step.direction == FORWARD) + 3 * (step == last))]
    if last and rng.random() > _TURN_SHARE:
        steps = [step for step in steps if step != last.reversed()]
    return draw_item(steps, rng) if steps else None


def add_typing_noise(text: str, rng: np.random.Generator) -> str:
    """Randomly vary capitals, the question mark, contractions, articles and filler words."""
    text = re.sub(r"\bthe the\b", "the", " ".join(text.split()))
    if rng.random() < _CONTRACTED_SHARE:
        text = re.sub(r"^(who|what|where|when) is\b", draw_item([r"\1's", r"\1's", r"\1's", r"\1s"], rng), text)
    if rng.random() < _TERSE_SHARE:
        text = re.sub(r"\b(of|for|in|at) the\b", r"\1", text)
    if rng.random() < _PADDED_SHARE:
        text = draw_item(_PADDINGS, rng).format(text)
    return text.lower() if rng.random() < 0.45 else text[0].upper() + text[1:] + "?"
