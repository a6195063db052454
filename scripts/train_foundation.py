"""Make a model like gofa-mini from nothing: the retriever, pre-training on the four tasks, and instruction tuning.

    python scripts/train_foundation.py SOURCE OUT
    python scripts/train_foundation.py SOURCE OUT --backbone Qwen/Qwen3-8B --large --launch zero2

SOURCE holds the public data that docs/results.md lists. The model ends up in OUT/model. The same command resumes an
unfinished run.
"""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import networkx
import typer
from typer import Option

from gofa import Graph
from gofa.checkpoints.format import Checkpoint
from gofa.recipes import find_config

SCRIPTS = Path(__file__).resolve().parent
PRETRAINED, TUNED, FINAL = "checkpoints/mini-pretrained", "checkpoints/mini-tuned", "checkpoints/mini-final"
LARGE_MODEL = {"max_length": 128, "copy_tokens": 1024, "evidence_tokens": 1024, "num_memory_tokens": 32}
LARGE_MODEL |= {"num_graph_layers": 4, "decoder_lora.rank": 32}
LARGE_RATES = {"pretrain": 2e-4, "finetune": 1e-4}


def main(
    source: Path,
    out: Path,
    backbone: Annotated[str | None, Option(help="Default: gofa-mini's.")] = None,
    large: Annotated[bool, Option(help="Sizes and learning rates for a backbone of 1B to 8B.")] = False,
    launch: Annotated[str, Option(help="A launch file, or the name of a shipped one.")] = "single",
    shipped_retriever: Annotated[bool, Option(help="Take the package's, which the first stage made.")] = False,
    pretrain: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Changes pretrain/mini.")] = None,
    finetune: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Changes both finetune recipes.")] = None,
) -> None:
    source, launch_file = source.resolve(), find_config(launch, "accelerate").resolve()
    required = ["citeseer", "wiki_passages", "mt_bench"]
    required += [] if shipped_retriever else ["simplequestions", "webquestions"]
    if missing := [name for name in required if not (source / name).is_dir()]:
        raise SystemExit(f"{source} lacks the directories {', '.join(missing)}")
    out.mkdir(parents=True, exist_ok=True)

    def run_python(*arguments: object) -> None:
        if status := subprocess.run([sys.executable, *map(str, arguments)], cwd=out).returncode:
            raise SystemExit(status)

    def launch_training(stage: str, recipe: str, settings: list[str]) -> None:
        rate = [f"learning_rate={LARGE_RATES[stage]}"] * large
        launcher = ["-m", "accelerate.commands.launch", "--config_file", launch_file]
        run_python(*launcher, SCRIPTS / f"{stage}.py", recipe, *rate, *settings)

    run_python(SCRIPTS / "prepare_papers.py", source, "tables")
    run_python(SCRIPTS / "prepare_passages.py", source / "wiki_passages", "tables/wiki_passages")
    for table in map(Path, ("citeseer", "wiki_passages", "chat.jsonl")):
        if not (out / "data" / table.stem).exists():
            run_python("-m", "gofa", "prepare", "tables" / table, "--out", f"data/{table.stem}")
    if not (out / "data/communities").exists():
        generate_communities().save(out / "data/communities")
    model_settings = [f"model.{key}={value}" for key, value in LARGE_MODEL.items() if large]
    if backbone:
        model_settings.append(f"model.backbone={Path(backbone).resolve() if Path(backbone).exists() else backbone}")
    if not shipped_retriever:
        run_python(SCRIPTS / "train_retriever.py", source / "simplequestions", source / "webquestions", "retriever")
        model_settings.append("retriever.init_from=retriever")
    launch_training("pretrain", "mini", [f"output_dir={PRETRAINED}", *model_settings, *(pretrain or ())])
    launch_training("finetune", "mini", [f"output_dir={TUNED}", f"init_from={PRETRAINED}", *(finetune or ())])
    launch_training("finetune", "mini_lists", [f"output_dir={FINAL}", f"init_from={TUNED}", *(finetune or ())])
    export_model(out / FINAL, out / "model", shipped_retriever)
    print(f"The model is in {out / 'model'}")


def generate_communities() -> Graph:
    """Return a random graph of dense communities, in which many pairs have several shortest paths."""
    edges = networkx.random_partition_graph([10] * 80, p_in=0.48, p_out=0.0008, seed=0).edges
    nodes = [{"id": node, "text": f"Report {node}"} for node in range(800)]
    return Graph.from_records(nodes, [{"source": source, "target": target} for source, target in edges])


def export_model(run_directory: Path, output_directory: Path, has_shipped_retriever: bool) -> None:
    """Store the weights in bfloat16, with `quantize: auto` so that each device chooses its fastest precision."""
    trained = Checkpoint.read(run_directory)
    weights = {name: weight.bfloat16() for name, weight in trained.weights.items()}
    # Without a retriever of its own, a checkpoint uses the package's.
    retriever = None if has_shipped_retriever else trained.retriever
    replace(trained, weights=weights, quantize="auto", retriever=retriever).write(output_directory)


if __name__ == "__main__":
    typer.run(main)
