"""A query model behind an OpenAI-compatible chat server."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any
from urllib.parse import unquote, urlsplit

import requests

from gofa.errors import GofaError
from gofa.query.answering import Completion, QueryModel
from gofa.query.prompt import QueryPrompt

API_KEY_VARIABLE = "GOFA_QUERY_API_KEY"
_TIMEOUT = (10, 300)  # seconds to connect, and to wait for the reply
_MAX_CONCURRENT_REQUESTS = 8
_MAX_REPLY_TOKENS = 2048  # a reasoning model spends most of them before the query


def is_endpoint(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


class EndpointQueryModel(QueryModel):
    """`address` is the server's base URL, followed by `#MODEL` unless it serves a single model.

    Redirects are not followed, and the only credential sent is `API_KEY_VARIABLE`, never a provider's default key.
    """

    def __init__(self, address: str) -> None:
        try:
            url = urlsplit(address)
        except ValueError as error:
            raise GofaError(f"the query model's address is not a valid URL: {error}") from error
        if not url.hostname or url.username or url.password or url.query:
            raise GofaError(
                f"the query model's address must be http(s)://HOST/PATH#MODEL; put a key in {API_KEY_VARIABLE}"
            )
        path = url.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        self.name, self._base_url = address, f"{url.scheme}://{url.netloc}{path}"
        self._model_name, self._has_logprobs = unquote(url.fragment), True

    @cached_property
    def model_name(self) -> str:
        if self._model_name:
            return self._model_name
        reply = self._send("models")
        try:
            names = [str(model["id"]) for model in reply["data"]]
        except (LookupError, TypeError) as error:
            raise GofaError(f"{self._base_url}/models did not return a list of models") from error
        if len(names) != 1:
            raise GofaError(f"name a model, as in {self._base_url}#MODEL; the server has {', '.join(names):.300}")
        return names[0]

    def complete(self, prompts: Sequence[QueryPrompt], temperature: float = 0.0) -> list[Completion]:
        if not prompts:
            return []
        settings = {"model": self.model_name, "temperature": temperature, "max_tokens": _MAX_REPLY_TOKENS}
        with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as pool:
            return [*pool.map(partial(self._complete_prompt, settings), prompts)]

    def _complete_prompt(self, settings: dict[str, Any], prompt: QueryPrompt) -> Completion:
        body = settings | {"messages": [{"role": "user", "content": prompt.prefix + prompt.question}]}
        asks_logprobs = self._has_logprobs
        try:
            reply = self._send("chat/completions", body | ({"logprobs": True} if asks_logprobs else {}))
        except GofaError as error:
            if not asks_logprobs or "logprobs" not in str(error):
                raise
            self._has_logprobs = False
            reply = self._send("chat/completions", body)
        try:
            choice = reply["choices"][0]
            tokens = (choice.get("logprobs") or {}).get("content") or []
            text, is_truncated = str(choice["message"]["content"] or ""), choice.get("finish_reason") == "length"
            return Completion(text, _select_query_logprobs(tokens), is_truncated)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise GofaError(f"{self._base_url} did not return a chat completion: {reply!r:.200}") from error

    def _send(self, path: str, body: dict[str, Any] | None = None) -> Any:
        url = f"{self._base_url}/{path}"
        try:
            response = requests.request(
                "GET" if body is None else "POST",
                url,
                json=body,
                auth=_authorize,
                timeout=_TIMEOUT,
                allow_redirects=False,
            )
            if response.status_code != 200:
                raise GofaError(f"the query model at {url} returned {response.status_code}: {response.text:.300}")
            return response.json()
        except requests.RequestException as error:
            raise GofaError(f"cannot get a reply from the query model at {url}: {error}") from error


def _authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
    if key := os.environ.get(API_KEY_VARIABLE):
        request.headers["Authorization"] = f"Bearer {key.strip()}"
    return request


def _select_query_logprobs(tokens: list[dict[str, Any]]) -> list[float] | None:
    """Return the log-probabilities of the tokens inside the reply's code block, or of all if it has none."""
    text = "".join(token["token"] for token in tokens)
    sql = Completion(text).sql
    start, position, selected = text.rfind(sql), 0, []
    for token in tokens:
        position += len(token["token"])
        if position > start and position - len(token["token"]) < start + len(sql):
            selected.append(float(token["logprob"]))
    return selected or None
