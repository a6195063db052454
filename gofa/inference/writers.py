"""CSV, JSON Lines and Parquet, each written from a stream of tables."""

import csv
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from gofa.errors import GofaError

Writer = Callable[[Path, pa.Schema, Iterable[pa.Table], Sequence[str]], None]

_ROW_GROUP_BYTES = 16 << 20
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@\uff0d\uff0b\uff1d\uff20]")
_SIGNED_NUMBER = re.compile(r"[-+]\d+(\.\d+)?")


def get_writer(path: Path) -> Writer:
    """Return the writer for the suffix of `path`. It takes a path, the schema, the tables and the job's classes."""
    writers = {".csv": _write_csv, ".jsonl": _write_json_lines, ".parquet": _write_parquet}
    if path.suffix.lower() not in writers:
        raise GofaError(f"the name {path.name!r} must end in {', '.join(writers)}, which selects the format")
    return writers[path.suffix.lower()]


def check_destination(out: Path, overwrite: bool, inputs: Iterable[str | Path | None] = ()) -> None:
    """Raise `GofaError` if `out` has an unknown suffix, may not be replaced, or would damage one of `inputs`."""
    get_writer(out := out.expanduser())
    check_outside_inputs(out, inputs)
    if out.is_dir() or (os.path.lexists(out) and not overwrite):
        raise GofaError(f"{out} exists already: choose another name{'' if out.is_dir() else ', or pass --overwrite'}")


def check_outside_inputs(out: Path, inputs: Iterable[str | Path | None]) -> None:
    """Raise `GofaError` if `out` is one of `inputs`, a table that one of them names, or inside an input directory.

    Entries that are no paths, such as None, lists of ids and names of published graphs, are ignored.
    """
    out = out.expanduser()
    for name in filter(None, inputs):
        if not os.path.exists(os.path.expanduser(name)):  # noqa: PTH110, PTH111  (Path raises on a long list of ids)
            continue
        path = Path(name).expanduser().resolve()
        if path.is_dir():
            if out.resolve().is_relative_to(path):
                raise GofaError(f"{out} is inside the input directory {name}: write it elsewhere")
        elif out.exists() and (out.samefile(path) or _is_listed_in_card(out, path)):
            raise GofaError(f"{out} is an input of this command, and is not replaced: choose another name")


def _is_listed_in_card(out: Path, path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml") and out.name.encode() in path.read_bytes()


def _iterate_rows(tables: Iterable[pa.Table]) -> Iterator[dict[str, Any]]:
    for table in tables:
        yield from table.to_pylist(maps_as_pydicts="strict")


def _write_json_lines(path: Path, schema: pa.Schema, tables: Iterable[pa.Table], classes: Sequence[str]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in _iterate_rows(tables))


def _write_parquet(path: Path, schema: pa.Schema, tables: Iterable[pa.Table], classes: Sequence[str]) -> None:
    import pyarrow.parquet as pq

    with pq.ParquetWriter(path, schema) as file:
        group: list[pa.Table] = []
        for table in tables:
            if sum(buffered.nbytes for buffered in group) >= _ROW_GROUP_BYTES:
                file.write_table(pa.concat_tables(group))
                group = []
            group.append(table)
        file.write_table(pa.concat_tables(group))


def _write_csv(path: Path, schema: pa.Schema, tables: Iterable[pa.Table], classes: Sequence[str]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        # Quotes keep a text whole in a spreadsheet that also splits cells at semicolons.
        lines, has_header = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC), False
        for cells in (_flatten_row(row, classes) for row in _iterate_rows(tables)):
            if not has_header:
                lines.writerow(cells)
                has_header = True
            lines.writerow(escape_formula(cell) if isinstance(cell, str) else cell for cell in cells.values())
        if not has_header:
            lines.writerow(schema.names)


def _flatten_row(row: dict[str, Any], classes: Sequence[str]) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for name, value in row.items():
        if name == "vector":
            cells |= {f"v{index}": number for index, number in enumerate(value)}
        elif name == "probabilities" and classes:
            cells |= {f"probability: {label}": value.get(label) for label in classes}
        elif isinstance(value, dict):
            cells[name] = json.dumps(value, ensure_ascii=False) if value else ""
        else:
            cells[name] = " | ".join(value) if isinstance(value, list) else value
    return cells


def escape_formula(cell: str) -> str:
    """Prefix an apostrophe to a cell that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell) else cell


def unescape_formula(cell: str) -> str:
    """Invert `escape_formula`."""
    return cell[1:] if escape_formula(cell[1:]) == cell and cell else cell
