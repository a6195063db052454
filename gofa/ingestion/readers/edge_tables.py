"""The column mapping of an edge table or a table of triples."""

import re
from itertools import combinations, count, permutations
from os.path import commonprefix

import pyarrow as pa
import pyarrow.compute as pc

from gofa.errors import GofaError
from gofa.graphs.building.rows import RowBatch, abbreviate, cast_to_text
from gofa.ingestion.readers.column_mapping import ColumnMapping, Template, concatenate_strings
from gofa.ingestion.readers.options import ReadOptions
from gofa.ingestion.readers.tables import DIRECTION, Table, fold_name, get_id_space, is_number, set_columns

SIDES = ("source", "target")
_TRIPLE_ENDPOINTS = (("head", "tail"), ("subject", "object"), ("sub", "obj"))
_NEO4J_ENDPOINTS = ((":start_id", ":end_id"), ("_start", "_end"), ("start.id", "end.id"))
_DIRECTED_ENDPOINTS = (*_TRIPLE_ENDPOINTS, *_NEO4J_ENDPOINTS, ("~from", "~to"), ("outV", "inV"), ("_outV", "_inV"))
_PLAIN_ENDPOINTS = (("from", "to"), ("src", "dst"), ("source_id", "target_id"), ("head_id", "tail_id"))
_ENDPOINTS = (SIDES, *_DIRECTED_ENDPOINTS, *_PLAIN_ENDPOINTS, ("node1", "node2"), ("node_1", "node_2"))
_RELATION_NAMES = ("relation", "predicate", "relationship", ":type", "_type", "relation_type", "edge_type", "type")
# Further names of a relation column, such as `labelE`, `~label`, `pred`, `interaction` or `rel_type`.
_RELATION_PATTERN = r"relation|labele$|(^|[\W_]|edge|link|rel)(label|type|kind|pred|predicate|interaction|verb|rel)$"
_WORD = re.compile(r"(?!(true|false|yes|no)$)[/:_<]?[^\W\d]", re.IGNORECASE)
_DIRECTIONS = {"directed", "undirected", "mutual"}
_FEW_RELATIONS, _MAX_SHARED_FRACTION, _MAX_PROBED_COLUMNS = 10, 0.2, 12


def get_edge_headers(options: ReadOptions) -> list[tuple[str, ...]]:
    return [(options.source_column or "", options.target_column or ""), *_ENDPOINTS]


def find_endpoints(table: Table, options: ReadOptions) -> tuple[str, str] | None:
    """The source and target columns, by the options or by conventional names; None if either is unknown."""
    names = [getattr(options, f"{side}_column") or "" if options.is_set(f"{side}_column") else None for side in SIDES]
    explicit = [None if name is None else table.require_column(name) for name in names]
    for pair in _ENDPOINTS:
        source, target = (column or table.find_column(name) for column, name in zip(explicit, pair, strict=True))
        if source is not None and target is not None:
            return source, target
    return None


