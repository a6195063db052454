"""The Triton int8 product for products.py. Sizes are run-time arguments, so each tile compiles once.

Integer sums are exact, so the tile that timing selects never changes a result.
"""

# mypy: disable-error-code="no-untyped-def"
# ruff: noqa: ANN001, ANN202

import hashlib
import json
import math
from collections.abc import Hashable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.runtime.cache import get_cache_manager
from triton.runtime.errors import OutOfResources
from triton.tools.tensor_descriptor import TensorDescriptor

from gofa.kernels.devices import measure_gpu_seconds
from gofa.kernels.row_ops import QuantizedRows

GROUP = tl.constexpr(8)  # concurrent programs share tiles of the matrix, which keeps those in the L2 cache
TILE_FILE = "int8_tile.json"


class Tile(NamedTuple):
    """`schedule` is `pointers`, or on Hopper `tma` (the tensor memory accelerator) or `persistent` (TMA, looping)."""

    rows: int
    outputs: int
    inputs: int
    num_warps: int
    num_stages: int
    schedule: str = "pointers"


# By the most rows that they serve. Few rows are bound by reading the matrix, so they get many narrow tiles.
FIXED_TILES = {16: Tile(16, 32, 256, 4, 3), 128: Tile(64, 32, 256, 4, 3)}
TIMED_ROWS = {1024: 512, math.inf: 8192}  # the most rows of a size class, and the rows that it is timed with
TILES = [Tile(128, 128, 128, 8, 3), Tile(128, 128, 64, 8, 4), Tile(128, 64, 128, 8, 4)]
HOPPER_TILES = [Tile(128, 128, 128, 4, 3, "tma"), Tile(128, 256, 128, 8, 4, "tma")]
HOPPER_TILES += [Tile(128, 256, 128, 8, 3, "persistent")]

_selected_tiles: dict[Hashable, Tile] = {}


@triton.jit
def _locate_tile(index, num_rows, num_outputs, TILE_ROWS: tl.constexpr, TILE_OUTPUTS: tl.constexpr):
    tiles_in_group = GROUP * tl.cdiv(num_outputs, TILE_OUTPUTS)
    group, within = index // tiles_in_group, index % tiles_in_group
    height = tl.minimum(tl.cdiv(num_rows, TILE_ROWS) - group * GROUP, GROUP)
    return (group * GROUP + within % height) * TILE_ROWS, within // height * TILE_OUTPUTS


@triton.jit
def _apply_scales(total, row_scales, scales, m, n, num_rows, num_outputs):
    scaled = total.to(tl.float32) * tl.load(scales + n, mask=n < num_outputs)[None, :]
    return scaled * tl.load(row_scales + m, mask=m < num_rows)[:, None]


