"""What looks wrong in a model, as sentences."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from refprior.display.findings import Finding
from refprior.models.adjustable import Adjustable
from refprior.models.counting import CountingModel
from refprior.models.inspection.dependence import STRENGTH, acting, degenerate, idle_in_likelihood
from refprior.models.inspection.means import mean_shift
from refprior.models.inspection.rates import MATTERS, Rates, poisson_sd
from refprior.models.inspection.variations import Oddity, causes_of, oddities, template_rates
from refprior.models.names import listed
from refprior.models.template.model import TemplateModel
from refprior.models.yields import ChannelYields
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import generator

_NAMED = 5
_CONTROL_NAME = re.compile(r"CR|(?<![a-z])cr(?![a-z])|(?i:control)")
_ODDITIES = {
    "same_side": (
        "Same-side variations, which move a yield the same way at +1σ and at −1σ",
        "--symmetrise same-side shows what they do to a result.",
    ),
    "large": (
        "Large variations, which more than double or halve a sample's yield at 1σ",
        "Check that these are no fluctuations of a small simulated sample.",
    ),
    "floored": (
        "Floored yields, which a variation takes below zero within 2σ",
        "The yield is held at zero there, which raises its mean.",
    ),
}


def findings_of(model: Any, observed: Any, channels: Sequence[ChannelYields]) -> list[Finding]:
    """Those of the whole model, and then those of its parts. The data may be None."""
    if model.alternatives:
        each = (findings_of(own, observed, channels) for own in model.alternatives.values())
        return list(dict.fromkeys(finding for findings in each for finding in findings))
    found = [*_of_dependence(model, observed), *_without_background(channels)]
    for part in _leaves(model):
        found += _of_template(part) if isinstance(part, TemplateModel) else _wide_priors(part)
    # Idle parameters are common, and do no harm in themselves.
    return sorted(found, key=lambda finding: finding.kind == "idle")


def template_channels(model: Any) -> dict[str, bool]:
    """The channels of workspaces and cards, and whether each is marked as a control region."""
    templates = (part for part in _leaves(model) if isinstance(part, TemplateModel))
    return {channel.name: channel.control for part in templates for channel in part.whole_spec.channels}


def _leaves(model: Any) -> Iterator[Any]:
    """The models that a combination is made of. Those of users' own classes are left out."""
    parts = dict(model.alternatives) or getattr(model, "parts", None)
    if parts is None:
        yield model
    for part in parts.values() if isinstance(parts, dict) else parts or ():
        if hasattr(part, "sample_yields"):
            yield from _leaves(part)


def _of_dependence(model: Any, observed: Any) -> Iterator[Finding]:
    idle: list[str] = []
    loose: list[str] = []
    if isinstance(model, Adjustable):
        whole = _rates_of(model)
        used = set().union(*map(acting, _pieces(model, whole)))
        idle, loose = [name for name in whole.names if name not in used], degenerate(whole)
    elif not isinstance(model, CountingModel):
        centre = model.central_nuisances()
        data = model.simulate(model.typical, centre, generator(0)) if observed is None else observed
        idle = idle_in_likelihood(model, model.validate(data))
    if loose:
        names = [name for name in loose if name != STRENGTH]
        also = f" and {STRENGTH}" * (STRENGTH in loose)
        yield Finding(
            f"Nothing constrains a combination of the free {listed(names)}{also}: it changes no expected "
            "count. The posterior is then improper, or depends on a range; give one of them a prior, or "
            "freeze it.",
            "unconstrained",
            parameters=names,
            with_strength=STRENGTH in loose,
        )
    if idle:
        yield Finding(f"Parameters without any effect: {listed(idle, _NAMED)}.", "idle", parameters=idle)


def _rates_of(model: Any) -> Rates:
    priors = list(map(model.parameters.__getitem__, model.nuisance_names))
    return Rates(model.nuisance_names, priors, model.central_nuisances(), model.cell_rates)


def _pieces(model: Any, whole: Rates) -> Iterator[Rates]:
    """Each category of events with its own nuisances alone, since there may be hundreds of both."""
    if isinstance(model, TemplateModel):
        yield whole
        return
    for channel, own in zip(model.layout.channels, model.layout.columns, strict=True):
        names, priors = [whole.names[k] for k in own], [whole.priors[k] for k in own]
        yield Rates(names, priors, whole.centre[own], partial(_cell_rates, channel))
    if template := getattr(model, "separate", None):
        yield template_rates(template)


