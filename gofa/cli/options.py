"""Option groups that several commands share, or that are also recipe keys."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import fields
from functools import partial, wraps
from typing import Annotated, Any

import typer

Command = Callable[..., None]
_LOADING_OPTIONS = {
    "dtype": "float32, bfloat16, or auto: bfloat16 where the device supports it.  [default: auto]",
    "quantize": "The backbone's quantization: none, int8, fp8, 4bit or auto.  [default: the model's]",
    "backbone": "The path of the model's backbone, if it has moved.",
    "variant": "The variant of WFRaain/GOFA: instruct_1, instruct_2 or pretrained.",
    "allow_graph_layer": "Allow importing the custom graph layer module:Class that the checkpoint names.",
}


def with_settings(*schemas: type, only: Collection[str] = (), without: Collection[str] = ()) -> Callable[..., Command]:
    """Replace a command's `settings` parameter by one option for each field of `schemas` that has a `help`.

    `settings` receives the options that the user set. A list option accepts commas, and `none` for an empty list.
    """
    options = [
        _create_option(field.name, field.metadata.get("as_option", field.type), field.metadata["help"])
        for schema in schemas
        for field in fields(schema)
        if field.metadata.get("help") and field.name not in without and (not only or field.name in only)
    ]
    return partial(_add_option_group, "settings", options)


def with_loading(command: Command) -> Command:
    """Replace a command's `loading` parameter by the options of `Gofa.from_pretrained`, as `with_settings` does."""
    options = [_create_option(name, str, help_text) for name, help_text in _LOADING_OPTIONS.items()]
    return _add_option_group("loading", options, command)


def _add_option_group(group: str, options: list[inspect.Parameter], command: Command) -> Command:
    @wraps(command)
    def run_command(**arguments: Any) -> None:
        values = {option.name: value for option in options if (value := arguments.pop(option.name)) is not None}
        lists = {key: split_commas(value) for key, value in values.items() if isinstance(value, list)}
        values |= {key: [] if value == ["none"] else value for key, value in lists.items()}
        command(**{group: values}, **arguments)

    parameters = []
    for parameter in inspect.signature(command).parameters.values():
        parameters += options if parameter.name == group else [parameter]
    vars(run_command)["__signature__"] = inspect.Signature(parameters)
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _create_option(name: str, value_type: Any, help_text: str) -> inspect.Parameter:
    annotation = Annotated[value_type | None, typer.Option(help=help_text)]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def split_commas(values: list[str]) -> list[str]:
    return [item.strip() for value in values for item in value.split(",")]
