"""Users' tasks are declared as the built-in ones are, and a setting that no task reads is refused."""

import sys

import pytest

from gofa import Graph
from gofa.data.source import Source, open_graph
from gofa.data.source_settings import TASK_KEYS
from gofa.errors import GofaError
from gofa.evaluation.recipe import EvalRecipe, EvalSource
from gofa.evaluation.sets import open_sets
from gofa.provenance.record import append_run
from gofa.tasks.declaration import task
from gofa.tasks.mixture import Mixture
from gofa.tasks.registry import BUILTIN_TASKS
from gofa.tasks.roots import EdgeRoots
from tests.tasks.helpers import draw_samples, get_subject_ids, get_visible_pairs


@task(EdgeRoots)
def ask_far_end(draft, count, *, opening="Who", weight=7):
    assert weight == 7  # not the source's
    source, target = draft.roots
    draft.ask(f"{opening} is linked to {draft.tags[source]}?", draft.tags[target], draft.roots)


def test_custom_task_with_roots_and_options_receives_them():
    graph = open_graph("generated:facts")
    mixture = Mixture([Source(graph, ask_far_end, options={"opening": "What"})])
    for sample in draw_samples(mixture, 40):
        (target,) = sample.targets
        pair = graph.node_indices(get_subject_ids(sample, target))
        assert target.prompt.startswith("What is") and graph.has_edge(*pair) and graph.get_pair_split(*pair) == "train"
        assert frozenset(get_subject_ids(sample, target)) not in get_visible_pairs(sample)
    (eval_set,) = open_sets(EvalRecipe([EvalSource(graph, ask_far_end)]), append_run((), mixture, "finetune"))
    assert all(sample.targets[0].prompt.startswith("What is") for sample in eval_set.get_samples())
    for options, message in [
        ({"openings": ""}, "openings has no effect"),
        ({"hops": 1}, "key of the source itself"),
        ({"opening": print}, "plain data"),
    ]:
        with pytest.raises(GofaError, match=message):
            Mixture([Source(graph, ask_far_end, options=options)])


NON_DEFAULT_VALUES = {
    "hops": 1,
    "nodes_per_hop": 2,
    "node_ids": "first",
    "wording": "papers",
    "instruction": False,
    "ways": 2,
}
NON_DEFAULT_VALUES |= {
    "max_kept_words": 0,
    "cuts_per_node": 1,
    "max_listed_nodes": 2,
    "max_quoted_words": 1,
    "max_words": 1,
}
NON_DEFAULT_VALUES |= {"max_question_characters": 9, "max_nodes": 3, "questions": "none.csv", "evidence": True}


def build_prose_graph():
    towns = [{"id": n, "text": f"Town {n} is a market town. The market town has a harbour."} for n in range(40)]
    return Graph.from_records(towns, [{"source": n, "target": (n + step) % 40} for n in range(40) for step in (1, 7)])


@pytest.mark.parametrize("name", sorted(BUILTIN_TASKS.keys() - {"questions", "query_generation", "common_neighbours"}))
def test_setting_on_builtin_task_changes_samples_or_raises(name):
    graphs = {"chat": "generated:chat", "relation": "generated:facts", "fact_questions": "generated:facts"}
    graph = (graphs | dict.fromkeys(("key_phrase", "text_questions"), build_prose_graph())).get(
        name, "generated:citations"
    )
    default_samples = draw_samples(Mixture([Source(graph, name)]), 20)
    for key in TASK_KEYS:
        try:
            changed = draw_samples(Mixture([Source(graph, name, **{key: NON_DEFAULT_VALUES[key]})]), 20)
        except GofaError as error:
            assert f"{key} has no effect on the task {name}" in str(error)
        else:
            assert changed != default_samples or (name, key) == ("link", "instruction"), (
                key
            )  # its default instruction is empty


@pytest.mark.parametrize("key", ["nodes_per_hop", "max_nodes"])
def test_source_over_node_limit_raises_before_loading(key):
    with pytest.raises(GofaError, match=f"{key} is 20,000; the limit is 10,000"):
        Source("no such graph", **{key: 20_000})


CUSTOM_TASK = """
RARE = 10**9
def get_answer(draft): return "rare" if draft.nodes[draft.roots[0]] == RARE else "common"
def get_unused(): return 1
def ask_custom(draft, count): draft.ask("Which?", get_answer(draft), draft.roots)
"""


@pytest.mark.parametrize(
    ("old", "new", "is_same_run", "is_same_evaluation"),
    [
        ("def ask_custom(draft, count): ", "def ask_custom(draft, count):\n    # a remark\n    ", True, True),
        ("return 1", "return 22", True, True),
        ('"common"', '"changed"', False, False),
        ('"rare"', '"seldom"', False, True),
        ("10**9", "10**10", False, True),
    ],
)
def test_protocol_after_task_edit_changes_with_behavior(
    tmp_path, monkeypatch, old, new, is_same_run, is_same_evaluation
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    protocols = []
    for text in (CUSTOM_TASK, CUSTOM_TASK.replace(old, new)):
        (tmp_path / "edited.py").write_text(text)
        (eval_set,) = open_sets(EvalRecipe([EvalSource("generated:citations", "edited:ask_custom")]))
        protocols.append((Mixture([Source("generated:citations", "edited:ask_custom")]).protocols, eval_set.protocol))
        del sys.modules["edited"]
    assert [before == after for before, after in zip(*protocols, strict=True)] == [is_same_run, is_same_evaluation]
