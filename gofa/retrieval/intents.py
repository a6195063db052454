"""Links a question's names, finds its operator, and rewrites it as a question for the ends of a path."""

from collections.abc import Sequence
from typing import NamedTuple

from gofa.graphs.adjacency import Hidden
from gofa.retrieval import english
from gofa.retrieval.english import Intent, Operator
from gofa.retrieval.entity_linking import MIN_EXACT_QUALITY, Mention, find_mentions, is_proper_mention
from gofa.retrieval.question import ParsedQuestion


class LinkedQuestion(NamedTuple):
    """`question` is the rewritten one, and `mentions` are its own.

    `operands` are the mentions that a structural operator applies to, or the one that a yes/no question must reach.
    """

    question: ParsedQuestion
    mentions: list[Mention]
    intent: Intent
    operands: list[Mention]


def link_question(question: ParsedQuestion, about: Sequence[int], hidden: Hidden) -> LinkedQuestion:
    mentions = find_mentions(question, about, hidden)
    names = sorted((mention for mention in mentions if _is_name(question, mention)), key=lambda mention: mention.start)
    text, spellings, unplaced, offset = "", {}, "", question.words[0].start if question.is_truncated else 0
    for placeholder, mention in zip(english.PLACEHOLDERS, names, strict=False):
        start, stop = question.words[mention.start].start, question.words[mention.stop - 1].stop
        if mention.positions and start >= offset:
            text += english.remove_placeholders(question.text[offset:start]) + placeholder
            spellings[ord(placeholder)], offset = question.text[start:stop], stop
        else:
            unplaced += placeholder
    text += english.remove_placeholders(question.text[offset:])

    schema, is_homogeneous = question.index.schema, question.index.graph.num_relations <= 1
    intent = english.parse_structural_intent(text, unplaced, is_homogeneous)
    if intent and not _names_relation(question, intent):
        return LinkedQuestion(question, mentions, intent, names)
    intent = english.parse_path_intent(text, schema.vocabulary_stems)
    operands = [mention for name, mention in zip(english.PLACEHOLDERS, names, strict=False) if name == intent.target]
    if intent.text == text:
        return LinkedQuestion(question, mentions, intent, operands)
    rewritten = question.with_text(intent.text.translate(spellings))
    about = [node for node in about if not any(operand.is_given and node in operand.nodes for operand in operands)]
    return LinkedQuestion(rewritten, find_mentions(rewritten, about, hidden), intent, operands)


def _is_name(question: ParsedQuestion, mention: Mention) -> bool:
    if mention.is_given or is_proper_mention(question, mention):
        return True
    is_common_word = question.texts[mention.start] in english.FILLER_WORDS or question.is_relation_word(mention.start)
    return not is_common_word and mention.quality != MIN_EXACT_QUALITY  # a plural names a class


def _names_relation(question: ParsedQuestion, intent: Intent) -> bool:
    """Whether a word such as "neighbor" or "connected" means one of the graph's relations, rather than any edge."""
    graph = question.index.graph
    if intent.operator not in (Operator.NEIGHBORS, Operator.ADJACENT, Operator.REACHABLE, Operator.COMMON_NEIGHBORS):
        return False
    if graph.num_relations <= 1 and not (graph.directed and intent.operator is Operator.NEIGHBORS):
        return False
    positions = [position for position, stem in enumerate(question.stems) if stem in english.LINK_STEMS]
    if graph.num_relations <= 1:
        is_phrase = graph.num_relations and english.parse_phrase(graph.get_relation(0).name)
        return bool(is_phrase) and any(
            question.stems[index] in question.index.schema.vocabulary_stems for index in positions
        )
    scores = [question.get_relation_similarity(position, position + 1) for position in positions]
    return max(scores, default=0) >= question.config.same_word_cosine
