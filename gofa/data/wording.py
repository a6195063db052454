"""The wording of downstream prompts, loaded from the YAML files in `prompts/` or from a user's file."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from gofa.data import formats
from gofa.errors import GofaError

PROMPT_DIRECTORY = Path(__file__).with_name("prompts")
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
_BOOLEANS = dict.fromkeys(["true", "yes", "on", "y", "1"], True) | dict.fromkeys(
    ["false", "no", "off", "n", "0"], False
)
_NODE_PLACEHOLDERS = {
    "node": {"node"},
    "link": {"source", "target"},
    "relation": {"source", "target"},
    "questions": set(),
}


@dataclass
class TaskWording:
    """The prompt parts of one task. None inherits the value of the base wording."""

    instruction: str | None = None
    clause: str | None = None
    question: str | None = None
    choices: list[str] | None = None
    list_choices: bool | None = None
    join_lines: bool | None = None


@dataclass
class Wording:
    extends: str | None = None
    graph: str | None = None
    node: TaskWording = field(default_factory=TaskWording)
    link: TaskWording = field(default_factory=TaskWording)
    relation: TaskWording = field(default_factory=TaskWording)
    questions: TaskWording = field(default_factory=TaskWording)

    def build_prompt(
        self,
        task: str,
        tags: dict[str, str],
        options: Sequence[tuple[str, str]] = (),
        question: str | None = None,
        instruction: bool = True,
        paper: bool = False,
    ) -> str:
        """Build the prompt of `task`. `tags` fills the node placeholders; `options` are (label, description) pairs.

        `question` replaces the task's, verbatim. With `paper`, descriptions become lowercase phrases.
        """
        texts: TaskWording = getattr(self, task)
        if question is None:
            question = _fill_template(texts.question, tags)
        if not instruction:
            return " ".join(filter(None, [self.graph, question]))
        clauses = [
            _fill_template(
                texts.clause,
                {**tags, "label": label, "description": _format_as_phrase(description) if paper else description},
            )
            for label, description in options
            if description and texts.clause
        ]
        examples = f"For example, {'; '.join(clauses)}." if clauses else ""
        question = question.replace("\n", " ") if texts.join_lines else question
        prompt = " ".join(filter(None, [self.graph, _fill_template(texts.instruction, tags), examples, question]))
        return prompt if texts.list_choices is False else append_options(prompt, [label for label, _ in options])

    def is_question_of(self, task: str, text: str) -> bool:
        """Whether `text` matches the question template of `task`, with any text for its placeholders."""
        pieces = _PLACEHOLDER.split(" ".join((getattr(self, task).question or "").split()))[::2]
        return bool(re.fullmatch(".{1,200}".join(map(re.escape, pieces)), " ".join(text.split()), re.IGNORECASE))


def append_options(question: str, labels: Sequence[str]) -> str:
    return question + formats.OPTIONS.format("; ".join(labels)) if labels else question


def load_wording(choice: str | Path | None, graph_name: str | None) -> Wording:
    """Load `choice`, a shipped name or a path, and merge it over its `extends`, or else over the graph's wording.

    Raises `GofaError` for a missing file, invalid YAML or an unknown key.
    """
    shipped = _list_shipped_files()
    name = str(choice or (graph_name if graph_name in shipped else "default"))
    path = shipped.get(name, Path(name).expanduser())
    if not path.is_file():
        raise GofaError(f"the wording {name!r} is neither a file nor one of {', '.join(sorted(shipped))}")
    try:
        # BaseLoader leaves every value as text, so that the choices `yes` and `no` don't become booleans.
        fields = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise GofaError(f"{path} is not valid YAML: {error}") from error
    wording = parse_wording(fields, str(path))
    if wording.extends is not None and wording.extends not in shipped:
        raise GofaError(f"{path}: extends must be one of {', '.join(sorted(shipped))}")
    if name == "default":
        return wording
    base = load_wording(wording.extends, None if name in shipped else graph_name)
    base.graph = base.graph if wording.graph is None else wording.graph
    for task in _NODE_PLACEHOLDERS:
        changes = {key: value for key, value in asdict(getattr(wording, task)).items() if value is not None}
        setattr(base, task, TaskWording(**asdict(getattr(base, task)) | changes))
    return base


def has_shipped_wording(graph_name: str | None) -> bool:
    return graph_name in _list_shipped_files()


@cache
def _list_shipped_files() -> dict[str, Path]:
    return {path.stem: path for path in PROMPT_DIRECTORY.glob("*.yaml")}


def parse_wording(fields: Any, origin: str) -> Wording:
    """Validate parsed YAML `fields`; errors name `origin`. Unlike in recipes, `${...}` and `???` are plain text."""
    values = _validate_keys(fields, Wording, origin)
    for key, value in values.items():
        if key in _NODE_PLACEHOLDERS:
            texts = _validate_keys(value, TaskWording, f"{origin}: {key}")
            values[key] = TaskWording(
                **{name: _validate_field(key, name, text, origin) for name, text in texts.items()}
            )
        elif not isinstance(value, str):
            raise GofaError(f"{origin}: {key} must be a text, not {value!r:.60}")
    return Wording(**values)


def _validate_keys(fields: Any, schema: type, location: str) -> dict[str, Any]:
    if not isinstance(fields, dict):
        raise GofaError(f"{location} must hold keys and values")
    valid_keys = schema.__annotations__
    if unknown := [key for key in fields if key not in valid_keys]:
        raise GofaError(f"{location} has no key {unknown[0]!r:.60}; its keys are {', '.join(valid_keys)}")
    return {key: value for key, value in fields.items() if value is not None}


def _validate_field(task: str, key: str, value: Any, origin: str) -> Any:
    location = f"{origin}: {task}.{key}"
    if key == ("clause" if task == "questions" else "choices"):
        raise GofaError(f"{location} has no use, since that comes from the graph")
    if key in ("list_choices", "join_lines"):
        if str(value).lower() not in _BOOLEANS:
            raise GofaError(f"{location} must be true or false, not {value!r:.60}")
        return _BOOLEANS[str(value).lower()]
    if key == "choices":
        if not isinstance(value, list) or not all(isinstance(choice, str) for choice in value):
            raise GofaError(f"{location} must be a list of texts, not {value!r:.60}")
        return value
    if not isinstance(value, str):
        raise GofaError(f"{location} must be a text, not {value!r:.60}. Quote one that starts with a brace")
    if key == "question" and not value:
        raise GofaError(f"{location} is empty")
    allowed = _NODE_PLACEHOLDERS[task] | ({"label", "description"} if key == "clause" else set())
    if unknown := set(_PLACEHOLDER.findall(value)) - allowed:
        raise GofaError(f"{location} cannot use {{{min(unknown)}}}; it has {sorted(allowed)}")
    return value


def _fill_template(template: str | None, values: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: values[match[1]], template or "")


def _format_as_phrase(description: str) -> str:
    return description.strip().lower().removesuffix(".").replace(".", ",")
