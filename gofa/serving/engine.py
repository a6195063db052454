"""The server's model thread, which batches the jobs of all clients.

Each step accepts new jobs, answers those that need no generation, and decodes one token for every running answer. A
job therefore waits for one step, not for another job's whole answer. SQL queries run in worker threads.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import torch

from gofa.api.gofa import Gofa
from gofa.errors import GofaError
from gofa.graphs import Graph
from gofa.inference.answers import build_answers, get_final_prefix
from gofa.inference.prediction import Method, PredictionConfig, needs_generation, runs_decoder, select_method
from gofa.inference.requests import PreparedRequest
from gofa.model.batching.tokenized import TokenizedSample
from gofa.model.decoding.continuous_batching import ContinuousBatcher, round_up_row_count
from gofa.serving.access import HttpError
from gofa.serving.conversation import Resolution, add_transcript
from gofa.serving.jobs import AskParameters, EmbedParameters, JobResult, ServingJob
from gofa.serving.limits import DEFAULT_MAX_BATCH, DEFAULT_MAX_QUEUE
from gofa.serving.sampling import TokenSampler
from gofa.serving.served_graph import GraphVersions, ServedGraph
from gofa.serving.streaming import TextStreamer, truncate_at_stop
from gofa.serving.subgraphs import build_page_fields

logger = logging.getLogger(__name__)
NODES_PER_STEP = 32
NUM_QUERY_THREADS = 4
SHUTDOWN_MESSAGE = "the server is shutting down"


@dataclass(eq=False)
class _QuestionState:
    """A question job with its sample and the `tokens` generated so far."""

    job: ServingJob
    parameters: AskParameters
    served_graph: ServedGraph
    resolution: Resolution
    request: PreparedRequest
    tokenized: TokenizedSample
    streamer: TextStreamer
    num_prompt_tokens: int
    max_new_tokens: int
    tokens: list[int] = field(default_factory=list)


@dataclass(eq=False)
class _EmbeddingState:
    job: ServingJob
    graph: Graph
    ids: Sequence[str]
    vectors: list[list[float]] = field(default_factory=list)


Item = TypeVar("Item", _QuestionState, _EmbeddingState)


def _drop_abandoned(items: list[Item]) -> list[Item]:
    return [item for item in items if not item.job.is_abandoned]


class ServingEngine:
    """`settings` are keywords of `Gofa.ask`, such as `hops`. `max_queue` counts waiting and running jobs.

    `query_model` names the model that writes SQL, as in `Gofa.ask`.
    """

    def __init__(
        self,
        model: Gofa,
        graph: Graph,
        settings: dict[str, Any] | None = None,
        max_batch: int = DEFAULT_MAX_BATCH,
        max_queue: int = DEFAULT_MAX_QUEUE,
        query_model: str | None = None,
    ) -> None:
        self.model, self.settings = model, settings or {}
        self.max_batch, self.max_queue = max_batch, max_queue
        self.graph_versions = GraphVersions(ServedGraph(model, graph, self.settings))
        self._config = PredictionConfig.from_options(model, query_model)
        self._query_threads = ThreadPoolExecutor(NUM_QUERY_THREADS, "gofa-query")
        self._decoder = model.active_decoder
        self._max_cache_tokens = self._decoder.max_kv_cache_tokens
        self._batcher = self._create_batcher()
        self._condition = threading.Condition()  # guards the next four attributes
        self._new_jobs: dict[ServingJob, None] = {}
        self._open_jobs: set[ServingJob] = set()
        self._is_running = False
        self._is_closed = False
        self._waiting: list[_QuestionState] = []
        self._decoding: list[_QuestionState] = []
        self._embedding: list[_EmbeddingState] = []

    def warm_up(self) -> None:
        """Load the encoders and build the indexes, so that the first request does not wait for them."""
        served_graph = self.graph_versions.get_latest()
        question = f"Describe {served_graph.graph.node_texts([0])[0][:60]}"
        with suppress(GofaError):
            served_graph.conversations.find_named_nodes(question)
            (parsed,) = served_graph.request_builder.build_questions(question, None, None, None)
            request = served_graph.request_builder.build_request(parsed).prepare(seed=0)
            self._decoder.generate([request.sample], 1)

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._run, name="gofa-engine")
        self._is_running = True
        thread.start()
        try:
            yield
        finally:
            with self._condition:
                self._is_running = False
                self._condition.notify()
            thread.join()
            self._query_threads.shutdown(cancel_futures=True)

    @property
    def num_open(self) -> int:
        return len(self._open_jobs)

    def submit(self, job: ServingJob) -> None:
        """Raises `HttpError` 429 if the queue is full, and 503 after `close`."""
        with self._condition:
            if self._is_closed:
                raise HttpError(503, SHUTDOWN_MESSAGE)
            if len(self._open_jobs) >= self.max_queue:
                raise HttpError(429, f"{self.max_queue} requests are waiting or being answered; try again shortly")
            self._open_jobs.add(job)
            self._new_jobs[job] = None
            self._condition.notify()

    def abandon(self, job: ServingJob) -> None:
        """Free the queue slot of `job` now. Its computation stops at the end of the current step."""
        with self._condition:
            job.is_abandoned = True
            self._new_jobs.pop(job, None)
            self._open_jobs.discard(job)

    def close(self) -> None:
        """Fail every open job and every later one with 503, without waiting for the current step."""
        with self._condition:
            self._is_closed = True
            for job in list(self._open_jobs):
                self.abandon(job)
                job.send(HttpError(503, SHUTDOWN_MESSAGE))

    def _run(self) -> None:
        while self._wait_for_work():
            immediate = _drop_abandoned(self._accept_new_jobs())
            self._waiting, self._embedding = _drop_abandoned(self._waiting), _drop_abandoned(self._embedding)
            self._run_isolating_failures(self._send_answers, immediate)
            self._run_isolating_failures(self._embed_nodes, self._embedding[:NODES_PER_STEP])
            self._run_isolating_failures(self._start_decoding, self._admit_waiting())
            self._run_decoding_step()

    def _wait_for_work(self) -> bool:
        with self._condition:
            self._condition.wait_for(
                lambda: not self._is_running or self._new_jobs or self._waiting or self._decoding or self._embedding
            )
            return self._is_running

    def _accept_new_jobs(self) -> list[_QuestionState]:
        """Prepare up to `max_batch` new jobs. Returns the questions that need no generation."""
        immediate: list[_QuestionState] = []
        for job in islice(iter(self._pop_new_job, None), self.max_batch):
            try:
                served_graph = self.graph_versions.get_latest()
                if isinstance(job.parameters, EmbedParameters):
                    served_graph.graph.node_indices(job.parameters.nodes)
                    self._embedding.append(_EmbeddingState(job, served_graph.graph, job.parameters.nodes))
                    continue
                question = self._prepare_question(job, job.parameters, served_graph)
                if select_method(self.model, question.request.target, self._config) is Method.QUERY:
                    self._query_threads.submit(self._answer_by_query, question)
                elif needs_generation(self.model, question.request.target, self._config):
                    self._waiting.append(question)
                else:
                    immediate.append(question)
            except Exception as error:
                self._finish_job(job, error)
        return immediate

    def _pop_new_job(self) -> ServingJob | None:
        with self._condition:
            if job := next(iter(self._new_jobs), None):
                del self._new_jobs[job]
            return job

    def _prepare_question(
        self, job: ServingJob, parameters: AskParameters, served_graph: ServedGraph
    ) -> _QuestionState:
        history, conversations = parameters.history, served_graph.conversations
        (question,) = served_graph.request_builder.build_questions(
            parameters.question, parameters.about, parameters.choices, parameters.part
        )
        resolution = conversations.resolve_question(question, history)
        unprepared = conversations.build_request(resolution, history)
        request = unprepared.prepare(parameters.seed)
        if history and question.question and runs_decoder(self.model, request.target, self._config):
            request = add_transcript(unprepared, history, question.question).prepare(parameters.seed)
        tokenized = self._decoder.tokenize(request.sample, "nothing")
        length = len(tokenized.targets[0].opening) + len(tokenized.targets[0].context)
        max_new_tokens = min(parameters.max_new_tokens, self.model.backbone.max_positions - length + 1)
        ids = dict(zip(request.draft.tags, request.draft.ids, strict=True))
        streamer = TextStreamer(ids, parameters.stops, partial(get_final_prefix, request))
        return _QuestionState(
            job, parameters, served_graph, resolution, request, tokenized, streamer, length, max_new_tokens
        )

    def _answer_by_query(self, question: _QuestionState) -> None:
        self._run_isolating_failures(self._send_answers, _drop_abandoned([question]))

    def _run_isolating_failures(self, work: Callable[[list[Item]], None], items: list[Item]) -> None:
        """Call `work` on `items`. If it raises, retry them one by one, so that only the faulty job fails."""
        if not items:
            return
        try:
            work(items)
        except Exception as error:
            if len(items) == 1:
                self._finish_job(items[0].job, error)
            for item in items:
                self._run_isolating_failures(work, [item] if item.job in self._open_jobs else [])

    def _finish_job(self, job: ServingJob, outcome: JobResult | Exception) -> None:
        if isinstance(outcome, Exception) and not isinstance(outcome, GofaError):
            logger.error("A request failed", exc_info=outcome)
        self.abandon(job)
        job.send(outcome)

    def _send_answers(self, questions: list[_QuestionState], is_truncated: bool = False) -> None:
        generated = {(row, 0): question.streamer.text for row, question in enumerate(questions)}
        answers = build_answers(self.model, [question.request for question in questions], self._config, generated)
        for question, answer in zip(questions, answers, strict=True):
            parameters, resolution = question.parameters, question.resolution
            text, resolved_text = truncate_at_stop(str(answer), parameters.stops), resolution.question.question
            fields = answer.to_dict() | {"question": parameters.question or "", "answer": text}
            if is_truncated:
                fields["is_truncated"] = True
            if resolution.is_rewritten:
                fields |= {"resolved_question": resolved_text, "is_reference_ambiguous": resolution.is_guess}
            if parameters.includes_graph:
                named_nodes = question.served_graph.conversations.find_named_nodes(resolved_text)
                fields |= build_page_fields(answer, question.request, named_nodes)
            unsent_text = question.streamer.take_remainder(text)
            result = JobResult(fields, unsent_text, question.num_prompt_tokens, len(question.tokens))
            self._finish_job(question.job, result)

    def _embed_nodes(self, jobs: list[_EmbeddingState]) -> None:
        """Embed up to `NODES_PER_STEP` nodes, divided equally among the `jobs` on the oldest graph version."""
        graph = jobs[0].graph
        jobs = [state for state in jobs if state.graph is graph]
        shares = [state.ids[len(state.vectors) :][: NODES_PER_STEP // len(jobs)] for state in jobs]
        settings: dict[str, Any] = {key: self.settings.get(key) for key in ("hops", "nodes_per_hop")}
        vectors = self.model.embed(graph, [node for share in shares for node in share], **settings)
        for state, rows in zip(jobs, vectors.split([*map(len, shares)]), strict=True):
            state.vectors += rows.tolist()
            if len(state.vectors) == len(state.ids):
                self._finish_job(state.job, JobResult({"nodes": state.ids, "vectors": state.vectors}))

    def _admit_waiting(self) -> list[_QuestionState]:
        """Pop waiting questions in FIFO order, while `max_batch` and the KV cache have room for them."""
        admitted: list[_QuestionState] = []
        while self._waiting and len(rows := [*self._decoding, *admitted, self._waiting[0]]) <= self.max_batch:
            size = round_up_row_count(len(rows)) * max(state.num_prompt_tokens + state.max_new_tokens for state in rows)
            if len(rows) > 1 and size > self._max_cache_tokens:
                break
            admitted.append(self._waiting.pop(0))
        return admitted

    def _start_decoding(self, questions: list[_QuestionState]) -> None:
        samples = [state.tokenized for state in questions]
        # Batched prefill changes rounding, which is negligible only in float32.
        backbone = self.model.backbone
        is_low_precision = backbone.quantization in ("int8", "fp8") or backbone.dtype != torch.float32
        batches = [[sample] for sample in samples] if is_low_precision and backbone.device.type == "cpu" else [samples]
        with self._decoder.inference_mode():
            prefixes = [prefix for batch in batches for prefix in self._decoder.prefill_prompts(batch)]
        for question, prefix in zip(questions, prefixes, strict=True):
            sampling = question.parameters.sampling
            self._batcher.add(question, prefix, TokenSampler(sampling) if sampling else None)
        self._decoding += questions

    def _run_decoding_step(self) -> None:
        for question in [state for state in self._decoding if state.job.is_abandoned]:
            self._stop_decoding(question)
        try:
            for question, token in self._batcher.step().items() if self._decoding else ():
                self._add_token(question, token)
        except Exception as error:  # e.g. out of memory, after which the KV cache is in an unknown state
            for question in self._decoding:
                self._finish_job(question.job, error)
            self._decoding, self._batcher = [], self._create_batcher()

    def _add_token(self, question: _QuestionState, token: int) -> None:
        streamer, is_complete = question.streamer, token in self._decoder.stop_tokens
        if not is_complete:
            question.tokens.append(token)
            streamer.update(self._decoder.decode_tokens(question.tokens))
            is_complete = streamer.is_stopped
        if is_complete or len(question.tokens) == question.max_new_tokens:
            self._stop_decoding(question)
            self._run_isolating_failures(partial(self._send_answers, is_truncated=not is_complete), [question])
        elif question.parameters.is_streamed and (chunk := streamer.take_stable_text()):
            question.job.send(chunk)

    def _stop_decoding(self, question: _QuestionState) -> None:
        self._decoding.remove(question)
        self._batcher.remove(question)

    def _create_batcher(self) -> ContinuousBatcher[_QuestionState]:
        return ContinuousBatcher(self._decoder.backbone, self._decoder.prefix_cache.adapter)
