"""Small synthetic graphs of many domains, whose questions often paraphrase the relation names.

`fields.txt` lists each domain's relations with their phrasings. A graph draws one phrasing per relation as its name.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files

import numpy as np

from gofa.graphs import Graph, Hidden
from gofa.retrieval.english import REGULAR_VERBS, Phrase, PhraseKind, extract_content_stems, parse_phrase
from gofa.synthetic.entity_names import get_entity_names
from gofa.synthetic.grammar import draw_item
from gofa.synthetic.path_questions import PathQuestion, PathQuestionWriter, RelationWording, add_typing_noise

_NODES_PER_TYPE = 9
_LINKED_SHARE, _OMITTED_SHARE, _TWICE_SHARE = 0.65, 0.1, 0.2
_NUM_FOREIGN, _ABSENT_KEEP_RATE, _UNKNOWN_NAME_SHARE, _GENERAL_SHARE = 3, 0.6, 0.02, 0.015
_FOREIGN_KEEP_RATE, _EXPANDED_SHARE, _OPAQUE_NAME_SHARE = 0.3, 0.3, 0.15
_SHORT_NAME_SHARE, _ARTICLE_SHARE, _APPOSITION_SHARE = 0.08, 0.15, 0.04
_NUM_VERB_RELATIONS, _MISLEADING_SHARE = 3, 0.07
_ATTRIBUTES = "listings"  # the field of what may be asked about anything
_GENERAL = (
    *("what is this graph about", "summarise the graph", "how many {sort}s are there", "describe this data"),
    *("what does this graph show", "is there any {sort} in the graph", "how many nodes does the graph have"),
    *("which category does this graph belong to", "what kinds of {sort} are there", "tell me about the {sort}s"),
)
_ONSETS = "b d f g k l m n p r s t v z br kr st"
_SYLLABLES = [onset + vowel for onset in _ONSETS.split() for vowel in "aeiou"]
_FIRST_NAMES = [f"{first}{second}n".title() for first in _SYLLABLES[::3] for second in _SYLLABLES[::11]]
_LAST_NAMES = [f"{first}{second}k".title() for first in _SYLLABLES[::2] for second in _SYLLABLES[::9]]


@dataclass(frozen=True)
class RelationSpec:
    """A line of `fields.txt`. `texts` are the possible relation names, each with whether it reverses the edge."""

    wording: RelationWording
    max_targets: int
    texts: list[tuple[str, bool]]


@cache
def read_domains() -> dict[str, list[RelationSpec]]:
    domains: dict[str, list[RelationSpec]] = {}
    for line in files(__package__).joinpath("fields.txt").read_text("utf-8").splitlines():
        if line.startswith("["):
            specs = domains.setdefault(line.strip("[]"), [])
            node_types: dict[str, list[str]] = {}
        elif line.startswith("sorts:"):
            node_types = {names.split("/")[0]: names.split("/") for names in line.split()[1:]}
        elif line and not line.startswith("#"):
            specs.append(_parse_spec(line, node_types))
    return domains


def _parse_spec(line: str, node_types: dict[str, list[str]]) -> RelationSpec:
    ends, _, listed = line.partition(": ")
    source, arrow, target = ends.split()
    texts, idioms = [], []
    phrases, doubles, peers = list[Phrase](), list[Phrase](), list[Phrase]()
    for item in listed.split(" | "):
        text, is_backwards = item.lstrip("?-+=~"), "~" in item
        if item.startswith("?"):
            idioms.append(text.replace("#", "{x}"))
        elif phrase := parse_phrase(text):
            {"+": doubles, "=": peers}.get(item[0], phrases).append(phrase.reversed() if is_backwards else phrase)
            texts += [(text, is_backwards)] * (not item.startswith(("-", "+", "=")))
    source_types, target_types = (
        _order_type_names(node_types.get(node_type, [node_type])) for node_type in (source, target)
    )
    wording = RelationWording(phrases, source_types, target_types, idioms, arrow == "<>", doubles, peers)
    return RelationSpec(wording, 1 if arrow == ">" else 3, texts)


def _order_type_names(names: list[str]) -> tuple[str, ...]:
    """With "person" first, if it is among them."""
    return tuple(sorted((name.replace("_", " ") for name in names), key=lambda name: name != "person"))


class SyntheticGraph:
    """A random graph of `domain`. `graph` omits some relations that questions use, so some questions have no answer.

    If `realistic`, nodes have real-looking names, questions may shorten them, and some relations are arbitrary verbs.
    """

    def __init__(self, domain: str, rng: np.random.Generator, realistic: bool = False) -> None:
        domain_specs = read_domains()[domain]
        domain_specs = [*domain_specs, *_draw_verb_specs(domain_specs, rng)] if realistic else domain_specs
        specs = [*domain_specs, *_draw_foreign_specs(domain_specs, rng)]
        node_types = list(
            dict.fromkeys(s for spec in specs for s in (spec.wording.source_types, spec.wording.target_types))
        )
        named = (_draw_realistic_nodes if realistic else _draw_invented_nodes)(node_types, rng)
        self._node_types, self._named, self._is_realistic, names = (
            node_types,
            list(named.items()),
            realistic,
            list(named),
        )
        members = {
            node_type: np.flatnonzero([item == node_type for item in named.values()]) for node_type in node_types
        }
        facts = [_draw_facts(spec, members, rng) for spec in specs]
        nodes = [{"id": f"n{node}", "text": name} for node, name in enumerate(names)]
        edges = [
            _build_edge(source, str(index), target) for index, pairs in enumerate(facts) for source, target in pairs
        ]
        full_graph = Graph.from_records(nodes, edges, directed=True)
        spec_indices = [int(relation.text) for relation in full_graph.relations]

        is_omitted = rng.random(len(specs)) < np.where(
            np.arange(len(specs)) < len(domain_specs), _OMITTED_SHARE, 1 - _FOREIGN_KEEP_RATE
        )
        self._omitted = {relation for relation, index in enumerate(spec_indices) if is_omitted[index]}
        edges, used, is_expanded = [], set(), rng.random() < _EXPANDED_SHARE
        wordings = [spec.wording for spec in specs]
        for index in np.flatnonzero(~is_omitted).tolist():
            spec, pairs = specs[index], facts[index]
            unused = [item for item in spec.texts if item[0] not in used] or spec.texts
            selected = [draw_item(unused, rng)]
            if rng.random() < _TWICE_SHARE:
                selected += [item for item in unused if item[1] != selected[0][1]][:1]
            if spec.wording.is_symmetric and rng.random() < 0.4:
                selected = [(selected[0][0], False), (selected[0][0], True)]
            is_between_types = spec.wording.source_types != spec.wording.target_types
            if realistic and is_between_types and rng.random() < _MISLEADING_SHARE:
                selected = [
                    (selected[0][0], not selected[0][1])
                ]  # as some edges run against what their grammar suggests
            used |= {text for text, _ in selected}
            wordings[index] = _favor_relation_name(selected[0][0], spec.wording)
            if is_expanded:
                selected = [(_expand_relation_name(text, spec.wording, back, rng), back) for text, back in selected]
            edges += [_build_edge(pair[back], text, pair[not back]) for text, back in selected for pair in pairs]
        self._writer = PathQuestionWriter(full_graph, Hidden(), [wordings[index] for index in spec_indices])
        self._sources = [source for pairs in facts for source, _ in pairs]
        style = rng.random()
        if style < 0.15:  # texts that say what each node is
            for node_type, group in members.items():
                for node in group:
                    nodes[node]["text"] += f", a {draw_item(node_type, rng)}"
        elif style < 0.25:  # nodes that do
            kinds = {node_type: len(nodes) + index for index, node_type in enumerate(node_types)}
            nodes += [{"id": f"n{node}", "text": node_type[-1]} for node_type, node in kinds.items()]
            text = draw_item(["is a", "type", "instance of"], rng)
            edges += [
                _build_edge(node, text, kinds[node_type])
                for node_type, group in members.items()
                for node in group.tolist()
            ]
        self.graph = Graph.from_records(nodes, edges, directed=True)

    def draw_question(self, rng: np.random.Generator) -> PathQuestion:
        """Return a random question, whose `answers` are empty if `graph` lacks them."""
        if rng.random() < _GENERAL_SHARE:
            text = draw_item(_GENERAL, rng).format(sort=draw_item(draw_item(self._node_types, rng), rng))
            return PathQuestion(add_typing_noise(text, rng), None, 0)
        unknown_name = generate_names(1, rng)[0] + "ov" if rng.random() < _UNKNOWN_NAME_SHARE else ""
        while True:
            topic = draw_item(self._sources if rng.random() < 0.4 else range(len(self._named)), rng)
            if question := self._writer.write(topic, rng, unknown_name or self._draw_topic_name(topic, rng)):
                is_absent = question.answers and (unknown_name or question.relations & self._omitted)
                # Who asks along several edges mostly knows that the graph has them.
                if not is_absent or rng.random() < _ABSENT_KEEP_RATE / (question.num_steps or 1) ** 3:
                    return replace(question, answers=[]) if is_absent else question

    def _draw_topic_name(self, node: int, rng: np.random.Generator) -> str:
        name, node_type = self._named[node]
        if self._is_realistic and rng.random() < _SHORT_NAME_SHARE * (1 + (node_type[0] == "person")):
            word = draw_item(name.split(), rng)
            if word.istitle() and sum(word in other for other, _ in self._named) == 1:
                return word
        if rng.random() < _APPOSITION_SHARE:
            return draw_item(["the {0} {1}", "the {0} {1}", "{0} {1}", "the {1} {0}"], rng).format(
                draw_item(node_type, rng), name
            )
        return f"the {name}" if rng.random() < _ARTICLE_SHARE else name


def _draw_invented_nodes(node_types: list[Sequence[str]], rng: np.random.Generator) -> dict[str, Sequence[str]]:
    names = generate_names(len(node_types) * _NODES_PER_TYPE, rng)
    return {name: node_types[node // _NODES_PER_TYPE] for node, name in enumerate(names)}


def _draw_realistic_nodes(node_types: list[Sequence[str]], rng: np.random.Generator) -> dict[str, Sequence[str]]:
    """Map names to node types. Some types get opaque names, such as codes and titles."""
    named: dict[str, Sequence[str]] = {}
    for node_type in node_types:
        pool = get_entity_names(node_type[:1] if rng.random() > _OPAQUE_NAME_SHARE else ["code"] * int(rng.integers(2)))
        unused = [name for name in pool if name not in named] or [
            name for name in get_entity_names([]) if name not in named
        ]
        named |= {unused[index]: node_type for index in rng.permutation(len(unused))[:_NODES_PER_TYPE]}
    return named


def _favor_relation_name(text: str, wording: RelationWording) -> RelationWording:
    """Repeat the phrases that share a stem with `text`, so that about half of the questions use the graph's words."""
    stems = extract_content_stems(text)
    alike = [phrase for phrase in wording.phrases if stems & extract_content_stems(phrase.text)]
    repeats = max(round((len(wording.phrases) - len(alike)) / max(len(alike), 1) * 1.3) - 1, 0)
    return replace(wording, phrases=[*wording.phrases, *alike * repeats])


