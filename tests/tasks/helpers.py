import re

from hypothesis import strategies as st

from gofa.data.formats import FROM_PROMPT, TO_PROMPT
from gofa.graphs import Graph

PACKED = {"completion": 4, "shortest_path": 3, "common_neighbours": 3}
TAG = re.compile(r"\[NODEID\.[A-Z]+\]")


def build_test_graph(num_nodes, edges, split="train", **options):
    nodes = [{"id": f"n{node}", "text": f"text of item {node} ends here", "split": split} for node in range(num_nodes)]
    return Graph.from_records(
        nodes, [{"source": f"n{u}", "target": f"n{v}", "text": text} for u, v, text in edges], **options
    )


@st.composite
def draw_random_graph(draw):
    """With self-loops, parallel edges, isolated nodes and one-way edges."""
    num_nodes = draw(st.integers(3, 14))
    node = st.integers(0, num_nodes - 1)
    edges = draw(st.lists(st.tuples(node, node, st.sampled_from("xyz")), min_size=4, max_size=30))
    return build_test_graph(num_nodes, [(0, 1, "x"), *edges], directed=draw(st.booleans()))


def get_graph_edges(sample):
    return [edge for edge in sample.edges if edge[2] not in (TO_PROMPT, FROM_PROMPT)]


def get_visible_pairs(sample):
    return {frozenset((sample.node_ids[u], sample.node_ids[v])) for u, v, _ in get_graph_edges(sample)}


def get_subject_ids(sample, target):
    return [sample.node_ids[node] for node in sample.get_subjects(target)]


def draw_samples(mixture, count):
    return [mixture.get_sample(index) for index in range(count)]
