"""Limits, tails and Bayes factors of large template models, by sequential Monte Carlo.

The particles start from a mixture of the prior and of copies of it centred on the modes, so a mode that
switches on abruptly is not lost. They are tempered to the posterior (Del Moral, Doucet and Jasra, JRSS B
68, 411) with Crank–Nicolson moves in a `Chart` of each mode, and with jumps between the charts. Errors
come from islands of particles that share only the charts, temperatures and step sizes. The modes only
guide the particles, and no weight comes from them. A figure is None where the oracle is undecided.
"""

import math

import numpy as np
from published_target import Target, find_modes
from scipy.special import logsumexp, softmax

ISLANDS = 32
QUANTILES = {"95% limit": 0.95, "median": 0.5}
_STIFF = 20.0
_LEADING = 6
_MOST_TEMPERATURES, _MOST_SWEEPS, _MEMORY = 200, 20, 0.5
# An island has this many coordinates in all, within limits on its particles.
_COORDINATES, _PARTICLES = 16000, (50, 200)
# The oracle withholds a figure beyond these.
_FEWEST_ISLANDS, _ROUGHEST_QUANTILE, _ROUGHEST_LOG, _MOST_DRIFT = 10.0, 0.05, 0.4, 4.0


class Chart:
    """Coordinates in which the tempered posterior near a mode is close to a standard normal.

    A precise bin confines the scores to a thin curved sheet. The chart follows it by shifting the stiff
    directions by a function of the others, which changes no volume.
    """

    def __init__(self, target, mode):
        self.target, self.mode = target, mode
        self.left, self.singular, self.right = np.linalg.svd(mode.slopes, full_matrices=False)

    def temper(self, beta):
        precisions = beta * self.singular**2
        self.axes = self.right[precisions > 0.05]
        self.widths = (1 + precisions[: len(self.axes)]) ** -0.5
        self.log_volume = np.log(self.widths).sum()
        self.stiff = stiff = np.count_nonzero(precisions > _STIFF)
        self.gain = self.left[:, :stiff] * beta * self.singular[:stiff] * self.widths[:stiff] ** 2
        self.rounds = 0 if not stiff else 1 if precisions[0] < 3e3 else 2 if precisions[0] < 1e5 else 3

    def _shear(self, base):
        """Gauss–Newton steps in the stiff directions, from points that have none of them."""
        shift, axes = np.zeros((len(base), self.stiff)), self.axes[: self.stiff]
        for done in range(self.rounds):
            misses = self.target.evaluate(base + shift @ axes if done else base)[0] - self.mode.residuals
            shift = (shift * (1 - self.widths[: self.stiff] ** 2) - misses @ self.gain).clip(-3, 3)
        return shift

    def scores(self, coordinates):
        along, stiff = coordinates @ self.axes.T, self.stiff
        scaled = along * self.widths
        along[:, stiff:] -= scaled[:, stiff:]
        base = coordinates - along @ self.axes
        base += self.mode.point
        if stiff:
            base += (self._shear(base) + scaled[:, :stiff]) @ self.axes[:stiff]
        return base

    def coordinates(self, scores):
        offsets, stiff = scores - self.mode.point, self.stiff
        along = offsets @ self.axes.T
        straight = along.copy()
        straight[:, :stiff] -= self._shear(scores - along[:, :stiff] @ self.axes[:stiff])
        return offsets + (straight / self.widths - along) @ self.axes