@triton.jit(do_not_specialize=["num_rows"])
def _multiply_pointers(
    rows, row_scales, matrix, scales, output, num_rows, num_inputs, num_outputs,
    TILE_ROWS: tl.constexpr, TILE_OUTPUTS: tl.constexpr, TILE_INPUTS: tl.constexpr,
):  # fmt: skip
    first_row, first_output = _locate_tile(tl.program_id(0), num_rows, num_outputs, TILE_ROWS, TILE_OUTPUTS)
    m, n, k = first_row + tl.arange(0, TILE_ROWS), first_output + tl.arange(0, TILE_OUTPUTS), tl.arange(0, TILE_INPUTS)
    left = rows + (m % num_rows).to(tl.int64)[:, None] * num_inputs + k[None, :]
    right = matrix + (n % num_outputs).to(tl.int64)[None, :] * num_inputs + k[:, None]
    total = tl.zeros([TILE_ROWS, TILE_OUTPUTS], tl.int32)
    for _ in range(num_inputs // TILE_INPUTS):
        total = tl.dot(tl.load(left), tl.load(right), total, out_dtype=tl.int32)
        left += TILE_INPUTS
        right += TILE_INPUTS
    scaled = _apply_scales(total, row_scales, scales, m, n, num_rows, num_outputs)
    mask = (m < num_rows)[:, None] & (n < num_outputs)[None, :]
    tl.store(output + m.to(tl.int64)[:, None] * num_outputs + n[None, :], scaled, mask=mask)


@triton.jit
def _multiply_tile(
    index, rows, row_scales, matrix, scales, output, num_rows, num_inputs, num_outputs,
    TILE_ROWS: tl.constexpr, TILE_OUTPUTS: tl.constexpr, TILE_INPUTS: tl.constexpr,
):  # fmt: skip
    first_row, first_output = _locate_tile(index, num_rows, num_outputs, TILE_ROWS, TILE_OUTPUTS)
    total = tl.zeros([TILE_ROWS, TILE_OUTPUTS], tl.int32)
    for step in range(num_inputs // TILE_INPUTS):
        left, right = rows.load([first_row, step * TILE_INPUTS]), matrix.load([first_output, step * TILE_INPUTS])
        total = tl.dot(left, right.T, total, out_dtype=tl.int32)
    m, n = first_row + tl.arange(0, TILE_ROWS), first_output + tl.arange(0, TILE_OUTPUTS)
    scaled = _apply_scales(total, row_scales, scales, m, n, num_rows, num_outputs)
    output.store([first_row, first_output], scaled.to(output.dtype))


@triton.jit(do_not_specialize=["num_rows"])
def _multiply_descriptors(
    rows, row_scales, matrix, scales, output, num_rows, num_inputs, num_outputs,
    TILE_ROWS: tl.constexpr, TILE_OUTPUTS: tl.constexpr, TILE_INPUTS: tl.constexpr, NUM_PROGRAMS: tl.constexpr,
):  # fmt: skip
    """With NUM_PROGRAMS, that many persistent programs loop over the tiles. With 0, each tile has its own."""
    if NUM_PROGRAMS > 0:
        num_tiles = tl.cdiv(num_rows, TILE_ROWS) * tl.cdiv(num_outputs, TILE_OUTPUTS)
        for index in tl.range(tl.program_id(0), num_tiles, NUM_PROGRAMS, flatten=True):
            _multiply_tile(
                index, rows, row_scales, matrix, scales, output, num_rows, num_inputs, num_outputs,
                TILE_ROWS, TILE_OUTPUTS, TILE_INPUTS,
            )  # fmt: skip
    else:
        _multiply_tile(
            tl.program_id(0), rows, row_scales, matrix, scales, output, num_rows, num_inputs, num_outputs,
            TILE_ROWS, TILE_OUTPUTS, TILE_INPUTS,
        )  # fmt: skip


@cache
def _count_multiprocessors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count


def multiply_with_tile(tile: Tile, rows: QuantizedRows, matrix: QuantizedRows, dtype: torch.dtype) -> Tensor:
    (num_rows, num_inputs), num_outputs = rows[0].shape, len(matrix[0])
    output = rows[0].new_empty(num_rows, num_outputs, dtype=dtype)
    tile_inputs = math.gcd(tile.inputs, num_inputs)
    sizes = num_rows, num_inputs, num_outputs, tile.rows, tile.outputs, tile_inputs
    num_tiles = -(-num_rows // tile.rows) * -(-num_outputs // tile.outputs)
    options = {"num_warps": tile.num_warps, "num_stages": tile.num_stages}
    with torch.cuda.device_of(output):
        if tile.schedule == "pointers":
            _multiply_pointers[(num_tiles,)](*rows, *matrix, output, *sizes, **options)
            return output
        num_programs = _count_multiprocessors(output.device) if tile.schedule == "persistent" else 0
        _multiply_descriptors[(min(num_tiles, num_programs or num_tiles),)](
            TensorDescriptor.from_tensor(rows[0], [tile.rows, tile_inputs]), rows[1],
            TensorDescriptor.from_tensor(matrix[0], [tile.outputs, tile_inputs]), matrix[1],
            TensorDescriptor.from_tensor(output, [tile.rows, tile.outputs]), *sizes, num_programs, **options,
        )  # fmt: skip
    return output


def time_tiles(tiles: list[Tile], num_rows: int, matrix: QuantizedRows, dtype: torch.dtype) -> dict[Tile, float]:
    """Return the seconds of each tile that fits this GPU and gives exactly the result of the first such tile."""
    values, scales = matrix
    # Real values, since a GPU draws less power and clocks higher on zeros.
    indices = torch.arange(num_rows, device=values.device) % len(values)
    rows, seconds, expected = (values[indices], scales[indices]), {}, None
    for tile in tiles:
        try:
            actual = multiply_with_tile(tile, rows, matrix, dtype)
        except OutOfResources:
            continue
        expected = actual if expected is None else expected
        if torch.equal(actual, expected):
            seconds[tile] = measure_gpu_seconds(partial(multiply_with_tile, tile, rows, matrix, dtype), values.device)
    return seconds


def list_tiles(device: torch.device, num_outputs: int) -> list[Tile]:
    """TMA needs rows that are aligned to 16 bytes, which an output head's may not be."""
    return TILES + HOPPER_TILES * (torch.cuda.get_device_capability(device)[0] == 9 and num_outputs % 16 == 0)


def select_tile(num_rows: int, matrix: QuantizedRows, dtype: torch.dtype) -> Tile:
    """Return the fastest tile. It is timed once per GPU model and matrix shape, and stored in Triton's cache."""
    for max_rows, tile in FIXED_TILES.items():
        if num_rows <= max_rows:
            return tile
    timed_rows = next(count for max_rows, count in TIMED_ROWS.items() if num_rows <= max_rows)
    device, shape = matrix[0].device, tuple(matrix[0].shape)
    if (case := (device, shape, timed_rows, dtype)) not in _selected_tiles:
        tiles = list_tiles(device, shape[0])
        description = repr((torch.cuda.get_device_name(device), triton.__version__, tiles, case[1:]))
        store = get_cache_manager(hashlib.sha256(description.encode()).hexdigest())
        if not (path := store.get_file(TILE_FILE)):
            # An output head is timed on a slice, since logits for so many rows would take gigabytes.
            seconds = time_tiles(tiles, timed_rows, (matrix[0][:32768], matrix[1][:32768]), dtype)
            path = store.put(json.dumps(min(seconds, key=seconds.__getitem__)), TILE_FILE, binary=False)
        _selected_tiles[case] = Tile(*json.loads(Path(path).read_text()))
    return _selected_tiles[case]


def multiply(rows: QuantizedRows, matrix: QuantizedRows, dtype: torch.dtype) -> Tensor:
    return multiply_with_tile(select_tile(len(rows[0]), matrix, dtype), rows, matrix, dtype)
