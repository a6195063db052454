"""The messages between the web server's thread and the model's thread."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gofa.serving.conversation import ChatTurn
from gofa.serving.sampling import SamplingConfig


@dataclass(frozen=True, kw_only=True)
class AskParameters:
    """The arguments of `Gofa.ask`. The answer ends before the first of `stops`. It is greedy without `sampling`."""

    question: str | None
    about: Sequence[str] = ()
    choices: Sequence[str] = ()
    part: str | None = None
    max_new_tokens: int = 128
    seed: int = 0
    sampling: SamplingConfig | None = None
    history: Sequence[ChatTurn] = ()
    stops: Sequence[str] = ()
    is_streamed: bool = False
    includes_graph: bool = False


@dataclass(frozen=True)
class EmbedParameters:
    nodes: Sequence[str]


@dataclass(frozen=True)
class JobResult:
    """`fields` is the response body. `unsent_text` is the part of the answer that has not been streamed."""

    fields: dict[str, Any]
    unsent_text: str = ""
    num_prompt_tokens: int = 0
    num_new_tokens: int = 0


JobEvent = str | JobResult | Exception


@dataclass(eq=False)
class ServingJob:
    """`send` receives each streamed text chunk, then a result or an error. Any thread may abandon a job."""

    parameters: AskParameters | EmbedParameters
    send: Callable[[JobEvent], object]
    is_abandoned: bool = False
