"""The declaration of a built-in or user-defined task: its roots, options and function."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, TypeVar

from gofa.graphs import Graph
from gofa.tasks.roots import NodeRoots, Roots

Function = TypeVar("Function", bound=Callable[..., None])
Labels = list[tuple[str, str]]  # names with their descriptions
REQUIRED = inspect.Parameter.empty


class TaskPhase(IntEnum):
    """The execution order of tasks. Those that hide content run first, so later answers match the graph shown."""

    HIDES_LINKS = 0
    HIDES_TEXT = 1
    ANY = 2
    READS = 3


@dataclass(frozen=True)
class Task:
    """`function(draft, count, **options)` adds up to `count` questions. Its keyword-only parameters are the options.

    `alone` restricts a sample to one question. `self_supervised` hides the val and test links in training.
    If `labels` is set, the function receives `labels(graph)` as `labels`, and the number to offer as `ways`.
    """

    function: Callable[..., None]
    roots: type[Roots] = NodeRoots
    alone: bool = False
    self_supervised: bool = False
    phase: TaskPhase = TaskPhase.ANY
    labels: Callable[[Graph], Labels] | None = None
    reads: tuple[str, ...] = ()  # source settings read through `draft.source` rather than as options

    @cached_property
    def options(self) -> dict[str, Any]:
        """Each option's default, or `REQUIRED`."""
        parameters = inspect.signature(self.function).parameters.values()
        options = {
            parameter.name: parameter.default for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY
        }
        return {name: default for name, default in options.items() if not (self.labels and name == "labels")}


def task(roots: type[Roots] = NodeRoots, **traits: Any) -> Callable[[Function], Function]:
    """Declare a function as a task; `traits` are fields of `Task`. An undeclared function is a task on nodes."""

    def declare(function: Function) -> Function:
        vars(function)["declaration"] = Task(function, roots, **traits)
        return function

    return declare


def get_declaration(function: Callable[..., None]) -> Task:
    declared = getattr(function, "declaration", None)
    return replace(declared, function=function) if declared else Task(function)
