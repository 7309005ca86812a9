"""One measure of progress for a job of several steps."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, float], None]


class Job:
    """Turns the fractions of its steps into one of the whole, which never falls.

    A step is given its share of what is left, so the later ones need not be known yet.
    """

    def __init__(self, progress: Progress | None) -> None:
        self._progress, self._allotted, self._reached = progress, 0.0, 0.0

    def step(self, share: float) -> Progress | None:
        """What the next step reports to; None if nobody listens."""
        if (progress := self._progress) is None:
            return None
        start, length = self._allotted, share * (1 - self._allotted)
        self._allotted += length

        def report(description: str, fraction: float) -> None:
            self._reached = max(self._reached, start + length * fraction)
            progress(description, self._reached)

        return report
