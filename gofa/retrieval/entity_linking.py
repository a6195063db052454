"""Entity linking: by exact name or id, then by a partial or misspelled name. A similar name is only ever suggested."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
from rapidfuzz import fuzz
from rapidfuzz.distance import OSA

from gofa.graphs.adjacency import Hidden
from gofa.graphs.graph import NOTHING_HIDDEN, Graph
from gofa.graphs.steps import is_in_sorted
from gofa.retrieval import english
from gofa.retrieval.names import has_description, normalize_name
from gofa.retrieval.question import ParsedQuestion
from gofa.retrieval.words import split_words

MAX_MENTIONS = 4
MIN_EXACT_QUALITY = 0.8  # that of a plural; a partial name has at most 0.75
_MAX_NAME_WORDS = 20
_NUM_HITS = 24
_MAX_TEXT_CHARACTERS = 600
_MIN_MISSPELLED_LETTERS = 5
_MAX_QUALIFIER_WORDS = 5
_NUM_SUGGESTIONS, _MIN_SUGGESTION_RATIO, _MAX_SCANNED_NAMES = 3, 60, 20_000


@dataclass(frozen=True)
class Mention:
    """The question's words `start:stop` refer to one of `nodes`. `quality` is 1 for an exact name or id."""

    start: int
    stop: int
    nodes: tuple[int, ...]
    quality: float
    is_given: bool = False  # the caller supplied the node through `about`

    @property
    def positions(self) -> range:
        return range(self.start, self.stop)


def find_mentions(
    question: ParsedQuestion, about: Sequence[int] = (), hidden: Hidden = NOTHING_HIDDEN
) -> list[Mention]:
    """Return up to `MAX_MENTIONS` disjoint mentions: those of the nodes in `about`, then the others by salience."""
    mentions = _remove_overlaps(question, _attach_type_words(question, list(_link_by_name(question))))
    # Beside an exact mention, only a word that is written as a name is worth a search.
    has_exact_mention = any(_compute_salience(question, mention) > 1 for mention in mentions)
    runs = _find_unlinked_runs(question, mentions)
    if any((not has_exact_mention and not about) or any(map(question.is_name, run)) for run in runs):
        mentions = _remove_overlaps(question, [*mentions, *_link_by_partial_name(question, runs)])
    mentions = _attach_qualifiers(question, mentions, hidden)
    mentions.sort(key=lambda mention: -_compute_salience(question, mention))
    about_mentions = [_link_about_node(question, node, mentions) for node in dict.fromkeys(about)]
    linked = {mention.start for mention in about_mentions if mention.positions}
    return [*about_mentions, *(mention for mention in mentions if mention.start not in linked)][:MAX_MENTIONS]


def is_proper_mention(question: ParsedQuestion, mention: Mention) -> bool:
    """Whether `mention` is surely meant as a node, unlike a common word that a node happens to be named."""
    if question.get_relation_similarity(mention.start, mention.stop) >= question.config.same_word_cosine:
        is_capitalized = any(question.is_name(position) for position in mention.positions)
        return is_capitalized and mention.stop - mention.start > 1
    if any(question.is_name(position) or question.is_capitalized[position] for position in mention.positions):
        return True
    stems = [question.stems[position] for position in mention.positions if question.is_content[position]]
    return len(stems) > 1 and mention.quality >= MIN_EXACT_QUALITY and not set(stems) <= {*question.config.known_stems}


def group_namesakes(graph: Graph, nodes: Sequence[int]) -> list[list[int]]:
    """Group `nodes` by entity: bare names of one type that differ only in case or spacing are one entity."""
    groups: dict[object, list[int]] = {}
    names, texts, types = graph.node_names(nodes), graph.node_texts(nodes), graph.node_types(nodes).tolist()
    are_distinct = len(set(names)) == len(names)
    for node, name, text, node_type in zip(nodes, names, texts, types, strict=True):
        is_variant = are_distinct and (text == name or not has_description(text))
        groups.setdefault((normalize_name(name), node_type) if is_variant else node, []).append(node)
    return list(groups.values())


