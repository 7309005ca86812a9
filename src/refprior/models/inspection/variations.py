"""The variations of a template model that don't move a yield evenly up and down."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from refprior.models.inspection.rates import VISIBLE, Rates, poisson_sd
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import LogNormal, Morph, Sample, Shift
from refprior.numerics.arrays import Floats

CAUSES = {
    "same_side": "same-side",
    "large": "large",
    "floored": "floored at zero",
    "asymmetric": "asymmetric",
}
"""The kinds of `Oddity`, and how a nuisance that has one is described."""

_LARGE = 2.0
# A template counts as floored if it reaches zero within so many standard deviations.
_REACH = 2.0


class Oddity(NamedTuple):
    """What one nuisance does to one sample's yield in one bin, at +1σ and at −1σ.

    Attributes
    ----------
    size
        The events at stake, in Poisson standard deviations of the bin's count.
    """

    size: float
    kind: str
    parameter: str
    sample: str
    bin: int
    nominal: float
    up: float
    down: float


def template_rates(model: TemplateModel) -> Rates:
    """The model's yields about its central nuisances."""
    return Rates(model.nuisance_names, model.priors, model.central_nuisances(), model.yields)


def oddities(model: TemplateModel, rates: Rates, strength: float, names: Collection[str]) -> list[Oddity]:
    """For each of these nuisances and each kind, the worst case that a count could show; the worst first."""
    sds = {name: sd for name, sd in zip(model.nuisance_names, model.prior_sds, strict=True) if name in names}
    resolution = poisson_sd(strength * rates.nominal[0] + rates.nominal[1])
    found: list[Oddity] = []
    for channel, bins in zip(model.spec.channels, model.channel_slices, strict=True):
        for sample in channel.samples:
            found += _of_sample(
                sample, sds, (strength if sample.signal else 1.0) / resolution[bins], bins.start
            )
    worst: dict[tuple[str, str], Oddity] = {}
    for oddity in sorted(found, reverse=True):
        worst.setdefault((oddity.kind, oddity.parameter), oddity)
    return list(worst.values())


def causes_of(found: list[Oddity]) -> dict[str, str]:
    """By nuisance, the first of `CAUSES` that applies. Each tends to bring the later ones with it."""
    return {o.parameter: words for kind, words in reversed(CAUSES.items()) for o in found if o.kind == kind}


def _of_sample(sample: Sample, sds: dict[str, float], units: Floats, first_bin: int) -> Iterator[Oddity]:
    varied = [m for m in sample.modifiers if isinstance(m, LogNormal | Morph | Shift) and m.parameter in sds]
    if not varied:
        return
    nominal = np.ravel(sample.nominal).astype(float)
    ends = np.array([_ends(modifier, nominal, sds[modifier.parameter]) for modifier in varied])
    least, most = ends.min(axis=1) - nominal, ends.max(axis=1) - nominal
    larger = np.maximum(most, -least)
    floored = np.array([[not isinstance(m, LogNormal)] for m in varied]) & (nominal >= 0)
    floored &= sample.floor and not sample.logarithmic
    sizes = {
        "same_side": np.maximum(least, -most),
        "large": larger
        * (nominal > 0)
        * ((most > (_LARGE - 1) * nominal) | (least < (1 / _LARGE - 1) * nominal)),
        "floored": -(nominal + _REACH * least) * floored,
        "asymmetric": np.abs(least + most) / 2,
    }
    for kind, events in sizes.items():
        scaled = events * units
        for k in np.flatnonzero(scaled.max(axis=1) > VISIBLE):
            i = int(scaled[k].argmax())
            place = varied[k].parameter, sample.name, first_bin + i
            yield Oddity(float(scaled[k, i]), kind, *place, float(nominal[i]), *ends[k, :, i].tolist())


def _ends(modifier: LogNormal | Morph | Shift, nominal: Floats, sd: float) -> tuple[Floats, Floats]:
    """The yields one standard deviation up and down, before any floor."""
    if isinstance(modifier, Shift):
        step = sd * np.ravel(modifier.slopes)
        return nominal + step, nominal - step
    reach = abs(modifier.scale) * sd
    if isinstance(modifier, LogNormal):
        return nominal * modifier.up**reach, nominal * modifier.down**reach
    return nominal + reach * (np.ravel(modifier.up) - nominal), nominal + reach * (
        np.ravel(modifier.down) - nominal
    )
