"""SimpleQuestions and WebQuestions as small graphs with questions, for the retriever to learn how people ask.

Both give a question's relation but come without a graph. So each question's subject gets a name, an edge of
that relation to its answer, and edges of other relations of the same Freebase type.
"""

import gzip
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gofa.embeddings.encoders import SentenceEncoder
from gofa.graphs import Graph
from gofa.graphs.text import humanize_relation
from gofa.retrieval.english import extract_content_stems, is_content_word, stem_word
from gofa.retrieval.relations import center_vectors
from gofa.retrieval.words import split_words
from gofa.synthetic.entity_names import get_entity_names
from gofa.synthetic.grammar import draw_item

MAX_PER_RELATION, PER_GRAPH = 40, 100
MIN_COMMON_STEM_COUNT = 80


class QuestionTemplate(NamedTuple):
    """The words before and after the subject, and the Freebase relation that answers, such as /film/film/genre."""

    before: str
    after: str
    relation: str


def read_simple_questions(directory: Path) -> Iterator[QuestionTemplate]:
    """The subject is the stretch of words that other questions about the same relation don't have."""
    by_relation = defaultdict(list)
    for path in sorted(directory.glob("annotated_fb_data_*.txt.gz")):
        for line in gzip.decompress(path.read_bytes()).decode().splitlines():
            _, relation, _, question = line.split("\t")
            by_relation[relation.removeprefix("www.freebase.com")].append(question)
    stems = {question: extract_content_stems(question) for questions in by_relation.values() for question in questions}
    common_stems = {
        root for root, count in Counter(r for s in stems.values() for r in s).items() if count >= MIN_COMMON_STEM_COUNT
    }
    for relation, questions in by_relation.items():
        counts = Counter(root for question in questions for root in stems[question])
        template_stems = (
            common_stems
            | extract_content_stems(humanize_relation(relation))
            | {r for r, n in counts.items() if n > 1 + len(questions) / 100}
        )
        for question in questions:
            words = [word for word in split_words(question) if is_content_word(word.text)]
            positions = [index for index, word in enumerate(words) if stem_word(word.text) not in template_stems]
            if positions and positions[-1] - positions[0] == len(positions) - 1:
                yield QuestionTemplate(
                    question[: words[positions[0]].start], question[words[positions[-1]].stop :], relation
                )


def read_web_questions(directory: Path) -> Iterator[QuestionTemplate]:
    """A path through one of Freebase's nameless nodes counts as one relation."""

    def read_rows(part: str) -> dict[str, dict]:
        files = sorted((directory / part).glob("*.json.gz"))
        return {row["qId"]: row for path in files for row in json.loads(gzip.decompress(path.read_bytes()))}

    topics, paths = read_rows("d-freebase"), read_rows("d-freebase-rp")
    for key, row in read_rows("main").items():
        question, name = row["qText"], extract_content_stems(humanize_relation(topics[key]["freebaseKey"]))
        named = [word for word in split_words(question) if stem_word(word.text) in name]
        matching_paths = [path for path, count in paths[key]["relPaths"] if count >= len(row["answers"])]
        if named and len(matching_paths) == 1 and not matching_paths[0][0].startswith(("/common", "/type")):
            last_words = dict.fromkeys(relation.rpartition("/")[2] for relation in matching_paths[0])
            relation = matching_paths[0][0].rpartition("/")[0] + "/" + "_".join(last_words)
            yield QuestionTemplate(question[: named[0].start], question[named[-1].stop :], relation)


def filter_answerable(templates: list[QuestionTemplate], encoder: SentenceEncoder) -> list[QuestionTemplate]:
    """Drop templates with no word similar to their relation, unless the relation is frequent enough to learn.

    Such questions would train the scorer to accept any edge.
    """
    counts = Counter(template.relation for template in templates)
    words = [
        [w.text for w in split_words(f"{template.before} {template.after}") if is_content_word(w.text)]
        for template in templates
    ]
    names = [humanize_relation(template.relation.rpartition("/")[2]) for template in templates]
    encoder.encode([*names, *(word for listed in words for word in listed)])

    def compute_similarity(listed: list[str], name: str) -> float:
        vectors = center_vectors(encoder.encode([name, *listed]), encoder)
        return (vectors[1:] @ vectors[0]).max(initial=0)

    return [
        template
        for template, listed, name in zip(templates, words, names, strict=True)
        if listed
        and not template.relation.startswith("/common")
        and compute_similarity(listed, name) > (0.15 if counts[template.relation] > 100 else 0.35)
    ]


def build_question_graphs(
    templates: list[QuestionTemplate], rng: np.random.Generator
) -> Iterator[tuple[Graph, list[tuple[str, list[int]]]]]:
    """Graphs, each with its questions and their answers' nodes."""
    by_relation, by_type = defaultdict(list), defaultdict(list)
    for template in templates:
        by_relation[template.relation].append(template)
    for relation in by_relation:
        by_type[relation.rpartition("/")[0]].append(relation)
    selected = [
        (relation, template) for relation, group in by_relation.items() for template in group[:MAX_PER_RELATION]
    ]
    selected.sort(key=lambda pair: (pair[0].split("/")[1], rng.random()))
    for start in range(0, len(selected), PER_GRAPH):
        yield _build_question_graph([template for _, template in selected[start : start + PER_GRAPH]], by_type, rng)


def _build_question_graph(
    group: list[QuestionTemplate], by_type: dict[str, list[str]], rng: np.random.Generator
) -> tuple[Graph, list[tuple[str, list[int]]]]:
    relations, is_whole = [template.relation for template in group], rng.random() < 0.25
    names = [name for name in (*get_entity_names(["person"]), *get_entity_names([])) if " " in name]
    subjects = [names[index] for index in rng.permutation(len(names))[: len(group)]]
    nodes = {name: node for node, name in enumerate(subjects)}

    def get_edge_text(relation: str) -> str:
        return relation if is_whole else relation.rpartition("/")[2]

    def draw_target(relation: str) -> int:
        """A node of the sort that the relation's name speaks of, and no question's subject."""
        fitting = get_entity_names(relation.rpartition("/")[2].split("_")[::-1])
        name = draw_item([name for name in fitting if nodes.get(name, len(group)) >= len(group)], rng)
        return nodes.setdefault(name, len(nodes))

    edges, questions = set(), []
    for subject, template in enumerate(group):
        distractors = [draw_item(by_type[template.relation.rpartition("/")[0]], rng) for _ in range(4)] + [
            draw_item(relations, rng)
        ]
        answer, onward = draw_target(template.relation), draw_item(relations, rng)
        edges.add((subject, get_edge_text(template.relation), answer))
        edges |= {
            (subject, get_edge_text(distractor), draw_target(distractor))
            for distractor in distractors
            if get_edge_text(distractor) != get_edge_text(template.relation)
        }
        edges |= {
            (answer, get_edge_text(onward), draw_target(onward)),
            (draw_target(""), get_edge_text(draw_item(relations, rng)), subject),
        }
        name = subjects[subject] if rng.random() < 0.5 else subjects[subject].lower()
        questions.append((template.before + name + template.after, [answer]))
    rows = [{"source": f"n{source}", "target": f"n{target}", "text": name} for source, name, target in sorted(edges)]
    records = [{"id": f"n{node}", "text": name} for name, node in nodes.items()]
    return Graph.from_records(records, rows, directed=True), questions
