import pytest
import torch

from gofa.data.source import Source
from gofa.kernels import devices
from gofa.model.config import Lora
from gofa.model.encoders.cache import ENTRY_OVERHEAD, StateCache
from gofa.training import accumulation
from gofa.training.recipe import Recipe
from tests.tiny import CITIES, build_tiny_model


@pytest.mark.parametrize(
    ("line", "top", "name", "used"),
    [
        ("0::/job/step", "job", "memory.max", "anon"),
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_free_bytes_under_cgroup_respects_enclosing_limit(tmp_path, monkeypatch, line, top, name, used):
    (tmp_path / top / "step").mkdir(parents=True)
    (tmp_path / top / "step" / name).write_text("max\n")
    (tmp_path / top / name).write_text("5000\n")
    (tmp_path / top / "memory.stat").write_text(f"file 3000\n{used} 1000\n")
    (tmp_path / "own").write_text(f"3:cpu:/job\n{line}\n")
    monkeypatch.setattr(devices, "PROCESS_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(devices, "CGROUPS", tmp_path)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert devices.get_free_bytes(devices.HOST) == 2000


def test_free_bytes_over_slurm_limit_is_zero(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    assert devices.get_free_bytes(devices.HOST) == 0


def test_state_cache_pinned_size_rounds_up_to_power_of_two():
    cache = StateCache(1, 1 << 20)
    cache.put("text", (torch.zeros(257),))
    assert cache.num_bytes == ENTRY_OVERHEAD + 2048


def test_select_device_without_cuda_prefers_mps(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert devices.select_device(None).type == "mps"


def test_token_budget_with_merged_lora_is_unchanged(monkeypatch):
    monkeypatch.setattr(accumulation, "get_free_bytes", lambda device: 1 << 23)
    recipe = Recipe("", data=[Source("")], max_steps=1, model={"backbone": "given"})
    models = [build_tiny_model(compressor_lora=Lora(rank)) for rank in (0, 2)]
    plain, merged = (
        accumulation.GradientAccumulator(model, recipe, [model.tokenize(CITIES)]).token_budget for model in models
    )
    assert plain == merged < accumulation.MAX_CPU_TOKEN_BUDGET
