"""Renders metrics as one HTML file."""

from pathlib import Path
from typing import Any

import jinja2

from gofa.data.source_settings import format_settings
from gofa.errors import GofaError
from gofa.files import write_file_atomically
from gofa.inspection import drawing, plots

FORMAT_VERSION = 2
_SIGNATURE = b'<!doctype html>\n<html lang="en" data-gofa-report='


def check_output_path(path: Path) -> None:
    """Only an earlier report, or an empty file, may be replaced."""
    if path.exists() and not path.is_file():
        raise GofaError(f"{path} is not a file; --out takes the name of the report, such as report.html")
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(_SIGNATURE)) not in (_SIGNATURE, b""):
                raise GofaError(f"{path} exists and is not a report of gofa inspect; choose another --out")
    path.parent.mkdir(parents=True, exist_ok=True)


def render_report(metrics: dict[str, Any]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("gofa.inspection"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["format_settings"] = format_settings
    return templates.get_template("report.html").render(metrics, plots=plots, drawing=drawing, version=FORMAT_VERSION)


def write_report(metrics: dict[str, Any], path: str | Path) -> None:
    """Write the result of `measure`, plus a `name`, to `path`. Raises `GofaError` if another kind of file is there."""
    path = Path(path).expanduser().resolve()
    check_output_path(path)
    with write_file_atomically(path, replace=True) as temporary_path:
        temporary_path.write_bytes(render_report(metrics).encode(errors="replace"))
