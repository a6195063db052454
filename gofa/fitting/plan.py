"""The recipe fields that follow from the data and from the initial model."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from gofa.checkpoints import hub
from gofa.data.source import Source, open_graph
from gofa.embeddings.encoders import select_default_encoder_name
from gofa.errors import GofaError
from gofa.evaluation.sets import infer_default_task
from gofa.files import MINI_MODEL_NAME
from gofa.graphs import Graph
from gofa.model.config import GofaConfig
from gofa.provenance.record import find_leak
from gofa.tasks.mixture import Mixture
from gofa.tasks.registry import list_effective_settings

logger = logging.getLogger(__name__)

Fields = dict[str, Any]
NODE_LEVEL_TASKS = ("node", "link", "relation")


def prepare_graph(source: str, directory: Path) -> Graph:
    """Open `source`. Unprepared files are saved to `directory`, which then also holds their vector cache."""
    graph = open_graph(source)
    if graph.directory:
        return graph
    if not directory.exists():
        graph.save(directory)
    if (stored := Graph.open(directory)).fingerprint != graph.fingerprint:
        raise GofaError(f"{directory} holds another graph than {source} is now: choose a new --out")
    return stored


def build_data_entries(graph: Graph, questions: Path | None, tasks: list[str], has_gpu: bool) -> list[Fields]:
    """Return the recipe's `data`. A graph with no labels, relations or questions is fitted on its links."""
    assert graph.directory is not None
    question_fields: Fields = {"questions": str(questions.expanduser().resolve())} if questions else {}
    if not tasks:
        has_only_links = graph.kind == "graph" and not graph.is_labelled.any() and graph.num_relations <= 1
        has_questions = question_fields or len(graph.questions)
        tasks = [
            "link" if has_only_links and not has_questions else infer_default_task(Source(graph, **question_fields))
        ]
    if question_fields and "questions" not in tasks:
        tasks = [*tasks, "questions"]
    entries = []
    for task in tasks:
        entry: Fields = {
            "graph": str(graph.directory.resolve()),
            "task": task,
            **(question_fields if task == "questions" else {}),
        }
        is_sampled = task in NODE_LEVEL_TASKS and "hops" in list_effective_settings(Source(graph, task))
        entries.append(entry | ({"hops": 2 if has_gpu else 1} if is_sampled else {}))
    return entries


def select_initial_model(graph: Graph, data: list[Fields]) -> str:
    """Return gofa-mini, or its backbone if gofa-mini was trained on the held-out samples of `data`."""
    mini = hub.fetch_checkpoint(MINI_MODEL_NAME, None, None, None)
    samplers = Mixture([replace(Source(**entry), graph=graph) for entry in data]).samplers
    held_out = (
        sampler.create_task_sampler(sampler.tasks[0], split, "fit") for sampler in samplers for split in ("val", "test")
    )
    if leak := next(filter(None, (find_leak(mini.record, sampler) for sampler in held_out)), None):
        logger.info("Not starting from %s: %s", MINI_MODEL_NAME, leak)
    return mini.config.backbone if leak else MINI_MODEL_NAME


def build_model_fields(name: str) -> Fields:
    """Return the recipe's `model` and `init_from` for the model `name`, with a sentence encoder in every case."""
    stored = hub.fetch_checkpoint_or_config(name, None, None, None)
    location = str(Path(name).expanduser().resolve()) if Path(name).expanduser().exists() else name
    if isinstance(stored, GofaConfig):
        return {"model": {"backbone": location, "sentence_encoder": stored.sentence_encoder}}
    if stored.config.sentence_encoder:
        return {"init_from": location, "model": {"sentence_encoder": stored.config.sentence_encoder}}
    encoder = select_default_encoder_name(stored.backbone_identity["width"])
    return {
        "init_from": location,
        "model": {"sentence_encoder": encoder, "evidence_tokens": GofaConfig.evidence_tokens},
    }
