import json

import pytest

from gofa.data.node_references import replace_ids_with_tags
from gofa.data.source import Source, open_graph
from gofa.data.wording import PROMPT_DIRECTORY, load_wording
from gofa.errors import GofaError
from gofa.graphs import Graph
from gofa.tasks.mixture import Mixture
from gofa.tasks.question_files import read_questions
from tests.tasks.helpers import draw_samples, get_subject_ids


def build_paper_graph(**options):
    labels = [{"name": "{node}", "description": "Is About Rules. Or Logic."}, {"name": "Nets"}]
    return Graph.from_records([{"id": "p", "label": "Nets", "split": "train"}], labels=labels, **options)


def test_node_prompt_with_descriptions_has_all_parts_in_order():
    sample = Mixture([Source(build_paper_graph(name="cora"), "node", protocol="paper")]).get_sample(0)
    (target,) = sample.targets
    assert target.prompt.startswith("This graph is a co-citation network.")
    assert target.prompt.endswith(
        f". For example, if the paper {sample.tags[0]} is about rules, or logic, choose {{node}}. "
        "What is the most likely paper category for the paper? Choose from the following: {node}; Nets."
    )
    assert (target.answer, target.choices, sample.keep_end) == ("Nets.", ("{node}.", "Nets."), (1,))


def test_wording_with_interpolation_syntax_stays_verbatim(tmp_path):
    labels = [{"name": "big", "description": "$2.5 billion in the U.S."}, {"name": "small"}]
    graph = Graph.from_records([{"id": "p", "label": "big", "split": "train"}], labels=labels)
    (tmp_path / "w.yaml").write_text("graph: '???'\nnode:\n  question: Is ${amount} or ${oc.env:HOME} much?")
    (target,) = Mixture([Source(graph, "node", wording=str(tmp_path / "w.yaml"))]).get_sample(0).targets
    assert target.prompt == (
        '??? For example, choose big for "$2.5 billion in the U.S.". Is ${amount} or ${oc.env:HOME} much? '
        "Choose from the following: big; small."
    )


@pytest.mark.parametrize(("choices", "answer"), [("", "5"), ("1;3;5", "5.")])
def test_question_with_numbers_keeps_them_untagged(tmp_path, choices, answer):
    graph = Graph.from_records({"id": str(number), "split": "train"} for number in range(1, 6))
    (tmp_path / "q.csv").write_text(f"question,answer,about,choices\nRate this paper from 1 to 5,5,5,{choices}")
    (target,) = Mixture([Source(graph, questions=str(tmp_path / "q.csv"))]).get_sample(0).targets
    assert target.prompt.startswith("Rate this paper from 1 to 5") and "NODEID" not in target.prompt
    assert (target.answer, target.choices) == (answer, ("1.", "3.", "5.") if choices else ())


def test_custom_wording_overrides_graph_wording(tmp_path):
    (tmp_path / "w.yaml").write_text("graph: Mine.\n")
    source = Source(build_paper_graph(name="cora"), "node", wording=str(tmp_path / "w.yaml"), instruction=False)
    assert (
        Mixture([source]).get_sample(0).targets[0].prompt
        == "Mine. What is the most likely paper category for the paper?"
    )


def test_load_wording_with_boolean_words_keeps_strings(tmp_path):
    (tmp_path / "w.yaml").write_text("questions: {choices: [yes, no, 007], list_choices: false}")
    parts = load_wording(str(tmp_path / "w.yaml"), None).questions
    assert (parts.choices, parts.list_choices) == (["yes", "no", "007"], False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("node: {question: 'Is it {label}?'}", "cannot use {label}"),
        ("nodes: {}", "nodes"),
        ("extends: x", "extends"),
        ("node: {question: {node}}", "must be a text"),
        ("questions: {join_lines: maybe}", "true or false"),
    ],
)
def test_load_wording_with_invalid_field_raises(tmp_path, text, message):
    (tmp_path / "w.yaml").write_text(text)
    with pytest.raises(GofaError, match=message):
        load_wording(str(tmp_path / "w.yaml"), None)


@pytest.mark.parametrize("name", sorted(path.stem for path in PROMPT_DIRECTORY.glob("*.yaml")))
def test_relation_prompt_in_shipped_wording_names_source_first(name):
    prompt = load_wording(name, None).build_prompt("relation", {"source": "<S>", "target": "<T>"})
    assert 0 <= prompt.index("<S>") < prompt.index("<T>")


def test_relation_choices_when_sampled_are_distinct_and_include_truth():
    graph = open_graph("generated:facts")
    facts = {
        (*graph.node_ids(edge[:2]), graph.get_relation(edge[2]).name)
        for edge in map(graph.get_edge, range(graph.num_edges))
    }
    for sample in draw_samples(Mixture([Source(graph, "relation", ways=2)]), 50):
        (target,) = sample.targets
        assert (*get_subject_ids(sample, target), target.label) in facts
        assert len(set(target.choices)) == 2 and target.answer in target.choices


