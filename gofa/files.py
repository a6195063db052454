"""Atomic file and directory writes, versioned JSON headers, and the paths of packaged files."""

import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gofa.errors import GofaError

MINI_MODEL_NAME = "gofa-mini"
_STAGING_PATTERN, _STAGING_ENTRIES = ".*.partial-*", {"lock", "new", "old"}


def get_shipped_path(name: str) -> Path:
    """Return the path of packaged data: inside the installed wheel, or beside the package in a checkout."""
    package = Path(__file__).parent
    return package / "shipped" / name if (package / "shipped").is_dir() else package.parent / name


def get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "gofa").expanduser()


def get_mini_model_path() -> Path:
    return get_shipped_path(f"checkpoints/{MINI_MODEL_NAME}")


@contextmanager
def write_directory_atomically(directory: Path, replacing: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a staging directory, whose entries are fsynced and moved into `directory` if the block succeeds.

    The entries named in `replacing` are removed, unless they were modified meanwhile. Any other name conflict raises
    `GofaError`. A new directory appears in one rename. In an existing one, JSON headers are removed first and added
    last, so that no reader combines old and new files.
    """
    directory = directory.expanduser().resolve()
    if directory.exists() and not directory.is_dir():
        raise GofaError(f"{directory} is a file, not a directory")
    replaceable = {name: signature for name in replacing if (signature := _get_file_signature(directory / name))}
    with create_staging_directory(directory) as new:
        yield new
        for path in [*new.rglob("*"), new]:
            fsync_path(path)
        if directory.exists():
            outgoing = [
                name for name, signature in replaceable.items() if _get_file_signature(directory / name) == signature
            ]
            _swap_entries(directory, outgoing, new.parent)
            fsync_path(directory)
        else:
            new.rename(directory)
            fsync_path(directory.parent)


@contextmanager
def create_staging_directory(directory: Path) -> Iterator[Path]:
    """Yield an empty hidden directory whose entries can be renamed into `directory`. It is deleted on exit."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    for parent in (directory, directory.parent):
        remove_stale_staging_directories(parent)
    with _lock_temporary_directory(directory if directory.exists() else directory.parent, directory.name) as staging:
        (staging / "new").mkdir()
        yield staging / "new"


@contextmanager
def write_file_atomically(path: Path, *, replace: bool = False) -> Iterator[Path]:
    """Yield a staging path that becomes `path` on success. Raises on entry if `path` exists, unless `replace`."""
    path = path.expanduser().resolve()
    if path.is_dir() or (path.exists() and not replace):
        raise GofaError(f"{path} exists already: choose another name")
    with write_directory_atomically(path.parent, [path.name] if replace else ()) as new:
        yield new / path.name


def delete_directory_atomically(path: Path) -> None:
    """Delete a directory by renaming it first, so that a killed process leaves no partial directory at `path`."""
    with _lock_temporary_directory(path.parent, path.name) as staging:
        path.rename(staging / "old")


def list_entries(directory: Path) -> set[str]:
    """Return the names in `directory` except staging directories, or an empty set if it does not exist."""
    return (
        {path.name for path in directory.iterdir() if not _is_staging_directory(path)} if directory.exists() else set()
    )


def remove_stale_staging_directories(parent: Path) -> None:
    """Delete the staging directories of killed processes in `parent`. A running process holds its directory's lock."""
    for staging in filter(_is_staging_directory, parent.glob(_STAGING_PATTERN)):
        with suppress(OSError):  # in use, gone already, or another user's
            if (staging / "new").exists() or (staging / "old").exists():
                with (staging / "lock").open("a") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(staging)


def _is_staging_directory(path: Path) -> bool:
    try:
        return (
            path.match(_STAGING_PATTERN)
            and not path.is_symlink()
            and {p.name for p in path.iterdir()} <= _STAGING_ENTRIES
        )
    except OSError:
        return False


@contextmanager
def _lock_temporary_directory(parent: Path, name: str) -> Iterator[Path]:
    with (
        tempfile.TemporaryDirectory(None, f".{name[:40]}.partial-", parent, ignore_cleanup_errors=True) as staging,
        Path(staging, "lock").open("w") as lock,
    ):
        with suppress(OSError):  # Without file locks, no staging directory is considered stale either.
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield Path(staging)


def _get_file_signature(path: Path) -> tuple[int, int, int] | None:
    if not os.path.lexists(path):
        return None
    status = path.lstat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _swap_entries(directory: Path, outgoing: list[str], staging: Path) -> None:
    new, old = staging / "new", staging / "old"
    incoming = sorted((path.name for path in new.iterdir()), key=_is_header)
    if conflicts := [name for name in incoming if name not in outgoing and os.path.lexists(directory / name)]:
        raise GofaError(f"{directory / min(conflicts)} already exists and was not replaced: choose another output path")
    if len(incoming) == 1 and (new / incoming[0]).is_file():  # one rename replaces it, so it is never missing
        outgoing = [name for name in outgoing if name not in incoming]
    old.mkdir()
    moves = [(directory / name, old / name) for name in sorted(outgoing, key=_is_header, reverse=True)]
    moves += [(new / name, directory / name) for name in incoming]
    completed = []
    try:
        for source, target in moves:
            source.rename(target)
            completed.append((source, target))
    except BaseException:
        for source, target in reversed(completed):
            target.rename(source)
        raise


def _is_header(name: str) -> bool:
    return name.endswith(".json")


def fsync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_header(path: Path, version: int, fields: dict[str, Any]) -> None:
    text = json.dumps({"format_version": version, **fields}, indent=2, ensure_ascii=False)
    path.write_text(text + "\n", encoding="utf-8")


def has_header(path: Path) -> bool:
    """Return whether `path` is a JSON object with a `format_version`, as `write_header` writes it."""
    try:
        return "format_version" in dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError):
        return False


def read_header(path: Path, version: int) -> dict[str, Any]:
    """Return the fields that `write_header` stored. Raises `GofaError` unless the format version is `version`."""
    return read_versioned_header(path, range(version, version + 1))[1]


def read_versioned_header(path: Path, versions: range) -> tuple[int, dict[str, Any]]:
    """Return the format version and the other fields. Raises `GofaError` unless the version is in `versions`."""
    try:
        fields = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise GofaError(f"{path} is damaged: {error}") from error
    if not isinstance(fields, dict) or "format_version" not in fields:
        raise GofaError(f"{path} has no format_version, so gofa did not write it")
    version = fields.pop("format_version")
    if version not in versions:
        readable = " and ".join(map(str, versions))
        raise GofaError(f"{path} has format version {version!r}; this release of gofa reads version {readable}")
    return version, fields
