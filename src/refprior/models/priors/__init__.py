"""The priors of nuisance parameters, for every kind of model.

A new kind is one subclass of `NuisancePrior`. Engines that have no special coordinates for it reach it
through its quantiles.
"""

from refprior.models.priors.base import NuisancePrior
from refprior.models.priors.distribution import Distribution
from refprior.models.priors.flat import Choice, Fixed, Free, Uniform
from refprior.models.priors.gamma import GammaPrior
from refprior.models.priors.normal import LogNormal, Normal
from refprior.models.priors.translation import as_distribution, as_nuisance_prior

__all__ = [
    "Choice",
    "Distribution",
    "Fixed",
    "Free",
    "GammaPrior",
    "LogNormal",
    "Normal",
    "NuisancePrior",
    "Uniform",
    "as_distribution",
    "as_nuisance_prior",
]
