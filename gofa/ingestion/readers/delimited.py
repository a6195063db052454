"""Delimited text, parsed by DuckDB. Every value is a string, and rows are numbered as in a spreadsheet.

DuckDB's sniffer is disabled: it skips rows that do not fit its guess, and treats apostrophes as quotes.
"""

import csv
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.errors import GofaError
from gofa.graphs.building.rows import MAX_TEXT_CHARACTERS, abbreviate, attach_origin
from gofa.ingestion.readers.headers import NUM_LEADING_ROWS, HeaderSpec, LeadingRow, find_table
from gofa.ingestion.readers.options import ReadOptions
from gofa.ingestion.readers.tables import Table
from gofa.ingestion.readers.text_files import open_file, read_line

_SEPARATORS = {"\t": "tabs", "|": "bars", ";": "semicolons", ",": "commas", " ": "spaces"}
_COMMENT = r"[#%]+(?: .*)?$"
_FIRST_BLOCK_CHARACTERS, _BLOCK_CHARACTERS = 1 << 18, 1 << 22
_SPARE_COLUMNS = 2  # for separators at the end of a row
# A white-space character that does not occur in text. It preserves empty lines and escapes a following quote.
_SENTINEL = "\x1e"
_QUERY = (
    "FROM read_csv($path, columns = $columns, delim = $separator, quote = $quote, escape = $quote, new_line = '\\n', "
    "buffer_size = $size, max_line_size = $size, auto_detect = false, header = false, nullstr = chr(0), "
    "null_padding = true, parallel = false, compression = 'none')"
)


def open_delimited(path: Path, options: ReadOptions, spec: HeaderSpec) -> Table:
    lines = list(islice(_read_leading_lines(path, options), NUM_LEADING_ROWS))
    pairs = zip(lines, lines[1:] + lines[-2:][:1], strict=True)  # the last line is compared with the one before
    separators = {number: options.separator or _detect_separator(line, other) for (number, line), (_, other) in pairs}
    rows = [LeadingRow(number, _split_line(line, separators[number], options.quotes)) for number, line in lines]

    def make_table(first: LeadingRow, has_header: bool) -> Table:
        file = _DelimitedFile(path, options, separators[first.number], first, has_header)
        layout = f"split at {_SEPARATORS.get(file.separator, repr(file.separator))}" if len(first.cells) > 1 else ""
        columns = [str(position + 1) for position in range(len(first.cells))]
        return Table(str(path), columns, file.read, layout=layout, left_out=file.left_out)

    return find_table(str(path), [row for row in rows if row.nonempty_cells], make_table, options, spec)


def _read_leading_lines(path: Path, options: ReadOptions) -> Iterator[tuple[int, str]]:
    with open_file(path, options.encoding) as file:
        has_size_line = False
        for number, line in enumerate(iter(lambda: read_line(file, path), ""), 1):
            has_size_line |= number == 1 and line.lstrip("%").startswith("MatrixMarket") and not options.skip_rows
            is_comment = line[0] in "#%" and (re.match(_COMMENT, line) or not re.search("[\t|;,]", line))
            if number > options.skip_rows and not line.isspace() and not is_comment:
                if not has_size_line:
                    yield number, line[: 2 * MAX_TEXT_CHARACTERS]
                has_size_line = False


def _detect_separator(line: str, next_line: str) -> str:
    """The first of tab, bar, semicolon and comma in `line`; else a space, if `next_line` has as many words."""
    line, next_line = (text if "\t" in text else re.sub('"[^"]*"', "x", text) for text in (line, next_line))
    candidates = "\t|;, " if len(line.split()) == len(next_line.split()) > 1 else "\t|;,"
    return next((separator for separator in candidates if separator in line), "\t")


def _get_delimiter(separator: str) -> str:
    return separator if len(separator) == 1 else "\x1f"


def _split_line(line: str, separator: str, quotes: bool | None) -> list[str]:
    csv.field_size_limit(max(csv.field_size_limit(), len(line) + 1))
    quoting: Any = csv.QUOTE_NONE if quotes is False else csv.QUOTE_MINIMAL
    line = _normalize_block(line, separator, quotes).rstrip("\n")
    rows = csv.reader([line], delimiter=_get_delimiter(separator), quoting=quoting, skipinitialspace=separator != " ")
    return [cell.strip() for cell in next(rows)]


