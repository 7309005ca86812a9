"""The options that define a test for discovery."""

import click

from refprior.cli.options import FRACTION, Decorator

discovery_credibility_option: Decorator = click.option(
    "--discovery-credibility",
    type=FRACTION,
    default="1-2.8e-7",
    show_default=True,
    help="The credibility that a discovery needs; the default is 5σ.",
)
interval_credibility_option: Decorator = click.option(
    "--interval-credibility",
    type=FRACTION,
    default=0.68,
    show_default=True,
    help="The credibility of the interval that is quoted after a discovery.",
)
rule_option: Decorator = click.option(
    "--rule",
    type=click.Choice(["confirmed", "intrinsic", "calibrated"]),
    default="confirmed",
    help="What a discovery needs. By default (confirmed), the intrinsic interval must leave out zero and the "
    "significance Z_PP must pass the threshold. The rule 'intrinsic' asks only for the first, and "
    "'calibrated' only for a small background-only p-value of the Bayesian reference criterion.",
)
