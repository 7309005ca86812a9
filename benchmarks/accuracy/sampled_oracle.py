"""A `Case`'s results by brute force: sums over a quasi-random cloud of nuisances and a grid of strengths."""

import math

import numpy as np
from scipy import special, stats
from scipy.interpolate import CubicSpline

BATCHES = 8
FAR_TAIL = 1e-6
_FINE = 6001
# A result is withheld if it rests on fewer effective points of the cloud than this.
_FEWEST = 40


class Oracle:
    """Each result is a value and its error, from the spread between independently scrambled batches."""

    def __init__(self, case, flat, effort=0):
        self.case, self.flat = case, flat
        size = len(case.laws)
        power, widening = effort + {1: 9, 2: 11}.get(size, 12), 2.2 if size < 3 else 1.7 if size < 5 else 1.4
        cube = [stats.qmc.Sobol(size, seed=batch).random_base2(power) for batch in range(BATCHES)]
        self.scores = widening * special.ndtri(np.concatenate(cube).T + 2.0**-31)
        self.log_weights, values = 0.5 * (self.scores**2).sum(axis=0) / widening**2, {}
        for (name, law), scores in zip(case.laws.items(), self.scores, strict=True):
            values[name] = law.at(scores)
            self.log_weights += law.log_weights(scores, values[name], flat)
            values[name] = np.clip(values[name], law.low, law.high)
        self.signal, self.background = (np.ascontiguousarray(part.T) for part in case.yields(values))

        # The grid is even in a coordinate that is linear in the bulk, and logarithmic at both ends.
        bulk = case.injected + 6 * case.width
        self.strengths = np.geomspace(1e-7 * case.width, 1e4 * bulk, 4 * _FINE)
        places = (
            np.log(self.strengths) / 2
            + np.arcsinh(self.strengths / bulk)
            + 16 * np.tanh(self.strengths / bulk)
        )
        self.nodes, self.fine = (np.linspace(places[0], places[-1], count) for count in (90, _FINE))
        self.grid, self.strengths = (
            np.exp(CubicSpline(places, np.log(self.strengths))(x)) for x in (self.nodes, self.fine)
        )
        self.logs, self.sizes = map(np.array, zip(*map(self._log_densities, self.grid), strict=True))

    def _log_densities(self, strength):
        means = np.maximum(strength * self.signal + self.background, 1e-300)
        terms = self.log_weights + self.case.counts @ np.log(means) - means.sum(axis=0)
        terms = terms.reshape(BATCHES, -1)
        peaks = terms.max(axis=1)
        terms = np.exp(np.maximum(terms - peaks[:, None], -600))
        if not self.flat:
            terms *= np.sqrt((self.signal**2 / means).sum(axis=0) + 1e-300).reshape(BATCHES, -1)
        sums, scales = terms.sum(axis=1), np.exp(peaks - peaks.max())
        size = (scales @ sums) ** 2 / (scales**2 @ np.einsum("ij,ij->i", terms, terms) + 1e-300)
        return peaks + np.log(sums), size

    def results(self, with_loss):
        """By name: the value and its error."""
        kept = [np.arange(BATCHES) != left_out for left_out in range(-1, BATCHES)]
        losses = self._losses() if with_loss else None
        found = [self._summaries(special.logsumexp(self.logs[:, own], axis=1), losses) for own in kept]
        return {
            name: (value, float(np.std([other[name] for other in found[1:]])) * (BATCHES - 1) ** 0.5)
            for name, value in found[0].items()
            if all(name in other for other in found)
        }

    def _summaries(self, logs, losses):
        strengths, logs = self.strengths, logs - logs.max()
        # The spline rings where the logarithm plunges, so it is compressed there.
        heights = 60 * np.sinh(CubicSpline(self.nodes, np.arcsinh(logs / 60))(self.fine))
        heights[strengths > self.grid[logs > -200].max()] = -200
        masses = np.exp(heights) * np.gradient(strengths)
        if (
            self.flat
            and (
                plateau := np.flatnonzero(
                    (np.diff(masses) > 0) & (heights[1:] < -9) & (strengths[1:] > strengths[heights.argmax()])
                )
            ).size
        ):
            masses[plateau[0] :] = 0.0
        masses /= masses.sum()
        below, above = np.cumsum(masses) - masses / 2, np.cumsum(masses[::-1])[::-1] - masses / 2
        log_above = np.log(np.maximum(above, 1e-300))

        def z_above(strength):
            return -float(special.ndtri_exp(np.interp(strength, strengths, log_above)))

        found = {
            name: np.interp(p, below, strengths)
            for name, p in (("limit", 0.95), ("low", 0.16), ("high", 0.84))
        }
        far = np.interp(-np.log(FAR_TAIL), -log_above, strengths)
        found["far"] = far
        found["far slope"] = (z_above(1.01 * far) - z_above(far)) / (0.01 * far)
        mode = int(heights.argmax())
        falling = (np.diff(heights[mode:])[heights[mode + 1 :] > heights[0]] <= 0).all()
        if abs(logs[1] - logs[0]) < 1e-3 and heights[mode] > heights[0] + 0.5 and falling:
            found["Z_HPD"] = z_above(
                np.interp(-heights[0], -np.minimum.accumulate(heights[mode:]), strengths[mode:])
            )
            if heights[:mode].min() < heights[0] - 0.01:
                del found["Z_HPD"]
        if losses is not None:
            expected = CubicSpline(self.nodes, losses)(self.fine).T @ masses
            found["BRC"] = expected[0]
            if expected.min() < expected[0] - 0.5 < expected[-1] - 1:
                roots = np.sqrt(CubicSpline(self.nodes, expected)(self.fine).clip(0))
                best = roots[: np.flatnonzero(roots < roots[0])[-1]].argmin()
                found["Z_BRC"] = z_above(
                    np.interp(roots[0], np.maximum.accumulate(roots[best:]), strengths[best:])
                )
        needed = dict.fromkeys(found, found["limit"]) | {"far": far, "far slope": far}
        for name in {"Z_HPD", "Z_BRC"} & found.keys():
            needed[name] = np.interp(-special.log_ndtr(-found[name]), -log_above, strengths)
        return {
            name: float(value)
            for name, value in found.items()
            if self.sizes[(self.grid < needed[name]) & ((logs > -7) | (name[0] in "fZ"))].min() > _FEWEST
        }

    def _losses(self):
        """The profile loss between the grid's strengths, for normal priors: the least over the cloud."""
        centre = {name: law.at(np.zeros(1)) for name, law in self.case.laws.items()}
        (signal,), (background,) = self.case.yields(centre)
        asimov = self.grid[:, None] * signal + background
        costs = np.where(np.isfinite(self.log_weights), 0.5 * (self.scores**2).sum(axis=0), np.inf)
        divergences = np.empty((self.grid.size,) * 2)
        for column, strength in enumerate(self.grid):
            means = np.maximum(strength * self.signal + self.background, 1e-300)
            divergences[:, column] = (costs + means.sum(axis=0) - asimov @ np.log(means)).min(axis=1)
        divergences += (special.xlogy(asimov, asimov) - asimov).sum(axis=1)[:, None]
        return np.minimum(divergences, divergences.T)

    def z_profile(self):
        """√q0 for normal priors, from the least values over the cloud. Its halves give the error."""
        costs = np.where(np.isfinite(self.log_weights), 0.5 * (self.scores**2).sum(axis=0), np.inf)
        lowest = []
        for strength in (0.0, *self.strengths[::8]):
            means = np.maximum(strength * self.signal + self.background, 1e-300)
            values = costs + means.sum(axis=0) - self.case.counts @ np.log(means)
            lowest.append(values.reshape(2, -1).min(axis=1))
        lowest = np.column_stack([np.min(lowest, axis=1), lowest])
        roots = np.sqrt(2 * (lowest[0] - lowest.min(axis=0)))
        return float(roots[0]), float(np.ptp(roots))

    def z_pp(self):
        """The background-only significance of one bin, where the likelihood ratio rises with the count."""
        log_weights = self.log_weights.reshape(BATCHES, -1)
        tails = special.gammainc(self.case.counts[0], self.background[0].reshape(BATCHES, -1).clip(1e-300))
        chances = np.exp(log_weights - log_weights.max())
        sums, totals = (chances * tails).sum(axis=1), chances.sum(axis=1)
        thin = sums.sum() ** 2 < _FEWEST * ((chances * tails) ** 2).sum()
        smaller = min(sums.sum(), (1 - 1e-9) * totals.sum() - sums.sum())
        if thin or not smaller > 0:
            return math.nan, math.nan
        others = -special.ndtri((sums.sum() - sums) / (totals.sum() - totals))
        return -float(special.ndtri(sums.sum() / totals.sum())), float(others.std()) * (BATCHES - 1) ** 0.5
