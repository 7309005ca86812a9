"""How long the chains at each rung must run, by Neyman allocation (J. R. Stat. Soc. 97, 558).

For a given error the cost is least with n_k ∝ s_k / √c_k draws at rung k, where s_k is the spread of one
draw's influence on the result and c_k its cost.
"""

import math
from typing import Protocol

import numpy as np

from refprior.engines.sampled.bridging import Bridges, Noise
from refprior.engines.sampled.problem import Problem
from refprior.engines.sampled.rung import CHAINS, Rung
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats
from refprior.numerics.diagnostics import mean_ess

BULK_DROP = 5.0
"""A rung matters to the bulk if the density near it has dropped by less than this."""

_FEWEST_EFFECTIVE = 16
# Of the slowest nuisance, among modes or along a ridge. Eight half-chains then have an R-hat of about 1.04.
_FEWEST_IN_SLOWEST = 100
# Chains that haven't mixed are given up at this length, once their evaluations times size pass this.
_LONGEST_UNMIXED, _UNMIXED_WORK = 4000, 1e9
# Chains in a density that is far from normal need longer to show whether they mix.
_SHORTEST_STRAINED = 60
# The weight of modes that the lowest rung may leave unvisited. Longer chains than this show it to be less.
_UNVISITED, _LONGEST_FOR_VISITS = 1e-3, 500
# Numbers held in all the draws together.
_MEMORY = 2e8
# Evaluations times their size that the far tails may take: a few seconds.
_TAIL_WORK = 2e9
# This many times more may be spent while a Z that is not remote has an error above 0.04.
_PATIENCE = 8
# No decision depends on rungs beyond this drop (Z = 10), so they get no extra work.
_REMOTE_DROP = 50.0


def tail_error(drops: Floats, tolerance: float) -> Floats:
    """The error of the log density that changes Z by about 0.02, or in proportion beyond Z = 8."""
    z = np.sqrt(np.clip(2 * drops, 2, 1e12))
    return 0.02 * z * np.maximum(z / 8, 1) * math.sqrt(tolerance / 0.005)


class Outline(Protocol):
    """What the allocation asks of the posterior so far.

    Attributes
    ----------
    influence
        The relative change of the limit, or of each limit, with the log density at each node.
    """

    influence: Floats

    def rung_drops(self) -> Floats:
        """How far the density near each rung is below the peak."""

    def tail_functionals(self) -> tuple[Floats, Floats]:
        """For each node that can decide a significance: the weights of its log density, and its drop."""