def find_unknown_name(question: ParsedQuestion, mentions: list[Mention]) -> range | None:
    """Return the positions of a name that is not linked. Without any mention, it may be in lower case."""
    exact = [mention for mention in mentions if mention.quality >= MIN_EXACT_QUALITY]
    linked = {position for mention in mentions for position in mention.positions}
    free = [position for position in range(len(question.words)) if _can_name_entity(question, position)]
    free = [position for position in free if position not in linked]
    seeds = [position for position in free if question.is_name(position) and not question.is_relation_word(position)]
    if not seeds and not exact:
        answer_noun = english.find_answer_noun(question.texts)
        seeds = [index for index in free if index != answer_noun and not english.is_verb_form(question.texts[index])]
    if not seeds:
        return None
    start, stop = seeds[-1], seeds[-1] + 1

    def is_part(position: int, boundary: int) -> bool:
        is_adjacent = question.is_joined(boundary) or question.get_gap(boundary) in (" ", "-", " #")
        if not is_adjacent or not question.is_content[position] or any(position in m.positions for m in exact):
            return False
        is_numbered = position < boundary and question.texts[boundary][0].isdigit()
        return (
            position in seeds
            or question.is_name(position)
            or (is_numbered and not english.is_verb_form(question.texts[position]))
        )

    while is_part(start - 1, start):
        start -= 1
    while is_part(stop, stop):
        stop += 1
    return range(start, stop)


def suggest_nodes(question: ParsedQuestion, name: str) -> list[int]:
    """Return the few nodes whose names are spelled most like `name`."""
    graph, texts = question.index.graph, question.index.texts
    nodes: Sequence[int] = range(graph.num_nodes)
    if graph.num_nodes > _MAX_SCANNED_NAMES:
        nodes = list(dict.fromkeys([*texts.search(name, _NUM_HITS), *texts.search_fuzzy(name.split(), _NUM_HITS)]))
    ratios = np.array([fuzz.ratio(name.lower(), other.lower()) for other in graph.node_names(nodes)])
    best = np.argsort(-ratios, kind="stable")[:_NUM_SUGGESTIONS].tolist()
    return [nodes[index] for index in best if ratios[index] >= _MIN_SUGGESTION_RATIO]


def _link_about_node(question: ParsedQuestion, node: int, mentions: list[Mention]) -> Mention:
    """Place `node` at its name in the question, or at the first pronoun, or before the first word."""
    if named := next((mention for mention in mentions if node in mention.nodes), None):
        return Mention(named.start, named.stop, (node,), 1.0, is_given=True)
    position = next((position for position, word in enumerate(question.texts) if word in english.PRONOUNS), None)
    start, stop = (0, 0) if position is None else (position, position + 1)
    return Mention(start, stop, (node,), 1.0, is_given=True)


def _compute_salience(question: ParsedQuestion, mention: Mention) -> float:
    length = min(len(question.get_span_text(mention.start, mention.stop)), 20) / 40
    is_capitalized = question.is_capitalized[mention.start : mention.stop].any()
    return mention.quality + length + is_capitalized / 2 - question.get_relation_similarity(mention.start, mention.stop)


def _remove_overlaps(question: ParsedQuestion, mentions: list[Mention]) -> list[Mention]:
    """Of overlapping mentions, keep the one with more content words, then higher quality, then more words."""
    selected: list[Mention] = []

    def rank_mention(mention: Mention) -> tuple[int, float, int]:
        return int(question.is_content[mention.start : mention.stop].sum()), mention.quality, len(mention.positions)

    for mention in sorted(mentions, key=rank_mention, reverse=True):
        overlaps = [other for other in selected if other.start < mention.stop and mention.start < other.stop]
        if not overlaps:
            selected.append(mention)
        elif (overlaps[0].positions, overlaps[0].quality) == (mention.positions, mention.quality):
            nodes = tuple(dict.fromkeys([*overlaps[0].nodes, *mention.nodes]))
            selected[selected.index(overlaps[0])] = replace(mention, nodes=nodes)
    return selected


