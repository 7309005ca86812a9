"""The options that define a test for discovery."""

import click

from refprior.cli.options import FRACTION, Decorator

discovery_credibility_option: Decorator = click.option(
    "--discovery-credibility",
    type=FRACTION,
    default="1-2.8e-7",
    show_default=True,
    help="That of the test for a discovery; the default is 5σ.",
)
interval_credibility_option: Decorator = click.option(
    "--interval-credibility",
    type=FRACTION,
    default=0.68,
    show_default=True,
    help="That of the interval quoted after a discovery.",
)
rule_option: Decorator = click.option(
    "--rule",
    type=click.Choice(["confirmed", "intrinsic", "calibrated"]),
    default="confirmed",
    help="What a discovery needs: the intrinsic interval to leave out no signal (intrinsic), that and Z_PP "
    "past the threshold (confirmed, the default), or the calibrated BRC past it (calibrated). The default "
    "makes no claim where Z_PP has no value.",
)
