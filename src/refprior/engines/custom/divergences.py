"""Kullback–Leibler divergences of a custom model, simulated on a grid and interpolated."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from refprior.engines.custom.curves import BATCHES
from refprior.engines.custom.fisher import rounding_noise
from refprior.engines.custom.free import JointFit, with_wide_ranges_free
from refprior.engines.custom.likelihood import Likelihood
from refprior.engines.custom.profiling import SimulatedFits
from refprior.engines.custom.regularity import Regularity
from refprior.engines.custom.search import seeds_on, within
from refprior.engines.custom.solution import Solution
from refprior.engines.custom.trials import (
    Section,
    Stream,
    Trial,
    asimov_trial,
    derivative_controls,
    run_trial,
)
from refprior.engines.profile.continuation import FitTable
from refprior.errors import ComputationError, InputError
from refprior.numerics.arrays import Floats
from refprior.numerics.axis import Unbounded
from refprior.numerics.jackknife import error_of
from refprior.numerics.lagrange import interpolate
from refprior.numerics.multistart import GLANCE
from refprior.numerics.noisy_curve import abrupt

_FAR_TAIL = 1e-10
_MOST_PEAKS = 6
# The share of the posterior for which the table may be extrapolated past the values that allow data.
_MOST_BEYOND = 0.005
_KNEE = 30.0
"""Tabulated values turn logarithmic above this, where divergences grow exponentially."""
_REMEDY = "use a limit, or an interval of kind 'central' or 'hpd'"


@dataclass(frozen=True)
class DivergenceTable:
    """KL(row ‖ column) by [replica, row, column], in a form that is smooth across the diagonal.

    Attributes
    ----------
    to_null
        KL(row ‖ null) by [replica, row], where the null is an end of the support.
    power
        The table holds asinh(±KL ** power), with the sign of row − column if ``signed``.
    forbidden
        The sign of row − column for which the divergence is infinite, or 0.
    """

    axis: Unbounded
    nodes: Floats
    table: Floats
    null: float | None
    to_null: Floats | None
    power: float
    signed: bool
    forbidden: int
    regular: bool

    def __call__(self, replica: int, rows: Floats, columns: Floats, size: int = 6) -> Floats:
        """KL(row ‖ column) at any strengths."""
        first, second = self._positions(rows), self._positions(columns)
        by_column = interpolate(self.nodes, self.table[replica], second, size)
        values = _restore(interpolate(self.nodes, by_column.T, first, size).T, self.power)
        if self.to_null is not None and (at_null := columns == self.null).any():
            finite = np.isfinite(self.to_null).all()
            roots = (
                interpolate(self.nodes, np.arcsinh(np.sqrt(self.to_null[replica])), first, size)
                if finite
                else math.inf
            )
            values[:, at_null] = np.reshape(_restore(np.asarray(roots), 0.5), (-1, 1))
        order = np.sign(rows[:, None] - columns)
        return np.where(order == 0, 0.0, np.where(order == self.forbidden, math.inf, values))

    def _positions(self, strengths: Floats) -> Floats:
        # Toward a null on an end the model stops changing; elsewhere power laws continue.
        reach = np.where(np.array([self.axis.low, self.axis.high]) == self.null, 0.0, 30.0)
        return np.clip(self.axis.position(strengths), self.nodes[0] - reach[0], self.nodes[-1] + reach[1])

    def errors(self, strengths: Floats) -> tuple[float, float]:
        """The sampling and interpolation errors of the mean loss among some strengths, as fractions."""

        estimates = strengths
        if self.null is not None and not self.forbidden:
            estimates = np.append(strengths, self.null)

        def means(replica: int, size: int) -> Floats:
            losses = self(replica, strengths, estimates, size), self(replica, estimates, strengths, size).T
            return np.asarray(np.minimum(*losses).mean(axis=0))

        replicas = np.array([means(replica, 6) for replica in range(BATCHES + 1)])
        scale = 0.5 + replicas[0]
        return float(np.max(error_of(replicas) / scale)), float(
            np.max(abs(means(0, 4) - replicas[0]) / scale)
        )


def tabulate(solution: Solution, level: int) -> DivergenceTable:
    """Simulate at each node. With nuisances the divergences are those of the profile loss."""
    model, reference, top = solution.model, solution.reference, solution.peaks[0]
    # On the whole line, the axis must not bend between the peak and the null.
    axis = Unbounded(*model.support, scale=max(2 * top.width, abs(top.strength), abs(model.null or 0.0)))
    seeds = seeds_on(axis, within(solution.peaks, 22))
    if len(seeds) > _MOST_PEAKS:
        raise ComputationError(f"the posterior has too many peaks for the loss to be tabulated; {_REMEDY}")
    regularity = reference.regularity(
        solution.axis, seeds_on(solution.axis, solution.peaks[:1]), solution.sampling.seed
    )
    if regularity >= Regularity.JUMPING and model.nuisance_names:
        raise InputError(f"the profile loss needs a regular model; {_REMEDY}")
    trials: dict[float, tuple[Trial, Floats]] = {}
    likelihood = with_wide_ranges_free(reference.likelihood)
    if likelihood.model.free:
        likelihood = JointFit(likelihood, solution.survey.observed, top.strength).centred(posterior=False)
        model = likelihood.model

    def add(node: float) -> bool:
        strength = float(axis.value(node))
        priors = model.priors_at(strength)
        section = (_CentredSection if model.dependent_names else Section)(
            likelihood, priors.values(priors.peak)
        )
        position = float(section.axis.position(strength))
        if model.has_asimov_data:
            # A shape that is too narrow for the expected data's cells is simulated instead.
            with suppress(ComputationError):
                trials[node] = (exact := asimov_trial(section, position)), exact.weights
                return True
        trial = run_trial(section, position, 2**level, Stream(solution.sampling.seed))
        if trial is not None:
            trials[node] = trial, _weights(section, trial, regularity)
        return trial is not None

    _place_nodes(solution, axis, seeds, add)
    nodes = np.array(sorted(trials))
    on_end = model.null is not None and model.null in model.support
    columns = np.append(
        axis.value(nodes), solution.survey.reliable.clip(np.array([model.null] if on_end else [], float))
    )
    profiled = _profiled(solution, likelihood, [trials[node] for node in nodes], columns)
    rows = [_row(likelihood, *trials[node], k, columns, *profiled[k]) for k, node in enumerate(nodes)]
    table = np.maximum(np.stack(rows, axis=1), 0)
    table, to_null = table[..., : len(nodes)], table[..., -1] if on_end else None
    order = np.sign(nodes[:, None] - nodes)
    regular = regularity < Regularity.JUMPING and not any(trial.moving for trial, _ in trials.values())
    infinite = [] if regular else [sign for sign in (-1, 1) if np.isinf(table[0][order == sign]).any()]
    if len(infinite) == 2:
        raise InputError(
            f"the intrinsic loss is infinite: no two values of theta allow the same data; {_REMEDY}"
        )
    if infinite:
        table = np.where(order == infinite[0], table.transpose(0, 2, 1), table)
    # In a regular model an infinite entry is an underflow, far from the diagonal.
    table = np.minimum(table, 10 * table[np.isfinite(table)].max())
    # Between two peaks the divergence can return to zero, where its root has a kink.
    signed = len(seeds) == 1
    power = 0.5 if regular and signed else 1.0
    smooth = np.arcsinh(table**power / _KNEE) * (order if signed else 1)
    to_null = None if to_null is None else to_null / _KNEE**2
    return DivergenceTable(
        axis, nodes, smooth, model.null, to_null, power, signed, infinite[0] if infinite else 0, regular
    )


class _CentredSection(Section):
    """The nuisances follow their priors' central values as the strength changes."""

    def rows(self, strengths: Floats, quantiles: Floats | None = None) -> Floats:
        priors = map(self.likelihood.model.priors_at, strengths)
        rows = np.array([[prior.values(prior.peak) for prior in priors]])
        return rows if quantiles is None else rows.repeat(len(quantiles), axis=0)


