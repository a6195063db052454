"""Keeping the best model, stopping early and time budgets."""

import itertools
import signal
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from gofa import Gofa, GofaError
from gofa.checkpoints.runs import list_saved_steps
from gofa.training import base_trainer
from gofa.training.base_trainer import TrainingInterrupted
from gofa.training.recipe import Recipe
from gofa.training.schedule import compute_learning_rate, select_best_validation
from tests.training.runs import create_trainer, hook_step, read_records

QUICK = ("samples_per_step=1", "data=[{graph: 'generated:citations', task: completion, hops: 1}]")
BEST = ("keep_best=true", "validate_every=1", "save_every=0", "keep_checkpoints=1")


def mock_validation(run, losses):
    run.validate = lambda: {"task/loss": losses[run.progress.step]}
    return run


@pytest.mark.parametrize(("losses", "best"), [([5, 4, 2, 3, 3, 4, 4], 2), ([1, 2, 2, 2, 2, 2, 2], 0)])
@pytest.mark.slow
def test_keep_best_across_interruption_saves_best_model(tmp_path, losses, best):
    run, weights = mock_validation(create_trainer(tmp_path, *QUICK, *BEST), losses), {}
    gate = run.model.graph_layers[0].feed_forward_gate
    hook_step(run, best + 1, lambda *_: weights.update(gate=gate.item()))
    with pytest.raises(TrainingInterrupted):
        hook_step(run, 4, lambda *_: signal.raise_signal(signal.SIGTERM)).run()
    run = mock_validation(create_trainer(tmp_path, *QUICK, *BEST), losses)
    metrics = run.run()
    assert (metrics["step"], metrics["best_step"]) == (6, best)
    assert metrics["validation"] == {"step": best, "task/loss": losses[best]}
    assert load_file(tmp_path / "gofa.safetensors")["graph_layers.0.feed_forward_gate"].item() == weights["gate"]
    assert run.model.fingerprint == Gofa.from_pretrained(tmp_path, dtype="float32").fingerprint
    assert list_saved_steps(tmp_path) == [best, 6]


@pytest.mark.slow
def test_early_stopping_with_raised_patience_resumes(tmp_path):
    losses = [5, 3, 4, 3, 2, 3, 3]
    ends = [mock_validation(create_trainer(tmp_path, *QUICK, *BEST, f"patience={n}"), losses).run() for n in (2, 2, 3)]
    assert [(end["step"], end["best_step"]) for end in ends] == [(3, 1), (3, 1), (6, 4)]
    assert [path.name for path in (tmp_path / "earlier-models").iterdir()] == ["1"]


@pytest.mark.parametrize("max_steps", ["null", 1000])
@pytest.mark.slow
def test_max_minutes_ends_on_time_with_completed_schedule(tmp_path, monkeypatch, max_steps):
    def run_with_budget(minutes):
        """Starting takes 10 s, a step 4 s and a validation 10 s."""
        settings = [f"max_steps={max_steps}", f"max_minutes={minutes}", "warmup_steps=50", "save_every=0"]
        run = create_trainer(tmp_path, *QUICK, *settings)
        clock.append(10)
        run.model.register_forward_hook(lambda *_: clock.append(4))
        run.validate = lambda: clock.append(10) or {"task/loss": 1.0}
        return run.run()

    clock = []
    monkeypatch.setattr(base_trainer, "time", SimpleNamespace(perf_counter=lambda: sum(clock)))
    assert (run_with_budget(2)["step"], sum(clock)) == (22, 118)
    rates = [step["learning_rate"] / 3e-3 for step in read_records(tmp_path)]
    assert (rates[0], max(rates), rates[-1]) == pytest.approx((0.02, 1, 0.1), abs=0.06)
    assert [record["step"] for record in read_records(tmp_path, "validation.jsonl")] == [0, 22]
    assert run_with_budget(2)["step"] == 22
    longer = run_with_budget(3)
    assert longer["step"] > 30
    assert longer["wall_seconds"] <= 180


@given(st.integers(1, 300), st.integers(0, 30))
def test_learning_rate_rises_then_decays_within_bounds(max_steps, warmup):
    recipe = Recipe("out", data=[], init_from="x", max_steps=max_steps, warmup_steps=warmup, learning_rate=1)
    rates = [compute_learning_rate(recipe, step) for step in range(max_steps)]
    assert rates[:warmup] == pytest.approx([(step + 1) / warmup for step in range(min(warmup, max_steps))])
    assert all(1 >= first > second >= 0.1 for first, second in itertools.pairwise(rates[warmup:]))


def test_select_best_validation_ranks_by_each_metric():
    names = ("step", "a/loss", "b/loss", "a/accuracy")
    rows = [(0, 1, 9, 0.5), (1, 3, 3, 0.7), (2, 2, 3, 0.7), (3, 4, 0.5, 0.1), (4, float("nan"), 0, 0.1)]
    validations = [dict(zip(names, row, strict=True)) for row in rows]
    assert [select_best_validation(validations, figure)["step"] for figure in ("loss", "a/loss", "accuracy")] == [
        3,
        0,
        2,
    ]
    with pytest.raises(GofaError, match="validation gives a/loss, b/loss, a/accuracy"):
        select_best_validation(validations, "f1")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["max_steps=null"], "needs max_steps or max_minutes"),
        (["max_minutes=0"], "max_minutes must be above 0"),
        (["best_by=accuracy"], "no effect"),
        (["patience=1", "validate_every=0"], "validate_every must be above 0"),
        (["keep_best=true", "validation_samples=0"], "need samples to validate on"),
    ],
)
def test_recipe_with_ineffective_controls_is_refused(tmp_path, overrides, message):
    with pytest.raises(GofaError, match=message):
        create_trainer(tmp_path, *QUICK, *overrides)


def test_run_with_zero_steps_writes_initial_model_and_resumes(tmp_path):
    run = create_trainer(tmp_path, *QUICK, "max_steps=0")
    start = run.model.fingerprint
    assert (run.run()["step"], read_records(tmp_path)) == (0, [])
    assert Gofa.from_pretrained(tmp_path, dtype="float32").fingerprint == start
    assert create_trainer(tmp_path, *QUICK, "max_steps=1").run()["step"] == 1
