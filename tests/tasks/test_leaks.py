"""One test for each way in which held-out answers could reach a model."""

from statistics import fmean

import networkx as nx
import pytest

from gofa.data.node_ids import TAG
from gofa.data.source import Source, open_graph
from gofa.errors import GofaError
from gofa.evaluation.recipe import EvalRecipe, EvalSource
from gofa.evaluation.sets import open_sets
from gofa.graphs import Graph
from gofa.tasks.mixture import Mixture
from tests.tasks.helpers import (
    PACKED,
    build_test_graph,
    draw_samples,
    get_graph_edges,
    get_subject_ids,
    get_visible_pairs,
)


def draw_test_samples(graph, task, **options):
    (eval_set,) = open_sets(EvalRecipe([EvalSource(graph, task, **options)]))
    return [sample for chunk in range(eval_set.num_chunks) for sample in eval_set.get_chunk(chunk)]


def get_asked_pairs(samples, *tasks):
    return {frozenset(get_subject_ids(s, target)) for s in samples for target in s.targets if target.task in tasks}


def get_held_out_pairs(graph):
    edges = [*graph.get_split_edges("val"), *graph.get_split_edges("test")]
    return {frozenset(graph.node_ids(graph.get_edge(edge)[:2])) for edge in edges}


def test_training_targets_exclude_held_out_nodes():
    graph = open_graph("generated:citations")
    train = set(graph.node_ids(graph.get_split_nodes("train")))
    packed = PACKED | {"retrieve_content": 2, "retrieve_id": 2}
    mixture = Mixture([Source(graph, packed), Source(graph, packed | {"link_generation": 1}), Source(graph, "node")])
    for sample in draw_samples(mixture, 300):
        user_ids = dict(zip(sample.tags, sample.node_ids, strict=True))
        for target in sample.targets:
            if target.task.startswith("retrieve"):
                assert user_ids[TAG.search(target.prompt + target.label)[0]] in train
            elif target.task != "link_generation":
                assert set(get_subject_ids(sample, target)) <= train
    val, held_out = set(graph.node_ids(graph.get_split_nodes("val"))), mixture.draw_held_out_samples("val", 50)
    for task in (*PACKED, "node"):
        assert all(get_subject_ids(sample, target)[0] in val for sample in held_out[task] for target in sample.targets)


@pytest.mark.parametrize("task", ["link", "relation", "link_generation"])
def test_link_task_in_mixture_hides_held_out_links_from_all_sources(task):
    graph = open_graph("generated:facts")
    held_out = get_held_out_pairs(graph)
    mixture = Mixture([Source(graph, "completion"), Source(graph, "shortest_path", split="all"), Source(graph, task)])
    training, testing = draw_samples(mixture, 300), draw_test_samples(graph, task)
    for sample in [*training, *mixture.draw_held_out_samples("val", 20)[task], *testing]:
        assert not get_visible_pairs(sample) & (held_out | get_asked_pairs([sample], task))
    assert not get_asked_pairs(training, task) & held_out


@pytest.mark.parametrize("task", [*PACKED, "retrieve_content", "retrieve_id"])
def test_self_supervised_task_by_default_hides_held_out_links(task):
    graph = open_graph("generated:citations")
    held_out = get_held_out_pairs(graph)

    def find_visible_held_out(**settings):
        return held_out & set().union(
            *map(get_visible_pairs, draw_samples(Mixture([Source(graph, task, **settings)]), 200))
        )

    assert not find_visible_held_out()
    assert (
        find_visible_held_out(hold_out_links=False)
        and find_visible_held_out(split="all")
        and find_visible_held_out(protocol="paper")
    )


def test_collection_part_in_training_keeps_all_edges():
    assert {
        len(get_graph_edges(sample)) for sample in draw_samples(Mixture([Source("generated:chat", "completion")]), 50)
    } == {5}


def test_stored_edge_split_hides_pair_in_both_directions():
    rows = [("a", "b", "x", "train"), ("b", "a", "y", "test"), ("b", "c", "x", "train"), ("c", "a", "y", "train")]
    edges = [dict(zip(("source", "target", "text", "split"), row, strict=True)) for row in rows]
    graph = Graph.from_records([{"id": name, "split": "train"} for name in "abc"], edges, directed=True)
    for task in ("completion", "relation"):
        samples = draw_samples(Mixture([Source(graph, task)]), 30)
        assert {"a", "b"} not in get_asked_pairs(samples, task).union(*map(get_visible_pairs, samples))


def test_link_pairs_across_splits_are_disjoint():
    graph = open_graph("generated:citations")
    mixture = Mixture([Source(graph, "link")])
    splits = [
        draw_samples(mixture, 1500),
        mixture.draw_held_out_samples("val", None)["link"],
        draw_test_samples(graph, "link"),
    ]
    train, val, test = (get_asked_pairs(samples, "link") for samples in splits)
    assert not train & val and not train & test and not val & test
    for sample in (sample for samples in splits for sample in samples):
        (target,) = sample.targets
        assert graph.has_edge(*graph.node_indices(get_subject_ids(sample, target))) == (target.answer == "Yes.")


def test_link_negatives_under_clean_protocol_match_positive_degree():
    graph = build_test_graph(400, [(u, v, "e") for u, v in nx.barabasi_albert_graph(400, 1, seed=0).edges])

    def measure_isolated_rate(protocol, answer):
        samples = draw_samples(Mixture([Source(graph, "link", hops=1, nodes_per_hop=400, protocol=protocol)]), 600)
        return fmean(
            not any(end in edge[:2] for edge in get_graph_edges(sample))
            for sample in samples
            for end in sample.get_subjects(sample.targets[0])
            if sample.targets[0].answer == answer
        )

    assert measure_isolated_rate("clean", "Yes.") == pytest.approx(measure_isolated_rate("clean", "No."), abs=0.06)
    assert measure_isolated_rate("paper", "Yes.") > measure_isolated_rate("paper", "No.") + 0.25


def test_chat_conversations_across_splits_are_disjoint():
    mixture = Mixture([Source("generated:chat", "chat")])
    splits = [
        draw_samples(mixture, 200),
        mixture.draw_held_out_samples("val", None)["chat"],
        draw_test_samples("generated:chat", "chat"),
    ]
    train, val, test = ({sample.name for sample in samples} for samples in splits)
    assert len(train) + len(val) + len(test) == len(train | val | test) == 80


def test_node_label_is_absent_from_texts_and_shuffled_in_choices():
    positions = []
    for sample in draw_samples(Mixture([Source("generated:citations", "node", ways=3)]), 300):
        (target,) = sample.targets
        graph_texts = [*sample.nodes[: len(sample.tags)], *(text for _, _, text in sample.edges)]
        assert not any(choice[:-1] in text for choice in target.choices for text in graph_texts)
        positions.append(target.choices.index(target.answer))
    assert min(map(positions.count, range(3))) > 75


def test_paper_protocol_with_clean_source_raises():
    graph = open_graph("generated:facts")
    samples = draw_test_samples(graph, "relation", protocol="paper")
    assert any(get_visible_pairs(sample) & get_held_out_pairs(graph) for sample in samples)
    assert not any(get_visible_pairs(sample) & get_asked_pairs([sample], "relation") for sample in samples)
    with pytest.raises(GofaError, match="would show the links"):
        Mixture([Source(graph, "link"), Source(graph, "completion", protocol="paper")])