def _restore(smooth: Floats, power: float) -> Floats:
    with np.errstate(over="ignore"):
        return np.asarray((_KNEE * np.sinh(abs(smooth))) ** (1 / power))


def _place_nodes(
    solution: Solution, axis: Unbounded, seeds: list[tuple[float, float]], add: Callable[[float], bool]
) -> None:
    null = solution.model.null
    density, (centre, _) = solution.density(), seeds[0]
    affordable = solution.reference.affordable(axis, centre)
    floor = math.inf
    if null is not None and (solution.tails or not solution.sampled):
        # The widest region that leaves out the null reaches about as far into the other tail.
        floor = solution.log_likelihood(np.array([null]))[0, 0] - 3
    tail = np.array([_FAR_TAIL])
    reach = axis.position(np.append(density.ppf(tail), density.isf(tail)))
    if null is not None:
        reach = np.sort(np.append(reach, axis.position(null)))[[0, -1]]
    reach = np.clip(reach, min(seeds)[0] - 14, max(seeds)[0] + 14)
    starts = [middle + 0.6 * k * min(width, 0.9) for middle, width in seeds for k in range(-3, 4)]
    if solution.model.is_regular:
        starts = _possible_starts(solution, axis, starts)
    nodes = [node for node in starts if add(node)]
    if len(nodes) < 6:
        raise ComputationError("the divergences cannot be simulated: logpdf hardly changes with theta")

    def is_needed(end: float, side: int) -> bool:
        if (2 * side - 1) * (end - reach[side]) < 0:
            return True
        return abs(end - centre) < 8 and -math.inf < floor < solution.log_likelihood(axis.value([end]))[0, 0]

    for side, direction in enumerate((-1, 1)):
        while is_needed(end := sorted(nodes)[-side], side):
            gap, distance = abs(end - sorted(nodes)[1 - 3 * side]), min(abs(end - seed) for seed, _ in seeds)
            node = end + direction * min(1.4 * gap, max(0.7, distance / 3.5))
            try:
                if not (axis.resolves(node) and affordable(node) and add(node)):
                    break
            except InputError:
                break
            nodes.append(node)
    while True:
        known = np.sort(nodes)
        middles = ((known[1:] + known[:-1]) / 2)[abrupt(known)]
        nodes += [node for node in middles if add(node)]
        if len(nodes) == len(known):
            return


