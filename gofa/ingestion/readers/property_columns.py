"""Selects the columns that become typed properties of nodes and edges."""

import re
from collections.abc import Iterator, Sequence

from gofa.errors import GofaError
from gofa.graphs.properties import PROPERTY_PREFIX, RAW_PROPERTY_PREFIX
from gofa.ingestion.readers.column_mapping import ColumnMapping, Template
from gofa.ingestion.readers.options import split_names
from gofa.ingestion.readers.tables import Table, get_aliases
from gofa.ingestion.readers.value_formats import find_converters

_DATE_OPTIONS, _NUMBER_OPTIONS = "--day-first or --month-first", "--decimal-point or --decimal-comma"
_VECTOR = re.compile(r"\[?\s*(?:[-+\d]*\.[-\de]+[,;\s]+){15}")


def name_property_field(column: str, is_raw: bool = True) -> str:
    """The builder's column for the property `column`. The builder infers the type of a raw one, and reserves `#`."""
    return (RAW_PROPERTY_PREFIX if is_raw else PROPERTY_PREFIX) + (re.sub("^#", "num", column) or "unnamed")


def add_property_fields(mappings: Sequence[ColumnMapping]) -> Iterator[str]:
    """Map the columns that the options `properties` and `text` name, and yield remarks on their formats.

    Raises `GofaError` for a name that no table has, for the label column, and for an ambiguous format.
    """
    requested, resolved = set(), set()
    for mapping in (mapping for mapping in mappings if mapping.has_properties):
        table, options, names = mapping.table, mapping.options, split_names(mapping.options.properties)
        matches = {name: column for name in names if (column := table.find_column(name))}
        columns = _list_all_columns(mapping) if names == ["all"] else [*matches.values()]
        requested |= set() if names == ["all"] or "properties" in options.inherited else {*names}
        resolved |= {*matches}
        has_text_option = mapping.kind == "nodes" and options.is_set("text") and "text" in mapping.fields
        samples = _sample_columns(table, [*(mapping.fields["text"].columns if has_text_option else ()), *columns])
        for column, sample in samples.items():
            if column == mapping.get_column("label"):
                raise GofaError(f"the property {column!r} would leak the labels; pass --label-column '' to keep it")
            name = column.partition(":")[0]  # `price:float` is the property `price`
            field = name_property_field(name if name.casefold() in get_aliases(column) else column)
            mapping.fields[field] = Template.from_columns(column)
            mapping.normalized_fields.append(field)
            if len(converters := find_converters(sample, options)) == 1:
                ((description, mapping.converters[field]),) = converters.items()
                yield f"{table.origin}: {column!r} holds {description}"
            elif converters and column in columns:
                advice = _DATE_OPTIONS if "dates" in min(converters) else _NUMBER_OPTIONS
                formats = f"{column!r} could hold {' or '.join(converters)}, as in {max(sample, key=len)!r}"
                raise GofaError(f"{table.origin}: {formats}: pass {advice}")
    if missing := requested - resolved:
        raise GofaError(f"no table of nodes or edges has the column {min(missing)!r}, which --properties names")


def _sample_columns(table: Table, columns: Sequence[str]) -> dict[str, list[str]]:
    """The leading values of each of `columns`; none for a column of nested values."""
    try:
        return dict(zip(columns, table.sample_values(*columns), strict=True)) if columns else {}
    except GofaError:
        return {name: table.sample_text_column(name) for name in columns}


def _list_all_columns(mapping: ColumnMapping) -> list[str]:
    """The columns without another role, except nested values and embeddings."""
    is_node_table, table = mapping.kind == "nodes", mapping.table
    descriptive = ("text", "display_name") if is_node_table else ()
    used = [name for field, value in mapping.fields.items() if field not in descriptive for name in value.columns]
    columns = table.list_unused([*used, "text", *(() if is_node_table else mapping.used_elsewhere)])
    samples = _sample_columns(table, columns).items()
    return [name for name, values in samples if values and not _VECTOR.match(next(filter(None, values), ""))]
