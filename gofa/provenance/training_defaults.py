"""Defaults for the unset settings of a source, taken from the model's training record."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Generic

from gofa.data.source_settings import TASK_KEYS
from gofa.data.wording import has_shipped_wording, parse_wording
from gofa.graphs import Graph
from gofa.provenance.record import TrainingRecord, wrap_record_errors
from gofa.provenance.sketch import SketchMatch
from gofa.tasks.declaration import Labels
from gofa.tasks.registry import AnySource, list_effective_settings, select_tasks

_PROMPT_KEYS = ("wording", "instruction", "ways")


@dataclass(frozen=True)
class ResolvedSource(Generic[AnySource]):
    """A source with `inherited_keys` filled in from the record. `labels` are the choices to offer, in order."""

    source: AnySource
    inherited_keys: list[str]
    labels: Labels
    is_trained_task: bool

    @property
    def wording_name(self) -> str:
        return "of the training" if "wording" in self.inherited_keys else str(self.source.wording or "of the graph")


@dataclass(frozen=True)
class _RecordedSource:
    """A source in the record, and its relation to the source being resolved."""

    fields: dict[str, Any]
    is_same_task: bool
    is_same_data: bool
    has_same_labels: bool

    def has_default_for(self, key: str, graph: Graph) -> bool:
        """Sampling settings transfer to any graph; prompt settings only to similar data."""
        if key not in TASK_KEYS:
            return self.is_same_task and key in self.fields.get("options", {})
        if key == "evidence" and self.is_same_task:  # unset means that the task was trained without evidence
            return True
        if self.fields.get(key) is None or key == "questions":
            return False
        if key not in _PROMPT_KEYS:
            return True
        if key == "ways":
            return self.has_same_labels
        if self.is_same_data or self.has_same_labels:
            return True
        if not self.is_same_task or self.fields.get("ways"):
            return False
        if key == "instruction":
            return True
        is_general = not self.fields["wording"]["questions"]["choices"] and not has_shipped_wording(graph.name)
        return is_general and self.fields.get("is_own_wording", False)


def apply_training_defaults(source: AnySource, record: TrainingRecord) -> ResolvedSource[AnySource]:
    """Fill each unset setting of `source` (one task, open graph) from the most similar source in `record`."""
    (selected,) = select_tasks(source)
    labels = selected.task.labels(source.graph) if selected.task.labels else []
    with wrap_record_errors():
        recorded = _rank_recorded_sources(record, source.graph, selected.full_name, labels)
        inherited: dict[str, Any] = {}
        options: dict[str, Any] = {}
        for key in list_effective_settings(source):
            if key not in source.explicit_settings and (
                origin := next((entry for entry in recorded if entry.has_default_for(key, source.graph)), None)
            ):
                if key not in TASK_KEYS:
                    options[key] = origin.fields["options"][key]
                elif origin.fields.get(key) is not None:
                    inherited[key] = origin.fields[key]
        nearest = recorded[0] if recorded and recorded[0].is_same_task else None
        if "wording" in inherited:
            inherited["wording"] = parse_wording(inherited["wording"], "the model's record")
        if nearest and nearest.is_same_data and nearest.fields["hold_out_links"] and source.hold_out_links is None:
            inherited["hold_out_links"] = True
        if nearest and nearest.has_same_labels and (trained := nearest.fields.get("labels")):
            if inherited.get("ways") == len(trained):
                inherited["ways"] = -1
            labels = _merge_labels(trained, labels)
        filled = replace(source, options=options | source.options, **inherited)
    return ResolvedSource(filled, [*inherited, *options], labels, nearest is not None)


def _rank_recorded_sources(record: TrainingRecord, graph: Graph, task: str, labels: Labels) -> list[_RecordedSource]:
    """Sort by same task, then data, then labels. Ties go to the later run, then to the greater weight."""
    recorded = []
    for entry in reversed(record):
        for fields in sorted(entry["sources"], key=lambda fields: -fields["weight"]):
            sketch = entry["graphs"].get(fields["graph"])
            is_same_task = task in fields["task"]
            is_same_data = graph.has_version(fields["graph"]) or (sketch and _matches_sketch(graph, *sketch.items()))
            if "labels" in fields:  # a graph without labels can take any
                has_labels = 2 * len(dict(labels).keys() & dict(fields["labels"])) > len(labels) or not labels
            else:
                has_labels = bool(is_same_data and fields.get("ways"))
            recorded.append(_RecordedSource(fields, is_same_task, bool(is_same_data), is_same_task and has_labels))
    return sorted(
        recorded, key=lambda entry: (entry.is_same_task, entry.is_same_data, entry.has_same_labels), reverse=True
    )


@lru_cache(maxsize=16)
def _matches_sketch(graph: Graph, *sketch: tuple[str, str]) -> bool:
    return SketchMatch(dict(sketch), graph).is_same_data


def _merge_labels(trained: list[list[str]], graph_labels: Labels) -> Labels:
    """Return the trained labels in order, then the graph's new ones. The graph's descriptions take precedence."""
    merged = {str(name): str(description) for name, description in trained}
    return list((merged | {name: description or merged.get(name, "") for name, description in graph_labels}).items())
