"""Counting, template and unbinned models in one form: Poisson cells whose backgrounds share nuisances."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from refprior.engines.flat_priors import outweighed
from refprior.models.counting import CountingModel
from refprior.models.priors import Choice, Free, GammaPrior, NuisancePrior
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import BinScale, Channel
from refprior.numerics.arrays import Curve, Floats

FARTHEST = 37.0
"""Beyond this deviate a normal tail underflows."""

_NODES = 4 * np.sinh(np.linspace(-1, 1, 601) * math.asinh(FARTHEST / 4))
_STEP = 1e-3


class Nuisance(NamedTuple):
    """A nuisance as a function of a coordinate, which is standard normal under a proper prior.

    Attributes
    ----------
    kind
        "free" has no prior, "flat" a flat one that the data far outweigh, and "discrete" picks an
        ensemble's member.
    """

    name: str
    at: Curve
    kind: str = "smooth"


@dataclass(frozen=True)
class Cells:
    """One point's data, its signal at unit strength, and its background as a function of the nuisances.

    Attributes
    ----------
    evaluate
        From the nuisances' values by [draw, nuisance] to the backgrounds by [draw, cell].
    pooled
        The cells whose own background error is pooled with the signal's, and so changes with the point.
    weights
        Those of the cells in Z_PP's statistic, where the engine states them.
    identity
        If given, equal for equal backgrounds, which spares comparing their variations.
    """

    names: Sequence[str]
    counts: Floats
    signal: Floats
    nuisances: Sequence[Nuisance]
    evaluate: Callable[[Floats], Floats]
    pooled: NDArray[np.bool_]
    weights: Floats | None = None
    identity: bytes | None = None

    def backgrounds(self, coordinates: Floats) -> Floats:
        """By [draw, cell], from coordinates by [draw, nuisance]. NaN marks a draw without density."""
        values = np.empty(coordinates.shape)
        for j, nuisance in enumerate(self.nuisances):
            values[:, j] = nuisance.at(coordinates[:, j])
        with np.errstate(all="ignore"):
            return self.evaluate(values)

    def varied(self, centre: Floats, steps: Floats | float) -> Floats:
        """The backgrounds by [nuisance, cell] with each coordinate alone moved by its step."""
        return self.backgrounds(centre + np.eye(len(centre)) * steps)

    def slopes(self, centre: Floats, steps: Floats | float = _STEP) -> Floats:
        """The backgrounds' derivatives by [nuisance, cell], from central differences."""
        rise = np.nan_to_num(self.varied(centre, steps) - self.varied(centre, -steps), posinf=0, neginf=0)
        return np.asarray(rise / (2 * np.reshape(steps, (-1, 1))) * ~self.are("discrete")[:, None])

    def are(self, kind: str) -> NDArray[np.bool_]:
        """Which nuisances are of this kind."""
        return np.array([nuisance.kind == kind for nuisance in self.nuisances], bool)


def binned_cells(model: CountingModel | TemplateModel, counts: Floats) -> Cells:
    """The bins of a counting or template model."""
    return _counting(model, counts) if isinstance(model, CountingModel) else _template(model, counts)


def joined(first: Cells, second: Cells) -> Cells:
    """Two sets of cells that share no nuisance."""
    split = len(first.nuisances)
    return Cells(
        _numbered([*first.names, *second.names]),
        np.append(first.counts, second.counts),
        np.append(first.signal, second.signal),
        [*first.nuisances, *second.nuisances],
        lambda values: np.hstack([first.evaluate(values[:, :split]), second.evaluate(values[:, split:])]),
        np.append(first.pooled, second.pooled),
    )


def _counting(model: CountingModel, counts: Floats) -> Cells:
    from refprior.engines.counting.background import statistic_weights
    from refprior.engines.counting.bins import bin_yields

    names = _numbered(map(model.bin_name, range(model.bins)))
    means, sds = model.means[:, 1:], model.sds[:, 1:]
    uncertain = sds > 1e-8 * means
    known, bins = (means * ~uncertain).sum(axis=1), np.nonzero(uncertain)[0]
    nuisances = [
        Nuisance(names[i], _curve(GammaPrior.from_moments(mean, sd), mean))
        for i, mean, sd in zip(bins, means[uncertain], sds[uncertain], strict=True)
    ]

    def evaluate(values: Floats) -> Floats:
        totals = np.tile(known, (len(values), 1))
        for column, i in enumerate(bins):
            totals[:, i] += values[:, column]
        return totals

    weights = statistic_weights(bin_yields(model)).astype(float)
    unpooled, identity = np.zeros(model.bins, bool), means.tobytes() + sds.tobytes()
    return Cells(names, counts, model.means[:, 0], nuisances, evaluate, unpooled, weights, identity)


def _template(model: TemplateModel, counts: Floats) -> Cells:
    centres, kinds = model.central_nuisances(), {Free: "free", Choice: "discrete"}
    wide = outweighed(model)
    nuisances = [
        Nuisance(name, _curve(prior, centre), "flat" if name in wide else kinds.get(type(prior), "smooth"))
        for name, prior, centre in zip(model.nuisance_names, model.priors, centres, strict=True)
    ]
    names, pooled = map(model.bin_name, range(model.bins)), np.zeros(model.bins, bool)
    for channel, bins in zip(model.spec.channels, model.channel_slices, strict=True):
        pooled[bins] = bool(_bin_factors(channel, signal=True) & _bin_factors(channel, signal=False))

    def evaluate(values: Floats) -> Floats:
        totals = model.yields(values)[1]
        return np.where(totals >= 0, totals, np.where(model.clipped_bins, 0.0, np.nan))

    return Cells(_numbered(names), counts, model.yields(centres)[0], nuisances, evaluate, pooled)


def _bin_factors(channel: Channel, signal: bool) -> set[str]:
    modifiers = (m for sample in channel.samples if sample.signal == signal for m in sample.modifiers)
    return {name for m in modifiers if isinstance(m, BinScale) for name in m.parameters if name is not None}


def _numbered(names: Iterable[str]) -> list[str]:
    """The names, made distinct."""
    seen, distinct = Counter[str](), []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return distinct


def _curve(prior: NuisancePrior, centre: float) -> Curve:
    match prior:
        case Free(_, low, high, power) if low >= 0 or power != 0:
            return lambda u: np.clip((centre or 1.0) * np.exp(np.minimum(u, 100.0)), low, high)
        case Free(_, low, high):
            return lambda u: np.clip(centre + max(abs(centre), 1.0) * u, low, high)
        case GammaPrior():
            return lambda u: np.exp(np.interp(u, _NODES, _log_quantiles(prior)))
    return prior.at_deviates


@functools.lru_cache(maxsize=4096)
def _log_quantiles(prior: GammaPrior) -> Floats:
    """At `_NODES`, since SciPy's inverse is too slow for toys."""
    return np.log(prior.at_deviates(_NODES))
