"""What a graph can say, as opposed to what it says of one node: its attributes, node types and step profiles."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any
from weakref import proxy

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.graphs.graph import Graph
from gofa.graphs.steps import RelationWalker, sort_unique, subsample_evenly
from gofa.graphs.text import humanize_relation
from gofa.retrieval.english import extract_content_stems, extract_type_name, is_symmetric_relation, map_synonyms
from gofa.retrieval.names import has_description
from gofa.retrieval.words import split_words

MAX_VOCABULARY = 512
_MAX_ATTRIBUTES = 256
_SAMPLED_NODES, _SAMPLED_NODES_PER_TYPE, _EXEMPLARS = 1000, 32, 32
_MAX_TEXT_CHARACTERS, _MAX_RECORD_CHARACTERS, _PROSE_SAMPLES = 2000, 500, 50
_SMALL_GRAPH_NODES = 50
_CACHED_NODES = 1 << 14
# A key of up to four words and a colon, at the start of a text, a line, a sentence or a list item.
_KEY = re.compile(r"(?:^|[\n;|(] *|[.,] +)([^\W\d][\w/'-]*(?: [\w/'()%$-]+){0,3}): +")


def format_value(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _normalize_key(key: str) -> str:
    return humanize_relation(key).lower()


class GraphSchema:
    """Attributes are stored properties and `key: value` fields of texts. Their indices follow those of the relations.

    `walker` must hide no edge. Only step codes are read from it, never an answer.
    """

    def __init__(self, graph: Graph, walker: RelationWalker) -> None:
        self._graph, self._walker = proxy(graph), walker
        self.get_attributes = lru_cache(_CACHED_NODES)(self._read_attributes)
        self.get_exemplars = lru_cache(4 * MAX_VOCABULARY)(self._find_exemplars)
        self.get_profile = lru_cache(4 * MAX_VOCABULARY)(self._compute_profile)
        self.is_symmetric = lru_cache(4 * MAX_VOCABULARY)(self._has_symmetric_name)

    @cached_property
    def _declared_types(self) -> np.ndarray:
        return self._graph.node_types(np.arange(self._graph.num_nodes))

    @cached_property
    def _sampled_nodes(self) -> np.ndarray:
        graph = self._graph
        samples = [subsample_evenly(np.arange(graph.num_nodes, dtype=np.int32), _SAMPLED_NODES)]
        if graph.num_nodes > _SAMPLED_NODES:
            for index in range(len(graph.type_names[:MAX_VOCABULARY])):
                samples.append(subsample_evenly(np.flatnonzero(self._declared_types == index), _SAMPLED_NODES_PER_TYPE))
        return sort_unique(np.concatenate(samples).astype(np.int32))

    @cached_property
    def _sampled_texts(self) -> list[str]:
        return [text[:_MAX_TEXT_CHARACTERS] for text in self._graph.node_texts(self._sampled_nodes)]

    @cached_property
    def _text_keys(self) -> set[str]:
        """The keys that recur, so that a title such as "Mission: Mars" is not read as a field."""
        counts, is_small = Counter[str](), self._graph.num_nodes <= _SMALL_GRAPH_NODES
        for text in (text for text in self._sampled_texts if ": " in text):
            for match in _KEY.finditer(text):
                counts[_normalize_key(match[1])] += 2 if is_small and match.start() else 1
        is_prose = self._graph.header.text_lengths["mean"] > 300
        return {key for key, count in counts.items() if count >= max(2, is_prose * len(self._sampled_texts) // 50)}

    @cached_property
    def attribute_names(self) -> list[str]:
        columns = [name for schema in self._graph.node_schemas.values() for name in schema.names]
        names = dict.fromkeys([*map(_normalize_key, columns), *sorted(self._text_keys)])
        return [name for name in names if extract_content_stems(name)][:_MAX_ATTRIBUTES]

    @cached_property
    def _attribute_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.attribute_names, self._graph.num_relations)}

    @cached_property
    def has_properties(self) -> bool:
        """Whether a query could compute more from the graph than a path can."""
        return bool(self.attribute_names) or any(map(len, self._graph.edge_schemas.values()))

    @cached_property
    def vocabulary(self) -> list[int]:
        """The relations that every question is compared with, unless there are over `MAX_VOCABULARY`; then the
        attributes."""
        count = self._graph.num_relations
        return [*range(count if count <= MAX_VOCABULARY else 0), *self._attribute_indices.values()]

    @cached_property
    def vocabulary_words(self) -> set[str]:
        names = (humanize_relation(self.get_relation_name(relation)) for relation in self.vocabulary)
        return {word.text for name in names for word in split_words(name)}

    @cached_property
    def synonyms(self) -> dict[str, str]:
        return map_synonyms(self.vocabulary_words)

    @cached_property
    def vocabulary_stems(self) -> set[str]:
        return extract_content_stems(" ".join(self.vocabulary_words))

    @cached_property
    def has_prose(self) -> bool:
        """Whether many texts have a description besides their name, their type and short fields."""
        texts = self._sampled_texts[:: max(len(self._sampled_texts) // _PROSE_SAMPLES, 1)]
        is_prose = [
            len(text) > _MAX_RECORD_CHARACTERS
            or (has_description(rest := self.remove_fields(text)) and len(rest.split()) > 5 and rest.count("\n") < 3)
            for text in texts
        ]
        return 3 * sum(is_prose) > len(texts)

    def remove_fields(self, text: str) -> str:
        """Return `text` up to its first `key: value` field."""
        matches = (match for match in _KEY.finditer(text) if _normalize_key(match[1]) in self._text_keys)
        return text[: next((match.start() for match in matches), len(text))]

    def is_attribute(self, relation: int) -> bool:
        return relation >= self._graph.num_relations

    def get_relation_name(self, relation: int) -> str:
        if self.is_attribute(relation):
            return self.attribute_names[relation - self._graph.num_relations]
        return self._graph.get_relation(relation).name

    def _has_symmetric_name(self, relation: int) -> bool:
        return not self.is_attribute(relation) and is_symmetric_relation(self.get_relation_name(relation))

    def _iterate_text_fields(self, text: str) -> Iterator[tuple[str, str]]:
        matches = [match for match in _KEY.finditer(text) if _normalize_key(match[1]) in self._text_keys]
        for match, stop in zip(matches, [*(match.start() for match in matches[1:]), len(text)], strict=False):
            value = text[match.end() : stop].partition("\n")[0].strip(" ,;|")
            value = value.removesuffix(")") if "(" not in value else value
            yield _normalize_key(match[1]), value.removesuffix(".") if stop == len(text) else value

    def _read_attributes(self, node: int) -> dict[int, str]:
        """Return the non-empty values of `node` by attribute index."""
        values = dict(self._iterate_text_fields(self._graph.node_texts([node])[0])) if self._text_keys else {}
        (properties,) = self._graph.node_properties([node])
        values |= {_normalize_key(key): format_value(value) for key, value in properties.items()}
        indices = self._attribute_indices
        return {indices[key]: value for key, value in values.items() if value and key in indices}

    def has_property_value(self, text: str) -> bool:
        """Whether a text property of any node or edge contains `text`, ignoring case."""
        graph = self._graph
        tables = [(graph.get_node_table(name), schema) for name, schema in graph.node_schemas.items() if len(schema)]
        tables += [(graph.get_edge_table(name), schema) for name, schema in graph.edge_schemas.items() if len(schema)]
        return any(
            pc.any(pc.match_substring(table[column.name], text, ignore_case=True)).as_py()
            for table, schema in tables
            for column in schema
            if pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
        )

    @cached_property
    def type_names(self) -> list[str]:
        """The declared node types, or else those that most texts state, as in "Lyon, a city"."""
        if self._graph.type_names:
            return [_normalize_key(name) for name in self._graph.type_names]
        stated = [name for name in map(extract_type_name, self._sampled_texts) if name]
        return sorted(set(stated)) if 2 * len(stated) > len(self._sampled_texts) else []

    def get_types(self, nodes: np.ndarray) -> np.ndarray:
        """Return the index in `type_names` of each of `nodes`, or -1."""
        if self._graph.type_names:
            return self._declared_types[nodes]
        indices = {name: index for index, name in enumerate(self.type_names)}
        if not indices:
            return np.full(len(nodes), -1)
        return np.array([indices.get(extract_type_name(text), -1) for text in self._graph.node_texts(nodes)], np.int64)

    def find_nodes_of_types(self, types: list[int]) -> np.ndarray:
        return np.flatnonzero(np.isin(self.get_types(np.arange(self._graph.num_nodes)), types)).astype(np.int32)

    def _find_exemplars(self, code: int) -> np.ndarray:
        """Return some nodes from which the step `code` leaves, sorted."""
        graph, relation = self._graph, code >> 1
        if self.is_attribute(relation):
            owners = [node for node in self._sampled_nodes.tolist() if relation in self.get_attributes(node)]
            return subsample_evenly(np.array(owners, np.int32), _EXEMPLARS)
        edges = subsample_evenly(np.flatnonzero(graph.edge_relations == relation), _EXEMPLARS)
        return sort_unique((graph.edge_targets if code & 1 else graph.edge_sources)[edges].astype(np.int32))

    def _compute_profile(self, code: int) -> frozenset[int]:
        """Return the step codes that occur together with `code` at a node."""
        groups = self._walker.get_step_groups(self.get_exemplars(code), 1)
        return frozenset(other for group in groups for other in group)
