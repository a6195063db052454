import errno
import math
import os
import re
import shutil
import signal
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from gofa import Gofa, GofaError, Sample, Target
from gofa.checkpoints.runs import list_saved_steps
from gofa.model.batching.plans import Batch
from gofa.training import accumulation, run_directory
from gofa.training.base_trainer import TrainingInterrupted
from gofa.training.step_dataset import StepDataset
from tests.tiny import build_tiny_model
from tests.training.runs import TEST_RECIPE, assert_same_run, create_trainer, hook_step, read_records


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference_run")
    create_trainer(directory).run()
    return directory


def test_trainer_equals_plain_adamw_with_decay_on_matrices_only(reference_run, tmp_path):
    run = create_trainer(tmp_path)
    model, weights = run.model, run.accumulator.weights
    named = {name: weight for name, weight in model.get_gofa_parameters().items() if weight.requires_grad}
    spared = [named.pop(name) for name in list(named) if re.search(r"gate$|scale$|norm\.weight$|bias$", name)]
    groups = [{"params": list(named.values()), "weight_decay": 0.1}, {"params": spared, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95), eps=1e-6)
    for step, record in enumerate(read_records(reference_run)):
        for group in optimizer.param_groups:
            group["lr"] = 3e-3 * (0.55 + 0.45 * math.cos(math.pi * step / 6))
        loss = model.loss([run.mixture.get_sample(4 * step + index) for index in range(4)])
        loss.backward()
        assert record["loss"] == pytest.approx(loss.item(), abs=1e-5)
        assert record["grad_norm"] == pytest.approx(torch.nn.utils.clip_grad_norm_(weights, 0.5).item(), abs=1e-5)
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(
        Gofa.from_pretrained(reference_run, dtype="float32").get_gofa_parameters(), model.get_gofa_parameters()
    )


@pytest.mark.parametrize("token_budget", [1, 100_000])
def test_loss_per_answer_weights_answers_equally(tmp_path, token_budget):
    run = create_trainer(
        tmp_path, "loss_per=answer", "max_steps=1", f"token_budget={token_budget}", "validation_samples=0"
    )
    samples = [run.model.tokenize(run.mixture.get_sample(index)) for index in range(4)]
    losses = run.model(Batch.from_samples(samples))
    answers = losses.split([len(target.answers[0]) for sample in samples for target in sample.targets])
    gradients = torch.autograd.grad(
        torch.stack([answer.mean() for answer in answers]).mean(), run.accumulator.weights, allow_unused=True
    )
    run.run()
    (record,) = read_records(tmp_path)
    expected = torch.nn.utils.get_total_norm([gradient for gradient in gradients if gradient is not None])
    assert (record["grad_norm"], record["loss"]) == pytest.approx((expected.item(), losses.mean().item()), rel=1e-4)


@pytest.mark.parametrize("resources", [["token_budget=1"], ["num_workers=2", "cache_gib=0", "recompute=true"]])
@pytest.mark.slow
def test_resource_settings_do_not_change_result(reference_run, tmp_path, resources):
    create_trainer(tmp_path, *resources).run()
    assert_same_run(tmp_path, reference_run)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.slow
def test_signal_saves_and_same_recipe_resumes(reference_run, tmp_path, number):
    with pytest.raises(TrainingInterrupted):
        hook_step(create_trainer(tmp_path), 3, lambda *_: os.kill(os.getpid(), number)).run()
    resumed = create_trainer(tmp_path)
    assert resumed.progress.step == 3
    resumed.run()
    assert_same_run(tmp_path, reference_run)
    assert list_saved_steps(tmp_path) == [3, 4, 6]


@pytest.mark.slow
def test_bfloat16_run_keeps_float32_masters_and_resumes_with_dropout(tmp_path):
    settings = ("dtype=bfloat16", "model.decoder_lora.dropout=0.3", "cache_gib=0", "validation_samples=0")
    create_trainer(tmp_path / "whole", *settings).run()
    with pytest.raises(TrainingInterrupted):
        hook_step(create_trainer(tmp_path / "cut", *settings), 3, lambda *_: signal.raise_signal(signal.SIGTERM)).run()
    create_trainer(tmp_path / "cut", *settings).run()
    assert_same_run(tmp_path / "cut", tmp_path / "whole", tolerance=0)
    weight = load_file(tmp_path / "whole/gofa.safetensors")["graph_layers.0.query.weight"]
    assert weight.dtype == torch.float32 and not torch.equal(weight, weight.bfloat16().float())


def test_finished_run_is_not_modified(reference_run, tmp_path):
    shutil.copytree(reference_run, tmp_path / "run")
    assert create_trainer(tmp_path / "run").run()["loss"] == read_records(reference_run)[-1]["loss"]
    assert_same_run(tmp_path / "run", reference_run, tolerance=0)


def test_out_of_memory_retries_step_in_smaller_batches(reference_run, tmp_path):
    def fail_in_backward(batch, losses):
        def fail(gradient):
            raise torch.OutOfMemoryError

        if len(batch.samples) > 1:  # late, when other weights already hold this batch's gradient
            hook = run.model.graph_layers[0].up.weight.register_hook(lambda gradient: fail(hook.remove()))

    run = hook_step(create_trainer(tmp_path), 2, fail_in_backward)
    initial_budget = run.accumulator.token_budget
    run.run()
    assert run.accumulator.token_budget < initial_budget
    assert_same_run(tmp_path, reference_run)


