"""Calling a batched method of the decoder on a subset of the samples' targets."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from gofa.data.graph_sample import GraphSample, GraphTarget
from gofa.data.sample import Sample

TargetIndex = tuple[int, int]  # (sample index, index among that sample's targets)
Output = TypeVar("Output")


def index_targets(samples: Sequence[Sample]) -> dict[TargetIndex, GraphTarget]:
    return {
        (row, column): target
        for row, sample in enumerate(samples)
        for column, target in enumerate(GraphSample.from_sample(sample).targets)
    }


def map_targets(
    method: Callable[[list[Sample]], list[list[Output]]], samples: Sequence[Sample], indices: Iterable[TargetIndex]
) -> dict[TargetIndex, Output]:
    """Call `method` once, on copies of `samples` that keep only the targets at `indices`. Not called if none are."""
    columns: dict[int, list[int]] = defaultdict(list)
    for row, column in sorted(indices):
        columns[row].append(column)
    subset = [replace(samples[row], targets=[samples[row].targets[c] for c in columns[row]]) for row in columns]
    return {
        (row, column): output
        for row, outputs in zip(columns, method(subset) if subset else [], strict=True)
        for column, output in zip(columns[row], outputs, strict=True)
    }
