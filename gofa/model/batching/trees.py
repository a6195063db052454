"""Deterministic sampling of the trees that the hierarchical encoder compresses."""

import zlib
from collections import defaultdict
from collections.abc import Sequence

from gofa.data.formats import FROM_PROMPT, TO_PROMPT
from gofa.data.sample import Sample, Target

Tree = dict[int, list[tuple[int, str]]]


def sample_tree(sample: Sample, target: Target, fan_outs: Sequence[int]) -> Tree:
    """Map each inner node to its children and their edge texts, the root first and parents before children.

    The root is the target's subject. Several subjects become the children of the prompt node. Children are
    in-neighbors not yet in the tree, at most `fan_outs[level]`, selected by a hash of the texts.
    """
    sources: dict[int, dict[int, str]] = defaultdict(dict)
    for source, end, text in sorted(sample.edges, key=lambda edge: edge[2]):
        if text not in (TO_PROMPT, FROM_PROMPT):
            sources[end][source] = f"{sources[end][source]}; {text}" if source in sources[end] else text
    frontier = list(dict.fromkeys(sample.get_subjects(target)))
    tree: Tree = {target.node: [(node, "") for node in frontier]} if len(frontier) > 1 else {frontier[0]: []}
    seen = {target.node, *frontier}
    for fan_out in fan_outs:
        parents, frontier = frontier, []
        for parent in parents:
            salt = zlib.crc32(sample.nodes[parent].encode())
            unseen = (node for node in sources[parent] if node not in seen)
            children = sorted(unseen, key=lambda node: zlib.crc32(sample.nodes[node].encode(), salt))[:fan_out]
            if children:
                tree[parent] = [(child, sources[parent][child]) for child in children]
            seen.update(children)
            frontier += children
    return tree
