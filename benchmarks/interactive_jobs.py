"""One timing for interactive.py: interactive_jobs.py JOB [ARGUMENT ...]. It runs on this checkout and on 0.2.0.

The last line of its output is a JSON object of CPU seconds.
"""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

PROMPT = "Write a long story about a cartographer who maps a city that changes every night."
NUM_STEPS = 3


def measure_cpu_seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def time_token(generate: Callable[[int], Any], num_tokens: int) -> dict[str, float]:
    """Subtract a one-token answer, which has the same prompt."""
    generate(2)
    seconds = measure_cpu_seconds(generate, 1 + num_tokens) - measure_cpu_seconds(generate, 1)
    return {"token": seconds / num_tokens}


def time_gofa_token(backbone: str, num_tokens: str) -> dict[str, float]:
    from gofa import Gofa, GofaConfig, Sample, Target

    model = Gofa.create(GofaConfig(backbone, sentence_encoder=None, num_graph_layers=1), device="cpu")
    type(model).stop_tokens = set()
    samples = [Sample(["A story"], [], [Target(0, PROMPT)])]
    return time_token(lambda count: model.generate(samples, count), int(num_tokens))


def time_transformers_token(backbone: str, num_tokens: str, dtype: str) -> dict[str, float]:
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(backbone, dtype=dtype)
    inputs = transformers.AutoTokenizer.from_pretrained(backbone)(PROMPT, return_tensors="pt")
    return time_token(
        lambda count: model.generate(**inputs, min_new_tokens=count, max_new_tokens=count, do_sample=False),
        int(num_tokens),
    )


def time_embedding(texts_file: str, library: str) -> dict[str, float]:
    name, texts = "sentence-transformers/all-MiniLM-L6-v2", json.loads(Path(texts_file).read_text())
    if library == "sentence-transformers":
        from sentence_transformers import SentenceTransformer

        encoder = SentenceTransformer(name, device="cpu")
    elif library == "earlier":
        encoder = importlib.import_module("gofa.retrieval.encoders").sentence_encoder(name)  # only in 0.2.0
    else:
        from gofa.embeddings.encoders import get_sentence_encoder

        encoder = get_sentence_encoder(name)
    encoder.encode(texts[:1])
    return {"embedding": measure_cpu_seconds(encoder.encode, texts[1:])}


def time_pretraining(output_directory: str) -> dict[str, float]:
    """Run `gofa pretrain smollm2`, and stop after NUM_STEPS steps. Each starts from an empty cache of text states."""
    from gofa.cli import main as cli

    getattr(cli, "reduce_gc_frequency", lambda: None)()  # the command does this before it imports the trainer
    from gofa.training.loop import Trainer

    method = "accumulate_gradients" if hasattr(Trainer, "accumulate_gradients") else "accumulate"
    accumulate, starts = getattr(Trainer, method), []

    def accumulate_and_time(trainer: Any, *arguments: Any) -> Any:
        starts.append(time.process_time())
        if len(starts) > NUM_STEPS:
            print(json.dumps({"start": starts[0], "step": (starts[-1] - starts[0]) / NUM_STEPS}), flush=True)
            os._exit(0)
        trainer.model.cache.clear()
        return accumulate(trainer, *arguments)

    setattr(Trainer, method, accumulate_and_time)
    # 0.2.0 always validates before its first step, which is left out of its time.
    overrides = ["validation_samples=0"] * (method == "accumulate")
    cli.main(["pretrain", "smollm2", f"output_dir={output_directory}", "num_workers=0", *overrides])
    raise RuntimeError(f"the run ended before step {NUM_STEPS + 1}")


if __name__ == "__main__":
    print(json.dumps(globals()[f"time_{sys.argv[1]}"](*sys.argv[2:])))
