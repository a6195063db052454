"""Recognizes formats that have no reader, so that the error names the format rather than an option."""

import re
from pathlib import Path

from gofa.errors import GofaError
from gofa.ingestion.readers.text_files import get_extension, open_file

_TO_TABLE = "unpack it, or save the table as CSV, JSON Lines or Parquet"
_TO_GRAPHML = "convert it to GraphML, or to tables of nodes and edges"
_ADVICE_BY_EXTENSIONS = {
    ".zip .tar .tgz .7z .bz2 .xz .zst .pt .pth .pkl .pickle .gpickle .npy .npz .mat .h5 .rds .avro .orc": _TO_TABLE,
    ".dot .gv .gdf .xgmml .lgl .tlp .gt .dl .vna .g6 .cx .cx2 .cypher .cql .kryo .hdt .gephi": _TO_GRAPHML,
    ".obo .ofn .omn .owx": "convert the ontology to OBO Graphs JSON, RDF/XML or Turtle",
    ".sql .dump .mdb .accdb": "load it into a SQLite or DuckDB file, and prepare that",
}
_CONTENT_SIGNATURES = {
    rb"SQLite format 3\0|.{8}DUCK..\0": "is a database: pass the unpacked file alone, as SOURCE",
    rb"(?i)\s*\*(vertices|network)\b": "is in Pajek format: pass it as SOURCE, with --format pajek",
}
# Valid tables can match these too, so they only explain a failure.
LAYOUT_SIGNATURES = {
    rb'\{.*"(inE|outE)" ?: ?\{': "is in GraphSON format: export the graph as GraphML, or as Gremlin CSV files",
    rb"""[^\n]*\n?[^\n]*[\t,]"?(\([^();\n]+;[^();\n]+;[^();\n]+\))+"?[\t,\r\n]""": (
        "has a graph of (head; relation; tail) triples in each cell. Save it as JSON Lines with `question`, `answer` "
        "and `graph`, a list of [head, relation, tail]; or as tables of nodes and edges with a `graph` column"
    ),
}


def check_supported(path: Path, signatures: dict[bytes, str] = _CONTENT_SIGNATURES) -> None:
    """Raise `GofaError` if the extension, name or leading bytes of `path` show a format that is not a table."""
    for extensions, advice in _ADVICE_BY_EXTENSIONS.items():
        if (extension := get_extension(path)) in extensions.split():
            raise GofaError(f"{path}: {extension} files are not supported; {advice}")
    if path.name.endswith("_graph_indicator.txt"):
        advice = "load it with PyG's TUDataset, set each graph's `text`, and call Graph.from_pyg"
        raise GofaError(f"{path.parent} is in the TU Dortmund format, which has no node texts: {advice}")
    with open_file(path, None) as file:
        leading_bytes = file.read(2048)
    if complaint := next((text for pattern, text in signatures.items() if re.match(pattern, leading_bytes)), None):
        raise GofaError(f"{path} {complaint}")
