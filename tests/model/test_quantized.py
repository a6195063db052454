import signal
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from gofa import Gofa, GofaConfig, GofaError
from gofa.kernels import checks, products, row_ops
from gofa.model.backbone import quantized
from gofa.model.backbone.fused_layer import FUSED_ARCHITECTURES
from gofa.model.backbone.quantized import EightBitLinear, FourBitLinear, select_quantization
from gofa.model.compilation import compile_model
from tests.tiny import CITIES, build_tiny_model, compute_gradients, compute_relative_error
from tests.training.runs import assert_same_run, create_trainer

CPU = torch.device("cpu")
WIDE = {"hidden_size": 64, "intermediate_size": 96, "head_dim": 16, "initializer_range": 0.05}


def compute_flat_gradient(model):
    return torch.cat([part.flatten() for part in compute_gradients(model, model.loss([CITIES])).values()])


@given(
    st.sampled_from(
        [(EightBitLinear, 0.03), (partial(EightBitLinear, number_format=row_ops.FP8), 0.07), (FourBitLinear, 0.12)]
    ),
    st.integers(1, 40),
    st.sampled_from([1e-9, 1, 1e6]),
)
def test_quantized_linear_output_and_gradient_approximate_float32(kind, num_rows, size):
    torch.manual_seed(num_rows)
    exact, rows = nn.Linear(64, 96, bias=size == 1), size * torch.randn(1, num_rows, 64)
    assert checks.compute_max_error(kind[0](exact.weight.detach(), exact.bias), exact, [rows]) < kind[1]


def test_int8_linear_rows_are_independent_and_preserve_zero_and_nan():
    torch.manual_seed(0)
    layer, rows = EightBitLinear(torch.randn(32, 64), None), torch.randn(8, 64)
    rows[1], rows[2], rows[3, 0] = 1e6 * rows[1], 0, torch.nan
    actual = layer(rows)
    torch.testing.assert_close(actual[4:], layer(rows[4:]))
    torch.testing.assert_close(actual[:1], layer(rows[:1]), rtol=2**-8, atol=0)
    assert not actual[2].any() and actual[3].isnan().all()


def test_int8_linear_with_outlier_channel_stays_accurate():
    torch.manual_seed(0)
    matrix, rows = torch.randn(32, 64), torch.randn(8, 64)
    matrix[:, 0], rows[:, 0] = 0, 10
    assert compute_relative_error(EightBitLinear(matrix, None)(rows), rows @ matrix.T) < 0.03


def test_int8_linear_with_maximal_values_does_not_overflow():
    """Rotated, this row and this matrix hold nothing but the largest integer."""
    spikes = torch.zeros(32, 64).index_fill_(1, torch.tensor([0, 32]), 1)
    torch.testing.assert_close(EightBitLinear(spikes, None)(spikes), torch.full((32, 32), 2.0))


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2", "phi3"])
@pytest.mark.parametrize(("quantize", "tolerance"), [("int8", 0.1), ("fp8", 0.25), ("4bit", 0.6)])
def test_quantized_model_gradient_approximates_float32(family, quantize, tolerance):
    exact, model = (build_tiny_model(family, WIDE, quantize=kind) for kind in ("none", quantize))
    with torch.no_grad():
        for name, weight in model.get_gofa_parameters().items():
            weight.copy_(exact.get_gofa_parameters()[name])
    assert 0 < compute_relative_error(compute_flat_gradient(model), compute_flat_gradient(exact)) < tolerance
    assert not any(
        weight.ndim == 2 for name, weight in model.backbone.layers[0].named_parameters() if "lora_" not in name
    )


def test_int8_model_with_recomputation_has_equal_gradient():
    model = build_tiny_model(shape=WIDE, quantize="int8")
    model.set_trainable({"graph", "decoder", "compressor"})
    expected = compute_flat_gradient(model)
    model.backbone.recompute = True
    torch.testing.assert_close(compute_flat_gradient(model), expected)


@pytest.mark.parametrize("quantize", ["int8", "4bit"])
@pytest.mark.slow
def test_compile_model_quantized_traces_without_graph_breaks(quantize):
    model = build_tiny_model("gemma", WIDE, quantize=quantize)
    expected = compute_flat_gradient(model)
    compile_model(model, backend="aot_eager", fullgraph=True)
    model.cache.clear()
    assert "forward" in vars(model.backbone.layers[1].mlp)
    assert compute_relative_error(compute_flat_gradient(model), expected) < 0.03


