"""Priors, and changes to a model, in words."""

from refprior.models.priors import Free, NuisancePrior


def prior_words(prior: NuisancePrior, flat: bool) -> tuple[str, str]:
    """Its family and parameters. Those of a free one depend on whether the strength's prior is flat."""
    return (prior.under(flat) if isinstance(prior, Free) else prior).describe()


class Change(str):
    """A note that the user has changed the model or its data, which no result may go without."""


class NotReal(Change):
    """The note that the data are Asimov data or a toy."""


class Tally(str):
    """A note that counts the real events, and so must go when any of them are hidden."""
