"""Predictions for many nodes, small graphs, pairs of nodes or questions. `predict` is the method `Gofa.predict`."""

import logging
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gofa.classifiers.link_candidates import propose_link_candidates
from gofa.classifiers.queries import NODE, NUMBER, QUESTION
from gofa.data.formats import YES
from gofa.data.source import open_graph
from gofa.errors import GofaError
from gofa.graphs import SPLITS, Graph
from gofa.graphs.text import truncate_text
from gofa.inference.answers import Answer, build_answers
from gofa.inference.defaults import DEFAULT_SURE, DEFAULT_TOP
from gofa.inference.item_selection import UNLABELLED, Nodes, Pairs, select_nodes, select_pairs, select_parts
from gofa.inference.jobs import CLASSIFIER_CHUNK_SIZE, BatchJob, Row
from gofa.inference.prediction import (
    NOT_FITTED_HINT,
    Method,
    PredictionConfig,
    needs_generation,
    runs_decoder,
)
from gofa.inference.protocols import InferenceModel
from gofa.inference.requests import LabelKind, PreparedRequest, Request, RequestBuilder
from gofa.retrieval.result import Status
from gofa.tasks.labels import get_node_labels
from gofa.tasks.question_answering import NoMatchingNodesError, Question

logger = logging.getLogger(__name__)

MAX_TOP, MAX_LISTED_CLASSES = 1000, 256
_NUM_EVIDENCE_NODES, _EVIDENCE_CHARACTERS, _NUM_TOP_CLASSES = 3, 100, 20
_CANDIDATES_PER_LINK, _MIN_CANDIDATES = 4, 64

_TEXT, _TEXTS, _NUMBER = pa.string(), pa.list_(pa.string()), pa.float64()
_PROBABILITY_COLUMNS = [("probability", _NUMBER), ("probabilities", pa.map_(_TEXT, _NUMBER))]
_EVIDENCE_COLUMNS = [("evidence", _TEXTS), ("evidence_ids", _TEXTS)]
_PAIR_COLUMNS = [("source", _TEXT), ("target", _TEXT)]
_LABEL_COLUMNS = {
    "class": [("prediction", _TEXT), *_PROBABILITY_COLUMNS],
    "set": [("prediction", _TEXTS), _PROBABILITY_COLUMNS[1]],
    "number": [("prediction", _NUMBER)],
}


def predict(
    model: InferenceModel,
    graph: Graph | str | Path,
    nodes: Nodes | None = None,
    *,
    questions: str | Path | None = None,
    pairs: Pairs | None = None,
    links_of: Nodes | None = None,
    task: str | None = None,
    top: int | None = None,
    sure: float = DEFAULT_SURE,
    method: str = "auto",
    query_model: str | None = None,
    max_new_tokens: int = 128,
    seed: int = 0,
) -> list[Row]:
    """Return the rows that `gofa predict` writes: by default, a label for each unlabelled node.

    `nodes` and `links_of` are ids, a file of them, or one of unlabelled, all, train, val and test. `pairs` are pairs of
    ids or a file of them, and `task` says whether to predict their link or their relation. `links_of` gives the `top`
    most probable new links of each node. The decoder is skipped where the classifier's probability exceeds `sure`.
    `method` and `query_model` are as in `ask`.
    """
    inputs = PredictionInputs(open_graph(graph), nodes, questions, pairs, links_of, task, top, query_model)
    config = PredictionConfig.from_options(model, query_model, max_new_tokens=max_new_tokens, sure=sure, method=method)
    return list(inputs.create_job(model, config, seed).iterate_rows())