class EdgeTable(ColumnMapping):
    """Without a header, the columns are interpreted as in `first_shard`."""

    kind = "edges"

    def __init__(self, table: Table, options: ReadOptions, first_shard: "EdgeTable | None" = None) -> None:
        super().__init__(table, options)
        self.is_directed: bool | None = None
        self.has_relations = options.format == "triples"
        self.mirrors_undirected = self.has_nodes = False
        self.node_creating_sides: set[str] = set()
        endpoints, relation = find_endpoints(table, options), None
        if endpoints is None:
            endpoints, relation = self._infer_columns(first_shard)
        if endpoints[0] == endpoints[1]:
            raise GofaError(f"{table.origin}: the column {endpoints[0]!r} is both the source and the target")
        if table.layout and table.has_header and options.header is None and options.is_set("source_column"):
            self._check_header(endpoints)
        for side, column in zip(SIDES, endpoints, strict=True):
            self.fields[side] = Template.from_columns(column)
            self.resolve_field(f"{side}_type", f"{side}_type")
            self.resolve_field(f"{side}_text", f"{side}_text", is_text=True)
            if (space := get_id_space(column)) and not options.is_set(f"{side}_type"):
                self.fields[f"{side}_type"] = Template((space,))
        self._resolve_direction()
        self._resolve_text(relation)
        if inverse := table.find_column("inverse_text"):
            self.fields["inverse_text"] = Template.from_columns(inverse)
        self.resolve_split("edge_split_column")
        if table.find_column(options.graph_column or "") or not options.is_set("graph_column"):
            self.resolve_field("part", "graph_column", "graph")

    def _check_header(self, endpoints: tuple[str, str]) -> None:
        is_in_file = not self.options.columns and not any(map(is_number, endpoints))
        if is_in_file and any(not set(endpoints).isdisjoint(values) for values in self.table.sample_values(*endpoints)):
            raise GofaError(
                f"{self.table.origin}: {endpoints[0]!r} and {endpoints[1]!r} look like an edge, not a header. "
                "Pass --no-header and give the columns by position, or pass --header"
            )

    def _infer_columns(self, first_shard: "EdgeTable | None") -> tuple[tuple[str, str], str | None]:
        table = self.table
        values = dict(zip(table.columns, table.sample_values(*table.columns), strict=True)) if table.layout else {}
        columns = [name for name, column in values.items() if name and any(column)]
        if self.options.is_set("source_column") or self.options.is_set("target_column"):
            columns = []
        if len(columns) == 2 and not self.has_relations:
            return (columns[0], columns[1]), None
        if table.has_header or not columns:
            advice = "; or, if the first row is no header, --columns" if table.layout else ""
            for side in SIDES:
                table.require_column(side, f": pass --source-column and --target-column{advice}")
        sets = [set(values[name]) for name in columns]
        is_triples = len(columns) == 3 and (_is_triple_layout(*sets) or (first_shard and first_shard.has_relations))
        if is_triples or (len(columns) == 3 and self.has_relations and _is_possible_triple_layout(*sets)):
            self.has_relations = True
            return (columns[0], columns[2]), columns[1]
        row, advice = abbreviate([values[name][0] for name in columns]), _suggest_columns(values)
        raise GofaError(f"{table.origin} has no header, and its columns are unclear in {row}: {advice}")

    def _resolve_direction(self) -> None:
        """Gephi's `Type` says of each edge whether it is directed."""
        if (column := self.table.find_column(DIRECTION, "type")) is None:
            return
        if (values := set(map(fold_name, *self.table.sample_values(column)))) and values <= _DIRECTIONS:
            self.fields["direction"] = Template.from_columns(column)
            self.is_directed = "directed" in values

    def _resolve_text(self, relation: str | None) -> None:
        options, table = self.options, self.table
        direction = self.get_column("direction")
        endpoints = [self.get_column(side) for side in SIDES]
        convention = next((pair for pair in _ENDPOINTS if [*map(table.find_column, pair)] == endpoints), SIDES)
        relations = [name for name in _RELATION_NAMES if table.find_column(name) not in (None, direction)]
        # In some exports, `type` only tells edges from nodes.
        relations = [name for name in relations if "type" not in name or not self._marks_edges(name)]
        relations.sort(key=lambda name: name != "predicate" or convention != ("subject", "object"))
        if not (relations or table.find_column("text") or options.is_set("edge_text") or options.relation):
            candidates = [name for name in self._list_free_columns() if re.search(_RELATION_PATTERN, name.lower())]
            relations = [name for name in candidates if _are_words(table.sample_text_column(name))]
            relations = [name for name in relations if not self._marks_edges(name)][:1]
        names = [relation] if relation else [*relations[:1], "text"] if self.has_relations else ["text", *relations]
        self.resolve_field("text", "edge_text", *names, "description", is_text=True)
        if options.relation:
            if options.is_set("edge_text"):
                raise GofaError("give the edges a relation or a text, not both")
            self.fields["text"] = Template((options.relation,))
        self.has_relations |= convention in _DIRECTED_ENDPOINTS or (convention != SIDES and bool(relations))
        if self.has_relations and not options.relation and not options.is_set("edge_text") and relations:
            self.set_field("text", Template.from_columns(relations[0]))

    def _marks_edges(self, name: str) -> bool:
        return {*self.table.sample_text_column(self.table.require_column(name))} <= {"node", "edge", "relationship"}

    def _list_free_columns(self) -> list[str]:
        """Named columns that no field uses and that do not describe an endpoint, as `source_type` does."""
        stems = {re.sub(r"[_ ]?(?:id|index|idx)$", "", fold_name(self.get_column(side))) for side in SIDES}
        columns = self.table.list_unused(self.used_columns) if self.table.has_header else []
        return [name for name in columns if re.split("[_ .]", fold_name(name))[0] not in stems - {fold_name(name)}]

    def check_unused_relation(self) -> None:
        """Raise `GofaError` if the edges have no text, although an unused column holds a few recurring words."""
        if self.has_field("text") or self.has_nodes or self.options.is_set("edge_text"):
            return
        for name in self._list_free_columns()[:_MAX_PROBED_COLUMNS]:
            values = self.table.sample_text_column(name)
            if _are_words(values) and 1 < len({*values}) <= max(min(len(values) - 1, _FEW_RELATIONS), len(values) / 5):
                raise GofaError(
                    f"{self.table.origin}: the edges have no text, but the unused column {name!r} holds values such "
                    f"as {abbreviate(values[0])}. Pass --edge-text {name!r} if it is the relation, or --edge-text ''"
                )

    def find_sibling(self, side: str, *suffixes: str) -> Template | None:
        """The column with the stem of the endpoint `side` and one of `suffixes`, such as `x_type` for `x_id`."""
        stem = re.sub(r"[_ ]?(?:id|index|idx)$", "", fold_name(self.get_column(side)))
        column = self.table.find_column(*(joiner.join((stem, name)) for name in suffixes for joiner in ("_", " ", "")))
        return Template.from_columns(column) if column and stem and column != self.get_column(side) else None

    def transform_batch(self, batch: pa.Table) -> pa.Table:
        has_source, has_target = (pc.not_equal(cast_to_text(batch[side]), "") for side in SIDES)
        if not pc.all(is_complete := pc.and_(has_source, has_target)).as_py():
            # In a table that also holds nodes, a row without either endpoint is no edge.
            num_edges = pc.sum(pc.or_(has_source, has_target)).as_py() if self.has_nodes else len(batch)
            batch = batch.filter(is_complete)
            self.left_out["edges with an empty endpoint"] += num_edges - len(batch)
        for side in self.node_creating_sides:
            ids, is_typed = cast_to_text(batch[side]), f"{side}_type" in self.fields
            texts = concatenate_strings(cast_to_text(batch[f"{side}_type"]), " ", ids) if is_typed else ids
            if f"{side}_text" in self.fields:
                explicit = cast_to_text(batch[f"{side}_text"])
                texts = pc.if_else(pc.equal(explicit, ""), texts, explicit) if is_typed else explicit
            batch = set_columns(batch, **{f"{side}_text": texts})
        return self._apply_directions(batch) if "direction" in self.fields else batch

    def _apply_directions(self, batch: pa.Table) -> pa.Table:
        is_directed = pc.equal(pc.utf8_lower(cast_to_text(batch["direction"])), "directed")
        if not self.mirrors_undirected:
            if self.options.directed is None:
                advice = "follows rows of undirected edges: pass --directed or --undirected"
                RowBatch(batch, self.table.origin, 1).reject_rows(is_directed.to_numpy(), "direction", advice)
            return batch
        undirected = batch.filter(pc.invert(is_directed))
        pairs = [pair for end in ("", "_type", "_text") for pair in permutations((f"source{end}", f"target{end}"))]
        swapped = {name: undirected[other] for name, other in pairs if self.fields.keys() >= {name, other}}
        return pa.concat_tables([batch, set_columns(undirected, **swapped)])


