"""Questions that each have their own graph, as a list of triples. The graphs make a collection."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from gofa.errors import GofaError
from gofa.graphs.building.rows import abbreviate
from gofa.graphs.storage import StoredGraph
from gofa.ingestion.readers.assembly import describe_direction, write_logged_graph
from gofa.ingestion.readers.options import ReadOptions
from gofa.ingestion.readers.records import convert_records, format_scalar
from gofa.ingestion.readers.shards import Shard, infer_shard_splits
from gofa.ingestion.readers.tables import fold_name, normalize_columns

_TRIPLES, _ANSWERS, _ABOUT = ("graph", "triples"), ("answer", "answers"), ("about", "q_entity")
_USED_KEYS = {*_TRIPLES, *_ANSWERS, *_ABOUT, "question", "id", "split"}


class _QuestionGraph(NamedTuple):
    row: int
    name: str
    fields: dict[str, Any]
    triples: list[tuple[str, ...]]


def is_question_graph(record: Mapping[str, Any]) -> bool:
    fields = {fold_name(key): value for key, value in record.items()}
    return "question" in fields and any(isinstance(fields.get(key), list) for key in _TRIPLES)


def _normalize_name(value: Any) -> str:
    return unicodedata.normalize("NFC", str(value).strip())


def _get_list(fields: dict[str, Any], keys: tuple[str, ...]) -> list[Any]:
    value: Any = next((fields[key] for key in keys if fields.get(key) is not None), [])
    return value if isinstance(value, list) else [value]


def _iter_questions(shard: Shard, prefix: str, encoding: str) -> Iterator[_QuestionGraph]:
    for row, record in shard.read_records(encoding):
        fields = {fold_name(key): value for key, value in record.items()}
        triples = _get_list(fields, _TRIPLES)
        for triple in triples:
            if not isinstance(triple, list) or [isinstance(item, str | int) for item in triple] != [True] * 3:
                raise GofaError(f"{shard.origin}, row {row}: {abbreviate(triple)} is not a head, a relation and a tail")
        name = f"{prefix}{row}" if fields.get("id") is None else format_scalar(fields["id"])
        yield _QuestionGraph(row, name, fields, [tuple(map(_normalize_name, triple)) for triple in triples])


def read_question_graphs(shards: list[Shard], options: ReadOptions) -> StoredGraph:
    """Rows of `question`, `answer`, `graph`, and optionally `id`, `split` and `about`. Ids are `QUESTION/NAME`."""
    left_out: Counter[str] = Counter()
    question_batches: list[pa.Table] = []
    splits = infer_shard_splits(shards, is_questions=True)
    prefixes = [f"{number}-" if len(shards) > 1 else "" for number in range(1, len(shards) + 1)]

    def iter_node_records(shard: Shard, prefix: str, split: str | None, rows: list) -> Iterator[tuple[int, dict]]:
        names: set[str] = set()
        for row, name, fields, triples in _iter_questions(shard, prefix, options.encoding):
            entities = dict.fromkeys(entity for head, _, tail in triples for entity in (head, tail))
            left_out["questions without a graph"] += not entities
            if not entities:
                continue
            about = [_normalize_name(entity) for entity in _get_list(fields, _ABOUT)]
            left_out["topics that are not in their question's graph"] += sum(topic not in entities for topic in about)
            row_split = fields.get("split") or split
            shared_fields = {"part": name} | ({"split": row_split} if row_split else {})
            nodes = [f"{name}/{entity}" for entity in about if entity in entities]
            question = {"question": fields.get("question"), "answer": _get_list(fields, _ANSWERS), "nodes": nodes}
            if name in names or not question["question"]:
                cause = f"the id {abbreviate(name)} is repeated" if name in names else "question is empty"
                raise GofaError(f"{shard.origin}, row {row}: {cause}")
            names.add(name)
            rows.append((row, shared_fields | question))
            yield from (
                (row, {"id": f"{name}/{entity}", "text": entity, "display_name": entity, **shared_fields})
                for entity in entities
            )

    def iter_nodes() -> Iterator[pa.Table]:
        for shard, prefix, split in zip(shards, prefixes, splits, strict=True):
            rows: list[tuple[int, dict]] = []
            records = iter_node_records(shard, prefix, split, rows)
            for batch in convert_records(records, shard.origin, ["id", "text", "display_name", "part", "split"]):
                yield normalize_columns(batch, "text")
            for batch in convert_records(rows, shard.origin, ["part", "question", "answer", "nodes"]):
                question_batches.append(normalize_columns(batch, "question", "answer"))

    def iter_edges() -> Iterator[pa.Table]:
        for shard, prefix in zip(shards, prefixes, strict=True):
            records = (
                (row, {"source": f"{name}/{head}", "target": f"{name}/{tail}", "text": relation})
                for row, name, _, triples in _iter_questions(shard, prefix, options.encoding)
                for head, relation, tail in triples
            )
            for batch in convert_records(records, shard.origin, ["source", "target", "text"]):
                yield normalize_columns(batch, "text")

    arguments = options.get_builder_arguments(directed=True, inverse=True)
    kinds = [f"{f'{split} ' if split else ''}questions, each with its own graph of triples" for split in splits]
    entries = zip(shards, kinds, strict=True)
    read_as = [f"{shard.origin}: {kind}{shard.describe_unused(_USED_KEYS, options)}" for shard, kind in entries]
    read_as.append(describe_direction(arguments))
    arguments |= {"questions": iter(question_batches), "left_out": left_out}
    return write_logged_graph(options, iter_nodes(), iter_edges(), read_as, **arguments)
