"""Resolves a follow-up question against the conversation's history.

The server stores no conversations. It replays the earlier questions through the retriever, which also recovers the
nodes that were only on an answer's path. The rules are for English.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache

from gofa.data.node_references import find_referenced_nodes
from gofa.errors import GofaError
from gofa.inference.requests import Request, RequestBuilder
from gofa.retrieval.english import is_content_word
from gofa.retrieval.entity_linking import find_mentions
from gofa.retrieval.result import Candidate, Status
from gofa.retrieval.retriever import Retriever
from gofa.retrieval.words import Word, split_words
from gofa.tasks.question_answering import Question

_PRONOUN_FORMS = {"he": "he him his", "she": "she her hers", "it": "it its", "they": "they them their these those"}
_NOMINATIVES = {form: nominative for nominative, forms in _PRONOUN_FORMS.items() for form in forms.split()}
_POSSESSIVES = frozenset({"his", "hers", "its", "their"})
_DEMONSTRATIVES = frozenset({"this", "that", "there", "one", "more"})
_FIRST_PERSON = frozenset({"i", "my"})
# The pronouns that can refer to the answer, by the question's first word.
_ANSWER_PRONOUNS = {"who": ("he", "she"), "where": ("it",), "when": ("it",)}
_ELLIPSIS_PREFIXES = ("and", "what about", "how about", "and what about", "and how about", "and for", "and of")
_LEADING_CONJUNCTION = re.compile(r"\s*(?:and|so|then|ok(?:ay)?)\b[\s,]*", re.IGNORECASE)
_MIN_MENTION_QUALITY, _MIN_RELATION_SIMILARITY = 0.75, 0.5
_MAX_HISTORY_TURNS, _MAX_ANTECEDENTS, _MAX_ANSWER_ANTECEDENTS = 16, 6, 3
_PROBABILITY_MARGIN = 0.2  # readings within it of the most probable one are equally plausible
_CACHE_SIZE = 2048


@dataclass(frozen=True)
class ChatTurn:
    """`speaker` is "System", "User" or "Assistant". `about` are the node ids that a user's question was sent with."""

    speaker: str
    text: str
    about: Sequence[str] = ()


@dataclass(frozen=True)
class Resolution:
    """A self-contained `question`. `is_rewritten` says that its text has names in place of references.

    `pronoun` is the nominative of the pronoun that was resolved to the single node in `question.nodes`. `is_guess` says
    that another reading was as plausible.
    """

    question: Question
    is_rewritten: bool = False
    pronoun: str = ""
    is_guess: bool = False


@dataclass(frozen=True)
class _Context:
    """What a follow-up can refer to. `antecedents` are node indices, most salient first.

    `pronouns` has, for some nodes, the nominatives that can refer to them.
    """

    question: str = ""
    answers: tuple[int, ...] = ()
    antecedents: tuple[int, ...] = ()
    pronouns: Mapping[int, tuple[str, ...]] = field(default_factory=dict)


