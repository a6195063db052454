"""What to evaluate on: a recipe, or the arguments of `gofa eval`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from gofa.data.source import Source
from gofa.errors import GofaError
from gofa.evaluation.recipe_keys import OverallSettings, SetSettings
from gofa.recipes import load_recipe


@dataclass
class EvalSource(Source, SetSettings):
    pass


@dataclass
class EvalRecipe(OverallSettings):
    data: list[EvalSource] = field(default_factory=list)


def build_eval_recipe(data: Sequence[str], options: dict[str, Any]) -> EvalRecipe:
    """`data` holds graphs, or one recipe with `key=value` changes. `options` override the recipe."""
    paths = [Path(item) for item in data if item.lower().endswith((".yaml", ".yml")) and _is_recipe(item)]
    if paths:
        overrides = [item for item in data if Path(item) != paths[0]]
        if extra_graphs := [item for item in overrides if "=" not in item]:
            raise GofaError(f"a recipe lists its own data, so {extra_graphs[0]} cannot go beside {paths[0]}")
        recipe = load_recipe(EvalRecipe, paths[0], overrides)
    else:
        recipe = EvalRecipe([EvalSource(graph) for graph in data])
    if not recipe.data:
        raise GofaError("the recipe has no data")
    overall = {entry.name: options[entry.name] for entry in fields(OverallSettings) if entry.name in options}
    source_options = {key: value for key, value in options.items() if key not in overall}
    return replace(recipe, data=[replace(source, **source_options) for source in recipe.data], **overall)


def _is_recipe(item: str) -> bool:
    return "=" not in item or Path(item).is_file()
