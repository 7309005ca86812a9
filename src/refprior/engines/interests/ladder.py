"""The marginal posterior of one parameter of interest, from a ladder of values at which it is held.

The method is that of `engines.sampled.ladder`, on any range and through any number of peaks. The other
parameters of interest move with the nuisances, and the joint prior weights their draws.
"""

import copy
import math
from itertools import pairwise

import numpy as np

from refprior.engines.interests.curves import Curves
from refprior.engines.interests.method2 import MarginalInformation
from refprior.engines.interests.placement import Placement
from refprior.engines.interests.target import InterestTarget
from refprior.engines.sampled.allocation import BULK_DROP, Allocation, tail_error
from refprior.engines.sampled.bridging import Bridges
from refprior.engines.sampled.modes import Modes
from refprior.engines.sampled.placement import DOWN, UP
from refprior.engines.sampled.problem import Problem, root_information
from refprior.engines.sampled.rung import Rung
from refprior.engines.sampled.running import UNCOVERED, apart, run_rungs
from refprior.errors import ComputationError, ImproperPosteriorError
from refprior.models.interests import InterestModel
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.parallel import serial_blas

_MOST_ROUNDS = 80
_MOST_SPLITS = 120
# Where the far tail of a proper posterior is still this heavy at the ladder's reach, it is extrapolated.
_HEAVY = 1e-3
_TOY_TAIL = 0.002