def _cell_rates(channel: Any, values: Floats) -> tuple[Floats, Floats]:
    signal, background, _ = channel.rates(None, values)
    return signal, background


def _without_background(channels: Sequence[ChannelYields]) -> Iterator[Finding]:
    bins = [
        channel.labels[i]
        for channel in channels
        for i in np.flatnonzero(
            (channel.background[0] <= 0) & (channel.signal[0] > 0) & ~channel.masked
        ).tolist()
    ]
    if bins:
        yield Finding(
            f"Bins with signal but no background: {listed(bins, _NAMED)}. A single event there can count as "
            "certain evidence of a signal.",
            "no_background",
            bins=bins,
        )


def _wide_priors(model: Any) -> Iterator[Finding]:
    if isinstance(model, CountingModel):
        wide = model.sds[model.sds > 0] > model.central_nuisances()
        names = [name for name, own in zip(model.nuisance_names, wide, strict=True) if own]
    else:
        priors = model.parameters if isinstance(model, Adjustable) else model.priors
        names = [
            name
            for name, prior in priors.items()
            if hasattr(prior, "moments")
            and prior.support()[0] >= 0
            and prior.moments()[1] > prior.moments()[0] > 0
        ]
    if names:
        yield Finding(
            f"Positive quantities whose error exceeds their value: {listed(names, _NAMED)}. Most of such a "
            "prior lies far below its mean, so a result may depend on its shape.",
            "wide_prior",
            parameters=names,
        )


def _of_template(model: TemplateModel) -> Iterator[Finding]:
    rates = template_rates(model)
    found = oddities(model, rates, rates.sensitivity, set(model.nuisance_names))
    if shift := mean_shift(rates, rates.sensitivity, model.bin_name):
        closing = "The counts can resolve such shifts; a result says so if its limit is affected."
        yield shift.finding(causes_of(found), "The nuisances", closing)
    for kind in _ODDITIES:
        if cases := [oddity for oddity in found if oddity.kind == kind]:
            yield _of_oddities(model, kind, cases)
    yield from _signal_in_controls(model, rates)


def _of_oddities(model: TemplateModel, kind: str, cases: Sequence[Oddity]) -> Finding:
    (meaning, advice), worst = _ODDITIES[kind], cases[0]
    names = [case.parameter for case in cases]
    keys = ("parameter", "sample", "nominal", "up", "down")
    return Finding(
        f"{meaning}: {listed(names, _NAMED)}. The first takes {worst.sample} in "
        f"{model.bin_name(worst.bin)} from {worst.nominal:.4g} to {worst.up:.4g} at +1σ and {worst.down:.4g} "
        f"at −1σ. {advice}",
        kind,
        parameters=names,
        cases=[
            {"bin": model.bin_name(case.bin)} | {key: getattr(case, key) for key in keys} for case in cases
        ],
    )


def _signal_in_controls(model: TemplateModel, rates: Rates) -> Iterator[Finding]:
    """If no channel is marked as a control region, their names decide."""
    signal, background = rates.nominal
    seen = rates.sensitivity * signal / poisson_sd(background)
    shown = {
        channel.name: f"{signal[bins].sum():.4g} events on a background of {background[bins].sum():.4g}"
        for channel, bins in zip(model.spec.channels, model.channel_slices, strict=True)
        if (channel.control if model.has_control_channels else _CONTROL_NAME.search(channel.name))
        and math.hypot(*seen[bins]) > MATTERS
    }
    if shown:
        sizes = ", ".join(f"{name} ({size})" for name, size in list(shown.items())[:_NAMED])
        sizes += f" and {len(shown) - _NAMED} more" * (len(shown) > _NAMED)
        regions = "control regions" if model.has_control_channels else "channels named like control regions"
        yield Finding(
            f"Signal in {regions}, at unit strength: {sizes}. The likelihood allows for it, but a "
            "background-only fit to them does not.",
            "signal_in_control",
            channels=list(shown),
        )
