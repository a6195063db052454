"""The questions that the retriever writes for itself."""

import numpy as np
import pytest

from gofa.graphs import Hidden
from gofa.retrieval.english import extract_root, parse_phrase
from gofa.synthetic.domain_graphs import SyntheticGraph
from gofa.synthetic.entity_names import get_all_entity_names, get_entity_names
from gofa.synthetic.grammar import TOPIC
from gofa.synthetic.path_questions import PathQuestionWriter, RelationWording
from gofa.training.retriever_trainer import ReplayBlocks
from tests.retrieval.office import build_graph


@pytest.mark.parametrize(
    ("text", "gerund"), [("runs", "running"), ("lives in", "living in"), ("lies in", "lying in"), ("sees", "seeing")]
)
def test_phrase_gerund_is_inflected(text, gerund):
    assert " ".join(parse_phrase(text).gerund) == gerund


def test_extract_root_agent_noun_matches_verb():
    assert extract_root("distributor") == extract_root("distributes") != extract_root("district")
    assert extract_root("door") != extract_root("do")


def test_get_entity_names_uses_first_known_type():
    assert "Paris" in get_entity_names(["blorp", "city", "year"])
    assert get_entity_names(["blorp"]) == get_entity_names([])
    assert not any("{" in name for name in get_all_entity_names())


@pytest.mark.parametrize("realistic", [False, True])
def test_synthetic_graph_same_seed_is_deterministic(realistic):
    def generate_data():
        rng = np.random.default_rng(3)
        world = SyntheticGraph("geography", rng, realistic)
        return world.graph.node_texts(range(world.graph.num_nodes)), [world.draw_question(rng) for _ in range(50)]

    texts, questions = generate_data()
    assert (texts, questions) == generate_data()
    assert any(text.partition(",")[0] in get_entity_names(["country"]) for text in texts) == realistic
    assert not any(TOPIC in question.text or "{" in question.text for question in questions)


def test_writer_two_step_phrase_follows_both_steps():
    graph = build_graph([("Ann", "works at", "Acme"), ("Bob", "works at", "Acme"), ("Acme", "based in", "Oslo")])
    wordings = {
        "works at": RelationWording(
            [parse_phrase("works at")], ["person"], ["firm"], peers=[parse_phrase("colleague")]
        ),
        "based in": RelationWording([parse_phrase("based in")], ["firm"], ["city"]),
    }
    writer = PathQuestionWriter(graph, Hidden(), [wordings[relation.name] for relation in graph.relations])
    rng, (ann,) = np.random.default_rng(0), graph.node_indices(["e:Ann"]).tolist()
    written = [
        question
        for _ in range(400)
        if (question := writer.write(ann, rng)) and question.answers and question.num_steps == 2
    ]

    def collect_answers(words):
        return {tuple(graph.node_texts(question.answers)) for question in written if words in question.text.lower()}

    assert collect_answers("colleague") == {("Ann", "Bob")}
    assert collect_answers("city does ann work") == {("Oslo",)}


def test_blocks_repeat_each_block_before_next():
    numbers = list(map(ReplayBlocks(size=8, num_passes=3).get_example_number, range(48)))
    assert (sorted(numbers[:24]), sorted(numbers[24:])) == (sorted([*range(8)] * 3), sorted([*range(8, 16)] * 3))
