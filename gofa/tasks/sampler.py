"""Seeded sampling of one source."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np

from gofa.data.graph_sample import GraphSample
from gofa.data.hashing import hash_function, hash_sample, hash_value
from gofa.data.ordering import compute_locality_ranks, get_shuffled_index
from gofa.data.source import Source
from gofa.data.source_settings import TASK_KEYS
from gofa.errors import GofaError
from gofa.graphs import Graph
from gofa.tasks.declaration import REQUIRED, Labels
from gofa.tasks.draft import create_draft
from gofa.tasks.question_roots import QuestionRoots
from gofa.tasks.registry import BUILTIN_TASKS, SelectedTask, get_roots_class, list_effective_settings, select_tasks
from gofa.tasks.roots import PairRoots

MAX_LABELS_WITHOUT_SAMPLING = 50
DEFAULT_WAYS = 10
_MAX_SKIPS = 2000
_NUM_HASHED_SAMPLES = 64


class Sampler:
    """The samples of one split of a source, whose `graph` is open. Each is a pure function of `seed` and its root.

    `source` has its defaults filled in. `name` is the first task's, and `labels` are those that it chooses among.
    """

    def __init__(self, source: Source, split: str, seed: str, hide_links: bool, labels: Labels | None = None) -> None:
        self.split, self.seed, self.hide_links = split, seed, hide_links
        self.graph: Graph = source.graph
        self._entropy = int.from_bytes(hashlib.sha256(seed.encode()).digest()[:8])
        self.tasks, roots_class = select_tasks(source), get_roots_class(source)
        self.name, list_labels = self.tasks[0].name, self.tasks[0].task.labels
        self.labels: Labels = labels or (list_labels(self.graph) if list_labels else [])
        self.source = replace(source, ways=self._resolve_ways(source.ways) if list_labels else source.ways)
        self.source = self.source.with_defaults()
        self._options = [self._resolve_options(selected) for selected in self.tasks]
        self.roots = roots_class(self.source, split, hide_links)

    def _resolve_ways(self, ways: int | None) -> int:
        if (count := len(self.labels)) < 2:
            kinds = "edge texts" if self.tasks[0].task.roots.unit == "links" else "node labels"
            raise GofaError(f"the task {self.name} needs two or more {kinds}, and the graph has {count}")
        ways = ways or (-1 if count <= MAX_LABELS_WITHOUT_SAMPLING else DEFAULT_WAYS)
        return count if ways == -1 else min(ways, count)

    def _resolve_options(self, selected: SelectedTask) -> dict[str, Any]:
        explicit = self.source.explicit_settings
        options = {key: explicit.get(key, default) for key, default in selected.task.options.items()}
        if missing := [key for key, value in options.items() if value is REQUIRED]:
            raise GofaError(f"the task {selected.name} needs the option {missing[0]}")
        return options | ({"labels": self.labels} if selected.task.labels else {})

    def create_task_sampler(self, selected: SelectedTask, split: str, seed: str) -> "Sampler":
        """Return a sampler for the `selected` task alone, on that task's roots in `split`."""
        task_source = replace(self.source, task={selected.key: selected.num_questions})
        return Sampler(task_source, split, seed, self.hide_links, self.labels)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The effective settings as JSON data. The options of a user-defined task are under `options`."""
        values = {
            key: value for options in self._options for key, value in options.items()
        } | self.source.explicit_settings
        effective_keys = list_effective_settings(self.source)
        settings = {key: values.get(key) for key in TASK_KEYS if key in effective_keys}
        if "wording" in settings:
            settings["wording"] = asdict(self.source.wording)
        if settings.get("questions") and isinstance(self.roots, QuestionRoots):
            settings["questions"] = self.roots.digest
        options = {key: value for key, value in self.source.options.items() if key in effective_keys}
        return settings | ({"options": options} if options else {})

    @cached_property
    def protocol(self) -> dict[str, Any]:
        """Everything that determines the samples. Files and user functions are represented by content hashes."""
        protocol = {
            "graph": self.graph.fingerprint,
            "task": {selected.full_name: selected.num_questions for selected in self.tasks},
            "weight": self.source.weight,
            "split": self.split,
            "protocol": self.source.protocol,
            "hold_out_links": self.hide_links,
            **self.settings,
        }
        if custom_functions := [selected.task.function for selected in self.tasks if selected.key not in BUILTIN_TASKS]:
            # The first samples show a change in what the code reads, such as a file or another module.
            numbers = (
                get_shuffled_index(n, len(self.roots), self.seed)
                for n in range(min(len(self.roots), _NUM_HASHED_SAMPLES))
            )
            protocol["code"] = hash_value(
                [*map(hash_function, custom_functions), *(hash_sample(self.get_sample(n)) for n in numbers)]
            )
        return protocol

    @cached_property
    def locality_order(self) -> np.ndarray | None:
        """The root numbers, ordered so that neighbors in the graph are adjacent."""
        anchors = self.roots.get_anchor_nodes()
        if anchors is None:
            return None
        return compute_locality_ranks(*self.graph.get_adjacency_csr())[anchors].argsort(kind="stable")

    def get_sample(self, number: int, visit: int = 0) -> GraphSample | None:
        """Return the sample of root `number`, or None if it is unusable. Each `visit` uses another random stream."""
        rng = np.random.default_rng((self._entropy, number, visit))
        root = self.roots.get_root(number, rng)
        if root is None:
            return None
        draft = create_draft(self.source, root, rng, self.split, self.hide_links)
        for selected, options in zip(self.tasks, self._options, strict=True):
            draft.task = selected.name
            selected.task.function(draft, selected.num_questions, **options)
        return draft.build_sample()

    def get_stream_sample(self, position: int, locality: int = 1) -> GraphSample:
        """Return sample `position` of endless epochs over the roots. An unusable root is replaced by a random one."""
        number = get_shuffled_index(position, len(self.roots), self.seed, locality)
        if locality > 1 and self.locality_order is not None:
            number = self.locality_order.item(number)
        for num_skipped in range(_MAX_SKIPS):
            if sample := self.get_sample(number, position):
                return replace(sample, num_skipped=num_skipped) if num_skipped else sample
            number = get_shuffled_index(num_skipped, len(self.roots), f"{self.seed}/instead of/{position}")
        raise GofaError(f"none of {min(_MAX_SKIPS, len(self.roots)):,} {self.split} roots gives a question")

    def iter_samples(self) -> Iterator[tuple[int, GraphSample | None]]:
        """Yield each root number and sample once, in seeded order. Any prefix is an unbiased, link-balanced subset."""
        is_usable = False
        for position in range(len(self.roots)):
            number = get_shuffled_index(
                position, len(self.roots), self.seed, block=2 if isinstance(self.roots, PairRoots) else 1
            )
            sample = self.get_sample(number)
            yield number, sample
            is_usable |= sample is not None
            if not is_usable and position == _MAX_SKIPS:
                return
