"""The format-independent table: column lookup by name or position, and rows as Arrow batches of strings."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gofa.errors import GofaError
from gofa.graphs.building.rows import ROW_NUMBER_COLUMN, abbreviate, cast_to_text
from gofa.graphs.strings import STRING

SAMPLE_ROWS = 10_000
DIRECTION = "#direction"  # a column that the readers of graph files add: "directed" or "undirected"
# Neo4j's headers: `name:string`, `movieId:ID(Movie)`, `:START_ID(Person)`.
_TYPED_NAME = re.compile(r"([^:]*):(\w+)(?:\[\])?(?:\((.*)\))?(?:\{.*\})?")
_NEO4J_ROLES = ("id", "start_id", "end_id", "type", "label", "ignore")
_NEO4J_VALUES = "string int long float double boolean bool char short byte date datetime".split()  # noqa: SIM905
NUMBER_PATTERN = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
NULL_MARKERS = ("\\N", "NULL", "#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")

ColumnReader = Callable[[Sequence[str]], Iterator[pa.Table]]


def fold_name(name: object) -> str:
    return str(name).strip().casefold()


def get_aliases(column: str) -> set[str]:
    """The case-folded names that match `column`: its own, and those that a typed header implies."""
    if not (match := _TYPED_NAME.fullmatch(fold_name(column))):
        return {fold_name(column)}
    name, kind, _ = match.groups()
    if kind in _NEO4J_ROLES:
        return {fold_name(column), f":{kind}", *([name] if kind == "id" and name else [])}
    return {fold_name(column), name} if kind in _NEO4J_VALUES else {fold_name(column)}


def get_id_space(column: str) -> str | None:
    match = _TYPED_NAME.fullmatch(column)
    return match[3] if match and fold_name(match[2]) in _NEO4J_ROLES else None


def is_number(text: str) -> bool:
    return bool(re.fullmatch(NUMBER_PATTERN, text))


@dataclass(frozen=True)
class Table:
    """`read(columns)` yields batches of trimmed strings or lists of strings, with a `ROW_NUMBER_COLUMN`.

    Without `has_header` the columns are named "1", "2" and so on. With `may_grow`, later records can add columns,
    which `read` yields once they appear. `split` comes from the file name, and `layout` describes the parsing.
    """

    origin: str
    columns: Sequence[str]
    read: ColumnReader
    has_header: bool = True
    has_class_names: bool = False
    may_grow: bool = False
    split: str | None = None
    layout: str = ""
    left_out: dict[str, int] = field(default_factory=dict)

    def find_column(self, *names: str) -> str | None:
        """The first column that matches one of `names`, exactly or else ignoring case and outer white space."""
        for name in names:
            matches = [column for column in self.columns if column == name]
            matches = matches or [column for column in self.columns if fold_name(name) in get_aliases(column)]
            if len(matches) > 1:
                raise GofaError(f"{self.origin} has {len(matches)} columns called {name!r}")
            if matches:
                return matches[0]
        return None

    def require_column(self, name: str, advice: str = "") -> str:
        """The column with the name or 1-based position `name`. Raises `GofaError`, with `advice`, if it is absent."""
        if (column := self.find_column(name)) is not None:
            return column
        if re.fullmatch("[0-9]{1,9}", name):
            if 1 <= int(name) <= len(self.columns):
                return self.require_column(self.columns[int(name) - 1])
            advice = ". Positions count from 1; if the first row holds the names, pass --header"
        if self.may_grow:
            advice = f" in its first rows{advice}"
        names = ", ".join(abbreviate(column) for column in self.columns[:20]) or "none"
        columns = f"its columns are {names}" if self.has_header else f"it has {len(self.columns)}, and no header"
        raise GofaError(f"{self.origin} has no column {name!r}; {columns}{advice}")

    def rename_columns(self, names: Sequence[str]) -> "Table":
        def read(columns: Sequence[str]) -> Iterator[pa.Table]:
            for batch in self.read([self.columns[names.index(name)] for name in columns]):
                yield pa.table(batch.columns, names=[*columns, ROW_NUMBER_COLUMN], metadata=batch.schema.metadata)

        return replace(self, columns=names, read=read, has_header=True)

    def sample_values(self, *columns: str) -> list[list[str]]:
        """Up to `SAMPLE_ROWS` leading values of each of `columns`."""
        batch = next((batch for batch in self.read(list(dict.fromkeys(columns))) if len(batch)), None)
        return [[] if batch is None else cast_to_text(batch[name][:SAMPLE_ROWS]).to_pylist() for name in columns]

    def sample_text_column(self, column: str) -> list[str]:
        """The non-empty values among `sample_values(column)`; [] if the column holds nested values."""
        try:
            return list(filter(None, *self.sample_values(column)))
        except GofaError:
            return []

    def select(self, required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[pa.Table]:
        """Yield batches of the `required` columns and of the `optional` ones that exist, under the requested names."""
        resolved = {name: self.require_column(name) for name in required}
        pending = {name: name for name in optional if self.may_grow}
        resolved |= pending | {name: column for name in optional if (column := self.find_column(name))}
        for batch in self.read(list(dict.fromkeys(resolved.values()))):
            columns = {name: batch[column] for name, column in resolved.items() if column in batch.column_names}
            yield pa.table({**columns, ROW_NUMBER_COLUMN: batch[ROW_NUMBER_COLUMN]}, metadata=batch.schema.metadata)

    def list_unused(self, used: Sequence[str]) -> list[str]:
        """The columns that are not in `used`, nor nested in one that is."""
        folded = {spelling for name in used for spelling in (fold_name(name), fold_name(self.find_column(name)))}
        names = [name for name in self.columns if name not in ("", DIRECTION)]
        return [name for name in names if folded.isdisjoint({fold_name(name), fold_name(name).partition(".")[0]})]

    def describe_unused(self, used: Sequence[str]) -> str:
        """A message suffix that lists the columns which are not in `used`."""
        names = list(map(abbreviate, self.list_unused(used)))
        more = f" and {len(names) - 20} more" if len(names) > 20 else ""
        return f"; not used: {'' if self.has_header else 'column '}{', '.join(names[:20])}{more}" if names else ""


def decode_classes(table: Table, class_names: dict[str, list[str]]) -> Table:
    """Replace the class indices in the columns of `class_names` by their names, and -1 by an empty string."""

    def decode(values: pa.Array, names: list[str]) -> pa.Array:
        if pa.types.is_nested(values.type):
            return type(values).from_arrays(values.offsets, decode(values.values, names))
        indices = pc.index_in(values, pa.array([*map(str, range(len(names))), "-1"], STRING))
        return pc.coalesce(pa.array([*names, ""], STRING).take(indices), values)

    def read(columns: Sequence[str]) -> Iterator[pa.Table]:
        for batch in table.read(columns):
            names = class_names.keys() & batch.column_names
            decoded = {name: decode(batch[name].combine_chunks(), class_names[name]) for name in names}
            yield set_columns(batch, **decoded)

    return replace(table, read=read, has_class_names=True) if class_names and not table.has_class_names else table


def normalize_text(values: pa.ChunkedArray | pa.Array) -> pa.Array:
    """Apply Unicode NFC and replace no-break spaces, so that identical-looking texts compare equal."""
    strings = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    if pa.types.is_nested(strings.type):
        return type(strings).from_arrays(strings.offsets, normalize_text(strings.values))
    strings = strings.cast(STRING)
    is_non_ascii = pc.invert(pc.string_is_ascii(strings)).fill_null(False)
    if not is_non_ascii.true_count:
        return strings
    normalized = pc.replace_substring(pc.utf8_normalize(strings.filter(is_non_ascii), "NFC"), "\xa0", " ")
    return pc.replace_with_mask(strings, is_non_ascii, normalized)


def set_columns(table: pa.Table, **columns: Any) -> pa.Table:
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns, metadata=table.schema.metadata)


def normalize_columns(table: pa.Table, *names: str) -> pa.Table:
    return set_columns(table, **{name: normalize_text(table[name]) for name in names if name in table.column_names})
