"""The fits behind a template model's profile loss."""

import numpy as np

from refprior.engines.profile.ensembles import fittable
from refprior.engines.profile.fit import Likelihood
from refprior.engines.profile.loss import PoissonFits, ProfileLoss
from refprior.models.flat_priors import outweighed
from refprior.models.template.model import TemplateModel
from refprior.numerics.arrays import Floats


def template_loss(model: TemplateModel, counts: Floats) -> ProfileLoss:
    """The profile loss, whose Asimov data have any free nuisances at their best fit to ``counts``."""
    return ProfileLoss(_TemplateFits(fittable(model), counts))


class _TemplateFits(PoissonFits):
    """The points are the nuisances themselves."""

    def __init__(self, model: TemplateModel, counts: Floats) -> None:
        observed = Likelihood(model, counts)
        best, central = observed.best_fit(), model.central_nuisances()
        free = np.isnan(model.prior_sds)
        self.centre = np.where(
            free | np.isin(model.nuisance_names, outweighed(model)), best.nuisances, central
        )
        self.widths = np.where(free, np.inf, model.prior_sds)
        # A free parameter has no prior to be drawn from, so its own size sets the scale.
        sizes = np.maximum(np.abs(self.centre), np.abs(central))
        self.spreads = np.where(np.isinf(self.widths), sizes, self.widths)
        self.spreads[free] *= not model.is_linear_in_free()
        self.best, self.width, self.costly = best.strength, observed.strength_error(best), observed.large
        self.signal, self.background = model.yields(self.centre)
        self._model, self._likelihoods = model, dict[float, Likelihood]()

    def fit(
        self, strengths: Floats, estimates: Floats, starts: Floats, rivals: Floats
    ) -> tuple[Floats, Floats]:
        # Starts beyond a bound are reflected, since the likelihood is often zero on it.
        bounds = self._model.bounds.T
        starts = (2 * starts.clip(*bounds) - starts).clip(*bounds)
        values = np.empty(len(starts))
        for strength in np.unique(strengths):
            own = strengths == strength
            values[own], starts[own] = self._asimov(strength).fit_each(estimates[own], starts[own])
        return values, starts

    def _asimov(self, strength: float) -> Likelihood:
        if strength not in self._likelihoods:
            counts = np.maximum(strength * self.signal + self.background, 0.0)
            self._likelihoods[strength] = Likelihood(self._model, counts, self.centre, rough=True)
        return self._likelihoods[strength]
