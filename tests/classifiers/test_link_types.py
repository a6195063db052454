"""New links have only the types of nodes that the graph already links."""

import numpy as np
import pytest

from gofa import Gofa, Graph
from gofa.classifiers.link_types import LinkTypes
from gofa.data.source import Source
from tests.shops import fit_classifier_model

GENRES = ("horror", "comedy", "western")


def build_viewing_graph(has_types):
    """Each of 45 viewers has seen 5 of the 8 films of one genre."""
    rng = np.random.default_rng(0)
    nodes = [{"id": f"viewer/{n}", "text": f"viewer {n}", "type": "viewer"} for n in range(45)]
    nodes += [{"id": f"film/{n}", "text": f"{GENRES[n % 3]} film {n}", "type": "film"} for n in range(24)]
    edges = [
        {"source": f"viewer/{viewer}", "target": f"film/{3 * film + viewer % 3}"}
        for viewer in range(45)
        for film in rng.choice(8, 5, replace=False)
    ]
    return Graph.from_records(
        [node if has_types else {"id": node["id"], "text": node["text"]} for node in nodes], edges
    )


@pytest.mark.parametrize("has_types", [True, False])
@pytest.mark.parametrize("is_tuned", [False, True])
def test_links_of_viewer_are_unseen_films_of_their_genre(tmp_path, has_types, is_tuned):
    graph = build_viewing_graph(has_types)
    model = fit_classifier_model(tmp_path, Source(graph, "link")) if is_tuned else Gofa.from_pretrained("random:tiny")
    proposals = [row["target"] for row in model.predict(graph, links_of=["viewer/1"], top=10)]
    seen = graph.node_ids(graph.get_neighbors(graph.node_indices(["viewer/1"])[0]))
    assert set(proposals[:3]) == {f"film/{n}" for n in range(1, 24, 3)} - set(seen)
    assert [name.partition("/")[0] for name in proposals] == ["film"] * 10
    assert {row["target"].partition("/")[0] for row in model.predict(graph, links_of=["film/1"])} == {"viewer"}
    (pair,) = model.predict(graph, pairs=[("viewer/1", "viewer/4")])
    assert pair["prediction"].casefold() == "no"


def test_link_types_of_untyped_graph_with_paths_allow_every_pair():
    nodes = [{"id": n, "text": "paper"} for n in range(50)]
    graph = Graph.from_records(nodes, [{"source": n, "target": n + 1} for n in range(49)], directed=True)
    assert LinkTypes.from_graph(graph, ()).is_linkable(0, np.arange(50)).all()


def test_link_types_ignore_hidden_edges():
    nodes = [{"id": name, "text": name, "type": name[0]} for name in ("a1", "a2", "b1", "c1")]
    edges = [{"source": "a1", "target": "b1", "split": "train"}, {"source": "a2", "target": "c1", "split": "test"}]
    graph = Graph.from_records(nodes, edges)
    assert LinkTypes.from_graph(graph, ()).is_linkable(0, np.arange(4)).tolist() == [False, False, True, True]
    assert LinkTypes.from_graph(graph, ("test",)).is_linkable(0, np.arange(4)).tolist() == [False, False, True, False]
