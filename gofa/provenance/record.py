"""The training record of a model: JSON data with one entry per run, oldest first.

An entry has `stage`, `sources` and `graphs`. A source has its protocol, its `labels`, and under `seen` the split
(`train` or `all`) of the `nodes`, `links` and `questions` that the model saw. `graphs` maps fingerprints to sketches.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from gofa.data.graph_sample import GraphSample
from gofa.data.wording import load_wording
from gofa.errors import GofaError
from gofa.graphs import Graph
from gofa.provenance.sketch import SketchMatch, build_sketch, select_evenly
from gofa.tasks.mixture import Mixture
from gofa.tasks.question_roots import QuestionRoots
from gofa.tasks.roots import NodeRoots, Roots
from gofa.tasks.sampler import Sampler

Entry = dict[str, Any]
TrainingRecord = Sequence[Entry]


def append_run(record: TrainingRecord, mixture: Mixture, stage: str) -> list[Entry]:
    """Return `record` with an entry for a `stage` run on `mixture`. A resumed run is not listed twice."""
    entry = json.loads(json.dumps(build_entry(mixture.samplers, stage), default=str))
    return [*record] if record and _strip_names(record[-1]) == _strip_names(entry) else [*record, entry]


def _strip_names(entry: Entry) -> Entry:
    """Drop the source names, which change when a graph is moved."""
    with wrap_record_errors():
        return entry | {"sources": [source | {"data": None} for source in entry["sources"]]}


def draw_unseen_samples(
    mixture: Mixture, split: str, limit: int | None, record: TrainingRecord
) -> dict[str, list[GraphSample]]:
    """Return the mixture's held-out samples by task, without the tasks whose `split` was trained on in `record`."""
    return mixture.draw_held_out_samples(split, limit, partial(find_leak, record))


def build_entry(samplers: Sequence[Sampler], stage: str) -> Entry:
    """Build the record entry of a `stage` run on the `samplers` of a mixture."""
    trained = [sampler for sampler in samplers if sampler.source.weight]
    graphs = {sampler.graph.fingerprint: sampler.graph for sampler in trained}
    return {
        "stage": stage,
        "sources": [_describe_source(sampler) for sampler in trained],
        "graphs": {
            fingerprint: _build_graph_sketch(
                graph, [sampler for sampler in trained if sampler.graph.fingerprint == fingerprint]
            )
            for fingerprint, graph in graphs.items()
        },
    }


def _describe_source(sampler: Sampler) -> dict[str, Any]:
    description = {
        "data": sampler.source.name or sampler.source.graph_name,
        **sampler.protocol,
        "seen": _get_seen_splits(sampler),
    }
    if "wording" in description:
        description["is_own_wording"] = sampler.source.wording != load_wording(None, sampler.graph.name)
    return description | ({"labels": [*map(list, sampler.labels)]} if sampler.labels else {})


def _get_seen_splits(sampler: Sampler) -> dict[str, str]:
    source, roots = sampler.source, sampler.roots
    seen = {}
    if _get_node_roots(sampler) is not None:
        seen["nodes"] = sampler.split
    if roots.unit == "questions":
        seen["questions"] = sampler.split
    has_neighbors = "hops" in roots.settings and source.hops and source.nodes_per_hop
    if sampler.graph.kind == "graph" and (has_neighbors or roots.unit != "nodes" or "max_nodes" in roots.settings):
        seen["links"] = "train" if sampler.hide_links else "all"
    return seen


def _get_node_roots(sampler: Sampler) -> Roots | None:
    """Return the roots whose nodes supply answers. A node task packed with another task answers from any node."""
    if sampler.roots.unit in ("nodes", "parts"):
        return sampler.roots
    if any(selected.task.roots is NodeRoots for selected in sampler.tasks):
        return NodeRoots(sampler.source, sampler.split, sampler.hide_links)
    return None


