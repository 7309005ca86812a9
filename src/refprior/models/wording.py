"""Priors in words."""

from refprior.models.priors import Free, NuisancePrior


def prior_words(prior: NuisancePrior, flat: bool) -> tuple[str, str]:
    """Its family and parameters. Those of a free one depend on whether the strength's prior is flat."""
    return (prior.under(flat) if isinstance(prior, Free) else prior).describe()
