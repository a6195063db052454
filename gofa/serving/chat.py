"""OpenAI's chat completions and text completions: the request schemas and the response formats."""

import re
import time
import uuid
from abc import abstractmethod
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from gofa.serving import limits
from gofa.serving.access import HttpError
from gofa.serving.conversation import ChatTurn
from gofa.serving.jobs import AskParameters, JobResult
from gofa.serving.schemas import Body, Name, OneOrMore, QuestionBody

SPEAKERS = {"system": "System", "developer": "System", "user": "User", "assistant": "Assistant"}
# Nothing is stored or billed. `tools` only offers tools, and the model always replies with text.
IGNORED_PARAMETERS = frozenset(
    {"user", "metadata", "service_tier", "safety_identifier", "prompt_cache_key", "tools", "parallel_tool_calls"}
)
# Clients send these by default, so their neutral values are accepted.
NEUTRAL_VALUES: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "best_of": (1,),
    "echo": (False,),
    "presence_penalty": (0,),
    "frequency_penalty": (0,),
    "logit_bias": ({},),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "tool_choice": ("auto", "none"),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "store": (False,),
}
_TRANSCRIPT_ROLE = re.compile(r"^(system|user|assistant): ?", re.MULTILINE)


def _join_text_parts(content: Any) -> Any:
    if not isinstance(content, list):
        return "" if content is None else content
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise ValueError("only text is supported")
    return "\n".join(part["text"] for part in content)


class Message(Body):
    model_config = ConfigDict(extra="ignore")  # clients send back the whole of an earlier reply

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[str, BeforeValidator(_join_text_parts)] = ""


class StreamOptions(Body):
    include_usage: bool | None = None
    include_obfuscation: bool | None = None


class OpenAIBody(QuestionBody):
    model: str = ""
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    stop: Annotated[list[Name], Field(max_length=4, default_factory=list), OneOrMore]
    stream_options: StreamOptions | None = None

    @model_validator(mode="before")
    @classmethod
    def _drop_neutral_parameters(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        body = {key: value for key, value in body.items() if value is not None and key not in IGNORED_PARAMETERS}
        for key, accepted in NEUTRAL_VALUES.items():
            if body.pop(key, accepted[0]) not in accepted:
                raise ValueError(f"{key} is not supported, except as {accepted[0]!r}")
        return body

    @abstractmethod
    def get_turns(self) -> list[ChatTurn]: ...

    def to_parameters(self) -> tuple[AskParameters, int]:
        """Return the job's parameters, and how many of the oldest messages exceed the length limit and are omitted."""
        *turns, last = self.get_turns()
        if last.speaker != "User":
            raise HttpError(400, "the last message must be the user's", "messages")
        turns = [turn for turn in turns if turn.text.strip()]
        length = len(last.text) + sum(len(turn.text) for turn in turns if turn.speaker == "System")
        if length > limits.MAX_QUESTION_CHARACTERS:
            message = f"the last message and the system messages have {length:,} characters"
            raise HttpError(400, f"{message}; the limit is {limits.MAX_QUESTION_CHARACTERS:,}", "messages")
        history = []
        for turn in reversed(turns):
            length += len(turn.text) * (turn.speaker != "System")
            if turn.speaker == "System" or length <= limits.MAX_QUESTION_CHARACTERS:
                history.append(turn)
        max_new_tokens = self.max_completion_tokens or self.max_tokens
        parameters = self._build_parameters(last.text, max_new_tokens, history=history[::-1], stops=self.stop)
        return parameters, len(turns) - len(history)


class ChatBody(OpenAIBody):
    messages: Annotated[list[Message], Field(min_length=1)]

    def get_turns(self) -> list[ChatTurn]:
        """A tool's result can only come from another model's turn, and counts as part of that turn."""
        return [ChatTurn(SPEAKERS.get(message.role, "Assistant"), message.content) for message in self.messages]


class CompletionBody(OpenAIBody):
    prompt: Annotated[list[str], Field(min_length=1, max_length=1), OneOrMore]

    def get_turns(self) -> list[ChatTurn]:
        """LlamaIndex sends a chat as "role: text" lines that end in "assistant: ". Any other prompt is a question."""
        before, *parts = _TRANSCRIPT_ROLE.split(self.prompt[0])
        if before or len(parts) < 4 or (parts[-2], parts[-1].strip()) != ("assistant", ""):
            return [ChatTurn("User", self.prompt[0])]
        return [ChatTurn(SPEAKERS[role], text.strip()) for role, text in zip(parts[:-2:2], parts[1:-2:2], strict=True)]


class CompletionFormatter:
    """Formats one completion, whole or as chunks. The fields of `/ask` are under the key `gofa`."""

    def __init__(self, model_name: str, body: OpenAIBody, num_omitted_messages: int) -> None:
        self._is_chat = isinstance(body, ChatBody)
        completion_id = f"{'chatcmpl' if self._is_chat else 'cmpl'}-{uuid.uuid4().hex}"
        self._metadata = {"id": completion_id, "created": int(time.time()), "model": model_name}
        self._includes_usage = bool(body.stream_options and body.stream_options.include_usage)
        self._extra_fields = {"num_omitted_messages": num_omitted_messages} if num_omitted_messages else {}
        self._role = {"role": "assistant"}  # sent once

    def format_result(self, result: JobResult) -> dict[str, Any]:
        text = result.fields["answer"] + _format_note(result.fields)
        return self._format_completion(text, result, is_chunk=False) | _format_usage(result)

    def format_chunks(self, event: str | JobResult) -> list[dict[str, Any] | str]:
        if isinstance(event, str):
            return [self._format_completion(event, None)]
        chunks = [*self.format_chunks(event.unsent_text + _format_note(event.fields))]
        chunks.append(self._format_completion("", event))
        if self._includes_usage:
            chunks.append(self._format_completion("", None) | {"choices": [], **_format_usage(event)})
        return [*chunks, "[DONE]"]

    def _format_completion(self, text: str, result: JobResult | None, is_chunk: bool = True) -> dict[str, Any]:
        finish_reason = result and ("length" if result.fields.get("is_truncated") else "stop")
        choice: dict[str, Any] = {"index": 0, "logprobs": None, "finish_reason": finish_reason}
        if self._is_chat:
            role, self._role = self._role, {}
            choice["delta" if is_chunk else "message"] = role | {"content": text}
        else:
            choice["text"] = text
        object_name = "chat.completion" + ".chunk" * is_chunk if self._is_chat else "text_completion"
        fields = {"gofa": result.fields | self._extra_fields} if result else {}
        return self._metadata | {"object": object_name, "choices": [choice], **fields}


def _format_note(fields: dict[str, Any]) -> str:
    """A chat client shows only the text, so it must say which reading of an ambiguous follow-up was answered."""
    return f"\n\n(Understood as: {fields['resolved_question']})" if fields.get("is_reference_ambiguous") else ""


def _format_usage(result: JobResult) -> dict[str, Any]:
    counts = {"prompt_tokens": result.num_prompt_tokens, "completion_tokens": result.num_new_tokens}
    return {"usage": counts | {"total_tokens": sum(counts.values())}}
