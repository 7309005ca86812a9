"""The description of a model without its masked bins."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refprior.errors import InputError
from refprior.models.masking import mask_notes
from refprior.models.template.compiler import channel_size
from refprior.models.template.modifiers import without_unused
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
    masked = [
        name
        for channel in spec.channels
        for name, gone in zip(_names(channel), masked_bins(channel), strict=False)
        if gone
    ]
    return replace(without_unused(spec, channels), notes=[*spec.notes, *mask_notes(masked)])


def maskable_names(spec: Spec) -> list[str]:
    """The channels' names. The bins of a channel with labels, such as a table's rows, stand in its place."""
    return [name for channel in spec.channels for name in _names(channel)]


def with_masked(spec: Spec, names: Collection[str]) -> Spec:
    """The description with these of `maskable_names` masked as well."""
    flags = (masked_bins(c) | [name in names for name in _names(c)] for c in spec.channels)
    channels = [
        replace(channel, masked=own.tolist() if own.any() != own.all() else bool(own.all()))
        for channel, own in zip(spec.channels, flags, strict=True)
    ]
    return replace(spec, channels=channels)


def _names(channel: Channel) -> list[str]:
    return [channel.name] if channel.labels is None else list(map(str, channel.labels))


def _kept(channel: Channel) -> Channel:
    if not np.any(channel.masked):
        return channel
    bins = np.flatnonzero(~masked_bins(channel)).tolist()
    return replace(
        channel,
        samples=[sample_in(sample, bins) for sample in channel.samples],
        labels=channel.labels and [channel.labels[index] for index in bins],
        edges=None if channel.edges is None else np.asarray(channel.edges)[bins],
        masked=False,
    )


def sample_in(sample: Sample, bins: Any) -> Sample:
    """The sample in some of its bins, given by their positions."""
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
