"""A classifier's input: a question about nodes of a graph, with its choices."""

from dataclasses import dataclass, field

from gofa.graphs import Graph, Hidden

NODE, RELATION, LINK, QUESTION = KINDS = ("node", "relation", "link", "question")
SET, NUMBER = "set", "number"
WALK_LENGTHS = {NODE: 4, RELATION: 3, LINK: 3, QUESTION: 2}


@dataclass(frozen=True)
class Query:
    """It does not hold the answer, so no feature can depend on it.

    The `choices` of a `node` query are labels of the graph, those of a `relation` query are relation names, and those
    of a `link` query are "no" and "yes", in that order. Any other `question` has a `text`. `subjects` are the nodes
    asked about, source first. `members` are pooled as one graph. An `isolated` query sees no edges.
    """

    graph: Graph = field(compare=False, repr=False)
    kind: str
    choices: tuple[str, ...]
    subjects: tuple[int, ...] = ()
    members: tuple[int, ...] = ()
    text: str = ""
    hidden: Hidden = Hidden()  # noqa: RUF009
    isolated: bool = False

    @property
    def roles(self) -> list[tuple[int, ...]]:
        """The node groups that get separate features: source and target for a pair, otherwise one group."""
        if self.kind in (RELATION, LINK):
            return [self.subjects[:1], self.subjects[1:]]
        return [self.subjects or self.members]


@dataclass(frozen=True)
class LabelQuery:
    """A request for a label of `kind` `set` (a subset of `classes`) or `number`. `base_query` has no choices."""

    kind: str
    classes: tuple[str, ...]
    base_query: Query