def _possible_starts(solution: Solution, axis: Unbounded, starts: list[float]) -> list[float]:
    """The same nodes, moved inside the values that allow data. These must hold the posterior."""
    ends, density = np.array(solution.survey.support), solution.density()
    beyond = np.exp(np.append(density.logcdf(ends[:1]), density.logsf(ends[1:]))).sum()
    if beyond > _MOST_BEYOND:
        raise ComputationError(
            f"{beyond:.1%} of the posterior lies where the nominal nuisances make the rate negative, so "
            f"there is no loss; {_REMEDY}"
        )
    low, high = axis.position(ends) + 1e-3 * np.ptp(starts) * np.array([1, -1])
    if low <= min(starts) and max(starts) <= high:
        return starts
    return list(np.linspace(max(low, min(starts)), min(high, max(starts)), len(starts)))


def _weights(section: Section, trial: Trial, regularity: Regularity) -> Floats:
    if regularity >= Regularity.JUMPING or trial.moving:
        return trial.weights
    smooth = regularity == Regularity.SMOOTH
    if np.nanmax(trial.reaches) > 6:
        # Close to an end the trial's own steps are lost in rounding; wider ones on the open side are not.
        side = int(np.nanargmax(trial.reaches))
        offsets = (2 * side - 1) * (trial.reaches[side] - np.log([100, 50]))
        logs = section.logs(trial.datasets, trial.position + offsets) - trial.logs[:, 1:2]
        if abs(logs).max() < 0.5:
            return trial.controlled_weights(np.expm1(logs)[:, : 1 + smooth])
    controls = derivative_controls(trial.logs, trial.step)
    information, noise = trial.weights[0] @ controls[:, 0] ** 2, rounding_noise(section, trial) / trial.step
    if not information > 1e4 * noise**2:
        return trial.weights
    return trial.controlled_weights(controls[:, : 1 + (smooth and information > 300 * noise / trial.step)])


def _profiled(
    solution: Solution, likelihood: Likelihood, trials: list[tuple[Trial, Floats]], columns: Floats
) -> list[tuple[Floats, Floats]]:
    """For each trial, by column, the nuisances that come closest to it and their constraint terms."""
    if not likelihood.model.nuisance_names:
        return [(np.empty((len(columns), 0)), np.zeros(len(columns)))] * len(trials)
    strengths, places = np.unique(columns, return_inverse=True)
    fits = SimulatedFits(likelihood, solution.axis, strengths, dict(zip(columns, trials, strict=False)))
    table, null = FitTable(fits, strengths), likelihood.model.null
    # Other minima win first between strengths that are far apart.
    bulk = np.append(solution.density().ppf(np.array([1e-3, 1 - 1e-3])), [] if null is None else null)
    low, high = np.clip([bulk.min(), bulk.max()], columns[0], columns[len(trials) - 1])
    table.explore([(low, high), (high, low)], GLANCE // 2, thorough=False)
    found = (fits.nuisances(places, table.points[row, places, None]) for row in places[: len(trials)])
    return [(rows[:, 0], penalties[:, 0]) for rows, penalties in found]


def _row(
    likelihood: Likelihood,
    trial: Trial,
    weights: Floats,
    own: int,
    columns: Floats,
    rows: Floats,
    penalties: Floats,
) -> Floats:
    """The divergence from one node to every column with its row of nuisances, by [replica, column]."""
    model = likelihood.model
    logs = likelihood.table(trial.datasets, columns, rows, strict=False)
    for index in np.flatnonzero(np.isnan(logs[:, -1])) if columns[-1] == model.null else ():
        logs[index, -1] = model.log_likelihood(trial.datasets[index], columns[-1], rows[-1])
    impossible = ~np.isfinite(logs).all(axis=0)
    values = weights @ (trial.logs[:, 1:2] - np.where(impossible, 0.0, logs)) + penalties
    values[:, impossible], values[:, own] = math.inf, 0.0
    return np.asarray(values)
