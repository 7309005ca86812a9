"""The description of a model without its masked bins."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refprior.errors import InputError
from refprior.models.template.compiler import channel_size
from refprior.models.template.modifiers import parameters_in
from refprior.models.template.spec import (
    BinScale,
    Channel,
    Ensemble,
    Modifier,
    Morph,
    PooledError,
    Sample,
    Shift,
    Spec,
)


def masked_bins(channel: Channel) -> NDArray[np.bool_]:
    """For each bin, whether it is masked."""
    return np.full(channel_size(channel), channel.masked, bool)


def without_masked(spec: Spec) -> Spec:
    """The description without those bins, and without the parameters that only they have."""
    if not any(np.any(channel.masked) for channel in spec.channels):
        return spec
    channels = [_kept(channel) for channel in spec.channels if not np.all(channel.masked)]
    gone = parameters_in(spec.channels) - parameters_in(channels)
    parameters = {name: prior for name, prior in spec.parameters.items() if name not in gone}
    groups = {group: [name for name in names if name not in gone] for group, names in spec.groups.items()}
    return replace(spec, channels=channels, parameters=parameters, groups=groups)


def _kept(channel: Channel) -> Channel:
    if not np.any(channel.masked):
        return channel
    bins = np.flatnonzero(~masked_bins(channel)).tolist()
    return replace(
        channel,
        samples=[_sample_in(sample, bins) for sample in channel.samples],
        labels=channel.labels and [channel.labels[index] for index in bins],
        edges=None if channel.edges is None else np.asarray(channel.edges)[bins],
        masked=False,
    )


def _sample_in(sample: Sample, bins: Any) -> Sample:
    if sample.renormalise:
        raise InputError(f"the bins of {sample.name!r} share one normalisation; mask their whole channel")
    return replace(
        sample,
        nominal=np.ravel(sample.nominal)[bins],
        modifiers=[_modifier_in(modifier, bins) for modifier in sample.modifiers],
        curvature=None if sample.curvature is None else np.ravel(sample.curvature)[bins],
    )


def _modifier_in(modifier: Modifier, bins: Any) -> Modifier:
    match modifier:
        case Morph(_, up, down):
            return modifier._replace(up=np.ravel(up)[bins], down=np.ravel(down)[bins])
        case Shift(parameter, slopes):
            return Shift(parameter, np.ravel(slopes)[bins])
        case Ensemble(parameter, yields):
            return Ensemble(parameter, np.asarray(yields)[:, bins])
        case BinScale(parameters):
            return BinScale([parameters[index] for index in bins])
        case PooledError(parameters, errors):
            return PooledError([parameters[index] for index in bins], np.ravel(errors)[bins])
    return modifier
