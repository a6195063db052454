"""Realistic entity names by node type, from `names.txt`."""

import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import numpy as np

from gofa.synthetic.grammar import draw_item

_NAMES_PER_PATTERN = 24  # few enough that the embedding cache soon holds all
_ANY_TYPE = "title"


@cache
def _read_names() -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    rng = np.random.default_rng(0)

    def expand_placeholder(match: re.Match[str]) -> str:
        low, _, high = match[1].partition("-")
        return str(rng.integers(int(low), int(high) + 1)) if high else draw_item(names[low], rng)

    for line in files(__package__).joinpath("names.txt").read_text("utf-8").splitlines():
        if not line.startswith("#"):
            node_types, _, listed = line.partition(": ")
            patterns = [
                pattern for pattern in listed.split(", ") for _ in range(_NAMES_PER_PATTERN if "{" in pattern else 1)
            ]
            expanded = list(dict.fromkeys(re.sub(r"{(.+?)}", expand_placeholder, pattern) for pattern in patterns))
            names |= dict.fromkeys(node_types.split(), expanded)
    return names


def get_entity_names(node_types: Sequence[str]) -> list[str]:
    """Return the names of the first of `node_types` that has any, or else generic titles."""
    names = _read_names()
    return next((names[node_type] for node_type in node_types if node_type in names), names[_ANY_TYPE])


def get_all_entity_names() -> list[str]:
    return list(dict.fromkeys(name for names in _read_names().values() for name in names))
