"""A query model that runs in this process."""

import re
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gofa.errors import GofaError
from gofa.query.answering import MAX_QUERY_TOKENS, Completion, QueryModel
from gofa.query.prompt import REPLY_START, QueryPrompt
from gofa.query.requests import QueryRequest

if TYPE_CHECKING:
    import torch

    from gofa.model.base import BaseDecoder

MAX_BATCH_ROWS = 48


class LocalQueryModel(QueryModel):
    """`load_decoder` is called on first use. A decoder that was tuned answers only on its `tuned_graphs`."""

    def __init__(self, name: str, load_decoder: Callable[[], "BaseDecoder"], tuned_graphs: Sequence[str] = ()) -> None:
        self.name, self._load_decoder, self._tuned_graphs = name, load_decoder, tuned_graphs
        self._decoder: BaseDecoder | None = None
        self._loading_lock = threading.Lock()
        self._num_sampled_batches = 0

    @property
    def decoder(self) -> "BaseDecoder":
        with self._loading_lock:
            if self._decoder is None:
                self._decoder = self._load_decoder()
            return self._decoder

    def can_answer(self, request: QueryRequest) -> bool:
        is_known_graph = not self._tuned_graphs or any(map(request.graph.has_version, self._tuned_graphs))
        return is_known_graph and super().can_answer(request)

    def complete(self, prompts: Sequence[QueryPrompt], temperature: float = 0.0) -> list[Completion]:
        if not prompts:
            return []
        from gofa.model.decoding.shared_prefix import Continuation, generate_continuations

        decoder, tokenizer = self.decoder, self.decoder.sample_tokenizer
        before, after, rows = tokenizer.format.before_question, tokenizer.format.after_question, []
        for prompt in prompts:
            prefix, question, start = tokenizer.encode_texts([prompt.prefix, prompt.question, REPLY_START])
            rows.append(Continuation((*before, *prefix), (*question, *after, *start)))
        # A row that does not fit the backbone stays unfinished, which makes it a refusal.
        room = decoder.backbone.max_positions - MAX_QUERY_TOKENS
        fitting = sorted((row for row in rows if len(row.prefix) + len(row.prompt) <= room), key=lambda row: row.prefix)
        for first in range(0, len(fitting), MAX_BATCH_ROWS):
            self._num_sampled_batches += bool(temperature)
            generate_continuations(
                decoder.prefix_cache,
                fitting[first : first + MAX_BATCH_ROWS],
                MAX_QUERY_TOKENS,
                decoder.stop_tokens,
                lambda tokens: _is_complete_query(tokenizer.decode_tokens(tokens)),
                temperature,
                seed=self._num_sampled_batches,
            )
        return [
            Completion(REPLY_START + tokenizer.decode_tokens(row.tokens), row.log_probabilities, not row.is_finished)
            for row in rows
        ]


def _is_complete_query(text: str) -> bool:
    """Whether `text` has a semicolon or a closing code fence outside its string literals."""
    return bool(re.search(";|```", re.sub(r"'[^']*('|\Z)", "", text)))


def check_model_exists(name: str) -> None:
    """Raise `GofaError` unless `name` is a directory or a Hub repository with a model's config.json."""
    from huggingface_hub import hf_hub_download

    if name.startswith("random:") or (Path(name).expanduser() / "config.json").is_file():
        return
    try:
        hf_hub_download(name, "config.json")
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise GofaError(f"the query model {name!r} is not a chat model or an http(s) address: {reason}") from error


def load_plain_decoder(name: str, device: "torch.device | None") -> "BaseDecoder":
    from gofa.kernels.devices import select_device, select_dtype
    from gofa.model.backbone.loading import load_backbone
    from gofa.model.base import PlainBackbone
    from gofa.model.batching.prompt_format import derive_prompt_format
    from gofa.model.batching.tokenizing import SampleTokenizer
    from gofa.model.config import GofaConfig

    device = select_device(device)
    backbone = load_backbone(name, None, select_dtype("auto", device), device, "auto")
    prompt_format = derive_prompt_format(backbone.tokenizer)
    return PlainBackbone(
        backbone, SampleTokenizer(backbone.tokenizer, prompt_format, GofaConfig(name), backbone.max_positions)
    )
