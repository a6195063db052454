"""`gofa fit`: plan a recipe, train with it, and evaluate the result."""

import gc
import json
import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from gofa import distributed
from gofa.api.gofa import Gofa
from gofa.data.hashing import hash_value
from gofa.distributed import run_on_main_rank
from gofa.embeddings.encoders import strip_token_limit
from gofa.errors import GofaError
from gofa.evaluation.recipe import EvalRecipe, EvalSource
from gofa.evaluation.recipe_keys import PLAIN_BACKBONES
from gofa.evaluation.run import evaluate
from gofa.evaluation.sets import open_sets
from gofa.evaluation.systems import SystemSuite
from gofa.files import read_header, write_directory_atomically, write_header
from gofa.fitting import budget, queries
from gofa.fitting.budget import TimeBudget
from gofa.fitting.plan import (
    NODE_LEVEL_TASKS,
    Fields,
    build_data_entries,
    build_model_fields,
    prepare_graph,
    select_initial_model,
)
from gofa.graphs import Graph
from gofa.inference.prediction import needs_generation
from gofa.progress import show_progress
from gofa.query.requests import QUERY_GENERATION
from gofa.settings import parse_settings
from gofa.tasks.question_roots import QuestionRoots
from gofa.tasks.sampler import Sampler
from gofa.training import copy_stage
from gofa.training.loop import Trainer
from gofa.training.recipe import Recipe
from gofa.training.run_directory import RunDirectory

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
PLAN_FILE, RECIPE_FILE, GRAPH_DIRECTORY, EVALUATIONS_DIRECTORY = "fit.json", "recipe.yaml", "graph", "evaluations"
_WITHOUT_DECODER = {"max_steps": 0, "validation_samples": 0}
_NUM_PROBED, _NUM_TIMED = 16, 3
_MIN_GENERATED_FRACTION = 0.2
_LARGE_GRAPH = 20_000  # nodes, from which the zero-shot baseline's 33 texts a question are mostly new ones


