"""A whole run in minutes: the four pre-training tasks on generated graphs, with and without graph layers."""

from pathlib import Path
from typing import Any

from gofa.evaluation.recipe import EvalRecipe, EvalSource
from gofa.evaluation.run import evaluate
from gofa.recipes import list_shipped_configs, load_recipe
from gofa.tasks.registry import select_tasks
from gofa.training.loop import Trainer
from gofa.training.recipe import CopySettings, Recipe

NUM_SCORED_SAMPLES, MAX_NEW_TOKENS = 16, 32
CONTROL = "no-graph-control"


def run_demo(backbone: str, output_directory: Path, num_steps: int | None) -> dict[str, Any]:
    """Return an evaluation report on held-out questions. Its `CONTROL` rows are the same run without graph layers."""
    report = _train_and_evaluate(backbone, output_directory / "model", num_steps, has_graph_layers=True)
    control = _train_and_evaluate(backbone, output_directory / "control", num_steps, has_graph_layers=False)
    pairs = zip(report["results"], control["results"], strict=True)
    return report | {"results": [row for ours, theirs in pairs for row in (ours, theirs | {"system": CONTROL})]}


def _train_and_evaluate(
    backbone: str, output_directory: Path, num_steps: int | None, has_graph_layers: bool
) -> dict[str, Any]:
    recipe = load_recipe(Recipe, list_shipped_configs()["pretrain/demo"])
    recipe.output_dir, recipe.model["backbone"] = str(output_directory), backbone
    if num_steps is not None:
        recipe.max_steps, recipe.copy = num_steps, CopySettings()
    if not has_graph_layers:
        recipe.model["num_graph_layers"], recipe.copy = 0, CopySettings()
    trainer = Trainer(recipe, "pretrain")
    trainer.run()
    sets = [EvalSource(source.graph, select_tasks(source)[0].name, limit=NUM_SCORED_SAMPLES) for source in recipe.data]
    scores_directory = output_directory.with_name(f"scores-{trainer.model.fingerprint[:8]}")
    evaluation = EvalRecipe(sets, baselines=[], max_new_tokens=MAX_NEW_TOKENS)
    return evaluate(trainer.model, evaluation, scores_directory, name=recipe.output_dir)
