"""Fits a retriever's config to its scorer, on questions that the scorer was not trained on."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from gofa.graphs.adjacency import Hidden
from gofa.graphs.graph import NOTHING_HIDDEN, Graph
from gofa.retrieval.calibration import fit_weights
from gofa.retrieval.config import RetrieverConfig
from gofa.retrieval.english import Operator
from gofa.retrieval.interpretation import Interpreter, Reading
from gofa.retrieval.result import RetrieverExample
from gofa.retrieval.retriever import Retriever

_MAX_HIDDEN_PAIRS, _MAX_COMPARED_ENDS = 400, 2000
_MIN_KNOWN_ACCURACY = 0.8
_MIN_OPEN_SHARE = 0.1


@dataclass
class CalibrationData:
    """Feature rows with their labels: whether a reading is right, and whether the graph lacks the answer."""

    retriever: Retriever
    answer_rows: list[tuple[dict[str, float], bool]] = field(default_factory=list)
    absent_rows: list[tuple[dict[str, float], bool]] = field(default_factory=list)

    def add_question(
        self,
        graph: Graph,
        text: str,
        answers: Sequence[str],
        about: Sequence[int] = (),
        hidden: Hidden = NOTHING_HIDDEN,
    ) -> Reading | None:
        """`answers` are display names or values. Return the best reading if it is right.

        A rightly answered question is added a second time, with the edges of one of its steps hidden.
        """
        interpreter = _interpret_lookup(self.retriever, graph, text, about, hidden)
        if interpreter is None:
            return None
        reading, is_right = interpreter.best, _is_right(interpreter, answers)
        self._add_rows(interpreter, is_right, is_absent=not answers, is_gap_right=False if answers else None)
        if reading is None or not is_right:
            return None
        levels = interpreter.follow_reading(reading)
        depth = len(self.absent_rows) % len(reading.path.steps)
        if len(levels[depth]) * len(levels[depth + 1]) <= _MAX_HIDDEN_PAIRS and levels[depth + 1][0] < graph.num_nodes:
            pairs = (*hidden.pairs, *product(levels[depth].tolist(), levels[depth + 1].tolist()))
            removed = _interpret_lookup(self.retriever, graph, text, about, replace(hidden, pairs=pairs))
            if removed and not _is_right(removed, answers):
                is_gap_right = bool(removed.best_empty and removed.best_empty.path.steps == reading.path.steps)
                self._add_rows(removed, False, is_absent=True, is_gap_right=is_gap_right)
        return reading

    def add_unanswerable(self, graph: Graph, text: str, former_answers: Sequence[str]) -> None:
        """Add a question whose relation was removed from `graph`, unless another path still has its answers."""
        interpreter = _interpret_lookup(self.retriever, graph, text, (), NOTHING_HIDDEN)
        if interpreter and not _is_right(interpreter, former_answers):
            self._add_rows(interpreter, False, is_absent=True, is_gap_right=False)

    def _add_rows(self, interpreter: Interpreter, is_right: bool, is_absent: bool, is_gap_right: bool | None) -> None:
        for reading, label in ((interpreter.best, is_right), (interpreter.best_empty, is_gap_right)):
            if reading and not reading.unexplained and label is not None:
                self.answer_rows.append((interpreter.compute_features(reading), label))
        self.absent_rows.append((interpreter.compute_absence_features(), is_absent))

    def fit_config(self, prior: RetrieverConfig, regularization: float = 1.0) -> RetrieverConfig:
        """Return `prior` with weights that are fitted to the rows and shrunk toward its own."""
        answer_weights, absent_weights = (
            fit_weights([row for row, _ in rows], [label for _, label in rows], weights, regularization)
            for rows, weights in ((self.answer_rows, prior.answer_weights), (self.absent_rows, prior.absent_weights))
        )
        return replace(prior, answer_weights=answer_weights, absent_weights=absent_weights)


def _interpret_lookup(
    retriever: Retriever, graph: Graph, text: str, about: Sequence[int], hidden: Hidden
) -> Interpreter | None:
    selector = retriever.build_selector(graph, text, about, hidden)
    is_lookup = selector.intent.operator is Operator.LOOKUP and not selector.intent.is_count
    return selector.interpreter if is_lookup and selector.mentions else None


def _is_right(interpreter: Interpreter, answers: Sequence[str]) -> bool:
    """Users often list some answers of several, so a few more ends than `answers` are still right."""
    if not answers or interpreter.best is None:
        return False
    ends = interpreter.follow_reading(interpreter.best)[-1]
    names, expected = set(interpreter.view.get_names(ends[:_MAX_COMPARED_ENDS].tolist())), set(answers)
    return len(names & expected) >= 0.9 * len(expected) and len(ends) < 4 * len(answers)


def _learn_known_stems(retriever: Retriever, examples: Iterable[RetrieverExample]) -> list[str]:
    """Return the stems, outside the path's mentions, of which nearly all questions have a right best path."""
    num_right, num_questions = Counter[str](), Counter[str]()
    for example in (example for example in examples if example.answers):
        interpreter = _interpret_lookup(retriever, example.graph, example.question, example.about, example.hidden)
        if interpreter and interpreter.best:
            question, path = interpreter.question, interpreter.best.path
            mentions = [
                *interpreter.get_used_mentions(path),
                *(mention for _, mention, _ in interpreter.best.class_filters),
            ]
            linked = {position for mention in mentions for position in mention.positions}
            stems = {stem for position, stem in enumerate(question.stems) if position not in linked}
            num_questions.update(stems)
            if _is_right(interpreter, example.graph.node_names(example.answers or ())):
                num_right.update(stems)
    return sorted(
        stem for stem, count in num_right.items() if count >= max(_MIN_KNOWN_ACCURACY * num_questions[stem], 2)
    )


def compute_path_accuracy(retriever: Retriever, examples: Sequence[RetrieverExample]) -> float:
    """Return the share of `examples` that the scorer gets right, before any calibration or refusal."""
    num_right = 0
    for example in examples:
        interpreter = retriever.build_selector(
            example.graph, example.question, example.about, example.hidden
        ).interpreter
        if example.answers is None:
            num_right += interpreter.open_logit > 0
        elif example.answers:
            num_right += _is_right(interpreter, example.graph.node_names(example.answers))
        else:
            num_right += interpreter.best is None or interpreter.best.logit < 0
    return num_right / len(examples)


def tune_config(
    retriever: Retriever, training: Sequence[RetrieverExample], held_out: Sequence[RetrieverExample]
) -> None:
    """Adapt `retriever.config` to a fine-tuned scorer: its vocabulary from `training`, its weights from `held_out`."""
    stems = sorted({*retriever.config.known_stems, *_learn_known_stems(retriever, training)})
    has_open_questions = sum(example.answers is None for example in training) > _MIN_OPEN_SHARE * len(training)
    has_open_questions |= retriever.config.has_open_questions
    retriever.config = replace(retriever.config, known_stems=stems, has_open_questions=has_open_questions)
    data = CalibrationData(retriever)
    for example in (example for example in held_out if example.answers is not None):
        names = example.graph.node_names(example.answers or ())
        data.add_question(example.graph, example.question, names, example.about, example.hidden)
    retriever.config = data.fit_config(retriever.config)
