"""Evidence for the pre-training tasks, and questions that are written from a graph, against the graph itself."""

import re

import networkx as nx
import pytest

from gofa import GofaError, Graph
from gofa.data.evidence import NO_PATH
from gofa.data.formats import FROM_PROMPT, NODE_PREFIX, TO_PROMPT
from gofa.data.graph_sample import remove_evidence, remove_neighbors
from gofa.data.node_ids import TAG
from gofa.data.source import Source, open_graph
from gofa.provenance.record import append_run
from gofa.provenance.training_defaults import apply_training_defaults
from gofa.retrieval.english import verbalize_edge
from gofa.tasks.mixture import Mixture

SMALL_GRAPH = {"graph_options": {"count": 12}}


def draw_task_samples(graph, task, count=80, **settings):
    return [*map(Mixture([Source(graph, task, **settings)]).get_sample, range(count))]


@pytest.mark.parametrize("task", ["shortest_path", "common_neighbours"])
def test_structural_evidence_matches_networkx_paths(task):
    for sample in draw_task_samples("generated:citations", task, evidence=True):
        (target,), tags = sample.targets, sample.tags
        graph = nx.Graph((tags[a], tags[b]) for a, b, text in sample.edges if text not in (TO_PROMPT, FROM_PROMPT))
        start, end = (tags[node] for node in sample.get_subjects(target))
        paths = [*nx.all_shortest_paths(graph, start, end)]
        if task == "common_neighbours":
            paths = [(start, element, end) for element in nx.common_neighbors(graph, start, end)]
        assert sorted(target.evidence) == (sorted(map(" -> ".join, paths)) or [NO_PATH])


def test_retrieval_evidence_starts_with_queried_node():
    for sample in draw_task_samples("generated:facts", ["retrieve_content", "retrieve_id"], evidence=True):
        for target in sample.targets:
            tag = target.answer if target.task == "retrieve_id" else TAG.search(target.prompt)[0]
            assert target.evidence[0] == sample.nodes[sample.tags.index(tag)]
            assert target.evidence[0].startswith(NODE_PREFIX.format(tag))


@pytest.mark.parametrize("task", ["completion", "shortest_path", "common_neighbours", "retrieve_id", "key_phrase"])
def test_evidence_setting_changes_only_evidence(task):
    papers = [{"id": n, "text": f"Query plans {n}, and more query plans."} for n in range(20)]
    graph = Graph.from_records(papers, [{"source": n, "target": (n + 3) % 20} for n in range(20)])
    assert [*map(remove_evidence, draw_task_samples(graph, task, 20, evidence=True))] == draw_task_samples(
        graph, task, 20
    )


def test_completion_without_neighbors_still_reads_prefix():
    for sample in draw_task_samples("generated:citations", "completion", 10, evidence=True):
        (alone,) = remove_neighbors(sample).targets
        assert (alone.evidence, alone.reads_text) == ((), True)


def test_fact_answer_sentences_are_in_evidence():
    graph = open_graph("generated:worlds", count=12)
    edges = (graph.get_edge(number) for number in range(graph.num_edges))
    facts = {
        verbalize_edge(graph.node_texts([a])[0], graph.get_relation(r).name, graph.node_texts([b])[0])
        for a, b, r in edges
    }
    openings = set()
    for sample in draw_task_samples("generated:worlds", "fact_questions", 300, hops=2, **SMALL_GRAPH):
        (target,) = sample.targets
        if target.choices:
            assert any(target.answer.removesuffix(".") in line for line in target.evidence)
            continue
        sentences = re.findall(r"\S[^.]*\.", target.answer)
        openings.add(sentences[0])
        stated = [
            element for element in sentences if element not in ("Yes.", "No.") and not element.startswith("That makes")
        ]
        assert stated
        assert all(element in facts and element in " ".join(target.evidence) for element in stated)
        if sentences[-1].startswith("That makes"):
            assert sentences[-1] == f"That makes {len(stated)}."
    assert {"Yes.", "No."} <= openings


def test_text_question_with_keyword_returns_its_sentence():
    first, second = "Ada Stone (born 1950) is a sculptor.", "She founded the Quarry School."
    graph = Graph.from_records([{"id": "a", "text": f"{first} {second}", "split": "train"}], [])
    targets = [sample.targets[0] for sample in draw_task_samples(graph, "text_questions", 40)]
    assert {target.answer for target in targets} == {first, second}
    for target in targets:
        assert target.answer == (second if "founded" in target.prompt else first)
        assert target.evidence == (f"{first} {second}",)


def test_class_name_with_hidden_text_omits_it_from_evidence():
    for sample in draw_task_samples("generated:citations", "class_name", evidence=True, hops=1):
        (target,) = sample.targets
        (root,) = sample.get_subjects(target)
        assert target.evidence[0] == sample.nodes[root].removeprefix(NODE_PREFIX.format(sample.tags[root]))


def test_generated_worlds_with_larger_count_extend_smaller():
    few, more, others = (open_graph("generated:worlds", count=n, seed=s) for n, s in ((3, 0), (30, 0), (3, 1)))
    assert more.node_ids(range(few.num_nodes)) == few.node_ids(range(few.num_nodes))
    assert more.num_relations > 3 * few.num_relations
    assert others.node_ids(range(5)) != few.node_ids(range(5))


def test_generated_dialogue_answer_appears_in_first_turn():
    for sample in draw_task_samples("generated:dialogues", "chat", 30, **SMALL_GRAPH):
        assert sample.targets[0].answer in sample.nodes[0]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [("worlds", {"count": 0}, "from 1 to"), ("worlds", {"size": 3}, "no effect"), ("facts", {"seed": 1}, "no effect")],
)
def test_generated_graph_with_invalid_option_raises(name, options, message):
    with pytest.raises(GofaError, match=message):
        open_graph(f"generated:{name}", **options)


def test_training_defaults_without_recorded_evidence_leave_it_unset():
    graph, record = open_graph("generated:citations"), []
    for source in (Source(graph, "completion", evidence=True), Source(graph, "node")):
        record = append_run(record, Mixture([source]), "finetune")
    assert [
        apply_training_defaults(Source(graph, task), record).source.evidence for task in ("completion", "node")
    ] == [True, None]
