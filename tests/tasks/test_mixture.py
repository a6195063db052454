import pickle
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gofa.data.node_ids import assign_numbers, format_tag
from gofa.data.ordering import Interleaving, get_shuffled_index
from gofa.data.source import Source, open_graph
from gofa.errors import GofaError
from gofa.settings import parse_settings
from gofa.tasks.mixture import Mixture
from tests.tasks.helpers import PACKED, build_test_graph, draw_samples, get_subject_ids


def build_sources():
    return [Source("generated:citations", PACKED, weight=3), Source("generated:chat", "chat")]


def test_get_sample_with_same_seed_and_index_is_equal():
    mixture = Mixture(build_sources(), seed=1)
    samples = draw_samples(mixture, 20)
    copy = pickle.loads(pickle.dumps(mixture))
    assert [copy.get_sample(index) for index in reversed(range(20))] == samples[::-1]
    assert copy.fingerprint == mixture.fingerprint != Mixture(build_sources(), seed=2).fingerprint
    assert draw_samples(Mixture(build_sources(), seed=2), 20) != samples
    assert Counter(sample.targets[0].task for sample in samples) == {"completion": 15, "chat": 5}
    assert mixture.draw_held_out_samples("val", 5) == Mixture(build_sources(), seed=2).draw_held_out_samples("val", 5)


def test_fingerprint_after_saving_graph_is_unchanged(tmp_path):
    open_graph("generated:citations").save(tmp_path / "g")
    same = [Mixture([Source(graph, "node")]).fingerprint for graph in (tmp_path / "g", "generated:citations")]
    assert same[0] == same[1] != Mixture([Source(tmp_path / "g", "node", ways=2)]).fingerprint


@given(st.integers(1, 300), st.integers(1, 70), st.integers(0, 5))
def test_get_shuffled_index_over_one_epoch_is_permutation(size, block, pass_number):
    assert sorted(
        get_shuffled_index(pass_number * size + position, size, "s", block) for position in range(size)
    ) == list(range(size))


@given(st.lists(st.floats(0, 100), min_size=1, max_size=6).filter(any))
def test_interleaving_over_any_prefix_matches_weights(weights):
    interleaving, counts = Interleaving(weights), Counter()
    for index in range(500):
        source, position = interleaving(index)
        assert position == counts[source]
        counts[source] += 1
    assert all(abs(counts[n] - 500 * (weight / sum(weights))) <= len(weights) for n, weight in enumerate(weights))


def test_locality_when_enabled_reuses_nodes_and_keeps_roots():
    graph = build_test_graph(1500, [(u, v, "e") for u, v in nx.relaxed_caveman_graph(150, 10, 0.05, seed=0).edges])
    distinct_nodes = {}
    for locality in (False, True):
        samples = draw_samples(Mixture([Source(graph, "completion")], locality=locality), 1500)
        assert len({get_subject_ids(sample, sample.targets[0])[0] for sample in samples}) == 1500
        distinct_nodes[locality] = len({name for sample in samples[:64] for name in sample.node_ids})
    assert distinct_nodes[True] < distinct_nodes[False] / 2


def test_assign_numbers_for_many_nodes_are_distinct_and_stable():
    assert [format_tag(number)[8:-1] for number in (0, 25, 26, 27, 701, 702)] == ["A", "Z", "AA", "AB", "ZZ", "AAA"]
    rng, names = np.random.default_rng(0), [f"n{number}" for number in range(3000)]
    for scheme in ("stable", "random", "first"):
        assert len(set(assign_numbers(names, scheme, rng))) == 3000
    alone = [assign_numbers([name], "stable", rng)[0] for name in names[:100]]
    together = assign_numbers(names[:100], "stable", rng)
    assert [expected == actual for expected, actual in zip(alone, together, strict=True)] == [
        n not in alone[:i] for i, n in enumerate(alone)
    ]


def test_custom_task_named_in_recipe_is_imported_and_packed(tmp_path, monkeypatch):
    (tmp_path / "custom_task.py").write_text(
        "def degree(draft, count):\n"
        "    for node in draft.shuffled(draft.eligible)[:count]:\n"
        "        draft.ask(f'Degree of {draft.tags[node]}?', str(len(draft.neighbours[node])), [node])\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    @dataclass
    class Recipe:
        data: list[Source]

    data = [{"graph": "generated:citations", "task": {"custom_task:degree": 2, "completion": 1}, "name": "papers"}]
    mixture = Mixture(parse_settings(Recipe, {"data": data}, "recipe").data)
    sample = mixture.get_sample(0)
    assert [target.task for target in sample.targets] == ["completion", "degree", "degree"]
    (node,) = sample.get_subjects(sample.targets[1])
    assert int(sample.targets[1].answer) == sum(u == node and text == "cites" for u, _, text in sample.edges)
    assert set(mixture.draw_held_out_samples("val", 2)) == {"papers/completion", "papers/degree"}


def test_weight_zero_source_is_only_validated():
    mixture = Mixture([Source("generated:chat", "chat", weight=0), Source("generated:citations", "node", split="all")])
    assert {sample.targets[0].task for sample in draw_samples(mixture, 10)} == {"node"}
    assert {name: len(samples) for name, samples in mixture.draw_held_out_samples("val", 3).items()} == {"chat": 3}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "task must be one of"),
        ({"task": "nodes"}, "not 'nodes'"),
        ({"task": {"completion": 1.5}}, "whole number"),
        ({"task": ["node", "completion"]}, "a source of its own"),
        ({"task": "chat"}, "needs chat logs"),
        ({"task": "relation"}, "two or more edge texts"),
        ({"task": "questions"}, "no stored questions"),
        ({"task": "completion", "ways": 3}, "ways has no effect on the task completion"),
        ({"task": "completion", "split": "test"}, "train or all"),
        ({"task": "shortest_path", "hops": 0}, "gives a question"),
        ({"task": "no_such_module:task"}, "cannot import"),
        ({"task": "node", "weight": float("nan")}, "weight must be"),
        ({"task": "node", "weight": 0}, "weight above 0"),
    ],
)
def test_mixture_with_invalid_source_raises(settings, message):
    with pytest.raises(GofaError, match=message):
        Mixture([Source("generated:citations", **settings)])


@pytest.mark.slow
def test_mixture_import_loads_no_heavy_library():
    code = (
        "import sys; from gofa.tasks.mixture import *; Mixture([Source('generated:chat', 'chat')]); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "duckdb", "datasets", "pydantic"} & set(modules)