class ConversationResolver:
    def __init__(self, request_builder: RequestBuilder, retriever: Retriever | None) -> None:
        self.request_builder, self.graph, self.retriever = request_builder, request_builder.graph, retriever
        # Every follow-up replays the same history.
        self._find_answer = lru_cache(_CACHE_SIZE)(self._retrieve_answer)
        self._find_mentions = lru_cache(_CACHE_SIZE)(self._link_mentions)

    def resolve_question(self, question: Question, history: Sequence[ChatTurn]) -> Resolution:
        turns = [turn for turn in history if turn.speaker != "System"][-_MAX_HISTORY_TURNS:]
        if not turns or not question.question:
            return Resolution(question)
        context = _Context()
        for turn in turns:
            context = self._advance_context(context, turn, question.part)
        resolution = self._resolve_references(question, context)
        if self.retriever is None and not (resolution.question.nodes or self.find_named_nodes(question.question)):
            keywords = " ".join([*(turn.text for turn in turns), question.question])  # for the keyword search
            return Resolution(replace(question, question=keywords))
        return resolution

    def build_request(self, resolution: Resolution, history: Sequence[ChatTurn]) -> Request:
        """A question about the user, such as "What is my name?", is left to the decoder, which reads the history."""
        question = resolution.question
        request = self.request_builder.build_request(question)
        result = request.root.retrieval_result
        if not (result and history and _FIRST_PERSON & {word.text for word in split_words(question.question)}):
            return request
        if question.nodes or self.find_named_nodes(question.question) or any(self._match_relations(question.question)):
            return request
        return replace(request, root=replace(request.root, retrieval_result=replace(result, candidates=())))

    def find_named_nodes(self, text: str) -> list[int]:
        """Return the nodes that `text` names, by id or by name."""
        by_name = [node for node, _ in self._find_mentions(text)]
        return [*dict.fromkeys([*find_referenced_nodes(self.graph, [text], ()), *by_name])]

    def _advance_context(self, context: _Context, turn: ChatTurn, part: int | None) -> _Context:
        if turn.speaker != "User":  # an answer that was generated or queried names nodes that the replay lacks
            named_nodes = self.find_named_nodes(turn.text)[:_MAX_ANSWER_ANTECEDENTS]
            if context.answers or not named_nodes:
                return context
            return replace(context, antecedents=_merge_nodes(named_nodes, context.antecedents))
        about = [node for node in self.graph.find_nodes(turn.about).tolist() if node >= 0]
        resolution = self._resolve_references(Question(turn.text, nodes=about, part=part, names_nodes=True), context)
        question = resolution.question
        candidate, path_nodes = self._find_answer(question.question, tuple(question.nodes), part)
        answers = tuple(self.graph.node_indices(candidate.ids).tolist()) if candidate and candidate.ids else ()
        subjects = [*question.nodes, *self.find_named_nodes(question.question)]
        if not answers and not subjects:
            return context
        pronouns = dict(context.pronouns)
        if resolution.pronoun in ("he", "she", "it"):
            pronouns[question.nodes[0]] = (resolution.pronoun,)
        words = split_words(_LEADING_CONJUNCTION.sub("", turn.text, 1))
        if words and words[0].text in _ANSWER_PRONOUNS:
            pronouns = dict.fromkeys(answers, _ANSWER_PRONOUNS[words[0].text]) | pronouns
        intermediate_nodes = [node for node in path_nodes if node not in (*subjects, *answers)][:2]
        antecedents = _merge_nodes(answers[:_MAX_ANSWER_ANTECEDENTS], intermediate_nodes, subjects)
        return _Context(question.question, answers, antecedents, pronouns)

    def _resolve_references(self, question: Question, context: _Context) -> Resolution:
        text = question.question
        if question.nodes or not context.antecedents:
            return Resolution(question)
        if expanded := self._expand_ellipsis(text, context.question):
            return Resolution(replace(question, question=expanded), is_rewritten=True)
        if conjunction := _LEADING_CONJUNCTION.match(text):
            text = text[conjunction.end() :][:1].upper() + text[conjunction.end() + 1 :] or text
        words, has_subject = split_words(text), bool(self.find_named_nodes(text))
        word_texts = {word.text for word in words}
        pronoun = next((word for word in words if word.text in _NOMINATIVES), None)
        # Any other word may be a name that the graph lacks, which must not be answered for an earlier node.
        lacks_subject = not has_subject and (word_texts & _DEMONSTRATIVES or all(self._match_relations(text)))
        if not pronoun and not (lacks_subject and not word_texts & _FIRST_PERSON):
            return Resolution(question)
        return self._select_antecedent(replace(question, question=text), pronoun, context, has_subject)

    def _select_antecedent(
        self, question: Question, pronoun: Word | None, context: _Context, has_subject: bool
    ) -> Resolution:
        """Try each antecedent that agrees with `pronoun`, and select the most salient one that has an answer."""
        nominative = _NOMINATIVES[pronoun.text] if pronoun else ""
        if pronoun and nominative == "they" and len(context.answers) > 1:
            names = " and ".join(self.graph.node_names(context.answers))
            text = _replace_pronoun(question.question, pronoun, names)
            return Resolution(replace(question, question=text), is_rewritten=True)
        agreement = {node: context.pronouns.get(node, ()) for node in context.antecedents}
        nodes = [node for node, allowed in agreement.items() if nominative in (*allowed, "", "they") or not allowed]
        nodes = [node for node in nodes if agreement[node] == (nominative,)] or nodes or [*context.antecedents]
        readings, answered = [], []
        for node, name in zip(nodes, self.graph.node_names(nodes), strict=True):
            text = _replace_pronoun(question.question, pronoun, name) if pronoun else question.question
            readings.append(replace(question, question=text, nodes=[node]))
            candidate, _ = self._find_answer(text, (node,), question.part)
            # "no" and "0" hold for any unrelated node, so they do not identify the antecedent.
            if candidate and candidate.status is Status.ANSWERED and candidate.text not in ("no", "0"):
                answered.append((readings[-1], candidate))
        if answered:
            threshold = max(candidate.probability for _, candidate in answered) - _PROBABILITY_MARGIN
            plausible = [(reading, candidate) for reading, candidate in answered if candidate.probability >= threshold]
            is_guess = bool(pronoun) and len({candidate.text for _, candidate in plausible}) > 1
            return Resolution(plausible[0][0], bool(pronoun), nominative, is_guess)
        if pronoun and has_subject and self.find_named_nodes(question.question[: pronoun.start]):
            return Resolution(question)  # as in "Did Ann write her thesis?"
        if self.retriever is None or not pronoun:
            return Resolution(replace(question, nodes=nodes))
        return Resolution(readings[0], is_rewritten=True, is_guess=len(readings) > 1)

    def _expand_ellipsis(self, text: str, previous_question: str) -> str:
        """Expand "And Rome?" after "Who founded Paris?" to "Who founded Rome?". Returns "" for any other `text`."""
        for _, name in self._find_mentions(text):
            is_elliptical = (
                " ".join(word.text for word in split_words(text.replace(name, " ", 1))) in _ELLIPSIS_PREFIXES
            )
            if is_elliptical and (previous_mentions := self._find_mentions(previous_question)):
                return previous_question.replace(previous_mentions[0][1], name, 1)
        return ""

    def _retrieve_answer(
        self, text: str, about: tuple[int, ...], part: int | None
    ) -> tuple[Candidate | None, tuple[int, ...]]:
        """Return the retriever's answer, if it gives one, and the nodes of its evidence."""
        if self.retriever:
            with suppress(GofaError):
                question = Question(text, nodes=about, part=part, names_nodes=True)
                result = self.request_builder.build_request(question).root.retrieval_result
                if result and result.candidates:
                    return result.candidates[0], result.nodes if result.status is Status.ANSWERED else ()
        return None, ()

    def _link_mentions(self, text: str) -> list[tuple[int, str]]:
        """Return the node and the spelling of each confident mention."""
        if self.retriever is None or self.graph.kind != "graph" or not split_words(text):
            return []
        parsed = self.retriever.parse_question(self.graph, text)
        return [
            (mention.nodes[0], parsed.get_span_text(mention.start, mention.stop))
            for mention in find_mentions(parsed)
            if mention.quality > _MIN_MENTION_QUALITY
        ]

    def _match_relations(self, text: str) -> list[bool]:
        """Return whether each content word resembles a relation name. Without a retriever, the list is empty."""
        if self.retriever is None:
            return []
        parsed = self.retriever.parse_question(self.graph, text)
        return [
            parsed.get_relation_similarity(position, position + 1) > _MIN_RELATION_SIMILARITY
            for position, is_content in enumerate(parsed.is_content)
            if is_content
        ]


def add_transcript(request: Request, history: Sequence[ChatTurn], question: str) -> Request:
    """Return `request` with the whole conversation as the decoder's prompt."""
    transcript = "\n".join(f"{turn.speaker}: {turn.text}" for turn in (*history, ChatTurn("User", question)))
    return replace(request, root=replace(request.root, truth=replace(request.root.truth, question=transcript)))


def _replace_pronoun(text: str, pronoun: Word, name: str) -> str:
    following = split_words(text[pronoun.stop :])
    precedes_noun = bool(following) and is_content_word(following[0].text)
    is_possessive = pronoun.text in _POSSESSIVES or (pronoun.text == "her" and precedes_noun)
    return text[: pronoun.start] + name + "'s" * is_possessive + text[pronoun.stop :]


def _merge_nodes(*groups: Sequence[int]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(node for group in groups for node in group))[:_MAX_ANTECEDENTS]
