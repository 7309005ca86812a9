"""The one driver of toys: it analyses simulated data sets, and decides how many are needed.

A pilot run fixes the size of the production run, whose toys join its own: Stein, Ann. Math. Statist. 16,
243 (1945). The error is looked at only when such a run is complete.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from refprior.engines.protocol import Engine, Sampling
from refprior.errors import ComputationError, InputError
from refprior.numerics.parallel import generator, serial_blas
from refprior.numerics.progress import Job
from refprior.numerics.spreading import spread_map

Each: TypeAlias = Callable[[Any, Sampling], Sequence[float]]
Known: TypeAlias = dict[Hashable, Sequence[float]]

FEWEST_TOYS, MOST_TOYS = 20, 1_000_000
TOY_TOLERANCE = 0.04
# For the progress bar: all the toys over a pilot's, and the share of the rest that a run of known size takes.
_AFTER_PILOT, _FORESEEN_SHARE = 3, 0.97


class Toy(NamedTuple):
    """A data set, the strength that it was simulated at, and its number."""

    data: Any
    strength: float
    number: int


class ToyDriver:
    """Each toy is analysed with a seed that follows from its number, so results don't depend on the workers.

    Attributes
    ----------
    fixed_size
        The number of toys that the user asked for.
    seeds
        How many seeds the toys take turns with; None gives each its own.
    most, remedy
        The number of toys at which a run gives up, and what it then advises.
    """

    most = 100_000
    remedy = "loosen the tolerance, or give the number of toys"

    def __init__(self, engine: Engine, toys: int | None, sampling: Sampling, executor: Any = None) -> None:
        if toys is not None and not (FEWEST_TOYS <= toys <= MOST_TOYS and toys == int(toys)):
            raise InputError(f"toys is {toys}; give a whole number from {FEWEST_TOYS} to {MOST_TOYS:,}")
        self.engine, self.sampling, self.executor = engine, sampling, executor
        self.fixed_size, self.seeds = None if toys is None else int(toys), engine.shared_seeds
        self.job, self._foreseen = Job(sampling.progress), 0

    def analyse(
        self, each: Each, toys: Sequence[Toy], tolerance: float = TOY_TOLERANCE, known: Known | None = None
    ) -> list[Sequence[float]]:
        """Measure these data sets, each distinct one once. ``known`` keeps the rows from call to call."""
        rows, keys = {} if known is None else known, [self.key(toy) for toy in toys]
        distinct = {key: toy for key, toy in zip(keys, toys, strict=True) if key not in rows}
        new = {key: (toy, self.seed_of(toy)) for key, toy in distinct.items()}
        one = partial(_analysed, each, tolerance)
        # One toy of each seed runs here, so that the workers inherit what the engine keeps of it.
        first = {seed: key for key, (_, seed) in new.items()} if self.seeds and not rows else {}
        with serial_blas:
            rows.update({key: one(new.pop(key)) for key in first.values()})
        whole = max(self._foreseen, len(toys)) if self._foreseen > 0 else _AFTER_PILOT * len(toys)
        step = self.job.step(_FORESEEN_SHARE * len(toys) / whole) if new else None
        progress, self._foreseen = step and partial(step, "Analysing toys"), self._foreseen - len(toys)
        rest = spread_map(one, list(new.values()), self.sampling.workers, self.executor, progress)
        rows.update(zip(new, rest, strict=True))
        return [rows[key] for key in keys]

    def seed_of(self, toy: Toy) -> int:
        """The seed of its analysis."""
        turn = toy.number % self.seeds if self.seeds else toy.number
        return int(generator(self.sampling.seed, 2, turn).integers(2**31))

    def key(self, toy: Toy) -> Hashable:
        """What toys with the same result share. Few counts often repeat."""
        if (key := self.engine.data_key(toy.data)) is not None:
            return (key,), toy.number % (self.seeds or 1)
        return toy.strength, toy.number

    def grow(self, add: Callable[[int, int], float], first: int) -> None:
        """Call ``add(toys so far, toys to add)`` until the error it returns meets the tolerance.

        The first call is the pilot. A production run that falls short is the pilot of another.
        """
        done, size = 0, self.fixed_size or first
        self._foreseen = self.fixed_size or _AFTER_PILOT * first
        while (excess := add(done, size) / self.sampling.tolerance) > 1 and not self.fixed_size:
            done += size
            if done >= self.most or (done > 8 * first and done * excess**2 > 4 * MOST_TOYS):
                raise ComputationError(
                    f"after {done:,} toys the error is still {excess:.2g} times the tolerance; {self.remedy}"
                )
            # A tenth more than the error asks for; and a pilot can't size a run of over three times its own.
            size = math.ceil(done * min(max(1.1 * excess**2 - 1, 0.25), 2.0))
            self._foreseen = max(size, math.ceil(done * (min(1.1 * excess**2, 100) - 1)))


def _analysed(each: Each, tolerance: float, seeded: tuple[Toy, int]) -> Sequence[float]:
    toy, seed = seeded
    try:
        return each(toy.data, Sampling(tolerance, seed, workers=1))
    except (ComputationError, InputError) as error:
        # Leaving the toy out would bias the study.
        raise type(error)(f"a toy simulated at strength {toy.strength:g} failed: {error}") from error
