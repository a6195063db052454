"""The optimization loop shared by all stages and engines. It is independent of the model being trained."""

import logging
import math
import signal
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from torch import Tensor, nn

from gofa.checkpoints.format import Checkpoint
from gofa.checkpoints.runs import get_checkpoint_directory, list_saved_steps
from gofa.distributed import initialize_ranks, run_on_main_rank
from gofa.errors import GofaError
from gofa.progress import ProgressMeter, show_progress
from gofa.resumable import Record
from gofa.training.engine import OptimizerEngine, create_accelerator, get_zero_stage
from gofa.training.recipe import Recipe
from gofa.training.resumption import build_run_settings, check_same_run
from gofa.training.run_directory import METRICS_FILE, VALIDATION_FILE, RunDirectory, TrainingProgress, read_state
from gofa.training.schedule import compute_learning_rate, select_best_validation

logger = logging.getLogger(__name__)


class TrainingInterrupted(SystemExit):
    """SIGINT or SIGTERM ended the run after a checkpoint was saved."""


@dataclass
class RankStepOutput:
    """One rank's result for a step, after it has accumulated the gradient of its summed loss.

    `losses`, `[tasks]`, holds each task's loss sum and `counts` its number of terms, such as answer tokens.
    `num_skipped` covers all ranks. Only the main rank's `metrics` are logged. `num_averaged` is the number of terms
    in the gradient, if it differs from the total of `counts`.
    """

    losses: Tensor
    counts: dict[str, int]
    num_skipped: int = 0
    num_cut_texts: int = 0
    metrics: dict[str, float] = field(default_factory=dict)
    num_averaged: int | None = None


