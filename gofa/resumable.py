"""The output directory of a long job, such as a training run, from which the job resumes after an interruption."""

import fcntl
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from gofa.errors import GofaError
from gofa.files import read_versioned_header, write_file_atomically, write_header

Record = dict[str, Any]


class ResumableDirectory:
    """A JSON header identifies the job, and JSON Lines logs record its progress.

    Only the main rank writes. Files other than `header` and `outputs` are never modified.
    """

    job: str
    header: str
    versions: range  # the last one is written
    outputs: Sequence[str]

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()
        self._lock: TextIO | None = None

    def read_header(self) -> Record | None:
        """Return the header's fields, or None for a new job. Raises `GofaError` if a new job would overwrite a file."""
        if (self.path / self.header).exists():
            version, fields = read_versioned_header(self.path / self.header, self.versions)
            return fields | {"format_version": version}
        if self.path.exists() and not self.path.is_dir():
            raise GofaError(f"{self.path} is a file, not a directory")
        if conflicts := [name for name in self.outputs if os.path.lexists(self.path / name)]:
            raise GofaError(
                f"{self.path} already holds {conflicts[0]}, and no {self.job} to resume: choose another directory"
            )
        return None

    def acquire_lock(self) -> None:
        """Lock the directory until `close`. Raises `GofaError` if another process holds the lock."""
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock = (self.path / ".lock").open("a")
        try:
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError) as error:
            raise GofaError(f"another {self.job} is writing to {self.path}") from error

    def close(self) -> None:
        if self._lock:
            self._lock.close()

    def write_header(self, fields: Record) -> None:
        with write_file_atomically(self.path / self.header, replace=True) as new:
            write_header(new, self.versions[-1], fields)

    def append_records(self, name: str, records: Iterable[Record]) -> None:
        with (self.path / name).open("a", encoding="utf-8") as lines:
            lines.writelines(json.dumps(record) + "\n" for record in records)

    def recover_log(
        self, name: str, keys: Iterable[str], should_keep: Callable[[Record], bool] = bool
    ) -> Iterator[Record]:
        """Yield the records of the log `name`, then truncate it at a partial line or the first to fail `should_keep`.

        Raises `GofaError` for a complete line that is invalid JSON or lacks one of `keys`.
        """
        size, required_keys = 0, set(keys)
        with (self.path / name).open("a+b") as lines:
            lines.seek(0)
            for line_number, line in enumerate(lines, 1):
                if not line.endswith(b"\n"):
                    break
                try:
                    record = json.loads(line)
                    if missing := required_keys - record.keys():
                        raise KeyError(missing)
                    if not should_keep(record):
                        break
                except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
                    raise GofaError(f"{self.path / name} is damaged at line {line_number}: delete that line") from error
                yield record
                size += len(line)
            lines.truncate(size)


def diff_json(previous: Any, current: Any) -> dict[str, tuple[Any, Any]]:
    """Return `(previous, current)` for each value that differs between two JSON trees, by its dotted key."""
    old, new = dict(_iter_leaves(previous)), dict(_iter_leaves(json.loads(json.dumps(current))))
    return {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}


def _iter_leaves(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iter_leaves(item, f"{prefix}{key}.")
    else:
        yield prefix.removesuffix("."), value