def _link_by_name(question: ParsedQuestion) -> Iterator[Mention]:
    spans, spellings, count = [], list[str](), len(question.words)
    for start in (position for position in range(count) if not question.is_joined(position)):
        for stop in range(start + 1, min(start + _MAX_NAME_WORDS, count) + 1):
            if question.texts[start] == "'s" or question.is_joined(stop) or not _can_be_name(question, start, stop):
                continue
            spelling = question.get_span_text(start, stop)
            forms = {spelling: 1.0}
            # "Roberts" is not Robert, but "Westerns" may be the class western.
            if question.texts[stop - 1] != "'s" and len(spelling) > 3 and not spelling[-1].isdigit():
                singulars = (spelling.removesuffix("s"), spelling.removesuffix("es"), spelling.replace("ies", "y"))
                is_proper = stop - start > 1 and question.is_capitalized[stop - 1]
                forms = dict.fromkeys([] if is_proper else [*singulars, spelling + "s"], MIN_EXACT_QUALITY) | forms
            spans += [(start, stop, quality) for quality in forms.values()]
            spellings += forms
    for position, nodes in question.index.names.find(spellings).items():
        start, stop, quality = spans[position]
        if best_nodes := _disambiguate(question, start, stop, nodes):
            yield Mention(start, stop, best_nodes, quality - 0.3 * _has_adjacent_name(question, start, stop, set()))


def _can_be_name(question: ParsedQuestion, start: int, stop: int) -> bool:
    """Function words such as "who" are a name only if they are capitalized."""
    if question.is_content[start:stop].any():
        return True
    return start > 0 and question.text[question.words[start].start].isupper() and question.texts[start] != "i"


def _extract_digits(text: str) -> list[str]:
    return re.findall(r"\d+", text)


def _disambiguate(question: ParsedQuestion, start: int, stop: int, nodes: list[int]) -> tuple[int, ...]:
    """Keep the namesakes whose texts share most words with the question, then those with exactly that name or id."""
    graph, spelling = question.index.graph, question.get_span_text(start, stop)
    digits, is_possessive = _extract_digits(spelling), question.texts[stop - 1] == "'s"
    if len(nodes) == 1 and not digits and not is_possessive:
        return tuple(nodes)
    other_stems = {
        question.stems[position]
        for position in (*range(start), *range(stop, len(question.words)))
        if position not in question.type_words and not question.is_relation_word(position)
    }
    is_marked = start > 0 and question.texts[start - 1] in english.ID_MARKERS
    is_marked |= question.text[: question.words[start].start].endswith(("#", "["))
    ranks, columns = {}, (graph.node_ids(nodes), graph.node_names(nodes), graph.node_texts(nodes))
    for node, node_id, name, text in zip(nodes, *columns, strict=True):
        has_type_word = int(graph.node_types([node])[0]) in question.type_words.get(start - 1, ())
        if spelling.isdigit() and not is_marked and not has_type_word and name != spelling:
            continue  # a year or an amount is not the node that happens to have that id
        if is_possessive and not {"'", "\u2019"} & set(name + node_id):
            continue  # "Adam's" is not Adams
        if (
            len(digits) == 1
            and len(_extract_digits(name)) > 1
            and digits[0] not in _extract_digits(f"{name} {node_id}")
        ):
            continue  # "Python 31" is not Python 3.1
        if len(digits) > 1 and not set(digits) <= {*_extract_digits(f"{name} {node_id} {text}")}:
            continue
        num_shared = len(other_stems & english.extract_content_stems(text[:_MAX_TEXT_CHARACTERS]))
        is_exact = normalize_name(spelling) in (normalize_name(name), normalize_name(node_id))
        ranks[node] = (is_marked and node_id == spelling, num_shared, is_exact)
    best_rank = max(ranks.values(), default=None)
    return tuple(node for node, rank in ranks.items() if rank == best_rank)


def _attach_type_words(question: ParsedQuestion, mentions: list[Mention]) -> list[Mention]:
    """Also link "the state of New York" and "the Ohio river", to the namesakes of that type."""
    words, typed_mentions = [*question.texts, "", "", ""], []  # the padding also serves negative positions
    for mention in mentions if question.type_words else ():
        has_connector = words[mention.start - 1] == "of" or words[mention.start - 1] in english.NAMING_WORDS
        for position in (mention.start - 1 - has_connector, mention.stop):
            is_before = position < mention.start
            if position not in question.type_words or words[position - 1] in ("which", "what", "many"):
                continue
            is_named = is_before and words[position + 1] in english.NAMING_WORDS
            is_relation = is_before and has_connector and question.is_relation_word(position)
            if not is_named and (english.is_plural(words[position]) or is_relation):
                continue
            has_type = np.isin(question.index.schema.get_types(np.array(mention.nodes)), question.type_words[position])
            if has_type.any():
                start, stop = min(position, mention.start), max(position + 1, mention.stop)
                nodes = tuple(np.array(mention.nodes)[has_type].tolist())
                typed_mentions.append(Mention(start, stop, nodes, max(mention.quality, MIN_EXACT_QUALITY)))
    return [*mentions, *typed_mentions]


