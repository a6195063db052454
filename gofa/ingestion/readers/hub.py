"""Data sets on the Hub, and their clones. A card that declares configurations says which files make each split."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gofa.errors import GofaError
from gofa.ingestion.readers.options import Location

_ADDRESS = re.compile(r"hf://(?:datasets/)?(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?(?:/(?P<inside>.*))?")
_CARD = "README.md"
_GRAPH_TABLES = ("nodes", "edges", "labels", "graphs")


class DataFile(NamedTuple):
    """`settings` are the card's entry for `configuration`, with `class_names` by column."""

    path: Path
    configuration: str
    split: str
    settings: dict[str, Any]


def is_on_hub(location: Location) -> bool:
    return str(location).startswith("hf://")


def _parse_address(location: Location) -> tuple[str, str | None, str]:
    address = _ADDRESS.fullmatch(str(location))
    if not address or ".." in Path(address["inside"] or "").parts or (address["inside"] or "").startswith("/"):
        raise GofaError(f"{location} is not of the form hf://datasets/OWNER/NAME[@REVISION][/PATH]")
    return address["repo"], address["revision"], (address["inside"] or "").rstrip("/")


def _download_files(location: Location, patterns: list[str] | None) -> Path:
    from huggingface_hub import snapshot_download

    repo, revision, _ = _parse_address(location)
    try:
        return Path(snapshot_download(repo, repo_type="dataset", revision=revision, allow_patterns=patterns))
    except (OSError, ValueError) as error:
        raise GofaError(f"{location} could not be fetched from the Hub: {error}") from error


def resolve_path(location: Location) -> Path:
    """Download the files at `hf://[datasets/]OWNER/NAME[@REVISION][/PATH]`, unless they are cached."""
    if not is_on_hub(location):
        return Path(location).expanduser()
    subpath = _parse_address(location)[2]
    files = subpath.partition("#")[0]
    return _download_files(location, [files, f"{files}/*"] if subpath else None) / subpath


def has_card(location: Location) -> bool:
    return bool(_read_configurations(_download_files(location, [_CARD]) / _CARD))


def find_declared_files(location: Location) -> list[DataFile] | None:
    """The files of a data set whose card declares configurations, on the Hub or cloned; else None.

    On the Hub, PATH may be a configuration. Otherwise those named nodes and edges are read, or else the default.
    """
    configuration = _parse_address(location)[2] if is_on_hub(location) else ""
    directory = _download_files(location, [_CARD]) if is_on_hub(location) else Path(location).expanduser()
    declared = _read_configurations(directory / _CARD)
    if not declared or (configuration and configuration not in declared):
        return None
    names = [configuration] if configuration else [name for name in declared if name.lower().startswith(_GRAPH_TABLES)]
    if not names and len(declared) > 1 and "default" not in declared:
        raise GofaError(f"{location} has the configurations {', '.join(declared)}: add /{min(declared)} or another")
    names = names or ["default" if "default" in declared else min(declared)]
    try:
        return [file for name in names for file in _resolve_files(location, directory, name, declared[name])]
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise GofaError(f"{location}: the files in its card could not be resolved: {error}") from error


def _read_configurations(card: Path) -> dict[str, dict[str, Any]]:
    if not card.is_file() or not card.read_bytes().lstrip().startswith(b"---"):
        return {}
    import yaml
    from huggingface_hub import metadata_load

    try:
        metadata = metadata_load(card) or {}
        info = {"dataset_info": metadata.get("dataset_info")}
        return {str(entry["config_name"]): entry | info for entry in metadata.get("configs") or ()}
    except (yaml.YAMLError, ValueError, KeyError, TypeError) as error:
        raise GofaError(f"{card} is not a valid data set card: {error}") from error


def _resolve_files(location: Location, directory: Path, name: str, settings: dict[str, Any]) -> Iterator[DataFile]:
    from datasets import data_files, info
    from huggingface_hub import DatasetCardData

    subdirectory = Path(settings.get("data_dir") or "")
    patterns = data_files.sanitize_patterns(settings["data_files"]) if settings.get("data_files") else None
    globs = [subdirectory / glob for globs in (patterns or {"": ["*"]}).values() for glob in globs]
    if any(glob.is_absolute() or ".." in glob.parts or ":" in str(glob) for glob in globs):
        raise ValueError(f"the configuration {name} lists files outside the data set")
    if is_on_hub(location):
        _download_files(location, [glob.as_posix().replace("**/", "*") for glob in globs])
    base = (directory / subdirectory).absolute().as_posix()
    card_data = DatasetCardData(dataset_info=settings["dataset_info"])
    entry = info.DatasetInfosDict.from_dataset_card_data(card_data).get(name)
    features = {column: getattr(kind, "feature", kind) for column, kind in ((entry and entry.features) or {}).items()}
    class_names = {column: kind.names for column, kind in features.items() if hasattr(kind, "names")}
    for split, split_patterns in (patterns or data_files.get_data_patterns(base)).items():
        for path in dict.fromkeys(data_files.DataFilesList.from_patterns(split_patterns, base)):
            yield DataFile(Path(path), name, str(split), settings | {"class_names": class_names})
