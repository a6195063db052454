"""The column mapping of a node table."""

import re
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from gofa.errors import GofaError
from gofa.graphs.building.rows import cast_to_text
from gofa.ingestion.naming import find_name_columns, strip_key_suffix
from gofa.ingestion.readers.column_mapping import ColumnMapping, Template
from gofa.ingestion.readers.options import ReadOptions
from gofa.ingestion.readers.tables import Table, fold_name, get_id_space, set_columns

ID_NAMES = ("id", ":id", "_id", "~id", "node_id", "nodeid", "node", "entity_id", "entity id", "entity")
_TEXT_NAMES = ("name", "title", "description", "abstract")
_FALLBACK_TEXT_NAMES = ("lbl", "entity_name", "desc", "definition")
_TYPE_NAMES = ("~label", "labelV", "type", "node_type", "kind", ":label", "_labels", "entity_type")
_MIN_DISTINCT_FRACTION = 0.9
LabelRole = Literal["class", "name", "type"]


def get_node_headers(options: ReadOptions) -> list[tuple[str, ...]]:
    ids = [options.id_column] if options.is_set("id_column") else ID_NAMES
    texts = Template.from_text(options.text).columns[:1] if options.is_set("text") else ("text", *_TEXT_NAMES[:2])
    return [(name, text) for name in ids if name for text in texts]


def find_id_column(table: Table, options: ReadOptions) -> str | None:
    """The column that `options` name, one of `ID_NAMES`, or a first column such as `paper_id`."""
    if options.is_set("id_column"):
        return table.require_column(options.id_column or "")
    first = table.columns[0] if table.columns and table.has_header else ""
    return table.find_column(*ID_NAMES) or (first if re.search(r"(?:[_ ][iI][dD]|[a-z]I[dD])$", first) else None)


class NodeTable(ColumnMapping):
    """With `has_relations`, a single unmapped column is the text. `label_role` says what `label` holds."""

    kind = "nodes"

    def __init__(self, table: Table, options: ReadOptions, *, has_relations: bool, label_role: LabelRole) -> None:
        super().__init__(table, options)
        advice = ": pass --id-column, or --node-columns if the first row is no header"
        ids = find_id_column(table, options) or table.require_column("id" if table.has_header else "1", advice)
        self.set_field("id", Template.from_columns(ids))
        self.resolve_field("label", "label_column", *(["label"] if label_role == "class" else []))
        self.resolve_split("split_column")
        self.resolve_field("part", "graph_column", "graph")
        # Beside triples, as in KGX, a category is a type. A label column is never a type, which would reveal it.
        types = [*_TYPE_NAMES, *["label"] * (label_role == "type"), *["category"] * has_relations]
        types = [name for name in types if table.find_column(name) != (self.get_column("label") or "")]
        self.resolve_field("type", "node_type", *types)
        if (space := get_id_space(ids)) and not options.is_set("node_type"):
            self.fields["type"] = Template((space,))
        if options.is_set("text"):
            self.resolve_field("text", "text", is_text=True)
        else:
            self._resolve_text(has_relations)
        self._check_for_leak()
        self._resolve_display_name()

    def _resolve_text(self, has_relations: bool) -> None:
        table = self.table
        unmapped = [name for name in table.columns if name and name not in map(self.get_column, self.fields)]
        names = map(table.find_column, ("text",) if table.find_column("text") else _TEXT_NAMES)
        columns = [name for name in names if name and name != self.get_column("label")]
        if not columns and (fallback := table.find_column(*_FALLBACK_TEXT_NAMES)):
            columns = [fallback]
        if not columns and (label := table.find_column("label")) and self._is_name(label):
            columns = [label]
        if not columns and len(unmapped) == 1 and (has_relations or not table.has_header):
            columns = unmapped
        if columns and fold_name(columns[0]) in ("description", "desc", "definition") and self._has_names_as_ids():
            columns.insert(0, str(self.get_column("id")))
        if not columns and unmapped and self._has_names_as_ids() and not any(map(self._is_prose, unmapped)):
            columns = [str(self.get_column("id"))]
        if columns:
            self.fields["text"] = Template.from_columns(*columns)
        elif unmapped or self.has_field("label"):
            table.require_column("text", ": pass --text with the columns that describe a node, or with the id column")

    def _resolve_display_name(self) -> None:
        """Use columns with conventional names, or else the first column of the text if it is the id or a label."""
        table, text_columns = self.table, self.fields["text"].columns if "text" in self.fields else ()
        reserved = {self.get_column(field) for field in ("label", "split", "part", "type")}
        available = [name for name in table.columns if name not in reserved and table.has_header]
        entity = self.fields.get("type", Template(("",))).constant or strip_key_suffix(str(self.get_column("id")))
        columns = find_name_columns(entity, available, text_columns, table.sample_text_column)
        name_columns = (self.get_column("id"), table.find_column("label"), table.find_column(*_FALLBACK_TEXT_NAMES[:2]))
        if columns := columns or [name for name in text_columns[:1] if name in name_columns]:
            self.fields["display_name"] = Template(("", *[" "] * (len(columns) - 1), ""), tuple(columns))

    def _is_prose(self, column: str) -> bool:
        return any(" " in value or not value.isascii() for value in self.table.sample_text_column(column))

    def _has_names_as_ids(self) -> bool:
        """Whether most ids are words, unlike `n7`, `Q42` or a UUID."""
        ids = self.table.sample_text_column(str(self.get_column("id")))
        return 2 * sum(len(value) > 1 and not re.search(r"\d|://", value) for value in ids) > len(ids)

    def _is_name(self, label: str) -> bool:
        """Whether the column `label` holds node names, as in Gephi and yEd, rather than classes."""
        if label != self.get_column("label"):
            return True
        values = list(filter(None, *self.table.sample_values(label)))
        return not self.options.is_set("label_column") and len(set(values)) > _MIN_DISTINCT_FRACTION * len(values)

    def _check_for_leak(self) -> None:
        label, text = self.get_column("label"), self.fields.get("text")
        if label is None or text is None or fold_name(label) not in map(fold_name, text.columns):
            return
        if len(text.columns) > 1 or not self._is_name(label):
            raise GofaError(
                f"the text uses the label column {label!r}, which would leak every answer; "
                "if that column holds no classes, say so with --label-column ''"
            )
        del self.fields["label"]

    def transform_batch(self, batch: pa.Table) -> pa.Table:
        if "edge" in batch.column_names:  # in a table of nodes and edges, this field is empty for nodes
            batch = batch.filter(pc.equal(cast_to_text(batch["edge"]), ""))
        if "display_name" in batch.column_names:
            names = pc.replace_substring_regex(cast_to_text(batch["display_name"]), '^"([^"]+)"$', r"\1")
            batch = set_columns(batch, display_name=names)
            if "text" in batch.column_names and not self.options.is_set("text"):
                texts = cast_to_text(batch["text"])
                batch = set_columns(batch, text=pc.if_else(pc.equal(texts, ""), names, texts))
        if "type" in batch.column_names:  # Neo4j's exports put a colon before each label
            batch = set_columns(batch, type=pc.utf8_ltrim(cast_to_text(batch["type"]), ":"))
        return batch
