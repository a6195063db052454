"""A run's output directory: its recipe, metrics and checkpoints. Only the main rank writes to it."""

import itertools
import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from torch import Tensor

from gofa.checkpoints.format import (
    MODEL_FILES,
    PROGRESS_FILE,
    RUN_FILE,
    Checkpoint,
    check_weights,
    read_tensors,
    write_tensors,
)
from gofa.checkpoints.runs import CHECKPOINTS, get_checkpoint_directory, list_saved_steps
from gofa.errors import GofaError
from gofa.files import (
    delete_directory_atomically,
    fsync_path,
    read_versioned_header,
    remove_stale_staging_directories,
    write_directory_atomically,
    write_header,
)
from gofa.resumable import Record, ResumableDirectory
from gofa.settings import parse_settings
from gofa.training.engine import MOMENTS

logger = logging.getLogger(__name__)

METRICS_FILE, VALIDATION_FILE = "metrics.jsonl", "validation.jsonl"
OPTIMIZER_FILE, ARCHIVE_DIRECTORY = "optimizer.safetensors", "earlier-models"


@dataclass
class TrainingProgress:
    """`step` is also the position in the data, since samples depend only on seed and index.

    `seconds` were spent on steps. `wall_seconds` also count starting, validating and saving.
    """

    step: int = 0
    num_skipped: int = 0
    num_cut_texts: int = 0
    seconds: float = 0.0
    wall_seconds: float = 0.0


class RunDirectory(ResumableDirectory):
    job, header, versions = "run", RUN_FILE, range(1, 4)
    outputs = (*MODEL_FILES, METRICS_FILE, VALIDATION_FILE, CHECKPOINTS)

    @property
    def checkpoints_directory(self) -> Path:
        return self.path / CHECKPOINTS

    @property
    def has_final_model(self) -> bool:
        return all((self.path / name).exists() for name in MODEL_FILES)

    def read_header(self) -> Record | None:
        """Return None for a run that never took a step, so that another recipe may reuse its directory."""
        header, metrics = super().read_header(), self.path / METRICS_FILE
        if header and not isinstance(header.get("recipe"), dict):
            raise GofaError(f"{self.path / RUN_FILE} is damaged: it has no recipe")
        has_started = (
            self.has_final_model or self.find_last_checkpoint() or (metrics.exists() and metrics.stat().st_size)
        )
        return header if has_started else None

    def find_last_checkpoint(self) -> Path | None:
        steps = list_saved_steps(self.path)
        return get_checkpoint_directory(self.path, steps[-1]) if steps else None

    def save_checkpoint(self, model: Checkpoint, moments: Mapping[str, Tensor], progress: TrainingProgress) -> None:
        try:
            for log in filter(Path.exists, (self.path / METRICS_FILE, self.path / VALIDATION_FILE)):
                fsync_path(log)
            with write_directory_atomically(get_checkpoint_directory(self.path, progress.step)) as staging_directory:
                model.write_files(staging_directory)
                write_tensors(moments, staging_directory / OPTIMIZER_FILE)
                write_header(staging_directory / PROGRESS_FILE, self.versions[-1], asdict(progress))
        except OSError as error:
            raise self._build_write_error(f"the checkpoint of step {progress.step}", error) from error

    def prune_checkpoints(self, keep_count: int, best_step: int | None) -> None:
        """Delete all but the last `keep_count` checkpoints, except `best_step` and any that holds a user's file."""
        remove_stale_staging_directories(self.checkpoints_directory)
        for step in set(list_saved_steps(self.path)[:-keep_count]) - {best_step}:
            directory = get_checkpoint_directory(self.path, step)
            if {path.name for path in directory.iterdir()} <= {*MODEL_FILES, OPTIMIZER_FILE, PROGRESS_FILE}:
                delete_directory_atomically(directory)

    def save_final_model(self, model: Checkpoint) -> None:
        try:
            with write_directory_atomically(self.path) as staging_directory:
                model.write_files(staging_directory)
                self.archive_final_model()
        except OSError as error:
            raise self._build_write_error("the final model", error) from error

    def archive_final_model(self) -> None:
        """Move the final model, if any, to the next free `earlier-models/N`."""
        if model_files := [self.path / name for name in MODEL_FILES if (self.path / name).exists()]:
            candidates = (self.path / ARCHIVE_DIRECTORY / str(number) for number in itertools.count(1))
            destination = next(destination for destination in candidates if not destination.exists())
            destination.mkdir(parents=True)
            for path in model_files:
                path.rename(destination / path.name)
            logger.info("The model that was in %s is now in %s", self.path, destination)

    def log_record(self, name: str, record: Record) -> None:
        try:
            self.append_records(name, [record])
        except OSError as error:
            raise self._build_write_error(name, error) from error

    def truncate_log(self, name: str, step: int) -> list[Record]:
        """Truncate the log `name` after `step`, and return the remaining records."""
        return list(self.recover_log(name, ["step"], lambda record: record["step"] <= step))

    def _build_write_error(self, subject: str, error: OSError) -> GofaError:
        last = self.find_last_checkpoint()
        status = f"The last checkpoint, {last}, is intact" if last else "There is no earlier checkpoint"
        return GofaError(f"could not write {subject}: {error}. {status}; free disk space and run the command again")


def read_state(directory: Path, weights: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], TrainingProgress]:
    """Read the Adam moments of `weights` and the progress from a checkpoint `directory`. Raises `GofaError`."""
    path = directory / PROGRESS_FILE
    progress = parse_settings(
        TrainingProgress, read_versioned_header(path, RunDirectory.versions)[1], str(path), literal=True
    )
    if directory != get_checkpoint_directory(directory.parents[1], progress.step):
        raise GofaError(f"{path} belongs to step {progress.step}, not to {directory.name}")
    progress.wall_seconds = progress.wall_seconds or progress.seconds  # format version 1 has only the latter
    moments = read_tensors(directory / OPTIMIZER_FILE)
    expected = {f"{name}.{moment}": weight for name, weight in weights.items() for moment in MOMENTS}
    check_weights(moments, expected, str(directory / OPTIMIZER_FILE))
    return moments, progress
