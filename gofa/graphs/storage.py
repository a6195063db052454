"""The prepared-graph format: `graph.json`, and a subdirectory of flat little-endian arrays with the dtypes below.

Each version of a graph has its own array directory, and renaming the header that names it commits that version.
"""

import fcntl
import hashlib
import os
import secrets
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gofa.errors import GofaError
from gofa.files import create_staging_directory, fsync_path, list_entries, write_header
from gofa.graphs.header import (
    ARRAY_DIRECTORY_PATTERN,
    FORMAT_VERSION,
    HEADER_FILE,
    GraphHeader,
    make_corruption_error,
    read_graph_header,
)
from gofa.progress import show_progress

SEARCH_DIRECTORY = "search"  # indexes and sentence vectors, which are built on first use and outlive a version
SPLITS = ("train", "val", "test")
NO_SPLIT = -1

RELATION_COLUMNS = ("relation_text", "relation_inverse", "relation_name", "relation_description")
_STRING_COLUMNS = ("node_id", "node_text", "part_id", *RELATION_COLUMNS)
_REQUIRED_ARRAYS = {
    **{f"{name}_bytes": "u1" for name in _STRING_COLUMNS},
    **{f"{name}_ends": "<i8" for name in _STRING_COLUMNS},
    **{f"{split}_{items}": "<i4" for split in SPLITS for items in ("nodes", "edges", "parts")},
    "node_id_hashes": "<u8",
    "node_id_order": "<i4",
    "node_labels": "<i4",
    "node_splits": "i1",
    "edge_sources": "<i4",
    "edge_targets": "<i4",
    "edge_relations": "<i4",
    "edge_splits": "i1",
    "adjacency_offsets": "<i8",
    "adjacency_nodes": "<i4",
    "adjacency_relations": "<u4",
    "part_offsets": "<i8",
    "part_nodes": "<i4",
    "questions": "u1",
}
_OPTIONAL_ARRAYS = {
    "node_types": "<i4",
    "label_numbers": "<f8",
    "label_set_offsets": "<i8",
    "label_set_classes": "<i4",
    "node_name_bytes": "u1",  # absent before version 3, where names are derived when they are read
    "node_name_ends": "<i8",
    "node_properties": "u1",
    "edge_properties": "u1",
}
ARRAYS = _REQUIRED_ARRAYS | _OPTIONAL_ARRAYS
QUESTIONS_SCHEMA = pa.schema(
    [
        ("part", pa.int64()),
        ("nodes", pa.list_(pa.int64())),
        ("question", pa.string()),
        ("answer", pa.string()),
        ("label", pa.string()),
        ("split", pa.string()),
        ("at_node", pa.bool_()),
    ]
)
ANSWERS_FIELD = pa.field("answers", pa.list_(pa.string()))  # a last column, stored only if a question has several

# Opening hashes a file of up to this size whole, and only both ends of a larger one.
_CHECKED_BYTES = 16 << 20
_END_BYTES = 1 << 18
_NUM_HASHING_THREADS, _FLUSH_INTERVAL_SECONDS = 4, 0.1
_MAPPED_FROM_BYTES = 1 << 16

Arrays = dict[str, np.ndarray]


class StoredGraph(NamedTuple):
    """The header and arrays that readers return and `Graph` wraps. `directory` is None for a temporary graph."""

    header: GraphHeader
    arrays: Arrays
    directory: Path | None = None


def get_array_path(directory: Path, name: str) -> Path:
    return directory / f"{name}.bin"


def append_array(directory: Path, name: str, values: Any) -> None:
    with get_array_path(directory, name).open("ab") as file:
        file.write(np.ascontiguousarray(values, dtype=ARRAYS[name]).data)


def read_slice(directory: Path, name: str, start: int, count: int) -> np.ndarray:
    """Copy part of an array. Unlike a memory map, this leaves no pages in the process once it is dropped."""
    dtype = np.dtype(ARRAYS[name])
    return np.fromfile(get_array_path(directory, name), dtype, count, offset=start * dtype.itemsize)


