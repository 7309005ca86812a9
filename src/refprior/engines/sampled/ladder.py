"""The marginal posterior of the strength σ, from a ladder of fixed values σ_k, its rungs.

Chains sample the nuisances φ at each rung, and bridge sampling gives the ratios Z(σ_k+1) / Z(σ_k) of
Z(σ) = ∫ p(data | σ, φ) π(φ) dφ. Chaining the ratios is the discrete form of path sampling (Gelman and Meng,
Stat. Sci. 13, 163). Rungs and draws are added until the posterior is covered, smooth and precise enough.
"""

import copy
import math

import numpy as np

from refprior.engines.sampled.allocation import BULK_DROP, Allocation, tail_error
from refprior.engines.sampled.bridging import Bridges
from refprior.engines.sampled.endings import FAR_CUT_OFF, improper, last_followed, valley
from refprior.engines.sampled.grid_posterior import Ending, GridPosterior
from refprior.engines.sampled.placement import DOWN, UP, Placement
from refprior.engines.sampled.problem import Problem
from refprior.engines.sampled.rung import Rung
from refprior.engines.sampled.running import UNCOVERED, apart, convergence, run_rungs
from refprior.errors import ComputationError, ImproperPosteriorError
from refprior.numerics.log_curve import INTERPOLATION_ERROR
from refprior.numerics.parallel import serial_blas
from refprior.numerics.stencil import WIDTH

# The first short chains know the height of a far tail only to a factor of about two.
_ENOUGH_TO_REFUSE = 200
_MOST_ROUNDS = 80
_MOST_SPLITS = 40


