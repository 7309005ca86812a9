"""The commands that repeat an experiment: expected results, coverage, replication and calibration."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from refprior.cli.inputs import Inputs, input_options
from refprior.cli.options import (
    FRACTION,
    TOY_OPTIONS,
    Decorator,
    Settings,
    bundled,
    loss_option,
    shared_options,
    warn_unused,
)
from refprior.cli.parameters import for_each, require_each
from refprior.cli.rules import discovery_credibility_option, interval_credibility_option, rule_option

if TYPE_CHECKING:
    from refprior.models.protocol import Model

_BAYESIAN_KINDS = ("upper", "central", "hpd", "intrinsic", "search")
_KINDS = (*_BAYESIAN_KINDS, "classical", "cls", "feldman-cousins", "frequentist-search")
_KINDS_THAT_TAKE = {
    "prior_text": _BAYESIAN_KINDS,
    "loss": ("intrinsic", "search"),
    "rule": ("search",),
    "discovery_credibility": ("search", "frequentist-search"),
    "interval_credibility": ("search", "frequentist-search"),
}
_MOST_STRENGTHS = 10_000

toy_options = bundled("toy_settings", dict, TOY_OPTIONS)
_test_options = bundled(
    "test",
    dict,
    {"discovery_credibility": discovery_credibility_option, "rule": rule_option, "loss": loss_option},
)


def _study_options(tolerance: float, of: str, **shared: Any) -> Decorator:
    """The shared options, with ``--tolerance`` for the study's own figure."""

    def decorate(command: Any) -> Any:
        command = shared_options(scheduler=True, **shared)(command)
        (option,) = (p for p in command.__click_params__ if p.name == "tolerance")
        option.default, option.help = tolerance, f"Toys run until this is the error of {of}."
        return input_options(command)

    return decorate


def _strengths(ctx: click.Context, param: click.Parameter, texts: Sequence[str]) -> list[float] | None:
    values = []
    for text in texts:
        try:
            if ":" not in text:
                values.append(float(text))
                continue
            first, last, number = text.split(":")
            low, high, points = float(first), float(last), int(number)
        except ValueError:
            raise click.BadParameter(f"cannot read {text}; write a number, or LOW:HIGH:POINTS") from None
        if not 2 <= points <= _MOST_STRENGTHS:
            raise click.BadParameter(f"{text} has {points} points; give from 2 to {_MOST_STRENGTHS:,}")
        values += [low + (high - low) * i / (points - 1) for i in range(points)]
    return values or None


def _nuisances(ctx: click.Context, param: click.Parameter, texts: Sequence[str]) -> dict[str, float]:
    values = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        if name in values:
            raise click.BadParameter(f"{name} is given twice")
        try:
            values[name] = float(value)
        except ValueError:
            raise click.BadParameter(f"cannot read {text}; write NAME=VALUE") from None
    return values


def _common(inputs: Inputs, settings: Settings, toy_settings: dict[str, Any]) -> dict[str, Any]:
    """The keywords that every study takes."""
    observed = inputs.load(need_observed=False)[1]
    keywords = {"observed": observed, "prior": settings.prior, "executor": settings.executor}
    return keywords | toy_settings | settings.sampling


def _finish(
    study: Callable[[Model], Any], inputs: Inputs, settings: Settings, needs_null: bool = False
) -> None:
    """Run a study for each parameter of interest."""
    model = inputs.load(need_observed=False)[0]
    require_each(model, settings.plot)
    for_each(model, study, needs_null).finish(settings, inputs.notes(), lambda own, path: own.plot(path))


@click.command()
@_study_options(0.02, "the median limit or the strength, relatively, or of a probability", plot=False)
@click.option("--strength", type=float, help="Inject this signal, and give its expected significance.")
@click.option(
    "--discovery",
    type=FRACTION,
    is_flag=False,
    flag_value="0.5",
    metavar="[PROBABILITY]",
    help="Give the strength that is discovered with this probability; 0.5 by default.",
)
@toy_options
@_test_options
def expected(
    inputs: Inputs,
    settings: Settings,
    strength: float | None,
    discovery: float | None,
    toy_settings: dict[str, Any],
    test: dict[str, Any],
) -> None:
    """Give the expected limits, significance or discovery reach."""
    if strength is not None and discovery is not None:
        raise click.UsageError("--strength and --discovery ask different questions; give one of them")
    if strength is None and discovery is None:
        warn_unused(test, "--strength and --discovery")
    else:
        warn_unused(["credibility"], "expected limits, while a discovery has --discovery-credibility")
    from refprior.studies.discovery import discovery_strength, expected_significance
    from refprior.studies.expectations import expected_limits

    common = _common(inputs, settings, toy_settings)

    def study(model: Model) -> Any:
        if strength is not None:
            return expected_significance(model, strength, **test, **common)
        if discovery is not None:
            return discovery_strength(model, probability=discovery, **test, **common)
        return expected_limits(model, credibility=settings.credibility, **common)

    _finish(study, inputs, settings, needs_null=True)


