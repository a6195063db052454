"""A small property graph, and a query model with scripted replies."""

import pyarrow as pa

from gofa.graphs import build_graph
from gofa.graphs.properties import PROPERTY_PREFIX
from gofa.query.answering import Completion, QueryModel

PRODUCTS = {"Green Tea": 4.5, "Café Noir": 12.0, "Oat Bar": 1.25, "Rye Bread": None}
CUSTOMERS = {"c1": ("Ada Roe", "Oslo"), "c2": ("Jun Pell", "Lima"), "c3": ("Ada Roe", "Lima")}
SUPPLIERS = {"Green Tea": "Alder", "Café Noir": "Alder", "Oat Bar": "Cedar", "Rye Bread": "Cedar"}
PURCHASES = [("c1", "Green Tea", 2), ("c1", "Oat Bar", 5), ("c2", "Green Tea", 1), ("c3", "Café Noir", 3)]


def build_node(node_id, node_type, name, **properties):
    row = {"id": node_id, "type": node_type, "text": name, "display_name": name}
    return row | {PROPERTY_PREFIX + key: value for key, value in properties.items()}


def build_shop():
    nodes = [build_node(f"p:{name}", "product", name, price=price) for name, price in PRODUCTS.items()]
    nodes += [build_node(key, "customer", name, city=city) for key, (name, city) in CUSTOMERS.items()]
    nodes += [build_node(f"s:{name}", "supplier", name) for name in ("Alder", "Cedar", "Birch")]
    edges = [{"source": f"p:{p}", "target": f"s:{s}", "text": "is supplied by"} for p, s in SUPPLIERS.items()]
    edges += [
        {"source": c, "target": f"p:{p}", "text": "bought", f"{PROPERTY_PREFIX}quantity": n} for c, p, n in PURCHASES
    ]
    return build_property_graph(nodes, edges)


def build_property_graph(nodes, edges=None):
    """Each row is a batch, so that it keeps its columns and their types."""
    batches = [rows and [pa.Table.from_pylist([row]) for row in rows] for rows in (nodes, edges)]
    return build_graph(*batches, directed=True)


class ScriptedQueryModel(QueryModel):
    name = "scripted"

    def __init__(self, *replies, log_probability=0.0):
        self.replies, self.prompts, self.log_probability = iter(replies), [], log_probability

    def complete(self, prompts, temperature=0.0):
        self.prompts += prompts
        return [Completion(next(self.replies), [self.log_probability] * 5) for _ in prompts]
