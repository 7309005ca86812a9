"""Simulated data sets at one strength, and the weights that turn sums over them into expectations."""

import functools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from refprior.engines.custom.curves import BATCHES
from refprior.engines.custom.likelihood import Likelihood
from refprior.errors import InputError
from refprior.models.custom import describe_call
from refprior.models.datasets import fingerprint
from refprior.numerics.arrays import Floats
from refprior.numerics.axis import Unbounded
from refprior.numerics.importance import uniform_points
from refprior.numerics.jackknife import leave_one_out
from refprior.numerics.parallel import generator

_PILOTS = 4
_DISTINCT = 0.7
"""The typical change of the log-likelihood between a strength and its neighbours."""


class MovingSupportError(Exception):
    """Data simulated at one strength are impossible at a neighbouring one."""


@dataclass(frozen=True)
class Stream:
    """Common random numbers: the data set with a given index starts from the same state at any strength."""

    seed: int
    key: int = 0

    def generators(self) -> Callable[[int], np.random.Generator]:
        """A function from the index of a data set to the generator, rewound for it."""
        rng = np.random.default_rng(0)

        def rewind(index: int) -> np.random.Generator:
            rng.bit_generator.state = _state(self.seed, self.key, index)
            return rng

        return rewind


@functools.lru_cache(maxsize=1 << 15)
def _state(seed: int, key: int, index: int) -> Any:
    return generator(seed, key, index).bit_generator.state


@dataclass(frozen=True)
class Section:
    """The model as a function of the strength alone, on an axis without ends.

    Attributes
    ----------
    nuisances
        Their fixed values. With None, each data set has its own, at fixed quantiles of their priors.
    """

    likelihood: Likelihood
    nuisances: Floats | None

    @property
    def axis(self) -> Unbounded:
        """The axis of the positions."""
        return Unbounded(*self.likelihood.model.support)

    def rows(self, strengths: Floats, quantiles: Floats | None = None) -> Floats:
        """The nuisances by [data set, strength, nuisance]; at their medians if no quantiles are given."""
        model = self.likelihood.model
        if quantiles is None:
            quantiles = np.full((1, len(model.nuisance_names)), 0.5)
        if self.nuisances is not None:
            return np.zeros((len(quantiles), len(strengths), 1)) + self.nuisances
        if not model.dependent_names:
            return model.priors_at(model.typical).quantiles(quantiles)[:, None].repeat(len(strengths), axis=1)
        return np.stack([model.priors_at(strength).quantiles(quantiles) for strength in strengths], axis=1)

    def simulate(self, position: float, indices: range, stream: Stream) -> list[Any]:
        """Data sets at one position, with the nuisances fixed or at their medians."""
        strength, rewind = float(self.axis.value(position)), stream.generators()
        row = self.rows(np.array([strength]))[0, 0]
        return [self.likelihood.model.simulate(strength, row, rewind(index)) for index in indices]

    def logs(self, datasets: list[Any], positions: Any, strict: bool = True) -> Floats:
        """The log-likelihood by [data set, position], with the nuisances fixed or at their medians."""
        strengths = self.axis.value(positions)
        return self.likelihood.table(datasets, strengths, self.rows(strengths)[0], strict)

    def own_logs(self, datasets: list[Any], position: float) -> Floats:
        """The log-likelihood of data sets at the position they were simulated at."""
        logs = self.logs(datasets, [position])[:, 0]
        if np.isinf(logs).any():
            model, strengths = self.likelihood.model, self.axis.value([position])
            named = model.named(self.rows(strengths)[0, 0])
            raise InputError(
                f"{describe_call('logpdf', strengths[0], named, datasets[logs.argmin()])} returned -inf "
                "for data that sample drew at the same values; the two must describe one model"
            )
        return logs

    def reaches(self, position: float, stream: Stream) -> Floats:
        """How far below and above a position the data begin to look different; NaN if they never do."""
        pilots = self.simulate(position, range(_PILOTS), stream)
        own = self.own_logs(pilots, position)

        def change(offset: float) -> float:
            if not self.axis.resolves(position + offset):
                return math.nan
            try:
                return float(np.mean(abs(self.logs(pilots, [position + offset], strict=False)[:, 0] - own)))
            except InputError:
                return math.nan

        return np.array([self._reach(lambda x: change(-x)), self._reach(change)])

    def _reach(self, change: Callable[[float], float]) -> float:
        linear = self.axis.is_whole_line
        near, far, offset = 0.0, math.inf, 1.0
        for _ in range(60):
            size = change(offset)
            if abs(size - _DISTINCT) < 0.1:
                return offset * math.pow(_DISTINCT / size, 0.7)
            near, far = (offset, far) if size < _DISTINCT else (near, offset)
            if far < 1.1 * near:
                return math.nan if math.isnan(change(far)) else far
            if not linear and far == math.inf and offset >= 20:
                break
            factor = (_DISTINCT / max(size, 1e-12)) ** 0.6 if size < math.inf else 0.125
            offset = offset * factor if linear else min(offset * factor, offset + max(offset, 3))
            if not near < offset < far or (near > 0 and far < 3 * near):
                offset = math.sqrt(near * far)
        return math.nan


