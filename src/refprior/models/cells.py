"""Counting, template and unbinned models in one form: Poisson cells whose backgrounds share nuisances."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from refprior.models.priors import Free, GammaPrior, NuisancePrior
from refprior.models.priors.base import FARTHEST_DEVIATE
from refprior.numerics.arrays import Curve, Floats

_NODES = 4 * np.sinh(np.linspace(-1, 1, 601) * math.asinh(FARTHEST_DEVIATE / 4))


class Nuisance(NamedTuple):
    """A nuisance as a function of a coordinate, which is standard normal unless it is ``free``."""

    at: Curve
    free: bool = False


@dataclass(frozen=True)
class Cells:
    """One point's data, and its background as a function of the nuisances.

    Attributes
    ----------
    evaluate
        From the nuisances' values by [draw, nuisance] to the backgrounds by [draw, cell].
    pooled
        The cells whose own background error is pooled with the signal's, and so changes with the point.
    identity
        If given, equal for equal backgrounds, which spares comparing their variations.
    """

    names: Sequence[str]
    counts: Floats
    nuisances: Sequence[Nuisance]
    evaluate: Callable[[Floats], Floats]
    pooled: NDArray[np.bool_]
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


def joined(first: Cells, second: Cells) -> Cells:
    """Two sets of cells that share no nuisance."""
    split = len(first.nuisances)
    return Cells(
        numbered([*first.names, *second.names]),
        np.append(first.counts, second.counts),
        [*first.nuisances, *second.nuisances],
        lambda values: np.hstack([first.evaluate(values[:, :split]), second.evaluate(values[:, split:])]),
        np.append(first.pooled, second.pooled),
    )


def numbered(names: Iterable[str]) -> list[str]:
    """The names, made distinct."""
    seen, distinct = Counter[str](), []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return distinct


def from_deviates(prior: NuisancePrior, centre: float) -> Curve:
    """A nuisance by inverse transform of a standard normal deviate. A free one moves about its centre."""
    match prior:
        case Free(_, low, high) if low >= 0:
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
