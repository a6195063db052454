"""The `gofa` command. Each command imports its libraries when it runs, which keeps `--help` quick."""

import atexit
import gc
import logging
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from gofa.cli import (
    doctor,
    evaluation,
    fitting,
    graphs,
    inspection,
    models,
    prediction,
    queries,
    serving,
    training,
    updating,
)
from gofa.errors import GofaError

app = typer.Typer(
    help="Train, evaluate and query GOFA graph-language models.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (
    graphs,
    updating,
    fitting,
    prediction,
    queries,
    serving,
    training,
    evaluation,
    inspection,
    models,
    doctor,
):
    app.add_typer(commands.app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"gofa {version('gofa')}")
        raise typer.Exit


@app.callback()
def _add_global_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")] = False,
) -> None:
    pass


def reduce_gc_frequency() -> None:
    """Importing torch and transformers creates a million long-lived objects, which each collection would rescan."""
    gc.set_threshold(50_000, 20, 30)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    if "triton" not in sys.modules:  # its bindings report uncollected objects as leaks
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> None:
    reduce_gc_frequency()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("gofa").setLevel(logging.INFO)
    try:
        app(arguments, prog_name="gofa")
    except (GofaError, OSError) as error:
        sys.exit(f"error: {' '.join(str(error).splitlines())}")