def _are_words(values: list[str]) -> bool:
    """Whether most of `values` are words, rather than numbers, dates, booleans or colors."""
    return 2 * sum(bool(_WORD.match(value)) for value in values) > len(values)


def _is_numeric(values: set[str]) -> bool:
    return all(map(is_number, values))


def _is_triple_layout(heads: set[str], relations: set[str], tails: set[str]) -> bool:
    """Whether `relations` are clearly relations: they are not numbers, and rarely occur as endpoints."""
    if _is_numeric(relations) or len(relations & (heads | tails)) > _MAX_SHARED_FRACTION * len(relations):
        return False
    if not heads.isdisjoint(tails):
        return True
    return not _is_numeric(tails) and len(relations) <= max(_FEW_RELATIONS, 2 * min(len(heads), len(tails)))


def _is_possible_triple_layout(heads: set[str], relations: set[str], tails: set[str]) -> bool:
    """Whether the values are consistent with the order head, relation, tail."""
    if _is_numeric(relations | tails) and heads.isdisjoint(tails):
        return False
    return relations.isdisjoint(heads | tails) or len(relations) < min(len(heads), len(tails))


def _suggest_columns(columns: dict[str, list[str]]) -> str:
    """Advice for a table without a header. The endpoints are the two columns that share values, or else a prefix."""
    sets = {name: set(values) for name, values in columns.items() if any(values)}
    if len(sets) < 3:
        return "an edge needs two columns and a triple three; check --separator and --skip-rows"
    sets = dict(list(sets.items())[:_MAX_PROBED_COLUMNS])

    def score_pair(pair: tuple[str, ...]) -> tuple[int, int]:
        first, second = (sets[name] for name in pair)
        prefix = commonprefix([*first, *second])  # noqa: RUF071 (these are not paths)
        return len(first & second), len(prefix) if len(prefix) > 2 else 0

    head, tail = max(combinations(sets, 2), key=score_pair)
    if not any(score_pair((head, tail))):
        head, tail = list(sets)[0:3:2] if _is_triple_layout(*list(sets.values())[:3]) else list(sets)[:2]
    others = [name for name in sets if name not in (head, tail) and _are_words(columns[name])]
    relation = min(others, key=lambda name: len(sets[name]), default=None)
    roles = {head: "head", tail: "tail", relation: "relation"} if relation else {head: "source", tail: "target"}
    numbers = count(1)
    names = ",".join(roles.get(name) or f"other{next(numbers)}" for name in columns)
    advice = "" if relation else " (head, tail and relation, if a column of numbers is the relation)"
    return f"name them in their order{advice}, for example --columns {names}"
