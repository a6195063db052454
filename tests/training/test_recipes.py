"""Every shipped recipe runs a step, on a tiny model and miniature data."""

import gzip
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file

from gofa import Gofa, Graph
from gofa.checkpoints import hub, published
from gofa.recipes import load_recipe
from gofa.synthetic.generated import generate_graph
from gofa.training.loop import Trainer
from gofa.training.recipe import Recipe
from tests.miniatures import write_miniatures
from tests.retrieval.office import FACTS, build_office_graph
from tests.training.runs import ROOT, create_trainer

PARITY = ROOT / "tests/parity"
RECIPES = sorted(
    path for stage in ("compressor", "pretrain", "finetune") for path in (ROOT / "configs" / stage).glob("*.yaml")
)
TINY_LIMITS = {"num_graph_layers": 4, "num_summing_heads": 2}  # the layers and heads of random:tiny


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Raw miniatures of the published data sets, and small ones of the prepared graphs in data/."""
    directory = tmp_path_factory.mktemp("recipes")
    write_miniatures(directory / "raw")
    topics = ["neural networks", "query languages", "user studies", "search engines"]
    papers = [
        {"id": n, "text": f"{n}: On {topics[n % 4]}. We use {topics[n % 4]}.", "label": topics[n % 4]}
        for n in range(80)
    ]
    citations = [{"source": n, "target": (n + step) % 80} for n in range(80) for step in (4, 8)]
    Graph.from_records(papers, citations).save(directory / "data/citeseer")
    passages = [{"id": n, "text": f"Town {n} is a market town. The market town has a harbour."} for n in range(80)]
    Graph.from_records(passages, citations).save(directory / "data/wiki_passages")
    kinds = {"chat": "chat", "communities": "citations", "wn18rr": "facts"}
    for name, kind in kinds.items():
        generate_graph(kind).save(directory / "data" / name)
    build_office_graph().save(directory / "data/pathquestion/2H/graph")
    rows = (json.dumps({"question": f"Who {text} {tail}?", "answer": head}) for head, text, tail in FACTS)
    questions = directory / "data/pathquestion/2H/questions.jsonl"
    questions.write_text("\n".join(rows))
    shutil.copy(questions, questions.with_stem("questions-topic"))
    (directory / "data/prose.txt.gz").write_bytes(gzip.compress("\n".join(row["text"] for row in passages).encode()))
    shutil.copytree(ROOT / "configs", directory / "configs")
    return directory


@pytest.fixture
def published_miniatures(monkeypatch):
    """Tiny files in the published layouts, in place of the Hub's."""
    files = {published.REPO: "pretrained.pth", published.COMPRESSOR_REPO: published.COMPRESSOR_FILE}
    monkeypatch.setattr(hub, "_download_file", lambda repository, names, revision: PARITY / files[repository])


@pytest.mark.parametrize("path", RECIPES, ids=lambda path: f"{path.parent.name}/{path.stem}")
@pytest.mark.slow
def test_shipped_recipe_first_step_has_expected_loss(path, project, published_miniatures, tmp_path, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.setenv("GOFA_DATA", str(project / "raw"))
    recipe = yaml.safe_load(path.read_text())
    is_published = recipe.get("init_from") in (published.REPO, published.COMPRESSOR_REPO)
    tiny = (
        [f"model.backbone={PARITY / 'backbone'}"] if is_published else ["model.backbone=random:tiny", "init_from=null"]
    )
    tiny += ["model.max_length=32"]
    tiny += [f"model.{key}={most}" for key, most in TINY_LIMITS.items() if recipe.get("model", {}).get(key, 0) > most]
    short = [f"output_dir={tmp_path}", "max_steps=1", "warmup_steps=0", "validation_samples=1", "num_workers=0"]
    short += ["retriever.max_steps=0", "copy.max_steps=0", "distill=false"]  # or they would change the expected loss
    size = min(2 if is_published else 8, recipe.get("samples_per_step", 8))
    settings = load_recipe(Recipe, path, [*tiny, *short, f"samples_per_step={size}", "dtype=float32"])
    run = Trainer(settings, path.parent.name)
    with torch.no_grad():
        expected = run.model.loss([run.mixture.get_sample(index) for index in range(size)]).item()
    before = run.model.fingerprint
    assert run.run()["loss"] == pytest.approx(expected, rel=1e-3)
    saved = Gofa.from_pretrained(tmp_path, dtype="float32")
    assert saved.fingerprint != before
    if is_published:
        compressor = load_file(PARITY / published.COMPRESSOR_FILE)["memory_token_embed.weight"]
        assert torch.equal(saved.embeddings["memory"], compressor[:128].float())


@pytest.mark.slow
def test_graph_layers_train_on_published_compressor(tmp_path, published_miniatures):
    settings = ["init_from=sggetao/icae", f"model.backbone={PARITY / 'backbone'}", "model.num_memory_tokens=128"]
    create_trainer(tmp_path, *settings, "max_steps=1", "samples_per_step=1", "validation_samples=0").run()
    model = Gofa.from_pretrained(tmp_path)
    assert (model.stage, model.config.compressor_lora.rank, len(model.graph_layers)) == ("pretrain", 512, 2)
    assert model.graph_layers[0].feed_forward_gate != 0


@pytest.mark.slow
def test_trained_compressor_initializes_either_encoder(tmp_path):
    data = "data=[{graph: 'generated:citations', task: autoencoding}]"
    first = create_trainer(tmp_path / "icae", data, "validation_samples=4", stage="compressor")
    metrics, samples = first.run()["validation"], first.validation_sets["autoencoding"]
    swapped = [replace(sample, nodes=samples[index - 1].nodes) for index, sample in enumerate(samples)]
    right, other = (
        np.concatenate([a.token_nll[: len(a.token_nll) - a.has_eos] for (a,) in first.model.token_losses(read)]).mean()
        for read in (samples, swapped)
    )
    assert metrics["autoencoding/loss_with_right_memory"] == pytest.approx(right)
    assert metrics["autoencoding/memory_gain"] == pytest.approx(other - right, abs=1e-5)
    assert (metrics["autoencoding/exact_match"], metrics["autoencoding/token_accuracy"] < 0.5) == (0, True)
    compressor = Gofa.from_pretrained(tmp_path / "icae", dtype="float32")
    assert compressor.stage == "compressor"
    trained = compressor.get_part_parameters(["compressor"])
    assert trained["compressor_lora.0.self_attn.v_proj.B"].any()
    for index, change in enumerate(
        (["model.num_graph_layers=1"], ["model.encoder=hierarchy", "model.num_graph_layers=3"])
    ):
        run = create_trainer(tmp_path / str(index), f"init_from={tmp_path / 'icae'}", *change, "max_steps=1")
        torch.testing.assert_close(run.model.get_part_parameters(["compressor"]), trained)
        assert run.run()["step"] == 1
