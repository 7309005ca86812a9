"""Upper tails that can't be followed to their end, because the signal can vanish."""

import math

import numpy as np
from numpy.typing import NDArray

from refprior.engines.sampled.grid_posterior import Ending, GridPosterior
from refprior.engines.sampled.problem import Problem
from refprior.engines.sampled.rung import Rung
from refprior.errors import ImproperPosteriorError
from refprior.numerics.arrays import Floats

FAR_CUT_OFF = 100
"""A level tail is cut off only if the limit would be the same with the cut at this multiple of it."""

_FAR_DROP = 7.0
# The probability between the two cuts that moves a limit by about 0.5%.
_NEGLIGIBLE = 1e-3


def last_followed(problem: Problem, rungs: list[Rung], posterior: GridPosterior) -> tuple[int, Ending] | None:
    """The rung after which, far out in the tail, the chains stall or most draws have no signal."""
    nodes = posterior.nodes[-len(rungs) :]
    heights = posterior.log_density(nodes)
    heights = np.maximum(heights, -1e300)
    vanished = np.array([_vanished(problem, rung) for rung in rungs])
    drops = np.maximum.accumulate(heights) - _filled(rungs, heights, vanished)
    for index in np.flatnonzero(drops[:-1] > _FAR_DROP).tolist():
        rung = rungs[index + 1]
        if vanished[index + 1]:
            return index, "vanishing"
        # A tail that is levelling out is for `valley` to judge.
        falling = drops[index] - drops[index - 1] > 1.5 * (nodes[index] - nodes[index - 1])
        if rung.tuning.longest_step < 0.015 and (problem.root or falling):
            return index, "lost"
    return None


def _vanished(problem: Problem, rung: Rung) -> bool:
    """Whether most draws have no signal, which leaves too few with Method 1's weight to give a height."""
    if not problem.root:
        return False
    weights = problem.root(rung.strength, rung.information.ravel())
    return bool(weights.max() < 1e-90 or weights.mean() ** 2 < 0.2 * np.mean(weights**2))


def _filled(rungs: list[Rung], heights: Floats, vanished: NDArray[np.bool_]) -> Floats:
    """The heights, with the valleys between different modes' summits filled: they are no part of a tail."""
    several = np.array([len(rung.modes.peaks) > 1 for rung in rungs])
    ahead = np.maximum(heights, np.maximum.accumulate(np.where(vanished, -np.inf, heights)[::-1])[::-1])
    return np.where(several, np.minimum(ahead, np.maximum.accumulate(heights)), heights)


def valley(problem: Problem, rungs: list[Rung], posterior: GridPosterior) -> int | None:
    """The lowest rung before a tail that has stopped falling; raises if that tail would move the limit."""
    nodes = posterior.nodes[-len(rungs) :]
    heights = posterior.log_density(nodes)
    if not np.isfinite(heights).all() or heights[-1] - heights[-2] < -0.02 * (nodes[-1] - nodes[-2]):
        return None
    falls = np.flatnonzero(np.diff(heights) < 0)
    if not falls.size:
        if nodes[-1] - nodes[0] > math.log(1e8) and not problem.companion:
            raise improper(problem)
        return None
    lowest = int(falls[0] + np.argmin(heights[falls[0] :]))
    kept = np.cumsum(posterior.masses[posterior.grid <= nodes[lowest]])
    cut_off = math.log(FAR_CUT_OFF) + posterior.grid[np.searchsorted(kept, 0.95 * kept[-1])]
    if nodes[-1] < cut_off:
        return None
    between = posterior.masses[(posterior.grid > nodes[lowest]) & (posterior.grid < cut_off)].sum()
    if nodes[lowest] > cut_off:
        # A tail that is still falling at the cut-off must be negligible over as large a factor again.
        level = np.interp(nodes[lowest], posterior.grid, posterior.masses / np.gradient(posterior.grid))
        between = level * math.log(FAR_CUT_OFF)
    if between > _NEGLIGIBLE * kept[-1] or heights[lowest] > heights[falls[0]] - 5:
        raise improper(problem)
    return lowest


def improper(problem: Problem) -> ImproperPosteriorError:
    """The refusal of a tail that never falls."""
    remedy = "a proper prior" if problem.root else "the Method 1 reference prior"
    return ImproperPosteriorError(
        "the posterior is improper: the signal can vanish within its uncertainties, so the limit would "
        f"depend on where the strength is cut off; use {remedy}"
    )
