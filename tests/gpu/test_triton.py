"""The Triton kernels. Without a GPU, Triton's interpreter runs them."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gofa.kernels import products, row_ops
from gofa.kernels.aggregation import aggregate_portable
from gofa.kernels.indexing import Edges

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 2), st.integers(0, 1)), min_size=1, max_size=8),
    st.sampled_from([(6, 1), (3, 4), (1, 5), (3, 600)]),
)
@settings(max_examples=8)
@pytest.mark.slow
def test_triton_aggregation_equals_portable_path(table, heads):
    kernel = pytest.importorskip("gofa.kernels.aggregation_triton")
    edges = Edges(*np.array(sorted(table, key=lambda edge: edge[1])).T)
    torch.manual_seed(0)
    width = heads[0] * heads[1]
    inputs = [torch.randn(n, 2, m * width, device=DEVICE, requires_grad=True) for n, m in ((3, 1), (5, 2), (2, 2))]
    upstream = torch.randn_like(inputs[0])
    outputs = [aggregate(*inputs, edges, heads[0]) for aggregate in (kernel.aggregate_fused, aggregate_portable)]
    fused, portable = ([output, *torch.autograd.grad(output, inputs, upstream)] for output in outputs)
    torch.testing.assert_close(fused, portable, atol=1e-4, rtol=1e-4)


COMPILE_KERNELS = """
import subprocess, tempfile
import triton
from triton.backends.compiler import GPUTarget
from gofa.kernels import aggregation_triton as kernels

types = {"log_totals": "*fp32", "bounds": "*i32", "edges": "*i32", "scale": "fp32"}
for kernel, options in (kernels._forward, {}), *((kernels._backward, {"OF_QUERY": of}) for of in (False, True)):
    constants = kernels.select_block_sizes(4096, 4096) | options
    signature = {name: "constexpr" if name in constants else types.get(name, "*bf16") for name in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]

from gofa.kernels import products_triton, row_ops_triton

def build(kernel, types, constants, capability, **options):
    signature = {name: "constexpr" if name in constants else types.get(name, "*bf16") for name in kernel.arg_names}
    is_aligned = lambda name, kind: kind[0] == "*" or name in ("num_inputs", "num_outputs")
    aligned = {(index,): [["tt.divisibility", 16]] for index, item in enumerate(signature.items()) if is_aligned(*item)}
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    built = triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(built.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    assert "STACK:0" in usage, ("registers spill", constants, usage)
    return built

types = {"values": "*i8", "scales": "*fp32", "max_value": "fp32", "eps": "fp32"}
for operation, width, blocks, num_warps in ("norm", 4096, 128, 4), ("swiglu_gradient", 14336, 512, 16):
    constants = {"OPERATION": operation, "WIDTH": width, "BLOCKS": blocks}
    assert "mma" in build(row_ops_triton._quantize, types, constants, 90, num_warps=num_warps).asm["ptx"]

types = {"row_scales": "*fp32", "scales": "*fp32", "num_rows": "i32", "num_inputs": "i32", "num_outputs": "i32"}
cases = [(tile, 80) for tile in products_triton.TILES] + [(tile, 90) for tile in products_triton.HOPPER_TILES]
for tile, capability in cases:
    constants = {"TILE_ROWS": tile.rows, "TILE_OUTPUTS": tile.outputs, "TILE_INPUTS": tile.inputs}
    kernel, operands = products_triton._multiply_pointers, {"rows": "*i8", "matrix": "*i8"}
    if tile.schedule != "pointers":
        kernel, constants["NUM_PROGRAMS"] = products_triton._multiply_descriptors, 132 * (tile.schedule == "persistent")
        operands = {
            "rows": f"tensordesc<i8[{tile.rows}, {tile.inputs}]>",
            "matrix": f"tensordesc<i8[{tile.outputs}, {tile.inputs}]>",
            "output": f"tensordesc<bf16[{tile.rows}, {tile.outputs}]>",
        }
    built = build(kernel, types | operands, constants, capability, num_warps=tile.num_warps, num_stages=tile.num_stages)
    assert ("wgmma" if capability == 90 else "mma.sync") in built.asm["ptx"] and ".s32.s8.s8" in built.asm["ptx"], tile
    assert built.metadata.shared <= {80: 163, 90: 227}[capability] * 1024, (tile, built.metadata.shared)
"""


@pytest.mark.slow
def test_triton_kernels_compile_to_matrix_instructions_without_spills():
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    run = subprocess.run([sys.executable, "-c", COMPILE_KERNELS], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize(("num_rows", "num_inputs", "num_outputs"), [(1, 32, 40), (140, 384, 288)])
def test_triton_int8_product_with_each_tile_equals_portable_path(num_rows, num_inputs, num_outputs):
    kernels = pytest.importorskip("gofa.kernels.products_triton")
    torch.manual_seed(0)
    rows = row_ops.quantize_portable(torch.randn(num_rows, num_inputs, device=DEVICE), row_ops.INT8)
    matrix = row_ops.quantize_portable(torch.randn(num_outputs, num_inputs, device=DEVICE), row_ops.INT8)
    expected = products.multiply_portable(rows, matrix, False, torch.float32).half()
    tiles = kernels.list_tiles(rows[0].device, num_outputs) if DEVICE == "cuda" else kernels.HOPPER_TILES[:1]
    for tile in [*kernels.FIXED_TILES.values(), *tiles]:
        torch.testing.assert_close(kernels.multiply_with_tile(tile, rows, matrix, torch.float16), expected)


@pytest.mark.parametrize("backend", ["triton", "numba"])
@pytest.mark.parametrize("width", [32, 1056])
def test_tuned_row_operations_equal_portable_path(backend, width):
    kernels = pytest.importorskip(f"gofa.kernels.row_ops_{backend}")
    torch.manual_seed(0)
    generate = partial(torch.randn, device=DEVICE if backend == "triton" else "cpu")
    rows, gate_up, weight, table = generate(3, width), generate(3, 2 * width), generate(width), generate(3, 6)
    for operation, *arguments in (
        (row_ops.quantize_rows, rows, row_ops.INT8),
        (row_ops.quantize_normalized, rows, weight, 0.1, row_ops.INT8),
        (row_ops.quantize_swiglu, gate_up, row_ops.INT8),
        (row_ops.quantize_swiglu_gradient, gate_up, rows, row_ops.INT8),
    ):
        actual, expected = getattr(kernels, operation.__name__)(*arguments), operation.__wrapped__(*arguments)
        assert (actual[0].float() - expected[0]).abs().mean() < 2e-3
        torch.testing.assert_close(actual[1], expected[1])
    for operation, *arguments in (
        (row_ops.add_norm_gradient, generate(3, width), rows, generate(3, width), weight, 0.1),
        (row_ops.apply_rotary, generate(3, 7, 6), table, table.flip(0), 3),
        (row_ops.compute_rotary_gradient, generate(3, 3, 6), generate(3, 4, 6), table, table.flip(0)),
    ):
        torch.testing.assert_close(getattr(kernels, operation.__name__)(*arguments), operation.__wrapped__(*arguments))
    rows[1], rows[2, 5] = 0, torch.nan
    values, scales = kernels.quantize_rows(rows, row_ops.INT8)
    assert not values[1].any() and scales.isnan().tolist() == [False, False, True]
