"""A smooth stand-in for ensembles of predictions, which can't be fitted."""

import math
from dataclasses import replace

import numpy as np

from refprior.models.priors import Choice, Fixed, Normal
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import Ensemble, Sample, Shift


def fittable(model: TemplateModel) -> TemplateModel:
    """The model with each ensemble replaced by the normal distribution of the same mean and covariance."""
    if not model.discrete.size:
        return model
    spec = model.spec
    parameters = {name: prior for name, prior in spec.parameters.items() if not isinstance(prior, Choice)}
    modes = {}
    for name in (model.nuisance_names[j] for j in model.discrete):
        members = [
            m for c in spec.channels for s in c.samples for m in s.modifiers if isinstance(m, Ensemble)
        ]
        columns = [
            np.reshape(m.yields, (len(np.atleast_1d(m.yields)), -1)) for m in members if m.parameter == name
        ]
        offsets = np.hstack(columns) - np.hstack(columns).mean(axis=0) if columns else np.zeros((1, 1))
        left, sizes, _ = np.linalg.svd(offsets / (offsets.std(axis=0) + 1e-300), full_matrices=False)
        modes[name] = left.T[sizes > 1e-6 * sizes[0]] / math.sqrt(len(offsets))
        parameters |= {f"{name} mode {k}": Normal() for k in range(len(modes[name]))}

    def smoothed(sample: Sample) -> Sample:
        for modifier in sample.modifiers:
            if isinstance(modifier, Ensemble) and (name := modifier.parameter) in modes:
                yields = np.reshape(modifier.yields, (-1, np.size(sample.nominal)))
                shifts = [Shift(f"{name} mode {k}", row) for k, row in enumerate(modes[name] @ yields)]
                # Other terms move the yields from the old nominal ones, so those stay.
                mean = Shift(f"{name} mean", yields.mean(axis=0) - np.ravel(sample.nominal))
                parameters[mean.parameter] = Fixed(1.0)
                return replace(
                    sample, modifiers=[*(m for m in sample.modifiers if m is not modifier), mean, *shifts]
                )
        return sample

    channels = [replace(channel, samples=list(map(smoothed, channel.samples))) for channel in spec.channels]
    return TemplateModel(replace(spec, channels=channels, parameters=parameters))
