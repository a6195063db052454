"""The nodes that a query's result names."""

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from gofa.query.execution import Database
from gofa.query.repair import format_query
from gofa.query.resolution import get_column
from gofa.query.tables import Column, NodeTable


def find_result_nodes(database: Database, query: exp.Query, result: pa.Table) -> list[int]:
    """Return the node index of each row of `result`, by its first column of names or ids.

    The list is empty if there is no such column, or if a name could be that of several nodes.
    """
    for position, projection in enumerate(query.selects[: result.num_columns]):
        if (column := get_column(projection)) is None or not isinstance(table := column.root.table, NodeTable):
            continue
        if column.root not in (table.name_column, table.id_column):
            continue
        nodes = _look_up(table, column.root, result[position])
        if not nodes and column is table.name_column and _has_one_row_per_node(query):
            id_reference = exp.column(table.id_column.name, projection.unalias().text("table") or None)
            ids = database.execute(format_query(query.select(id_reference))).columns[-1]
            nodes = _look_up(table, table.id_column, ids[: len(result)])
        return nodes
    return []


def _has_one_row_per_node(query: exp.Query) -> bool:
    return isinstance(query, exp.Select) and not (query.args.get("group") or query.args.get("distinct"))


def _look_up(table: NodeTable, key: Column, values: pa.ChunkedArray) -> list[int]:
    texts = values.cast(key.values.type)
    is_match = pc.is_in(key.values, texts.combine_chunks())
    matches = key.values.filter(is_match)
    positions = pc.index_in(texts, matches)
    if positions.null_count or len(pc.unique(matches)) < len(matches):
        return []
    return table.nodes[pc.indices_nonzero(is_match).to_numpy()[positions.to_numpy()]].tolist()
