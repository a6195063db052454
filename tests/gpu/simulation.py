"""Two simulated CUDA devices, so that a machine without a GPU runs the product's CUDA branches.

A tensor stays in host memory, and its storage is marked with the device that it is supposed to be on. Every operator
is watched: operands on different devices raise, and whatever would make the host wait is listed. Triton kernels run in
Triton's interpreter, flash attention is computed plainly, and CUDA graphs are recorded and replayed.
"""

import math
import os
import traceback
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest import mock

# Libraries that look for a GPU when they are imported must not find this one.
import bitsandbytes  # noqa: F401
import peft  # noqa: F401
import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

import gofa.training.loop  # noqa: F401
from gofa.kernels import (
    aggregation,
    aggregation_triton,
    attention,
    checks,
    devices,
    products,
    products_triton,
    row_ops,
    row_ops_triton,
)

aten, Plain, HOST = torch.ops.aten, torch._C.TensorBase, torch.device("cpu")
WAITING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten.bincount, aten._unique2}
KERNELS = {
    aggregation_triton: ("_forward", "_backward"),
    products_triton: ("_multiply_pointers",),
    row_ops_triton: ("_quantize", "_add_norm_gradient", "_rotate_heads"),
}


def get_gpu_index(tensor):
    return None if tensor.layout != torch.strided else getattr(tensor.untyped_storage(), "gpu", None)


def set_gpu_index(gpu, tensor):
    tensor.untyped_storage().gpu = gpu
    return tensor


def list_tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def compute_reference_flash(
    query, key, value, query_bounds, key_bounds, max_q, max_k, *, scale, window_size, enable_gqa=False
):
    """`varlen_attn` as documented: segments by offsets, and a window aligned to the bottom right."""
    assert query.dtype == torch.bfloat16 and query_bounds.dtype == key_bounds.dtype == torch.int32
    assert {get_gpu_index(part) for part in (key, value, query_bounds, key_bounds)} == {get_gpu_index(query)}
    with _disable_current_modes():
        assert (max_q, max_k) == (query_bounds.diff().max(), key_bounds.diff().max())
        segments = list(zip(pairwise(Plain.tolist(query_bounds)), pairwise(Plain.tolist(key_bounds)), strict=True))
    outputs = []
    for queries, keys in segments:
        q, k, v = (part[slice(*rows)].transpose(0, 1) for part, rows in ((query, queries), (key, keys), (value, keys)))
        device_indices = torch.arange(k.shape[1], device=query.device)
        age = device_indices[-q.shape[1] :, None] - device_indices
        mask = (age >= -window_size[1]) & ((age <= window_size[0]) | (window_size[0] == -1))
        outputs.append(scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True).transpose(0, 1))
    return torch.cat(outputs)


def compute_reference_scaled_mm(left, right, row_scales, column_scales, *, out_dtype, use_fast_accum):
    """`torch._scaled_mm` with row-wise scales, and its requirements on CUDA."""
    assert left.dtype == right.dtype == torch.float8_e4m3fn and out_dtype == torch.bfloat16
    assert left.is_contiguous() and right.T.is_contiguous() and right.shape[0] % 16 == right.shape[1] % 16 == 0
    assert (row_scales.shape, column_scales.shape) == ((len(left), 1), (1, right.shape[1]))
    return (left.float() @ right.float() * row_scales * column_scales).to(out_dtype)


class Graph:
    def __init__(self):
        self.steps, self.before = [], []

    def replay(self):
        with _disable_current_modes():
            for step in self.steps:
                step()