class Ladder:
    """The rungs of one posterior, with their latest `Bridges` and `GridPosterior`.

    Attributes
    ----------
    ending
        Why the rungs stop short of the end of the upper tail, if they do.
    tails
        Both tails, and the way to zero strength, are resolved.
    shortfall
        The error in the far tails over the error that was aimed at.
    """

    bridges: Bridges
    posterior: GridPosterior

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.tails = self._probed = False
        self.ending: Ending | None = None
        self.shortfall, self._splits, self._progress = 0.0, 0, 0.0
        with serial_blas:
            self._placement = Placement(problem, -math.log(UNCOVERED[0]) - 1.5)
            self._settle()

    @property
    def rungs(self) -> list[Rung]:
        """In ascending order."""
        return self._placement.rungs

    def continued(self, problem: Problem, tails: bool) -> "Ladder":
        """A copy that has run on, for the tails or for another prior on the strength."""
        other = copy.copy(self)
        other._placement, other.problem, other.tails = self._placement.copy(), problem, tails
        other._splits, other._progress = 0, 0.0
        with serial_blas:
            other._settle()
        return other

    def lengthen(self, length: int) -> None:
        """Run every chain to at least this length. The `posterior` stays as it was."""
        short = [rung for rung in self.rungs if rung.length < length]
        trials = {rung for rung in short if rung.tuning.strained and not rung.retuned}
        run_rungs(self.rungs, dict.fromkeys(short, length), trials, self.problem.sampling)

    def raise_top(self) -> bool:
        """Add a rung above the others, if the tail can be followed there. The `posterior` stays as it was."""
        if self.ending or not self._placement.can_extend(UP):
            return False
        self._placement.extend(UP, 0.0)
        self._run({}, set())
        return True

    def _settle(self) -> None:
        self._run({}, set())
        for _ in range(_MOST_ROUNDS):
            if not (self._bridge() and self._followed() and self._covered() and self._joined()):
                self._run({}, set())
                continue
            allocation = Allocation(self.problem, self.rungs, self.bridges, self.posterior, self.tails)
            if not allocation.lengths:
                self.shortfall = allocation.shortfall
                self._report(1.0)
                return
            self._run(allocation.lengths, allocation.restarts)
        raise ComputationError("the sampler did not converge: the posterior's shape kept changing")

    def _run(self, lengths: dict[Rung, int], restarts: set[Rung]) -> None:
        ends = (DOWN,) if self.ending else (DOWN, UP)
        self._placement.search_modes(-math.log(UNCOVERED[self.tails]), self.tails, ends)
        before, weight = self._progress, 0.95 if lengths else 0.2
        run_rungs(
            self.rungs,
            lengths,
            restarts,
            self.problem.sampling,
            lambda share: self._report(before + (1 - before) * weight * share),
        )

    def _report(self, fraction: float) -> None:
        self._progress = fraction
        if progress := self.problem.sampling.progress:
            progress("Resolving the tails" if self.tails else "Sampling", fraction)

    def _bridge(self) -> bool:
        placement = self._placement
        stuck = not placement.can_extend(DOWN)
        descend = stuck or (self.bridges.below > 0 if self.tails else False) or placement.near_zero()
        self.bridges = Bridges(self.rungs, self.problem.root, descend, force=stuck)
        if self.bridges.nodes.size < WIDTH:
            placement.extend(DOWN, 0.0)
            return False
        self.posterior = GridPosterior(self.problem, self.bridges, self.ending)
        self.bridges.cross_check(self.posterior.influence)
        return True

    def _followed(self) -> bool:
        """End the ladder where its upper tail can't be followed, or has stopped falling."""
        problem = self.problem
        if last := last_followed(problem, self.rungs, self.posterior):
            self._close(*last)
            return False
        # Other priors may well be rising still, until the bulk is covered.
        may_level = problem.prior.is_flat or (self.tails and not problem.root)
        try:
            lowest = may_level and not self.ending and valley(problem, self.rungs, self.posterior)
        except ImproperPosteriorError:
            if min(rung.length for rung in self.rungs) >= _ENOUGH_TO_REFUSE:
                raise
            self._run(dict.fromkeys(self.rungs, _ENOUGH_TO_REFUSE), set())
            return False
        if lowest:
            self._close(lowest, "level")
        return not lowest

    def _covered(self) -> bool:
        """Extend the ladder where too much lies beyond it."""
        placement, bridges, posterior = self._placement, self.bridges, self.posterior
        allowed = UNCOVERED[self.tails]
        covered = True
        below = posterior.mass_below(bridges.nodes[0])
        if not bridges.below and (self.tails or below > allowed):
            placement.extend(
                DOWN, math.inf if self.tails else placement.drop(DOWN) + math.log(below / allowed)
            )
            covered = False
        if self.ending:
            return covered
        excess = math.log(max(posterior.mass_above(bridges.nodes[-1]), 1e-300) / allowed)
        if self.tails and placement.can_extend(UP):
            # The regions that just hold zero end about where the density is as low again.
            excess = max(
                excess, 1.3 * posterior.null_drop() - posterior.drops_per_strength(bridges.nodes[-1:])[0]
            )
        if excess > 0 and placement.can_extend(UP):
            placement.extend(UP, placement.drop(UP) + excess + 1, most=3)
            return False
        if excess > 0 and posterior.log_density(bridges.nodes[-1] + np.arange(2.0)) @ [-1, 1] > -0.02:
            raise improper(self.problem)
        return covered and not self._look_far()

    def _look_far(self) -> bool:
        """Under a flat prior, follow the tail to the far cut-off if it might not fall all the way."""
        if not self.problem.prior.is_flat or self._probed:
            return False
        far, top = FAR_CUT_OFF * math.exp(self.posterior.limit), self.rungs[UP]
        # A signal that is this well known is many standard deviations from vanishing.
        steady = np.log(np.maximum(top.information, 1e-300)).std() < 0.12
        if top.strength < far and not steady and self._placement.far_drop(far) < 11:
            while self._placement.strength(UP) < far:
                self._placement.extend(UP, 0.0)
        self._probed = True
        return self._placement.strength(UP) > top.strength

    def _close(self, index: int, ending: Ending) -> None:
        self._placement.close(max(index, 1))
        self.ending = ending

    def _joined(self) -> bool:
        """Add rungs where neighbours overlap too little, or the interpolation is in doubt."""
        bridges, posterior, tolerance = self.bridges, self.posterior, self.problem.sampling.tolerance
        drops = posterior.rung_drops()
        drops = np.maximum(drops[1:], drops[:-1])
        doubts = INTERPOLATION_ERROR * np.abs(posterior.errors @ posterior.curves[0].values)
        allowed = 1.5 * tolerance * np.exp(np.minimum(-0.5 * posterior.heights, 50))
        if self.tails:
            allowed = np.minimum(allowed, tail_error(-posterior.heights, tolerance))
        suspects = np.flatnonzero(doubts > allowed)
        if suspects.size:
            noise = INTERPOLATION_ERROR * np.sqrt(bridges.variances(posterior.errors[suspects]).sum(axis=1))
            suspects = suspects[doubts[suspects] > 3 * noise]
        rough = np.searchsorted(bridges.nodes, posterior.grid[suspects]) - 1 - bridges.below
        loose = apart(self.rungs, bridges.overlaps, drops) & (self.tails | (drops < 2 * BULK_DROP))
        # Rungs this close are apart because their shapes differ, which more of them won't mend.
        gaps = np.diff(bridges.nodes[bridges.below :])
        widths = np.array([rung.strength * math.sqrt(rung.peak.precision) + 1 for rung in self.rungs[1:]])
        splits = [
            int(k)
            for k in np.union1d(rough[(rough >= 0) & (rough < gaps.size)], np.flatnonzero(loose))
            if gaps[k] * widths[k] > 0.2
        ]
        if splits and self._splits < _MOST_SPLITS:
            for index in reversed(splits):
                self._placement.split(index)
            self._splits += len(splits)
            return False
        for index in np.flatnonzero(~(bridges.overlaps > 0.01)).tolist():
            node = bridges.nodes[bridges.below + index]
            if node > posterior.limit and posterior.mass_above(node) < 5 * UNCOVERED[0]:
                self._close(index, "lost")
                return False
        return True

    def diagnostics(self) -> dict[str, float]:
        """Figures for the rungs of the bulk, pooled after each is standardised."""
        if not self.problem.target.model.priors:
            return {}
        return convergence(self.rungs, self.bridges, self.posterior.rung_drops())
