"""The fields of one PyG store, as columns of nodes and of edges."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gofa.errors import GofaError
from gofa.graphs.storage import SPLITS

_TEXT_FIELDS = ("text", "raw_texts", "raw_text", "texts")
_SPLIT_NAMES = {"train": ("train",), "val": ("val", "valid", "validation", "dev"), "test": ("test",)}
_SPLIT_SUFFIXES = ("mask", "masks", "idx", "index", "indices", "id", "ids", "nid")


class StoreFields:
    """The `pop_` methods remove the fields that they read, so that `values` ends with the unused ones."""

    def __init__(self, store: Any, overrides: Mapping[str, Any], origin: str = "the Data") -> None:
        self.origin = origin
        self.values = {name: _to_numpy(value) for name, value in (store.to_dict() | dict(overrides)).items()}
        num_nodes = self.values.pop("num_nodes", None)
        self.texts = next((list(self.values.pop(name)) for name in _TEXT_FIELDS if self._is_list(name)), None)
        sizes = {num_nodes, len(self.values["x"]) if "x" in self.values else None} - {None}
        self.count = None if self.texts is None else len(self.texts)
        if self.count is not None and (mismatches := [size for size in sizes if size != self.count]):
            raise GofaError(f"{origin} has {self.count} texts for {mismatches[0]} nodes")

    def _is_list(self, name: str) -> bool:
        return isinstance(self.values.get(name), list | tuple | np.ndarray) and np.ndim(self.values[name][:0]) > 0

    def pop_node_columns(self, count: int) -> dict[str, list[Any]]:
        """The ids, texts, splits, and every other field with one scalar for each of `count` nodes."""
        columns = {"id": np.asarray(self.values.pop("node_id", range(count)), object).tolist()}
        columns |= {} if self.texts is None else {"text": self.texts}
        columns |= {} if (splits := self.pop_splits(count, "nodes")) is None else {"split": splits}
        node_fields = [name for name in self.values if not name.startswith("edge_")]
        for name in [name for name in node_fields if self._is_scalar_column(name, count)]:
            columns.setdefault(name, list(self.values.pop(name)))
        return self._check_lengths(columns, count, "nodes")

    def _is_scalar_column(self, name: str, count: int) -> bool:
        value = self.values[name]
        return self._is_list(name) and len(value) == count and getattr(value, "ndim", 1) == 1 and name not in ("x", "y")

    def _check_lengths(self, columns: dict[str, list[Any]], count: int, items: str) -> dict[str, list[Any]]:
        for name, values in columns.items():
            if len(values) != count:
                raise GofaError(f"{self.origin} has {len(values)} values of {name} for {count} {items}")
        return columns

    def pop_labels(self, names: Sequence[str] | None, count: int, kind: str | None) -> list[Any]:
        """From `y`, of shape [count] or multi-hot [count, classes]: a class, a number or a list of classes each."""
        y = np.atleast_1d(np.asarray(self.values.pop("y")))
        if y.dtype.kind not in "biuf":
            return y.ravel().tolist()
        y = y.reshape(len(y) if len(y) == count or y.ndim > 1 else 1 if count == 1 else len(y), -1)
        if y.shape[1] > 1:
            if not np.isin(y[~np.isnan(y.astype(float))], (0, 1)).all():
                raise GofaError("y has several numbers for each node or graph; pass label_column=None to leave it out")
            self._check_classes(y.shape[1] - 1, names)
            return [[str(names[label] if names else label) for label in np.flatnonzero(row == 1).tolist()] for row in y]
        y = y.ravel().astype(np.int64) if y.dtype == bool else y.ravel()
        if kind == "number" or not np.array_equal(y, y.round(), equal_nan=True):
            return [None if np.isnan(value) else str(value) for value in y]
        self._check_classes(np.nanmax(y, initial=0), names)
        return [str(names[int(value)] if names else int(value)) if value >= 0 else None for value in y.tolist()]

    def _check_classes(self, max_index: int, names: Sequence[str] | None) -> None:
        if names and max_index >= len(names):
            raise GofaError(f"y holds the class {max_index}, but there are only {len(names)} label_names")

    def pop_splits(self, count: int, items: str) -> list[str | None] | None:
        """From masks or indices; the first, if a split has several. An item in two splits gets the later one."""
        splits, has_splits = np.full(count, None), False
        split_indices = self.values.pop("split_idx" if "split_idx" in self.values else "split_dict", {})
        self.values |= {f"{name}_idx": _to_numpy(members) for name, members in dict(split_indices).items()}
        for split in SPLITS:
            names = [f"{word}_{suffix}" for word in _SPLIT_NAMES[split] for suffix in _SPLIT_SUFFIXES]
            if name := next((name for name in names if name in self.values), None):
                splits[self._pop_members(name, count, items)], has_splits = split, True
        return splits.tolist() if has_splits else None

    def _pop_members(self, name: str, count: int, items: str) -> np.ndarray:
        value = self.values.pop(name)
        if isinstance(value, list | tuple) and len(value) and np.ndim(value[0]):
            value = value[0]
        members = np.asarray(value)
        if "mask" not in name and members.dtype != bool:
            is_valid = not members.size or (members.dtype.kind in "iu" and 0 <= members.min() <= members.max() < count)
            if members.ndim != 1 or not is_valid:
                raise GofaError(f"{name} must hold indices of the {count} {items}")
            return members.astype(np.int64)
        members = members.T if members.ndim == 2 and len(members) != count else members
        if members.shape[:1] != (count,) or not np.isin(members, (0, 1)).all():
            raise GofaError(f"{name} must hold true or false for each of the {count} {items}")
        return members.reshape(count, -1)[:, 0] > 0

    def pop_edge_columns(self, sources: list, targets: list, relations: Sequence[str] | None) -> dict[str, list[Any]]:
        """`sources` and `targets` are the node ids that the rows of `edge_index`, of shape [2, E], index."""
        if "adj_t" in self.values and "edge_index" not in self.values:
            raise GofaError(f"{self.origin} has its edges in adj_t; give it an edge_index")
        edge_index = np.asarray(self.values.pop("edge_index", ()))
        edge_index = edge_index if edge_index.size else np.empty((2, 0), int)
        if edge_index.ndim != 2 or len(edge_index) != 2 or edge_index.dtype.kind not in "iu":
            advice = ": transpose it, with edge_index.t()" if edge_index.shape[1:] == (2,) else ""
            actual = f"{edge_index.dtype} of {[*edge_index.shape]}"
            raise GofaError(f"edge_index must be integers of shape [2, E], not {actual}{advice}")
        columns = {}
        for side, ids, row in zip(("source", "target"), (sources, targets), edge_index, strict=True):
            if row.size and not 0 <= row.min() <= row.max() < len(ids):
                raise GofaError(f"edge_index holds nodes {row.min()} to {row.max()}, but there are {len(ids)} nodes")
            columns[side] = [ids[node] for node in row.tolist()]
        for name in [name for name in self.values if name.startswith("edge_") and self._is_list(name)]:
            if name in ("edge_text", "edge_type", "edge_split") or self._is_scalar_column(name, edge_index.shape[1]):
                columns[name.removeprefix("edge_")] = list(self.values.pop(name))
        if "type" in columns and "text" not in columns:
            columns["text"] = [_get_relation_name(kind, relations) for kind in columns.pop("type")]
        return self._check_lengths(columns, edge_index.shape[1], "edges")


def _get_relation_name(kind: Any, names: Sequence[str] | None) -> str:
    if isinstance(kind, str):
        return kind
    if names and not 0 <= int(kind) < len(names):
        raise GofaError(f"edge_type holds {int(kind)}, but there are only {len(names)} relation_names")
    return str(names[int(kind)]) if names else f"relation {int(kind)}"


def _to_numpy(value: Any) -> Any:
    import torch

    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        value = value.float() if value.dtype == torch.bfloat16 else value
        return value.detach().cpu().as_subclass(torch.Tensor).numpy()
    if isinstance(value, list | tuple) and len(value) and isinstance(value[0], torch.Tensor):
        return [_to_numpy(item) for item in value]
    return value