class PredictionInputs:
    """The items to predict for, read and validated before a model is loaded."""

    def __init__(
        self,
        graph: Graph,
        nodes: Nodes | None = None,
        questions: str | Path | None = None,
        pairs: Pairs | None = None,
        links_of: Nodes | None = None,
        task: str | None = None,
        top: int | None = None,
        query_model: str | None = None,
    ) -> None:
        inputs = {"nodes": nodes, "questions": questions, "pairs": pairs, "links_of": links_of}
        if len(names := [name for name, value in inputs.items() if value is not None]) > 1:
            raise GofaError(f"give either {names[0]} or {names[1]}, since their rows have different columns")
        if task is not None and (pairs is None or task not in ("link", "relation")):
            raise GofaError("task says what to predict for pairs, and is link or relation")
        if query_model is not None and questions is None:
            raise GofaError("query_model answers questions, so it needs a file of questions")
        if top is not None and (links_of is None or not 1 <= top <= MAX_TOP):
            raise GofaError(f"top is the number of new links for each of links_of, from 1 to {MAX_TOP:,}")
        if graph.kind != "graph" and (pairs is not None or links_of is not None):
            raise GofaError("links and relations are predicted within one single graph")
        self.graph, self._options = graph, dict[str, Any]()
        self._job_class: type[PredictionJob]
        if questions is not None:
            from gofa.tasks.question_files import read_questions

            self._job_class, self.items = (
                QuestionJob,
                read_questions(Path(questions).expanduser(), graph, with_answers=False),
            )
        elif pairs is not None:
            self._job_class, self.items, self._options = PairJob, select_pairs(graph, pairs), {"task": task}
        elif links_of is not None:
            self._job_class, self._options = NewLinkJob, {"top": top or DEFAULT_TOP}
            self.items = pa.table({"node": select_nodes(graph, links_of)})
        elif graph.kind == "collection" and not graph.is_labelled.any():
            parts = select_parts(graph, UNLABELLED if nodes is None else nodes)
            self._job_class, self.items = LabelJob, pa.table({"part": parts})
        else:
            self._job_class = LabelJob
            self.items = pa.table({"node": select_nodes(graph, UNLABELLED if nodes is None else nodes)})

    def create_job(self, model: InferenceModel, config: PredictionConfig, seed: int = 0) -> BatchJob:
        return self._job_class(model, self.graph, self.items, config, seed=seed, **self._options)


class PredictionJob(BatchJob):
    status_columns: Sequence[tuple[str, pa.DataType]] = (("method", _TEXT), ("status", _TEXT))

    def __init__(
        self, model: InferenceModel, graph: Graph, items: pa.Table, config: PredictionConfig, **settings: Any
    ) -> None:
        settings |= {name: getattr(config, name) for name in ("sure", "max_new_tokens", "method")}
        settings["query_model"] = config.query_model and config.query_model.fingerprint
        super().__init__(model, graph, items, pa.schema([]), kind=type(self).__name__, **settings)
        self._config = config
        self._builder = RequestBuilder(graph, {"retriever": config.select_retriever(model)}, model.record)
        self.schema = pa.schema([*self._build_columns(), *_EVIDENCE_COLUMNS, *self.status_columns])
        self.classes = self.classes if len(self.classes) <= MAX_LISTED_CLASSES else ()

    @abstractmethod
    def _build_columns(self) -> list[tuple[str, pa.DataType]]:
        """Return the columns that precede the evidence, and set `classes` and `chunk_size`."""

    def _answer_requests(self, requests: Sequence[Request]) -> list[Answer]:
        prepared = [request.prepare(self.settings["seed"]) for request in requests]
        return build_answers(self.model, prepared, self._config)

    def _set_chunk_size(self, request: Request) -> None:
        if not runs_decoder(self.model, request.prepare(0).target, self._config):
            self.chunk_size = CLASSIFIER_CHUNK_SIZE

    def _build_row(self, answer: Answer, **fields: Any) -> Row:
        """If `answer` has no evidence lines, the row lists its top context nodes with their training labels."""
        probabilities = answer.probabilities
        if len(probabilities) > MAX_LISTED_CLASSES:
            probabilities = dict(sorted(probabilities.items(), key=lambda item: -item[1])[:_NUM_TOP_CLASSES])
        ids = [node for node in answer.nodes if node not in answer.about]
        ids = ids if answer.evidence else ids[:_NUM_EVIDENCE_NODES]
        row: Row = {
            "prediction": str(answer),
            "probability": answer.probability,
            "method": answer.method,
            "status": answer.status,
            "probabilities": probabilities,
        }
        row |= {"evidence": answer.evidence or self._describe_nodes(ids), "evidence_ids": ids, **fields}
        return {name: row[name] for name in self.schema.names}

    def _describe_nodes(self, ids: list[str]) -> list[str]:
        nodes = self.graph.node_indices(ids)
        is_known = self.graph.node_splits[nodes] == SPLITS.index("train")
        return [
            f"{name}{f' ({label})' if label and known else ''}: {truncate_text(text, _EVIDENCE_CHARACTERS)}"
            for name, text, label, known in zip(
                ids,
                self.graph.node_texts(nodes),
                map(" | ".join, get_node_labels(self.graph, nodes)),
                is_known,
                strict=True,
            )
        ]


