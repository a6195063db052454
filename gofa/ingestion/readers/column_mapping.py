"""Maps the columns of an input table to the fields that the graph builder takes."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from gofa.graphs.building.rows import ROW_NUMBER_COLUMN, RowBatch, abbreviate, cast_to_text
from gofa.graphs.properties import is_property_column
from gofa.graphs.strings import STRING
from gofa.ingestion.readers.options import ReadOptions, TextSpec, split_names
from gofa.ingestion.readers.tables import NULL_MARKERS, Table, normalize_columns, set_columns

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


def concatenate_strings(*pieces: str | pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    values = [pa.scalar(piece, STRING) if isinstance(piece, str) else piece for piece in pieces]
    return pc.binary_join_element_wise(*values, pa.scalar("", STRING))


@dataclass(frozen=True)
class Template:
    """A value concatenated from `columns`, with `literals` before, between and after them. Values are not parsed."""

    literals: tuple[str, ...]
    columns: tuple[str, ...] = ()

    @classmethod
    def from_columns(cls, *columns: str) -> "Template":
        return cls(("", *["\n"] * (len(columns) - 1), ""), columns)

    @classmethod
    def from_pattern(cls, pattern: str) -> "Template":
        """Parse the `{column}` placeholders of `pattern`."""
        pieces = _PLACEHOLDER.split(pattern)
        return cls(tuple(pieces[::2]), tuple(pieces[1::2]))

    @classmethod
    def from_text(cls, text: TextSpec) -> "Template":
        """Parse a pattern, or a list of columns, which are joined by line breaks."""
        if isinstance(text, str) and _PLACEHOLDER.search(text):
            return cls.from_pattern(text)
        return cls.from_columns(*(split_names(text) or [""]))

    @property
    def constant(self) -> str | None:
        return None if self.columns else self.literals[0]

    def render(self, batch: pa.Table) -> pa.Array | pa.ChunkedArray:
        if not self.columns:
            return pa.repeat(pa.scalar(self.literals[0], STRING), len(batch))
        if self.literals == ("", ""):
            return batch[self.columns[0]]
        pairs = zip((cast_to_text(batch[name]) for name in self.columns), self.literals[1:], strict=True)
        return pc.utf8_trim_whitespace(concatenate_strings(self.literals[0], *chain.from_iterable(pairs)))

    def __str__(self) -> str:
        if not self.columns:
            return f"always {abbreviate(self.constant)}"
        if not "".join(self.literals).strip():
            return " and ".join(map(abbreviate, self.columns))
        pieces = (f"{{{name}}}{literal}" for name, literal in zip(self.columns, self.literals[1:], strict=True))
        return abbreviate(self.literals[0] + "".join(pieces))


class ColumnMapping:
    """`fields` holds a template for each builder column. `scopes` lists the fields that prefix an id field."""

    kind: str

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self.table, self.options = table, options
        self.fields: dict[str, Template] = {}
        self.scopes: dict[str, list[str]] = {}
        self.used_elsewhere: list[str] = []
        self.has_properties = True
        self.converters: dict[str, Callable[[pa.ChunkedArray], pa.ChunkedArray]] = {}
        self.normalized_fields = ["text", "display_name", "label", "source_text", "target_text"]
        self.left_out: Counter[str] = Counter()  # of the latest pass over the rows

    def get_column(self, field: str) -> str | None:
        return self.fields[field].columns[0] if field in self.fields and self.fields[field].columns else None

    def set_field(self, field: str, template: Template, advice: str = "") -> None:
        columns = tuple(self.table.require_column(name, advice) for name in template.columns)
        self.fields[field] = Template(template.literals, columns)

    def resolve_field(self, field: str, option: str, *default_names: str, is_text: bool = False) -> None:
        """Map `field` as `option` says or, if that is not set, to the first of `default_names` that exists."""
        value = getattr(self.options, option)
        if not self.options.is_set(option):
            pending = default_names[0] if default_names and self.table.may_grow and value else None
            if column := self.table.find_column(*default_names) or pending:
                self.fields[field] = Template.from_columns(column)
        elif value and option.endswith("_type"):
            self.set_field(field, Template.from_pattern(value))
        elif value:
            self.set_field(field, Template.from_text(value) if is_text else Template.from_columns(value))

    def has_field(self, field: str) -> bool:
        """Whether `field` is available from the first row on."""
        return field in self.fields and all(name in self.table.columns for name in self.fields[field].columns)

    def resolve_split(self, option: str) -> None:
        self.resolve_field("split", option, "split")
        if self.table.split and not self.has_field("split") and not self.options.is_set(option):
            self.fields["split"] = Template((self.table.split,))

    @property
    def used_columns(self) -> list[str]:
        return [*(name for template in self.fields.values() for name in template.columns), *self.used_elsewhere]

    def read_batches(self, fields: Collection[str] | None = None) -> Iterator[pa.Table]:
        """Yield batches of `fields`, or of all fields, and count what is dropped in `left_out`."""
        templates = {field: self.fields[field] for field in fields or self.fields}
        self.left_out.clear()
        for batch in self.table.read([*{name: None for template in templates.values() for name in template.columns}]):
            batch, available = self._clear_null_markers(batch), {*batch.column_names}
            columns = {name: value.render(batch) for name, value in templates.items() if available >= {*value.columns}}
            columns |= {name: cast_to_text(values) for name, values in columns.items() if is_property_column(name)}
            columns |= {name: convert(columns[name]) for name, convert in self.converters.items() if name in columns}
            mapped = pa.table({**columns, ROW_NUMBER_COLUMN: batch[ROW_NUMBER_COLUMN]}, metadata=batch.schema.metadata)
            if len(mapped := self.transform_batch(normalize_columns(mapped, *self.normalized_fields))):
                yield self._prefix_ids(self._merge_fragments(mapped))
        self.left_out.update(self.table.left_out)

    def _clear_null_markers(self, batch: pa.Table) -> pa.Table:
        """Text files and sheets have no null. An endpoint that is a marker is counted later, with its edge."""
        defaults, explicit = NULL_MARKERS if self.table.layout else (), self.options.null_values
        markers = pa.array(defaults if explicit is None else split_names(explicit), STRING)
        for name in [column.name for column in batch.schema if column.type == STRING and len(markers)]:
            if count := pc.sum(is_null := pc.is_in(batch[name], markers)).as_py():
                if name == self.get_column("id") and "edge" not in self.fields:
                    advice = "marks a missing value; if it is an id, pass --null-values ''"
                    RowBatch(batch, self.table.origin, 1).reject_rows(is_null.to_numpy(), name, advice)
                batch = set_columns(batch, **{name: pc.if_else(is_null, "", batch[name])})
                if name not in map(self.get_column, ("source", "target", "edge")):
                    self.left_out["null markers and spreadsheet errors (read as empty)"] += count
        return batch

    def _merge_fragments(self, batch: pa.Table) -> pa.Table:
        """Extraction pipelines join an entity's descriptions with `<SEP>`. The distinct ones become lines."""
        if "text" not in batch.column_names:
            return batch
        if not pc.any(pc.match_substring(texts := cast_to_text(batch["text"]), "<SEP>")).as_py():
            return batch
        fragments = [re.split("<SEP>|\n", text) if "<SEP>" in text else [text] for text in texts.to_pylist()]
        self.left_out["repeated <SEP> fragments of a text"] += sum(len(parts) - len({*parts}) for parts in fragments)
        return set_columns(batch, text=pa.array(["\n".join(dict.fromkeys(parts)) for parts in fragments], STRING))

    def transform_batch(self, batch: pa.Table) -> pa.Table:
        return batch

    def _prefix_ids(self, batch: pa.Table) -> pa.Table:
        rows, ids = RowBatch(batch, self.table.origin, 1), {}
        for field, scopes in self.scopes.items():
            parts = map(rows.get_nonempty_strings, (*scopes, field))
            ids[field] = pc.binary_join_element_wise(*parts, pa.scalar("/", STRING))
        return set_columns(batch, **ids)

    def describe_fields(self) -> str:
        entries, properties = [], [field.partition(":")[2] for field in self.fields if is_property_column(field)]
        for field, template in self.fields.items():
            if self.has_field(field) and field not in ("direction", "edge") and not is_property_column(field):
                kind = "column " if template.columns and not self.table.has_header else ""
                entries.append(f"{'graph' if field == 'part' else field.replace('_', ' ')} {kind}{template}")
        entries += [f"properties {' and '.join(map(abbreviate, properties))}"] if properties else []
        return f"{self.kind} with {', '.join(entries)}{self.table.describe_unused(self.used_columns)}"