def _expand_relation_name(text: str, wording: RelationWording, is_backwards: bool, rng: np.random.Generator) -> str:
    """Return a longer form of `text`, such as "is located in", "has genre", "won award" or "film director"."""
    phrase, words = parse_phrase(text), text.split()
    if phrase is None or words[0] in ("is", "was", "has") or rng.random() < 0.2:
        return text
    source, target = (wording.source_types, wording.target_types)[:: -1 if is_backwards else 1]
    if phrase.kind == PhraseKind.NOUN and phrase.is_reversed:
        return draw_item(["is {}", "is the {}", "is a {}"], rng).format(text)
    if phrase.kind == PhraseKind.NOUN:
        return f"has {text}" if rng.random() < 0.75 or source[0] in words else f"{source[0]} {text}"
    if target[0] not in ("person", *words) and rng.random() < 0.3:
        return f"{text} {target[0]}"
    return f"{'was' if phrase.is_past else 'is'} {text}" if phrase.kind == PhraseKind.STATE else text


def _collect_stems(*specs: RelationSpec) -> set[str]:
    return extract_content_stems(" ".join(phrase.text for spec in specs for phrase in spec.wording.phrases))


def _draw_verb_specs(domain_specs: list[RelationSpec], rng: np.random.Generator) -> list[RelationSpec]:
    """Return relations of random verbs between the domain's types, which only morphology can match."""
    used_stems, specs = _collect_stems(*domain_specs), []
    for verb in (REGULAR_VERBS[index] for index in rng.permutation(len(REGULAR_VERBS))[:_NUM_VERB_RELATIONS]):
        base = Phrase(PhraseKind.VERB, (verb + "s",)).gerund[0].removesuffix("ing")
        base, present = re.sub(r"(?<=[^aeiou])y$", "i", base), re.sub(r"(?<=[^aeiou])y$", "ie", verb)
        present += "es" if verb.endswith(("s", "ch", "sh", "x")) else "s"
        past, agent = base + "ed", base + ("or" if verb.endswith(("ate", "ct", "ute", "it")) else "er")
        phrasings = f"{present} | {past} | ~{past} by | ~{agent} | {agent} of"
        if rng.random() < 0.4:
            to = draw_item(["to", "with", "on", "for", "at", "in", "from"], rng)
            phrasings = f"{present} {to} | {past} {to} | {agent} {to} | -~{agent}"
        spec = _parse_spec(f"a > b: {phrasings}", {})
        sources, targets = (
            draw_item(domain_specs, rng).wording.source_types,
            draw_item(domain_specs, rng).wording.target_types,
        )
        if not _collect_stems(spec) & used_stems:
            specs.append(replace(spec, wording=replace(spec.wording, source_types=sources, target_types=targets)))
    return specs