def map_array(directory: Path, name: str) -> np.ndarray:
    path = get_array_path(directory, name)
    if path.stat().st_size < _MAPPED_FROM_BYTES:
        return np.frombuffer(path.read_bytes(), ARRAYS[name])
    with pa.memory_map(str(path)) as file:
        return np.frombuffer(file.read_buffer(), ARRAYS[name])


def _compute_full_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _compute_full_digests(directory: Path, header: GraphHeader) -> dict[str, str]:
    """Hash in parallel the files that their quick digest does not cover."""
    names = [name for name, (size, _, _) in header.files.items() if size > _CHECKED_BYTES]
    with ThreadPoolExecutor(_NUM_HASHING_THREADS) as pool:
        digests = pool.map(_compute_full_digest, [get_array_path(directory, name) for name in names])
        return dict(zip(names, digests, strict=True))


def _compute_quick_digest(path: Path, size: int) -> str:
    with path.open("rb") as file:
        if size <= _CHECKED_BYTES:
            return hashlib.sha256(file.read()).hexdigest()[:32]
        start = file.read(_END_BYTES)
        file.seek(size - _END_BYTES)
        return hashlib.sha256(start + file.read()).hexdigest()[:32]


def record_digests(directory: Path, header: GraphHeader) -> GraphHeader:
    """Return `header` with the size and digests of each array in `directory`, and with its fingerprint."""
    paths = {name: get_array_path(directory, name) for name in ARRAYS}
    paths = {name: path for name, path in paths.items() if name in _REQUIRED_ARRAYS or path.exists()}
    header = replace(header, files={})
    for name, path in paths.items():
        path.touch()
        size = path.stat().st_size
        header.files[name] = [size, quick := _compute_quick_digest(path, size), quick]
    for name, digest in _compute_full_digests(directory, header).items():
        header.files[name][2] = digest
    return replace(header, fingerprint=header.compute_fingerprint())


def is_prepared_graph(path: Path) -> bool:
    """Return whether `path` holds a graph's arrays. Raises `GofaError` if it does, but has no header."""
    is_flat = any(get_array_path(path, name).exists() for name in ("node_id_ends", "questions"))
    if not is_flat and not any(ARRAY_DIRECTORY_PATTERN.fullmatch(entry.name) for entry in path.glob("arrays-*")):
        return False
    if not (path / HEADER_FILE).is_file():
        raise make_corruption_error(path, f"{HEADER_FILE} is missing")
    return True


def open_graph_directory(directory: Path, *, check_all: bool = False) -> StoredGraph:
    """Map the current version of a prepared graph. Raises `GofaError` if it is corrupt."""
    directory = directory.expanduser()
    header = read_graph_header(directory / HEADER_FILE)
    while True:
        try:
            return StoredGraph(header, _open_arrays(directory, header, check_all), directory.resolve())
        except (GofaError, FileNotFoundError):
            # A writer may have committed another version, and deleted this one, since the header was read.
            previous, header = header, read_graph_header(directory / HEADER_FILE)
            if header == previous:
                raise


def _open_arrays(directory: Path, header: GraphHeader, check_all: bool) -> Arrays:
    if not _REQUIRED_ARRAYS.keys() <= header.files.keys() <= ARRAYS.keys():
        raise make_corruption_error(directory / HEADER_FILE, "its list of files is incomplete")
    arrays = {name: np.empty(0, dtype) for name, dtype in ARRAYS.items()}
    array_directory = directory / header.array_directory
    for name, (size, quick, _) in header.files.items():
        path = get_array_path(array_directory, name)
        if not path.is_file():
            raise make_corruption_error(directory, f"{path.name} is missing")
        actual_size = path.stat().st_size
        if actual_size != size or actual_size % np.dtype(ARRAYS[name]).itemsize:
            raise make_corruption_error(directory, f"{path.name} has {actual_size} bytes, not {size}")
        if _compute_quick_digest(path, actual_size) != quick:
            raise make_corruption_error(directory, f"{path.name} is not the file that was written with {HEADER_FILE}")
        arrays[name] = map_array(array_directory, name)
    for name, digest in _compute_full_digests(array_directory, header).items() if check_all else ():
        if digest != header.files[name][2]:
            raise make_corruption_error(directory, f"{name}.bin is not the file that was written with {HEADER_FILE}")
    _check_lengths(directory, header, arrays)
    _check_values(directory, header, arrays, check_all)
    return arrays