class LabelJob(PredictionJob):
    """A class, a set of classes or a number for nodes, or for the graphs of a collection."""

    def _build_columns(self) -> list[tuple[str, pa.DataType]]:
        self.unit = "graphs" if "part" in self.items.column_names else "nodes"
        self._label = self._infer_label_kind()
        (first,) = self._build_requests(self.items.slice(0, 1))
        self._set_chunk_size(first)
        target = first.prepare(0).target
        regressor = self.model.choice_scorer and self.model.choice_scorer.find_regressor(target.label_query)
        if target.label_query and not regressor:
            task = "node" if self.unit == "nodes" else "questions"
            is_decoder_tuned = not self.model.choice_scorer and self._builder.get_config(task).is_trained
            if not (is_decoder_tuned or self._config.method == Method.DECODER):
                raise GofaError(f"the labels are {self._label[0]}s, and {NOT_FITTED_HINT}")
        self.classes = regressor.classes if regressor else first.root.truth.choices
        return [("id", _TEXT), *_LABEL_COLUMNS[self._label[0]]]

    def _infer_label_kind(self) -> LabelKind:
        """Return the graph's label kind and classes, or the model's if the graph has no labels."""
        graph, scorer, subject = self.graph, self.model.choice_scorer, NODE if self.unit == "nodes" else QUESTION
        if graph.label_names or graph.label_kind == NUMBER:
            return graph.label_kind, graph.label_names
        learned = [("class", fit.classes) for fit in (scorer.classifiers if scorer else ()) if fit.kind == subject]
        learned += [(fit.kind, fit.classes) for fit in (scorer.regressors if scorer else ()) if fit.subject == subject]
        learned = [(kind, classes) for kind, classes in learned if classes or kind == NUMBER]
        if not learned and (subject == QUESTION or not self._builder.get_config("node").labels):
            raise GofaError(
                "neither the graph nor the model knows any labels. To predict something else, give --links-of, "
                "--pairs or --questions"
            )
        return learned[-1] if learned else ("class", ())

    def _build_requests(self, items: pa.Table) -> list[Request]:
        if self.unit == "graphs":
            return [self._builder.build_part_label_request(part, self._label) for part in items["part"].to_pylist()]
        return [self._builder.build_task_request("node", (node,), self._label) for node in items["node"].to_pylist()]

    def compute_rows(self, items: pa.Table) -> list[Row]:
        indices = items.column(0).to_pylist()
        ids = [*map(self.graph.get_part_id, indices)] if self.unit == "graphs" else self.graph.node_ids(indices)
        return [
            self._build_row(answer, id=name, prediction=str(answer) if self._label[0] == "class" else answer.value)
            for name, answer in zip(ids, self._answer_requests(self._build_requests(items)), strict=True)
        ]


class PairJob(PredictionJob):
    """A link that the graph has between the two nodes is hidden from the model."""

    unit = "pairs"

    def _build_columns(self) -> list[tuple[str, pa.DataType]]:
        is_relation = (
            self._builder.get_config("relation").is_trained and not self._builder.get_config("link").is_trained
        )
        self._task = self.settings["task"] or ("relation" if is_relation and self.graph.num_relations > 1 else "link")
        first = self._builder.build_task_request(self._task, tuple(column[0].as_py() for column in self.items.columns))
        self._set_chunk_size(first)
        self.classes = first.root.truth.choices
        return [*_PAIR_COLUMNS, *_LABEL_COLUMNS["class"]]

    def compute_rows(self, items: pa.Table) -> list[Row]:
        pairs = zip(items["source"].to_pylist(), items["target"].to_pylist(), strict=True)
        answers = self._answer_requests([self._builder.build_task_request(self._task, pair) for pair in pairs])
        return [self._build_row(answer, source=answer.about[0], target=answer.about[1]) for answer in answers]


