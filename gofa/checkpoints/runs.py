"""The layout of checkpoints in a training run's directory."""

import logging
import re
from pathlib import Path

from gofa.checkpoints.format import CONFIG_FILE, RUN_FILE
from gofa.errors import GofaError

logger = logging.getLogger(__name__)
CHECKPOINTS = "checkpoints"


def get_checkpoint_directory(run_directory: Path, step: int) -> Path:
    return run_directory / CHECKPOINTS / f"step-{step:06d}"


def list_saved_steps(run_directory: Path) -> list[int]:
    """Return the steps of complete checkpoints, ascending. A directory gets its final name only when complete."""
    names = (re.fullmatch(r"step-([0-9]{6,})", path.name) for path in (run_directory / CHECKPOINTS).glob("step-*"))
    return sorted(int(name[1]) for name in names if name)


def find_model_directory(directory: Path) -> Path:
    """Return `directory`, or its last checkpoint if it is a run without a final model."""
    if (directory / CONFIG_FILE).exists() or not (directory / RUN_FILE).exists():
        return directory
    if not (steps := list_saved_steps(directory)):
        raise GofaError(f"the run in {directory} has saved no model yet")
    logger.info("The run in %s is unfinished: using its checkpoint of step %d", directory, steps[-1])
    return get_checkpoint_directory(directory, steps[-1])
