"""A synthetic graph whose labels follow from its texts and links, as a class, a set of classes or a number."""

import csv
from types import SimpleNamespace

import numpy as np

from gofa import Gofa, Graph
from gofa.data.source import Source
from gofa.training.loop import Trainer
from gofa.training.recipe import Recipe

WORDS = {
    "bakery": ["bread", "cakes", "pastry", "flour", "loaves"],
    "garage": ["tyres", "engines", "brakes", "motors", "wheels"],
    "florist": ["roses", "tulips", "bouquets", "lilies", "blossom"],
}
TRADES = list(WORDS)


def build_shop_rows(kind="class", count=240, seed=0):
    """Nodes, edges and all true labels. Every sixth node has none, and a fifth of the texts name no trade."""
    rng, nodes, truth = np.random.default_rng(seed), [], {}
    for number in range(count):
        trade, rooms, delivers = number // 6 % 3, int(rng.integers(1, 9)), rng.random() < 0.4
        goods = " and ".join(rng.choice(WORDS[TRADES[trade]], 2)) if rng.random() < 0.8 else "things"
        text = f"Sells {goods} in {rooms} rooms" + ", with delivery vans" * delivers
        label = {"class": TRADES[trade], "set": TRADES[trade] + "|courier" * delivers, "number": 10.5 * trade + rooms}
        truth[f"s{number}"] = label[kind]
        split = ("", "val", "test", "train", "train", "train")[number % 6]
        nodes.append({"id": f"s{number}", "text": text, "label": str(label[kind]) if split else "", "split": split})
    edges = [
        {"source": f"s{number}", "target": f"s{other}"}
        for number in range(count)
        for other in ((number // 6 + 3 * rng.integers(3, size=3)) * 6 + rng.integers(6, size=3)).tolist()
        if other != number and other < count
    ]
    return nodes, edges, truth


def save_shop_graph(directory, kind="class", count=240):
    nodes, edges, truth = build_shop_rows(kind, count)
    Graph.from_records(nodes, edges).save(directory)
    return Graph.open(directory), truth


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        lines = csv.DictWriter(file, list(rows[0]))
        lines.writeheader()
        lines.writerows(rows)
    return path


def fit_classifier_model(directory, *sources):
    """Return a tiny model of which only the classifiers are fitted."""
    recipe = Recipe(
        str(directory), data=[*sources], model={"backbone": "random:tiny"}, max_steps=0, validation_samples=0
    )
    Trainer(recipe, "finetune").run()
    return Gofa.from_pretrained(directory)


def fit_shop_model(directory, kind="class"):
    graph, truth = save_shop_graph(directory / "graph", kind)
    model = fit_classifier_model(directory / "model", Source(graph, "node", hops=1))
    return SimpleNamespace(model=model, graph=graph, truth=truth, paths=(directory / "model", directory / "graph"))
