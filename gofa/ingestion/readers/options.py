"""Reader options, from `gofa prepare`, from keyword arguments or from a YAML file."""

import codecs
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeAlias

from gofa.errors import GofaError
from gofa.graphs.building.builder import UnknownNodes
from gofa.graphs.building.labels import LabelKind
from gofa.graphs.building.rows import abbreviate
from gofa.graphs.storage import StoredGraph
from gofa.ingestion.readers.text_files import UTF8, open_file

Location: TypeAlias = str | Path
TableEntries: TypeAlias = Location | Mapping[str, Any] | Sequence[Location | Mapping[str, Any]] | None
TextSpec: TypeAlias = str | Sequence[str] | None

LAYOUT_OPTIONS = ("encoding", "separator", "quotes", "header", "columns", "skip_rows", "pad_rows", "null_values")
_PROPERTY_OPTIONS = ("properties", "decimal_comma", "day_first")
NODE_OPTIONS = ("text", "node_type", "label_column", "split_column", "graph_column", "labels", "graphs", "encoding")
NODE_OPTIONS += ("label_kind", "label_separator", "merge_nodes", *_PROPERTY_OPTIONS)  # type: ignore[assignment]
EDGE_OPTIONS = ("edge_text", "relation", "edge_split_column", "directed", "inverse", "unknown_nodes")
KEY_OPTIONS = ("id_column", "source_column", "target_column")
_ENDPOINT_OPTIONS = ("source_type", "target_type", "source_text", "target_text")
TABLE_OPTIONS = (*NODE_OPTIONS, *EDGE_OPTIONS, *LAYOUT_OPTIONS, *_ENDPOINT_OPTIONS, "nodes", "edges", "format")
TABLE_OPTIONS += ("node_columns", *KEY_OPTIONS)  # type: ignore[assignment]

# Maps the keys of a table's entry to the options that they override for that table.
_ENTRY_KEYS = {
    "nodes": {"id": "id_column", "text": "text", "type": "node_type", "label": "label_column", "split": "split_column"},
    "edges": {"source": "source_column", "target": "target_column", "text": "edge_text", "split": "edge_split_column"}
    | {name: name for name in ("relation", *_ENDPOINT_OPTIONS)},
}
_SHARED_KEYS = {"graph": "graph_column"} | {name: name for name in (*LAYOUT_OPTIONS, *_PROPERTY_OPTIONS)}
_CALL_OPTIONS = {"out", "root", "writer", "inherited"}
_TABLE_KINDS = ("nodes", "edges", "graphs", "labels")
_BOOLEAN_OPTIONS = ("quotes", "header", "directed", "inverse", "pad_rows", "merge_nodes", "decimal_comma", "day_first")
_TEXT_OPTIONS = ("text", "edge_text", "source_text", "target_text")
_LIST_OPTIONS = (*_TEXT_OPTIONS, "columns", "node_columns", "null_values", "properties")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """A column option holds a name or a 1-based position. A column that is set must exist, "" disables an optional
    one, and at the default value the conventional names are searched.

    A text is a column, several ("title,abstract" or a list), or a template ("{title}: {abstract}"). A type is a name,
    or "{column}". `directed`, `inverse` and `unknown_nodes` are those of `build_graph`; None is the format's default.
    """

    nodes: TableEntries = None
    edges: TableEntries = None
    graphs: TableEntries = None
    labels: TableEntries = None
    format: str | None = None
    root: Location | None = None
    encoding: str = UTF8
    separator: str | None = None
    quotes: bool | None = None
    header: bool | None = None
    columns: TextSpec = None
    node_columns: TextSpec = None
    skip_rows: int = 0
    pad_rows: bool | None = None
    null_values: TextSpec = None
    merge_nodes: bool = False
    id_column: str = "id"
    text: TextSpec = "text"
    node_type: str | None = None
    label_column: str | None = "label"
    label_kind: LabelKind | None = None
    label_separator: str | None = None
    split_column: str | None = "split"
    graph_column: str | None = "graph"
    source_column: str = "source"
    target_column: str = "target"
    source_type: str | None = None
    target_type: str | None = None
    source_text: TextSpec = None
    target_text: TextSpec = None
    edge_text: TextSpec = "text"
    relation: str | None = None
    edge_split_column: str | None = "split"
    directed: bool | None = None
    inverse: bool | None = None
    unknown_nodes: UnknownNodes | None = None
    properties: TextSpec = None
    decimal_comma: bool | None = None
    day_first: bool | None = None
    out: Location | None = None
    inherited: Sequence[str] = ()  # options that an update copied from the graph, and that need not apply
    writer: Callable[..., StoredGraph] | None = None  # replaces `write_graph`

    def with_options(self, options: Mapping[str, Any]) -> "ReadOptions":
        names = [field.name for field in fields(self)]
        if unknown := [name for name in options if name not in names]:
            raise GofaError(f"there is no option {unknown[0]!r}; the options are {', '.join(names)}")
        return replace(self, **{name: _validate_option(name, value) for name, value in options.items()})

    def is_set(self, name: str) -> bool:
        return getattr(self, name) != getattr(ReadOptions, name)

    def check_applicable(self, source_description: str, *applicable_options: str) -> None:
        """Raise `GofaError` if an option other than `out` and `applicable_options` is set."""
        allowed = {*applicable_options, *self.inherited, "out", "writer", "inherited"}
        for field in fields(self):
            if self.is_set(field.name) and field.name not in allowed:
                raise GofaError(f"the option {field.name} does not apply to {source_description}")

    def get_reusable_options(self) -> dict[str, Any]:
        """The set options that describe columns rather than locations. A graph stores them for its updates."""
        excluded = (*_TABLE_KINDS, *_CALL_OPTIONS, "format")
        return {name: value for name, value in vars(self).items() if name not in excluded and self.is_set(name)}

    def reset_edge_layout(self) -> "ReadOptions":
        """The options for other tables than the edge table, which `header`, `columns` and `skip_rows` describe."""
        return replace(self, header=None, columns=None, skip_rows=0)

    def list_tables(self, kind: str) -> list[tuple[Location, "ReadOptions"]]:
        """The location and options of each table of `kind`: nodes, edges, graphs or labels."""
        keys, tables = _ENTRY_KEYS.get(kind, {}) | _SHARED_KEYS, []
        for entry in _to_list(getattr(self, kind)):
            overrides = dict(entry) if isinstance(entry, Mapping) else {"file": entry}
            if not isinstance(location := overrides.pop("file", None), str | Path):
                raise GofaError(f"each table of {kind} needs a `file`, and {abbreviate(entry)} has none")
            if unknown := [key for key in overrides if key not in keys]:
                raise GofaError(f"a table of {kind} has no key {unknown[0]!r}; the keys are file, {', '.join(keys)}")
            tables.append((location, self.with_options({keys[key]: value for key, value in overrides.items()})))
        return tables

    def get_builder_arguments(self, directed: bool, inverse: bool, unknown_nodes: str = "error") -> dict[str, Any]:
        """Arguments of `build_graph`. The parameters are the format's defaults, which set options override."""
        directed = (directed or bool(self.inverse)) if self.directed is None else self.directed
        inverse = (inverse and directed) if self.inverse is None else self.inverse
        arguments = {"directed": directed, "inverse": inverse, "unknown_nodes": self.unknown_nodes or unknown_nodes}
        return arguments | {name: getattr(self, name) for name in ("out", "label_kind", "label_separator")}


