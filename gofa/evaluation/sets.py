"""The samples of an evaluation: one set for each graph and task."""

import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gofa.classifiers.label_edges import find_label_edges
from gofa.data.formats import OPTIONS
from gofa.data.graph_sample import GraphSample
from gofa.data.sample import Target
from gofa.data.source import Source
from gofa.data.source_settings import format_settings
from gofa.errors import GofaError
from gofa.evaluation.recipe import EvalRecipe, EvalSource
from gofa.provenance.record import TrainingRecord, find_leak, has_trained_questions
from gofa.provenance.training_defaults import ResolvedSource, apply_training_defaults
from gofa.retrieval.english import extract_content_stems
from gofa.tasks.held_out import HeldOutSet
from gofa.tasks.question_roots import QuestionRoots
from gofa.tasks.registry import has_hidden_links, open_source_graphs, reject_unused_settings, select_tasks
from gofa.tasks.sampler import Sampler

logger = logging.getLogger(__name__)
CHUNK_SIZE = 32
_PASTING_TASKS = ("shortest_path", "common_neighbours", "retrieve_content", "retrieve_id")
_TASKS_WITHOUT_PASTING = ("node", "link", "relation", "questions", "completion", "chat")  # evidence ignores the answer


class EvalSet(HeldOutSet):
    """The roots in `numbers` are ordered by graph locality, so that cached text states are reused.

    `settings` are the effective ones, for display. `leak` describes how the model was trained on this split, if it was.
    """

    def __init__(
        self, requested: EvalSource, sampler: Sampler, resolved: ResolvedSource[EvalSource], leak: str | None
    ) -> None:
        super().__init__(sampler, requested.limit)
        self.name, self.limit, self.published = (
            requested.name or requested.graph_name,
            requested.limit,
            requested.published,
        )
        names = {"wording": resolved.wording_name, "questions": requested.questions}
        self.settings = {key: names.get(key, value) for key, value in sampler.settings.items() if value is not None}
        self.settings |= {"hold_out_links": True} if sampler.hide_links else {}
        self.settings["as_trained"], self.leak = resolved.inherited_keys, leak
        if not self.numbers:
            raise GofaError(f"the {sampler.split} split has nothing for the task {self.task}")
        order = sampler.locality_order
        self.numbers = sorted(self.numbers) if order is None else order[np.isin(order, self.numbers)].tolist()

    def matches_retriever(self, retriever: Any) -> bool:
        """Whether the samples were drawn with `retriever`, which may be None."""
        used = self.sampler.source.retriever
        return (used and used.fingerprint) == (retriever and retriever.fingerprint)

    def count_pasted_answers(self) -> int:
        """Count the questions whose evidence was computed from the answer by task code, or else contains it."""
        if self.task in _TASKS_WITHOUT_PASTING:
            return 0
        targets = (target for sample in self.get_samples() for target in sample.targets if not target.question)
        return sum(bool(target.evidence) and (self.task in _PASTING_TASKS or _has_answer(target)) for target in targets)

    @property
    def num_chunks(self) -> int:
        return -(-len(self.numbers) // CHUNK_SIZE)

    def get_chunk(self, index: int) -> list[GraphSample]:
        """Return one unit of work, which depends neither on the number of ranks nor on interruptions."""
        return self.get_samples(self.get_chunk_roots(index))

    def get_chunk_roots(self, chunk: int) -> list[int]:
        return self.numbers[chunk * CHUNK_SIZE : (chunk + 1) * CHUNK_SIZE]

    @property
    def protocol(self) -> dict[str, Any]:
        settings = {key: value for key, value in self.sampler.protocol.items() if key not in ("weight", "code")}
        return {"data": self.name, "ways": None, **settings, "limit": self.limit, "samples": self.digest}


def _has_answer(target: Target) -> bool:
    """Whether the evidence has every content word of the answer that is not in the question."""
    question = target.prompt.partition(OPTIONS.partition("{")[0])[0]
    stems = extract_content_stems(target.label or target.answer) - extract_content_stems(question)
    return bool(stems) and stems <= extract_content_stems("\n".join(target.evidence))


def open_sets(
    recipe: EvalRecipe, record: TrainingRecord = (), retriever: Any = None, *, is_quiet: bool = False
) -> list[EvalSet]:
    """Draw the recipe's samples, with unset keys taken from `record`. Raises `GofaError` if a split was trained on."""
    sources, retriever = [], None if recipe.method == "decoder" else retriever
    for requested, source in zip(recipe.data, open_source_graphs(recipe.data), strict=True):
        with requested.prefix_errors():
            sources += [
                (requested, single_task) for single_task in _split_by_task(replace(source, retriever=retriever))
            ]
    reject_unused_settings([source for _, source in sources])
    sets = []
    for requested, source in sources:
        with requested.prefix_errors():
            sets.append(_open_set(requested, apply_training_defaults(source, record), record, recipe.seed))
    for eval_set in () if is_quiet else sets:
        _log_on_main_rank("%s, %s: %s", eval_set.name, eval_set.task, format_settings(eval_set.settings))
        if eval_set.leak:
            _log_on_main_rank("%s, %s: %s", eval_set.name, eval_set.task, eval_set.leak, level=logging.WARNING)
    return sets


def _log_on_main_rank(message: str, *arguments: Any, level: int = logging.INFO) -> None:
    if os.environ.get("RANK", "0") == "0":
        logger.log(level, message, *arguments)


def _open_set(
    requested: EvalSource, resolved: ResolvedSource[EvalSource], record: TrainingRecord, seed: int
) -> EvalSet:
    source = resolved.source
    open_split = partial(
        Sampler, source, seed=f"evaluation/{seed}", hide_links=has_hidden_links(source), labels=resolved.labels
    )
    sampler = open_split(source.split or "test")
    if source.split is None and isinstance(sampler.roots, QuestionRoots) and sampler.roots.has_default_splits:
        all_questions = open_split("all")
        if has_trained_questions(record, all_questions):
            _log_on_main_rank(
                "%s: the model was trained on some of these questions, so the test split is scored", requested.questions
            )
        else:
            sampler = all_questions
            advice = "" if record else ". If the model was trained on them, ask for --split test"
            _log_on_main_rank("%s has no split column, so all its questions are scored%s", requested.questions, advice)
    if (leak := find_leak(record, sampler)) and source.protocol != "paper":
        raise GofaError(
            f"{leak}. A score on them would mislead. Score other data, or ask for --protocol paper, which allows leaks"
        )
    if sampler.name == "node" and (label_edges := find_label_edges(sampler.graph, sampler.split)):
        if source.protocol != "paper":
            raise GofaError(f"{label_edges}. A score would mislead: remove those edges, and prepare the graph again")
        leak = leak or label_edges
    return EvalSet(requested, sampler, resolved, leak)


def _split_by_task(source: EvalSource) -> Iterator[EvalSource]:
    names = infer_default_task(source) if source.task is None else source.task
    for name in names if isinstance(names, list) else [names]:
        for selected in select_tasks(replace(source, task=name)):
            yield replace(source, task={selected.key: selected.num_questions})


def infer_default_task(source: Source) -> str:
    graph = source.graph
    if source.questions or len(graph.questions):
        return "questions"
    if graph.kind == "chat":
        return "chat"
    if graph.label_names or graph.is_labelled.any():
        return "node"
    if graph.kind == "graph" and graph.num_relations > 1:
        return "relation"
    raise GofaError("it has no labels, relations or questions, so name a task, such as link or completion")
