"""Reading samples from JSON Lines."""

import re
from pathlib import Path
from typing import Any

from gofa.data.sample import Sample, Target
from gofa.errors import GofaError
from gofa.ingestion.readers.text_files import read_json_records


def read_samples(path: str | Path) -> list[Sample]:
    """Read JSON Lines with `nodes`, `edges` and `targets` (`node`, `prompt`, `answer`, `choices`).

    Raises `GofaError` with the line number if a record is malformed.
    """
    samples = []
    for row, fields in read_json_records(Path(path), "utf-8-sig"):
        try:
            samples.append(_parse_sample(fields))
        except ValueError as error:
            raise GofaError(f"{path}, line {row}: {error}") from error
    if not samples:
        raise GofaError(f"{path} holds no samples")
    return samples


def _parse_sample(fields: Any) -> Sample:
    nodes = [_check_text(text, "each node") for text in _get_list(fields, "nodes")]

    def parse_node(index: Any, role: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}(\.0+)?", str(index)) or float(index) >= len(nodes):
            raise GofaError(f"{role} must be the index of one of the {len(nodes)} nodes, not {index!r:.60}")
        return int(float(index))

    edges = []
    for edge in _get_list(fields, "edges"):
        if not isinstance(edge, list) or len(edge) != 3:
            raise GofaError(f"each edge must be [source, target, text], not {edge!r:.60}")
        edges.append(
            (
                parse_node(edge[0], "an edge's source"),
                parse_node(edge[1], "an edge's target"),
                _check_text(edge[2], "an edge"),
            )
        )
    targets = []
    for target in _get_list(fields, "targets"):
        if not isinstance(target, dict):
            raise GofaError(f"each target must be an object with node, prompt and answer, not {target!r:.60}")
        choices = _get_list(target, "choices") if "choices" in target else []
        targets.append(
            Target(
                parse_node(target.get("node"), "a target's node"),
                _check_text(target.get("prompt"), "a target's prompt (empty for a completion)"),
                _check_text(target.get("answer"), "a target's answer"),
                choices=tuple(_check_text(choice, "each choice") for choice in choices),
            )
        )
    if not targets:
        raise GofaError("a sample needs at least one target")
    return Sample(nodes, edges, targets)


def _get_list(fields: Any, key: str) -> list[Any]:
    if not isinstance(fields, dict) or not isinstance(fields.get(key), list):
        raise GofaError(f"expected an object with a list named {key!r}")
    return fields[key]


def _check_text(value: Any, role: str) -> str:
    if not isinstance(value, str):
        raise GofaError(f"{role} needs a string, not {value!r:.60}")
    value.encode()  # JSON can encode a lone surrogate, which tokenizers reject
    return value
