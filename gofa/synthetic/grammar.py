"""English templates for one step along an edge: as a noun phrase, a predicate or a question."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from gofa.retrieval.english import Phrase, PhraseKind

Item = TypeVar("Item")

# `x` is where the step starts, `sort` is the type of its end, `p` is the phrase, and `bare` is that without its
# preposition. A key's second part says whether the step ends at the phrase's tail.
_NOUN_PHRASES = {
    (PhraseKind.NOUN, True): [
        *["the {p} of {x}", "{x}'s {p}", "{x}'s {p}"] * 4,
        *["{p} of {x}"] * 4,
        *["a {p} of {x}", "the {p} {loosely} {x}"],
    ],
    (PhraseKind.NOUN, False): [
        "the {sort} whose {p} is {x}",
        "the {sort} with {p} {x}",
        "the {sort} {that} has {x} as {p}",
    ],
    (PhraseKind.STATE, True): ["the {sort} {x} {be} {p}", "the {sort} {that} {x} {be} {p}"],
    (PhraseKind.STATE, False): ["the {sort} {p} {x}"] * 3
    + ["the {sort} {that} {be} {p} {x}"] * 2
    + ["a {sort} {p} {x}"],
    (PhraseKind.VERB, True): ["the {sort} {x} {p}", "the {sort} {that} {x} {p}"] * 4 + ["the {sort} {x} is {gerund}"],
    (PhraseKind.VERB, False): ["the {sort} {that} {p} {x}"] * 5
    + ["the {sort} {gerund} {x}"] * 2
    + ["{someone} {p} {x}"],
}
_PREDICATES = {
    (PhraseKind.NOUN, True): ["is the {p} of {x}", "is {x}'s {p}", "is a {p} of {x}"],
    (PhraseKind.NOUN, False): ["has {p} {x}", "has {x} as {p}", "has the {p} {x}", "has {x} as its {p}"],
    (PhraseKind.STATE, False): ["{be} {p} {x}"],
    (PhraseKind.VERB, False): ["{p} {x}"],
}
_QUESTIONS = {
    (PhraseKind.NOUN, True): [
        *["{who} is the {p} of {x}", "{who} is {x}'s {p}"] * 4,
        *["{which} {p} does {x} have", "{which} {p} is {x}", "{which} {p} is {x} {loosely}"] * 2,
        *["{who} are the {p} of {x}", "{who} was the {p} {loosely} {x}", "{which} {p} {do} {x} {light}", "{x} {p}"],
        *[
            "what kind of {p} does {x} have",
            "{x} has {which} {p}",
            "{ask} {who} {x}'s {p} is",
            "{wh} is the {p} of {x}",
        ],
    ],
    (PhraseKind.NOUN, False): [
        *["whose {p} is {x}", "{wh} has {x} as {p}", "{wh} is {x} the {p} of", "{wh} is {x} a {p} of"],
        *["{x} is the {p} of {wh}", "{wh} has the {p} {x}", "{wh} is {x} {p} of"],
        *["{wh} has {x} as a {p}", "{wh} is {x} the {p} {loosely}"],
    ],
    (PhraseKind.STATE, True): ["{wh} {be} {x} {p}"] * 6 + ["{x} {be} {p} {wh}", "{ask} {wh} {x} {be} {p}"],
    (PhraseKind.STATE, False): ["{wh} {be} {p} {x}"] * 5 + ["{which} {sort}s are {p} {x}"] * 2 + ["{sort}s {p} {x}"],
    (PhraseKind.VERB, True): [
        *["{wh} {do} {x} {infinitive}"] * 7,
        *["{x} {p} {wh}", "{wh} is {x} {gerund}", "{ask} {wh} {x} {p}", "{which} {sort}s {do} {x} {infinitive}"],
    ],
    (PhraseKind.VERB, False): ["{wh} {p} {x}"] * 6 + ["{which} {sort}s {infinitive} {x}", "{wh} is {gerund} {x}"],
}
# Where only one relation leads to a sort of node, people leave it unsaid: "Ann's team", "the 1999 film".
_IMPLICIT_STEPS = (
    ["{x}'s {sort}"] * 3 + ["the {sort} {loosely} {x}"] * 3 + ["the {x} {sort}"] * 2 + ["the {sort} of {x}"],
    [
        *["{which} {sort} is {x} {loosely}", "{which} {sort} is {loosely} {x}", "{which} {sort}s are {loosely} {x}"],
        *[
            "{who} is {x}'s {sort}",
            "{which} {sort} has {x}",
            "{which} {sort} {do} {x} {light}",
            "list the {sort}s of {x}",
        ],
    ],
)
# "Which country does Ann work in" goes on from her firm to what holds it.
_CONTAINER_QUESTIONS = {
    PhraseKind.STATE: [
        "{which} {sort} {be} {x} {bare} in",
        "in {which} {sort} {be} {x} {bare}",
        "{which} {sort} {be} {x} {p}",
    ],
    PhraseKind.VERB: [
        "{which} {sort} {do} {x} {bare_infinitive} in",
        "in {which} {sort} {do} {x} {bare_infinitive}",
        "{which} {sort} {do} {x} {infinitive}",
    ],
}
_LOOSE_PREPOSITIONS = ("in", "in", "with", "for", "at", "on", "from", "by")
_LIGHT_VERBS = ("have", "have", "use", "get", "belong to", "come from", "go with", "take", "do", "make")
_REQUEST_OPENINGS = ("do you know", "tell me", "can you tell me", "any idea", "i wonder", "i need to know", "remind me")
_QUALIFIERS = ("current", "main", "official", "actual", "exact", "first", "known", "usual")
_QUALIFIED_SHARE, _KIND_SHARE = 0.04, 0.03
_VAGUE_TYPES = frozenset({"one", "thing", "place", "person", "item", "work", "stuff"})
TOPIC = "<topic>"  # stands for the name until the question is whole
_WITH_PREPOSITION = {
    PhraseKind.STATE: (
        ["the {sort} {preposition} which {x} {be} {bare}"],
        ["{preposition} {which} {sort} {be} {x} {bare}"],
    ),
    PhraseKind.VERB: (
        ["the {sort} {preposition} which {x} {bare}"],
        ["{preposition} {which} {sort} {do} {x} {bare_infinitive}"],
    ),
}
_WITH_LOCATION = {
    PhraseKind.STATE: (["the {sort} {where} {x} {be} {bare}"], ["{where} {be} {x} {bare}"] * 7),
    PhraseKind.VERB: (
        ["the {sort} {where} {x} {bare}"] * 3 + ["{where} {x} {bare}"],
        ["{where} {do} {x} {bare_infinitive}"] * 9 + ["{ask} {where} {x} {bare}"],
    ),
}
_REQUESTS = [
    *["{who} is {x}", "{who} was {x}", *["{x}"] * 4, "what is the name of {x}", "name {x}", "list {x}", "find {x}"],
    *["tell me {x}", "give me {x}", "can you tell me {x}", "do you know {x}", "show me {x}", "what's {x}"],
    *["{which} {sort} is {x}", "i want to know {x}"],
]
_PEOPLE, _TIMES = "person", ("year", "date", "day", "time")
ANY_TYPE = ("thing", "one", "entity", "node", "item", "person", "place")


def draw_item(items: Sequence[Item], rng: np.random.Generator) -> Item:
    return items[int(rng.random() * len(items))]


@dataclass(frozen=True)
class StepVerbalizer:
    """Verbalizes one step. `node_types` name the type of its end; if the first is "person", it is asked with "who"."""

    phrase: Phrase
    is_forward: bool
    node_types: Sequence[str] = ANY_TYPE

    @property
    def _key(self) -> tuple[PhraseKind, bool]:
        return self.phrase.kind, self.is_forward != self.phrase.is_reversed

    @property
    def is_natural(self) -> bool:
        """False for the rare form "whose book is it", as opposed to "who wrote it"."""
        return self._key != (PhraseKind.NOUN, False)

    @property
    def is_noun(self) -> bool:
        """Whether the step has the form "the author of it"."""
        return self._key == (PhraseKind.NOUN, True)

    def write_implicit_step(self, start: str, is_question: bool, rng: np.random.Generator) -> str:
        """Name only the type of the step's end, if that type has a specific name."""
        if not (node_types := [node_type for node_type in self.node_types if node_type not in _VAGUE_TYPES]):
            return self.write_question(start, rng) if is_question else self.write_noun_phrase(start, rng)
        return self._fill_random_template(_IMPLICIT_STEPS[is_question], start, rng, draw_item(node_types, rng))

    def write_container_question(self, start: str, outer_types: Sequence[str], rng: np.random.Generator) -> str | None:
        """Ask for the container of the step's end ("which country does Ann work in"), or return None."""
        node_types = [
            node_type for node_type in outer_types if node_type not in self.node_types and node_type not in _VAGUE_TYPES
        ]
        if not node_types or not self._key[1] or self.phrase.preposition not in ("in", "at", "on"):
            return None
        return self._fill_random_template(
            _CONTAINER_QUESTIONS[self.phrase.kind], start, rng, draw_item(node_types, rng)
        )

    def write_noun_phrase(self, start: str, rng: np.random.Generator) -> str:
        return self._fill_random_template(_NOUN_PHRASES[self._key] + self._get_preposition_templates(0), start, rng)

    def write_predicate(self, start: str, rng: np.random.Generator) -> str:
        if self._key in _PREDICATES:
            return self._fill_random_template(_PREDICATES[self._key], start, rng)
        return "is " + self.write_noun_phrase(start, rng)

    def write_question(self, start: str, rng: np.random.Generator) -> str:
        if rng.random() < (0.35 if self.is_noun else 0.1):
            return self.fill_template(draw_item(_REQUESTS, rng), self.write_noun_phrase(start, rng), rng)
        clause = re.fullmatch(r"the \w+ ((?:that|who|which|\w+ed) .*)", start)
        if clause and not self.is_natural and rng.random() < 0.6:
            return self.fill_template("{wh} has a {p} {x}", clause[1], rng)
        return self._fill_random_template(_QUESTIONS[self._key] + self._get_preposition_templates(1), start, rng)

    def _fill_random_template(
        self, templates: list[str], start: str, rng: np.random.Generator, node_type: str = ""
    ) -> str:
        if " of " in start or not start.startswith(TOPIC):  # "the father of Ann's son" is not the son of her father
            templates = [template for template in templates if not re.search(r"{x}'s|^the {x}|^{x} {p}$", template)]
        return self.fill_template(draw_item(templates, rng), start, rng, node_type)

    def write_count_question(self, start: str, rng: np.random.Generator) -> str:
        template = draw_item(_QUESTIONS[self._key], rng)
        if not template.startswith("{wh}"):
            template = "how many {p}s does {x} have" if self.is_natural else "how many {sort}s have {p} {x}"
        return self.fill_template(template.replace("{wh}", "how many {sort}s"), start, rng)

    def write_yes_no_question(self, start: str, end: str, rng: np.random.Generator) -> str:
        kind, ends_at_tail = self._key
        head, tail = (start, end) if ends_at_tail else (end, start)
        if kind == PhraseKind.NOUN:
            return f"is {tail} the {self.phrase.text} of {head}"
        return (
            self.fill_template("{be} {x} {p} " if kind == PhraseKind.STATE else "{do} {x} {infinitive} ", head, rng)
            + tail
        )

    def _get_preposition_templates(self, column: int) -> list[str]:
        """Return the forms that a preposition allows: "in which city is it based", "where is it based"."""
        kind, ends_at_tail = self._key
        if not ends_at_tail or not self.phrase.preposition:
            return []
        is_location = self.phrase.preposition in ("in", "at", "on") and _PEOPLE not in self.node_types[:1]
        return _WITH_PREPOSITION[kind][column] + _WITH_LOCATION[kind][column] * is_location

    def fill_template(self, template: str, start: str, rng: np.random.Generator, node_type: str = "") -> str:
        phrase, node_type, which = (
            self.phrase,
            node_type or draw_item(self.node_types, rng),
            draw_item(["which", "what"], rng),
        )
        qualifier = draw_item(_QUALIFIERS, rng) + " " if self.is_noun and rng.random() < _QUALIFIED_SHARE else ""
        asked = f"what {draw_item(['kind', 'type', 'sort'], rng)} of" if rng.random() < _KIND_SHARE else which
        is_person = self.node_types[0] == _PEOPLE or (self.node_types is ANY_TYPE and rng.random() < 0.3)
        who, cut = "who" if is_person else "what", -1 if phrase.preposition else None
        plural = re.sub(r"(?<=[^aeiou])ys$", "ies", node_type + "s").replace("persons", "people")
        return template.replace("{sort}s", plural).format(
            x=start, p=qualifier + phrase.text, sort=node_type, which=which, who=who, preposition=phrase.preposition,
            wh=draw_item([who, who if is_person else f"{which} {node_type}", f"{asked} {node_type}"], rng),
            that=draw_item(["that", "who" if is_person else "which"], rng),
            where="when" if self.node_types[0] in _TIMES else "where",
            be="was" if phrase.is_past or rng.random() < 0.25 else "is",
            do="did" if phrase.is_past or rng.random() < 0.15 else "does", gerund=" ".join(phrase.gerund),
            someone=draw_item(["someone who", "whoever", "the guy who"] if is_person else ["something that"], rng),
            loosely=draw_item(_LOOSE_PREPOSITIONS, rng), light=draw_item(_LIGHT_VERBS, rng),
            ask=draw_item(_REQUEST_OPENINGS, rng), infinitive=" ".join(phrase.infinitive),
            bare=" ".join(phrase.words[:cut]), bare_infinitive=" ".join(phrase.infinitive[:cut]),
        )  # fmt: skip
