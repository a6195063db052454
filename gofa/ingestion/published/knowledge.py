"""Knowledge graphs that are published as files of triples."""

import re
from pathlib import Path

import pyarrow as pa

from gofa.errors import GofaError
from gofa.graphs.building.rows import attach_origin
from gofa.graphs.storage import StoredGraph
from gofa.ingestion.published import parsing
from gofa.ingestion.published.conversion import Conversion, define_data_set
from gofa.ingestion.published.parsing import attribute_errors_to, check_count, read_labels
from gofa.ingestion.published.raw_files import make_hub_file

_TRIPLE = ("head", "relation", "tail")
_READABLE_NAMES = "relations are named by their raw strings, made readable, and have no descriptions"


@define_data_set(
    train=make_hub_file("FB15K237/train.txt", substitute="valid.txt is the training graph, and there is no val split"),
    val=make_hub_file("FB15K237/valid.txt"),
    test=make_hub_file("FB15K237/test.txt"),
    entities=make_hub_file("FB15K237/entity2wikidata.json"),
    labels=make_hub_file("FB15K237/fb15k237.json", substitute=_READABLE_NAMES),
)
def convert_fb15k237(
    conversion: Conversion, train: Path | None, val: Path, test: Path, entities: Path, labels: Path | None
) -> StoredGraph:
    if labels and not train:
        raise GofaError(f"{labels} names relations in the order of train.txt, which is missing: add that file")
    with attribute_errors_to(entities):
        records = [
            (
                entity,
                f"Entity in the knowledge graph. Entity name: {record['label']}, Entity alternatives: "
                f"{', '.join(record['alternatives'])}. Entity description:{record['description'] or 'Missing.'}",
            )
            for entity, record in parsing.read_json(entities).items()
        ]
        nodes = parsing.build_string_table(records, "id", "text", origin=entities)
    files = {"train": train, "val": val, "test": test} if train else {"train": val, "test": test}
    templates = ("Relation from source entity to target entity: {}", "The inverse relation of {}")
    return _build_from_triples(
        conversion, nodes, "entity names: Unknown", files, labels, templates, source="head", target="tail"
    )


@define_data_set(
    train=make_hub_file("WN18RR/train.txt"),
    val=make_hub_file("WN18RR/valid.txt"),
    test=make_hub_file("WN18RR/test.txt"),
    entities=make_hub_file("WN18RR/entity2text.txt"),
    labels=make_hub_file("WN18RR/wn18rr.json", substitute=_READABLE_NAMES),
)
def convert_wn18rr(conversion: Conversion, entities: Path, labels: Path | None, **files: Path) -> StoredGraph:
    words = parsing.read_without_header(entities, "id", "text")
    parts = (text.partition(",") for text in words["text"].to_pylist())
    texts = [
        f"English word and its description. Word name: {word}. Word description:{gloss}." for word, _, gloss in parts
    ]
    nodes = words.set_column(words.column_names.index("text"), "text", [texts])
    prefix = "Relation from source word to target word: "
    templates = (prefix + "{}", prefix + "The inverse relation of {}")
    return _build_from_triples(conversion, nodes, "Unknown", files, labels, templates, source="tail", target="head")


def _build_from_triples(
    conversion: Conversion,
    nodes: pa.Table,
    unknown_text: str,
    files: dict[str, Path],
    labels: Path | None,
    templates: tuple[str, str],
    source: str,
    target: str,
) -> StoredGraph:
    """`templates` format the forward and inverse edge texts. `source` and `target` name a triple's columns."""
    described_ids = set(nodes["id"].to_pylist())
    unknown: dict[str, str] = {}
    relations: dict[str, int] = {}
    edges = []
    for split, path in files.items():
        triples = parsing.read_without_header(path, *_TRIPLE)
        heads, names, tails = (triples[name].to_pylist() for name in _TRIPLE)
        if described_ids.isdisjoint(heads):
            raise GofaError(
                f"no head in {path} has a text: they look like {heads[0]!r}, not {min(described_ids, default='')!r}"
            )
        unknown |= {
            end: unknown_text for pair in zip(heads, tails, strict=True) for end in pair if end not in described_ids
        }
        relation_indices = [relations.setdefault(name, len(relations)) for name in names]
        ends = {"source": triples[source], "target": triples[target]}
        edges.append(
            attach_origin(
                pa.table({**ends, "relation": relation_indices, "split": pa.repeat(split, len(relation_indices))}), path
            )
        )
    if unknown:
        conversion.left_out["texts of entities that the entity file lacks"] = len(unknown)
    names, descriptions = _read_relation_labels(list(relations), labels)
    texts, inverse_texts = ([template.format(name) for name in names] for template in templates)
    relation_table = pa.table(
        {"text": texts, "inverse_text": inverse_texts, "name": names, "description": descriptions}
    )
    added = pa.table({"id": list(unknown), "text": list(unknown.values())})
    return conversion.build([nodes, added], edges, relations=relation_table, directed=True)


def _read_relation_labels(raw: list[str], path: Path | None) -> tuple[list[str], list[str]]:
    """A label file is in order of first appearance, unless its names are the raw strings and so leave no doubt."""
    if path is None:
        readable = [re.sub(r"[/_]+", " ", name.replace("./", ", ")).replace("  ", " ").strip() for name in raw]
        return parsing.disambiguate_names(readable, raw), [""] * len(raw)
    labels = read_labels(path)
    if set(raw) <= set(labels["name"].to_pylist()):
        labels = read_labels(path, raw)
    check_count(path, len(labels), len(raw), "relations")
    return parsing.disambiguate_names(labels["name"].to_pylist(), raw), labels["description"].to_pylist()
