"""A run's training curves. Its logs are only read, so the run may still be going."""

import json
import math
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from gofa.errors import GofaError

# As in gofa.training.run_directory, which takes seconds to import.
METRICS_FILE, VALIDATION_FILE = "metrics.jsonl", "validation.jsonl"
MAX_POINTS = 120

Points = list[tuple[float, float]]


def is_run_directory(directory: str | Path) -> bool:
    return Path(directory, METRICS_FILE).is_file()


def read_curves(directory: str | Path) -> dict[str, Any]:
    """Return `(step, value)` points for each logged metric, averaged over windows to at most `MAX_POINTS`."""
    training, validation = (_read_log(Path(directory, name)) for name in (METRICS_FILE, VALIDATION_FILE))
    plotted_names = [
        name for name in training if name.startswith("loss/") or name in ("loss", "learning_rate", "grad_norm")
    ]
    return {
        "steps": training["step"][-1][0] if training else 0,
        "seconds": training["seconds"][-1][1] if "seconds" in training else None,
        "training": {name: _average_windows(training[name]) for name in plotted_names},
        "validation": {name: _average_windows(points) for name, points in validation.items() if name != "step"},
    }


def _read_log(path: Path) -> dict[str, Points]:
    series = defaultdict(list)
    # What follows the last line end is still being written.
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1] if path.exists() else [], 1):
        try:
            record = json.loads(line)
            for name, value in record.items():
                series[name].append((int(record["step"]), float(value)))
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise GofaError(f"{path}, line {number} is damaged") from error
    return dict(series)


def _average_windows(points: Points) -> list[tuple[float, float | None]]:
    """A window with a value that is not finite leaves a gap."""
    width = -(-len(points) // MAX_POINTS)
    windows = (zip(*points[start : start + width], strict=True) for start in range(0, len(points), width))
    return [(fmean(steps), fmean(values) if all(map(math.isfinite, values)) else None) for steps, values in windows]