class BaseTrainer(ABC):
    """A subclass calls `check_identity`, builds its model (from `resume_directory`, if set), then `start_engine`."""

    has_validation: bool

    def __init__(self, recipe: Recipe, stage: str) -> None:
        self._start_time = time.perf_counter()
        self.recipe, self.stage, self.ranks = recipe, stage, initialize_ranks()
        self.run_directory = RunDirectory(Path(recipe.output_dir))
        self._stored_header = self.run_directory.read_header()
        self.resume_directory = self.run_directory.find_last_checkpoint()
        if self.run_directory.has_final_model and not self.resume_directory:
            raise GofaError(f"{self.run_directory.path} holds a finished run, without a checkpoint to resume from")
        self._signal_number = 0
        self._validations: list[Record] = []
        self._seconds_left, self._step_seconds = math.inf, 0.0
        self._latest_seconds = {"validation": 0.0, "saving": 0.0}

    @abstractmethod
    def load_steps(self, steps: range) -> Generator[Any, None, None]:
        """Yield this rank's input for each of `steps`."""

    @abstractmethod
    def accumulate_gradients(self, step: Any) -> RankStepOutput:
        """Run the forward and backward passes without collectives. An exception saves the run and stops all ranks."""

    @abstractmethod
    def validate(self) -> dict[str, float]:
        """Return `"<task>/<metric>"` values. It is called on every rank, and all must return the same values."""

    @abstractmethod
    def to_checkpoint(self, master_weights: dict[str, Tensor]) -> Checkpoint:
        """Return the model's checkpoint, with the float32 `master_weights` as its trained weights."""

    def finalize_checkpoint(self, checkpoint: Checkpoint) -> Checkpoint:
        """Turn the last or best `checkpoint`, whose weights are loaded, into the final model. Main rank only."""
        return checkpoint

    def describe_launch(self) -> Record:
        """Return additional fields for `launch` in run.json."""
        return {}

    def check_identity(self, protocols: Sequence[Record], initial_digest: str | None) -> None:
        """Raise `GofaError` if the output directory holds a run with another recipe, data or initial model.

        `protocols` describe the data sources. `initial_digest` is None if there is no `init_from` or it was deleted.
        """
        if initial_digest is None and self._stored_header and self.recipe.init_from:  # deleted, so compare the names
            initial_digest = self._stored_header["recipe"].get("starting_model")
            if self.recipe.init_from != self._stored_header["recipe"].get("init_from"):
                raise GofaError(f"init_from is {self.recipe.init_from}, and there is no such model")
        self._settings = build_run_settings(self.recipe, self.stage, protocols, initial_digest)
        self.resumption = check_same_run(self.run_directory.path, self._stored_header, self._settings)

    def start_engine(self, weights: dict[str, nn.Parameter], initial_weights: Mapping[str, Tensor]) -> None:
        """Create the optimizer for `weights` and restore its state. Load the backbone first, or ZeRO-3 shards it."""
        recipe, resumed = self.recipe, self.resume_directory
        if (recipe.keep_best or recipe.patience) and not self.has_validation:
            raise GofaError("keep_best and patience need samples to validate on, and there are none")
        moments, self.progress = read_state(resumed, weights) if resumed else ({}, TrainingProgress())
        step = self.progress.step
        if recipe.max_steps is not None and step > recipe.max_steps:
            raise GofaError(f"max_steps is {recipe.max_steps}, but {self.run_directory.path} is at step {step}")
        self._start_time -= self.progress.wall_seconds
        self._saved_step = step if resumed else None
        self.accelerator = create_accelerator(recipe, self.ranks.device)
        self.engine = OptimizerEngine(self.accelerator, recipe, weights, initial_weights)
        if resumed:
            self.engine.load_moments(moments, step)

    def run(self) -> dict[str, Any]:
        """Train to the end, write the final model to the output directory, and return the last metrics.

        Raises `TrainingInterrupted` on SIGINT or SIGTERM, and `GofaError` for a failed step, both after saving.
        """
        recipe, progress, directory = self.recipe, self.progress, self.run_directory
        try:
            self._loss, self._validations, is_finished = run_on_main_rank(self._open_run_directory)
            if not is_finished:
                with self._capture_signals():
                    with show_progress(self.stage, recipe.max_steps, "steps", progress.step) as meter:
                        self._run_steps(meter)
                    self._save_checkpoint(force=True)
            best = self._find_best_validation() if recipe.keep_best else None
            final_directory = get_checkpoint_directory(directory.path, best["step"] if best else progress.step)
            if best and best["step"] != progress.step:
                self._log_info("Keeping the model of step %d, the best by %s", best["step"], recipe.best_by)
                self.engine.load_working_weights(Checkpoint.read(final_directory).weights)
            if not is_finished:
                run_on_main_rank(
                    lambda: directory.save_final_model(self.finalize_checkpoint(Checkpoint.read(final_directory)))
                )
        finally:
            if self.ranks.is_main_process:
                directory.close()
                for tracker in self.accelerator.trackers:
                    tracker.finish()
        if progress.num_cut_texts:
            self._log_info("%s texts were truncated to max_length tokens", f"{progress.num_cut_texts:,}")
        validation = best or (self._validations[-1] if self._validations else None)
        metrics = {"loss": self._loss, "validation": validation, "output_dir": str(directory.path), **asdict(progress)}
        return metrics | ({"best_step": best["step"]} if best else {})

    def _open_run_directory(self) -> tuple[float | None, list[Record], bool]:
        """Lock the directory. Return the last loss, the logged validations, and whether the run has finished."""
        directory, recipe, step = self.run_directory, self.recipe, self.progress.step
        directory.acquire_lock()
        check_same_run(directory.path, directory.read_header(), self._settings)
        if directory.find_last_checkpoint() != self.resume_directory:
            raise GofaError(f"another run has written to {directory.path} since this one started; start it again")
        may_have_ended = step == recipe.max_steps or recipe.max_minutes or recipe.patience
        is_finished = bool(may_have_ended) and directory.has_final_model and not self.resumption.has_new_length
        if not is_finished:
            directory.archive_final_model()
        launch = {
            "num_processes": self.accelerator.num_processes,
            "engine": self.accelerator.distributed_type.value,
            "zero_stage": get_zero_stage(self.accelerator),
            **self.describe_launch(),
        }
        self._header = {"recipe": self._settings, "launch": launch}
        directory.write_header(self._header)
        self._log_info("%s", ", ".join(f"{key} {value}" for key, value in launch.items()))
        if is_finished:
            self._log_info("This run ended at step %d. To continue, raise max_steps, max_minutes or patience", step)
        elif step:
            self._log_info("Resuming from step %d%s", step, ", with the corrected data" * self.resumption.has_new_data)
        self.accelerator.init_trackers(directory.path.resolve().name)
        step_records = directory.truncate_log(METRICS_FILE, step)
        validations = directory.truncate_log(VALIDATION_FILE, step if self.resume_directory else -1)
        return step_records[-1].get("loss") if step_records else None, validations, is_finished

    def _run_steps(self, meter: ProgressMeter) -> None:
        recipe, progress = self.recipe, self.progress
        if self._finish_step(is_last=progress.step == recipe.max_steps):
            return
        with closing(self.load_steps(range(progress.step, recipe.max_steps or sys.maxsize))) as steps:
            while True:
                signal_number = self._train_step(steps)
                meter.note = f"loss {self._loss:.3f}"
                if recipe.max_minutes:
                    meter.note += f", {max(0, self._seconds_left) / 60:.1f} minutes left"
                meter.update()
                is_last = progress.step == recipe.max_steps or self._seconds_left < self._step_seconds
                if signal_number and not is_last:
                    self._save_checkpoint()
                    self._log_info("Saved step %d and stopped. The same command resumes the run.", progress.step)
                    raise TrainingInterrupted(128 + signal_number)
                if self._finish_step(is_last):
                    return

    def _finish_step(self, is_last: bool) -> bool:
        """Save and validate if either is due. Return whether the run is over."""
        recipe, step = self.recipe, self.progress.step

        def is_due(interval: int) -> bool:
            return is_last or (interval > 0 and step > 0 and step % interval == 0)

        if is_due(recipe.save_every):
            self._save_checkpoint()
        is_validated = self._validations and self._validations[-1]["step"] == step
        is_start = step == 0 and (recipe.validate_at_start or recipe.keep_best)
        if self.has_validation and (is_start or is_due(recipe.validate_every)) and not is_validated:
            self._run_validation()
        if recipe.keep_best and self._validations and self._find_best_validation()["step"] == step:
            self._save_checkpoint(force=True)
        if recipe.patience and self._validations and not is_last:
            best = select_best_validation(self._validations, recipe.best_by)
            if len(self._validations) - self._validations.index(best) > recipe.patience:
                self._log_info("Stopping early: %s has not improved since step %d", recipe.best_by, best["step"])
                return True
        return is_last

    def _train_step(self, steps: Iterator[Any]) -> int:
        """Update the weights once. Return the number of a signal that any rank has received, or 0."""
        progress, start_time = self.progress, time.perf_counter()
        output, failure = None, None
        try:
            step = next(steps)
            torch.manual_seed(hash((self.recipe.seed, progress.step, self.ranks.process_index)))
            output = self.accumulate_gradients(step)
        except Exception as error:  # re-raised below, after all ranks know of it and the previous step is saved
            failure = error
        reports: list[Record] = gather_object([self._build_rank_report(output, failure)])
        if causes := [report["failure"] for report in reports if report["failure"]]:
            self._save_checkpoint()
            run_on_main_rank(lambda: self.run_directory.write_header(self._header | {"stopped_by_a_sample": True}))
            advice = "Earlier steps are saved, and the same command resumes the run, also with corrected data"
            message = f"stopped before the update of step {progress.step + 1}: {causes[0]}. {advice}"
            raise (GofaError if isinstance(failure, GofaError | None) else RuntimeError)(message) from failure
        assert output is not None
        tasks = sorted({task for report in reports for task in report["counts"]})
        losses, counts = (
            {task: math.fsum(report[key].get(task, 0) for report in reports) for task in tasks}
            for key in ("losses", "counts")
        )
        num_terms, self._seconds_left = int(sum(counts.values())), reports[0]["seconds_left"]
        elapsed = reports[0]["seconds"]
        time_fraction = elapsed / max(elapsed + max(0, self._seconds_left), 1e-9)
        learning_rate = compute_learning_rate(self.recipe, progress.step, time_fraction)
        num_averaged = sum(report["num_averaged"] for report in reports)
        gradient_norm = self.engine.step(learning_rate, self.ranks.num_processes / max(1, num_averaged))
        progress.step += 1
        progress.num_skipped += output.num_skipped
        progress.num_cut_texts += sum(report["num_cut_texts"] for report in reports)
        progress.seconds += time.perf_counter() - start_time
        progress.wall_seconds = time.perf_counter() - self._start_time
        self._step_seconds = elapsed / max(1, progress.step - 1)
        self._loss = math.fsum(losses.values()) / max(1, num_terms)
        record = {"loss": self._loss} | {f"loss/{task}": losses[task] / counts[task] for task in tasks if counts[task]}
        record |= {"grad_norm": gradient_norm, "learning_rate": learning_rate, "answer_tokens": num_terms}
        self._log_record(METRICS_FILE, asdict(progress) | record | output.metrics)
        return max(report["signal"] for report in reports)

    def _build_rank_report(self, output: RankStepOutput | None, failure: Exception | None) -> Record:
        """Return what this rank sends to the others before an update. All ranks then use rank 0's times."""
        if output is None:
            return {"failure": str(failure) if isinstance(failure, GofaError) else repr(failure)}
        gradients = [weight.grad for weight in self.engine.working_weights.values() if weight.grad is not None]
        gradient_norm = torch.nn.utils.get_total_norm(gradients).to(output.losses)
        values = torch.cat((output.losses, gradient_norm[None])).tolist()
        elapsed = time.perf_counter() - self._start_time
        num_validations = 2 if self.recipe.keep_best else 1  # `finalize_checkpoint` may score the best weights again
        reserved_seconds = num_validations * self._latest_seconds["validation"] + 2 * self._latest_seconds["saving"]
        return {
            "failure": None if all(map(math.isfinite, values)) else "its loss or gradient is not finite",
            "losses": dict(zip(output.counts, values[:-1], strict=True)),
            "counts": output.counts,
            "num_averaged": output.num_averaged or sum(output.counts.values()),
            "num_cut_texts": output.num_cut_texts,
            "signal": self._signal_number,
            "seconds": self.progress.seconds,
            "seconds_left": 60 * (self.recipe.max_minutes or math.inf) - elapsed - reserved_seconds,
        }

    def _run_validation(self) -> None:
        step = self.progress.step
        with self._measure_duration("validation"), show_progress(f"Validating at step {step}"):
            try:
                metrics = self.validate()
            except Exception:
                if self.ranks.num_processes == 1:  # other ranks would be blocked in the validation's collectives
                    self._save_checkpoint()
                raise
        self._validations.append({"step": step, **metrics})
        self._log_record(VALIDATION_FILE, self._validations[-1])
        summary = ", ".join(f"{name} {value:.4g}" for name, value in metrics.items() if "perplexity" not in name)
        self._log_info("Validation at step %d: %s", step, summary)

    def _find_best_validation(self) -> Record:
        """Return the best validation among the steps whose weights are still in memory or on disk."""
        available_steps = {self.progress.step, *run_on_main_rank(lambda: list_saved_steps(self.run_directory.path))}
        candidates = [record for record in self._validations if record["step"] in available_steps]
        return select_best_validation(candidates or self._validations, self.recipe.best_by)

    def _save_checkpoint(self, force: bool = False) -> None:
        """Save the current step once. Step 0 is saved only with `force`."""
        if self._saved_step == self.progress.step or not (self.progress.step or force):
            return
        self.progress.wall_seconds = time.perf_counter() - self._start_time
        best_step = self._find_best_validation()["step"] if self.recipe.keep_best else None
        with self._measure_duration("saving"):
            master_weights, moments = self.engine.gather_state()

            def write_checkpoint() -> None:
                self.run_directory.save_checkpoint(self.to_checkpoint(master_weights), moments, self.progress)
                self.run_directory.prune_checkpoints(self.recipe.keep_checkpoints, best_step)

            run_on_main_rank(write_checkpoint)
        self._saved_step = self.progress.step

    def _log_record(self, file_name: str, record: Record) -> None:
        run_on_main_rank(lambda: self.run_directory.log_record(file_name, record))
        prefix = "validation/" if file_name == VALIDATION_FILE else ""
        self.accelerator.log({prefix + key: value for key, value in record.items() if key != "step"}, record["step"])

    def _log_info(self, message: str, *arguments: Any) -> None:
        if self.ranks.is_main_process:
            logger.info(message, *arguments)

    @contextmanager
    def _measure_duration(self, activity: str) -> Iterator[None]:
        """Record how long `activity` takes, so that `max_minutes` can reserve that time for its last occurrence."""
        start_time = time.perf_counter()
        yield
        self._latest_seconds[activity] = time.perf_counter() - start_time

    @contextmanager
    def _capture_signals(self) -> Iterator[None]:
        def record_signal(number: int, frame: Any) -> None:
            self._signal_number = number

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        previous_handlers = {number: signal.signal(number, record_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)
