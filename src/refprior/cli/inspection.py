"""The commands that look into a model: its prior, its fit and its Bayes factor."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

from refprior.cli.fitting import fit
from refprior.cli.inputs import Inputs, input_options
from refprior.cli.options import OutputFile, Settings, shared_options, warn_unused
from refprior.cli.output import emit, show


@click.command()
@input_options
@click.option(
    "--strength",
    "strengths",
    multiple=True,
    metavar="VALUES",
    help="Strengths, with commas between them; by default some that the experiment is sensitive to.",
)
@click.option("--save", type=OutputFile([".json"]), help="Keep the prior for later use as --prior FILE.")
@shared_options(credibility=None)
def prior(inputs: Inputs, settings: Settings, strengths: Sequence[str], save: Path | None) -> None:
    """Evaluate, draw or save the marginal prior of the strength.

    \b
      refprior prior -b 1+-0.2 -s 1+-0.2 --prior method2 --plot prior.pdf
    """
    import numpy as np

    from refprior.display.numbers import format_number
    from refprior.display.report import Report, with_errors
    from refprior.engines.protocol import PRIOR_TITLES
    from refprior.engines.truncation import truncation_notes
    from refprior.inference.marginal_prior import prior as marginal_prior
    from refprior.inference.prior_range import typical_strengths
    from refprior.io.cells import parse_number
    from refprior.numerics.estimate import Estimate

    model, _ = inputs.load(need_observed=False)
    marginal = marginal_prior(model, settings.prior, **settings.sampling)
    given = np.array([parse_number(text, "--strength") for texts in strengths for text in texts.split(",")])
    points = given if given.size else typical_strengths(model, marginal.sampling, 11)
    logs, errors = marginal.log_density(points)
    if save:
        from refprior.io.priors import save_prior

        save_prior(marginal, save)
    pairs = zip(np.exp(logs), errors, strict=True)
    density = [Estimate(value, value * error if np.isfinite(value) else 0.0) for value, error in pairs]
    name = marginal.engine.prior.name
    notes = [*inputs.notes(), "The density is not normalised; only its ratios have a meaning."]
    notes += truncation_notes(marginal.engine.prior, model.support)
    if name == "method1" and model.free_names:
        notes.append("Free parameters that no control channel measures are held at their nominal values.")
    rows = [(f"{point:g}", format_number(value)) for point, value in zip(points, density, strict=True)]
    report = Report(f"Marginal prior ({PRIOR_TITLES[name]})", rows, ("Strength", "Density"), notes=notes)
    show(
        report, {"strength": points, **with_errors(density=density), "prior": name, "notes": notes}, settings
    )
    if settings.plot:
        marginal.plot(settings.plot, np.linspace(given.min(), given.max(), 81) if given.size > 1 else None)


@click.command("bayes-factor")
@input_options
@click.option(
    "--strength",
    metavar="SIGNAL",
    help="The signal to test: a strength such as 2, a prediction such as 2+-0.5, or a proper prior such as "
    "uniform:0,5. By default the test is of a signal near the experiment's sensitivity.",
)
@shared_options(credibility=None, plot=False)
def bayes_factor(inputs: Inputs, settings: Settings, strength: str | None) -> None:
    """Give the odds that the data lend to a signal against none."""
    from refprior.inference.bayes_factor import bayes_factor as factor_of
    from refprior.io.prior_text import signal_hypothesis

    signal = None if strength is None else signal_hypothesis(strength, "--strength")
    if signal is not None and not isinstance(settings.prior, str):
        warn_unused(["prior_text"], "the objective factor; give the signal's own prior with --strength")
    emit(factor_of(*inputs.load(), signal, settings.prior, **settings.sampling), settings, inputs.notes())


COMMANDS = (prior, fit, bayes_factor)
