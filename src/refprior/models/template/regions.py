"""One signal region at a time, as a single count beside the control channels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from refprior.errors import InputError
from refprior.models.gamma import Gamma
from refprior.models.names import fitting, listed, matching
from refprior.models.template.masks import sample_in
from refprior.models.template.model import TemplateModel
from refprior.models.template.modifiers import parameters_in, without_unused
from refprior.models.template.signals import with_signal
from refprior.models.template.spec import Channel, Sample
from refprior.numerics.arrays import Floats


def signal_regions(model: TemplateModel, patterns: Sequence[str] = ()) -> dict[str, list[int]]:
    """The bins of each region, by its name. By default each channel that is no control channel is one.

    A pattern picks channels or, if it fits none, bins. ``NAME=PATTERN,PATTERN`` adds them up.
    """
    places = zip(model.channel_names, model.channel_slices, strict=True)
    channels = {name: list(range(model.bins)[bins]) for name, bins in places}
    known = {model.bin_name(index): [index] for index in range(model.bins)} | channels

    def picked(pattern: str) -> dict[str, list[int]]:
        names = [pattern] if pattern in known else fitting(pattern, channels)
        names = names or matching(pattern, list(known), "channel or bin")
        if own := {name: known[name] for name in names if not model.control_bins[known[name]].any()}:
            return own
        raise InputError(f"{listed(names)} is a control channel, so it is no signal region; leave it out")

    regions: dict[str, list[int]] = {}
    for text in patterns or ["*"]:
        name, is_sum, parts = text.partition("=")
        if is_sum and not fitting(text, known):
            summed = {i for part in parts.split(",") for bins in picked(part.strip()).values() for i in bins}
            found = {name.strip(): sorted(summed)}
        else:
            found = picked(text)
        for name, bins in found.items():
            if not name or regions.setdefault(name, bins) != bins:
                raise InputError(f"the region {text!r} needs a name of its own, as in SR=SR_low,SR_high")
    return regions


def region_model(
    model: TemplateModel, name: str, bins: Sequence[int], signal_sd: float = 0.0
) -> TemplateModel:
    """The control channels and the sum of these bins, which alone has a signal, of one event."""
    controls = [
        replace(
            channel, samples=[sample for sample in channel.samples if not sample.signal] or _nothing(channel)
        )
        for channel in model.spec.channels
        if channel.control
    ]
    # Each bin of each sample becomes a sample, so that the sum keeps every uncertainty and correlation.
    parts = [
        (channel, _one_bin(sample, index - own.start))
        for channel, own in zip(model.spec.channels, model.channel_slices, strict=True)
        for index in bins
        if own.start <= index < own.stop
        for sample in channel.samples
        if not sample.signal
    ]
    samples = [sample for _, sample in parts] or [Sample("background", [0.0])]
    region = Channel(name, samples, clip=any(channel.clip for channel, _ in parts))
    if loose := [n for n in model.free_names if n in parameters_in([region]) - parameters_in(controls)]:
        raise InputError(
            f"no control channel measures {listed(loose)}, so the background can't be told from a signal; "
            "name the control channels (--control-channel), or freeze it"
        )
    alone = TemplateModel(replace(without_unused(model.spec, [*controls, region]), notes=()))
    unit = np.eye(alone.bins)[-1]
    return with_signal(alone, Gamma(unit, signal_sd * unit), luminosity=False)


def region_counts(model: TemplateModel, observed: Floats, bins: Sequence[int]) -> Floats:
    """The data of `region_model`."""
    return np.append(observed[model.control_bins], observed[list(bins)].sum())


def _nothing(channel: Channel) -> list[Sample]:
    return [Sample("background", np.zeros(np.size(channel.samples[0].nominal)))]


def _one_bin(sample: Sample, index: int) -> Sample:
    if sample.renormalise and sample.logarithmic and np.size(sample.nominal) > 1:
        raise InputError(f"the bins of {sample.name!r} share one normalisation (shapeN); use shape instead")
    # Linear morphing keeps a sample's total by itself, as long as no bin reaches its floor.
    return sample_in(replace(sample, renormalise=False, floor=sample.floor or sample.renormalise), [index])
