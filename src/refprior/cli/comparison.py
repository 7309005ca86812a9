"""The commands that set other methods beside the reference analysis."""

from __future__ import annotations

import click

from refprior.cli.inputs import Inputs, input_options
from refprior.cli.options import Settings, shared_options
from refprior.cli.output import emit
from refprior.cli.parameters import for_each, require_each
from refprior.cli.rules import discovery_credibility_option, interval_credibility_option


@click.command()
@input_options
@shared_options(prior=False, credibility_of="the limits", scheduler=True)
def compare(inputs: Inputs, settings: Settings) -> None:
    """Compare the limits of reference priors, a flat prior and CLs."""
    from refprior.studies import comparison

    model, observed = inputs.load()
    require_each(model, settings.plot)
    keywords = {"executor": settings.executor, **settings.sampling}
    found = for_each(model, lambda own: comparison.compare(own, observed, settings.credibility, **keywords))
    found.finish(settings, inputs.notes(), lambda own, path: own.plot(path))


@click.command()
@input_options
@shared_options(credibility=0.68, plot=False, credibility_of="the intervals")
def losses(inputs: Inputs, settings: Settings) -> None:
    """Compare the three forms of the intrinsic loss."""
    from refprior.studies.comparison import compare_losses

    (model, observed), choices = inputs.load(), (settings.credibility, settings.prior)
    found = for_each(model, lambda own: compare_losses(own, observed, *choices, **settings.sampling), True)
    found.finish(settings, inputs.notes())


@click.command()
@input_options
@shared_options(plot=False, prior=False, credibility_of="the limit")
@discovery_credibility_option
@interval_credibility_option
def frequentist(
    inputs: Inputs, settings: Settings, discovery_credibility: float, interval_credibility: float
) -> None:
    """Run the standard frequentist search on one count."""
    from refprior.studies.frequentist import frequentist_search

    levels = discovery_credibility, interval_credibility, settings.credibility
    emit(frequentist_search(*inputs.load(), *levels), settings, inputs.notes())


COMMANDS = (compare, losses, frequentist)
