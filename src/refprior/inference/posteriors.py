"""The marginal posterior of the strength, for every kind of model.

Summaries come from quadrature of one fitted density, and their sampling errors from the jackknife.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from refprior.display.findings import details_of
from refprior.display.numbers import format_number
from refprior.display.report import Report, Result
from refprior.engines.protocol import Engine, Loss, Marginal, Sampling
from refprior.engines.select import PriorLike, engine_for
from refprior.engines.truncation import truncation_notes
from refprior.errors import ComputationError, InputError
from refprior.inference.intervals import Interval, IntervalKind, check_credibility
from refprior.inference.summaries import Summaries
from refprior.models.protocol import Model
from refprior.numerics.arrays import Floats
from refprior.numerics.density import Density
from refprior.numerics.estimate import Estimate, jackknife_error

# The standard deviations over which a sampled quantile's error must hold.
_REACH = 3.0
_DIAGNOSTIC_NAMES = {"r_hat": "R-hat", "bulk_ess": "effective draws", "tail_ess": "effective tail draws"}


def posterior(
    model: Model,
    observed: Any,
    prior: PriorLike = "method1",
    tolerance: float = 0.005,
    seed: int = 0,
    workers: int | None = None,
    progress: Callable[[str, float], None] | None = None,
) -> "Posterior":
    """The posterior of the strength, with the nuisances integrated out.

    Parameters
    ----------
    prior
        ``"method1"``, ``"method2"``, ``"flat"``, a function that gives the density of a strength,
        or a distribution with ``logpdf``.
    tolerance
        The relative standard error that a sampled 95% limit runs to.
    seed, workers, progress
        For sampled models: the seed, the number of threads, and a function to report progress to.

    References
    ----------
    Demortier, Jain and Prosper, Phys. Rev. D 82, 034002 (2010).
    """
    return Posterior(engine_for(model, prior), observed, Sampling(tolerance, seed, workers, progress))


def checked_strengths(model: Model, strengths: ArrayLike) -> Floats:
    """The strengths as a flat array; raises `InputError` unless each is finite and in the model's range."""
    points, (low, high) = np.array(strengths, float).ravel(), model.support
    if (bad := points[~((points >= low) & (points <= high) & np.isfinite(points))]).size:
        raise InputError(f"strength is {bad[0]:g}; give a finite value between {low:g} and {high:g}")
    return points


def tested_null(model: Model) -> float:
    """The strength that stands for no signal; raises `InputError` if the model has none."""
    if model.null is None:
        raise InputError("the model has no null value to test; give it one with null=")
    return model.null


