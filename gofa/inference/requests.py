"""Building and validating requests. This needs no backbone, so bad input fails before one is loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from gofa.data.graph_sample import GraphSample, GraphTarget
from gofa.data.source import Source
from gofa.errors import GofaError
from gofa.graphs import SPLITS, Graph, Hidden
from gofa.inference.grounding import AnswerChecker
from gofa.provenance.record import TrainingRecord
from gofa.provenance.training_defaults import ResolvedSource, apply_training_defaults
from gofa.tasks.builtin.downstream import LINK_LABELS, ask_multiple_choice
from gofa.tasks.declaration import Labels
from gofa.tasks.draft import Draft, create_draft
from gofa.tasks.labels import ask_for_label
from gofa.tasks.question_answering import (
    Question,
    ask_question,
    build_answerable_root,
    find_part,
    get_question_nodes,
    validate_choices,
)
from gofa.tasks.registry import list_effective_settings
from gofa.tasks.roots import Root

LabelKind = tuple[str, Sequence[str]]  # class, set or number, and the classes

_REPORTED_SETTINGS = ("hops", "nodes_per_hop", "max_nodes", "wording", "instruction", "evidence")
_CHOICE_TASK_ARITY = {"node": 1, "relation": 2, "link": 2}  # the number of subject nodes


@dataclass(frozen=True)
class ResolvedTaskConfig:
    """One task's sampling and prompt settings, from the user's overrides, the training record and the defaults."""

    task: str
    source: Source
    labels: Labels
    is_trained: bool
    settings: dict[str, Any]

    @classmethod
    def from_record(
        cls, graph: Graph, task: str, overrides: dict[str, Any], record: TrainingRecord
    ) -> "ResolvedTaskConfig":
        resolved: ResolvedSource[Source] = apply_training_defaults(Source(graph, task, **overrides), record)
        source = resolved.source.with_defaults()
        values = source.explicit_settings | {"wording": resolved.wording_name}
        settings = {
            key: values[key] for key in list_effective_settings(source) if key in _REPORTED_SETTINGS and key in values
        }
        settings["as_trained"] = [key for key in resolved.inherited_keys if key in settings]
        labels = LINK_LABELS if task == "link" else resolved.labels
        return cls(task, source, labels, resolved.is_trained_task, settings)

    @property
    def hidden(self) -> Hidden:
        return Hidden(SPLITS[1:] if self.source.graph.has_edge_splits else ())


@dataclass(frozen=True)
class PreparedRequest:
    """A request with its sampled subgraph. `sample` has exactly one target."""

    config: ResolvedTaskConfig
    draft: Draft
    sample: GraphSample

    @classmethod
    def from_draft(cls, config: ResolvedTaskConfig, draft: Draft) -> "PreparedRequest":
        sample = draft.build_sample()
        assert sample is not None
        return cls(config, draft, sample)

    @property
    def target(self) -> GraphTarget:
        return self.sample.targets[0]

    @cached_property
    def checker(self) -> AnswerChecker | None:
        return AnswerChecker(self.target.question, self.target.evidence) if self.target.question else None


@dataclass(frozen=True)
class Request:
    """`root.truth` is a `Question`. `offered` holds a task's labels, and `label` asks for a set or a number."""

    config: ResolvedTaskConfig
    root: Root
    offered: Labels
    label: LabelKind | None = None

    def prepare(self, seed: int) -> PreparedRequest:
        source = self.config.source
        draft = start_request_draft(source, self.root, seed)
        if self.label:
            ask_for_label(draft, (), source.wording, bool(source.instruction), *self.label)
        elif self.offered:
            ask_multiple_choice(draft, self.config.task, self.offered, "", source.wording, bool(source.instruction))
        else:
            ask_question(draft, self.root.truth, source.wording, bool(source.instruction))
        return PreparedRequest.from_draft(self.config, draft)


def start_request_draft(source: Source, root: Root, seed: int) -> Draft:
    """Sample the subgraph of `root`. It depends on `seed` and the root's nodes, not on the rest of the batch."""
    rng = np.random.default_rng((seed % 2**64, *root.nodes))
    return create_draft(source, root, rng, "all", source.graph.has_edge_splits)


