"""Files that list node ids, or pairs of node ids."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from gofa.graphs.building.rows import cast_to_text
from gofa.ingestion.readers.headers import HeaderSpec
from gofa.ingestion.readers.options import ReadOptions
from gofa.ingestion.readers.shards import find_shards, select_table_shards


def read_id_columns(path: Path, headers: Sequence[Sequence[str]]) -> Iterator[list[list[str]]]:
    """Yield batches of the columns of the first matching entry of `headers`, by position if there is no header."""
    for shard in select_table_shards(find_shards(path), *(name for names in headers for name in names)):
        table = shard.open_table(ReadOptions(), HeaderSpec(headers, "data"))
        names = next((names for names in headers if all(map(table.find_column, names))), headers[0])
        if not table.has_header and len(table.columns) == len(names):
            table = table.rename_columns(names)
        for batch in table.select(names):
            yield [cast_to_text(batch[name]).to_pylist() for name in names]
