"""Commands that train."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from gofa.cli.output import JsonFlag, Overrides, print_json, print_metrics

app = typer.Typer()
RecipeArgument = Annotated[
    str, typer.Argument(metavar="RECIPE", help="A YAML file, or the name of a shipped recipe; see gofa configs.")
]


def _run_stage(stage: str, name: str, overrides: list[str] | None, as_json: bool) -> None:
    from gofa.progress import show_progress

    with show_progress("Reading the data and loading the model", is_long=True):
        from gofa.recipes import find_config, load_recipe
        from gofa.training.recipe import Recipe

        recipe = load_recipe(Recipe, find_config(name, stage), overrides or ())
        from gofa.training.loop import Trainer

        trainer = Trainer(recipe, stage)
    metrics = trainer.run()
    if trainer.ranks.is_main_process:
        validation = metrics.pop("validation") or {}
        print_metrics(
            metrics | {f"validation/{key}": value for key, value in validation.items() if key != "step"}, as_json
        )


@app.command("configs")
def list_configs(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Such as zero2 or pretrain/tiny.")] = None,
) -> None:
    """List the shipped recipes and launch files, or print the path of one."""
    from gofa.recipes import find_config, list_shipped_configs

    typer.echo("\n".join(list_shipped_configs()) if name is None else find_config(name))


@app.command("demo")
def run_demo_command(
    backbone: Annotated[str, typer.Option(help="A Hub id or a directory.")] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    steps: Annotated[int | None, typer.Option(min=1, help="Optimizer steps.  [default: the recipe demo's]")] = None,
    out: Annotated[Path | None, typer.Option(help="Keep the model and its predictions in this directory.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Pre-train on four tasks of generated graphs, and score held-out questions with and without graph layers."""
    from gofa.demo import run_demo
    from gofa.evaluation.table import format_report

    with tempfile.TemporaryDirectory(prefix="gofa-demo-") as scratch:
        report = run_demo(backbone, out.expanduser() if out else Path(scratch), steps)
    report["folder"] = report["folder"] if out else None
    if as_json:
        print_json(report)
    else:
        typer.echo(format_report(report))


@app.command()
def train_compressor(recipe: RecipeArgument, overrides: Overrides = None, as_json: JsonFlag = False) -> None:
    """Train the compressor to pack a text into its memory tokens."""
    _run_stage("compressor", recipe, overrides, as_json)


@app.command()
def pretrain(recipe: RecipeArgument, overrides: Overrides = None, as_json: JsonFlag = False) -> None:
    """Train graph layers on self-supervised tasks. The same command resumes an unfinished run."""
    _run_stage("pretrain", recipe, overrides, as_json)


@app.command()
def finetune(recipe: RecipeArgument, overrides: Overrides = None, as_json: JsonFlag = False) -> None:
    """Train graph layers and a decoder LoRA on questions with answers."""
    _run_stage("finetune", recipe, overrides, as_json)
