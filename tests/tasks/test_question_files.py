import json

import pytest

from gofa.errors import GofaError
from gofa.graphs import Graph
from gofa.tasks.question_files import read_questions


@pytest.fixture(scope="module")
def graph():
    splits = {"Salt Orchard": "train", "Jun Pell": "train", "Ada Roe": "val", "paper-9": "test"}
    return Graph.from_records([{"id": name, "split": split} for name, split in splits.items()])


@pytest.fixture
def read_columns(tmp_path, graph):
    def read_file(content, name="questions.jsonl"):
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (tmp_path / name).write_text(text, encoding="utf-8")
        return read_questions(tmp_path / name, graph).to_pydict()

    return read_file


@pytest.mark.parametrize(
    ("cell", "answers"),
    [
        (["Lune Water", "Tarn Beck", "Lune Water"], ["Lune Water", "Tarn Beck"]),
        ("['Lune Water', 'Tarn Beck']", ["Lune Water", "Tarn Beck"]),
        ("Jun Pell|Ada Roe", ["Jun Pell", "Ada Roe"]),
        ("P(A|B); or so", ["P(A|B); or so"]),
        ("[1, 2]", ["[1, 2]"]),
    ],
)
def test_read_questions_with_answer_list_splits_it(read_columns, cell, answers):
    columns = read_columns([{"question": "Who?", "answer": cell}])
    assert (columns["answer"], columns["answers"]) == (answers[:1], [answers])


def test_question_split_by_default_follows_referenced_nodes(read_columns):
    rows = [{"question": text, "answer": "No", "about": "Jun Pell"} for text in ("Cited by paper-9?", "Cited?")]
    assert read_columns(rows)["split"] == ["test", "train"]


def test_answers_column_with_separator_is_always_split(read_columns):
    assert read_columns("Question;Answers\nWho?;A|B\n", "q.csv")["answers"] == [["A", "B"]]


@pytest.mark.parametrize("column", ["question", "answer", "about", "choices"])
@pytest.mark.parametrize("cell", ["a\ud83d", ["a\ud83d", "b"]])
def test_read_questions_with_lone_surrogate_raises(read_columns, column, cell):
    with pytest.raises(GofaError, match=f"row 1: {column} .* surrogate"):
        read_columns([{"question": "Who?", "answer": "b", column: cell}])


def test_read_questions_with_unknown_header_raises(read_columns):
    with pytest.raises(GofaError, match="neither a question and its answers nor a header"):
        read_columns("query,response\nWho is it?,Ada\n", "q.csv")


@pytest.mark.parametrize(
    ("name", "splits"), [("qa_dev.jsonl", ["val"]), ("train.jsonl", ["test"]), ("latest.jsonl", ["test"])]
)
def test_question_split_by_default_follows_file_name(read_columns, name, splits):
    assert read_columns([{"question": "Who?", "answer": "b", "about": "paper-9"}], name)["split"] == splits
