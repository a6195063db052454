"""Write files_0_2_0.tar.xz. Run it with release 0.2.0 first on PYTHONPATH; it imports nothing of today's code."""

import json
import os
import shutil
import signal
import tarfile
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np

from gofa import Gofa, Graph
from gofa.cli.main import main
from gofa.recipes import load_recipe
from gofa.training.loop import Stopped, Trainer
from gofa.training.recipe import Recipe

GOODS = {
    "bakery": ["bread", "cakes", "pastry", "flour"],
    "garage": ["tyres", "engines", "brakes", "wheels"],
    "florist": ["roses", "tulips", "bouquets", "lilies"],
}
SPLITS = ("", "val", "test", "train", "train", "train")
FILMS = ["Amber Coast", "Blue Orchard", "Cold Lantern", "Dry Season", "Empty Harbor", "Far Meadow", "Glass River"]
PEOPLE = ["Ines Moreau", "Jonas Weber", "Keiko Sato", "Luca Ferri", "Mira Novak", "Nils Berg", "Olga Petrov"]
CITIES = ["Porto", "Quito", "Riga", "Sapporo", "Turin", "Umea", "Varna"]
NUM_TICKETS = 20_000  # the name index is stored only for a graph of this size
MODEL = "model: {backbone: 'random:tiny', num_memory_tokens: 2, num_graph_layers: 2, max_length: 64}\ndtype: float32\n"
RECIPES = {
    "tuned": "max_steps: 0\nvalidation_samples: 0\nretriever: {max_steps: 8}\ndata:\n"
    "- {graph: shops, task: node}\n- {graph: shops, task: link}\n- {graph: streets, task: relation}\n"
    "- {graph: sets, task: node}\n- {graph: numbers, task: node}\n- {graph: films, questions: questions.csv}\n",
    "stopped": "max_steps: 4\nsamples_per_step: 3\nlearning_rate: 1e-2\nvalidation_samples: 2\nnum_workers: 0\n"
    "data: [{graph: shops, task: node, hops: 1, instruction: false}, {graph: shops, task: completion, hops: 1}]\n",
}
ABOUT_NODES, ABOUT_PAIRS = [["s0"], ["s2"], ["s6"], ["s14"]], [["s0", "s18"], ["s3", "s10"], ["s7", "s25"]]
CALLS = [
    ("fitted", "shops", {"about": ABOUT_NODES}),
    ("tuned", "shops", {"about": ABOUT_NODES}),
    ("tuned", "shops", {"about": ABOUT_PAIRS, "question": None}),
    ("tuned", "sets", {"about": ABOUT_NODES}),
    ("tuned", "numbers", {"about": ABOUT_NODES}),
    ("tuned", "streets", {"about": ABOUT_PAIRS}),
    ("tuned", "films", {"question": ["Who made Glass River?", "Where is Olga Petrov from?"]}),
    ("stopped", "shops", {"question": ["Is it open?"], "about": [["s2"]], "choices": ["yes", "no"]}),
]


def write_shops():
    """One graph with each kind of label, and one with two relations."""
    rng, trades, rows = np.random.default_rng(0), list(GOODS), []
    for index in range(72):
        trade, rooms, delivers = trades[index // 6 % 3], int(rng.integers(1, 9)), rng.random() < 0.4
        goods = " and ".join(rng.choice(GOODS[trade], 2)) if rng.random() < 0.6 else "things"
        labels = {"shops": trade, "sets": trade + "|courier" * delivers, "numbers": 10.5 * trades.index(trade) + rooms}
        rows.append((f"Sells {goods} in {rooms} rooms" + ", with vans" * delivers, SPLITS[index % 6], labels))
    edges = [
        {"source": f"s{index}", "target": f"s{(index + step) % 72}", "text": text}
        for index in range(72)
        for step, text in ((19, "supplies"), (1, "is next to"))
    ]
    for name in ("shops", "sets", "numbers"):
        nodes = [
            {"id": f"s{index}", "text": text, "split": split, "label": str(labels[name]) if split else ""}
            for index, (text, split, labels) in enumerate(rows)
        ]
        Graph.from_records(nodes, [edge | {"text": "knows"} for edge in edges]).save(name)
    Graph.from_records([{"id": node["id"], "text": node["text"]} for node in nodes], edges, directed=True).save(
        "streets"
    )


def write_films():
    names = {"film": FILMS, "person": PEOPLE, "city": CITIES, "ticket": ["ticket"] * NUM_TICKETS}
    nodes = [f"{index},{kind},{name}" for kind, texts in names.items() for index, name in enumerate(texts)]
    Path("nodes.csv").write_text("\n".join(["id,type,text", *nodes]))
    edges = [f"{n},film,{n},person,directed by\n{n},person,{n},city,born in" for n in range(len(FILMS))]
    Path("edges.csv").write_text("\n".join(["source,source_type,target,target_type,text", *edges]))
    run_command("prepare --nodes nodes.csv --edges edges.csv --out films --directed --source-type {source_type} "
                "--target-type {target_type}")  # fmt: skip
    Path("nodes.csv").unlink()
    Path("edges.csv").unlink()
    questions = [
        f"Who made {film}?,{person},train\nWhere is {person} from?,{city},train"
        for film, person, city in zip(FILMS[:-1], PEOPLE, CITIES, strict=False)
    ]
    Path("questions.csv").write_text("\n".join(["question,answer,split", *questions]) + "\n")


def run_command(line):
    try:
        main(line.split())
    except SystemExit as stop:
        if stop.code:
            raise


def train(name, output_directory, stop_after=None):
    trainer = Trainer(load_recipe(Recipe, Path(f"{name}.yaml"), [f"output_dir={output_directory}"]), "finetune")
    trainer.model.register_forward_hook(
        lambda *_: os.kill(os.getpid(), signal.SIGTERM) if trainer.progress.step + 1 == stop_after else None
    )
    with suppress(Stopped):
        trainer.run()


def write_all():
    write_shops()
    write_films()
    for name, recipe in RECIPES.items():
        Path(f"{name}.yaml").write_text(f"output_dir: {name}\n{MODEL}{recipe}")
    train("tuned", "run")
    Gofa.from_pretrained("run", dtype="float32").save_pretrained("tuned")
    shutil.rmtree("run")
    train("stopped", "run")
    expected = {"steps": [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()], "calls": []}
    shutil.rmtree("run")
    train("stopped", "stopped", stop_after=2)
    run_command("fit shops --minutes 1 --model random:tiny --out fitted")
    run_command("eval tuned shops --task node --out scores --dtype float32 --baselines majority,propagation")

    for model_name, graph, arguments in CALLS:
        model = Gofa.from_pretrained(model_name, dtype="float32")
        answers = [answer.to_dict() for answer in model.ask(graph, **arguments)]
        expected["calls"].append({"model": model_name, "graph": graph, "arguments": arguments, "answers": answers})
    films, retriever = Graph.load("films"), Gofa.from_pretrained("tuned").retriever
    expected["retrieved"] = {
        question: retriever.find(films, question).candidates[0].probability for question in CALLS[-2][2]["question"]
    }
    expected["fingerprints"] = {name: Graph.load(name).fingerprint for name in ("shops", "sets", "numbers", "films")}
    Path("expected.json").write_text(json.dumps(expected | {"directory": str(Path.cwd())}))


def clear_metadata(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name("files_0_2_0.tar.xz")
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        write_all()
        with tarfile.open(archive, "w:xz") as files:
            files.add(".", filter=clear_metadata)