class Allocation:
    """The next round of sampling: for rungs that haven't mixed, and wherever it cuts the error most cheaply.

    Attributes
    ----------
    lengths
        The new lengths of the chains that are too short; empty when the work is done.
    restarts
        The rungs whose draws so far should only tune the next ones.
    shortfall
        The error in the far tails over the error that was aimed at.
    """

    def __init__(
        self, problem: Problem, rungs: list[Rung], bridges: Bridges, posterior: Outline, tails: bool
    ):
        self._problem, self._rungs, self._bridges, self._posterior = problem, rungs, bridges, posterior
        self._lengths = lengths = np.array([rung.length for rung in rungs], float)
        self._costs = np.array([rung.cost for rung in rungs])
        self._size = CHAINS * (len(problem.target.model.priors) + 20)
        self._work = problem.target.model.workspace().size
        self.restarts: set[Rung] = set()
        self.shortfall = 0.0
        wanted = np.maximum(self._for_limit(), self._for_tails() if tails else 0)
        drops = posterior.rung_drops()
        for index, (rung, noise) in enumerate(zip(rungs, bridges.noises, strict=True)):
            trial = rung.tuning.strained and rung.length < _SHORTEST_STRAINED
            # In the tails it is the share of each mode or arc that decides the density.
            matters = rung.winding and drops[index] < _REMOTE_DROP if tails else drops[index] < BULK_DROP
            if (trial and (tails or matters)) or (matters and not self._mixed(rung, noise)):
                wanted[index] = max(wanted[index], 3 * rung.length)
                self.restarts.add(rung)
            elif wanted[index] > 2.5 * rung.length and 3 * noise.effective < noise.series.size:
                self.restarts.add(rung)
        # Reweighting toward zero knows nothing of a mode that no draw has visited, and shows no error for it.
        if bridges.below and rungs[0].unvisited > _UNVISITED and rungs[0].length < _LONGEST_FOR_VISITS:
            wanted[0] = max(wanted[0], 3 * rungs[0].length)
        # A short trial can overstate the need, so grow in stages.
        pairs = zip(rungs, np.floor(np.minimum(wanted, 10 * lengths)), strict=True)
        self.lengths = {rung: 2 * math.ceil(length / 2) for rung, length in pairs if length > rung.length}

    def _cheapest(self, variances: Floats) -> Floats:
        """The lengths that bring the sum of each row of variances down to one (Neyman's allocation)."""
        spreads, roots = np.sqrt(variances[variances.sum(axis=1) > 1] * self._lengths), np.sqrt(self._costs)
        best = 1.1 * (spreads @ roots)[:, None] * spreads / roots
        return np.asarray(np.maximum(best.max(axis=0, initial=0.0), self._lengths))

    def _for_limit(self) -> Floats:
        tolerance = self._problem.sampling.tolerance
        # The rest is left to the interpolation, and to the simulation of Method 2's prior.
        share = 0.68 if self._problem.prior.is_of_marginal_model else 0.95
        variances = self._bridges.variances(np.atleast_2d(self._posterior.influence))
        wanted = self._cheapest(variances / (share * tolerance) ** 2)
        if wanted.sum() * self._size <= _MEMORY:
            return wanted
        # A larger tolerance is no remedy for chains that are stuck in different modes.
        pairs = zip(self._rungs, self._bridges.noises, strict=True)
        if self._lengths.max() < 500 or any(r.winding and not self._mixed(r, n) for r, n in pairs):
            return np.minimum(wanted, 1000)
        raise ComputationError(
            f"the sampler did not converge: the limit has a relative error of {variances.sum() ** 0.5:.2g}, "
            f"and {tolerance:g} would take about {CHAINS * wanted.sum():.1g} draws; "
            "ask for a larger tolerance"
        )

    def _for_tails(self) -> Floats:
        """For the density at every node that can decide a significance, as far as a fixed effort allows."""
        (functionals, drops), tolerance = self._posterior.tail_functionals(), self._problem.sampling.tolerance
        variances = self._bridges.variances(functionals / tail_error(drops, tolerance)[:, None])
        self.shortfall = math.sqrt(variances.sum(axis=1).max(initial=0.0))
        patient = variances[drops < _REMOTE_DROP].sum(axis=1).max(initial=0.0) > 4
        work = _TAIL_WORK * (_PATIENCE if patient else 1)
        evaluations = max(work / (self._work + 300), 1e5) * 0.005 / tolerance
        wanted = self._cheapest(variances)
        share = min(evaluations / (CHAINS * self._costs @ wanted), _MEMORY / (4 * self._size * wanted.sum()))
        # Costs drift, so a chain that is near its share of the effort is left alone.
        return wanted if share >= 1 else np.where(share * wanted < 1.5 * self._lengths, 0, share * wanted)

    def _mixed(self, rung: Rung, noise: Noise) -> bool:
        if not rung.points.shape[2]:
            return True
        effective = min(noise.effective, mean_ess(rung.log_densities))
        if rung.multimodal:
            effective = min(effective, mean_ess(rung.labels))
        draws = rung.log_densities.size
        enough = effective >= max(_FEWEST_EFFECTIVE, min(draws / 20, 100))
        enough = enough and not (rung.winding and rung.slowest_ess < _FEWEST_IN_SLOWEST)
        if enough and rung.divergences < draws / 5:
            return True
        spent = rung.evaluations * (self._work + 300) > _UNMIXED_WORK
        if rung.length > (_LONGEST_UNMIXED if spent else 5 * _LONGEST_UNMIXED):
            raise ComputationError(
                f"the sampler did not converge: at strength {rung.strength:.3g} its chains disagree after "
                f"{rung.length} draws each, so the nuisances may have separate modes; freeze or constrain "
                "those that the data pull far"
            )
        return False
