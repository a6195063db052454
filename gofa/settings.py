"""Parsing plain data into a typed dataclass, for recipes and the headers of stored files."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import yaml
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gofa.errors import GofaError

SettingsT = TypeVar("SettingsT")
_FLAT_LIST_TYPES = [kind for item in (list[str], list[int], list[float]) for kind in (item, item | None)]


def parse_settings(
    schema: type[SettingsT], fields: Any, origin: str, overrides: Sequence[str] = (), *, literal: bool = False
) -> SettingsT:
    """Fill the dataclass `schema`. An unknown key, a missing one or a wrong type is an error that names it.

    `literal` is for files from elsewhere, whose `${...}` must not read the environment.
    """
    if literal and "${" in str(fields):
        raise GofaError(f"{origin} holds a ${{...}} reference, which only recipes may")
    if not isinstance(fields, dict | DictConfig):
        raise GofaError(f"{origin} must hold keys and values")
    settings = OmegaConf.structured(schema)
    _merge_fields(settings, OmegaConf.to_container(fields) if isinstance(fields, DictConfig) else fields, origin)
    for override in overrides:
        key, is_pair, _ = override.partition("=")
        if not is_pair:
            raise GofaError(f"{override!r} is not of the form key=value")
        with _annotate_errors(origin, key):
            _check_list_indices(settings, key)
            settings.merge_with_dotlist([override])
    with _annotate_errors(origin, ""):
        _check_lists(settings, origin)
        return cast(SettingsT, OmegaConf.to_object(settings))


def _merge_fields(settings: DictConfig, fields: Any, origin: str, path: str = "") -> None:
    """Merge one value at a time, because OmegaConf's error does not name the key that has the wrong shape."""
    for key, value in fields.items():
        with _annotate_errors(origin, f"{path}{key}", value):
            if isinstance(value, dict) and OmegaConf.is_missing(settings, key):
                settings.merge_with({key: {}})  # instantiates a nested dataclass that has no default
            current = settings[key] if key in settings else None  # noqa: SIM401 (`get` raises for a missing value)
            if isinstance(current, DictConfig) and isinstance(value, dict):
                _merge_fields(current, value, origin, f"{path}{key}.")
            else:
                settings.merge_with({key: value})


def _check_list_indices(settings: DictConfig, key: str) -> None:
    parts = key.split(".")
    for end, part in enumerate(parts[1:], 1):
        name = ".".join(parts[:end])
        if isinstance(entries := OmegaConf.select(settings, name), ListConfig):
            if not part.removeprefix("-").isdigit():
                example = ".".join([name, "0", *parts[end:]])
                raise GofaError(f"{name} is a list, so {key} must say which entry, as in {example}")
            if int(part) >= len(entries):
                raise GofaError(f"{key} is out of range: {name} has {len(entries)} entries, counted from 0")


def _check_lists(settings: DictConfig, origin: str, path: str = "") -> None:
    """Reject containers inside a list of scalars, which OmegaConf accepts."""
    for field in dataclasses.fields(OmegaConf.get_type(settings)):  # type: ignore[arg-type]
        if field.metadata.get("omegaconf_ignore"):
            continue
        value = settings[field.name]
        if dataclasses.is_dataclass(OmegaConf.get_type(settings, field.name)):
            _check_lists(value, origin, f"{path}{field.name}.")
        elif field.type in _FLAT_LIST_TYPES and any(map(OmegaConf.is_config, value or ())):
            raise GofaError(f"{origin}: {path}{field.name} must be a list of single values, not {value!r:.60}")


@contextmanager
def _annotate_errors(origin: str, key: str, value: Any = None) -> Iterator[None]:
    try:
        yield
    except GofaError:
        raise
    except yaml.YAMLError as error:
        raise GofaError(f"the value of {key} is not valid YAML: {error}") from error
    except (OmegaConfBaseException, TypeError, ValueError) as error:
        cause, inner_key = str(error).splitlines()[0], str(getattr(error, "full_key", None) or "")
        if "incompatible container" in cause and isinstance(value, dict):
            cause = "it must be a list, each entry of which begins with a dash"
        elif "incompatible container" in cause and isinstance(value, list):
            cause = "it must hold keys and values, without dashes"
        full_key = inner_key if inner_key.startswith(key) else key if inner_key in key else f"{key}: {inner_key}"
        raise GofaError(f"{origin}: {full_key}: {cause}") from error