def raise_out_of_memory(batch, losses):
    raise torch.OutOfMemoryError


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (raise_out_of_memory, "one sample alone does not fit"),
        (lambda batch, losses: losses + torch.inf, "not finite"),
        (lambda batch, losses: losses + (losses - losses.detach()).sqrt(), "not finite"),
    ],
)
@pytest.mark.slow
def test_failed_step_does_not_update_weights(reference_run, tmp_path, action, message):
    with pytest.raises(GofaError, match=f"before the update of step 4: .*{message}"):
        hook_step(create_trainer(tmp_path), 4, action).run()
    create_trainer(tmp_path).run()
    assert_same_run(tmp_path, reference_run)


@pytest.mark.slow
def test_full_disk_leaves_last_checkpoint_intact(reference_run, tmp_path, monkeypatch):
    def write_to_full_disk(tensors, path):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    run = create_trainer(tmp_path, "keep_checkpoints=1")
    with pytest.raises(GofaError, match=r"No space left .* The last checkpoint, .*step-000002, is intact"):
        hook_step(run, 3, lambda *_: monkeypatch.setattr(run_directory, "write_tensors", write_to_full_disk)).run()
    monkeypatch.undo()
    assert [path.name for path in run.run_directory.checkpoints_directory.iterdir()] == ["step-000002"]
    create_trainer(tmp_path).run()
    assert_same_run(tmp_path, reference_run)


@pytest.mark.slow
def test_token_budget_shrinks_with_free_memory(tmp_path, monkeypatch):
    fitted = []
    for free in (1 << 40, 3 << 23, 5 << 22, 1 << 21):
        monkeypatch.setattr(accumulation, "get_free_bytes", lambda device, free=free: free)
        run = create_trainer(tmp_path)
        fitted.append((run.accumulator.token_budget, run.model.backbone.recompute))
    assert [recompute for _, recompute in fitted] == [False, False, False, True]
    assert fitted[0][0] > fitted[1][0] > fitted[2][0]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("learning_rate=0.5", "another recipe: learning_rate was 0.003, now 0.5"),
        ("data.0.hops=1", "data.0.hops was 2, now 1"),
        ("lerning_rate=1", "lerning_rate"),
        ("data.0.hopps=1", "hopps"),
        ("max_steps=many", "max_steps"),
        ("samples_per_step=0", "samples_per_step must be above 0"),
        ("trackers=[nothing]", "no tracker nothing"),
    ],
)
def test_invalid_or_changed_recipe_is_refused(reference_run, override, message):
    with pytest.raises(GofaError, match=message):
        create_trainer(reference_run, override)


def test_unknown_model_key_and_foreign_directory_are_refused(tmp_path, gofa_command):
    with pytest.raises(SystemExit, match="memory_tokenz"):
        gofa_command("pretrain", TEST_RECIPE, f"output_dir={tmp_path}", "max_steps=1", "model.memory_tokenz=1")
    (tmp_path / "gofa.json").write_text("mine")
    with pytest.raises(GofaError, match=r"already holds gofa\.json"):
        create_trainer(tmp_path)


@pytest.mark.parametrize("name", ["optimizer.safetensors", "progress.json", "gofa.safetensors"])
def test_truncated_checkpoint_is_refused(reference_run, tmp_path, name):
    shutil.copytree(reference_run, tmp_path / "run")
    os.truncate(tmp_path / "run/checkpoints/step-000006" / name, 20)
    with pytest.raises(GofaError, match=f"{name} is damaged"):
        create_trainer(tmp_path / "run")


@pytest.mark.slow
def test_finetune_from_checkpoint_adds_lora(tmp_path):
    create_trainer(tmp_path / "base", "model.decoder_lora.rank=0", "max_steps=1").run()
    base = Gofa.from_pretrained(tmp_path / "base", dtype="float32")
    run = create_trainer(tmp_path / "tuned", f"init_from={tmp_path / 'base'}", stage="finetune")
    sample = run.mixture.get_sample(0)
    assert run.model.loss([sample]).item() == pytest.approx(base.loss([sample]).item())
    run.run()
    tuned = Gofa.from_pretrained(tmp_path / "tuned", dtype="float32")
    assert (base.stage, tuned.stage) == ("pretrain", "finetune")
    assert tuned.get_gofa_parameters()["decoder_lora.0.self_attn.q_proj.B"].any()
    assert torch.equal(tuned.embeddings["memory"], base.embeddings["memory"])
    with pytest.raises(GofaError, match=r"model\.num_graph_layers is 1, but .* has 2"):
        create_trainer(tmp_path / "other", f"init_from={tmp_path / 'base'}", "model.num_graph_layers=1")


MODEL = build_tiny_model()


@given(st.lists(st.integers(1, 200), min_size=1, max_size=30), st.integers(1, 900), st.integers(1, 4))
def test_step_dataset_balances_ranks_and_tokenizes_each_sample_once(lengths, budget, num_ranks):
    samples = [Sample(["a"], [], [Target(0, "?" * length)]) for length in lengths]
    mixture, tokenizer = SimpleNamespace(get_sample=samples.__getitem__), MODEL.sample_tokenizer
    with mock.patch.object(tokenizer, "tokenize_with_graph", wraps=tokenizer.tokenize_with_graph) as tokenize:
        plans = [
            StepDataset(mixture, tokenizer, len(samples), budget, n, num_ranks)[0].batches for n in range(num_ranks)
        ]
    assert sorted(id(call.args[0]) for call in tokenize.call_args_list) == sorted(map(id, samples))
    batches, sizes = [batch for plan in plans for batch in plan], [MODEL.tokenize(s).num_tokens for s in samples]
    assert sorted(sample.num_tokens for batch in batches for sample in batch.samples) == sorted(sizes)
    assert all(batch.num_tokens <= budget or len(batch.samples) == 1 for batch in batches)
    loads = [sum(batch.num_tokens for batch in plan) for plan in plans]
    assert max(loads) - min(loads) <= 2 * max(sizes)
