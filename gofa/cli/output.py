"""Options and printing that the commands share."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="A checkpoint directory or a Hub id.")]
GraphArgument = Annotated[str, typer.Argument(metavar="GRAPH", help="A prepared directory, files or a published name.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Overrides of recipe keys.")]


def print_json(value: Any) -> None:
    typer.echo(json.dumps(value, ensure_ascii=False))


def print_metrics(metrics: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(metrics)
        return
    width = max(map(len, metrics), default=0)
    for name, value in metrics.items():
        typer.echo(f"{name:<{width}}  {value:.4g}" if isinstance(value, float) else f"{name:<{width}}  {value}")
