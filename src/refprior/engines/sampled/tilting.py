"""Exponential tilting of a template model's background; `engines.tilting` has the method."""

from dataclasses import replace
from functools import partial

import numpy as np

from refprior.engines.protocol import Engine, Experiments, TiltedSignal
from refprior.engines.select import engine_for
from refprior.engines.tilting import Moments, tilted_counts
from refprior.models.priors import Free, GammaPrior
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import BinScale, Sample
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import generator

_DRAWS = 2000


def tilted_signal(
    model: TemplateModel, flat: bool, population: Experiments, strength: float
) -> TiltedSignal | None:
    """The extra counts that are fitted as this strength, under a flat prior or another."""
    rng = generator(0)
    signals, backgrounds = model.yields([population.draw(0.0, rng) for _ in range(_DRAWS)])
    signals = strength * signals
    moments = Moments(
        signals.mean(axis=0),
        backgrounds.mean(axis=0),
        np.atleast_2d(np.cov(signals.T)),
        np.atleast_2d(np.cov(backgrounds.T)),
    )
    # Control channels and earlier data are not tilted, so the likelihood can be conditioned on them.
    marginal = population.predictive or population.name != "fixed"
    return tilted_counts(model, population, moments, marginal, partial(_with_signal, model, flat))


def _with_signal(model: TemplateModel, flat: bool, means: Floats, shapes: Floats, twice: bool) -> Engine:
    names = [f"\0tilted {i}" if mean else None for i, mean in enumerate(means)]
    parameters = {
        name: replace(prior, power=0.0) if flat and isinstance(prior, Free) and prior.power is None else prior
        for name, prior in model.spec.parameters.items()
    } | {name: GammaPrior(shape, shape) for name, shape in zip(names, shapes, strict=True) if name}
    channels = [
        replace(
            channel,
            samples=[
                *(sample for sample in channel.samples if not sample.signal),
                Sample("\0tilted", means[bins], [BinScale(names[bins])], signal=True),
            ],
        )
        for channel, bins in zip(model.spec.channels, model.channel_slices, strict=True)
    ]
    if twice:
        earlier = [
            replace(
                c,
                name=f"\0{c.name}",
                samples=c.samples[:-1] or [Sample("", 0 * np.array(c.samples[0].nominal))],
            )
            for c in channels
        ]
        channels = earlier + channels
    return engine_for(TemplateModel(replace(model.spec, channels=channels, parameters=parameters)))
