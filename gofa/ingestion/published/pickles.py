"""Reading `.pt` files without running code: every class but torch's tensors is replaced by an inert stub."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from gofa.errors import GofaError


class _Stub:
    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Object(_Stub):
    pass


class _Array(_Stub):
    pass


class _Scalar(_Stub):
    pass


_STUBS = [
    *((_Object, f"torch_geometric.data.data.{name}") for name in ("Data", "DataEdgeAttr", "DataTensorAttr")),
    (_Object, "torch_geometric.data.storage.GlobalStorage"),
    (_Object, "torch_sparse.tensor.SparseTensor"),
    (_Object, "torch_sparse.storage.SparseStorage"),
    *((_Array, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
    *((_Scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    (_Stub, "numpy.ndarray"),
    (_Stub, "numpy.dtype"),
]


def read_pt(path: Path) -> dict[str, Any]:
    """The fields of a dictionary or a PyG `Data`, with tensors as NumPy arrays and objects as dictionaries."""
    import torch

    # Importing PyG allow-lists its real classes under the same names.
    registered = torch.serialization.get_safe_globals()
    torch.serialization.clear_safe_globals()
    try:
        with torch.serialization.safe_globals(_STUBS), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
            fields = _convert_memoized(torch.load(path, map_location="cpu", weights_only=True), {})
            return dict(fields["_store"]["_mapping"] if "_store" in fields else fields)
    except Exception as error:  # Damaged pickles fail in too many ways to list.
        match = re.search(r"GLOBAL ([\w.]+)", str(error))
        cause = f"holds {match[1]}, which is not data" if match else "is damaged, or is no dictionary or PyG graph"
        raise GofaError(f"{path} {cause}; no code in it was run") from error
    finally:
        torch.serialization.add_safe_globals(registered)


def _convert_memoized(value: Any, memo: dict[int, Any]) -> Any:
    """Convert `value` once per object, so that shared and circular references take linear time."""
    if id(value) not in memo:
        memo[id(value)] = None
        memo[id(value)] = _convert_value(value, memo)
    return memo[id(value)]


def _convert_value(value: Any, memo: dict[int, Any]) -> Any:
    import torch

    match value:
        case torch.Tensor() if value.layout == torch.strided and value.dtype != torch.bfloat16:
            return value.detach().numpy()
        case _Object():
            return _convert_memoized(value.state, memo)
        case _Array(state=(_, shape, dtype, is_fortran, data)):
            values = np.array(data, object) if isinstance(data, list) else _decode_array(data, dtype)
            return values.reshape(shape, order="F" if is_fortran else "C")
        case _Scalar(arguments=(dtype, data)):
            return _decode_array(data, dtype).item() if data else ""
        case dict():
            return {key: _convert_memoized(item, memo) for key, item in value.items()}
        case list() | tuple():
            return [_convert_memoized(item, memo) for item in value]
    return value


def _decode_array(data: bytes, dtype: _Stub) -> np.ndarray:
    return np.frombuffer(data or b"", np.dtype(str(dtype.arguments[0])).newbyteorder(dtype.state[1]))
