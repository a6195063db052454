"""Time the interactive paths on a CPU beside release 0.2.0 and the peers: python benchmarks/interactive.py

Run it in a directory whose data/ has the prepared graphs `citeseer` and `chat`. Times are CPU time on one thread.
llama.cpp is included if `llama-bench` is on PATH and the `gguf` package is installed.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import psutil
import typer

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

SMALL_BACKBONE, LARGE_BACKBONE = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM3-3B"
BACKBONES = {SMALL_BACKBONE: (48, 0.135), LARGE_BACKBONE: (12, 3.1)}  # tokens to time, and billions of weights
QUESTION = ["ask", "gofa-mini", "gofa-films", "Where was the director of Paper Moons born?"]
NUM_ABSTRACTS = 100

Row = tuple[str, dict[str, float | None]]  # a label, and the seconds of each system; None if memory is too low


def run_command(command: list[Any], tree: Path = ROOT) -> tuple[str, float]:
    """Return the output and the CPU seconds of `command`, which imports gofa from `tree`."""
    environment = os.environ | {"PYTHONPATH": str(tree), "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run = subprocess.run([*map(str, command)], env=environment, capture_output=True, text=True)
    if run.returncode:
        raise RuntimeError(f"{command} failed:\n{run.stderr[-2000:]}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return run.stdout, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def run_job(tree: Path, *arguments: Any) -> dict[str, float]:
    output, _ = run_command([sys.executable, ROOT / "benchmarks/interactive_jobs.py", *arguments], tree)
    return json.loads(output.splitlines()[-1])


def write_random_gguf(backbone: str, path: Path) -> None:
    """Write a Llama model of `backbone`'s shape with random Q8_0 weights. Speed does not depend on their values."""
    import gguf
    from huggingface_hub import hf_hub_download

    config = json.loads(Path(hf_hub_download(backbone, "config.json")).read_text())
    width, inner = config["hidden_size"], config["intermediate_size"]
    kv_width = width // config["num_attention_heads"] * config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(2048)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    shapes = {"attn_q": (width, width), "attn_k": (kv_width, width), "attn_v": (kv_width, width)}
    shapes |= {"attn_output": (width, width), "ffn_gate": (inner, width), "ffn_up": (inner, width)}
    shapes |= {"ffn_down": (width, inner), "token_embd": (config["vocab_size"], width)}
    kind, layers = gguf.GGMLQuantizationType.Q8_0, [f"blk.{index}." for index in range(config["num_hidden_layers"])]
    for name, (num_rows, num_columns) in shapes.items():
        rows = gguf.quantize(np.random.default_rng(0).normal(0, 0.02, (64, num_columns)).astype(np.float32), kind)
        matrix = np.resize(rows, (num_rows, rows.shape[1]))
        for prefix in [""] if name == "token_embd" else layers:
            writer.add_tensor(f"{prefix}{name}.weight", matrix, raw_dtype=kind)
    for name in ["output_norm", *(prefix + norm for prefix in layers for norm in ("attn_norm", "ffn_norm"))]:
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def time_llama_cpp_token(backbone: str, num_tokens: int, scratch: Path) -> float:
    write_random_gguf(backbone, path := scratch / "model.gguf")
    command = ["llama-bench", "-m", path, "-t", 1, "-p", 0, "-r", 1, "-n"]
    _, short, long = (run_command([*command, count])[1] for count in (1, 1, 1 + 2 * num_tokens))
    return (long - short) / (2 * num_tokens)


def time_tokens(backbone: str, trees: dict[str, Path], scratch: Path) -> Iterator[Row]:
    num_tokens, billions = BACKBONES[backbone]
    # The bytes of memory per weight that each system takes. 0.2.0 loads in float32 before it quantizes.
    jobs = {"now": (2.5, ROOT, "gofa_token"), "earlier": (5.5, trees["earlier"], "gofa_token")}
    jobs |= {
        "transformers float32": (4.5, ROOT, "transformers_token"),
        "transformers bfloat16": (2, ROOT, "transformers_token"),
    }
    seconds: dict[str, float | None] = {}
    for system, (weight_bytes, tree, job) in jobs.items():
        fits = weight_bytes * billions * 1e9 < psutil.virtual_memory().available
        seconds[system] = run_job(tree, job, backbone, num_tokens, *system.split()[1:])["token"] if fits else None
    if shutil.which("llama-bench") and find_spec("gguf"):
        seconds["llama.cpp Q8_0"] = time_llama_cpp_token(backbone, num_tokens, scratch)
    yield f"a token, {backbone.partition('/')[2]}", seconds


def time_first_question(trees: dict[str, Path], scratch: Path) -> Iterator[Row]:
    """The first of two runs fills the caches on disk."""
    command = [sys.executable, "-P", "-m", "gofa", *QUESTION]
    yield "gofa ask", {name: [run_command(command, tree)[1] for _ in range(2)][1] for name, tree in trees.items()}


def time_embedding(trees: dict[str, Path], scratch: Path) -> Iterator[Row]:
    from gofa import Graph

    graph = Graph.load("data/citeseer")
    nodes = np.random.default_rng(0).choice(graph.num_nodes, 1 + NUM_ABSTRACTS, replace=False)
    (path := scratch / "texts.json").write_text(json.dumps(graph.node_texts(nodes.tolist())))
    systems = trees | {"sentence-transformers": ROOT}
    seconds = {name: run_job(tree, "embedding", path, name)["embedding"] for name, tree in systems.items()}
    yield f"embedding {NUM_ABSTRACTS} abstracts", seconds


def time_pretraining(trees: dict[str, Path], scratch: Path) -> Iterator[Row]:
    results = {name: run_job(tree, "pretraining", scratch / name) for name, tree in trees.items()}
    yield "gofa pretrain smollm2, until the first step", {name: result["start"] for name, result in results.items()}
    yield "a step of it", {name: result["step"] for name, result in results.items()}


WORK = {
    "token": partial(time_tokens, SMALL_BACKBONE),
    "ask": time_first_question,
    "embedding": time_embedding,
    "pretrain": time_pretraining,
    "token-3b": partial(time_tokens, LARGE_BACKBONE),
}


def main(
    earlier: Annotated[str, typer.Option(help="A commit, or a directory that holds one.")] = "3b9ba19",
    work: Annotated[str, typer.Option(help="What to time, separated by commas.")] = ",".join(WORK),
) -> None:
    """Print a row for each work: each system's seconds, and in parentheses how many times faster this checkout is."""
    if unknown := set(work.split(",")) - set(WORK):
        raise typer.BadParameter(f"{min(unknown)} is not one of {', '.join(WORK)}")
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        trees = {"now": ROOT, "earlier": Path(earlier).resolve() if Path(earlier).is_dir() else scratch / "tree"}
        if not trees["earlier"].exists():
            archive = subprocess.check_output(["git", "archive", "--prefix=tree/", earlier], cwd=ROOT)
            subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        for name in work.split(","):
            for label, seconds in WORK[name](trees, scratch):
                cells = [
                    f"{system} {value:.4g} s ({value / (seconds['now'] or np.nan):.2f})"
                    if value
                    else f"{system} needs more memory"
                    for system, value in seconds.items()
                ]
                print(f"{label}: {'; '.join(cells)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