class Simulation(TorchDispatchMode):
    """`waits` has the stack of each host wait."""

    def __init__(self, capability=(9, 0)):
        super().__init__()
        self.capability, self.current = capability, 0
        self.waits = []
        self.recording = None

    def index(self, device):
        device = torch.device(device)
        return None if device.type != "cuda" else self.current if device.index is None else device.index

    def wait(self):
        assert self.recording is None, "the host cannot wait during a capture"
        self.waits.append("".join(traceback.format_stack(limit=8)[:-1]))

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        operands = list_tensors(args, kwargs)
        device_indices = {
            get_gpu_index(operand)
            for operand in operands
            if get_gpu_index(operand) is not None or (operand.ndim and operand.numel())
        }
        if len(device_indices) > 1 and operator is aten.copy_.default:
            self.wait()
        elif len(device_indices) > 1:
            raise RuntimeError(f"{operator} got operands on several devices: {device_indices}")
        gpu = next(iter(device_indices - {None}), None)
        if not operands and torch._C._current_graph_task_id() != -1:
            gpu = self.last_used  # C++ gradient formulas pass on the real device of their input
        if kwargs.get("device") is not None and kwargs["device"].type == "cuda":
            gpu, kwargs["device"] = self.index(kwargs["device"]), HOST
        is_indexing = operator.overloadpacket in (aten.index, aten.index_put_)
        by_mask = is_indexing and any(part.dtype == torch.bool for part in list_tensors(args[1]))
        if gpu is not None and (operator.overloadpacket in WAITING or by_mask):
            self.wait()
        self.last_used = gpu if operands else getattr(self, "last_used", None)
        mutates = operator._schema.is_mutable
        mutated = list_tensors(kwargs.get("out", args[:1])) if mutates else []
        result = self.run(gpu, lambda: operator(*args, **kwargs), mutated, is_view=operator.is_view)
        for tensor in list_tensors(result) if gpu is not None and not mutates else ():
            set_gpu_index(gpu, tensor)
        return result

    def run(self, gpu, work, mutated, is_view=False):
        """Do some of a device's work. A capture notes it, if its stream is on that device."""
        graph = self.recording[0] if self.recording and self.recording[1] == gpu and not is_view else None
        if graph:
            graph.before += [(tensor, tensor.clone()) for tensor in mutated]
        result = work()

        def again():
            for old, new in zip(list_tensors(result), list_tensors(work()), strict=True):
                old.copy_(new)

        if graph:
            graph.steps.append(again)
        return result

    @contextmanager
    def capture(self, graph, stream=None, **options):
        """Without a stream, torch captures on the device of the first capture ever, which here is the first."""
        self.recording = graph, stream.gpu if stream else 0
        try:
            yield
        finally:
            self.recording = None
        with _disable_current_modes():  # a capture computes nothing
            for tensor, values in reversed(graph.before):
                tensor.copy_(values)

    @contextmanager
    def on(self, device):
        with mock.patch.object(self, "current", device if isinstance(device, int) else self.index(device)):
            yield

    def launcher(self, kernel):
        def launch(grid, *args, **options):
            tensors = list_tensors(args)
            assert {get_gpu_index(tensor) for tensor in tensors} == {self.current}, (
                "Triton launches on the current device"
            )
            assert all(tensor.is_contiguous() for tensor in tensors) and max(grid[1:], default=1) < 65536

            def work():
                # The interpreter has no bfloat16.
                copies = {
                    id(t): t.detach().to(torch.float32 if t.is_floating_point() else t.dtype).clone() for t in tensors
                }
                kernel[grid](*(copies.get(id(value), value) for value in args), **options)
                for tensor in tensors:
                    tensor.data.copy_(copies[id(tensor)])

            with _disable_current_modes(), torch.no_grad():
                self.run(self.current, work, tensors)

        return type(
            "Kernel", (), {"__getitem__": lambda _, grid: lambda *args, **options: launch(grid, *args, **options)}
        )()

    def tensor_methods(self):
        def to(tensor, *args, copy=False, **kwargs):
            if args and isinstance(args[0], torch.Tensor):
                args = (args[0].device, args[0].dtype)
            device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
            gpu = get_gpu_index(tensor) if device is None else self.index(device)
            if gpu == get_gpu_index(tensor):
                return Plain.to(tensor, dtype or tensor.dtype, copy=copy)
            if not non_blocking or (
                get_gpu_index(tensor) is None and not hasattr(tensor.untyped_storage(), "is_locked")
            ):
                self.wait()
            return set_gpu_index(gpu, Plain.to(tensor, dtype or tensor.dtype, copy=True))

        def pin_memory(tensor):
            pinned = tensor.clone()
            pinned.untyped_storage().is_locked = True
            return pinned

        def tolist(tensor):
            with _disable_current_modes():
                return Plain.tolist(tensor.cpu())

        def numpy(tensor, force=False):
            assert get_gpu_index(tensor) is None, "a GPU's tensor has no NumPy form"
            with _disable_current_modes():
                return Plain.numpy(tensor, force=force)

        def device(tensor):
            """An operator that is written in Python sees where its operands really are."""
            is_seen = get_gpu_index(tensor) is not None and torch._C._len_torch_dispatch_stack()
            return torch.device("cuda", get_gpu_index(tensor)) if is_seen else Plain.device.__get__(tensor)

        return {
            **{method.__name__: method for method in (to, pin_memory, tolist, numpy)},
            "cpu": lambda tensor: tensor.to(HOST),
            "device": property(device),
            "is_cuda": property(lambda tensor: device(tensor).type == "cuda"),
            "is_cpu": property(lambda tensor: device(tensor).type == "cpu"),
        }

    def cuda_functions(self):
        constants = {"is_available": True, "device_count": 2, "get_device_name": "simulated GPU"}
        constants |= {"get_device_capability": self.capability, "get_arch_list": ["sm_75", "sm_90"]}
        constants |= {"mem_get_info": (1 << 30, 1 << 31), "memory_reserved": 0, "memory_allocated": 0}
        constants |= {"max_memory_allocated": 0, "reset_peak_memory_stats": None}
        idle = ("_lazy_init", "empty_cache", "synchronize", "get_rng_state", "set_rng_state", "manual_seed_all")
        return {
            **{name: mock.Mock(return_value=value) for name, value in (constants | dict.fromkeys(idle)).items()},
            "current_device": lambda: self.current,
            "set_device": lambda device: setattr(self, "current", self.index(device)),
            "device": self.on,
            "device_of": lambda tensor: self.on(tensor.device),
            "Stream": lambda device: SimpleNamespace(gpu=self.index(device)),
            "is_current_stream_capturing": lambda: self.recording is not None,
            "CUDAGraph": Graph,
            "graph": self.capture,
        }