def _normalize_block(text: str, separator: str, quotes: bool | None) -> str:
    """With tab, bar or space separators, escape each quote that does not enclose a whole value of one row."""
    if len(separator) > 1:
        text, separator = text.replace(separator, _get_delimiter(separator)), _get_delimiter(separator)
    if separator == " ":
        text = text.replace("\t", " ")
        if text.startswith(" ") or any(spaces in text for spaces in ("  ", "\n ", " \n")):
            text = re.sub(r"(?m)^ +| +$|(?<= ) +", "", text)
    if quotes is not None or separator in ",;" or '"' not in text:
        return text
    end = re.escape(separator)
    value = rf'(?:[^"\n]|"")*+"|(?:[^"{end}]|"")*+"'
    opening = rf'"(?:(?<![^{end}\n]")|(?<=[{end}\n] "))((?:{value})(?= *(?:{end}|\n|\Z)))?'
    return re.sub(opening, lambda match: match[0] if match[1] else f'{_SENTINEL}"', text)


@dataclass
class _DelimitedFile:
    path: Path
    options: ReadOptions
    separator: str
    first: LeadingRow
    has_header: bool
    left_out: dict[str, int] = field(default_factory=dict)

    def read(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        import duckdb

        row, self._num_comments, self._num_padded = self.first.number, 0, 0
        with (
            open_file(self.path, self.options.encoding) as file,
            tempfile.NamedTemporaryFile(prefix="gofa-rows-") as scratch,
            duckdb.connect(config={"threads": 1, "arrow_large_buffer_size": True}) as database,
        ):
            for block in self._read_blocks(file):
                try:
                    cells = self._parse_block(block, database, scratch, row)
                except duckdb.Error as error:
                    raise self._translate_error(str(error), row) from None
                selected = {name: pc.utf8_trim_whitespace(cells[int(name) - 1]) for name in columns}
                is_data = self._validate_rows(cells, selected, row)
                is_data[0] &= not (self.has_header and row == self.first.number)
                table = attach_origin(pa.table(selected), self.path, row + np.arange(len(is_data)))
                yield table if is_data.all() else table.filter(is_data)
                row += len(is_data)
        self.left_out["comment lines and repeated headers among the rows"] = self._num_comments
        self.left_out["rows whose last fields are missing (read as empty)"] = self._num_padded

    def _read_blocks(self, file: IO[str]) -> Iterator[str]:
        """Yield blocks of whole lines with an even number of quotes, so that no quoted value is split."""
        for _ in islice(file, self.first.number - 1):
            pass
        size = _FIRST_BLOCK_CHARACTERS
        while block := file.read(size) + read_line(file, self.path):
            lines, is_quoted, remaining = [block], '"' in block and block.count('"') % 2, 2 * MAX_TEXT_CHARACTERS
            while is_quoted and remaining > 0 and (line := read_line(file, self.path)):
                lines.append(line)
                is_quoted, remaining = line.count('"') % 2 == 0, remaining - len(line)
            yield "".join(lines)
            size = _BLOCK_CHARACTERS

    def _parse_block(self, block: str, database: Any, scratch: IO[bytes], row: int) -> list[pa.ChunkedArray]:
        """The columns of `block`. A missing field is null, and an empty field is ""."""
        if (not self.has_header or self.separator == " ") and ("#" in block or "%" in block):
            block, count = re.subn(f"(?m)^{_COMMENT}", "", block)
            self._num_comments += count
        block = _normalize_block(block if block.endswith("\n") else block + "\n", self.separator, self.options.quotes)
        data = block.encode(errors="replace")
        is_break = np.frombuffer(data, np.uint8) == ord("\n")
        if has_empty_lines := is_break[0] or (is_break[1:] & is_break[:-1]).any():
            data = re.sub(rb"\n(?=\n)", f"\n{_SENTINEL}".encode(), b"\n" + data)[1:]
        scratch.seek(0)
        size = scratch.write(data) + scratch.write(f"{_SENTINEL}\n".encode())
        scratch.truncate()
        scratch.flush()
        settings = {
            "path": scratch.name,
            "columns": {str(position): "VARCHAR" for position in range(len(self.first.cells) + _SPARE_COLUMNS)},
            "separator": _get_delimiter(self.separator),
            "quote": "" if self.options.quotes is False else '"',
            "size": size + 1024,
        }
        table = database.sql(_QUERY, params=settings).to_arrow_table()
        if not len(table) or table[0][-1].as_py() != _SENTINEL:
            raise self._make_error(row + max(len(table) - 1, 0), "a quote is never closed")
        cells = [column[:-1] for column in table.columns]
        return [pc.replace_substring(column, f"\n{_SENTINEL}", "\n") for column in cells] if has_empty_lines else cells

    def _validate_rows(self, cells: list[pa.ChunkedArray], trimmed: dict[str, pa.Array], row: int) -> np.ndarray:
        """A mask of the data rows. Raises `GofaError` for a row with too few or too many fields."""
        names = self.first.cells
        num_required = max(position for position, name in enumerate(names, 1) if name)
        is_short = cells[num_required - 1].is_null()
        position, values = next(iter(trimmed.items()), ("1", cells[0]))
        is_header_value = pc.equal(values, names[int(position) - 1] if self.has_header else "")
        is_long = cells[len(names)].is_valid()
        needs_check = reduce(pc.or_kleene, [is_short, is_long, is_header_value, pc.equal(values, "")])
        is_data, rows = np.ones(len(values), bool), np.flatnonzero(_to_numpy(needs_check.fill_null(True)))
        if not len(rows):
            return is_data
        texts = [pc.utf8_trim_whitespace(column.take(rows).fill_null("")) for column in cells]
        is_filled = np.stack([pc.binary_length(column).to_numpy() > 0 for column in texts])
        is_malformed = is_filled[len(names) :].any(axis=0) | (is_filled.any(axis=0) & _to_numpy(is_short)[rows])
        is_comment = is_malformed & _to_numpy(pc.match_substring_regex(texts[0], f"^{_COMMENT}"))
        if self.has_header:
            is_comment |= _to_numpy(reduce(pc.and_, map(pc.equal, texts, names))) & (row + rows > self.first.number)
        # Tools that trim white space remove trailing tabs. A lone field is more likely a fragment of a broken row.
        is_padded = is_malformed & ~is_comment & _to_numpy(is_short)[rows]
        is_trimmed = self.separator == "\t" and self.has_header and _to_numpy(cells[1].is_valid())[rows]
        is_padded &= is_trimmed if self.options.pad_rows is None else self.options.pad_rows
        is_malformed &= ~is_padded
        self._num_padded += int(is_padded.sum())
        if (is_malformed & ~is_comment).any():
            index = int(rows[(is_malformed & ~is_comment).argmax()])
            fields = [column[index].as_py() for column in cells if column[index].is_valid]
            line = abbreviate(self.separator.join(fields))
            advice = " (--pad-rows reads missing last fields as empty)" if len(fields) < num_required else ""
            raise self._make_error(row + index, f"{line} has {len(fields)} fields, not {num_required}{advice}")
        self._num_comments += int(is_comment.sum())
        is_data[rows] = is_filled.any(axis=0) & ~is_comment
        return is_data

    def _translate_error(self, message: str, row: int) -> GofaError:
        match = re.search(r"Line: (\d+)\s+(?:Original Line: (.*))?", message)
        number, line = (int(match[1]), (match[2] or "").replace(_SENTINEL, "")) if match else (1, message)
        cause = f"more than {len(self.first.cells)} fields" if "Number of Columns" in message else "a stray quote"
        return self._make_error(row + number - 1, f"{abbreviate(line)} has {cause}")

    def _make_error(self, row: int, message: str) -> GofaError:
        return GofaError(
            f"{self.path}, row {row}: {message}. The table was taken to start in row {self.first.number} (--skip-rows) "
            f'and to be split at {self.separator!r} (--separator); --quotes and --no-quotes say whether " is special'
        )


def _to_numpy(values: pa.Array) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False)
