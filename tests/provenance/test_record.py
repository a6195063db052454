"""What a model's record refuses to score, and which settings it fills in."""

import json
import random
from pathlib import Path

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gofa.data.source import Source, open_graph
from gofa.errors import GofaError
from gofa.evaluation.recipe import EvalRecipe, EvalSource
from gofa.evaluation.sets import open_sets
from gofa.graphs import SPLITS, Graph
from gofa.inference.requests import RequestBuilder
from gofa.provenance import sketch
from gofa.provenance.record import append_run, draw_unseen_samples
from gofa.tasks.mixture import Mixture
from tests.tasks.helpers import PACKED

PAPERS, FACTS, CHAT = "generated:citations", "generated:facts", "generated:chat"


def build_record(*sources, after=()):
    return json.loads(json.dumps(append_run(after, Mixture(sources), "pretrain")))


def open_eval_set(record, graph, task=None, **settings):
    (eval_set,) = open_sets(EvalRecipe([EvalSource(graph, task, **settings)]), record)
    return eval_set


def build_split_graph(split_seed, size=60, name="n{}", text="On subject {}", links=0, split_links=False, labels="abc"):
    """The same data for every seed, with its rows in another order and its splits drawn anew."""
    rng = random.Random(split_seed)
    nodes = [
        {"id": name.format(n), "text": text.format(n), "label": labels[n % len(labels)], "split": rng.choice(SPLITS)}
        for n in range(size)
    ]
    edges = [
        {"source": name.format(u), "target": name.format(v)} | ({"split": rng.choice(SPLITS)} if split_links else {})
        for u, v in nx.gnm_random_graph(size, 2 * size, seed=links).edges
    ]
    return Graph.from_records(rng.sample(nodes, size), rng.sample(edges, len(edges)))


@pytest.mark.parametrize("split", ["val", "test"])
@pytest.mark.parametrize(
    ("graph", "task", "later"),
    [
        (PAPERS, "node", "node"),
        (PAPERS, PACKED, "completion"),
        (PAPERS, "completion", "node"),
        (PAPERS, "autoencoding", "continuation"),
        (PAPERS, "shortest_path", "link"),
        (FACTS, "relation", "relation"),
        (CHAT, "chat", "chat"),
    ],
)
def test_evaluation_after_split_all_raises(graph, task, later, split):
    assert open_eval_set(build_record(Source(graph, task)), graph, later, split=split).leak is None
    record = build_record(Source(graph, task, split="all"))
    with pytest.raises(GofaError, match=rf"{split} (nodes|links) in its pretrain run, .* had split: all"):
        open_eval_set(record, graph, later, split=split)
    assert "split: all" in open_eval_set(record, graph, later, split=split, protocol="paper").leak
    assert (
        open_eval_set(record, graph, later, split="train").leak
        is open_eval_set(record, graph, later, split="all").leak
        is None
    )


def test_link_evaluation_after_visible_links_raises():
    for source in (Source(FACTS, "shortest_path", hold_out_links=False), Source(FACTS, "link", protocol="paper")):
        for task in ("link", "relation", "link_generation"):
            with pytest.raises(GofaError, match="saw test links"):
                open_eval_set(build_record(source), FACTS, task)
    with pytest.raises(GofaError, match="hold_out_links: true hides them"):
        open_eval_set(build_record(Source(PAPERS, "node")), PAPERS, "link")
    for settings in ({"hold_out_links": True}, {"hops": 0}):
        assert open_eval_set(build_record(Source(PAPERS, "node", **settings)), PAPERS, "link").leak is None


def test_append_run_keeps_leaks_and_deduplicates_resumed_run():
    first = build_record(Source(PAPERS, "completion", split="all"), Source(FACTS, "relation", split="all", weight=0))
    record = build_record(Source(PAPERS, "node"), after=first)
    assert build_record(Source(PAPERS, "node", name="moved"), after=record) == record and len(record) == 2
    with pytest.raises(GofaError, match="the task completion had split: all"):
        open_eval_set(record, PAPERS, "node")
    assert open_eval_set(record, FACTS, "relation").leak is None


def test_draw_unseen_samples_omits_leaked_task(caplog):
    mixture = Mixture([Source(PAPERS, "node"), Source(PAPERS, "link")])
    record = append_run(build_record(Source(PAPERS, "autoencoding", split="all")), mixture, "finetune")
    assert [*draw_unseen_samples(mixture, "val", 2, record)] == ["link"]
    assert "not validated on node: the model was trained on val nodes" in caplog.text


