"""An evaluation's directory. Finished chunks are appended to a journal, from which an interrupted run resumes."""

import json
import logging
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gofa.errors import GofaError
from gofa.files import (
    fsync_path,
    list_entries,
    write_directory_atomically,
    write_header,
)
from gofa.resumable import ResumableDirectory, diff_json

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
PROTOCOL, JOURNAL, PREDICTIONS, RESULTS = "protocol.json", "journal.jsonl", "predictions.jsonl", "results.json"

Chunk = tuple[int, int]
Rows = list[dict[str, Any]]


class Journal(ResumableDirectory):
    """`chunks` has the saved predictions of each finished (set, chunk)."""

    job, header, versions = "evaluation", PROTOCOL, range(1, FORMAT_VERSION + 1)
    outputs = (JOURNAL, PREDICTIONS, RESULTS)

    def __init__(self, directory: Path, protocol: dict[str, Any]) -> None:
        """Lock `directory`. Raises `GofaError` if it holds other files, or an evaluation with another `protocol`."""
        super().__init__(directory)
        if self.read_header() is None and list_entries(self.path) - {".lock"}:
            raise GofaError(f"{directory} is in use and is not an evaluation's: choose another directory")
        self.acquire_lock()
        stored = self.read_header()
        if stored is not None and (version := stored.pop("format_version")) < FORMAT_VERSION:
            self._archive_outputs(self.path / f"version-{version}")
            stored = None
        if stored is None:
            self.write_header(protocol)
        for key, (old, new) in diff_json(stored, protocol).items() if stored else ():
            raise GofaError(
                f"{directory} holds another evaluation, whose {key} is {old!r:.70} and not {new!r:.70}: "
                "choose another directory"
            )
        lines = self.recover_log(JOURNAL, ("set", "chunk", "predictions"))
        self.chunks: dict[Chunk, Rows] = {(line["set"], line["chunk"]): line["predictions"] for line in lines}

    def add_chunks(self, finished: Iterable[tuple[Chunk, Rows]]) -> None:
        new = dict(finished)
        self.append_records(
            JOURNAL, ({"set": n, "chunk": chunk, "predictions": rows} for (n, chunk), rows in new.items())
        )
        fsync_path(self.path / JOURNAL)
        self.chunks |= new

    def _archive_outputs(self, archive: Path) -> None:
        logger.warning("%s is from an earlier release, so it is recomputed. Its files move to %s", self.path, archive)
        archive.mkdir(exist_ok=True)
        shutil.copy(self.path / PROTOCOL, archive)
        for name in list_entries(self.path) & {*self.outputs}:
            (self.path / name).replace(archive / name)

    def get_rows(self, set_index: int) -> Rows:
        return [row for chunk in sorted(self.chunks) if chunk[0] == set_index for row in self.chunks[chunk]]

    def write_results(self, report: dict[str, Any], rows: Iterable[dict[str, Any]]) -> None:
        with write_directory_atomically(self.path, replacing=(PREDICTIONS, RESULTS)) as new:
            with (new / PREDICTIONS).open("w", encoding="utf-8") as file:
                file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
            write_header(new / RESULTS, FORMAT_VERSION, report)
        self.close()