class Ladder:
    """The rungs of one marginal posterior, with their latest `Bridges` and `Curves`.

    Attributes
    ----------
    tails
        Both tails, and the way to the null, are resolved.
    shortfall
        The error in the far tails over the error that was aimed at.
    """

    bridges: Bridges
    curves: Curves

    def __init__(
        self,
        model: InterestModel,
        problem: Problem,
        summits: Modes,
        support: tuple[float, float],
        known: Curve,
        information: MarginalInformation | None = None,
    ) -> None:
        self.model, self.problem, self.known, self._information = model, problem, known, information
        self.tails, self.shortfall, self._splits = False, 0.0, 0
        held = model.parameters_of_interest.index(model.parameter)
        with serial_blas:
            self._placement = Placement(summits, held, support, model.null, known, problem.sampling)
            self._settle()

    def with_tails(self) -> "Ladder":
        """A copy that has run on."""
        other = copy.copy(self)
        other._placement, other.tails, other._splits = self._placement.copy(), True, 0
        with serial_blas:
            other._settle()
        return other

    def _settle(self) -> None:
        placement, model, sampling = self._placement, self.model, self.problem.sampling
        target, information = self.problem.target, self._information
        assert isinstance(target, InterestTarget)
        placement.cover(-math.log(UNCOVERED[self.tails]) + 0.5)
        lengths: dict[Rung, int] = {}
        restarts: set[Rung] = set()
        for done in range(_MOST_ROUNDS):
            if sampling.progress:
                sampling.progress(f"Sampling {model.parameter}", 1 - 0.6**done)
            self.rungs = placement.rungs(self.tails)
            run_rungs(self.rungs, lengths, restarts, sampling)
            self.bridges = Bridges(self.rungs, _root if target.square_prior else None, descend=False)
            self.curves = self._curves(information.approximate(self.bridges.nodes) if information else None)
            lengths, restarts = {}, set()
            if not (self._covered() and self._joined()):
                continue
            self.bridges.cross_check(self.curves.influence)
            allocation = Allocation(self.problem, self.rungs, self.bridges, self.curves, self.tails)
            lengths, restarts, self.shortfall = allocation.lengths, allocation.restarts, allocation.shortfall
            if not lengths:
                factors, sources = self._simulated_prior()
                self.curves = self._curves(factors)
                self.curves.replicate(self.bridges, self.tails, sources)
                return
        raise ComputationError("the sampler did not converge: the posterior's shape kept changing")

    def _curves(self, factors: Floats | None) -> Curves:
        model = self.model
        return Curves(
            self._placement.pieces, self.bridges, self.known, model.null, model.is_two_sided, factors
        )

    def _simulated_prior(self) -> tuple[Floats | None, Floats | None]:
        """Method 2's prior at the rungs, with toys at those that hold the posterior."""
        if self._information is None:
            return None, None
        curves = self.curves
        halves = np.searchsorted(0.5 * (curves.nodes[1:] + curves.nodes[:-1]), curves.grid)
        shares = np.bincount(halves, curves.masses, curves.nodes.size)
        inner = (curves.nodes > curves.quantile(_TOY_TAIL)) & (curves.nodes < curves.quantile(1 - _TOY_TAIL))
        return self._information.simulated(
            curves.nodes, np.flatnonzero(inner & (shares > _TOY_TAIL)), curves.influence
        )

    def _covered(self) -> bool:
        """Extend the pieces where too much lies beyond them, and for the tails as far as the null."""
        placement, curves, null = self._placement, self.curves, self.model.null
        wanted, firsts = [], np.cumsum([0, *(len(piece.sites) for piece in placement.pieces)])
        for index, piece in enumerate(placement.pieces):
            for side, sign, node in ((DOWN, -1, firsts[index]), (UP, 1, firsts[index + 1] - 1)):
                beyond = curves.beyond(index, side)
                if not piece.is_open(side):
                    if math.isinf(piece.ends[side]) and beyond > _HEAVY:
                        raise self._improper()
                    continue
                excess = math.log(min(max(beyond, 1e-300), 1.0) / UNCOVERED[self.tails])
                if self.tails and null is not None:
                    # The regions that just hold the null end about where the density is as low again.
                    excess = max(excess, 1.3 * curves.null_drop() - curves.likelihood_drops()[node])
                    ahead = sign * (np.append(curves.nodes, null) - curves.nodes[node])
                    if 0 < ahead[-1] < ahead[:-1].min(initial=math.inf, where=ahead[:-1] > 0):
                        excess = math.inf
                if excess > 0:
                    wanted.append((piece, side, min(excess, 1e3)))
        for piece, side, excess in wanted:
            if any(own is piece for own in placement.pieces):
                placement.extend(piece, side, placement.drop(piece, side) + excess + 1, most=4)
        return not wanted

    def _improper(self) -> ImproperPosteriorError:
        name = self.model.parameter
        return ImproperPosteriorError(
            f"the posterior is improper: the data don't bound {name}, and no range does; give it one "
            f"(--range {name}=LOW,HIGH) or a proper prior"
        )

    def _joined(self) -> bool:
        """Add rungs where neighbours overlap too little, or the interpolation is in doubt."""
        placement, curves, bridges = self._placement, self.curves, self.bridges
        tolerance = self.problem.sampling.tolerance
        # The interpolation is kept as good as the sampling, even where that far exceeds the tolerance.
        reached = math.sqrt(bridges.variances(curves.influence).sum(axis=1).max())
        allowed = (
            2 * min(max(reached, 0.2 * tolerance), tolerance) * np.exp(np.minimum(-0.5 * curves.heights, 50))
        )
        # An error matters in proportion to the probability that its density would put between two rungs.
        shares = curves.masses * np.bincount(curves.cells)[curves.cells]
        allowed = np.maximum(allowed, 0.1 * tolerance / np.maximum(shares, 0.2 * tolerance))
        if self.tails:
            allowed = np.minimum(allowed, tail_error(-curves.heights, tolerance))
        widths = np.sqrt([max(a.peak.precision, b.peak.precision) for a, b in pairwise(self.rungs)])
        gaps = np.diff(curves.nodes) * np.maximum(widths, 1 / placement.pieces[0].width)
        # Between close rungs a bend is more likely noise, and splitting them would only breed more of it.
        pulls = 3 / np.append(gaps, 1).clip(0.2, 1)[curves.cells]
        rough = curves.cells[curves.in_doubt(allowed, bridges, pulls)]
        drops = curves.rung_drops()
        drops = np.maximum(drops[1:], drops[:-1])
        loose = apart(self.rungs, bridges.overlaps, drops) & (self.tails | (drops < 2 * BULK_DROP))
        # Rungs this close are apart because their shapes differ, which more of them won't mend.
        loose &= gaps > 0.2
        splits = np.union1d(rough, np.flatnonzero(loose))[::-1]
        changed = False
        for cell in splits[: max(_MOST_SPLITS - self._splits, 0)].tolist():
            changed |= placement.divide(cell, curves.middle(cell))
            self._splits += 1
        if not changed and (~(bridges.overlaps > 0.01) & (drops < BULK_DROP)).any():
            raise ComputationError(
                f"the sampler could not join the parts of the posterior of {self.model.parameter}; keep "
                "to one of them with --range"
            )
        return not changed


def _root(value: float, squares: Floats) -> Floats:
    return root_information(value, squares, None)
