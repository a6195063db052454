"""Whole commands through the CUDA branches."""

import json
import os
import subprocess
import sys
from functools import partial

import pytest
import torch

from gofa import Gofa, GofaConfig, Graph, Sample, Target, doctor
from gofa.evaluation.recipe import EvalRecipe, EvalSource
from gofa.evaluation.run import evaluate
from gofa.kernels import aggregation, products, row_ops
from gofa.model.backbone.random_tiny import SHAPE
from tests.training.runs import ROOT, read_records

# Triton's interpreter takes its time, so all is as small as can be.
SMALL = ["model.num_memory_tokens=1", "model.num_graph_layers=2", "model.max_length=16", "model.decoder_lora.rank=2"]
SMALL += ["max_steps=2", "samples_per_step=1", "validation_samples=1", "num_workers=0"]
SMALL += [] if torch.cuda.is_available() else ["compile=false"]

FIT_AND_PREDICT = """
from gofa.cli.main import app
from gofa.fitting import run

run._NUM_PROBED = run._NUM_TIMED = 1
for line in (
    "fit papers --model start --minutes 0.01 --out fitted --json",
    "predict fitted papers --nodes test --dtype float32 --out labels.jsonl",
    "predict fitted papers --questions asked.jsonl --dtype float32 --out answers.jsonl",
):
    app(line.split(), standalone_mode=False)
"""


@pytest.fixture
def papers(tmp_path):
    nodes = [{"id": n, "text": f"On topic {n % 2} and more.", "label": "ab"[n % 2]} for n in range(40)]
    Graph.from_records(nodes, [{"source": n, "target": (n + 2) % 40} for n in range(40)]).save(tmp_path / "papers")
    return tmp_path / "papers"


@pytest.mark.slow
def test_pretrain_under_accelerate_launch_runs_on_cuda(papers, tmp_path):
    data = f"data=[{{graph: '{papers}', task: [completion, shortest_path], hops: 1, nodes_per_hop: 1}}]"
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", "configs/accelerate/single.yaml"]
    launch += ["tests/gpu/launched.py", "scripts/pretrain.py", "configs/pretrain/tiny.yaml", *SMALL, data]
    launch += ["dtype=auto", f"output_dir={tmp_path / 'run'}"]
    run = subprocess.run(
        launch, cwd=ROOT, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}, capture_output=True, text=True
    )
    assert run.returncode == 0 and "portable path" not in run.stderr, run.stderr
    assert json.loads((tmp_path / "run/run.json").read_text())["launch"]["device"] == "cuda"
    assert [record["step"] for record in read_records(tmp_path / "run") if 0 < record["grad_norm"] < 1e3] == [1, 2]


