"""The two OGB-LSC graphs. Their texts and edges are far larger than memory, and are read in pieces."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from gofa.graphs.building.rows import attach_origin
from gofa.graphs.storage import SPLITS, StoredGraph
from gofa.ingestion.published import parsing
from gofa.ingestion.published.conversion import Conversion, define_data_set
from gofa.ingestion.published.parsing import attribute_errors_to, check_count, fill_template, read_labels
from gofa.ingestion.published.pickles import read_pt
from gofa.ingestion.published.raw_files import AUTHORS_REPO, RawFile
from gofa.ingestion.readers.text_files import get_extension
from gofa.progress import show_progress, track_progress

CHUNK_ROWS = 1 << 20

# The checksums are those that OGB's package gives for the two archives.
_MAG = RawFile(
    "https://dgl-data.s3-accelerate.amazonaws.com/dataset/OGB-LSC/mag240m_kddcup2021.zip",
    checksum="md5:bd61c9446f557fbe4430d9a7ce108b34",
)
_MAG_TEXTS = RawFile("https://snap.stanford.edu/ogb/data/lsc/mapping/mag240m_mapping.zip")
_WIKIKG = RawFile(
    "https://dgl-data.s3-accelerate.amazonaws.com/dataset/OGB-LSC/wikikg90m-v2.zip",
    checksum="md5:bfd6257134b7eb59e2edc0a4af21faa8",
)
_WIKIKG_TEXTS = RawFile("https://snap.stanford.edu/ogb/data/lsc/mapping/wikikg90mv2_mapping.zip")


def _map_array(path: Path) -> np.ndarray:
    with attribute_errors_to(path):
        return np.lib.format.open_memmap(path, "r")


def _iter_chunks(path: Path, transposed: bool = False) -> Iterator[np.ndarray]:
    """Map the file once per chunk, so that the pages already read are released."""
    with attribute_errors_to(path):
        count = _map_array(path).shape[int(transposed)]
    for start in track_progress(range(0, count, CHUNK_ROWS), f"Reading {path.name}", "pieces"):
        yield np.array((_map_array(path).T if transposed else _map_array(path))[start : start + CHUNK_ROWS])


def _iter_indexed_rows(path: Path, *names: str, expected: int | None = None) -> Iterator[tuple[np.ndarray, pa.Table]]:
    """Yield `(item indices, batch)` from a table whose row i describes item i."""
    count = 0
    with show_progress(f"Reading {path.name}", expected, "rows") as progress:
        for table in parsing.read_table(path, names, ["idx"]):
            items = count + np.arange(len(table))
            with attribute_errors_to(path):
                if (
                    "idx" in table.column_names
                    and (is_misplaced := table["idx"].cast(pa.int64()).to_numpy() != items).any()
                ):
                    raise ValueError(f"the row with idx {items[is_misplaced][0]} is missing or out of order")
            yield items, table
            count += len(table)
            progress.update(len(table))
    check_count(path, count, count if expected is None else expected, "rows")


def _read_label_csv(path: Path) -> pa.Table:
    """Read one class per row, in class order."""
    labels = parsing.read_columns(path, "name", "description")
    parsing.check_nonempty(labels, path, "name")
    return labels


@define_data_set(
    citations=_MAG.get_member("mag240m_kddcup2021/processed/paper___cites___paper/edge_index.npy"),
    classes=_MAG.get_member("mag240m_kddcup2021/processed/paper/node_label.npy"),
    splits=_MAG.get_member("mag240m_kddcup2021/split_dict.pt"),
    abstracts=_MAG_TEXTS.get_member("mag240m_mapping/text.csv"),
    labels=RawFile("mag240m/mag240m.json", AUTHORS_REPO, other_path="mag240m/mag240m_class_description.csv"),
)
def convert_mag240m(
    conversion: Conversion, citations: Path, classes: Path, splits: Path, abstracts: Path, labels: Path
) -> StoredGraph:
    """The papers in a split and their neighbors. OGB hides its test labels, so its validation set is halved."""
    label_table = _read_label_csv(labels) if get_extension(labels) == ".csv" else read_labels(labels)
    split_indices = read_pt(splits)
    with attribute_errors_to(classes):
        num_papers = len(_map_array(classes))
    with attribute_errors_to(splits):
        halves = np.split(split_indices["valid"], [len(split_indices["valid"]) // 2])
        codes = parsing.encode_splits(num_papers, split_indices["train"], *halves)
        in_split = codes >= 0
        in_split[
            parsing.validate_indices(
                split_indices["test-whole" if "test-whole" in split_indices else "test"], num_papers
            )
        ] = True
    with attribute_errors_to(citations):
        is_selected = in_split.copy()
        for pairs in _iter_chunks(citations, transposed=True):
            is_selected[pairs[in_split[parsing.validate_indices(pairs, num_papers)].any(1)]] = True
        papers = np.flatnonzero(is_selected)
        induced_edges = [
            papers.searchsorted(pairs[is_selected[pairs].all(1)]) for pairs in _iter_chunks(citations, transposed=True)
        ]
        citing, cited = np.concatenate(induced_edges).T
        links = parsing.build_undirected_edges(
            citing, cited, len(papers), "Connected two papers have a citation relationship."
        )
    with attribute_errors_to(classes):
        paper_classes = np.nan_to_num(_map_array(classes)[papers], nan=-1).astype(np.int64)
        parsing.validate_indices(paper_classes[paper_classes != -1], len(label_table))
    conversion.left_out["papers that are neither in a split nor next to one"] = num_papers - len(papers)

    def iter_nodes() -> Iterator[pa.Table]:
        for items, table in _iter_indexed_rows(abstracts, "title", "abstract", expected=num_papers):
            first, last = papers.searchsorted([items[0], items[-1] + 1]) if len(items) else (0, 0)
            if first < last:
                batch_papers = papers[first:last]
                texts = fill_template(
                    "Academic paper with title and abstract: {title}. {abstract}", table.take(batch_papers - items[0])
                )
                yield parsing.build_node_table(
                    texts, abstracts, batch_papers, label=paper_classes[first:last], split=codes[batch_papers]
                )

    return conversion.build(iter_nodes(), **links, labels=label_table)


@define_data_set(
    train=_WIKIKG.get_member("wikikg90m-v2/processed/train_hrt.npy"),
    val_queries=_WIKIKG.get_member("wikikg90m-v2/processed/val_hr.npy"),
    val_tails=_WIKIKG.get_member("wikikg90m-v2/processed/val_t.npy"),
    entities=_WIKIKG_TEXTS.get_member("wikikg90mv2_mapping/entity.csv"),
    relations=_WIKIKG_TEXTS.get_member("wikikg90mv2_mapping/relation.csv"),
)
def convert_wikikg90m(
    conversion: Conversion, train: Path, val_queries: Path, val_tails: Path, entities: Path, relations: Path
) -> StoredGraph:
    relation_table = parsing.read_columns(relations, "title", "desc")
    titles = parsing.disambiguate_names(
        fill_template("{title}", relation_table).to_pylist(), range(len(relation_table))
    )
    relation_table = pa.table({"name": titles, "description": relation_table["desc"]})
    details = "Relation title: {name}. Relation description: {description}"
    for column, ends in (("text", "source entity to target"), ("inverse_text", "target entity to source")):
        relation_table = relation_table.append_column(
            column, fill_template(f"Relation from {ends} entity. {details}", relation_table)
        )
    with attribute_errors_to(val_tails):
        val = _build_triple_table(np.column_stack([_map_array(val_queries), _map_array(val_tails)]), "val", val_queries)
    _build_triple_table(_map_array(train)[:1], "train", train)

    def iter_nodes() -> Iterator[pa.Table]:
        template = "Entity in the knowledge graph. Entity name: {title}. Entity description: {desc}"
        for items, table in _iter_indexed_rows(entities, "title", "desc"):
            yield parsing.build_node_table(fill_template(template, table), entities, items)

    def iter_edges() -> Iterator[pa.Table]:
        yield from (_build_triple_table(chunk, "train", train) for chunk in _iter_chunks(train))
        yield val

    return conversion.build(
        iter_nodes(), iter_edges(), relations=attach_origin(relation_table, relations), directed=True
    )


def _build_triple_table(triples: np.ndarray, split: str, path: Path) -> pa.Table:
    with attribute_errors_to(path):
        heads, relations, tails = triples.astype(np.int64, casting="same_kind", copy=False).T
    splits = np.full(len(triples), SPLITS.index(split), np.int8)
    return attach_origin(pa.table({"source": heads, "target": tails, "relation": relations, "split": splits}), path)
