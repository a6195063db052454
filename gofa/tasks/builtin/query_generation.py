"""The task that trains the decoder to write SQL, with the prompt that it gets as a query model."""

import logging

import numpy as np

from gofa.data.source import Source
from gofa.errors import GofaError
from gofa.graphs import SPLITS, Graph, Hidden
from gofa.query.requests import QueryRequest
from gofa.tasks.declaration import task
from gofa.tasks.draft import Draft
from gofa.tasks.question_roots import QuestionRoots
from gofa.tasks.roots import Root, Roots

logger = logging.getLogger(__name__)

# A run creates several samplers for one source, and the search takes seconds to minutes.
_searched_queries: dict[tuple[str, str, str, bool], list[str | None]] = {}


class QueryRoots(QuestionRoots):
    """The questions that have a query, from the column `sql` or from a search. `truth` is the request and its SQL."""

    settings = ("questions",)

    def __init__(self, source: Source, split: str, hide_links: bool) -> None:
        super().__init__(source, split, hide_links)
        self.hidden = Hidden(SPLITS[1:] if hide_links else ())
        has_column = "sql" in self.table.column_names
        queries = self.table["sql"].take(self.items).to_pylist() if has_column else self._search_queries()
        self.items, self._queries = self.items[np.array([*map(bool, queries)], bool)], [*filter(None, queries)]

    @classmethod
    def get_class_for(cls, graph: Graph) -> type[Roots]:
        if graph.kind != "graph":
            raise GofaError("needs one single graph")
        return cls

    def _prepare_retrieval(self) -> None:
        """No subgraph is retrieved."""

    def _search_queries(self) -> list[str | None]:
        from gofa.query.execution import get_database
        from gofa.query.labeling import search_queries

        key = (self.graph.fingerprint, self.digest, self.split, self.hide_links)
        if key not in _searched_queries:
            questions = [self._get_question(row)[0] for row in self.items.tolist()]
            examples = [(question.question, question.answers) for question in questions]
            queries = _searched_queries[key] = search_queries(get_database(self.graph, self.hidden), examples)
            logger.info("Found a query for %d of %d %s questions", sum(map(bool, queries)), len(queries), self.split)
        return _searched_queries[key]

    def get_root(self, number: int, rng: np.random.Generator) -> Root:
        question, name = self._get_question(self.items.item(number))
        request = QueryRequest(self.graph, question.question, self.hidden, tuple(question.nodes))
        # A sample needs one node to decode at. Its text is not read.
        return Root((0,), members=np.array([0]), cut=((0, 0),), truth=(request, self._queries[number]), name=name)

    def build_retriever_example(self, number: int, rng: np.random.Generator) -> None:
        return None


@task(QueryRoots, alone=True)
def ask_query(draft: Draft, count: int) -> None:
    from gofa.query.execution import get_database
    from gofa.query.prompt import REPLY_START, build_prompt

    request, sql = draft.root.truth
    prompt = build_prompt(get_database(request.graph, request.hidden), request)
    draft.texts[0] = "query"
    draft.ask_at_node(0, prompt.question, f"{REPLY_START}{sql.strip().rstrip('; ')};", bare=True)
    draft.update_target(context=prompt.prefix)
