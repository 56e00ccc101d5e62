"""Progress on standard error: a bar on a terminal, and an occasional line in a log."""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from refh.command import note
from refh.keywords import for_caller

_FIRST_LINE_AFTER_S = 2.0
_LINE_EVERY_S = 10.0


class Reporter:
    """Tells the user what is going on, or stays silent if it is not enabled."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled

    def note(self, text: str) -> None:
        """Write one line."""
        if self.enabled:
            note(for_caller(text))

    def warn(self, text: str) -> None:
        """Write one line of warning. If progress is not shown, issue a Python warning instead."""
        text = for_caller(text)
        if self.enabled:
            note(f"Warning: {text}")
        else:
            warnings.warn(text, stacklevel=2)

    @contextmanager
    def task(self, name: str, done: int, total: int) -> Iterator[Callable[[int], None]]:
        """Show the progress of a task of `total` steps, of which `done` are already done.

        Yields:
            The function to call with the number of steps done. What is shown never goes back.
        """
        if not (self.enabled and sys.stderr.isatty()):
            yield _ProgressLines(self, name, done=done, total=total).show
            return
        columns = (name, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "left")
        with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as bar:
            task_id = bar.add_task(name, total=total, completed=done)

            def show(steps: int) -> None:
                bar.update(task_id, completed=max(steps, bar.tasks[0].completed))

            yield show


class _ProgressLines:
    """A task's progress as lines of text, for when standard error is not a terminal."""

    def __init__(self, reporter: Reporter, name: str, done: int, total: int) -> None:
        self._reporter = reporter
        self._name = name
        self._total = total
        self._done_at_start = done
        self._most_done = done
        self._began = time.monotonic()
        self._next_line_at = self._began + _FIRST_LINE_AFTER_S

    def show(self, done: int) -> None:
        """Write a line with the time left, if one is due or the task has just ended."""
        if done <= self._most_done:
            return
        self._most_done = done
        now = time.monotonic()
        if now < self._next_line_at and done != self._total:
            return
        seconds_per_step = (now - self._began) / (done - self._done_at_start)
        left = timedelta(seconds=round(seconds_per_step * (self._total - done)))
        self._reporter.note(f"{self._name} {done}/{self._total}, {left} left")
        self._next_line_at = now + _LINE_EVERY_S
