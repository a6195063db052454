"""Rewrites OWL class expressions, which RDF encodes as blank nodes, into statements between named resources."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

OWL, _RDF = "http://www.w3.org/2002/07/owl#", "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_SUBCLASS = "http://www.w3.org/2000/01/rdf-schema#subClassOf"
_FILLERS = {f"{OWL}someValuesFrom": "", f"{OWL}hasValue": "", f"{OWL}onClass": "", f"{OWL}allValuesFrom": " only"}
_MEMBERS = {f"{OWL}intersectionOf": "", f"{OWL}unionOf": " one of", f"{OWL}oneOf": " one of"}
_MEMBERS |= {f"{_RDF}first": "", f"{_RDF}rest": ""}
_EXPRESSION_PREDICATE = re.compile(f"{OWL}(?!sameAs)|{_RDF}first$")
_CARDINALITY_LIMITS = [f"{OWL}{name}" for name in ("qualifiedCardinality", "maxQualifiedCardinality")]

# A subject, a predicate IRI, a suffix for the predicate's name, and an object.
Statement = tuple[Any, str, str, Any]


def resolve_expressions(statements: list[Statement], blank_type: type, left_out: Counter[str]) -> Iterator[Statement]:
    """Yield `statements` without OWL's blank nodes and list cells: `A subClassOf (P some B)` becomes `A P B`."""
    fields: dict[Any, dict[str, Any]] = {}
    for subject, predicate, _, value in statements:
        if isinstance(subject, blank_type):
            fields.setdefault(subject, {})[predicate] = value
    expressions = {node: values for node, values in fields.items() if any(map(_EXPRESSION_PREDICATE.match, values))}
    visited = set()
    for subject, predicate, suffix, value in (entry for entry in statements if entry[0] not in expressions):
        is_class_axiom = predicate in (_SUBCLASS, f"{OWL}equivalentClass", f"{_RDF}type")
        stack, seen = [(predicate, suffix, value, is_class_axiom)], set()
        while stack:
            predicate, suffix, value, is_class_axiom = stack.pop()
            if value not in expressions:
                yield from [(subject, predicate, suffix, value)] * (getattr(value, "value", None) != f"{_RDF}nil")
            elif value not in seen:
                seen.add(value)
                stack += (parts := _expand_expression(expressions[value], predicate, suffix, is_class_axiom))
                visited |= {value} if parts else set()
    left_out["OWL annotations of axioms, and expressions that are no edge"] += len(expressions) - len(visited)


def _expand_expression(values: dict[str, Any], predicate: str, suffix: str, is_class_axiom: bool) -> list[tuple]:
    """A restriction inside a filler or a union says nothing about the subject, so it expands to nothing."""
    if (restricted := values.get(f"{OWL}onProperty")) is None:
        if predicate == f"{OWL}equivalentClass" and f"{OWL}intersectionOf" in values:
            predicate = _SUBCLASS
        members = [(name, word) for name, word in reversed(_MEMBERS.items()) if name in values]
        return [(predicate, suffix + word, values[name], is_class_axiom and not word) for name, word in members]
    is_excluded = any(getattr(values.get(name), "value", None) == "0" for name in _CARDINALITY_LIMITS)
    if not is_class_axiom or is_excluded or ":" not in getattr(restricted, "value", ""):
        return []
    return [(restricted.value, word, values[name], False) for name, word in _FILLERS.items() if name in values]
