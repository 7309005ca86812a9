"""The prior-predictive p-value of the null, by importance sampling."""

import itertools
import math
from typing import Any

import numpy as np

from refprior.engines.custom.likelihood import central_rows
from refprior.engines.custom.solution import Solution
from refprior.engines.custom.trials import Stream
from refprior.engines.protocol import BackgroundTail
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.numerics.importance import Proposal, standard_points
from refprior.numerics.parallel import generator

_RUNGS = np.array([0.0, 0.4, 0.75, 1.0])
_MOST_DRAWS, _AT_ONCE = 1 << 17, 64


def background_tail(solution: Solution) -> BackgroundTail:
    """The chance under the null of a likelihood ratio at least as large as the observed one.

    The ratio's alternative lies on the data's side of the null, at a distance that they do not affect.
    Data are simulated on a ladder from the null to the best fit, so that far tails are reached.
    """
    model, likelihood, observed = solution.model, solution.reference.likelihood, solution.survey.observed
    assert model.null is not None
    null, best = float(solution.survey.reliable.clip(np.array(model.null))), solution.peaks[0].strength
    pair = np.array([_alternative(solution, null, best), null])
    centres = central_rows(model, _inside(solution, pair))

    def statistics(datasets: list[Any]) -> Floats:
        signal, background = likelihood.table(datasets, pair, centres).T
        with np.errstate(invalid="ignore"):
            return np.asarray(
                np.where(np.maximum(signal, background) > -math.inf, signal - background, math.inf)
            )

    name, threshold = f"the likelihood ratio of theta = {pair[0]:.3g} to the null", statistics([observed])[0]
    name += ", with the nuisances at their medians" if model.nuisance_names else ""
    if model.nuisance_names and solution.survey.landscape.histogram is not None:
        name += ", which is blind to a peak anywhere else"
    if solution.log_likelihood(pair[1:])[0, 0] == -math.inf:
        return BackgroundTail(Estimate(-math.inf), name)
    threshold -= 1e-9 * abs(threshold) if math.isfinite(threshold) else 0.0
    ladder, rng = null + (best - null) * _RUNGS, generator(solution.sampling.seed, 1)
    beyond, ratios, size = np.empty(0, bool), np.empty(0), 1024
    while size <= _MOST_DRAWS:
        # More draws of the nuisances extend fewer, so the data sets of earlier rounds still count.
        rows, logs = _nuisances(solution, null, size)
        for part in rows[len(beyond) :].reshape((size - len(beyond)) // _AT_ONCE, _AT_ONCE, rows.shape[1]):
            datasets = [model.simulate(*both, rng) for both in zip(itertools.cycle(ladder), part)]
            if model.nuisance_names:
                densities = np.array(
                    [likelihood(data, ladder, row) for data, row in zip(datasets, part, strict=True)]
                )
            else:
                densities = likelihood.table(datasets, ladder, part[0])
            beyond = np.append(beyond, statistics(datasets) >= threshold)
            ratios = np.append(ratios, densities[:, 0] - np.logaddexp.reduce(densities, axis=1))
        logs = logs + ratios
        # Sum the smaller tail: it has the smaller error.
        tails = [np.logaddexp.reduce(logs[chosen], initial=-np.inf) for chosen in (beyond, ~beyond)]
        if tails[1] == -math.inf:
            return BackgroundTail(Estimate(0.0), name)
        if tails[0] > -math.inf:
            log_p = float(tails[0] - np.logaddexp(*tails))
            shares = np.exp(logs - np.where(beyond, *tails))
            relative = math.sqrt(float(shares @ shares))
            if relative < 10 * solution.sampling.tolerance * max(1.0, math.sqrt(-log_p) / 2):
                return BackgroundTail(Estimate(log_p, -math.expm1(log_p) * relative), name)
        size *= 2
    raise ComputationError("the background-only p-value did not reach its tolerance; raise the tolerance")


def _inside(solution: Solution, strengths: Floats) -> Floats:
    """Priors that depend on the strength take their limits on an end of the support."""
    axis = solution.axis
    return np.where(
        np.isin(strengths, solution.model.support),
        axis.value(np.clip(axis.position(strengths), -200, 200)),
        strengths,
    )


def _alternative(solution: Solution, null: float, best: float) -> float:
    """The strength at which data begin to differ clearly from the null's, about two standard errors away."""
    section, side = solution.reference.section, int(best > null)
    axis, stream = section.axis, Stream(0)
    position = float(axis.position(null))
    if math.isinf(position):
        position = float(axis.position(best)) + (1 - 2 * side) * 8
        position = float(round(position / 4) * 4)
    for _ in range(2):
        position += (2 * side - 1) * float(np.nan_to_num(section.reaches(position, stream)[side], nan=1.0))
    return float(axis.value(position))


def _nuisances(solution: Solution, null: float, size: int) -> tuple[Floats, Floats]:
    """Draws from the priors and from the null's posterior, and their log weights to the priors."""
    if solution.conditionals is None:
        return np.empty((size, 0)), np.zeros(size)
    priors = solution.model.sampling_priors_at(float(_inside(solution, np.array([null]))[0]))
    prior = Proposal(priors.positions(priors.medians), np.diag(priors.widths))
    fitted = solution.conditionals.at(null).moments()
    sources = [
        prior,
        fitted,
        Proposal(fitted.centre, prior.factor),
        Proposal((prior.centre + fitted.centre) / 2, prior.factor),
    ]
    standard = standard_points(
        len(sources) * len(_RUNGS),
        size // (len(sources) * len(_RUNGS)),
        len(priors.widths),
        solution.sampling.seed,
    )
    points = np.array([sources[index // len(_RUNGS)].points(part) for index, part in enumerate(standard)])
    points = points.transpose(1, 0, 2).reshape(size, -1)
    mixture = np.logaddexp.reduce([source.log_density(points) for source in sources])
    return priors.values(points), priors.log_density(points) - mixture
