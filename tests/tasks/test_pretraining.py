import networkx as nx
import pytest
from hypothesis import given

from gofa.data.formats import FROM_PROMPT, TO_PROMPT
from gofa.data.source import Source
from gofa.graphs import Graph
from gofa.tasks.mixture import Mixture
from tests.tasks.helpers import (
    PACKED,
    TAG,
    build_test_graph,
    draw_random_graph,
    draw_samples,
    get_graph_edges,
    get_subject_ids,
)


def get_tag_sort_key(tag):
    return len(tag), tag


@pytest.mark.slow
@given(draw_random_graph())
def test_structural_answers_on_visible_graph_match_networkx(graph):
    tasks = {"shortest_path": 3, "common_neighbours": 3}
    sources = [
        Source(graph, task, split="all", max_listed_nodes=999) for task in (tasks, tasks | {"link_generation": 2})
    ]
    for sample in draw_samples(Mixture(sources), 10):
        shown = nx.Graph((sample.tags[u], sample.tags[v]) for u, v, _ in get_graph_edges(sample) if u != v)
        shown.add_nodes_from(sample.tags)
        asked = [(target.task, frozenset(sample.get_subjects(target))) for target in sample.targets]
        assert len(set(asked)) == len(asked)
        for target in sample.targets:
            u, v = TAG.findall(target.prompt)[:2]
            assert [u, v] == [sample.tags[node] for node in sample.get_subjects(target)]
            if target.task == "link_generation":
                assert not shown.has_edge(u, v)
            elif target.task == "common_neighbours":
                shared = sorted(nx.common_neighbors(shown, u, v), key=get_tag_sort_key)
                some = f"There are {len(shared)} common neighbors between two nodes, including {'; '.join(shared)}."
                assert target.answer == (some if shared else "There is no common neighbors between two nodes.")
            elif nx.has_path(shown, u, v):
                paths = sorted(nx.all_shortest_paths(shown, u, v), key=lambda path: [*map(get_tag_sort_key, path)])
                listed = "; ".join(map(" -> ".join, paths))
                assert target.answer == f"The shortest path distance is {len(paths[0]) - 1}. Shortest paths: {listed}."
            else:
                assert target.answer == f"The shortest path distance is inf. There is no path between {u} and {v}."


def test_shortest_path_over_node_limit_is_skipped():
    graph = build_test_graph(12, [(end, middle, "e") for end in (0, 1) for middle in range(2, 12)])
    samples = draw_samples(Mixture([Source(graph, {"shortest_path": 11}, nodes_per_hop=12)]), 12)
    pairs = {frozenset(get_subject_ids(sample, target)) for sample in samples for target in sample.targets}
    assert {"n0", "n2"} in pairs and {"n2", "n3"} in pairs and {"n0", "n1"} not in pairs


def test_sample_layout_matches_published_format():
    (sample,) = draw_samples(
        Mixture([Source(build_test_graph(2, [(0, 1, "e")]), "common_neighbours", node_ids="first")]), 1
    )
    assert sorted(sample.tags) == ["[NODEID.A]", "[NODEID.B]"]
    assert sample.nodes[0] == f"This is node {sample.tags[0]}.text of item 0 ends here"
    (target,) = sample.targets
    assert sample.nodes[2:] == [target.prompt] and target.node == 2
    prompt_edges = {(0, 2, TO_PROMPT), (1, 2, TO_PROMPT), (2, 0, FROM_PROMPT), (2, 1, FROM_PROMPT)}
    assert set(sample.edges) == {(0, 1, "e"), (1, 0, "e")} | prompt_edges


@pytest.mark.parametrize(("options", "expected"), [({"cuts_per_node": 0}, {0, 1, 2, 3}), ({"max_kept_words": 0}, {0})])
def test_completion_answer_is_hidden_suffix(options, expected):
    prefix_lengths = set()
    for sample in draw_samples(Mixture([Source(build_test_graph(1, []), "completion", **options)]), 60):
        (target,) = sample.targets
        prefix = sample.nodes[0].removeprefix(f"This is node {sample.tags[0]}.")
        assert f"{prefix} {target.answer}".strip() == "text of item 0 ends here"
        assert (target.node, target.prompt, len(sample.nodes)) == (0, "", 1)
        prefix_lengths.add(len(prefix.split()))
    assert prefix_lengths == expected


def test_completion_with_cuts_per_node_repeats_prefixes():
    graph = Graph.from_records([{"id": "a", "text": "word " * 200, "split": "train"}])
    assert (
        len({sample.nodes[0] for sample in draw_samples(Mixture([Source(graph, "completion", cuts_per_node=3)]), 60)})
        == 3
    )


def test_completion_on_blank_text_is_skipped_and_counted():
    texts = ["one", "", "  ", "two  "]
    graph = Graph.from_records({"id": f"n{n}", "text": text, "split": "train"} for n, text in enumerate(texts))
    samples = draw_samples(Mixture([Source(graph, "completion", cuts_per_node=0)]), 40)
    assert {sample.targets[0].answer.strip() for sample in samples} == {"one", "two"}
    assert sum(sample.num_skipped > 0 for sample in samples) == 20


def test_retrieval_tasks_when_packed_have_unique_visible_answer():
    tasks = {"retrieve_content": 2, "retrieve_id": 2} | PACKED
    seen = set()
    for sample in draw_samples(Mixture([Source("generated:citations", tasks)]), 60):
        texts = {sample.tags[n]: sample.nodes[n].split("].", 1)[1] for n in range(len(sample.tags))}
        for target in sample.targets:
            group = [sample.tags[node] for node in sample.get_subjects(target)]
            if target.task == "retrieve_content":
                (tag,) = TAG.findall(target.prompt)
                assert target.answer == texts[tag] != "" and tag in group and len(group) >= 2
            elif target.task == "retrieve_id":
                quoted = target.prompt.split("following content: ")[1]
                assert [tag for tag in group if quoted in texts[tag]] == [target.answer]
            seen.add(target.task)
    assert seen == set(tasks)


def test_link_generation_on_directed_edge_asks_matching_text():
    graph = build_test_graph(2, [(0, 1, "owns")], directed=True, inverse=True)
    samples = draw_samples(Mixture([Source(graph, {"link_generation": 2}, split="all")]), 20)
    answers = {(*get_subject_ids(sample, target), target.answer) for sample in samples for target in sample.targets}
    assert answers == {("n0", "n1", "owns"), ("n1", "n0", "The inverse relation of owns")}
    assert all(len(sample.targets) == 1 and not get_graph_edges(sample) for sample in samples)


def test_chat_sample_has_history_without_reply():
    samples = draw_samples(Mixture([Source("generated:chat", "chat", split="all")]), 160)
    assert len({(sample.name, len(sample.nodes)) for sample in samples}) == 160
    sample = next(sample for sample in samples if len(sample.nodes) == 5)
    (target,) = sample.targets
    assert target.prompt == "Who am I?" and f"I am {target.answer[:-1]} from" in sample.nodes[0]
    assert sample.get_subjects(target) == [0, 1, 2, 3] and sample.keep_end == (4,)
    assert get_graph_edges(sample) == [
        (0, 1, "Target sentence answer the instruction in the source sentence."),
        (1, 2, "Target sentence is an instruction followed by the source answer."),
        (2, 3, "Target sentence answer the instruction in the source sentence."),
    ]