class FitPipeline:
    """Create and run it on every rank. The main rank measures the speeds and plans for all ranks."""

    def __init__(
        self,
        graph: str,
        out: Path,
        time_budget: TimeBudget,
        initial_model: str | None,
        questions: Path | None,
        tasks: list[str],
        seed: int = 0,
        query_model: str | None = None,
    ) -> None:
        self.out, self.time_budget, self.ranks = out.expanduser(), time_budget, distributed.initialize_ranks()
        self._stored_plan = run_on_main_rank(self._read_plan)
        self.graph: Graph = run_on_main_rank(lambda: prepare_graph(graph, self.out / GRAPH_DIRECTORY))
        data = build_data_entries(self.graph, questions, tasks, self.ranks.device.type == "cuda")
        if query_model and not any(entry["task"] == "questions" for entry in data):
            raise GofaError("query_model writes the training queries for questions, so it needs --questions")
        self._query_model = query_model
        initial_model = initial_model or run_on_main_rank(lambda: select_initial_model(self.graph, data))
        self.fields: Fields = {"output_dir": str(self.out.resolve()), **build_model_fields(initial_model), "data": data}
        self.fields["seed"] = seed
        self._log_info("Fitting %s from %s", " and ".join(entry["task"] for entry in data), initial_model)

    def run(self) -> dict[str, Any]:
        trainer = self._resume_plan(self._stored_plan) if self._stored_plan else self._create_plan()
        run_on_main_rank(self._write_plan)
        metrics = trainer.run()
        model = trainer.model
        if metrics["step"] or self._stored_plan:  # only the main rank has the final ensemble weights
            graph_layer = model.config.graph_layer
            del trainer, model
            gc.collect()
            model = Gofa.from_pretrained(self.out, device=self.ranks.device, allow_graph_layer=graph_layer)
        report = self._evaluate(model)
        summary = {"model": str(self.out), "graph": str(self.graph.directory), "recipe": str(self.out / RECIPE_FILE)}
        return report | summary | {"steps": metrics["step"], "seconds": self.time_budget.seconds_spent}

    def _read_plan(self) -> Fields | None:
        """Return the plan of a fit that has started training in `out`. Raises `GofaError` if another run is there."""
        has_run = RunDirectory(self.out).read_header() is not None
        if (self.out / PLAN_FILE).exists():
            plan = read_header(self.out / PLAN_FILE, FORMAT_VERSION)
            if not {"minutes", "sample_seconds", "split", "recipe"} <= plan.keys():
                raise GofaError(f"{self.out / PLAN_FILE} is damaged: choose a new --out")
            return plan if has_run else None
        if has_run or (self.out / RECIPE_FILE).exists():
            raise GofaError(f"{self.out} holds a run or a {RECIPE_FILE} that gofa fit did not make: choose a new --out")
        return None

    def _create_trainer(self, **settings: Any) -> Trainer:
        self.recipe = self.fields | settings
        with show_progress("Loading the model"):
            return Trainer(parse_settings(Recipe, self.recipe, "gofa fit", literal=True), "finetune")

    def _resume_plan(self, plan: Fields) -> Trainer:
        """Reuse `plan`, so that the run resumes. Additional minutes go to the decoder, if it is tuned."""
        stored_recipe, self._sample_seconds, self._split = plan["recipe"], plan["sample_seconds"], plan["split"]
        stored_encoder = stored_recipe["model"]["sentence_encoder"]
        if strip_token_limit(stored_encoder) == strip_token_limit(self.fields["model"]["sentence_encoder"]):
            self.fields["model"]["sentence_encoder"] = stored_encoder
        for entry in stored_recipe["data"]:
            if entry["task"] == QUERY_GENERATION:
                self._add_query_entry(entry, "decoder_lora" in stored_recipe["model"])
        settings = {key: value for key, value in stored_recipe.items() if key not in (*self.fields, "init_from")}
        if (added := self.time_budget.minutes - plan["minutes"]) > 0:
            if settings["max_steps"]:
                settings["max_minutes"] += budget.compute_training_minutes(TimeBudget(added))
            else:
                self._log_info("This fit did not tune the decoder. To plan afresh for more minutes, choose a new --out")
        return self._create_trainer(**settings)

    def _create_plan(self) -> Trainer:
        embedding_seconds, name = 0.0, self.fields["model"]["sentence_encoder"]
        if self.graph.kind == "collection" or any(entry["task"] in NODE_LEVEL_TASKS for entry in self.fields["data"]):
            with show_progress("Timing the sentence encoder"):
                select_truncation = partial(budget.select_encoder_truncation, self.graph, name, self.time_budget)
                truncated_name, embedding_seconds = run_on_main_rank(select_truncation)
            if truncated_name != name:
                self._log_info("To end on time, the sentence encoder truncates each text: %s", truncated_name)
            self.fields["model"]["sentence_encoder"] = truncated_name
        if embedding_seconds > max(self.time_budget.seconds_left, 1):
            self._log_info("Embedding the texts takes about %.0f s, which exceeds --minutes", embedding_seconds)
        trainer = self._create_trainer(**_WITHOUT_DECODER, **self._get_time_limit())  # it limits the retriever stage
        self._split = self._select_split(trainer)
        with show_progress("Timing the model"):
            plan_decoder = partial(self._plan_decoder, trainer, embedding_seconds)
            self._sample_seconds, settings, reason = run_on_main_rank(plan_decoder)
        if query_plan := run_on_main_rank(partial(self._plan_queries, trainer)):
            (entry, settings), reason = query_plan, "The decoder learns to write queries"
            self._add_query_entry(entry, not trainer.model.config.decoder_lora.rank)
        self._log_info("%s", reason)
        if settings is None:
            return trainer
        del trainer
        gc.collect()
        return self._create_trainer(**settings, **self._get_time_limit())

    def _plan_queries(self, trainer: Trainer) -> tuple[Fields, Fields] | None:
        for sampler in trainer.mixture.samplers:
            if sampler.name == "questions" and isinstance(roots := sampler.roots, QuestionRoots):
                return queries.plan_query_training(trainer.model, roots, self.out, self.time_budget, self._query_model)
        return None

    def _add_query_entry(self, entry: Fields, needs_lora: bool) -> None:
        self.fields["data"] = [*self.fields["data"], entry]
        if needs_lora:
            self.fields["model"] = self.fields["model"] | {"decoder_lora": queries.DECODER_LORA}

    def _get_time_limit(self) -> Fields:
        return {"max_minutes": run_on_main_rank(lambda: budget.compute_training_minutes(self.time_budget))}

    def _plan_decoder(self, trainer: Trainer, embedding_seconds: float) -> tuple[float, Fields | None, str]:
        """Return the seconds of a forward pass, the decoder's training settings or None, and the reason."""
        mixture, model = trainer.mixture, trainer.model
        samples = [mixture.get_sample(index) for index in range(_NUM_PROBED)]
        num_timed = _NUM_TIMED if model.backbone.device.type == "cpu" else _NUM_PROBED  # a GPU needs a batch
        seconds = budget.measure_seconds_per_item(model.token_losses, samples[:num_timed])
        num_train = sum(len(sampler.roots) for sampler in mixture.samplers)
        num_val = sum(_count_roots(sampler, "val") for sampler in mixture.samplers)
        prefix = "The decoder is not tuned, since"
        targets = [target for sample in samples for target in sample.targets]
        is_generated = [not target.label_query and needs_generation(model, target) for target in targets]
        needs_decoder = sum(is_generated) >= _MIN_GENERATED_FRACTION * len(targets)
        if not needs_decoder and not any(target.choices for target in targets):
            return seconds, None, f"{prefix} these answers come from the retriever or the classifier alone"
        if not needs_decoder and num_val < budget.MIN_VALIDATED:
            return seconds, None, f"{prefix} {num_val} validation questions could not show that it helps"
        seconds_left = self.time_budget.seconds_left - embedding_seconds
        if needs_decoder and model.copy_attention:  # the copy stage runs before the decoder's first step
            seconds_left -= copy_stage.MAX_TIME_FRACTION * 60 * budget.compute_training_minutes(self.time_budget)
        settings = budget.plan_decoder_training(seconds_left, seconds / self.ranks.num_processes, num_train, num_val)
        if settings is None:
            return seconds, None, f"{prefix} at {seconds:.2g} s a sample it would learn too little in this time"
        return seconds, settings, "There is time to tune the decoder too"

    def _build_eval_recipe(self, split: str | None, limit: int) -> EvalRecipe:
        scored = (entry for entry in self.fields["data"] if entry["task"] != QUERY_GENERATION)
        entries = (entry | {"graph": self.graph, "split": split, "limit": limit} for entry in scored)
        return EvalRecipe([EvalSource(**entry) for entry in entries], seed=self.fields["seed"])

    def _select_split(self, trainer: Trainer) -> str | None:
        """Return the split to evaluate on. It is opened now, so that an error shows before training."""
        for split in ("test", "val"):
            if all(_count_roots(sampler, split) for sampler in trainer.mixture.samplers):
                recipe = self._build_eval_recipe(split, 1)
                open_sets(recipe, trainer.model.record, trainer.model.retriever, is_quiet=True)
                return split
        self._log_info("Nothing is held out as val or test, so the model will not be evaluated")
        return None

    def _write_plan(self) -> None:
        minutes = max(self.time_budget.minutes, self._stored_plan["minutes"] if self._stored_plan else 0)
        plan = {"minutes": minutes, "sample_seconds": self._sample_seconds, "split": self._split, "recipe": self.recipe}
        if self._stored_plan == json.loads(json.dumps(plan)):
            return
        with write_directory_atomically(self.out, replacing=(PLAN_FILE, RECIPE_FILE)) as staging_directory:
            text = "# Written by gofa fit, for gofa finetune.\n"
            text += yaml.safe_dump(self.recipe, sort_keys=False, allow_unicode=True)
            (staging_directory / RECIPE_FILE).write_text(text, encoding="utf-8")
            write_header(staging_directory / PLAN_FILE, FORMAT_VERSION, plan)

    def _evaluate(self, model: Gofa) -> dict[str, Any]:
        if self._split is None:
            return {"results": []}
        limit, without = run_on_main_rank(lambda: self._plan_evaluation(model))
        directory = self.out / EVALUATIONS_DIRECTORY / hash_value([model.fingerprint, limit, without])[:8]
        recipe = self._build_eval_recipe(self._split, limit)
        return evaluate(model, recipe, directory, name=str(self.out), without=without)

    def _plan_evaluation(self, model: Gofa) -> tuple[int, list[str]]:
        """Return the number of samples to score per task, and the baselines to omit."""
        probe = replace(self._build_eval_recipe(self._split, _NUM_PROBED), baselines=[])
        start = self.time_budget.seconds_spent
        sets = open_sets(probe, model.record, model.retriever, is_quiet=True)
        drawing_seconds = (self.time_budget.seconds_spent - start) / sum(len(eval_set.numbers) for eval_set in sets)
        drawing_seconds *= any(eval_set.task == "questions" for eval_set in sets)  # negligible for other tasks
        decodes = any(SystemSuite(model, probe, eval_set).runs_decoder for eval_set in sets)
        decodes |= any(entry["task"] == QUERY_GENERATION for entry in self.fields["data"])
        sample_seconds = self._sample_seconds / self.ranks.num_processes
        limit, has_time = budget.plan_evaluation(
            self.time_budget.seconds_left / len(sets), drawing_seconds, sample_seconds, decodes
        )
        if not has_time:
            self._log_info("There is no time to score the plain backbone too; gofa eval does that")
        without = [] if has_time else [*PLAIN_BACKBONES]
        return limit, without + ["vectors-zero-shot"] * (self.graph.num_nodes > _LARGE_GRAPH)

    def _log_info(self, message: str, *arguments: Any) -> None:
        if self.ranks.is_main_process:
            logger.info(message, *arguments)


def _count_roots(sampler: Sampler, split: str) -> int:
    return len(sampler.create_task_sampler(sampler.tasks[0], split, "fit").roots)
