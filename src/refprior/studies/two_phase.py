"""Quantiles of a costly figure by two-phase (double) sampling.

A cheap surrogate is computed on thousands of toys, and the figure itself on dozens. The surrogate's
quantile is corrected by the ratio of figure to surrogate among the toys that lie near it, and the
scatter of those ratios gives the correction's error. Where the two agree poorly, the surrogate only
defines strata. Toys that it can't reach at all are a stratum of their own. Everything here is in logarithms.

Neyman, J. Am. Stat. Assoc. 33, 101 (1938); Cochran, Sampling Techniques, 3rd ed. (1977), chapter 12.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from refprior.engines.protocol import Rough, Sampling
from refprior.errors import RefpriorError
from refprior.inference.toys import TOY_TOLERANCE, Each, Toy
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.estimate import Estimate
from refprior.numerics.parallel import generator, serial_blas
from refprior.studies.ensembles import BLOCK, Toys
from refprior.studies.outcomes import Outcomes, Quantiles
from refprior.studies.quantiles import Surrogate

_OUTER_TOLERANCE = 1.5  # For quantiles other than the median, in units of its tolerance.
_WORST_FLOOR = 3  # Times that: beyond it the correction is given up.
_ROUGH_OUTER_TOLERANCE, _FIRST_STRATA = 4, 64  # Without the correction.
_MOST_COUNTS, _FEWEST_NODES, _SHARED_DRAWS = 30_000_000, 16, 500
_PILOT_LEVELS = ndtr(np.linspace(-2.2, 2.2, 12))
# The surrogate is also tried on the toys that these fractions of all exceed in their error indicator.
_PROBED = np.array([0.003, 0.007, 0.015, 0.03])
_FIRST_NEIGHBOURS, _MOST_NEIGHBOURS = 5, 400
# The scatter about the surrogate, over the surrogate's own spread, beyond which the correction isn't local.
_WIDEST_SCATTER = 0.35
# A few neighbours say little about their scatter, so the pilot's counts as this many more.
_BORROWED = 4
_BATCH = 60
# A quicker analysis is checked on so many toys. It may miss by three errors of the difference, in tolerances.
_AUDITED, _MISS = 3, 3 * math.sqrt(2)
# Strays are slow to analyse, and it matters only on which side of a quantile they lie.
_FIRST_STRAYS, _STRAY_TOLERANCE, _IMPUTATIONS = 6, 0.15, 60
# However far a few toys stray, they move a normal's median only as if they had strayed by this many spreads.
_FARTHEST = math.sqrt(math.pi / 2)
_DEVIATIONS = ndtri((np.arange(9) + 0.5) / 9)


def two_phase_quantiles(
    toys: Toys, each: Each, surrogate: Surrogate, strength: float, levels: Sequence[float]
) -> Quantiles | None:
    """Quantiles of a positive figure to the toys' relative tolerance; None if the surrogate tells nothing."""
    return _of_pool(_simulated(toys, each, surrogate, strength), toys, levels)


