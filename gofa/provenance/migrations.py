"""The training record of a run of format version 1, which stored only its recipe."""

from typing import Any

from gofa.data.source_settings import TASK_KEYS
from gofa.provenance.record import Entry, wrap_record_errors
from gofa.tasks.registry import BUILTIN_TASKS
from gofa.tasks.roots import NodeRoots

Protocol = dict[str, Any]


def migrate_record_v1(recipe: dict[str, Any]) -> list[Entry]:
    """Build a training record from the `recipe` in run.json. It has fingerprints but no sketches."""
    with wrap_record_errors():
        sources = [_migrate_source(source) for source in recipe["data"] if source["weight"]]
        return [{"stage": recipe["stage"], "sources": sources, "graphs": {}}]


def _migrate_source(old: Protocol) -> Protocol:
    tasks = [BUILTIN_TASKS.get(name) for name in old["task"]]
    kinds = [task.roots if task else NodeRoots for task in tasks]
    effective_keys = {key for kind in kinds for key in kind.settings} | {
        key for task in tasks if task for key in task.options
    }
    seen = {"nodes" if kind.unit == "parts" else kind.unit: old["split"] for kind in kinds}
    if "hops" in effective_keys and ((old.get("hops") and old.get("nodes_per_hop")) or seen.keys() != {"nodes"}):
        seen["links"] = "train" if old["hold_out_links"] else "all"
    return {key: value for key, value in old.items() if key in effective_keys or key not in TASK_KEYS} | {"seen": seen}
