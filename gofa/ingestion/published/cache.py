"""Locating or downloading a data set's raw files, and caching the converted graph."""

import hashlib
import json
import logging
import os
import shutil
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from gofa.errors import GofaError
from gofa.files import read_header, write_header
from gofa.graphs.storage import StoredGraph, open_graph_directory
from gofa.ingestion.published import knowledge, large, networks, small_graphs
from gofa.ingestion.published.conversion import Conversion, DataSet
from gofa.ingestion.published.raw_files import RawFile
from gofa.progress import show_progress

logger = logging.getLogger(__name__)

STAMP_VERSION = 1
_SOURCE_PACKAGES = [Path(__file__).parents[2] / name for name in ("graphs", "ingestion")]
DATA_SETS = {
    name.removeprefix("convert_"): value
    for module in (networks, knowledge, small_graphs, large)
    for name, value in vars(module).items()
    if isinstance(value, DataSet)
}

PathsByKey = dict[str, list[Path]]


def get_data_directory() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "gofa", "data")
    return Path(os.environ.get("GOFA_DATA") or default).expanduser().resolve()


def load_cached(name: str, root: str | Path | None) -> StoredGraph:
    directory = get_data_directory() / name if root is None else _resolve_root(name, root)
    cache = get_data_directory() / "prepared" / f"{name}-{hashlib.sha256(os.fsencode(directory)).hexdigest()[:12]}"
    try:
        cache.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GofaError(
            f"{cache} can't be made ({error.strerror}): set GOFA_DATA to a directory you can write"
        ) from error
    with FileLock(cache / "lock"):  # One rank converts while the others wait.
        paths_by_key = _download_files(name, directory) if root is None else _require_files(name, directory)
        stamp = _compute_stamp(paths_by_key)
        graph = _open_cached_graph(cache, stamp)
        if graph is None:
            logger.info("converting %s from %s", name, directory)
            with show_progress(f"Converting {name}"):
                graph = _convert_files(name, paths_by_key, cache)
            write_header(
                cache / "stamp.json", STAMP_VERSION, {"inputs": stamp, "fingerprint": graph.header.fingerprint}
            )
    for note in graph.header.notes:
        logger.warning("%s: %s", name, note)
    return graph


def _resolve_root(name: str, root: str | Path) -> Path:
    directory = Path(root).expanduser().resolve()
    if not directory.is_dir():
        raise GofaError(f"the root {root} is not a directory")
    return (
        directory / name
        if (directory / name).is_dir() and not any(_find_files(name, directory).values())
        else directory
    )


def _find_files(name: str, directory: Path) -> PathsByKey:
    return {key: file.find(directory) for key, file in DATA_SETS[name].files.items()}


def _list_missing_files(name: str, directory: Path) -> list[RawFile]:
    """Sort archives last, so that an unavailable small file fails before a large one is downloaded."""
    missing = [file for file in DATA_SETS[name].files.values() if not file.find(directory)]
    return sorted(missing, key=lambda file: file.archive is not None)


def _describe_downloads(files: list[RawFile], directory: Path) -> str:
    downloads = dict.fromkeys(file.download for file in files)
    return "; ".join(f"{file.address} as {directory / file.name}" for file in downloads)


def _require_files(name: str, directory: Path) -> PathsByKey:
    if required := [file for file in _list_missing_files(name, directory) if not file.substitute]:
        raise GofaError(
            f"{name} lacks files, and none is downloaded into a root. Save {_describe_downloads(required, directory)}"
        )
    return _find_files(name, directory)


def _download_files(name: str, directory: Path) -> PathsByKey:
    while missing := _list_missing_files(name, directory):
        from gofa.ingestion.published.downloads import download_file

        try:
            download_file(missing[0].download, directory)
        except GofaError as error:
            raise GofaError(f"{name} lacks files ({error}). Save {_describe_downloads(missing, directory)}") from error
    return _find_files(name, directory)


def _compute_stamp(paths_by_key: PathsByKey) -> str:
    """Hash the raw files' size, mtime and ctime, and the source code of the readers, converters and builder."""
    statuses = {str(path): path.stat() for paths in paths_by_key.values() for path in paths}
    files = {path: (status.st_size, status.st_mtime_ns, status.st_ctime_ns) for path, status in statuses.items()}
    digest = hashlib.sha256(json.dumps(files).encode())
    for source in sorted(path for package in _SOURCE_PACKAGES for path in package.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def _open_cached_graph(cache: Path, stamp: str) -> StoredGraph | None:
    with suppress(GofaError, FileNotFoundError):
        graph = open_graph_directory(cache / "graph")
        if read_header(cache / "stamp.json", STAMP_VERSION) == {
            "inputs": stamp,
            "fingerprint": graph.header.fingerprint,
        }:
            return graph
    return None


def _convert_files(name: str, paths_by_key: PathsByKey, cache: Path) -> StoredGraph:
    temporary = cache / "unpacked"
    temporary.mkdir(exist_ok=True)
    try:
        arguments: dict[str, list[Path] | Path | None] = {}
        notes = []
        for key, file in DATA_SETS[name].files.items():
            paths = [file.unpack(path, temporary) for path in paths_by_key[key]]
            arguments[key] = paths if "*" in file.path else paths[0] if paths else None
            if not paths:
                notes.append(
                    f"substitute for {file.name}: {file.substitute}, so scores aren't comparable with the paper's"
                )
        return DATA_SETS[name].convert(Conversion(name, cache / "graph", notes), **arguments)
    finally:
        shutil.rmtree(temporary)
