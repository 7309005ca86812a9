"""Whether Jeffreys' rule applies to a model, and whether its simulator matches its density."""

import enum
import math
from typing import Any

import numpy as np

from refprior.engines.custom.trials import Section, Stream, derivative_controls, run_trial
from refprior.errors import InputError
from refprior.models.datasets import numbers_in
from refprior.numerics.arrays import Floats

_PILOTS = 5
_FOURTH_DIFFERENCE = np.array([1.0, -4.0, 6.0, -4.0, 1.0])


class Regularity(enum.IntEnum):
    """How the log-likelihood depends on the strength, from the best case to the worst."""

    SMOOTH = 0
    KINKED = 1
    JUMPING = 2
    MOVING = 3


def classify(section: Section, position: float, stream: Stream) -> Regularity:
    """Examine the likelihoods of a few data sets simulated at one position."""
    pilots = section.simulate(position, range(_PILOTS), stream)
    again = section.simulate(position, range(_PILOTS), stream)
    if not np.array_equal(numbers_in(pilots), numbers_in(again)):
        raise InputError(
            "sample gave different data for the same state of rng; draw every random number from rng, "
            "as in rng.normal(...) or scipy's rvs(..., random_state=rng)"
        )
    reaches = section.reaches(position, stream)
    if np.isnan(reaches).all():
        return Regularity.SMOOTH
    unit = float(np.nanmin(reaches))
    unit = unit if section.axis.is_whole_line else min(unit, 1.0)
    if any(_meets_edge(section, data, position, sign * unit) for data in pilots for sign in (-1, 1)):
        return Regularity.MOVING
    return max(_roughness(section, data, position, unit) for data in pilots)


def check_simulator(section: Section, position: float, stream: Stream) -> None:
    """The score of a regular model averages to zero; the control variates would hide it if it did not."""
    trial = run_trial(section, position, 8, stream)
    if trial is None or trial.moving:
        return
    scores, weights = derivative_controls(trial.logs, trial.step)[:, 0], trial.weights[0]
    draws = trial.counts.sum(axis=0)
    mean = weights @ scores
    error = math.sqrt(np.sum((weights * scores) ** 2 / draws))
    if abs(mean) > 5.5 * error and abs(mean) > 0.3 * math.sqrt(weights @ scores**2):
        raise InputError(
            "sample and logpdf disagree at "
            f"theta={float(section.axis.value(position)):g}: data simulated there "
            f"favour a {'larger' if mean > 0 else 'smaller'} theta on average; check that both use theta in "
            "the same way, and that logpdf keeps every normalising term that depends on it"
        )


def _meets_edge(section: Section, data: Any, position: float, step: float) -> bool:
    """Whether the likelihood reaches zero sooner than underflow or rounding would take it there."""

    def drop(offset: float) -> float:
        try:
            return float(own - section.logs([data], [position + offset], strict=False)[0, 0])
        except InputError:
            return math.nan

    own, inside = section.own_logs([data], position)[0], 0.0
    for outside in step * 2.0 ** np.arange(7):
        if not section.axis.resolves(position + outside) or not drop(outside) < 300:
            break
        inside = outside
    if not section.axis.resolves(position + outside) or drop(outside) != math.inf:
        return False
    for _ in range(30):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if drop(middle) < math.inf else (inside, middle)
    # Rounding, as in 1 - exp(x), reaches zero by a last level step, far below the peak.
    last = drop(inside)
    return last < 300 and not (last > 20 and drop(0.999 * inside) == last)


def _roughness(section: Section, data: Any, position: float, unit: float) -> Regularity:
    """Zoom in on the largest fourth difference. Halving the step divides it by 16, 2 or 1."""
    points = position + unit * np.linspace(-2, 2, 17)
    logs: Floats = section.logs([data], points, strict=False)[0]
    sizes = []
    for _ in range(11):
        with np.errstate(invalid="ignore"):
            differences = np.nan_to_num(abs(np.convolve(logs, _FOURTH_DIFFERENCE, "valid")), posinf=0.0)
        worst = int(differences.argmax())
        sizes.append(differences[worst])
        if sizes[-1] < 1e-7 + 1e-12 * abs(logs[worst]):
            return Regularity.SMOOTH
        points, kept = np.linspace(points[worst], points[worst + 4], 9), logs[worst : worst + 5]
        logs = np.insert(kept, [1, 2, 3, 4], section.logs([data], points[1::2])[0])
    return Regularity.JUMPING if sizes[-1] > max(1e-3, 0.25 * sizes[-6]) else Regularity.KINKED
