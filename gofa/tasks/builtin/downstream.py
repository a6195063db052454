"""The supervised tasks, with one question per sample. The answer for a class is its label and a period."""

from gofa.data.formats import NO, YES
from gofa.data.wording import Wording
from gofa.graphs import Graph
from gofa.tasks.declaration import Labels, task
from gofa.tasks.draft import Draft
from gofa.tasks.labels import ask_for_label, get_node_labels
from gofa.tasks.question_answering import ask_question
from gofa.tasks.question_roots import PathQuestionRoots, QuestionRoots
from gofa.tasks.roots import LabelledNodeRoots, PairRoots, RelationRoots

LINK_LABELS = [(NO, ""), (YES, "")]


def _list_node_labels(graph: Graph) -> Labels:
    return list(dict(zip(graph.label_names, graph.label_descriptions, strict=True)).items())


def _list_relation_labels(graph: Graph) -> Labels:
    return list({relation.name: relation.description for relation in graph.relations}.items())


@task(LabelledNodeRoots, alone=True, reads=("evidence",), labels=_list_node_labels)
def ask_node_class(draft: Draft, count: int, *, wording: Wording, instruction: bool, labels: Labels, ways: int) -> None:
    truth = draft.graph.label_names[draft.root.truth]
    ask_multiple_choice(draft, "node", _sample_choices(draft, labels, truth, ways), truth, wording, instruction)


@task(LabelledNodeRoots, alone=True)
def ask_node_set_or_number(draft: Draft, count: int, *, wording: Wording, instruction: bool) -> None:
    """The task `node`, on a graph whose labels are not single classes."""
    graph = draft.graph
    ask_for_label(
        draft, get_node_labels(graph, draft.root.nodes)[0], wording, instruction, graph.label_kind, graph.label_names
    )


@task(RelationRoots, alone=True, reads=("evidence",), labels=_list_relation_labels)
def ask_relation(draft: Draft, count: int, *, wording: Wording, instruction: bool, labels: Labels, ways: int) -> None:
    truth = draft.graph.get_relation(draft.root.truth).name
    ask_multiple_choice(draft, "relation", _sample_choices(draft, labels, truth, ways), truth, wording, instruction)


@task(PairRoots, alone=True, reads=("evidence",))
def ask_link(draft: Draft, count: int, *, wording: Wording, instruction: bool) -> None:
    ask_multiple_choice(draft, "link", LINK_LABELS, YES if draft.root.truth else NO, wording, instruction)


@task(QuestionRoots, alone=True, reads=("evidence",))
def ask_stored_question(draft: Draft, count: int, *, wording: Wording, instruction: bool) -> None:
    if draft.root.truth.answer.strip():
        ask_question(draft, draft.root.truth, wording, instruction)


@task(PathQuestionRoots, alone=True, self_supervised=True)
def ask_path_question(draft: Draft, count: int) -> None:
    ask_question(draft, draft.root.truth, draft.source.wording, instruction=False)


def _sample_choices(draft: Draft, labels: Labels, truth: str, ways: int) -> Labels:
    if ways >= len(labels):
        return labels
    true_index = next(index for index, (name, _) in enumerate(labels) if name == truth)
    others = draft.rng.choice(len(labels) - 1, ways - 1, replace=False).tolist()
    return [labels[index] for index in draft.shuffled([true_index, *(n + (n >= true_index) for n in others)])]


def ask_multiple_choice(
    draft: Draft, name: str, offered: Labels, truth: str, wording: Wording, instruction: bool
) -> None:
    """Ask the question of task `name` about the roots, with `offered` as choices. `truth` is empty if unknown."""
    roles = ["node"] if len(draft.roots) == 1 else ["source", "target"]
    tags = {role: draft.tags[root] for role, root in zip(roles, draft.roots, strict=True)}
    prompt = wording.build_prompt(
        name, tags, () if name == "link" else offered, instruction=instruction, paper=draft.source.protocol == "paper"
    )
    query = draft.build_query(name, [label for label, _ in offered])
    choices = [f"{label}." for label in query.choices]
    draft.ask(prompt, truth and f"{truth}.", draft.roots, choices=choices, label=truth, query=query)
    if draft.source.evidence:
        draft.show_surroundings(draft.roots)
