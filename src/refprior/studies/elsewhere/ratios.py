"""Toys for models without rates, where each point's statistic is a likelihood ratio.

Rare ratios are reached by importance sampling from a mixture of the points' own signals.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtr

from refprior.engines.protocol import BlackBox
from refprior.engines.select import engine_for
from refprior.errors import ComputationError, InputError
from refprior.models.datasets import numbers_in
from refprior.models.protocol import Model
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import generator
from refprior.studies.elsewhere.sharing import Measurements, Progress, Unshared, alike
from refprior.studies.elsewhere.tails import PLAIN, Batch, Proposal, point_shares

_TRAINING_TOYS = 400
_SEARCH_TOYS = 24
# The statistic compares no signal with one of about this significance.
_DETECTABLE = 3.0
# Log-likelihood ratios are cut here, so that infinite ones still order the toys.
_LARGEST = 1e12


class _Point:
    """One point's model. Nuisances of the background are shared by name, and its own stay central."""

    def __init__(self, model: Model, box: BlackBox, shared: list[str]) -> None:
        assert model.null is not None
        self.model, self.null, self.likelihood = model, model.null, box.log_likelihoods
        self.quantiles, self._medians = box.null_quantiles, _medians(model, box)
        self._columns = [model.nuisance_names.index(name) for name in shared]
        low, high = model.support
        self._room = high - model.null if model.null < high else low - model.null

    def rows(self, shared: Floats) -> Floats:
        """All its nuisances, from the shared ones along the last axis."""
        rows = np.tile(self._medians, (*shared.shape[:-1], 1))
        rows[..., self._columns] = shared
        return rows

    def strength(self, distance: float) -> float:
        """The strength this far toward a signal, kept inside the support."""
        return self.null + math.copysign(min(distance, 0.999 * abs(self._room)), self._room)

    def log_ratios(self, data: Any, strengths: Floats, rows: Floats) -> Floats:
        """Each later strength's log-likelihood, less that of the first."""
        logs = np.maximum(self.likelihood(data, strengths, rows), -_LARGEST)
        return np.asarray(logs[1:] - logs[0])


class _Aim(NamedTuple):
    """By [point, component]: the signals' strengths, the nuisances' shifts, and the shares of the toys.

    The first component takes its shift back when it simulates, as a fit without signal would absorb it.
    """

    strengths: Floats
    shifts: Floats
    shares: Floats


