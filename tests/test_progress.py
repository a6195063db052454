import io
import logging
import sys
import time

import pytest

from gofa import progress
from gofa.progress import ProgressMeter, show_progress, track_progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def wait_for_text(text, read):
    deadline = time.monotonic() + 30
    while text not in read():
        assert time.monotonic() < deadline, read()
        time.sleep(0.005)


@pytest.fixture
def short_delay(monkeypatch, caplog):
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", 0.001)
    caplog.set_level(logging.INFO, "gofa")


def test_show_progress_without_terminal_logs_counts(short_delay, caplog):
    with show_progress("Scoring", 10, "questions", initial=2) as meter:
        wait_for_text("Scoring: 20% 2/10 [", lambda: caplog.text)
        meter.update(3)
        meter.note = "loss 1.5"
        wait_for_text("questions/s, loss 1.5]", lambda: caplog.text)
    assert "Scoring: 50% 5/10 [" in caplog.messages[-1]


def test_show_progress_on_terminal_draws_bar(short_delay, caplog, monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with show_progress("Scoring", 10, "questions", initial=5):
        wait_for_text("\rScoring: 50%", terminal.getvalue)
    assert not caplog.messages


def test_show_progress_other_rank_is_silent(short_delay, caplog, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    with show_progress("Scoring"):
        time.sleep(0.05)
    assert not caplog.messages


def test_track_progress_short_task_is_silent(caplog):
    caplog.set_level(logging.INFO, "gofa")
    assert list(track_progress("abc", "Reading", "letters")) == ["a", "b", "c"]
    assert not caplog.messages


def test_format_line_without_total_keeps_braces():
    assert ProgressMeter("Loading {x}").format_line() == "Loading {x} [00:00]"
    assert (
        ProgressMeter("Reading", unit="rows", initial=1_200_000)
        .format_line()
        .startswith("Reading: 1.20M rows [00:00, ")
    )