@pytest.mark.slow
@given(st.integers(0, 10**6), st.sampled_from([{}, {"name": "renamed-{}"}, {"text": "Edited {}"}, {"size": 90}]))
def test_find_leak_on_resplit_nodes_counts_overlap(seed, change):
    before, after = build_split_graph(seed), build_split_graph(seed + 1, **change)
    numbers = [
        {text.split()[-1] for text in graph.node_texts(graph.get_split_nodes(split))}
        for graph, split in ((before, "train"), (after, "test"))
    ]
    with pytest.raises(GofaError, match=f"another split: {len(set.intersection(*numbers))} or more"):
        open_eval_set(build_record(Source(before, "node")), after, "node")


def test_find_leak_on_resplit_links_raises():
    record = build_record(Source(build_split_graph(0, split_links=True), "link"))
    with pytest.raises(GofaError, match=r"saw test links .* another split"):
        open_eval_set(record, build_split_graph(1, split_links=True), "link")
    assert (
        open_eval_set(build_record(Source(build_split_graph(0), "link")), build_split_graph(1), "link").leak is None
    )  # split by their ids
    assert (
        open_eval_set(build_record(Source(build_split_graph(0), "node")), build_split_graph(0, links=1), "node").leak
        is None
    )


@pytest.mark.parametrize("texts", [("On subject {}", "Product {}"), ("", ""), ("{}", "{}")])
def test_find_leak_on_other_graph_with_equal_ids_is_none(texts):
    record = build_record(Source(build_split_graph(0, name="{}", text=texts[0]), "node", split="all"))
    other = build_split_graph(1, name="{}", text=texts[1], links=1)
    assert open_eval_set(record, other, "node").leak is open_eval_set(record, other, "link").leak is None


def test_find_leak_on_questions_in_other_file_counts_overlap(tmp_path):
    def write_questions(name, splits):
        rows = [f"Is glacier {n} cold?,yes,{split}" for n, split in splits.items()]
        (tmp_path / name).write_text("\n".join(["question,answer,split", *rows]))
        return str(tmp_path / name)

    graph, training_file = (
        build_split_graph(0, size=20),
        write_questions("training.csv", {1: "train", 2: "train", 3: "test"}),
    )
    record = build_record(Source(graph, questions=training_file))
    for clean in (training_file, write_questions("new.csv", {1: "train", 4: "test"})):
        assert open_eval_set(record, graph, questions=clean).leak is None
    with pytest.raises(GofaError, match=r"test questions .* 2 or more"):
        open_eval_set(record, graph, questions=write_questions("mixed.csv", {1: "test", 2: "test", 3: "test"}))
    with pytest.raises(GofaError, match="had split: all"):
        open_eval_set(build_record(Source(graph, questions=training_file, split="all")), graph, questions=training_file)


def test_find_leak_with_other_question_digest_uses_sketch(tmp_path):
    """Release 0.2.0 hashed question files differently."""
    (tmp_path / "q.csv").write_text("question,answer,split\nWho is [n1]?,Ada,train\nWho is [n2]?,Bo,test")
    graph, path = build_split_graph(0, size=20), str(tmp_path / "q.csv")
    clean, leaked = (build_record(Source(graph, questions=path, split=split)) for split in ("train", "all"))
    for record in (clean, leaked):
        record[0]["sources"][0]["questions"] = "0" * 64
    assert open_eval_set(clean, graph, questions=path).leak is None
    with pytest.raises(GofaError, match="was trained on test questions"):
        open_eval_set(leaked, graph, questions=path)


def test_question_file_without_splits_is_scored_whole_unless_trained(tmp_path):
    graph = build_split_graph(0, size=12)
    files = {name: str(tmp_path / f"{name}.csv") for name in ("training", "grown", "new")}
    for name, openings in {"training": ["Who"], "grown": ["Who", "Why"], "new": ["Why"]}.items():
        rows = [f"{opening} is [n{number}]?,Ada" for opening in openings for number in range(12)]
        Path(files[name]).write_text("\n".join(["question,answer", *rows]))
    record, num_test = build_record(Source(graph, questions=files["training"])), len(graph.get_split_nodes("test"))
    counts = {name: len(open_eval_set(record, graph, questions=path).numbers) for name, path in files.items()}
    assert counts == {"training": num_test, "grown": 2 * num_test, "new": 12} and 0 < num_test < 6
    assert len(open_eval_set((), graph, questions=files["training"]).numbers) == 12
    assert len(open_eval_set((), graph, questions=files["training"], split="test").numbers) == num_test


def test_sketch_of_large_graph_is_small_and_detects_overlap():
    size = 6 * sketch.SIZE
    record = build_record(Source(build_split_graph(0, size), "completion", split="all"))
    assert len(json.dumps(record)) < 100_000 and "subject" not in json.dumps(record)
    with pytest.raises(GofaError, match="another split"):
        open_eval_set(record, build_split_graph(1, size), "completion")


