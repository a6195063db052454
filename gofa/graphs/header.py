"""`graph.json`: a prepared graph's metadata and fingerprint, and its migration from earlier format versions."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, get_origin

from gofa.errors import GofaError
from gofa.files import read_versioned_header

FORMAT_VERSION = 3
HEADER_FILE = "graph.json"
ARRAY_DIRECTORY_PATTERN = re.compile("arrays-[0-9a-f]{16}")

_CONTENT_FIELDS = ("kind", "name", "directed", "has_edge_splits", "label_names", "label_descriptions", "degrees")
_VERSION_2_FIELDS = ("label_kind", "type_names", "read_as")
_VERSION_3_FIELDS = ("has_display_names", "array_directory", "update_defaults", "ancestors", "last_update")


@dataclass
class GraphHeader:
    kind: str
    name: str
    directed: bool
    has_edge_splits: bool
    label_names: list[str]
    label_descriptions: list[str]
    degrees: dict[str, float]
    text_lengths: dict[str, float]
    left_out: dict[str, int]
    notes: list[str]
    files: dict[str, list[Any]] = field(default_factory=dict)  # size, quick digest, full digest
    fingerprint: str = ""
    label_kind: str = "class"
    type_names: list[str] = field(default_factory=list)
    read_as: list[str] = field(default_factory=list)
    has_display_names: bool = False  # whether any name differs from the one derived from its node's text
    array_directory: str = ""  # "" before version 3, whose arrays are beside the header
    update_defaults: dict[str, Any] = field(default_factory=dict)  # how the graph was built, for later updates
    ancestors: list[str] = field(default_factory=list)  # the fingerprints before each update, oldest first
    last_update: dict[str, int] = field(default_factory=dict)  # counts of the changes

    def compute_fingerprint(self) -> str:
        """Hash the graph's content.

        Checkpoints and runs store fingerprints, so equal content must hash equally in every format version: derived
        names and unused features contribute nothing.
        """
        content = {name: getattr(self, name) for name in (*_CONTENT_FIELDS, "text_lengths")}
        content |= dict.fromkeys(("left_out", "notes", "fingerprint"))
        content["files"] = {
            name: entry for name, entry in self.files.items() if self.has_display_names or "node_name" not in name
        }
        if self.label_kind != "class":
            content["label_kind"] = self.label_kind
        if self.type_names:
            content["type_names"] = self.type_names
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def make_corruption_error(where: object, cause: object) -> GofaError:
    return GofaError(f"{where} is damaged: {cause}. Prepare the graph again")


def read_graph_header(path: Path) -> GraphHeader:
    """Read a header of any format version. Raises `GofaError` if it is malformed or fails its fingerprint."""
    version, stored = read_versioned_header(path, range(1, FORMAT_VERSION + 1))
    added_fields = {1: (*_VERSION_2_FIELDS, *_VERSION_3_FIELDS), 2: _VERSION_3_FIELDS}.get(version, ())
    if added_fields:
        defaults = asdict(GraphHeader("", "", False, False, [], [], {}, {}, {}, []))
        stored |= {name: defaults[name] for name in added_fields}
    types = {entry.name: get_origin(entry.type) or entry.type for entry in fields(GraphHeader)}
    if {name: type(value) for name, value in stored.items()} != types:
        raise make_corruption_error(path, "its fields are not those of a prepared graph")
    header = GraphHeader(**stored)
    if not added_fields and not ARRAY_DIRECTORY_PATTERN.fullmatch(header.array_directory):
        raise make_corruption_error(path, "its array_directory is not a name that gofa generates")
    if not header.files or not all(isinstance(entry, list) and len(entry) == 3 for entry in header.files.values()):
        raise make_corruption_error(path, "its list of files is incomplete")
    texts = [*header.label_names, *header.label_descriptions, *header.notes, *header.type_names, *header.read_as]
    if not all(isinstance(text, str) for text in texts) or len(header.label_names) != len(header.label_descriptions):
        raise make_corruption_error(path, "its labels or notes are not text")
    if header.fingerprint != header.compute_fingerprint():
        raise make_corruption_error(path, "it was changed after it was written")
    return header
