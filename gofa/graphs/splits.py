"""Default splits. They depend only on ids, so reordering or adding rows does not change them."""

from pathlib import Path

import numpy as np

from gofa.errors import GofaError
from gofa.graphs.storage import SPLITS, append_array
from gofa.graphs.strings import mix_bits


def hash_splits(hashes: np.ndarray, val_from: int = 80, test_from: int = 90) -> np.ndarray:
    """Map 64-bit hashes to indices into `SPLITS`, with the val and test splits starting at those percentiles."""
    percent = hashes % np.uint64(100)
    return (percent >= val_from).astype(np.int8) + (percent >= test_from)


def hash_pair_splits(source_hashes: np.ndarray, target_hashes: np.ndarray) -> np.ndarray:
    return hash_splits(mix_bits(source_hashes + target_hashes), val_from=85)


def append_split_members(directory: Path, items: str, splits: np.ndarray, first: int = 0) -> None:
    """Store the indices of each split's `items`, offset by `first`, so that workers share them by memory map."""
    for code, split in enumerate(SPLITS):
        append_array(directory, f"{split}_{items}", first + np.flatnonzero(splits == code))


def validate_split(split: str) -> str:
    if split not in SPLITS:
        raise GofaError(f"there is no split {split!r}; the splits are train, val and test")
    return split
