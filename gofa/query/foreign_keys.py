"""Foreign keys, inferred from properties that are equal along every edge of a relation.

A graph prepared from a database keeps its key columns as properties, so this recovers the original joins.
"""

from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.query.tables import Column

_NUM_PROBED_EDGES = 16


def find_foreign_key(
    columns: Iterable[Column], rows: np.ndarray, keys: Iterable[Column], key_rows: np.ndarray, relation: str
) -> tuple[Column, Column] | None:
    """Return one of `columns` and one of `keys` whose equijoin yields exactly the row pairs `(rows, key_rows)`.

    If several pairs do, the one whose names are most alike is returned.
    """

    def compute_similarity(pair: tuple[Column, Column]) -> float:
        column, key = pair
        names = (key.full_name, key.table.name, relation, *([key.name] if key.name.lower() != "id" else []))
        return max(SequenceMatcher(None, column.name.lower(), name.lower()).ratio() for name in names)

    return max(_iter_matches(columns, rows, keys, key_rows), key=compute_similarity, default=None)


def _iter_matches(
    columns: Iterable[Column], rows: np.ndarray, keys: Iterable[Column], key_rows: np.ndarray
) -> Iterator[tuple[Column, Column]]:
    key_probes = {key: _to_text(key.values.take(key_rows[:_NUM_PROBED_EDGES])) for key in keys}
    for column in columns:
        probe = _to_text(column.values.take(rows[:_NUM_PROBED_EDGES]))
        for key, key_probe in key_probes.items():
            if key is column or probe.null_count or not probe.equals(key_probe) or not key.is_unique:
                continue
            values, key_values = _to_text(column.values), _to_text(key.values)
            num_joined = pc.sum(pc.is_in(values, key_values.drop_null())).as_py()
            if num_joined == len(rows) and values.take(rows).equals(key_values.take(key_rows)):
                yield column, key


def _to_text(values: pa.Array) -> pa.Array:
    return values.cast(pa.large_string())
