"""Running an importance sampler or a simulation until its error meets the tolerance.

Each level doubles the work. The error at one level predicts the level that is needed.
"""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from refprior.engines.protocol import Sampling
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats
from refprior.numerics.density import Density
from refprior.numerics.jackknife import error_of

Outcome = TypeVar("Outcome")

HIGHEST_LEVEL = 9
# An error from a dozen batches is too rough to plan further ahead.
_LONGEST_STEP = 3
_STRATA = 40


def run_to_tolerance(
    attempt: Callable[[int], tuple[Outcome, float]],
    sampling: Sampling,
    subject: str,
    remedy: str,
    *,
    level: int = 0,
    ceiling: Callable[[Outcome], int] = lambda outcome: HIGHEST_LEVEL,
    rate: float = 0.5,
) -> Outcome:
    """Raise the level, up to an outcome's ``ceiling``, until the attempt's error is within the tolerance.

    Parameters
    ----------
    subject, remedy
        For messages: what is computed, and what to do instead of asking for a larger tolerance.
    rate
        The error is expected to fall as the work to minus this power.
    """
    first: tuple[int, float] | None = None
    while True:
        outcome, error = attempt(level)
        shortfall = max(error / sampling.tolerance, 1.0) ** (1 / rate)
        if sampling.progress is not None:
            sampling.progress(f"Simulating {subject}", 1 / shortfall)
        if error <= sampling.tolerance:
            return outcome
        first, highest = first or (level, error), ceiling(outcome)
        if level >= highest or _out_of_reach(first, (level, error), highest, sampling.tolerance):
            raise ComputationError(
                f"{subject} cannot reach the tolerance: its error is {error:.2g}, and falls too slowly; "
                f"ask for a tolerance above that, {remedy}"
            )
        step = math.ceil(math.log2(shortfall)) if shortfall < 2**_LONGEST_STEP else _LONGEST_STEP
        level = min(level + step, highest)


def _out_of_reach(first: tuple[int, float], last: tuple[int, float], highest: int, tolerance: float) -> bool:
    """Whether the highest level will fail too, judged by how the error has fallen between two levels."""
    (start, before), (level, error) = first, last
    if level < 3:
        return False
    if not error < math.inf:
        return True
    # Errors are themselves uncertain, so the rate seen gets the benefit of the doubt.
    rate = math.log2(1.5 * before / error) / (level - start) if level >= start + 2 else 1.0
    return error * 2 ** (-min(max(rate, 0.1 if level > 5 else 0.3), 1.0) * (highest - level)) > tolerance


def limit_error(density: Density, log_densities: Callable[[Floats], Floats]) -> float:
    """The absolute error of the 95% limit, from reweighting the posterior to each replica.

    ``log_densities`` gives the posterior and its replicas by [row, strength].
    """
    probabilities = (np.arange(_STRATA) + 0.5) / _STRATA
    *strengths, before, after = density.ppf(np.append(probabilities, [0.945, 0.955]))
    logs = log_densities(np.array(strengths))
    shifts = np.nan_to_num(logs - logs[0], neginf=0.0)
    weights = np.exp(shifts - shifts.max(axis=1, keepdims=True))
    below = weights[:, probabilities < 0.95].sum(axis=1) / weights.sum(axis=1)
    return float(error_of(below) * (after - before) / 0.01)
