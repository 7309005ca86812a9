"""A template model as the background-only test sees it."""

import numpy as np

from refprior.engines.null_test.fitter import Fits
from refprior.engines.null_test.point import PointTest, SortedBins
from refprior.engines.null_test.poisson import PoissonEnsemble
from refprior.engines.profile.ensembles import fittable
from refprior.engines.profile.fit import Fit, Likelihood
from refprior.models.cells import from_deviates
from refprior.models.flat_priors import outweighed
from refprior.models.template.model import TemplateModel
from refprior.numerics.arrays import Curve, Floats


def template_test(model: TemplateModel, counts: Floats) -> PointTest:
    """The background-only test."""
    names = list(map(model.bin_name, range(model.bins)))
    return PointTest(lambda: PoissonEnsemble(TemplateFitter(model, counts)), SortedBins(names))


class TemplateFitter:
    """A `Part`. Its nuisances are those of the `fittable` model, and then the ensembles' choices."""

    one_minimum = False

    def __init__(self, model: TemplateModel, counts: Floats, likelihood: Likelihood | None = None) -> None:
        self._likelihood = likelihood or Likelihood(fittable(model), counts)
        self.counts, self._model, self._smooth = counts, model, self._likelihood.model
        self._size = len(self._smooth.priors)
        names = [*self._smooth.nuisance_names, *(model.nuisance_names[j] for j in model.discrete)]
        places = {name: j for j, name in enumerate(names)}
        self._columns = [places[name] for name in model.nuisance_names]
        self.null, self.best = map(self._as_row, (self._likelihood.null_fit, self._likelihood.best_fit()))
        self.quantiles: list[Curve | None] = [None] * len(names)
        held = {*model.free_names, *outweighed(model)}
        for name, prior in zip(model.nuisance_names, model.priors, strict=True):
            if name not in held:
                self.quantiles[places[name]] = from_deviates(prior, prior.nominal)
        is_held = [quantile is None for quantile in self.quantiles]
        self.roaming = np.abs(self.null.nuisances[0]) * is_held * (not model.is_linear_in_free())
        self._members = [self._ranked(j) for j in model.discrete.tolist()]

    def _ranked(self, j: int) -> Floats:
        """An ensemble's members, from the least like a signal to the most, so that toys can favour those."""
        rows = np.tile(self._model.central_nuisances(), (int(self._model.bounds[j, 1]), 1))
        rows[:, j] = np.arange(len(rows))
        signals, backgrounds = self._model.yields(rows)
        weights = signals[0] / (np.abs(backgrounds).mean(axis=0) + 1)
        if self.best.strengths[0] > 0:
            weights = (
                self.best.means[0] / np.maximum(self.null.means[0], 1e-3 * self.best.means[0] + 1e-200) - 1
            )
        return np.argsort(backgrounds @ weights, kind="stable").astype(float)

    def yields(self, nuisances: Floats) -> tuple[Floats, Floats]:
        if self._members:
            nuisances = nuisances.copy()
            for column, members in enumerate(self._members, self._size):
                nuisances[:, column] = members[nuisances[:, column].astype(int)]
            nuisances = nuisances[:, self._columns]
        signals, totals = self._model.yields(nuisances)
        return signals, np.where(totals >= 0, totals, np.where(self._model.clipped_bins, 0.0, np.nan))

    def fit(self, counts: Floats, starts: Floats, strengths: Floats | None, tolerance: float) -> Fits:
        values, strengths, fitted, means = self._likelihood.refit(
            counts, starts[:, : self._size], strengths, tolerance
        )
        return Fits(values, strengths, np.hstack([fitted, starts[:, self._size :]]), means)

    def fit_at(
        self, counts: Floats, starts: Floats, strengths: Floats, tolerance: float
    ) -> tuple[Fits, Floats]:
        values, _, fitted, means = self._likelihood.refit(
            counts, starts[:, : self._size], strengths, tolerance, True
        )
        with np.errstate(all="ignore"):
            slopes = self._smooth.yields(fitted)[0] * (1 - np.where(counts > 0, counts / means, 0.0))
        return Fits(
            values, strengths.copy(), np.hstack([fitted, starts[:, self._size :]]), means
        ), slopes.sum(axis=1)

    def _as_row(self, fit: Fit) -> Fits:
        nuisances = np.append(fit.nuisances, self._model.bounds[self._model.discrete, 1] // 2)
        means = self._smooth.expected_counts(fit.strength, fit.nuisances)
        return Fits(np.array([fit.value]), np.array([fit.strength]), nuisances[None], means[None])
