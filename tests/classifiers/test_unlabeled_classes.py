"""Known labels that cover only some classes are never worse than no labels."""

import numpy as np
import pytest

from gofa import Graph
from gofa.classifiers.choice_scorer import ChoiceScorer
from gofa.classifiers.queries import NODE, Query
from gofa.classifiers.task_classifier import ChoiceExamples
from gofa.embeddings.encoders import TINY_ENCODER, get_sentence_encoder

TOPICS = ("astronomy", "cooking", "football")
TEST_NODES = np.arange(150, 300)


def build_graph(known_classes, names=TOPICS):
    """Node n has class n % 3. A text names its topic, and a third of the edges cross classes."""
    rng, nodes = np.random.default_rng(0), []
    for node in range(300):
        split = "train" if node < 150 and node % 3 in known_classes else "test"
        nodes.append(
            {"id": node, "text": f"{TOPICS[node % 3]} {7919 * node}", "label": names[node % 3], "split": split}
        )
    steps = [3 * rng.integers(1, 99) + (edge == 0) * rng.integers(1, 3) for _ in range(300) for edge in range(3)]
    edges = [{"source": index // 3, "target": int(index // 3 + step) % 300} for index, step in enumerate(steps)]
    return Graph.from_records(nodes, edges)


def build_examples(graph, nodes):
    queries = [Query(graph, NODE, tuple(graph.label_names), (node,)) for node in nodes.tolist()]
    return ChoiceExamples(queries, graph.labels[nodes].tolist())


def fit_scorer(graph):
    scorer = ChoiceScorer(get_sentence_encoder(TINY_ENCODER))
    return scorer.fit_classifiers([build_examples(graph, graph.get_split_nodes("train"))]) if graph else scorer


def score_test_nodes(scorer, graph):
    return np.array(scorer.score_choices(build_examples(graph, TEST_NODES).queries))


@pytest.mark.parametrize("training_classes", [None, (0, 1, 2)])
def test_labels_of_one_class_give_the_scores_without_labels(training_classes):
    scorer = fit_scorer(training_classes and build_graph(training_classes))
    expected = score_test_nodes(scorer, build_graph(()))
    np.testing.assert_allclose(score_test_nodes(scorer, build_graph((0,))), expected, atol=1e-5)
    assert np.mean(expected.argmax(axis=1) == TEST_NODES % 3) > 0.9


@pytest.mark.parametrize("known_classes", [(1,), (0, 1)])
@pytest.mark.parametrize("is_tuned", [False, True])
def test_classes_without_labels_are_still_predicted(known_classes, is_tuned):
    graph = build_graph(known_classes)
    scorer = fit_scorer(graph if is_tuned else None)
    accuracy, zero_shot_accuracy = (
        np.mean(score_test_nodes(variant, graph).argmax(axis=1) == TEST_NODES % 3)
        for variant in (scorer, scorer.to_zero_shot())
    )
    assert accuracy >= zero_shot_accuracy > 0.9


def test_rare_class_without_labels_does_not_override_known_labels():
    """Its name matches a third of the texts, but as often among the labeled nodes as among the others."""
    nodes = [
        {"id": n, "text": TOPICS[n % 3], "label": f"x{n % 3}", "split": "train" if n < 150 else "test"}
        for n in range(300)
    ]
    graph = Graph.from_records([*nodes, {"id": 300, "text": "other", "label": "cooking", "split": "test"}])
    assert score_test_nodes(fit_scorer(None), graph).argmax(axis=1).tolist() == graph.labels[TEST_NODES].tolist()
