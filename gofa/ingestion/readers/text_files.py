"""Opens input files, gzipped or not, and parses JSON and JSON Lines."""

import gzip
import json
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from gofa.errors import GofaError
from gofa.graphs.building.rows import abbreviate
from gofa.progress import show_progress

UTF8 = "utf-8-sig"
MAX_LINE_CHARACTERS = 1 << 28
MAX_DOCUMENT_CHARACTERS = 1 << 30
_BLOCK_CHARACTERS = 1 << 16


def get_extension(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def open_file(path: Path, encoding: str | None) -> Iterator[IO[Any]]:
    """Open `path` as text, or as bytes if `encoding` is None. Decoding and gzip errors become `GofaError`."""
    opener: Any = gzip.open if is_gzipped(path) else open
    try:
        with opener(path, "rt" if encoding else "rb", encoding=encoding) as file:
            yield file
    except UnicodeError as error:
        raise GofaError(f"{path} can't be decoded ({error}): save it as UTF-8, or name its --encoding") from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise GofaError(f"{path} is not a valid gzip file: {error}") from error


def read_line(file: IO[str], path: Path) -> str:
    line = file.readline(MAX_LINE_CHARACTERS)
    if len(line) == MAX_LINE_CHARACTERS:
        raise GofaError(f"{path} has a line that is longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
    return line


def _build_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise GofaError(f"the key {abbreviate(Counter(key for key, _ in pairs).most_common(1)[0][0])} is repeated")
    return fields


# Numbers keep their spelling, because they may be ids. NaN is how pandas writes a missing value.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: None, object_pairs_hook=_build_unique_dict
)


def _decode_json(text: str, path: Path, first_line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        line, near = first_line + error.lineno - 1, abbreviate(text[max(error.pos - 20, 0) : error.pos + 20])
        raise GofaError(f"{path}, line {line}: not valid JSON near {near}: {error.msg}") from error
    except RecursionError:
        raise GofaError(f"{path}, line {first_line}: the JSON is nested too deeply") from None
    except GofaError as error:
        raise GofaError(f"{path}, in the JSON from line {first_line}: {error}") from None


def _decode_json_lines(lines: dict[int, str], path: Path) -> Iterator[tuple[int, Any]]:
    """Decoding `lines` as one array is twice as fast. They are decoded separately only to locate an error."""
    with suppress(ValueError, RecursionError):
        if len(values := _DECODER.decode(f"[{','.join(lines.values())}]")) == len(lines):
            return zip(lines, values, strict=True)
    return ((row, _decode_json(line.rstrip(), path, row)) for row, line in lines.items())


def read_json_records(path: Path, encoding: str, parsed: list | None = None) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the numbered objects of a JSON Lines file, a JSON array, or a single JSON object.

    A single JSON value is parsed whole. `parsed`, initially an empty list, caches it across calls.
    """
    values = enumerate(parsed, 1) if parsed else _read_json_values(path, encoding, [] if parsed is None else parsed)
    for row, record in values:
        if not isinstance(record, dict):
            raise GofaError(f"{path}, row {row}: {abbreviate(record)} is not a JSON object")
        yield row, record


def _read_json_values(path: Path, encoding: str, parsed: list[Any]) -> Iterator[tuple[int, Any]]:
    with open_file(path, encoding) as file:
        numbered = enumerate(iter(lambda: read_line(file, path), ""), 1)
        lines = ((number, line) for number, line in numbered if not line.isspace())
        number, first_line = next(lines, (0, ""))
        if not first_line:
            raise GofaError(f"{path} is empty")
        if _is_one_object(first_line):
            yield number, _decode_json(first_line.rstrip(), path, number)
            while block := file.read(_BLOCK_CHARACTERS) + read_line(file, path):
                rows = block.removesuffix("\n").split("\n")
                nonblank = {row: line for row, line in enumerate(rows, number + 1) if line.strip()}
                yield from _decode_json_lines(nonblank, path)
                number += len(rows)
            return
        rest = file.read(MAX_DOCUMENT_CHARACTERS)
        if len(rest) == MAX_DOCUMENT_CHARACTERS:
            raise GofaError(f"{path} exceeds the limit of {len(rest):,} characters for one JSON value: use JSON Lines")
        with show_progress(f"Reading {path.name}"):
            document = _decode_json(first_line + rest, path, number)
    is_edge_list = isinstance(document, list) and document and isinstance(document[0], list)
    parsed += [{"edges": document}] if is_edge_list else document if isinstance(document, list) else [document]
    yield from enumerate(parsed, 1)


def _is_one_object(line: str) -> bool:
    try:
        return line.lstrip().startswith("{") and isinstance(json.loads(line, parse_int=str), dict)
    except (ValueError, RecursionError):
        return False
