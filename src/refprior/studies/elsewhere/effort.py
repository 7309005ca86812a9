"""How precisely a grid is studied, and where the work runs."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from refprior.engines.protocol import Sampling
from refprior.numerics.parallel import Outcome
from refprior.numerics.progress import Job, Progress
from refprior.numerics.spreading import spread_map

# Of the work that is left. How many steps there are depends on the errors that they reach.
_STEP = 0.3


@dataclass(frozen=True)
class Effort:
    """The settings of `look_elsewhere`.

    Attributes
    ----------
    toys
        A fixed number; or None, to go on until Z has the standard error ``tolerance``.
    """

    toys: int | None
    tolerance: float
    seed: int
    workers: int | None
    executor: Any
    job: Job

    def sampling(self, growth: float = 1.0) -> Sampling:
        """For a point's own test, with so many times the toys. The default tolerances of the two agree."""
        return Sampling(min(Sampling.tolerance * (self.tolerance / 0.05) ** 2 / growth, 0.5), self.seed, 1)

    def step(self) -> Progress:
        """What the next step reports its progress to."""
        return self.job.step(_STEP) or (lambda description, fraction: None)

    def map(
        self, function: Callable[[int], Outcome], items: Sequence[int], description: str
    ) -> list[Outcome]:
        """The function's values in order. It may be pickled, so it must not refer to this object."""
        progress = functools.partial(self.step(), description)
        return spread_map(function, items, self.workers, self.executor, progress)
