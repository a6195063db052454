"""RDF, parsed by Oxigraph. Resources are the nodes, and a resource's literals are its text."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyoxigraph

from gofa.errors import GofaError
from gofa.graphs.storage import StoredGraph
from gofa.graphs.strings import STRING
from gofa.ingestion.readers.assembly import describe_direction, write_logged_graph
from gofa.ingestion.readers.options import ReadOptions
from gofa.ingestion.readers.owl import OWL, Statement, resolve_expressions
from gofa.ingestion.readers.property_columns import name_property_field
from gofa.ingestion.readers.records import convert_records
from gofa.ingestion.readers.tables import normalize_columns
from gofa.ingestion.readers.text_files import get_extension, open_file
from gofa.progress import track_progress

Literals = dict[tuple[str, str, Any], None]  # an ordered set of predicate IRI, suffix of its name, and literal
_NAME_RANKS = {"preflabel": 0, "label": 1, "name": 2, "title": 3}
_TYPE, _MAX_PROPERTIES = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type", 100
_DIRECT_CLAIM = "http://wikiba.se/ontology#directClaim"  # links a labeled Wikibase property to its predicate
_BASE = "urn:relative:/"  # for IRIs that are relative to the file


@lru_cache(1 << 12)
def _fold_predicate(iri: str) -> str:
    return _get_local_name(iri).lower()


def _get_local_name(iri: str) -> str:
    return unquote(re.split("[/#:]", iri.rstrip("/#"))[-1]).replace("_", " ").strip() or iri


def _parse_statements(path: Path) -> Iterator[Any]:
    syntax = pyoxigraph.RdfFormat.from_extension({".owl": "rdf"}.get(get_extension(path), get_extension(path)[1:]))
    try:
        with open_file(path, None) as file:
            if file.read(3) != b"\xef\xbb\xbf":
                file.seek(0)
            yield from pyoxigraph.parse(file, syntax or pyoxigraph.RdfFormat.TURTLE, base_iri=_BASE, lenient=True)
    except SyntaxError as error:
        raise GofaError(f"{path} is not well-formed RDF: {error.msg:.200}") from error


def _get_key(resource: Any) -> Any:
    return resource if isinstance(resource, pyoxigraph.BlankNode) else resource.value


def _is_english(literal: Any) -> bool:
    return (literal.language or "en").split("-")[0] == "en"


def _list_names(literals: Literals) -> list[str]:
    """The distinct values of the name predicates among `literals`, English and untagged ones first."""
    ranks = {value: _NAME_RANKS[name] for iri, _, value in literals if (name := _fold_predicate(iri)) in _NAME_RANKS}
    ordered = sorted(ranks, key=lambda literal: (not _is_english(literal), ranks[literal]))
    return list(dict.fromkeys(literal.value.strip() for literal in ordered))


def _iter_statements(path: Path, named_graphs: set[Any], left_out: Counter[str]) -> Iterator[Statement]:
    """Statements about blank nodes come last, since OWL expressions must be complete to be resolved."""
    deferred: list[Statement] = []
    for subject, predicate, value, graph in track_progress(_parse_statements(path), f"Reading {path.name}", "triples"):
        named_graphs.add(graph)
        if isinstance(value, pyoxigraph.Triple):
            left_out["statements about statements"] += 1
        elif pyoxigraph.BlankNode in (type(subject), type(value)):
            deferred.append((subject, predicate.value, "", value))
        else:
            yield subject, predicate.value, "", value
    yield from resolve_expressions(deferred, pyoxigraph.BlankNode, left_out)


def read_rdf(path: Path, options: ReadOptions) -> StoredGraph:
    """Resources are nodes, literals their texts and properties. A predicate is named by its label in the file."""
    nodes: dict[Any, int] = {}
    literals: dict[int, Literals] = defaultdict(dict)
    predicates: dict[tuple[str, str], int] = {}
    definitions: dict[str, int] = {}
    types: dict[int, str] = {}
    edges, named_graphs, left_out = array("q"), set[Any](), Counter[str]()
    for subject, predicate, suffix, value in _iter_statements(path, named_graphs, left_out):
        source = nodes.setdefault(_get_key(subject), len(nodes))
        if isinstance(value, pyoxigraph.Literal):
            literals[source][predicate, suffix, value] = None
            continue
        relation = predicates.setdefault((predicate, suffix), len(predicates))
        edges.extend((source, nodes.setdefault(_get_key(value), len(nodes)), relation))
        if predicate == _DIRECT_CLAIM:
            definitions[value.value] = source
        elif predicate == _TYPE and isinstance(value, pyoxigraph.NamedNode) and value.value != f"{OWL}NamedIndividual":
            types.setdefault(source, value.value)

    @cache
    def name_resource(iri: str) -> str:
        definition = definitions.get(iri, nodes.get(iri, -1))
        return next(iter(_list_names(literals.get(definition, {}))), _get_local_name(iri))

    counts = Counter((names := {key: name_resource(key[0]) + key[1] for key in predicates}).values())
    relations = [name if counts[name] == 1 else f"{name} ({iri})" for (iri, _), name in names.items()]
    triples = np.array(edges, np.int64).reshape(-1, 3)
    frequencies = Counter(key[:2] for entries in literals.values() for key in entries)
    # A predicate that only has literals of its own, such as its label, is no node.
    is_node = np.ones(len(nodes), bool)
    is_node[[nodes[iri] for iri, _ in (*predicates, *frequencies) if iri in nodes]] = False
    is_node[triples[:, :2]] = True
    left_out["definitions of predicates, read as their names"] += len(nodes) - int(is_node.sum())
    sources, targets = (np.cumsum(is_node) - 1)[triples[:, :2]].T
    arguments = options.get_builder_arguments(directed=True, inverse=True)
    read_as = [f"{path}: RDF. Resources are nodes with their IRIs as ids; literals are their texts and properties"]
    read_as += [f"its {len(named_graphs):,} graphs are read as one"] * (len(named_graphs) > 1)
    if len(frequencies) > _MAX_PROPERTIES:
        read_as.append(f"only the {_MAX_PROPERTIES} most frequent predicates of literals are properties")
    arguments |= {"relations": pa.table({"text": pa.array(relations, STRING)}), "left_out": left_out}
    properties = {name_resource(iri) + suffix: None for (iri, suffix), _ in frequencies.most_common(_MAX_PROPERTIES)}
    rows = ((row + 1, node, literals[row], types.get(row, "")) for node, row in nodes.items() if is_node[row])
    records = ((entry[0], _describe_node(*entry, name_resource)) for entry in rows)
    columns = ["id", "text", "display_name", "type", *map(name_property_field, properties)]
    batches = (normalize_columns(batch, "text", "display_name") for batch in convert_records(records, path, columns))
    edge_table = pa.table({"source": sources, "target": targets, "relation": triples[:, 2]})
    return write_logged_graph(options, batches, edge_table, [*read_as, describe_direction(arguments)], **arguments)


def _describe_node(row: int, node: Any, literals: Literals, class_iri: str, name_resource: Callable) -> dict:
    """The text is the node's names, or else the local name of its IRI, then a line for each other literal."""
    is_blank = isinstance(node, pyoxigraph.BlankNode)  # the parser names these at random
    node_id, node_type = (
        f"_:{row - 1}" if is_blank else node.removeprefix(_BASE),
        class_iri and name_resource(class_iri),
    )
    names = _list_names(literals) or ([] if is_blank else [_get_local_name(node_id)])
    others = [entry for entry in literals if _fold_predicate(entry[0]) not in _NAME_RANKS]
    lines = dict.fromkeys(f"{name_resource(iri)}{suffix}: {literal.value.strip()}" for iri, suffix, literal in others)
    values: dict[str, list[str]] = defaultdict(list)
    for iri, suffix, literal in sorted(literals, key=lambda entry: not _is_english(entry[2])):
        field = name_property_field(name_resource(iri) + suffix)
        values[field] += [literal.value] * (_is_english(literal) or not values[field])
    summary = ", ".join(literal.value for *_, literal in others[:3]) or f"unnamed {node_type or 'resource'}"
    name = names[0] if names else summary
    record = {"id": node_id, "text": "\n".join([*names, *lines]), "display_name": name, "type": node_type}
    return record | {field: ", ".join(items) for field, items in values.items()}
