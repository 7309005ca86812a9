"""The commands that analyse a measurement: limit, interval, significance and search."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from refprior.cli.inputs import Inputs, input_options
from refprior.cli.options import (
    FRACTION,
    Decorator,
    Settings,
    bundled,
    cls_option,
    each_option,
    expected_options,
    loss_option,
    quantity_option,
    refuse_given,
    shared_options,
    warn_unused,
)
from refprior.cli.parameters import for_each
from refprior.cli.rules import discovery_credibility_option, interval_credibility_option, rule_option

if TYPE_CHECKING:
    from refprior.engines.protocol import Loss
    from refprior.inference.decision import Search
    from refprior.inference.intervals import Interval, IntervalKind
    from refprior.inference.posteriors import Posterior
    from refprior.models.protocol import Model
    from refprior.studies.limits import Limits

Procedure: TypeAlias = Callable[[Settings, "Posterior"], "Search"]

ONE_STRENGTH = "applies to one strength, and with --each every row has its own"

elsewhere_option: Decorator = click.option(
    "--look-elsewhere",
    is_flag=True,
    help="With --each: the global significance of the largest excess, for independent rows.",
)


@click.command()
@input_options
@each_option
@expected_options
@cls_option
@quantity_option
@shared_options(credibility_of="the limit", scheduler=True)
def limit(
    inputs: Inputs,
    settings: Settings,
    each: bool,
    expected: dict[str, Any] | None,
    cls: bool,
    quantity: str | None,
) -> None:
    """Set an upper limit on the signal strength, or limits on other parameters.

    \b
      refprior limit -n 10 -b 1.0+-0.2 -s 1.0+-0.2
      refprior limit regions.csv --each --expected
      refprior limit BkgOnly.json --patch patch.json --cls
    """
    from refprior.studies.limits import check_cls, is_blind

    check_cls(cls, expected)
    if each:
        from refprior.cli.each import each_limit

        refuse_given(["quantity"], ONE_STRENGTH)
        return each_limit(inputs, settings, expected, cls)
    model, observed = inputs.load(need_observed=not is_blind(expected))
    conversion = inputs.conversion(quantity)

    def analyse(own: Model) -> Any:
        limits = settings.limits(own, observed, expected, cls)
        if not conversion:
            return limits
        from refprior.scans.quantities import QuantityLimits

        return QuantityLimits(limits, conversion)

    found = for_each(model, analyse, needs_null=is_blind(expected))
    notes = inputs.notes(quoted=bool(conversion))
    found.finish(settings, notes, lambda own, path: _draw_limits(own.limits if conversion else own, path))


def _draw_limits(limits: Limits, path: Path) -> None:
    from refprior.paper.rows import draw_points
    from refprior.scans.points import Point

    if limits.observed is not None:
        limits.plot(path)
    else:
        draw_points([Point("Expected", figures=limits.as_dict())], path)


@click.command()
@input_options
@each_option
@click.option(
    "--kind",
    type=click.Choice(["intrinsic", "central", "hpd"], case_sensitive=False),
    default="intrinsic",
    show_default=True,
    help="The strengths of least expected loss (intrinsic), all but two equal tails (central), or those of "
    "highest posterior density (hpd).",
)
@loss_option
@shared_options(credibility=0.68, credibility_of="the interval")
def interval(inputs: Inputs, settings: Settings, each: bool, kind: IntervalKind, loss: Loss | None) -> None:
    """Give a credible interval and a point estimate."""
    if kind != "intrinsic":
        refuse_given(["loss"], f"applies to intrinsic intervals, not to --kind {kind}")

    def analyse(posterior: Posterior) -> Interval:
        return posterior.interval(settings.credibility, kind, loss)

    if each:
        from refprior.cli.each import each_result

        return each_result(inputs, settings, analyse)
    (model, observed), posteriors = inputs.load(), dict[int, "Posterior"]()

    def of(own: Model) -> Interval:
        result = analyse(post := settings.posterior(own, observed))
        posteriors[id(result)] = post
        return result

    for_each(model, of).finish(
        settings, inputs.notes(), lambda own, path: _draw(posteriors[id(own)], path, own, keep_interval=True)
    )


@click.command()
@input_options
@each_option
@elsewhere_option
@loss_option
@shared_options(credibility=0.68, credibility_of="the interval that --plot draws")
def significance(
    inputs: Inputs, settings: Settings, each: bool, look_elsewhere: bool, loss: Loss | None
) -> None:
    """Give the significance of an excess, and the Bayesian evidence."""
    from refprior.inference.evidence import significance_of

    if each or not settings.plot:
        warn_unused(["credibility"], "the interval that --plot draws for one search")
    if each or look_elsewhere:
        return _each_search(inputs, settings, each, look_elsewhere, partial(significance_of, loss=loss))
    model, observed = inputs.load()

    def draw(result: Any, path: Path) -> None:
        _draw(result.posterior, path, result.posterior.interval(settings.credibility, loss=loss))

    found = for_each(
        model, lambda own: significance_of(settings.posterior(own, observed), loss), needs_null=True
    )
    found.finish(settings, inputs.notes(), draw)


SEARCH_OPTIONS: dict[str, Decorator] = {
    "discovery_credibility": discovery_credibility_option,
    "interval_credibility": interval_credibility_option,
    "limit_credibility": click.option(
        "--limit-credibility", type=FRACTION, help="The same as --credibility, which is the limit's."
    ),
    "loss": loss_option,
    "calibrate": click.option(
        "--calibrate/--no-calibrate",
        default=None,
        help="Give the background-only p-value of the Bayesian reference criterion (BRC). By default "
        "that is done only for one bin, where it needs no toys.",
    ),
    "rule": rule_option,
    "toys": click.option(
        "--toys", type=click.IntRange(1), metavar="N", help="A fixed number of toys for the calibration."
    ),
}


def _procedure(limit_credibility: float | None, **choices: Any) -> Procedure:
    if limit_credibility:
        refuse_given(["credibility"], "and --limit-credibility are the same thing; give one")
    if choices["calibrate"] is False and (choices["toys"] or choices["rule"] == "calibrated"):
        raise click.UsageError("--toys and --rule calibrated need the calibration; leave --no-calibrate out")

    def decide(settings: Settings, posterior: Posterior) -> Search:
        from refprior.studies.calibration import calibrated_search

        credibility = limit_credibility or settings.credibility
        return calibrated_search(
            posterior, limit_credibility=credibility, executor=settings.executor, **choices
        )

    return decide


search_options = bundled("procedure", _procedure, SEARCH_OPTIONS)
"""Gives a command ``procedure``: the function of its settings and a posterior that makes the search."""


@click.command()
@input_options
@each_option
@elsewhere_option
@search_options
@quantity_option
@shared_options(credibility_of="the limit", scheduler=True)
def search(
    inputs: Inputs,
    settings: Settings,
    each: bool,
    look_elsewhere: bool,
    procedure: Procedure,
    quantity: str | None,
) -> None:
    """Decide on a discovery, and give the limit and the interval.

    \b
      refprior search -n 10 -b 1.0+-0.2
      refprior search regions.csv --each
    """
    if each or look_elsewhere:
        refuse_given(["quantity"], ONE_STRENGTH)
        return _each_search(inputs, settings, each, look_elsewhere, partial(procedure, settings))
    (model, observed), conversion = inputs.load(), inputs.conversion(quantity)

    def analyse(own: Model) -> Any:
        result = procedure(settings, settings.posterior(own, observed))
        if not conversion:
            return result
        from refprior.scans.quantities import QuantitySearch

        return QuantitySearch(result, conversion)

    def draw(result: Any, path: Path) -> None:
        own = result.search if conversion else result
        _draw(own.posterior, path, own.interval, own.limit_credibility)

    for_each(model, analyse, needs_null=True).finish(settings, inputs.notes(quoted=bool(conversion)), draw)


def _each_search(
    inputs: Inputs, settings: Settings, each: bool, look_elsewhere: bool, analyse: Callable[[Posterior], Any]
) -> None:
    if not each:
        raise click.UsageError(
            "--look-elsewhere compares the rows of a table; add --each, or use refprior scan"
        )
    from refprior.cli.each import each_result

    each_result(inputs, settings, analyse, look_elsewhere=look_elsewhere)


def _draw(
    posterior: Posterior,
    path: Path,
    interval: Interval,
    credibility: float = 0.95,
    keep_interval: bool = False,
) -> None:
    from refprior.inference.views import plot_posterior

    plot_posterior(posterior, path, interval, credibility, keep_interval=keep_interval)


COMMANDS = (limit, interval, significance, search)