class LikelihoodRatios:
    """The background-only ensemble of a grid of custom models, with the nuisances drawn from their priors."""

    statistic = (
        "the log-likelihood ratio for a just detectable signal at the point, less the part that the "
        "background's nuisances can mimic"
    )
    least_toys, pilot_toys, most_toys, batch = 2_000, 400, 200_000, 100

    def __init__(self, measurements: Measurements, progress: Progress) -> None:
        self.notes: list[str] = []
        names, models, data = zip(*alike(measurements, progress), strict=True)
        model = models[0]
        boxes = [_black_box(own) for own in models]
        self._quantiles, self._all = boxes[0].null_quantiles, len(model.nuisance_names)
        self._columns = _background_columns(model, boxes[0], data[0])
        shared = [model.nuisance_names[column] for column in self._columns]
        self._size, self._points = len(shared), []
        self._probes = self._values(0.5 * np.vstack([np.eye(self._size), -np.eye(self._size)]))
        self._central = self._values(np.zeros((1, self._size)))[0]
        for name, own, box, observed in zip(names, models, boxes, data, strict=True):
            if odd := {own.nuisance_names[k] for k in _background_columns(own, box, observed)} ^ set(shared):
                raise Unshared(names[0], name, f"only one's background depends on {min(odd)}")
            self._points.append(_Point(own, box, shared))
            if not np.array_equal(numbers_in(observed), numbers_in(data[0])):
                raise Unshared(names[0], name, "their observed data differ")
            if cause := self._difference(self._points[-1], observed):
                raise Unshared(names[0], name, cause)
        # The search comes from below, since a strength that is far too large may simulate millions of events.
        self._distances, start = [], 1e-12 * max(abs(model.null), 1e-6)
        for point in self._points:
            self._distances.append(self._reach(point, _DETECTABLE**2 / 2, start)[0])
            start = min(self._distances)
        self._train(names, progress)
        self.observed = self._statistics(features := self._features(data[0]))
        self.certain = features[: len(names)] > _LARGEST / 2

    def aimed(self, z: float, best: int) -> Proposal:
        """Toys that often have an excess of about this Z, at any point and most often at ``best``."""
        strengths, shifts = [], []
        for k, point in enumerate(self._points):
            guess, pull = self._distances[k] * z / _DETECTABLE, self._pulls[k]
            whole, scores = self._reach(point, 0.5 * z * z / self._efficiencies[k], guess)
            poisson = max(1 - pull @ pull, 0.01) if self._size else 0.5
            strengths.append(
                [point.strength(d) for d in (whole, self._reach(point, 0.5 * z * z * poisson, guess)[0])]
            )
            shifts.append([np.linalg.solve(self._precision, scores), z * pull])
        shares = np.outer(point_shares(len(strengths), best), [0.6, 0.4])
        aim = _Aim(np.array(strengths), np.array(shifts), shares)
        return Proposal(functools.partial(self._simulate, aim), len(strengths))

    def _values(self, deviates: Floats) -> Floats:
        """The shared nuisances at standard normal deviates, which run along the last axis."""
        chances = np.full((*deviates.shape[:-1], self._all), 0.5)
        chances[..., self._columns] = ndtr(deviates.clip(-8, 8))
        return np.asarray(self._quantiles(chances)[..., self._columns])

    def _scores(self, data: Any) -> Floats:
        """The null log-likelihood's change over one standard deviation of each nuisance's prior."""
        first = self._points[0]
        if not self._size:
            return np.empty(0)
        logs = first.likelihood(data, np.full(2 * self._size, first.null), first.rows(self._probes))
        return np.asarray(np.subtract(*np.maximum(logs, -_LARGEST).reshape(2, -1)))

    def _features(self, data: Any) -> Floats:
        """Each point's log-likelihood ratio at the central nuisances, and then the scores."""
        first = self._points[0]
        null = max(first.likelihood(data, np.array([first.null]), first.rows(self._central))[0], -_LARGEST)
        logs = [
            point.likelihood(data, np.array([point.strength(distance)]), point.rows(self._central))[0]
            for point, distance in zip(self._points, self._distances, strict=True)
        ]
        return np.append(np.maximum(np.array(logs) - null, -1e3 - abs(null)), self._scores(data))

    def _statistics(self, features: Floats) -> Floats:
        points = len(self._points)
        centred = features - self._means
        return np.asarray((centred[..., :points] - centred[..., points:] @ self._mimicked) / self._widths)

    def _null_toy(self, shared: Floats, rng: np.random.Generator) -> Any:
        first = self._points[0]
        return first.model.simulate(first.null, first.rows(shared), rng)

    def _difference(self, point: _Point, observed: Any) -> str:
        """How a point's background differs from the first's, if it does."""
        first, rng = self._points[0], generator(0)
        chances = np.linspace(0.02, 0.98, 5)[:, None] * np.ones(len(point.model.nuisance_names))
        own = point.quantiles(chances)[:, point._columns]
        reference = self._quantiles(chances[:, :1] * np.ones(self._all)) if own.size else own
        if own.size and not np.allclose(own, reference[:, self._columns], rtol=1e-6, atol=0):
            return "the priors of their background's nuisances differ"
        for shared in (self._central, *self._values(rng.standard_normal((3, self._size)))):
            for data in (observed, self._null_toy(shared, rng)):
                logs = [p.model.log_likelihood(data, p.null, p.rows(shared)) for p in (first, point)]
                if not math.isclose(*logs, rel_tol=1e-9, abs_tol=1e-6):
                    return f"without a signal, logpdf gives the same data {logs[1]:.8g} and {logs[0]:.8g}"
        return ""

    def _reach(self, point: _Point, divergence: float, distance: float) -> tuple[float, Floats]:
        """How far from the null the data have about this divergence from it, and their mean scores there."""
        rows, low, high = point.rows(self._central), 0.0, math.inf
        for _ in range(60):
            rng, pair = generator(0), np.array([point.null, point.strength(distance)])
            toys = [point.model.simulate(pair[1], rows, rng) for _ in range(_SEARCH_TOYS)]
            logs = np.array([point.log_ratios(toy, pair, rows)[0] for toy in toys])
            # Equal to the log ratio where that is large, and to half its square where it is small.
            found = float(np.mean(np.minimum(logs * np.tanh(logs / 2), 4 * divergence)))
            miss = divergence / max(found, 1e-300)
            low, high = (distance, high) if miss > 1 else (low, distance)
            if abs(miss - 1) < 0.1 or high < 1.05 * low or (miss > 1 and pair[1] == point.strength(math.inf)):
                return distance, np.mean([self._scores(toy) for toy in toys], axis=0)
            distance *= min(miss**0.55, 30.0) if miss > 0.26 or low else 0.1
            distance = distance if low < distance < high else math.sqrt(low * high)
        raise ComputationError("no strength gives data that differ clearly from the null's; check logpdf")

    def _train(self, names: tuple[str, ...], progress: Progress) -> None:
        """From null toys, the combination of each ratio and the scores that best tells its signal."""
        rng, points = generator(0), len(self._points)
        deviates = rng.standard_normal((_TRAINING_TOYS, self._size))
        progress("Training the statistics", 0.0)
        fixed = np.array([self._features(self._null_toy(self._central, rng)) for _ in deviates])
        drawn = fixed
        if self._size:
            drawn = np.array([self._features(self._null_toy(row, rng)) for row in self._values(deviates)])
        for k, name in enumerate(names):
            self._check_simulator(name, k, fixed[:, k], rng)
        self._means = drawn.mean(axis=0)
        conditional, marginal = (np.atleast_2d(np.cov(f.T)) for f in (fixed, drawn))
        self._precision = np.eye(self._size) + conditional[points:, points:]
        self._mimicked, self._efficiencies = np.zeros((self._size, points)), np.ones(points)
        for k in range(points if self._size else 0):
            own = np.append(k, points + np.arange(self._size))
            # The ratio is nearly the score of the strength, so a signal moves each feature by its covariance.
            response, scales = conditional[own, k], np.sqrt(np.diag(marginal)[own]) + 1e-300
            correlations = marginal[np.ix_(own, own)] / np.outer(scales, scales)
            best = np.linalg.pinv(correlations, 1e-9) @ (response / scales) / scales
            if best[0] > 0:
                self._mimicked[:, k] = -best[1:] / best[0]
                self._efficiencies[k] = np.clip(best @ response / response[0], 1e-6, 1.0)
        self._widths = np.ones(points)
        statistics = self._statistics(drawn)
        self._widths = np.where(statistics.std(axis=0) > 0, statistics.std(axis=0), 1.0)
        self._pulls = (
            (statistics / self._widths).T @ deviates / np.linalg.norm(deviates, axis=0) / len(drawn) ** 0.5
        )
        self._pulls /= np.maximum(np.linalg.norm(self._pulls, axis=1, keepdims=True), 1.0)

    def _check_simulator(self, name: str, k: int, null_logs: Floats, rng: np.random.Generator) -> None:
        """The weights are right only if ``sample`` draws from ``logpdf``, with the first point's background.

        Then ratio / (1 + ratio) under the null has the same mean as 1 / (1 + ratio) under the signal.
        """
        point = self._points[k]
        pair, rows = np.array([point.null, point.strength(self._distances[k])]), point.rows(self._central)
        toys = (point.model.simulate(pair[1], rows, rng) for _ in range(4 * _SEARCH_TOYS))
        logs = np.array([point.log_ratios(toy, pair, rows)[0] for toy in toys])
        sides = [0.5 + 0.5 * np.tanh(values / 2) for values in (null_logs, -logs)]
        variance = sum((side.var() + 0.03) / len(side) for side in sides)
        if abs(sides[0].mean() - sides[1].mean()) > 6 * math.sqrt(variance):
            raise InputError(
                f"{name}: logpdf does not describe the data that sample draws there, with and without a "
                "signal; check that the two agree, and that every point has the same background"
            )

    def _simulate(self, aim: _Aim, size: int, rng: np.random.Generator) -> Batch:
        shares = np.append(aim.shares.ravel(), PLAIN)
        shifts = np.vstack([aim.shifts.reshape(aim.shares.size, self._size), np.zeros(self._size)])
        chosen = rng.choice(len(shares), size, p=shares)
        deviates = rng.standard_normal((size, self._size)) + shifts[chosen]
        true, absorbed = self._values(deviates), self._values(deviates[:, None] - aim.shifts[:, 0])
        # By [toy, point, component, nuisance], the values that each component simulates with.
        used = np.stack([absorbed, np.broadcast_to(true[:, None], absorbed.shape)], axis=2)
        rows = [point.rows(used[:, k]) for k, point in enumerate(self._points)]
        ratios, features, first = deviates @ shifts.T - 0.5 * (shifts**2).sum(axis=1), [], self._points[0]
        possible = np.ones(size, bool)
        for toy, (k, part) in enumerate(zip(*np.divmod(chosen, 2), strict=True)):
            if k == len(rows):
                data = self._null_toy(true[toy], rng)
            else:
                data = self._points[k].model.simulate(aim.strengths[k, part], rows[k][toy, part], rng)
            null = first.likelihood(data, np.array([first.null]), first.rows(true[toy]))[0]
            logs = [
                p.likelihood(data, s, r[toy])
                for p, s, r in zip(self._points, aim.strengths, rows, strict=True)
            ]
            possible[toy] = null > -math.inf
            ratios[toy, :-1] += np.ravel(logs) - null if possible[toy] else 0.0
            features.append(self._features(data))
        log_weights = np.where(possible, -logsumexp(ratios + np.log(shares), axis=1), -np.inf)
        statistics = self._statistics(np.array(features)).astype(np.float32)
        return Batch(statistics, log_weights, np.empty((size, 0), np.float32))


def _black_box(model: Model) -> BlackBox:
    box = engine_for(model, "flat").black_box()
    assert box is not None  # A model has either rates or this.
    return box


def _medians(model: Model, box: BlackBox) -> Floats:
    return box.null_quantiles(np.full(len(model.nuisance_names), 0.5))


def _background_columns(model: Model, box: BlackBox, observed: Any) -> list[int]:
    """The nuisances that matter without a signal."""
    assert model.null is not None
    medians, size = _medians(model, box), len(model.nuisance_names)
    moved = box.null_quantiles(0.5 + 0.45 * np.vstack([np.eye(size), -np.eye(size)]))
    toy = model.simulate(model.null, medians, generator(0))

    def null_logs(row: Floats) -> Floats:
        return np.array([model.log_likelihood(data, model.null or 0.0, row) for data in (observed, toy)])

    central = null_logs(medians)
    same = [np.allclose(null_logs(row), central, rtol=1e-13, atol=1e-9) for row in moved]
    return [column for column in range(size) if not (same[column] and same[size + column])]
