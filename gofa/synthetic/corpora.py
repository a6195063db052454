"""Synthetic training data of any size: small knowledge graphs of many domains, and dialogues about them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gofa.graphs import Graph
from gofa.ingestion.readers.chats import Conversation
from gofa.retrieval.english import parse_phrase, verbalize_edge
from gofa.synthetic.domain_graphs import generate_names, read_domains
from gofa.synthetic.grammar import TOPIC, StepVerbalizer, draw_item
from gofa.synthetic.path_questions import add_typing_noise

_NODES_PER_TYPE, _LINKED_SHARE = 5, 0.6
_STATEMENT_TEMPLATES = (
    "{}",
    "Remember this: {}",
    "Here is what I know. {}",
    "Please note: {}",
    "I have just learned that {}",
)
_ACKNOWLEDGMENTS = (
    "Noted.",
    "Thank you, I will keep that in mind.",
    "Understood. What would you like to know?",
    "All right.",
)
_RECALL_TEMPLATES = ("What did I say about {}?", "Remind me what I told you about {}.", "What do you know of {}?")


class Triple(NamedTuple):
    source: str
    text: str
    target: str


def _generate_triples(count: int, seed: int) -> Iterator[list[Triple]]:
    """Yield the triples of `count` graphs. Domains alternate, and each graph draws one name per relation."""
    domains = list(read_domains().values())
    for number in range(count):
        rng, specs, triples = np.random.default_rng((seed, number)), domains[number % len(domains)], []
        node_types = dict.fromkeys(
            node_type for spec in specs for node_type in (spec.wording.source_types, spec.wording.target_types)
        )
        names = np.reshape(generate_names(len(node_types) * _NODES_PER_TYPE, rng), (len(node_types), -1)).tolist()
        members = dict(zip(node_types, names, strict=True))
        for spec in specs:
            text, is_backwards = draw_item(spec.texts, rng)
            for source in (item for item in members[spec.wording.source_types] if rng.random() < _LINKED_SHARE):
                targets = {draw_item(members[spec.wording.target_types], rng): None for _ in range(spec.max_targets)}
                pairs = [(target, source) if is_backwards else (source, target) for target in targets]
                triples += [Triple(head, text, tail) for head, tail in pairs if head != tail]
        yield triples


def generate_worlds(count: int = 200, seed: int = 0) -> Graph:
    """Return `count` disconnected knowledge graphs as one graph."""
    nodes, edges = dict[str, str](), []
    for number, triples in enumerate(_generate_triples(count, seed)):
        for source, text, target in triples:
            nodes |= {f"{number}/{name}": name for name in (source, target)}
            edges.append({"source": f"{number}/{source}", "target": f"{number}/{target}", "text": text})
    records = [{"id": node_id, "text": name} for node_id, name in nodes.items()]
    return Graph.from_records(records, edges, directed=True, inverse=True)


def generate_dialogues(count: int = 1000, seed: int = 0) -> Graph:
    """Return `count` conversations in which the user states facts and later asks for them."""
    conversations = []
    for number, triples in enumerate(_generate_triples(count, seed)):
        rng = np.random.default_rng((seed, number, 1))
        stated = [
            *{item.source: item for item in (draw_item(triples, rng) for _ in range(rng.integers(2, 5)))}.values()
        ]
        texts = [
            draw_item(_STATEMENT_TEMPLATES, rng).format(" ".join(verbalize_edge(*item) for item in stated)),
            draw_item(_ACKNOWLEDGMENTS, rng),
        ]
        for index in rng.permutation(len(stated))[:2]:
            texts += [_write_question_for(stated[index], rng), verbalize_edge(*stated[index])]
        messages = [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(texts)]
        conversations.append(Conversation(f"dialogue-{number}", messages))
    return Graph.from_conversations(conversations)


def _write_question_for(triple: Triple, rng: np.random.Generator) -> str:
    phrase = parse_phrase(triple.text)
    if phrase is None or rng.random() < 0.3:
        return draw_item(_RECALL_TEMPLATES, rng).format(triple.source)
    return add_typing_noise(
        StepVerbalizer(phrase, is_forward=True).write_question(TOPIC, rng).replace(TOPIC, triple.source), rng
    )
