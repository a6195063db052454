import json
from collections import Counter

import pyarrow as pa
import pyarrow.parquet
import pytest

from gofa.graphs import SPLITS, Graph
from scripts import prepare_papers
from tests import miniatures


@pytest.mark.slow
def test_wn18rr_real_files_match_published_counts(real_data):
    graph = Graph.load("wn18rr", root=real_data / "wn18rr")
    assert (graph.num_nodes, graph.num_relations, graph.header.left_out) == (40_943, 11, {})
    assert [len(graph.get_split_edges(split)) for split in SPLITS] == [86_835, 3_034, 3_134]
    trained = {frozenset(graph.get_edge(number)[:2]) for number in graph.get_split_edges("train")}
    assert sum(frozenset(graph.get_edge(number)[:2]) in trained for number in graph.get_split_edges("test")) == 1_096
    assert graph.node_texts(graph.node_indices(["00590383"])) == [
        "English word and its description. Word name: chieftainship. Word description: the position of chieftain."
    ]
    assert "derivationally related form" in {relation.name for relation in graph.relations}


@pytest.mark.slow
def test_fb15k237_real_files_match_published_counts(real_data):
    graph = Graph.load("fb15k237", root=real_data)
    assert (graph.num_nodes, graph.num_relations) == (14_515 + 22, 228)
    assert [len(graph.get_split_edges(split)) for split in SPLITS] == [17_535, 0, 20_466]
    assert graph.num_nodes - graph.header.degrees["zero"] == 12_039
    undescribed = [text for text in graph.node_texts(range(graph.num_nodes)) if text.endswith(":Missing.")]
    assert len(undescribed) == 849
    assert all("Entity name: " in text for text in undescribed)
    assert len(graph.notes) == 2


@pytest.mark.slow
def test_expla_graph_real_files_match_published_counts(real_data):
    graph = Graph.load("expla_graph", root=real_data / "expla_graph")
    assert [len(graph.get_split_parts(split)) for split in SPLITS] == [1_659, 553, 554]
    assert Counter(graph.questions["label"].to_pylist()) == {"support": 1_534, "counter": 1_232}
    assert (graph.num_relations, round(graph.num_nodes / graph.num_parts, 1)) == (28, 5.2)


def test_scene_graph_excerpt_has_expected_counts(real_data, tmp_path):
    scenes = (real_data / "scene_graph" / "debug_sceneGraphs.json").read_bytes()
    rows = [
        ("image_id", "question", "answer", "full_answer"),
        *((image, "Q?", "a", "A.") for image in json.loads(scenes)),
    ]
    miniatures.write_files(tmp_path, {"train_sceneGraphs.json": scenes, "questions.csv": miniatures.format_csv(rows)})
    graph = Graph.load("scene_graph", root=tmp_path)
    assert (graph.num_parts, graph.num_nodes, graph.num_edges) == (4, 59, 178)


def test_ultrachat_excerpt_has_expected_counts(real_data, tmp_path):
    rows = prepare_papers.read_json_lines(real_data / "ultrachat200k" / "ultrachat_chunk_eval.jsonl")
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "train_sft-00000-of-00001.parquet")
    graph = Graph.load("ultrachat200k", root=tmp_path)
    assert (graph.num_parts, graph.header.left_out) == (5, {"unanswered messages at the end": 5})
    assert graph.num_nodes // 2 - graph.num_parts == 3


def test_prepare_papers_real_files_have_expected_counts(real_data, tmp_path):
    prepare_papers.main(real_data, tmp_path)
    citeseer, cora, chat = (Graph.load(tmp_path / name) for name in ("citeseer", "cora_cane", "chat.jsonl"))
    assert (citeseer.num_nodes, citeseer.num_edges, len(citeseer.get_split_nodes("test"))) == (3_186, 4_225, 638)
    assert Counter(citeseer.labels.tolist())[citeseer.label_names.index("databases")] == 685
    assert (cora.num_nodes, cora.num_edges, (cora.labels < 0).sum()) == (2_277, 4_771, 66)
    theory = cora.label_names.index("Theory")
    assert (cora.labels == theory).sum() == 292
    assert cora.label_descriptions[theory].startswith('The "Theory" category')
    assert chat.num_parts == 35
