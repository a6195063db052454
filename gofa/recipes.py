"""Loading recipe files, by path or by the name of a packaged recipe."""

from collections.abc import Sequence
from pathlib import Path

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gofa.errors import GofaError
from gofa.files import get_shipped_path
from gofa.settings import SettingsT, parse_settings

# `${shipped:finetune/NAME}` lets a shipped recipe name a file beside it, wherever the package is.
OmegaConf.register_resolver("shipped", lambda name: str(get_shipped_path("configs") / name), replace=True)


def load_recipe(schema: type[SettingsT], path: str | Path | None, overrides: Sequence[str] = ()) -> SettingsT:
    """Fill the dataclass `schema` from a YAML file and `key=value` overrides."""
    try:
        fields = OmegaConf.load(Path(path).expanduser()) if path else OmegaConf.create()
    except (yaml.YAMLError, UnicodeDecodeError, OmegaConfBaseException, RecursionError) as error:
        raise GofaError(f"{path} is not valid YAML: {error}") from error
    return parse_settings(schema, fields, str(path or "the settings"), overrides)


def list_shipped_configs() -> dict[str, Path]:
    """Return the packaged recipes and launch files, by names such as `pretrain/tiny` and `accelerate/zero2`."""
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(get_shipped_path("configs").glob("*/*.yaml"))}


def find_config(name: str | Path, kind: str | None = None) -> Path:
    """Return the file `name` if it exists, else the packaged config of that name in `configs/{kind}`."""
    path = Path(name).expanduser()
    if path.exists() and not path.is_dir():
        return path
    requested = path.as_posix().removeprefix("configs/").removesuffix(".yaml")
    if "/" not in requested and path.suffix:  # a missing file, not a name
        requested = ""
    candidates = {key: file for key, file in list_shipped_configs().items() if kind in (None, file.parent.name)}
    matches = [key for key, file in candidates.items() if requested in (key, file.stem)]
    if len(matches) > 1:
        raise GofaError(f"{name} may be {' or '.join(matches)}")
    if not matches:
        names = ", ".join(file.stem if kind else key for key, file in candidates.items())
        raise GofaError(f"{name} is neither a file nor one of the shipped ones: {names}")
    return candidates[matches[0]]
