"""Checks scored paths against the whole question: the answer's type, every name, and every content word."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gofa.graphs.steps import is_in_sorted, subsample_evenly
from gofa.graphs.text import humanize_relation
from gofa.retrieval import english
from gofa.retrieval.english import AnswerKind
from gofa.retrieval.entity_linking import MIN_EXACT_QUALITY, Mention, is_proper_mention
from gofa.retrieval.features import NUM_SLOTS, get_view_positions
from gofa.retrieval.graph_view import GraphView
from gofa.retrieval.paths import Gap, PathStep, RelationPath
from gofa.retrieval.question import ParsedQuestion
from gofa.retrieval.scorer import ScorerOutput

MAX_ATTRIBUTE_OWNERS = 4096
_CHECKED_PATHS = 24
_SAMPLED_NODES = 64
_SAME_NAME_COSINE = 0.8
_MAX_MARGIN, _MIN_LOGIT, _MAX_LOGIT = 6.0, -8.0, 12.0
_NUM_MATCH_CHECKED_PATHS = 8
_MAX_TEXT_CHARACTERS = 600


@dataclass
class Reading:
    """One interpretation of the question: a path, and what becomes of each word that is not one of its mentions."""

    path: RelationPath
    index: int  # of the path in the scorer's output
    logit: float
    type_filters: dict[int, list[int]] = field(default_factory=dict)  # by depth, the allowed node types
    class_filters: list[tuple[int, Mention, PathStep]] = field(default_factory=list)  # depth, class node, its step
    unexplained: list[int] = field(default_factory=list)  # positions of the words that rule the reading out
    free_nouns: list[int] = field(default_factory=list)  # nouns that may name a node's type, which cannot be checked
    weak_words: list[int] = field(default_factory=list)  # other words that only the scorer ties to the path
    matched_words: list[int] = field(default_factory=list)  # words that are synonyms of a step


class Interpreter:
    """`best` is the top admissible reading that has ends, and `best_empty` the top one that lacks an edge."""

    def __init__(
        self,
        question: ParsedQuestion,
        mentions: list[Mention],
        view: GraphView,
        paths: list[RelationPath],
        output: ScorerOutput,
        is_count: bool = False,
    ) -> None:
        self.question, self.mentions, self.view, self.schema = question, mentions, view, view.schema
        self.config, self.paths, self._output = question.config, paths, output
        self.logits = output.path_logits[: len(paths)].numpy().astype(np.float64)
        self.open_logit = float(output.open_logits.mean())
        linked = {position for mention in self.proper_mentions for position in mention.positions}
        words = ["one" if position in linked else word for position, word in enumerate(question.texts)]
        self.answer_noun = english.find_answer_noun(words)
        self.answer_kind = AnswerKind.ANY if is_count else english.classify_answer_kind(words)
        order = np.argsort(-self.logits, kind="stable").tolist()
        complete = [index for index in order if not paths[index].gap][:_CHECKED_PATHS]
        empty = [index for index in order if paths[index].gap][:_CHECKED_PATHS]
        self._top_logit = self.logits[complete[0]] if complete else _MIN_LOGIT
        self.admissible, self._admissible_empty = (
            list(filter(self._is_admissible, group)) for group in (complete, empty)
        )
        self.best = self._explain_words(self.admissible[0]) if self.admissible else None
        self.best_empty = self._explain_words(self._admissible_empty[0]) if self._admissible_empty else None

    @cached_property
    def proper_mentions(self) -> list[Mention]:
        """Those that a reading must use. Of several `about` nodes, any one suffices."""
        return [
            mention for mention in self.mentions if not mention.is_given and is_proper_mention(self.question, mention)
        ]

    def get_used_mentions(self, path: RelationPath) -> list[Mention]:
        return [self.mentions[path.mention], *([self.mentions[path.constraint.mention]] if path.constraint else [])]

    def _get_step_score(self, position: int, relations: list[int]) -> float:
        """Return the best score of the word at `position` with any of `relations`; a shared root is a full match."""
        question = self.question
        columns = [question.columns[relation] for relation in relations]
        shares_root = question.similarities[position, columns, 2].max()
        return float(max(question.relation_scores[position, columns].max(), 0.9 * shares_root))

    def _get_types(self, nodes: np.ndarray) -> set[int]:
        nodes = nodes[nodes < self.view.graph.num_nodes]
        is_declared = bool(self.view.graph.type_names)
        return set(np.unique(self.schema.get_types(nodes if is_declared else subsample_evenly(nodes, 256))).tolist())

    def _is_admissible(self, index: int) -> bool:
        path = self.paths[index]
        used = self.get_used_mentions(path)
        if not all(mention in used for mention in self.proper_mentions):
            return False
        has_pronoun = any(mention.is_given and mention.positions for mention in self.mentions)
        if has_pronoun and not any(mention.is_given for mention in used):
            return False
        noun, last_relation = self.answer_noun, path.steps[-1].relation
        if noun in self.question.type_words and all(noun not in mention.positions for mention in used):
            types = self._get_types(path.ends)
            is_untyped = types <= {-1} and self._get_step_score(noun, [last_relation]) >= self.config.synonym_cosine
            if not is_untyped and types.isdisjoint(self.question.type_words[noun]) and not self._is_compound(noun):
                return False
        return self._has_named_steps(path) and self._has_answer_kind(path)

    @cached_property
    def _relation_nouns(self) -> list[int]:
        """The positions of nouns that are a relation's whole name, as in "the spouse of X's parent"."""
        question, linked = self.question, {position for mention in self.mentions for position in mention.positions}
        return [
            position
            for position in np.flatnonzero(
                question.similarities[..., 0].max(1, initial=0) >= _SAME_NAME_COSINE
            ).tolist()
            if position not in linked
            and position not in question.type_words
            and question.is_content[position]
            and english.is_relational_noun(question.texts, position)
            and not self._starts_relation_name(position)
        ]

    @cached_property
    def _relation_verbs(self) -> list[int]:
        """The positions of verbs that share a root with a relation's name."""
        question, linked = self.question, {position for mention in self.mentions for position in mention.positions}
        return [
            position
            for position in np.flatnonzero(question.similarities[..., 2].any(1) & question.is_content).tolist()
            if position not in linked
            and position not in question.type_words
            and question.texts[position] not in english.FILLER_WORDS
            and not self.config.is_known_stem(question.stems[position])
            and english.is_verb_form(question.texts[position])
            and not english.is_noun_position(question.texts, position)
        ]

    def _is_own_date(self, position: int, path: RelationPath) -> bool:
        if self.answer_kind is not AnswerKind.TIME:
            return False
        name = self.schema.get_relation_name(path.steps[-1].relation)
        return english.is_own_date(self.question.texts[position], name, self.question.stems)

    def _starts_relation_name(self, position: int) -> bool:
        """Whether the word at `position` is only the start of a name, as in "country of citizenship"."""
        words = " ".join(self.question.texts[position : position + 3])
        names = (humanize_relation(relation.text).lower() for relation in self.question.relations)
        return words.count(" ") == 2 and any(words in name for name in names)

    def _has_named_steps(self, path: RelationPath) -> bool:
        """Whether each of `_relation_verbs` has a step, and each of `_relation_nouns` a step of its own."""
        relations = path.relations
        phrase = english.find_verb_phrase(self.question.texts)
        if phrase and not any(
            self._get_step_score(position, relations) >= self.config.synonym_cosine
            or self.config.is_known_stem(self.question.stems[position])
            for position in phrase
        ):
            return False
        for position in self._relation_verbs:
            if self._get_step_score(position, relations) < self.config.related_cosine and not self._is_own_date(
                position, path
            ):
                return False
        for position in self._relation_nouns:
            scores = [self._get_step_score(position, [relation]) for relation in relations]
            if max(scores, default=0) < self.config.synonym_cosine:
                return False
            relations.pop(int(np.argmax(scores)))
        return True

    def _is_compound(self, position: int) -> bool:
        """Whether the word at `position` modifies a noun of a relation name, as "order" does in "the order date"."""
        question, following = self.question, position + 1
        if following == len(question.words) or not question.is_relation_word(following):
            return False
        return not english.is_verb_form(question.texts[following]) and not english.is_plural(question.texts[position])

    def _has_answer_kind(self, path: RelationPath) -> bool:
        if self.answer_kind is AnswerKind.ANY:
            return True
        ends = path.end_chunks[0][:3]
        names = self.view.get_names(ends.tolist())
        if self.answer_kind is AnswerKind.TIME:
            relation_name = humanize_relation(self.schema.get_relation_name(path.steps[-1].relation))
            return english.has_time_word(" ".join([relation_name, *names]))
        if self.answer_kind is AnswerKind.QUANTITY:
            return any(character.isdigit() for name in names for character in name)
        if all(map(english.is_quantity, names)) and self.is_literal(ends):
            return False
        # Where names are capitalized, "who" does not ask for a common noun, unless a word names that relation.
        topic_name = self.view.get_names(self.mentions[path.mention].nodes[:1])[0]
        if self.question.texts[0] != "who" or not all(map(str.islower, names)) or not topic_name.istitle():
            return True
        scores = self.question.relation_scores[:, self.question.columns[path.steps[-1].relation]]
        return bool(scores.max() >= self.config.same_word_cosine) or not self.is_literal(ends)

    def is_literal(self, nodes: np.ndarray) -> bool:
        """Whether `nodes` are values: untyped, and reached through one relation without any edge of their own."""
        codes = self.view.get_edge_codes(nodes)
        return self._get_types(nodes) <= {-1} and all(code & 1 for code in codes)

    def _sample_levels(self, path: RelationPath) -> list[np.ndarray]:
        """Return some nodes of each depth, for checks that need no full walk."""
        levels = [np.array(sorted(self.mentions[path.mention].nodes), np.int32)]
        for step, sample in zip(path.steps[:-1], path.samples, strict=False):
            nodes = self.view.follow_steps(subsample_evenly(levels[-1], _SAMPLED_NODES), step.codes)
            levels.append(nodes if len(nodes) else np.array([sample], np.int32))
        return [*levels, path.ends]

    def _explain_words(self, index: int) -> Reading:
        question, path = self.question, self.paths[index]
        reading, used = Reading(path, index, float(self.logits[index])), self.get_used_mentions(path)
        linked = {position for mention in used for position in mention.positions}
        levels = self._sample_levels(path)
        topic_texts = self.view.graph.node_texts(self.mentions[path.mention].nodes[:1])
        topic_stems = english.extract_content_stems(topic_texts[0][:_MAX_TEXT_CHARACTERS])
        relation_names = " ".join(map(self.schema.get_relation_name, path.relations))
        relation_words = set(humanize_relation(relation_names).lower().split())
        has_turn = any(step == later.reversed() for step, later in zip(path.steps, path.steps[1:], strict=False))
        for position in (position for position in range(len(question.words)) if position not in linked):
            word, stem = question.texts[position], question.stems[position]
            score, is_known = self._get_step_score(position, path.relations), self.config.is_known_stem(stem)
            if english.classify_operator_word(question.texts, position):
                (reading.matched_words if word in relation_words else reading.unexplained).append(position)
            elif stem in english.SHARING_STEMS and (has_turn or path.constraint):
                continue
            elif word == "same" and not is_known:
                reading.unexplained.append(position)
            elif not question.is_content[position] or (
                position in question.type_words and self._add_type_filter(reading, position, levels)
            ):
                continue
            elif score >= self.config.same_word_cosine or self._is_own_date(position, path):
                reading.matched_words.append(position)
            elif (
                is_known
                or (word in english.FILLER_WORDS and not self._is_wrong_type(position, levels[-1]))
                or self._add_class_filter(reading, position, levels)
            ):
                continue
            elif stem in topic_stems and self._is_beside(position, self.mentions[path.mention]):
                continue  # "the metal mercury"
            elif self._is_unexplained(position, score, levels[-1]):
                reading.unexplained.append(position)
            elif score >= self.config.synonym_cosine and not self._names_other_relation(position, score):
                reading.matched_words.append(position)
            elif english.is_noun_position(question.texts, position) or self._is_beside(position, used[0], True):
                reading.free_nouns.append(position)
            else:
                reading.weak_words.append(position)
        reading.unexplained += self._find_unsupported_words(reading)
        return reading

    def _compute_supports(self, reading: Reading) -> list[float]:
        """Return the best word score of each relation. A step that a type word constrains counts as a synonym."""
        linked = {position for mention in self.get_used_mentions(reading.path) for position in mention.positions}
        positions = [index for index in np.flatnonzero(self.question.is_content).tolist() if index not in linked]
        supports = []
        for depth, relation in enumerate(reading.path.relations, 1):
            scores = [self._get_step_score(position, [relation]) for position in positions]
            supports.append(max([self.config.synonym_cosine * (depth in reading.type_filters), *scores]))
        return supports

    def _list_doubtful_predicates(self, reading: Reading) -> list[int]:
        """Return the positions of verbs and relational nouns that are no synonym of a step."""
        words = self.question.texts
        return [
            position
            for position in dict.fromkeys([*reading.weak_words, *reading.free_nouns, *reading.unexplained])
            if position in reading.weak_words
            or english.is_relational_noun(words, position)
            or (english.is_verb_form(words[position]) and not english.is_noun_position(words, position))
        ]

    def _find_unsupported_words(self, reading: Reading) -> list[int]:
        """Return the words that only a step unnamed by any word could stand for."""
        path, supports, related = reading.path, self._compute_supports(reading), self.config.related_cosine
        if min(supports) >= self.config.synonym_cosine and (reading.matched_words or not reading.type_filters):
            return []
        predicates = self._list_doubtful_predicates(reading)
        if unrelated := [index for index in predicates if self._get_step_score(index, path.relations) < related]:
            return [position for position in unrelated if position not in reading.unexplained]
        is_attribute = self.schema.is_attribute(path.steps[-1].relation)
        if is_attribute and min(supports[:-1], default=1) < related and not (reading.free_nouns or reading.weak_words):
            return list(reading.matched_words)  # "the area of Graz" is not that of its country
        if reading.type_filters and not reading.matched_words and len(path.steps) == 1:
            phrase = english.parse_phrase(self.schema.get_relation_name(path.steps[0].relation))
            has_rival = any(
                len(self.paths[i].steps) == 1 and self.paths[i].relations != path.relations for i in self.admissible
            )
            if has_rival and phrase and phrase.kind is english.PhraseKind.NOUN:
                return list(self.question.type_words)  # "the cities of Italy" are not only its capital
        return []

    def _names_other_relation(self, position: int, score: float) -> bool:
        return bool(self.question.relation_scores[position].max() > score + self.config.related_cosine)

    def _is_beside(self, position: int, mention: Mention, as_noun: bool = False) -> bool:
        if as_noun:  # "the Inn river", but not "did Tom marry"
            words = self.question.texts
            return (
                position == mention.stop
                and "the" in words[: mention.start][-1:]
                and not english.is_verb_form(words[position])
            )
        return mention.start - 2 <= position <= mention.stop + 1 and not self.question.is_relation_word(position)

    def _add_type_filter(self, reading: Reading, position: int, levels: list[np.ndarray]) -> bool:
        """Tie the type word at `position` to the answer, or else to the last other depth that has such nodes."""
        types, last = self.question.type_words[position], len(levels) - 1
        is_answer = position == self.answer_noun and not self._is_compound(position)
        depths = [last] if is_answer else [*range(last - 1, -1, -1), last]
        depths = [depth for depth in depths if not self._get_types(levels[depth]).isdisjoint(types)]
        if depths:
            unfiltered = [depth for depth in depths if depth and depth not in reading.type_filters]
            reading.type_filters |= dict.fromkeys(unfiltered[:1], types)
        return bool(depths)

    def _add_class_filter(self, reading: Reading, position: int, levels: list[np.ndarray]) -> bool:
        """Read "comedies" as the nodes with an edge to the node "comedy", if the path's nodes have such edges."""
        mention = next((mention for mention in self.mentions if position in mention.positions), None)
        if mention is None or mention.quality < MIN_EXACT_QUALITY:
            return False
        if position > mention.start:
            return any(other is mention for _, other, _ in reading.class_filters)
        codes = sorted(code for code in self.view.get_edge_codes(np.array(sorted(mention.nodes))) if code & 1)
        last = len(levels) - 1
        for depth in [last] if position == self.answer_noun else [*range(last - 1, -1, -1), last]:
            level_codes = self.view.get_edge_codes(subsample_evenly(levels[depth], _SAMPLED_NODES))
            for code in (code for code in codes if code ^ 1 in level_codes):
                if english.is_class_relation(self.schema.get_relation_name(code >> 1)):
                    reading.class_filters.append((depth, mention, PathStep(code >> 1, code & 1)))
                    return True
        return False

    def _is_wrong_type(self, position: int, ends: np.ndarray) -> bool:
        """Whether the word at `position` names the answer's type, and is unrelated to the ends' types."""
        question = self.question
        is_vague = question.texts[position] in english.FILLER_WORDS - english.PERSON_NOUNS
        if position != self.answer_noun or is_vague or not (types := sorted(self._get_types(ends) - {-1})):
            return False
        return bool(
            (question.index.type_vectors[types] @ question.vectors[position]).min() < self.config.related_cosine / 2
        )

    def _is_unexplained(self, position: int, score: float, ends: np.ndarray) -> bool:
        """Whether a word that no step names is a condition: a name, a type, a modifier or an adverbial."""
        question, words = self.question, [*self.question.texts, ""]
        if score >= self.config.synonym_cosine:
            return False
        if question.is_name(position) or position in question.type_words:
            return True
        is_noun = english.is_noun_position(words, position)
        mention = next((mention for mention in self.mentions if position in mention.positions), None)
        if mention and mention.quality == 1 and not is_noun and score < self.config.related_cosine:
            return True
        if not is_noun and score < self.config.related_cosine and question.is_relation_word(position):
            return True
        previous = position - 1
        is_after_noun = (
            position > 1 and english.is_noun_position(words, previous) and question.is_relation_word(previous)
        )
        if is_after_noun and words[position + 1] == "of" and english.is_compound_head(words[position]):
            return True
        following = position + 1
        is_before_noun = following < len(question.words) and question.is_content[following]
        is_before_noun = is_before_noun and not english.is_verb_form(words[following])
        is_before_noun = is_before_noun and words[following] not in english.FILLER_WORDS - english.GENERIC_NOUNS
        is_before_noun = is_before_noun and all(following not in mention.positions for mention in self.mentions)
        is_object = position > 0 and words[position - 1] in english.PREPOSITIONS
        if (is_noun or is_object) and is_before_noun and not english.is_plural(words[position]):
            return True
        if score >= self.config.related_cosine:
            return False
        is_adverbial = is_object and position != self.answer_noun and words[position - 1] != "of"
        return (is_adverbial and not english.is_plural(words[position])) or self._is_wrong_type(position, ends)

    def list_constraints(self, reading: Reading) -> list[tuple[int, Mention, PathStep]]:
        """Return each depth whose nodes must be one step from another mention, with that mention and step."""
        constraint = reading.path.constraint
        scored = [(constraint.depth, self.mentions[constraint.mention], constraint.step)] if constraint else []
        return [*scored, *reading.class_filters]

    def follow_reading(self, reading: Reading, start_nodes: list[int] | None = None) -> list[np.ndarray]:
        """Return all nodes at the start and after each step, filtered and sorted. A gap leaves the later ones empty."""
        path, view = reading.path, self.view
        levels = [np.array(sorted(start_nodes or self.mentions[path.mention].nodes), np.int32)]
        constraints = self.list_constraints(reading)
        for depth, step in enumerate(path.steps, 1):
            owners = levels[-1][: MAX_ATTRIBUTE_OWNERS if self.schema.is_attribute(step.relation) else None]
            nodes = view.follow_steps(owners, step.codes)
            if depth in reading.type_filters:
                nodes = nodes[np.isin(self.schema.get_types(nodes), reading.type_filters[depth])]
            for _, mention, constraint_step in (constraint for constraint in constraints if constraint[0] == depth):
                nodes = nodes[is_in_sorted(nodes, view.follow_steps(np.array(mention.nodes), constraint_step.codes))]
            if depth == 2 and step == path.steps[0].reversed() and self._excludes_topic:
                nodes = nodes[~is_in_sorted(nodes, levels[0])]
            levels.append(nodes)
        return levels

    @property
    def _excludes_topic(self) -> bool:
        linked = {position for mention in self.mentions for position in mention.positions}
        stems = (stem for position, stem in enumerate(self.question.stems) if position not in linked)
        return not english.EXCLUDING_STEMS.isdisjoint(stems)

    def find_rivals(self, reading: Reading) -> list[int]:
        """Return the admissible paths with other ends than `reading`. Another direction must lack some of its ends."""
        if reading.path.gap:
            return self.admissible
        ends, rivals = reading.path.ends, []
        for index in self.admissible:
            if self.logits[index] > reading.logit - _MAX_MARGIN and index != reading.index:
                other = self.paths[index]
                smaller, larger = sorted((ends, other.ends), key=len)
                is_variant = len(smaller) == len(larger) or other.relations == reading.path.relations
                rivals += [index] * (not is_variant or not is_in_sorted(smaller, larger).all())
        return rivals

    def compute_features(self, reading: Reading) -> dict[str, float]:
        """Return the calibration's inputs, each of a size near 1."""
        question, path = self.question, reading.path

        def compute_margin(indices: list[int]) -> float:
            margin = reading.logit - max(self.logits[indices], default=-np.inf)
            return float(np.clip(margin / _MAX_MARGIN, -1, 1))

        empty = [] if path.gap else self._admissible_empty
        supports = self._compute_supports(reading)
        doubtful = [*reading.weak_words, *reading.free_nouns, *reading.unexplained]
        checked = [*doubtful, *reading.matched_words]
        losses = [
            question.relation_scores[position].max() - self._get_step_score(position, path.relations)
            for position in checked
        ]
        view_positions = get_view_positions(question, self.mentions[path.mention])
        is_checked = np.isin(view_positions, checked)
        log_ratios = self._output.word_log_ratios[reading.index, : len(view_positions)].numpy()[is_checked]
        step_shares = self._output.role_posteriors[reading.index, :NUM_SLOTS, : len(view_positions)].sum(0).numpy()
        scale = self.config.same_word_cosine
        predicates = self._list_doubtful_predicates(reading)
        path_scores = [self._get_step_score(position, path.relations) for position in predicates]
        graph_scores = [float(question.relation_scores[position].max()) for position in predicates]
        return {
            "logit": float(np.clip(reading.logit, _MIN_LOGIT, _MAX_LOGIT)) / _MAX_MARGIN,
            "rival_margin": compute_margin(self.find_rivals(reading)),
            "plausible_gap_margin": compute_margin([i for i in empty if self.paths[i].gap is Gap.PLAUSIBLE]),
            "implausible_gap_margin": compute_margin([i for i in empty if self.paths[i].gap is Gap.IMPLAUSIBLE]),
            "inadmissible_margin": float(np.clip((reading.logit - self._top_logit) / _MAX_MARGIN, -1, 0)),
            "min_step_support": min(min(supports) / scale, 1.0),
            "max_step_support": min(max(supports) / scale, 1.0),
            "min_word_log_ratio": float(np.clip(log_ratios.min(initial=2), -4, 2)) / 2,
            "max_similarity_loss": float(max([0, *losses])) / scale,
            "has_doubtful_predicate": float(bool(predicates)),
            "has_unrelated_predicate": float(min(path_scores, default=1) < self.config.related_cosine),
            "min_predicate_path_score": min(path_scores, default=0) / scale,
            "min_predicate_graph_score": min(graph_scores, default=0) / scale,
            "num_weak_words": min(len(reading.weak_words), 2),
            "num_free_nouns": min(len(reading.free_nouns), 2),
            "doubtful_step_share": float(min(step_shares[np.isin(view_positions, doubtful)].sum(), 2)),
            "is_fully_matched": float(not doubtful and min(supports) >= scale),
            "is_fully_typed": float(not doubtful and len(reading.type_filters) == len(path.steps)),
            "num_further_steps": len(path.steps) - 1,
            "has_gap": float(bool(path.gap)),
            "has_implausible_gap": float(path.gap is Gap.IMPLAUSIBLE),
            "is_partial_name": float(self.mentions[path.mention].quality < MIN_EXACT_QUALITY),
        }

    def has_fully_matched_path(self) -> bool:
        """Whether one of the likeliest existing paths matches every word, even if the scorer prefers another."""
        readings = map(self._explain_words, self.admissible[:_NUM_MATCH_CHECKED_PATHS])
        return any(self.compute_features(reading)["is_fully_matched"] for reading in readings)

    def compute_absence_features(self) -> dict[str, float]:
        """Return the features of `best`, and whether `best_empty` explains the question."""
        features = self.compute_features(self.best) if self.best else {"has_no_path": 1.0}
        is_explained = (empty := self.best_empty) and not (empty.unexplained or empty.weak_words) and empty.logit > 0
        return features | {"has_explaining_gap": float(bool(is_explained))}