@pytest.mark.slow
def test_fit_and_predict_on_cuda_match_cpu(papers, tmp_path):
    """In a process of their own, since accelerate keeps its first device."""
    config = GofaConfig("random:tiny", num_memory_tokens=1, num_graph_layers=2, max_length=8)
    Gofa.create(config, device="cpu").save_pretrained(tmp_path / "start")
    (tmp_path / "asked.jsonl").write_text('{"question": "Which?", "about": ["1"], "choices": ["yes", "no"]}')
    (tmp_path / "commands.py").write_text(FIT_AND_PREDICT)
    run = subprocess.run(
        [sys.executable, ROOT / "tests/gpu/launched.py", "commands.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0 and "portable path" not in run.stderr, run.stderr
    assert json.loads((tmp_path / "fitted/run.json").read_text())["launch"]["device"] == "cuda"
    assert json.loads(run.stdout.splitlines()[0])["results"][0]["accuracy"] == 1
    model = Gofa.from_pretrained(tmp_path / "fitted", dtype="float32", device="cpu")
    expected = model.predict(papers, "test") + model.predict(papers, questions=tmp_path / "asked.jsonl")
    actual = read_records(tmp_path, "labels.jsonl") + read_records(tmp_path, "answers.jsonl")
    assert [row["probabilities"] for row in actual] == [
        pytest.approx(row["probabilities"], abs=1e-3) for row in expected
    ]


@pytest.mark.slow
def test_evaluate_and_ask_on_cuda_match_cpu(cuda, papers, tmp_path):
    Gofa.create(GofaConfig("random:tiny", num_memory_tokens=1, num_graph_layers=2), device="cpu").save_pretrained(
        tmp_path / "model"
    )
    actual = []
    with cuda():
        for device in ("cpu", "cuda"):
            model = Gofa.from_pretrained(tmp_path / "model", dtype="float32", device=device)
            report = evaluate(
                model,
                EvalRecipe([EvalSource(str(papers), limit=2, hops=1)], baselines=["decoder", "llm"]),
                tmp_path / device,
            )
            answer = model.ask(papers, "Which?", about=["1"], choices=["yes", "no"], hops=1)
            losses = [row["loss"] for row in report["results"] if "loss" in row]
            assert len(losses) == 3
            actual.append([*losses, *answer.probabilities.values(), *model.embed(papers, "1", hops=1).tolist()])
    assert actual[1] == pytest.approx(actual[0], abs=1e-3)


@pytest.fixture
def small_doctor(monkeypatch):
    monkeypatch.setattr(doctor, "SHAPE", SHAPE)
    monkeypatch.setattr(doctor, "SAMPLE", Sample(["a", "b"], [(1, 0, "c")], [Target(0, "", "defgh")]))
    monkeypatch.setattr(doctor, "NUM_TIMED_STEPS", 0)
    monkeypatch.setattr(doctor, "STEPS_BEFORE_CAPTURE", 1)
    monkeypatch.setattr(doctor, "_check_deepspeed", lambda: None)
    # The interpreter is slow, and test_cuda.py has whole steps on these kernels.
    monkeypatch.setattr(row_ops, "BACKENDS", {})
    monkeypatch.setattr(products, "_multiply_triton", partial(products.multiply_portable))


@pytest.mark.slow
def test_doctor_with_incorrect_kernel_reports_it(cuda, small_doctor, gofa_command, monkeypatch):
    monkeypatch.setattr(aggregation, "_aggregate_fused", lambda query, *inputs, **options: query * 0)
    monkeypatch.setattr(doctor, "compile_model", lambda model: None)
    with cuda():
        report = json.loads(gofa_command("doctor", "--json"))
    assert report["versions"]["torch"] == torch.__version__
    assert (report["device"], [step["passed"] for step in report["steps"]]) == ("cuda:0", [True] * 3)
    failed = {verdict["kernel"] for verdict in report["kernels"] if not verdict["passed"]}
    assert failed == {"the Triton aggregation"}
    assert {"flash attention", "the Triton int8 product"} <= {verdict["kernel"] for verdict in report["kernels"]}


@pytest.mark.parametrize(("gib", "expected"), [(80, ("none", "none")), (15, ("int8", "4bit")), (7, ("4bit", None))])
def test_doctor_selects_quantization_that_fits_memory(gib, expected):
    row = doctor._estimate_memory("Mistral-7B", torch.device("mps"), torch.bfloat16, gib * 2**30)
    assert (row["ask"], row["tune"]) == expected


@pytest.mark.slow
def test_gpu_report_rehearsal_completes_every_section():
    command = [sys.executable, "tests/gpu/launched.py", "--portable", "benchmarks/gpu_report.py"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run(
        [*command, "--shape", "tiny", "--no-isolate"], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
    metrics = [line.split(":")[0].strip() for line in run.stdout.splitlines()]
    assert [metrics.count(name) for name in ("train_ms", "eval_ms", "section_seconds")] == [3, 3, 8]
    assert {"eval_busy_ms", "down_tflops", "zero3_max_loss_difference", "train_least_memory_ms"} <= set(metrics)
