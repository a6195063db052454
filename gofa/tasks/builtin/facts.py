"""Questions about named edges, answered in full sentences. The retriever covers those whose answers are nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

import numpy as np

from gofa.graphs import Graph
from gofa.graphs.text import extract_name
from gofa.retrieval.english import Phrase, parse_phrase, verbalize_edge
from gofa.retrieval.evidence import MAX_EVIDENCE_LINES
from gofa.synthetic.grammar import TOPIC, StepVerbalizer, draw_item
from gofa.tasks.draft import Draft

DESCRIPTION_TEMPLATES = (
    *("tell me about {x}", "what is {x}", "who is {x}", "describe {x}", "summarise {x}", "explain {x}"),
    *("what do you know about {x}", "write a sentence about {x}", "what can you say about {x}"),
)
_RELATION_TEMPLATES = (
    *("how are {x} and {y} related", "what is the relation between {x} and {y}", "how is {x} connected to {y}"),
    *("what links {x} and {y}", "explain the connection between {x} and {y}", "what has {x} to do with {y}"),
    *("what is the shortest path from {x} to {y}", "what is the relationship between {x} and {y}"),
)
_SENTENCE_TEMPLATES = ("{}", "in a sentence, {}", "explain: {}", "say in words: {}")
_NUM_DESCRIBED = 3


@dataclass(frozen=True)
class Fact:
    """An edge as seen from `start`, with the names of its ends."""

    start: int
    end: int
    start_name: str
    end_name: str
    phrase: Phrase
    is_forward: bool
    sentence: str

    @property
    def move(self) -> StepVerbalizer:
        return StepVerbalizer(self.phrase, self.is_forward)

    def generate_question(self, rng: np.random.Generator) -> str:
        return self.move.write_question(TOPIC, rng).replace(TOPIC, self.start_name)


@dataclass(frozen=True)
class FactQuestion:
    question: str
    answer: str
    evidence: list[str]
    options: Sequence[str] = ()


@lru_cache(16)
def _get_relation_names(graph: Graph) -> dict[str, str]:
    """Map edge text to relation name. Empty for an undirected graph, whose samples show no direction."""
    return {relation.text: relation.name for relation in graph.relations} if graph.directed else {}


def list_facts(draft: Draft) -> list[Fact]:
    """Each edge whose text is a phrase, from both of its ends, in random order."""
    relations, names, facts = _get_relation_names(draft.graph), [*map(extract_name, draft.texts)], []
    for source, target, text in draft.edges:
        if text in relations and names[source] != names[target] and (phrase := parse_phrase(relations[text])):
            sentence = verbalize_edge(names[source], relations[text], names[target])
            facts.append(Fact(source, target, names[source], names[target], phrase, True, sentence))
            facts.append(Fact(target, source, names[target], names[source], phrase, False, sentence))
    return draft.shuffled(dict.fromkeys(facts))


def generate_fact_question(facts: list[Fact], topic: int, rng: np.random.Generator) -> FactQuestion | None:
    """Generate a question about node `topic`, answerable from its evidence alone; None if it has no facts."""
    topic_facts = [fact for fact in facts if fact.start == topic][: MAX_EVIDENCE_LINES - 3]
    if not topic_facts:
        return None
    fact, lines = draw_item(topic_facts, rng), [other_fact.sentence for other_fact in topic_facts]
    same_relation_facts = [other_fact for other_fact in topic_facts if other_fact.move == fact.move]
    name, ends, sentences = (
        fact.start_name,
        [other_fact.end_name for other_fact in same_relation_facts],
        " ".join(other_fact.sentence for other_fact in same_relation_facts),
    )
    negative_names = [
        *dict.fromkeys(other_fact.end_name for other_fact in facts if other_fact.end_name not in (name, *ends))
    ]
    next_fact = next(
        (other_fact for other_fact in facts if other_fact.start == fact.end and other_fact.end_name in negative_names),
        None,
    )

    def extend_evidence(other: str) -> list[str]:
        """A question that names two nodes gets the edges of both, whether or not they are linked."""
        extra_lines = (
            other_fact.sentence
            for other_fact in facts
            if other_fact.start_name == other and other_fact.sentence not in lines
        )
        selected_lines = {*lines, *islice(extra_lines, MAX_EVIDENCE_LINES - len(lines))}
        return [line for line in dict.fromkeys(other_fact.sentence for other_fact in facts) if line in selected_lines]

    match draw_item(["describe", "ask", "ask", "confirm", "confirm", "confirm", "count", "relate", "choose"], rng):
        case "describe":
            return FactQuestion(
                draw_item(DESCRIPTION_TEMPLATES, rng).format(x=name), " ".join(lines[:_NUM_DESCRIBED]), lines
            )
        case "confirm" if negative_names and rng.random() < 0.5:
            other = draw_item(negative_names, rng)
            return FactQuestion(
                fact.move.write_yes_no_question(name, other, rng),
                f"No. {same_relation_facts[0].sentence}",
                extend_evidence(other),
            )
        case "confirm":
            question = fact.move.write_yes_no_question(name, fact.end_name, rng)
            return FactQuestion(question, f"Yes. {fact.sentence}", extend_evidence(fact.end_name))
        case "count":
            return FactQuestion(
                fact.move.write_count_question(name, rng), f"{sentences} That makes {len(same_relation_facts)}.", lines
            )
        case "relate":
            path = [fact, next_fact] if next_fact and rng.random() < 0.6 else [fact]
            route, other = " ".join(other_fact.sentence for other_fact in path), path[-1].end_name
            evidence = [*dict.fromkeys([route, *extend_evidence(other)])][:MAX_EVIDENCE_LINES]
            return FactQuestion(draw_item(_RELATION_TEMPLATES, rng).format(x=name, y=other), route, evidence)
        case "choose" if negative_names:
            options = rng.permutation([fact.end_name, *negative_names[: rng.integers(1, 5)]]).tolist()
            return FactQuestion(
                fact.generate_question(rng), f"{fact.end_name}.", extend_evidence(negative_names[0]), options
            )
    return FactQuestion(draw_item(_SENTENCE_TEMPLATES, rng).format(fact.generate_question(rng)), sentences, lines)
