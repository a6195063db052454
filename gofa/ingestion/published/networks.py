"""Networks of papers, pages and products, with a class for each node. Their edges serve the link tasks too."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from gofa.errors import GofaError
from gofa.graphs.storage import SPLITS, StoredGraph
from gofa.ingestion.published import parsing
from gofa.ingestion.published.conversion import Conversion, define_data_set
from gofa.ingestion.published.parsing import attribute_errors_to, check_count, fill_template, read_labels
from gofa.ingestion.published.pickles import read_pt
from gofa.ingestion.published.raw_files import RawFile, make_hub_file
from gofa.ingestion.readers.text_files import UTF8, open_file

_ARXIV = RawFile("https://snap.stanford.edu/ogb/data/nodeproppred/arxiv.zip")
_NUM_PRODUCT_CLASSES = 47
_NAMELESS_PRODUCT_CLASSES = (24, 46)


@define_data_set(papers=make_hub_file("Cora/cora.pt"), labels=make_hub_file("Cora/cora_node.json"))
def convert_cora(conversion: Conversion, papers: Path, labels: Path) -> StoredGraph:
    return _convert_co_citations(conversion, papers, read_labels(labels))


@define_data_set(papers=make_hub_file("Pubmed/pubmed.pt"), labels=make_hub_file("Pubmed/pubmed.json"))
def convert_pubmed(conversion: Conversion, papers: Path, labels: Path) -> StoredGraph:
    return _convert_co_citations(conversion, papers, read_labels(labels, ["Experimental", "Type 1", "Type 2"]))


def _convert_co_citations(conversion: Conversion, papers: Path, labels: pa.Table) -> StoredGraph:
    data = read_pt(papers)
    with attribute_errors_to(papers):
        texts = ["Academic paper with title and abstract: " + text for text in data["raw_texts"]]
        splits = parsing.encode_splits(len(texts), *(data[f"{split}_masks"][0] for split in SPLITS))
        nodes = parsing.build_node_table(
            texts, papers, label=parsing.validate_indices(data["y"], len(labels)).ravel(), split=splits
        )
        sources, targets = data["edge_index"]
        links = parsing.build_undirected_edges(
            sources, targets, len(texts), "Connected papers are cited together by other papers."
        )
    return conversion.build(nodes, **links, labels=labels)


@define_data_set(
    citations=_ARXIV.get_member("arxiv/raw/edge.csv.gz"),
    classes=_ARXIV.get_member("arxiv/raw/node-label.csv.gz"),
    paper_ids=_ARXIV.get_member("arxiv/mapping/nodeidx2paperid.csv.gz"),
    **{split: _ARXIV.get_member(f"arxiv/split/time/{split}.csv.gz") for split in ("train", "valid", "test")},
    abstracts=RawFile("https://snap.stanford.edu/ogb/data/misc/ogbn_arxiv/titleabs.tsv"),
    labels=make_hub_file("arxiv/arxiv.json"),
)
def convert_arxiv(
    conversion: Conversion,
    citations: Path,
    classes: Path,
    paper_ids: Path,
    abstracts: Path,
    labels: Path,
    **splits: Path,
) -> StoredGraph:
    mapping, label_table = parsing.read_columns(paper_ids, "node idx", "paper id"), read_labels(labels)
    count = len(mapping)
    with attribute_errors_to(paper_ids):
        papers = dict(zip(map(int, mapping["node idx"].to_pylist()), mapping["paper id"].to_pylist(), strict=True))
        texts = _read_arxiv_texts(abstracts, [papers[node] for node in range(count)])
    (node_classes,) = _read_indices(classes, len(label_table), "class")
    check_count(classes, len(node_classes), count, "rows")
    with attribute_errors_to(splits["train"]):
        codes = parsing.encode_splits(count, *(_read_indices(path, count, "node")[0] for path in splits.values()))
    citing, cited = _read_indices(citations, count, "citing", "cited")
    links = parsing.build_undirected_edges(
        citing, cited, count, "The connected two papers have a citation relationship."
    )
    return conversion.build(
        parsing.build_node_table(texts, abstracts, label=node_classes, split=codes), **links, labels=label_table
    )


def _read_indices(path: Path, count: int, *names: str) -> list[np.ndarray]:
    table = parsing.read_without_header(path, *names)
    with attribute_errors_to(path):
        return [parsing.validate_indices(table[name].cast(pa.int64()), count) for name in names]


def _read_arxiv_texts(path: Path, papers: list[str]) -> list[str]:
    """The file has other papers too, and its first and last lines may be remains of a tar archive."""
    texts = dict.fromkeys(papers, "")
    with open_file(path, UTF8) as file:
        for number, line in enumerate(file, 1):
            paper, *fields = (field.strip() for field in line.rpartition("\0")[2].split("\t"))
            if paper in texts:
                if len(fields) < 2 or any(fields[2:]) or texts[paper]:
                    raise GofaError(f"{path}, row {number}: paper {paper} does not have one title and one abstract")
                texts[paper] = f"Academic paper. Title: {fields[0]}. Abstract: {fields[1]}"
    if absent := [paper for paper, text in texts.items() if not text]:
        raise GofaError(
            f"{path} lacks {len(absent):,} of the papers, such as {absent[0]}; its fields are tab-separated"
        )
    return [texts[paper] for paper in papers]


@define_data_set(
    graph=make_hub_file("wikics/data.json"),
    metadata=make_hub_file("wikics/metadata.json"),
    labels=make_hub_file("wikics/wikics.json"),
)
def convert_wikics(conversion: Conversion, graph: Path, metadata: Path, labels: Path) -> StoredGraph:
    with attribute_errors_to(metadata):
        fields = parsing.read_json(metadata)
        names = [fields["labels"][str(label)].lower() for label in range(len(fields["labels"]))]
        texts = [
            f"Wikipedia entry. Entry name: {page['title']}. Entry content: {' '.join(page['tokens'])}"
            for page in fields["nodes"]
        ]
    with attribute_errors_to(graph):
        data = parsing.read_json(graph)
        check_count(graph, len(data["links"]), len(texts), "lists of links")
        masks = (np.array(mask, bool) for mask in (data["train_masks"][0], data["val_masks"][0], data["test_mask"]))
        splits = parsing.encode_splits(len(texts), *masks)
        nodes = parsing.build_node_table(
            texts, metadata, label=parsing.validate_indices(data["labels"], len(names)), split=splits
        )
        sources = np.repeat(np.arange(len(texts)), [len(pages) for pages in data["links"]])
        targets = [page for pages in data["links"] for page in pages]
        links = parsing.build_undirected_edges(sources, targets, len(texts), "Page link between two Wikipedia entries.")
    return conversion.build(nodes, **links, labels=read_labels(labels, names))


@define_data_set(
    graph=make_hub_file("products/ogbn-products_subset.pt"),
    descriptions=make_hub_file("products/ogbn-products_subset.csv.gz"),
    labels=make_hub_file("products/products.json"),
)
def convert_products(conversion: Conversion, graph: Path, descriptions: Path, labels: Path) -> StoredGraph:
    """Two classes have no name, so they can't be answers: their products stay in the graph, unlabelled."""
    named = np.delete(np.arange(_NUM_PRODUCT_CLASSES), _NAMELESS_PRODUCT_CLASSES)
    label_table = read_labels(labels).slice(0, len(named))
    check_count(labels, len(label_table), len(named), "labels")
    class_labels = np.full(_NUM_PRODUCT_CLASSES, -1)
    class_labels[named] = np.arange(len(named))
    template = "Product from Amazon platform with title and content: Title: {title}. Content: {content}"
    texts, data = fill_template(template, parsing.read_columns(descriptions, "title", "content")), read_pt(graph)
    with attribute_errors_to(graph):
        classes = class_labels[parsing.validate_indices(data["y"], _NUM_PRODUCT_CLASSES).ravel()]
        check_count(descriptions, len(texts), len(classes), "rows")
        splits = parsing.encode_splits(len(texts), *(data[f"{split}_mask"] for split in SPLITS))
        matrix = data["adj_t"]["storage"]
        rows = (
            np.repeat(np.arange(len(texts)), np.diff(matrix["_rowptr"])) if matrix["_row"] is None else matrix["_row"]
        )
        links = parsing.build_undirected_edges(
            rows, matrix["_col"], len(texts), "Connected two products are purchased together."
        )
    conversion.left_out["labels of classes without a name"] = int(np.count_nonzero(classes < 0))
    return conversion.build(
        parsing.build_node_table(texts, descriptions, label=classes, split=splits), **links, labels=label_table
    )
