"""Decides between an answer, a refusal, and evidence for the decoder."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from gofa.graphs.steps import is_in_sorted
from gofa.graphs.text import humanize_relation, truncate_text
from gofa.retrieval import english
from gofa.retrieval.calibration import predict_probability
from gofa.retrieval.english import AnswerKind, Operator
from gofa.retrieval.entity_linking import find_unknown_name, group_namesakes, is_proper_mention, suggest_nodes
from gofa.retrieval.evidence import EvidenceBuilder
from gofa.retrieval.graph_view import GraphView
from gofa.retrieval.intents import LinkedQuestion
from gofa.retrieval.interpretation import Interpreter, Reading
from gofa.retrieval.names import has_description
from gofa.retrieval.operators import ReadingExecutor, refuse_ambiguous, refuse_unsupported, verify_class
from gofa.retrieval.relations import center_vectors
from gofa.retrieval.result import MAX_ANSWER_NODES, Candidate, RetrievalResult, Status
from gofa.retrieval.structure import answer_structural_question
from gofa.retrieval.words import split_words

_NUM_NEAREST_TEXTS, _NUM_HINTED_RELATIONS = 4, 8
_COMPARED_WORDS, _MAX_TEXT_CHARACTERS = 48, 4000
_MIN_ALTERNATIVE_PROBABILITY = 0.05
_QUERY_HINT = "Use a query model, or `gofa query`."


class AnswerSelector:
    """`interpret` searches and scores the paths. It is not called for a question that needs none."""

    def __init__(self, linked: LinkedQuestion, view: GraphView, interpret: Callable[[], Interpreter]) -> None:
        self.linked, self.view, self._interpret = linked, view, interpret
        self.question, self.mentions, self.intent = linked.question, linked.mentions, linked.intent
        self.graph, self.schema, self.config = view.graph, view.schema, linked.question.config
        self.evidence = EvidenceBuilder(self.question, view)
        self.topics = [mention.nodes[0] for mention in self.mentions]
        linked_positions = {position for mention in self.mentions for position in mention.positions}
        self._unlinked = [position for position in range(len(self.question.words)) if position not in linked_positions]
        self._asked = [position for position in self._unlinked if self._is_meaningful(position)]
        self._is_lookup = self.intent.operator is Operator.LOOKUP and not self.intent.is_count
        self._unlinked_text = " ".join(self.question.texts[position] for position in self._unlinked)

    @cached_property
    def interpreter(self) -> Interpreter:
        return self._interpret()

    def select_answer(self, max_nodes: int) -> RetrievalResult:
        candidate = self._decide()
        candidates = [candidate] if candidate else []
        if candidate and candidate.status is Status.ANSWERED:
            self.topics = [node for mention in self.mentions for node in mention.nodes if node in self.evidence.nodes]
        elif not self.evidence.lines:
            self._collect_context(is_open=candidate is None)
        if candidate and candidate.status is not Status.ANSWERED and "interpreter" in vars(self):
            candidates += self._list_alternatives()
        nodes = tuple(dict.fromkeys([*self.topics, *self.evidence.nodes]))[:max_nodes]
        return RetrievalResult(nodes, self.evidence.lines, tuple(candidates))

    def _is_meaningful(self, position: int) -> bool:
        return bool(self.question.is_content[position]) and self.question.texts[position] not in english.FILLER_WORDS

    def _decide(self) -> Candidate | None:
        """Return None to leave the question to the decoder."""
        if english.is_foreign(self._unlinked_text.split()):
            return refuse_unsupported("The retriever reads only English. Ask in English, or use a query model.")
        if self.intent.operator in english.STRUCTURAL_OPERATORS:
            return answer_structural_question(self.linked, self.view, self.evidence)
        if self.intent.operator is Operator.VERIFY_CLASS and not self._asked and len(self.mentions) == 1:
            groups = group_namesakes(self.graph, self.mentions[0].nodes)
            if len(groups) > 1:
                return refuse_ambiguous(self.view, groups)
            return verify_class(self.linked, self.view, self.evidence, self.topics[0])
        has_cue = self._is_lookup and english.has_open_cue(self._unlinked_text)
        is_request = (
            english.is_open_request(self.question.texts[0]) and self.question.stems[0] not in self.config.known_stems
        )
        is_open = has_cue and (is_request or self.interpreter.open_logit > 0)
        if not is_open and (answer := self._answer_from_paths() or self._answer_from_type()):
            return answer
        if self._is_lookup and self.config.has_open_questions and self.interpreter.open_logit > 0:
            return None
        if not has_cue and (refusal := self._refuse_operator()):
            return refusal
        if refusal := self._refuse_unknown_name(is_open=has_cue or (self._is_lookup and self._is_text_graph)):
            return refusal
        if has_cue or (self._is_lookup and (self._asks_for_description() or self._is_reading_question())):
            groups = group_namesakes(self.graph, self.mentions[0].nodes) if self.mentions else []
            is_proper = len(groups) > 1 and is_proper_mention(self.question, self.mentions[0])
            return refuse_ambiguous(self.view, groups) if is_proper and not self._is_text_graph else None
        return self._refuse_unanswered()

    @property
    def _is_text_graph(self) -> bool:
        """Whether the edges have no relations to tell apart, so that what the graph knows is in its texts."""
        return self.graph.num_relations <= 1 and self.schema.has_prose

    def _names_edge(self) -> bool:
        """Whether a word asks for a text graph's edge. A relation that is a sentence also has nouns: "this paper"."""
        question = self.question
        is_phrase = self.graph.num_relations and english.parse_phrase(self.graph.get_relation(0).name)
        return any(
            question.relation_scores[position, :1].max(initial=0) >= self.config.synonym_cosine
            and bool(is_phrase or not english.is_noun_position(question.texts, position))
            for position in self._asked
        )

    def _asks_for_description(self) -> bool:
        """Whether the question is "who is X", or a bare name."""
        is_bare = english.is_identity_question(self._unlinked_text.split())
        return is_bare and len(self.mentions) == 1

    def _is_reading_question(self) -> bool:
        if not self._is_text_graph or self._names_edge():
            return False
        if not self.mentions:
            return bool(self.evidence.find_nearest_nodes())
        return self.interpreter.answer_kind is AnswerKind.ANY or self._find_relevant_text() is not None

    def compute_probability(self, reading: Reading | None) -> float:
        """Return the calibrated probability that `reading` is what the question means."""
        if reading is None or reading.unexplained:
            return 0.0
        features = self.interpreter.compute_features(reading)
        return predict_probability(self.config.answer_weights, features)

    def _answer_from_paths(self) -> Candidate | None:
        if not self.mentions or self._refuse_operator():
            return None
        interpreter = self.interpreter
        reading = max(
            filter(None, (interpreter.best, interpreter.best_empty)), key=self.compute_probability, default=None
        )
        if reading is None or (probability := self.compute_probability(reading)) < self.config.answer_threshold:
            return None
        if (
            self._is_text_graph
            and not self.schema.is_attribute(reading.path.steps[-1].relation)
            and not self._names_edge()
        ):
            return None
        if self.intent.operator is Operator.EXISTS and (reading.free_nouns or reading.weak_words):
            return None  # "is X a doctor" must not become "does X have a job"
        # A step that no word names is only a guess, so its absence proves nothing.
        if reading.path.gap and (
            not reading.matched_words or self._is_coordination(reading) or self._find_relevant_text() is not None
        ):
            return None
        return ReadingExecutor(self.linked, interpreter, reading, probability).execute(self.evidence)

    def _is_coordination(self, reading: Reading) -> bool:
        """Whether "A and B" may ask about each in turn, so that an empty intersection proves nothing."""
        path, words = reading.path, self._unlinked_text.split()
        return bool(path.constraint and path.constraint.step == path.steps[0] and "both" not in words)

    def _answer_from_type(self) -> Candidate | None:
        """List or count all nodes of a type: "how many customers are there"."""
        positions, type_words = self._asked, self.question.type_words
        if self.mentions or self.intent.operator is not Operator.LOOKUP or not positions or self._refuse_operator():
            return None
        type_stems = english.extract_content_stems(
            " ".join(self.schema.type_names[i] for i in type_words.get(positions[-1], ()))
        )
        is_whole = all(self.question.stems[position] in type_stems for position in positions[:-1])
        words = self._unlinked_text.split()
        if (
            not type_stems
            or not is_whole
            or not english.is_listing_request(words[: positions[0]], words[positions[-1] :])
        ):
            return None
        nodes = self.schema.find_nodes_of_types(type_words[positions[-1]])
        names = " or ".join(self.schema.type_names[index] for index in type_words[positions[-1]])
        self.evidence.add_line(f"{len(nodes):,} nodes have the type {names}.", nodes[:MAX_ANSWER_NODES].tolist())
        if self.intent.is_count:
            return Candidate.from_values([str(len(nodes))], 1.0)
        return Candidate.from_nodes(self.graph, nodes[:MAX_ANSWER_NODES].tolist(), 1.0, len(nodes))

    def _refuse_operator(self) -> Candidate | None:
        """Refuse negation, rankings and aggregates, unless the word is in a relation's name."""
        question = self.question
        for position in self._unlinked:
            word = question.texts[position]
            operation = english.classify_operator_word(question.texts, position)
            if operation and word not in self.schema.vocabulary_words:
                return refuse_unsupported(f'A path cannot express the {operation} in "{word}". {_QUERY_HINT}')
        return None

    def _refuse_unknown_name(self, is_open: bool) -> Candidate | None:
        question = self.question
        if (span := find_unknown_name(question, self.mentions)) is None:
            return None
        name = question.get_span_text(span.start, span.stop)
        is_proper = any(map(question.is_name, span))
        has_topic = any(
            mention.is_given or is_proper_mention(question, mention)
            for mention in self.mentions
            if mention.quality >= 0.8
        )
        if is_open and (has_topic or not is_proper):
            return None
        if self._occurs_in_graph(name):
            hint = f'"{name}" is not the name of a node, but occurs in texts or properties. {_QUERY_HINT}'
            return None if is_open else refuse_unsupported(hint)
        nodes = suggest_nodes(question, name)
        suggestions = tuple(zip(self.graph.node_ids(nodes), self.graph.node_names(nodes), strict=True))
        hint = f'No node is named "{name}".' + f" Similar names: {'; '.join(name for _, name in suggestions)}." * bool(
            nodes
        )
        has_relation_word = any(map(question.is_relation_word, self._asked))
        is_value = name[0].isdigit() or (has_topic and not nodes and self.intent.operator is not Operator.EXISTS)
        is_absent = not is_value and (is_proper or (has_relation_word and len(name) > 3))  # "the us" is an alias
        refusal = Candidate.from_refusal(Status.NOT_IN_GRAPH if is_absent else Status.UNSUPPORTED, hint)
        return replace(refusal, suggestions=suggestions)

    def _occurs_in_graph(self, name: str) -> bool:
        stems, hits = english.extract_content_stems(name), list(self.question.index.texts.search(name, 8))
        texts = zip(self.graph.node_names(hits), self.graph.node_texts(hits), strict=True)
        is_in_text = any(stems <= english.extract_content_stems(text) and text != other for other, text in texts)
        return is_in_text or self.schema.has_property_value(name)

    def _refuse_unanswered(self) -> Candidate:
        """Say "not in the graph" only if no reading is likely, and neither a text nor a query could have the answer."""
        if not self.mentions:
            return refuse_unsupported(
                f"The question names no node. Name one, or use a query model.{self._list_relations()}"
            )
        if (node := self._find_relevant_text()) is not None:
            text = truncate_text(self.graph.node_texts([node])[0], 200)
            return refuse_unsupported(f'No relation matches the question, but this text may answer it: "{text}"')
        interpreter, question = self.interpreter, self.question
        features = interpreter.compute_absence_features()
        probability = predict_probability(self.config.absent_weights, features)
        is_simple = len(interpreter.proper_mentions) <= 1 and not self._is_text_graph
        best, empty = interpreter.best, interpreter.best_empty
        has_better_gap = features["has_explaining_gap"] and empty and (not best or empty.logit > best.logit)
        could_exist = (self.schema.has_properties or interpreter.has_fully_matched_path()) and not has_better_gap
        if probability >= self.config.absent_threshold and is_simple and not could_exist:
            hint = f"No edge of {self.view.get_names(self.topics[:1])[0]} matches the question.{self._list_relations()}"
            return Candidate.from_refusal(Status.NOT_IN_GRAPH, hint, probability)
        reason = "No path matches the whole question."
        if best and best.unexplained and best.logit > 0:
            words = ", ".join(f'"{question.get_span_text(position, position + 1)}"' for position in best.unexplained)
            reason = f"The nearest path does not account for {words}."
        elif 0.005 < (chance := self.compute_probability(best)) < (threshold := self.config.answer_threshold):
            reason = f"The nearest path has probability {chance:.2f}, and the threshold is {threshold:.2f}."
        return refuse_unsupported(f"{reason} Rephrase it, or use a query model.{self._list_relations()}")

    def _list_relations(self) -> str:
        question, relations = self.question, list(self.question.columns)
        order = np.argsort(-question.relation_scores.max(0), kind="stable")[:_NUM_HINTED_RELATIONS]
        names = [truncate_text(humanize_relation(self.schema.get_relation_name(relations[i])), 40) for i in order]
        return f" The nearest relations are: {', '.join(filter(None, names))}." if any(names) else ""

    def _list_alternatives(self) -> list[Candidate]:
        """Return the declined reading, which still ranks listed choices."""
        best = self.interpreter.best
        probability = self.compute_probability(best)
        if best is None or probability < _MIN_ALTERNATIVE_PROBABILITY or not self._is_lookup:
            return []
        ends = self.interpreter.follow_reading(best)[-1]
        if not len(ends) or self.view.is_value(ends[0]):
            return []
        return [Candidate.from_nodes(self.graph, ends[:MAX_ANSWER_NODES].tolist(), probability, len(ends))]

    def _find_relevant_text(self) -> int | None:
        """Return a topic, or an end of the best path, whose description may have the answer."""
        if not self._asked:
            return None
        nodes, best = list(self.topics), self.interpreter.best
        if best and best.matched_words and not self.view.is_value(best.path.ends[0]):
            nodes.append(int(best.path.ends[0]))
        return next((node for node in nodes if self._has_relevant_text(node)), None)

    def _has_relevant_text(self, node: int) -> bool:
        question, (text,), (name,) = self.question, self.graph.node_texts([node]), self.graph.node_names([node])
        text = self.schema.remove_fields(text[:_MAX_TEXT_CHARACTERS])
        if not has_description(text) and text.startswith(name):
            return False
        description = text.removeprefix(name)
        if self.interpreter.answer_kind in (AnswerKind.TIME, AnswerKind.QUANTITY) and any(
            map(str.isdigit, description)
        ):
            return True
        words = list(
            dict.fromkeys(word.text for word in split_words(description) if english.is_content_word(word.text))
        )
        if not words or description.strip(" .,()") in (
            f"{article}{english.extract_type_name(text)}" for article in ("", "a ", "an ")
        ):
            return False
        if not set(map(english.stem_word, words)).isdisjoint(question.stems[position] for position in self._asked):
            return True
        vectors = center_vectors(question.index.encoder.encode(words[:_COMPARED_WORDS]), question.index.encoder)
        return bool((question.vectors[self._asked] @ vectors.T).max() >= self.config.synonym_cosine)

    def _collect_context(self, is_open: bool) -> None:
        """Add the texts and edges around the question, for the decoder, for listed choices, or to show a refusal."""
        evidence = self.evidence
        if not self.mentions:
            nodes = evidence.find_nearest_nodes()[:_NUM_NEAREST_TEXTS] if is_open or self.schema.has_prose else []
            if not nodes and is_open:
                nodes = list(range(min(self.graph.num_nodes, _NUM_NEAREST_TEXTS)))
            evidence.add_texts(nodes)
            evidence.add_neighborhood(nodes[: 1 if evidence.lines else None])
            return
        best = self.interpreter.best if "interpreter" in vars(self) else None
        if best and best.matched_words and best.logit > 0 and not self._is_text_graph:
            levels = self.interpreter.follow_reading(best)
            evidence.add_routes(best.path.steps, [*levels[:-1], levels[-1][:1]], levels[-1][:1].tolist())
            evidence.add_texts(levels[-1][:1].tolist())
        for other in self.topics[1:]:
            if is_in_sorted(np.array([other]), self.view.get_neighbors(np.array(self.topics[:1], np.int32)))[0]:
                evidence.add_walks([[self.topics[0], other]])
        evidence.add_texts(self.topics)
        evidence.add_neighborhood(self.topics)
