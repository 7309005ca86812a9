"""The reference priors of a template model, averaged over its evidence-based prior."""

import math
from dataclasses import replace

import numpy as np

from refprior.engines.protocol import Sampling
from refprior.engines.sampled import kernels
from refprior.engines.sampled.grid_posterior import GridPosterior
from refprior.engines.sampled.marginal import SampledPrior
from refprior.engines.sampled.nominal import Nominal
from refprior.engines.sampled.pool import draw_pool, evidence_target, unmeasured
from refprior.engines.sampled.problem import Companion, root_information
from refprior.engines.sampled.scores import simulated_information
from refprior.engines.sampled.target import Target
from refprior.numerics.arrays import Floats
from refprior.numerics.log_curve import LogCurve
from refprior.numerics.parallel import generator, serial_blas
from refprior.numerics.stencil import Stencil

# In ln(strength), about the nominal scale.
_LATTICE = np.arange(-12.0, 17.0)


def mean_root(
    target: Target, strengths: Floats, sampling: Sampling, companion: Companion | None
) -> tuple[Floats, Floats]:
    """The logarithm of Method 1's marginal prior, and its error."""
    if loose := unmeasured(target):
        target = replace(target, model=target.model.freeze(*loose))
    size = int(min(max(0.1 / sampling.tolerance**2, 400), max(2e6 / target.counts.size, 400)))
    yields = draw_pool(evidence_target(target), size, generator(sampling.seed, 3)).yields
    logs, errors = np.empty((2, len(strengths)))
    for index, strength in enumerate(map(float, strengths)):
        roots = root_information(strength, kernels.information(yields, strength), companion)
        logs[index], errors[index] = math.log(roots.mean()), roots.std() / roots.mean() / math.sqrt(size)
    signal, background = np.split(yields, 2, axis=1)
    if ((signal > 0) & (background <= 0)).any():
        logs[strengths == 0] = math.inf
    return logs, errors


class MarginalInformation:
    """Method 2's prior: the root of E[(E[score | counts])²], by nested simulation.

    Toys are spent only where the posterior is. Elsewhere the information follows the shape that it has
    in the normal approximation, from the last simulated value.

    Attributes
    ----------
    approximate
        The logarithm of the prior in that approximation.
    """

    def __init__(self, target: Target, sampling: Sampling, companion: Companion | None) -> None:
        self._sampling = sampling
        with serial_blas:
            self._nominal = Nominal(target)
            self._stencil = Stencil(math.log(self._nominal.scale) + _LATTICE)
            self._strengths = np.exp(self._stencil.nodes)
            self._normal = np.array([self._nominal.at(float(s))[1].precision for s in self._strengths])
        self._other = np.array(
            [np.dot(*companion.information(s)) if companion else 0 for s in self._strengths]
        )
        self.approximate = self._curve(self._normal)

    def _curve(self, information: Floats) -> LogCurve:
        curve = LogCurve.through(self._stencil, 0.5 * np.log(np.maximum(information + self._other, 1e-200)))
        return replace(curve, powers=(curve.powers[0] if curve.powers[0] < -0.01 else 0.0, curve.powers[1]))

    def prior_for(self, posterior: GridPosterior) -> SampledPrior:
        """The prior, simulated until it adds 0.7 of the tolerance to the error of this posterior's limit."""
        nodes = self._stencil.nodes
        sensitivity = (
            posterior.sensitivity @ self._stencil.weights(np.clip(posterior.grid, nodes[0], nodes[-1]))[0]
        )
        return self._simulate(posterior.quantile(0.02), posterior.quantile(0.995), sensitivity)

    def log_prior(self, strengths: Floats) -> tuple[Floats, Floats]:
        """The logarithm of the prior and its error, simulated over a factor of 20 each way from the scale."""
        centre = math.log(self._nominal.scale)
        curve, sources = self._simulate(
            centre - 3, centre + 3, 0.2 * ((_LATTICE == 0) * 1.0 - (_LATTICE == -1))
        )
        nodes = self._stencil.nodes
        weights = self._stencil.weights(np.log(np.clip(strengths, *np.exp(nodes[[0, -1]]))))[0]
        return curve(strengths), np.linalg.norm(weights @ sources.T, axis=1)

    def _simulate(self, low: float, high: float, sensitivity: Floats) -> SampledPrior:
        nodes, sampling = self._stencil.nodes, self._sampling
        if not (self._nominal.evidence.model.priors and self._normal.all()):
            return SampledPrior(self.approximate, np.zeros((0, nodes.size)))
        first, last = np.clip(np.searchsorted(nodes, [low, high]) - [1, 0], 0, nodes.size - 1)
        chosen = np.arange(first, last + 1)
        information, sources = simulated_information(
            self._nominal, self._strengths, self._normal, chosen, sensitivity, sampling, self._other
        )
        return SampledPrior(self._curve(information), sources)
