"""Evaluating a model and its baselines, on one rank or several."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import fields
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from accelerate import PartialState

from gofa.api.gofa import Gofa
from gofa.data.source_settings import format_settings
from gofa.distributed import run_on_every_rank, run_on_main_rank
from gofa.errors import GofaError
from gofa.evaluation.comparison import compare_systems
from gofa.evaluation.journal import Chunk, Journal, Rows
from gofa.evaluation.metrics import Prediction, summarize_predictions
from gofa.evaluation.recipe import EvalRecipe
from gofa.evaluation.recipe_keys import BASELINES
from gofa.evaluation.sets import EvalSet, open_sets
from gofa.evaluation.systems import SystemSuite, check_baselines_apply
from gofa.inference.prediction import PredictionConfig
from gofa.progress import show_progress

DEFAULT_OUTPUT_ROOT = Path("checkpoints", "evaluations")


def evaluate(
    model: Gofa,
    recipe: EvalRecipe,
    out: str | Path | None = None,
    *,
    sets: list[EvalSet] | None = None,
    name: str = "",
    without: Collection[str] = (),
) -> dict[str, Any]:
    """Score `model` and its baselines, and return the report. Call on every rank; rank 0 writes the directory `out`.

    By default `out` is named by a hash of the model and the protocol, so the same call resumes. `sets` are the recipe's
    sets, if already open. `name` labels the model in the report. `without` lists default baselines to skip.
    """
    if recipe.max_length not in (None, model.config.max_length):
        raise GofaError(f"the recipe needs the model to be loaded with max_length={recipe.max_length}")
    config = PredictionConfig.from_options(model, recipe.query_model, method=recipe.method)
    if not sets or not sets[0].matches_retriever(config.select_retriever(model)):
        sets = open_sets(recipe, model.record, model.retriever)
    state = PartialState()
    systems = [SystemSuite(model, recipe, eval_set, without) for eval_set in sets]
    check_baselines_apply(recipe, systems)
    protocol = {
        "model": model.fingerprint,
        "dtype": str(model.backbone.dtype).removeprefix("torch."),
        "max_length": model.config.max_length,
        "systems": [name for name in ("gofa", *BASELINES) if any(name in suite.names for suite in systems)],
        "query_model": config.query_model and config.query_model.fingerprint,
        "backbones_answer_all": recipe.baselines is not None,
        **{key: getattr(recipe, key) for key in ("seed", "method", "scoring", "max_new_tokens", "max_context_tokens")},
        "sets": [eval_set.protocol for eval_set in sets],
    }
    directory = Path(out or DEFAULT_OUTPUT_ROOT / hashlib.sha256(json.dumps(protocol).encode()).hexdigest()[:12])
    journals: list[Journal] = []

    def open_journal() -> set[Chunk]:
        journals.append(Journal(directory, protocol))
        return set(journals[0].chunks)

    def save_chunks(finished: list[tuple[Chunk, Rows]]) -> None:
        journals[0].add_chunks(finished)

    def write_report() -> dict[str, Any]:
        rows = [journals[0].get_rows(set_index) for set_index in range(len(sets))]
        finished = [*map(_load_predictions, systems, rows)]
        report = {
            "model": name,
            "backbone": model.config.backbone,
            "folder": str(directory),
            "results": [*chain(*map(_summarize_set, sets, systems, finished))],
            "protocol": protocol,
        }
        journals[0].write_results(report, chain(*map(_to_rows, sets, finished)))
        return report

    saved_chunks = run_on_main_rank(open_journal)
    chunks = [(set_index, chunk) for set_index, eval_set in enumerate(sets) for chunk in range(eval_set.num_chunks)]
    pending = [chunk for chunk in chunks if chunk not in saved_chunks]
    total = sum(len(eval_set.numbers) for eval_set in sets)
    with show_progress("Scoring", total, "samples", total - _count_samples(sets, pending)) as meter:
        for set_index, eval_set in enumerate(sets):
            # Within a set, each rank takes a contiguous range of chunks, whose samples share cached texts.
            set_chunks = [chunk for chunk in pending if chunk[0] == set_index]
            num_rounds = -(-len(set_chunks) // state.num_processes)
            for round_index in range(num_rounds):
                rank_chunks = set_chunks[state.process_index * num_rounds + round_index :][:1]
                finished = run_on_every_rank(partial(_predict_chunks, eval_set, systems[set_index], rank_chunks))
                run_on_main_rank(partial(save_chunks, finished))
                meter.update(_count_samples(sets, [chunk for chunk, _ in finished]))
    return run_on_main_rank(write_report)


def _predict_chunks(eval_set: EvalSet, systems: SystemSuite, chunks: list[Chunk]) -> list[tuple[Chunk, Rows]]:
    return [(chunk, _to_rows(eval_set, systems.predict_chunk(chunk[1]))) for chunk in chunks]


def _count_samples(sets: list[EvalSet], chunks: list[Chunk]) -> int:
    return sum(len(sets[set_index].get_chunk_roots(chunk)) for set_index, chunk in chunks)


def _to_rows(eval_set: EvalSet, predictions: dict[str, list[Prediction]]) -> Rows:
    return [
        {
            "data": eval_set.name,
            "system": system,
            **{key: value for key, value in vars(prediction).items() if value is not None},
        }
        for system, of_system in predictions.items()
        for prediction in of_system
    ]


def _load_predictions(systems: SystemSuite, rows: Rows) -> dict[str, list[Prediction]]:
    keys = [field.name for field in fields(Prediction)]
    predictions_by_system: dict[str, list[Prediction]] = {name: [] for name in systems.names}
    for row in rows:
        predictions_by_system[row["system"]].append(Prediction(**{key: row[key] for key in keys if key in row}))
    return {name: systems.remove_choice_bias(name, predictions) for name, predictions in predictions_by_system.items()}


def _summarize_set(
    eval_set: EvalSet, systems: SystemSuite, predictions: dict[str, list[Prediction]]
) -> list[dict[str, Any]]:
    num_pasted = eval_set.count_pasted_answers() if systems.reads_evidence else 0
    comparisons = compare_systems(predictions, systems.is_zero_shot)
    return [
        {
            "data": eval_set.name,
            "task": eval_set.task,
            **{key: eval_set.protocol[key] for key in ("ways", "split", "protocol")},
            "settings": format_settings(eval_set.settings),
            **({"leak": eval_set.leak} if eval_set.leak else {}),
            **({"answer_in_prompt": num_pasted} if num_pasted else {}),
            "system": system,
            **({"known_labels": label_use} if (label_use := systems.describe_label_use(system)) else {}),
            "samples": systems.count_samples(system),
            "skipped": eval_set.num_skipped,
            "cut_texts": sum(prediction.cut_texts or 0 for prediction in predictions["gofa"]),
            "available": len(eval_set.sampler.roots),
            **summarize_predictions(predictions[system]),
            **comparisons.get(system, {}),
            **({"route_weights": systems.route_weights} if system == "gofa" and systems.route_weights else {}),
            **({"published": eval_set.published} if eval_set.published else {}),
            **({"notes": eval_set.sampler.graph.notes} if eval_set.sampler.graph.notes else {}),
        }
        for system in systems.names
    ]
