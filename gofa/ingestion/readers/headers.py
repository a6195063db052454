"""Finds the first row of a table in a text file or sheet, and decides whether it is a header."""

from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import takewhile
from typing import Literal, NamedTuple

from gofa.errors import GofaError
from gofa.graphs.building.rows import abbreviate
from gofa.ingestion.readers.options import ReadOptions
from gofa.ingestion.readers.tables import Table, fold_name, get_aliases, is_number

NUM_LEADING_ROWS = 100
_MAX_TITLES = 3


class HeaderSpec(NamedTuple):
    """A row with all the names of one of `headers` is the header. `on_ambiguous` handles any other first row."""

    headers: Collection[Collection[str]]
    on_ambiguous: Literal["header", "data", "refuse"] = "header"


class LeadingRow(NamedTuple):
    number: int
    cells: list[str]

    @property
    def nonempty_cells(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def is_possible_title(self) -> bool:
        """Whether the row is a single count, or a phrase that a spreadsheet may have padded with empty cells."""
        text = self.cells[0]
        is_title = len(self.cells) == 1 if text.isdecimal() else " " in text and not text[:1].isdigit()
        return is_title and self.nonempty_cells == [text]

    @property
    def names(self) -> set[str]:
        return {name for cell in self.nonempty_cells if not is_number(cell) for name in get_aliases(cell)}


# Takes the first row and whether it is a header. The table's columns are named "1", "2" and so on.
TableFactory = Callable[[LeadingRow, bool], Table]


def find_table(
    origin: str, rows: list[LeadingRow], make_table: TableFactory, options: ReadOptions, spec: HeaderSpec
) -> Table:
    """Locate the table among `rows`, the leading rows that are neither empty nor comments."""
    if not rows:
        raise GofaError(f"{origin} is empty")
    headers = [{fold_name(name) for name in names} for names in spec.headers]
    candidates = [] if options.header is False else [row for row in rows if _is_header_candidate(row, rows)]
    full_match = next((row for row in candidates if any(names <= row.names for names in headers)), None)
    partial_match = next((row for row in candidates if any(names & row.names for names in headers)), None)
    first = full_match or (partial_match if partial_match and _is_widest(partial_match, rows) else _skip_titles(rows))
    # pandas numbers the columns of a frame without names, and leaves the header of its index empty.
    has_index = len(first.cells) > 2 and first.cells == ["", *map(str, range(len(first.cells) - 1))]
    has_header = True if (full_match or has_index) and options.header is None else options.header
    if has_header is None:
        on_ambiguous = "data" if options.columns else spec.on_ambiguous
        is_named = first is partial_match
        has_header = on_ambiguous == "header" or _is_header(first, make_table(first, False), is_named, on_ambiguous)
    table = make_table(first, has_header)
    position = f"header in row {first.number}" if has_header else f"no header, from row {first.number}"
    table = replace(table, layout=", ".join(filter(None, [table.layout, position])))
    if not has_header and (titles := [row for row in rows if row.number < first.number]):
        _check_titles(titles, first, table)
        table.left_out["title rows above a table without a header"] = len(titles)
    if options.columns or not has_header:
        return apply_column_names(table, options)
    unindexed = replace(table, columns=table.columns[1:], has_header=False)
    return unindexed if has_index else table.rename_columns(first.cells)


def _check_titles(titles: list[LeadingRow], first: LeadingRow, table: Table) -> None:
    """Where spaces separate the columns, a phrase cannot be told from a data row with another number of words."""
    for title in titles if table.layout.startswith("split at spaces") else ():
        words = title.cells[0].split()
        if len(words) > 1 and (not all(map(is_number, first.cells)) or all(map(is_number, words[1:]))):
            raise GofaError(
                f"{table.origin}, row {title.number}: {abbreviate(title.cells[0])} has {len(words)} fields, not "
                f"{len(first.cells)}. Separate the columns by tabs or, for a title, pass --skip-rows {title.number}"
            )


def _is_header_candidate(row: LeadingRow, rows: list[LeadingRow]) -> bool:
    """Titles may precede a header, but rows of the same width may not: `head, opposite of, tail` is then data."""
    cells = row.nonempty_cells
    num_similar = sum(len(above.nonempty_cells) == len(cells) for above in rows if above.number < row.number)
    return (len(set(cells)) > 1 and num_similar <= (2 if len(cells) == 2 else 0)) or row is rows[0]


def _skip_titles(rows: list[LeadingRow]) -> LeadingRow:
    """The first row after any titles or counts: single cells above rows that all have several."""
    titles = list(takewhile(lambda row: row.is_possible_title, rows))
    below = rows[len(titles) :]
    return below[0] if below and len(titles) <= _MAX_TITLES and all(len(row.cells) > 1 for row in below) else rows[0]


def _is_widest(row: LeadingRow, rows: list[LeadingRow]) -> bool:
    return all(len(above.nonempty_cells) < len(row.nonempty_cells) for above in rows if above.number < row.number)


def _is_header(first: LeadingRow, table: Table, has_known_name: bool, on_ambiguous: str) -> bool:
    """Column names are not numbers, and do not recur among the values."""
    below = [set(values[1:]) - {""} for values in table.sample_values(*table.columns)]
    cells = first.nonempty_cells
    if any(map(is_number, cells)) or any(cell in values for cell, values in zip(first.cells, below, strict=False)):
        return False
    is_repeated = not set(cells).isdisjoint(set().union(*below))
    is_above_numbers = any(values and all(map(is_number, values)) for values in below)
    if is_above_numbers or (has_known_name and len(set(cells)) == len(cells) and not is_repeated):
        return True
    if on_ambiguous == "data" or is_repeated or len(cells) == 1:
        return False
    raise GofaError(
        f"{table.origin}, row {first.number}: {abbreviate(cells)} may be a header or data: pass --header or --no-header"
    )


def apply_column_names(table: Table, options: ReadOptions) -> Table:
    """Rename the leading columns of `table` to `options.columns`; without that option it has no header."""
    if not options.columns:
        return replace(table, has_header=False)
    names = options.columns.split(",") if isinstance(options.columns, str) else options.columns
    if len(names) > len(table.columns):
        raise GofaError(f"{table.origin} has {len(table.columns)} columns, but {len(names)} names are given for them")
    return table.rename_columns([*(name.strip() for name in names), *table.columns[len(names) :]])