def _check_lengths(directory: Path, header: GraphHeader, arrays: Arrays) -> None:
    num_nodes, num_edges = len(arrays["node_labels"]), len(arrays["edge_sources"])
    expected = {
        **dict.fromkeys(("node_id_hashes", "node_id_order", "node_splits"), num_nodes),
        **dict.fromkeys(("node_id_ends", "node_text_ends"), num_nodes + 1),
        **dict.fromkeys(("edge_targets", "edge_relations", "edge_splits"), num_edges),
        "adjacency_offsets": len(SPLITS) * num_nodes + 1,
        "adjacency_relations": len(arrays["adjacency_nodes"]),
        **{f"{name}_ends": max(len(arrays["relation_text_ends"]), 1) for name in RELATION_COLUMNS},
        "part_id_ends": max(len(arrays["part_offsets"]), 1),
        "node_types": num_nodes if header.type_names else 0,
        "node_name_ends": num_nodes + 1 if "node_name_ends" in header.files else 0,
        "label_numbers": num_nodes if "label_numbers" in header.files else 0,
        "label_set_offsets": num_nodes + 1 if "label_set_offsets" in header.files else 0,
    }
    for name, length in expected.items():
        if len(arrays[name]) != length:
            raise make_corruption_error(directory, f"{name}.bin has {len(arrays[name])} entries, not {length}")


def _check_values(directory: Path, header: GraphHeader, arrays: Arrays, check_all: bool) -> None:
    """Check value ranges, because digests detect accidental corruption but can be forged."""
    num_nodes, num_relations = len(arrays["node_labels"]), len(arrays["relation_text_ends"]) - 1
    counts = {"nodes": num_nodes, "edges": len(arrays["edge_sources"]), "parts": len(arrays["part_id_ends"]) - 1}
    node_arrays = ("node_id_order", "edge_sources", "edge_targets", "adjacency_nodes", "part_nodes")
    ranges = {
        **{f"{split}_{items}": range(count) for split in SPLITS for items, count in counts.items()},
        **{f"{name}_ends": range(len(arrays[f"{name}_bytes"]) + 1) for name in (*_STRING_COLUMNS, "node_name")},
        **dict.fromkeys(node_arrays, range(num_nodes)),
        **dict.fromkeys(("node_splits", "edge_splits"), range(NO_SPLIT, len(SPLITS))),
        "node_labels": range(-1, len(header.label_names)),
        "node_types": range(-1, len(header.type_names)),
        "label_set_classes": range(len(header.label_names)),
        "label_set_offsets": range(len(arrays["label_set_classes"]) + 1),
        "edge_relations": range(num_relations),
        "adjacency_relations": range(2 * num_relations),
        "adjacency_offsets": range(len(arrays["adjacency_nodes"]) + 1),
        "part_offsets": range(num_nodes + 1),
    }
    for name, allowed in ranges.items():
        values = arrays[name]
        if len(values) and (check_all or values.nbytes <= _CHECKED_BYTES or name == "node_labels"):
            is_ordered = not name.endswith(("_ends", "_offsets")) or (values[:-1] <= values[1:]).all()
            if not (is_ordered and allowed.start <= values.min() and values.max() < allowed.stop):
                raise make_corruption_error(directory, f"{name}.bin holds numbers that are out of range")


def _is_array_entry(name: str) -> bool:
    return bool(ARRAY_DIRECTORY_PATTERN.fullmatch(name)) or (name.endswith(".bin") and name[:-4] in ARRAYS)