@click.command()
@_study_options(0.01, "each coverage", credibility_of="the region, or of a search's limit")
@click.option(
    "--strength",
    "strengths",
    multiple=True,
    callback=_strengths,
    metavar="VALUE",
    help="A true strength, or LOW:HIGH:POINTS. The option may be repeated.",
)
@click.option(
    "--kind", type=click.Choice(_KINDS), default="upper", help="The region; the last four need one bin."
)
@click.option(
    "--nuisance",
    "nuisances",
    multiple=True,
    callback=_nuisances,
    metavar="NAME=VALUE",
    help="A nuisance's true value; the rest are then fixed at their central values.",
)
@interval_credibility_option
@toy_options
@_test_options
def coverage(
    inputs: Inputs, settings: Settings, toy_settings: dict[str, Any], test: dict[str, Any], **choices: Any
) -> None:
    """Find how often a limit or interval holds the true strength."""
    from refprior.studies import coverages

    for name, kinds in _KINDS_THAT_TAKE.items():
        # The prior also sets the default strengths.
        if choices["kind"] not in kinds and (name != "prior_text" or choices["strengths"]):
            warn_unused([name], f"--kind {' or '.join(kinds)}")
    keywords = {
        "credibility": settings.credibility,
        **choices,
        **test,
        **_common(inputs, settings, toy_settings),
    }
    _finish(partial(coverages.coverage, **keywords), inputs, settings, needs_null=not choices["strengths"])


@click.command()
@_study_options(0.01, "each coverage", credibility_of="the limit")
@click.option("--strength", type=float, required=True, help="The true strength.")
@click.option(
    "--repeats",
    type=int,
    multiple=True,
    default=(1, 2, 5, 10, 20),
    show_default=True,
    help="How many times the measurement is made. Give the option again for another number.",
)
@toy_options
def replicate(
    inputs: Inputs, settings: Settings, strength: float, repeats: Sequence[int], toy_settings: dict[str, Any]
) -> None:
    """Follow the coverage as the measurement is repeated."""
    from refprior.studies import replication

    common, level = _common(inputs, settings, toy_settings), settings.credibility
    _finish(lambda model: replication.replicate(model, strength, repeats, level, **common), inputs, settings)


@click.command()
@_study_options(0.05, "Z", credibility=None, plot=False)
@TOY_OPTIONS["ensemble"]
@TOY_OPTIONS["toys"]
@loss_option
def calibrate(inputs: Inputs, settings: Settings, **choices: Any) -> None:
    """Turn the Bayesian reference criterion into a p-value."""
    from refprior.studies import calibration

    inputs.load()
    _finish(
        partial(calibration.calibrate, **_common(inputs, settings, choices)),
        inputs,
        settings,
        needs_null=True,
    )


@click.command()
@_study_options(0.02, "the average's coverage", credibility_of="the limit", plot=False)
@click.option(
    "--strength",
    "strengths",
    multiple=True,
    callback=_strengths,
    metavar="VALUE",
    help="A true strength, or LOW:HIGH:POINTS. The option may be repeated.",
)
@click.option(
    "--truth",
    "truths",
    multiple=True,
    metavar="NAME",
    help="Make toys from this alternative only. Repeatable.",
)
@toy_options
def bias(inputs: Inputs, settings: Settings, toy_settings: dict[str, Any], **choices: Any) -> None:
    """Measure the bias from the choice of a background function."""
    from refprior.studies import bias as study

    common = _common(inputs, settings, toy_settings)
    _finish(partial(study.bias, credibility=settings.credibility, **choices, **common), inputs, settings)


COMMANDS = (expected, coverage, replicate, calibrate, bias)
