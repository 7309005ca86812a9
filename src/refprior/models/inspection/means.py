"""How far the nuisances move the yields' prior means from their nominal values.

A posterior averages over the nuisances, so it starts from the prior means. A profile likelihood starts from
the nominal values. The two differ wherever a yield doesn't answer a nuisance's rise and fall alike.

Shifts δ of counts with means μ are measured by √(Σ δ²/μ). By the Cauchy–Schwarz inequality no estimate
from these counts moves by more of its standard errors than that.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from refprior.display.findings import Finding
from refprior.display.numbers import format_mark
from refprior.display.report import with_errors
from refprior.models.inspection.rates import MATTERS, Rates, poisson_sd
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.numerics.parallel import generator

_PAIRS = 1024
# The priors' quantiles are interpolated between these deviates, since some are slow to compute.
_NODES = np.linspace(-4.5, 4.5, 61)
_MOST_YIELDS, _MOST_NUISANCES = 3, 5
# Yields and nuisances are named down to this share of the largest one's effect.
_LEAST_SHARE = 0.25


class MovedYield(NamedTuple):
    """The signal at unit strength, or the background, of one bin."""

    bin: str
    part: str
    nominal: float
    mean: Estimate

    def text(self) -> str:
        """Such as "the signal in SR from 2.6 to 0.89"."""
        mean = format_mark(self.mean, self.nominal, self.nominal)
        return (
            f"the {self.part} in {self.bin} from {format_mark(self.nominal, self.mean, self.mean)} to {mean}"
        )

    def as_dict(self) -> dict[str, Any]:
        """The same as JSON's keys and values."""
        return {"bin": self.bin, "part": self.part, "nominal": self.nominal, **with_errors(mean=self.mean)}


class MeanShift(NamedTuple):
    """The yields that move most, and the nuisances that do most to move them; the largest come first."""

    yields: Sequence[MovedYield]
    nuisances: Sequence[str]

    def finding(self, causes: Mapping[str, str], opening: str, closing: str, **details: Any) -> Finding:
        """The sentences that follow an ``opening``, given what is amiss with some of the nuisances."""
        groups: dict[str, list[str]] = {}
        for name in self.nuisances:
            groups.setdefault(causes.get(name, ""), []).append(name)
        chief = "; ".join(", ".join(names) + f" ({why})" * bool(why) for why, names in groups.items())
        moves = ", and of ".join(moved.text() for moved in self.yields)
        return Finding(
            f"{opening} move the prior mean of {moves}. The largest parts come from {chief}. {closing}",
            "mean_shift",
            parameters=list(self.nuisances),
            yields=[moved.as_dict() for moved in self.yields],
            **details,
        )


def mean_shift(rates: Rates, strength: float, bin_name: Callable[[int], str]) -> MeanShift | None:
    """The shift of the prior means, if the counts could resolve it at this strength."""
    if not rates.predicted.any():
        return None
    means, errors = _prior_means(rates)
    weights = np.array([[strength], [1.0]])
    units = weights / poisson_sd((weights * np.maximum(rates.nominal, means)).sum(axis=0))
    # In a bin with many events, the noise of the simulation alone could be resolved.
    shifts = units * (means - rates.nominal) * (np.abs(means - rates.nominal) > 4 * errors)
    if math.hypot(*shifts.ravel()) < MATTERS:
        return None
    # The bins that say most about the strength are named first.
    signal = units[1] * np.maximum(np.abs(rates.nominal[0]), np.abs(means[0]))
    relevance = 0.01 + (signal / signal.max() if signal.any() else 0.0)
    moved = [
        np.unravel_index(k, shifts.shape) for k in _largest(np.abs(relevance * shifts).ravel(), _MOST_YIELDS)
    ]
    return MeanShift(
        [
            MovedYield(
                bin_name(int(i)),
                ("signal", "background")[part],
                float(rates.nominal[part, i]),
                Estimate(means[part, i], errors[part, i]),
            )
            for part, i in moved
        ],
        [rates.names[j] for j in _largest(_shares(rates, relevance * units * shifts), _MOST_NUISANCES)],
    )


def _prior_means(rates: Rates) -> tuple[Floats, Floats]:
    """The means and their errors, from antithetic pairs: whatever is linear in a nuisance cancels."""
    deviates = generator(0).standard_normal((len(rates.priors), _PAIRS))
    values = np.tile(rates.centre[:, None, None], (1, 2, _PAIRS))
    for j in np.flatnonzero(rates.predicted).tolist():
        values[j] = np.interp([deviates[j], -deviates[j]], _NODES, rates.priors[j].at_deviates(_NODES))
    pairs = (rates.at(values[:, 0].T) + rates.at(values[:, 1].T)) / 2
    return pairs.mean(axis=0), pairs.std(axis=0) / math.sqrt(_PAIRS - 1)


def _shares(rates: Rates, direction: Floats) -> Floats:
    """Each nuisance's own shift along a direction, by the Gauss–Hermite rule of three points."""
    ends = np.tile(rates.centre, (2, 1))
    for j in np.flatnonzero(rates.predicted).tolist():
        ends[:, j] = rates.priors[j].at_deviates(math.sqrt(3) * np.array([-1.0, 1.0]))
    down, up = ((rates.one_by_one(rates.centre, end) - rates.nominal) * direction for end in ends)
    own, sizes = (down + up).sum(axis=(1, 2)), np.abs(up - down).sum(axis=(1, 2))
    # Symmetric variations may reach a floor only together. The largest then do most.
    return np.asarray(own if own.max() > 1e-6 * sizes.max() else sizes)


def _largest(sizes: Floats, most: int) -> list[int]:
    return [
        int(k) for k in np.argsort(-sizes, kind="stable")[:most] if sizes[k] >= _LEAST_SHARE * sizes.max()
    ]
