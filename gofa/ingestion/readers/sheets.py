"""Excel and OpenDocument sheets, read by calamine."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gofa.errors import GofaError
from gofa.ingestion.readers.headers import NUM_LEADING_ROWS, HeaderSpec, LeadingRow, find_table
from gofa.ingestion.readers.options import ReadOptions
from gofa.ingestion.readers.records import format_scalar, wrap_columns
from gofa.ingestion.readers.tables import Table
from gofa.progress import show_progress

SHEET_EXTENSIONS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_workbook(path: Path) -> dict[str, list[LeadingRow]]:
    """The non-empty rows of each non-empty sheet, by sheet name."""
    from python_calamine import CalamineError, CalamineWorkbook, CellError

    def number_rows(cells: list[list[Any]]) -> Iterator[LeadingRow]:
        texts = ([cell.value if isinstance(cell, CellError) else format_scalar(cell) for cell in row] for row in cells)
        return (LeadingRow(number, row) for number, row in enumerate(texts, 1) if any(row))

    try:
        with show_progress(f"Reading {path.name}"), CalamineWorkbook.from_path(str(path)) as workbook:
            opened = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names}
            sheets = {name: sheet.to_python(False, preserve_errors=True) for name, sheet in opened.items()}
    except CalamineError as error:
        raise GofaError(f"{path} is not a valid workbook: {error}") from error
    return {name: rows for name, cells in sheets.items() if (rows := list(number_rows(cells)))}


def open_sheet(origin: str, rows: list[LeadingRow], options: ReadOptions, spec: HeaderSpec) -> Table:
    used = [index for index, cells in enumerate(zip(*(row.cells for row in rows), strict=True)) if any(cells)]
    rows = [LeadingRow(number, cells[used[0] : used[-1] + 1]) for number, cells in rows if number > options.skip_rows]

    def make_table(first: LeadingRow, has_header: bool) -> Table:
        body = [row for row in rows if row.number >= first.number + has_header]
        columns = {str(index + 1): [row.cells[index] for row in body] for index in range(len(first.cells))}
        return wrap_columns(columns, origin, [row.number for row in body])

    return find_table(origin, rows[:NUM_LEADING_ROWS], make_table, options, spec)
