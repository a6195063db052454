"""Computes the answer to a confident reading: its ends, their number, or yes or no."""

import re
from dataclasses import replace

import numpy as np

from gofa.graphs.steps import is_in_sorted
from gofa.graphs.text import humanize_relation
from gofa.retrieval import english
from gofa.retrieval.english import Operator
from gofa.retrieval.entity_linking import group_namesakes
from gofa.retrieval.evidence import EvidenceBuilder
from gofa.retrieval.graph_view import GraphView
from gofa.retrieval.intents import LinkedQuestion
from gofa.retrieval.interpretation import MAX_ATTRIBUTE_OWNERS, Interpreter, Reading
from gofa.retrieval.paths import EITHER
from gofa.retrieval.result import MAX_ANSWER_NODES, Candidate, Status

_MAX_LISTED_NAMESAKES, _MAX_NAMESAKES_IN_HINT = 20, 5
_CONTAINER_DEPTH = 3


def answer_yes_no(is_true: bool, probability: float = 1.0) -> Candidate:
    return Candidate.from_values(["yes" if is_true else "no"], probability)


def refuse_unsupported(hint: str) -> Candidate:
    return Candidate.from_refusal(Status.UNSUPPORTED, hint)


def refuse_ambiguous(view: GraphView, groups: list[list[int]]) -> Candidate:
    nodes = [group[0] for group in groups[:_MAX_LISTED_NAMESAKES]]
    suggestions = tuple(zip(view.graph.node_ids(nodes), view.graph.node_names(nodes), strict=True))
    listed = "; ".join(f"{name} [{node_id}]" for node_id, name in suggestions[:_MAX_NAMESAKES_IN_HINT])
    rest = f"; and {len(groups) - _MAX_NAMESAKES_IN_HINT:,} more" * (len(groups) > _MAX_NAMESAKES_IN_HINT)
    hint = f"{len(groups):,} nodes have that name: {listed}{rest}. Use an id, or add a fact that tells them apart."
    refusal = Candidate.from_refusal(Status.AMBIGUOUS, hint)
    return replace(refusal, suggestions=suggestions, num_more=len(groups) - len(nodes))


def find_containers(view: GraphView, nodes: np.ndarray) -> np.ndarray:
    """Return the nodes that a few forward steps reach: where a city lies, or the classes above a class."""
    reached = [nodes[nodes < view.graph.num_nodes][:MAX_ATTRIBUTE_OWNERS]]
    for _ in range(_CONTAINER_DEPTH):
        reached.append(view.get_neighbors(reached[-1][:MAX_ATTRIBUTE_OWNERS], 0))
    return np.concatenate(reached[1:])


def verify_class(linked: LinkedQuestion, view: GraphView, evidence: EvidenceBuilder, node: int) -> Candidate:
    """Answer whether `node` "is a" target, from its type or from an edge such as "genre" or "instance of"."""
    schema, target = view.schema, linked.intent.target
    if not linked.operands:
        types = [index for index, name in enumerate(schema.type_names) if name == target.lower()]
        if not types or (node_type := int(schema.get_types(np.array([node]))[0])) < 0:
            return refuse_unsupported(f'"{target}" is neither a node nor a node type of the graph.')
        evidence.add_line(f"The type of {view.get_names([node])[0]} is {schema.type_names[node_type]}.", [node])
        return answer_yes_no(node_type in types)
    targets = np.array(sorted(linked.operands[0].nodes), np.int32)
    class_codes = view.get_edge_codes(targets)
    classes = [
        end
        for code, ends in view.get_edge_steps(node).items()
        if not code & 1 and code ^ 1 in class_codes and english.is_class_relation(schema.get_relation_name(code >> 1))
        for end in ends.tolist()
    ]
    matches = [end for end in classes if end in targets]
    if not matches and (not classes or np.isin(targets, find_containers(view, np.array(sorted(classes)))).any()):
        return refuse_unsupported("No single edge gives that node's class. Name the relation to follow.")
    evidence.add_walks([[node, end] for end in matches or classes])
    return answer_yes_no(bool(matches))