def _draw_foreign_specs(domain_specs: list[RelationSpec], rng: np.random.Generator) -> list[RelationSpec]:
    """Return relations of other domains that share no stem with `domain_specs`, attached to their node types."""
    used_stems = _collect_stems(*domain_specs)
    others = [spec for specs in read_domains().values() for spec in specs if not spec.wording.is_symmetric]
    foreign_specs: list[RelationSpec] = []
    for spec in (draw_item(read_domains()[_ATTRIBUTES] if rng.random() < 0.4 else others, rng) for _ in range(12)):
        if len(foreign_specs) < _NUM_FOREIGN and not _collect_stems(spec) & used_stems:
            foreign_specs.append(spec)
            used_stems |= _collect_stems(spec)
    return [
        replace(spec, wording=replace(spec.wording, source_types=draw_item(domain_specs, rng).wording.source_types))
        for spec in foreign_specs
    ]


def _build_edge(source: int, text: str, target: int) -> dict[str, str]:
    return {"source": f"n{source}", "target": f"n{target}", "text": text}


def _draw_facts(
    spec: RelationSpec, members: dict[Sequence[str], np.ndarray], rng: np.random.Generator
) -> list[tuple[int, int]]:
    sources, targets = members[spec.wording.source_types], members[spec.wording.target_types]
    return [
        (source, target)
        for source in sources[rng.random(len(sources)) < _LINKED_SHARE / (1 + spec.wording.is_symmetric)].tolist()
        for target in rng.permutation(targets)[: 1 + rng.integers(spec.max_targets)].tolist()
        if source != target
    ]


def generate_names(count: int, rng: np.random.Generator) -> list[str]:
    """Return `count` invented names of one or two words, from a pool small enough for the embedding cache."""
    names: dict[str, None] = {}
    while len(names) < count:
        words = [draw_item(_FIRST_NAMES, rng)] * (rng.random() < 0.6) + [draw_item(_LAST_NAMES, rng)]
        names[" ".join(words)] = None
    return list(names)
