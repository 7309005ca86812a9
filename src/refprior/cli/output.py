"""Results on standard output; progress and warnings on standard error."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import click

from refprior.errors import InputError

if TYPE_CHECKING:
    from refprior.display.report import Report
    from refprior.scans.points import Point

_BAR = 20


class Printable(Protocol):
    """A result that can be shown to people and to programs."""

    def report(self) -> Report:
        """What people are shown."""

    def as_dict(self) -> Mapping[str, Any]:
        """What programs are given."""


class Failure(click.ClickException):
    """Ends the command with 2 for bad input and 1 for anything else."""

    def __init__(self, message: str, bad_input: bool) -> None:
        super().__init__(_printable(message))
        self.exit_code = 2 if bad_input else 1  # type: ignore[misc]


class Progress:
    """One bar with the time left: a changing line on a terminal, and a line now and then in a log.

    Short runs show nothing. Unforeseen work starts its fraction again, and gets the rest of the bar.
    """

    def __init__(self, quiet: bool = False) -> None:
        self._terminal = sys.stderr.isatty()
        self._interval = 0.2 if self._terminal else 10.0
        self._due = math.inf if quiet else time.monotonic() + max(self._interval, 1.0)
        self._shown, self._filled, self._base = 0, 0.0, 0.0
        # The time and the fraction: of the latest report, and of that from which the pace is measured.
        self._latest = self._origin = (time.monotonic(), math.inf)

    def __call__(self, description: str, fraction: float) -> None:
        now = time.monotonic()
        if fraction < self._latest[1]:
            self._origin, self._base = (now, fraction), self._filled
        self._latest = now, fraction
        if now < self._due:
            return
        self._due = now + self._interval
        self._filled = min(self._base + (1 - self._base) * fraction, 0.99)
        bar = ("#" * int(_BAR * self._filled)).ljust(_BAR, "-")
        line = f"{_printable(description):.28} [{bar}] {self._filled:.0%}"
        if (gained := fraction - self._origin[1]) > 0:
            line += f", about {_duration((now - self._origin[0]) * (1 - fraction) / gained)} left"
        if self._terminal:
            click.echo("\r" + line.ljust(self._shown), err=True, nl=False)
            self._shown = len(line)
        else:
            click.echo(line, err=True)

    def clear(self) -> None:
        """Remove the line from the terminal."""
        if self._shown:
            click.echo("\r" + " " * self._shown + "\r", err=True, nl=False)
            self._shown = 0


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Console(Protocol):
    """The options that say how results are printed."""

    @property
    def json(self) -> bool:
        """Whether they are for programs."""

    @property
    def progress(self) -> Progress:
        """The line that must make way for them."""


def emit(result: Printable, settings: Console, notes: Sequence[str] = ()) -> None:
    """Print a result, with further notes on its input, as text or as JSON."""
    from dataclasses import replace

    report = result.report()
    every = list(dict.fromkeys([*notes, *report.notes]))
    show(replace(report, notes=every), {**result.as_dict(), "notes": every}, settings)


def show(report: Report, value: Any, settings: Console) -> None:
    """Print the report, or with ``--json`` the value."""
    from refprior.display.formats import json_text

    settings.progress.clear()
    click.echo(json_text(value) if settings.json else report.text())


def raise_failures(points: Sequence[Point]) -> None:
    """End the command with a failure if any point has one."""
    if failed := [point for point in points if point.failure]:
        reasons = "".join(f"\n  {point.name}: {point.failure}" for point in failed[:10])
        bad_input = all(isinstance(point.failure, InputError) for point in failed)
        raise Failure(f"{len(failed)} of {len(points)} failed:{reasons}", bad_input)


def warn(message: str) -> None:
    """Tell the user, apart from the result."""
    click.echo(f"Warning: {_printable(message)}", err=True)


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)
