"""A sample's subgraph, with each node shaded by its effect on the answer."""

import textwrap
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.figure import Figure

from gofa.inspection.svg import BLUE, GREEN, GREY, INK, ORANGE, format_label, render_svg

# The smallest effect that may saturate the color, so that rounding noise stays pale.
MIN_SATURATION_NATS = 0.3
MAX_LABELLED_NODES = 16
_COLORMAP = LinearSegmentedColormap.from_list("effect", [ORANGE, "white", BLUE], 255)
_UNREAD = "#e4e4e4"


def compute_node_colors(sample: dict[str, Any]) -> list[tuple[str, str]]:
    """Each node's fill, and the colour of the number on it."""
    saturation = max([MIN_SATURATION_NATS, *(abs(node["effect"] or 0) for node in sample["nodes"])])

    def compute_colors(node: dict[str, Any]) -> tuple[str, str]:
        if node["effect"] is None:
            if node["is_answer"] or node["is_subject"]:
                return GREEN if node["is_answer"] else INK, "#ffffff"
            return ("#ffffff", INK) if node["is_read"] else (_UNREAD, "#8a8a8a")
        share = node["effect"] / saturation
        return to_hex(_COLORMAP(0.5 + share / 2)), "#ffffff" if abs(share) > 0.65 else INK

    return [compute_colors(node) for node in sample["nodes"]]


def describe_edges(sample: dict[str, Any]) -> list[list[str]]:
    """Each node's edges to the nodes listed before it, in words. Where all edges read the same, they tell nothing."""
    indices = {node["id"]: index for index, node in enumerate(sample["nodes"])}
    descriptions: list[list[str]] = [[] for _ in indices]
    for edge in sample["edges"] if len({edge["text"] for edge in sample["edges"]}) > 1 else []:
        if (source := indices[edge["source"]]) > (end := indices[edge["target"]]):
            descriptions[source].append(f"to {end + 1}: {edge['text']}")
    return descriptions


def _compute_layout(graph: nx.Graph) -> np.ndarray:
    """Return positions [nodes, 2], rotated so that the principal axis is horizontal."""
    # Parts without a link between them are held a little further apart than any linked nodes.
    hops = nx.floyd_warshall_numpy(graph)
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() + 1
    layout = nx.kamada_kawai_layout(graph, dist={node: dict(enumerate(row)) for node, row in enumerate(hops)})
    positions = np.array([layout[node] for node in graph])
    return positions @ np.linalg.svd(positions - positions.mean(0))[2].T


@render_svg
def draw_subgraph(sample: dict[str, Any]) -> Figure:
    nodes = sample["nodes"]
    indices = {node["id"]: index for index, node in enumerate(nodes)}
    pairs = {(indices[edge["source"]], indices[edge["target"]]) for edge in sample["edges"]}
    graph = nx.empty_graph(len(nodes))
    graph.add_edges_from(pair for pair in sorted(pairs) if pair[0] != pair[1])
    positions = _compute_layout(graph)
    figure = Figure((5.6, min(5.6, 2.2 + 0.2 * len(nodes))))
    axes = figure.add_subplot()
    label_box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.5}
    for node, other in graph.edges:
        line = "<|" * ((node, other) not in pairs) + "-" + "|>" * ((other, node) not in pairs)
        arrow = {"arrowstyle": line, "color": GREY, "shrinkA": 10, "shrinkB": 10}
        axes.annotate("", positions[other], positions[node], arrowprops=arrow, zorder=1)
    colors = compute_node_colors(sample)
    border_colors = [INK if node["is_read"] else _UNREAD for node in nodes]
    axes.scatter(
        positions[:, 0],
        positions[:, 1],
        s=330,
        c=[fill for fill, _ in colors],
        edgecolors=border_colors,
        linewidths=0.7,
        zorder=5,
    )
    for index, (node, position, (_, text_color)) in enumerate(zip(nodes, positions, colors, strict=True)):
        axes.annotate(
            str(index + 1), position, color=text_color, weight="bold", size=8, ha="center", va="center", zorder=6
        )
        if node["is_read"] and index < MAX_LABELLED_NODES:
            text = textwrap.fill(format_label(node["text"], 60), 18, max_lines=2, placeholder="…")
            axes.annotate(
                text, position, (0, -11.5), textcoords="offset points", size=6.5, ha="center", va="top", bbox=label_box
            )
    axes.set(xlim=_pad_range(positions[:, 0]), ylim=_pad_range(positions[:, 1]))
    axes.set_axis_off()
    return figure


def _pad_range(values: np.ndarray) -> tuple[float, float]:
    return values.min() - 0.2, values.max() + 0.2
