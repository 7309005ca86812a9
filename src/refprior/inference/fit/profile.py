"""The profile likelihood of the strength, as a curve."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from refprior.display.numbers import format_number
from refprior.display.report import Report, Result, with_errors
from refprior.errors import ComputationError, InputError
from refprior.inference.fit.maximum import MaximumLikelihood
from refprior.numerics.estimate import Estimate
from refprior.numerics.parallel import serial_blas

_REACH, _STEPS = 3, 5  # In errors of the strength, and for each of them.
_SAME = 0.01


@dataclass(frozen=True, repr=False)
class LikelihoodProfile(Result):
    """The ``values`` of −2 Δ ln L at rising ``strengths``, with the nuisances fitted at each."""

    strengths: tuple[float, ...]
    values: tuple[Estimate, ...]
    notes: tuple[str, ...]
    parameter: str = ""

    def report(self) -> Report:
        rows = [(f"{x:.5g}", format_number(y, 4)) for x, y in zip(self.strengths, self.values, strict=True)]
        return Report(
            "Profile likelihood", rows, (self.parameter or "Strength", "−2 Δ ln L"), notes=self.notes
        )

    def as_dict(self) -> dict[str, Any]:
        """The curve as JSON's keys and values."""
        figures = with_errors(values=list(self.values))
        return {"strengths": list(self.strengths), **figures, "notes": list(self.notes)}


def likelihood_profile(fit: MaximumLikelihood, parameter: str = "") -> LikelihoodProfile:
    """Out to three errors from each peak, or to a bound. Each point is searched for its highest maximum."""
    if fit.strength is None:
        raise InputError("a background-only fit has no strength, so it has no profile likelihood")
    minimum, (best, above, below) = fit.minimum, fit.strength
    steps = np.arange(1, _REACH * _STEPS + 1) / _STEPS
    wanted = best + np.append(-below * steps, above * steps)
    for peak, _ in minimum.rivals:
        around = peak + max(above, below) * np.concatenate((-steps, [0.0], steps))
        for more in (around, np.linspace(peak, best, 2 * _STEPS)):
            apart = np.abs(more[:, None] - np.append(wanted, best)).min(axis=1) > (above + below) / (
                3 * _STEPS
            )
            wanted = np.append(wanted, more[apart | (more == peak)])
    strengths = np.setdiff1d(wanted.clip(*minimum.minimiser.bounds[:, 0]), [best])
    found, elsewhere = {float(best): Estimate(0.0, 2 * minimum.error)}, False
    with serial_blas:
        near = minimum.moved(np.zeros(len(strengths), np.int64), strengths - best)
        for strength, value, point in zip(strengths.tolist(), near.values, near.points, strict=True):
            if value == math.inf:
                continue
            (lowest,), (error,), _ = minimum.searched_at(point)
            rise = 2 * (min(lowest, value) - minimum.value)
            if rise < -_SAME:
                raise ComputationError("the likelihood has a higher maximum than the one that was found")
            elsewhere |= rise < 1 and 2 * (value - lowest) > _SAME
            found[strength] = Estimate(max(rise, 0.0), 2 * (error + minimum.error))
    notes = [
        "Another maximum of the likelihood takes over where the curve is below 1, so the curve's interval "
        "can be wider than the fit's errors."
    ] * bool(elsewhere)
    if missing := len(strengths) + 1 - len(found):
        notes.append(f"At {missing} further strengths no fit was found; the likelihood may be zero there.")
    values = tuple(found[x] for x in sorted(found))
    return LikelihoodProfile(tuple(sorted(found)), values, tuple(notes), parameter)
