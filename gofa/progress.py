"""Progress reporting for long commands: a bar on a terminal, and log lines otherwise."""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

logger = logging.getLogger(__name__)
Item = TypeVar("Item")

DISPLAY_DELAY_SECONDS = 2.0  # work that ends sooner shows nothing
BAR_REFRESH_SECONDS, MAX_LOG_INTERVAL_SECONDS = 0.5, 60.0
MIN_SCALED_COUNT = 100_000  # counts such as 1.2M

# A data loader worker forked during a write would inherit the standard error lock and deadlock.
_output_lock = threading.Lock()
os.register_at_fork(
    before=_output_lock.acquire, after_in_parent=_output_lock.release, after_in_child=_output_lock.release
)


@dataclass
class ProgressMeter:
    """A counter that the caller increments. A background thread displays it, even while it does not change."""

    description: str
    total: int | None = None
    unit: str = ""
    initial: int = 0
    note: str = ""

    def __post_init__(self) -> None:
        self.count, self._start = self.initial, time.monotonic()

    def update(self, count: int = 1) -> None:
        self.count += count

    def format_line(self, width: int | None = None) -> str:
        """Format the count, rate and elapsed time. With a `width` in characters, the line includes a bar."""
        elapsed = time.monotonic() - self._start
        if not self.unit and self.total is None:
            layout = "{desc} [{elapsed}{postfix}]"
        elif not self.total or self.count > self.total:
            layout = "{desc}: {n_fmt}{unit} [{elapsed}, {rate_noinv_fmt}{postfix}]"
        else:
            layout = "{desc}: {percentage:.0f}%" + ("|{bar}|" if width else "")
            layout += " {n_fmt}/{total_fmt} [{elapsed}<{remaining}, {rate_noinv_fmt}{postfix}]"
        is_large = max(self.count, self.total or 0) >= MIN_SCALED_COUNT
        return tqdm.format_meter(
            self.count, self.total or 0, elapsed, width, self.description, unit=f" {self.unit}", unit_scale=is_large,
            bar_format=layout, postfix=self.note, initial=self.initial,
        )  # fmt: skip


@contextmanager
def show_progress(
    description: str, total: int | None = None, unit: str = "", initial: int = 0, *, is_long: bool = False
) -> Iterator[ProgressMeter]:
    """Yield a meter that rank 0 displays on standard error. Without `total` and `unit`, it shows elapsed time only.

    `is_long` logs `description` immediately instead of after `DISPLAY_DELAY_SECONDS`.
    """
    meter, stop_event = ProgressMeter(description, total, unit, initial), threading.Event()
    if os.environ.get("RANK", "0") != "0":
        yield meter
        return
    if is_long:
        logger.info("%s", description)
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    thread = threading.Thread(target=_draw_bar if is_terminal else _log_progress, args=(meter, stop_event), daemon=True)
    with ExitStack() as stack:
        if is_terminal and logging.root.handlers and threading.current_thread() is threading.main_thread():
            stack.enter_context(logging_redirect_tqdm())
        thread.start()
        try:
            yield meter
        finally:
            stop_event.set()
            thread.join()


def track_progress(items: Iterable[Item], description: str, unit: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items` under a progress meter. `total` is used if `items` has no length."""
    with show_progress(description, len(items) if isinstance(items, Sized) else total, unit) as meter:
        for item in items:
            yield item
            meter.update()


def _draw_bar(meter: ProgressMeter, stop_event: threading.Event) -> None:
    if stop_event.wait(DISPLAY_DELAY_SECONDS):
        return
    with tqdm(bar_format="{desc}", leave=False, dynamic_ncols=True) as bar:
        while not stop_event.is_set():
            with _output_lock:
                bar.set_description_str(meter.format_line(bar.format_dict["ncols"]))
            stop_event.wait(BAR_REFRESH_SECONDS)


def _log_progress(meter: ProgressMeter, stop_event: threading.Event) -> None:
    interval = DISPLAY_DELAY_SECONDS
    while not stop_event.wait(interval):
        with _output_lock:
            logger.info("%s", meter.format_line())
        interval = min(2 * interval, MAX_LOG_INTERVAL_SECONDS)
