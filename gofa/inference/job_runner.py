"""Running a batch job into a file. Finished chunks are saved in `FILE.partial`, from which the job resumes."""

import hashlib
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
from accelerate import PartialState

from gofa.distributed import run_on_every_rank, run_on_main_rank
from gofa.errors import GofaError
from gofa.files import delete_directory_atomically, list_entries, write_file_atomically
from gofa.inference.jobs import BatchJob
from gofa.inference.writers import get_writer
from gofa.progress import show_progress
from gofa.resumable import ResumableDirectory, diff_json
from gofa.retrieval.result import Status

logger = logging.getLogger(__name__)
Result = TypeVar("Result")
_ANSWERED = Status.ANSWERED.value


class PartialOutput(ResumableDirectory):
    """Holds one Arrow IPC file for each finished chunk, named by the hash of the chunk's input rows.

    After the input is edited, a job therefore recomputes only the chunks that changed.
    """

    job, header, versions, outputs = "job", "job.json", range(1, 3), ()

    def __init__(self, out: Path) -> None:
        super().__init__(out.with_name(f"{out.name}.partial"))

    def open(self, identity: dict[str, Any], digests: Sequence[str]) -> list[int]:
        """Lock the directory and return the indices of the missing chunks. Refuses another job's directory."""
        if self.read_header() is None and list_entries(self.path) - {".lock"}:
            raise GofaError(f"{self.path} exists and is not a job directory: move it, or choose another --out")
        self.acquire_lock()
        stored_identity = self.read_header()
        if stored_identity is None or stored_identity.pop("format_version") < self.versions[-1]:
            self.write_header(identity)  # chunks of version 1 lack columns, so they are recomputed
        elif changed := diff_json(stored_identity, identity):
            raise GofaError(f"{self.path} holds unfinished work with another {min(changed)}: delete it to restart")
        return [index for index, digest in enumerate(digests) if not self._get_chunk_path(digest).exists()]

    def _get_chunk_path(self, digest: str) -> Path:
        return self.path / digest[:2] / f"{digest}.arrow"

    def save_chunks(self, finished: Iterable[tuple[str, pa.Table]]) -> None:
        for digest, rows in finished:
            with (
                write_file_atomically(self._get_chunk_path(digest), replace=True) as new,
                pa.ipc.new_stream(new, rows.schema) as file,
            ):
                file.write_table(rows)

    def read_chunk(self, digest: str) -> pa.Table:
        path = self._get_chunk_path(digest)
        try:
            table = pa.ipc.open_stream(path.read_bytes()).read_all()
            table.validate(full=True)
        except (OSError, pa.ArrowException) as error:
            raise GofaError(f"{path} is damaged: delete it, and the same command recomputes that chunk") from error
        return table


def write_job(job: BatchJob, fingerprint: str, out: Path, overwrite: bool = False) -> dict[str, Any]:
    """Call on every rank; rank 0 writes `out` atomically. `fingerprint` is the model's. Returns counts and timings."""
    out, state, start_time = out.expanduser(), PartialState(), time.perf_counter()
    write, partial_output = get_writer(out), PartialOutput(out)
    identity = {"model": fingerprint, "graph": job.graph.fingerprint, **job.settings}
    digests = [_hash_items(job.get_chunk(chunk)) for chunk in range(job.num_chunks)]
    statuses = Counter[str]()

    def compute_chunks(chunks: Sequence[int]) -> list[tuple[str, pa.Table]]:
        return [(digests[c], pa.Table.from_pylist(job.compute_rows(job.get_chunk(c)), job.schema)) for c in chunks]

    def read_and_count_rows() -> Iterator[pa.Table]:
        for table in map(partial_output.read_chunk, digests):
            statuses.update(table["status"].to_pylist() if "status" in table.column_names else {_ANSWERED: len(table)})
            yield table

    def write_output() -> Counter[str]:
        with show_progress(f"Writing {out}"), write_file_atomically(out, replace=overwrite) as new:
            write(new, job.schema, read_and_count_rows(), job.classes)
        delete_directory_atomically(partial_output.path)
        return statuses

    def run_write(function: Callable[[], Result]) -> Result:
        try:
            return run_on_main_rank(function)
        except OSError as error:
            raise GofaError(f"cannot write {out}: {error.strerror or error}") from error

    try:
        pending = run_write(partial(partial_output.open, identity, digests))
        num_pending = sum(len(job.get_chunk(chunk)) for chunk in pending)
        if (num_done := len(job.items) - num_pending) and state.is_main_process:
            logger.info("Resuming after %s %s", f"{num_done:,}", job.unit)
        with show_progress(job.verb, len(job.items), job.unit, num_done) as meter:
            for start in range(0, len(pending), state.num_processes):
                chunks = pending[start : start + state.num_processes]
                finished = run_on_every_rank(partial(compute_chunks, chunks[state.process_index :][:1]))
                run_write(partial(partial_output.save_chunks, finished))
                meter.update(sum(len(job.get_chunk(chunk)) for chunk in chunks))
        counts = run_write(write_output)
    finally:
        partial_output.close()
    seconds = time.perf_counter() - start_time
    summary = {"out": str(out), "rows": counts.total(), **{k: n for k, n in counts.items() if k != _ANSWERED}}
    summary |= {"vectors": job.settings["vectors"]} if "vectors" in job.settings else {}
    return summary | {"seconds": seconds, f"{job.unit}_per_second": num_pending / seconds}


def _hash_items(items: pa.Table) -> str:
    return hashlib.sha256(repr(items.to_pydict()).encode()).hexdigest()[:32]