def test_questions_task_on_collection_asks_questions_and_labels():
    nodes = [{"id": f"{part}{n}", "part": part} for part in "ab" for n in range(3)]
    questions = [{"part": "a", "label": "odd", "split": "train"}, {"part": "b", "label": "even", "split": "train"}]
    questions += [{"part": "b", "question": "How many?", "answer": "There are 3.", "label": "3", "split": "train"}]
    samples = draw_samples(Mixture([Source(Graph.from_records(nodes, questions=questions), "questions")]), 3)
    assert {(s.name, *get_subject_ids(s, t), t.answer, t.label, t.choices) for s in samples for t in s.targets} == {
        ("a", "a0", "a1", "a2", "odd.", "odd", ("even.", "odd.")),
        ("b", "b0", "b1", "b2", "even.", "even", ("even.", "odd.")),
        ("b", "b0", "b1", "b2", "There are 3.", "3", ()),
    }


@pytest.mark.parametrize(
    ("text", "about_ids", "expected"),
    [
        ("Does paper-1 cite paper-17, or paper-1.", [], "Does <1> cite <17>, or <1>."),
        ("Is this a paper in 7 fields?", ["a"], "Is this a paper in 7 fields?"),
        ("Is [a] near node 7 or [007] [sic]?", [], "Is <a> near node <7> or <007> [sic]?"),
        ("From 7 to 007, not 7.5 or 17", ["7", "007"], "From 7 to 007, not 7.5 or 17"),
        ("Give this node 7 stars, as anode 7 or x[7].", ["7"], "Give this node 7 stars, as anode 7 or x[7]."),
        ("Is the node a good one? Good.", ["a", "good"], "Is the node a good one? Good."),
        ("Node Ada is 1st, like Ada.", ["Ada", "1st"], "Node <Ada> is 1st, like Ada."),
        ("请问[7]是", [], "请问<7>是"),
        ("Is New York's mayor a New Yorker?", ["New York"], "Is <NY>'s mayor a New Yorker?"),
    ],
)
def test_replace_ids_with_tags_on_mixed_text_skips_ordinary_words(text, about_ids, expected):
    tags = {"paper-1": "<1>", "paper-17": "<17>", "a": "<a>", "7": "<7>", "007": "<007>", "New York": "<NY>"}
    tags |= {"good": "<good>", "Ada": "<Ada>", "1st": "<1st>"}
    assert replace_ids_with_tags(text, tags, about_ids) == expected


ROW = {"question": "Cited?", "answer": "yes", "about": ["paper-1", "paper-2"], "choices": ["yes", "no"], "split": "val"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.csv", "question,answer,about,choices,split\nCited?,yes,paper-1;paper-2,yes; no,val\n"),
        (
            "q.csv",
            '\ufeffMy questions\n\nQuestion;Answer;About;Choices;Split\r\nCited?;Yes;"paper-1, paper-2";yes|no;Dev\r\n',
        ),
        ("q.tsv", "question\tanswer\tabout\tchoices\tsplit\nCited?\tyes\t['paper-1', 'paper-2']\t['yes', 'no']\tval\n"),
        ("q.jsonl", json.dumps(ROW)),
    ],
)
def test_read_questions_in_common_formats_gives_same_row(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    (row,) = read_questions(tmp_path / name, open_graph("generated:citations")).to_pylist()
    assert [row[key] for key in ("question", "answer", "nodes", "choices", "split")] == [
        "Cited?",
        "yes",
        [1, 2],
        ["yes", "no"],
        "val",
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"about": "paper-999"}, "row 2: the graph has no node 'paper-999'"),
        ({"answer": "maybe"}, "row 2: the answer 'maybe' is not one of"),
        ({"answer": ""}, "row 2: answer is empty"),
        ({"choices": ["yes", "yes"]}, "row 2: the choices must be"),
        ({"split": "later"}, "row 2: split 'later'"),
        ({"about": None, "split": "train"}, "no node's text has a keyword"),
    ],
)
def test_mixture_with_invalid_question_row_raises(tmp_path, change, message):
    (tmp_path / "q.jsonl").write_text(f"{json.dumps(ROW)}\n{json.dumps(ROW | change)}")
    with pytest.raises(GofaError, match=message):
        Mixture([Source("generated:citations", questions=str(tmp_path / "q.jsonl"), max_nodes=50)])


def test_question_without_split_follows_subject_node(tmp_path):
    graph = open_graph("generated:citations")
    rows = [{"question": f"What comes after paper-{n}?", "answer": f"paper-{n + 1}"} for n in range(199)]
    (tmp_path / "q.jsonl").write_text(
        "\n".join(json.dumps(row | {"about": f"paper-{n}"}) for n, row in enumerate(rows))
    )
    train = set(graph.node_ids(graph.get_split_nodes("train")))
    for sample in draw_samples(Mixture([Source(graph, questions=str(tmp_path / "q.jsonl"), hops=0)]), 100):
        (target,) = sample.targets
        assert len(sample.node_ids) == 1 and sample.node_ids[0] in train
        assert target.prompt == f"What comes after {sample.tags[0]}?"
