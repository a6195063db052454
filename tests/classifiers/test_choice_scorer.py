import json
from dataclasses import replace
from string import ascii_lowercase

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.ensemble import ExtraTreesClassifier

from gofa import Graph
from gofa.classifiers import learners
from gofa.classifiers.choice_scorer import UNLABELED_NODE, ChoiceScorer
from gofa.classifiers.queries import LINK, NODE, QUESTION, RELATION, Query
from gofa.classifiers.score_weights import fit_score_weights
from gofa.classifiers.task_classifier import ChoiceExamples, TaskClassifier
from gofa.classifiers.walks import BatchWalker, keep_top_k
from gofa.embeddings.encoders import TINY_ENCODER, get_sentence_encoder
from gofa.graphs import Hidden

TOPICS = ("astronomy", "cooking", "football")
SPLITS = ("train", "train", "train", "val", "test")


@pytest.fixture
def scorer():
    return ChoiceScorer(get_sentence_encoder(TINY_ENCODER))


def build_network(labels, texts=None, edges=None):
    """Node i is linked to nodes of its own remainder by 3, and one in 7 also to itself."""
    count, rng = len(labels), np.random.default_rng(0)
    texts = texts or [f"note {rng.integers(10**6)}" for _ in labels]
    nodes = [{"id": n, "text": texts[n], "label": labels[n], "split": SPLITS[n % 5]} for n in range(count)]
    if edges is None:
        edges = [(n, (n + 3 * step) % count) for n in range(count) for step in rng.integers(1, 20, 2).tolist()]
        edges += [(n, n) for n in range(0, count, 7)]
    return Graph.from_records(nodes, [{"source": one, "target": other} for one, other in edges])


def build_examples(graph, split):
    nodes = graph.get_split_nodes(split).tolist()
    return ChoiceExamples(
        [Query(graph, NODE, tuple(graph.label_names), (n,)) for n in nodes], graph.labels[nodes].tolist()
    )


def compute_accuracy(scorer, examples):
    return np.mean(np.argmax(scorer.score_choices(examples.queries), axis=1) == examples.answers)


def score_topics(scorer, graph, nodes):
    return np.array(scorer.score_choices([Query(graph, NODE, TOPICS, (node,)) for node in nodes]))


def test_walks_follow_visible_edges_and_avoid_subject():
    graph = build_network(["a"] * 5, edges=[(0, 1), (0, 2), (1, 2), (2, 3), (3, 4), (0, 0)])
    queries = [Query(graph, NODE, (), (0,)), Query(graph, NODE, (), (0,), hidden=Hidden((), [(2, 0)]))]
    rings, _ = BatchWalker([*queries, replace(queries[0], isolated=True)]).run_walks(0, 2)
    np.testing.assert_allclose(rings[1].toarray(), [[0, 1 / 2, 1 / 2, 0, 0], [0, 1, 0, 0, 0], [0] * 5])
    np.testing.assert_allclose(rings[2].toarray(), [[0, 2 / 7, 3 / 7, 2 / 7, 0], [0, 0, 1, 0, 0], [0] * 5])


def test_keep_top_k_returns_normalized_largest_entries():
    weights = np.random.default_rng(0).random((20, 9)) * (np.arange(20) % 10 > np.arange(9)[:, None]).T
    expected = np.where(weights >= np.sort(weights)[:, [-3]], weights, 0)
    np.testing.assert_allclose(
        keep_top_k(csr_array(weights), 3).toarray(), expected / expected.sum(1, keepdims=True).clip(1e-9)
    )


def test_general_classifier_uses_neighbor_texts_and_known_labels(scorer):
    labels = [TOPICS[node % 3] for node in range(150)]
    named = build_network(
        labels, [str(7919 * node) if node % 5 == 4 else f"on {label}" for node, label in enumerate(labels)]
    )
    assert compute_accuracy(scorer.to_zero_shot(), build_examples(named, "test")) > 0.9
    assert compute_accuracy(scorer, build_examples(build_network(labels), "test")) == 1
    assert compute_accuracy(scorer.to_zero_shot(), build_examples(build_network(labels), "test")) < 0.7