def test_int8_without_kernel_falls_back_and_is_not_default(monkeypatch):
    torch.manual_seed(0)
    layer, rows = EightBitLinear(torch.randn(32, 64), None), torch.randn(9, 64)
    expected = layer(rows)
    monkeypatch.setattr(checks, "check_results", {})
    monkeypatch.setattr(products, "_multiply_onednn", None)
    torch.testing.assert_close(layer(rows), expected)
    assert select_quantization("auto", 4096, torch.float32, CPU) == "none"


@pytest.mark.skipif(not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="int8 is not faster here")
def test_quantize_auto_with_wide_backbone_selects_int8(monkeypatch):
    def select_mode(**options):
        return Gofa.create(GofaConfig("random:tiny"), device="cpu", **options).backbone.quantization

    assert select_mode() == "none"
    monkeypatch.setitem(quantized.MIN_WIDTH_FOR_8_BITS, "cpu", 32)
    assert (select_mode(), select_mode(dtype="float32"), select_mode(quantize="none")) == ("int8", "none", "none")
    with pytest.raises(GofaError, match="quantize must be auto, none, int8, fp8 or 4bit, not 'int4'"):
        select_mode(quantize="int4")


@pytest.mark.parametrize("saved", quantized.QUANTIZATION_MODES)
def test_checkpoint_quantization_is_stored_and_overridable(saved, tmp_path):
    model = Gofa.create(GofaConfig("random:tiny"), quantize=saved)
    model.save_pretrained(tmp_path)
    np.testing.assert_equal(Gofa.from_pretrained(tmp_path).loss([CITIES]).item(), model.loss([CITIES]).item())
    loaded = [Gofa.from_pretrained(tmp_path, quantize=kind) for kind in quantized.QUANTIZATION_MODES]
    assert tuple(loaded_model.backbone.quantization for loaded_model in loaded) == quantized.QUANTIZATION_MODES
    assert len({loaded_model.fingerprint for loaded_model in loaded}) == 4


@pytest.mark.slow
def test_int8_run_resumed_equals_uninterrupted(tmp_path):
    """Without the cache, which a resumed run would fill in other batches, and so on some CPUs with other last bits."""
    settings = ["quantize=int8", "max_steps=4", "samples_per_step=2", "validation_samples=0", "cache_gib=0"]
    create_trainer(tmp_path / "whole", *settings).run()
    broken = create_trainer(tmp_path / "broken", *settings)
    assert broken.model.cache.num_bytes == 0
    broken.model.register_forward_hook(lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit):
        broken.run()
    create_trainer(tmp_path / "broken", *settings).run()
    assert_same_run(tmp_path / "broken", tmp_path / "whole", tolerance=0)


FUSED_SHAPES = {
    "mistral": {"sliding_window": 5},
    "qwen2": {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 2},
    "qwen3": {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 2},
}


@pytest.mark.parametrize("family", sorted(FUSED_ARCHITECTURES))
def test_fused_layer_equals_stock_layer(family, monkeypatch):
    """Rounding is disabled, since it would amplify last-bit differences and so hide small errors."""

    def rotate_without_rounding(rows, number_format):
        return row_ops.rotate_blocks(rows.detach().float()), torch.ones(len(rows))

    monkeypatch.setattr(row_ops, "BACKENDS", {})
    monkeypatch.setattr(row_ops, "quantize_portable", rotate_without_rounding)
    monkeypatch.setitem(row_ops.FORMATS, torch.float32, row_ops.INT8)
    monkeypatch.setattr(products, "MAX_ROWS_WITHOUT_PACKING", 0)
    monkeypatch.setattr(products, "select_kernel", lambda *arguments: products.multiply_portable)
    model = build_tiny_model(family, WIDE | FUSED_SHAPES.get(family, {}), quantize="int8")
    with torch.no_grad():
        for weight in model.backbone.parameters():
            weight.add_(0.2 * torch.randn_like(weight) * (weight.ndim == 1))  # norms and biases
    assert len(model.backbone.fused_layers) == 4
    for parts in ({"graph", "decoder"}, {"compressor"}):
        model.set_trainable(parts)
        actual = compute_flat_gradient(model)
        with mock.patch.object(model.backbone, "fused_layers", {}):
            model.cache.clear()
            assert compute_relative_error(actual, compute_flat_gradient(model)) < 1e-4
