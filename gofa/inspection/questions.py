"""The samples of a report. Selecting them needs no model, so invalid input fails before one is loaded."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gofa.data.graph_sample import GraphSample
from gofa.errors import GofaError
from gofa.evaluation.recipe import EvalRecipe
from gofa.evaluation.sets import EvalSet, open_sets
from gofa.graphs import SPLITS
from gofa.inspection.variants import get_subject_ids
from gofa.provenance.record import TrainingRecord
from gofa.tasks.question_answering import find_part
from gofa.tasks.sampler import Sampler

DEFAULT_LIMIT = 48


@dataclass
class InspectionSet:
    """Each sample has one target. `requested_samples` are those named by `about`, each with its split."""

    recipe: EvalRecipe
    evaluation_set: EvalSet
    samples: list[GraphSample]
    requested_samples: list[tuple[GraphSample, str]]
    about: Sequence[str]
    record: TrainingRecord

    def adapt_to_model(self, record: TrainingRecord, retriever: Any = None) -> "InspectionSet":
        """With the settings of a model's training, if these were opened without its record."""
        is_same = list(record) == list(self.record) and self.evaluation_set.matches_retriever(retriever)
        return self if is_same else open_questions(self.recipe, self.about, record, retriever)


def open_questions(
    recipe: EvalRecipe, about: Sequence[str] = (), record: TrainingRecord = (), retriever: Any = None
) -> InspectionSet:
    """Return the samples that `gofa eval` scores for `recipe`, and one for each node id in `about`."""
    if recipe.scoring == "generate":
        raise GofaError("a report needs the probability of each choice, which the scoring generate does not give")
    recipe = replace(recipe, data=[replace(source, limit=source.limit or DEFAULT_LIMIT) for source in recipe.data])
    evaluation_set, *others = open_sets(recipe, record, retriever)
    if others:
        raise GofaError(f"a report is about one task on one graph, and these settings give {len(others) + 1}")
    samples = _split_targets(evaluation_set.get_samples())
    requested_samples = [_find_sample(evaluation_set.sampler, samples, name) for name in dict.fromkeys(about)]
    return InspectionSet(recipe, evaluation_set, samples, requested_samples, about, record)


def _split_targets(samples: Iterable[GraphSample | None]) -> list[GraphSample]:
    return [replace(sample, targets=[target]) for sample in samples if sample for target in sample.targets]


def _find_sample(sampler: Sampler, scored: Sequence[GraphSample], name: str) -> tuple[GraphSample, str]:
    for sample, split in _iterate_candidates(sampler, scored, name):
        if name == sample.name or name in get_subject_ids(sample):
            return sample, split
    raise GofaError(f"the task {sampler.name} has no question that starts at {name!r:.60}")


def _iterate_candidates(
    default_sampler: Sampler, scored: Sequence[GraphSample], name: str
) -> Iterator[tuple[GraphSample, str]]:
    """The scored samples, then those that start at the node or part `name`, in this split and then in the others."""
    yield from ((sample, default_sampler.split) for sample in scored)
    graph = default_sampler.graph
    if graph.kind == "graph" or graph.find_nodes([name])[0] >= 0:
        node = graph.node_indices([name])[0]
    else:
        node = graph.get_part_nodes(find_part(graph, name) or 0)[0]
    for split in dict.fromkeys((default_sampler.split, *reversed(SPLITS))):
        sampler = (
            default_sampler
            if split == default_sampler.split
            else default_sampler.create_task_sampler(default_sampler.tasks[0], split, default_sampler.seed)
        )
        roots, rng = sampler.roots, np.random.default_rng(0)
        if (anchors := roots.get_anchor_nodes()) is None:
            indices = (n for n in range(len(roots)) if (root := roots.get_root(n, rng)) and root.name == name)
        else:
            indices = (int(index) for index in np.flatnonzero(anchors == node))
        for index in indices:
            yield from ((sample, split) for sample in _split_targets([sampler.get_sample(index)]))
