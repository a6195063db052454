"""Checking that a recipe resumes the run in its output directory.

Data and the initial model are compared by content, so their files may move.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

from gofa.errors import GofaError
from gofa.resumable import Record, diff_json
from gofa.training.recipe import Length, Recipe, Resources
from gofa.training.run_directory import RunDirectory

_RESOURCE_KEYS = {field.name for field in fields(Resources)}
_LENGTH_KEYS = {field.name for field in fields(Length)}
# Hashes and derived values whose definitions differ between releases.
_RELEASE_SPECIFIC_KEYS = {"starting_model", "questions", "wording", "code", "evidence", "hold_out_links"}


@dataclass(frozen=True)
class Resumption:
    """How a launch differs from the previous one. New data is accepted only after a sample has stopped the run."""

    has_new_length: bool = False
    has_new_data: bool = False


def build_run_settings(recipe: Recipe, stage: str, protocols: Sequence[Record], initial_digest: str | None) -> Record:
    """Return the `recipe` field of run.json. `protocols` describe the data sources."""
    settings = asdict(replace(recipe, data=[])) | {"stage": stage, "data": protocols, "starting_model": initial_digest}
    ignored_keys = _RESOURCE_KEYS - ({"validation_samples"} if recipe.keep_best else set())
    return {key: value for key, value in settings.items() if key not in ignored_keys}


def check_same_run(directory: Path, header: Record | None, settings: Record) -> Resumption:
    """Raise `GofaError` if `header`, the run.json of `directory`, describes a run with other `settings`."""
    if header is None:
        return Resumption()
    stored = header["recipe"]
    if header["format_version"] < RunDirectory.versions[-1]:
        stored = _migrate_settings(stored, settings)
    changes = diff_json(stored, settings)
    if header["recipe"].get("starting_model") and header["recipe"]["starting_model"] == settings["starting_model"]:
        changes.pop("init_from", None)
    length_keys = changes.keys() & _LENGTH_KEYS
    data_keys = {key for key in changes if key.startswith("data.") and header.get("stopped_by_a_sample")}
    if conflicts := [key for key in changes if key not in length_keys | data_keys]:
        if conflicts == ["starting_model"]:
            origin = settings["init_from"] or "the model that was passed in"
            raise GofaError(
                f"the run in {directory} started from another model than {origin} is now. Choose a new output_dir"
            )
        details = "; ".join(f"{key} was {changes[key][0]!r:.70}, now {changes[key][1]!r:.70}" for key in conflicts[:8])
        raise GofaError(f"{directory} holds a run of another recipe: {details}. Choose a new output_dir")
    return Resumption(bool(length_keys), bool(data_keys))


def _migrate_settings(stored: Record, current: Record) -> Record:
    """Return an earlier release's settings in today's form. Keys that cannot be compared take `current` values."""

    def merge_values(old: Record, new: Record) -> Record:
        return {key: value if key in _RELEASE_SPECIFIC_KEYS else old.get(key, value) for key, value in new.items()}

    migrated = merge_values(stored, current)
    if len(migrated["data"]) == len(current["data"]):
        migrated["data"] = [*map(merge_values, migrated["data"], current["data"])]
    return migrated | {"retriever": merge_values(migrated["retriever"], current["retriever"])}
