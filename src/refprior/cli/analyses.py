"""The commands that analyse a measurement: limit, interval, significance and search."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from refprior.cli.inputs import Inputs, input_options
from refprior.cli.options import (
    FRACTION,
    Settings,
    each_option,
    expected_options,
    loss_option,
    shared_options,
)
from refprior.cli.output import emit

if TYPE_CHECKING:
    from refprior.engines.protocol import Loss
    from refprior.inference.intervals import Interval, IntervalKind, UpperLimit
    from refprior.inference.posteriors import Posterior


@click.command()
@input_options
@each_option
@expected_options
@shared_options(credibility_of="the limit")
def limit(inputs: Inputs, settings: Settings, each: bool, expected: dict[str, Any] | None) -> None:
    """Set an upper limit on the signal strength.

    \b
      refprior limit -n 10 -b 1.0+-0.2 -s 1.0+-0.2
      refprior limit regions.csv --each --expected
    """
    from refprior.studies.limits import is_blind

    if each:
        from refprior.cli.each import each_limit

        return each_limit(inputs, settings, expected)
    model, observed = inputs.load(need_observed=not is_blind(expected))
    limits = settings.limits(model, observed, expected)
    emit(limits, settings, inputs.notes())
    if limits.observed is not None:
        _draw(settings, limits.observed.posterior, limit=limits.observed)
    elif settings.plot:
        from refprior.paper.rows import draw_points
        from refprior.scans.points import Point

        draw_points([Point("Expected", figures=limits.as_dict())], settings.plot)


@click.command()
@input_options
@each_option
@click.option(
    "--kind",
    type=click.Choice(["intrinsic", "central", "hpd"], case_sensitive=False),
    default="intrinsic",
    show_default=True,
)
@loss_option
@shared_options(credibility=0.68, credibility_of="the interval")
def interval(inputs: Inputs, settings: Settings, each: bool, kind: IntervalKind, loss: Loss | None) -> None:
    """Give a credible interval and a point estimate."""
    if loss and kind != "intrinsic":
        raise click.UsageError(f"--loss applies to intrinsic intervals, not to --kind {kind}")

    def analyse(posterior: Posterior) -> Interval:
        return posterior.interval(settings.credibility, kind, loss)

    if each:
        from refprior.cli.each import each_result

        return each_result(inputs, settings, analyse)
    result = analyse(settings.posterior(*inputs.load()))
    emit(result, settings, inputs.notes())
    _draw(settings, result.posterior, interval=result)


@click.command()
@input_options
@each_option
@loss_option
@shared_options(credibility=0.68, credibility_of="the interval that --plot draws")
def significance(inputs: Inputs, settings: Settings, each: bool, loss: Loss | None) -> None:
    """Weigh the evidence for a signal: BRC, Z_BRC, Z_HPD, Z_PP."""
    from refprior.inference.evidence import significance_of

    if each:
        from refprior.cli.each import each_result

        return each_result(inputs, settings, lambda posterior: significance_of(posterior, loss))
    result = significance_of(settings.posterior(*inputs.load()), loss)
    emit(result, settings, inputs.notes())
    if settings.plot:
        _draw(settings, result.posterior, result.posterior.interval(settings.credibility, loss=loss))


@click.command()
@input_options
@each_option
@click.option(
    "--discovery-credibility",
    type=FRACTION,
    default="1-2.8e-7",
    show_default=True,
    help="A discovery is claimed if the intrinsic interval of this credibility leaves out no signal.",
)
@click.option(
    "--interval-credibility", type=FRACTION, default=0.68, show_default=True, help="That of the interval."
)
@click.option("--limit-credibility", type=FRACTION, help="That of the limit; the same as --credibility.")
@loss_option
@click.option(
    "--calibrate/--no-calibrate",
    default=None,
    help="Give the BRC's background-only p-value; by default only for one bin, where it needs no toys.",
)
@click.option(
    "--rule",
    type=click.Choice(["intrinsic", "calibrated"]),
    default="intrinsic",
    help="What decides a discovery: the intrinsic interval (default) or the calibrated BRC.",
)
@click.option(
    "--toys", type=click.IntRange(1), metavar="N", help="A fixed number of toys for the calibration."
)
@shared_options(credibility_of="the limit")
def search(
    inputs: Inputs, settings: Settings, each: bool, limit_credibility: float | None, **procedure: Any
) -> None:
    """Decide on a discovery; give interval, limit and evidence.

    \b
      refprior search -n 10 -b 1.0+-0.2
      refprior search regions.csv --each
    """
    from refprior.inference.decision import Search
    from refprior.inference.intervals import UpperLimit
    from refprior.studies.calibration import calibrated_search

    source = click.get_current_context().get_parameter_source("credibility")
    if limit_credibility and source is click.core.ParameterSource.COMMANDLINE:
        raise click.UsageError("--credibility and --limit-credibility are the same thing; give one")
    if procedure["calibrate"] is False and (procedure["toys"] or procedure["rule"] == "calibrated"):
        raise click.UsageError("--toys and --rule calibrated need the calibration; leave --no-calibrate out")

    def analyse(posterior: Posterior) -> Search:
        return calibrated_search(
            posterior, limit_credibility=limit_credibility or settings.credibility, **procedure
        )

    if each:
        from refprior.cli.each import each_result

        return each_result(inputs, settings, analyse)
    result = analyse(settings.posterior(*inputs.load()))
    emit(result, settings, inputs.notes())
    drawn_limit = UpperLimit(result.upper_limit, result.limit_credibility, result.posterior)
    _draw(settings, result.posterior, result.interval, drawn_limit)


def _draw(
    settings: Settings,
    posterior: Posterior,
    interval: Interval | None = None,
    limit: UpperLimit | None = None,
) -> None:
    if settings.plot:
        from refprior.inference.figures import plot_posterior

        plot_posterior(posterior, settings.plot, interval, limit)


COMMANDS = (limit, interval, significance, search)
