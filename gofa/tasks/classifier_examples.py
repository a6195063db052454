"""Training examples for the classifiers, which need no backbone."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from gofa.classifiers.label_regressor import LabelExamples, get_label_example_limit
from gofa.classifiers.queries import KINDS, NUMBER, QUESTION
from gofa.classifiers.task_classifier import ChoiceExamples, get_example_limit
from gofa.data.graph_sample import GraphTarget
from gofa.progress import show_progress
from gofa.tasks.sampler import Sampler

_NUM_PROBED = 256


def collect_choice_examples(sampler: Sampler, split: str | None = None, limit: int | None = None) -> ChoiceExamples:
    """Return a seeded prefix of `limit` examples of `split`, by default the sampler's."""
    examples = ChoiceExamples([], [])
    kind = QUESTION if sampler.name == "questions" else sampler.name
    if kind not in KINDS:
        return examples
    for target in _iter_targets(
        sampler, split, limit or get_example_limit(kind, len(sampler.labels)), lambda entry: entry.query
    ):
        assert target.query is not None
        examples.queries.append(target.query)
        examples.answers.append(target.choices.index(target.answer))
    return examples


def collect_label_examples(sampler: Sampler, split: str | None = None) -> LabelExamples:
    """Return seeded examples of `split` (default: the sampler's) for labels that are sets or numbers."""
    graph, targets = sampler.graph, []
    if graph.label_kind != "class" and sampler.name in ("node", "questions"):
        targets = [
            *_iter_targets(
                sampler, split, get_label_example_limit(len(graph.label_names)), lambda entry: entry.label_query
            )
        ]
    if graph.label_kind == NUMBER:
        values = [[float(target.answers[0])] for target in targets]
    else:
        values = [[name in target.answers for name in graph.label_names] for target in targets]
    return LabelExamples([target.label_query for target in targets if target.label_query], np.array(values, np.float64))


def _iter_targets(
    sampler: Sampler, split: str | None, limit: int, predicate: Callable[[GraphTarget], object]
) -> Iterator[GraphTarget]:
    # A query does not depend on the subgraph, which is most of a sample's cost.
    source = replace(sampler.source, nodes_per_hop=0)
    root_sampler = Sampler(source, split or sampler.split, "examples", sampler.hide_links, sampler.labels)
    limit, has_any = min(len(root_sampler.roots), limit), False
    samples = islice((sample for _, sample in root_sampler.iter_samples() if sample), limit)
    with show_progress(f"Drawing the examples of {sampler.name}", limit, "questions") as meter:
        for sample in samples:
            for target in filter(predicate, sample.targets):
                has_any = True
                yield target
            meter.update()
            if meter.count == _NUM_PROBED and not has_any:
                break
