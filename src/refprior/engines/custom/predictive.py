"""The marginal likelihoods of many simulated data sets, from which Method 2 takes its information."""

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from refprior.engines.custom.curves import BATCHES
from refprior.engines.custom.likelihood import Likelihood
from refprior.engines.custom.trials import Section, Trial
from refprior.errors import ComputationError
from refprior.models.datasets import fingerprint
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.batch_newton import Minima, Objective, derivatives, minimise
from refprior.numerics.importance import log_standard_density, standard_points, triangular
from refprior.numerics.valley import curved_valley

_BLOCKS = 16
_LITTLE_NOISE = 0.05
_DRAWS_AT_ONCE = 1 << 17


def marginal_logs(section: Section, trial: Trial, repeats: int, seed: int) -> Floats:
    """A row for each data set: ln p(data | strength) at the trial's three steps, and the noise of their span.

    Equal data sets in one batch share the work.
    """
    strengths = section.axis.value(trial.position + trial.step * np.array([-1.0, 0.0, 1.0]))
    batches = trial.counts.argmax(axis=0)
    seen: dict[Hashable, int] = {}
    twins = [
        seen.setdefault((batches[index], fingerprint(data) or index), index)
        for index, data in enumerate(trial.datasets)
    ]
    firsts, places = np.unique(twins, return_inverse=True)
    # The work saved goes into more draws. Otherwise data sets take different draws, whose errors average.
    size, blocks = trial.nuisances.shape[1], max(_BLOCKS >> int(math.log2(len(twins) / len(firsts))), 1)
    draws = 2 ** math.ceil(3.5 + math.log2(size * repeats) / 2)
    pool = standard_points(BATCHES, _BLOCKS * draws, size, seed).reshape(BATCHES, blocks, -1, size)
    logs = []
    for part in np.array_split(firsts, 1 + len(firsts) * pool.shape[2] // _DRAWS_AT_ONCE):
        standard = pool[batches[part], (part % 3 + 3 * (part // (3 * BATCHES))) % blocks]
        datasets = [trial.datasets[index] for index in part]
        logs.append(_integrate(section.likelihood, datasets, strengths, trial.nuisances[part], standard))
    return np.asarray(np.concatenate(logs)[places])


def _integrate(
    likelihood: Likelihood, datasets: list[Any], strengths: Floats, starts: Floats, standard: Floats
) -> Floats:
    """Each data set has its own importance sample, which follows a curved ridge if that serves it better."""
    objectives = [_objective(likelihood, datasets, strength) for strength in strengths]
    priors = likelihood.model.sampling_priors_at(strengths[1])
    fit = minimise(objectives[1], priors.positions(starts), priors.widths, tolerance=1e-2)
    logs = _sample(objectives, fit, standard)
    with np.errstate(all="ignore"):
        spans = abs(logs[:, 2] - logs[:, 0])
        settled = spans.max() < 3 and np.mean(logs[:, 3] < _LITTLE_NOISE * np.median(spans)) > 0.9
    if not settled:
        # One estimate of the noise can be small by chance, so all the data sets take the better way.
        centres, ones = fit.points, np.ones(len(priors.widths))
        if valley := curved_valley(objectives[1], centres, fit.factors, priors.widths, centres[:, None]):
            objectives = [replace(valley, objective=objective).straightened for objective in objectives]
            straight = minimise(objectives[1], np.zeros(centres.shape), ones, tolerance=1e-2)
            logs = min(logs, _sample(objectives, straight, standard), key=_roughness)
    if not (abs(logs) < 1e100).all():
        # A strict call shows the arguments if the user's function is at fault.
        worst = int(logs.min(axis=1).argmin())
        likelihood(datasets[worst], strengths[1:2], priors.values(fit.points[worst]))
        raise ComputationError(
            f"the nuisances cannot be integrated out of simulated data at theta={strengths[1]:g}; "
            "try prior='method1'"
        )
    return logs


def _sample(objectives: list[Objective], fit: Minima, standard: Floats) -> Floats:
    """The rows of `marginal_logs`.

    The draws follow the nuisances' best fit and its shape, or their noise would swamp the differences
    wherever the data measure a combination of strength and nuisances well.
    """
    middle, everyone = _follow(objectives[1], fit.points, fit.factors), np.arange(len(standard))
    fits = [_follow(objective, *middle) for objective in objectives]
    # If the strength's step moves the fit by a good part of its width, what is left would be noise.
    if abs(np.linalg.solve(middle[1], (fits[2][0] - fits[0][0])[..., None])).max() > 0.1:
        for _ in range(3):
            fits = [_follow(objective, *own) for objective, own in zip(objectives, fits, strict=True)]
    sides = []
    for objective, (centres, factors) in zip(objectives, fits, strict=True):
        depths = objective(everyone, centres[:, None] + standard @ triangular(factors).mT)
        sides.append(np.linalg.slogdet(factors)[1][:, None] - depths - log_standard_density(standard))
    with np.errstate(invalid="ignore"):
        first, second = (np.logaddexp.reduce(half, axis=2) for half in np.split(np.array(sides), 2, axis=2))
        noise = abs(first[2] - first[0] - second[2] + second[0]) / 2
        return np.column_stack([*np.logaddexp(first, second), np.nan_to_num(noise, nan=np.inf)])


def _roughness(logs: Floats) -> float:
    """Noise adds to the mean square of the spans, as well as showing between halves of the draws."""
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.sum((logs[:, 2] - logs[:, 0]) ** 2 + logs[:, 3] ** 2), nan=np.inf))


def _objective(likelihood: Likelihood, datasets: list[Any], strength: float) -> Objective:
    """Minus the log posterior of the nuisances. Neighbouring problems of one data set share a call."""
    priors = likelihood.model.sampling_priors_at(strength)

    def objective(problems: Integers, points: Floats) -> Floats:
        firsts, logs = np.flatnonzero(np.diff(problems, prepend=-1)), []
        for owner, part in zip(problems[firsts], np.split(priors.values(points), firsts[1:]), strict=True):
            rows = part.reshape(-1, points.shape[-1])
            logs.append(likelihood(datasets[owner], np.full(len(rows), strength), rows, strict=False))
        total = priors.log_density(points) + np.concatenate(logs).reshape(points.shape[:-1])
        return np.nan_to_num(-total, nan=np.inf, posinf=np.inf)

    return objective


def _follow(objective: Objective, centres: Floats, factors: Floats) -> tuple[Floats, Floats]:
    """One Newton step for the centres and shapes of proposals. It is smooth in the objective."""

    def whitened(problems: Integers, points: Floats) -> Floats:
        return objective(problems, centres[:, None] + points @ factors.transpose(0, 2, 1))

    origins = np.zeros(centres.shape)
    _, gradients, hessians = derivatives(whitened, np.arange(len(centres)), origins, origins + 0.1)
    failed = ~np.isfinite(hessians).all(axis=(1, 2))
    gradients[failed], hessians[failed] = 0.0, np.eye(centres.shape[1])
    curvatures, directions = np.linalg.eigh(hessians)
    roots = directions * np.clip(curvatures, 0.25, 4)[:, None] ** -0.5 @ directions.transpose(0, 2, 1)
    return centres - (factors @ roots @ roots @ gradients[..., None])[..., 0], factors @ roots
