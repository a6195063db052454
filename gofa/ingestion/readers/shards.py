"""Resolves a location (file, sheet, directory, glob pattern or Hub data set) to a list of shards."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from gofa.errors import GofaError
from gofa.graphs.building.rows import SPLIT_ALIASES
from gofa.graphs.storage import SPLITS
from gofa.ingestion.readers import hub
from gofa.ingestion.readers.arrow_tables import IPC_EXTENSIONS, iter_arrow_records, make_parquet_reader, open_arrow_file
from gofa.ingestion.readers.delimited import open_delimited
from gofa.ingestion.readers.headers import NUM_LEADING_ROWS, HeaderSpec
from gofa.ingestion.readers.json_paths import iter_records, select_path, wrap_json_records
from gofa.ingestion.readers.json_tables import open_json_table
from gofa.ingestion.readers.options import Location, ReadOptions
from gofa.ingestion.readers.records import wrap_records
from gofa.ingestion.readers.sheets import SHEET_EXTENSIONS, open_sheet, read_workbook
from gofa.ingestion.readers.tables import Table, decode_classes
from gofa.ingestion.readers.text_files import get_extension, read_json_records
from gofa.ingestion.readers.unsupported import check_supported

_JSON_EXTENSIONS, _ARROW_EXTENSIONS = (".json", ".jsonl", ".ndjson", ".cyjs"), (".parquet", ".pq", *IPC_EXTENSIONS)
_TEXT_EXTENSIONS = (".csv", ".tsv", ".txt", ".edges", ".edgelist", ".cites", ".mtx")
_TABLE_EXTENSIONS = (*_TEXT_EXTENSIONS, *_JSON_EXTENSIONS, *_ARROW_EXTENSIONS, *SHEET_EXTENSIONS)
_IGNORED_NAME = re.compile(r"readme|licen[cs]e|dataset_info|dataset_dict|state\.json|cache-\w+\.arrow|\.|~\$", re.I)


@dataclass(frozen=True)
class Shard:
    """An unopened table. `names` are its path components and sheet name, or its configuration and split.

    `records(encoding)` yields numbered rows with their nested values. It is None for delimited text and sheets.
    """

    origin: str
    names: tuple[str, ...]
    open_table: Callable[[ReadOptions, HeaderSpec], Table]
    records: Callable[[str], Iterator[tuple[int, dict[str, Any]]]] | None = None
    is_sheet: bool = False

    def read_records(self, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
        if self.records is None:
            raise GofaError(f"{self.origin} cannot hold lists: save it as JSON, JSON Lines or Parquet")
        return self.records(encoding)

    def describe_unused(self, used: Collection[str], options: ReadOptions) -> str:
        """A message suffix that lists the keys of the leading records which are not in `used`."""
        leading_records = islice(self.read_records(options.encoding), NUM_LEADING_ROWS)
        return wrap_records(leading_records, self.origin).describe_unused([*used])

    def is_named(self, *words: str) -> bool:
        return any(re.split("[^a-z]", name.lower())[0] in words for name in self.names)

    @property
    def split(self) -> str | None:
        """The split in the innermost name that mentions one; None if that name mentions several."""
        for name in reversed(self.names):
            if codes := {SPLIT_ALIASES.get(word, -1) for word in re.findall("[a-z]+", name.lower())} - {-1}:
                return SPLITS[max(codes)] if len(codes) == 1 else None
        return None


def find_shards(location: Location) -> list[Shard]:
    if (files := hub.find_declared_files(location)) is not None:
        shards = [shard for file in files for shard in _make_declared_shards(file)]
    else:
        shards = _find_local_shards(hub.resolve_path(location))
    return sorted(shards, key=lambda shard: (*SPLITS, None).index(shard.split))


def _make_declared_shards(file: hub.DataFile) -> Iterator[Shard]:
    """Read `file` like any other, with the column names, separator, JSON field and class names that its card gives."""
    settings = {"separator": file.settings.get("sep") or file.settings.get("delimiter")}
    settings["columns"] = file.settings.get("column_names") or file.settings.get("names")
    defaults = {name: value for name, value in settings.items() if value}

    def open_table(shard: Shard, options: ReadOptions, spec: HeaderSpec) -> Table:
        options = options.with_options({name: value for name, value in defaults.items() if not options.is_set(name)})
        return decode_classes(shard.open_table(options, spec), file.settings["class_names"])

    json_path = file.settings.get("field")
    for shard in _find_local_shards(Path(f"{file.path}#{json_path}") if json_path else file.path):
        yield replace(shard, names=(file.configuration, file.split), open_table=partial(open_table, shard))


def _make_json_shard(path: Path, json_path: str) -> Shard:
    origin = f"{path}#{json_path}"

    def read_records(encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
        values = [select_path(record, json_path, origin) for _, record in read_json_records(path, encoding)]
        return enumerate((record for value in values for record in iter_records(value, origin)), 1)

    def open_table(options: ReadOptions, _: HeaderSpec) -> Table:
        return wrap_json_records([record for _, record in read_records(options.encoding)], origin, options)

    return Shard(origin, (json_path,), open_table, read_records)


def _find_local_shards(path: Path) -> list[Shard]:
    workbook, _, sheet = str(path).rpartition("#")
    if not path.exists() and get_extension(Path(workbook)) in SHEET_EXTENSIONS:
        sheets = _find_local_shards(Path(workbook))
        if not (matches := [shard for shard in sheets if shard.names[-1] == sheet]):
            raise GofaError(f"{workbook} has no sheet {sheet!r}, only {[shard.names[-1] for shard in sheets]}")
        return [replace(shard, names=shard.names[-1:]) for shard in matches]
    if not path.exists() and get_extension(Path(workbook)) in _JSON_EXTENSIONS and Path(workbook).is_file():
        return [_make_json_shard(Path(workbook), sheet)]
    if path.is_dir():
        files = [file for file in path.rglob("*") if get_extension(file) in _TABLE_EXTENSIONS and file.is_file()]
        files = [file for file in files if not any(map(_IGNORED_NAME.match, file.relative_to(path).parts))]
    else:
        files = [path] if path.exists() else list(path.parent.glob(path.name)) if "*" in path.name else []
    root = path if path.is_dir() else path.parent
    shards = [shard for file in sorted(files) for shard in _make_file_shards(file, file.relative_to(root).parts)]
    if not shards:
        raise GofaError(f"{path} holds no tables" if path.exists() else f"{path} does not exist")
    return shards


def _make_file_shards(path: Path, names: tuple[str, ...]) -> list[Shard]:
    origin, extension = str(path), get_extension(path)
    if not path.is_file():
        raise GofaError(f"{path} is not a regular file")

    if extension in SHEET_EXTENSIONS:
        sheets = {name: partial(open_sheet, f"{path}#{name}", rows) for name, rows in read_workbook(path).items()}
        return [Shard(f"{path}#{name}", (*names, name), opener, is_sheet=True) for name, opener in sheets.items()]
    if extension in _ARROW_EXTENSIONS:
        read_batches = make_parquet_reader(path)
        return [Shard(origin, names, lambda *_: open_arrow_file(path), lambda _: iter_arrow_records(read_batches))]
    if extension in _JSON_EXTENSIONS:
        records = partial(read_json_records, path, parsed=[])
        return [Shard(origin, names, lambda options, _: open_json_table(path, options.encoding, records), records)]
    check_supported(path)
    return [Shard(origin, names, partial(open_delimited, path))]


def select_table_shards(shards: list[Shard], *words: str) -> list[Shard]:
    """The shards of a location that must be one table. In a workbook, the sheet whose name is in `words`."""
    sheets = [shard for shard in shards if shard.is_sheet]
    unqualified = [replace(shard, names=shard.names[-1:]) for shard in sheets]
    if len({shard.names[:-1] for shard in sheets}) == len(sheets) or all(shard.split for shard in unqualified):
        return shards
    if matches := [shard for shard in unqualified if shard.is_named(*words)]:
        return matches
    raise GofaError(f"there are several sheets; name the one to read: {', '.join(shard.origin for shard in sheets)}")


def infer_shard_splits(shards: Sequence[Shard], *, is_questions: bool = False) -> list[str | None]:
    """Each shard's split by its name, if the names hold several splits: the Hub names a single split "train".

    With `is_questions`, a single val or test file keeps its split too.
    """
    splits = [shard.split for shard in shards]
    if len(set(splits) - {None}) < 2:
        return splits if is_questions and "train" not in splits else [None] * len(shards)
    if None in splits:
        origin = shards[splits.index(None)].origin
        raise GofaError(f"{origin} is among train, val and test files, but its name has no split")
    return splits