class ReadingExecutor:
    """Applies the question's operator to `reading`, whose calibrated probability is `probability`."""

    def __init__(self, linked: LinkedQuestion, interpreter: Interpreter, reading: Reading, probability: float) -> None:
        self.linked, self.interpreter, self.reading, self.probability = linked, interpreter, reading, probability
        self.question, self.view, self.path = linked.question, interpreter.view, reading.path
        self.topic = linked.mentions[self.path.mention]

    def execute(self, evidence: EvidenceBuilder) -> Candidate:
        """Namesakes that lack the path are ignored, and the others must agree."""
        groups = group_namesakes(self.view.graph, self.topic.nodes)
        walks = [(group, self.interpreter.follow_reading(self.reading, group)) for group in groups]
        walks = [(group, levels) for group, levels in walks if len(levels[-1])] or walks[:1]
        levels = walks[0][1]
        answer = self._compute_answer(
            levels, evidence if len(walks) == 1 else EvidenceBuilder(self.question, self.view)
        )
        if len(walks) == 1:
            return answer
        for _, other_levels in walks[1:]:
            if self._compute_answer(other_levels, EvidenceBuilder(self.question, self.view)) != answer:
                evidence.nodes |= dict.fromkeys(group[0] for group, _ in walks)
                return refuse_ambiguous(self.view, [group for group, _ in walks])
        return self._compute_answer(levels, evidence)

    def _compute_answer(self, levels: list[np.ndarray], evidence: EvidenceBuilder) -> Candidate:
        intent = self.linked.intent
        if self.view.schema.is_attribute(self.path.steps[-1].relation) and len(levels[-2]) > MAX_ATTRIBUTE_OWNERS:
            return refuse_unsupported(f"The answer has over {MAX_ATTRIBUTE_OWNERS:,} values. Use a query.")
        if self._is_ranking(levels):
            return refuse_unsupported("The question asks for a ranking among several nodes, which needs a query.")
        ends = self._order_ends(levels)
        if intent.operator in (Operator.VERIFY, Operator.VERIFY_PAIR):
            targets = np.array(sorted(self.linked.operands[0].nodes), np.int32)
            matches = targets[is_in_sorted(targets, levels[-1])].tolist()
            self._add_routes(evidence, [*levels[:-1], np.array(matches)] if matches else levels, matches or ends)
            return self._verify(levels, targets, bool(matches))
        self._add_routes(evidence, levels, ends)
        if intent.is_count:
            return self._count(levels, ends)
        if not ends:
            return self._refuse_absent()
        names = self.view.get_names(ends)
        if intent.operator is Operator.VERIFY_CLASS:
            if len(ends) > 1 or self.view.is_value(ends[0]):
                return refuse_unsupported("Ask about one node at a time.")
            answer = verify_class(self.linked, self.view, evidence, ends[0])
            return replace(answer, probability=self.probability) if answer.values else answer
        if intent.operator is Operator.EXISTS:
            is_false = names[0].lower() in ("no", "false", "0", "none") and self.interpreter.is_literal(levels[-1])
            return answer_yes_no(not is_false, self.probability)
        if self.view.is_value(ends[0]):
            return Candidate.from_values(
                list(dict.fromkeys(self.view.get_names(levels[-1].tolist()))), self.probability
            )
        evidence.add_texts(ends[:1])
        return Candidate.from_nodes(self.view.graph, ends, self.probability, len(levels[-1]))

    def _add_routes(self, evidence: EvidenceBuilder, levels: list[np.ndarray], ends: list[int]) -> None:
        constraints = [
            (depth, mention.nodes, step) for depth, mention, step in self.interpreter.list_constraints(self.reading)
        ]
        if ends:
            evidence.add_routes(self.path.steps, levels, ends, constraints)
        else:
            evidence.add_neighborhood(levels[0][:1].tolist())

    def _refuse_absent(self) -> Candidate:
        names = ", then ".join(f'"{self.view.schema.get_relation_name(relation)}"' for relation in self.path.relations)
        hint = f"No node is reached from {self.view.get_names(self.topic.nodes[:1])[0]} by {names} as asked."
        return Candidate.from_refusal(Status.NOT_IN_GRAPH, hint, self.probability)

    def _is_ranking(self, levels: list[np.ndarray]) -> bool:
        """Whether a relation such as "highest point" is followed from several nodes, where one result is asked for."""
        words = [*self.question.texts, ""]
        singular = {
            words[position]
            for position in self.reading.matched_words
            if english.is_superlative(words[position]) and not english.is_plural(words[position + 1])
        }
        names = (humanize_relation(self.view.schema.get_relation_name(step.relation)) for step in self.path.steps)
        return any(
            len(level) > 1 and singular & {*name.lower().split()} for name, level in zip(names, levels, strict=False)
        )

    def _order_ends(self, levels: list[np.ndarray]) -> list[int]:
        """Return the first ends. After a step and its inverse, the topic and what only it leads to come last."""
        ends, steps = levels[-1], self.path.steps
        preferred = ends[~is_in_sorted(ends, levels[0])]
        if len(steps) == 3 and steps[1] == steps[0].reversed() and not self.view.schema.is_attribute(steps[2].relation):
            preferred = self.view.follow_steps(levels[2][~is_in_sorted(levels[2], levels[0])], steps[2].codes)
            preferred = preferred[is_in_sorted(preferred, ends)]
        elif steps[-1].direction == EITHER and self.view.is_directed and len(ends) > 1:
            forward = self.view.follow_steps(levels[-2], steps[-1].codes[:1])
            preferred = np.concatenate([preferred[is_in_sorted(preferred, forward)], preferred])
        ordered = dict.fromkeys([*preferred[: 2 * MAX_ANSWER_NODES].tolist(), *ends[:MAX_ANSWER_NODES].tolist()])
        return list(ordered)[:MAX_ANSWER_NODES]

    def _count(self, levels: list[np.ndarray], ends: list[int]) -> Candidate:
        """A stored number answers "how many apples", and otherwise the ends are counted."""
        noun, names = self.interpreter.answer_noun, self.view.get_names(ends[:3])
        sample = levels[-1][:3] if ends else self.path.ends[:3]
        is_number = all(map(english.is_quantity, self.view.get_names(sample.tolist())))
        is_number = is_number and self.interpreter.is_literal(sample)
        if is_number and not ends:
            return self._refuse_absent()
        is_year = bool(names) and re.fullmatch(r"(?:19|20)\d\d", names[0]) and noun not in self.reading.matched_words
        if is_number and len(ends) == 1 and not is_year and len(levels[-2]) == 1:
            return Candidate.from_values(names, self.probability)
        is_unit = noun is not None and self.question.texts[noun] in english.UNIT_NOUNS
        if is_number or is_unit or (ends and self.view.is_value(ends[0])):
            return refuse_unsupported("The question asks for an amount that is not stored as one value. Use a query.")
        if not ends and (noun in self.reading.free_nouns and len(self.path.steps) > 1):
            return self._refuse_absent()
        return Candidate.from_values([str(len(levels[-1]))], self.probability)

    def _verify(self, levels: list[np.ndarray], targets: np.ndarray, is_reached: bool) -> Candidate:
        last_step, view = self.path.steps[-1], self.view
        if self.linked.intent.operator is Operator.VERIFY_PAIR and (
            len(self.path.steps) > 1 or last_step.direction != EITHER
        ):
            return refuse_unsupported("Ask about one of the two nodes at a time.")
        if is_reached:
            return answer_yes_no(True, self.probability)
        if view.schema.is_attribute(last_step.relation):
            (target_name,) = view.get_names(targets[:1].tolist())
            values = [value.lower() for value in view.get_names(levels[-1].tolist())]
            return answer_yes_no(True, self.probability) if target_name.lower() in values else self._refuse_absent()
        paths = self.interpreter.paths
        rivals = [
            index
            for index in self.interpreter.find_rivals(self.reading)
            if paths[index].relations != self.path.relations
            and self.interpreter.logits[index] > max(self.reading.logit - 3, 0)
        ]
        is_contained = self.linked.intent.can_be_container and np.isin(targets, find_containers(view, levels[-1])).any()
        if is_contained or (
            not self.path.gap and any(is_in_sorted(targets, paths[index].ends).any() for index in rivals)
        ):
            return refuse_unsupported("The two nodes are connected by another path. Name each relation to follow.")
        target_codes = view.get_edge_codes(targets)
        is_possible_end = not target_codes.isdisjoint(last_step.reversed().codes)
        end_types = view.schema.get_types(view.schema.get_exemplars(last_step.reversed().codes[0]))
        if not is_possible_end and not np.isin(view.schema.get_types(targets), end_types).any():
            return refuse_unsupported("That relation never leads to a node of that type. Name each relation to follow.")
        if not len(levels[-1]) and not (
            is_possible_end or last_step.direction == EITHER or last_step.codes[0] in target_codes
        ):
            return self._refuse_absent()
        return answer_yes_no(False, self.probability)