class Population:
    """Islands of particles, end to end. After `anneal` they follow the posterior."""

    def __init__(self, target, modes, particles, rng):
        self.target, self.rng, self.particles = target, rng, particles
        self.charts = [Chart(target, mode) for mode in modes]
        self.steps = np.full(len(modes), 0.7)
        # Laplace's masses are rough, so the shares are flatter than they are. The last is the prior's.
        shares = 0.8 * softmax([0.5 * mode.log_mass for mode in modes]) + 0.15 / len(modes)
        shares = np.append(shares, 0.05)
        self.centres = np.array([*(mode.point for mode in modes), np.zeros(target.size)])
        self.log_shares = np.log(shares) - 0.5 * (self.centres**2).sum(axis=1)
        picks = rng.choice(len(shares), ISLANDS * particles, p=shares)
        self.scores = self.centres[picks] + rng.standard_normal((len(picks), target.size))
        self.log_evidence = np.zeros(ISLANDS)
        self._temper(0.0)
        self.excess = self._weigh(self.scores)[0]

    def _temper(self, beta):
        self.beta = beta
        self.leading = np.zeros((_LEADING, len(self.charts), self.target.size))
        for m, chart in enumerate(self.charts):
            chart.temper(beta)
            axes = (chart.axes / chart.widths[:, None])[:_LEADING]
            self.leading[: len(axes), m] = axes
        self.origins = np.einsum("kmj,mj->km", self.leading, self.centres[:-1])[..., None]

    def _mixture(self, scores):
        """The logarithm of the starting density, and of the chance of each chart by [chart, particle]."""
        terms = self.centres @ scores.T + self.log_shares[:, None]
        peak = terms.max(axis=0)
        terms = np.exp(np.maximum(terms - peak, -300))
        along = self.leading.reshape(-1, self.target.size) @ scores.T
        distances = ((along.reshape(_LEADING, len(self.charts), -1) - self.origins) ** 2).sum(axis=0)
        chances = terms[:-1] / (4 + distances) ** 2
        return peak + np.log(terms.sum(axis=0)), chances / chances.sum(axis=0)

    def _weigh(self, scores):
        """The logs of the posterior over the starting density and of that density; the charts' chances."""
        log_start, chances = self._mixture(scores)
        excess = self.target.evaluate(scores)[1] - log_start
        return excess, log_start - 0.5 * np.einsum("ij,ij->i", scores, scores), chances

    def _through(self, method, labels, points):
        result = np.empty_like(points)
        for m in np.unique(labels):
            rows = np.flatnonzero(labels == m)
            result[rows] = method(self.charts[m], points[rows])
        return result

    def move(self, sweeps, memory=-math.inf):
        """Draw a chart for each particle, then update the pair by Metropolis–Hastings.

        The sweeps end early once the log weights' correlation with their first values is below ``memory``.
        """
        rng, count, rows = self.rng, len(self.scores), np.arange(len(self.scores))
        volumes = np.array([chart.log_volume for chart in self.charts])

        def log_ratio(excess, log_start, chances, labels, coordinates):
            density = self.beta * excess + log_start + np.log(chances[labels, rows]) + volumes[labels]
            return density + 0.5 * np.einsum("ij,ij->i", coordinates, coordinates)

        log_start, chances = self._mixture(self.scores)
        log_start -= 0.5 * np.einsum("ij,ij->i", self.scores, self.scores)
        labels = (chances.cumsum(axis=0)[:-1] < rng.random(count)).sum(axis=0)
        coordinates = self._through(Chart.coordinates, labels, self.scores)
        current = log_ratio(self.excess, log_start, chances, labels, coordinates)
        first = self.excess.copy()
        for done in range(sweeps):
            if done > 2 and np.corrcoef(first, self.excess)[0, 1] < memory:
                break
            jumps = rng.random(count) < (0.2 if len(self.charts) > 1 else 0.0)
            new_labels = np.where(jumps, rng.integers(len(self.charts), size=count), labels)
            steps = np.minimum(self.steps[labels] * np.exp(0.6 * rng.standard_normal(count)), 1) * ~jumps
            moved = np.sqrt(1 - steps**2)[:, None] * coordinates
            moved += steps[:, None] * rng.standard_normal(moved.shape, np.float32)
            scores = self._through(Chart.scores, new_labels, moved)
            weighed = self._weigh(scores)
            proposed = log_ratio(*weighed, new_labels, moved)
            kept = -rng.standard_exponential(count) < proposed - current
            tried = np.bincount(labels, ~jumps, len(self.charts))
            taken = np.bincount(labels, kept & ~jumps, len(self.charts))
            self.steps = np.minimum(self.steps * np.exp((taken - 0.3 * tried) / (tried + 30)), 2.0)
            for old, new in zip(
                (self.scores, self.excess, coordinates, labels, current),
                (scores, weighed[0], moved, new_labels, proposed),
                strict=True,
            ):
                old[kept] = new[kept]

    def anneal(self):
        """Raise the temperature's inverse to one; False if that can't be done, or the islands disagree."""
        for _ in range(_MOST_TEMPERATURES):
            excess = self.excess.reshape(ISLANDS, -1)
            if not np.isfinite(excess).any(axis=1).all():
                return False
            finite, rise = self.excess[np.isfinite(self.excess)] - self.excess.max(), 1 - self.beta
            while (weights := np.exp(rise * finite)).sum() ** 2 < 0.75 * len(finite) * (weights @ weights):
                rise *= 0.85
            self.log_evidence += logsumexp(rise * excess, axis=1) - math.log(self.particles)
            if 1 / (softmax(self.log_evidence) ** 2).sum() < _FEWEST_ISLANDS:
                return False
            # Systematic resampling within each island.
            edges = softmax(rise * excess, axis=1).ravel().cumsum()
            places = np.arange(len(edges)) + self.rng.random(ISLANDS).repeat(self.particles)
            chosen = np.searchsorted(edges, places / self.particles).clip(max=len(edges) - 1)
            self.scores, self.excess = self.scores[chosen], self.excess[chosen]
            self._temper(1.0 if rise == 1 - self.beta else self.beta + rise)
            if self.beta == 1:
                return True
            self.move(_MOST_SWEEPS, _MEMORY)
        return False


