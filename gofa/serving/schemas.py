"""The request schemas of gofa's own endpoints, and reading a request within the size and time limits."""

import asyncio
import secrets
from typing import Annotated, Any, Self, TypeVar

from fastapi import Request
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, ValidationError, model_validator
from starlette.requests import ClientDisconnect

from gofa.serving import limits
from gofa.serving.access import HttpError
from gofa.serving.conversation import ChatTurn
from gofa.serving.jobs import AskParameters
from gofa.serving.sampling import SamplingConfig

Name = Annotated[str, Field(min_length=1, max_length=limits.MAX_NAME_CHARACTERS)]
Id = Annotated[Name, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
OneOrMore = BeforeValidator(lambda value: [] if value is None else value if isinstance(value, list) else [value])
About = Annotated[list[Id], Field(max_length=limits.MAX_ABOUT), OneOrMore]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class QuestionBody(Body):
    """The fields that `/ask` and OpenAI's endpoints share."""

    about: About = []
    choices: Annotated[list[Name], Field(max_length=limits.MAX_CHOICES), OneOrMore] = []
    part: Id | None = None
    seed: int | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    stream: bool | None = None
    graph: bool = False

    @model_validator(mode="after")
    def _check_choices_length(self) -> Self:
        if sum(map(len, self.choices)) > limits.MAX_QUESTION_CHARACTERS:
            raise ValueError(f"the choices together have more than {limits.MAX_QUESTION_CHARACTERS:,} characters")
        return self

    def _build_parameters(self, question: str | None, max_new_tokens: int | None, **fields: Any) -> AskParameters:
        top_p = 1.0 if self.top_p is None else self.top_p
        # A `top_p` alone samples at OpenAI's default temperature of 1.
        temperature = float(top_p < 1) if self.temperature is None else self.temperature
        sampling_seed = secrets.randbits(63) if self.seed is None else self.seed
        return AskParameters(
            question=question,
            about=self.about,
            choices=self.choices,
            part=self.part,
            max_new_tokens=min(max_new_tokens or AskParameters.max_new_tokens, limits.MAX_NEW_TOKENS),
            seed=self.seed or 0,
            sampling=SamplingConfig(temperature, top_p, sampling_seed) if temperature else None,
            is_streamed=bool(self.stream),
            includes_graph=self.graph,
            **fields,
        )


class Exchange(Body):
    """An earlier question of a conversation, with its answer."""

    question: str = ""
    answer: str = ""
    about: About = []


class AskBody(QuestionBody):
    question: Annotated[str, Field(max_length=limits.MAX_QUESTION_CHARACTERS)] | None = None
    max_new_tokens: Annotated[int, Field(ge=1, le=limits.MAX_NEW_TOKENS)] | None = None
    history: list[Exchange] = []

    @model_validator(mode="after")
    def _check_question(self) -> Self:
        if self.question is None and not self.about:
            raise ValueError("give a question, or the nodes that the model's own question is about")
        if sum(len(exchange.question + exchange.answer) for exchange in self.history) > limits.MAX_QUESTION_CHARACTERS:
            raise ValueError(f"the history has more than {limits.MAX_QUESTION_CHARACTERS:,} characters")
        return self

    def to_parameters(self) -> AskParameters:
        history = [
            turn
            for exchange in self.history
            for turn in (ChatTurn("User", exchange.question, exchange.about), ChatTurn("Assistant", exchange.answer))
            if turn.text.strip() or turn.about
        ]
        return self._build_parameters(self.question, self.max_new_tokens, history=history)


class EmbedBody(Body):
    nodes: Annotated[list[Id], Field(min_length=1, max_length=limits.MAX_EMBEDDED_NODES), OneOrMore]


class SearchQuery(BaseModel, extra="forbid"):
    text: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=limits.MAX_NAME_CHARACTERS)]


class NeighborsQuery(BaseModel, extra="forbid"):
    id: Name
    offset: Annotated[int, Field(ge=0, lt=2**31)] = 0


Parsed = TypeVar("Parsed", bound=BaseModel)


def read_query(request: Request, schema: type[Parsed]) -> Parsed:
    """Parse the URL's query parameters. Raises `HttpError` 400."""
    try:
        return schema.model_validate(dict(request.query_params))
    except ValidationError as error:
        raise _describe_invalid_field(error) from error


async def read_body(request: Request, schema: type[Parsed]) -> Parsed:
    """Parse the body as JSON, whatever its Content-Type. Raises `HttpError` 400, 408 or 413."""
    too_large = HttpError(413, f"the body is larger than the limit of {limits.MAX_BODY_BYTES:,} bytes")
    if int(request.headers.get("content-length", 0)) > limits.MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(limits.BODY_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limits.MAX_BODY_BYTES:
                    raise too_large
        return schema.model_validate_json(body)
    except (TimeoutError, ClientDisconnect) as error:
        raise HttpError(408, f"the body did not arrive within {limits.BODY_TIMEOUT_SECONDS:g} seconds") from error
    except ValidationError as error:
        raise _describe_invalid_field(error) from error


def _describe_invalid_field(error: ValidationError) -> HttpError:
    details = error.errors()[0]
    param = ".".join(map(str, details["loc"]))[:100]
    reason = "not supported" if details["type"] == "extra_forbidden" else details["msg"].removeprefix("Value error, ")
    return HttpError(400, f"{param or 'the body'}: {reason}", param or None)