def limit_quantiles_of_events(
    toys: Toys, limit: Each, credibility: float, levels: Sequence[float]
) -> Quantiles | None:
    """The same for the upper limits of background-only toys of an engine that has `NodeToys`."""
    population, rng = toys.population, generator(toys.sampling.seed, 5)
    size = _BATCH * max(math.ceil(1.6 / toys.sampling.tolerance**2 / _BATCH), 10)
    if not toys.engine.has_node_toys or toys.engine.prior.has_error or size * _FEWEST_NODES > _MOST_COUNTS:
        return None
    # A posterior is costly to sample, so consecutive toys share a draw, which the batch means allow for.
    draws = population.nuisances(0.0, min(size, _SHARED_DRAWS) if population.name == "postfit" else size, rng)
    with serial_blas, np.errstate(all="ignore"):
        if size * (nodes := toys.engine.node_toys(draws)).size > _MOST_COUNTS:
            return None
        counts, rough = nodes.simulate(credibility, draws[np.arange(size) * len(draws) // size], rng)
    if not (np.isfinite(rough.values) & (rough.values > 0)).all():
        return None

    def each(row: Floats, sampling: Sampling) -> Sequence[float]:
        return limit(nodes.data(row), sampling)

    return _of_pool(_Pool(toys, each, 0.0, counts, rough), toys, levels)


def _of_pool(pool: "_Pool | None", toys: Toys, levels: Sequence[float]) -> Quantiles | None:
    if pool is None or not pool.spread > 0.01:
        return None
    rng = generator(toys.sampling.seed, 6)
    values = _corrected(pool, levels, toys.sampling.tolerance, rng)
    if values is None and pool.drop_faulty_shortcut():
        values = _corrected(pool, levels, toys.sampling.tolerance, rng)
    values = values or _stratified(pool, levels, toys, rng)
    values = tuple(
        Estimate(value, math.hypot(value.error, value * pool.strays.error(level)))
        for value, level in zip(values, levels, strict=True)
    )
    analysed = len(pool.figures) + pool.strays.analysed
    method = (
        f"The bands come from {pool.size:,} toys. They are ranked by an approximate limit, which "
        f"{analysed} of them then correct. Errors are one standard deviation."
    )
    return Quantiles(values, analysed, method)


def _corrected(
    pool: "_Pool", levels: Sequence[float], tolerance: float, rng: np.random.Generator
) -> tuple[Estimate, ...] | None:
    """None if the figure follows the surrogate too loosely for the tolerance."""
    pilot = _Pilot(pool)
    if pilot.scatter > _WIDEST_SCATTER * pool.spread:
        return None
    bands = [_Band(pool, pilot, level, rng) for level in levels]
    while wanted := [rank for band in bands for rank in band.ranks if not pool.is_known(rank)]:
        pool.analyse(np.array(wanted))
        if not all(band.plan(tolerance * (1 if band.level == 0.5 else _OUTER_TOLERANCE)) for band in bands):
            return None
    logs = [band.estimate() for band in bands]
    ordered = np.exp(np.sort(logs))
    return tuple(Estimate(value, value * log.error) for value, log in zip(ordered, logs, strict=True))


def _stratified(
    pool: "_Pool", levels: Sequence[float], toys: Toys, rng: np.random.Generator
) -> tuple[Estimate, ...]:
    """One toy at random from each run of like surrogates, which is unbiased however poor they are."""
    figures: list[float] = []
    found: list[Estimate] = []

    def add(done: int, size: int) -> float:
        figures.extend(pool.analyse(((np.arange(size) + rng.random(size)) * pool.size / size).astype(int)))
        values = np.exp(figures)[:, None]
        outcomes = Outcomes(values, 0.5 * pool.tolerance * values, pool=max(pool.size // len(figures), 1))
        found[:] = map(outcomes.quantile, levels)
        others = (outcomes.relative_error(level) for level in levels)
        return max(outcomes.relative_error(0.5), max(others) / _ROUGH_OUTER_TOLERANCE)

    toys.grow(add, _FIRST_STRATA)
    return tuple(found)


class _Strays:
    """A few strays are analysed in full, and the rest follow a normal distribution that is fitted to them.

    Its error comes from multiple imputation (Rubin, Multiple Imputation for Nonresponse in Surveys, 1987).

    Attributes
    ----------
    surrogates
        Of all the data sets, with the strays' replaced.
    """

    def __init__(self, toys: Toys, each: Each, strength: float, counts: Floats, rough: Rough) -> None:
        rng, self.surrogates, self.analysed = generator(toys.sampling.seed, 7), np.log(rough.values), 0
        self.rows, self._imputations = rng.permutation(np.array(rough.strays, int)), self.surrogates[None]
        while self.analysed < self.rows.size:
            more = self.rows[self.analysed : max(2 * self.analysed, _FIRST_STRAYS)]
            chosen = [Toy(counts[i], strength, len(counts) + i) for i in more]
            self.surrogates[more] = np.log([row[0] for row in toys.analyse(each, chosen, _STRAY_TOLERANCE)])
            self.analysed += more.size
            self._impute(rng)
            if self.error(0.5) < 0.5 * toys.sampling.tolerance:
                break

    def _impute(self, rng: np.random.Generator) -> None:
        known, rest = self.surrogates[self.rows[: self.analysed]], self.rows[self.analysed :]
        self._imputations = np.tile(self.surrogates, (_IMPUTATIONS, 1))
        if rest.size:
            sds = known.std() * np.sqrt(known.size / rng.chisquare(known.size - 1, (_IMPUTATIONS, 1)))
            deviates = rng.standard_normal((_IMPUTATIONS, 1 + rest.size))
            self._imputations[:, rest] = known.mean() + sds * (
                deviates[:, :1] / math.sqrt(known.size) + deviates[:, 1:]
            )
            self.surrogates[rest] = np.quantile(
                self._imputations[:, rest], (np.arange(rest.size) + 0.5) / rest.size
            )

    def error(self, level: float) -> float:
        """What the imputation adds to that of a quantile."""
        return float(np.quantile(self._imputations, level, axis=1).std())


class _Pool:
    """Data sets in the order of their surrogates, and the figures of those analysed so far."""

    def __init__(self, toys: Toys, each: Each, strength: float, counts: Floats, rough: Rough) -> None:
        self._toys, self._each, self._strength, self.size = toys, rough.analyse or each, strength, len(counts)
        self._full = each
        self.strays = _Strays(toys, each, strength, counts, rough)
        surrogates = self.strays.surrogates
        order = np.argsort(surrogates, kind="stable")
        self._counts, self.surrogates = counts[order], surrogates[order]
        self._imputed = np.isin(order, self.strays.rows)
        self.indicators = np.where(self._imputed, 0.0, rough.indicators[order])
        self.spread = float(np.ptp(np.quantile(surrogates, ndtr([-1, 1])))) / 2
        self.tolerance = min(2 * toys.sampling.tolerance, TOY_TOLERANCE)
        self.figures: dict[int, float] = {}
        self._simulated = surrogates

    def quantile(self, level: float) -> Estimate:
        """Of the surrogates. Toys from a chain's draws are a little alike, which batch means show."""
        found = Outcomes(self.surrogates[:, None], np.zeros((self.size, 1))).quantile(level)
        below = np.reshape(self._simulated[self.size % _BATCH :] <= found, (-1, _BATCH))
        ratio = _BATCH * below.mean(axis=1).var(ddof=1) / max(below.var(), 1e-12)
        return Estimate(found, found.error * math.sqrt(max(ratio, 1.0)))

    def drop_faulty_shortcut(self) -> bool:
        """Check the quicker analysis where it is farthest from the surrogate. If it errs, start again."""
        if self._each is self._full:
            return False
        quicker, figures = self._each, self.figures
        ranks = sorted(figures, key=lambda rank: abs(figures[rank] - self.surrogates[rank]))[-_AUDITED:]
        self._each, self.figures = self._full, {}
        misses = self.analyse(np.array(ranks)) - [figures[rank] for rank in ranks]
        if np.abs(misses).max() > _MISS * self.tolerance:
            return True
        self._each, self.figures = quicker, figures
        return False

    def is_known(self, rank: int) -> bool:
        """Whether the toy has its figure already."""
        return rank in self.figures or bool(self._imputed[rank])

    def analyse(self, ranks: Integers) -> Floats:
        """The figures of the toys with these ranks."""
        new = [rank for rank in dict.fromkeys(map(int, ranks)) if not self.is_known(rank)]
        rows = self._toys.analyse(
            self._each, [Toy(self._counts[i], self._strength, i) for i in new], self.tolerance
        )
        self.figures |= {rank: math.log(row[0]) for rank, row in zip(new, rows, strict=True)}
        return np.array([self.figures.get(int(rank), self.surrogates[rank]) for rank in ranks])


def _simulated(toys: Toys, each: Each, surrogate: Surrogate, strength: float) -> _Pool | None:
    """Enough data sets that their number adds little to the error."""
    blocks = math.ceil(1.19 / toys.sampling.tolerance**2 / BLOCK)
    first = toys.block(strength, 0)
    if blocks > 1 and blocks * first.size > _MOST_COUNTS:
        return None
    counts = np.concatenate([first, *(toys.block(strength, block) for block in range(1, blocks))])
    try:
        with serial_blas, np.errstate(all="ignore"):
            rough = surrogate(counts, toys.sampling)
    except (RefpriorError, np.linalg.LinAlgError):
        return None  # The surrogate visits strengths that no toy may need. A real fault will recur.
    if not (np.isfinite(rough.values) & (rough.values > 0)).all():
        return None
    return _Pool(toys, each, strength, counts, rough)


class _Pilot:
    """How the figure follows the surrogate over its whole range.

    Attributes
    ----------
    slips
        For each toy, how far beyond the usual scatter its surrogate may be off.
    """

    def __init__(self, pool: _Pool) -> None:
        ranks = (pool.size * _PILOT_LEVELS).astype(int)
        by_indicator, places = np.argsort(-pool.indicators, kind="stable"), (pool.size * _PROBED).astype(int)
        chosen = np.append(ranks, by_indicator[places])
        offsets = pool.analyse(chosen) - pool.surrogates[chosen]
        self._ends = pool.surrogates[ranks[[0, -1]]]
        powers = np.vander(self._scaled(pool.surrogates[chosen]), 3)
        self._trend = np.linalg.lstsq(powers[: ranks.size], offsets[: ranks.size], rcond=None)[0]
        usual, probed = np.split(offsets - powers @ self._trend, [ranks.size])
        self.scatter = float(np.linalg.norm(usual)) / math.sqrt(ranks.size - 3)
        slips = np.maximum.accumulate(np.maximum(np.abs(probed) - self.scatter, 0)[::-1])[::-1]
        self.slips = np.empty(pool.size)
        self.slips[by_indicator] = np.interp(np.arange(pool.size), [*places, 2 * places[-1]], [*slips, 0.0])

    def _scaled(self, surrogates: Floats) -> Floats:
        return np.asarray(np.interp(surrogates, self._ends, [-1, 1]))

    def slope(self, surrogate: float) -> float:
        """Of the figure against the surrogate."""
        bend = np.polyval(np.polyder(self._trend), self._scaled(np.array(surrogate))) * 2 / np.ptp(self._ends)
        return min(max(1 + float(bend), 0.5), 2.0)


class _Band:
    """One quantile, and the ranks of the toys that correct it."""

    def __init__(self, pool: _Pool, pilot: _Pilot, level: float, rng: np.random.Generator) -> None:
        self._pool, self._scatter, self.level = pool, pilot.scatter, level
        centre = pool.quantile(level)
        slope = pilot.slope(centre)
        self._surrogates, self._own_error = slope * (pool.surrogates - centre), slope * centre.error
        self._slip = max(abs(self._quantile(self._surrogates + sign * pilot.slips)) for sign in (-1, 1))
        # Only toys within their scatter of the quantile can end up on its other side.
        near = np.abs(self._surrogates) <= 1.5 * math.hypot(pilot.scatter, self._own_error)
        near[int(level * pool.size) - 10 :][:20] = True
        self._near = rng.permutation(np.flatnonzero(near))[:_MOST_NEIGHBOURS]
        self.ranks = self._near[:_FIRST_NEIGHBOURS]

    def _quantile(self, values: Floats) -> float:
        return float(np.quantile(values, self.level, method="inverted_cdf"))

    def _found(self) -> tuple[float, float, float]:
        """The quantile, the error that more toys would reduce, and the error that they would not."""
        offsets = self._pool.analyse(self.ranks) - self._surrogates[self.ranks]
        reach = _FARTHEST * self._pool.spread
        offsets = np.clip(offsets, np.median(offsets) - reach, np.median(offsets) + reach)
        squares = offsets.var() * offsets.size + _BORROWED * self._scatter**2
        variance = squares / (offsets.size - 1 + _BORROWED)
        # The scatter widens the distribution. Part of it is only the toys' own noise, and it may change
        # along the distribution, so the whole of that effect counts as an error too.
        widening = self._quantile(self._surrogates[:, None] + math.sqrt(variance) * _DEVIATIONS)
        floor = math.hypot(widening, 0.5 * variance / self._pool.spread, self._slip)
        return float(offsets.mean()) + widening, math.sqrt(variance / offsets.size), floor

    def plan(self, tolerance: float) -> bool:
        """Add the toys that the tolerance needs. False if no number of them would do."""
        _, noise, floor = self._found()
        # A quantile at a gap between possible figures is never resolved, so its own error is capped.
        room = tolerance**2 - floor**2 - min(self._own_error, 0.7 * tolerance) ** 2
        if self.level != 0.5:
            if floor > _WORST_FLOOR * tolerance:
                return False
            room = max(room, (0.7 * floor) ** 2)
        if noise**2 <= room:
            return True
        needed = self.ranks.size * noise**2 / room if room > 0 else math.inf
        if self.ranks.size == self._near.size or (needed > self._near.size and self.ranks.size > 15):
            return self.level != 0.5
        self.ranks = self._near[: math.ceil(min(1.2 * needed, 4 * self.ranks.size))]
        return True

    def estimate(self) -> Estimate:
        """The quantile and its whole error."""
        value, noise, floor = self._found()
        return Estimate(value, math.hypot(noise, floor, self._own_error))