class NewLinkJob(PredictionJob):
    """The classifier selects each node's `top` candidate links, and the full model ranks those."""

    unit, chunk_size = "nodes", 16

    def _build_columns(self) -> list[tuple[str, pa.DataType]]:
        if self.model.choice_scorer is None:
            raise GofaError("finding new links needs a model with a sentence encoder, such as gofa fit makes")
        relation = [("relation", _TEXT), ("relation_probability", _NUMBER)] * (self.graph.num_relations > 1)
        return [*_PAIR_COLUMNS, ("rank", pa.int32()), ("probability", _NUMBER), *relation]

    def compute_rows(self, items: pa.Table) -> list[Row]:
        scorer, top, hidden = self.model.choice_scorer, self.settings["top"], self._builder.get_config("link").hidden
        assert scorer is not None
        count, rows = max(_CANDIDATES_PER_LINK * top, _MIN_CANDIDATES), list[Row]()
        for queries in propose_link_candidates(self.graph, scorer.encoder, items["node"].to_pylist(), count, hidden):
            best = np.argsort([no - yes for no, yes in scorer.score_choices(queries)], kind="stable")[:top]
            pairs = [queries[index].subjects for index in best]
            links = self._answer_requests([self._builder.build_task_request("link", pair) for pair in pairs])
            fields: list[Row] = [{"probability": link.probabilities[YES]} for link in links]
            if "relation" in self.schema.names:
                relations = self._answer_requests(
                    [self._builder.build_task_request("relation", pair) for pair in pairs]
                )
                for extra_fields, relation in zip(fields, relations, strict=True):
                    extra_fields |= {
                        "relation": str(relation),
                        "relation_probability": relation.probabilities[relation],
                    }
            ranked = sorted(zip(links, fields, strict=True), key=lambda both: -both[1]["probability"])
            for rank, (link, extra_fields) in enumerate(ranked, 1):
                rows.append(
                    self._build_row(link, source=link.about[0], target=link.about[1], rank=rank, **extra_fields)
                )
        return rows


class QuestionJob(PredictionJob):
    """A question that matches no node, or is too long for the backbone, gets an `unsupported` row and a warning."""

    unit = "questions"
    status_columns = (
        *PredictionJob.status_columns,
        *[("threshold", _NUMBER), ("query", _TEXT), ("hint", _TEXT), ("is_quotation", pa.bool_())],
    )

    def _build_columns(self) -> list[tuple[str, pa.DataType]]:
        return [("id", _TEXT), ("question", _TEXT), ("prediction", _TEXT), ("ids", _TEXTS), *_PROBABILITY_COLUMNS]

    def compute_rows(self, items: pa.Table) -> list[Row]:
        rows, requests = list[Row](), dict[int, PreparedRequest]()
        for index, fields in enumerate(items.to_pylist()):
            rows.append(dict.fromkeys(self.schema.names) | {"id": fields.pop("name"), "question": fields["question"]})
            if isinstance(request := self._prepare_request(Question(**fields)), GofaError):
                logger.warning("%s gets no answer: %s", rows[index]["id"], request)
                rows[index] |= {"status": Status.UNSUPPORTED.value, "hint": str(request)}
            else:
                requests[index] = request
        for index, answer in zip(requests, build_answers(self.model, [*requests.values()], self._config), strict=True):
            fields = {name: getattr(answer, name) for name in ("ids", "threshold", "query", "hint", "is_quotation")}
            rows[index] = self._build_row(answer, id=rows[index]["id"], question=rows[index]["question"], **fields)
        return rows

    def _prepare_request(self, question: Question) -> PreparedRequest | GofaError:
        """Return, instead of raising, the errors that concern only this `question`."""
        try:
            request = self._builder.build_request(question).prepare(self.settings["seed"])
        except NoMatchingNodesError as error:
            return error
        if runs_decoder(self.model, request.target, self._config):
            decoder = self.model.active_decoder
            is_generated = needs_generation(self.model, request.target, self._config)
            try:
                decoder.tokenize(request.sample, "nothing" if is_generated else "choices")
            except GofaError as error:
                return error
        return request