def list_replaceable_entries(directory: Path) -> set[str]:
    """Return the names in `directory`. Raises `GofaError` unless it is empty or holds only a prepared graph."""
    directory = directory.expanduser()
    if directory.is_file():
        raise GofaError(f"{directory} is a file, not a directory")
    entries = list_entries(directory)
    arrays = set(filter(_is_array_entry, entries))
    if foreign_entries := entries - arrays - ({HEADER_FILE, SEARCH_DIRECTORY} if arrays else set()):
        raise GofaError(
            f"{directory.resolve()} holds {min(foreign_entries)}, which is not part of a prepared graph: "
            f"choose an empty or new directory, such as {directory / 'prepared'}"
        )
    return entries


@contextmanager
def lock_graph_directory(directory: Path) -> Iterator[None]:
    """Exclude other writers. Readers take no lock."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems cannot lock a directory
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def write_graph_version(
    directory: Path | None, write_arrays: Callable[[Path], GraphHeader], *, is_locked: bool = False
) -> StoredGraph:
    """Commit the arrays that `write_arrays` creates as the graph in `directory`, and open it.

    A crash leaves the previous version or the new one. Other files in `directory` are preserved. `is_locked` states
    that the caller holds `lock_graph_directory`. Without a `directory`, the graph lasts as long as its memory maps.
    """
    if directory is None:
        with tempfile.TemporaryDirectory(prefix="gofa-graph-", ignore_cleanup_errors=True) as temporary:
            header = record_digests(Path(temporary), replace(write_arrays(Path(temporary)), array_directory=""))
            return StoredGraph(header, _open_arrays(Path(temporary), header, check_all=False))
    directory = directory.expanduser().resolve()
    if not is_locked:
        list_replaceable_entries(directory)
    with create_staging_directory(directory) as staging:
        (arrays := staging / f"arrays-{secrets.token_hex(8)}").mkdir()
        with _flush_in_background(arrays):
            header = replace(write_arrays(arrays), array_directory=arrays.name)
            with show_progress("Writing the checksums"):
                write_header(staging / HEADER_FILE, FORMAT_VERSION, asdict(record_digests(arrays, header)))
        with show_progress("Flushing to disk"):
            for path in [*staging.rglob("*"), staging]:
                fsync_path(path)
        if not directory.exists():
            staging.rename(directory)
            fsync_path(directory.parent)
        else:
            with nullcontext() if is_locked else lock_graph_directory(directory):
                _commit_version(staging, arrays.name, directory)
    return open_graph_directory(directory)


@contextmanager
def _flush_in_background(directory: Path) -> Iterator[None]:
    """Overlap the disk's work with the block's, so that the final fsync has little left to wait for."""

    def flush_arrays() -> None:
        while not stop_event.wait(_FLUSH_INTERVAL_SECONDS):
            for path in directory.glob("*.bin"):
                if path.stat().st_size > _CHECKED_BYTES:
                    fsync_path(path)

    with ThreadPoolExecutor(1) as pool:
        stop_event = threading.Event()
        flushing = pool.submit(flush_arrays)
        try:
            yield
        finally:
            stop_event.set()
    flushing.result()  # a write error is reported to one fsync only


def _commit_version(staging: Path, array_directory: str, directory: Path) -> None:
    stale_entries = list(filter(_is_array_entry, list_entries(directory)))
    if not stale_entries and os.path.lexists(directory / HEADER_FILE):
        raise GofaError(f"{directory / HEADER_FILE} already exists and was not replaced: choose another output path")
    for name in (array_directory, HEADER_FILE):
        (staging / name).replace(directory / name)
        fsync_path(directory)
    for path in (directory / name for name in stale_entries):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


def save_graph(graph: StoredGraph, directory: Path) -> None:
    """Write `graph` to `directory` in the current format version."""

    def write_arrays(staging: Path) -> GraphHeader:
        for name in graph.header.files:
            append_array(staging, name, graph.arrays[name])
        return graph.header

    with show_progress("Saving the graph"):
        write_graph_version(directory, write_arrays)
