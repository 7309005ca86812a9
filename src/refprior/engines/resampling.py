"""Joint draws of the strength and the nuisances, by sampling importance resampling.

The strengths come from their marginal posterior. For each, the nuisances are picked from weighted draws of
their conditional posterior at the nearest of a few dozen nodes (Rubin, JASA 82, 543, 1987).
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from refprior.engines.protocol import JointDraws, JointPosterior
from refprior.errors import ComputationError
from refprior.models.protocol import Model
from refprior.numerics.arrays import Curve, Floats, Integers

# Independent draws are split into chains only for the diagnostics.
_CHAINS = 4
# In normal scores. Rounding to this step loses step²/12 of the strength's variance, which is 0.1%.
_STEP = 0.125
# With fewer effective draws a width is off by over 5%.
_LEAST_EFFECTIVE = 200


class Strata(NamedTuple):
    """Draws of the strength, the ``nodes`` that stand for them, and the index of each one's node."""

    strengths: Floats
    nodes: Floats
    members: Integers

    @classmethod
    def of(cls, strengths: Floats) -> "Strata":
        """Nodes evenly spaced in the normal scores of these draws' ranks."""
        from scipy.special import ndtri

        scores = ndtri((strengths.argsort().argsort() + 0.5) / len(strengths))
        members = np.unique(np.round(scores / _STEP), return_inverse=True)[1]
        return cls(strengths, np.bincount(members, strengths) / np.bincount(members), members)

    @classmethod
    def drawn(cls, quantiles: Curve, size: int, rng: np.random.Generator) -> "Strata":
        """One draw from each of ``size`` equally probable ranges."""
        return cls.of(quantiles(np.clip((rng.permutation(size) + rng.random(size)) / size, 1e-6, 1 - 1e-6)))

    @property
    def shares(self) -> Floats:
        """The part of the draws at each node."""
        return np.asarray(np.bincount(self.members) / len(self.members))


def require_effective(effective: float) -> None:
    """Raise unless the weighted draws are worth enough independent ones."""
    if not effective >= _LEAST_EFFECTIVE:
        raise ComputationError(
            "the draws of the nuisances did not converge; check that their priors cover the data"
        )


def resampled_posterior(
    model: Model, observed: Any, strata: Strata, values: Floats, sources: Integers, priors: Sequence[Any]
) -> JointPosterior:
    """The result, from the nuisances by [draw, nuisance] and the weighted draw that each is a copy of.

    Copies are put together, so that errors from consecutive batches count them as one.
    """
    order = np.argsort(np.random.default_rng(0).permutation(sources.max() + 1)[sources], kind="stable")
    strata = strata._replace(strengths=strata.strengths[order], members=strata.members[order])
    return with_spectra(model, observed, strata, values[order], 0 * values, prior_moments(priors), _CHAINS)


def with_spectra(
    model: Model,
    observed: Any,
    strata: Strata,
    values: Floats,
    controls: Floats,
    moments: Sequence[tuple[float, float]],
    chains: int,
) -> JointPosterior:
    """These draws, which run chain after chain, with the model's yields."""
    bins = model.spectra(observed, values)
    # The data may fix a yield far better than either factor, so it is taken where its nuisances were drawn.
    signal = bins.signal * (strata.nodes[strata.members] / strata.strengths)[:, None]
    columns = strata.strengths, values, signal, bins.background, controls
    draws = JointDraws(*(own.reshape(chains, len(own) // chains, *own.shape[1:]) for own in columns))
    return JointPosterior(draws, model.nuisance_names, moments, bins.names, bins.counts, bins.clipped)


def prior_moments(priors: Sequence[Any]) -> list[tuple[float, float]]:
    """What pulls refer to. A flat prior, or one that is a function of the strength, gives none."""
    return [(math.nan, math.nan) if callable(prior) or prior.is_flat else prior.moments() for prior in priors]