@pytest.fixture
def tuned(tmp_path):
    (tmp_path / "w.yaml").write_text("graph: Costs ${amount}.\nnode: {question: 'Which shelf for {node}?'}")
    source = Source(
        build_split_graph(0), "node", wording=str(tmp_path / "w.yaml"), hops=1, nodes_per_hop=2, instruction=False
    )
    mixture = Mixture([source])
    (tmp_path / "w.yaml").unlink()
    return mixture, json.loads(json.dumps(append_run((), mixture, "finetune")))


def test_evaluation_by_default_inherits_trained_settings(tuned):
    mixture, record = tuned
    eval_set = open_eval_set(record, build_split_graph(0))
    assert eval_set.sampler.settings == mixture.samplers[0].settings
    assert all(s.targets[0].prompt.startswith("Costs ${amount}. Which shelf for [") for s in eval_set.get_samples())
    overridden = open_eval_set(record, build_split_graph(0), hops=2, wording="default", instruction=True)
    assert (overridden.settings["hops"], overridden.settings["as_trained"]) == (
        2,
        ["nodes_per_hop", "node_ids", "ways"],
    )
    assert overridden.get_samples()[0].targets[0].prompt.startswith("Which category")


def test_evaluation_on_other_data_inherits_prompt_only_with_same_labels(tuned):
    mixture, record = tuned
    (unrelated,) = open_eval_set(record, PAPERS, limit=1).get_samples()
    assert len(unrelated.tags) <= 3 and unrelated.targets[0].prompt.startswith("Which category")
    (alike,) = open_eval_set(
        record, build_split_graph(1, name="x{}", text="New {}", labels="cb"), limit=1
    ).get_samples()
    assert (
        alike.targets[0].prompt.startswith("Costs")
        and alike.targets[0].choices == mixture.get_sample(0).targets[0].choices
    )


def test_evaluation_inherits_task_options_and_hidden_links():
    eval_set = open_eval_set(build_record(Source(PAPERS, "completion", max_kept_words=0, hops=1)), PAPERS, "completion")
    assert (eval_set.settings["max_kept_words"], eval_set.settings["hops"], eval_set.sampler.hide_links) == (0, 1, True)
    assert not open_eval_set((), PAPERS, "completion").sampler.hide_links


def build_request_sample(graph, record, question=None, about=None, choices=None, **settings):
    builder = RequestBuilder(open_graph(graph), settings, record)
    (question,) = builder.build_questions(question, about, choices, None)
    return builder.build_request(question).prepare(0).sample


@pytest.mark.parametrize(
    ("graph", "task", "settings"),
    [(PAPERS, "node", {"wording": "papers"}), (PAPERS, "link", {"instruction": False}), (FACTS, "relation", {})],
)
def test_request_for_trained_question_equals_training_sample(graph, task, settings):
    mixture = Mixture([Source(graph, task, hops=0, **settings)])
    record = append_run((), mixture, "finetune")
    for sample in map(mixture.get_sample, range(6)):
        (target,) = sample.targets
        ids = [sample.node_ids[node] for node in sample.get_subjects(target)]
        text = getattr(mixture.samplers[0].source.wording, task).question.format(source=ids[0], target=ids[-1])
        choices = [choice[:-1].upper() for choice in reversed(target.choices)]
        for actual in (
            build_request_sample(graph, record, about=ids),
            build_request_sample(graph, record, text, ids, choices),
        ):
            assert (actual.nodes, actual.edges, actual.targets[0].choices) == (
                sample.nodes,
                sample.edges,
                target.choices,
            )


def test_request_for_other_question_inherits_sampling_and_wording(tuned, tmp_path):
    sample = build_request_sample(build_split_graph(0), tuned[1], "Why?", "n3", ["x", "y"])
    assert sample.targets[0].prompt == "Costs ${amount}. Why?" and len(sample.tags) <= 3
    (tmp_path / "given.yaml").write_text("graph: Mine.\nnode: {instruction: Sort it., question: 'Where?'}")
    prompts = [
        build_request_sample(build_split_graph(0), (), text, "n3", ["a", "b"], wording=tmp_path / "given.yaml")
        .targets[0]
        .prompt
        for text in ("Why?", "Where?")
    ]
    assert [prompt.split(" Choose")[0] for prompt in prompts] == ["Mine. Why?", "Mine. Sort it. Where?"]
    with pytest.raises(GofaError, match="records no task about 1 node"):
        build_request_sample(PAPERS, (), about="paper-1")


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: entry.pop("sources"),
        lambda entry: entry["sources"][0].update(hops="many"),
        lambda entry: entry["sources"][0].update(seen=None),
        lambda entry: entry["sources"][0].update(wording="papers"),
        lambda entry: [graph_sketch.update(nodes="AAAA") for graph_sketch in entry["graphs"].values()],
    ],
)
def test_evaluation_with_damaged_record_raises(damage):
    record = build_record(Source(PAPERS, "node"))
    damage(record[0])
    with pytest.raises(GofaError, match="the model's record"):
        open_eval_set(record, PAPERS)
