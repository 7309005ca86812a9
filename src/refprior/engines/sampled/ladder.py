"""The marginal posterior of the strength σ, from a ladder of fixed values σ_k, its rungs.

Chains sample the nuisances φ at each rung, and bridge sampling gives the ratios Z(σ_k+1) / Z(σ_k) of
Z(σ) = ∫ p(data | σ, φ) π(φ) dφ. Chaining the ratios is the discrete form of path sampling (Gelman and Meng,
Stat. Sci. 13, 163). Rungs and draws are added until the posterior is covered, smooth and precise enough.
"""

import copy
import math
from itertools import pairwise

import numpy as np

from refprior.engines.sampled.allocation import BULK_DROP, Allocation, tail_error
from refprior.engines.sampled.bridging import Bridges
from refprior.engines.sampled.endings import FAR_CUT_OFF, improper, last_followed, valley
from refprior.engines.sampled.grid_posterior import Ending, GridPosterior
from refprior.engines.sampled.placement import DOWN, UP, Placement
from refprior.engines.sampled.problem import Problem
from refprior.engines.sampled.rung import Rung
from refprior.errors import ComputationError, ImproperPosteriorError
from refprior.numerics import diagnostics
from refprior.numerics.log_curve import INTERPOLATION_ERROR
from refprior.numerics.parallel import ordered_map, serial_blas
from refprior.numerics.stencil import WIDTH

# The probability that may lie beyond the rungs, without and with the tails.
_UNCOVERED = (2e-4, 1e-12)
_LEAST_OVERLAP = 0.3
# Two modes reach this when their odds go from 1:3 to 3:1.
_MOST_TURNOVER = 1.1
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
        self._work = problem.target.model.workspace().size
        with serial_blas:
            self._placement = Placement(problem, -math.log(_UNCOVERED[0]) - 1.5)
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
        self._placement.search_modes(-math.log(_UNCOVERED[self.tails]), self.tails, ends)
        rungs = self.rungs
        wanted = [max(lengths.get(rung, 0), rung.length or self._first_length(rung)) for rung in rungs]
        for index in range(1, len(rungs) - 1):
            if not rungs[index].length:
                # A rung put between long ones would otherwise swamp them with its error.
                wanted[index] = max(
                    wanted[index], min(rungs[index - 1].length, rungs[index + 1].length) // 8 * 2
                )

        def advance(index: int) -> None:
            rungs[index].run_to(wanted[index], afresh=rungs[index] in restarts)
            for other in rungs[max(index - 1, 0) : index] + rungs[index + 1 : index + 2]:
                rungs[index].seen_by(other)

        added = np.subtract(wanted, [rung.length for rung in rungs])
        before, share = self._progress, added.sum() / sum(wanted) * (0.95 if lengths else 0.2)
        ordered_map(
            advance,
            np.argsort(-added, kind="stable").tolist(),
            self.problem.sampling.workers if added.sum() * self._work > 3e5 else 1,
            lambda done: self._report(before + (1 - before) * share * done),
        )

    def _first_length(self, rung: Rung) -> int:
        """Small models afford longer chains for about what Python itself costs."""
        if not rung.target.model.priors:
            return 8
        affordable = min(8000 / self._work * min(0.01 / self.problem.sampling.tolerance, 1.0), 32)
        # What only slices reach may be rare, and a run that never met it would understate its error.
        return 2 * max(int(affordable * (1 if rung.tuning.lines is None else 3)), 10)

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
        allowed = _UNCOVERED[self.tails]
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
        needed = _LEAST_OVERLAP / (1 + np.minimum(drops, 40) / 20)
        # Where one mode takes over from another the log density has a kink, which interpolation can't see.
        turnovers = [
            max(lower.modes.turnover(upper.strength), upper.modes.turnover(lower.strength))
            for lower, upper in pairwise(self.rungs)
        ]
        apart = np.flatnonzero(
            (~(bridges.overlaps > needed) | (np.array(turnovers) > _MOST_TURNOVER))
            & (self.tails | (drops < 2 * BULK_DROP))
        )
        # Rungs this close are apart because their shapes differ, which more of them won't mend.
        gaps = np.diff(bridges.nodes[bridges.below :])
        widths = np.array([rung.strength * math.sqrt(rung.peak.precision) + 1 for rung in self.rungs[1:]])
        splits = [
            int(k)
            for k in np.union1d(rough[(rough >= 0) & (rough < gaps.size)], apart)
            if gaps[k] * widths[k] > 0.2
        ]
        if splits and self._splits < _MOST_SPLITS:
            for index in reversed(splits):
                self._placement.split(index)
            self._splits += len(splits)
            return False
        for index in np.flatnonzero(~(bridges.overlaps > 0.01)).tolist():
            node = bridges.nodes[bridges.below + index]
            if node > posterior.limit and posterior.mass_above(node) < 5 * _UNCOVERED[0]:
                self._close(index, "lost")
                return False
        return True

    def diagnostics(self) -> dict[str, float]:
        """Figures for the rungs of the bulk, pooled after each is standardised."""
        drops = self.posterior.rung_drops()
        bulk = [
            noise.series for noise, drop in zip(self.bridges.noises, drops, strict=True) if drop < BULK_DROP
        ]
        if not self.problem.target.model.priors:
            return {}
        scores = [(series - series.mean()) / max(series.std(), 1e-12) for series in bulk]
        halves = [np.split(series, 2, axis=1) for series in scores]
        pooled = np.concatenate([pair[half] for half in (0, 1) for pair in halves], axis=1)
        return {
            "r_hat": diagnostics.r_hat(pooled),
            "bulk_ess": round(diagnostics.bulk_ess(pooled)),
            "tail_ess": round(diagnostics.tail_ess(pooled)),
            "divergences": sum(rung.divergences for rung in self.rungs),
            "draws": sum(rung.log_densities.size for rung in self.rungs),
        }