def _attach_qualifiers(question: ParsedQuestion, mentions: list[Mention], hidden: Hidden) -> list[Mention]:
    """Merge "John Smith of Globex" into one mention of the namesakes that have an edge to the second node."""
    merged: list[Mention] = []
    for mention in sorted(mentions, key=lambda mention: mention.start):
        if merged and (nodes := _select_qualified_nodes(question, merged[-1], mention, hidden, len(mentions))):
            merged[-1] = replace(merged[-1], stop=mention.stop, nodes=nodes)
        else:
            merged.append(mention)
    return merged


def _select_qualified_nodes(
    question: ParsedQuestion, head: Mention, qualifier: Mention, hidden: Hidden, num_mentions: int
) -> tuple[int, ...]:
    between, has_namesakes = question.texts[head.stop : qualifier.start], len(head.nodes) > 1
    content = [position for position in range(head.stop, qualifier.start) if question.is_content[position]]
    has_comma = question.get_gap(head.stop).strip() in (",", "(")
    is_introduced = has_comma or not between or between[0] in english.QUALIFYING_WORDS
    is_predicate = num_mentions == 2 and qualifier.stop == len(question.words) and english.is_yes_no(question.texts)
    is_possessor = question.texts[qualifier.stop : qualifier.stop + 1] == ["'s"]
    if not is_introduced or is_predicate or is_possessor or len(between) > _MAX_QUALIFIER_WORDS or "and" in between:
        return ()
    is_listed = has_comma and not between
    if not has_namesakes and (is_listed or (content and not has_comma) or head.quality < 1):
        return ()
    if any(english.classify_operator_word(between, index) for index in range(len(between))):
        return ()
    walker, targets, nodes = question.index.get_walker(hidden), np.array(sorted(qualifier.nodes)), []
    for node in head.nodes:
        for code, chunks in walker.get_steps(np.array([node], np.int32)).items():
            if (has_namesakes or content or not code & 1) and is_in_sorted(targets, chunks[0]).any():
                question.add_relations([code >> 1])
                scores = question.relation_scores[content, question.columns[code >> 1]]
                if not content or scores.max() >= question.config.synonym_cosine:
                    nodes.append(node)
    return tuple(dict.fromkeys(nodes))


def _has_adjacent_name(question: ParsedQuestion, start: int, stop: int, node_stems: set[str]) -> bool:
    """Whether the name continues with a word that the node lacks: "Albert" in "Albert Zweistein" is not Einstein."""
    for position, boundary in ((start - 1, start), (stop, stop)):
        if 0 <= position < len(question.words) and question.stems[position] not in node_stems:
            word = question.texts[position]
            is_name = question.is_name(position) or (
                question.is_capitalized[position] and word not in english.ID_MARKERS
            )
            is_title = word in english.TITLES or position in question.type_words
            if question.is_joined(boundary) or (
                question.get_gap(boundary) in (" ", "-", " #") and is_name and not is_title
            ):
                return True
    return False


def _has_adjacent_unknown_word(question: ParsedQuestion, start: int, stop: int, node_stems: set[str]) -> bool:
    """The same for lower case, where any unexplained neighbor may be part of the name: "albert zweistein"."""
    return not question.is_capitalized[start:stop].any() and any(
        question.get_gap(boundary) in (" ", "-")
        and _can_name_entity(question, position)
        and question.stems[position] not in node_stems
        and question.get_relation_similarity(position, position + 1) < question.config.related_cosine
        and not english.is_verb_form(question.texts[position])
        for position, boundary in ((start - 1, start), (stop, stop))
    )


