"""Runs a ladder until the posterior is covered, smooth and as precise as was asked."""

import copy
import math
from itertools import pairwise

import numpy as np

from refprior.engines.sampled.effort import BULK_DROP, Effort, tail_error
from refprior.engines.sampled.endings import FAR_CUT_OFF, improper, last_followed, valley
from refprior.engines.sampled.outline import Ending, Outline
from refprior.engines.sampled.placement import DOWN, UP, Placement
from refprior.engines.sampled.question import Question
from refprior.engines.sampled.rung import Rung
from refprior.engines.sampled.survey import Survey
from refprior.errors import ComputationError
from refprior.numerics import diagnostics
from refprior.numerics.log_curve import INTERPOLATION_ERROR
from refprior.numerics.parallel import ordered_map, serial_blas
from refprior.numerics.stencil import WIDTH

# The probability that may lie beyond the rungs, without and with the tails.
_UNCOVERED = (2e-4, 1e-12)
_LEAST_OVERLAP = 0.3
# Two modes reach this when their odds go from 1:3 to 3:1.
_MOST_TURNOVER = 1.1
_MOST_ROUNDS = 80
_MOST_SPLITS = 40


class Ladder:
    """The rungs of one posterior, with their latest `Survey` and `Outline`.

    Attributes
    ----------
    ending
        Why the rungs stop short of the end of the upper tail, if they do.
    tails
        Both tails, and the way to zero strength, are resolved.
    shortfall
        The error in the far tails over the error that was aimed at.
    """

    survey: Survey
    outline: Outline

    def __init__(self, question: Question) -> None:
        self.question = question
        self.tails = self._probed = False
        self.ending: Ending | None = None
        self.shortfall, self._splits, self._progress = 0.0, 0, 0.0
        self._work = question.target.model.workspace().size
        with serial_blas:
            self._placement = Placement(question, -math.log(_UNCOVERED[0]) - 1.5)
            self._settle()

    @property
    def rungs(self) -> list[Rung]:
        """In ascending order."""
        return self._placement.rungs

    def continued(self, question: Question, tails: bool) -> "Ladder":
        """A copy that has run on, for the tails or for another prior on the strength."""
        other = copy.copy(self)
        other._placement, other.question, other.tails = self._placement.copy(), question, tails
        other._splits, other._progress = 0, 0.0
        with serial_blas:
            other._settle()
        return other

    def _settle(self) -> None:
        self._run({}, set())
        for _ in range(_MOST_ROUNDS):
            if not (self._survey() and self._followed() and self._covered() and self._joined()):
                self._run({}, set())
                continue
            effort = Effort(self.question, self.rungs, self.survey, self.outline, self.tails)
            if not effort.lengths:
                self.shortfall = effort.shortfall
                self._report(1.0)
                return
            self._run(effort.lengths, effort.restarts)
        raise ComputationError("the sampler did not converge: the posterior's shape kept changing")

    def _run(self, lengths: dict[Rung, int], restarts: set[Rung]) -> None:
        ends = (DOWN,) if self.ending else (DOWN, UP)
        self._placement.survey_modes(-math.log(_UNCOVERED[self.tails]), self.tails, ends)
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
            self.question.sampling.workers if added.sum() * self._work > 3e5 else 1,
            lambda done: self._report(before + (1 - before) * share * done),
        )

    def _first_length(self, rung: Rung) -> int:
        """Small models afford longer chains for about what Python itself costs."""
        if not rung.target.model.priors:
            return 8
        affordable = min(8000 / self._work * min(0.01 / self.question.sampling.tolerance, 1.0), 32)
        # What only slices reach may be rare, and a run that never met it would understate its error.
        return 2 * max(int(affordable * (1 if rung.tuning.lines is None else 3)), 10)

    def _report(self, fraction: float) -> None:
        self._progress = fraction
        if progress := self.question.sampling.progress:
            progress("Resolving the tails" if self.tails else "Sampling", fraction)

    def _survey(self) -> bool:
        placement = self._placement
        stuck = not placement.can_extend(DOWN)
        descend = stuck or (self.survey.below > 0 if self.tails else False) or placement.near_zero()
        self.survey = Survey(self.rungs, self.question.root, descend, force=stuck)
        if self.survey.nodes.size < WIDTH:
            placement.extend(DOWN, 0.0)
            return False
        self.outline = Outline(self.question, self.survey, self.ending)
        self.survey.cross_check(self.outline.influence)
        return True

    def _followed(self) -> bool:
        """End the ladder where its upper tail can't be followed, or has stopped falling."""
        question = self.question
        if last := last_followed(question, self.rungs, self.outline):
            self._close(*last)
            return False
        # Other priors may well be rising still, until the bulk is covered.
        may_level = question.prior.name == "flat" or (self.tails and not question.root)
        if may_level and not self.ending and (lowest := valley(question, self.rungs, self.outline)):
            self._close(lowest, "level")
            return False
        return True

    def _covered(self) -> bool:
        """Extend the ladder where too much lies beyond it."""
        placement, survey, outline = self._placement, self.survey, self.outline
        allowed = _UNCOVERED[self.tails]
        covered = True
        below = outline.mass_below(survey.nodes[0])
        if not survey.below and (self.tails or below > allowed):
            placement.extend(
                DOWN, math.inf if self.tails else placement.drop(DOWN) + math.log(below / allowed)
            )
            covered = False
        if self.ending:
            return covered
        excess = math.log(max(outline.mass_above(survey.nodes[-1]), 1e-300) / allowed)
        if self.tails and placement.can_extend(UP):
            # The regions that just hold zero end about where the density is as low again.
            excess = max(excess, 1.3 * outline.null_drop() - outline.drops_per_strength(survey.nodes[-1:])[0])
        if excess > 0 and placement.can_extend(UP):
            placement.extend(UP, placement.drop(UP) + excess + 1, most=3)
            return False
        if excess > 0 and outline.log_density(survey.nodes[-1] + np.arange(2.0)) @ [-1, 1] > -0.02:
            raise improper(self.question)
        return covered and not self._look_far()

    def _look_far(self) -> bool:
        """Under a flat prior, follow the tail to the far cut-off if it might not fall all the way."""
        if self.question.prior.name != "flat" or self._probed:
            return False
        far, top = FAR_CUT_OFF * math.exp(self.outline.limit), self.rungs[UP]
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
        survey, outline, tolerance = self.survey, self.outline, self.question.sampling.tolerance
        drops = outline.rung_drops()
        drops = np.maximum(drops[1:], drops[:-1])
        doubts = INTERPOLATION_ERROR * np.abs(outline.errors @ outline.curves[0].values)
        allowed = 1.5 * tolerance * np.exp(np.minimum(-0.5 * outline.heights, 50))
        if self.tails:
            allowed = np.minimum(allowed, tail_error(-outline.heights, tolerance))
        suspects = np.flatnonzero(doubts > allowed)
        if suspects.size:
            noise = INTERPOLATION_ERROR * np.sqrt(survey.variances(outline.errors[suspects]).sum(axis=1))
            suspects = suspects[doubts[suspects] > 3 * noise]
        rough = np.searchsorted(survey.nodes, outline.grid[suspects]) - 1 - survey.below
        needed = _LEAST_OVERLAP / (1 + np.minimum(drops, 40) / 20)
        # Where one mode takes over from another the log density has a kink, which interpolation can't see.
        turnovers = [
            max(lower.modes.turnover(upper.strength), upper.modes.turnover(lower.strength))
            for lower, upper in pairwise(self.rungs)
        ]
        apart = np.flatnonzero(
            (~(survey.overlaps > needed) | (np.array(turnovers) > _MOST_TURNOVER))
            & (self.tails | (drops < 2 * BULK_DROP))
        )
        # Rungs this close are apart because their shapes differ, which more of them won't mend.
        gaps = np.diff(survey.nodes[survey.below :])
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
        for index in np.flatnonzero(~(survey.overlaps > 0.01)).tolist():
            node = survey.nodes[survey.below + index]
            if node > outline.limit and outline.mass_above(node) < 5 * _UNCOVERED[0]:
                self._close(index, "lost")
                return False
        return True

    def diagnostics(self) -> dict[str, float]:
        """Figures for the rungs of the bulk, pooled after each is standardised."""
        drops = self.outline.rung_drops()
        bulk = [
            noise.series for noise, drop in zip(self.survey.noises, drops, strict=True) if drop < BULK_DROP
        ]
        if not self.question.target.model.priors:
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
