"""BM25 search over node texts, with tantivy. The index is built on first use and stored with the graph.

The field `node` numbers the documents, and is the node's index until the graph is updated. From then on, `nodes.npy`
maps document numbers to nodes, so that only changed texts are indexed again.
"""

import json
import os
import unicodedata
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import tantivy
from tantivy import DocAddress, Document, Filter, Occur, Query

from gofa.errors import GofaError
from gofa.files import read_header, read_versioned_header, write_header
from gofa.graphs.graph import Graph
from gofa.graphs.index_directories import NODE_KEYS_FILE, IndexDelta, make_temporary_directory, open_or_build_index
from gofa.progress import show_progress

FORMAT_VERSION = 2  # version 1 can be searched, but not updated
HEADER = "search.json"
MAX_QUERY_WORDS = 32
_MAX_MISSPELLED = 4
_SEGMENT_LIST_FILE = "meta.json"
_DOCUMENT_NODES_FILE = "nodes.npy"
_MAX_DELETED_FRACTION = 0.1  # deleted documents count in BM25's statistics until the index is rebuilt
_INDEX_FILES = "[!.]*"  # not tantivy's lock files
_BATCH_NODES, _BATCH_BYTES, _HEAP_BYTES = 1 << 18, 32 << 20, 128 << 20

# Scripts that are written without spaces are indexed by character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_WORD = rf"[{_UNSPACED}]|[\p{{L}}\p{{M}}\p{{N}}--[{_UNSPACED}]]+"
# Many of these are rare in texts and common in questions, so BM25 would overweight them.
_STOP_WORDS = (
    "what which who whom whose when where why how is are was were be do does did has have had can could would should "
    "a an the of to in on at by for from with about as and or it this that these those there i me you s please tell"
)


def _build_analyzer(stop_words: str = "") -> tantivy.TextAnalyzer:
    builder = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.regex(_WORD))
    builder = builder.filter(Filter.remove_long(128)).filter(Filter.lowercase()).filter(Filter.ascii_fold())
    return builder.filter(Filter.custom_stopword(stop_words.split())).filter(Filter.stemmer("english")).build()


_ANALYZER, _KEYWORD_ANALYZER = _build_analyzer(), _build_analyzer(_STOP_WORDS)
_SCHEMA = (
    tantivy.SchemaBuilder()
    .add_text_field("text", tokenizer_name="words", index_option="freq")
    .add_unsigned_field("node", fast=True, indexed=True)
    .build()
)
_OPEN_INDEXES: WeakKeyDictionary[Graph, "TextIndex"] = WeakKeyDictionary()


class TextIndex:
    """A full-text index. Every full build gives the same hits in the same order, and an open index is fork-safe."""

    def __init__(self, directory: Path) -> None:
        # tantivy writes a lock file even to read, so it gets a directory of links. It maps every file at once.
        with make_temporary_directory() as view:
            for path in directory.resolve().glob(_INDEX_FILES):
                Path(view, path.name).symlink_to(path)
            index = tantivy.Index.open(view)
            index.config_reader("manual")
            self._searcher = index.searcher()
        path = directory / _DOCUMENT_NODES_FILE
        self._document_nodes = np.load(path, "r") if path.exists() else None

    @staticmethod
    def from_graph(graph: Graph) -> "TextIndex":
        if graph not in _OPEN_INDEXES:
            read, write = partial(_open_if_current, graph), partial(_build_index, graph)
            _OPEN_INDEXES[graph] = open_or_build_index(graph, "index", read, write, partial(_update_index, graph))
        return _OPEN_INDEXES[graph]

    def select_query_terms(self, question: str) -> list[str]:
        """Return the analyzed terms of `question` that occur in the graph, rarest first, up to `MAX_QUERY_WORDS`."""
        text = unicodedata.normalize("NFC", question).encode(errors="replace").decode()
        words = set(_KEYWORD_ANALYZER.analyze(text) or _ANALYZER.analyze(text))
        counts = sorted((self._count_documents(word), word) for word in words)
        return [word for count, word in counts if count][:MAX_QUERY_WORDS]

    def search(self, question: str, limit: int) -> dict[int, float]:
        """Return the BM25 scores of the top `limit` nodes, best first. `question` is never parsed as query syntax."""
        terms = [
            (Occur.Should, Query.term_query(_SCHEMA, "text", word, "freq"))
            for word in self.select_query_terms(question)
        ]
        return self._search_terms(terms, limit)

    def search_fuzzy(self, words: Sequence[str], limit: int) -> list[int]:
        """Return up to `limit` nodes with a term at edit distance 1 from one of the `words` that the index lacks."""
        stems = {stem for word in words if len(word) > 4 and word.isalpha() for stem in _ANALYZER.analyze(word)}
        unknown = sorted(stem for stem in stems if not self._count_documents(stem))[:_MAX_MISSPELLED]
        terms = [(Occur.Should, Query.fuzzy_term_query(_SCHEMA, "text", stem)) for stem in unknown]
        return list(self._search_terms(terms, limit))

    def _count_documents(self, term: str) -> int:
        """Return the term's document frequency, or 0 if only deleted documents have it."""
        count = self._searcher.doc_freq("text", term)
        if self._document_nodes is not None and 0 < count <= len(self._document_nodes) - self._searcher.num_docs:
            return count if self._searcher.search(Query.term_query(_SCHEMA, "text", term, "freq"), 1).hits else 0
        return count

    def _search_terms(self, terms: list[tuple[Occur, Query]], limit: int) -> dict[int, float]:
        hits = self._searcher.search(Query.boolean_query(terms), limit, count=False).hits
        nodes = self._get_documents([address for _, address in hits])
        if self._document_nodes is not None:
            nodes = self._document_nodes[nodes].tolist()
        scores = zip(nodes, (score for score, _ in hits), strict=True)
        return dict(sorted(scores, key=lambda hit: (-hit[1], hit[0])))

    def get_first_documents(self) -> list[int]:
        return self._get_documents([DocAddress(segment, 0) for segment in range(self._searcher.num_segments)])

    def _get_documents(self, addresses: list[DocAddress]) -> list[Any]:
        return self._searcher.fast_field_values("node", addresses)


