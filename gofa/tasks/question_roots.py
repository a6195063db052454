"""Roots that are questions: from a user's file, stored in the graph, or generated from its edges."""

import hashlib
import json
import logging
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.data.source import Source
from gofa.errors import GofaError
from gofa.graphs import SPLITS, Graph, Hidden
from gofa.graphs.text import extract_name
from gofa.retrieval.result import RetrieverExample
from gofa.synthetic.path_questions import PathQuestionWriter
from gofa.tasks.question_answering import (
    Question,
    build_no_match_error,
    build_question_root,
    get_question_nodes,
    get_scoped_retriever,
    get_subject_nodes,
)
from gofa.tasks.roots import NodeRoots, Root, Roots

logger = logging.getLogger(__name__)


class QuestionRoots(Roots):
    """`truth` is a `Question`."""

    settings = (*Roots.settings, "max_nodes", "questions")
    unit = "questions"

    def __init__(self, source: Source, split: str, hide_links: bool) -> None:
        super().__init__(source, split, hide_links)
        assert source.max_nodes is not None
        self.max_nodes = source.max_nodes
        self.table = table = _read_table(source)
        if not len(table):
            raise GofaError("the graph has no stored questions: name a file of them under `questions`")
        self.items = np.arange(len(table)) if split == "all" else _find_true_rows(pc.equal(table["split"], split))
        self.choices = source.wording.questions.choices or []
        labels = pc.if_else(pc.equal(table["label"], ""), table["answer"], table["label"])
        if self.choices and (unknown_answers := set(labels.unique().to_pylist()) - {*self.choices, ""}):
            raise GofaError(f"the answer {min(unknown_answers)!r} is not among the wording's choices, {self.choices}")
        # A row with no question and no prompt node is the label of a whole graph.
        is_graph_label = pc.and_(pc.equal(table["question"], ""), pc.invert(table["at_node"]))
        self.graph_labels = sorted(set(labels.filter(is_graph_label).unique().to_pylist()) - {""})
        if self.graph.label_kind != "class":
            self.graph_labels = []
        if self.graph.num_nodes > self.max_nodes and source.retriever is None:
            self._prepare_retrieval()

    @classmethod
    def get_class_for(cls, graph: Graph) -> type[Roots]:
        return cls

    @property
    def has_default_splits(self) -> bool:
        """Whether the questions come from a file without a `split` column."""
        return (self.table.schema.metadata or {}).get(b"has_splits") == b"False"

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.table.to_pydict()).encode()).hexdigest()

    def _prepare_retrieval(self) -> None:
        """Open the text index before workers start. Questions without a match stay, so that they are scored."""
        from gofa.graphs.search import TextIndex

        is_unanchored = pc.and_(self.table["part"].is_null(), pc.equal(pc.list_value_length(self.table["nodes"]), 0))
        questions = (
            self._get_question(row)[0] for row in np.intersect1d(_find_true_rows(is_unanchored), self.items).tolist()
        )
        texts = [question.question for question in questions if not get_question_nodes(self.graph, question)]
        if unmatched := [text for text in texts if not TextIndex.from_graph(self.graph).select_query_terms(text)]:
            if len(unmatched) == len(self.items):
                raise build_no_match_error(self.graph, unmatched[0])
            message = "%d of %d questions match no node's text and are asked without a graph, such as %.80r"
            logger.warning(message, len(unmatched), len(self.items), unmatched[0])

    def get_root(self, number: int, rng: np.random.Generator) -> Root:
        question, name = self._get_question(self.items.item(number))
        return build_question_root(self.source, question, self.hide_links, name)

    def build_retriever_example(self, number: int, rng: np.random.Generator) -> RetrieverExample | None:
        question, _ = self._get_question(self.items.item(number))
        scoped_retriever = get_scoped_retriever(self.source, question, Hidden(SPLITS[1:] if self.hide_links else ()))
        if scoped_retriever is None or question.choices or not question.answer.strip():
            return None
        answers = [question.label] if question.label else question.answers
        return scoped_retriever.build_retriever_example(
            question.question, get_subject_nodes(self.graph, question), answers
        )

    def _get_question(self, row: int) -> tuple[Question, str]:
        fields = self.table.slice(row, 1).to_pylist()[0]
        name, _ = fields.pop("name", None), fields.pop("sql", None)
        question = Question(**fields)
        if not question.choices:
            question = replace(question, choices=self.choices or (() if question.question else self.graph_labels))
        answer = question.answer or question.label
        question = replace(question, answer=answer, answers=question.answers or [answer])
        if name is None:
            name = "" if question.part is None else self.graph.get_part_id(question.part)
        return question, name

    def get_anchor_nodes(self) -> np.ndarray:
        """Return the first node of each question, or of its part."""
        nodes = self.table["nodes"].combine_chunks()
        first_nodes = np.append(nodes.values.to_numpy(), 0)[nodes.offsets.to_numpy()[:-1]]
        parts = self.table["part"].fill_null(-1).to_numpy()
        first_nodes[parts >= 0] = self.graph.get_first_nodes(parts[parts >= 0])
        return first_nodes[self.items]

    def get_answer_nodes(self) -> np.ndarray:
        return pc.list_flatten(self.table["nodes"].take(self.items)).to_numpy()

    def get_question_keys(self, rows: np.ndarray) -> list[str]:
        """Return a key for each of the table's `rows` that identifies the question across files and splits."""
        graph, keys = self.graph, []
        for row in self.table.select(["question", "answer", "label", "nodes", "part"]).take(rows).to_pylist():
            part = "" if row["part"] is None else graph.get_part_id(row["part"])
            about = [part, *graph.node_ids(row["nodes"])]
            keys.append(json.dumps([row["question"], row["answer"] or row["label"], *about]))
        return keys


class PathQuestionRoots(NodeRoots):
    """Questions generated from the edge texts of a random path from each node. `truth` is a `Question`."""

    settings = ("node_ids", "max_nodes")

    @classmethod
    def get_class_for(cls, graph: Graph) -> type[Roots]:
        if graph.kind != "graph":
            raise GofaError("needs one single graph")
        return cls

    @cached_property
    def _writer(self) -> PathQuestionWriter:
        return PathQuestionWriter(self.graph, Hidden(SPLITS[1:] if self.hide_links else ()))

    def get_root(self, number: int, rng: np.random.Generator) -> Root | None:
        generated = self._writer.write(self.items.item(number), rng)
        if not generated or not generated.answers:
            return None
        answers = [*map(extract_name, self.graph.node_texts(generated.answers))]
        return build_question_root(self.source, Question(generated.text, answers[0], answers=answers), self.hide_links)

    def build_retriever_example(self, number: int, rng: np.random.Generator) -> RetrieverExample | None:
        generated = self._writer.write(self.items.item(number), rng) if self.source.retriever else None
        if generated is None:
            return None
        return RetrieverExample(
            self.graph, generated.text, generated.answers, (), self._writer.hidden, generated.num_steps
        )


def _read_table(source: Source) -> pa.Table:
    if source.questions is None:
        return source.graph.questions
    from gofa.tasks.question_files import read_questions

    return read_questions(Path(source.questions).expanduser(), source.graph)


def _find_true_rows(mask: pa.ChunkedArray) -> np.ndarray:
    return np.flatnonzero(mask.to_numpy())