def _build_graph_sketch(graph: Graph, samplers: Sequence[Sampler]) -> dict[str, str]:
    nodes = [select_evenly((_get_node_roots(sampler) or sampler.roots).get_answer_nodes()) for sampler in samplers]
    question_roots = [sampler.roots for sampler in samplers if isinstance(sampler.roots, QuestionRoots)]
    questions = [key for roots in question_roots for key in roots.get_question_keys(select_evenly(roots.items))]
    link_splits = {_get_seen_splits(sampler).get("links") for sampler in samplers}
    edges = np.empty(0, np.int64)
    if "all" in link_splits:
        edges = select_evenly(range(graph.num_edges))
    elif "train" in link_splits:
        edges = select_evenly(graph.get_split_edges("train"))
        edges = edges[
            np.array([graph.get_pair_split(*graph.get_edge(edge)[:2]) == "train" for edge in edges.tolist()], bool)
        ]
    return build_sketch(graph, select_evenly(np.unique(np.concatenate(nodes))), edges, questions)


@contextmanager
def wrap_record_errors() -> Iterator[None]:
    """Convert errors from a malformed record, which is read from an editable file, to `GofaError`."""
    try:
        yield
    except GofaError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise GofaError(f"the model's record of its training is damaged: {error!r}") from error


def find_leak(record: TrainingRecord, sampler: Sampler) -> str | None:
    """Describe how `record` trained on the val or test split that `sampler` draws; None if it did not."""
    if sampler.split not in ("val", "test"):
        return None
    unit = "nodes" if sampler.roots.unit == "parts" else sampler.roots.unit
    with wrap_record_errors():
        for entry in record:
            if cause := _find_leak_by_settings(entry, sampler, unit) or _find_leak_by_content(entry, sampler, unit):
                verb = "saw" if unit == "links" else "was trained on"
                return f"the model {verb} {sampler.split} {unit} in its {entry['stage']} run, {cause}"
    return None


def has_trained_questions(record: TrainingRecord, sampler: Sampler) -> bool:
    """Whether `record` trained on the question file of `sampler`, or on any of its questions."""
    with wrap_record_errors():
        return any(
            _find_same_sources(entry, sampler) or _find_leak_by_content(entry, sampler, "questions") for entry in record
        )


def _find_leak_by_settings(entry: Entry, sampler: Sampler, unit: str) -> str | None:
    for source in _find_same_sources(entry, sampler):
        if source["seen"].get(unit) == "all":
            tasks = ", ".join(source["task"])
            if unit == "links" and source["split"] != "all":
                return f"where the task {tasks} showed them (hold_out_links: true hides them)"
            return f"where the task {tasks} had split: all"
    return None


def _find_same_sources(entry: Entry, sampler: Sampler) -> list[dict[str, Any]]:
    """Return the entry's sources on any version of the sampler's graph and, for a question task, the same questions."""
    sources = [source for source in entry["sources"] if sampler.graph.has_version(source["graph"])]
    if sampler.roots.unit != "questions":
        return sources
    questions = sampler.settings["questions"]
    return [source for source in sources if "questions" in source["seen"] and source["questions"] == questions]


def _find_leak_by_content(entry: Entry, sampler: Sampler, unit: str) -> str | None:
    graph, roots = sampler.graph, sampler.roots
    if not any(source["seen"].keys() & {unit, "questions"} for source in entry["sources"]):
        return None
    for fingerprint, sketch in entry["graphs"].items():
        is_this_graph = graph.has_version(fingerprint)
        match = SketchMatch(sketch, graph, by_text=not is_this_graph, is_known=is_this_graph)
        if unit == "links":
            count = sum(graph.get_pair_split(*pair) == sampler.split for pair in set(match.links))
        elif not isinstance(roots, QuestionRoots):
            count = int(np.isin(match.trained_nodes, roots.get_answer_nodes()).sum())
        elif match.is_same_data and not (is_this_graph and _find_same_sources(entry, sampler)):
            count = match.count_trained(roots.get_question_keys(roots.items))
        else:
            count = 0  # a question that one file has in two splits is its author's choice
        if count:
            return f"on the same data with another split: {count:,} or more of them"
    return None
