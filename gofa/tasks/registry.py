"""The task registry: resolves the `task` key of a source to declarations, and derives their roots and settings."""

import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from gofa.data.plain_text import is_plain_text, read_plain_text
from gofa.data.source import Source, open_graph
from gofa.errors import GofaError
from gofa.graphs import Graph
from gofa.tasks.builtin import (
    downstream,
    instructions,
    pretraining,
    query_generation,
    structural,
    summaries,
    text_spans,
)
from gofa.tasks.declaration import Task, get_declaration
from gofa.tasks.roots import NodeRoots, Roots, TextRoots

AnySource = TypeVar("AnySource", bound=Source)

_FUNCTIONS: dict[str, Callable[..., None]] = {
    "link_generation": pretraining.ask_edge_text,
    "completion": pretraining.ask_completion,
    "shortest_path": pretraining.ask_shortest_paths,
    "common_neighbours": pretraining.ask_common_neighbors,
    "retrieve_content": pretraining.ask_node_content,
    "retrieve_id": pretraining.ask_node_id,
    "chat": pretraining.ask_chat_reply,
    "distance": structural.ask_distance,
    "neighbour_count": structural.ask_neighbor_count,
    "fact_questions": instructions.ask_about_facts,
    "text_questions": instructions.ask_about_text,
    "neighbour_summary": summaries.ask_neighbor_summary,
    "key_phrase": instructions.ask_key_phrase,
    "class_name": instructions.ask_class_name,
    "node": downstream.ask_node_class,
    "link": downstream.ask_link,
    "relation": downstream.ask_relation,
    "questions": downstream.ask_stored_question,
    "path_questions": downstream.ask_path_question,
    "query_generation": query_generation.ask_query,
    "autoencoding": text_spans.ask_span,
    "continuation": text_spans.ask_continuation,
    "instruction": text_spans.ask_span_instruction,
}
BUILTIN_TASKS = {name: get_declaration(function) for name, function in _FUNCTIONS.items()}


class SelectedTask(NamedTuple):
    """A task as a source selects it: by `key` (a name or a function), with `num_questions` per sample."""

    name: str
    key: Any
    task: Task
    num_questions: int

    @property
    def full_name(self) -> str:
        return f"{self.key.__module__}:{self.name}" if callable(self.key) else self.key


def select_tasks(source: Source) -> list[SelectedTask]:
    """Return the tasks of `source` in execution order. Raises `GofaError` for unknown or incompatible tasks."""
    task_spec = "questions" if source.task is None and source.questions else source.task
    counts = task_spec if isinstance(task_spec, Mapping) else dict.fromkeys(map(_to_key, _to_list(task_spec)), 1)
    selected_tasks = []
    for key, count in counts.items():
        declared = _resolve_task(key)
        if key == "node" and isinstance(source.graph, Graph) and source.graph.label_kind != "class":
            declared = get_declaration(downstream.ask_node_set_or_number)
        if type(count) is not int or count < 0:
            raise GofaError(f"the count of {key} questions must be a whole number, not {count!r:.60}")
        if count:
            selected_tasks.append(
                SelectedTask(key.__name__ if callable(key) else key.rpartition(":")[2], key, declared, count)
            )
    if not selected_tasks:
        raise GofaError("task lists nothing to ask")
    if sum(counts.values()) > 1 and (alone := [selected.name for selected in selected_tasks if selected.task.alone]):
        raise GofaError(f"the task {alone[0]} has one question to a sample, so it needs a source of its own")
    positions = {name: position for position, name in enumerate(BUILTIN_TASKS)}
    return sorted(
        selected_tasks, key=lambda selected: (selected.task.phase, positions.get(selected.key, len(positions)))
    )


def _to_list(task: Any) -> list[Any]:
    return list(task) if isinstance(task, list | tuple) else [task]


def _to_key(task: Any) -> Any:
    return task if task is None or callable(task) else str(task)


def _resolve_task(key: Any) -> Task:
    if callable(key):
        return get_declaration(key)
    if key in BUILTIN_TASKS:
        return BUILTIN_TASKS[key]
    if not isinstance(key, str) or ":" not in key:
        raise GofaError(f"task must be one of {', '.join(BUILTIN_TASKS)}, or module:function; not {key!r:.60}")
    if (working_directory := str(Path.cwd())) not in sys.path:
        sys.path.append(working_directory)
    try:
        function = pkgutil.resolve_name(key)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise GofaError(f"cannot import the task {key}: {error}") from error
    if not callable(function):
        raise GofaError(f"the task {key} is not a function")
    return get_declaration(function)


def get_roots_class(source: Source) -> type[Roots]:
    """Return the `Roots` subclass shared by the tasks of `source`. Tasks on `NodeRoots` accept any other."""
    selected_tasks = select_tasks(source)
    names_by_roots = {
        selected.task.roots: selected.name for selected in selected_tasks if selected.task.roots is not NodeRoots
    }
    if len(names_by_roots) > 1:
        raise GofaError(
            f"the tasks {' and '.join(names_by_roots.values())} have different roots, so each needs a source"
        )
    roots_class, name = next(iter(names_by_roots.items()), (NodeRoots, selected_tasks[0].name))
    try:
        return roots_class.get_class_for(source.graph)
    except GofaError as error:
        raise GofaError(f"the task {name} {error}") from error


def list_effective_settings(source: Source) -> list[str]:
    """Return the keys of the settings that affect `source`, whose graph must be open."""
    options = [option for selected in select_tasks(source) for option in (*selected.task.options, *selected.task.reads)]
    return list(dict.fromkeys([*get_roots_class(source).settings, *options]))


def reject_unused_settings(sources: Sequence[Source]) -> None:
    """Raise `GofaError` for an explicit setting that affects none of `sources`."""
    effective_keys = {key for source in sources for key in list_effective_settings(source)}
    for source in sources:
        for key in source.explicit_settings:
            if key not in effective_keys:
                names = " or ".join(
                    dict.fromkeys(selected.name for other in sources for selected in select_tasks(other))
                )
                valid_keys = ", ".join(sorted(effective_keys)) or "no settings"
                raise GofaError(f"{key} has no effect on the task {names} here, which takes {valid_keys}")


def has_hidden_links(source: Source) -> bool:
    """Whether the val and test links of the source's graph must be hidden."""
    if source.protocol == "paper":
        return False
    asks_links = get_roots_class(source).unit == "links" and source.split != "all"
    return bool(source.hold_out_links) or source.graph.has_edge_splits or asks_links


def open_source_graphs(sources: Sequence[AnySource]) -> list[AnySource]:
    """Return copies of `sources` with open graphs. A graph shared by several sources is loaded once."""
    graphs: dict[tuple[Any, ...], Graph] = {}

    def open_cached(source: Source) -> Graph:
        with source.prefix_errors():
            is_prose = not source.graph_options and source.task is not None and _is_prose_source(source)
        key = (id(source.graph) if isinstance(source.graph, Graph) else str(source.graph), repr(source.graph_options))
        if (*key, is_prose) not in graphs:
            graph = (
                read_plain_text(Path(source.graph)) if is_prose else open_graph(source.graph, **source.graph_options)
            )
            graphs[*key, is_prose] = graph
        return graphs[*key, is_prose]

    return [replace(source, graph=open_cached(source), graph_options={}) for source in sources]


def _is_prose_source(source: Source) -> bool:
    keys = source.task if isinstance(source.task, Mapping) else map(_to_key, _to_list(source.task))
    return is_plain_text(Path(str(source.graph))) and any(
        issubclass(_resolve_task(key).roots, TextRoots) for key in keys
    )
