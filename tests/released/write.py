"""Write files.tar.gz. Run it with release 0.1.0 first on PYTHONPATH; it imports nothing of today's code."""

import json
import os
import shutil
import signal
import tarfile
import tempfile
from contextlib import chdir, suppress
from dataclasses import asdict
from pathlib import Path

from gofa import Gofa, Graph
from gofa.evaluation.recipe import EvalRecipe, EvalSource
from gofa.evaluation.run import evaluate
from gofa.graphs.retrieval import retrieve
from gofa.recipes import load_recipe
from gofa.tasks.mixture import Mixture, Source
from gofa.training.loop import Stopped, Trainer
from gofa.training.recipe import Recipe

TOPICS = {"space": ["comets", "stars", "moons", "planets"], "life": ["cells", "genes", "fungi", "leaves"]}
SHARED = "max_steps: 6\nsamples_per_step: 3\nlearning_rate: 1e-2\nvalidation_samples: 2\nnum_workers: 0\n"
RECIPES = {
    "pretrain": "model: {backbone: 'random:tiny', num_memory_tokens: 3, num_graph_layers: 2, max_length: 400}\n"
    "data: [{graph: papers, task: {completion: 1, shortest_path: 1}, hops: 2}]\n",
    "finetune": "init_from: model\nmodel: {decoder_lora: {rank: 2}}\n"
    "data: [{graph: papers, task: node, hops: 1}, {graph: papers, questions: questions.csv}]\n",
}
SEARCHED = "young comets and moons"


def write_graph():
    nodes, questions = [], ["question,answer,about"]
    for number in range(24):
        label = list(TOPICS)[number % 2]
        words = TOPICS[label][number // 2 % 4], TOPICS[label][number // 8]
        text, split = "On {} and {}. Étude {}.".format(*words, number), ["train", "train", "val", "test"][number // 6]
        nodes.append({"id": f"paper-{number}", "text": text, "label": label, "split": split})
        questions.append(f"What does it study?,{words[0]},paper-{number}")
    edges = [
        {"source": f"paper-{n}", "target": f"paper-{(n + d) % 24}", "text": "cites"} for n in range(24) for d in (2, 6)
    ]
    Graph.from_records(nodes, edges).save("papers")
    Path("questions.csv").write_text("\n".join(questions) + "\n")
    return {"nodes": nodes, "edges": edges}


def train(stage, folder, stop_after=None):
    trainer = Trainer(load_recipe(Recipe, Path(f"{stage}.yaml"), [f"output_dir={folder}"]), stage)
    trainer.model.register_forward_hook(
        lambda *_: os.kill(os.getpid(), signal.SIGTERM) if trainer.progress.step + 1 == stop_after else None
    )
    with suppress(Stopped):
        trainer.run()
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def write_all():
    expected = write_graph()
    graph = Graph.load("papers")
    expected |= {"fingerprint": graph.fingerprint, "searched": SEARCHED}
    expected["found"] = graph.node_ids(retrieve(graph, SEARCHED, max_nodes=5))
    for stage, recipe in RECIPES.items():
        Path(f"{stage}.yaml").write_text(f"output_dir: stopped-{stage}\ndtype: float32\n{SHARED}{recipe}")
        expected[stage] = train(stage, "unbroken")
        train(stage, f"stopped-{stage}", stop_after=2)
        if stage == "pretrain":
            Gofa.from_pretrained("unbroken", dtype="float32").save_pretrained("model")
        shutil.rmtree("unbroken")

    model = Gofa.from_pretrained("model", dtype="float32")
    mixture = Mixture([Source(graph, "node", hops=2), Source(graph, "completion", hops=2)])
    samples = [mixture.sample(index) for index in range(4)]
    expected["samples"] = [asdict(sample) for sample in samples]
    expected["losses"] = [model.loss([sample]).item() for sample in samples]
    answer = model.ask(graph, "Which field?", about=["paper-20"], choices=["life", "space"])
    expected["probabilities"] = dict(answer.probabilities)
    evaluate(model, EvalRecipe([EvalSource("papers", "node")]), "scores", name="model")
    Path("expected.json").write_text(json.dumps(expected))


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name("files.tar.gz")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_all()
        with tarfile.open(archive, "w:gz") as files:
            files.add(".", filter=anonymous)