@contextmanager
def simulated_cuda(interprets_triton=True, **options):
    """Without `interprets_triton`, the portable paths replace the Triton kernels, whose interpreter is slow."""
    simulation, new_tensor = Simulation(**options), torch.tensor

    def tensor(data, *, device=None, **kwargs):
        return new_tensor(data, device=HOST, **kwargs).to(device or torch.empty(0).device)

    def eye_(weight):
        return weight.detach().copy_(torch.eye(*weight.shape, device=weight.device))

    with ExitStack() as patches:
        patches.enter_context(mock.patch.multiple(torch.Tensor, create=True, **simulation.tensor_methods()))
        patches.enter_context(mock.patch.multiple(torch.cuda, **simulation.cuda_functions()))
        patches.enter_context(mock.patch.object(torch, "tensor", tensor))
        patches.enter_context(mock.patch.object(torch.nn.init, "eye_", eye_))
        patches.enter_context(mock.patch.object(attention, "varlen_attn", compute_reference_flash))
        patches.enter_context(
            mock.patch("accelerate.state.get_torch_accelerator_backend", lambda: ("cuda", torch.cuda))
        )
        patches.enter_context(mock.patch.dict(checks.check_results, clear=True))
        patches.enter_context(mock.patch.multiple(products, CHECKED_ROWS=(2,), CHECKED_SHAPE=(32, 32), TIMED_SIZE=32))
        patches.enter_context(mock.patch.multiple(products_triton, HOPPER_TILES=[], TIMED_ROWS={math.inf: 2}))
        patches.enter_context(mock.patch.object(products_triton, "_selected_tiles", {}))
        patches.enter_context(mock.patch.dict(os.environ, TRITON_CACHE_DIR=patches.enter_context(TemporaryDirectory())))
        patches.enter_context(mock.patch.object(devices.timeit, "repeat", lambda *args, **options: [1.0]))
        patches.enter_context(mock.patch.object(torch, "_scaled_mm", compute_reference_scaled_mm))
        for cached_function in (row_ops.get_hadamard, products.measure_speedup):
            patches.callback(cached_function.cache_clear)
        if not interprets_triton:
            patches.enter_context(mock.patch.object(row_ops, "BACKENDS", {}))
            patches.enter_context(mock.patch.object(products, "_multiply_triton", partial(products.multiply_portable)))
            patches.enter_context(mock.patch.object(aggregation, "_aggregate_fused", aggregation.aggregate_portable))
        for module, names in KERNELS.items():
            for name in names:
                patches.enter_context(mock.patch.object(module, name, simulation.launcher(getattr(module, name))))
        with simulation:
            yield simulation
