"""The definition of a published data set: its raw files and its converter."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gofa.graphs.building.builder import write_graph
from gofa.graphs.storage import StoredGraph
from gofa.ingestion.published.raw_files import RawFile


@dataclass
class Conversion:
    name: str
    out: Path
    notes: list[str]
    left_out: Counter[str] = field(default_factory=Counter)

    @property
    def options(self) -> dict[str, Any]:
        return {"name": self.name, "out": self.out, "notes": self.notes}

    def build(self, nodes: Any, edges: Any, **options: Any) -> StoredGraph:
        return write_graph(nodes, edges, left_out=self.left_out, keep_repeats=True, **self.options, **options)


@dataclass(frozen=True)
class DataSet:
    """`convert` gets a `Conversion`, then each file by its key: a path, a list of shards, or None for a substitute."""

    convert: Callable[..., StoredGraph]
    files: dict[str, RawFile]


def define_data_set(**files: RawFile) -> Callable[[Callable[..., StoredGraph]], DataSet]:
    return lambda convert: DataSet(convert, files)