def _describe_index(directory: Path, fingerprint: str) -> dict[str, Any]:
    paths = (path for path in sorted(directory.glob(_INDEX_FILES)) if path.name not in (HEADER, NODE_KEYS_FILE))
    sizes = {path.name: path.stat().st_size for path in paths}
    return {"graph": fingerprint, "library": version("tantivy"), "files": sizes}


def _open_if_current(graph: Graph, directory: Path) -> TextIndex | None:
    """Return None if the index is corrupt, or was built for another graph or tantivy version."""
    _, header = read_versioned_header(directory / HEADER, range(1, FORMAT_VERSION + 1))
    return TextIndex(directory) if header == _describe_index(directory, graph.fingerprint) else None


def _iter_batches(graph: Graph, nodes: np.ndarray) -> Iterator[range]:
    """Yield ranges of positions in `nodes`, each limited in nodes and in bytes of text."""
    ends, start = np.cumsum(graph.get_node_text_sizes()[nodes]), 0
    while start < len(nodes):
        num_fitting = int(np.searchsorted(ends[start : start + _BATCH_NODES], ends[start] + _BATCH_BYTES))
        yield range(start, start + num_fitting)
        start += num_fitting


def _build_index(graph: Graph, directory: Path) -> None:
    _write_documents(graph, directory, np.arange(graph.num_nodes))


def _update_index(graph: Graph, directory: Path, delta: IndexDelta) -> None:
    """Hard-link the previous index's immutable segments, delete its stale documents and add the changed nodes."""
    header = read_header(delta.directory / HEADER, FORMAT_VERSION)
    if header["graph"] == graph.fingerprint or header != _describe_index(delta.directory, header["graph"]):
        raise GofaError("the previous index is corrupt")
    path = delta.directory / _DOCUMENT_NODES_FILE
    previous_nodes = np.load(path) if path.exists() else np.arange(len(delta.new_indices))
    nodes = np.where(previous_nodes >= 0, delta.new_indices[previous_nodes], -1)
    if np.count_nonzero(nodes < 0) > _MAX_DELETED_FRACTION * graph.num_nodes:
        raise GofaError("the previous index has too many deleted documents")
    for name in header["files"].keys() - {_DOCUMENT_NODES_FILE}:
        os.link(delta.directory / name, directory / name)
    np.save(directory / _DOCUMENT_NODES_FILE, np.concatenate([nodes, delta.changed_nodes]).astype(np.int32))
    stale_documents = np.flatnonzero((nodes < 0) & (previous_nodes >= 0)).tolist()
    _write_documents(graph, directory, delta.changed_nodes, len(nodes), stale_documents)


def _write_documents(
    graph: Graph, directory: Path, nodes: np.ndarray, first_document: int = 0, stale_documents: Sequence[int] = ()
) -> None:
    """Index `nodes` deterministically, because ties are ranked by document order.

    One thread writes, merges finish before the next batch, and documents and segments are sorted by number.
    """
    try:
        index = (
            tantivy.Index.open(str(directory))
            if first_document
            else tantivy.Index(_SCHEMA, str(directory), sort_by_field="node")
        )
        index.config_reader("manual")
        index.register_tokenizer("words", _ANALYZER)
        with show_progress("Indexing the texts", len(nodes), "nodes") as meter:
            for batch in list(_iter_batches(graph, nodes)) or [range(0)]:
                writer = index.writer(_HEAP_BYTES, num_threads=1)
                for number in stale_documents if batch.start == 0 else ():
                    writer.delete_documents_by_query(Query.term_query(_SCHEMA, "node", number))
                for position, text in zip(batch, graph.node_texts(nodes[batch.start : batch.stop]), strict=True):
                    document = Document()
                    document.add_unsigned("node", first_document + position)
                    document.add_text("text", unicodedata.normalize("NFC", text))
                    writer.add_document(document)
                writer.commit()
                writer.wait_merging_threads()
                meter.update(len(batch))
    except ValueError as error:
        raise GofaError(f"cannot write the search index in {directory.parent}: {error}") from error
    _normalize_segments(directory)
    write_header(directory / HEADER, FORMAT_VERSION, _describe_index(directory, graph.fingerprint))


def _normalize_segments(directory: Path) -> None:
    """Sort the list of segments, and delete lock files and the files of merged segments."""
    listing = json.loads((directory / _SEGMENT_LIST_FILE).read_bytes())
    stems = {segment["segment_id"].replace("-", "") for segment in listing["segments"]}
    for path in directory.iterdir():
        if path.name.partition(".")[0] not in stems and path.name not in (_SEGMENT_LIST_FILE, _DOCUMENT_NODES_FILE):
            path.unlink()
    order = np.argsort(TextIndex(directory).get_first_documents())
    listing["segments"] = [listing["segments"][position] for position in order]
    (directory / _SEGMENT_LIST_FILE).unlink()  # tantivy's file is readable only by its owner, or is a hard link
    (directory / _SEGMENT_LIST_FILE).write_text(json.dumps(listing), encoding="utf-8")
