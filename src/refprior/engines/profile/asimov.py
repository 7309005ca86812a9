"""The fits behind a template model's profile loss."""

from abc import abstractmethod

import numpy as np

from refprior.engines.profile.continuation import AsimovFits
from refprior.engines.profile.ensembles import fittable
from refprior.engines.profile.fit import Likelihood
from refprior.engines.profile.loss import PoissonFits, ProfileLoss
from refprior.models.flat_priors import outweighed
from refprior.models.template.model import TemplateModel
from refprior.numerics.arrays import Floats


def template_loss(model: TemplateModel, counts: Floats) -> ProfileLoss:
    """The profile loss, whose Asimov data have any free nuisances at their best fit to ``counts``."""
    return ProfileLoss(_StrengthFits(fittable(model), counts))


def asimov_centre(model: TemplateModel, fitted: Floats) -> Floats:
    """The central nuisances, with those that only the data measure at their fitted values."""
    measured = np.isnan(model.prior_sds) | np.isin(model.nuisance_names, outweighed(model))
    return np.where(measured, fitted, model.central_nuisances())


class TemplateFits(AsimovFits):
    """The points are the nuisances themselves. ``fitted`` are those of the best fit to the observed data."""

    def __init__(self, observed: Likelihood, fitted: Floats) -> None:
        self._model = model = observed.model
        free = np.isnan(model.prior_sds)
        self.centre = asimov_centre(model, fitted)
        self.widths = np.where(free, np.inf, model.prior_sds)
        self.spreads = np.where(free, observed.spreads_of_free(self.centre), self.widths)
        self._likelihoods = dict[float, Likelihood]()

    @abstractmethod
    def _asimov(self, strength: float) -> Likelihood:
        """The likelihood of this strength's Asimov data."""

    def fit(
        self, strengths: Floats, estimates: Floats, starts: Floats, rivals: Floats
    ) -> tuple[Floats, Floats]:
        # Starts beyond a bound are reflected, since the likelihood is often zero on it.
        bounds = self._model.bounds.T
        starts = (2 * starts.clip(*bounds) - starts).clip(*bounds)
        values = np.empty(len(starts))
        for strength in np.unique(strengths).tolist():
            if strength not in self._likelihoods:
                self._likelihoods[strength] = self._asimov(strength)
            own = strengths == strength
            values[own], starts[own] = self._likelihoods[strength].fit_each(estimates[own], starts[own])
        return values, starts


class _StrengthFits(TemplateFits, PoissonFits):
    def __init__(self, model: TemplateModel, counts: Floats) -> None:
        observed = Likelihood(model, counts)
        best = observed.best_fit()
        super().__init__(observed, best.nuisances)
        self.best, self.width, self.costly = best.strength, observed.strength_error(best), observed.large
        self.signal, self.background = model.yields(self.centre)

    def _asimov(self, strength: float) -> Likelihood:
        counts = np.maximum(strength * self.signal + self.background, 0.0)
        return Likelihood(self._model, counts, self.centre, rough=True)
