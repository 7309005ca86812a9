"""The nuisances of one data set, integrated out at one strength after another."""

import math
from typing import Any

import numpy as np

from refprior.engines.custom.curves import BATCHES
from refprior.engines.custom.likelihood import Likelihood
from refprior.engines.custom.modes import Landscape, distinct
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.batch_newton import Objective, minimise
from refprior.numerics.importance import (
    Histogram,
    Proposal,
    WeightedDraws,
    importance_sample,
    mixture_sample,
    standard_points,
    triangular,
)
from refprior.numerics.valley import Valley, curved_valley

NO_DATA = object()
"""Stands for the data when the prior alone is wanted."""

_MOST_BESIDE_HISTOGRAM = 3


class Conditionals:
    """The nuisances' posterior at each strength, in their unbounded coordinates."""

    def __init__(
        self, likelihood: Likelihood, observed: Any, level: int, seed: int, landscape: Landscape | None = None
    ) -> None:
        self._likelihood, self._observed = likelihood, observed
        landscape = landscape or Landscape()
        self._summits, self._histogram = [mode.nuisances for mode in landscape.modes], landscape.histogram
        if self._histogram is not None:
            # The histogram covers the lesser peaks, and needs more draws to do so.
            self._summits, level = self._summits[:_MOST_BESIDE_HISTOGRAM], level + 1
        size = len(likelihood.model.nuisance_names)
        self._standard = standard_points(BATCHES, 64 * 2 ** (level + size // 4), size, seed)
        self._draws: dict[float, WeightedDraws] = {}
        self._centres: dict[float, Floats] = {}

    def at(self, strength: float) -> WeightedDraws:
        """Weighted draws, whose mean weight is the marginal likelihood."""
        if strength not in self._draws:
            self._draws[strength] = draws = self._sample(strength)
            if draws.effective_fraction > 0:
                self._centres[strength] = draws.moments().centre
        return self._draws[strength]

    def log_marginal(self, strength: float) -> Floats | None:
        """ln p(data | strength) with its replicas; None if too few draws carry the weight."""
        draws = self.at(strength)
        return (
            draws.log_integral() if draws.effective_fraction * draws.log_weights.size > 2 * BATCHES else None
        )

    def _sample(self, strength: float) -> WeightedDraws:
        priors = self._likelihood.model.sampling_priors_at(strength)
        prior = Proposal(priors.positions(priors.medians), np.diag(priors.widths))

        def log_target(points: Floats, strict: bool = False) -> Floats:
            logs = priors.log_density(points)
            if self._observed is not NO_DATA:
                strengths = np.full(len(points), strength)
                logs += self._likelihood(self._observed, strengths, priors.values(points), strict)
            return np.where(np.isnan(logs), -np.inf, logs)

        nearest = sorted(self._centres, key=lambda other: abs(other - strength))[:2]
        starts = np.vstack(
            [prior.centre, *(self._centres[s] for s in nearest), prior.points(self._standard[0, :32])]
        )
        starts = np.vstack([starts[log_target(starts).argmax()], *self._summits])
        peaks = _peaks(log_target, starts, priors.widths) or [(1.0, prior)]
        proposal, summits = peaks[0][1], np.array([peak.centre for _, peak in peaks])
        if self._histogram is not None:
            members: list[tuple[float, Proposal | Histogram]] = [(share / 4, peak) for share, peak in peaks]
            members += [(1.0, self._histogram.beside(proposal)), (1 / 8, prior)]
            draws = mixture_sample(log_target, members, self._standard)
        elif valley := curved_valley(
            _depth(log_target), summits[:1], proposal.factor[None], priors.widths, summits[None]
        ):
            draws = _along(valley, summits, prior.centre, self._standard)
        else:
            draws = _around(log_target, peaks, prior, self._standard)
        # A failure of the user's function is harmless only far out in the proposal's tails.
        central = abs(proposal.standardise(draws.points)).max(axis=-1) < 3.5
        if (suspects := draws.points[central & np.isinf(draws.log_weights)]).size:
            log_target(suspects, strict=True)
        return draws


def _peaks(log_target: Curve, starts: Floats, scales: Floats) -> list[tuple[float, Proposal]]:
    """The peaks that matter, the highest first, and the share of the draws that each deserves."""
    fit = minimise(_depth(log_target), starts, scales)
    best, separate = int(fit.values.argmin()), distinct(fit)
    if not math.isfinite(fit.values[best]):
        return []
    masses = np.linalg.slogdet(fit.factors[separate])[1] - fit.values[separate]
    peaks = [
        (math.exp(-drop / 2), Proposal(fit.points[k], fit.factors[k]))
        for k, drop in zip(separate, masses.max(initial=-math.inf) - masses, strict=True)
        if drop < 16
    ]
    return peaks if len(peaks) > 1 else [(1.0, Proposal(fit.points[best], fit.factors[best]))]


def _around(
    log_target: Curve, peaks: list[tuple[float, Proposal]], prior: Proposal, standard: Floats
) -> WeightedDraws:
    peaks = [(share, Proposal(peak.centre, triangular(peak.factor))) for share, peak in peaks]
    if len(peaks) > 1:
        return mixture_sample(log_target, [*peaks, (1.0, prior)], standard)
    return importance_sample(log_target, peaks[0][1], prior, standard)


def _along(valley: Valley, summits: Floats, centre: Floats, standard: Floats) -> WeightedDraws:
    """The same in the coordinates that straighten a ridge."""
    only, ones = np.zeros(1, int), np.ones(len(centre))
    placed: dict[bytes, Floats] = {}

    def log_target(straight: Floats) -> Floats:
        points, log_jacobians = valley.place(only, straight[None])
        placed[straight.tobytes()] = points
        return np.asarray((log_jacobians - valley.objective(only, points))[0])

    starts = valley.beside(np.vstack([centre, summits])[None])[0]
    prior = Proposal(starts[0], np.diag(ones))
    draws = _around(log_target, _peaks(log_target, starts[1:], ones) or [(1.0, prior)], prior, standard)
    return WeightedDraws(placed[draws.points.tobytes()].reshape(draws.points.shape), draws.log_weights)


def _depth(log_target: Curve) -> Objective:
    return lambda _, points: -log_target(points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])
