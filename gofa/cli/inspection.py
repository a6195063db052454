"""`gofa inspect`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from gofa.cli.evaluation import read_training_state
from gofa.cli.options import with_loading, with_settings
from gofa.cli.output import JsonFlag, print_json
from gofa.errors import GofaError
from gofa.evaluation.recipe_keys import OverallSettings, SetSettings
from gofa.progress import show_progress

app = typer.Typer()


@app.command()
@with_settings(SetSettings, OverallSettings, without=("baselines", "max_context_tokens"))
@with_loading
def inspect(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A checkpoint directory, a run's directory or a Hub id.")
    ],
    graph: Annotated[str | None, typer.Argument(metavar="[GRAPH]", help="Leave out for a run's curves alone.")] = None,
    *,
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html"),
    about: Annotated[list[str] | None, typer.Option(metavar="ID", help="Draw this node's sample; repeatable.")] = None,
    task: Annotated[str | None, typer.Option(help="One task.  [default: as gofa eval infers it]")] = None,
    settings: dict[str, Any],
    loading: dict[str, Any],
    as_json: JsonFlag = False,
) -> None:
    """Write an HTML report on what a model takes from a graph, and on how a run trained.

    It takes 48 samples, unless --limit says otherwise.
    """
    with show_progress("Starting"):
        from gofa.inspection import curves, page

    model, out = os.path.expanduser(model), out.expanduser()  # noqa: PTH111 (a Hub id is no path)
    settings |= {"task": task} if task else {}
    metrics: dict[str, Any] = {"format_version": page.FORMAT_VERSION, "name": model, "report": str(out)}
    if curves.is_run_directory(model):
        metrics["curves"] = curves.read_curves(model)
    elif graph is None:
        raise GofaError(f"{model} is not a run's directory, as it has no {curves.METRICS_FILE}; name a graph after it")
    page.check_output_path(out)
    if graph is not None:
        from gofa.evaluation.recipe import build_eval_recipe
        from gofa.inspection.questions import open_questions

        recipe = build_eval_recipe([graph], settings)

        from gofa.checkpoints.runs import find_model_directory

        metrics["name"] = str(find_model_directory(Path(model))) if "curves" in metrics else model
        questions = open_questions(recipe, about or (), *read_training_state(metrics["name"]))

        with show_progress("Loading the model"):
            from gofa.api.gofa import Gofa
            from gofa.inspection.measuring import measure

            loaded_model = Gofa.from_pretrained(metrics["name"], **loading, max_length=questions.recipe.max_length)
        metrics |= measure(loaded_model, questions)
    elif unused_options := [key for key, value in (settings | loading | {"about": about}).items() if value is not None]:
        raise GofaError(f"--{unused_options[0].replace('_', '-')} has no effect without a graph")
    page.write_report(metrics, out)
    print_json(metrics) if as_json else typer.echo(f"Wrote {out}")
