"""The data sets of the GOFA paper, by name."""

from pathlib import Path

from gofa.graphs.storage import StoredGraph

NAMES = (
    "cora",
    "pubmed",
    "arxiv",
    "wikics",
    "products",
    "fb15k237",
    "wn18rr",
    "expla_graph",
    "scene_graph",
    "ultrachat200k",
    "wiki_graph",
    "mag240m",
    "wikikg90m",
)


def load_published(name: str, root: str | Path | None = None) -> StoredGraph:
    """Convert a published data set, or open the result of an earlier call if its files are unchanged.

    Without `root`, the files are in `$GOFA_DATA/NAME`, and missing ones are downloaded. With it, they are in `root`
    or `root/NAME`, nothing is downloaded, and a substitute replaces a missing file that has one (see `Graph.notes`).
    """
    from gofa.ingestion.published.cache import load_cached

    return load_cached(name, root)
