"""From whatever a user gives to a prior. `refprior.io.prior_text` reads those that are written as text."""

import math
from numbers import Real
from typing import Any

from refprior.errors import InputError
from refprior.models.gamma import Gamma
from refprior.models.priors.base import NuisancePrior
from refprior.models.priors.distribution import Distribution
from refprior.models.priors.flat import Choice, Fixed, Uniform
from refprior.models.priors.gamma import GammaPrior
from refprior.models.priors.normal import LogNormal, Normal


def as_nuisance_prior(value: Any, name: str) -> NuisancePrior:
    """The checked prior that a number, a `Gamma`, a SciPy distribution or a prior states.

    ``name`` is how messages refer to the value.
    """
    prior: NuisancePrior
    if isinstance(value, NuisancePrior):
        prior = value
    elif isinstance(value, Real) and math.isfinite(value):
        prior = Fixed(float(value))
    elif isinstance(value, Gamma):
        if value.mean.size != 1:
            raise InputError(f"{name} has {value.mean.size} values; give one mean and one standard deviation")
        mean, sd = value.mean.item(), value.sd.item()
        prior = GammaPrior.from_moments(mean, sd) if value.shape.item() < math.inf else Fixed(mean)
    elif _is_distribution(value):
        prior = _in_own_family(_wrapped(value, name))
    else:
        raise InputError(
            f"{name} is {value!r:.80}; give a finite number, a refprior.Gamma, one of refprior.priors "
            "or a continuous distribution such as scipy.stats.norm(0, 1)"
        )
    prior.check(name)
    return prior


def as_distribution(value: Any, name: str) -> NuisancePrior:
    """The same where only a proper, continuous prior will do, as for a predicted strength."""
    if isinstance(value, NuisancePrior | Gamma):
        prior = as_nuisance_prior(value, name)
        if prior.is_proper and not isinstance(prior, Fixed | Choice):
            return prior
    elif _is_distribution(value):
        return _wrapped(value, name)
    raise InputError(
        f"{name} is {value!r:.80}; give a refprior.Gamma with a standard deviation above 0, or a continuous "
        "distribution such as scipy.stats.norm(0, 1)"
    )


def _is_distribution(value: Any) -> bool:
    inverse = hasattr(value, "ppf") or hasattr(value, "icdf")
    return inverse and hasattr(value, "logpdf") and hasattr(value, "support")


def _wrapped(value: Any, name: str) -> Distribution:
    prior = Distribution.of(value)
    if not prior._has_valid_parameters():
        raise InputError(f"{name} has missing or invalid parameters; give one distribution of one variable")
    return prior


def _in_own_family(prior: Distribution) -> NuisancePrior:
    """One of our own kinds where SciPy's is the same, since the engines have better coordinates for those."""
    given, (low, high) = prior.distribution, prior.support()
    if not type(getattr(given, "dist", given)).__module__.startswith("scipy."):
        return prior
    match prior.family:
        case "norm":
            return Normal(prior.nominal, float(given.std()))
        case "Normal" | "StandardNormal":
            return Normal(prior.nominal, float(given.standard_deviation()))
        case "truncnorm":
            stated = dict(zip(("a", "b", "loc", "scale"), given.args, strict=False)) | given.kwds
            return Normal(float(stated.get("loc", 0.0)), float(stated.get("scale", 1.0)), low, high)
        case "uniform" | "Uniform":
            return Uniform(low, high)
        case "lognorm" if low == 0:
            return LogNormal(prior.nominal, math.log(prior.quantiles[3] / prior.nominal))
        case "gamma" | "expon" if low == 0:
            return GammaPrior.from_moments(float(given.mean()), float(given.std()))
    return prior
