"""The description of SQL tables. A column's values are loaded only when a query or a prompt reads them."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


@dataclass(eq=False)
class Column:
    """`references` is the column of a node table that this one joins with. `is_in_prompt` shows it to a query model."""

    table: "Table"
    name: str
    load: Callable[[], pa.Array | pa.ChunkedArray]
    is_in_prompt: bool = True
    references: "Column | None" = None
    is_referenced: bool = False

    @cached_property
    def values(self) -> pa.Array:
        values = self.load()
        if isinstance(values, pa.ChunkedArray):
            return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
        return values

    @cached_property
    def is_unique(self) -> bool:
        """Whether no value is repeated. Nulls are ignored."""
        return pc.count_distinct(self.values).as_py() == len(self.values) - self.values.null_count

    @property
    def is_text(self) -> bool:
        value_type = getattr(self.values.type, "value_type", self.values.type)
        return not pa.types.is_nested(self.values.type) and value_type in (pa.string(), pa.large_string())

    @property
    def is_numeric(self) -> bool:
        return pa.types.is_integer(self.values.type) or pa.types.is_floating(self.values.type)

    @property
    def root(self) -> "Column":
        """The end of the chain of `references`, which holds every valid value."""
        chain = [self]
        while (referenced := chain[-1].references) and referenced not in chain:
            chain.append(referenced)
        return chain[-1]

    @property
    def full_name(self) -> str:
        return f"{self.table.name}.{self.name}"


@dataclass(eq=False)
class Table:
    """`columns` is keyed by lowercase name."""

    name: str
    num_rows: int
    comment: str = ""
    is_in_prompt: bool = True
    columns: dict[str, Column] = field(default_factory=dict)

    def add_column(
        self, names: Iterable[str], load: Callable[[], pa.Array | pa.ChunkedArray], is_in_prompt: bool = True
    ) -> Column:
        """Add a column under the first of `names` that is free."""
        name = select_free_name(names, self.columns)
        self.columns[name.lower()] = Column(self, name, load, is_in_prompt)
        return self.columns[name.lower()]

    @property
    def prompt_columns(self) -> list[Column]:
        return [column for column in self.columns.values() if column.is_in_prompt]

    def to_arrow(self) -> pa.Table:
        return pa.table({column.name: column.values for column in self.columns.values()})


class NodeTable(Table):
    """A table with one row per node. `nodes` has the node index of each row."""

    nodes: np.ndarray
    id_column: Column
    name_column: Column


def split_words(text: str) -> list[str]:
    """Return the lowercase words of `text`, splitting at underscores and between the parts of camelCase too."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())


def to_identifier(text: str) -> str:
    """Replace each run of characters that SQL would need quotes for by an underscore."""
    identifier = re.sub(r"\W+", "_", text).strip("_") or "unnamed"
    return f"_{identifier}" if identifier[0].isdigit() else identifier


def select_free_name(names: Iterable[str], used_names: Collection[str]) -> str:
    """Return the first of `names`, as an identifier, whose lowercase form is not in `used_names`, or a numbered one."""
    for name in map(to_identifier, names):
        if name.lower() not in used_names:
            return name
    return next(f"{name}_{n}" for n in range(2, len(used_names) + 2) if f"{name}_{n}".lower() not in used_names)
