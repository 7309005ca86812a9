"""The nuisances that bring the model at other strengths closest to the simulated data of one."""

import numpy as np

from refprior.engines.custom.likelihood import Likelihood
from refprior.engines.custom.modes import distinct
from refprior.engines.custom.trials import Trial
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.axis import Unbounded
from refprior.numerics.batch_newton import Minima, minimise
from refprior.numerics.multistart import GLANCE, THOROUGH, multistart
from refprior.numerics.parallel import generator

_MOST_MINIMA = 64
_LEVEL = 1e-3


class Profile:
    """The divergence from a trial's weighted data sets to each of the strengths ``columns``.

    It is a function of the nuisances, whose priors add constraint terms. Starts are given by
    [start, nuisance], as offsets from the priors' peaks.
    """

    def __init__(
        self, likelihood: Likelihood, axis: Unbounded, trial: Trial, weights: Floats, columns: Floats
    ) -> None:
        self._likelihood, self._trial, self._weights, self._columns = likelihood, trial, weights, columns
        # The priors at an end of the support are their limits there.
        inside = axis.value(np.clip(axis.position(columns), -200, 200))
        self._priors = [likelihood.model.priors_at(strength) for strength in inside]
        self._peaks = np.array([prior.peak for prior in self._priors])
        self._tops = np.array([prior.log_constraints(prior.peak) for prior in self._priors])
        self._widths = self._priors[len(columns) // 2].widths

    def best(self, starts: Floats) -> tuple[Floats, Floats]:
        """By column, the nuisances at the lowest minimum from the starts, and their constraint terms."""
        own, found = np.arange(len(self._columns)), self._from_each(starts)
        lowest = found.values.reshape(len(starts), -1).argmin(axis=0) * len(own) + own
        rows, penalties = self._evaluate(own, found.points[lowest, None])
        return rows[:, 0], penalties[:, 0]

    def other_starts(self, column: int) -> Floats:
        """Starts that lead to lower minima than the priors' peaks do, from a search at one far column."""
        starts = self._minima(column)
        # The minimum that the peaks lead to may lie beyond a ridge, which stops them at nearer columns.
        values = self._from_each(np.vstack([0 * starts[0], starts[0]])).values.reshape(2, -1)
        lower = (values[1] < values[0]) & ~np.isclose(values[1], values[0], _LEVEL, _LEVEL)
        return starts if lower.any() else starts[1:]

    def _minima(self, column: int) -> Floats:
        """The minimum that the priors' peaks lead to, and then all lower ones."""
        origin = np.zeros((1, len(self._widths)))
        found = self._descend(np.array([column]), origin)
        central = found.values[0]

        def fit(starts: Floats) -> Floats | None:
            nonlocal found
            known, ends = len(found.values), self._descend(np.full(len(starts), column), starts)
            for k in distinct(ends):
                gaps = np.linalg.solve(found.factors, (ends.points[k] - found.points)[..., None])
                # A shallow valley parts two minima too, which then differ in their values.
                level = np.isclose(found.values, ends.values[k], _LEVEL, _LEVEL)
                if ends.values[k] < central and not (level & (np.linalg.norm(gaps, axis=(1, 2)) < 2)).any():
                    found = found.joined(ends.only([k]))
            if len(found.values) > _MOST_MINIMA:
                raise ComputationError(
                    "the profile loss has too many minima; use an interval of kind 'central' or 'hpd'"
                )
            return found.points - self._peaks[column] if len(found.values) > known else None

        multistart(
            fit,
            found.points - self._peaks[column],
            origin[0],
            self._widths,
            THOROUGH,
            generator(0),
            GLANCE // 2,
        )
        return np.asarray(found.points - self._peaks[column])

    def _from_each(self, starts: Floats) -> Minima:
        own = np.arange(len(self._columns))
        return self._descend(np.tile(own, len(starts)), starts.repeat(len(own), axis=0))

    def _descend(self, columns: Integers, starts: Floats) -> Minima:
        return minimise(
            lambda problems, points: self._divergences(columns[problems], points),
            self._peaks[columns] + starts,
            self._widths,
        )

    def _evaluate(self, columns: Integers, points: Floats) -> tuple[Floats, Floats]:
        priors, tops = self._priors, self._tops
        if not self._likelihood.model.dependent_names:
            return priors[0].values(points), tops[0] - priors[0].log_constraints(points)
        pairs = [
            (priors[k].values(p), tops[k] - priors[k].log_constraints(p))
            for k, p in zip(columns, points, strict=True)
        ]
        return np.array([pair[0] for pair in pairs]), np.array([pair[1] for pair in pairs])

    def _divergences(self, columns: Integers, points: Floats) -> Floats:
        rows, penalties = self._evaluate(columns, points)
        strengths, flat = self._columns[columns].repeat(points.shape[1]), rows.reshape(-1, rows.shape[-1])
        logs = self._likelihood.table(self._trial.datasets, strengths, flat, strict=False)
        with np.errstate(invalid="ignore", over="ignore"):
            values = penalties + (self._weights @ (self._trial.logs[:, 1:2] - logs)).reshape(penalties.shape)
        return np.where(np.isfinite(values), values, np.inf)
