"""The CUDA branches against the CPU's float32, on a GPU if there is one and else on a simulated one."""

from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from unittest import mock

import numpy as np
import pytest
import torch

from gofa import GofaError, Sample, Target
from gofa.kernels import aggregation, attention, checks, products
from gofa.kernels.devices import select_device
from gofa.model.backbone.quantized import select_quantization
from gofa.model.batching.plans import Batch
from gofa.model.compilation import compile_model
from gofa.model.decoding import generation
from tests.oracle import Oracle
from tests.tiny import CITIES, build_tiny_model, compute_gradients, compute_relative_error

SHAPE = {"sliding_window": 12, "initializer_range": 0.05, "num_hidden_layers": 2}
WIDE = SHAPE | {"hidden_size": 64, "intermediate_size": 96, "head_dim": 16}
PRECISIONS = ["none", "int8", "fp8", *["4bit"] * bool(find_spec("bitsandbytes"))]
SHORT = Sample(["a", "b"], [(1, 0, "c")], [Target(0, "", "de")])


def build_model_pair(device="cuda", dtype=torch.float32, shape=SHAPE, family="mistral", quantize="none", **settings):
    """A float32 model on the CPU, and the same one on the device."""
    reference = build_tiny_model(family, shape, **settings)
    model = build_tiny_model(family, shape, device, dtype, quantize, **settings)
    with torch.no_grad():
        for name, weight in model.get_gofa_parameters().items():
            weight.copy_(reference.get_gofa_parameters()[name])
    return reference, model


def compute_loss_and_gradient(model, sample):
    loss = model.loss([sample])
    return loss.detach(), torch.cat([part.flatten().float() for part in compute_gradients(model, loss).values()])


def get_check_results():
    return {verdict.kernel: verdict.passed for verdict in checks.check_results.values()}


@contextmanager
def forbid_host_syncs(simulation):
    if simulation:
        simulation.waits.clear()
        yield
        assert simulation.waits == []
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize(
    ("settings", "tolerance", "kernels"),
    [
        ({}, 1e-3, {"the Triton aggregation"}),
        ({"dtype": torch.bfloat16}, 0.15, {"the Triton aggregation", "flash attention"}),
        ({"dtype": torch.bfloat16, "family": "gemma2"}, 0.15, {"the Triton aggregation"}),
        ({"encoder": "hierarchy"}, 1e-3, set()),
    ],
)
@pytest.mark.slow
def test_loss_and_gradients_on_cuda_match_cpu(cuda, settings, tolerance, kernels):
    with cuda():
        reference, model = build_model_pair(**settings)
        model.cache.device_bytes = 8000  # most states spill to the host and come back
        expected = compute_loss_and_gradient(reference, CITIES)
        for _ in range(2):
            actual = compute_loss_and_gradient(model, CITIES)
            assert compute_relative_error(actual[0], expected[0]) < tolerance / 10
            assert compute_relative_error(actual[1], expected[1]) < tolerance
        assert get_check_results() == dict.fromkeys(kernels, True)


@pytest.mark.parametrize("quantize", PRECISIONS)
@pytest.mark.slow
def test_training_step_on_cuda_matches_cpu_without_host_sync(cuda, quantize):
    with cuda(interprets_triton=quantize == "none") as simulation:
        reference, model = build_model_pair(dtype=torch.bfloat16, shape=WIDE, quantize=quantize, num_graph_layers=1)
        expected, actual = compute_loss_and_gradient(reference, SHORT), compute_loss_and_gradient(model, SHORT)
        assert compute_relative_error(actual[0], expected[0]) < 0.03
        assert compute_relative_error(actual[1], expected[1]) < {"4bit": 0.6, "fp8": 0.3}.get(quantize, 0.15)
        assert all(get_check_results().values()) and ("the Triton int8 product" in get_check_results()) == (
            quantize == "int8"
        )
        model.backbone.recompute = True
        batch = Batch.from_samples([model.tokenize(replace(SHORT, nodes=["a", "new"]))])
        with forbid_host_syncs(simulation):
            model.train()(batch).sum().backward()


@pytest.mark.parametrize(("name", "value"), [("MAX_FLASH_KEYS", 1 << 18), ("MAX_FLASH_KEYS", 0)])
@pytest.mark.slow
def test_score_choices_on_cuda_matches_cpu(cuda, monkeypatch, name, value):
    monkeypatch.setattr(attention, name, value)
    sample = replace(SHORT, targets=[Target(0, "Which?", choices=("ab", "ac", "b", "abc"))])
    with cuda():
        scores = [model.score_choices([sample])[0][0] for model in build_model_pair(dtype=torch.bfloat16)]
    np.testing.assert_allclose(*(np.concatenate([loss.token_nll for loss in losses]) for losses in scores), atol=0.05)


@pytest.mark.slow
def test_generation_on_non_current_device_replays_cuda_graph(cuda):
    length = 2 * generation.STEPS_BEFORE_CAPTURE
    with cuda():
        reference, model = build_model_pair(
            f"cuda:{torch.cuda.device_count() - 1}", shape=SHAPE | {"initializer_range": 0.15}
        )
        actual = [model.generate_tokens([CITIES], length) for _ in range(2)]
        assert model._retained_kv_cache[1]._graph is not None
    assert actual == 2 * [[Oracle(reference).generate(CITIES, length)]]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch.compile needs a real GPU")
