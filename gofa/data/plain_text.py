"""A file of prose as a graph without edges, for the compressor's tasks."""

from collections.abc import Iterator
from itertools import dropwhile, groupby, islice, pairwise
from pathlib import Path

import pyarrow as pa

from gofa.errors import GofaError
from gofa.graphs import Graph, build_graph
from gofa.graphs.building.rows import attach_origin
from gofa.graphs.splits import hash_splits
from gofa.graphs.strings import STRING, hash_strings
from gofa.ingestion.readers.text_files import get_extension, open_file, read_line

_MAX_WORDS = 256
_BATCH_TEXTS = 1 << 14


def is_plain_text(path: Path) -> bool:
    return get_extension(path) in (".txt", ".md")


def read_plain_text(path: Path) -> Graph:
    """Build a node per paragraph, or per line if `path` has no blank lines. Equal texts get the same split."""

    def iter_batches() -> Iterator[pa.Table]:
        numbered = enumerate(_read_passages(path), 1)
        while batch := list(islice(numbered, _BATCH_TEXTS)):
            texts = pa.array([text for _, text in batch], STRING)
            ids = [str(number) for number, _ in batch]
            yield attach_origin(pa.table({"id": ids, "text": texts, "split": hash_splits(hash_strings(texts))}), path)

    if not any(_read_lines(path)):
        raise GofaError(f"{path} holds no text")
    return build_graph(iter_batches())


def _read_lines(path: Path) -> Iterator[str]:
    with open_file(path, "utf-8-sig") as file:
        yield from dropwhile(lambda line: not line, map(str.strip, iter(lambda: read_line(file, path), "")))


def _read_passages(path: Path) -> Iterator[str]:
    """Yield passages of at most `_MAX_WORDS` words, because an epoch draws only one span from each."""
    has_paragraphs = any(line and not before for before, line in pairwise(_read_lines(path)))
    passages = (lines for _, lines in groupby(_read_lines(path), bool)) if has_paragraphs else zip(_read_lines(path))
    for lines in passages:
        words = (word for line in lines for word in line.split())
        while piece := list(islice(words, _MAX_WORDS)):
            yield " ".join(piece)