def annealed(target, effort, rng):
    """A population at the posterior, or None if its islands disagree."""
    if not (modes := find_modes(target, rng)):
        return None
    particles = math.ceil(effort * np.clip(_COORDINATES / target.size, *_PARTICLES))
    population = Population(target, modes, particles, rng)
    return population if population.anneal() else None


def _jackknife(statistic):
    """A function of a mask of islands: its value on all of them, and its error."""
    parts = [statistic(np.arange(ISLANDS) != island) for island in range(ISLANDS)]
    return float(statistic(np.ones(ISLANDS, bool))), math.sqrt((ISLANDS - 1) * np.var(parts))


def _log_ratio(above, below):
    """The logarithm of the ratio of two populations' evidences, and its error."""
    if not (above and below):
        return None
    (first, first_error), (second, second_error) = (
        _jackknife(lambda kept, logs=p.log_evidence: logsumexp(logs[kept], b=1 / kept.sum()))
        for p in (above, below)
    )
    error = math.hypot(first_error, second_error)
    return (first - second, error) if error < _ROUGHEST_LOG else None


def log_bayes_factor(model, counts, flat, strength, rng, effort=1.0):
    """The value and its error, for this strength against zero."""
    signal = annealed(Target(model, counts, flat, strength=strength), effort, rng)
    return _log_ratio(signal, signal and annealed(Target(model, counts, flat, strength=0.0), effort, rng))


def quantiles(population, levels):
    """The strength's quantiles by name, each a value and its error. ``levels`` names the probabilities."""
    draws, found = [], dict.fromkeys(levels)
    for _ in range(22):
        population.move(3)
        draws.append(population.target.strengths(population.scores)[0])
    draws = np.reshape(draws[2:], (2, -1, ISLANDS, population.particles))
    grid = np.quantile(draws, np.linspace(0, 1, 1001))
    # By [half of the run, island, point of the grid].
    below = np.array(
        [[np.searchsorted(np.sort(d, None), grid) / d.size for d in h.swapaxes(0, 1)] for h in draws]
    )
    weights = softmax(population.log_evidence)

    for name, level in levels.items():

        def quantile(kept, halves=(0, 1), level=level):
            shares = np.average(below[list(halves)].mean(axis=0), axis=0, weights=weights * kept)
            return np.interp(level, shares, grid)

        value, error = _jackknife(quantile)
        drift, drift_error = _jackknife(lambda kept, at=quantile: at(kept, [1]) - at(kept, [0]))
        if error < _ROUGHEST_QUANTILE * value and abs(drift) < _MOST_DRIFT * drift_error:
            found[name] = value, error
    return found


def far_strength(found):
    """From the `QUANTILES`: a strength whose tail is about 1e-6 if the posterior is normal."""
    (limit, _), (median, _) = found["95% limit"], found["median"]
    return float(f"{limit + 2 * (limit - median):.4g}")


def posterior_figures(model, counts, flat, scale, rng, effort=1.0, far=None):
    """The `QUANTILES` and "ln tail" by name; and the strength ``far``, above which that tail lies.

    ``scale`` is a guess at the limit. The tail is tempered afresh, and so has modes of its own.
    """
    found = dict.fromkeys([*QUANTILES, "ln tail"])
    if whole := annealed(Target(model, counts, flat, scale=scale), effort, rng):
        found |= quantiles(whole, QUANTILES)
    if all(found[name] for name in QUANTILES):
        far, width = far or far_strength(found), found["95% limit"][0] - found["median"][0]
        tail = annealed(Target(model, counts, flat, scale=width / 6, above=far), effort, rng)
        found["ln tail"] = _log_ratio(tail, whole)
    return found, far