def split_names(names: TextSpec) -> list[str]:
    """The non-empty items of a list or of a comma-separated string."""
    return [name.strip() for name in (names.split(",") if isinstance(names, str) else names or ()) if name.strip()]


def _to_list(tables: TableEntries) -> list[Any]:
    return list(tables) if isinstance(tables, list | tuple) else [] if tables is None else [tables]


def _validate_option(name: str, value: Any) -> Any:
    if (name == "writer" and callable(value)) or (name == "inherited" and isinstance(value, list | tuple)):
        return value
    if name in _TABLE_KINDS:
        return _to_list(value) or None
    if value is None:
        return getattr(ReadOptions, name) if name in (*LAYOUT_OPTIONS, "merge_nodes") else None
    if name in _BOOLEAN_OPTIONS or name == "skip_rows":
        if value not in ((True, False) if name in _BOOLEAN_OPTIONS else range(1 << 16)):
            expected = "true or false" if name in _BOOLEAN_OPTIONS else "a count"
            raise GofaError(f"{name} must be {expected}, not {value!r:.60}")
        return bool(value) if name in _BOOLEAN_OPTIONS else int(value)
    if name in _LIST_OPTIONS and isinstance(value, list | tuple):
        return [_validate_option("a column", item) or "" for item in value]
    if isinstance(value, bool) or not isinstance(value, str | int | Path):
        raise GofaError(f"{name} must be text, not {abbreviate(value)}; in YAML, put quotes around it")
    if name == "encoding":
        try:
            "".encode(codecs.lookup(str(value)).name)
        except (LookupError, ValueError) as error:
            raise GofaError(str(error)) from None
    if name == "separator":
        value = _SEPARATOR_NAMES.get(str(value), str(value))
        if not value or {*value} & {*'"\r\n\0'}:
            raise GofaError(f"the separator cannot be {value!r:.60}")
    return str(value)


def load_yaml_options(path: Path, explicit_options: ReadOptions) -> ReadOptions:
    """Read the YAML file `path`, relative to which its paths resolve. `explicit_options` take precedence."""
    import yaml
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        with open_file(path, UTF8) as file:
            settings = OmegaConf.to_container(OmegaConf.create(file.read()))
    except (yaml.YAMLError, OmegaConfBaseException, AssertionError, RecursionError) as error:
        raise GofaError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(settings, dict) or not settings.keys() & {"nodes", "edges"} or settings.keys() & _CALL_OPTIONS:
        raise GofaError(f"{path} must list its tables under `nodes` and `edges`, and cannot set `out` or `root`")

    def resolve_paths(entry: Any) -> Any:
        if isinstance(entry, dict):
            return entry | {"file": resolve_paths(entry.get("file"))}
        is_local = isinstance(entry, str) and not entry.startswith(("hf://", "~"))
        return path.parent / entry if is_local else entry

    tables = {name: [resolve_paths(entry) for entry in _to_list(settings.get(name))] for name in _TABLE_KINDS}
    names = filter(explicit_options.is_set, vars(explicit_options).keys() - {*explicit_options.inherited})
    overrides = {name: getattr(explicit_options, name) for name in names}
    return explicit_options.with_options({**settings, **tables, **overrides})  # type: ignore[dict-item]
