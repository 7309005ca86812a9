"""Joint draws of the strength and the nuisances, by sampling importance resampling.

The strengths come from their marginal posterior. For each, the nuisances are picked from weighted draws of
their conditional posterior at the nearest of a few dozen nodes (Rubin, JASA 82, 543, 1987).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from refprior.engines.protocol import JointDraws
from refprior.errors import ComputationError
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


def resampled_posterior(strata: Strata, values: Floats, sources: Integers) -> JointDraws:
    """The result, from the nuisances by [draw, nuisance] and the weighted draw that each is a copy of.

    Copies are put together, so that errors from consecutive batches count them as one.
    """
    order = np.argsort(np.random.default_rng(0).permutation(sources.max() + 1)[sources], kind="stable")
    columns = strata.strengths, values, 0 * values, strata.nodes[strata.members]
    return in_chains([own[order] for own in columns], _CHAINS)


def in_chains(columns: Sequence[Floats], chains: int) -> JointDraws:
    """The result, from its fields with the chains end to end."""
    return JointDraws(*(own.reshape(chains, len(own) // chains, *own.shape[1:]) for own in columns))
