"""Extractive answers: the graph's sentences that are most relevant to a question, quoted verbatim."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gofa.data.graph_sample import GraphQuestion
from gofa.embeddings.encoders import SentenceEncoder
from gofa.embeddings.vectors import GraphVectors
from gofa.graphs.steps import subsample_evenly
from gofa.graphs.text import truncate_text
from gofa.inference.grounding import MAX_TEXT_CHARACTERS
from gofa.inference.question_scope import QuestionScope, ScopeKind, extract_topic_stems
from gofa.inference.sentences import split_sentences
from gofa.retrieval.english import extract_content_stems, is_content_word, stem_word
from gofa.retrieval.names import has_description
from gofa.retrieval.words import Word, split_words

_MAX_QUOTED_NODES, _MAX_RANKED_NODES, _MAX_SEARCHED_NODES = 6, 24, 4
_NUM_SENTENCES, _MAX_SENTENCES_PER_NODE, _MIN_SENTENCE_WORDS = 3, 16, 8
_SUFFICIENT_TOPIC_WORDS = 3
_LEAD_BONUS = 0.15  # added to the cosine of a text's first sentence, which usually states its topic
_NUM_SHARED_TERMS, _MAX_RANKED_TERMS, _MIN_RELATIVE_SIMILARITY = 6, 48, 0.5
_RELATIONS = {
    ScopeKind.NEIGHBORS: "linked to",
    ScopeKind.SOURCES: "with an edge to",
    ScopeKind.TARGETS: "with an edge from",
}


@dataclass(frozen=True)
class Quotations:
    """`text` has one quotation to a line, under a heading. `nodes` are the indices of the quoted nodes."""

    text: str
    nodes: list[int]


def quote_graph(
    question: GraphQuestion, scope: QuestionScope, evidence: Sequence[str], encoder: SentenceEncoder
) -> Quotations | None:
    """Return the quotations that answer `question` best, or None if the graph has nothing relevant."""
    quoter = _Quoter(question, scope, encoder)
    if scope.kind is ScopeKind.COMPARISON:
        quotations = quoter.compare_subjects()
    elif scope.is_collective:
        quotations = quoter.summarize_neighbors()
    else:
        quotations = None
    return quotations or quoter.quote_best_sentences(evidence)


class _Quoter:
    def __init__(self, question: GraphQuestion, scope: QuestionScope, encoder: SentenceEncoder) -> None:
        self.question, self.graph, self.scope, self.encoder = question, question.graph, scope, encoder
        self.vectors = GraphVectors.from_graph(question.graph, encoder)

    def summarize_neighbors(self) -> Quotations | None:
        """Quote the opening of the most representative neighbors. None if the evidence describes the edges better."""
        (subject,), count = self.graph.node_ids(self.scope.subjects), len(self.scope.nodes)
        relation = f"{_RELATIONS[self.scope.kind]} {subject}"
        if not count:
            return Quotations(f"The graph has no node {relation}.", [])
        nodes = subsample_evenly(np.array(self.scope.nodes), _MAX_RANKED_NODES)
        if self.graph.num_relations > 1 and not any(map(has_description, self.graph.node_texts(nodes))):
            return None
        vectors = self.vectors.embed_nodes(nodes)
        centroid = vectors.mean(axis=0) + self.vectors.embed_nodes(self.scope.subjects)[0]
        selected = nodes[np.argsort(-(vectors @ centroid), kind="stable")[:_MAX_QUOTED_NODES]].tolist()
        note = "" if self.graph.directed else " (the edges have no direction)"
        fraction = "the" if len(selected) == count else f"{len(selected)} of the"
        lines = [f"Quotations from {fraction} {count:,} node{'s' * (count > 1)} {relation}{note}:"]
        lines += [self._format_line(self._split_text(node)[0], node) for node in selected]
        if terms := self._find_shared_terms(selected, max(2, (len(selected) + 1) // 2)):
            lines.append(f"Terms in several of these texts: {', '.join(terms)}.")
        return Quotations("\n".join(lines), selected)

    def compare_subjects(self) -> Quotations | None:
        """List what the subjects share, and quote each one's opening and its sentence nearest to the others."""
        nodes, hidden = self.scope.nodes[:_MAX_QUOTED_NODES], self.question.hidden
        if not all(map(has_description, self.graph.node_texts(nodes))):
            return None
        terms, quantifier = self._find_shared_terms(nodes, len(nodes)), "both" if len(nodes) == 2 else "all"
        lines = [f"Terms in {quantifier} texts: {', '.join(terms)}." if terms else "The texts share no key term."]
        if len(nodes) == 2 and self.graph.has_edge(nodes[0], nodes[1], hidden):
            lines.append("An edge links the two nodes.")
        common = set.intersection(*(set(self.graph.get_neighbors(node, hidden).tolist()) for node in nodes)) - {*nodes}
        if common:
            listed = ", ".join(self.graph.node_ids(sorted(common)[:_MAX_QUOTED_NODES]))
            lines.append(
                f"Common neighbors ({len(common):,}): {listed}{' and others' * (len(common) > _MAX_QUOTED_NODES)}."
            )
        lines.append("Quotations:")
        vectors = self.vectors.embed_nodes(nodes)
        for node, vector in zip(nodes, vectors, strict=True):
            sentences = self._split_text(node)
            nearest = int(np.argmax(self._embed(sentences) @ (vectors.sum(axis=0) - vector)))
            lines += [self._format_line(sentences[index], node) for index in sorted({0, nearest})]
        return Quotations("\n".join(lines), nodes)

    def quote_best_sentences(self, evidence: Sequence[str]) -> Quotations | None:
        """Rank the sentences of the scope's texts, and the evidence lines that state edges, against the question."""
        nodes = self.scope.nodes[:_MAX_SEARCHED_NODES]
        passages: list[tuple[str, int | None, float]] = [
            (sentence, node, _LEAD_BONUS * (index == 0))
            for node, text in zip(nodes, self.graph.node_texts(nodes), strict=True)
            if has_description(text)
            for index, sentence in enumerate(self._split_text(node))
        ]
        if not passages or self.graph.num_relations > 1:
            excerpts = {truncate_text(text) for text in self.graph.node_texts(self.question.retrieved_nodes)}
            passages += [(line, None, 0.0) for line in evidence if line not in excerpts]
        if not passages:
            return None
        texts = [text for text, _, _ in passages]
        topic_stems = extract_topic_stems(self.question)
        topic_stems -= extract_content_stems(" ".join(self.graph.node_names(self.scope.subjects)))
        overlaps = [topic_stems & extract_content_stems(text) for text in texts]
        cosines = self._embed(texts) @ self._embed([self.question.last_turn])[0]
        scores = cosines + [len(overlap) / (2 * len(topic_stems) or 1) for overlap in overlaps]
        ranking = np.argsort(-scores - [bonus for _, _, bonus in passages], kind="stable").tolist()
        if self.scope.subjects:
            ranking = ranking[: _NUM_SENTENCES if passages[0][1] is not None else _MAX_QUOTED_NODES]
        else:  # an overview: the best sentence of each node that has most of the question's topic words
            min_overlap = min(len(topic_stems) // 2 + 1, len(topic_stems), _SUFFICIENT_TOPIC_WORDS)
            ranking = [index for index in ranking if len(overlaps[index]) >= min_overlap]
            sources = [text if node is None else node for text, node, _ in passages]
            best_by_source = {sources[index]: index for index in reversed(ranking)}
            ranking = sorted(best_by_source.values(), key=ranking.index)[:_MAX_QUOTED_NODES]
        if not ranking:
            return None
        selected = [passages[index] for index in sorted(ranking)]
        lines = ["Quotations from the graph:", *(self._format_line(text, node) for text, node, _ in selected)]
        return Quotations("\n".join(lines), [*dict.fromkeys(node for _, node, _ in selected if node is not None)])

    def _split_text(self, node: int) -> list[str]:
        """Return the node's sentences. A short one, such as a title, is joined to the next."""
        sentences = [""]
        for sentence in split_sentences(self.graph.node_texts([node])[0][:MAX_TEXT_CHARACTERS]):
            if len(sentences[-1].split()) < _MIN_SENTENCE_WORDS:
                sentences[-1] = f"{sentences[-1]} {sentence}".lstrip()
            else:
                sentences.append(sentence)
        return [truncate_text(sentence) for sentence in sentences[:_MAX_SENTENCES_PER_NODE]]

    def _find_shared_terms(self, nodes: Sequence[int], min_count: int) -> list[str]:
        """Return the words and word pairs in at least `min_count` of the texts that are nearest to their centroid."""
        spellings: dict[tuple[str, ...], str] = {}
        counts = Counter[tuple[str, ...]]()
        for text in self.graph.node_texts(nodes):
            terms = _extract_terms(text[:MAX_TEXT_CHARACTERS])
            spellings = terms | spellings
            counts.update(terms.keys())
        keys = [key for key, count in counts.most_common(_MAX_RANKED_TERMS) if count >= min_count]
        if not keys:
            return []
        scores = self._embed([spellings[key] for key in keys]) @ self.vectors.embed_nodes(nodes).mean(axis=0)
        selected: list[tuple[str, ...]] = []
        for index in np.argsort(-scores, kind="stable"):
            is_new = all({*keys[index]}.isdisjoint(key) for key in selected)
            if is_new and scores[index] >= _MIN_RELATIVE_SIMILARITY * scores.max():
                selected.append(keys[index])
        return [spellings[key] for key in selected[:_NUM_SHARED_TERMS]]

    def _embed(self, texts: Sequence[str]) -> np.ndarray:
        return self.encoder.encode(texts, cache_phrases=False)

    def _format_line(self, sentence: str, node: int | None) -> str:
        return f'- "{sentence}"' + ("" if node is None else f" [{self.graph.node_ids([node])[0]}]")


def _extract_terms(text: str) -> dict[tuple[str, ...], str]:
    """Map the stems of each content word, and of each adjacent pair of them, to the first spelling in `text`."""
    words = [word for word in split_words(text) if is_content_word(word.text) and len(word.text) > 2]
    spans: list[tuple[Word, ...]] = [(word,) for word in words if not word.text.isdigit()]
    spans += [pair for pair in pairwise(words) if text[pair[0].stop : pair[1].start] in (" ", "-")]
    return {tuple(stem_word(w.text) for w in span): text[span[0].start : span[-1].stop] for span in reversed(spans)}