@dataclass(frozen=True)
class Trial:
    """Data sets drawn at a position and at its two neighbours, and weighted to the position.

    The neighbours supply the outcomes that are rare at the position but carry its information.

    Attributes
    ----------
    datasets, nuisances
        The distinct data sets, and the nuisances that go with each at the position.
    counts
        How often each was drawn, by [batch, data set].
    logs
        Their log-likelihoods a step below the position, at it, and a step above.
    moving
        Whether a data set is possible at one of the three sources and impossible at another.
    """

    position: float
    step: float
    reaches: Floats
    datasets: list[Any]
    nuisances: Floats
    counts: Floats
    ratios: Floats
    logs: Floats
    moving: bool

    @functools.cached_property
    def weights(self) -> Floats:
        """Plain importance weights by [replica, data set]."""
        weights = leave_one_out(BATCHES) @ self.counts * self.ratios
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def controlled_weights(self, controls: Floats) -> Floats:
        """Weights under which the controls, by [data set, control], have their known mean of zero.

        With the first two derivatives of the likelihood as controls, the information and the
        divergences of an exponential family come out exactly.
        """
        weights = self.weights
        controls = controls / np.sqrt(weights[0] @ controls**2 + 1e-300)
        # If too few outcomes were drawn to meet all the controls, the first one prevails.
        controls[:, 1:] *= 1e-3
        means, roots = weights @ controls, np.sqrt(weights)
        inverse = np.linalg.pinv(roots[..., None] * (controls - means[:, None]), rcond=1e-12)
        return np.asarray(weights - roots * np.einsum("rc,rcn->rn", means, inverse))


def run_trial(section: Section, position: float, repeats: int, stream: Stream) -> Trial | None:
    """Draw ``3 * repeats`` data sets for each batch; None if the data don't depend on the strength."""
    reaches = section.reaches(position, stream)
    if np.isnan(reaches).all():
        return None
    unit = np.nanmin(reaches) if section.axis.is_whole_line else min(np.nanmin(reaches), 1.0)
    below, above = np.nan_to_num(reaches, nan=unit)
    step = 0.01 * unit
    strengths = section.axis.value(position + np.array([-below, 0, above, -step, step]))
    model, size = section.likelihood.model, 3 * repeats * BATCHES
    quantiles = np.zeros((size, 0))
    if section.nuisances is None:
        points = uniform_points(3 * BATCHES, repeats, len(model.nuisance_names), stream.seed)
        quantiles = points.transpose(1, 0, 2).reshape(size, -1)
    rows, rewind = section.rows(strengths, quantiles), stream.generators()
    places: dict[Hashable, int] = {}
    datasets: list[Any] = []
    firsts, draws = [], []
    for index in range(size):
        data = model.simulate(strengths[index % 3], rows[index, index % 3], rewind(index))
        key = None if section.nuisances is None else fingerprint(data)
        draws.append(places.setdefault(index if key is None else key, len(places)))
        if draws[-1] == len(datasets):
            datasets.append(data)
            firsts.append(index)
    cells = np.arange(size) // 3 % BATCHES * len(datasets) + draws
    counts = np.bincount(cells, minlength=BATCHES * len(datasets)).reshape(BATCHES, -1).astype(float)
    if section.nuisances is None:
        pairs = zip(datasets, rows, strict=True)
        logs = np.array([section.likelihood(data, strengths, own) for data, own in pairs])
    else:
        logs = section.likelihood.table(datasets, strengths, rows[0])
    possible = np.flatnonzero(np.isfinite(logs[:, 1]))
    ratios = np.exp(logs[possible, 1] - np.logaddexp.reduce(logs[possible, :3], axis=1))
    return Trial(
        position,
        step,
        reaches,
        [datasets[index] for index in possible],
        rows[firsts, 1][possible],
        counts[:, possible],
        ratios,
        logs[possible][:, [3, 1, 4]],
        bool(np.isinf(logs).any()),
    )


def derivative_controls(logs: Floats, step: float) -> Floats:
    """First and second differences of the likelihood over its value. Both average to exactly zero."""
    below, above = np.expm1(logs[:, 0] - logs[:, 1]), np.expm1(logs[:, 2] - logs[:, 1])
    return np.stack([(above - below) / (2 * step), (above + below) / step**2], axis=1)


def asimov_trial(section: Section, position: float) -> Trial:
    """The expected data as the only data set, for a model in which they give every mean exactly."""
    strengths = section.axis.value(np.array([position]))
    rows = section.rows(strengths)[0]
    data = section.likelihood.model.expected_data(float(strengths[0]), rows[0])
    logs = section.own_logs([data], position)[:, None].repeat(3, axis=1)
    return Trial(position, 0.0, np.zeros(2), [data], rows, np.ones((BATCHES, 1)), np.ones(1), logs, False)
