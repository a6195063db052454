"""One entry of a recipe's `data:` list."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from gofa.data.source_settings import DEFAULTS, SourceSettings, declare_setting
from gofa.data.wording import Wording, load_wording
from gofa.errors import GofaError
from gofa.graphs import Graph
from gofa.synthetic.generated import generate_graph


@dataclass
class Source(SourceSettings):
    """A graph and the questions to ask of it. docs/tasks.md describes each key."""

    graph: Any
    task: Any = None  # a name, `module:function`, a list of them, or a count for each
    weight: float = declare_setting(default=1.0, least=0)
    name: str | None = None
    graph_options: dict[str, Any] = field(default_factory=dict)
    # Not a recipe key: the model's `Retriever`, if any, which supplies the samples' evidence.
    retriever: Any = field(default=None, repr=False, metadata={"omegaconf_ignore": True})

    def with_defaults(self) -> Self:
        """Return a copy with the shared settings' defaults filled in and the wording loaded. `graph` must be open."""
        filled = {key: value for key, value in DEFAULTS.items() if getattr(self, key) is None}
        wording = self.wording if isinstance(self.wording, Wording) else load_wording(self.wording, self.graph.name)
        return replace(self, wording=wording, **filled)

    @contextmanager
    def prefix_errors(self) -> Iterator[None]:
        """Prefix the message of a `GofaError` with the name of this source."""
        try:
            yield
        except GofaError as error:
            raise GofaError(f"{self.name or self.graph_name}: {error}") from error

    @property
    def graph_name(self) -> str:
        if isinstance(self.graph, Graph):
            return self.graph.name or (self.graph.directory.name if self.graph.directory else "graph")
        return Path(str(self.graph)).name or str(self.graph)


def open_graph(graph: Graph | str | Path, **options: Any) -> Graph:
    """Like `Graph.load`, but also takes `generated:NAME` and a graph that is already open."""
    if not isinstance(graph, Graph | str | Path):
        raise GofaError(f"graph must be a directory, a file or a name, not {graph!r:.60}")
    if not isinstance(graph, Graph) and not str(graph).startswith("generated:"):
        return Graph.load(graph, **options)
    if not isinstance(graph, Graph):
        return generate_graph(str(graph).removeprefix("generated:"), **options)
    if options:
        raise GofaError(f"graph_options have no effect on {graph}")
    return graph
