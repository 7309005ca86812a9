"""Weighted ensembles of data sets: every count for a single bin, seeded toys otherwise.

Costly toys are chosen by stratified sampling: Cochran, Sampling Techniques, 3rd ed. (1977), chapter 5.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refprior.engines.protocol import Engine, Sampling
from refprior.inference.toys import Each, Known, Toy, ToyDriver
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import generator
from refprior.numerics.progress import Job
from refprior.studies.count_sums import CountSum
from refprior.studies.outcomes import Goal, Measure, Outcomes, stack
from refprior.studies.populations import Population

BLOCK = 3000
_FIRST_TOGETHER = 8000
_POOL = 8
_CHUNK = 2000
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


class Toys(ToyDriver):
    """The data sets of a population, each from its own random stream.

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
        super().__init__(engine, toys, sampling, executor)
        self.population = population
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

    def measure(
        self, each: Each, plan: Sequence[tuple[float, int]], known: Known | None = None
    ) -> list[Sequence[float]]:
        """Measure the data sets with these strengths and numbers."""
        rows: list[Sequence[float]] = []
        batch, size = [], 0
        for strength, index in plan:
            batch.append(Toy(self.dataset(strength, index), strength, index))
            if (size := size + _bytes(batch[-1].data)) > _BATCH_BYTES:
                rows += self.analyse(each, batch, known=known)
                batch, size = [], 0
        return rows + self.analyse(each, batch, known=known)

    def width(self, strength: float) -> float:
        """The rough width of a posterior when this is the true strength."""
        engine = self.engine
        return self.measure(lambda data, sampling: engine.marginal(data, sampling).guess, [(strength, 0)])[0][
            1
        ]

    def outcomes(self, measure: Measure, strengths: Floats, goal: Goal) -> list[Outcomes]:
        whole, found = self.job, []
        for done, strength in enumerate(strengths):
            self.job = Job(whole.step(1 / (len(strengths) - done)))
            found.append(self._outcomes_at(measure, float(strength), goal))
        return found

    def _outcomes_at(self, measure: Measure, strength: float, goal: Goal) -> Outcomes:
        rows: list[Sequence[float]] = []
        blocks: list[tuple[Floats, Floats]] = []
        results: list[Outcomes] = []
        known: Known = {}
        plan: list[tuple[float, int]] = []

        def add(done: int, size: int) -> float:
            if measure.together:
                for start in range(done, done + size, _CHUNK):
                    indices = range(start, min(start + _CHUNK, done + size))
                    blocks.append(measure.together([self.dataset(strength, i) for i in indices]))
                values, errors = map(np.concatenate, zip(*blocks, strict=True))
                results.append(Outcomes(values, errors))
            else:
                plan.extend(self._stratified(strength, done, size))
                rows.extend(self.measure(measure.each, plan[done:], known))
                results.append(Outcomes(*stack(rows), pool=_POOL, plan=tuple(plan)))
            return goal.error(strength, results[-1])

        self.grow(add, _FIRST_TOGETHER if measure.together else goal.first)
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


def _bytes(data: Any) -> int:
    return sum(map(_bytes, data)) if isinstance(data, list | tuple) else getattr(data, "nbytes", 100)