class Posterior(Result):
    """The strength's posterior. A summary of a number is an `Estimate`: a float with an ``error``.

    Functions of an array return arrays; ask for one value to get its error.
    """

    def __init__(
        self,
        engine: Engine,
        observed: Any,
        sampling: Sampling | None = None,
        marginal: Marginal | None = None,
    ) -> None:
        self.engine, self.model, self.sampling = engine, engine.model, sampling or Sampling()
        # Validation drops the counts of masked bins, which a fit still shows.
        self.given, self.observed = observed, self.model.validate(observed)
        self.marginal = marginal or engine.marginal(self.observed, self.sampling)
        self._summaries = Summaries(self.marginal, engine)

    @cached_property
    def resolved(self) -> "Posterior":
        """This posterior with its far tails resolved. Exact engines always have them."""
        marginal = self.marginal.with_tails()
        if marginal is self.marginal:
            return self
        other = object.__new__(type(self))
        vars(other).update(
            engine=self.engine,
            model=self.model,
            sampling=self.sampling,
            given=self.given,
            observed=self.observed,
            marginal=marginal,
            resolved=other,
            _summaries=Summaries(marginal, self.engine),
        )
        return other

    def alternatives(self) -> dict[str, tuple[Estimate, "Posterior"]]:
        """For an `AveragedModel`, each alternative's weight and own posterior, by name."""
        return {
            name: (weight, type(self)(engine, self.given, self.sampling, marginal))
            for name, (weight, engine, marginal) in self.marginal.components.items()
        }

    @property
    def density(self) -> Density:
        """The fitted density as it stands, without errors and without resolving its far tails."""
        return self._summaries.density

    @cached_property
    def _replicas(self) -> list[Summaries]:
        return [Summaries(replica, self.engine) for replica in self.marginal.replicas]

    def measure(self, statistic: Callable[[Summaries], Sequence[tuple[float, float]]]) -> list[Estimate]:
        """Values and their numerical errors, with the sampling error added from the replicas."""
        central = statistic(self._summaries)
        if not self.marginal.replicas:
            return [Estimate(*pair) for pair in central]
        spreads = zip(*([value for value, _ in statistic(r)] for r in self._replicas), strict=True)
        pairs = zip(central, spreads, strict=True)
        return [
            Estimate(value, math.hypot(error, jackknife_error(spread))) for (value, error), spread in pairs
        ]

    def _for_tail(self, probability: float) -> "Posterior":
        return self.resolved if probability < self.marginal.smallest_tail else self

    def _curve(self, name: str, x: ArrayLike, logarithm: bool) -> Any:
        points = np.array(x, float).ravel()
        source = self
        if self.marginal.smallest_tail and points.size:
            density = self._summaries.density
            u = density.axis.to_u(points)
            source = self._for_tail(math.exp(min(density.rough_log_tail(u, side).min() for side in (0, 1))))
        if np.ndim(x):
            logs = getattr(source._summaries.density, name)(points).reshape(np.shape(x))
            return logs if logarithm else np.exp(logs)

        def with_error(summaries: Summaries) -> list[tuple[float, float]]:
            density = summaries.density
            log = getattr(density, name)(points)[0]
            error = density.error if name == "logpdf" else density.tail_error(log, int(name == "logsf"))
            return [(log, error + 1e-15 * abs(log) if math.isfinite(log) else error)]

        (log,) = source.measure(with_error)
        if logarithm:
            return log
        return Estimate(math.exp(log), math.exp(log) * log.error if math.isfinite(log) else 0)

    def pdf(self, x: ArrayLike) -> Any:
        """The density."""
        return self._curve("logpdf", x, logarithm=False)

    def logpdf(self, x: ArrayLike) -> Any:
        """The logarithm of the density."""
        return self._curve("logpdf", x, logarithm=True)

    def cdf(self, x: ArrayLike) -> Any:
        """The probability below x."""
        return self._curve("logcdf", x, logarithm=False)

    def logcdf(self, x: ArrayLike) -> Any:
        """The logarithm of the probability below x."""
        return self._curve("logcdf", x, logarithm=True)

    def sf(self, x: ArrayLike) -> Any:
        """The probability above x, computed directly rather than as ``1 - cdf``."""
        return self._curve("logsf", x, logarithm=False)

    def logsf(self, x: ArrayLike) -> Any:
        """The logarithm of the probability above x."""
        return self._curve("logsf", x, logarithm=True)

    def ppf(self, probability: ArrayLike) -> Any:
        """The strength with this probability below it."""
        return self._quantiles(probability, 0)

    def isf(self, probability: ArrayLike) -> Any:
        """The strength with this probability above it."""
        return self._quantiles(probability, 1)

    def _quantiles(self, probability: ArrayLike, side: int) -> Any:
        values = np.array(probability, float).ravel()
        if (bad := values[~((values >= 0) & (values <= 1))]).size:
            raise InputError(f"probability is {bad[0]:g}; give a fraction between 0 and 1")
        tails = np.minimum(values, 1 - values)
        if np.ndim(probability) == 0 and tails[0] > 0:
            return self._quantile(values[0], side)
        density = self._for_tail(tails.min(initial=1.0, where=tails > 0))._summaries.density
        points = density.isf(values) if side else density.ppf(values)
        return points.reshape(np.shape(probability)) if np.ndim(probability) else Estimate(points[0])

    def _quantile(self, probability: float, side: int) -> Estimate:
        source = self._for_tail(min(probability, 1 - probability))
        return source._quantile_here(probability, side)

    def _quantile_here(self, probability: float, side: int) -> Estimate:
        """With the sampling error of Woodruff's interval (J. Am. Stat. Assoc. 47, 635).

        The error of the probability is carried through the quantile function itself. Its tangent would
        understate the error beside a valley between two peaks, where the quantile can jump.
        """
        density = self._summaries.density
        value, error = density.quantile(probability, side)
        if not self.marginal.replicas:
            return Estimate(value, error)
        tail, side = (probability, side) if probability < 0.5 else (1 - probability, 1 - side)
        point = np.array([value])
        logs = [(r.density.logsf if side else r.density.logcdf)(point)[0] for r in self._replicas]
        if not math.isfinite(spread := _REACH * jackknife_error(logs)):
            return self.measure(lambda s: [s.density.quantile(tail, side)])[0]
        tails = max(tail * math.exp(-spread), 1e-300), tail * math.exp(min(spread, -0.99 * math.log(tail)))
        reach = max(abs(density.quantile(other, side)[0] - value) for other in tails)
        return Estimate(value, math.hypot(error, reach / _REACH))

    def upper_limit(self, credibility: float = 0.95) -> Estimate:
        """The strength below which the posterior has this probability.

        For a parameter that may lie on either side of its null, it is the upper end of the central interval.
        """
        check_credibility(credibility)
        if self.model.is_two_sided:
            return self._quantile(0.5 * (1 - credibility), 1)
        return self._quantile(credibility, 0)

    def lower_limit(self, credibility: float = 0.95) -> Estimate:
        """The value above which the posterior has this probability, or the central interval's lower end."""
        check_credibility(credibility)
        if self.model.is_two_sided:
            return self._quantile(0.5 * (1 - credibility), 0)
        return self._quantile(credibility, 1)

    def median(self) -> Estimate:
        """The strength with half the probability below it."""
        return self._quantile(0.5, 0)

    def mode(self) -> Estimate:
        """The strength of highest density."""
        return self.measure(lambda s: [s.mode()])[0]

    def moment(self, order: int, about: float = 0.0) -> Estimate:
        """The mean of ``(strength - about) ** order``; infinite where the tail is too heavy."""
        if order < 1 or order != int(order):
            raise InputError(f"order is {order}; give a positive whole number")
        return self.measure(lambda s: [s.density.moment(int(order), about)])[0]

    def mean(self) -> Estimate:
        """The mean; infinite where the tail is too heavy."""
        return self.moment(1)

    def var(self) -> Estimate:
        """The variance; infinite where the tail is too heavy."""
        mean = self.mean()
        return self.moment(2, mean) if math.isfinite(mean) else Estimate(math.inf)

    def std(self) -> Estimate:
        """The standard deviation; infinite where the tail is too heavy."""
        variance = self.var()
        return Estimate(math.sqrt(variance), 0.5 * variance.error / math.sqrt(variance))

    def sample(
        self, size: int | tuple[int, ...] = 1, seed: int | np.random.Generator | None = None
    ) -> Floats:
        """Independent draws of the strength."""
        uniform = np.random.default_rng(seed).random(size)
        return self._summaries.density.ppf(uniform.ravel()).reshape(uniform.shape)

    def choose_loss(self, loss: Loss | None) -> Loss:
        """The loss asked for, or the model's default."""
        if loss is not None and loss not in self.marginal.losses:
            raise InputError(f"loss is {loss!r}; this model offers {' and '.join(self.marginal.losses)}")
        return loss or self.marginal.losses[0]

    def tells_apart(self, loss: Loss | None = None) -> bool:
        """Whether the loss tells any strengths apart. If not, there are no intrinsic summaries."""
        return not self._summaries.loss(self.choose_loss(loss)).flat

    def interval(
        self, credibility: float = 0.68, kind: IntervalKind = "intrinsic", loss: Loss | None = None
    ) -> Interval:
        """A credible interval.

        Parameters
        ----------
        kind
            ``"intrinsic"`` holds the strengths of least expected loss, ``"central"`` leaves equal
            tails, and ``"hpd"`` holds the strengths of highest density.
        loss
            For intrinsic intervals: ``"marginal"``, ``"conditional"`` or ``"profile"``.
        """
        check_credibility(credibility)
        if kind not in ("intrinsic", "central", "hpd"):
            raise InputError(f"kind is {kind!r}; choose 'intrinsic', 'central' or 'hpd'")
        source, chosen = self._for_tail(0.5 * (1 - credibility)), self.choose_loss(loss)
        estimate, *ends = source._summaries.interval(credibility, kind, chosen)

        def nearest(summaries: Summaries) -> list[tuple[float, float]]:
            # A replica may have other pieces, so each end is paired with its nearest.
            point, *others = summaries.interval(credibility, kind, chosen)
            return [
                point,
                *(min(others[i % 2 :: 2], key=lambda o: abs(o[0] - e[0])) for i, e in enumerate(ends)),
            ]

        if kind == "central":
            tail = 0.5 * (1 - credibility)
            point, *bounds = (source._quantile_here(*place) for place in ((0.5, 0), (tail, 0), (tail, 1)))
        else:
            point, *bounds = source.measure(
                lambda s: [estimate, *ends] if s is source._summaries else nearest(s)
            )
        pieces = tuple(zip(bounds[::2], bounds[1::2], strict=True))
        return Interval(pieces, point, credibility, kind, chosen if kind == "intrinsic" else None, self)

    def intrinsic_estimate(self, loss: Loss | None = None) -> Estimate:
        """The strength of least expected loss."""
        chosen = self.choose_loss(loss)
        return self.measure(lambda s: [s.loss(chosen).levels.lowest()])[0]

    def expected_loss(self, x: ArrayLike, loss: Loss | None = None) -> Any:
        """The posterior expected intrinsic loss of using x in place of the true strength."""
        chosen = self.choose_loss(loss)
        points = checked_strengths(self.model, x)
        if np.ndim(x):
            return self._summaries.loss(chosen).at(points)[0].reshape(np.shape(x)) if points.size else points
        return self.measure(lambda s: list(zip(*s.loss(chosen).at(points), strict=True)))[0]

    def plot(self, path: str | PathLike[str] | None = None, *, ax: Any = None) -> Any:
        """Draw posterior, prior, interval and loss, or all but the loss on ``ax``; returns the figure."""
        from refprior.inference.views import plot_posterior

        return plot_posterior(self, path, ax=ax)

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on assumptions and cautions."""
        found = (
            *self.model.notes,
            *self.marginal.notes,
            *truncation_notes(self.engine.prior, self.model.support),
        )
        return tuple(dict.fromkeys(found))

    def context(self) -> dict[str, Any]:
        """What every result of this posterior states beside its figures."""
        diagnostics = dict(self.marginal.diagnostics)
        stated = {"prior": self.engine.prior.name, "notes": list(self.notes), "diagnostics": diagnostics}
        named = {"parameter": self.model.parameter} if self.model.parameter else {}
        return stated | named | details_of(self.notes)

    def report_of(
        self,
        title: str,
        rows: Sequence[tuple[str, str]],
        loss: str | None = None,
        conclusion: str = "",
        notes: Sequence[str] = (),
    ) -> Report:
        """A result's report, with this posterior's prior, diagnostics and notes."""
        title = f"{self.model.parameter}: {title[0].lower()}{title[1:]}" if self.model.parameter else title
        settings = self.engine.prior.title + (f", {loss} loss" if loss else "")
        figures = [
            f"{_DIAGNOSTIC_NAMES.get(name, name.replace('_', ' '))} {value:{'.4g' if value < 100 else '.0f'}}"
            for name, value in self.marginal.diagnostics.items()
        ]
        sampling = [f"Convergence: {', '.join(figures)}."] if figures else []
        return Report(f"{title} ({settings})", rows, (), conclusion, (*notes, *self.notes, *sampling))

    def report(self) -> Report:
        rows = [("Mode", format_number(self.mode())), ("Median", format_number(self.median()))]
        rows.append(("68% central interval", self.interval(0.68, "central").text()))
        try:
            if self.model.is_two_sided:
                rows.append(("95% lower limit", format_number(self.lower_limit())))
            rows.append(("95% upper limit", format_number(self.upper_limit())))
        except ComputationError as error:
            rows.append(("95% upper limit", str(error)))
        return self.report_of("Posterior" if self.model.parameter else "Posterior of the strength", rows)
