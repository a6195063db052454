"""A small knowledge graph."""

from gofa.graphs import Graph

FACTS = [
    ("Alice Chen", "works at", "Nimbus Labs"),
    ("Bob Okafor", "works at", "Nimbus Labs"),
    ("Carla Diaz", "works at", "Helix Bio"),
    ("Nimbus Labs", "based in", "Lisbon"),
    ("Helix Bio", "based in", "Oslo"),
    ("Lisbon", "country", "Portugal"),
    ("Portugal", "currency", "euro"),
    ("Alice Chen", "manages", "Bob Okafor"),
    ("Dev Patel", "manages", "Alice Chen"),
    ("Carla Diaz", "birthplace", "Lisbon"),
    ("Alice Chen", "studied at", "MIT"),
    ("Carla Diaz", "studied at", "MIT"),
]


def build_graph(facts, directed=True, held_out=(), texts=None):
    names = dict.fromkeys(name for fact in facts for name in fact[::2])
    nodes = [{"id": f"e:{name}", "text": (texts or {}).get(name, name)} for name in names]
    edges = [
        {"source": f"e:{fact[0]}", "target": f"e:{fact[2]}", "text": fact[1]}
        | ({"split": "test" if fact in held_out else "train"} if held_out else {})
        for fact in facts
    ]
    return Graph.from_records(nodes, edges, directed=directed)


def build_office_graph(**options):
    return build_graph(FACTS, **options)


def build_shop_graph():
    """Typed nodes, with attributes in their texts and in properties."""
    nodes = [
        {"id": "c1", "type": "customer", "text": "Smith, Jane\nCity: Leeds\nPhone: 555-0101"},
        {"id": "c2", "type": "customer", "text": "Smith, John\nCity: Bergen\nPhone: 555-0102"},
        {"id": "s1", "type": "supplier", "text": "Tea Traders\nCity: Colombo"},
        {"id": "e1", "type": "employee", "text": "Nora Quill. Job title: Buyer"},
        {"id": "p1", "type": "product", "text": "Green Tea", "property:price": 18.0},
        {"id": "p2", "type": "product", "text": "Mission: Mars", "property:price": 9.5},
        {"id": "o7", "type": "order", "text": "Order 7\nOrder date: 2023-01-05"},
    ]
    facts = [
        *[("c1", "bought", "p1"), ("s1", "bought", "p1"), ("c2", "bought", "p2")],
        *[("p1", "supplied by", "s1"), ("o7", "placed by", "c1"), ("o7", "handled by", "e1")],
    ]
    edges = [dict(zip(("source", "text", "target"), fact, strict=True)) for fact in facts]
    return Graph.from_records(nodes, edges, directed=True)
