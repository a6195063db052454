"""The settings of a source. Each is a recipe key and, if it has `help`, a command-line option.

The CLI imports this module to list its options, so it must not import a heavy library.
"""

import json
import math
from dataclasses import dataclass, field, fields
from typing import Any

from gofa.data.sample import MAX_SAMPLE_NODES
from gofa.errors import GofaError

PROTOCOLS = ("clean", "paper")
ID_SCHEMES = ("stable", "random", "first")
MAX_HOPS = 100
DEFAULTS: dict[str, Any] = {"hops": 3, "nodes_per_hop": 5, "max_nodes": 30, "node_ids": "stable", "instruction": True}


def declare_setting(help: str = "", default: Any = None, **limits: Any) -> Any:
    """Return a dataclass field. `limits` may hold `least`, `most`, `among`, and `as_option` (the CLI option's type)."""
    return field(default=default, metadata={"help": help, **limits})


def check_limits(settings: Any) -> None:
    """Raise `GofaError` if a field of the dataclass `settings` violates the limits that it was declared with."""
    for entry in fields(settings):
        value, limits = getattr(settings, entry.name), entry.metadata
        if value is None:
            continue
        if "least" in limits and not limits["least"] <= value < math.inf:
            raise GofaError(f"{entry.name} must be {limits['least']} or more, not {value}")
        if "most" in limits and value > limits["most"]:
            raise GofaError(f"{entry.name} is {value:,}; the limit is {limits['most']:,}")
        if "among" in limits and value not in limits["among"]:
            raise GofaError(f"{entry.name} must be one of {', '.join(limits['among'])}, not {value!r}")


def format_settings(settings: dict[str, Any]) -> str:
    """Format `settings` as one line. The entry `as_trained` lists the keys inherited from the training record."""
    text = ", ".join(f"{key} {value}" for key, value in settings.items() if key != "as_trained")
    return text + (f" (as trained: {', '.join(settings['as_trained'])})" if settings["as_trained"] else "")


def _format_help(help: str, key: str) -> str:
    return f"{help}  [default: as trained, or {DEFAULTS[key]}]"


@dataclass(kw_only=True)
class TaskSettings:
    """Task-specific settings. None means unset: the model's training record, or else the task's default, applies."""

    hops: int | None = declare_setting(_format_help("Hops to sample.", "hops"), least=0, most=MAX_HOPS)
    nodes_per_hop: int | None = declare_setting(
        _format_help("Nodes drawn at each hop.", "nodes_per_hop"), least=0, most=MAX_SAMPLE_NODES
    )
    max_nodes: int | None = declare_setting(
        _format_help("The most nodes retrieved for a question that names none.", "max_nodes"),
        least=1,
        most=MAX_SAMPLE_NODES,
    )
    node_ids: str | None = declare_setting(among=ID_SCHEMES)
    questions: str | None = declare_setting("A file of questions and answers about the graph.")
    wording: Any = declare_setting(  # noqa: RUF009
        "A YAML file of prompt wording, or a shipped one's name.  [default: as trained, or the graph's]", as_option=str
    )
    instruction: bool | None = declare_setting(
        _format_help("Whether prompts have an instruction and options.", "instruction")
    )
    ways: int | None = declare_setting("Options offered; -1 for all.  [default: as trained, or all up to 50, else 10]")
    evidence: bool | None = declare_setting(
        "Also give the decoder the paths or texts that a pre-training task, or a question with choices, is about."
    )
    max_kept_words: int | None = declare_setting(least=0)
    cuts_per_node: int | None = declare_setting(least=0)
    max_listed_nodes: int | None = declare_setting(least=2)
    max_quoted_words: int | None = declare_setting(least=1)
    max_question_characters: int | None = declare_setting(least=1)
    max_words: int | None = declare_setting(least=1)


TASK_KEYS = tuple(entry.name for entry in fields(TaskSettings))


@dataclass(kw_only=True)
class SourceSettings(TaskSettings):
    """`options` holds the options of a user-defined task."""

    split: str | None = declare_setting(
        "train, val, test or all.  [default: test]", among=("train", "val", "test", "all")
    )
    protocol: str = declare_setting("clean, or paper, which leaks.  [default: clean]", "clean", among=PROTOCOLS)
    hold_out_links: bool | None = declare_setting("Hide the val and test links from a task that is not about links.")
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_limits(self)
        if self.ways is not None and self.ways < 2 and self.ways != -1:
            raise GofaError(f"ways must be 2 or more, or -1 for all labels, not {self.ways}")
        if misplaced := [key for key in self.options if key in TASK_KEYS]:
            raise GofaError(f"{misplaced[0]} is a key of the source itself, so it does not go under options")
        try:
            json.dumps(self.options)
        except (TypeError, ValueError) as error:
            raise GofaError(f"options are stored with the model, so they must be plain data: {error}") from error

    @property
    def explicit_settings(self) -> dict[str, Any]:
        """The task settings and options that are not None."""
        return {key: value for key in TASK_KEYS if (value := getattr(self, key)) is not None} | self.options