@pytest.mark.parametrize("is_tuned", [False, True])
def test_scores_ignore_subject_label_and_held_out_labels(scorer, is_tuned):
    rng = np.random.default_rng(1)
    labels = rng.choice(TOPICS, 90).tolist()
    graph = build_network(labels)
    changed = [label if SPLITS[node % 5] == "train" else str(rng.choice(TOPICS)) for node, label in enumerate(labels)]
    tuned = [
        scorer.fit_classifiers([build_examples(item, "train")]) if is_tuned else scorer
        for item in (graph, build_network(changed))
    ]
    before = score_topics(tuned[0], graph, range(90))
    np.testing.assert_array_equal(score_topics(tuned[1], build_network(changed), range(90)), before)
    for node in (0, 1, 7):
        other = build_network([*labels[:node], TOPICS[TOPICS.index(labels[node]) - 1], *labels[node + 1 :]])
        after = score_topics(tuned[0], other, range(90))
        np.testing.assert_allclose(after[node], before[node], atol=1e-5)
        assert not np.allclose(after, before, atol=1e-3)
        np.testing.assert_allclose(
            score_topics(scorer.to_zero_shot(), other, [8]), score_topics(scorer.to_zero_shot(), graph, [8]), atol=1e-5
        )


def test_graph_weights_override_misleading_class_names(scorer):
    labels = [TOPICS[node % 3] for node in range(600)]
    graph = build_network(labels, [f"on {TOPICS[(node + 1) % 3]} {7919 * node}" for node in range(600)], edges=[(0, 3)])
    assert compute_accuracy(scorer.to_zero_shot(), build_examples(graph, "test")) == 0
    test = build_examples(graph, "test")
    together = np.array(scorer.score_choices([*build_examples(graph, "train").queries[:4], *test.queries]))
    assert np.exp(together[4:][np.arange(len(test.answers)), test.answers]).min() > 0.9
    np.testing.assert_allclose(scorer.score_choices(test.queries[:1]), together[4:5], atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_weights_of_release_0_2_0_keep_self_training(scorer, seed):
    """Only self-training can classify the test texts, which lack their class's name."""
    scorer.general[UNLABELED_NODE] = TaskClassifier(NODE, {"text/0": 6.68, "text/near": 11.16})
    rng = np.random.default_rng(seed)
    jargon = [["".join(rng.choice([*ascii_lowercase], 7)) for _ in range(8)] for _ in TOPICS]
    classes = rng.choice(3, 400, p=[0.5, 0.3, 0.2]).tolist()
    texts = [
        " ".join([*rng.choice(jargon[number], 8), *[TOPICS[number]] * (SPLITS[node % 5] != "test")])
        for node, number in enumerate(classes)
    ]
    graph = build_network([TOPICS[number] for number in classes], texts, edges=[(0, 1)])
    assert compute_accuracy(scorer.to_zero_shot(), build_examples(graph, "test")) > 0.9


def test_class_prototypes_use_description_or_else_name(scorer):
    codes = ("x1", "x2", "football")
    nodes = [{"id": n, "text": f"on {TOPICS[n % 3]}", "label": codes[n % 3], "split": "test"} for n in range(30)]
    labels = [
        {"name": "x1", "description": "astronomy"},
        {"name": "x2", "description": "cooking"},
        {"name": "football"},
    ]
    graph = Graph.from_records(nodes, [{"source": 0, "target": 3}], labels=labels)
    assert compute_accuracy(scorer, build_examples(graph, "test")) == 1


@pytest.mark.slow
def test_random_labels_give_chance_accuracy(scorer):
    graph = build_network(np.random.default_rng(2).choice(TOPICS, 1500).tolist())
    tuned = scorer.fit_classifiers([build_examples(graph, "train")])
    assert compute_accuracy(scorer, build_examples(graph, "train")) < 0.38
    for item in (scorer, tuned):
        assert (
            compute_accuracy(item, build_examples(graph, "val")) + compute_accuracy(item, build_examples(graph, "test"))
        ) / 2 < 0.39


def test_fitted_classifier_learns_heterophily_and_survives_storage(scorer):
    count = 240
    graph = build_network(
        [f"class {n % 2}" for n in range(count)],
        edges=[(n, (n + s) % count) for n in range(count) for s in (1, 13, 27)],
    )
    tuned, test = scorer.fit_classifiers([build_examples(graph, "train")]), build_examples(graph, "test")
    assert compute_accuracy(scorer.to_zero_shot(), test) < 0.7 and compute_accuracy(tuned, test) == 1
    plain, arrays = tuned.to_stored()
    again = ChoiceScorer.from_stored(scorer.encoder, json.loads(json.dumps(plain)), arrays)
    together = tuned.score_choices(test.queries)
    np.testing.assert_array_equal(again.score_choices(test.queries), together)
    np.testing.assert_allclose([tuned.score_choices([query])[0] for query in test.queries[:5]], together[:5], atol=1e-4)
    assert len(tuned.fit_classifiers([build_examples(graph, "val")]).classifiers) == 1
    assert tuned.find_tuned_classifier(Query(graph, NODE, ("class 0", "other"), (0,))) is None


def build_fact_graph(triples):
    nodes = [{"id": node, "text": f"thing {node}"} for node in range(60)]
    edges = [{"source": a, "target": b, "text": text, "split": split} for a, b, text, split in triples]
    return Graph.from_records(nodes, edges, directed=True)


@pytest.mark.parametrize(("kind", "choices"), [(RELATION, ("born in", "works for")), (LINK, ("No", "Yes"))])
def test_scores_ignore_queried_edge_and_held_out_edges(scorer, kind, choices):
    known = [(n, 50 + n % 3, "born in", "train") for n in range(1, 40)]
    known += [(n, 55 + n % 4, "works for", "train") for n in range(40)]

    def scores(triples):
        return scorer.score_choices(
            [Query(build_fact_graph(triples), kind, choices, (0, 50), hidden=Hidden(("val", "test"), [(0, 50)]))]
        )[0]

    plain = scores(known)
    for text in ("born in", "works for"):
        hidden = [(0, 50, text, "test"), (0, 1, text, "val")]
        np.testing.assert_allclose(scores(known + hidden), plain, atol=1e-6)
        # Only the count of each relation in the whole graph takes in a training edge that is asked about.
        np.testing.assert_allclose(scores([*known, (0, 50, text, "train")]), plain, atol=0.02)
    assert kind == LINK or plain.argmax() == 0


def test_fitted_classifier_learns_from_edges_of_small_graphs(scorer):
    rng = np.random.default_rng(0)
    signs = rng.integers(2, size=(160, 2))
    nodes = [{"id": node, "text": "a concept"} for node in range(480)]
    edges = [
        {"source": 3 * part + end, "target": 3 * part + end + 1, "text": ("causes", "does not cause")[sign]}
        for part, pair in enumerate(signs)
        for end, sign in enumerate(pair)
    ]
    graph = Graph.from_records(nodes, edges, directed=True)
    queries = [
        Query(graph, QUESTION, ("same", "opposite"), members=(3 * n, 3 * n + 1, 3 * n + 2), text="Which?")
        for n in range(160)
    ]
    answers = (signs.sum(axis=1) % 2).tolist()
    tuned = scorer.fit_classifiers([ChoiceExamples(queries[:120], answers[:120])])
    assert compute_accuracy(tuned, ChoiceExamples(queries[120:], answers[120:])) == 1


def test_yes_no_choices_get_no_text_score(scorer):
    graph = build_network(["a", "b"] * 10, ["yes yes"] + ["a note"] * 19)
    np.testing.assert_allclose(
        scorer.score_choices([Query(graph, QUESTION, ("Yes", "no"), (0,))]), np.log([[0.5, 0.5]])
    )


def test_stored_forest_equals_scikit_learn_votes(monkeypatch):
    rng, fitted, fit = np.random.default_rng(0), [], ExtraTreesClassifier.fit
    monkeypatch.setattr(ExtraTreesClassifier, "fit", lambda *arguments: fitted.append(fit(*arguments)) or fitted[0])
    rows, new = rng.normal(size=(2, 80, 5)).astype(np.float32)
    forest, _ = learners.Forest.fit(rows, 2 * (rows[:, 0] * rows[:, 1] > 0), 3, seed=0)
    votes = np.mean([tree.predict(new) for tree in fitted[0].estimators_], axis=0)
    np.testing.assert_allclose(np.exp(forest.compute_scores(new, 3))[:, 2], votes, atol=0.01)


def test_fit_score_weights_recovers_generating_weights():
    rng, true = np.random.default_rng(0), np.array([2.0, 0.0, -0.1])
    sizes = rng.integers(2, 6, 4000)
    scores = rng.normal(size=(sizes.sum(), 3)) * [1, 1, 10]
    noisy = np.split(scores @ true + rng.gumbel(size=len(scores)), np.cumsum(sizes)[:-1])
    answers = np.array([item.argmax() for item in noisy])
    np.testing.assert_allclose(fit_score_weights(scores, sizes, answers, np.zeros(3)), true, atol=0.05, rtol=0.05)
    assert fit_score_weights(scores, sizes, answers, np.zeros(3), signed=False)[2] == 0
