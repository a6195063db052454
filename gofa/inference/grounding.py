"""Checking a generated answer against the texts that the model read."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise

from gofa.data.graph_sample import GraphQuestion
from gofa.inference.question_scope import extract_topic_stems, is_prose_request, resolve_scope
from gofa.inference.sentences import find_sentence_ends
from gofa.retrieval.english import FUNCTION_WORDS, extract_content_stems, stem_word
from gofa.retrieval.words import split_words

MAX_TEXT_CHARACTERS = 4000  # of each node, which is more than the encoder reads
MAX_COMPARED_NODES = 64
_MIN_SUPPORTED_FRACTION, _MAX_COPIED_FRACTION = 0.6, 0.5
_MIN_PROSE_WORDS = 4  # content words beyond the question's
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_LIST_MARKER = re.compile(r"^\s*(?:\d{1,2}[.)]|[-*])\s")
_NUMBER_LIST = "two three four five six seven eight nine ten eleven twelve twenty thirty forty fifty hundred thousand"
_NUMBER_WORDS = frozenset([*_NUMBER_LIST.split(), "million", "billion", "dozen"])
# Capitalized only because they start a sentence. "Yes" and "No" are absent: the decoder must not decide those.
_OPENER_LIST = (
    "according additionally although another based because but despite each either even every finally first for "
    "furthermore generally given hello hence here hi however including instead just many moreover most much neither "
    "next often once only our overall second several since so sorry specifically still such sure thank thanks then "
    "therefore though thus together typically unlike using various well whereas whether while without yet your"
)
_OPENERS = frozenset([*FUNCTION_WORDS, *_OPENER_LIST.split()]) - {"no"}


class AnswerChecker:
    """Finds the part of a generated answer to `question` that its sources support."""

    def __init__(self, question: GraphQuestion, evidence: Sequence[str]) -> None:
        self.question, self.scope = question, resolve_scope(question)
        graph, nodes = question.graph, [*dict.fromkeys([*question.read_nodes, *question.retrieved_nodes])]
        texts = [text[:MAX_TEXT_CHARACTERS] for text in graph.node_texts(nodes)]
        source = "\n".join([question.text, *evidence, *texts, *graph.node_ids(nodes), *graph.label_names])
        stems = [stem_word(word.text) for word in split_words(source)]
        self._stems, self._stem_pairs = set(stems), set(pairwise(stems))
        self._numbers = {number.replace(",", "") for number in _NUMBER.findall(source)}
        self.expects_prose = self.scope.is_collective or is_prose_request(question)
        self._texts = dict(zip(nodes, texts, strict=True))
        self._question_stems = extract_content_stems(question.last_turn)

    def find_supported_prefix(self, text: str, is_complete: bool = True) -> tuple[str, bool]:
        """Return the sentences before the first unsupported one, and whether they are the whole answer.

        The prefix is empty if it only echoes the question, is a keyword where prose is expected, or describes one of
        several nodes. While `text` is not `is_complete`, the result is a prefix of that for every continuation.
        """
        if self.scope.is_collective and not is_complete:
            return "", False
        ends, end, is_supported, sentences = find_sentence_ends(text), 0, True, set[str]()
        for start, stop in pairwise([0, *ends, *[len(text)] * is_complete]):
            if not (sentence := text[start:stop].strip()):
                continue
            if any(previous.startswith(sentence) for previous in sentences):
                break  # greedy decoding has entered a loop
            if not self._is_supported(sentence):
                is_supported = False
                break
            sentences.add(sentence)
            end = stop
        prefix = text[:end]
        if len(extract_content_stems(prefix) - self._question_stems) < (_MIN_PROSE_WORDS if self.expects_prose else 1):
            return "", False
        if self.scope.is_collective and not (is_supported and self._covers_scope(prefix)):
            return "", False
        return prefix, is_supported

    def _is_supported(self, sentence: str) -> bool:
        has_unsupported_term = any(self._iterate_unsupported_terms(sentence))
        return not (has_unsupported_term or self._is_repeated_question(sentence) or self._is_misattributed(sentence))

    def _is_misattributed(self, sentence: str) -> bool:
        """Whether `sentence` recites the text of a node that was not asked about, and is off the question's topic."""
        if self.scope.is_collective or not (self.expects_prose and self.scope.subjects):
            return False
        trigrams = _extract_trigrams(sentence)
        copied_from = {node for node, text in self._texts.items() if _is_mostly_copied(trigrams, [text])}
        is_on_topic = extract_topic_stems(self.question) & extract_content_stems(sentence)
        return bool(copied_from) and copied_from.isdisjoint(self.scope.subjects) and not is_on_topic

    def _iterate_unsupported_terms(self, sentence: str) -> Iterator[str]:
        """Yield the numbers, the capitalized words and the pairs of those that no source contains."""
        sentence = _LIST_MARKER.sub("", sentence)
        yield from (number for number in _NUMBER.findall(sentence) if number.replace(",", "") not in self._numbers)
        words = split_words(sentence)
        if words and words[0].text in ("yes", "no"):
            yield words[0].text
        is_name = [not sentence[word.start : word.stop].islower() and word.text not in _OPENERS for word in words]
        for index, word in enumerate(words):
            if word.text.isdigit() or not (is_name[index] or word.text in _NUMBER_WORDS):
                continue
            if stem_word(word.text) not in self._stems:
                yield word.text
            elif index and is_name[index - 1] and sentence[words[index - 1].stop : word.start] == " ":
                previous = words[index - 1].text
                if not previous.isdigit() and (stem_word(previous), stem_word(word.text)) not in self._stem_pairs:
                    yield f"{previous} {word.text}"

    def _is_repeated_question(self, sentence: str) -> bool:
        stems = extract_content_stems(sentence)
        return sentence.endswith("?") and 2 * len(stems & self._question_stems) > len(stems)

    def _covers_scope(self, answer: str) -> bool:
        """Whether `answer` draws its words from at least two nodes of the scope, and does not just recite texts."""
        stems = extract_content_stems(answer) - self._question_stems
        overlaps = [stems & extract_content_stems(text) for text in self._scope_texts]
        if sum(map(bool, overlaps)) < min(len(overlaps), 2):
            return False
        if len(set[str]().union(*overlaps)) < _MIN_SUPPORTED_FRACTION * len(stems):
            return False
        if len(overlaps) == 1:
            return True
        # One text accounts for the whole answer, unless the others contain most of those words too.
        *others, largest = sorted(overlaps, key=len)
        shared = set[str]().union(*others)
        if not shared - largest and 2 * len(shared) < len(largest):
            return False
        subject_texts = [self._texts.get(node, "") for node in self.scope.subjects]
        return not _is_mostly_copied(_extract_trigrams(answer), [*self._scope_texts, *subject_texts])

    @cached_property
    def _scope_texts(self) -> list[str]:
        """The texts of the scope's nodes, those that were read first."""
        read_nodes = {*self.question.read_nodes, *self.question.retrieved_nodes}
        nodes = sorted(self.scope.nodes, key=lambda node: node not in read_nodes)[:MAX_COMPARED_NODES]
        return [text[:MAX_TEXT_CHARACTERS] for text in self.question.graph.node_texts(nodes)]


def _is_mostly_copied(trigrams: set[tuple[str, str, str]], texts: Sequence[str]) -> bool:
    uncopied = trigrams.difference(*map(_extract_trigrams, texts))
    return len(trigrams) - len(uncopied) > _MAX_COPIED_FRACTION * len(trigrams)


@lru_cache(256)
def _extract_trigrams(text: str) -> set[tuple[str, str, str]]:
    words = [word.text for word in split_words(text)]
    return set(zip(words, words[1:], words[2:], strict=False))
