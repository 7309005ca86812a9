"""A template model as the background-only test sees it."""

import numpy as np

from refprior.engines.null_test.fitter import Fits
from refprior.engines.null_test.poisson import PoissonEnsemble
from refprior.engines.null_test.sampler import simulated_tail
from refprior.engines.profile.ensembles import fittable
from refprior.engines.profile.fit import Fit, Likelihood
from refprior.engines.protocol import BackgroundTail, Sampling
from refprior.models.cells import from_deviates
from refprior.models.flat_priors import outweighed
from refprior.models.template.model import TemplateModel
from refprior.numerics.arrays import Curve, Floats


def template_tail(model: TemplateModel, counts: Floats, sampling: Sampling) -> BackgroundTail | None:
    """The p-value of no signal."""
    return simulated_tail(PoissonEnsemble(TemplateFitter(model, counts)), sampling)


class TemplateFitter:
    """A `Fitter`. Its nuisances are those of the `fittable` model, and then the ensembles' choices."""

    one_minimum = False

    def __init__(self, model: TemplateModel, counts: Floats) -> None:
        self.counts, self._model, self._smooth = counts, model, fittable(model)
        self._size = len(self._smooth.priors)
        names = [*self._smooth.nuisance_names, *(model.nuisance_names[j] for j in model.discrete)]
        places = {name: j for j, name in enumerate(names)}
        self._columns = [places[name] for name in model.nuisance_names]
        self._likelihood = Likelihood(self._smooth, counts)
        self.null, self.best = map(self._as_row, (self._likelihood.null_fit, self._likelihood.best_fit()))
        self.quantiles: list[Curve | None] = [None] * len(names)
        held = {*model.free_names, *outweighed(model)}
        for name, prior in zip(model.nuisance_names, model.priors, strict=True):
            if name not in held:
                self.quantiles[places[name]] = from_deviates(prior, prior.nominal)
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

    def _as_row(self, fit: Fit) -> Fits:
        nuisances = np.append(fit.nuisances, self._model.bounds[self._model.discrete, 1] // 2)
        means = self._smooth.expected_counts(fit.strength, fit.nuisances)
        return Fits(np.array([fit.value]), np.array([fit.strength]), nuisances[None], means[None])