def _find_unlinked_runs(question: ParsedQuestion, mentions: list[Mention]) -> list[list[int]]:
    """Return the runs of word positions outside exact mentions that contain a possible entity word."""
    linked = {
        position for mention in mentions if mention.quality >= MIN_EXACT_QUALITY for position in mention.positions
    }
    runs = [list(run) for is_linked, run in groupby(range(len(question.words)), linked.__contains__) if not is_linked]
    return [run for run in runs if any(_can_name_entity(question, position) for position in run)]


def _can_name_entity(question: ParsedQuestion, position: int) -> bool:
    if not question.is_content[position] or position in question.type_words:
        return False
    is_known = (
        question.texts[position] in english.FILLER_WORDS or question.stems[position] in question.config.known_stems
    )
    return question.is_name(position) or not (is_known or question.is_relation_word(position))


def _can_be_misspelled(question: ParsedQuestion, position: int) -> bool:
    """A word of the graph's texts or of the encoder's vocabulary stands in its own right: Mario is not Maria."""
    word, index = question.texts[position], question.index
    if len(word) < _MIN_MISSPELLED_LETTERS or not word.isalpha():
        return False
    return not index.texts.select_query_terms(word) and not index.encoder.has_word(word)


def _link_by_partial_name(question: ParsedQuestion, runs: list[list[int]]) -> Iterator[Mention]:
    """For each top search hit, yield the longest word spans of `runs` that occur in its name, or else in its text."""
    graph, schema = question.index.graph, question.index.schema
    answer_noun = english.find_answer_noun(question.texts)
    entity_words = {position for run in runs for position in run if _can_name_entity(question, position)}
    misspelled = [position for position in sorted(entity_words) if _can_be_misspelled(question, position)]
    fuzzy_hits = question.index.texts.search_fuzzy([question.texts[position] for position in misspelled], _NUM_HITS)
    nodes = list(dict.fromkeys([*list(question.search_hits)[:_NUM_HITS], *fuzzy_hits]))
    keys = list(map(normalize_name, question.texts))
    matches: dict[tuple[int, int], list[tuple[float, int]]] = {}
    for node, name, text in zip(nodes, graph.node_names(nodes), graph.node_texts(nodes), strict=True):
        name_keys = {normalize_name(word.text) for word in split_words(name) if english.is_content_word(word.text)}
        text_stems = english.extract_content_stems(f"{name} {text[:_MAX_TEXT_CHARACTERS]}")
        in_name = {position for position, key in enumerate(keys) if key in name_keys}
        in_name |= {index for index in misspelled if any(OSA.distance(keys[index], key) == 1 for key in name_keys)}
        # In a text of attributes, a match outside the name is a filter such as "in Germany", not a reference.
        in_text = {
            index for index in entity_words if question.stems[index] in text_stems and not schema.attribute_names
        }
        for run in runs:
            positions = [position for position in run if question.is_content[position]]
            for is_matched, group in groupby(positions, (in_name | in_text).__contains__):
                span = list(group)
                start, stop, num_in_name = span[0], span[-1] + 1, len(in_name.intersection(span))
                is_description = len(span) > 1 and not any(map(question.is_name, span))
                if not is_matched or entity_words.isdisjoint(span) or not (num_in_name or is_description):
                    continue
                is_common_noun = len(span) == 1 and not question.is_name(start) and start not in misspelled
                is_common_noun &= start == answer_noun and (english.is_plural(keys[start]) or len(name_keys) > 2)
                digits = _extract_digits(question.get_span_text(start, stop))
                if is_common_noun or (digits and num_in_name and digits != _extract_digits(name)):
                    continue
                arguments = question, start, stop, text_stems
                if not _has_adjacent_name(*arguments) and not _has_adjacent_unknown_word(*arguments):
                    quality = 0.3 + 0.45 * min(num_in_name / max(len(name_keys), 1), 1)
                    matches.setdefault((start, stop), []).append((quality, node))
    for (start, stop), scored_nodes in matches.items():
        best = max(quality for quality, _ in scored_nodes)
        # "Carla" may be Carla Diaz or Carla van der Berg, but a whole name beats a part of a longer one.
        minimum = best if best >= 0.75 else min(best, 0.31)
        yield Mention(start, stop, tuple(node for quality, node in scored_nodes if quality >= minimum), best)