@pytest.mark.parametrize("quantize", PRECISIONS)
@pytest.mark.slow
def test_compile_model_on_cuda_matches_eager(cuda, quantize):
    with cuda():
        _, model = build_model_pair(dtype=torch.bfloat16, shape=WIDE, quantize=quantize)
        expected = compute_loss_and_gradient(model, CITIES)
        compile_model(model)
        model.cache.clear()
        assert get_check_results()["torch.compile"]
        assert max(map(compute_relative_error, compute_loss_and_gradient(model, CITIES), expected)) < (
            0.3 if quantize == "fp8" else 0.15
        )


def test_max_error_for_norm_uses_nonzero_gradient():
    def norm(rows):
        return rows / rows.square().mean(-1, keepdim=True).sqrt()

    inputs = checks.generate_random_tensors(torch.empty(0, dtype=torch.bfloat16), (11, 64))
    assert checks.compute_max_error(lambda rows: norm(rows.float()).bfloat16(), norm, inputs) < 0.01


def raise_compiler_error(*inputs, **options):
    raise RuntimeError("Failed to find C compiler.\nPlease specify one.")


def aggregate_with_error(*inputs, **options):
    return aggregation.aggregate_portable(*inputs, **options) * 1.01


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (raise_compiler_error, "it cannot be built or run: Failed to find C compiler."),
        (aggregate_with_error, "its relative error is 1.0e-02"),
    ],
)
@pytest.mark.slow
def test_failing_kernel_falls_back_with_one_warning(cuda, monkeypatch, caplog, kernel, cause):
    monkeypatch.setattr(aggregation, "_aggregate_fused", kernel)
    with cuda():
        reference, model = build_model_pair()
        model.backbone.recompute = True
        assert (
            max(
                map(
                    compute_relative_error,
                    compute_loss_and_gradient(model, CITIES),
                    compute_loss_and_gradient(reference, CITIES),
                )
            )
            < 1e-3
        )
    assert caplog.messages == [f"Using the portable path instead of the Triton aggregation, since {cause}"]


@pytest.mark.slow
def test_incorrect_cuda_graph_falls_back_to_eager(cuda, monkeypatch):
    with cuda():
        monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: None)
        reference, model = build_model_pair(shape=SHAPE | {"initializer_range": 0.15})
        assert model.generate_tokens([SHORT], 12) == reference.generate_tokens([SHORT], 12)
        assert not get_check_results()["a CUDA graph"]


def test_portable_attention_on_cuda_uses_few_buckets():
    lengths = np.random.default_rng(0).integers(10, 137, 200)
    assert len(attention.Segments(torch.device("cuda"), lengths, may_pad=False)._group_segments()) <= 10


def test_select_device_unsupported_gpu_raises_named_error(simulated_cuda):
    with simulated_cuda(capability=(7, 0)), pytest.raises(GofaError, match="no kernels for the simulated GPU"):
        select_device(None)


@pytest.mark.parametrize(("seconds", "expected"), [([1, 2], "int8"), ([2, 1], "none")])
def test_quantize_auto_on_cuda_selects_fastest_mode(simulated_cuda, seconds, expected):
    """`seconds` are those of int8 and bfloat16."""
    with simulated_cuda(), mock.patch("timeit.repeat", side_effect=[[value] for value in seconds]):
        modes = [select_quantization("auto", width, torch.bfloat16, torch.device("cuda", 0)) for width in (576, 4096)]
    assert modes == ["none", expected]


def test_int8_tile_is_timed_once_and_then_read_from_disk(simulated_cuda):
    from gofa.kernels import products_triton

    with simulated_cuda(), mock.patch("timeit.repeat", side_effect=[[3], [1], [2]]):
        matrix = products.quantize_matrix(torch.randn(32, 32, device="cuda"))
        for _ in range(2):
            assert products_triton.select_tile(5000, matrix, torch.bfloat16) == products_triton.TILES[1]
            products_triton._selected_tiles.clear()


def test_simulation_detects_mixed_devices_and_host_syncs(simulated_cuda):
    with simulated_cuda() as simulation:
        values = torch.ones(2, device="cuda")
        for other in ("cpu", "cuda:1"):
            with pytest.raises(RuntimeError, match="several devices"):
                values + torch.ones(2, device=other)
        assert (values.sum().item(), values.tolist(), len(values[values > 0])) == (2, [1, 1], 2)
        assert len(simulation.waits) == 3


def test_fused_layer_on_triton_kernels_matches_cpu_without_host_sync(cuda):
    """One layer on two rows, since Triton's interpreter is slow."""

    def run_layer(backbone, hidden, call):
        output = backbone.run(call, hidden, lambda query, kv, rule: query + kv.mean(1, keepdim=True))
        return torch.cat((output.detach(), *torch.autograd.grad(output.square().sum(), hidden)))

    with cuda() as simulation:
        results = []
        for model in build_model_pair(shape=WIDE, quantize="int8"):
            backbone = model.backbone
            (hidden,) = checks.generate_random_tensors(backbone.embeddings.weight, (2, backbone.width))
            call = backbone.get_layer_calls(torch.arange(2, device=backbone.device), None)[0]
            results.append(run_layer(backbone, hidden.requires_grad_(), call))
        with forbid_host_syncs(simulation):
            run_layer(backbone, hidden, call)
        assert compute_relative_error(results[1], results[0]) < 0.05
        assert len(get_check_results()) == 8 and all(get_check_results().values())
