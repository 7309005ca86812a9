"""Weighted ensembles of data sets: every count for a single bin, seeded toys otherwise.

Costly toys are chosen by stratified sampling: Cochran, Sampling Techniques, 3rd ed. (1977), chapter 5.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from refprior.engines.protocol import Engine, Sampling
from refprior.errors import ComputationError, InputError
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import generator, serial_blas
from refprior.numerics.spreading import spread_map
from refprior.studies.count_sums import CountSum
from refprior.studies.outcomes import Each, Goal, Measure, Outcomes, stack
from refprior.studies.populations import Population

FEWEST_TOYS, MOST_TOYS = 20, 1_000_000
BLOCK = 8000
_MOST_AUTOMATIC_TOYS = 100_000
_POOL = 8
_CHUNK = 2000
TOY_TOLERANCE = 0.04
_BATCH_BYTES = 200_000_000


def ensemble_for(
    engine: Engine, population: Population, toys: int | None, sampling: Sampling, executor: Any = None
) -> "CountSum | Toys":
    """The exact sum where there is one and no toys are asked for; toys otherwise."""
    if toys is None and population.single_bin:
        return CountSum(population.single_bin)
    return Toys(engine, population, toys, sampling, executor)


def method_note(outcomes: Sequence[Outcomes]) -> str:
    """How the results were computed."""
    counts = sorted(o.toys for o in outcomes if o.toys is not None)
    if not counts:
        return "Summed exactly over all counts."
    number = f"{counts[0]:,}" if counts[0] == counts[-1] else f"{counts[0]:,} to {counts[-1]:,}"
    return f"From {number} toys{' at each point' * (len(counts) > 1)}; errors are one standard deviation."


class Toy(NamedTuple):
    """A data set, the strength that it was simulated at, and its number."""

    data: Any
    strength: float
    number: int


class Toys:
    """Simulated data sets. Each has its own random stream, so results don't depend on the workers.

    They are simulated here and only analysed by the workers, which so never need the population.

    Where a measurement is costly, many more data sets are simulated than measured. They are
    ranked by a cheap likelihood ratio and one is picked from each run of neighbours, which is
    unbiased and needs several times fewer measurements.
    """

    def __init__(
        self,
        engine: Engine,
        population: Population,
        toys: int | None,
        sampling: Sampling,
        executor: Any = None,
    ) -> None:
        if toys is not None and not (FEWEST_TOYS <= toys <= MOST_TOYS and toys == int(toys)):
            raise InputError(f"toys is {toys}; give a whole number from {FEWEST_TOYS} to {MOST_TOYS:,}")
        self.engine, self.population, self.sampling, self.executor = engine, population, sampling, executor
        self.fixed_size = None if toys is None else int(toys)
        self._last_block: dict[tuple[float, int], Floats] = {}

    def block(self, strength: float, number: int) -> Floats:
        """`BLOCK` data sets of a binned model, by [data set, bin]. Asking again for the last is free."""
        if (strength, number) not in self._last_block:
            rng = generator(self.sampling.seed, 5, number)
            self._last_block = {(strength, number): self.population.counts(strength, BLOCK, rng)}
        return self._last_block[strength, number]

    def simulate(self, strength: float, index: int) -> tuple[Any, Floats]:
        """The data set with this number, and its true nuisances."""
        rng = generator(self.sampling.seed, 1, index)
        nuisances = self.population.draw(strength, rng)
        return self.population.simulate(strength, nuisances, rng), nuisances

    def dataset(self, strength: float, index: int) -> Any:
        """The data set with this number."""
        return self.simulate(strength, index)[0]

    def measure(self, each: Each, plan: Sequence[tuple[float, int]]) -> list[Sequence[float]]:
        """Measure the data sets with these strengths and numbers."""
        rows: list[Sequence[float]] = []
        batch, size = [], 0
        for strength, index in plan:
            batch.append(Toy(self.dataset(strength, index), strength, index))
            if (size := size + _bytes(batch[-1].data)) > _BATCH_BYTES:
                rows += self.analyse(each, batch)
                batch, size = [], 0
        return rows + self.analyse(each, batch)

    def analyse(
        self, each: Each, toys: Sequence[Toy], tolerance: float = TOY_TOLERANCE
    ) -> list[Sequence[float]]:
        """Measure these data sets, each distinct one once."""
        keys = [self._key(toy) for toy in toys]
        distinct = dict(zip(keys, toys, strict=True))
        streams = self.engine.shared_seeds
        one = partial(_analysed, each, tolerance, self.sampling.seed, streams)
        # One toy of each seed runs here, so that the workers inherit what the engine keeps of it.
        first = {toy.number % streams: key for key, toy in distinct.items()} if streams else {}
        with serial_blas:
            rows = {key: one(distinct.pop(key)) for key in first.values()}
        progress = self.sampling.progress and partial(self.sampling.progress, f"{len(toys)} toys")
        rest = spread_map(one, list(distinct.values()), self.sampling.workers, self.executor, progress)
        rows |= zip(distinct, rest, strict=True)
        return [rows[key] for key in keys]

    def _key(self, toy: Toy) -> Hashable:
        """What toys with the same result share. Few counts often repeat."""
        if (key := self.engine.data_key(toy.data)) is not None:
            return (key,), toy.number % (self.engine.shared_seeds or 1)
        return toy.strength, toy.number

    def width(self, strength: float) -> float:
        """The rough width of a posterior when this is the true strength."""
        engine = self.engine
        return self.measure(lambda data, sampling: engine.marginal(data, sampling).guess, [(strength, 0)])[0][
            1
        ]

    def grow(self, add: Callable[[int, int], float], first: int) -> None:
        """Call ``add(toys so far, toys to add)`` until the error it returns meets the tolerance."""
        done, size = 0, self.fixed_size or first
        while (excess := add(done, size) / self.sampling.tolerance) > 1 and not self.fixed_size:
            done += size
            if done >= _MOST_AUTOMATIC_TOYS or (done > 8 * first and done * excess**2 > 4 * MOST_TOYS):
                raise ComputationError(
                    f"after {done:,} toys the error is still {excess:.2g} times the tolerance; "
                    "loosen the tolerance, or give the number of toys"
                )
            size = math.ceil(done * min(max(1.1 * excess**2 - 1, 0.25), 2.0))

    def outcomes(self, measure: Measure, strengths: Floats, goal: Goal) -> list[Outcomes]:
        return [self._outcomes_at(measure, float(strength), goal) for strength in strengths]

    def _outcomes_at(self, measure: Measure, strength: float, goal: Goal) -> Outcomes:
        rows: list[Sequence[float]] = []
        blocks: list[tuple[Floats, Floats]] = []
        results: list[Outcomes] = []

        def add(done: int, size: int) -> float:
            if measure.together:
                for start in range(done, done + size, _CHUNK):
                    indices = range(start, min(start + _CHUNK, done + size))
                    blocks.append(measure.together([self.dataset(strength, i) for i in indices]))
                values, errors = map(np.concatenate, zip(*blocks, strict=True))
                results.append(Outcomes(values, errors))
            else:
                rows.extend(self.measure(measure.each, self._stratified(strength, done, size)))
                results.append(Outcomes(*stack(rows), pool=_POOL))
            return goal.error(strength, results[-1])

        self.grow(add, BLOCK if measure.together else goal.first)
        return results[-1]

    def _stratified(self, strength: float, done: int, size: int) -> list[tuple[float, int]]:
        model, indices = self.population.model, np.arange(_POOL * done, _POOL * (done + size))
        central = np.mean([self.simulate(strength, i)[1] for i in range(64)], axis=0)
        width = self.width(strength)
        low, high = model.support
        lower = max(strength - width, (strength + low) / 2)
        upper = min(strength + width, (strength + high) / 2)

        def rank(data: Any) -> float:
            return model.log_likelihood(data, upper, central) - model.log_likelihood(data, lower, central)

        with np.errstate(all="ignore"):
            order = np.argsort([rank(self.dataset(strength, int(i))) for i in indices], kind="stable")
        picks = generator(self.sampling.seed, 3, done).integers(_POOL, size=size)
        return [(strength, int(i)) for i in indices[order[_POOL * np.arange(size) + picks]]]


def _analysed(each: Each, tolerance: float, seed: int, streams: int | None, toy: Toy) -> Sequence[float]:
    own_seed = int(generator(seed, 2, toy.number % streams if streams else toy.number).integers(2**31))
    try:
        return each(toy.data, Sampling(tolerance, own_seed, workers=1))
    except (ComputationError, InputError) as error:
        # Leaving the toy out would bias the study.
        raise type(error)(f"a toy simulated at strength {toy.strength:g} failed: {error}") from error


def _bytes(data: Any) -> int:
    return sum(map(_bytes, data)) if isinstance(data, list | tuple) else getattr(data, "nbytes", 100)
