"""Put another signal into a model of templates."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from refprior.models.gamma import Gamma
from refprior.models.names import listed
from refprior.models.priors import Fixed, GammaPrior, NuisancePrior
from refprior.models.template.model import TemplateModel
from refprior.models.template.modifiers import without_unused
from refprior.models.template.spec import BinScale, LogNormal, Sample, Scale, Spec

# Such as lumi, Luminosity, lumi_13TeV or CMS_lumi2016.
_LUMINOSITY = re.compile(r"(?<![a-z])lumi(nosity)?(?![a-z])", re.IGNORECASE)


def with_signal(
    model: TemplateModel, yields: Gamma, luminosity: bool = True, notes: Sequence[str] = ()
) -> TemplateModel:
    """The model's backgrounds with this signal, which has a yield and an independent error for each bin.

    With ``luminosity`` the signal takes the luminosity's uncertainty from the other samples. Masks come
    afterwards: bins that are masked already are dropped.
    """
    spec, own = model.spec, dict[str, NuisancePrior]()
    factors = _luminosity_factors(spec) if luminosity else [()] * len(spec.channels)
    channels, taken, without = [], dict[str, None](), []
    for channel, bins, shared in zip(spec.channels, model.channel_slices, factors, strict=True):
        samples = [sample for sample in channel.samples if not sample.signal]
        means, sds = yields.mean[bins], yields.sd[bins]
        if means.any() or not samples:
            errors: list[str | None] = [None] * len(means)
            for index in np.flatnonzero(sds).tolist():
                errors[index] = name = _unused(
                    f"signal[{model.bin_name(bins.start + index)}]", spec.parameters
                )
                own[name] = GammaPrior.from_moments(1.0, sds[index] / means[index])
            # The yields are events at the nominal luminosity, in whatever unit the model has that.
            unit = np.prod([spec.parameters[_name(m)].nominal for m in shared if isinstance(m, Scale)])
            modifiers = [*shared, *[BinScale(errors)] * any(errors)]
            name = _unused("signal", [sample.name for sample in samples])
            samples.append(Sample(name, means / unit, modifiers, signal=True))
            taken |= dict.fromkeys(map(_name, shared))
            without += [channel.name] * (not shared)
        channels.append(replace(channel, samples=samples))
    said = [note for note in spec.notes if not note.endswith("is background only.")] + list(notes)
    if old := list(dict.fromkeys(s.name for c in spec.channels for s in c.samples if s.signal)):
        said.append(f"The model's own signal is left out: {listed(old)}.")
    if luminosity:
        said.append(_uncertainty_note(list(taken), without, bool(own)))
    spec = replace(spec, parameters={**spec.parameters, **own}, notes=said, local=[*spec.local, *own])
    return model.with_spec(without_unused(spec, channels))


def _luminosity_factors(spec: Spec) -> list[tuple[Scale | LogNormal, ...]]:
    """For each channel, what most of its samples have. Backgrounds from data have none."""
    names = {
        name
        for name, prior in spec.parameters.items()
        if _LUMINOSITY.search(name) and prior.is_proper and not isinstance(prior, Fixed)
    }
    found = []
    for channel in spec.channels:
        each = (
            tuple(m for m in sample.modifiers if isinstance(m, Scale | LogNormal) and m[0] in names)
            for sample in channel.samples
        )
        counts = Counter(filter(None, each))
        found.append(max(counts, key=counts.__getitem__, default=()))
    # Channels of different years have different ones, and then nothing says which another would take.
    common = set(filter(None, found))
    return [own or (next(iter(common)) if len(common) == 1 else ()) for own in found]


def _uncertainty_note(luminosities: Sequence[str], without: Sequence[str], has_errors: bool) -> str:
    parts = ["the errors in its table, taken as independent between bins"] * has_errors
    if not luminosities:
        rest = f"only {parts[0]}" if parts else "no uncertainty"
        return f"The model has no uncertainty on the luminosity to give the signal, so that has {rest}."
    parts.append(
        f"the luminosity's uncertainty ({listed(luminosities)})"
        + f", but not in {listed(without)}" * bool(without)
    )
    return f"The signal has {', and '.join(parts)}. It shares no other uncertainty with the backgrounds."


def _name(factor: Scale | LogNormal) -> str:
    return str(factor[0])


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name = f"new_{name}"
    return name