class RequestBuilder:
    """Builds requests on one graph. `overrides` are `Source` keys: the user's settings and the model's retriever."""

    def __init__(self, graph: Graph, overrides: dict[str, Any], record: TrainingRecord) -> None:
        self.graph, self._has_wording = graph, overrides.get("wording") is not None
        self.get_config = cache(lambda task: ResolvedTaskConfig.from_record(graph, task, overrides, record))
        self.get_config("questions")

    def build_questions(
        self, question: str | Sequence[str] | None, about: Any, choices: Any, part: str | None
    ) -> list[Question]:
        """Parse the arguments of `Gofa.ask`. A question with nodes and no text asks the training task."""
        graph, part_index = self.graph, find_part(self.graph, part)
        if question is None and about is None:
            if choices is not None or not len(graph.questions):
                raise GofaError("there is no question to answer")
            return [Question(**row) for row in graph.questions.to_pylist() if part_index in (None, row["part"])]
        if question is None:
            texts: Sequence[Any] = [""] * (1 if is_flat(about) else len(about))
        else:
            texts = [question] if isinstance(question, str) else question
            if blank := [text for text in texts if not isinstance(text, str) or not text.strip()]:
                raise GofaError(f"a question must be some text, not {blank[0]!r:.60}")
        about_lists, choice_lists = (
            _broadcast_lists(about, len(texts), "about"),
            _broadcast_lists(choices, len(texts), "choices"),
        )
        return [
            Question(
                text,
                nodes=graph.node_indices(ids).tolist() if ids else [],
                part=part_index,
                choices=validate_choices(options),
                names_nodes=True,
            )
            for text, ids, options in zip(texts, about_lists, choice_lists, strict=True)
        ]

    def build_request(self, question: Question) -> Request:
        if question.names_nodes and (request := self._match_trained_task(question)):
            return request
        if question.names_nodes and not question.question:
            count = len(question.nodes)
            raise GofaError(
                f"there is no question, and the model records no task about {count} node{'s' * (count != 1)}"
            )
        config = self.get_config("questions")
        return Request(config, build_answerable_root(config.source, question), [])

    def build_task_request(self, task: str, nodes: tuple[int, ...], label: LabelKind | None = None) -> Request:
        """Ask the question of `task` (node, link or relation) about `nodes`, with all its labels as choices."""
        config = self.get_config(task)
        if label and label[0] != "class":
            return Request(config, Root(nodes, truth=Question("")), [], label)
        if len(config.labels) < 2:
            kinds = "edge texts" if task == "relation" else "node labels"
            raise GofaError(
                f"there is nothing to choose from: neither the graph nor the model knows two or more {kinds}"
            )
        return _build_choice_request(config, nodes, Question(""))

    def build_part_label_request(self, part: int, label: LabelKind) -> Request:
        config, (kind, classes) = self.get_config("questions"), label
        choices = (
            validate_choices(config.source.wording.questions.choices or sorted(classes)) if kind == "class" else ()
        )
        root = build_answerable_root(config.source, Question("", part=part, choices=choices))
        return Request(config, root, [], None if kind == "class" else label)

    def _match_trained_task(self, question: Question) -> Request | None:
        """Return a task's full prompt if `question` is that task's, in the training's or the user's wording."""
        nodes = tuple(dict.fromkeys(get_question_nodes(self.graph, question))) if question.part is None else ()
        for task, count in _CHOICE_TASK_ARITY.items():
            if count != len(nodes) or (count == 2 and self.graph.kind != "graph"):
                continue
            config = self.get_config(task)
            if task == "node" and self.graph.label_kind != "class":
                is_asked = config.is_trained and not (question.question or question.choices)
                return (
                    self.build_task_request(task, nodes, (self.graph.label_kind, self.graph.label_names))
                    if is_asked
                    else None
                )
            is_asked = not question.question or config.source.wording.is_question_of(task, question.question)
            if is_asked and (config.is_trained or self._has_wording) and (question.choices or len(config.labels) > 1):
                return _build_choice_request(config, nodes, question)
        return None


def _build_choice_request(config: ResolvedTaskConfig, nodes: tuple[int, ...], question: Question) -> Request:
    offered = _match_choices_to_labels(question.choices, config.labels)
    cut = ((nodes[0], nodes[1]),) if len(nodes) == 2 else ()
    return Request(config, Root(nodes, cut=cut, truth=replace(question, choices=[*offered])), [*offered.values()])


def _match_choices_to_labels(choices: Sequence[str], labels: Labels) -> dict[str, tuple[str, str]]:
    """Map each choice to the label that it spells, in the order of `labels`. Empty `choices` select all labels."""
    if not choices:
        return {name: (name, description) for name, description in labels}
    indices = {name.casefold(): index for index, (name, _) in enumerate(labels)}
    if len({choice.casefold() for choice in choices}) < len(choices):
        indices = {}
    label_indices = {choice: indices.get(choice.casefold(), len(labels)) for choice in choices}
    return {
        choice: labels[label_indices[choice]] if label_indices[choice] < len(labels) else (choice, "")
        for choice in sorted(choices, key=label_indices.__getitem__)
    }


def is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | np.integer)


def is_flat(values: Any) -> bool:
    return all(map(is_scalar, to_list(values)))


def to_list(values: Any) -> list[Any]:
    return [] if values is None else [values] if is_scalar(values) else list(values)


def _broadcast_lists(values: Any, count: int, name: str) -> list[list[str]]:
    values = to_list(values)
    lists = [values] * count if is_flat(values) else values
    if len(lists) != count:
        raise GofaError(f"{name} has {len(lists)} lists for {count} questions")
    return [[str(value) for value in to_list(entry)] for entry in lists]
