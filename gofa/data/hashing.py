"""Content hashes of JSON values, samples and task functions."""

import ast
import hashlib
import inspect
import json
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

from gofa.data.sample import Sample

DIGEST_LENGTH = 16


def hash_value(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:DIGEST_LENGTH]


def hash_sample(sample: Sample | None) -> str:
    """Hash the non-empty fields of `sample`; None gives the empty string."""
    if sample is None:
        return ""
    targets = [{key: value for key, value in vars(target).items() if value} for target in sample.targets]
    return hash_value({key: value for key, value in (vars(sample) | {"targets": targets}).items() if value})


def hash_function(function: Callable[..., Any]) -> str:
    """Hash the source of `function` and of the functions and constants that it uses from its module.

    Comments and formatting are ignored, as are functions without a source file.
    """
    return hash_value(list(_iter_dependency_sources(inspect.unwrap(function), set())))


def _iter_dependency_sources(function: Callable[..., Any], seen: set[str]) -> Iterator[str]:
    if not inspect.isfunction(function):
        return
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):
        return
    yield ast.unparse(tree)
    for name in sorted({node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}):
        if name in seen or name not in function.__globals__:
            continue
        seen.add(name)
        value = function.__globals__[name]
        if isinstance(value, str | int | float):
            yield f"{name} = {value!r}"
        elif getattr(value, "__module__", None) == function.__module__ and callable(value):
            yield from _iter_dependency_sources(inspect.unwrap(value), seen)
