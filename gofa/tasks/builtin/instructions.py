"""Instruction-tuning tasks, whose questions and answers are generated from a graph's texts and edges."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from gofa.data.wording import append_options
from gofa.graphs.text import extract_name, truncate_text
from gofa.retrieval.english import is_content_word
from gofa.synthetic.grammar import draw_item
from gofa.synthetic.path_questions import add_typing_noise
from gofa.tasks.builtin.facts import DESCRIPTION_TEMPLATES, generate_fact_question, list_facts
from gofa.tasks.declaration import task
from gofa.tasks.draft import Draft
from gofa.tasks.roots import LabelledNodeRoots

_UNINFORMATIVE_TEXTS = (
    "Further results.",
    "A technical report.",
    "Notes on recent work.",
    "An untitled draft.",
    "No text.",
)
_TOPIC_QUESTIONS = (
    *("which field is this {} in", "what is this {} about", "what is the topic of this {}"),
    *("which category does this {} belong to", "what is the subject of the {}"),
)
_VERB_TEMPLATES = ("when was {x} {word}", "where was {x} {word}", "who {word} {x}", "what was {x} {word} for")
_NOUN_TEMPLATES = (
    *("what is the {word} of {x}", "which {word} does {x} have", "what does the text on {x} say about {word}"),
    *("what is {x}'s {word}", "what has {x} to do with {word}", "what do we know about {x} and {word}"),
)
_SENTENCE_END = re.compile(r"(?<=[a-z)]{2}[.!?]) (?=[A-Z])|(?<=\d{4}\.) (?=[A-Z])")
_NUM_NEGATIVE_SAMPLES = 16


@task(alone=True, self_supervised=True)
def ask_about_facts(draft: Draft, count: int) -> None:
    """A question about the named edges at the root, answered in sentences from the evidence."""
    if draft.roots and (generated := generate_fact_question(list_facts(draft), draft.roots[0], draft.rng)):
        question = add_typing_noise(generated.question, draft.rng)
        question = append_options(question, generated.options) if generated.options else question
        choices = [f"{option}." for option in generated.options]
        draft.ask(question, generated.answer, _sample_subjects(draft), choices=choices, evidence=generated.evidence)


@task(alone=True, self_supervised=True)
def ask_about_text(draft: Draft, count: int) -> None:
    """Ask for the first sentence of the root's text, or for the one that has a certain word."""
    if not draft.roots:
        return
    text, rng = truncate_text(draft.texts[draft.roots[0]]), draft.rng
    name, sentences = extract_name(text), [sentence for sentence in _SENTENCE_END.split(text) if sentence.endswith(".")]
    if not sentences or not 0 < len(name.split()) <= 6:
        return
    answer = draw_item(sentences, rng)
    others = " ".join([name, *(sentence for sentence in sentences if sentence != answer)]).lower()
    words = [word for word in re.findall(r"\b[a-z]{4,}\b", answer) if is_content_word(word) and word not in others]
    if words and rng.random() < 0.75:
        word = draw_item(words, rng)
        question = draw_item(_VERB_TEMPLATES if word.endswith(("ed", "born")) else _NOUN_TEMPLATES, rng)
    else:
        question, answer, word = draw_item(DESCRIPTION_TEMPLATES, rng), sentences[0], ""
    draft.ask(add_typing_noise(question.format(x=name, word=word), rng), answer, _sample_subjects(draft))
    draft.show_surroundings(draft.roots)


def _sample_subjects(draft: Draft) -> Sequence[int]:
    """Mirror `ask`, which connects a question to its `about` nodes, or else to all retrieved nodes."""
    return draft.roots if draft.rng.random() < 0.3 else range(len(draft.nodes))


@task(alone=True, self_supervised=True, reads=("evidence",))
def ask_key_phrase(draft: Draft, count: int, *, noun: str = "text") -> None:
    """Ask for the root's key phrase, as a choice among other nodes' phrases or as an open question.

    A graph has too few classes to teach choosing among unseen labels, but it has thousands of key phrases.
    """
    if draft.roots and (phrase := _extract_key_phrase(draft.texts[draft.roots[0]])):
        negative_texts = draft.graph.node_texts(
            draft.rng.choice(draft.graph.get_split_nodes("train"), _NUM_NEGATIVE_SAMPLES)
        )
        others = [
            other for other in dict.fromkeys(map(_extract_key_phrase, negative_texts)) if other and other != phrase
        ]
        _ask_topic(draft, noun, phrase, others[: draft.rng.integers(2, 7)], hide_probability=0.1, open_probability=0.1)


@task(LabelledNodeRoots, alone=True, reads=("evidence",))
def ask_class_name(draft: Draft, count: int, *, noun: str = "text") -> None:
    """Ask for the root's class. Unlike the task `node`, it varies the wording and does not use the classifier."""
    name = draft.graph.label_names[draft.root.truth]
    others = draft.shuffled(other for other in draft.graph.label_names if other != name)
    _ask_topic(draft, noun, name, others[: draft.rng.integers(2, 6)], hide_probability=0.5, open_probability=0.6)


def _extract_key_phrase(text: str) -> str | None:
    """The pair of content words that the text repeats most."""
    pairs = pairwise(re.findall(r"[a-z]+|[^a-z\s-]", text.lower()))
    counts = Counter(pair for pair in pairs if all(len(word) > 3 and is_content_word(word) for word in pair))
    return next((" ".join(pair) for pair, count in counts.most_common(1) if count > 1), None)


def _ask_topic(
    draft: Draft, noun: str, answer: str, others: list[str], hide_probability: float, open_probability: float
) -> None:
    """With `hide_probability` the root's text is replaced, so that the answer must come through edges."""
    (root,), rng = draft.roots, draft.rng
    if draft.neighbours[root] and rng.random() < hide_probability:
        draft.texts[root] = draw_item(_UNINFORMATIVE_TEXTS, rng)
    question = add_typing_noise(draw_item(_TOPIC_QUESTIONS, rng).format(noun), rng)
    convert_case = draw_item([str.title, str.lower], rng)
    options = draft.shuffled(dict.fromkeys(map(convert_case, [answer, *others])))
    if len(options) < 2 or rng.random() < open_probability:
        draft.ask(question, f"{answer}.", [root], label=answer)
    else:
        choices = [f"{option}." for option in options]
        draft.ask(
            append_options(question, options),
            f"{convert_case(answer)}.",
            [root],
            choices=choices,
            label=convert_case(answer),
        )
    if draft.source.evidence:
        draft.show_surroundings([root])
