"""The commands that look into a model: its prior, its fit and its Bayes factor."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from refprior.cli.fitting import fit
from refprior.cli.inputs import Inputs, input_options
from refprior.cli.options import OutputFile, Settings, shared_options, warn_unused
from refprior.cli.parameters import for_each, paths_for, require_each

if TYPE_CHECKING:
    from refprior.display.report import Report
    from refprior.inference.marginal_prior import MarginalPrior
    from refprior.models.protocol import Model


class _PriorValues(NamedTuple):
    """A marginal prior, and what is shown of it."""

    prior: MarginalPrior
    shown: Report
    figures: dict[str, Any]

    def report(self) -> Report:
        return self.shown

    def as_dict(self) -> dict[str, Any]:
        return self.figures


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

    from refprior.io.cells import parse_number

    model, _ = inputs.load(need_observed=False)
    require_each(model, settings.plot, save)
    given = np.array([parse_number(text, "--strength") for texts in strengths for text in texts.split(",")])
    found = for_each(model, lambda own: _prior_values(own, settings, given))
    if save:
        from refprior.io.priors import save_prior

        for values, path in zip(found.results.values(), paths_for(save, found.results), strict=True):
            save_prior(values.prior, path)
    points = np.linspace(given.min(), given.max(), 81) if given.size > 1 else None
    found.finish(settings, inputs.notes(), lambda own, path: own.prior.plot(path, points))


def _prior_values(model: Model, settings: Settings, given: Any) -> _PriorValues:
    import numpy as np

    from refprior.display.numbers import format_number
    from refprior.display.report import Report, with_errors
    from refprior.engines.protocol import PRIOR_TITLES
    from refprior.engines.truncation import truncation_notes
    from refprior.inference.marginal_prior import prior as marginal_prior
    from refprior.inference.prior_range import typical_strengths
    from refprior.numerics.estimate import Estimate

    marginal = marginal_prior(model, settings.prior, **settings.sampling)
    points = given if given.size else typical_strengths(model, marginal.sampling, 11)
    logs, errors = marginal.log_density(points)
    pairs = zip(np.exp(logs), errors, strict=True)
    density = [Estimate(value, value * error if np.isfinite(value) else 0.0) for value, error in pairs]
    name = marginal.engine.prior.name
    notes = ["The density is not normalised; only its ratios have a meaning."]
    notes += truncation_notes(marginal.engine.prior, model.support)
    if name == "method1" and model.free_names:
        notes.append("Free parameters that no control channel measures are held at their nominal values.")
    if len(model.parameters_of_interest) > 1:
        notes.append("The other parameters of interest are held at their nulls or nominal values.")
    rows = [(f"{point:g}", format_number(value)) for point, value in zip(points, density, strict=True)]
    header = "Value" if model.parameter else "Strength", "Density"
    report = Report(f"Marginal prior ({PRIOR_TITLES[name]})", rows, header, notes=notes)
    return _PriorValues(marginal, report, {"strength": points, **with_errors(density=density), "prior": name})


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
    model, observed = inputs.load()
    found = for_each(
        model, lambda own: factor_of(own, observed, signal, settings.prior, **settings.sampling), True
    )
    found.finish(settings, inputs.notes())


COMMANDS = (prior, fit, bayes_factor)
