"""A weighted mixture of sources, whose samples are a pure function of seed and index."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any

from gofa.data.graph_sample import GraphSample
from gofa.data.hashing import hash_value
from gofa.data.ordering import Interleaving
from gofa.data.source import Source
from gofa.errors import GofaError
from gofa.tasks.held_out import HeldOutSet
from gofa.tasks.registry import has_hidden_links, open_source_graphs, reject_unused_settings, select_tasks
from gofa.tasks.sampler import Sampler

logger = logging.getLogger(__name__)
DEFAULT_LOCALITY = 64


def _has_hidden_links_by_default(source: Source) -> bool:
    """True for self-supervised sources, whose answers would reveal links that a later stage is tested on."""
    is_unset = source.hold_out_links is None and source.split != "all" and source.graph.kind == "graph"
    return is_unset and bool(source.weight) and any(selected.task.self_supervised for selected in select_tasks(source))


class Mixture:
    """`locality` is the number of consecutive roots drawn from one region of a graph; True means 64.

    A source of weight 0 is used for validation only, and one with `split: all` for training only.
    """

    def __init__(self, sources: Sequence[Source], seed: int = 0, locality: bool | int = False) -> None:
        if not any(source.weight for source in sources):
            raise GofaError("data needs at least one source with a weight above 0")
        if locality < 0:
            raise GofaError(f"locality must be 0 or more, not {locality}")
        self.seed, self.locality = seed, DEFAULT_LOCALITY if locality is True else max(1, int(locality))
        self.sources = open_source_graphs(sources)
        graphs_with_hidden_links, paper_graphs = (
            set(),
            {source.graph.fingerprint for source in self.sources if source.protocol == "paper"},
        )
        for unopened, source in zip(sources, self.sources, strict=True):
            with unopened.prefix_errors():
                graph = source.graph.fingerprint
                if has_hidden_links(source) or (graph not in paper_graphs and _has_hidden_links_by_default(source)):
                    graphs_with_hidden_links.add(graph)
        self.samplers = []
        for number, (unopened, source) in enumerate(zip(sources, self.sources, strict=True)):
            with unopened.prefix_errors():
                self.samplers.append(
                    self._create_sampler(
                        source, f"{seed}/{number}", source.graph.fingerprint in graphs_with_hidden_links
                    )
                )
        self._interleaving = Interleaving([source.weight for source in sources])

    def _create_sampler(self, source: Source, seed: str, hide_links: bool) -> Sampler:
        if source.split in ("val", "test"):
            raise GofaError(f"training takes the split train or all, not {source.split}")
        if hide_links and source.protocol == "paper":
            raise GofaError("protocol: paper would show the links that another source on this graph holds out")
        reject_unused_settings([source])
        sampler = Sampler(source, source.split or "train", seed, hide_links)
        if source.weight:
            if not len(sampler.roots):
                raise GofaError(f"the {sampler.split} split has nothing for the task {sampler.name}")
            sampler.get_stream_sample(0, self.locality)
        return sampler

    def __reduce__(self) -> tuple[Any, ...]:
        return Mixture, (self.sources, self.seed, self.locality)

    def with_retriever(self, retriever: Any) -> "Mixture":
        """Return a mixture with the same roots, whose subgraphs and evidence come from `retriever`."""
        if retriever is None:
            return self
        return Mixture([replace(source, retriever=retriever) for source in self.sources], self.seed, self.locality)

    def get_sample(self, index: int) -> GraphSample:
        source, position = self._interleaving(int(index))
        return self.samplers[source].get_stream_sample(position, self.locality)

    @property
    def protocols(self) -> list[dict[str, Any]]:
        """Each source's settings as JSON data, with files represented by content hashes."""
        return [sampler.protocol for sampler in self.samplers]

    @property
    def fingerprint(self) -> str:
        return hash_value([self.seed, self.locality, self.protocols])

    def draw_held_out_samples(
        self, split: str, limit: int | None, find_leak: Callable[[Sampler], str | None] = lambda sampler: None
    ) -> dict[str, list[GraphSample]]:
        """Return up to `limit` samples of `split` for each task, independent of the mixture's seed.

        Keys are the task name, or `name/task` for a named source. A task for which `find_leak` returns a cause is
        omitted with a warning, except under the paper's protocol.
        """
        groups: dict[str, list[list[GraphSample]]] = {}
        for sampler in self.samplers:
            source = sampler.source
            if source.split == "all" or limit == 0:
                continue
            for selected in sampler.tasks:
                task_sampler, source_name = (
                    sampler.create_task_sampler(selected, split, "held out"),
                    source.name or source.graph_name,
                )
                if source.protocol != "paper" and (leak := find_leak(task_sampler)):
                    logger.warning("%s is not validated on %s: %s", source_name, selected.name, leak)
                elif samples := HeldOutSet(task_sampler, limit).get_samples():
                    groups.setdefault(
                        f"{source.name}/{task_sampler.name}" if source.name else task_sampler.name, []
                    ).append(samples)
                else:
                    logger.warning("%s has no %s samples for %s", source_name, split, selected.name)
        return {name: list(filter(None, chain(*zip_longest(*lists))))[:limit] for name, lists in groups.items()}
