"""Node rows that repeat an id: identical ones are dropped, and others are merged if the options allow it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gofa.errors import GofaError
from gofa.graphs.building.rows import ROW_NUMBER_COLUMN, abbreviate, cast_to_text
from gofa.graphs.strings import STRING
from gofa.ingestion.readers.node_tables import NodeTable
from gofa.ingestion.readers.tables import set_columns
from gofa.progress import track_progress

_ADVICE = "Pass --merge-nodes if the rows are one node. If tables have separate ids, give each its type in a YAML file"


def find_duplicate_ids(nodes: Sequence[NodeTable]) -> pa.Array:
    ids = []
    for table in track_progress(nodes, "Looking for repeated ids", "tables"):
        for batch in table.read_batches({"id", "edge", *table.scopes.get("id", ())} & table.fields.keys()):
            ids += cast_to_text(batch["id"]).chunks
    values, counts = pc.value_counts(pa.chunked_array(ids, STRING)).flatten()
    return values.filter(pc.and_(pc.greater(counts, 1), pc.not_equal(values, "")))


def iter_distinct_nodes(nodes: Sequence[NodeTable], left_out: Counter[str]) -> Iterator[pa.Table]:
    """Yield the batches of `nodes` with the first row of each id. Raises `GofaError` for rows that cannot be merged."""
    duplicate_ids = find_duplicate_ids(nodes)
    texts = _merge_texts(nodes, duplicate_ids, left_out) if len(duplicate_ids) else {}
    for table in nodes:
        for batch in table.read_batches():
            if len(duplicate_ids):
                ids = cast_to_text(batch["id"])
                is_repeated = pc.is_in(ids, duplicate_ids).combine_chunks()
                merged = pa.array([texts.pop(node_id, None) for node_id in ids.filter(is_repeated).to_pylist()], STRING)
                column = cast_to_text(batch["text"]) if "text" in batch.column_names else ids
                column = pc.replace_with_mask(column.combine_chunks(), is_repeated, merged)
                batch = set_columns(batch, text=column).filter(column.is_valid())
            yield batch
        left_out.update(table.left_out)


def _merge_texts(nodes: Sequence[NodeTable], ids: pa.Array, left_out: Counter[str]) -> dict[str, str]:
    first_rows: dict[str, dict[str, Any]] = {}
    texts: dict[str, list[str]] = {}
    for table in nodes:
        for batch in table.read_batches():
            texts_and_ids = {name: cast_to_text(batch[name]) for name in {"id", "text"} & {*batch.column_names}}
            for row in set_columns(batch, **texts_and_ids).filter(pc.is_in(texts_and_ids["id"], ids)).to_pylist():
                location = f"{table.table.origin}, row {row.pop(ROW_NUMBER_COLUMN)}"
                first = first_rows.setdefault(row["id"], row)
                lines = texts.setdefault(row["id"], [])
                lines += [line for line in row.get("text", row["id"]).split("\n") if line not in lines]
                differences = [name for name in first | row if (first.get(name) or "") != (row.get(name) or "")]
                if differences and not table.options.merge_nodes:
                    cause = f"id {abbreviate(row['id'])} is repeated with another {differences[0]}"
                    raise GofaError(f"{location}: {cause}. {_ADVICE}")
                reason = "node rows merged into an earlier one" if differences else "repeats of a node"
                left_out[reason] += first is not row
    return {node_id: "\n".join(lines) for node_id, lines in texts.items()}
